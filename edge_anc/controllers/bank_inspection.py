"""Check a user's filters against the plant: their sign, amplification, gain and feedback margin."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from edge_anc.acoustics.metrics import power_to_db
from edge_anc.arrays import Floats
from edge_anc.controllers.tracking import make_tracking_problem
from edge_anc.design.feedback import STABILITY_MARGIN_DB
from edge_anc.design.problem import MAX_BOOST_DB, FilterProblem
from edge_anc.rig import Rig
from edge_anc.selection.bank import Bank

_FLOOR = 1e-3  # of the mean of |P|^2, as in the design's limits: a band without noise cannot get louder
_MIN_FREQUENCY_HZ = 20.0
_NARROW_BAND_RANGE_HZ = (30, 200)
_MIN_BOOST_DB = 0.5
_SIGN_MARGIN_DB = 3.0
_MAX_LISTED_COUNT = 8


@dataclass(frozen=True)
class BankFindings:
    """The result of `inspect_user_bank`."""

    warnings: tuple[str, ...]
    unstable_indices: tuple[int, ...]
    """The filters that may howl even at the measured temperature."""


def inspect_user_bank(rig: Rig, bank: Bank) -> BankFindings:
    """Check the user's filters in `bank`, which was designed for `rig`, at the measured temperature."""
    assert rig.project.bank
    problem = bank.bands.problem
    measured = make_tracking_problem(problem) if problem.limits.temperature_swing_c else problem
    filters = np.array([entry.taps for entry in bank.filters[1 : 1 + rig.fixed_filter_count]])
    residuals = np.array([measured.compute_residual(taps) for taps in filters])
    negated = np.array([measured.compute_residual(-taps) for taps in filters])
    unstable = _find_low_margins(measured, filters, 0.0)
    warnings = (
        *_check_sign(measured, residuals, negated, negate=rig.project.bank.negate),
        *_check_amplification(measured, residuals),
        *_check_gain(problem, filters),
        *_check_feedback(problem, filters, unstable),
    )
    return BankFindings(warnings, tuple(unstable))


def _compute_band_ratios_db(problem: FilterProblem, residuals: Floats, edges_hz: Floats) -> Floats:
    """Return [filter][band]: the NMSE of white noise in each band between `edges_hz`, for `residuals` [filter][bin]."""
    starts, floor = np.searchsorted(problem.frequencies_hz, edges_hz[:-1]), _FLOOR * problem.primary_power.mean()
    residual, primary = (
        np.add.reduceat(power + floor, starts, axis=-1) for power in (residuals, problem.primary_power)
    )
    return power_to_db(residual / primary)


def _list_band_edges_hz(sample_rate: int, octaves: float, width_range_hz: tuple[float, float] = (0, np.inf)) -> Floats:
    """Return the edges of bands that are `octaves` wide, within `width_range_hz`, up to half of `sample_rate`."""
    edges_hz = [_MIN_FREQUENCY_HZ]
    while edges_hz[-1] < sample_rate / 2:
        edges_hz.append(edges_hz[-1] + np.clip(edges_hz[-1] * (2**octaves - 1), *width_range_hz))
    return np.append(edges_hz[:-2], sample_rate / 2)


def _check_sign(problem: FilterProblem, residuals: Floats, negated: Floats, *, negate: bool) -> Iterator[str]:
    """A filter may be meant for any band, so each sign is rated by the band that it cancels best."""
    edges_hz = _list_band_edges_hz(problem.sample_rate, 1 / 6, _NARROW_BAND_RANGE_HZ)
    given_db, negated_db = (
        _compute_band_ratios_db(problem, each, edges_hz).min(axis=1) for each in (residuals, negated)
    )
    # A weak filter changes little with either sign, so the margin shrinks with the reduction.
    margins_db = np.clip(-np.minimum(given_db, negated_db) / 2, _MIN_BOOST_DB, _SIGN_MARGIN_DB)
    wrong_count, right_count = np.sum(negated_db < given_db - margins_db), np.sum(given_db < negated_db - margins_db)
    if 2 * wrong_count >= len(residuals) and wrong_count > 3 * right_count:
        yield (
            f"The bank seems to have the wrong sign: {wrong_count} of its {len(residuals)} filters cancel better when "
            f"negated. Set negate = {str(not negate).lower()} under [bank], or check the loudspeaker's polarity."
        )


def _check_amplification(problem: FilterProblem, residuals: Floats) -> Iterator[str]:
    """Report a filter that exceeds the broadband filter's limit in a third of an octave, or raises the total."""
    edges_hz = _list_band_edges_hz(problem.sample_rate, 1 / 3)
    boosts_db = _compute_band_ratios_db(problem, residuals, edges_hz)
    raises_total = residuals.sum(axis=1) > problem.primary_power.sum()
    (rows,) = np.nonzero(boosts_db.max(axis=1) > np.where(raises_total, _MIN_BOOST_DB, MAX_BOOST_DB))
    if len(rows):
        row, band = rows[boosts_db[rows].max(axis=1).argmax()], boosts_db[rows].max(axis=0).argmax()
        yield (
            f"On this plant, the bank amplifies noise with {_format_filters(rows + 1)}. The worst is filter {row + 1}: "
            f"{boosts_db[row, band]:+.1f} dB from {edges_hz[band]:,.0f} to {edges_hz[band + 1]:,.0f} Hz. "
            "The selector avoids a filter on noise that it would amplify; anc_set_filter does not."
        )


def _check_gain(problem: FilterProblem, filters: Floats) -> Iterator[str]:
    gains_db = np.array([power_to_db(np.abs(problem.compute_response(taps)).max() ** 2) for taps in filters])
    (rows,) = np.nonzero(gains_db > problem.limits.max_gain_db + 0.05)
    if len(rows):
        yield (
            f"The gain of {_format_filters(rows + 1)} reaches {gains_db.max():.1f} dB. max_gain_db is "
            f"{problem.limits.max_gain_db:g}, and does not limit the filters of [bank]."
        )


def _find_low_margins(problem: FilterProblem, filters: Floats, min_margin_db: float) -> list[int]:
    margins_db = enumerate(map(problem.compute_stability_margin_db, filters), 1)
    return [index for index, margin_db in margins_db if margin_db is not None and margin_db < min_margin_db]


def _check_feedback(problem: FilterProblem, filters: Floats, unstable: Sequence[int]) -> Iterator[str]:
    if unstable:
        yield (
            f"The feedback loop may be unstable with {_format_filters(unstable)}, even at the measured temperature. "
            "The selector never chooses such a filter. Lower its gain."
        )
    if marginal := [i for i in _find_low_margins(problem, filters, STABILITY_MARGIN_DB) if i not in unstable]:
        yield (
            f"The feedback loop has less than {STABILITY_MARGIN_DB:g} dB of margin with {_format_filters(marginal)}, "
            "over temperature_swing_c. If it howls, the output ceiling mutes the drive."
        )


def _format_filters(indices: Sequence[int] | NDArray[np.intp]) -> str:
    if len(indices) == 1:
        return f"filter {indices[0]}"
    names = [str(index) for index in indices]
    if len(names) > _MAX_LISTED_COUNT:
        names[_MAX_LISTED_COUNT - 1 :] = [f"{len(names) - _MAX_LISTED_COUNT + 1} more"]
    return f"filters {', '.join(names[:-1])} and {names[-1]}"
