"""What the converters, the selector, adaptation and saturation cost, as differences of closed-loop simulations."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean

import numpy as np

from edge_anc.evaluation.prediction.redesign import Redesigner
from edge_anc.evaluation.prediction.scores import NoiseScore
from edge_anc.evaluation.prediction.simulator import Simulator
from edge_anc.simulation.loop import IDEAL_CONVERTERS, Firmware
from firmware_gen.controller import ControllerSpec, generate_controller

# Each is (cause, explanation, remedy).
_SELECTION = (
    "selection",
    "the selector's lag and choices, against the bank's best filter",
    "anc_set_filter, if the application knows the noise",
)
_ADAPTATION = (
    "adaptation",
    "the probe and the error of the plant estimate",
    "adapt = false and temperature_swing_c = 0, only for a plant that never changes",
)
_SATURATION = (
    "saturation",
    "the loudspeaker's distortion after any correction",
    "a loudspeaker that stays linear at this level",
)


@dataclass(frozen=True)
class FirmwareLoss:
    """One cause of loss on the nominal plant, as a mean over the noises."""

    cause: str
    explanation: str
    remedy: str
    isolated_db: float
    """The gain from removing only this cause."""
    cumulative_db: float
    """The gain from removing it in addition to the earlier ones."""


def measure_firmware_losses(
    redesigner: Redesigner, simulator: Simulator, scores: Sequence[NoiseScore]
) -> list[FirmwareLoss]:
    """Return the losses of `scores` against the best filter alone, with ideal converters and a linear loudspeaker.

    `simulator` has the firmware that was scored, and `redesigner` its filters.
    """
    nmse_db = fmean(score.nmse_db for score in scores)
    ideal_db = fmean(score.ideal_nmse_db for score in scores)
    losses = [FirmwareLoss(*_describe_converters(redesigner, simulator), nmse_db - ideal_db, nmse_db - ideal_db)]
    selection_db = 0.0
    if len(redesigner.built.bank) > 1:
        selection_db = nmse_db - fmean(score.best_of_bank_nmse_db for score in scores)
        losses.append(FirmwareLoss(*_SELECTION, selection_db, selection_db))
    if causes := [_ADAPTATION] * simulator.is_adapting + [_SATURATION] * math.isfinite(simulator.plant.eta2):
        plain = _make_plain_simulator(redesigner, simulator)
        cause, explanation, remedy = map(" and ".join, zip(*causes, strict=True))
        isolated_db = nmse_db - _score_best_filters(redesigner, plain)
        cumulative_db = ideal_db - _score_best_filters(redesigner, replace(plain, converters=IDEAL_CONVERTERS))
        losses.append(
            FirmwareLoss(cause, explanation, remedy, isolated_db - selection_db, cumulative_db - selection_db)
        )
    return losses


def _describe_converters(redesigner: Redesigner, simulator: Simulator) -> tuple[str, str, str]:
    """Return the cause, the explanation, and a remedy for the converter that contributes more noise."""
    problem, taps = redesigner.built.nominal_problem, redesigner.built.bank[0]
    adc_power, dac_power = simulator.converters.noise_powers
    if problem.compute_converter_noise_power(taps, adc_power, 0) >= problem.compute_converter_noise_power(
        taps, 0, dac_power
    ):
        advice = "the ADC dominates, so more microphone gain"
    else:
        advice = "the DAC dominates, so less amplifier gain"
    explanation = "the noise and quantization of the ADC and the DAC, against noiseless 16-bit ones"
    return "converters", explanation, f"noiseless 16-bit converters; {advice} gives part of that"


def _make_plain_simulator(redesigner: Redesigner, simulator: Simulator) -> Simulator:
    """Return `simulator` with a linear loudspeaker, and C that only runs the filters and cancels feedback."""
    problem = redesigner.built.problem
    spec = ControllerSpec(
        name="anc",
        sample_rate=problem.sample_rate,
        bank=redesigner.built.bank,
        error_mic_count=simulator.plant.error_mic_count,
        feedback=None if problem.feedback is None else problem.feedback.taps,
        dc_block_hz=problem.dc_block_hz,
    )
    linear_plant = replace(simulator.plant, eta2=math.inf)
    return replace(simulator, firmware=Firmware(generate_controller(spec)), plant=linear_plant)


def _score_best_filters(redesigner: Redesigner, simulator: Simulator) -> float:
    """Return the mean NMSE in dB in `simulator`, with the bank's best filter pinned for each noise."""
    problem = redesigner.built.nominal_problem
    residuals = np.array([problem.compute_residual(taps) for taps in redesigner.built.bank])
    indices = np.argmin(residuals @ redesigner.get_noise_spectra(problem.fft_size).T, axis=0).tolist()
    return fmean(map(simulator.score_noise, redesigner.noises.clips.values(), indices, strict=True))
