import numpy as np
import pytest

from edge_anc.acoustics.bands import compute_a_weighting, make_octave_bands, make_third_octave_bands

# IEC 61672-1, table 3: the A-weighting in dB at the third octaves from 10 Hz to 20 kHz, rounded to 0.1 dB.
A_WEIGHTING_DB = [
    *(-70.4, -63.4, -56.7, -50.5, -44.7, -39.4, -34.6, -30.2, -26.2, -22.5),
    *(-19.1, -16.1, -13.4, -10.9, -8.6, -6.6, -4.8, -3.2, -1.9, -0.8),
    *(0.0, 0.6, 1.0, 1.2, 1.3, 1.2, 1.0, 0.5, -0.1, -1.1),
    *(-2.5, -4.3, -6.6, -9.3),
]


def test_a_weighting_matches_the_table_of_the_standard():
    gains = compute_a_weighting(1000 * 10 ** (np.arange(-20, 14) / 10))
    assert 10 * np.log10(gains) == pytest.approx(A_WEIGHTING_DB, abs=0.051)


@pytest.mark.parametrize("make_bands", [make_octave_bands, make_third_octave_bands])
@pytest.mark.parametrize("sample_rate", [4000, 11_025, 16_000, 44_100, 48_000])
def test_bands_cover_a_flat_density_up_to_the_nyquist_frequency(make_bands, sample_rate):
    bands, frequencies_hz = make_bands(sample_rate), np.fft.rfftfreq(1024, 1 / sample_rate)
    assert bands.edges_hz[0] < 23
    assert bands.edges_hz[-1] == sample_rate / 2
    assert bands.sum_power(frequencies_hz, np.full(513, frequencies_hz[1])) == pytest.approx(np.diff(bands.edges_hz))


def test_octave_centres_are_powers_of_two_times_1_khz():
    assert make_octave_bands(16_000).centres_hz.tolist() == [31.25, 62.5, 125, 250, 500, 1000, 2000, 4000, 8000]
