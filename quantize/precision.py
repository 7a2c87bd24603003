"""Finds the ONNX values that an int8 model computes in int16 if eight bits give it a low SNR.

A recurrent state accumulates its rounding error, and stops changing when its update is below half a step. The int8
LOG_SOFTMAX has a fixed scale, and saturates at -16.
"""

from collections.abc import Iterator, Mapping

import onnx

# A state whose update has none of these is a delay line, which accumulates no error.
_ACCUMULATING_OPERATORS = frozenset({"Add", "GRU", "LSTM", "RNN", "Sub", "Sum"})
_WEIGHTED_OPERATORS = frozenset({"Conv", "ConvTranspose", "Einsum", "Gemm", "MatMul"})


def find_sensitive_values(graph: onnx.GraphProto, states: Mapping[str, str]) -> frozenset[str]:
    """The names of each LogSoftmax's result, and of each accumulating state and the values that update it.

    `states` maps each state's input to the output that feeds it. Products with weights, which take most of the time,
    are left out.
    """
    names = {node.output[0] for node in graph.node if node.op_type == "LogSoftmax"}
    for state_input, state_output in states.items():
        nodes = _find_nodes_between(graph, state_input, state_output)
        if any(node.op_type in _ACCUMULATING_OPERATORS for node in nodes):
            names.update(name for node in nodes if node.op_type not in _WEIGHTED_OPERATORS for name in node.output)
            names.add(state_output)
    names.update(state_input for state_input, state_output in states.items() if state_output in names)
    return frozenset(names - {""})


def _find_nodes_between(graph: onnx.GraphProto, source: str, target: str) -> list[onnx.NodeProto]:
    """The nodes that depend on the value `source`, and on which the value `target` depends."""
    dependent_names, descendants = {source}, []
    for node in graph.node:
        if dependent_names.intersection(_iterate_reads(node)):
            dependent_names.update(filter(None, node.output))
            descendants.append(node)
    live_names, nodes = {target}, []
    for node in reversed(descendants):
        if live_names.intersection(node.output):
            live_names.update(_iterate_reads(node))
            nodes.append(node)
    return nodes


def _iterate_reads(node: onnx.NodeProto) -> Iterator[str]:
    """The names of the values whose elements `node` or its subgraphs read."""
    if node.op_type not in ("Shape", "Size"):
        yield from filter(None, node.input)
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from _iterate_reads(inner)
