"""Folds gains, offsets and ReLUs into the preceding operator, and removes dead operators."""

from collections import Counter
from dataclasses import replace

import numpy as np

from quantize.evaluate import RELU
from quantize.graph import CHANNEL_AXIS, Graph, Operator, Tensor

ACTIVATION = "fusedActivationFunction"
TAKES_ACTIVATION = frozenset({*CHANNEL_AXIS, "ADD", "SUB", "MUL"} - {"TRANSPOSE_CONV"})


def fuse_operators(graph: Graph) -> Graph:
    """`graph` with each RELU, and each per-channel ADD or MUL, merged into a producer that has no other consumer."""
    graph = remove_dead_operators(graph)
    tensors = graph.get_tensors_by_name()
    consumer_counts = Counter([*graph.outputs, *(name for operator in graph.operators for name in operator.inputs)])
    producers: dict[str, Operator] = {}  # in execution order
    for operator in graph.operators:
        signal = operator.inputs[0]
        producer = producers.get(signal) if consumer_counts[signal] == 1 else None
        merged = (
            _merge_operators(producer, operator, tensors) if producer and not producer.options.get(ACTIVATION) else None
        )
        if merged:
            del producers[signal]
        producers[operator.outputs[0]] = merged or operator
    return remove_dead_operators(replace(graph, tensors=tuple(tensors.values()), operators=tuple(producers.values())))


def _merge_operators(first: Operator, second: Operator, tensors: dict[str, Tensor]) -> Operator | None:
    """One operator equivalent to `first` followed by `second`, or None. New constants are added to `tensors`."""
    if second.kind == "RELU" and first.kind in TAKES_ACTIVATION:
        return replace(first, outputs=second.outputs, options={**first.options, ACTIVATION: RELU})
    if second.kind not in ("ADD", "MUL") or first.kind not in CHANNEL_AXIS:
        return None
    if second.options[ACTIVATION] and first.kind not in TAKES_ACTIVATION:
        return None
    weights, bias, operand = (tensors[name] for name in (*first.inputs[1:], second.inputs[1]))
    if operand.data is None or operand.data.size != operand.shape[-1] or operand.data.size not in (1, *bias.shape):
        return None
    if tensors[second.output].encoding.is_masked:
        return None
    assert weights.data is not None
    assert bias.data is not None
    lacks_bias = bias.origin is None and not bias.data.any()
    values, result = np.broadcast_to(operand.data.ravel(), bias.shape), second.outputs[0]
    if second.kind == "MUL":
        along_channels = [-1 if axis == CHANNEL_AXIS[first.kind] else 1 for axis in range(len(weights.shape))]
        weights = Tensor(f"{result}/w", weights.shape, data=weights.data * values.reshape(along_channels))
        bias = Tensor(f"{result}/b", bias.shape, data=bias.data * values)
    elif values.any():
        is_bias = lacks_bias and operand.data.size == values.size
        bias = Tensor(f"{result}/b", bias.shape, data=bias.data + values, origin=operand.origin if is_bias else None)
    tensors.update({weights.name: weights, bias.name: bias})
    options = {**first.options, ACTIVATION: second.options[ACTIVATION]}
    return replace(first, inputs=(first.inputs[0], weights.name, bias.name), outputs=second.outputs, options=options)


def remove_dead_operators(graph: Graph) -> Graph:
    """`graph` with only the operators and tensors that an output depends on, and its inputs."""
    live, operators = {*graph.inputs, *graph.outputs}, []
    for operator in reversed(graph.operators):
        if operator.outputs[0] in live:
            live.update(operator.inputs)
            operators.append(operator)
    tensors = tuple(tensor for tensor in graph.tensors if tensor.name in live)
    return replace(graph, tensors=tensors, operators=tuple(reversed(operators)))
