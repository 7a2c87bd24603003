"""Validation of a float filter bank, and its quantisation to the integers of fir_filter_t."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from firmware_gen.errors import GenerateError
from firmware_gen.fir.layout import NEAR_TAPS, RUNS, Layout, Level
from firmware_gen.fir.transform import compute_spectra
from quantize.taps import compute_spectrum_step, compute_tap_step, quantize_to_int16, round_up_to_power_of_two

MAX_TAPS = 65_536
MAX_OUTPUTS = 4
MAX_FILTERS = 256
MAX_BANK_TAPS = 1 << 22
MAX_TAP = 32_768

# These are also fixed in fir.h and fir_state.h.
_FRACTION_BITS = 8
_MAX_GAIN = 1 << 29
_DEFAULT_SUM_SHIFT = 16
_MIN_SUM_SHIFT = 3


@dataclass(frozen=True)
class QuantizedBank:
    """The members of fir_response_t. Each array starts with the axes [filter][output]."""

    sum_shift: int
    gains: NDArray[np.int64]
    near: NDArray[np.int16]
    runs: NDArray[np.int16]
    weights: NDArray[np.int64]
    """Of the near taps, then of each run."""
    spectra: tuple[NDArray[np.int16], ...]
    """For each level, the real and imaginary parts of [bin][partition]."""

    def to_bytes(self) -> bytes:
        """Return the bytes of the array of fir_filter_t."""
        weights = self.weights.astype("<i4")[..., None].view(np.uint8)
        runs = np.concatenate([self.runs.astype("<i2", order="C").view(np.uint8), weights[:, :, 1:]], axis=-1)
        members = [
            self.near.astype("<i2", order="C").view(np.uint8),
            weights[:, :, 0],
            runs.reshape(*runs.shape[:2], -1),
            self.gains.astype("<i4", order="C").view(np.uint8),
            *(spectra.astype("<i2", order="C").view(np.uint8) for spectra in self.spectra),
        ]
        return np.concatenate(members, axis=-1).tobytes()


def check_size(tap_count: int, output_count: int, filter_count: int) -> None:
    """Raise GenerateError unless each dimension of the bank, and their product, is within the FIR's limits."""
    for count, limit, quantity, remedy in (
        (tap_count, MAX_TAPS, "taps in a filter", "Shorten the filters, or lower the sample rate."),
        (output_count, MAX_OUTPUTS, "outputs", "Make a bank for each group of outputs."),
        (filter_count, MAX_FILTERS, "filters", "Check that each row is one filter, or split the bank."),
        (tap_count * output_count * filter_count, MAX_BANK_TAPS, "taps in all", "Use fewer or shorter filters."),
    ):
        if not 1 <= count <= limit:
            advice = f" {remedy}" if count > limit else ""
            raise GenerateError(f"The bank has {count:,} {quantity}; expected 1 to {limit:,}.{advice}")


def check_bank(bank: ArrayLike) -> NDArray[np.float64]:
    """Validate `bank`, indexed [filter][output][tap], and return it as float64."""
    array = np.asarray(bank)
    if array.ndim != 3 or array.dtype.kind not in "fiu":
        raise GenerateError(
            f"The bank is {array.dtype} of shape {array.shape}; expected real numbers, indexed [filter][output][tap]."
        )
    check_size(*array.shape[::-1])
    taps = array.astype(np.float64)
    if (outside := ~(np.abs(taps) <= MAX_TAP)).any():
        index, output, tap = np.argwhere(outside)[0]
        raise GenerateError(
            f"Tap {tap} of filter {index}, output {output}, is {taps[index, output, tap]:g}. Taps must be finite and "
            f"within +/-{MAX_TAP:,}. Scale them so that 1.0 passes the input unchanged."
        )
    return taps


def quantize_bank(bank: NDArray[np.float64], layout: Layout) -> QuantizedBank:
    """Quantise `bank`, [filter][output][tap], for `layout`.

    Each part has its own step, rounded up to one that its integer gain represents exactly.
    """
    head = _slice_taps(bank[..., : layout.head_taps], 0, NEAR_TAPS + RUNS * layout.run_taps)
    near, runs = head[..., :NEAR_TAPS], head[..., NEAR_TAPS:].reshape(*bank.shape[:2], RUNS, -1)
    steps = np.dstack([compute_tap_step(near), compute_tap_step(runs)])
    tails = [_compute_level_spectra(bank, level) for level in layout.levels]
    # A product with a bin drops 16 bits, and its samples were shifted left by input_shift.
    level_scales = [2.0 ** (16 - level.input_shift) for level in layout.levels]

    # The LSB of each part's result, in sample units. That of the head keeps its weights under 0.5.
    part_lsbs = [round_up_to_power_of_two(2.001 * steps.sum(-1))]
    part_lsbs += [compute_spectrum_step(tail) * factor for tail, factor in zip(tails, level_scales, strict=True)]
    target_gains = np.dstack(part_lsbs) * 2**_FRACTION_BITS
    sum_shift = min(_DEFAULT_SUM_SHIFT, int(np.floor(np.log2(_MAX_GAIN / target_gains.max()))))
    if sum_shift < _MIN_SUM_SHIFT:
        raise GenerateError(
            f"The bank's taps sum to {np.abs(bank).sum(-1).max():g} in magnitude, a gain that overflows "
            "32 bits. Scale them so that 1.0 passes the input unchanged."
        )
    gains = np.maximum(1, np.ceil(target_gains * 2**sum_shift))
    actual_lsbs = gains / 2 ** (sum_shift + _FRACTION_BITS)

    weights = np.ceil(steps / actual_lsbs[..., :1] * 2**32)
    steps = weights * actual_lsbs[..., :1] / 2**32
    return QuantizedBank(
        sum_shift,
        gains.astype(np.int64),
        quantize_to_int16(near, steps[..., 0]),
        quantize_to_int16(runs, steps[..., 1:]),
        weights.astype(np.int64),
        tuple(
            quantize_to_int16(tail.view(np.float64), actual_lsbs[..., 1 + i] / level_scales[i])
            for i, tail in enumerate(tails)
        ),
    )


def _compute_level_spectra(bank: NDArray[np.float64], level: Level) -> NDArray[np.complex128]:
    partitions = _slice_taps(bank, level.first_tap, level.partition_count * level.block_size).reshape(
        *bank.shape[:2], -1, level.block_size
    )
    return np.ascontiguousarray(compute_spectra(partitions).swapaxes(-1, -2)).reshape(*bank.shape[:2], -1)


def _slice_taps(bank: NDArray[np.float64], first: int, count: int) -> NDArray[np.float64]:
    """Return `count` taps from index `first`, zero-padded past the filter's end."""
    taps = bank[..., first : first + count]
    return np.pad(taps, ((0, 0), (0, 0), (0, count - taps.shape[-1])))
