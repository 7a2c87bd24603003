"""ONNX's reductions and softmax functions."""

from collections.abc import Collection
from dataclasses import replace
from math import prod

from ai_edge_litert.schema_py_generated import TensorType

from quantize.evaluate import VALID
from quantize.lowering.arithmetic import add_binary, add_unary
from quantize.lowering.builder import MAX_RANK, GraphBuilder, View, make_identity_order, permute_values
from quantize.lowering.node import Node
from quantize.lowering.powers import add_log, add_sqrt

KINDS = {
    "GlobalAveragePool": "MEAN",
    "GlobalMaxPool": "REDUCE_MAX",
    "ReduceL1": "SUM",
    "ReduceL2": "SUM",
    "ReduceMax": "REDUCE_MAX",
    "ReduceMean": "MEAN",
    "ReduceMin": "REDUCE_MIN",
    "ReduceSum": "SUM",
    "ReduceSumSquare": "SUM",
}
# The int8 SOFTMAX has a fixed step of 1/256, which is too coarse for more probabilities than this.
_MAX_INT8_SOFTMAX_SIZE = 16


def add_reduction(builder: GraphBuilder, kind: str, x: View, axes: Collection[int]) -> View:
    """Add the reduction `kind` of `x` over `axes`, which remain with a size of 1."""
    is_pooled = kind.startswith("REDUCE") and builder.get_dtype(x.tensor) == "int16"  # TFLite Micro has only int8
    if is_pooled and kind == "REDUCE_MIN":
        negated = add_reduction(builder, "REDUCE_MAX", add_binary(builder, "MUL", x, -1.0), axes)
        return add_binary(builder, "MUL", negated, -1.0)
    if is_pooled or len(x.shape) > MAX_RANK:
        for axis in axes:
            folded = builder.fold_around_axis(x, axis)
            reduced = _pool_middle_axis(builder, folded) if is_pooled else add_reduction(builder, kind, folded, [1])
            x = builder.unfold_around_axis(reduced, x, axis)
        return x
    stored_axes = builder.add_int32_constant(sorted(map(x.order.index, axes)))
    result = builder.add_operator(kind, builder.materialize_value(x, x.order), stored_axes, keepDims=True)
    return builder.make_view(result, x.order)


def _pool_middle_axis(builder: GraphBuilder, x: View) -> View:
    outer, size, inner = x.shape
    image = builder.reshape_tensor(x.tensor, (outer, 1, size, inner))
    result = builder.add_operator(
        "MAX_POOL_2D", image, filterHeight=1, filterWidth=size, padding=VALID, strideH=1, strideW=1
    )
    return View(result, (outer, 1, inner), x.order)


def lower_reduce(builder: GraphBuilder, node: Node) -> View:
    """Lower an operator in KINDS."""
    x, given_axes = node.get_activation(), node.get_integers(1, "axes")
    if not given_axes:
        node.require_attribute("noop_with_empty_axes", 0)
    rank = len(x.shape)
    axes = {axis % rank for axis in given_axes or range(2 if node.kind.startswith("Global") else 0, rank)}
    if node.kind == "ReduceL1":
        x = add_unary(builder, "ABS", x)
    elif node.kind in ("ReduceL2", "ReduceSumSquare"):
        x = add_binary(builder, "MUL", x, x)
    result = add_reduction(builder, KINDS[node.kind], x, axes)
    if node.kind == "ReduceL2":
        result = add_sqrt(builder, result)
    if node.attributes.get("keepdims", 1):
        return result
    return builder.reshape_view(result, tuple(size for axis, size in enumerate(x.shape) if axis not in axes))


def lower_extremum_index(builder: GraphBuilder, node: Node) -> View:
    """Lower ArgMax or ArgMin. TFLite Micro has them only for int8."""
    node.require_attribute("select_last_index", 0)
    x, axis = node.get_activation(), node.get_axis(0)
    folded = builder.fold_around_axis(x, axis, make_identity_order(len(x.shape)))
    with builder.use_dtype("int8"):
        kind = "ARG_MAX" if node.kind == "ArgMax" else "ARG_MIN"
        result = builder.add_operator(kind, folded.tensor, builder.add_int32_constant([1]), outputType=TensorType.INT32)
    shape = (*x.shape[:axis], *[1] * node.attributes.get("keepdims", 1), *x.shape[axis + 1 :])
    return View(result, shape, make_identity_order(len(shape)))


def _add_along_axis(builder: GraphBuilder, kind: str, x: View, axis: int, **options: float) -> View:
    """Add the operator `kind`, which works on the last stored axis."""
    order = (*(other for other in x.order if other != axis), axis)
    shape = permute_values(x.shape, order)
    rows = builder.materialize_value(x, order, shape if len(shape) <= MAX_RANK else (prod(shape[:-1]), shape[-1]))
    return View(builder.add_operator(kind, rows, **options), x.shape, order)


def lower_softmax(builder: GraphBuilder, node: Node) -> View:
    """Lower Softmax."""
    x, axis = node.get_activation(), node.get_axis(-1)
    is_wide = x.shape[axis] > _MAX_INT8_SOFTMAX_SIZE and not builder.prefers_speed
    with builder.use_dtype("int16" if is_wide else builder.dtype):
        return _add_along_axis(builder, "SOFTMAX", x, axis, beta=1.0)


def lower_log_softmax(builder: GraphBuilder, node: Node) -> View:
    """Lower LogSoftmax. TFLite Micro has it only in int8; in int16 it is x - max(x) + log(max(softmax(x)))."""
    x, axis = node.get_activation(), node.get_axis(-1)
    if builder.dtype == "int8":
        return _add_along_axis(builder, "LOG_SOFTMAX", x, axis)
    x = replace(x, tensor=builder.convert_tensor(x.tensor, "int16"))
    peak = add_reduction(builder, "REDUCE_MAX", _add_along_axis(builder, "SOFTMAX", x, axis, beta=1.0), [axis])
    shifted = add_binary(builder, "SUB", x, add_reduction(builder, "REDUCE_MAX", x, [axis]))
    return add_binary(builder, "ADD", shifted, add_log(builder, peak))
