"""From a designed controller to the specification of its C."""

from dataclasses import replace

import numpy as np

from edge_anc.controllers.adaptation import plan_adaptation
from edge_anc.controllers.controller import Controller
from edge_anc.controllers.protection import plan_protection, plan_timing
from edge_anc.controllers.sizing import get_sizing
from edge_anc.design.problem import FilterProblem
from edge_anc.rig import Rig
from firmware_gen.controller import ControllerSpec

_MIN_FIXED_SWING_C = 1.0  # The selector chooses a user's filters within this range of the estimated temperature.


def specify(rig: Rig, problem: FilterProblem, controller: Controller, name: str = "anc") -> ControllerSpec:
    """Return the firmware specification of `controller`, designed for `problem` on `rig`, with the C prefix `name`.

    It adds the parts common to all kinds: feedback cancellation, loudspeaker linearization, fault detection and
    adaptation.
    """
    sizing, adaptation = get_sizing(rig, problem.tap_count), None
    timing = plan_timing(rig.nominal, sizing.frame_samples, adapt=sizing.adapt, min_deadline_s=sizing.min_deadline_s)
    if sizing.adapt:
        adaptation = plan_adaptation(
            problem,
            sizing.frame_samples,
            controller.tracking_bank,
            is_causal=rig.arrivals.margin_us >= 0,
            probe=rig.project.controller.probe,
        )
        if controller.fixed_filter_count:
            adaptation = replace(adaptation, swing_c=max(adaptation.swing_c, _MIN_FIXED_SWING_C))
    feedback = None
    if problem.feedback is not None:
        # The sizing of a deployed firmware may be longer than this plant's model.
        padding = max(0, (sizing.feedback_tap_count or 0) - problem.feedback.taps.shape[-1])
        feedback = np.pad(problem.feedback.taps, ((0, 0), (0, padding)))
    return ControllerSpec(
        name=name,
        sample_rate=rig.sample_rate,
        bank=controller.bank,
        error_mic_count=rig.nominal.error_mic_count,
        feedback=feedback,
        eta2=rig.project.loudspeaker.eta2,
        dc_block_hz=problem.dc_block_hz,
        selector=controller.selector,
        corrector=controller.corrector,
        protection=plan_protection(problem, controller.bank, timing, controller.fixed_filter_count),
        adaptation=adaptation,
        fixed_filter_count=controller.fixed_filter_count,
        crossfades=sizing.adapt or sizing.crossfades,
    )
