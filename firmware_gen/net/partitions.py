"""Divides a long layer into partitions of its output, so that a slice of an invocation can end inside the layer."""

import math
from dataclasses import dataclass, replace

from firmware_gen.net.window import Window

# Output lines in a partition. Every partition's result then starts on a word boundary.
_LINE_MULTIPLE = 4


@dataclass(frozen=True)
class Partition:
    """A `window` on the `input_pixels` of an image, whose results start at the pixel `first_output`."""

    window: Window
    input_pixels: slice
    first_output: int


def split_window(window: Window, partition_count: int) -> list[Partition]:
    """About `partition_count` runs of output rows of `window`, or columns if it has one row. Empty if indivisible."""
    is_one_row = window.rows.length == window.rows.output_count == 1
    axis = window.columns if is_one_row else window.rows
    line_inputs, line_outputs = (1, 1) if is_one_row else (window.columns.length, window.columns.output_count)
    line_count = _LINE_MULTIPLE * max(1, math.ceil(axis.output_count / partition_count) // _LINE_MULTIPLE)
    if window.batch_size > 1 or line_count >= axis.output_count:
        return []
    partitions = []
    for first_line in range(0, axis.output_count, line_count):
        part = replace(axis, output_count=min(line_count, axis.output_count - first_line))
        start = first_line * axis.stride - axis.padding_before
        first, end = max(start, 0), min(start + part.span, axis.length)
        if first >= end:  # It would read only padding.
            return []
        part = replace(part, length=end - first, padding_before=first - start)
        partition_window = replace(window, columns=part) if is_one_row else replace(window, rows=part)
        partitions.append(
            Partition(partition_window, slice(first * line_inputs, end * line_inputs), first_line * line_outputs)
        )
    return partitions
