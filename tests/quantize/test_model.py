import re

import numpy as np
import onnx
import pytest

from quantize import QuantizeError, quantize_model
from quantize.flatbuffer import read_model
from quantize.scales import make_symmetric_range
from tests.quantize.models import compute_snr_db, make_onnx_model, run_micro_in_float

DENSE = make_onnx_model((1, 8), "y = MatMul(x, w)", w=(8, 8))
UNCONVERTIBLE = (
    '<ir_version: 3, opset_import: ["": 1]> m (float[1, 8] x) => (float[1, 8] y) { y = Pad<paddings=[0,0,0,0]>(x) }'
)
EXAMPLES = np.random.default_rng(0).normal(0, 1, (32, 8))


def make_integrator(state_shape="1, 8"):
    return onnx.parser.parse_model(f"""
        <ir_version: 9, opset_import: ["": 18]>
        model (float[1, 8] x, float[{state_shape}] total) => (float[1, 8] y, float[1, 8] next) <float k = {{0.9}}> {{
            kept = Mul(total, k) next = Add(kept, x) y = Identity(next)
        }}""").SerializeToString()


@pytest.mark.parametrize("activations", ["int8", "int16"])
def test_calibration_carries_the_state_and_shares_its_scale(activations):
    tflite = quantize_model(make_integrator(), np.ones((1, 40, 8)), activations)
    state_input, state_output = read_model(tflite).inputs[1], read_model(tflite).outputs[1]
    assert (state_input.scale, state_input.zero_point) == (state_output.scale, state_output.zero_point)
    expected = np.repeat(10 * (1 - 0.9 ** np.arange(1, 41)), 8)
    assert compute_snr_db(expected, run_micro_in_float(tflite, np.ones((40, 8)))) > 28


@pytest.mark.parametrize(("activations", "step"), [("int8", 2**-5), ("int16", 2**-13)])
def test_given_ranges_need_no_calibration(activations, step):
    ranges = dict.fromkeys("xy", make_symmetric_range(4, activations))
    model = read_model(quantize_model(DENSE, None, activations, ranges))
    assert [(tensor.scale, tensor.zero_point) for tensor in (*model.inputs, *model.outputs)] == [(step, 0)] * 2


def test_an_old_operator_set_keeps_its_meaning():
    """Before operator set 13, Softmax normalises over all axes from `axis` together."""
    examples = EXAMPLES.reshape(32, 2, 4)
    expected = np.exp(EXAMPLES) / np.exp(EXAMPLES).sum(axis=1, keepdims=True)
    tflite = quantize_model(make_onnx_model((1, 2, 4), "y = Softmax<axis=1>(x)", opset=11), examples)
    assert compute_snr_db(expected, run_micro_in_float(tflite, examples)) > 28


def test_the_same_input_gives_the_same_bytes_and_weights_are_aligned():
    tflite = quantize_model(DENSE, EXAMPLES)
    assert tflite == quantize_model(DENSE, EXAMPLES)
    assert tflite.index(read_model(tflite).operators[0].inputs[1].data.tobytes()) % 16 == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((b"", EXAMPLES), "This is not a valid ONNX model"),
        ((DENSE[:-9], EXAMPLES), "This is not a valid ONNX model"),
        (
            (onnx.parser.parse_model(UNCONVERTIBLE).SerializeToString(), EXAMPLES),
            "operator set 1. Export it with 13 or later.",
        ),
        ((make_integrator("1, 1"), EXAMPLES[None]), "inputs of shapes [[1, 1]] and outputs of shapes [[1, 8]]"),
        ((make_integrator(), EXAMPLES), "has shape [32, 8]. Expected [sequences, steps, 8]."),
        ((DENSE, EXAMPLES[:0]), "has shape [0, 8]. Expected [examples, 8]."),
        ((DENSE, EXAMPLES * np.nan), "contains NaN or infinity"),
        ((DENSE, EXAMPLES * 0), "is all zeros"),
        ((DENSE, None), "Tensor 'x' has no range."),
        ((DENSE, EXAMPLES, "int4"), "activations is 'int4'. Choose 'int8' or 'int16'."),
        ((DENSE, EXAMPLES, "int8", {"z": (0, 1)}), "'z', which is not in the model. Inputs and outputs: x, y."),
        ((DENSE, EXAMPLES, "int8", {"x": (1, 0)}), "The range of 'x' is (1, 0)."),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(QuantizeError, match=re.escape(message)):
        quantize_model(*arguments)
