from dataclasses import replace

import pytest

from firmware_gen.errors import GenerateError
from firmware_gen.net.binding import BindingOptions, bind_model
from firmware_gen.net.onnx_binding import infer_onnx_roles, sign_model
from quantize.graph import Graph, Tensor, resolve_names
from quantize.roles import Roles


def make_graph(inputs, outputs):
    """A port is "name", of size 4, or "name:size"."""
    ports = [[(*port.split(":"), 4)[:2] for port in text.split()] for text in (inputs, outputs)]
    tensors = tuple(Tensor(name, (1, int(size))) for side in ports for name, size in side)
    return Graph(tensors, (), *(tuple(name for name, _ in side) for side in ports))


def make_roles(inputs, outputs, states):
    return Roles(tuple(inputs.split()), tuple(outputs.split()), dict(pair.split("=") for pair in states.split()))


@pytest.mark.parametrize(
    ("inputs", "outputs", "expected"),
    [
        ("x h c", "linear mul add", ("x", "linear", "h=mul c=add")),
        ("x h c", "y c_out h_out", ("x", "y", "h=h_out c=c_out")),
        ("state audio", "next_state clean", ("audio", "clean", "state=next_state")),
        ("x h c", "mul add", ("x", "mul", "h=mul c=add")),
        ("x hidden:8", "tanh:8 linear", ("x", "linear", "hidden=tanh")),
        ("mic far", "add", ("mic far", "add", "")),
        ("mic far h", "linear add", ("mic far", "linear", "h=add")),
        ("x buffer:8", "linear sigmoid:1 cat:8", ("x", "linear sigmoid", "buffer=cat")),
        ("spectrum_in tail_in", "spectrum_out tail_out", ("spectrum_in", "spectrum_out", "tail_in=tail_out")),
    ],
)
def test_inferred_roles(inputs, outputs, expected):
    assert infer_onnx_roles(make_graph(inputs, outputs), BindingOptions()) == make_roles(*expected)


@pytest.mark.parametrize(
    ("inputs", "outputs"),
    [("x h", "linear sigmoid add"), ("x h:8", "linear"), ("x y", "add sub"), ("a b d", "linear add")],
)
def test_doubtful_roles_are_rejected(inputs, outputs):
    with pytest.raises(GenerateError, match="--state INPUT=OUTPUT"):
        infer_onnx_roles(make_graph(inputs, outputs), BindingOptions())


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (BindingOptions(inputs=["b", "a"], outputs=["p", "q"]), ("b a", "p q", "d=r")),
        (BindingOptions(states={"b": "r"}), ("a", "p", "b=r d=q")),
        (BindingOptions(inputs=["a", "b", "d"], outputs=["q"]), ("a b d", "q", "")),
    ],
)
def test_options_override_the_inference(options, expected):
    assert infer_onnx_roles(make_graph("a b d", "p q r"), options) == make_roles(*expected)


@pytest.mark.parametrize(
    ("inputs", "outputs", "output_names"),
    [
        ("x h c", "y h_out c_out", ["y", "h_out", "c_out"]),
        ("x h c", "linear mul add", ["linear", "next_h", "next_c"]),
        ("input.1 2 3", "7 8 9", ["7", "2", "3"]),
        ("hidden x y", "p q r", None),
    ],
)
def test_the_signed_model_binds_without_options(inputs, outputs, output_names):
    model, options = sign_model(resolve_names(replace(make_graph(inputs, outputs), state_count=2)))
    assert options == BindingOptions()
    assert [(a.index, b.index) for a, b in bind_model(model).states] == [(1, 1), (2, 2)]
    assert [[name for name, _ in entry.outputs] for entry in model.signatures] == [output_names] * bool(output_names)
