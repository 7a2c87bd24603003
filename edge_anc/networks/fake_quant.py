"""Quantisation-aware training of any ONNX model that `quantize` accepts.

It runs the operators of the .tflite, so training simulates every rounding that the device performs.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
import torch
from numpy.typing import ArrayLike
from onnx import numpy_helper
from torch import Tensor, nn

from quantize.evaluate import get_constants, run_graph
from quantize.graph import CHANNEL_AXIS, Activations, Operator
from quantize.integers import quantize_layer_constants
from quantize.lowering.model import get_io_axis_order
from quantize.model import plan_model, quantize_model
from quantize.scales import Range, compute_range


class FakeQuantized(nn.Module):
    """The model in float, rounded wherever the .tflite rounds. Gradients pass straight through the rounding.

    The arguments are those of `quantize_model`. The parameters are the ONNX's own weights; the scales stay as
    calibrated. Inputs and outputs have the ONNX's shapes, with a batch in place of their leading 1.
    """

    def __init__(
        self,
        onnx_model: bytes,
        calibration: ArrayLike | None = None,
        activations: Activations = "int8",
        ranges: Mapping[str, Range] | None = None,
    ) -> None:
        super().__init__()
        self._activations = activations
        self._graph, self._scales = plan_model(onnx_model, calibration, activations, ranges or {})
        self._tensors = self._graph.get_tensors_by_name()
        self._model = onnx.load_model_from_string(onnx_model)
        # A weight with a second use may also be part of a folded constant, which no gradient reaches.
        use_counts = Counter(name for node in self._model.graph.node for name in node.input)
        reached = {tensor.origin.initializer for tensor in self._graph.tensors if tensor.origin}
        self._trainable_initializers = [
            entry
            for entry in self._model.graph.initializer
            if entry.name in reached and use_counts[entry.name] == 1 and np.prod(entry.dims) > 1
        ]
        self.weights = nn.ParameterList(
            torch.tensor(numpy_helper.to_array(entry)) for entry in self._trainable_initializers
        )

    @property
    def ranges(self) -> dict[str, Range]:
        """The calibrated range of each tensor, by name. With these, `quantize_model` needs no calibration data."""
        return {name: compute_range(scale) for name, scale in self._scales.items()}

    def onnx(self) -> bytes:
        """The float ONNX model with the current weights."""
        for entry, weight in zip(self._trainable_initializers, self.weights, strict=True):
            entry.CopyFrom(numpy_helper.from_array(weight.detach().cpu().numpy(), entry.name))
        return bytes(self._model.SerializeToString(deterministic=True))

    def tflite(self) -> bytes:
        """The quantised .tflite with the current weights and the calibrated scales."""
        return quantize_model(self.onnx(), None, self._activations, self.ranges)

    def forward(self, signal: Tensor) -> Tensor:
        """Map `signal`, [example, *input], to [example, *output].

        A stateful model takes and returns [sequence, step, ...], starting from a zero state.
        """
        constants = self._quantize_constants(signal.device)
        state = [signal.new_zeros(len(signal), *self._tensors[name].shape) for name in self._graph.inputs[1:]]
        outputs = []
        for inputs in signal.unbind(1) if state else [signal]:
            stored = inputs.permute(get_io_axis_order(inputs.ndim)).unsqueeze(1)
            rounded = self._round_tensor(self._graph.inputs[0], stored)
            output, *state = run_graph(self._graph, constants, [rounded, *state], self._round_output, torch)
            outputs.append(output[:, 0].permute(np.argsort(get_io_axis_order(output.ndim - 1)).tolist()))
        return torch.stack(outputs, 1) if state else outputs[0]

    def _quantize_constants(self, device: torch.device) -> dict[str, Any]:
        """Every constant as the .tflite would hold it now."""
        weights = {entry.name: weight for entry, weight in zip(self._trainable_initializers, self.weights, strict=True)}
        values, floats = get_constants(self._graph), {}
        for name, tensor in self._tensors.items():
            if tensor.data is None or tensor.dtype != "float32":
                continue
            if (origin := tensor.origin) and origin.initializer in weights:
                value = origin.factor * weights[origin.initializer].permute(origin.order).reshape(tensor.shape)
            else:
                value = torch.tensor(tensor.data, device=device)
            floats[name], values[name] = replace(tensor, data=value.detach().cpu().numpy()), value[None]
        rounded = {name: self._round_tensor(name, values[name]) for name in floats if name in self._scales}
        for operator in self._graph.operators:
            if operator.kind in CHANNEL_AXIS:
                layer = quantize_layer_constants(operator, floats, self._scales[operator.inputs[0]])
                for name, integers in zip(operator.inputs[1:], layer, strict=True):
                    exact = values[name]
                    rounded[name] = exact + (exact.new_tensor(integers.dequantize_data()) - exact).detach()
        return values | rounded

    def _round_output(self, operator: Operator, values: Tensor) -> Tensor:
        return values if operator.preserves_values else self._round_tensor(operator.outputs[0], values)

    def _round_tensor(self, name: str, values: Tensor) -> Tensor:
        scale = self._scales[name]
        limits = np.iinfo(scale.dtype)
        return torch.fake_quantize_per_tensor_affine(values, scale.step, scale.zero_point, limits.min, limits.max)
