"""The reduction by frequency: in octaves, in third octaves, and A-weighted."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy import fft

from edge_anc.acoustics.bands import compute_a_weighting, make_octave_bands, make_third_octave_bands
from edge_anc.acoustics.metrics import compute_power_spectrum, power_to_db
from edge_anc.arrays import Floats
from edge_anc.simulation.loop import START_UP_S, Run

_BIN_HZ = 4


@dataclass(frozen=True, eq=False)
class Spectra:
    """The power at the error microphones in one run, each [error microphone][bin]."""

    frequencies_hz: Floats
    disturbance: Floats
    error: Floats

    @property
    def sample_rate(self) -> int:
        return round(2 * float(self.frequencies_hz[-1]))

    def compute_a_weighted_nmse_db(self) -> float:
        """Return the NMSE in dB of the A-weighted signals, summed over the microphones."""
        weights = compute_a_weighting(self.frequencies_hz)
        return float(power_to_db(np.sum(self.error @ weights)) - power_to_db(np.sum(self.disturbance @ weights)))

    def sum_third_octaves(self) -> tuple[Floats, Floats]:
        """Return the power of the disturbance and of the error, each [error microphone][third octave]."""
        bands = make_third_octave_bands(self.sample_rate)
        disturbance, error = bands.sum_power(self.frequencies_hz, np.array([self.disturbance, self.error]))
        return disturbance, error


@dataclass(frozen=True)
class OctaveScore:
    """One octave, with the power summed over the noises and the error microphones."""

    centre_hz: float
    nmse_db: float
    disturbance_dbfs: float
    """The mean level with no control."""


@dataclass(frozen=True)
class BandScore:
    """One third octave, for one noise at one error microphone."""

    low_hz: float
    high_hz: float
    nmse_db: float
    level_db: float
    """The error's power in the band, relative to the disturbance's at all frequencies."""
    noise: str
    error_mic: int
    """1-based."""


def measure_spectra(run: Run, coherence: float) -> Spectra:
    """Return the spectra of `run` after START_UP_S. A fraction 1 - `coherence` of the noise is not cancelled."""
    size, start = 2 * fft.next_fast_len(run.sample_rate // (2 * _BIN_HZ)), int(START_UP_S * run.sample_rate)
    disturbance, error = (
        np.array([compute_power_spectrum(channel[start:], size) for channel in signal])
        for signal in (run.disturbance, run.error)
    )
    frequencies_hz = fft.rfftfreq(size, 1 / run.sample_rate)
    return Spectra(frequencies_hz, disturbance, coherence * error + (1 - coherence) * disturbance)


def average_spectra(spectra: Mapping[str, Spectra]) -> Spectra:
    """Return the mean of `spectra`, which are by noise, over the noises and the microphones, as one microphone's."""
    values = list(spectra.values())
    return Spectra(
        values[0].frequencies_hz,
        np.mean([value.disturbance for value in values], axis=(0, 1))[None],
        np.mean([value.error for value in values], axis=(0, 1))[None],
    )


def score_octaves(spectra: Mapping[str, Spectra]) -> tuple[OctaveScore, ...]:
    """Return the score of each octave, lowest first, for `spectra` by noise."""
    mean = average_spectra(spectra)
    bands = make_octave_bands(mean.sample_rate)
    before_db, after_db = power_to_db(bands.sum_power(mean.frequencies_hz, np.vstack([mean.disturbance, mean.error])))
    rows = np.column_stack([bands.centres_hz, after_db - before_db, before_db])
    return tuple(OctaveScore(*row) for row in rows.tolist())


def score_third_octaves(spectra: Mapping[str, Spectra]) -> list[BandScore]:
    """Return the score of every third octave at every microphone, for `spectra` by noise."""
    scores = []
    for noise, noise_spectra in spectra.items():
        edges_hz = make_third_octave_bands(noise_spectra.sample_rate).edges_hz.tolist()
        before_db, after_db = map(power_to_db, noise_spectra.sum_third_octaves())
        levels_db = after_db - power_to_db(noise_spectra.disturbance.sum(axis=1, keepdims=True))
        scores += [
            BandScore(edges_hz[band], edges_hz[band + 1], float(nmse_db), float(levels_db[mic, band]), noise, mic + 1)
            for (mic, band), nmse_db in np.ndenumerate(after_db - before_db)
        ]
    return scores
