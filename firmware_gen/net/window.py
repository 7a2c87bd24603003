"""The geometry of a window that slides over an image, with any PAD before it folded in."""

from dataclasses import dataclass

import numpy as np
from ai_edge_litert.schema_py_generated import Padding
from numpy.typing import NDArray

from firmware_gen.net.movement import get_padding_value
from firmware_gen.net.operands import get_constant_input, make_operator_error
from quantize.graph import Operator, Tensor

MAX_TRANSPOSED_STRIDE = 16
MAX_WINDOW_SIZE = 8192  # also of a stride or a dilation


@dataclass(frozen=True)
class Axis:
    """A sliding window along one axis of `length` input pixels. All fields are in pixels or taps."""

    length: int
    output_count: int
    tap_count: int = 1
    stride: int = 1
    dilation: int = 1
    padding_before: int = 0

    def reads_padding(self, tap: int) -> bool:
        """Whether the tap of index `tap` lies outside the image for any output."""
        first = tap * self.dilation - self.padding_before
        return first < 0 or first + (self.output_count - 1) * self.stride >= self.length

    def find_padded_taps(self) -> NDArray[np.bool_]:
        """Whether each tap lies outside the image, as [output, tap]."""
        starts = np.arange(self.output_count) * self.stride - self.padding_before
        positions = starts[:, None] + np.arange(self.tap_count) * self.dilation
        return (positions < 0) | (positions >= self.length)

    @property
    def span(self) -> int:
        """The number of pixels, with padding, from the first window's start to the last one's end."""
        return (self.output_count - 1) * self.stride + (self.tap_count - 1) * self.dilation + 1

    @property
    def padded(self) -> bool:
        return self.reads_padding(0) or self.reads_padding(self.tap_count - 1)


@dataclass(frozen=True)
class Window:
    """A sliding window over an NHWC image of `channel_count` input channels."""

    batch_size: int
    rows: Axis
    columns: Axis
    channel_count: int

    @property
    def pixel_count(self) -> int:
        """The number of output pixels."""
        return self.batch_size * self.rows.output_count * self.columns.output_count

    @property
    def tap_count(self) -> int:
        return self.rows.tap_count * self.columns.tap_count

    @property
    def padded(self) -> bool:
        return self.rows.padded or self.columns.padded

    def compute_overlap_distance(
        self, output_channel_count: int, tile_pixel_count: int = 1, buffers_windows: bool = False
    ) -> int:
        """The number of elements by which the result must start before the image, to overwrite only dead input.

        A kernel writes `output_channel_count` channels of `tile_pixel_count` pixels at a time, and a last tile that is
        not full overlaps the one before. A tile's windows are live meanwhile, unless the kernel `buffers_windows`.
        """
        top, left = (
            np.maximum(np.arange(a.output_count) * a.stride - a.padding_before, 0) for a in (self.rows, self.columns)
        )
        lines = np.arange(self.batch_size)[:, None] * self.rows.length + top
        origins = (lines[:, :, None] * self.columns.length + left).ravel() * self.channel_count
        first_live = np.minimum.accumulate(origins[::-1])[::-1]
        firsts = np.minimum(np.arange(0, self.pixel_count, tile_pixel_count), self.pixel_count - tile_pixel_count)
        ends = (firsts + tile_pixel_count) * output_channel_count
        distances = ends[:-1] - first_live[firsts[1:]] if buffers_windows else ends - first_live[firsts]
        return int(distances.max(initial=0))

    @property
    def pointwise(self) -> bool:
        """Whether each output pixel depends only on the input pixel of the same index."""
        return all(axis == Axis(axis.length, axis.length) for axis in (self.rows, self.columns))


@dataclass(frozen=True)
class Phase:
    """Along one axis of a transposed convolution: a strided subset of the outputs, and the indices of their taps."""

    outputs: slice
    taps: list[int]
    axis: Axis


def split_phases(operator: Operator[Tensor], axis_name: str, tap_count: int) -> list[Phase]:
    """The polyphase decomposition of a TRANSPOSE_CONV along `axis_name` ("H" or "W"), for a kernel of `tap_count`.

    Output y sums tap t of input i wherever y = i * stride + t - padding.
    """
    input_count, output_count = (
        tensor.shape[1 + "HW".index(axis_name)] for tensor in (operator.inputs[0], operator.output)
    )
    forward = _make_axis(operator, axis_name, output_count, tap_count, 0, 0)
    stride = forward.stride
    if stride > MAX_TRANSPOSED_STRIDE:
        raise make_operator_error(
            operator, f"has a stride of {stride}; the limit is {MAX_TRANSPOSED_STRIDE}. Use two layers."
        )
    result = []
    for first in range(min(stride, output_count)):
        nearest_input, first_tap = divmod(first + forward.padding_before, stride)
        used = list(range(first_tap, tap_count, stride))[::-1] or [tap_count]
        axis = Axis(
            input_count,
            len(range(first, output_count, stride)),
            len(used),
            padding_before=len(used) - 1 - nearest_input,
        )
        result.append(Phase(slice(first, None, stride), used, axis))
    return result


def make_pointwise_window(pixel_count: int, channel_count: int) -> Window:
    """A 1 x 1 window over `pixel_count` pixels of `channel_count` channels."""
    return Window(1, Axis(pixel_count, pixel_count), Axis(1, 1), channel_count)


def make_window(
    operator: Operator[Tensor], kernel: tuple[int, int], pad: Operator[Tensor] | None
) -> tuple[Tensor, Window]:
    """The input image of `operator`, and its window for a `kernel` of (height, width) taps.

    If `pad` is given, it is folded in and the image is its input.
    """
    image = (pad or operator).inputs[0]
    batch_size, height, width, channel_count = image.shape
    paddings = get_constant_input(pad, 1).tolist()[1:3] if pad else [(0, 0), (0, 0)]
    rows = _make_axis(operator, "H", height, kernel[0], *paddings[0])
    columns = _make_axis(operator, "W", width, kernel[1], *paddings[1])
    window = Window(batch_size, rows, columns, channel_count)
    return image, make_pointwise_window(window.pixel_count, channel_count) if window.pointwise else window


def find_foldable_pad(producer: Operator[Tensor] | None, value: int | None) -> Operator[Tensor] | None:
    """`producer`, if it pads only the rows and columns of an image with the integer `value` (None: any value)."""
    if producer is None or producer.kind not in ("PAD", "PADV2") or value not in (None, get_padding_value(producer)):
        return None
    paddings = get_constant_input(producer, 1)
    return producer if paddings.shape == (4, 2) and not paddings[[0, 3]].any() else None


def has_valid_padding(operator: Operator[Tensor]) -> bool:
    """Whether `operator` has VALID padding, which adds none."""
    return bool(operator.options["padding"] == Padding.VALID)


def _make_axis(
    operator: Operator[Tensor], axis_name: str, length: int, tap_count: int, before: int, after: int
) -> Axis:
    stride, dilation = operator.options[f"stride{axis_name}"], operator.options.get(f"dilation{axis_name}Factor", 1)
    if not all(1 <= number <= MAX_WINDOW_SIZE for number in (tap_count, stride, dilation)):
        raise make_operator_error(
            operator,
            f"has a window of {tap_count} with stride {stride} and dilation {dilation}. "
            f"Each must be from 1 to {MAX_WINDOW_SIZE:,}.",
        )
    padded, span = before + length + after, (tap_count - 1) * dilation + 1
    if has_valid_padding(operator):
        return Axis(length, max((padded - span) // stride + 1, 0), tap_count, stride, dilation, before)
    output_count = -(-padded // stride)
    padding_before = before + max((output_count - 1) * stride + span - padded, 0) // 2
    return Axis(length, output_count, tap_count, stride, dilation, padding_before)
