"""Derive the filter design problem from a rig's settings."""

from edge_anc.controllers.sizing import get_sizing
from edge_anc.design.dc_compensation import choose_dc_corner_hz
from edge_anc.design.feedback import MAX_MODEL_TAPS
from edge_anc.design.problem import DesignLimits, FilterProblem
from edge_anc.rig import Rig
from firmware_gen.controller.spec import DC_CORNER_HZ


def make_filter_problem(rig: Rig, tap_count: int) -> FilterProblem:
    """Return the design problem for filters of `tap_count` taps on the plants of `rig`, with its project's limits."""
    settings, sizing = rig.project.controller, get_sizing(rig, tap_count)
    limits = DesignLimits(
        tap_count,
        settings.max_gain_db,
        0.0 if sizing.is_single_bank else settings.temperature_swing_c,
        rig.valid_below_hz,
        sizing.feedback_tap_count or MAX_MODEL_TAPS,
        choose_dc_corner_hz(rig.user_bank.taps, tap_count, rig.sample_rate) if rig.user_bank else DC_CORNER_HZ,
    )
    return FilterProblem(rig.plants, limits)
