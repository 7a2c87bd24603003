"""Rounds a float graph's constants and gives every tensor its integer type."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from quantize.graph import CHANNEL_AXIS, FLOAT_ONLY, Graph, Model, Operator, Tensor, resolve_names
from quantize.scales import Scale

WEIGHT_LIMIT = 127
# With int32, CMSIS-NN's 16x8 kernels give wrong values and no error.
BIAS_TYPE = {"int8": "int32", "int16": "int64"}
# Leaves accumulator headroom for the products.
BIAS_LIMIT = {"int8": 2.0**30, "int16": 2.0**38}


def quantize_graph(graph: Graph, scales: Mapping[str, Scale]) -> Model:
    """The integer model of the float `graph`, given the scale of each activation by name."""
    floats = graph.get_tensors_by_name()
    tensors = {name: _quantize_activation(floats[name], scales[name]) for name in graph.inputs}
    layers: dict[tuple[tuple[str, ...], Scale], tuple[Tensor, Tensor]] = {}  # the steps of a sequence share weights
    operators = []
    for operator in graph.operators:
        if operator.kind in CHANNEL_AXIS:
            signal = operator.inputs[0]
            if (key := (operator.inputs[1:], scales[signal])) not in layers:
                layers[key] = quantize_layer_constants(operator, floats, scales[signal])
            weights, bias = layers[key]
            tensors.update({weights.name: weights, bias.name: bias})
            operator = replace(operator, inputs=(signal, weights.name, bias.name))
        for name in (*operator.inputs, *operator.outputs):
            if name not in tensors:
                tensors[name] = _quantize_activation(floats[name], scales[name]) if name in scales else floats[name]
        operators += _convert_to_file_form(operator, tensors)
    return resolve_names(replace(graph, tensors=tuple(tensors.values()), operators=tuple(operators)))


def _convert_to_file_form(operator: Operator, tensors: dict[str, Tensor]) -> list[Operator]:
    """The operators that stand for `operator` in the .tflite. New tensors are added to `tensors`."""
    output = tensors[operator.output]
    if operator.kind == "TRANSPOSE_CONV":
        shape = Tensor(f"{output.name}/shape", (4,), "int32", data=np.array(output.shape, np.int32))
        tensors[shape.name] = shape
        signal, weights, bias = operator.inputs
        options = {key: value for key, value in operator.options.items() if key != "outputSize"}
        return [replace(operator, inputs=(shape.name, weights, signal, bias), options=options)]
    if operator.kind == "SIGN":
        return _expand_sign(tensors[operator.inputs[0]], output, tensors)
    if operator.kind in FLOAT_ONLY:
        argument, result = f"{output.name}/argument", f"{output.name}/result"
        tensors.update({name: Tensor(name, output.shape) for name in (argument, result)})
        return [
            Operator("DEQUANTIZE", operator.inputs, (argument,)),
            Operator(operator.kind, (argument,), (result,)),
            Operator("QUANTIZE", (result,), operator.outputs),
        ]
    return [operator]


def _expand_sign(x: Tensor, output: Tensor, tensors: dict[str, Tensor]) -> list[Operator]:
    """Operators that clamp `x` to one step either side of zero, and divide it by that step."""

    def add_tensor(suffix: str, integer: int | None = None, **fields: Any) -> str:
        tensor = replace(x, name=f"{output.name}/{suffix}", **fields)
        if integer is not None:
            shape = (1,) * len(x.shape)
            tensor = replace(tensor, shape=shape, data=np.full(shape, np.clip(integer, *x.limits), x.dtype))
        tensors[tensor.name] = tensor
        return tensor.name

    lower, upper = add_tensor("lower", x.zero_point - 1), add_tensor("upper", x.zero_point + 1)
    raised, clamped = add_tensor("raised"), add_tensor("clamped")
    gain = add_tensor("gain", 1, scales=(1 / x.scale,), zero_points=(0,))
    return [
        Operator("MAXIMUM", (x.name, lower), (raised,)),
        Operator("MINIMUM", (raised, upper), (clamped,)),
        Operator("MUL", (clamped, gain), (output.name,)),
    ]


def quantize_layer_constants(operator: Operator, floats: Mapping[str, Tensor], signal: Scale) -> tuple[Tensor, Tensor]:
    """Symmetric int8 weights with a scale for each output channel, and the bias at the accumulator's scale.

    `operator` is of a kind in CHANNEL_AXIS, `floats` has its float constants by name, and `signal` is its input's
    scale.
    """
    weights, bias = (floats[name].data for name in operator.inputs[1:])
    assert weights is not None
    assert bias is not None
    axis, activations = CHANNEL_AXIS[operator.kind], signal.dtype
    other_axes = tuple(other for other in range(weights.ndim) if other != axis)
    # A channel with near-zero weights gets a coarser step, so that its bias stays within BIAS_LIMIT.
    steps = np.maximum(
        np.abs(weights).max(other_axes) / WEIGHT_LIMIT, np.abs(bias) / signal.step / BIAS_LIMIT[activations]
    )
    steps = np.maximum(steps, steps.max() * 1e-6 or 1.0).astype(np.float32).astype(np.float64)
    if operator.kind == "FULLY_CONNECTED" and activations == "int16":  # CMSIS-NN has no per-channel form of it
        steps = steps.max(keepdims=True)
    name, bias_steps = operator.outputs[0], steps * signal.step
    rounded = np.round(weights / np.expand_dims(steps, other_axes)).astype(np.int8)
    bias_type, zero_points = BIAS_TYPE[activations], (0,) * len(steps)
    return (
        Tensor(f"{name}/w", weights.shape, "int8", tuple(steps), zero_points, axis=axis, data=rounded),
        Tensor(
            f"{name}/b",
            bias.shape,
            bias_type,
            tuple(bias_steps),
            zero_points,
            data=np.round(bias / bias_steps).astype(bias_type),
        ),
    )


def _quantize_activation(tensor: Tensor, scale: Scale) -> Tensor:
    data = None if tensor.data is None else scale.quantize(tensor.data).astype(scale.dtype)
    return Tensor(tensor.name, tensor.shape, scale.dtype, (scale.step,), (scale.zero_point,), data=data)
