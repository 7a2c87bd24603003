"""Orders a float graph's inputs and outputs as signals, then states."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from quantize.errors import QuantizeError
from quantize.graph import Activations, Encoding, Graph, Operator, Tensor
from quantize.lowering.fusion import remove_dead_operators
from quantize.lowering.model import make_unique_name, rename_tensors


@dataclass(frozen=True)
class Roles:
    """The names of the signals, and of each state's input and the output that feeds it."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    states: Mapping[str, str]


def infer_roles_by_position(graph: Graph) -> Roles:
    """Input and output 0 are the signal, and output n feeds input n."""
    tensors = graph.get_tensors_by_name()
    read, written = ([list(tensors[name].shape) for name in names[1:]] for names in (graph.inputs, graph.outputs))
    if read != written:
        raise QuantizeError(
            f"After the signal, the model has inputs of shapes {read} and outputs of shapes {written}. "
            "Each further output is state that feeds the input of the same index, so they must match."
        )
    return Roles(graph.inputs[:1], graph.outputs[:1], dict(zip(graph.inputs[1:], graph.outputs[1:], strict=True)))


def assign_roles(graph: Graph, roles: Roles) -> Graph:
    """`graph` with the inputs and outputs of `roles`. Each state gets an output of its own, in its input's shape."""
    tensors, operators, outputs = graph.get_tensors_by_name(), list(graph.operators), list(roles.outputs)
    for state_input, state_output in roles.states.items():
        shape, source = tensors[state_input].shape, tensors[state_output]
        if state_output in outputs or source.shape != shape:
            name = make_unique_name(f"next_{state_input}", set(tensors))
            sizes = Tensor(f"{name}/shape", (len(shape),), "int32", data=np.array(shape, np.int32))
            tensors |= {sizes.name: sizes, name: replace(source, name=name, shape=shape)}
            operators.append(Operator("RESHAPE", (state_output, sizes.name), (name,)))
            state_output = name
        outputs.append(state_output)
    inputs = (*roles.inputs, *roles.states)
    graph = Graph(tuple(tensors.values()), tuple(operators), inputs, tuple(outputs), state_count=len(roles.states))
    return remove_dead_operators(graph)


def convert_signal_outputs(graph: Graph, dtype: Activations) -> Graph:
    """`graph` with a QUANTIZE to `dtype` before each signal output of another dtype."""
    tensors, outputs = graph.get_tensors_by_name(), graph.outputs
    names = {
        name: f"{name}/{encoding.dtype}"
        for name in graph.signal_outputs
        if (encoding := tensors[name].encoding).dtype != dtype and not encoding.is_index
    }
    layers = {operator.output: operator.layer for operator in graph.operators}
    graph = rename_tensors(graph, names)
    added_tensors = (Tensor(name, tensors[name].shape, encoding=Encoding(dtype)) for name in names)
    conversions = (Operator("QUANTIZE", (source,), (name,), layer=layers[name]) for name, source in names.items())
    return replace(
        graph, tensors=(*graph.tensors, *added_tensors), operators=(*graph.operators, *conversions), outputs=outputs
    )
