"""The kernels of a layer in which every output channel reads every input channel.

Both copy the windows of a few pixels into a patch, then multiply the patch by the weights of a few channels at a
time. The sums of such a tile stay in registers, so each word that is loaded serves several of them.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from firmware_gen.net.channels import compute_sum_bounds, make_tiles
from firmware_gen.net.kernel import MAX_IMMEDIATE, Kernel, Layer
from firmware_gen.net.target import Target

# (pixels, channels). A tile needs a register for each sum, pixel and channel, and three more, of 14.
_PACKED_TILES = ((3, 2), (2, 3), (2, 2), (3, 1), (2, 1), (1, 5), (1, 4), (1, 3), (1, 2), (1, 1))
# The packed kernel's sums are 256 times as large, in 32 bits.
_MAX_PACKED_SUM = 2**23 - 1
_LOOP_CYCLES = 4


@dataclass(frozen=True)
class _Tile:
    """The sums of `pixel_count` by `channel_count` outputs, in steps of four terms.

    `lead_count` steps come before a loop of `iteration_count` times `unroll_count` steps.
    """

    pixel_count: int
    channel_count: int
    lead_count: int
    iteration_count: int
    unroll_count: int

    @property
    def depth(self) -> int:
        """The number of terms in each sum, with the zeros that fill the last steps."""
        return 4 * (self.lead_count + self.iteration_count * self.unroll_count)


def plan_dense_kernel(layer: Layer, target: Target) -> Kernel:
    """The kernel with the fewest estimated cycles on `target`, for a `layer` of one group."""
    return _plan_packed_kernel(layer, target) or _plan_widened_kernel(layer, target)


def _plan_packed_kernel(layer: Layer, target: Target) -> Kernel | None:
    """The kernel that multiplies int8 inputs by int8 weights with one widening each, or None if out of its range.

    c/packed_convolution.c.j2 derives the arithmetic.
    """
    terms = layer.channels.terms
    output_count, term_count = terms.shape
    input_offsets = np.where(np.arange(term_count) % 2, 0, 128)
    low, high = compute_sum_bounds(terms, input_offsets - 128, input_offsets + 127)
    if not layer.channels.supports_assembly or terms.min() == -128 or max(-low.min(), high.max()) > _MAX_PACKED_SUM:
        return None
    word_count = -(-term_count // 4)
    candidates = [
        _plan_packed_tile(layer, target, pixel_count, channel_count)
        for pixel_count, channel_count in _PACKED_TILES
        if pixel_count <= layer.window.pixel_count
        and channel_count <= output_count < 2**16
        and max(pixel_count - 1, 1) * 4 * word_count + 4 <= MAX_IMMEDIATE
        and (pixel_count - 1) * output_count + channel_count <= MAX_IMMEDIATE
    ]
    if not candidates:
        return None
    cycles, tile = min(candidates, key=lambda candidate: candidate[0])

    quads = _group_terms(terms, tile.depth).astype(np.int16)
    halves = np.stack([256 * quads[..., 2] - quads[..., 3], quads[..., 1] - 256 * quads[..., 0]], axis=-1)
    words = halves.astype("<i2", order="C").view("<i4")[..., 0]
    table = layer.channels.fold_input_offsets(layer.image.zero_point + input_offsets).table * [2, 1, 1]
    tiles = make_tiles(output_count, tile.channel_count)
    parts = (words[tiles].transpose(0, 2, 1), table[tiles].astype("<i4"))
    return Kernel(
        "packed_convolution",
        {"tile": tile, **_describe_patch(layer, "packed")},
        np.hstack([part.reshape(len(tiles), -1) for part in parts]),
        cycles,
        tile.pixel_count,
        ("int8", tile.pixel_count * tile.depth),
        buffers_windows=True,
    )


def _plan_packed_tile(layer: Layer, target: Target, pixel_count: int, channel_count: int) -> tuple[float, _Tile]:
    """The estimated cycles and the best unrolling of the packed kernel with a tile of that size."""
    word_count, sum_count = -(-layer.channels.terms.shape[1] // 4), pixel_count * channel_count
    step_instruction_count = 2 * (pixel_count + channel_count + sum_count)
    finish_instruction_count = 4 * channel_count + layer.channels.finish_instruction_count * sum_count + 6
    max_step_count = max(target.count_steps(step_instruction_count, finish_instruction_count), 2)
    tile_cycles = word_count * (step_instruction_count + 1) + finish_instruction_count + 3 * channel_count
    pass_count = math.ceil(layer.window.pixel_count / pixel_count)

    # The first step starts the sums, so it is outside the loop.
    loops = [
        (word_count - (word_count - 1) // count * count, (word_count - 1) // count, count)
        for count in range(1, min(max_step_count, word_count // 2 + 1))
    ]
    candidates = []
    for lead_count, iteration_count, unroll_count in [(word_count, 0, 0), *loops]:
        if lead_count + unroll_count <= max_step_count:
            tile = _Tile(pixel_count, channel_count, lead_count, iteration_count, unroll_count)
            instruction_count = finish_instruction_count + step_instruction_count * (lead_count + unroll_count)
            fetch_cycles = target.estimate_fetch_cycles(
                4 * (instruction_count + _estimate_patch_instructions(layer)), pass_count
            )
            candidates.append((_estimate_cycles(layer, target, tile, tile_cycles) + fetch_cycles, tile))
    return min(candidates, key=lambda candidate: candidate[0])


def _plan_widened_kernel(layer: Layer, target: Target) -> Kernel:
    """The kernel for any layer, which multiplies an int16 patch by int8 weights."""
    channels = layer.channels.fold_input_offsets(layer.image.zero_point)
    output_count, term_count = channels.terms.shape
    is_wide = channels.rounding == "wide"
    pixel_count = 1 if is_wide else min(layer.window.pixel_count, 2)
    channel_count = min(output_count, 4 if pixel_count == 1 and not is_wide else 2)
    sum_count, word_count = pixel_count * channel_count, -(-term_count // 4)

    step_instruction_count = 2 * pixel_count + 3 * channel_count + 2 * sum_count
    finish_instruction_count = sum_count * (channels.finish_instruction_count + 2) + 6
    patch_instruction_count = _estimate_patch_instructions(layer) if layer.window.pixel_count > pixel_count else 0
    max_step_count = max(
        target.count_steps(step_instruction_count, finish_instruction_count + patch_instruction_count), 1
    )
    iteration_count = -(-word_count // max_step_count)
    tile = _Tile(pixel_count, channel_count, 0, iteration_count, -(-word_count // iteration_count))

    by_words = layer.image.dtype == "int8" and layer.window.channel_count % 4 == 0
    quads = _group_terms(channels.terms, tile.depth)
    if not by_words:
        # SXTB16 pairs bytes 0 and 2, then 1 and 3. A patch that was widened by words is in that order already.
        quads = quads[:, :, [0, 2, 1, 3]]
    tiles = make_tiles(output_count, channel_count)
    patch_format = "interleaved" if by_words else layer.image.dtype
    return Kernel(
        "widened_convolution",
        {"tile": tile, **_describe_patch(layer, patch_format)},
        channels.interleave_constants(tiles, quads[tiles].transpose(0, 2, 1, 3).reshape(len(tiles), -1)),
        _estimate_cycles(layer, target, tile, word_count * (step_instruction_count + 1) + finish_instruction_count),
        pixel_count,
        ("int16", pixel_count * tile.depth),
        buffers_windows=True,
    )


def _group_terms(terms: NDArray[np.int8], depth: int) -> NDArray[np.int8]:
    """`terms` [output, term], filled with zeros to `depth` terms, as [output, step, 4]."""
    return np.pad(terms, ((0, 0), (0, depth - terms.shape[1]))).reshape(len(terms), -1, 4)


def _describe_patch(layer: Layer, patch_format: str) -> dict[str, object]:
    """The parameters of c/patch.j2. `patch_format` names a net_gather_* function of net_kernels.h."""
    zero_point = layer.image.zero_point if layer.window.padded else 0
    half = 256 * zero_point + zero_point + 128 if patch_format == "packed" else zero_point
    return {"patch_format": patch_format, "padding_half": half}


def _estimate_patch_instructions(layer: Layer) -> int:
    """The size, in 32-bit instructions, of the code that fills the patch of `layer`."""
    return 45 if layer.window.pointwise else 110 if layer.window.padded and layer.window.channel_count % 4 else 75


def _estimate_cycles(layer: Layer, target: Target, tile: _Tile, tile_cycles: float) -> float:
    """The cycles of `layer`, if the arithmetic of one `tile` takes `tile_cycles`."""
    window = layer.window
    pass_count = math.ceil(window.pixel_count / tile.pixel_count)
    tile_count = math.ceil(len(layer.channels.weights) / tile.channel_count)
    # A window that overhangs the image's left or right edge is copied tap by tap.
    clipped_fraction = window.columns.find_padded_taps().any(axis=1).mean() if window.columns.padded else 0
    window_cycles = 0 if window.pointwise else 20 + 6 * window.rows.tap_count + 10 * clipped_fraction * window.tap_count
    patch_cycles = tile.pixel_count * (tile.depth * (2 if window.channel_count % 4 else 1) + window_cycles)
    pass_cycles = tile_count * (tile_cycles + _LOOP_CYCLES * tile.iteration_count) + patch_cycles + 40
    constant_bytes = tile_count * tile.channel_count * (tile.depth + 12)
    return pass_count * float(pass_cycles) + target.estimate_wait_cycles(constant_bytes, pass_count)
