"""The selector's bank of filters: one for each shipped class, or fitted to clips by what each filter cancels."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from edge_anc.acoustics.metrics import power_to_db
from edge_anc.acoustics.plant import Plant
from edge_anc.arrays import Floats
from edge_anc.design.dc_compensation import compensate_dc_blocker
from edge_anc.design.problem import DesignLimits, FilterProblem
from edge_anc.progress import SILENT, Progress
from edge_anc.selection.classes import BANDS_HZ, compute_band_density
from edge_anc.selection.clips import Clips, normalise_spectra, rebin_power
from edge_anc.selection.scoring import Examples
from firmware_gen.selector.front_end import FrontEnd

BROADBAND_FLOOR = 5e-4
"""The broadband power added to a design spectrum, relative to it. Less cancels deeper, and amplifies more elsewhere."""
_MIN_RESIDUAL = 1e-4  # Measured paths are not accurate to 40 dB, so deeper predictions must not decide a switch.
_MIN_CANDIDATE_COUNT = 24
_MAX_CLIP_COUNT = 3000


@dataclass(frozen=True, eq=False)
class DesignSpectrum:
    """The noise that one filter is designed for, as the arguments of FilterProblem.solve."""

    psd: Floats
    floor: float = BROADBAND_FLOOR
    broadband: bool = False

    def design_filter(self, problem: FilterProblem) -> Floats:
        """Return the taps [loudspeaker][tap] that solve `problem` for this noise."""
        return problem.solve(self.psd, self.floor, broadband=self.broadband)


class Filter(NamedTuple):
    """One entry of the bank."""

    label: str
    taps: Floats
    """[loudspeaker][tap]"""
    residual: Floats
    """The power gain from reference to error, in the front end's bands."""
    spectrum: DesignSpectrum | None = None
    """None for a user's filter, and for one that was read from a package."""


class BandProblem:
    """A design problem, resolved in the bands of the selector's front end."""

    def __init__(self, problem: FilterProblem) -> None:
        self.problem = problem
        step_hz = problem.frequencies_hz[1]
        self._bin_edges_hz = np.append(problem.frequencies_hz, problem.frequencies_hz[-1] + step_hz) - step_hz / 2
        self._band_edges_hz = FrontEnd(problem.sample_rate).band_edges_hz
        self._bins_per_band = np.diff(self._band_edges_hz) / step_hz
        self.primary = self._average_bands(problem.primary_power)

    def sum_bands(self, values: Floats) -> Floats:
        """Return [band]: the sum of `values` [bin] over each band."""
        return rebin_power(values, self._bin_edges_hz, self._band_edges_hz)

    def _average_bands(self, values: Floats) -> Floats:
        return np.asarray(self.sum_bands(values) / self._bins_per_band)

    def describe_filter(self, label: str, taps: Floats, spectrum: DesignSpectrum | None = None) -> Filter:
        """Return the bank entry for `taps`, [loudspeaker][tap], designed for `spectrum` and named `label`."""
        residual = self._average_bands(self.problem.compute_residual(taps)) + _MIN_RESIDUAL * self.primary
        return Filter(label, taps, residual, spectrum)

    def design_filter(self, label: str, psd: Floats) -> Filter:
        """Design the filter named `label` for the power density `psd` [bin]."""
        spectrum = DesignSpectrum(psd)
        return self.describe_filter(label, spectrum.design_filter(self.problem), spectrum)

    def fit_filter(self, spectrum: Floats) -> Filter:
        """Design the filter for `spectrum`, a power for each band. Its label is the range with 90% of the power."""
        cumulative_power = np.append(0, np.cumsum(spectrum))
        low_hz, high_hz = np.interp([0.05, 0.95], cumulative_power / cumulative_power[-1], self._band_edges_hz)
        psd = rebin_power(spectrum, self._band_edges_hz, self._bin_edges_hz)
        return self.design_filter(f"recorded, {low_hz:.0f}-{high_hz:.0f} Hz", psd)


@dataclass(frozen=True, eq=False)
class Bank:
    """The filters among which the selector chooses."""

    bands: BandProblem
    filters: tuple[Filter, ...]
    """The first is the broadband filter."""

    @property
    def residuals(self) -> Floats:
        """[filter][band]: the power gain from reference to error."""
        return np.array([entry.residual for entry in self.filters])

    def label_clips(self, clips: Clips) -> Examples:
        """Return `clips` as training examples, with the NMSE in dB of each filter on each clip."""
        spectra = clips.convert_rate(self.bands.problem.sample_rate).spectra
        nmse_db = power_to_db(spectra @ self.residuals.T) - power_to_db(spectra @ self.bands.primary)[:, None]
        return Examples(clips.features, nmse_db)


def create_broadband_bank(problem: FilterProblem, broadband: Floats, spectrum: DesignSpectrum | None = None) -> Bank:
    """A bank for `problem` that holds only the filter `broadband`, [loudspeaker][tap], designed for `spectrum`."""
    bands = BandProblem(problem)
    return Bank(bands, (bands.describe_filter("broadband", broadband, spectrum),))


def add_class_filters(bank: Bank, progress: Progress = SILENT) -> Bank:
    """Return the broadband `bank` extended by a filter for each of the shipped selector's BANDS_HZ."""
    problem = bank.bands.problem
    classes = (
        bank.bands.design_filter(f"{low}-{high} Hz", compute_band_density(problem.frequencies_hz, low, high))
        for low, high in progress.track(BANDS_HZ, "Designing the filters", len(BANDS_HZ))
    )
    return Bank(bank.bands, (*bank.filters, *classes))


def add_user_filters(bank: Bank, user_taps: Floats) -> Bank:
    """Return the broadband `bank` extended by `user_taps`, [filter][loudspeaker][tap], with the same responses."""
    problem = bank.bands.problem
    compensated = compensate_dc_blocker(user_taps, problem.tap_count, problem.sample_rate, problem.dc_block_hz)
    added = (bank.bands.describe_filter(f"user {index}", taps) for index, taps in enumerate(compensated, 1))
    return Bank(bank.bands, (*bank.filters, *added))


def create_reference_bank() -> Bank:
    """The bank that labels the shipped selector's clips: flat paths, with 1.25 ms of secondary-path latency."""
    plant = Plant(16000, np.ones((1, 1)), np.ones((1, 1, 1)), latency_samples=20)
    problem = FilterProblem([plant], DesignLimits(tap_count=512))
    return add_class_filters(create_broadband_bank(problem, problem.solve(problem.generic_psd, broadband=True)))


def add_fitted_filters(
    bank: Bank,
    clips: Clips,
    max_filter_count: int,
    rng: Generator,
    min_gain_db: float = 0.0,
    progress: Progress = SILENT,
) -> Bank:
    """Extend `bank` by up to `max_filter_count` filters, each lowering the mean NMSE of `clips` by `min_gain_db`.

    Greedy clustering by cancellation: candidates are fitted to clips with dissimilar spectra. The best is selected and
    refitted to all the clips that it improves. A final pass reassigns the clips and refits each added filter.
    """
    if not max_filter_count:
        return bank
    bands, spectra = bank.bands, clips.subsample_evenly(_MAX_CLIP_COUNT).spectra
    seeds = _select_seeds(normalise_spectra(spectra * bands.primary), max(_MIN_CANDIDATE_COUNT, max_filter_count), rng)
    candidates = [bands.fit_filter(spectra[seed]) for seed in progress.track(seeds, "Trying filters", len(seeds))]
    filters = list(bank.filters)
    for _ in progress.track(range(max_filter_count), "Fitting the bank", max_filter_count):
        baseline_db = _compute_min_residual_db(filters, spectra)
        gains_db = [_compute_gain_db(candidate, spectra, baseline_db) for candidate in candidates]
        best = _refit_filter(bands, candidates.pop(int(np.argmax(gains_db))), spectra, baseline_db)
        if _compute_gain_db(best, spectra, baseline_db) < min_gain_db:
            break
        filters.append(best)
    added = range(len(bank.filters), len(filters))
    for index in progress.track(added, "Refining the bank", len(added)):
        baseline_db = _compute_min_residual_db(filters[:index] + filters[index + 1 :], spectra)
        filters[index] = _refit_filter(bands, filters[index], spectra, baseline_db)
    return Bank(bands, tuple(filters))


def _compute_min_residual_db(filters: list[Filter], spectra: Floats) -> Floats:
    return power_to_db(np.min([spectra @ entry.residual for entry in filters], axis=0))


def _compute_gain_db(entry: Filter, spectra: Floats, baseline_db: Floats) -> float:
    return float(np.maximum(0, baseline_db - power_to_db(spectra @ entry.residual)).mean())


def _refit_filter(bands: BandProblem, entry: Filter, spectra: Floats, baseline_db: Floats) -> Filter:
    residual_power = spectra @ entry.residual
    improved = power_to_db(residual_power) < baseline_db
    if not improved.any():
        return entry
    # Weighting each clip by the inverse of its residual lowers the mean in dB, not the loudest clip.
    refitted = bands.fit_filter((1 / residual_power[improved]) @ spectra[improved])
    return max(entry, refitted, key=lambda option: _compute_gain_db(option, spectra, baseline_db))


def _select_seeds(spectra: Floats, seed_count: int, rng: Generator) -> list[int]:
    """Rows picked as k-means++ picks its seeds, by the Hellinger distance."""
    roots, distances, indices = np.sqrt(spectra), np.ones(len(spectra)), []
    for _ in range(seed_count):
        indices.append(int(rng.choice(len(roots), p=distances / distances.sum())))
        distances = np.minimum(distances, np.maximum(1 - roots @ roots[indices[-1]], 1e-9))
    return indices
