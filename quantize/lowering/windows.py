"""ONNX's convolutions and pools, over one or two axes."""

from dataclasses import dataclass, replace
from math import prod

import numpy as np

from quantize.errors import QuantizeError
from quantize.evaluate import SAME, VALID, compute_same_padding
from quantize.graph import Shape
from quantize.lowering.arithmetic import add_binary
from quantize.lowering.builder import CHANNELS_LAST, Constant, GraphBuilder, View
from quantize.lowering.indexing import pad_view
from quantize.lowering.matrices import make_dft_matrix
from quantize.lowering.movement import concatenate_values, slice_view, transpose_view
from quantize.lowering.node import Node

type Widths = tuple[tuple[int, int], ...]

_MAX_TRANSPOSED_STRIDE = 16  # the C compiler's limit for TRANSPOSE_CONV
# AVERAGE_POOL_2D keeps its input's scale, which is too coarse for the mean of more values than this.
_MAX_AVERAGE_POOL_TAPS = 4


@dataclass(frozen=True)
class WindowAttributes:
    """A sliding kernel as (height, width). One over a single axis has a height of 1."""

    kernel: Shape
    strides: Shape = (1, 1)
    dilations: Shape = (1, 1)
    widths: Widths = ((0, 0), (0, 0))

    @property
    def spans(self) -> Shape:
        """The size of the dilated kernel."""
        return tuple((size - 1) * dilation + 1 for size, dilation in zip(self.kernel, self.dilations, strict=True))


def lower_convolution(builder: GraphBuilder, node: Node) -> View:
    """Lower Conv."""
    weights, bias = node.get_constant(1), node.get_constant(2) if node.has_input(2) else None
    image, window = _read_window(builder, node, weights.shape[2:])
    return _restore_rank(builder, node, _add_convolution(builder, image, window, weights, bias))


def _add_convolution(
    builder: GraphBuilder, image: View, window: WindowAttributes, weights: Constant, bias: Constant | None = None
) -> View:
    """Add a CONV_2D, or a DEPTHWISE_CONV_2D if each input channel is a group. `weights` are in ONNX's layout."""
    output_count, depth = weights.shape[:2]
    group_count, spatial = image.shape[1] // depth, tuple(range(2, len(weights.shape)))
    bias = bias or Constant(np.zeros(output_count))
    options = {"dilationHFactor": window.dilations[0], "dilationWFactor": window.dilations[1]}
    if group_count > 1 and depth == 1:
        kind = "DEPTHWISE_CONV_2D"
        kernel = builder.materialize_value(weights, (1, *spatial, 0), (1, *window.kernel, output_count))
        options["depthMultiplier"] = output_count // group_count
    elif group_count > 1 and builder.dtype == "int16":  # older CMSIS-NN releases ignore groups in 16x8
        groups = zip(np.split(weights.data, group_count), np.split(bias.data, group_count), strict=True)
        parts = [
            _add_convolution(
                builder,
                slice_view(builder, image, {1: slice(i * depth, (i + 1) * depth)}),
                window,
                *map(Constant, group),
            )
            for i, group in enumerate(groups)
        ]
        return concatenate_values(builder, parts, 1)
    else:
        kind = "CONV_2D"
        kernel = builder.materialize_value(weights, (0, *spatial, 1), (output_count, *window.kernel, depth))
    offsets = builder.materialize_value(bias)
    x, window_options = _pad_input(builder, image, window)
    return builder.make_view(builder.add_operator(kind, x, kernel, offsets, **window_options, **options), CHANNELS_LAST)


def lower_transposed_convolution(builder: GraphBuilder, node: Node) -> View:
    """Lower ConvTranspose to an unpadded one and a slice."""
    node.require_attribute("auto_pad", "NOTSET", "VALID")
    if "output_shape" in node.attributes:
        raise QuantizeError("it has output_shape. Export it with pads and output_padding instead")
    weights, group_count = node.get_constant(1), node.attributes.get("group", 1)
    image, window = _read_window(builder, node, weights.shape[2:])
    output_count = weights.shape[1] * group_count
    bias = node.get_constant(2) if node.has_input(2) else Constant(np.zeros(output_count))
    full_sizes = (np.array(image.shape[2:]) - 1) * window.strides + window.spans
    starts, end_widths = np.transpose(window.widths)
    stops = full_sizes + (0, 0, *node.attributes.get("output_padding", ()))[-2:] - end_widths
    sizes = tuple(np.maximum(full_sizes, stops).tolist())
    if group_count == 1 and window.dilations == (1, 1) and max(window.strides) <= _MAX_TRANSPOSED_STRIDE:
        order = (1, *range(2, len(weights.shape)), 0)
        result = builder.add_operator(
            "TRANSPOSE_CONV",
            builder.materialize_value(image, CHANNELS_LAST),
            builder.materialize_value(weights, order, (output_count, *window.kernel, image.shape[1])),
            builder.materialize_value(bias),
            padding=VALID,
            strideH=window.strides[0],
            strideW=window.strides[1],
            outputSize=sizes,
        )
        full = builder.make_view(result, CHANNELS_LAST)
    else:
        full = _add_polyphase_convolution(builder, image, window, weights, bias, sizes)
    crops = {2 + axis: slice(int(starts[axis]), int(stops[axis])) for axis in range(2)}
    return _restore_rank(builder, node, slice_view(builder, full, crops))


def _add_polyphase_convolution(
    builder: GraphBuilder, image: View, window: WindowAttributes, weights: Constant, bias: Constant, sizes: Shape
) -> View:
    """At least `sizes` outputs of a transposed convolution, from a plain one with a channel for each output phase."""
    batch_size, input_count, *input_sizes = image.shape
    output_count, (stride_h, stride_w) = len(bias.data), window.strides
    group_count = output_count // weights.shape[1]
    height, width = (-(-span // stride) for span, stride in zip(window.spans, window.strides, strict=True))
    dilated = np.zeros((*weights.shape[:2], height * stride_h, width * stride_w))
    rows, columns = (slice(0, span, step) for span, step in zip(window.spans, window.dilations, strict=True))
    dilated[:, :, rows, columns] = weights.data.reshape(*weights.shape[:2], *window.kernel)
    # From [group, input, output, row, row phase, column, column phase] to ONNX's layout, with the taps reversed.
    phases = dilated.reshape(group_count, input_count // group_count, -1, height, stride_h, width, stride_w)
    kernel = phases.transpose(0, 2, 4, 6, 1, 3, 5).reshape(-1, input_count // group_count, height, width)[
        ..., ::-1, ::-1
    ]
    counts = [-(-size // stride) for size, stride in zip(sizes, window.strides, strict=True)]
    widths = tuple((k - 1, count - size) for k, count, size in zip((height, width), counts, input_sizes, strict=True))
    result = _add_convolution(
        builder,
        image,
        WindowAttributes((height, width), widths=widths),
        Constant(kernel),
        Constant(np.repeat(bias.data, stride_h * stride_w)),
    )
    result = builder.reshape_view(result, (batch_size, output_count, stride_h, stride_w, *counts))
    shape = (batch_size, output_count, counts[0] * stride_h, counts[1] * stride_w)
    return builder.reshape_view(transpose_view(result, [0, 1, 4, 2, 5, 3]), shape)


def lower_stft(builder: GraphBuilder, node: Node) -> View:
    """Lower STFT to a strided convolution by the windowed DFT matrix."""
    x, hop = node.get_activation(), int(node.get_constant(1).data.item())
    taper = node.get_constant(2).data if node.has_input(2) else np.ones(int(node.get_constant(3).data.item()))
    batch_size, sample_count, part_count = (*x.shape, 1)[:3]
    matrix = make_dft_matrix(len(taper), part_count, len(taper), False, node.attributes.get("onesided", 1))
    weights = (matrix * taper[:, None]).reshape(-1, len(taper), part_count).swapaxes(1, 2)
    image = transpose_view(builder.reshape_view(x, (batch_size, 1, sample_count, part_count)), [0, 3, 1, 2])
    result = _add_convolution(builder, image, WindowAttributes((1, len(taper)), (1, hop)), Constant(weights))
    return builder.reshape_view(transpose_view(result, CHANNELS_LAST), (batch_size, result.shape[3], len(matrix), 2))


def lower_max_pool(builder: GraphBuilder, node: Node) -> View:
    """Lower MaxPool. A maximum over repeated edges equals one over the minus infinity that ONNX pads with."""
    image, _, window = _read_pool_window(builder, node)
    source = builder.find_producer(node.get_activation().tensor)
    x, options = _pad_input(builder, image, window, "constant" if source and source.kind == "RELU" else "edge")
    result = builder.add_operator(
        "MAX_POOL_2D", x, filterHeight=window.kernel[0], filterWidth=window.kernel[1], **options
    )
    return _restore_rank(builder, node, builder.make_view(result, CHANNELS_LAST))


def lower_average_pool(builder: GraphBuilder, node: Node) -> View:
    """Lower AveragePool to a mean that includes zero padding, and a gain wherever ONNX divides by fewer values."""
    image, stated_widths, window = _read_pool_window(builder, node)
    tap_count = prod(window.kernel)
    if tap_count > _MAX_AVERAGE_POOL_TAPS and not builder.prefers_speed:
        weights = np.full((image.shape[1], 1, *window.kernel), 1 / tap_count)
        result = _add_convolution(builder, image, window, Constant(weights))
    else:
        x, options = _pad_input(builder, image, window, allow_same=False)
        height, width = window.kernel
        pooled = builder.add_operator("AVERAGE_POOL_2D", x, filterHeight=height, filterWidth=width, **options)
        result = builder.make_view(pooled, CHANNELS_LAST)
    counts = []
    for axis, (before, after) in enumerate(stated_widths):
        size, starts = image.shape[2 + axis], np.arange(result.shape[2 + axis]) * window.strides[axis] - before
        low, high = (-before, size + after) if node.attributes.get("count_include_pad") else (0, size)
        counts.append(np.minimum(starts + window.kernel[axis], high) - np.maximum(starts, low))
    if ((gains := tap_count / np.outer(*counts)) != 1).any():
        result = add_binary(builder, "MUL", result, Constant(gains))
    return _restore_rank(builder, node, result)


def _read_pool_window(builder: GraphBuilder, node: Node) -> tuple[View, Widths, WindowAttributes]:
    """The image, the padding that `node` states, and its window with the further padding that ceil_mode implies."""
    image, window = _read_window(builder, node, tuple(node.attributes["kernel_shape"]))
    if window.dilations != (1, 1):
        raise QuantizeError(f"it has dilations = {list(window.dilations)}; TFLite has no dilated pooling. Use 1")
    if not node.attributes.get("ceil_mode"):
        return image, window.widths, window
    widths = []
    for size, kernel, stride, (before, after) in zip(
        image.shape[2:], window.kernel, window.strides, window.widths, strict=True
    ):
        last_start = -(-(before + size + after - kernel) // stride) * stride
        if last_start >= before + size:  # a window may not start in the end padding
            last_start -= stride
        widths.append((before, max(last_start + kernel - before - size, 0)))
    return image, window.widths, replace(window, widths=tuple(widths))


def _read_window(builder: GraphBuilder, node: Node, kernel: Shape) -> tuple[View, WindowAttributes]:
    """The input of `node` as [batch, channel, height, width], and its window."""
    axis_count, x = len(kernel), node.get_activation()
    if axis_count > 2:
        raise QuantizeError(f"its kernel has {axis_count} axes, and the limit is 2. Merge an axis into the channels")
    image = x if axis_count == 2 else builder.reshape_view(x, (*x.shape[:2], 1, x.shape[2]))
    pads = node.attributes.get("pads", [0] * 2 * axis_count)
    strides, dilations = ((1, *node.attributes.get(name, [1] * axis_count))[-2:] for name in ("strides", "dilations"))
    widths = ((0, 0), *zip(pads[:axis_count], pads[axis_count:], strict=True))[-2:]
    window = WindowAttributes((1, *kernel)[-2:], strides, dilations, widths)
    if (mode := node.attributes.get("auto_pad", "NOTSET")).startswith("SAME"):
        widths = _compute_same_widths(image, window)
        window = replace(window, widths=widths if mode == "SAME_UPPER" else tuple((b, a) for a, b in widths))
    return image, window


def _compute_same_widths(image: View, window: WindowAttributes) -> Widths:
    return tuple(map(compute_same_padding, image.shape[2:], window.spans, window.strides, strict=True))


def _pad_input(
    builder: GraphBuilder, image: View, window: WindowAttributes, mode: str = "constant", allow_same: bool = True
) -> tuple[str, dict[str, int]]:
    """`image` as NHWC, and the padding and stride options that align the kernel as ONNX does."""
    for size, width, span in zip(image.shape[2:], window.widths, window.spans, strict=True):
        if size + sum(width) < span:
            raise QuantizeError(f"its kernel spans {span} values of an axis of {size + sum(width)}. Use a longer input")
    stored, padding = builder.make_view(builder.materialize_value(image, CHANNELS_LAST)), VALID
    if np.any(window.widths) and allow_same and window.widths == _compute_same_widths(image, window):
        padding = SAME
    else:
        stored = pad_view(builder, stored, dict(enumerate(window.widths, 1)), mode)
    return builder.materialize_value(stored), {
        "padding": padding,
        "strideH": window.strides[0],
        "strideW": window.strides[1],
    }


def _restore_rank(builder: GraphBuilder, node: Node, image: View) -> View:
    """`image` without the height that `_read_window` added."""
    if len(node.get_activation().shape) == 4:
        return image
    shape = (*image.shape[:2], image.shape[3])
    return View(builder.reorder_axes(image, CHANNELS_LAST), shape, (0, 2, 1))
