"""ONNX's comparisons, logic and selection. A Boolean signal is a tensor of 0 and 1."""

import numpy as np

from quantize.errors import QuantizeError
from quantize.lowering.arithmetic import MASK_THRESHOLD, add_binary, add_unary, add_values
from quantize.lowering.builder import Constant, GraphBuilder, Value, View
from quantize.lowering.indexing import broadcast_view
from quantize.lowering.node import Node


def lower_sign(builder: GraphBuilder, node: Node) -> View:
    """Lower Sign."""
    return add_unary(builder, "SIGN", node.get_activation())


def _add_not(builder: GraphBuilder, x: View) -> View:
    return add_binary(builder, "SUB", 1.0, x)


def lower_comparison(builder: GraphBuilder, node: Node) -> View:
    """Lower Greater, Less, their OrEqual forms or Equal, by the sign of the difference."""
    a, b = node.get_input(0), node.get_input(1)
    if node.kind in ("Less", "GreaterOrEqual"):
        a, b = b, a
    is_zero = isinstance(b, Constant) and b.data.size == 1 and not b.data.any()
    sign = add_unary(builder, "SIGN", a if isinstance(a, View) and is_zero else add_binary(builder, "SUB", a, b))
    result = add_unary(builder, "ABS" if node.kind == "Equal" else "RELU", sign)
    return _add_not(builder, result) if node.kind.endswith("Equal") else result


def lower_logic(builder: GraphBuilder, node: Node) -> View:
    """Lower Not, And or Or."""
    if node.kind == "Not":
        return _add_not(builder, node.get_activation())
    a, b = node.get_input(0), node.get_input(1)
    both = add_binary(builder, "MUL", a, b)
    return both if node.kind == "And" else add_binary(builder, "SUB", add_binary(builder, "ADD", a, b), both)


def lower_finiteness_test(_: GraphBuilder, node: Node) -> Constant:
    """Lower IsNaN or IsInf, which no integer is."""
    return Constant(np.zeros(node.get_input(0).shape, bool))


def lower_where(builder: GraphBuilder, node: Node) -> Value:
    """Lower Where to products with masks of 0 and 1."""
    condition, a, b = map(node.get_input, range(3))
    if isinstance(condition, Constant):
        return _select_by_constant(builder, condition.data, a, b)
    if any(isinstance(value, Constant) and not (abs(value.data) < -MASK_THRESHOLD).all() for value in (a, b)):
        raise QuantizeError(
            f"it selects a constant beyond +/-{-MASK_THRESHOLD:g} by a condition on the signal. Use a smaller constant"
        )
    selected = add_binary(builder, "MUL", condition, a)
    return add_binary(builder, "ADD", selected, add_binary(builder, "MUL", _add_not(builder, condition), b))


def _select_by_constant(builder: GraphBuilder, condition: np.ndarray, a: Value, b: Value) -> View:
    shape = np.broadcast_shapes(condition.shape, a.shape, b.shape)
    if isinstance(a, Constant) or (isinstance(b, View) and not condition.any()):
        condition, a, b = ~condition, b, a
    assert isinstance(a, View)
    if condition.all():
        return broadcast_view(builder, a, shape)
    if isinstance(b, Constant) and (b.data <= MASK_THRESHOLD).all():
        return add_values(builder, a, Constant(np.where(condition, 0, b.data)))
    selected = add_binary(builder, "MUL", a, Constant(condition))
    if isinstance(b, View):
        return add_binary(builder, "ADD", selected, add_binary(builder, "MUL", b, Constant(~condition)))
    fill = np.where(condition, 0, b.data)
    if not np.isfinite(fill).all():
        raise QuantizeError("it fills with infinity or NaN. Use a finite value")
    return (
        add_binary(builder, "ADD", selected, Constant(fill)) if fill.any() else broadcast_view(builder, selected, shape)
    )
