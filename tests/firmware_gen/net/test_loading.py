"""Files and models that must be rejected, and the error message for each."""

import contextlib

import numpy as np
import pytest

from firmware_gen.errors import GenerateError
from firmware_gen.net import HostModel, compile_model, describe_model, micro_sources, read_model_file
from quantize.flatbuffer import MAX_MODEL_BYTES
from quantize.onnx_file import MAX_WEIGHT_COUNT
from tests.firmware_gen.net.graphs import ModelBuilder
from tests.firmware_gen.net.test_compiler import make_every_kernel_model


def add_unknown_operators(builder):
    return [builder.add_unary("SIGN", builder.add_unary("CUMSUM", builder.add_input((4,))))]


def add_unknown_operator_in_float(builder):
    builder.inputs.append(builder.add_tensor((4,)))
    return [builder.add_operator("SIGN", builder.inputs, builder.add_tensor((4,)))]


def add_float_input(builder):
    builder.inputs.append(builder.add_tensor((4,)))
    return [
        builder.add_operator(
            "QUANTIZE", [builder.add_float_operator("EXP", *builder.inputs)], builder.add_activation((4,))
        )
    ]


def add_float_output(builder):
    return [builder.add_float_operator("TANH", builder.add_float_operator("DEQUANTIZE", builder.add_input((4,))))]


def add_uint8_arithmetic(builder):
    return [builder.add_unary("RELU", builder.add_input((4,), dtype="uint8", zero_point=128), zero_point=0)]


def add_oversized_tile(builder):
    return [builder.add_movement("TILE", builder.add_input((4, 1)), (4, 1), [1, 2**30])]


def add_two_outputs(builder):
    x = builder.add_input((4,))
    return [builder.add_unary("TANH", x), builder.add_unary("RELU", x)]


def add_states_out_of_order(builder):
    x, old = builder.add_input((1, 4)), builder.add_input((1, 3))
    return [builder.add_dense(old, 3), builder.add_dense(x, 5)]


def add_rescaling_concatenation(builder):
    x = builder.add_input((4,))
    return [builder.add_concatenation([x, builder.add_unary("TANH", x)], 0)]


def add_wrong_output_shape(builder):
    return [builder.add_operator("RELU", [builder.add_input((4,))], builder.add_activation((40,)))]


def add_operator_with_two_outputs(builder):
    return builder.add_operator(
        "RELU", [builder.add_input((4,))], [builder.add_activation((4,)), builder.add_activation((4,))]
    )[:1]


def add_oversized_tensor(builder):
    return [builder.add_unary("RELU", builder.add_input((4097, 4096)))]


def add_too_many_operators(builder):
    y = builder.add_input((1,))
    for _ in range(20_001):
        y = builder.add_operator("RELU", [y], builder.add_tensor((1,), "int8", (1.0,)))
    return [y]


@pytest.mark.parametrize(
    ("add_operators", "message"),
    [
        (add_unknown_operators, "uses CUMSUM, SIGN, which cannot be compiled. The supported operators are ABS, ADD"),
        (add_unknown_operator_in_float, "uses SIGN, which cannot be compiled. Its input is float. Quantise"),
        (add_float_input, "'t0' is float32. Quantise the whole model"),
        (add_float_output, r"Operator 0 \(DEQUANTIZE\) feeds TANH in float"),
        (add_uint8_arithmetic, r"Operator 0 \(RELU\) computes on 't0', which is uint8 .* next to a QUANTIZE"),
        (add_oversized_tile, r"Operator 0 \(TILE\) has a result of 4,294,967,296 elements; the limit is 16,777,216"),
        (add_two_outputs, "has 1 inputs and 2 outputs"),
        (add_states_out_of_order, r"output 1, 't5' \[1, 5\], must have the shape of input 1, 't1' \[1, 3\]"),
        (add_rescaling_concatenation, r"Operator 1 \(CONCATENATION\) joins 't0' .* and cannot rescale"),
        (add_wrong_output_shape, r"declares an output of shape \[40\], but its inputs give \[4\]"),
        (add_operator_with_two_outputs, r"Operator 0 \(RELU\) has 2 outputs instead of 1"),
        (add_oversized_tensor, "has 16,781,312 elements in the tensor 't0'; the limit is 16,777,216"),
        (add_too_many_operators, "has 20,001 operators; the limit is 20,000"),
    ],
)
def test_unsupported_model_is_rejected(add_operators, message):
    builder = ModelBuilder("int8")
    with pytest.raises(GenerateError, match=message):
        compile_model(builder.write_tflite(*add_operators(builder)))


@pytest.mark.parametrize("content", [b"", b"version https://git-lfs.github.com/spec/v1\n", b"\x08\x09\x12\x07pytorch"])
def test_other_file_format_is_rejected(content):
    with pytest.raises(GenerateError, match="not a TFLite model"):
        compile_model(content)


def test_truncated_file_is_rejected():
    tflite = make_every_kernel_model("int8")
    for length in np.linspace(8, len(tflite) - 16, 30, dtype=int):
        with pytest.raises(GenerateError, match="truncated or damaged"):
            compile_model(tflite[:length])


def test_corrupted_file_compiles_or_raises_generate_error():
    builder, random = ModelBuilder("int8"), np.random.default_rng(0)
    y = builder.add_pool(
        "MAX_POOL_2D",
        builder.add_convolution(builder.add_pad(builder.add_input((1, 3, 3, 1)), [(0, 0), (1, 1)] * 2), 2),
    )
    tflite = builder.write_tflite(
        builder.add_unary("SOFTMAX", builder.add_reduction("MEAN", builder.add_binary("ADD", y, y), [1]))
    )
    for _ in range(300):
        damaged = bytearray(tflite)
        damaged[random.integers(len(tflite))] = random.choice([0, 1, 2, 127, 255])
        with contextlib.suppress(GenerateError):
            assert describe_model(bytes(damaged))["ram_bytes"] > 0


def test_oversized_file_is_rejected_before_reading(tmp_path):
    with (tmp_path / "big.tflite").open("wb") as file:
        file.truncate(MAX_MODEL_BYTES + 1)
    with pytest.raises(GenerateError, match="has 67,108,865 bytes; the limit is 67,108,864"):
        read_model_file(tmp_path / "big.tflite")


def test_the_file_limit_covers_the_quantizer_limit_on_weights():
    assert MAX_WEIGHT_COUNT < MAX_MODEL_BYTES


def test_a_missing_file(tmp_path):
    with pytest.raises(GenerateError, match="cannot be read: No such file"):
        read_model_file(tmp_path / "none.tflite")


@pytest.mark.parametrize("generate", [compile_model, micro_sources])
def test_invalid_identifier_is_rejected(generate):
    with pytest.raises(GenerateError, match="cannot prefix C identifiers"):
        generate(make_every_kernel_model("int8"), "a b")


def test_tensor_name_is_escaped_in_comments():
    builder = ModelBuilder("int8")
    x, old = builder.add_input((1, 4)), builder.add_input((1, 4))
    object.__setattr__(old, "name", "*/\n#error ??/")
    host = HostModel(builder.write_tflite(builder.add_reshape(old, 1, 4), builder.add_unary("QUANTIZE", x, like=old)))
    assert host.invoke(np.zeros(4, np.int8)).tolist() == [[old.zero_point] * 4]


def test_input_of_the_wrong_type():
    with pytest.raises(GenerateError, match="values has 63 elements of float64; expected 63 of int8"):
        HostModel(make_every_kernel_model("int8")).invoke(np.zeros(63))
