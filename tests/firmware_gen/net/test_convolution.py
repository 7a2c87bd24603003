"""Convolutions and dense layers against TFLite Micro."""

import numpy as np
import pytest

from tests.firmware_gen.net.graphs import RELU, RELU6, RELU_N1_TO_1, VALID, ModelBuilder, assert_matches_micro

pytestmark = pytest.mark.parametrize("dtype", ["int8", "int16"])

CONVOLUTIONS = {
    "pointwise": ((1, 4, 4, 8), 8, {"size": (1, 1), "activation": RELU}),
    "one channel to three": ((1, 16, 16, 1), 3, {"size": (1, 1), "activation": RELU}),
    "odd everything": ((1, 5, 3, 3), 7, {}),
    "one channel in and out": ((1, 7, 5, 1), 1, {"size": (2, 4), "stride": (2, 1)}),
    "three outputs, no bias": ((2, 6, 5, 4), 3, {"stride": (2, 2), "bias": None}),
    "valid, relu6": ((1, 9, 8, 6), 4, {"padding": VALID, "stride": (2, 3), "activation": RELU6}),
    "dilated": ((1, 9, 8, 4), 6, {"dilation": (2, 3), "activation": RELU_N1_TO_1}),
    "large window, one scale": ((2, 12, 6, 1), 4, {"size": (10, 4), "stride": (2, 2), "per_channel": False}),
    "strided pointwise": ((1, 5, 5, 4), 4, {"size": (1, 1), "stride": (2, 2)}),
    "one column": ((2, 9, 1, 4), 5, {"size": (1, 1), "stride": (2, 1)}),
    "one pixel out": ((1, 3, 3, 12), 10, {"padding": VALID}),
    "deep": ((1, 3, 3, 156), 4, {}),
    "grouped": ((1, 4, 4, 12), 6, {"groups": 3}),
    "depthwise": ((1, 6, 5, 8), 8, {"depthwise": True, "activation": RELU}),
    "depthwise, seven": ((1, 4, 5, 7), 7, {"depthwise": True}),
    "depthwise, odd": ((2, 6, 5, 3), 3, {"depthwise": True, "stride": (2, 2)}),
    "depthwise, multiplier": ((1, 6, 5, 4), 12, {"depthwise": True, "padding": VALID, "activation": RELU6}),
    "depthwise, large and dilated": ((1, 9, 9, 4), 4, {"depthwise": True, "size": (5, 4), "dilation": (2, 1)}),
    "depthwise, one tap": ((1, 3, 2, 4), 4, {"depthwise": True, "size": (1, 1), "scale": 0.006}),
    "int32 bias": ((1, 4, 3, 4), 4, {"bias": "int32"}),
    "multipliers above one": (
        (1, 4, 3, 2),
        4,
        {"size": (1, 1), "scale": 1.7, "weights": np.eye(4, 2).reshape(4, 1, 1, 2)},
    ),
}


@pytest.mark.parametrize("case", CONVOLUTIONS)
def test_convolution(dtype, case):
    shape, output_count, options = CONVOLUTIONS[case]
    builder = ModelBuilder(dtype)
    expected = assert_matches_micro(
        builder.write_tflite(builder.add_convolution(builder.add_input(shape), output_count, **options))
    )
    assert len(np.unique(expected)) > 10


@pytest.mark.parametrize(
    ("size", "stride", "options"),
    [
        ((3, 3), (2, 2), {"fusedActivationFunction": RELU}),
        ((4, 2), (2, 3), {"padding": VALID, "bias": None}),
        ((5, 1), (1, 2), {}),
    ],
)
def test_transposed_convolution(dtype, size, stride, options):
    builder = ModelBuilder(dtype)
    assert_matches_micro(
        builder.write_tflite(
            builder.add_transposed_convolution(builder.add_input((2, 4, 3, 4)), 3, size, stride, **options)
        )
    )


@pytest.mark.parametrize(
    ("shape", "output_count", "options"),
    [
        ((1, 32), 16, {}),
        ((1, 13), 7, {"per_channel": False, "activation": RELU}),
        ((5, 3), 2, {"bias": None}),
        ((2, 3, 8), 5, {"bias": "int32", "per_channel": False}),
        ((3, 1500), 3, {}),
    ],
)
def test_fully_connected(dtype, shape, output_count, options):
    builder = ModelBuilder(dtype)
    assert_matches_micro(builder.write_tflite(builder.add_dense(builder.add_input(shape), output_count, **options)))


@pytest.mark.parametrize("scale", [1 / 2, 1 / 4, 1 / 16, 3 / 8])
def test_negative_halves_round_as_in_tflite_micro(dtype, scale):
    """Unit weights and a short multiplier put every second, fourth or sixteenth input exactly on a half."""
    builder = ModelBuilder(dtype)
    x = builder.add_input((256, 1), zero_point=0)
    y = builder.add_dense(x, 2, like=x, scale=scale, weights=np.array([[1], [-1]]), bias=None)
    assert_matches_micro(builder.write_tflite(y), np.arange(-128, 128, dtype=dtype).reshape(1, 256, 1))


def test_dead_channel_with_a_huge_bias(dtype):
    builder = ModelBuilder(dtype)
    x = builder.add_input((2, 4))
    weights = builder.add_tensor((2, 4), "int8", (1e-9, 0.01), data=np.array([[0, 1, 0, 0], [5, -7, 100, 3]]))
    bias = builder.add_tensor((2,), "int32", (1.0, 1.0), data=np.array([2**31 - 40_000, 5]))
    assert_matches_micro(
        builder.write_tflite(
            builder.add_operator("FULLY_CONNECTED", [x, weights, bias], builder.add_activation((2, 2)))
        )
    )


def test_shuffled_channels_into_a_convolution(dtype):
    builder = ModelBuilder(dtype)
    x = builder.add_input((1, 3, 2, 6))
    joined = builder.add_concatenation([x, builder.add_convolution(x, 6, like=x)], 3)
    shuffled = builder.add_reshape(
        builder.add_transpose(builder.add_reshape(joined, 1, 6, 2, 6), 0, 1, 3, 2), 1, 3, 2, 12
    )
    half = builder.add_slice(shuffled, *[slice(None)] * 3, slice(5, None))
    assert_matches_micro(builder.write_tflite(builder.add_convolution(half, 4)))
