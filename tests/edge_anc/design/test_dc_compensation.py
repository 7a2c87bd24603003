import numpy as np
import pytest
from scipy import signal

from edge_anc.design.dc_compensation import choose_dc_corner_hz, compensate_dc_blocker

RATE = 16000
LOW_PASS = signal.firwin(255, 300, fs=RATE)
BAND_PASS = np.diff(LOW_PASS, append=0, prepend=0)


@pytest.mark.parametrize(
    ("taps", "tap_count", "expected_corner_hz"), [(LOW_PASS, 4096, 2), (LOW_PASS, 255, 0.06), (BAND_PASS, 256, 2)]
)
def test_the_blocker_and_the_compensated_taps_give_the_original_response(taps, tap_count, expected_corner_hz):
    corner_hz = choose_dc_corner_hz(taps, tap_count, RATE)
    assert corner_hz == expected_corner_hz
    frequencies_hz = np.arange(40, 1000)
    numerator = np.convolve(compensate_dc_blocker(taps, tap_count, RATE, corner_hz), [1, -1])
    _, actual = signal.freqz(numerator, [1, -np.exp(-2 * np.pi * corner_hz / RATE)], frequencies_hz, fs=RATE)
    _, expected = signal.freqz(taps, 1, frequencies_hz, fs=RATE)
    assert np.abs(actual - expected).max() < 10 ** (-55 / 20) * np.abs(expected).max()
