import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from scipy import signal

from edge_anc.controllers.design_problem import make_filter_problem
from edge_anc.evaluation.prediction.limits import combine_settings, find_limits
from edge_anc.evaluation.prediction.noises import NoiseSet, choose_noises
from edge_anc.evaluation.prediction.redesign import Redesigner
from edge_anc.evaluation.prediction.simulator import Simulator
from edge_anc.rig import load_rig
from edge_anc.simulation.loop import Firmware
from firmware_gen.controller import ControllerSpec, generate_controller
from tests.rigs import SAMPLE_RATE, make_impulse, make_resonant_response, write_project

NOISES = choose_noises(SAMPLE_RATE, (), ())


def make_redesigner(rig, tap_count, noises=NOISES):
    problem = make_filter_problem(rig, tap_count)
    return Redesigner(rig, noises, problem, problem.solve(problem.generic_psd, broadband=True)[None], None)


def find_limits_by_cause(rig, tap_count, noises=NOISES):
    with ThreadPoolExecutor(1) as pool:
        return {limit.cause: limit for limit in find_limits(make_redesigner(rig, tap_count, noises), pool)}


def simulate_mean_nmse_db(rig, tap_count, spectra=None):
    """Run the C on NOISES, with the broadband filter, or with a filter for each noise's entry in `spectra`."""
    problem = make_filter_problem(rig, tap_count)
    if spectra is None:
        bank = [problem.solve(problem.generic_psd, broadband=True)]
    else:
        bank = [problem.solve(np.interp(problem.frequencies_hz, *spectrum), 5e-4) for spectrum in spectra]
    spec = ControllerSpec("anc", SAMPLE_RATE, np.array(bank), dc_block_hz=problem.dc_block_hz)
    simulator = Simulator.from_rig(rig, Firmware(generate_controller(spec)))
    return np.mean([simulator.score_noise(clip, index % len(bank)) for index, clip in enumerate(NOISES.clips.values())])


@pytest.mark.parametrize(
    ("cause", "change"),
    [
        ("causality", {"timing": {"extra_delay_us": 4000}}),
        ("coherence", {"noise": {"coherence": 0.7}}),
        (
            "temperature",
            {"primary": make_resonant_response(1, 300, 500), "controller": {"taps": 512, "temperature_swing_c": 20}},
        ),
        ("taps", {"controller": {"taps": 56}}),
        ("CPU", {"controller": {"taps": 56}, "sample_rate": 48_000, "board": "cv32e40p"}),
        ("gain cap", {"secondary": make_resonant_response(2, 10) / 20}),
    ],
)
def test_the_dominant_constraint_has_the_largest_gain(tmp_path, cause, change):
    rig = load_rig(write_project(tmp_path, **change))
    if cause == "CPU":
        rig = replace(rig, plants=(replace(rig.nominal, primary=rig.nominal.primary[:, 100:]),))
    limits = find_limits_by_cause(rig, rig.project.controller.taps, choose_noises(rig.sample_rate, (), ()))
    first = max(limits.values(), key=lambda limit: limit.gain_db)
    assert (first.cause, first.gain_db > 3) == (cause, True)


def test_a_relaxations_gain_matches_the_firmware_with_the_same_converters(tmp_path):
    """In floating point and steady air, these paths cancel far below the noise of 12 bits."""
    project = {
        "primary": make_impulse(300, 0.5, 400),
        "secondary": make_impulse(6, 0.5),
        "paths": {"includes_board": True},
    }
    rig = load_rig(write_project(tmp_path, **project, controller={"temperature_swing_c": 3}))
    steady = load_rig(write_project(tmp_path, **project))
    noises = NoiseSet("generated noise", {"broadband": NOISES.clips["broadband"]})

    def simulate_nmse_db(designed_for, warmings_c):
        problem = make_filter_problem(designed_for, 400)
        spec = ControllerSpec(
            "anc", SAMPLE_RATE, problem.solve(problem.generic_psd)[None], dc_block_hz=problem.dc_block_hz
        )
        simulator = Simulator.from_rig(rig, Firmware(generate_controller(spec)))
        scores_db = [
            replace(simulator, plant=rig.nominal.apply_warming(c)).score_noise(noises.clips["broadband"])
            for c in warmings_c
        ]
        return 10 * np.log10(np.mean(10 ** (np.array(scores_db) / 10)))

    gained_db = simulate_nmse_db(rig, np.linspace(-3, 3, 13)) - simulate_nmse_db(steady, [0])
    assert find_limits_by_cause(rig, 400, noises)["temperature"].gain_db == pytest.approx(gained_db, abs=0.5)


@pytest.mark.parametrize(
    ("delay_samples", "expected"), [(60, "adapt = true, or steady air"), (4000, "steady air")], ids=["near", "late"]
)
def test_adaptation_is_a_remedy_only_where_it_is_possible(tmp_path, delay_samples, expected):
    controller = {"adapt": False, "temperature_swing_c": 3}
    rig = load_rig(write_project(tmp_path, make_impulse(delay_samples, 0.3), controller=controller))
    assert find_limits_by_cause(rig, 256)["temperature"].relief == expected


def test_an_uncontrollable_measurement_does_not_count_as_a_limit_on_the_first(tmp_path):
    rig = load_rig(write_project(tmp_path))
    rig = replace(rig, plants=(rig.nominal, replace(rig.nominal, secondary=1e-4 * rig.nominal.secondary)))
    assert find_limits_by_cause(rig, 64)["spread of the measurements"].gain_db < 0.5


def test_an_earphone_gets_the_gain_of_less_delay_and_no_distance(tmp_path):
    paths = make_impulse(3, 0.3, 64), make_impulse(2, 0.5, 64)
    rig = load_rig(write_project(tmp_path, *paths, timing={"extra_delay_us": 100}))
    limit = find_limits_by_cause(rig, 256)["causality"]
    assert limit.relief.startswith(f"none of the {rig.nominal.latency_samples * 62.5:.0f} us of electronic delay")
    assert "upstream" not in limit.relief
    undelayed = replace(rig, plants=(replace(rig.nominal, latency_samples=0),))
    gained_db = simulate_mean_nmse_db(rig, 256) - simulate_mean_nmse_db(undelayed, 256)
    assert gained_db > 5
    assert limit.nominal_gain_db == pytest.approx(gained_db, abs=1)


def test_a_duct_gets_the_gain_of_the_distance_that_is_named(tmp_path):
    rig = load_rig(write_project(tmp_path, make_impulse(20, 0.3), make_resonant_response(2, 30)))
    limit = find_limits_by_cause(rig, 256)["causality"]
    distance_cm = float(re.search(r"(\d+) cm further upstream", limit.relief)[1])
    assert 43 < distance_cm < 100
    moved = load_rig(
        write_project(
            tmp_path, make_impulse(20 + round(distance_cm / 34_300 * SAMPLE_RATE), 0.3), make_resonant_response(2, 30)
        )
    )
    gained_db = simulate_mean_nmse_db(rig, 256) - simulate_mean_nmse_db(moved, 256)
    assert gained_db > 5
    assert limit.nominal_gain_db == pytest.approx(gained_db, abs=1)


def test_the_combined_settings_gain_what_the_firmware_gains_with_them(tmp_path):
    rig = load_rig(write_project(tmp_path, timing={"extra_delay_us": 4000}))
    combined = combine_settings(make_redesigner(rig, 256))
    assert combined.relief == 'taps = 4096, max_gain_db = 30, kind = "sfanc" with recordings of these noises (at best)'
    updated = load_rig(write_project(tmp_path, timing={"extra_delay_us": 4000}, controller={"max_gain_db": 30}))
    spectra = [signal.welch(clip, SAMPLE_RATE, nperseg=16_384) for clip in NOISES.clips.values()]
    gained_db = simulate_mean_nmse_db(rig, 256) - simulate_mean_nmse_db(updated, 4096, spectra)
    assert gained_db > 2
    assert combined.nominal_gain_db == pytest.approx(gained_db, abs=0.5)


def test_a_remedy_that_the_board_cannot_run_says_so(tmp_path):
    rig = load_rig(write_project(tmp_path))
    slow = replace(rig, board=rig.board.model_copy(update={"clock_mhz": 8}))
    for each, expected in ((rig, False), (slow, True)):
        limits = find_limits_by_cause(each, 256)["generic filters"], combine_settings(make_redesigner(each, 256))
        assert [limit.relief.endswith("more cycles or memory") for limit in limits] == [expected] * 2
