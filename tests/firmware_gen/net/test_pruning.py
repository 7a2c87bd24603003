"""Removing channels keeps every result equal to TFLite Micro's, and saves their cycles."""

import numpy as np
import pytest

from firmware_gen.net.loading import load_model
from firmware_gen.net.pruning import prune_channels
from tests.firmware_gen.net.branches import count_cycles
from tests.firmware_gen.net.graphs import RELU, SAME, VALID, ModelBuilder, assert_matches_micro

DEAD = range(1, 16, 2)


def add_layer(builder, x, size=(1, 1), zero_outputs=(), zero_inputs=(), **options):
    """A convolution to 16 channels, whose weights are zero for the channels in `zero_outputs` and `zero_inputs`."""
    weights = builder.random.integers(-127, 128, (16, *size, x.shape[3]))
    weights[list(zero_outputs)] = 0
    weights[..., list(zero_inputs)] = 0
    return builder.add_convolution(x, 16, size, weights=weights, **options)


def get_pruned_counts(tflite):
    """The number of output channels that each convolution keeps."""
    operators = prune_channels(load_model(tflite)).operators
    return [operator.output.shape[-1] for operator in operators if operator.kind.endswith("CONV_2D")]


# The layers after one with eight constant channels, and the channel counts that remain.
CONSUMERS = {
    "pointwise": (lambda builder, x: add_layer(builder, x, bias=None), [8, 16]),
    "valid window": (lambda builder, x: add_layer(builder, x, (3, 3), padding=VALID), [8, 16]),
    "padded window": (lambda builder, x: add_layer(builder, x, (3, 3), padding=SAME), [16, 16]),
    "explicit padding": (
        lambda builder, x: add_layer(builder, builder.add_pad(x, [(0, 0), (1, 1), (0, 2), (0, 0)])),
        [16, 16],
    ),
    "valid depthwise": (
        lambda builder, x: add_layer(builder, builder.add_convolution(x, 16, depthwise=True, padding=VALID)),
        [8, 8, 16],
    ),
    "padded depthwise": (
        lambda builder, x: add_layer(builder, builder.add_convolution(x, 16, depthwise=True)),
        [16, 16, 16],
    ),
    "padded depthwise, unused": (
        lambda builder, x: add_layer(builder, builder.add_convolution(x, 16, depthwise=True), zero_inputs=DEAD),
        [8, 8, 16],
    ),
    "pools and a flattening": (
        lambda builder, x: builder.add_dense(
            builder.add_reshape(builder.add_pool("AVERAGE_POOL_2D", builder.add_pool("MAX_POOL_2D", x)), 1, 64), 5
        ),
        [8],
    ),
    "residual": (
        lambda builder, x: add_layer(builder, builder.add_binary("ADD", x, add_layer(builder, x)), zero_inputs=DEAD),
        [8, 8, 16],
    ),
    "another reader": (lambda builder, x: builder.add_concatenation([add_layer(builder, x, like=x), x], 3), [16, 16]),
}


@pytest.mark.parametrize(
    ("dtype", "consumer"),
    [*(("int8", name) for name in CONSUMERS), ("int16", "valid depthwise"), ("int16", "pointwise")],
)
def test_constant_channels_are_removed_where_that_is_exact(dtype, consumer):
    add_consumer, expected_counts = CONSUMERS[consumer]
    builder = ModelBuilder(dtype)
    tflite = builder.write_tflite(
        add_consumer(builder, add_layer(builder, builder.add_input((1, 6, 5, 4)), zero_outputs=DEAD))
    )
    assert get_pruned_counts(tflite) == expected_counts
    assert len(np.unique(assert_matches_micro(tflite, step_count=12))) > 5


def test_constants_that_equal_the_padding_are_removed_before_a_padded_window():
    builder = ModelBuilder("int8")
    x = add_layer(builder, builder.add_input((1, 6, 5, 4)), zero_outputs=DEAD, activation=RELU, bias=None)
    tflite = builder.write_tflite(add_layer(builder, x, (3, 3)))
    assert get_pruned_counts(tflite) == [8, 16]
    assert_matches_micro(tflite, step_count=8)


def test_a_layer_without_any_weight_is_constant():
    builder = ModelBuilder("int8")
    x = builder.add_input((1, 3, 3, 4))
    weights = builder.add_tensor((3, 1, 1, 4), "int8", (0.01,), data=np.zeros((3, 1, 1, 4), int))
    bias = builder.add_tensor((3,), "int32", (1.0,), data=np.array([-3000, 0, 2000]))
    y = builder.add_operator(
        "CONV_2D", [x, weights, bias], builder.add_activation((1, 3, 3, 3)), strideH=1, strideW=1, padding=VALID
    )
    assert len(np.unique(assert_matches_micro(builder.write_tflite(y), step_count=4))) == 3


def test_zero_weights_with_a_bias_near_the_int32_limit():
    builder = ModelBuilder("int8")
    x = builder.add_input((3, 4), zero_point=0)
    weights = builder.add_tensor((32, 4), "int8", (0.9,), data=np.zeros((32, 4), int))
    bias = builder.add_tensor((32,), "int32", (0.9 * x.scale,), data=np.resize([2 * 10**9, -2 * 10**9], 32))
    y = builder.add_operator("FULLY_CONNECTED", [x, weights, bias], builder.add_activation((3, 32), like=x))
    assert np.unique(assert_matches_micro(builder.write_tflite(y), step_count=4)).tolist() == [-128, 127]


@pytest.mark.parametrize("zeros", [{"zero_outputs": range(12)}, {"zero_inputs": range(16, 64)}])
def test_zero_weights_of_a_lone_layer_cost_no_products(zeros):
    models = []
    for options in ({}, zeros):
        builder = ModelBuilder("int8")
        models.append(builder.write_tflite(add_layer(builder, builder.add_input((1, 6, 6, 64)), (3, 3), **options)))
    assert_matches_micro(models[1], step_count=6)
    assert count_cycles(models[1]) < 0.45 * count_cycles(models[0])
