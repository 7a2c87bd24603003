"""Division, powers and logarithms, built on the int16 RSQRT.

Their arguments, such as a signal's power, often span more than eight bits. So they compute in int16 in any model, and
so do the operators that lead to them from a square.
"""

import numpy as np

from quantize.errors import QuantizeError
from quantize.graph import SCALE_PRESERVING, Operator
from quantize.lowering.arithmetic import add_binary, add_unary
from quantize.lowering.builder import Constant, GraphBuilder, Value, View
from quantize.lowering.node import Node

_MAX_SEARCH_DEPTH = 12
_SIGN_PRESERVING = frozenset({*SCALE_PRESERVING, "ADD", "MEAN", "MUL", "QUANTIZE", "SUM"})
_WIDENABLE = _SIGN_PRESERVING - {"GATHER", "REDUCE_MAX", "REDUCE_MIN"} | {"FULLY_CONNECTED", "RELU", "SUB"}


def _is_square(operator: Operator) -> bool:
    return operator.kind == "MUL" and operator.inputs[0] == operator.inputs[1]


def _is_non_negative(builder: GraphBuilder, tensor: str, depth: int = _MAX_SEARCH_DEPTH) -> bool:
    """Whether the graph proves that `tensor` has no negative value."""
    entry, producer = builder.tensors[tensor], builder.find_producer(tensor)
    if entry.data is not None:
        return entry.dtype != "float32" or bool(entry.data.min() >= 0)
    if producer is None or depth == 0:
        return False
    if producer.kind in ("ABS", "EXP", "LOGISTIC", "RELU", "RSQRT", "SOFTMAX") or _is_square(producer):
        return True
    combine = any if producer.kind == "MAXIMUM" else all
    return producer.kind in _SIGN_PRESERVING and combine(
        _is_non_negative(builder, name, depth - 1) for name in set(producer.inputs)
    )


def _recompute_in_int16(builder: GraphBuilder, tensor: str, depth: int = _MAX_SEARCH_DEPTH) -> str:
    """`tensor` computed again in int16 from the squares that it derives from, or `tensor` itself if there are none."""
    producer = builder.find_producer(tensor)
    if producer is None or producer.kind not in _WIDENABLE or depth == 0 or builder.get_dtype(tensor) == "int16":
        return tensor
    inputs = producer.inputs
    if not _is_square(producer):
        inputs = tuple(_recompute_in_int16(builder, name, depth - 1) for name in inputs)
        if inputs == producer.inputs:
            return tensor
    layer, builder.layer = builder.layer, producer.layer
    result = builder.add_operator(producer.kind, *inputs, **producer.options)
    builder.layer = layer
    return result


def _prepare_argument(builder: GraphBuilder, x: View) -> View:
    """`x` with all the precision that int16 can keep, and not negative, on which TFLite Micro's RSQRT fails."""
    x = View(_recompute_in_int16(builder, x.tensor), x.shape, x.order)
    return x if _is_non_negative(builder, x.tensor) else add_unary(builder, "RELU", x)


def add_rsqrt(builder: GraphBuilder, x: View) -> View:
    """Add 1 / sqrt(`x`)."""
    with builder.use_dtype("int16"):
        return add_unary(builder, "RSQRT", _prepare_argument(builder, x))


def add_sqrt(builder: GraphBuilder, x: View) -> View:
    """Add sqrt(`x`)."""
    with builder.use_dtype("int16"):
        x = _prepare_argument(builder, x)
        return add_binary(builder, "MUL", x, add_unary(builder, "RSQRT", x))


def add_float_function(builder: GraphBuilder, kind: str, x: View) -> View:
    """Add the operator `kind`, which is in FLOAT_ONLY, on int8 values."""
    with builder.use_dtype("int8"):
        return add_unary(builder, kind, x)


def add_log(builder: GraphBuilder, x: View) -> View:
    """Add the natural logarithm of `x`, as 4 log(x ** 0.25): that root fits in int8, and never rounds to zero."""
    return add_binary(builder, "MUL", add_float_function(builder, "LOG", add_rsqrt(builder, add_rsqrt(builder, x))), 4)


def add_division(builder: GraphBuilder, a: Value | float, b: View) -> View:
    """Add `a` / `b`, as two products with 1 / sqrt(|b|), which spans half as many bits as 1 / b."""
    with builder.use_dtype("int16"):
        is_non_negative = _is_non_negative(builder, b.tensor)
        root = add_rsqrt(builder, b if is_non_negative else add_unary(builder, "ABS", b))
        quotient = add_binary(builder, "MUL", add_binary(builder, "MUL", root, a), root)
        if is_non_negative:
            return quotient
        return add_binary(
            builder, "MUL", quotient, add_binary(builder, "MUL", add_binary(builder, "MUL", b, root), root)
        )


def lower_divide(builder: GraphBuilder, node: Node) -> View:
    """Lower Div. Division by a constant is a MUL by its reciprocal."""
    a, b = node.get_input(0), node.get_input(1)
    if isinstance(b, View):
        return add_division(builder, a, b)
    with np.errstate(divide="ignore"):  # materialize_value() reports the infinity
        return add_binary(builder, "MUL", a, Constant(1 / b.data))


def lower_reciprocal(builder: GraphBuilder, node: Node) -> View:
    """Lower Reciprocal."""
    return add_division(builder, 1.0, node.get_activation())


def lower_sqrt(builder: GraphBuilder, node: Node) -> View:
    """Lower Sqrt."""
    return add_sqrt(builder, node.get_activation())


def lower_log(builder: GraphBuilder, node: Node) -> View:
    """Lower Log."""
    return add_log(builder, node.get_activation())


def lower_float_function(builder: GraphBuilder, node: Node) -> View:
    """Lower Exp, Sin or Cos."""
    return add_float_function(builder, node.kind.upper(), node.get_activation())


def lower_power(builder: GraphBuilder, node: Node) -> View:
    """Lower Pow with a constant exponent or a constant, positive base."""
    base = node.get_input(0)
    if isinstance(base, Constant):
        if (base.data <= 0).any():
            raise QuantizeError(f"its base is {base.data.min():g}; expected a positive constant")
        return add_float_function(
            builder, "EXP", add_binary(builder, "MUL", node.get_input(1), Constant(np.log(base.data)))
        )
    exponents = node.get_constant(1).data
    if exponents.size != 1:
        raise QuantizeError(f"it has {exponents.size} exponents; expected one for all elements")
    return _add_power(builder, base, float(exponents.item()))


def _add_power(builder: GraphBuilder, x: View, exponent: float) -> View:
    if exponent == 1:
        return x
    if exponent in (0.5, -0.5):
        return add_sqrt(builder, x) if exponent > 0 else add_rsqrt(builder, x)
    if not exponent.is_integer() or exponent == 0:
        return add_float_function(builder, "EXP", add_binary(builder, "MUL", add_log(builder, x), exponent))
    if exponent < 0:
        return add_division(builder, 1.0, _add_power(builder, x, -exponent))
    if exponent % 2:
        return add_binary(builder, "MUL", _add_power(builder, x, exponent - 1), x)
    root = _add_power(builder, x, exponent / 2)
    return add_binary(builder, "MUL", root, root)
