"""ONNX's element-wise arithmetic, with broadcasting."""

from functools import reduce
from itertools import groupby
from math import prod

import numpy as np

from quantize.evaluate import RELU6
from quantize.graph import CHANNEL_AXIS, MASK_VALUE, Shape
from quantize.lowering.builder import MAX_RANK, Constant, GraphBuilder, Value, View, permute_values
from quantize.lowering.node import Node

MASK_THRESHOLD = -1e4  # an added constant at or below this stands for minus infinity
_MAX_BOUND = 1e12  # replaces an infinite bound of a clamp


def add_unary(builder: GraphBuilder, kind: str, x: View, **options: float) -> View:
    """Add the element-wise operator `kind` on `x`."""
    tensor = x.tensor
    if len(builder.tensors[tensor].shape) > MAX_RANK:
        tensor = builder.reshape_tensor(tensor, (prod(x.shape),))
    return View(builder.add_operator(kind, tensor, **options), x.shape, x.order)


def add_binary(builder: GraphBuilder, kind: str, a: Value | float, b: Value | float, activation: int = 0) -> View:
    """Add the element-wise operator `kind` on `a` and `b`, broadcast, in the larger activation's axis order.

    `activation` is the fused activation's code in TFLite's schema.
    """
    values = [value if isinstance(value, View | Constant) else Constant(np.array(value, float)) for value in (a, b)]
    shape = np.broadcast_shapes(*(value.shape for value in values))
    rank = len(shape)
    largest = max((value for value in values if isinstance(value, View)), key=lambda value: prod(value.shape))
    added_rank = rank - len(largest.shape)
    order = (*range(added_rank), *(axis + added_rank for axis in largest.order))
    stored_shapes = [permute_values((1,) * (rank - len(value.shape)) + value.shape, order) for value in values]
    if isinstance(a, View) and isinstance(values[1], Constant) and _is_fusable(builder, a, stored_shapes[1]):
        # Without a RESHAPE in between, the constant can fold into the layer that produced `a`.
        layer_shape = builder.tensors[a.tensor].shape
        stored_shapes = [layer_shape, (*[1] * (len(layer_shape) - 1), stored_shapes[1][-1])]
    elif rank > MAX_RANK:
        stored_shapes = _merge_broadcast_axes(*stored_shapes)
    tensors = []
    for value, stored_shape in zip(values, stored_shapes, strict=True):
        missing_rank = rank - len(value.shape)
        own_order = tuple(axis - missing_rank for axis in order if axis >= missing_rank)
        tensors.append(builder.materialize_value(value, own_order, stored_shape))
    options: dict[str, int] = {"potScaleInt16": False} if kind in ("ADD", "SUB") else {}
    if kind in ("ADD", "SUB", "MUL"):
        options = {"fusedActivationFunction": activation, **options}
    elif kind in ("MAXIMUM", "MINIMUM") and isinstance(values[1], Constant):
        tensors[1] = builder.copy_constant(builder.convert_tensor(tensors[1], builder.get_dtype(tensors[0])))
    return View(builder.add_operator(kind, *tensors, **options), shape, order)


def _is_fusable(builder: GraphBuilder, x: View, constant_shape: Shape) -> bool:
    """Whether a layer with weights produced `x`, and a constant of `constant_shape`, as stored, is per channel."""
    producer = builder.find_producer(x.tensor)
    while producer and producer.kind in ("ADD", "MUL") and builder.tensors[producer.inputs[1]].data is not None:
        producer = builder.find_producer(producer.inputs[0])
    if producer is None or producer.kind not in CHANNEL_AXIS or not x.shape or prod(constant_shape[:-1]) > 1:
        return False
    return constant_shape[-1] == 1 or constant_shape[-1] == x.shape[x.order[-1]] == builder.tensors[x.tensor].shape[-1]


def _merge_broadcast_axes(first: Shape, second: Shape) -> list[Shape]:
    """The two shapes with adjacent axes merged wherever they broadcast alike."""
    pairs = [pair for pair in zip(first, second, strict=True) if pair != (1, 1)]
    runs = [list(run) for _, run in groupby(pairs, lambda pair: (pair[0] == 1, pair[1] == 1))]
    return [tuple(prod(pair[index] for pair in run) for run in runs) for index in (0, 1)]


def add_affine(builder: GraphBuilder, x: View, gain: Value | float, offset: Value | float) -> View:
    """Add `x` * `gain` + `offset`."""
    return add_binary(builder, "ADD", add_binary(builder, "MUL", x, gain), offset)


def _sort_operands(a: Value, b: Value) -> tuple[Value, Value]:
    """The operands of a commutative operator with any constant second, where it can be fused."""
    return (b, a) if isinstance(a, Constant) else (a, b)


def add_values(builder: GraphBuilder, a: Value, b: Value) -> View:
    """Add `a` + `b`. A constant of only 0 and minus infinity is a mask, and becomes 0 and MASK_VALUE."""
    a, b = _sort_operands(a, b)
    if isinstance(b, Constant) and (is_masked := b.data <= MASK_THRESHOLD).any() and not b.data[~is_masked].any():
        result = add_binary(builder, "ADD", a, Constant(is_masked * MASK_VALUE if b.data.size > 1 else b.data))
        if b.data.size > 1:
            builder.mark_masked(result.tensor)
        return result
    return add_binary(builder, "ADD", a, b)


def lower_add(builder: GraphBuilder, node: Node) -> View:
    """Lower Add, Sum or Mean."""
    parts = sorted(map(node.get_input, range(len(node.inputs))), key=lambda part: isinstance(part, Constant))
    assert isinstance(parts[0], View)
    total = reduce(lambda a, b: add_values(builder, a, b), parts[1:], parts[0])
    return add_binary(builder, "MUL", total, 1 / len(parts)) if node.kind == "Mean" else total


def lower_subtract(builder: GraphBuilder, node: Node) -> View:
    """Lower Sub."""
    return add_binary(builder, "SUB", node.get_input(0), node.get_input(1))


def lower_multiply(builder: GraphBuilder, node: Node) -> View:
    """Lower Mul. A broadcast factor that is already int16, such as a normalisation's gain, is not narrowed."""
    a, b = _sort_operands(node.get_input(0), node.get_input(1))
    smaller, larger = sorted((a, b), key=lambda value: prod(value.shape))
    is_wide = (
        isinstance(smaller, View)
        and prod(smaller.shape) < prod(larger.shape)
        and builder.get_dtype(smaller.tensor) == "int16"
    )
    with builder.use_dtype("int16" if is_wide else builder.dtype):
        return add_binary(builder, "MUL", a, b)


def lower_negate(builder: GraphBuilder, node: Node) -> View:
    """Lower Neg to a MUL by -1."""
    return add_binary(builder, "MUL", node.get_activation(), -1.0)


def _add_extremum(builder: GraphBuilder, kind: str, x: View, other: Value) -> View:
    if isinstance(other, Constant):
        other = Constant(other.data.astype(float).clip(-_MAX_BOUND, _MAX_BOUND))
    return add_binary(builder, kind, x, other)


def add_clip(builder: GraphBuilder, x: View, low: float | None, high: float | None) -> View:
    """Add the limiting of `x` to the range from `low` to `high`. None is no limit."""
    if low == 0 and high is None:
        return add_unary(builder, "RELU", x)
    if low == 0 and high == 6:
        return add_binary(builder, "ADD", x, 0.0, RELU6)
    x = add_unary(builder, "QUANTIZE", x)  # so that the result has a scale of its own
    for kind, bound in (("MAXIMUM", low), ("MINIMUM", high)):
        if bound is not None:
            x = _add_extremum(builder, kind, x, Constant(np.array(bound)))
    return x


def lower_clip(builder: GraphBuilder, node: Node) -> View:
    """Lower Clip with constant bounds."""
    low, high = (node.get_constant(index).data.item() if node.has_input(index) else None for index in (1, 2))
    return add_clip(builder, node.get_activation(), low, high)


def lower_min_or_max(builder: GraphBuilder, node: Node) -> View:
    """Lower Min or Max."""
    parts = [node.get_input(index) for index in range(len(node.inputs))]
    first, *others = (add_unary(builder, "QUANTIZE", part) for part in parts if isinstance(part, View))
    kind = "MAXIMUM" if node.kind == "Max" else "MINIMUM"
    constants = [part for part in parts if isinstance(part, Constant)]
    return reduce(lambda x, other: _add_extremum(builder, kind, x, other), list[Value]([*others, *constants]), first)
