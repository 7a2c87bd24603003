"""A user's classifier, from its file to the selector's choices. Each filter takes 15 dB off its band."""

from dataclasses import replace

import numpy as np
import pytest
import soundfile

from edge_anc.acoustics import noise
from edge_anc.build import design_controller
from edge_anc.controllers.design_problem import make_filter_problem
from edge_anc.errors import InputError
from edge_anc.rig import load_rig
from firmware_gen.net import describe_model
from firmware_gen.selector.front_end import FrontEnd
from firmware_gen.selector.spec import SelectorSpec
from tests.classifiers import write_linear_classifier
from tests.rigs import SAMPLE_RATE, write_project

# One in each of three mel bands, whose peaks are at 614, 1,768 and 3,934 Hz.
BANDS_HZ = [(500, 700), (1600, 1900), (3800, 4100)]
MINIMAL = {"model": "model.onnx", "input": "log_mel"}
LOG_MEL = MINIMAL | {"library": "torchaudio", "n_fft": 96, "hop_length": 200, "n_mels": 3, "normalize": "max"}
SHAPE = (1, 1, 3, 40)
MEAN_OF_EACH_BAND = np.kron(np.eye(3), np.ones(40) / 40)


def load_classifier_rig(directory, selector, weights=MEAN_OF_EACH_BAND, shape=SHAPE, **tables):
    write_linear_classifier(directory / "model.onnx", shape, weights, has_external_weights=True)
    return load_rig(write_project(directory, selector=selector, controller={"kind": "sfanc"}, **tables))


def make_selector(classifier, filter_bands_hz=BANDS_HZ):
    edges_hz = FrontEnd(SAMPLE_RATE).band_edges_hz
    inside = [(edges_hz[1:] > low - 50) & (edges_hz[:-1] < high + 50) for low, high in filter_bands_hz]
    residuals = np.vstack([np.ones(len(edges_hz) - 1), np.where(inside, 0.03, 10.0)])
    return SelectorSpec(SAMPLE_RATE, classifier.tflite, residuals, None, classifier.input, classifier.top_k)


def generate_bands(seconds):
    rng = np.random.default_rng(0)
    return np.concatenate(
        [1000 * noise.generate_band(rng, seconds * SAMPLE_RATE, SAMPLE_RATE, *band) for band in BANDS_HZ]
    )


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    return load_classifier_rig(tmp_path_factory.mktemp("classifier"), LOG_MEL)


def test_output_k_selects_filter_k_plus_1_within_the_reaction_time(rig):
    selector = make_selector(rig.classifier)
    trace = selector.run_on_host(generate_bands(4))
    reaction_samples = selector.background_tasks[0].reaction_samples
    assert [set(row[reaction_samples:]) for row in trace.filters.reshape(3, -1)] == [{1}, {2}, {3}]
    assert trace.is_inferring.reshape(3, -1)[:, 2 * SAMPLE_RATE :].mean() < 0.2
    assert np.array_equal(selector.run_on_host(generate_bands(4), forces_worst_case=True).filters, trace.filters)


def test_the_check_rejects_a_wrong_choice_and_only_top_k_are_candidates(rig):
    selector = make_selector(rig.classifier, BANDS_HZ[1:] + BANDS_HZ[:1])
    assert not selector.select_filters(generate_bands(2)).reshape(3, -1)[:, 3 * SAMPLE_RATE // 2 :].any()
    assert replace(selector, top_k=3).select_filters(generate_bands(2)).reshape(3, -1)[:, -1].tolist() == [3, 1, 2]


def test_an_inference_can_span_several_blocks(rig, monkeypatch):
    monkeypatch.setattr("firmware_gen.selector.spec.estimate_inference_cycles", lambda *_: 30e6)
    selector = make_selector(rig.classifier)
    assert selector.inference_block_count == 3
    plain, forced = (selector.run_on_host(generate_bands(4), forces_worst_case=flag).filters for flag in (False, True))
    assert [set(row[selector.background_tasks[0].reaction_samples :]) for row in plain.reshape(3, -1)] == [
        {1},
        {2},
        {3},
    ]
    assert np.array_equal(plain, forced)


def test_the_external_weights_are_inputs_of_the_build(rig):
    assert {"model.onnx", "model.onnx.data"} <= rig.input_hashes.keys()
    assert rig.classifier.metrics["calibration"] == "generated noise"
    assert rig.classifier.warnings == ()


def test_a_tflite_file_is_used_as_it_is_and_other_settings_are_reported(rig, tmp_path):
    (tmp_path / "model.tflite").write_bytes(rig.classifier.tflite)
    settings = LOG_MEL | {"model": "model.tflite", "normalize": "none", "scale": 32768}
    classifier = load_classifier_rig(tmp_path, settings).classifier
    assert classifier.tflite == rig.classifier.tflite
    assert "its range does not suit these features" in classifier.warnings[0]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (
            {"n_fft": 96},
            'assumes hop_length = 48, mel_scale = "htk", norm = "none", log = "db", n_mels = 3, sample_rate',
        ),
        ({"library": "librosa", "n_mels": 3}, "assumes sample_rate = 16000."),
        ({"library": "librosa", "n_mels": 3, "sample_rate": 22050}, "up to 11,025 Hz, and the reference has nothing"),
    ],
)
def test_features_that_may_differ_from_training_are_reported(rig, tmp_path, keys, message):
    (tmp_path / "model.tflite").write_bytes(rig.classifier.tflite)
    assert message in load_classifier_rig(tmp_path, MINIMAL | {"model": "model.tflite"} | keys).classifier.warnings[0]


def test_calibration_comes_from_arrays_or_recordings(rig, tmp_path):
    np.save(tmp_path / "inputs.npy", np.random.default_rng(0).uniform(-127.5, 0, (50, *SHAPE[1:])))
    soundfile.write(tmp_path / "noise.wav", generate_bands(1) / 32768, SAMPLE_RATE)
    from_arrays = load_classifier_rig(tmp_path, LOG_MEL | {"calibration": "inputs.npy"})
    assert "inputs.npy" in from_arrays.input_hashes
    # The arrays span 255 steps of 0.5, and the quantiser adds a margin, which is 10% for this many values.
    assert describe_model(from_arrays.classifier.tflite)["input"]["scale"] == pytest.approx(0.55, rel=0.01)
    named = load_classifier_rig(tmp_path, LOG_MEL | {"calibration": "noise.wav"}).classifier
    inherited = load_classifier_rig(tmp_path, LOG_MEL, noise={"recordings": "noise.wav"}).classifier
    assert named.tflite == inherited.tflite != rig.classifier.tflite


def test_the_output_count_must_match_the_bank(rig):
    with pytest.raises(InputError, match=r"3 outputs, but with no \[bank\] there are 14 filters"):
        design_controller(rig, make_filter_problem(rig, 256))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"model": "model.pt"}, "expected an .onnx or .tflite file"),
        ({"model": "missing.onnx"}, "does not exist"),
        ({"model": "damaged.onnx"}, "not a valid ONNX model"),
        ({"model": "damaged.tflite"}, r"\[selector\] .*damaged.tflite"),
        ({"model": "damaged.tflite", "calibration": "P.npy"}, "already quantised"),
        ({"n_mels": 64}, "n_mels is 64; expected 3"),
        ({"n_mel": 3}, "Did you mean n_mels"),
    ],
)
def test_bad_input_is_rejected(tmp_path, keys, message):
    for name in ("damaged.onnx", "damaged.tflite"):
        (tmp_path / name).write_bytes(b"\xff" * 100)
    with pytest.raises(InputError, match=message):
        load_classifier_rig(tmp_path, LOG_MEL | keys)
