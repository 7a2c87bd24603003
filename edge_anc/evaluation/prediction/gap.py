"""The gap between the prediction and the causal limit, divided among its causes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean

import numpy as np
from scipy import fft

from edge_anc.acoustics.noise import compute_generic_spectrum
from edge_anc.acoustics.responses import compute_spectrum
from edge_anc.arrays import Floats
from edge_anc.design.ensemble import compute_moments
from edge_anc.design.problem import MAX_BOOST_DB
from edge_anc.design.tone_limit import MAX_TONE_BOOST_DB
from edge_anc.evaluation.baselines.wiener import design_for_spectrum
from edge_anc.evaluation.prediction.firmware_losses import FirmwareLoss
from edge_anc.evaluation.prediction.redesign import Design, Redesigner
from edge_anc.evaluation.prediction.scores import NoiseScore, get_limit_tap_count
from edge_anc.simulation.loop import IDEAL_CONVERTERS


@dataclass(frozen=True)
class GapTerm:
    """One cause of the gap. The terms of a prediction add up to its NMSE less its causal limit."""

    cause: str
    explanation: str
    loss_db: float


def divide_gap(redesigner: Redesigner, scores: Sequence[NoiseScore], losses: Sequence[FirmwareLoss]) -> list[GapTerm]:
    """Return the terms of the gap in `scores`: the firmware's `losses`, those of the design, and the unexplained rest.

    `redesigner` has the firmware's filters. Each cause is removed in addition to the earlier ones, so the terms depend
    on their order.
    """
    terms = [GapTerm(loss.cause, loss.explanation, loss.cumulative_db) for loss in losses]
    terms += _list_design_terms(redesigner, scores)
    gap_db = fmean(score.nmse_db - score.causal_limit_db for score in scores)
    effects = ["fixed-point arithmetic", "the limiter", "fault protection"]
    effects += ["uncancelled feedback"] * (redesigner.baseline.problem.feedback is not None)
    explanation = f"the C in closed loop against its filters in floating point: {', '.join(effects)}"
    return [*terms, GapTerm("unexplained", explanation, gap_db - sum(term.loss_db for term in terms))]


def _list_design_terms(redesigner: Redesigner, scores: Sequence[NoiseScore]) -> Iterator[GapTerm]:
    """Quantization noise is removed last, so that no term counts an improvement that it would mask."""
    plants, limits = redesigner.baseline.problem.plants, redesigner.baseline.problem.limits
    tap_count, limit_tap_count = limits.tap_count, get_limit_tap_count(redesigner.baseline.problem)
    score_design = partial(redesigner.compute_nominal_ratios, noise_powers=(0.0, 0.0))

    # Each is (cause, explanation, the power ratios [noise] with this constraint and the earlier ones removed).
    steps: list[tuple[str, str, Floats]] = []
    if len(redesigner.built.bank) > 1:
        explanation = "what the bank's best filter recovers from the broadband filter's losses below"
        steps.append(("bank", explanation, score_design(redesigner.baseline)))
    if len(plants) > 1:
        ratios = score_design(redesigner.design_filter(plants[:1], limits))
        steps.append(("spread of the measurements", f"one filter serves {len(plants)} measurements", ratios))
    design = redesigner.design_filter(plants[:1], replace(limits, temperature_swing_c=0))
    if swing_c := limits.temperature_swing_c:
        steps.append(("temperature", f"one filter serves {swing_c:g} C either way", score_design(design)))
    psd = redesigner.interpolate_spectrum(design.problem.frequencies_hz)
    unlimited = Design(design.problem, design.problem.solve(psd, redesigner.spectrum.floor)[None])
    explanation = (
        f"the broadband filter may amplify no third octave by over {MAX_BOOST_DB:g} dB, "
        f"and no tone by over {MAX_TONE_BOOST_DB:g} dB"
    )
    ratios = score_design(unlimited)
    steps.append(("amplification limits", explanation, ratios))
    explanation = "max_gain_db, with the subsonic limit, the DC blocker and any stability margin"
    # The earlier filter remains feasible, and is the better one if the Wiener filter spends its taps on subsonic noise.
    ratios = np.minimum(ratios, _score_wiener_filter(redesigner, tap_count))
    steps.append(("gain cap", explanation, ratios))
    if limit_tap_count > tap_count:
        explanation = f"{tap_count:,} taps, against the limit's {limit_tap_count:,}"
        steps.append(("taps", explanation, np.minimum(ratios, _score_wiener_filter(redesigner, limit_tap_count))))
    explanation = "the broadband filter serves many noises, and the limit is fitted to each test clip itself"
    limit_ratios = redesigner.convert_to_ratios([score.causal_limit_db for score in scores])
    steps.append(("noise spectrum", explanation, limit_ratios))

    built_ratios = redesigner.compute_nominal_ratios(redesigner.built, IDEAL_CONVERTERS.noise_powers)
    quantization_ratios = built_ratios - score_design(redesigner.built)
    previous_db = redesigner.average_nmse_db(built_ratios)
    for cause, explanation, ratios in steps:
        nmse_db = redesigner.average_nmse_db(ratios + quantization_ratios)
        yield GapTerm(cause, explanation, previous_db - nmse_db)
        previous_db = nmse_db
    explanation = "the firmware's samples have 16 bits, and the limit has no quantization"
    yield GapTerm("16-bit samples", explanation, previous_db - redesigner.average_nmse_db(limit_ratios))


def _score_wiener_filter(redesigner: Redesigner, tap_count: int) -> Floats:
    """Return the power ratios [noise] of the unconstrained filter of `tap_count` taps for the design's spectrum."""
    plant = redesigner.rig.nominal

    def compute_density(fft_size: int) -> Floats:
        frequencies_hz = fft.rfftfreq(fft_size, 1 / plant.sample_rate)
        psd, generic = redesigner.interpolate_spectrum(frequencies_hz), compute_generic_spectrum(frequencies_hz)
        return np.asarray(psd / psd.sum() + redesigner.spectrum.floor * generic / generic.sum())

    taps = design_for_spectrum(plant, compute_density, tap_count)
    fft_size = max(redesigner.baseline.nominal_problem.fft_size, 4 * tap_count)
    moments, spectra = compute_moments(plant, fft_size, np.zeros(1)), redesigner.get_noise_spectra(fft_size)
    residual = moments.compute_residual(compute_spectrum(taps, fft_size))
    return np.asarray((spectra @ residual) / (spectra @ moments.primary))
