"""The complete prediction for one controller."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from statistics import fmean

import numpy as np

from edge_anc.acoustics import noise
from edge_anc.acoustics.metrics import power_to_db, scale_to_level
from edge_anc.arrays import Floats
from edge_anc.controllers.controller import Controller
from edge_anc.controllers.tracking import make_tracking_problem
from edge_anc.design.problem import FilterProblem
from edge_anc.evaluation.prediction.firmware_losses import measure_firmware_losses
from edge_anc.evaluation.prediction.gap import GapTerm, divide_gap
from edge_anc.evaluation.prediction.limits import Limit, combine_settings, find_limits
from edge_anc.evaluation.prediction.noises import NoiseSet, choose_noises
from edge_anc.evaluation.prediction.redesign import Redesigner
from edge_anc.evaluation.prediction.scores import NoiseScore, Scorer, find_worst_condition
from edge_anc.evaluation.prediction.sensitivity import SweepPoint, sweep_conditions
from edge_anc.evaluation.prediction.side_effects import SideEffects, measure_side_effects
from edge_anc.evaluation.prediction.simulator import Simulator
from edge_anc.evaluation.prediction.spectra import BandScore, OctaveScore, Spectra, score_octaves, score_third_octaves
from edge_anc.evaluation.warming import make_warmed_plant
from edge_anc.rig import Rig
from edge_anc.simulation.loop import Firmware, Run
from firmware_gen.controller import ControllerSpec, generate_controller

SEGMENT_S = 2.5
MIN_AMPLIFICATION_DB = 1.0
"""A band whose NMSE is below this does not count as amplified."""
_MIN_COMBINED_GAP_DB = 3.0  # A smaller gap does not justify the time that the designs for combined settings take.
_SEGMENT_NOISE_COUNT = 4
_SEGMENT_BANDS_HZ = ((160, 250), (630, 1000))


@dataclass(frozen=True)
class Prediction:
    """The manifest's `prediction`, through `asdict`. A property named like a field of `scores` is its mean."""

    source: str
    level_dbfs: float
    adapts: bool
    """If so, the scores are those after lock."""
    probes: bool
    scores: tuple[NoiseScore, ...]
    octaves: tuple[OctaveScore, ...]
    worst_band: BandScore
    """The third octave with the highest NMSE, over the noises and the error microphones."""
    loudest_amplified_band: BandScore | None
    """The amplified third octave with the highest level, since `worst_band` may hold almost no power."""
    worst_condition_band: BandScore
    """Like `worst_band`, at `worst_measurement` and `worst_warming_c`."""
    worst_measurement: int
    worst_warming_c: float
    boot_swing_c: float
    """The range of temperature, either way, that the boot bank was designed for."""
    stability_margin_db: float | None
    """The minimum over the boot bank, over the measurements and `boot_swing_c`."""
    tracking_stability_margin_db: float | None
    """The minimum over an adapting firmware's tracking bank, over the measurements, before any adaptation."""
    sensitivity: dict[str, tuple[SweepPoint, ...]]
    side_effects: SideEffects
    limits: tuple[Limit, ...]
    """The largest gain first."""
    combined_settings: Limit | None
    """The relaxations that need only a change of the project file, together. None if the gap is small."""
    gap: tuple[GapTerm, ...]

    @property
    def nmse_db(self) -> float:
        return fmean(score.nmse_db for score in self.scores)

    @property
    def a_weighted_nmse_db(self) -> float:
        return fmean(score.a_weighted_nmse_db for score in self.scores)

    @property
    def nmse_with_images_db(self) -> float:
        """`nmse_db` if the loudspeaker reproduces the DAC's images."""
        images_db = self.side_effects.images_db
        return (
            self.nmse_db
            if images_db is None
            else float(power_to_db(10 ** (self.nmse_db / 10) + 10 ** (images_db / 10)))
        )

    @property
    def ideal_nmse_db(self) -> float:
        return fmean(score.ideal_nmse_db for score in self.scores)

    @property
    def worst_nmse_db(self) -> float:
        return fmean(score.worst_nmse_db for score in self.scores)

    @property
    def boot_nmse_db(self) -> float:
        return fmean(score.boot_nmse_db for score in self.scores)

    @property
    def fixed_nmse_db(self) -> float:
        return fmean(score.fixed_nmse_db for score in self.scores)

    @property
    def best_of_bank_nmse_db(self) -> float:
        return fmean(score.best_of_bank_nmse_db for score in self.scores)

    @property
    def causal_limit_db(self) -> float:
        return fmean(score.causal_limit_db for score in self.scores)


@dataclass(frozen=True, eq=False)
class Traces:
    """The signals behind a prediction, for drawing."""

    runs: list[Run]
    """One for each noise."""
    spectra: dict[str, Spectra]
    """Of those runs, by noise."""
    segment_names: tuple[str, ...]
    sequence_run: Run
    """The segments in sequence from boot, SEGMENT_S each."""


def predict_performance(
    rig: Rig, problem: FilterProblem, controller: Controller, spec: ControllerSpec, firmware: Firmware
) -> tuple[Prediction, Traces]:
    """Simulate `firmware`, compiled from `spec`, on `rig`. Return the metrics, and the signals to plot.

    `controller` and `problem` are the design that `spec` was made from.
    """
    noises = choose_noises(rig.sample_rate, rig.recordings, controller.held_out)
    simulator = Simulator.from_rig(rig, firmware)
    without_corrector = (
        Firmware(generate_controller(replace(spec, corrector=None)), spec.name) if spec.corrector else firmware
    )
    swing_c = rig.project.controller.temperature_swing_c
    worst = find_worst_condition(problem, controller.bank[0], noises.compute_spectrum(problem.fft_size), swing_c)
    settled_problem, settled_bank = problem, controller.bank
    if spec.adaptation and spec.adaptation.tracking_bank is not None:
        settled_problem = make_tracking_problem(problem)
        settled_bank = spec.adaptation.tracking_bank
    scorer = Scorer(
        simulator,
        without_corrector,
        settled_problem,
        np.array([settled_problem.compute_residual(taps) for taps in settled_bank]),
        make_warmed_plant(rig, worst.warming_c, worst.measurement - 1),
    )
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        scored = list(pool.map(scorer.score_noise, noises.clips, noises.clips.values()))
        scores, runs = tuple(item.score for item in scored), [item.run for item in scored]
        sequence = pool.submit(_simulate_sequence, simulator, noises)
        effects = pool.submit(measure_side_effects, rig, simulator, noises, runs)
        sensitivity = sweep_conditions(rig, simulator, noises, pool)
        # A broadband filter that was read from a package has no design spectrum.
        spectrum = next((spectrum for spectrum in controller.spectra[:1] if spectrum.broadband), None)
        best_db = [min(score.nmse_db, score.best_of_bank_nmse_db) for score in scores]
        redesigner = Redesigner(rig, noises, settled_problem, settled_bank, spectrum, best_db)
        losses = pool.submit(measure_firmware_losses, redesigner, simulator, scores)
        gap_db = fmean(score.nmse_db - score.causal_limit_db for score in scores)
        combined = pool.submit(combine_settings, redesigner) if gap_db >= _MIN_COMBINED_GAP_DB else None
        limits = find_limits(redesigner, pool)
        gap = divide_gap(redesigner, scores, losses.result())
    limits += [Limit(loss.cause, loss.remedy, max(0.0, loss.isolated_db), loss.isolated_db) for loss in losses.result()]
    spectra = {item.score.noise: item.spectra for item in scored}
    bands = score_third_octaves(spectra)
    worst_condition_bands = score_third_octaves({item.score.noise: item.worst_spectra for item in scored})
    amplified_bands = [band for band in bands if band.nmse_db >= MIN_AMPLIFICATION_DB]
    prediction = Prediction(
        source=noises.source,
        level_dbfs=simulator.level_dbfs,
        adapts=spec.adaptation is not None,
        probes=spec.adaptation is not None and spec.adaptation.probe,
        scores=scores,
        octaves=score_octaves(spectra),
        worst_band=max(bands, key=lambda band: band.nmse_db),
        loudest_amplified_band=max(amplified_bands, key=lambda band: band.level_db, default=None),
        worst_condition_band=max(worst_condition_bands, key=lambda band: band.nmse_db),
        worst_measurement=worst.measurement,
        worst_warming_c=worst.warming_c,
        boot_swing_c=problem.limits.temperature_swing_c,
        stability_margin_db=_compute_min_margin_db(problem, controller.bank),
        tracking_stability_margin_db=_compute_min_margin_db(settled_problem, settled_bank) if spec.adaptation else None,
        sensitivity=sensitivity,
        side_effects=effects.result(),
        limits=tuple(sorted(limits, key=lambda limit: -limit.gain_db)),
        combined_settings=None if combined is None else combined.result(),
        gap=tuple(gap),
    )
    return prediction, Traces(runs, spectra, *sequence.result())


def _compute_min_margin_db(problem: FilterProblem, bank: Floats) -> float | None:
    margins_db = map(problem.compute_stability_margin_db, bank)
    return min((margin_db for margin_db in margins_db if margin_db is not None), default=None)


def _simulate_sequence(simulator: Simulator, noises: NoiseSet) -> tuple[tuple[str, ...], Run]:
    """Simulate the noises in sequence, interleaved with narrow bands, on which the selector's choice matters most."""
    rng, rate = np.random.default_rng(1), simulator.plant.sample_rate
    sample_count = int(SEGMENT_S * rate)
    segments = [(name, np.resize(clip, sample_count)) for name, clip in noises.clips.items()][:_SEGMENT_NOISE_COUNT]
    for index, (low_hz, high_hz) in zip((1, 3), _SEGMENT_BANDS_HZ, strict=True):
        segments.insert(
            index, (f"{low_hz}-{high_hz} Hz", noise.generate_band(rng, sample_count, rate, low_hz, high_hz))
        )
    sequence = scale_to_level(np.concatenate([clip for _, clip in segments]), simulator.level_dbfs)
    return tuple(name for name, _ in segments), simulator.boot().simulate(simulator.plant, sequence)
