"""The int16 states and LogSoftmax of an int8 model whose SNR would be low, in TFLite Micro against ONNX in float."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

from edge_anc.quantize import quantize_onnx_file
from firmware_gen.net import HostModel, describe_model
from quantize.conversion import convert_model
from quantize.onnx_file import read_onnx
from tests.firmware_gen.net.graphs import run_micro_with_roles
from tests.quantize.models import compute_snr_db, dequantize_values, make_onnx_model, quantize_values

UNIT_COUNT, STEP_COUNT = 8, 150
STATE = f"float[1, 1, {UNIT_COUNT}]"


def make_lstm_step(forget_bias, returns_only_states=False):
    """One step whose cell grows to about 1 + exp(`forget_bias`) times its mean update."""
    outputs = f"{'' if returns_only_states else f'{STATE} y,'} {STATE} h_out, {STATE} c_out"
    model = onnx.parser.parse_model(f"""<ir_version: 9, opset_import: ["": 18]>
        model ({STATE} x, {STATE} h, {STATE} c) => ({outputs})
        {{ steps, h_out, c_out = LSTM<hidden_size={UNIT_COUNT}>(x, w, r, b, , h, c) y = Neg(h_out) }}""")
    rng = np.random.default_rng(0)
    input_weights, weights = rng.normal(0, 0.15, (2, 1, 4 * UNIT_COUNT, UNIT_COUNT))
    bias = np.zeros((1, 8 * UNIT_COUNT))
    bias[0, 2 * UNIT_COUNT : 3 * UNIT_COUNT] = forget_bias
    bias[0, 3 * UNIT_COUNT] = 2  # the first unit's cell sets the range
    for name, values in {"w": input_weights, "r": weights, "b": bias}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(values.astype(np.float32), name))
    return model


def quantize_step(model, directory, **states):
    onnx.save(model, directory / "step.onnx")
    signals = np.random.default_rng(1).standard_normal((5, STEP_COUNT, UNIT_COUNT))
    return quantize_onnx_file(directory / "step.onnx", {"x": signals, **states})


def measure_streaming_snr_db(model, result):
    signals = np.random.default_rng(2).standard_normal((STEP_COUNT, 1, 1, UNIT_COUNT), np.float32)
    reference, expected = ReferenceEvaluator(model), []
    h = c = np.zeros((1, 1, UNIT_COUNT), np.float32)
    for x in signals:
        outputs = reference.run(None, {"x": x, "h": h, "c": c})
        expected.append(outputs[0])
        h, c = outputs[-2:]
    integers = quantize_values(result.model.inputs[0], signals)
    (actual,) = run_micro_with_roles(result.tflite, {0: integers}, [0], {1: 1, 2: 2})
    np.testing.assert_array_equal(HostModel(result.tflite).run(integers), actual)
    return compute_snr_db(expected, dequantize_values(result.model.outputs[0], actual))


def get_dtypes(tensors):
    return [tensor.dtype for tensor in tensors]


@pytest.mark.parametrize("returns_only_states", [False, True])
def test_an_lstm_with_a_long_memory_has_int16_states(returns_only_states, tmp_path):
    model = make_lstm_step(4.0, returns_only_states)
    result = quantize_step(model, tmp_path)
    assert measure_streaming_snr_db(model, result) > 25
    assert get_dtypes(result.model.inputs) == get_dtypes(result.model.outputs) == ["int8", "int16", "int16"]
    products = [operator for operator in result.model.operators if operator.kind == "FULLY_CONNECTED"]
    assert get_dtypes(operator.output for operator in products) == ["int8", "int8"]


def test_an_lstm_with_a_short_memory_stays_in_int8(tmp_path):
    assert "int16" not in get_dtypes(quantize_step(make_lstm_step(0.0), tmp_path).model.tensors)


@pytest.mark.parametrize(
    "state",
    [np.zeros((1, 1, UNIT_COUNT)), np.random.default_rng(3).normal(0, 0.1, (5, STEP_COUNT, UNIT_COUNT))],
    ids=["initial", "too small"],
)
def test_state_is_carried_even_if_the_calibration_data_has_it(state, tmp_path):
    model = make_lstm_step(2.0)
    result = quantize_step(model, tmp_path, h=state, c=state)
    snr_db = measure_streaming_snr_db(model, result)
    assert snr_db > 25
    assert result.report.min_snr_db == pytest.approx(snr_db, abs=3)


def test_the_scales_cover_the_states_in_the_calibration_data(tmp_path):
    cell = quantize_step(make_lstm_step(0.0), tmp_path, c=np.full((5, STEP_COUNT, UNIT_COUNT), 50)).model.inputs[2]
    assert dequantize_values(cell, np.array(cell.limits))[1] >= 50


@pytest.mark.parametrize(("gain", "has_int8_kernel"), [(1.0, True), (12.0, False)])
def test_log_softmax_of_large_scores_does_not_saturate(gain, has_int8_kernel):
    model = make_onnx_model((1, 10), "y = LogSoftmax(x)")
    examples, scores = np.split(np.random.default_rng(0).normal(0, gain, (240, 1, 10)), [200])
    conversion = convert_model(read_onnx(model), examples)
    integers = quantize_values(conversion.model.inputs[0], scores)
    (actual,) = run_micro_with_roles(conversion.tflite, {0: integers}, [0], {})
    expected = scores - np.log(np.exp(scores).sum(-1, keepdims=True))
    assert actual.dtype == np.int8
    assert compute_snr_db(expected, dequantize_values(conversion.model.outputs[0], actual)) > 30
    assert ("LOG_SOFTMAX" in describe_model(conversion.tflite)["operators"]) == has_int8_kernel
