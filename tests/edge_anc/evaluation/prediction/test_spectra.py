import numpy as np
import pytest

from edge_anc.evaluation.prediction.spectra import measure_spectra, score_octaves, score_third_octaves
from edge_anc.simulation.loop import Run
from tests.rigs import SAMPLE_RATE

TONES = np.sin(2 * np.pi * np.array([[100], [1000], [7900]]) * np.arange(SAMPLE_RATE) / SAMPLE_RATE)


def measure_tones(*gains_by_mic, coherence=1.0):
    """Return the spectra of three tones, whose amplitudes control multiplies by the gains of each microphone."""
    gains = np.array(gains_by_mic)
    return measure_spectra(Run(SAMPLE_RATE, np.ones(gains.shape) @ TONES, gains @ TONES, None, None, None), coherence)


def test_a_band_at_the_nyquist_frequency_is_scored_for_each_noise_and_microphone():
    spectra = {"fan": measure_tones([0.1] * 3, [0.1] * 3), "pump": measure_tones([0.1] * 3, [0.1, 0.1, 2])}
    audible = [band for band in score_third_octaves(spectra) if band.level_db > -60]
    worst = max(audible, key=lambda band: band.nmse_db)
    assert (worst.noise, worst.error_mic, worst.high_hz) == ("pump", 2, 8000)
    assert (worst.nmse_db, worst.level_db) == pytest.approx(10 * np.log10([4, 4 / 3]), abs=0.01)


def test_octaves_sum_the_power_of_the_noises_and_include_incoherent_noise():
    spectra = {"fan": measure_tones([0, 0, 1], coherence=0.9), "pump": measure_tones([0, 1, 1], coherence=0.9)}
    octaves = {octave.centre_hz: octave for octave in score_octaves(spectra)}
    assert [octaves[hz].nmse_db for hz in (125, 1000, 8000)] == pytest.approx(10 * np.log10([0.1, 0.55, 1]), abs=0.01)
    assert octaves[1000].disturbance_dbfs == pytest.approx(-3.01, abs=0.01)


def test_cancelling_a_low_tone_barely_changes_the_a_weighted_level():
    weights = 10 ** (np.array([-19.1, 0, -1.1]) / 10)
    expected_db = 10 * np.log10(weights @ [0, 0.25, 1] / weights.sum())
    assert measure_tones([0, 0.5, 1]).compute_a_weighted_nmse_db() == pytest.approx(expected_db, abs=0.05)
