"""SVDF against TFLite Micro."""

import math

import numpy as np
import pytest

from firmware_gen.errors import GenerateError
from firmware_gen.net import compile_model, micro_sources
from tests.firmware_gen.net.graphs import (
    RELU,
    ModelBuilder,
    assert_core_matches_micro,
    assert_matches_micro,
    make_interpreter,
    make_noise,
)
from tests.firmware_gen.net.test_micro import parse_arena_bytes


def add_svdf(builder, x, unit_count, rank, tap_count, dtype, zero_point=0, time_dtype=None):
    (batch_size, depth), filter_count, random = x.shape, unit_count * rank, builder.random
    history_scale = 5 / np.iinfo(dtype).max
    time_scale = 2 / 127 / math.sqrt(rank * tap_count)
    inputs = [
        x,
        builder.add_tensor(
            (filter_count, depth),
            "int8",
            (1 / 64 / math.sqrt(depth),),
            data=make_noise(random, (filter_count, depth), "int8"),
        ),
        builder.add_tensor(
            (filter_count, tap_count),
            time_dtype or dtype,
            (time_scale,),
            data=make_noise(random, (filter_count, tap_count), "int8"),
        ),
        builder.add_tensor(
            (unit_count,), "int32", (history_scale * time_scale,), data=random.integers(-9000, 9000, unit_count)
        ),
        builder.add_tensor(
            (batch_size, filter_count * tap_count), dtype, (history_scale,), zero_point, is_variable=True
        ),
    ]
    output = builder.add_activation((batch_size, unit_count))
    return builder.add_operator("SVDF", inputs, output, rank=rank, fusedActivationFunction=RELU)


def make_svdf_model():
    """Both state types, with dot products by words and by elements, a wrapping state and a history of one sample."""
    builder = ModelBuilder("int8")
    x = builder.add_input((2, 10))
    layers = [(5, 2, 4, "int16"), (3, 1, 7, "int16"), (6, 1, 8, "int8", -50), (4, 3, 3, "int8", 25), (2, 1, 1, "int8")]
    results = [add_svdf(builder, x, *layer) for layer in layers]
    results.append(add_svdf(builder, results[0], 4, 1, 6, "int16"))
    like = builder.add_activation((1,), 6)
    return builder.write_tflite(
        builder.add_concatenation([builder.add_unary("QUANTIZE", y, like=like) for y in results], 1)
    )


def test_svdf():
    tflite = make_svdf_model()
    assert len(np.unique(assert_matches_micro(tflite, step_count=200))) > 200
    assert_core_matches_micro(tflite, step_count=12)
    assert "resolver.AddSvdf()" in micro_sources(tflite)["net_resolver.hpp"]
    make_interpreter(tflite, parse_arena_bytes(tflite)[0]).invoke()


def test_time_weights_of_another_type_than_the_state_are_rejected():
    builder = ModelBuilder("int8")
    y = add_svdf(builder, builder.add_input((1, 4)), 2, 1, 4, "int16", time_dtype="int8")
    with pytest.raises(GenerateError, match=r"Operator 0 \(SVDF\) needs .* time weights and a state of one type"):
        compile_model(builder.write_tflite(y))
