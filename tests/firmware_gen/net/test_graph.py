"""Graphs as TensorFlow's converter writes them, against TFLite Micro."""

import re

import numpy as np
import pytest

from firmware_gen.errors import GenerateError
from firmware_gen.net import BindingOptions, HostModel, describe_model, micro_sources
from tests.firmware_gen.net.graphs import assert_matches_micro, make_stimulus, run_litert, run_micro
from tests.tools import require_module

pytestmark = pytest.mark.filterwarnings("ignore:Statistics for quantized inputs")


@pytest.fixture(scope="module")
def tf():
    module = require_module("tensorflow")
    module.keras.utils.set_random_seed(0)
    return module


def convert_function(tf, function, shapes, dtype):
    specs, random = [tf.TensorSpec(shape) for shape in shapes], np.random.default_rng(0)
    samples = [[random.normal(size=[n or 1 for n in shape]).astype("f") for shape in shapes] for _ in range(8)]
    function(*samples[0])  # creates the layers' weights
    converter = tf.lite.TFLiteConverter.from_concrete_functions([tf.function(function).get_concrete_function(*specs)])
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: iter(samples)
    sets = tf.lite.OpsSet
    wide = sets.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8
    converter.target_spec.supported_ops = [sets.TFLITE_BUILTINS_INT8 if dtype == "int8" else wide]
    converter.inference_input_type = converter.inference_output_type = getattr(tf, dtype)
    return converter.convert()


@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_keyword_spotter_with_an_open_batch(tf, dtype):
    layers = tf.keras.layers
    model = tf.keras.Sequential(
        [
            layers.Conv2D(8, (5, 4), 2, padding="same", activation="relu"),
            layers.SeparableConv2D(6, 3, padding="same", activation="relu6"),
            layers.Conv2DTranspose(4, 3, 2),
            layers.LeakyReLU(),
            layers.AveragePooling2D(3),
            layers.Flatten(),
            layers.Dense(5, activation="softmax"),
        ]
    )
    assert_matches_micro(convert_function(tf, lambda x: model(x), [(None, 20, 10, 1)], dtype))


def test_sequence_model(tf):
    layers = tf.keras.layers
    attention = layers.MultiHeadAttention(2, 4)
    before = tf.keras.Sequential([layers.Conv1D(8, 3, padding="causal", dilation_rate=2), layers.LayerNormalization()])
    after = tf.keras.Sequential([layers.GRU(6, unroll=True), layers.Dense(4, activation="elu")])
    assert_matches_micro(convert_function(tf, lambda x: after(attention(before(x), before(x))), [(1, 4, 3)], "int8"))


def test_recurrent_cell_follows_the_float_one(tf):
    """The converter gives the two ends of a state different scales, so TFLite Micro cannot be fed back as it is."""
    cell, dense = tf.keras.layers.LSTMCell(8), tf.keras.layers.Dense(3)

    def run_step(x, hidden, memory):
        y, (hidden, memory) = cell(x, [hidden, memory])
        return dense(y), hidden, memory

    tflite = convert_function(tf, run_step, [(1, 5), (1, 8), (1, 8)], "int16")
    assert [state["name"] for state in describe_model(tflite)["states"]] == ["hidden", "memory"]
    host, state_count = HostModel(tflite), [tf.zeros((1, 8))] * 2
    for x in np.random.default_rng(1).uniform(-0.7, 0.7, (30, 1, 5)).astype("f"):
        expected, *state_count = run_step(x, *state_count)
        y = host.invoke(np.rint(x / host.input.scale).astype(np.int16))
        np.testing.assert_allclose(y * host.output.scale, expected, atol=0.01)


def test_keras_model_is_bound_by_its_signature(tf):
    names, random = ("audio", "state_h", "state_c"), np.random.default_rng(0)
    audio, *states = (tf.keras.Input((4,), batch_size=1, name=name) for name in names)
    y, next_values = tf.keras.layers.LSTMCell(4)(audio, states)
    model = tf.keras.Model([audio, *states], [tf.keras.layers.Dense(4)(y), *next_values])
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    samples = [{name: random.uniform(-1, 1, (1, 4)).astype("f") for name in names} for _ in range(100)]
    converter.representative_dataset = lambda: iter(samples)
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
    converter.inference_input_type = converter.inference_output_type = tf.int8
    tflite = converter.convert()

    with pytest.raises(GenerateError, match="'output_1' could feed any of the inputs 'audio'"):
        HostModel(tflite)
    host = HostModel(tflite, binding=BindingOptions(states={"state_h": "output_1", "state_c": "output_2"}))
    state_values = [tf.zeros((1, 4))] * 2
    for x in random.uniform(-0.7, 0.7, (50, 1, 4)).astype("f"):
        expected, *state_values = model([tf.constant(x), *state_values])
        y = host.invoke((np.rint(x / host.input.scale) + host.input.zero_point).astype(np.int8))
        np.testing.assert_allclose((y.astype(int) - host.output.zero_point) * host.output.scale, expected, atol=0.03)


def convert_keras_model(tf, shape, layers, io_type="int8", batch_size=None):
    model, random = tf.keras.Sequential([tf.keras.Input(shape, batch_size), *layers]), np.random.default_rng(0)
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([random.normal(size=(1, *shape)).astype("f")] for _ in range(20))
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
    converter.inference_input_type = converter.inference_output_type = getattr(tf, io_type)
    return converter.convert()


def test_dilated_and_upsampled_sequence_with_an_open_batch(tf):
    """TFLite Micro cannot run this file: its shapes are open, and it has TILE and a SPACE_TO_BATCH_ND that pads."""
    layers = tf.keras.layers
    tflite = convert_keras_model(
        tf,
        (33, 4),
        [
            layers.Conv1D(8, 3, dilation_rate=2, padding="causal", activation="relu"),
            layers.SeparableConv1D(6, 3, dilation_rate=4, padding="same"),
            layers.UpSampling1D(2),
            layers.Conv1D(4, 2, dilation_rate=3),
        ],
    )
    sequence = make_stimulus((1, 33, 4), "int8", 24)
    np.testing.assert_array_equal(HostModel(tflite).run(sequence), run_litert(tflite, sequence))
    assert describe_model(tflite)["tflite_micro_limitations"] == [
        "TFLite Micro has no kernel for TILE.",
        "TFLite Micro's SPACE_TO_BATCH_ND pads with an undefined value.",
    ]


def test_tflite_micro_gets_the_model_with_its_open_axes_resolved(tf):
    layers = tf.keras.layers
    stack = [layers.Conv1D(4, 3, dilation_rate=2, padding="causal"), layers.GRU(5, unroll=True), layers.Dense(8)]
    tflite = convert_keras_model(tf, (4, 3), stack, "uint8")
    sources = micro_sources(tflite)
    embedded = bytes(map(int, re.findall(r"\d+", sources["net_tflite.h"].rpartition("= {")[2])))
    sequence = make_stimulus((1, 4, 3), "uint8", 24)
    actual = HostModel(tflite).run(sequence)
    np.testing.assert_array_equal(actual, run_micro(embedded, sequence))
    np.testing.assert_allclose(actual.astype(int), run_litert(tflite, sequence), atol=5)  # its dense layer rounds once
    assert {"SpaceToBatchNd", "Fill"} < set(re.findall(r"resolver\.Add(\w+)", sources["net_resolver.hpp"]))
    assert describe_model(tflite)["tflite_micro_limitations"] == []


def test_stateful_keras_layer(tf):
    layers = [tf.keras.layers.GRU(5, stateful=True, unroll=True), tf.keras.layers.Dense(2)]
    tflite = convert_keras_model(tf, (1, 4), layers, batch_size=1)
    assert_matches_micro(tflite, step_count=100)
    assert len(describe_model(tflite)["variables"]) == 1
