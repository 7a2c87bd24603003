"""A controller's filters, designed again under other conditions and scored in floating point."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean

import numpy as np

from edge_anc.acoustics.metrics import compute_power_spectrum, power_to_db
from edge_anc.acoustics.plant import Plant
from edge_anc.arrays import Floats
from edge_anc.design.problem import DEFAULT_FLOOR, DesignLimits, FilterProblem
from edge_anc.evaluation.prediction.noises import NoiseSet
from edge_anc.evaluation.prediction.simulator import add_incoherent_noise, get_converters
from edge_anc.rig import Rig
from edge_anc.selection.bank import DesignSpectrum

type NoisePowers = tuple[float, float]
"""Of the ADC and of the DAC, relative to full scale."""


@dataclass(frozen=True, eq=False)
class Design:
    """Filters, and the problem that they solve."""

    problem: FilterProblem
    bank: Floats
    """[filter][loudspeaker][tap]"""

    @cached_property
    def nominal_problem(self) -> FilterProblem:
        """`problem` on the first measurement at its measured temperature, where the prediction is made."""
        plants, limits = self.problem.plants, self.problem.limits
        if len(plants) == 1 and not limits.temperature_swing_c:
            return self.problem
        return FilterProblem([replace(plants[0], feedback=None)], replace(limits, temperature_swing_c=0))


class Redesigner:
    """Designs variants of a controller's filters, and scores them on `noises` at the maximum level of `rig`.

    `bank` [filter][loudspeaker][tap] plays once the firmware has settled. Its first filter solves `problem` for
    `spectrum`. If `spectrum` is None, the baseline is designed again for generic noise. `simulated_nmse_db` [noise]
    is what the firmware reaches with the best filter of `bank`.
    """

    def __init__(
        self,
        rig: Rig,
        noises: NoiseSet,
        problem: FilterProblem,
        bank: Floats,
        spectrum: DesignSpectrum | None,
        simulated_nmse_db: Sequence[float] | None = None,
    ) -> None:
        self.rig, self.noises, self.built = rig, noises, Design(problem, bank)
        self.spectrum = spectrum or DesignSpectrum(problem.generic_psd, DEFAULT_FLOOR, broadband=True)
        self.baseline = Design(problem, bank[:1] if spectrum else self.spectrum.design_filter(problem)[None])
        self._designs = {(problem.plants, problem.limits): self.baseline}
        self._noise_spectra: dict[int, Floats] = {}
        self.built_ratios = self.compute_nominal_ratios(self.built)
        simulated = self.built_ratios if simulated_nmse_db is None else self.convert_to_ratios(simulated_nmse_db)
        self.excess_ratios = np.maximum(0, simulated - self.built_ratios)
        """[noise]: the firmware's error beyond that of its filters, which another design would not remove."""

    def interpolate_spectrum(self, frequencies_hz: Floats) -> Floats:
        """Return the density that the baseline was designed for, without its floor, at `frequencies_hz`."""
        return np.asarray(np.interp(frequencies_hz, self.baseline.problem.frequencies_hz, self.spectrum.psd))

    def design_filter(self, plants: Sequence[Plant], limits: DesignLimits) -> Design:
        """Return the broadband design for `plants` within `limits`. Results are cached."""
        key = tuple(plants), limits
        if key not in self._designs:
            problem = FilterProblem(plants, limits)
            spectrum = replace(self.spectrum, psd=self.interpolate_spectrum(problem.frequencies_hz))
            self._designs[key] = Design(problem, spectrum.design_filter(problem)[None])
        return self._designs[key]

    def design_fitted_bank(self, problem: FilterProblem) -> Design:
        """Return one filter for each noise, as a selector's bank has after training on recordings of them."""
        spectra = self.get_noise_spectra(problem.fft_size)
        return Design(problem, np.array([DesignSpectrum(psd).design_filter(problem) for psd in spectra]))

    def get_noise_spectra(self, fft_size: int) -> Floats:
        """Return [noise][bin]: the power of each noise at the project's maximum level, for a real FFT of `fft_size`."""
        if fft_size not in self._noise_spectra:
            spectra = np.array([compute_power_spectrum(clip, fft_size) for clip in self.noises.clips.values()])
            self._noise_spectra[fft_size] = spectra * 10 ** (self.rig.project.noise.level_dbfs[1] / 10)
        return self._noise_spectra[fft_size]

    def compute_powers(
        self, problem: FilterProblem, bank: Floats, noise_powers: NoisePowers | None = None
    ) -> tuple[Floats, Floats]:
        """Return the power [noise] of the error and of the disturbance, with the best filter of `bank` for each noise.

        `bank` is [filter][loudspeaker][tap]. `noise_powers` replaces the noise of the board's converters.
        """
        spectra = self.get_noise_spectra(problem.fft_size)
        noise_powers = noise_powers or get_converters(self.rig.board).noise_powers
        error_powers = [
            spectra @ problem.compute_residual(taps) + problem.compute_converter_noise_power(taps, *noise_powers)
            for taps in bank
        ]
        return np.min(error_powers, axis=0), spectra @ problem.primary_power

    def compute_nominal_ratios(self, design: Design, noise_powers: NoisePowers | None = None) -> Floats:
        """Return [noise]: the error's power over the disturbance's for `design` on its nominal plant, if coherent.

        `noise_powers` is as in `compute_powers`.
        """
        return np.divide(*self.compute_powers(design.nominal_problem, design.bank, noise_powers))

    def convert_to_ratios(self, nmse_db: Sequence[float]) -> Floats:
        """Return the coherent power ratios [noise] of the scores `nmse_db`, which include the incoherent noise."""
        coherence = self.rig.project.noise.coherence
        return np.asarray((10 ** (np.array(nmse_db) / 10) - (1 - coherence)) / coherence)

    def average_nmse_db(self, ratios: Floats) -> float:
        """Return the mean NMSE in dB, with the incoherent noise, of the coherent power `ratios` [noise]."""
        return fmean(add_incoherent_noise(value, self.rig.project.noise.coherence) for value in power_to_db(ratios))
