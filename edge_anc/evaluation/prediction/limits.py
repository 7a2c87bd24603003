"""The constraints that limit the reduction: each is relaxed in turn, and the filters are designed again."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace

import numpy as np

from edge_anc.acoustics.metrics import power_to_db
from edge_anc.acoustics.plant import Plant
from edge_anc.acoustics.responses import delay_response
from edge_anc.arrays import Floats
from edge_anc.controllers.sizing import DEFAULT_TAPS, fits_board, list_sizings
from edge_anc.design.problem import DesignLimits, FilterProblem
from edge_anc.evaluation.prediction.redesign import Design, Redesigner
from edge_anc.evaluation.prediction.simulator import add_incoherent_noise
from edge_anc.project import MAX_TAPS
from edge_anc.rig import Rig
from hw_sim.causality import SOUND_CM_PER_US, is_compact_plant

_MAX_EXTRA_MARGIN_US = 5000
_EXTRA_GAIN_DB = 10
_MAX_GAIN_DB = 40  # The project file's limit for max_gain_db.
_FITTED_BANK_TEXT = 'kind = "sfanc" with recordings of these noises (at best)'
_LARGER_BOARD_TEXT = "on a board with more cycles or memory"


@dataclass(frozen=True)
class Limit:
    """One constraint on the reduction, and the gain from relaxing it."""

    cause: str
    relief: str
    """The relaxation of the constraint, as text."""
    gain_db: float
    """The NMSE improvement from that relaxation alone, over the measurements and the temperature range."""
    nominal_gain_db: float
    """The improvement of the predicted NMSE: on the nominal plant, as a mean over the noises. It may be negative."""


@dataclass(frozen=True, eq=False)
class _Relaxation:
    cause: str
    text: str
    plants: Sequence[Plant]
    limits: DesignLimits


def find_limits(redesigner: Redesigner, pool: Executor) -> list[Limit]:
    """Return the gain from relaxing each constraint on the filters of `redesigner`. `pool` runs the designs.

    For an adapting controller, they are those of the tracking bank, so temperature is not a constraint. Gains are in
    floating point. The converters' noise and the incoherent noise are included, so no gain exceeds what they allow.
    """
    rig, baseline = redesigner.rig, redesigner.baseline

    def evaluate_relaxation(relaxation: _Relaxation) -> Limit:
        design = redesigner.design_filter(relaxation.plants, relaxation.limits)
        return _compare_designs(redesigner, relaxation.cause, relaxation.text, baseline, design)

    limits = list(pool.map(evaluate_relaxation, _list_relaxations(rig, baseline.problem)))
    if _lacks_fitted_bank(rig):
        fits = fits_board(_update_settings(rig, kind="sfanc"), baseline.problem.tap_count)
        text = _FITTED_BANK_TEXT if fits else f"{_FITTED_BANK_TEXT}, {_LARGER_BOARD_TEXT}"
        fitted = redesigner.design_fitted_bank(baseline.problem)
        limits.append(_compare_designs(redesigner, "generic filters", text, redesigner.built, fitted))
    if rig.project.noise.coherence < 1:
        ratios = redesigner.built_ratios + redesigner.excess_ratios
        pooled_db = _compute_pooled_nmse_db(redesigner, baseline.problem, baseline.bank)
        limits.append(
            Limit(
                "coherence",
                "a reference microphone that is fully coherent with the noise",
                add_incoherent_noise(pooled_db, rig.project.noise.coherence) - pooled_db,
                redesigner.average_nmse_db(ratios) - float(power_to_db(ratios).mean()),
            )
        )
    return limits


def combine_settings(redesigner: Redesigner) -> Limit | None:
    """Return the gain from all the relaxations that need only a change of the project file, or None if under two do.

    It can exceed the sum of their gains, because one constraint hides another. If the board can run the result at
    the present length, the tap count is the largest that fits.
    """
    rig, problem = redesigner.rig, redesigner.baseline.problem
    limits, texts = problem.limits, []
    adds_bank = _lacks_fitted_bank(rig)
    updated = _update_settings(rig, kind="sfanc") if adds_bank else rig
    fits = fits_board(updated, limits.tap_count)
    tap_count = _increase_tap_count(limits.tap_count)
    while fits and tap_count > limits.tap_count and not fits_board(updated, tap_count):
        tap_count //= 2
    if tap_count > limits.tap_count:
        limits = replace(limits, tap_count=tap_count)
        texts.append(f"taps = {tap_count}")
    if (max_gain_db := limits.max_gain_db + _EXTRA_GAIN_DB) <= _MAX_GAIN_DB:
        limits = replace(limits, max_gain_db=max_gain_db)
        texts.append(f"max_gain_db = {max_gain_db:g}")
    texts += [_FITTED_BANK_TEXT] * adds_bank
    if len(texts) < 2:
        return None
    texts += [_LARGER_BOARD_TEXT] * (not fits)
    if adds_bank:
        before, after = redesigner.built, redesigner.design_fitted_bank(FilterProblem(problem.plants, limits))
    else:
        before, after = redesigner.baseline, redesigner.design_filter(problem.plants, limits)
    return _compare_designs(redesigner, "settings together", ", ".join(texts), before, after)


def _compare_designs(redesigner: Redesigner, cause: str, text: str, before: Design, after: Design) -> Limit:
    # A design for fewer measurements is compared on those alone, or an easy measurement would count as a gain.
    before_problem = after.problem if len(after.problem.plants) < len(before.problem.plants) else before.problem
    before_db, after_db = (
        add_incoherent_noise(_compute_pooled_nmse_db(redesigner, problem, bank), redesigner.rig.project.noise.coherence)
        for problem, bank in ((before_problem, before.bank), (after.problem, after.bank))
    )
    before_ratios, after_ratios = redesigner.compute_nominal_ratios(before), redesigner.compute_nominal_ratios(after)
    if len(redesigner.built.bank) > 1:
        # A bank's other filters would gain too, so this is a lower bound.
        before_ratios, after_ratios = redesigner.built_ratios, np.minimum(after_ratios, redesigner.built_ratios)
    nominal_before_db, nominal_after_db = (
        redesigner.average_nmse_db(ratios + redesigner.excess_ratios) for ratios in (before_ratios, after_ratios)
    )
    return Limit(cause, text, max(0.0, before_db - after_db), nominal_before_db - nominal_after_db)


def _compute_pooled_nmse_db(redesigner: Redesigner, problem: FilterProblem, bank: Floats) -> float:
    """Return the NMSE of `bank` with the power summed over the noises and conditions, without incoherent noise."""
    error_power, disturbance_power = redesigner.compute_powers(problem, bank)
    return float(power_to_db(error_power.sum()) - power_to_db(disturbance_power.sum()))


def _increase_tap_count(tap_count: int) -> int:
    return min(MAX_TAPS, max(DEFAULT_TAPS, 2 * tap_count))


def _lacks_fitted_bank(rig: Rig) -> bool:
    """Return whether `kind = "sfanc"` with recordings would give `rig` filters that are fitted to its noise."""
    project, kind = rig.project, rig.project.controller.kind
    return kind == "fixed" or (kind == "sfanc" and not (rig.recordings or project.bank or project.selector))


def _update_settings(rig: Rig, **changes: object) -> Rig:
    """Return `rig` with `changes` to its [controller] table, and no sizing."""
    settings = rig.project.controller.model_copy(update=changes)
    return replace(rig, sizing=None, project=rig.project.model_copy(update={"controller": settings}))


def _list_relaxations(rig: Rig, problem: FilterProblem) -> Iterator[_Relaxation]:
    plants, limits = problem.plants, problem.limits
    advance_us, text = _choose_causality_remedy(rig)
    advance_samples = advance_us * rig.sample_rate / 1e6
    yield _Relaxation("causality", text, [_advance_drive(plant, advance_samples) for plant in plants], limits)
    if limits.temperature_swing_c:
        yield _Relaxation(
            "temperature", _describe_temperature_remedy(rig), plants, replace(limits, temperature_swing_c=0)
        )
    if (tap_count := _increase_tap_count(limits.tap_count)) > limits.tap_count:
        longer = replace(limits, tap_count=tap_count)
        if fits_board(rig, tap_count):
            yield _Relaxation("taps", f"taps = {tap_count}", plants, longer)
        else:
            yield _Relaxation("CPU", f"taps = {tap_count}, {_LARGER_BOARD_TEXT}", plants, longer)
    text = f"{_EXTRA_GAIN_DB} dB more, from max_gain_db or a louder loudspeaker"
    yield _Relaxation("gain cap", text, plants, replace(limits, max_gain_db=limits.max_gain_db + _EXTRA_GAIN_DB))
    if problem.feedback is not None:
        text = "a reference microphone isolated from the loudspeaker"
        yield _Relaxation("feedback", text, [replace(plant, feedback=None) for plant in plants], limits)
    if len(plants) > 1:
        yield _Relaxation(
            "spread of the measurements", "a design for the first alone, scored on that one", plants[:1], limits
        )


def _choose_causality_remedy(rig: Rig) -> tuple[float, str]:
    """Return an increase of the causality margin in us that suits the size of the plant, and its description.

    An earphone can only lose its electronic delay. In any other plant, a negative margin is removed, and the distance
    between the microphones doubles, by up to _MAX_EXTRA_MARGIN_US.
    """
    arrivals = rig.arrivals
    included_us = rig.included_samples * 1e6 / rig.sample_rate
    # The drive cannot arrive before it is computed, whatever the path files are said to include.
    electronic_us = arrivals.latency_us + min(
        included_us + rig.nominal.electronics.delay_s * 1e6, arrivals.secondary_us
    )
    if is_compact_plant(arrivals.primary_us):
        return electronic_us, (
            f"none of the {electronic_us:,.0f} us of electronic delay; "
            "a higher sample_rate or faster converters remove part of it"
        )
    advance_us = max(0.0, -arrivals.margin_us) + min(arrivals.primary_us, _MAX_EXTRA_MARGIN_US)
    return advance_us, (
        f"{advance_us / 1e3:.1f} ms more margin: the reference microphone {advance_us * SOUND_CM_PER_US:,.0f} cm "
        f"further upstream; the electronics take {electronic_us / 1e3:.2f} ms"
    )


def _describe_temperature_remedy(rig: Rig) -> str:
    """Recommend adaptation only if the build would choose it with `controller.adapt` omitted."""
    if rig.sizing and rig.sizing.why_not_adapting:
        return "steady air"
    automatic = _update_settings(rig, adapt=None)
    return "adapt = true, or steady air" if list_sizings(automatic)[0].adapt else "steady air"


def _advance_drive(plant: Plant, sample_count: float) -> Plant:
    """Shorten the secondary path's delay by `sample_count`, and keep the feedback path's."""
    feedback = None if plant.feedback is None else delay_response(plant.feedback, sample_count)
    return replace(plant, latency_samples=plant.latency_samples - sample_count, feedback=feedback)
