"""ONNX's LSTM, GRU and RNN, unrolled over their steps.

TFLite's fused LSTM keeps its state from one invocation to the next, unlike ONNX's, and there is no fused GRU. The steps
share weights and scales. Over more than one step the gates and the cell are int16, because their errors accumulate.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from quantize.errors import QuantizeError
from quantize.graph import Activations
from quantize.lowering.arithmetic import add_binary, add_unary
from quantize.lowering.builder import Constant, GraphBuilder, Value, View
from quantize.lowering.matrices import add_fully_connected
from quantize.lowering.movement import concatenate_values, make_activation, slice_view, transpose_view
from quantize.lowering.node import Node

_DEFAULT_ACTIVATIONS = {"GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"], "RNN": ["Tanh"]}


@dataclass(frozen=True)
class _Cell:
    """One direction of the layer `node`. `weights` and `bias` are the recurrent ones, in ONNX's order of gates."""

    builder: GraphBuilder
    node: Node
    weights: NDArray[Any]
    bias: NDArray[Any]

    def add_step(self, projected: View, state: list[View]) -> list[View]:
        """The next `state`, [hidden] or [hidden, cell], given the input's contribution `projected`, [batch, gate]."""
        if self.node.kind == "LSTM":
            return self._add_lstm_step(projected, *state)
        if self.node.kind == "GRU":
            return [self._add_gru_step(projected, *state)]
        function = self.node.attributes.get("activations", ["Tanh"])[0].upper()
        return [add_unary(self.builder, function, self._add(projected, self._project(state[0])))]

    def _add_lstm_step(self, projected: View, hidden: View, cell: View) -> list[View]:
        gates = self._add(projected, self._project(hidden))
        opened = add_unary(self.builder, "LOGISTIC", self._select_gates(gates, 0, 3))
        input_gate, output_gate, forget_gate = (self._select_gates(opened, index, index + 1) for index in range(3))
        candidate = add_unary(self.builder, "TANH", self._select_gates(gates, 3, 4))
        cell = self._add(self._multiply(forget_gate, cell), self._multiply(input_gate, candidate))
        return [self._multiply(output_gate, add_unary(self.builder, "TANH", cell)), cell]

    def _add_gru_step(self, projected: View, hidden: View) -> View:
        resets_product = self.node.attributes.get("linear_before_reset")
        gates = self._add(self._select_gates(projected, 0, 2), self._project(hidden, 0, 2))
        opened = add_unary(self.builder, "LOGISTIC", gates)
        update_gate, reset_gate = self._select_gates(opened, 0, 1), self._select_gates(opened, 1, 2)
        if resets_product:
            recurrent = self._multiply(reset_gate, self._project(hidden, 2))
        else:
            recurrent = self._project(self._multiply(reset_gate, hidden), 2)
        candidate = add_unary(self.builder, "TANH", self._add(self._select_gates(projected, 2, 3), recurrent))
        return self._add(candidate, self._multiply(update_gate, add_binary(self.builder, "SUB", hidden, candidate)))

    def _project(self, hidden: View, first_gate: int = 0, end_gate: int = 4) -> View:
        rows = slice(first_gate * self.weights.shape[1], end_gate * self.weights.shape[1])
        with self.builder.use_dtype(self.builder.activations):
            return add_fully_connected(
                self.builder, hidden, Constant(self.weights[rows]), bias=Constant(self.bias[rows])
            )

    def _select_gates(self, gates: View, first_gate: int, end_gate: int) -> View:
        hidden_size = self.weights.shape[1]
        return slice_view(self.builder, gates, {1: slice(first_gate * hidden_size, end_gate * hidden_size)})

    def _add(self, a: View, b: View) -> View:
        return add_binary(self.builder, "ADD", a, b)

    def _multiply(self, a: View, b: View) -> View:
        return add_binary(self.builder, "MUL", a, b)


def lower_recurrent(builder: GraphBuilder, node: Node) -> list[Value]:
    """Lower LSTM, GRU or RNN to its outputs: each step's hidden state, the last hidden state, and any last cell."""
    x, is_batch_first = make_activation(builder, node.get_input(0)), node.attributes.get("layout", 0)
    if is_batch_first:
        x = transpose_view(x, [1, 0, 2])
    _check_attributes(node, step_count=x.shape[0])
    directions = [_unroll_direction(builder, node, x, index) for index in range(node.get_constant(1).shape[0])]
    sequence, *states = (
        concatenate_values(builder, parts, len(parts[0].shape) - 3) for parts in zip(*directions, strict=True)
    )
    if is_batch_first:
        return [transpose_view(sequence, [2, 0, 1, 3]), *(transpose_view(state, [1, 0, 2]) for state in states)]
    return [sequence, *states]


def _check_attributes(node: Node, step_count: int) -> None:
    direction_count = node.get_constant(1).shape[0]
    allowed = [_DEFAULT_ACTIVATIONS[node.kind], *([["Relu"]] if node.kind == "RNN" else [])]
    node.require_attribute("activations", *(functions * direction_count for functions in allowed))
    node.require_attribute("input_forget", 0)
    if node.has_input(6) and node.get_input(6).shape[2] != (size := node.get_constant(2).shape[2]):
        raise QuantizeError(
            f"its weights are for {size} units and its state for more, as when the exporter drops proj_size. "
            "Use a Linear layer after a plain LSTM"
        )
    if "clip" in node.attributes or (node.has_input(7) and node.get_constant(7).data.any()):
        raise QuantizeError("it has peepholes or a clip threshold. Export the layer without them")
    if node.has_input(4) and (node.get_constant(4).data != step_count).any():
        raise QuantizeError(f"its sequences are shorter than the input's {step_count} steps. Export it without packing")


def _unroll_direction(builder: GraphBuilder, node: Node, x: View, direction: int) -> list[View]:
    """The hidden states [step, 1, batch, unit], and each last state [1, batch, unit], for `x` [step, batch, input]."""
    step_count, batch_size, _ = x.shape
    input_weights, weights = (node.get_constant(index).data[direction] for index in (1, 2))
    gate_count, hidden_size = weights.shape
    input_bias, bias = (
        np.split(node.get_constant(3).data[direction], 2) if node.has_input(3) else np.zeros((2, gate_count))
    )
    with builder.use_dtype(builder.activations):
        projected = add_fully_connected(builder, x, Constant(input_weights), bias=Constant(input_bias))
    dtype: Activations = "int16" if step_count > 1 else builder.dtype
    projected = builder.make_view(builder.convert_tensor(projected.tensor, dtype))  # [step * batch, gate]
    state = [
        _get_initial_state(builder, node, index, direction, batch_size) for index in (5, 6)[: 1 + (node.kind == "LSTM")]
    ]
    is_reversed = direction == 1 or node.attributes.get("direction") == "reverse"
    cell, label, hidden_states = _Cell(builder, node, weights, bias), f"{len(builder.tensors)}", {}
    for step in range(step_count)[:: -1 if is_reversed else 1]:
        with builder.use_dtype(dtype), builder.share_scales(label):
            rows = slice_view(builder, projected, {0: slice(step * batch_size, (step + 1) * batch_size)})
            state = cell.add_step(rows, state)
        hidden_states[step] = replace(state[0], tensor=builder.convert_tensor(state[0].tensor, builder.dtype))
    sequence = concatenate_values(builder, [hidden_states[step] for step in range(step_count)], 0)
    return [
        builder.reshape_view(sequence, (step_count, 1, batch_size, hidden_size)),
        *(builder.reshape_view(part, (1, batch_size, hidden_size)) for part in state),
    ]


def _get_initial_state(builder: GraphBuilder, node: Node, index: int, direction: int, batch_size: int) -> View:
    """Input `index` of `node` for one direction, as [batch, unit]. It is zero if absent."""
    shape, axis = (batch_size, node.get_constant(2).shape[2]), node.attributes.get("layout", 0)
    if not node.has_input(index):
        return make_activation(builder, Constant(np.zeros(shape)))
    value = node.get_input(index)
    if isinstance(value, Constant):  # an exporter may have fixed an open batch axis at another size
        rows = value.data.take(direction, axis)
        return make_activation(builder, Constant(rows if rows.shape == shape else np.broadcast_to(rows[:1], shape)))
    return builder.reshape_view(slice_view(builder, value, {axis: slice(direction, direction + 1)}), shape)
