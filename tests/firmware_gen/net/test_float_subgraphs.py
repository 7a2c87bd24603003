"""Float inputs and outputs, and float operators between DEQUANTIZE and QUANTIZE, against TFLite Micro."""

import re

import numpy as np
import pytest

from firmware_gen.errors import GenerateError
from firmware_gen.net import HostModel, compile_model, describe_model
from firmware_gen.net.float_subgraphs import FLOAT_FUNCTIONS
from tests.firmware_gen.net.graphs import (
    ModelBuilder,
    assert_matches_micro,
    dequantize_values,
    make_stimulus,
    run_micro,
)


def test_each_function_becomes_a_table():
    builder = ModelBuilder("int8")
    x = builder.add_input((256,), 2, zero_point=-128)
    real, like = builder.add_float_operator("DEQUANTIZE", x), builder.add_activation((1,), 7)
    results = [
        builder.add_operator(
            "QUANTIZE", [builder.add_float_operator(kind, real)], builder.add_activation((256,), like=like)
        )
        for kind in FLOAT_FUNCTIONS
    ]
    values = np.arange(-128, 128, dtype=np.int8).clip(-127)  # the logarithm of 0 has no integer
    assert_matches_micro(builder.write_tflite(builder.add_concatenation(results, 0)), values[None])


@pytest.mark.parametrize(("dtype", "same_scale"), [("int8", True), ("int8", False), ("int16", True)])
def test_values_are_moved_as_integers(dtype, same_scale):
    builder = ModelBuilder(dtype)
    x = builder.add_input((2, 40))
    halves = [builder.add_tensor((2, 20)) for _ in "ab"]
    builder.add_operator(
        "SPLIT", [builder.add_int32_constant(1), builder.add_float_operator("DEQUANTIZE", x)], halves, numSplits=2
    )
    y = builder.add_operator("QUANTIZE", halves[1:], builder.add_activation((2, 20), like=x if same_scale else None))
    assert_matches_micro(builder.write_tflite(y))


def test_float_arithmetic_is_rejected_by_name():
    builder = ModelBuilder("int8")
    real = builder.add_float_operator("DEQUANTIZE", builder.add_input((4,)))
    y = builder.add_operator("QUANTIZE", [builder.add_float_operator("MUL", real, real)], builder.add_activation((4,)))
    with pytest.raises(GenerateError, match=r"Operator 0 \(DEQUANTIZE\) feeds MUL in float"):
        compile_model(builder.write_tflite(y))


def add_float_input(builder, shape):
    builder.inputs.append(builder.add_tensor(shape))
    return builder.inputs[-1]


def assert_integer_core_matches_micro(tflite, state_count=0):
    host = HostModel(tflite)
    sequence = make_stimulus(host.input.shape, host.input.dtype, 50)
    expected = run_micro(tflite, dequantize_values(sequence, host.input), state_count)
    np.testing.assert_array_equal(dequantize_values(host.run(sequence), host.output), expected)


@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_float_input_and_output_become_the_integer_core(dtype):
    builder = ModelBuilder(dtype)
    x, order = add_float_input(builder, (6, 2)), builder.add_int32_constant([1, 0])
    transposed = builder.add_operator("TRANSPOSE", [x, order], builder.add_tensor((2, 6)))
    first = builder.add_operator("QUANTIZE", [transposed], builder.add_activation((2, 6)))
    last = builder.add_dense(first, 3)
    real = builder.add_float_operator("DEQUANTIZE", last)
    tflite = builder.write_tflite(builder.add_operator("TRANSPOSE", [real, order], builder.add_tensor((3, 2))))
    assert_integer_core_matches_micro(tflite)

    header = compile_model(tflite)["net.h"]
    assert f"const {dtype}_t *input, {dtype}_t *output" in header
    for macro, tensor in (("INPUT", first), ("OUTPUT", last)):
        assert np.float32(re.search(rf"NET_{macro}_SCALE (\S+)f", header)[1]) == np.float32(tensor.scale)
        assert f"NET_{macro}_ZERO_POINT ({tensor.zero_point})" in header
    (port,) = describe_model(tflite)["binding"]["inputs"]
    assert (port["name"], port["shape"], port["dtype"], port["file_dtype"]) == (x.name, [6, 2], dtype, "float32")


def test_float_state_is_rounded_as_if_it_were_fed_back_in_float():
    builder = ModelBuilder("int8")
    x, old = (
        builder.add_operator("QUANTIZE", [add_float_input(builder, (64,))], builder.add_activation((64,), span))
        for span in (2, 9)
    )
    total = builder.add_binary("ADD", x, old, 3.7)
    outputs = [builder.add_float_operator("DEQUANTIZE", y) for y in (builder.add_binary("SUB", x, old), total)]
    assert_integer_core_matches_micro(builder.write_tflite(*outputs), state_count=1)


@pytest.mark.parametrize(("function", "span"), [("SQRT", 2.1), ("SQRT", 1.3), (None, 9.7)])
def test_int16_values_are_within_one_step_of_float(function, span):
    builder = ModelBuilder("int16")
    real = builder.add_float_operator("DEQUANTIZE", builder.add_input((32768,), 4.3))
    real = builder.add_float_operator(function, real) if function else real
    tflite = builder.write_tflite(builder.add_operator("QUANTIZE", [real], builder.add_activation((32768,), span)))
    values = np.arange(32768, dtype=np.int16)[None]
    errors = HostModel(tflite).run(values).astype(int) - run_micro(tflite, values)
    assert np.abs(errors).max() <= 1
    assert np.count_nonzero(errors) < (0.01 if function else 0.3) * errors.size


def test_float_prelu_in_a_16x8_model():
    builder = ModelBuilder("int16")
    real = builder.add_float_operator("DEQUANTIZE", builder.add_input((1, 50, 4), 3))
    slopes = builder.add_tensor((1, 4), data=np.array([[0.25, -0.6, 0.013, 0]], np.float32))
    y = builder.add_operator(
        "QUANTIZE", [builder.add_float_operator("PRELU", real, slopes)], builder.add_activation(real.shape, 2.6)
    )
    tflite, sequence = builder.write_tflite(y), make_stimulus(real.shape, "int16", 24)
    np.testing.assert_allclose(HostModel(tflite).run(sequence).astype(int), run_micro(tflite, sequence), atol=1)


def test_float_input_with_two_scales_is_rejected():
    builder = ModelBuilder("int8")
    x = add_float_input(builder, (4,))
    parts = [builder.add_operator("QUANTIZE", [x], builder.add_activation((4,), span)) for span in (1, 8)]
    with pytest.raises(GenerateError, match=r"'t0' is float32\. .* must be converted with one scale"):
        compile_model(builder.write_tflite(builder.add_binary("ADD", *parts)))
