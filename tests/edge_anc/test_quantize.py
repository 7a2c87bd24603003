"""edge-anc quantize"""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import soundfile

from quantize.flatbuffer import read_model
from tests.edge_anc.cli.runner import run_cli
from tests.quantize.models import compute_snr_db, make_onnx_model, run_micro_in_float

DENSE = make_onnx_model((1, 32), "y = MatMul(x, w)", w=(32, 32))
EXAMPLES = np.random.default_rng(0).standard_normal((200, 32)).astype(np.float32)


def parse_model(text):
    return onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 18]> model {text}').SerializeToString()


INTEGRATOR = parse_model("""(float[n, 32] x, float[n, 32] total) => (float[n, 32] y, float[n, 32] sum)
    <float k = {0.9}> { decayed = Mul(total, k) sum = Add(decayed, x) y = Neg(sum) }""")
MIXER = parse_model("""(float[1, 32] mic, float[1, 32] far) => (float[1, 32] clean, float[1, 1] level)
    { clean = Sub(mic, far) level = ReduceL1(clean) }""")


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_quantize(model, calibration, *options):
    """`calibration` is an array, a dictionary of arrays, or a file name. A `model` of None is in model.onnx already."""
    if model is not None:
        Path("model.onnx").write_bytes(model)
    if isinstance(calibration, dict):
        np.savez("examples.npz", **calibration)
        calibration = "examples.npz"
    elif isinstance(calibration, np.ndarray):
        np.save("examples.npy", calibration)
        calibration = "examples.npy"
    return run_cli("quantize", "model.onnx", "--calibration", calibration, "--out", "model.tflite", *options)


def get_summary(model, calibration, *options):
    result = run_quantize(model, calibration, "--json", *options)
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def get_range(port):
    return [(limit - port["zero_point"]) * port["scale"] for limit in (-128, 127)]


@pytest.mark.parametrize("activations", ["int8", "int16"])
def test_the_reported_error_is_that_of_tflite_micro_on_new_inputs(activations, tmp_path):
    error = get_summary(DENSE, EXAMPLES, "--activations", activations)["error"]
    inputs = np.random.default_rng(1).standard_normal((100, 32))
    expected = inputs @ onnx.numpy_helper.to_array(onnx.load_from_string(DENSE).graph.initializer[0])
    actual = run_micro_in_float((tmp_path / "model.tflite").read_bytes(), inputs)
    assert error["outputs"][0]["snr_db"] == pytest.approx(compute_snr_db(expected, actual), abs=1)
    assert (error["example_count"], error["is_held_out"]) == (40, True)


def test_the_worst_layer_is_the_one_that_amplifies_rounding():
    model = make_onnx_model((1, 32), "a = Tanh(x) b = Mul(a, k) d = Div(b, k) y = Tanh(d)", k=[1.0] + [0.01] * 31)
    result = run_quantize(model, EXAMPLES)
    assert result.exit_code == 0
    assert "output 'y': SNR" in result.stdout
    assert result.stdout.split("Worst layers")[1].splitlines()[1].split()[:2] == ["Div", "'d'"]
    assert "below 20 dB. Try --activations int16" in result.stderr


def test_the_scales_cover_the_held_out_examples():
    for index in range(5):
        examples = EXAMPLES[:5].copy()
        examples[index] *= 10
        assert get_range(get_summary(DENSE, examples)["inputs"][0])[1] >= examples.max()


@pytest.mark.parametrize("shape", [(5, 60, 32), (5, 60, 1, 32), (60, 32), (60, 1, 32)])
def test_state_is_rolled_forward_and_exports_without_options(shape):
    (state,) = get_summary(INTEGRATOR, np.ones(shape))["states"]
    assert get_range(state["input"])[1] == pytest.approx(10, rel=0.2)
    assert "state   'total' int8 [1, 32], from 'next_total'" in run_cli("export", "model.tflite", "--out", "c").stdout


def test_several_signals_export_with_the_printed_options():
    result = run_quantize(MIXER, {"far": EXAMPLES, "mic": EXAMPLES[::-1]})
    options = shlex.split(result.stdout.split("export it with: ")[1].splitlines()[0])
    assert options == ["--input", "mic", "--input", "far", "--output", "clean", "--output", "level"]
    assert run_cli("export", "model.tflite", "--out", "c", *options).exit_code == 0


@pytest.mark.parametrize(
    ("options", "axes", "statement"),
    [((), (0, 1, 2, 3), "keep ONNX's axis order, NCHW"), (("--channels-last",), (0, 2, 3, 1), "are NHWC")],
)
def test_axis_order_is_as_printed(options, axes, statement, tmp_path):
    model = make_onnx_model((1, 2, 4, 3), "y = Mul(x, k)", k=[1.0, -1.0, 0.5])
    examples = EXAMPLES[:, :24].reshape(-1, 2, 4, 3)
    assert get_summary(model, examples, *options)["channels_last"] == bool(options)
    assert statement in run_quantize(model, examples, *options).stdout
    assert statement in run_cli("export", "model.onnx", "--calibration", "examples.npy", "--out", "c", *options).stdout
    tflite = (tmp_path / "model.tflite").read_bytes()
    assert (
        read_model(tflite).inputs[0].shape == read_model(tflite).outputs[0].shape == examples[:1].transpose(axes).shape
    )
    actual = run_micro_in_float(tflite, examples.transpose(axes))
    assert compute_snr_db((examples * [1, -1, 0.5]).transpose(axes), actual) > 30


def test_batches_of_examples_equal_a_list_of_them():
    assert get_summary(DENSE, EXAMPLES.reshape(20, 10, 32)) == get_summary(DENSE, EXAMPLES)


def test_an_open_length_is_that_of_the_examples():
    model = parse_model("(float[n, 1, length] x) => (float[n, 1, length] y) { y = Tanh(x) }")
    assert get_summary(model, EXAMPLES)["inputs"][0]["shape"] == [1, 1, 32]


@pytest.mark.parametrize(("model", "peak"), [(DENSE, None), (INTEGRATOR, 5.0)])
def test_recordings_are_cut_into_consecutive_frames(model, peak):
    soundfile.write("tone.wav", 0.5 * np.sin(2 * np.pi * np.arange(32_000) / 32), 16_000)
    summary = get_summary(model, "tone.wav")
    assert get_range(summary["inputs"][0]) == pytest.approx([-0.5, 0.5], rel=0.05)
    if peak:  # the tone's period is one frame, so the integrator's gain is 10
        assert get_range(summary["outputs"][0])[1] == pytest.approx(peak, rel=0.05)


def test_each_channel_of_a_recording_is_a_row_of_the_input():
    soundfile.write("stereo.wav", np.tile([0.5, -0.25], (8000, 1)), 16_000)
    second_row = make_onnx_model((1, 2, 32), "a = Gather<axis=1>(x, i) y = Neg(a)", i=1)
    assert get_range(get_summary(second_row, "stereo.wav")["outputs"][0]) == pytest.approx([0, 0.25], abs=0.03)
    result = run_quantize(make_onnx_model((1, 4, 8), "y = Relu(x)"), "stereo.wav")
    assert (result.exit_code, "has 2 channel(s), and the model's input has 4 rows" in result.stderr) == (2, True)


def test_recordings_of_different_rates_need_the_model_rate():
    for rate in (8000, 16_000):
        soundfile.write(f"{rate}.wav", np.sin(np.arange(rate)) / 2, rate)
    assert "Give the model's rate with --sample-rate" in run_quantize(DENSE, ".").stderr
    assert get_summary(DENSE, ".", "--sample-rate", 8000)["error"]["example_count"] == 2 * 8000 // 32 // 5


def test_external_weights(tmp_path):
    onnx.save(onnx.load_from_string(DENSE), "model.onnx", save_as_external_data=True, location="model.onnx.data")
    get_summary(None, EXAMPLES)
    tflite, weights = (tmp_path / "model.tflite").read_bytes(), tmp_path / "model.onnx.data"
    for damage_file in (lambda: weights.write_bytes(bytes(100)), weights.unlink):
        damage_file()
        result = run_quantize(None, EXAMPLES)
        assert (result.exit_code, "external weights cannot be read" in result.stderr) == (2, True)
        assert (tmp_path / "model.tflite").read_bytes() == tflite
    get_summary(DENSE, EXAMPLES)
    assert (tmp_path / "model.tflite").read_bytes() == tflite


@pytest.mark.parametrize(
    ("model", "calibration", "options", "message"),
    [
        (b"PK\x03\x04", EXAMPLES, (), "model.onnx: This is not a valid ONNX model"),
        (None, EXAMPLES, (), "model.onnx: No such file"),
        (DENSE, "absent.npy", (), "absent.npy: No such file"),
        (DENSE, "model.onnx", (), "cannot be read as sound"),
        (DENSE, EXAMPLES[:, :5], (), "has shape [200, 5]. Expected [examples, 32]."),
        (DENSE, EXAMPLES * 1j, (), "is complex64; expected real numbers"),
        (DENSE, np.array([{}]), (), "is not a NumPy file of numeric arrays"),
        (DENSE, {"a": EXAMPLES, "b": EXAMPLES}, (), "has the arrays a, b, and the model has the inputs x"),
        (DENSE, EXAMPLES, ("--sample-rate", 8000), "--sample-rate is for recordings"),
        (DENSE, EXAMPLES, ("--out", "model.onnx"), "--out is model.onnx; expected the name of a .tflite file."),
        (DENSE, EXAMPLES, ("--input", "z"), "no input is named 'z'"),
        (MIXER, EXAMPLES, (), "no array for the input 'far'"),
        (MIXER, {"mic": EXAMPLES, "far": EXAMPLES[:9]}, (), "'mic' 200 x 1, 'far' 9 x 1"),
        (make_onnx_model((2, 4, 8), "y = Relu(x)"), "tone.wav", (), "recordings give only [channels, samples]"),
        (parse_model("(int64[1] x) => (int64[1] y) { y = Neg(x) }"), EXAMPLES, (), "Input 'x' is int64"),
    ],
    ids=range(15),
)
def test_bad_input(model, calibration, options, message, tmp_path):
    result = run_quantize(model, calibration, *options)
    assert result.exit_code == 2
    assert message in result.stderr
    assert not (tmp_path / "model.tflite").exists()


def test_torch_is_not_imported():
    subprocess.run(
        [sys.executable, "-c", "import sys, edge_anc.quantize; assert 'torch' not in sys.modules"], check=True
    )
