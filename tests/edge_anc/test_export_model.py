"""`edge-anc export` of a model: its binding, and its timing on a board."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

import boards
from edge_anc.export import export_model
from edge_anc.package.storage import read_package
from firmware_gen.net import HostModel, compile_model
from tests.edge_anc.cli.runner import run_cli
from tests.firmware_gen.net.graphs import ModelBuilder, dequantize_values
from tests.firmware_gen.net.test_binding import KERAS_INPUTS, KERAS_OUTPUTS, KERAS_STATES, add_signature, make_cell
from tests.quantize.models import make_onnx_model

STATE_OPTIONS = ("--state", "state_h=output_1", "--state", "state_c=output_2")


@pytest.fixture
def model(tmp_path):
    path = tmp_path / "step.tflite"
    path.write_bytes(add_signature(make_cell(), KERAS_INPUTS, KERAS_OUTPUTS))
    return path


def test_binding_is_printed_and_equals_that_of_the_python_call(model, tmp_path):
    result = run_cli(
        "export", model, "--out", tmp_path / "cli", "--input", "audio", "--output", "output_0", *STATE_OPTIONS
    )
    assert result.stdout.splitlines()[1:] == [
        "Bound by options:",
        "  input   'audio' int8 [1, 4]",
        "  output  'output_0' int8 [1, 4]",
        "  state   'state_c' int8 [1, 4], from 'output_2'",
        "  state   'state_h' int8 [1, 4], from 'output_1'",
    ]
    package = export_model(model, tmp_path / "python", inputs=["audio"], outputs=["output_0"], states=KERAS_STATES)
    assert package.sources == read_package(tmp_path / "cli").sources


def test_json_has_the_names_and_interpreter_indices(model, tmp_path):
    result = run_cli("export", model, "--out", tmp_path / "out", "--json", *STATE_OPTIONS)
    binding = json.loads(result.stdout)["model"]["binding"]
    assert [(port["name"], port["index"]) for port in binding["inputs"]] == [("audio", 2)]
    assert [(state["input"]["index"], state["output"]["name"]) for state in binding["states"]] == [
        (0, "output_2"),
        (1, "output_1"),
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "Name each signal with --input NAME or --output NAME, and each state with --state INPUT=OUTPUT"),
        (["--state", "state_h"], "--state is 'state_h'; expected INPUT=OUTPUT"),
        ([*STATE_OPTIONS, "--state", "state_h=output_0"], "names the input 'state_h' more than once"),
        (["--input", "mic"], "no input is named 'mic'.\n  Inputs:  'audio' [1, 4], 'state_c' [1, 4], 'state_h' [1, 4]"),
    ],
)
def test_unresolved_binding_writes_nothing(model, tmp_path, options, message):
    result = run_cli("export", model, "--out", tmp_path / "out", *options)
    assert result.exit_code == 2
    assert message in result.stderr
    assert not (tmp_path / "out").exists()


def test_binding_options_need_a_tflite(tmp_path):
    result = run_cli("export", tmp_path / "taps.npy", "--out", tmp_path / "out", "--output", "y")
    assert result.exit_code == 2
    assert "name tensors of a .tflite" in result.stderr


def test_board_without_an_output_directory_is_only_timed(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = run_cli("export", model, "--board", "nucleo-g474re", "--json", *STATE_OPTIONS)
    timing = json.loads(result.stdout)["timing"]
    assert (result.exit_code, timing["verdict"], timing["board"]) == (0, "pass", "nucleo-g474re")
    assert timing["worst_ms"] == pytest.approx(timing["worst_cycles"] / 170e3, abs=1e-6)
    assert list(tmp_path.iterdir()) == [model]


def test_model_that_does_not_fit_is_written_and_fails(tmp_path):
    builder = ModelBuilder("int8")
    model = tmp_path / "large.tflite"
    model.write_bytes(builder.write_tflite(builder.add_unary("TANH", builder.add_input((200_000,)))))
    result = run_cli("export", model, "--out", tmp_path / "out", "--board", "stm32f4-discovery")
    assert result.exit_code == 1
    assert "FAIL: stm32f4-discovery, cortex-m4 at 168 MHz" in result.stdout
    assert re.search(r"does not fit stm32f4-discovery: it needs 60\d,\d+ bytes of sram, which has 1", result.stdout)
    assert read_package(tmp_path / "out").manifest["timing"]["worst_cycles"] is None


def test_core_without_a_model_is_not_checked(model, tmp_path):
    board = tmp_path / "board.toml"
    board.write_text(
        Path(boards.__file__).with_name("pico2.toml").read_text().replace('"cortex-m33"', '"cortex-m0plus"')
    )
    result = run_cli("export", model, "--out", tmp_path / "out", "--board", board, *STATE_OPTIONS)
    package = read_package(tmp_path / "out")
    timing = package.manifest["timing"]
    assert (result.exit_code, timing["verdict"], timing["worst_cycles"]) == (0, "not checked", None)
    assert "cycles and stack depth are not checked" in result.stdout
    assert "net.c" in package.sources


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("step.tflite", [], "--out is missing"),
        ("step.tflite", ["--board", "nucleo"], "There is no board named 'nucleo'"),
        ("step.tflite", ["--out", "out", "--cc", "gcc"], "Give --board, or omit --cc"),
        ("step.tflite", ["--out", "out", "--calibration", "x.npy"], "are for ONNX, and step.tflite is not"),
        ("net.pt", ["--out", "out"], "Save it as .onnx with torch.onnx.export"),
        ("taps.npy", ["--out", "out", "--board", "pico2"], "--board and --cc time a model"),
    ],
)
def test_invalid_combination_of_options(model, monkeypatch, source, options, message):
    monkeypatch.chdir(model.parent)
    result = run_cli("export", source, *options)
    assert result.exit_code == 2
    assert message in result.stderr


@pytest.fixture
def onnx_file(tmp_path):
    (tmp_path / "model.onnx").write_bytes(make_onnx_model((1, 8), "y = Tanh(x)"))
    np.save(tmp_path / "examples.npy", np.random.default_rng(0).uniform(-2, 2, (50, 8)).astype(np.float32))
    return tmp_path / "model.onnx"


def test_onnx_model_is_quantised_and_compiled(onnx_file, tmp_path):
    options = ("--calibration", tmp_path / "examples.npy", "--activations", "int16")
    result = run_cli("export", onnx_file, "--out", tmp_path / "out", *options)
    package = read_package(tmp_path / "out")
    (output,) = package.manifest["error"]["outputs"]
    assert f"SNR {output['snr_db']:.1f} dB" in result.stdout
    tflite = package.files["models/net.tflite"]
    assert package.sources["net.c"] == compile_model(tflite)["net.c"]
    host = HostModel(tflite)
    integers = np.arange(-16000, 16000, 4000, dtype=np.int16)[None]
    actual = dequantize_values(host.invoke(integers), host.output)
    np.testing.assert_allclose(actual, np.tanh(dequantize_values(integers, host.input)), atol=5e-4)


def test_onnx_model_without_calibration_is_rejected(onnx_file, tmp_path):
    result = run_cli("export", onnx_file, "--out", tmp_path / "out")
    assert result.exit_code == 2
    assert "needs calibration data. Give --calibration" in result.stderr
    assert not (tmp_path / "out").exists()
