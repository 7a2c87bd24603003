"""The NMSE on each noise, with that of simpler controllers and the causal limit."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from edge_anc.acoustics.metrics import compute_nmse_db, compute_power_spectrum, scale_to_level
from edge_anc.acoustics.plant import Plant, convolve_signal
from edge_anc.arrays import Floats
from edge_anc.design.ensemble import compute_moments
from edge_anc.design.problem import FilterProblem
from edge_anc.evaluation.baselines.wiener import design_wiener_filter
from edge_anc.evaluation.prediction.simulator import Simulator, Trial, add_incoherent_noise
from edge_anc.evaluation.prediction.spectra import Spectra, measure_spectra
from edge_anc.simulation.loop import IDEAL_CONVERTERS, START_UP_S, Firmware, Run

_LIMIT_TAPS = 4096


@dataclass(frozen=True)
class NoiseScore:
    """NMSE in dB, from START_UP_S after `settling_s`."""

    noise: str
    nmse_db: float
    a_weighted_nmse_db: float
    ideal_nmse_db: float
    """With ideal 16-bit converters."""
    worst_nmse_db: float
    """In the broadband filter's worst condition, or as measured if this noise does worse there."""
    boot_nmse_db: float
    """With the boot bank, which an adapting firmware keeps with no error microphone. Otherwise `nmse_db`."""
    fixed_nmse_db: float
    """The broadband filter alone. Like `best_of_bank_nmse_db`, it adapts if the firmware does."""
    best_of_bank_nmse_db: float
    causal_limit_db: float
    filters: tuple[int, ...]
    settling_s: float
    """The time from boot that an adapting firmware took to lock and settle. Otherwise 0."""
    muted: bool
    """The firmware muted the drive in the simulation of `nmse_db`."""
    muted_comparisons: tuple[str, ...]
    """The other simulations in which it did: the names of their fields, without `_nmse_db`."""


@dataclass(frozen=True, eq=False)
class ScoredNoise:
    """A noise's scores, with its run and spectra on the nominal plant."""

    score: NoiseScore
    run: Run
    spectra: Spectra
    worst_spectra: Spectra
    """In the broadband filter's worst condition."""


@dataclass(frozen=True, eq=False)
class Condition:
    """One measurement at one temperature offset."""

    measurement: int
    """1-based."""
    warming_c: float


@dataclass(frozen=True, eq=False)
class Scorer:
    """Scores a firmware, and its baselines, on one noise at a time."""

    simulator: Simulator
    without_corrector: Firmware
    problem: FilterProblem
    residuals: Floats
    """[filter][bin], of the bank that plays once the firmware has settled."""
    worst_plant: Plant

    def score_noise(self, name: str, noise: Floats) -> ScoredNoise:
        """Return the scores of `noise` [sample] under `name`, and the signals behind them."""
        simulator, nominal = self.simulator, self.simulator.simulate_trial(noise)
        filters = tuple(np.unique(nominal.run.active_filter).tolist())
        plain = replace(simulator, firmware=self.without_corrector)

        def simulate_filter(index: int) -> Trial:
            is_nominal = plain.firmware is simulator.firmware and filters == (index,)
            return nominal if is_nominal else plain.simulate_trial(noise, index)

        def simulate_variant(**changes: Any) -> Trial:
            return replace(simulator, **changes).simulate_trial(noise)

        best_index = int(np.argmin(self.residuals @ compute_power_spectrum(noise, self.problem.fft_size)))
        fixed = simulate_filter(0)
        best = simulate_filter(best_index) if best_index else fixed
        worst = nominal if self.worst_plant is simulator.plant else simulate_variant(plant=self.worst_plant)
        boot = simulate_variant(has_error_mic=False) if simulator.is_adapting else nominal
        ideal = simulate_variant(converters=IDEAL_CONVERTERS)
        others = {"ideal": ideal, "worst": worst, "boot": boot, "fixed": fixed, "best_of_bank": best}
        spectra = measure_spectra(nominal.run, simulator.coherence)
        worst_spectra = spectra if worst is nominal else measure_spectra(worst.run, simulator.coherence)
        score = NoiseScore(
            noise=name,
            nmse_db=nominal.nmse_db,
            a_weighted_nmse_db=spectra.compute_a_weighted_nmse_db(),
            ideal_nmse_db=ideal.nmse_db,
            worst_nmse_db=max(nominal.nmse_db, worst.nmse_db),
            boot_nmse_db=boot.nmse_db,
            fixed_nmse_db=fixed.nmse_db,
            best_of_bank_nmse_db=min(fixed.nmse_db, best.nmse_db),
            causal_limit_db=self._compute_causal_limit_db(noise),
            filters=filters,
            settling_s=nominal.settling_s,
            muted=nominal.muted,
            muted_comparisons=tuple(key for key, trial in others.items() if trial.muted),
        )
        return ScoredNoise(score, nominal.run, spectra, worst_spectra)

    def _compute_causal_limit_db(self, noise: Floats) -> float:
        """Return the NMSE of the Wiener filter for `noise`, with no gain cap, feedback or saturation."""
        plant = replace(self.simulator.plant, eta2=np.inf)
        noise = scale_to_level(noise, 0)
        taps = design_wiener_filter(plant, noise, get_limit_tap_count(self.problem))
        span = np.s_[:, int(START_UP_S * plant.sample_rate) :]
        limit_db = compute_nmse_db(
            plant.simulate_error(noise, convolve_signal(noise, taps))[span], plant.simulate_disturbance(noise)[span]
        )
        return add_incoherent_noise(limit_db, self.simulator.coherence)


def get_limit_tap_count(problem: FilterProblem) -> int:
    """Return the length of the filter that defines the causal limit for `problem`."""
    return max(problem.tap_count, _LIMIT_TAPS // problem.speaker_count)


def find_worst_condition(problem: FilterProblem, taps: Floats, psd: Floats, swing_c: float) -> Condition:
    """Return the measurement of `problem` and the offset (0 or +-`swing_c`) at which `taps` have the highest NMSE.

    `taps` is [loudspeaker][tap], and `psd` [bin] is the noise's power spectral density.
    """
    response = problem.compute_response(taps)

    def compute_relative_residual(candidate: tuple[int, float]) -> float:
        moments = compute_moments(problem.plants[candidate[0]], problem.fft_size, np.array([candidate[1]]))
        return float(psd @ moments.compute_residual(response) / (psd @ moments.primary))

    temperature_offsets_c = sorted({0.0, -swing_c, swing_c})
    index, warming_c = max(
        ((i, w) for i in range(len(problem.plants)) for w in temperature_offsets_c), key=compute_relative_residual
    )
    return Condition(index + 1, warming_c)
