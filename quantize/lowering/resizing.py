"""ONNX's Resize, one axis at a time."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from quantize.lowering.arithmetic import add_binary
from quantize.lowering.builder import Constant, GraphBuilder, View, check_element_count
from quantize.lowering.indexing import gather_view
from quantize.lowering.node import Node

_ROUNDINGS: dict[str, Callable[[NDArray[Any]], NDArray[Any]]] = {
    "ceil": np.ceil,
    "floor": np.floor,
    "round_prefer_ceil": lambda positions: np.floor(positions + 0.5),
    "round_prefer_floor": lambda positions: np.ceil(positions - 0.5),
}


def lower_resize(builder: GraphBuilder, node: Node) -> View:
    """Lower a nearest Resize to a gather, and a linear one to a weighted sum of two."""
    node.require_attribute("mode", "nearest", "linear")
    node.require_attribute(
        "coordinate_transformation_mode", "half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"
    )
    node.require_attribute("antialias", 0)
    node.require_attribute("keep_aspect_ratio_policy", "stretch")
    x = node.get_activation()
    axes = [axis % len(x.shape) for axis in node.attributes.get("axes", range(len(x.shape)))]
    input_sizes = np.array([x.shape[axis] for axis in axes])
    if sizes := node.get_integers(3, "sizes"):
        factors = np.array(sizes) / input_sizes
    else:
        factors = node.get_constant(2).data.astype(float)
        sizes = np.floor(np.float32(input_sizes * factors)).astype(int).tolist()
    for axis, size, factor in zip(axes, sizes, factors, strict=True):
        check_element_count((size,))
        positions = _compute_positions(node, x.shape[axis], size, factor)
        if node.attributes.get("mode", "nearest") == "nearest":
            positions = _ROUNDINGS[node.attributes.get("nearest_mode", "round_prefer_floor")](positions)
        x = _interpolate_axis(builder, x, axis, positions.clip(0, x.shape[axis] - 1))
    return x


def _compute_positions(node: Node, input_size: int, size: int, factor: float) -> NDArray[Any]:
    """The position in the input of each of `size` outputs."""
    mode, indices = node.attributes.get("coordinate_transformation_mode", "half_pixel"), np.arange(size)
    if mode == "align_corners":
        positions = indices * (input_size - 1) / max(size - 1, 1)
    elif mode == "asymmetric" or (mode == "pytorch_half_pixel" and size == 1):
        positions = indices / factor
    else:
        positions = (indices + 0.5) / factor - 0.5
    return np.asarray(np.round(positions, 5))  # so that the error of a float32 factor does not cross an integer


def _interpolate_axis(builder: GraphBuilder, x: View, axis: int, positions: NDArray[Any]) -> View:
    fractions = (positions % 1).reshape(-1, *[1] * (len(x.shape) - axis - 1))
    lower = gather_view(builder, x, axis, np.floor(positions).astype(int))
    if not fractions.any():
        return lower
    upper = gather_view(builder, x, axis, np.ceil(positions).astype(int))
    change = add_binary(builder, "MUL", add_binary(builder, "SUB", upper, lower), Constant(fractions))
    return add_binary(builder, "ADD", lower, change)
