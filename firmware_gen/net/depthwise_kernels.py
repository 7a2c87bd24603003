"""The kernels of a layer in which every output channel reads one input channel."""

from dataclasses import dataclass

import numpy as np

from firmware_gen.net.channels import make_tiles
from firmware_gen.net.kernel import MAX_IMMEDIATE, Kernel, Layer
from firmware_gen.net.target import Target
from firmware_gen.net.window import Axis

# Each combination of padded rows has its own copy of the code, so more columns cost more flash than they gain.
_MAX_UNROLLED_COLUMNS = 8
# The rest of the strip kernel's loop over channels, with the spills that a compiler adds.
_STRIP_COPY_INSTRUCTIONS = 95


@dataclass(frozen=True)
class _Scan:
    """The input columns of a row, counted from the first window's: `head`, then `body` repeated, then `tail`."""

    head: range
    body: range
    iteration_count: int
    tail: range

    @property
    def code_column_count(self) -> int:
        return len(self.head) + len(self.body) + len(self.tail)


def plan_depthwise_kernel(layer: Layer, target: Target) -> Kernel:
    """The kernel with the fewest estimated cycles on `target`, for a `layer` with one input channel in each group."""
    kernels = (
        _plan_row_kernel(layer, target),
        *(_plan_strip_kernel(layer, target, tile_pixel_count) for tile_pixel_count in (2, 3, 4)),
        _plan_lane_kernel(layer, target),
    )
    return min((kernel for kernel in kernels if kernel), key=lambda kernel: kernel.estimated_cycles)


def _plan_row_kernel(layer: Layer, target: Target) -> Kernel | None:
    """The kernel that keeps one channel's 3 x 3 weights in registers along a row, or None if it does not apply."""
    window, channels = layer.window, layer.channels.fold_input_offsets(layer.image.zero_point)
    rows, columns, channel_count = window.rows, window.columns, window.channel_count
    output_count = len(channels.weights)
    max_offset = (2 * rows.dilation * columns.length + _MAX_UNROLLED_COLUMNS + columns.padding_before) * channel_count
    if (
        not channels.supports_assembly
        or (rows.tap_count, columns.tap_count, columns.dilation) != (3, 3, 1)
        or columns.stride > 2
        or max(max_offset, columns.output_count * output_count) > MAX_IMMEDIATE
    ):
        return None
    max_column_count = target.count_steps(10 + channels.finish_instruction_count, 16)
    scan = _plan_scan(columns, min(max_column_count, _MAX_UNROLLED_COLUMNS))
    if scan is None:
        return None

    channels = channels.select_outputs(np.arange(output_count).reshape(channel_count, -1).T.ravel())
    bias, multiplier, shift = channels.table.T
    taps = 2 * channels.terms.T.astype(np.int64)
    halves = np.stack([*taps[[0, 3, 1, 4, 2, 5, 6, 7]], shift, taps[8]], axis=1).astype("<i2", order="C")
    constants = np.hstack([halves.view("<i4"), np.stack([2 * bias, multiplier], axis=1).astype("<i4")])
    row_count = window.batch_size * rows.output_count
    row_cycles = 21 + 6 * scan.tail.stop + 10 * columns.output_count + 7 * scan.iteration_count
    return Kernel(
        "depthwise_rows",
        {"scan": scan, "row_masks": _list_row_masks(rows), "input_zero_point": layer.image.zero_point},
        constants,
        row_count * output_count * (row_cycles + 50 / channel_count)
        + target.estimate_wait_cycles(constants.nbytes, row_count),
        columns.output_count,
    )


def _plan_scan(columns: Axis, max_column_count: int) -> _Scan | None:
    """The scan of `columns` with the fewest iterations whose code has at most `max_column_count` columns, if any."""
    stride, stop = columns.stride, columns.span
    scans = [_Scan(range(stop), range(0), 0, range(stop, stop))]
    # The loop covers only columns inside the image, after those that precede the first result.
    start, loop_stop = max(columns.padding_before, 3 - stride), min(columns.padding_before + columns.length, stop)
    for length in range(stride, (loop_stop - start) // 2 + 1, stride):
        count = (loop_stop - start) // length
        scans.append(_Scan(range(start), range(start, start + length), count, range(start + count * length, stop)))
    fitting = (scan for scan in scans if scan.code_column_count <= max_column_count)
    return min(fitting, key=lambda scan: scan.iteration_count, default=None)


def _list_row_masks(rows: Axis) -> list[int]:
    """The distinct masks of the output rows. Bit y is set if the window's row y lies on padding."""
    return sorted(set((rows.find_padded_taps() @ np.array([1, 2, 4])).tolist()))


def _plan_strip_kernel(layer: Layer, target: Target, tile_pixel_count: int) -> Kernel | None:
    """The kernel that filters a copy of one channel's rows, `tile_pixel_count` outputs at a time, if it applies."""
    window, channels = layer.window, layer.channels.fold_input_offsets(layer.image.zero_point)
    rows, columns, output_count = window.rows, window.columns, len(channels.weights)
    pair_count = -(-rows.tap_count // 2)
    # In the order of their phase, consecutive taps share most of their inputs.
    taps = sorted(range(columns.tap_count), key=lambda tap: tap * columns.dilation % columns.stride)
    positions = {pixel * columns.stride + tap * columns.dilation for pixel in range(tile_pixel_count) for tap in taps}
    pair_instruction_count = len(positions) + len(taps) * (tile_pixel_count + 1.5)
    copied_count = min(columns.length, columns.span - columns.padding_before)
    finish_instruction_count = tile_pixel_count * (channels.finish_instruction_count + 2) + 25
    max_pair_count = target.count_steps(pair_instruction_count, finish_instruction_count + _STRIP_COPY_INSTRUCTIONS)
    if channels.rounding == "wide" or tile_pixel_count > columns.output_count or min(copied_count, max_pair_count) < 1:
        return None

    filters = channels.weights.reshape(output_count, rows.tap_count, columns.tap_count)[:, :, taps]
    filters = np.pad(filters, ((0, 0), (0, rows.tap_count % 2), (0, len(taps) % 2)))
    words = filters.reshape(output_count, pair_count, 2, -1, 2).transpose(0, 1, 3, 2, 4).reshape(output_count, -1)
    constants = np.hstack([channels.table.astype("<i4"), np.ascontiguousarray(words).view("<i4")])
    depth_multiplier = output_count // window.channel_count
    tile_cycles = pair_count * (pair_instruction_count + len(taps)) + finish_instruction_count
    channel_cycles = -(-columns.output_count // tile_pixel_count) * tile_cycles + 15
    copy_cycles = rows.tap_count * (3 * copied_count + 18) / depth_multiplier
    row_count = window.batch_size * rows.output_count
    return Kernel(
        "depthwise_strips",
        {
            "input_zero_point": layer.image.zero_point,
            "depth_multiplier": depth_multiplier,
            "tile_pixel_count": tile_pixel_count,
            "pair_count": pair_count,
            "tap_pairs": [taps[start : start + 2] for start in range(0, len(taps), 2)],
            "strip_length": columns.span,
            "copied_count": copied_count,
            "unrolls_pairs": pair_count <= max_pair_count,
        },
        constants,
        row_count * (2 * pair_count * columns.span + output_count * (copy_cycles + channel_cycles))
        + target.estimate_wait_cycles(constants.nbytes, row_count),
        columns.output_count,
        ("int16", 2 * pair_count * columns.span),
    )


def _plan_lane_kernel(layer: Layer, target: Target) -> Kernel:
    """The kernel for any depthwise layer, which computes four neighbouring input channels of a pixel at a time."""
    window, channels = layer.window, layer.channels
    output_count = len(channels.weights)
    depth_multiplier = output_count // window.channel_count
    lane_count = 4 if window.channel_count >= 4 and channels.rounding != "wide" else 1
    input_tiles = make_tiles(window.channel_count, lane_count)
    tiles = np.vstack([input_tiles * depth_multiplier + phase for phase in range(depth_multiplier)])
    constants = channels.interleave_constants(tiles, channels.terms[tiles].transpose(0, 2, 1).reshape(len(tiles), -1))
    by_words = lane_count == 4 and channels.output.dtype == "int8"
    tap_cycles = (11 if by_words else 5 * lane_count) + 5 * window.padded + bool(window.channel_count % 4)
    pixel_cycles = 20 + len(tiles) * (window.tap_count * tap_cycles + 10 * lane_count + 8)
    return Kernel(
        "depthwise_lanes",
        {
            "input_zero_point": layer.image.zero_point,
            "depth_multiplier": depth_multiplier,
            "lane_count": lane_count,
            "by_words": by_words,
        },
        constants,
        window.pixel_count * pixel_cycles + target.estimate_wait_cycles(constants.nbytes, window.pixel_count),
    )
