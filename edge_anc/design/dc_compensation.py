"""Give a filter that was designed without the firmware's DC blocker the same response behind it."""

import numpy as np
from scipy import fft

from edge_anc.acoustics.responses import compute_delay_factor
from edge_anc.arrays import Floats
from edge_anc.design.problem import SLOW_DC_BLOCK_HZ
from firmware_gen.controller.spec import DC_CORNER_HZ, compute_dc_block_pole

_MIN_FREQUENCY_HZ = 40.0
_MAX_RELATIVE_ERROR = 10 ** (-55 / 20)


def compensate_dc_blocker(taps: Floats, tap_count: int, sample_rate: int, corner_hz: float) -> Floats:
    """Return `taps`, [...][tap], extended to `tap_count` and divided by the DC blocker at `corner_hz`.

    The blocker's inverse integrates, so a filter with gain at DC gets a constant tail. That fades out over the added
    taps, which leaves an error only at the lowest frequencies.
    """
    added_count = tap_count - taps.shape[-1]
    padded = np.pad(taps, [(0, 0)] * (taps.ndim - 1) + [(0, added_count)])
    fade = np.append(np.ones(taps.shape[-1]), np.cos(np.pi / 2 * (np.arange(added_count) + 0.5) / added_count) ** 2)
    step = 1 - compute_dc_block_pole(sample_rate, corner_hz)
    return np.asarray(padded + step * fade * (np.cumsum(padded, axis=-1) - padded))


def choose_dc_corner_hz(taps: Floats, tap_count: int, sample_rate: int) -> float:
    """Return the usual corner if `tap_count` taps compensate it for all of `taps`, [...][tap], else the slow one."""
    size = 2 * fft.next_fast_len(max(tap_count, sample_rate // 8))
    is_audible = fft.rfftfreq(size, 1 / sample_rate) >= _MIN_FREQUENCY_HZ
    unit_delay = compute_delay_factor(size, 1)
    blocker = (1 - unit_delay) / (1 - compute_dc_block_pole(sample_rate) * unit_delay)
    expected = fft.rfft(taps, size)
    actual = blocker * fft.rfft(compensate_dc_blocker(taps, tap_count, sample_rate, DC_CORNER_HZ), size)
    errors, peaks = (np.abs(values[..., is_audible]).max(axis=-1) for values in (actual - expected, expected))
    return DC_CORNER_HZ if (errors <= _MAX_RELATIVE_ERROR * peaks).all() else SLOW_DC_BLOCK_HZ
