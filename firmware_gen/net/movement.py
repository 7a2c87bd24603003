"""Operators that only move data. They rearrange views, and cost nothing unless a later kernel needs a copy.

Each is a function of NumPy arrays, which hold addresses here, and values when shapes.py evaluates a constant.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from firmware_gen.net.operands import check_element_count, check_output_shape, get_constant_input, make_operator_error
from firmware_gen.net.program import Program, make_view
from quantize.graph import Operator, Tensor

type Array = NDArray[Any]

COPY_BYTES = "COPY_BYTES"
"""Not a TFLite operator: a RESHAPE whose output may be quantised unlike its input. variables.py produces it."""
PADDING_MOVEMENTS = ("PAD", "PADV2", "SPACE_TO_BATCH_ND")
_PADDING = -1  # in a result of PADDING_MOVEMENTS, an element that is not from the input


def lower_movement(program: Program, operator: Operator[Tensor]) -> None:
    """Set the views of the outputs of `operator`, whose kind is in MOVEMENTS. No step is added."""
    sources = get_data_inputs(operator)
    if operator.kind != COPY_BYTES:
        check_same_quantization(operator, sources)
    if operator.options.get("fusedActivationFunction"):
        raise make_operator_error(
            operator, "has a fused activation, which TFLite Micro lacks here. Make it an operator."
        )
    results = MOVEMENTS[operator.kind](operator, [program.get_view(tensor) for tensor in sources])
    if len(results) == len(operator.outputs) == 1:
        check_output_shape(operator, results[0].shape)
    for tensor, result in zip(operator.outputs, results, strict=True):
        view = result.reshape(tensor.shape)
        if operator.kind in PADDING_MOVEMENTS:
            # A row of the value, not a single one, lets the padding be copied in runs.
            row = program.add_constant(np.full(view.shape[-1], get_padding_value(operator), tensor.dtype))
            view = np.where(view == _PADDING, make_view(row, view.shape[-1:]), view)
        program.views[tensor] = view


def get_data_inputs(operator: Operator[Tensor]) -> tuple[Tensor, ...]:
    """The inputs of `operator` that hold data, as opposed to axes or sizes."""
    if operator.kind in ("CONCATENATION", "PACK"):
        return operator.inputs
    return operator.inputs[1:2] if operator.kind in ("FILL", "SPLIT") else operator.inputs[:1]


def check_same_quantization(operator: Operator[Tensor], sources: Sequence[Tensor]) -> None:
    """Require `sources` and the outputs of `operator` to share one quantisation: TFLite Micro does not rescale."""
    first = sources[0]
    for tensor in (*sources, *operator.outputs):
        same = tensor.dtype == first.dtype and tensor.zero_point == first.zero_point
        if not same or abs(tensor.scale / first.scale - 1) > 1e-4:
            raise make_operator_error(
                operator,
                f"joins {_describe_quantization(first)} and {_describe_quantization(tensor)}, and cannot rescale. "
                "Give them the same quantisation, or put a QUANTIZE between them.",
            )


def _describe_quantization(tensor: Tensor) -> str:
    return f"{tensor.name!r} ({tensor.dtype}, scale {tensor.scale:.6g}, zero point {tensor.zero_point})"


def get_padding_value(operator: Operator[Tensor]) -> int:
    """The integer with which `operator`, one of PADDING_MOVEMENTS, pads."""
    has_value = operator.kind != "SPACE_TO_BATCH_ND" and len(operator.inputs) > 2
    return int(get_constant_input(operator, 2).item()) if has_value else operator.output.zero_point


def _apply_reshape(operator: Operator[Tensor], views: list[Array]) -> list[Array]:
    """The declared shape applies if its size is right. Otherwise it has an open axis, and the operands give it."""
    view = views[0]
    if view.size == operator.output.size:
        return [view.reshape(operator.output.shape)]
    if operator.kind == "SQUEEZE":
        axes = operator.options.get("squeezeDims")
        return [view.squeeze(None if axes is None or not len(axes) else tuple(axes))]
    if len(operator.inputs) < 2:
        return [view.reshape(operator.options["newShape"])] if operator.options else [view]
    argument = get_constant_input(operator, 1).ravel().tolist()
    return [np.expand_dims(view, argument) if operator.kind == "EXPAND_DIMS" else view.reshape(argument)]


def _apply_transpose(operator: Operator[Tensor], views: list[Array]) -> list[Array]:
    return [views[0].transpose(get_constant_input(operator, 1).tolist())]


def _apply_concatenate(operator: Operator[Tensor], views: list[Array]) -> list[Array]:
    check_element_count(operator, (sum(view.size for view in views),))
    join = np.stack if operator.kind == "PACK" else np.concatenate
    return [join(views, axis=operator.options.get("axis", 0))]


def _apply_slice(operator: Operator[Tensor], views: list[Array]) -> list[Array]:
    bounds = zip(get_constant_input(operator, 1).tolist(), get_constant_input(operator, 2).tolist(), strict=True)
    return [views[0][tuple(slice(start, None if size == -1 else start + size) for start, size in bounds)]]


def _apply_strided_slice(operator: Operator[Tensor], views: list[Array]) -> list[Array]:
    def is_masked(mask: str, axis: int) -> bool:
        return bool(operator.options.get(mask, 0) >> axis & 1)

    if operator.options.get("ellipsisMask") or operator.options.get("newAxisMask"):
        raise make_operator_error(
            operator, "uses an ellipsis or a new axis, which TFLite Micro lacks. Name every axis, and RESHAPE."
        )
    slices = []
    starts, stops, steps = (get_constant_input(operator, index).tolist() for index in (1, 2, 3))
    for axis, (start, stop, step) in enumerate(zip(starts, stops, steps, strict=True)):
        first = None if is_masked("beginMask", axis) else start
        if is_masked("shrinkAxisMask", axis):
            slices.append(slice(first, (first or 0) + 1 or None))
        else:
            last = start + stop if operator.options.get("offset") else stop
            slices.append(slice(first, None if is_masked("endMask", axis) else last, step))
    shrunk_axes = tuple(axis for axis in range(len(slices)) if is_masked("shrinkAxisMask", axis))
    return [views[0][tuple(slices)].squeeze(shrunk_axes)]


def _apply_split(operator: Operator[Tensor], views: list[Array]) -> list[Array]:
    if operator.kind == "UNPACK":
        return [np.asarray(part) for part in np.moveaxis(views[0], operator.options.get("axis", 0), 0)]
    if operator.kind == "SPLIT":
        return list(np.split(views[0], len(operator.outputs), get_constant_input(operator, 0).item()))
    axis = get_constant_input(operator, 2).item()
    return list(
        np.split(views[0], np.cumsum([tensor.shape[axis] for tensor in operator.outputs[:-1]], dtype=int), axis)
    )


def _apply_pad(operator: Operator[Tensor], views: list[Array]) -> list[Array]:
    return [_pad_view(operator, views[0], get_constant_input(operator, 1).tolist())]


def _pad_view(operator: Operator[Tensor], view: Array, widths: list[list[int]]) -> Array:
    check_element_count(operator, [length + sum(pair) for length, pair in zip(view.shape, widths, strict=True)])
    if operator.kind == "MIRROR_PAD":
        return np.pad(view, widths, "symmetric" if operator.options.get("mode") else "reflect")
    return np.pad(view, widths, constant_values=_PADDING)


def _apply_reverse(operator: Operator[Tensor], views: list[Array]) -> list[Array]:
    return [np.flip(views[0], get_constant_input(operator, 1).ravel().tolist())]


def _apply_broadcast(operator: Operator[Tensor], views: list[Array]) -> list[Array]:
    argument = operator.inputs[0 if operator.kind == "FILL" else 1].data
    return [np.broadcast_to(views[0], operator.output.shape if argument is None else argument.tolist())]


def _apply_tile(operator: Operator[Tensor], views: list[Array]) -> list[Array]:
    multiples = get_constant_input(operator, 1).tolist()
    check_element_count(operator, [length * count for length, count in zip(views[0].shape, multiples, strict=True)])
    return [np.tile(views[0], multiples)]


def _apply_gather(operator: Operator[Tensor], views: list[Array]) -> list[Array]:
    if operator.options.get("batchDims"):
        raise make_operator_error(operator, "has batch dimensions. Gather from each item of the batch by itself.")
    indices, axis = get_constant_input(operator, 1), operator.options.get("axis", 0)
    check_element_count(operator, (views[0].size // views[0].shape[axis], indices.size))
    return [np.asarray(views[0].take(indices, axis))]


def _apply_resize(operator: Operator[Tensor], views: list[Array]) -> list[Array]:
    """The nearest pixel is found in single precision, as in TFLite Micro."""
    view, align_corners = views[0], bool(operator.options.get("alignCorners"))
    check_element_count(operator, (view.shape[0], *map(max, view.shape[1:], operator.output.shape[1:], strict=True)))
    for axis in (1, 2):
        input_length, output_length = view.shape[axis], operator.output.shape[axis]
        scale = np.float32(
            (input_length - 1) / (output_length - 1)
            if align_corners and output_length > 1
            else input_length / output_length
        )
        centres = np.arange(output_length, dtype=np.float32) + np.float32(
            0.5 if operator.options.get("halfPixelCenters") else 0
        )
        nearest = np.floor((centres * scale).astype(float) + (0.5 if align_corners else 0))
        view = view.take(np.minimum(nearest.astype(int), input_length - 1), axis)
    return [view]


def _apply_space_to_depth(operator: Operator[Tensor], views: list[Array]) -> list[Array]:
    (batch_size, height, _, channel_count), block = views[0].shape, operator.options["blockSize"]
    blocks = views[0].reshape(batch_size, height // block, block, -1, block, channel_count).swapaxes(2, 3)
    return [blocks.reshape(*blocks.shape[:3], -1)]


def _apply_depth_to_space(operator: Operator[Tensor], views: list[Array]) -> list[Array]:
    (batch_size, height, width, _), block = views[0].shape, operator.options["blockSize"]
    blocks = views[0].reshape(batch_size, height, width, block, block, -1).swapaxes(2, 3)
    return [blocks.reshape(batch_size, height * block, width * block, -1)]


def _apply_space_to_batch(operator: Operator[Tensor], views: list[Array]) -> list[Array]:
    """With its inverse, this is how the converter writes some dilated convolutions."""
    image, (block_height, block_width), paddings = _get_block_operands(operator, views[0])
    padded = _pad_view(operator, image, [[0, 0], *paddings, [0, 0]])
    batch_size, height, _, channel_count = padded.shape
    blocks = padded.reshape(batch_size, height // block_height, block_height, -1, block_width, channel_count)
    result = blocks.transpose(2, 4, 0, 1, 3, 5).reshape(-1, blocks.shape[1], blocks.shape[3], channel_count)
    return [result[:, :, 0] if views[0].ndim == 3 else result]


def _apply_batch_to_space(operator: Operator[Tensor], views: list[Array]) -> list[Array]:
    image, (block_height, block_width), ((top, bottom), (left, right)) = _get_block_operands(operator, views[0])
    _, height, width, channel_count = image.shape
    interleaved = image.reshape(block_height, block_width, -1, height, width, channel_count).transpose(2, 3, 0, 4, 1, 5)
    uncropped = interleaved.reshape(-1, height * block_height, width * block_width, channel_count)
    result = uncropped[:, top : height * block_height - bottom, left : width * block_width - right]
    return [result[:, :, 0] if views[0].ndim == 3 else result]


def _get_block_operands(operator: Operator[Tensor], view: Array) -> tuple[Array, list[int], list[list[int]]]:
    """The image, the block shape and the paddings or crops. A sequence is an image of one column."""
    block, paddings = get_constant_input(operator, 1).tolist(), get_constant_input(operator, 2).tolist()
    return (view[:, :, None], [*block, 1], [*paddings, [0, 0]]) if view.ndim == 3 else (view, block, paddings)


MOVEMENTS: dict[str, Callable[[Operator[Tensor], list[Array]], list[Array]]] = {
    "BATCH_TO_SPACE_ND": _apply_batch_to_space,
    "BROADCAST_TO": _apply_broadcast,
    "CONCATENATION": _apply_concatenate,
    COPY_BYTES: _apply_reshape,
    "DEPTH_TO_SPACE": _apply_depth_to_space,
    "EXPAND_DIMS": _apply_reshape,
    "FILL": _apply_broadcast,
    "GATHER": _apply_gather,
    "MIRROR_PAD": _apply_pad,
    "PACK": _apply_concatenate,
    "PAD": _apply_pad,
    "PADV2": _apply_pad,
    "RESHAPE": _apply_reshape,
    "RESIZE_NEAREST_NEIGHBOR": _apply_resize,
    "REVERSE_V2": _apply_reverse,
    "SLICE": _apply_slice,
    "SPACE_TO_BATCH_ND": _apply_space_to_batch,
    "SPACE_TO_DEPTH": _apply_space_to_depth,
    "SPLIT": _apply_split,
    "SPLIT_V": _apply_split,
    "SQUEEZE": _apply_reshape,
    "STRIDED_SLICE": _apply_strided_slice,
    "TILE": _apply_tile,
    "TRANSPOSE": _apply_transpose,
    "UNPACK": _apply_split,
}
