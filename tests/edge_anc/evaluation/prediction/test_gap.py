from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from edge_anc.controllers.design_problem import make_filter_problem
from edge_anc.controllers.fixed import design_fixed
from edge_anc.controllers.specify import specify
from edge_anc.evaluation.prediction.firmware_losses import measure_firmware_losses
from edge_anc.evaluation.prediction.gap import divide_gap
from edge_anc.evaluation.prediction.noises import NoiseSet, choose_noises
from edge_anc.evaluation.prediction.redesign import Redesigner
from edge_anc.evaluation.prediction.scores import Scorer
from edge_anc.evaluation.prediction.simulator import Simulator
from edge_anc.progress import SILENT
from edge_anc.rig import load_rig
from edge_anc.simulation.loop import Firmware
from firmware_gen.controller import generate_controller
from tests.rigs import SAMPLE_RATE, make_impulse, make_resonant_response, write_project

CLIPS = choose_noises(SAMPLE_RATE, (), ()).clips
PURE_DELAYS = {"primary": make_impulse(200, 0.3), "secondary": make_impulse(6, 0.5), "paths": {"includes_board": True}}


@pytest.mark.parametrize(
    ("cause", "noise", "change"),
    [
        ("converters", "speech", {"noise": {"level_dbfs": -60}}),
        ("taps", "speech", PURE_DELAYS | {"controller": {"taps": 128}}),
        ("gain cap", "speech", PURE_DELAYS | {"controller": {"max_gain_db": -12}}),
        ("saturation", "speech", PURE_DELAYS | {"loudspeaker": {"eta2": 0.01}, "noise": {"level_dbfs": -20}}),
        ("noise spectrum", "fan", {"timing": {"extra_delay_us": 6000}, "controller": {"taps": 4096}}),
        ("spread of the measurements", "speech", PURE_DELAYS),
        (
            "temperature",
            "speech",
            {"primary": make_resonant_response(1, 300, 500), "controller": {"taps": 1024, "temperature_swing_c": 20}},
        ),
    ],
)
def test_the_planted_cause_is_the_largest_term_and_little_is_unexplained(tmp_path, cause, noise, change):
    rig = load_rig(write_project(tmp_path, **change))
    if cause == "spread of the measurements":
        rig = replace(rig, plants=(rig.nominal, replace(rig.nominal, secondary=2 * rig.nominal.secondary)))
    problem = make_filter_problem(rig, rig.project.controller.taps)
    controller = design_fixed(rig, problem, SILENT)
    firmware = Firmware(generate_controller(specify(rig, problem, controller)))
    residuals = np.array([problem.compute_residual(controller.bank[0])])
    simulator = Simulator.from_rig(rig, firmware)
    scorer = Scorer(simulator, firmware, problem, residuals, rig.nominal)
    score = scorer.score_noise(noise, CLIPS[noise]).score
    noises = NoiseSet("generated noise", {noise: CLIPS[noise]})

    redesigner = Redesigner(rig, noises, problem, controller.bank, controller.spectra[0])
    terms = divide_gap(redesigner, [score], measure_firmware_losses(redesigner, simulator, [score]))
    losses_db = {term.cause: term.loss_db for term in terms}
    assert sum(losses_db.values()) == pytest.approx(score.nmse_db - score.causal_limit_db)
    # Pure delays have a causal limit far below the noise of 16 bits, so that term is always large.
    assert max(losses_db.keys() - {"16-bit samples"}, key=losses_db.get) == cause, losses_db
    assert losses_db[cause] > 3
    assert abs(losses_db["unexplained"]) < 0.1 * losses_db[cause], losses_db


@pytest.mark.parametrize(("secondary_gain", "expected"), [(0.05, "the ADC dominates"), (5, "the DAC dominates")])
def test_the_remedy_names_the_noisier_converter(tmp_path, secondary_gain, expected):
    rig = load_rig(write_project(tmp_path, **PURE_DELAYS | {"secondary": make_impulse(6, secondary_gain)}))
    bank = make_impulse(194, -0.3 / secondary_gain, 256)[None, None]
    redesigner = Redesigner(rig, NoiseSet("generated noise", CLIPS), make_filter_problem(rig, 256), bank, None)
    simulator = Simulator.from_rig(rig, SimpleNamespace(adapts=False))
    (loss,) = measure_firmware_losses(redesigner, simulator, [SimpleNamespace(nmse_db=-20, ideal_nmse_db=-30)])
    assert expected in loss.remedy
