"""ONNX operators that write values at constant indices: assignment to a slice, and overlap-add."""

from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from quantize.errors import QuantizeError
from quantize.lowering.arithmetic import add_binary, add_values
from quantize.lowering.builder import Constant, GraphBuilder, Value, View
from quantize.lowering.indexing import gather_elements, make_element_index, make_positions, pad_view
from quantize.lowering.movement import concatenate_values, reshape_value, slice_view
from quantize.lowering.node import Node

MAX_OVERLAP = 64


def lower_scatter(builder: GraphBuilder, node: Node) -> View:
    """Lower ScatterND or ScatterElements to gathers."""
    node.require_attribute("reduction", "none", "add")
    x, indices, updates = node.get_input(0), node.get_constant(1).data, node.get_input(2)
    is_nd = node.kind == "ScatterND"
    index = tuple(np.moveaxis(indices, -1, 0)) if is_nd else make_element_index(indices, node.get_axis(0))
    positions = make_positions(x.shape)
    if node.attributes.get("reduction") == "add":
        total = _sum_at_positions(builder, updates, positions[index], x.shape)
        is_zero = isinstance(x, Constant) and not x.data.any()
        return total if isinstance(total, View) and is_zero else add_values(builder, x, total)
    positions[index] = positions.size + make_positions(updates.shape)
    parts = [reshape_value(builder, part, (prod(part.shape),)) for part in (x, updates)]
    return gather_elements(builder, concatenate_values(builder, parts, 0), positions)


def _sum_at_positions(builder: GraphBuilder, values: Value, targets: NDArray[Any], shape: tuple[int, ...]) -> Value:
    """A tensor of `shape` in which each of `values` is added at its row-major position in `targets`."""
    targets = targets.ravel()
    if isinstance(values, Constant):
        return Constant(np.bincount(targets, values.data.ravel(), prod(shape)).reshape(shape))
    order = np.argsort(targets, kind="stable")
    term_indices = np.arange(len(order)) - np.searchsorted(targets[order], targets[order])
    if (term_count := int(term_indices.max()) + 1) > MAX_OVERLAP:
        raise QuantizeError(f"it adds {term_count} values at one index; the limit is {MAX_OVERLAP}. Use a longer hop")
    sources = np.full((term_count, prod(shape)), len(order))  # the index of a zero
    sources[term_indices, targets[order]] = order
    padded = pad_view(builder, builder.reshape_view(values, (len(order),)), {0: (0, 1)})
    total, *terms = (gather_elements(builder, padded, row.reshape(shape)) for row in sources)
    for term in terms:
        total = add_binary(builder, "ADD", total, term)
    return total


def lower_columns_to_image(builder: GraphBuilder, node: Node) -> View:
    """Lower Col2Im, the overlap-add of `torch.nn.functional.fold`."""
    x, sizes, kernel = node.get_activation(), node.get_integers(1, "") or [], node.get_integers(2, "") or []
    rank = len(sizes)
    strides, dilations = (node.attributes.get(name, [1] * rank) for name in ("strides", "dilations"))
    pads = node.attributes.get("pads", [0] * 2 * rank)
    shape = (x.shape[0], x.shape[1] // prod(kernel), *(sum(row) for row in zip(sizes, pads, pads[rank:], strict=False)))
    spans = [(size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations, strict=True)]
    axes = tuple(range(2, 2 + rank))
    windows = np.lib.stride_tricks.sliding_window_view(make_positions(shape), spans, axes)
    windows = windows[tuple(slice(None, None, step) for step in (1, 1, *strides, *dilations))]
    total = _sum_at_positions(builder, x, np.moveaxis(windows, axes, range(-rank, 0)), shape)
    assert isinstance(total, View)
    return slice_view(builder, total, {2 + axis: slice(pads[axis], pads[axis] + sizes[axis]) for axis in range(rank)})
