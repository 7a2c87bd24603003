"""ONNX operators that only reshape, join or slice values."""

from collections.abc import Mapping, Sequence
from itertools import accumulate, batched, pairwise
from math import prod

import numpy as np
from onnx import TensorProto

from quantize.errors import QuantizeError
from quantize.lowering.builder import MAX_RANK, Constant, GraphBuilder, Value, View, make_identity_order, permute_values
from quantize.lowering.node import Node
from quantize.onnx_file import FLOAT_TYPES

MAX_CONCATENATION_INPUTS = 10  # TFLite Micro's limit


def lower_identity(_: GraphBuilder, node: Node) -> Value:
    """Lower Identity or Dropout to its input."""
    return node.get_input(0)


def lower_cast(_: GraphBuilder, node: Node) -> Value:
    """Lower a Cast or CastLike to a float type to its input."""
    x = node.get_input(0)
    if isinstance(x, Constant):  # a CastLike whose second input is an activation
        return Constant(x.data.astype(np.float32))
    if (target := node.attributes.get("to", TensorProto.FLOAT)) not in FLOAT_TYPES:
        name = TensorProto.DataType.Name(target).lower()
        raise QuantizeError(f"it converts a signal to {name}. Keep signals in float, or convert outside the model")
    return x


def lower_reshape(builder: GraphBuilder, node: Node) -> View:
    """Lower Reshape. A size of 0 copies the input's, and -1 is inferred."""
    x = node.get_activation()
    sizes = [x.shape[axis] if size == 0 else size for axis, size in enumerate(node.get_integers(1, "shape") or [])]
    inferred_size = prod(x.shape) // abs(prod(sizes))
    return builder.reshape_view(x, tuple(inferred_size if size == -1 else size for size in sizes))


def reshape_value(builder: GraphBuilder, value: Value, shape: tuple[int, ...]) -> Value:
    """`value` reshaped to `shape`."""
    return builder.reshape_view(value, shape) if isinstance(value, View) else Constant(value.data.reshape(shape))


def lower_flatten(builder: GraphBuilder, node: Node) -> View:
    """Lower Flatten to a reshape."""
    x, axis = node.get_activation(), node.attributes.get("axis", 1)
    return builder.reshape_view(x, (prod(x.shape[:axis]), prod(x.shape[axis:])))


def lower_squeeze(builder: GraphBuilder, node: Node) -> View:
    """Lower Squeeze to a reshape."""
    x, axes = node.get_activation(), node.get_integers(1, "axes")
    return builder.reshape_view(x, np.broadcast_to(0, x.shape).squeeze(None if axes is None else tuple(axes)).shape)


def lower_unsqueeze(builder: GraphBuilder, node: Node) -> View:
    """Lower Unsqueeze to a reshape."""
    x = node.get_activation()
    return builder.reshape_view(
        x, np.expand_dims(np.broadcast_to(0, x.shape), tuple(node.get_integers(1, "axes") or ())).shape
    )


def lower_transpose(_: GraphBuilder, node: Node) -> View:
    """Lower Transpose to a view; no operator is added."""
    x = node.get_activation()
    return transpose_view(x, list(node.attributes.get("perm", make_identity_order(len(x.shape))[::-1])))


def transpose_view(x: View, axes: Sequence[int]) -> View:
    """The view of `x` whose axis i is axis `axes[i]` of `x`."""
    return View(x.tensor, permute_values(x.shape, axes), tuple(axes.index(axis) for axis in x.order))


def move_axis(x: View, source: int, destination: int) -> View:
    """The view of `x` with the axis `source` at the index `destination`. Both may count from the end."""
    rank = len(x.shape)
    axes = [axis for axis in range(rank) if axis != source % rank]
    axes.insert(destination % rank, source % rank)
    return transpose_view(x, axes)


def make_activation(builder: GraphBuilder, value: Value) -> View:
    """`value` as a view, with a constant stored in a tensor of its own."""
    if isinstance(value, View):
        return value
    return View(builder.copy_constant(builder.materialize_value(value)), value.shape, value.order)


def lower_depth_to_space(builder: GraphBuilder, node: Node) -> View:
    """Lower DepthToSpace to reshapes and a transpose."""
    x, block = node.get_activation(), node.attributes["blocksize"]
    batch_size, channel_count, height, width = x.shape
    depth = channel_count // block**2
    if node.attributes.get("mode", "DCR") == "DCR":
        split, axes = (block, block, depth), (0, 3, 4, 1, 5, 2)
    else:
        split, axes = (depth, block, block), (0, 1, 4, 2, 5, 3)
    blocks = transpose_view(builder.reshape_view(x, (batch_size, *split, height, width)), axes)
    return builder.reshape_view(blocks, (batch_size, depth, height * block, width * block))


def lower_space_to_depth(builder: GraphBuilder, node: Node) -> View:
    """Lower SpaceToDepth to reshapes and a transpose."""
    x, block = node.get_activation(), node.attributes["blocksize"]
    batch_size, channel_count, height, width = x.shape
    blocks = builder.reshape_view(x, (batch_size, channel_count, height // block, block, width // block, block))
    axes = (0, 3, 5, 1, 2, 4) if node.attributes.get("mode", "DCR") == "DCR" else (0, 1, 3, 5, 2, 4)
    shape = (batch_size, channel_count * block**2, height // block, width // block)
    return builder.reshape_view(transpose_view(blocks, axes), shape)


def lower_concatenate(builder: GraphBuilder, node: Node) -> View:
    """Lower Concat."""
    return concatenate_values(builder, [node.get_input(index) for index in range(len(node.inputs))], node.get_axis(0))


def concatenate_values(builder: GraphBuilder, parts: Sequence[Value], axis: int) -> View:
    """`parts`, of which at least one is a view, joined along `axis` in the axis order of the largest view."""
    parts = [part for part in parts if prod(part.shape)]
    largest = max((part for part in parts if isinstance(part, View)), key=lambda part: prod(part.shape))
    order = largest.order
    if len(parts) == 1:
        return largest
    if len(order) > MAX_RANK:
        folded = [builder.fold_around_axis(part, axis, order) for part in parts]
        return builder.unfold_around_axis(concatenate_values(builder, folded, 1), largest, axis)
    tensors = [builder.materialize_value(part, order) for part in parts]
    while len(tensors) > 1:
        tensors = [
            builder.add_operator("CONCATENATION", *group, axis=order.index(axis)) if len(group) > 1 else group[0]
            for group in batched(tensors, MAX_CONCATENATION_INPUTS, strict=False)
        ]
    return builder.make_view(tensors[0], order)


def slice_view(builder: GraphBuilder, x: View, spans: Mapping[int, slice]) -> View:
    """The part of `x` that `spans`, a mapping of axis to slice, selects."""
    bounds = [spans.get(axis, slice(None)).indices(x.shape[axis]) for axis in x.order]
    if all(bound == (0, x.shape[axis], 1) for axis, bound in zip(x.order, bounds, strict=True)):
        return x
    if len(x.shape) > MAX_RANK:
        for axis, span in spans.items():
            x = builder.unfold_around_axis(slice_view(builder, builder.fold_around_axis(x, axis), {1: span}), x, axis)
        return x
    # A negative step that runs past index 0 ends at -1, which STRIDED_SLICE would count from the end.
    bounds = [
        (start, stop if stop >= 0 else -x.shape[axis] - 1, step)
        for axis, (start, stop, step) in zip(x.order, bounds, strict=True)
    ]
    begin, end, step = map(builder.add_int32_constant, zip(*bounds, strict=True))
    return builder.make_view(
        builder.add_operator("STRIDED_SLICE", builder.materialize_value(x, x.order), begin, end, step), x.order
    )


def _slice_or_make_empty(builder: GraphBuilder, x: View, spans: Mapping[int, slice]) -> Value:
    shape = tuple(len(range(size)[spans.get(axis, slice(None))]) for axis, size in enumerate(x.shape))
    return slice_view(builder, x, spans) if all(shape) else Constant(np.zeros(shape, np.float32))


def lower_slice(builder: GraphBuilder, node: Node) -> Value:
    """Lower Slice with constant bounds."""
    x, starts, ends = node.get_activation(), node.get_integers(1, "starts") or [], node.get_integers(2, "ends") or []
    axes = [axis % len(x.shape) for axis in node.get_integers(3, "axes") or range(len(starts))]
    steps = node.get_integers(4, "steps") or [1] * len(starts)
    return _slice_or_make_empty(builder, x, dict(zip(axes, map(slice, starts, ends, steps, strict=True), strict=True)))


def lower_split(builder: GraphBuilder, node: Node) -> list[Value]:
    """Lower Split to one slice for each output."""
    x, axis = node.get_activation(), node.get_axis(0)
    sizes = node.get_integers(1, "split") or [-(-x.shape[axis] // node.output_count)] * node.output_count
    return [_slice_or_make_empty(builder, x, {axis: slice(*span)}) for span in pairwise(accumulate(sizes, initial=0))]
