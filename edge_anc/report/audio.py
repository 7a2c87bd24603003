"""The sound at an error microphone without and with control, as two audio files for the report."""

import base64
import io
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import soundfile
import soxr

from edge_anc.acoustics.metrics import compute_nmse_db
from edge_anc.arrays import Floats
from edge_anc.simulation.loop import START_UP_S, Run

_BROWSER_RATES_HZ = (8000, 16_000, 22_050, 24_000, 32_000, 44_100, 48_000)
_MAX_DURATION_S = 4.0
_MAX_SAMPLE_COUNT = 96_000
_FADE_S = 0.01
_MAX_RMS, _MAX_PEAK = 10 ** (-26 / 20), 10 ** (-1 / 20)


@dataclass(frozen=True)
class AudioComparison:
    """Two FLAC files as data URIs, with one common gain."""

    before_uri: str
    after_uri: str
    nmse_db: float
    """The level of the second file relative to the first."""
    error_mic: int
    """1-based: the microphone with the least reduction."""


def make_audio_comparison(runs: Sequence[Run], coherence: float) -> AudioComparison:
    """Return the disturbance and the error of an excerpt from each of `runs`, in sequence.

    The fraction 1 - `coherence` of the disturbance's power is not cancelled.
    """
    rate = runs[0].sample_rate
    file_rate = next((standard for standard in _BROWSER_RATES_HZ if standard >= rate), _BROWSER_RATES_HZ[-1])
    sample_count = int(min(_MAX_DURATION_S, _MAX_SAMPLE_COUNT / file_rate) * rate / len(runs))
    mic_count = len(runs[0].error)
    mic_nmse_db = [[compute_nmse_db(run.error[mic], run.disturbance[mic]) for run in runs] for mic in range(mic_count)]
    mic = int(np.argmax(np.mean(mic_nmse_db, axis=1)))

    pair = np.hstack([_cut_excerpt(run, mic, sample_count, coherence) for run in runs])
    if file_rate != rate:
        pair = soxr.resample(pair.T, rate, file_rate).T
    # The louder signal sets the gain, since control can also amplify.
    scale = max(np.sqrt(np.mean(pair**2, axis=1)).max() / _MAX_RMS, np.abs(pair).max() / _MAX_PEAK)
    before, after = pair / (scale or 1.0)
    return AudioComparison(
        _encode_data_uri(before, file_rate), _encode_data_uri(after, file_rate), compute_nmse_db(after, before), mic + 1
    )


def _cut_excerpt(run: Run, mic: int, sample_count: int, coherence: float) -> Floats:
    """Return [disturbance, error][sample]: up to `sample_count` samples of `run` at `mic`, faded in and out.

    The excerpt is the one whose powers are nearest to those of the whole run, so it is neither a pause nor a transient.
    """
    pair = np.array([run.disturbance[mic], run.error[mic]])[:, int(START_UP_S * run.sample_rate) :]
    sample_count = min(sample_count, pair.shape[1])
    excerpts = pair[:, : pair.shape[1] // sample_count * sample_count].reshape(2, -1, sample_count)
    relative_powers = np.mean(excerpts**2, axis=2) / np.maximum(np.mean(pair**2, axis=1, keepdims=True), 1e-30)
    disturbance, error = excerpts[:, np.argmin(np.abs(relative_powers - 1).sum(axis=0))]
    if coherence < 1:
        error = math.sqrt(coherence) * error + math.sqrt(1 - coherence) * _make_incoherent_noise(disturbance, error)
    ramp = np.arange(sample_count) / (_FADE_S * run.sample_rate)
    return np.asarray(np.array([disturbance, error]) * np.minimum(1, np.minimum(ramp, ramp[::-1])))


def _make_incoherent_noise(disturbance: Floats, error: Floats) -> Floats:
    """Return noise with the spectrum of `disturbance` that is uncorrelated with `error` in every bin."""
    quadrature = 1j * np.exp(1j * np.angle(np.fft.rfft(error)))
    return np.fft.irfft(np.abs(np.fft.rfft(disturbance)) * quadrature, len(error))


def _encode_data_uri(signal: Floats, sample_rate: int) -> str:
    file = io.BytesIO()
    soundfile.write(file, np.round(32768 * signal).astype(np.int16), sample_rate, "PCM_16", format="FLAC")
    return f"data:audio/flac;base64,{base64.b64encode(file.getvalue()).decode()}"
