"""ONNX operators that select values by constant indices: gathers, padding and repetition."""

from collections.abc import Mapping
from math import prod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from quantize.errors import QuantizeError
from quantize.lowering.builder import MAX_RANK, Constant, GraphBuilder, View, check_element_count
from quantize.lowering.movement import MAX_CONCATENATION_INPUTS, concatenate_values, slice_view
from quantize.lowering.node import Node

type Widths = Mapping[int, tuple[int, int]]


def gather_view(builder: GraphBuilder, x: View, axis: int, indices: ArrayLike) -> View:
    """The entries of `x` at the flattened `indices` along `axis`. Negative indices count from the end."""
    size, flat = x.shape[axis], np.ravel(indices)
    check_element_count((*x.shape[:axis], len(flat), *x.shape[axis + 1 :]))
    if (invalid := flat[(flat < -size) | (flat >= size)]).size:
        raise QuantizeError(f"it reads index {invalid[0]} of an axis of size {size}. Export the model again")
    flat = flat % size
    spans = _split_into_slices(flat.tolist())
    if len(spans) > 1 and np.array_equal(flat, np.repeat(np.arange(size), len(flat) // size)):
        outer, _, inner = (folded := builder.fold_around_axis(x, axis)).shape
        image = builder.reshape_tensor(folded.tensor, (outer, 1, size, inner))
        # Half-pixel centres keep TFLite's single-precision index away from a boundary between inputs.
        resized = builder.add_operator(
            "RESIZE_NEAREST_NEIGHBOR", image, builder.add_int32_constant([1, len(flat)]), halfPixelCenters=True
        )
        return builder.unfold_around_axis(View(resized, (outer, len(flat), inner), folded.order), x, axis)
    if len(spans) > MAX_CONCATENATION_INPUTS and builder.get_dtype(x.tensor) == "int8":  # there is no int16 GATHER
        folded = builder.fold_around_axis(x, axis)
        gathered = builder.add_operator("GATHER", folded.tensor, builder.add_int32_constant(flat.tolist()), axis=1)
        return builder.unfold_around_axis(builder.make_view(gathered), x, axis)
    return concatenate_values(builder, [slice_view(builder, x, {axis: span}) for span in spans], axis)


def _split_into_slices(indices: list[int]) -> list[slice]:
    """Slices whose concatenation selects `indices`."""
    spans, start = [], 0
    while start < len(indices):
        end = start + 1
        step = indices[end] - indices[start] if end < len(indices) else 0
        while step and end < len(indices) and indices[end] - indices[end - 1] == step:
            end += 1
        stop = indices[end - 1] + (-1 if step < 0 else 1)
        spans.append(slice(indices[start], stop if stop >= 0 else None, step or 1))
        start = end
    return spans


def gather_elements(builder: GraphBuilder, x: View, positions: NDArray[Any]) -> View:
    """The elements of `x` at the row-major `positions`, in the shape of `positions`."""
    flat = builder.reshape_view(x, (prod(x.shape),))
    return builder.reshape_view(gather_view(builder, flat, 0, positions), positions.shape)


def make_positions(shape: tuple[int, ...]) -> NDArray[np.int64]:
    """The row-major position of each element of an array of `shape`."""
    check_element_count(shape)
    return np.arange(prod(shape)).reshape(shape)


def lower_gather(builder: GraphBuilder, node: Node) -> View:
    """Lower Gather with constant indices."""
    indices, x, axis = node.get_constant(1).data, node.get_activation(), node.get_axis(0)
    selected = gather_view(builder, x, axis, indices)
    return builder.reshape_view(selected, (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))


def lower_gather_nd(builder: GraphBuilder, node: Node) -> View:
    """Lower GatherND with constant indices to a gather along the merged leading axes."""
    node.require_attribute("batch_dims", 0)
    indices, x = node.get_constant(1).data, node.get_activation()
    leading, trailing = x.shape[: indices.shape[-1]], x.shape[indices.shape[-1] :]
    rows = np.arange(prod(leading)).reshape(leading)[tuple(np.moveaxis(indices, -1, 0))]
    selected = gather_view(builder, builder.reshape_view(x, (prod(leading), *trailing)), 0, rows)
    return builder.reshape_view(selected, (*indices.shape[:-1], *trailing))


def make_element_index(indices: NDArray[Any], axis: int) -> tuple[NDArray[Any], ...]:
    """The NumPy index of the elements that GatherElements reads and ScatterElements writes."""
    grid = np.indices(indices.shape, sparse=True)
    return (*grid[:axis], indices, *grid[axis + 1 :])


def lower_gather_elements(builder: GraphBuilder, node: Node) -> View:
    """Lower GatherElements with constant indices."""
    index, x = make_element_index(node.get_constant(1).data, node.get_axis(0)), node.get_activation()
    return gather_elements(builder, x, make_positions(x.shape)[index])


def broadcast_view(builder: GraphBuilder, x: View, shape: tuple[int, ...]) -> View:
    """`x` broadcast against `shape`."""
    shape = np.broadcast_shapes(x.shape, shape)
    check_element_count(shape)
    x = builder.reshape_view(x, (1,) * (len(shape) - len(x.shape)) + x.shape)
    for axis, size in enumerate(shape):
        if size != x.shape[axis]:
            x = gather_view(builder, x, axis, np.zeros(size, int))
    return x


def lower_expand(builder: GraphBuilder, node: Node) -> View:
    """Lower Expand."""
    return broadcast_view(builder, node.get_activation(), tuple(node.get_integers(1, "shape") or ()))


def lower_tile(builder: GraphBuilder, node: Node) -> View:
    """Lower Tile, which TFLite Micro lacks."""
    x, repeats = node.get_activation(), node.get_integers(1, "repeats") or []
    check_element_count(tuple(size * count for size, count in zip(x.shape, repeats, strict=True)))
    for axis, count in enumerate(repeats):
        x = gather_view(builder, x, axis, np.tile(np.arange(x.shape[axis]), count))
    return x


def pad_view(builder: GraphBuilder, x: View, widths: Widths, mode: str = "constant", value: float = 0.0) -> View:
    """`x` with (before, after) entries added to each axis in `widths`. `mode` and `value` are as in ONNX's Pad."""
    widths = {axis: width for axis, width in widths.items() if any(width)}
    check_element_count(tuple(size + sum(widths.get(axis, ())) for axis, size in enumerate(x.shape)))
    if widths and mode == "constant" and value == 0 and len(x.shape) <= MAX_RANK:
        paddings = builder.add_int32_constant([widths.get(axis, (0, 0)) for axis in x.order])
        return builder.make_view(builder.add_operator("PAD", builder.materialize_value(x, x.order), paddings), x.order)
    for axis, width in widths.items():
        if mode == "constant":
            before, after = (Constant(np.full((*x.shape[:axis], size, *x.shape[axis + 1 :]), value)) for size in width)
            x = concatenate_values(builder, [before, x, after], axis)
        else:
            numpy_mode: Any = mode
            x = gather_view(builder, x, axis, np.pad(np.arange(x.shape[axis]), width, numpy_mode))
    return x


def lower_pad(builder: GraphBuilder, node: Node) -> View:
    """Lower Pad. Negative widths crop."""
    node.require_attribute("mode", "constant", "reflect", "edge", "wrap")
    x, pads = node.get_activation(), node.get_integers(1, "pads") or []
    axes = [axis % len(x.shape) for axis in node.get_integers(3, "axes") or range(len(x.shape))]
    widths = dict(zip(axes, zip(pads[: len(axes)], pads[len(axes) :], strict=True), strict=True))
    crops = {axis: slice(max(-before, 0), min(after, 0) or None) for axis, (before, after) in widths.items()}
    return pad_view(
        builder,
        slice_view(builder, x, crops),
        {axis: (max(before, 0), max(after, 0)) for axis, (before, after) in widths.items()},
        node.attributes.get("mode", "constant"),
        node.get_constant(2).data.item() if node.has_input(2) else 0.0,
    )
