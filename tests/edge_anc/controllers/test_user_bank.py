"""A user's bank in the controller, on a plant whose ideal filter is a delay of 50 samples with a gain of -0.6."""

from dataclasses import replace

import numpy as np
import pytest
import soundfile
from scipy import io, signal

from edge_anc.acoustics import noise
from edge_anc.acoustics.metrics import compute_nmse_db, scale_to_level
from edge_anc.build import build, design_controller
from edge_anc.controllers.design_problem import make_filter_problem
from edge_anc.controllers.sizing import list_sizings
from edge_anc.controllers.specify import specify
from edge_anc.errors import InputError
from edge_anc.learn import learn
from edge_anc.package.bank import restore_bank
from edge_anc.rig import load_rig
from edge_anc.simulation.loop import Firmware
from firmware_gen.controller import generate_controller
from tests.classifiers import write_linear_classifier
from tests.firmware_gen.controller.test_parameters import load_block
from tests.rigs import SAMPLE_RATE, make_impulse, write_project

BANDS_HZ = [(200, 900), (1200, 2000), (3000, 4000)]
BAND_FILTERS = -0.6 * np.array([signal.firwin(101, band, pass_zero=False, fs=SAMPLE_RATE) for band in BANDS_HZ])


def design_project(project):
    rig = load_rig(project)
    rig = rig.with_sizing(list_sizings(rig)[0])
    problem = make_filter_problem(rig, rig.sizing.tap_count)
    return rig, problem, design_controller(rig, problem)


def design_bank(directory, taps, feedback=None, negate=False, **settings):
    np.save(directory / "W.npy", taps)
    tables = {
        "paths": {"includes_board": True},
        "bank": {"file": "W.npy", "negate": negate},
        "controller": {"kind": "sfanc", "taps": 128} | settings,
    }
    return design_project(write_project(directory, make_impulse(60, 0.3), make_impulse(10, 0.5), feedback, **tables))


def list_warnings(*arguments, **settings):
    return design_bank(*arguments, **settings)[2].notes["warnings"]


def generate_band(band_hz, seconds):
    return scale_to_level(
        noise.generate_band(np.random.default_rng(0), seconds * SAMPLE_RATE, SAMPLE_RATE, *band_hz), -30
    )


def test_a_bank_that_suits_the_plant_has_no_warning(tmp_path):
    assert list_warnings(tmp_path, BAND_FILTERS, temperature_swing_c=3) == []


@pytest.mark.parametrize(("gain", "negate", "remedy"), [(-1, False, "true"), (1, True, "false"), (-0.2, False, "true")])
def test_a_wrong_sign_is_reported(tmp_path, gain, negate, remedy):
    sign, amplification = list_warnings(tmp_path, gain * BAND_FILTERS, negate=negate)
    assert "wrong sign: 3 of its 3 filters" in sign
    assert f"Set negate = {remedy}" in sign
    assert "amplifies noise with filters 1, 2 and 3" in amplification


def test_one_amplifying_filter_is_named(tmp_path):
    amplification, gain = list_warnings(tmp_path, BAND_FILTERS * [[1], [4], [1]], max_gain_db=6)
    # |1 - 4| is 9.5 dB, and 4 * 0.6 is 7.6 dB.
    assert "amplifies noise with filter 2. The worst is filter 2: +9." in amplification
    assert "The gain of filter 2 reaches 7.6 dB" in gain


def test_a_filter_that_may_howl_is_never_selected(tmp_path):
    # A tenth of the feedback path's gain, times the filter's, is 1.2 for the first filter and 0.6 for the second.
    _, _, controller = design_bank(tmp_path, BAND_FILTERS[:2] * [[1], [0.5]], make_impulse(20, 20))
    unstable, marginal = controller.notes["warnings"]
    assert "may be unstable with filter 1," in unstable
    assert "less than 6 dB of margin with filter 2," in marginal
    assert not controller.selector.select_filters(32768 * generate_band((400, 700), 2)).any()
    assert controller.selector.select_filters(32768 * generate_band((1450, 1750), 2))[-1] == 2


def test_filters_must_agree_with_the_bank(tmp_path):
    with pytest.raises(InputError, match=r"filters is 15, but \[bank\] has 3 filters"):
        design_bank(tmp_path, BAND_FILTERS, filters=15)


@pytest.fixture(scope="module")
def adapting(tmp_path_factory):
    """An adapting controller whose broadband filter has too little gain to compete with the user's."""
    settings = {"adapt": None, "temperature_swing_c": 3, "max_gain_db": -12}
    rig, problem, controller = design_bank(tmp_path_factory.mktemp("adapting"), BAND_FILTERS, **settings)
    assert rig.sizing.adapt
    return rig, Firmware(generate_controller(specify(rig, problem, controller)))


def test_the_check_alone_selects_each_bands_filter(adapting):
    rig, firmware = adapting
    session = firmware.boot()
    for index, (low_hz, high_hz) in enumerate(BANDS_HZ, 1):
        run = session.simulate(rig.nominal, generate_band((low_hz + 250, high_hz - 250), 3))
        assert run.active_filter[-1] == index
        assert run.compute_nmse_db(2.5) < -25


def test_a_held_filter_is_not_retuned_and_is_not_selected_on_a_warmer_plant(adapting):
    rig, firmware = adapting
    session, reference = firmware.boot(), generate_band((450, 650), 3)
    assert session.simulate(rig.nominal, reference).active_filter[-1] == 1
    firmware.library.anc_set_temperature(session.state.ctypes, 5000)
    assert session.simulate(rig.nominal, reference[:SAMPLE_RATE]).active_filter[-1] == 0
    session.set_filter(1)
    drive = session.simulate(rig.nominal, reference).drive[0]
    expected = signal.lfilter(BAND_FILTERS[0], 1, reference)
    assert compute_nmse_db((drive - expected)[SAMPLE_RATE:], expected[SAMPLE_RATE:]) < -50


def test_the_users_filters_are_selected_again_once_the_plant_is_the_measured_one(adapting):
    rig, firmware = adapting
    session, reference = firmware.boot(), generate_band((450, 650), 15)
    assert session.simulate(rig.nominal, reference[: 3 * SAMPLE_RATE]).active_filter[-1] == 1
    assert session.simulate(replace(rig.nominal, secondary=-rig.nominal.secondary), reference).muted_s > 0
    for path, gain in (("secondary", 0.3), ("secondary", -1), ("primary", 1.6)):
        changed = replace(rig.nominal, **{path: gain * getattr(rig.nominal, path)})
        assert not session.simulate(changed, reference).active_filter.any()
    run = session.simulate(rig.nominal, reference)
    assert set(run.active_filter[-3 * SAMPLE_RATE :]) == {1}
    assert run.compute_nmse_db(12) < -25


def test_a_compatible_build_replaces_the_bank_but_not_the_classifier(tmp_path):
    def build_package(name, gain, selector, **options):
        # Score k is the sum of mel band k.
        write_linear_classifier(tmp_path / "model.onnx", (1, 3, 4), np.kron(np.eye(3), np.ones(4)))
        np.save(tmp_path / "W.npy", gain * BAND_FILTERS)
        tables = {
            "paths": {"includes_board": True},
            "bank": {"file": "W.npy"},
            "selector": {"model": "model.onnx", "input": "log_mel", "n_fft": 64} | selector,
            "controller": {"kind": "sfanc", "taps": 128, "max_gain_db": -12},
        }
        project = write_project(tmp_path, make_impulse(60, 0.3 * gain), make_impulse(10, 0.5), **tables)
        return build(project, tmp_path / name, **options), load_rig(project).nominal

    deployed, _ = build_package("deployed", 1, {})
    _, plant = build_package("update", 0.8, {}, compatible_with=tmp_path / "deployed")
    session, reference = Firmware(deployed.sources).boot(), generate_band((450, 650), 3)
    assert session.simulate(plant, reference).compute_nmse_db(2) > -13
    block = np.fromfile(tmp_path / "update/parameters.bin", np.uint8)
    assert load_block(session, block)
    assert session.simulate(plant, reference).compute_nmse_db(2) < -25

    (tmp_path / "deployed.tflite").write_bytes(deployed.files["models/selector.tflite"])
    with pytest.raises(InputError, match=r"built with another selector \(\[selector\] or \[bank\]\)"):
        build_package("other", 1, {"model": "deployed.tflite", "f_max": 4000}, compatible_with=tmp_path / "deployed")


def test_each_published_filter_matches_float_on_the_measured_duct(data, tmp_path):
    (tmp_path / "anc.toml").write_text(f"""
        board = "stm32f4-discovery"
        sample_rate = 16000
        bank = {{ file = '{data}/banks/gfanc_duct.mat', negate = true }}
        [paths]
        primary = '{data}/paths/duct/Pz1.mat'
        secondary = '{data}/paths/duct/Sz.mat'
        feedback = "none"
        sample_rate = 16000
        includes_board = true
        gain = 0.01""")
    rig, problem, controller = design_project(tmp_path / "anc.toml")
    assert controller.notes["warnings"] == []
    firmware = Firmware(generate_controller(specify(rig, problem, controller)))
    for index, taps in enumerate(io.loadmat(data / "banks/gfanc_duct.mat")["Wc_v"], 1):
        reference, session = generate_band((532 * index - 452, 532 * index - 42), 6), firmware.boot()
        session.set_filter(index)
        run = session.simulate(rig.nominal, reference)
        output = signal.oaconvolve(reference, np.convolve(taps, rig.nominal.secondary[0, 0]))[: len(reference)]
        disturbance, start = run.disturbance[0], SAMPLE_RATE // 4
        expected_db = compute_nmse_db((disturbance - output)[start:], disturbance[start:])
        assert run.compute_nmse_db(0.25) == pytest.approx(expected_db, abs=0.05)


def test_learn_adds_a_filter_after_the_users(tmp_path):
    np.save(tmp_path / "W.npy", 0.01 * BAND_FILTERS)
    tables = {"timing": {"extra_delay_us": 4000, "allow_prediction": True}, "controller": {"kind": "sfanc"}}
    source = build(write_project(tmp_path, bank={"file": "W.npy"}, **tables), tmp_path / "source")
    soundfile.write(tmp_path / "band.wav", generate_band((500, 600), 12), SAMPLE_RATE)
    learnt = learn(tmp_path / "source", [tmp_path / "band.wav"], tmp_path / "learnt", most_new_filters=1)
    assert np.array_equal(restore_bank(learnt)[0][:4], restore_bank(source)[0])
    plant, reference = load_rig(tmp_path / "anc.toml").nominal, generate_band((510, 590), 3)
    before, after = (Firmware(package.sources).run(plant, reference) for package in (source, learnt))
    assert after.active_filter[-1] == 4
    assert after.compute_nmse_db(2) < before.compute_nmse_db(2) - 5
