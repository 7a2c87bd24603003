from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile

from edge_anc.acoustics.noise import generate_broadband
from edge_anc.build import design_controller
from edge_anc.controllers.design_problem import make_filter_problem
from edge_anc.controllers.specify import specify
from edge_anc.evaluation.prediction.predict import predict_performance
from edge_anc.evaluation.prediction.warnings import list_warnings
from edge_anc.report.notes import list_notes
from edge_anc.rig import load_rig
from edge_anc.simulation.loop import Firmware
from firmware_gen.controller import generate_controller
from tests.rigs import SAMPLE_RATE, make_impulse, make_resonant_response, write_project


@pytest.fixture(scope="module")
def design(tmp_path_factory):
    """An adapting controller whose boot filter gives up much of its reduction to temperature."""
    directory = tmp_path_factory.mktemp("project")
    noise = generate_broadband(np.random.default_rng(3), 3 * SAMPLE_RATE, SAMPLE_RATE)
    soundfile.write(directory / "noise.wav", 0.1 * noise, SAMPLE_RATE)
    project = write_project(
        directory,
        make_resonant_response(1, 200, 400),
        feedback=make_impulse(190, 0.05),
        controller={"adapt": True, "taps": 512, "temperature_swing_c": 8},
        noise={"recordings": ["noise.wav"], "level_dbfs": -25},
    )
    rig = load_rig(project)
    problem = make_filter_problem(rig, 512)
    controller = design_controller(rig, problem)
    spec = specify(rig, problem, controller)
    prediction, _ = predict_performance(rig, problem, controller, spec, Firmware(generate_controller(spec)))
    return SimpleNamespace(rig=rig, controller=controller, prediction=prediction, noise=noise)


def test_the_boot_figure_is_the_boot_filters_and_the_headline_is_after_lock(design):
    plant, prediction = design.rig.nominal, design.prediction
    drive = np.convolve(design.noise, design.controller.bank[0, 0])[: len(design.noise)]
    error, disturbance = plant.simulate_error(design.noise, drive), plant.simulate_disturbance(design.noise)
    assert prediction.boot_nmse_db == pytest.approx(20 * np.log10(error.std() / disturbance.std()), abs=1)
    assert prediction.nmse_db < prediction.boot_nmse_db - 3
    assert prediction.scores[0].settling_s > 0


def test_temperature_does_not_limit_the_tracking_bank(design):
    assert "temperature" not in [limit.cause for limit in design.prediction.limits]
    assert min(design.prediction.stability_margin_db, design.prediction.tracking_stability_margin_db) >= 6


def test_a_step_of_gain_peaks_at_the_closed_form_and_then_settles(design):
    point = next(point for point in design.prediction.sensitivity["gain_error_db"] if point.value == 3)
    assert point.peak_nmse_db == pytest.approx(20 * np.log10(10 ** (3 / 20) - 1), abs=4)
    assert point.nmse_db < -15


@pytest.mark.parametrize("name", ["air_flow_m_s", "path_scale_percent", "speaker_resonance_percent"])
def test_each_change_disturbs_the_locked_controller_and_it_recovers(design, name):
    points = design.prediction.sensitivity[name]
    nominal, changed = next(point for point in points if point.value == 0), points[-1]
    assert changed.peak_nmse_db > nominal.peak_nmse_db + 3
    assert changed.nmse_db < changed.peak_nmse_db - 3


@pytest.mark.parametrize(
    ("score_changes", "probes", "expected"),
    [
        ({"muted": True}, True, "muted the drive on the nominal plant during noise.wav"),
        ({"nmse_db": 1}, True, "On the nominal plant, noise.wav gets louder"),
        ({"worst_nmse_db": 1}, True, "In the worst condition, noise.wav gets louder"),
        ({"muted_comparisons": ("worst",)}, True, "muted the drive in a comparison on noise.wav"),
        ({"settling_s": 30}, True, "had not settled after 30 s of noise.wav"),
        ({"boot_nmse_db": -90}, True, "adaptation does worse than the boot filter"),
        ({}, False, "With probe = false"),
    ],
)
def test_each_caveat_has_a_note_or_a_warning(design, score_changes, probes, expected):
    score = replace(design.prediction.scores[0], muted=False, muted_comparisons=())

    def join_notes(score, probes):
        prediction = replace(design.prediction, scores=(score,), probes=probes)
        return " ".join([*list_notes(design.rig, design.controller, prediction, None), *list_warnings(prediction)])

    assert expected not in join_notes(score, probes=True)
    assert expected in join_notes(replace(score, **score_changes), probes)
