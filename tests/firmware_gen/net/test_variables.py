"""Resource variables against TFLite Micro."""

import re

import numpy as np
import pytest

from firmware_gen.errors import GenerateError
from firmware_gen.net import HostModel, compile_model, describe_model, micro_sources
from tests.firmware_gen.net.graphs import (
    ModelBuilder,
    assert_core_matches_micro,
    assert_matches_micro,
    make_interpreter,
    make_noise,
    make_stimulus,
    run_micro,
)
from tests.firmware_gen.net.test_micro import parse_arena_bytes


def make_initializer(dtype="int8", **values):
    """The subgraph that assigns each array in `values` to the variable of that name."""
    builder = ModelBuilder(dtype)
    for name, data in values.items():
        constant = (
            builder.add_tensor(data.shape, data=data)
            if dtype == "float32"
            else builder.add_activation(data.shape, data=data)
        )
        builder.add_operator("ASSIGN_VARIABLE", [builder.add_handle(name), constant], [])
    return builder.make_graph()


def add_read(builder, handle, shape, like=None):
    return builder.add_operator("READ_VARIABLE", [handle], builder.add_activation(shape, like=like))


def make_streaming_model(dtype):
    """A delay line with initial values, an accumulator without, and a variable that is only initialised."""
    builder = ModelBuilder(dtype)
    builder.add_operator("CALL_ONCE", [], [], initSubgraphIndex=1)
    x = builder.add_input((1, 1, 1, 4))
    history, total, gain = map(builder.add_handle, ("history", "total", "gain"))
    window = builder.add_concatenation([add_read(builder, history, (1, 5, 1, 4), x), x], 1)
    builder.add_operator("ASSIGN_VARIABLE", [history, builder.add_slice(window, slice(None), slice(1, None))], [])
    y = builder.add_convolution(window, 4, (6, 1), padding=1)
    old = add_read(builder, total, y.shape)
    builder.add_operator("ASSIGN_VARIABLE", [total, builder.add_binary("SUB", y, old, like=old)], [])
    # A read after an assignment gets the new value, and one before it keeps the old.
    y = builder.add_binary("ADD", add_read(builder, total, y.shape, old), old)
    y = builder.add_binary("MUL", y, add_read(builder, gain, (4,)), 12)
    builder.add_operator("ASSIGN_VARIABLE", [builder.add_handle("unused"), y], [])
    values = {"history": (1, 5, 1, 4), "gain": (4,)}
    initializer = make_initializer(
        dtype, **{name: make_noise(builder.random, shape, dtype) for name, shape in values.items()}
    )
    return builder.write_tflite(y, subgraphs=(initializer,))


@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_streaming_model(dtype):
    tflite = make_streaming_model(dtype)
    assert len(np.unique(assert_matches_micro(tflite, step_count=100))) > 50
    assert [variable["name"] for variable in describe_model(tflite)["variables"]] == ["history", "total"]


def test_streaming_model_on_a_core():
    assert_core_matches_micro(make_streaming_model("int8"))


def test_reset_restores_the_initial_values():
    tflite = make_streaming_model("int8")
    host, sequence = HostModel(tflite), make_stimulus((1, 1, 1, 4), "int8", 8)
    host.run(sequence[::-1])
    host.reset()
    np.testing.assert_array_equal(host.run(sequence), run_micro(tflite, sequence))


def test_float_variable_that_is_joined_in_float():
    builder = ModelBuilder("int8")
    builder.add_operator("CALL_ONCE", [], [], initSubgraphIndex=1)
    handle = builder.add_handle("history")
    parts = [
        builder.add_operator("READ_VARIABLE", [handle], builder.add_tensor((1, 24))),
        builder.add_float_operator("DEQUANTIZE", builder.add_input((1, 8), 2)),
    ]
    window = builder.add_operator("CONCATENATION", parts, builder.add_tensor((1, 32)), axis=1)
    bounds = map(builder.add_int32_constant, ([0, 8], [1, 24]))
    newest = builder.add_operator("SLICE", [window, *bounds], builder.add_tensor((1, 24)))
    builder.add_operator("ASSIGN_VARIABLE", [handle, newest], [])
    y = builder.add_dense(builder.add_operator("QUANTIZE", [window], builder.add_activation((1, 32), 3)), 16)
    initializer = make_initializer("float32", history=np.linspace(-4, 4, 24, dtype=np.float32)[None])
    assert_matches_micro(builder.write_tflite(y, subgraphs=(initializer,)))


def test_files_for_tflite_micro_cover_the_variables():
    tflite = make_streaming_model("int8")
    sources = micro_sources(tflite)
    methods = set(re.findall(r"resolver\.Add(\w+)", sources["net_resolver.hpp"]))
    assert methods > {"AssignVariable", "CallOnce", "ReadVariable", "VarHandle"}
    assert "#define NET_TFLITE_VARIABLES 4 " in sources["net_tflite.h"]
    make_interpreter(tflite, parse_arena_bytes(tflite)[0]).invoke()


@pytest.mark.parametrize(
    ("subgraph_index", "name", "length", "message"),
    [
        (1, "other", 4, r"Operator 2 \(READ_VARIABLE\) reads a variable that nothing assigns"),
        (1, "history", 3, r"reads int8 \[4\] from a variable that is assigned int8 \[3\]"),
        (0, "history", 4, r"Operator 0 \(CALL_ONCE\) has options"),
    ],
)
def test_inconsistent_variable_is_rejected(subgraph_index, name, length, message):
    builder = ModelBuilder("int8")
    builder.add_operator("CALL_ONCE", [], [], initSubgraphIndex=subgraph_index)
    y = builder.add_binary("ADD", builder.add_input((4,)), add_read(builder, builder.add_handle("history"), (4,)))
    with pytest.raises(GenerateError, match=message):
        compile_model(builder.write_tflite(y, subgraphs=(make_initializer(**{name: np.zeros(length)}),)))


def test_float_variable_that_feeds_one_of_another_scale_is_rejected():
    builder = ModelBuilder("int8")
    value, results = builder.add_float_operator("DEQUANTIZE", builder.add_input((4,))), []
    for name, span in (("first", 1), ("second", 8)):
        handle = builder.add_handle(name)
        old = builder.add_operator("READ_VARIABLE", [handle], builder.add_tensor((4,)))
        builder.add_operator("ASSIGN_VARIABLE", [handle, value], [])
        results.append(builder.add_operator("QUANTIZE", [value := old], builder.add_activation((4,), span)))
    with pytest.raises(GenerateError, match="float state 'first' is copied to a state or an output of another scale"):
        compile_model(builder.write_tflite(builder.add_binary("ADD", *results)))
