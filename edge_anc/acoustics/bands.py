"""Frequency bands that extend to the Nyquist frequency, and A-weighting."""

from dataclasses import dataclass

import numpy as np

from edge_anc.arrays import Floats

_A_POLES_HZ = np.array([20.598997, 20.598997, 107.65265, 737.86223, 12194.217, 12194.217])
_MAX_BAND_COUNT = 60


@dataclass(frozen=True, eq=False)
class Bands:
    """Adjacent frequency bands. The last one ends at the Nyquist frequency, so its centre may lie above its end."""

    centres_hz: Floats
    """[band]"""
    edges_hz: Floats
    """[band + 1]"""

    def sum_power(self, frequencies_hz: Floats, power: Floats) -> Floats:
        """Return [...][band]: the sum of `power` [...][bin], at the evenly spaced `frequencies_hz`, in each band."""
        step_hz = frequencies_hz[1]
        fractions_below = np.clip((self.edges_hz - frequencies_hz[:, None]) / step_hz + 0.5, 0, 1)
        return np.asarray(power @ np.diff(fractions_below))


def make_octave_bands(sample_rate: float) -> Bands:
    """Return the octaves with centres of 1000 * 2^k Hz, from 31.25 Hz to half of `sample_rate`."""
    return _make_bands(31.25, 2, sample_rate / 2)


def make_third_octave_bands(sample_rate: float) -> Bands:
    """Return the base-ten third octaves of IEC 61260-1, from 20 Hz to half of `sample_rate`."""
    return _make_bands(1000 * 10**-1.7, 10**0.1, sample_rate / 2)


def compute_a_weighting(frequencies_hz: Floats) -> Floats:
    """Return the power gain of the A-weighting at `frequencies_hz`: IEC 61672-1, annex E. It is 1 at 1 kHz."""
    squares = np.append(frequencies_hz, 1000.0) ** 2
    gains = squares**4 / np.prod(squares[:, None] + _A_POLES_HZ**2, axis=1)
    return np.asarray(gains[:-1] / gains[-1])


def _make_bands(first_centre_hz: float, ratio: float, nyquist_hz: float) -> Bands:
    lower_edges_hz = first_centre_hz * ratio ** (np.arange(_MAX_BAND_COUNT) - 0.5)
    lower_edges_hz = lower_edges_hz[lower_edges_hz < nyquist_hz]
    return Bands(
        first_centre_hz * ratio ** np.arange(len(lower_edges_hz), dtype=float), np.append(lower_edges_hz, nyquist_hz)
    )
