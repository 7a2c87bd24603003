"""Runs a graph in floating point on a batch of examples.

Every value has a leading batch axis that its tensor lacks. The kernels use only the API common to NumPy and PyTorch, so
that calibration and quantisation-aware training run the same code.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from types import ModuleType
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from quantize.graph import Graph, Operator

type Array = Any  # numpy.ndarray or torch.Tensor
type Options = Mapping[str, Any]

SAME, VALID = schema.Padding.SAME, schema.Padding.VALID
RELU, RELU6 = schema.ActivationFunctionType.RELU, schema.ActivationFunctionType.RELU6


def get_constants(graph: Graph) -> dict[str, Any]:
    """The constants by name: float ones as [1, *shape] arrays, integer ones (shapes, axes) as lists."""
    return {
        tensor.name: tensor.data[None] if tensor.dtype == "float32" else tensor.data.tolist()
        for tensor in graph.tensors
        if tensor.data is not None
    }


def run_graph(
    graph: Graph,
    constants: Mapping[str, Any],
    inputs: Sequence[Array],
    visit: Callable[[Operator, Array], Array],
    xp: ModuleType = np,
) -> list[Array]:
    """The outputs of one invocation of `graph`. Inputs and outputs are [example, *shape] arrays of the module `xp`.

    `constants` is as from `get_constants`. `visit` receives each operator and its result, and returns the value that
    later operators read.
    """
    values = {**constants, **dict(zip(graph.inputs, inputs, strict=True))}
    for operator in graph.operators:
        result = run_operator(operator, [values[name] for name in operator.inputs], xp)
        values[operator.outputs[0]] = visit(operator, result)
    return [values[name] for name in graph.outputs]


def run_operator(operator: Operator, inputs: Sequence[Any], xp: ModuleType = np) -> Array:
    """The [example, *shape] output of `operator`, after its fused activation. `xp` is numpy or torch."""
    result = KERNELS[operator.kind](xp, operator.options, *inputs)
    activation = operator.options.get("fusedActivationFunction")
    return result.clip(0, 6 if activation == RELU6 else None) if activation else result


def compute_same_padding(size: int, span: int, stride: int) -> tuple[int, int]:
    """TFLite's SAME padding (before, after) of an axis of `size` elements, for a dilated kernel size of `span`."""
    total = max((-(-size // stride) - 1) * stride + span - size, 0)
    return total // 2, total - total // 2


def _pad_array(xp: ModuleType, x: Array, widths: Sequence[Sequence[int]], fill: float = 0.0) -> Array:
    sizes = x.shape[1:]
    outer = [before + size + after for size, (before, after) in zip(sizes, widths, strict=True)]
    inner = [slice(before, before + size) for size, (before, _) in zip(sizes, widths, strict=True)]
    padded = xp.full((len(x), *outer), fill, dtype=x.dtype, device=x.device)
    padded[(slice(None), *inner)] = x
    return padded


def _iterate_kernel_taps(
    xp: ModuleType, options: Options, x: Array, kernel: Sequence[int], fill: float = 0.0
) -> Iterator[tuple[int, int, Array]]:
    """The row and column of each kernel tap, and the input elements that it multiplies."""
    strides = options["strideH"], options["strideW"]
    dilations = options.get("dilationHFactor", 1), options.get("dilationWFactor", 1)
    span = [(size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations, strict=True)]
    if options["padding"] == SAME:
        x = _pad_array(
            xp, x, [(0, 0), *map(compute_same_padding, x.shape[2:4], span, strides, strict=True), (0, 0)], fill
        )
    height, width = x.shape[2] - span[0] + 1, x.shape[3] - span[1] + 1
    for row, column in np.ndindex(*kernel):
        top, left = row * dilations[0], column * dilations[1]
        yield row, column, x[:, :, top : top + height : strides[0], left : left + width : strides[1]]


def _convolve_2d(xp: ModuleType, options: Options, x: Array, weights: Array, bias: Array) -> Array:
    depth = weights.shape[-1]
    if (group_count := x.shape[-1] // depth) > 1:
        width = weights.shape[1] // group_count
        spans = [(slice(i * depth, (i + 1) * depth), slice(i * width, (i + 1) * width)) for i in range(group_count)]
        return xp.concatenate([_convolve_2d(xp, options, x[..., i], weights[:, o], bias[:, o]) for i, o in spans], -1)
    taps = _iterate_kernel_taps(xp, options, x, weights.shape[2:4])
    return sum(_multiply_weights(patch, weights[0, :, row, column]) for row, column, patch in taps) + bias[0]


def _convolve_transposed(xp: ModuleType, options: Options, x: Array, weights: Array, bias: Array) -> Array:
    """With VALID padding. The option `outputSize`, (height, width), becomes the operator's first input in the file."""
    result = xp.zeros((*x.shape[:2], *options["outputSize"], weights.shape[1]), dtype=x.dtype, device=x.device)
    stride_h, stride_w = options["strideH"], options["strideW"]
    for row, column in np.ndindex(*weights.shape[2:4]):
        rows = slice(row, row + (x.shape[2] - 1) * stride_h + 1, stride_h)
        columns = slice(column, column + (x.shape[3] - 1) * stride_w + 1, stride_w)
        result[:, :, rows, columns] += _multiply_weights(x, weights[0, :, row, column])
    return result + bias[0]


def _convolve_depthwise(xp: ModuleType, options: Options, x: Array, weights: Array, bias: Array) -> Array:
    if (depth_multiplier := options["depthMultiplier"]) > 1:
        x = xp.stack([x] * depth_multiplier, -1).reshape(*x.shape[:-1], -1)
    taps = _iterate_kernel_taps(xp, options, x, weights.shape[2:4])
    return sum(patch * weights[0, 0, row, column] for row, column, patch in taps) + bias[0]


def _multiply_weights(x: Array, weights: Array) -> Array:
    return (x.reshape(-1, x.shape[-1]) @ weights.T).reshape(*x.shape[:-1], -1)


def _stack_pool_windows(xp: ModuleType, options: Options, x: Array, fill: float = 0.0) -> Array:
    kernel = options["filterHeight"], options["filterWidth"]
    return xp.stack([patch for _, _, patch in _iterate_kernel_taps(xp, options, x, kernel, fill)])


def _compute_average_pool(xp: ModuleType, options: Options, x: Array) -> Array:
    return _stack_pool_windows(xp, options, x).sum(0) / _stack_pool_windows(xp, options, xp.ones_like(x)).sum(0)


def _compute_softmax(xp: ModuleType, _: Options, x: Array) -> Array:
    exponentials = xp.exp(x - xp.amax(x, axis=-1, keepdims=True))
    return exponentials / exponentials.sum(axis=-1, keepdims=True)


def _compute_log_softmax(xp: ModuleType, _: Options, x: Array) -> Array:
    shifted = x - xp.amax(x, axis=-1, keepdims=True)
    return shifted - xp.log(xp.exp(shifted).sum(axis=-1, keepdims=True))


def _gather_indices(x: Array, axis: int, indices: Sequence[int]) -> Array:
    return x[(*[slice(None)] * (axis + 1), list(indices))]


def _slice_array(_xp: ModuleType, _options: Options, x: Array, *bounds: Sequence[int]) -> Array:
    for axis, span in enumerate(map(slice, *bounds, strict=True)):
        if span.step < 0:  # PyTorch has no negative steps
            x = _gather_indices(x, axis, range(x.shape[axis + 1])[span])
        else:
            x = x[(*[slice(None)] * (axis + 1), span)]
    return x


def _resize_nearest(_xp: ModuleType, _options: Options, x: Array, sizes: Sequence[int]) -> Array:
    """For integer factors."""
    for axis, size in enumerate(sizes, 1):
        x = _gather_indices(x, axis, [index * x.shape[axis + 1] // size for index in range(size)])
    return x


def _concatenate_arrays(xp: ModuleType, options: Options, *parts: Array) -> Array:
    batch_size = max(map(len, parts))
    return xp.concatenate([xp.broadcast_to(part, (batch_size, *part.shape[1:])) for part in parts], options["axis"] + 1)


def _skip_batch_axis(axes: Sequence[int]) -> tuple[int, ...]:
    return tuple(axis + 1 for axis in axes)


KERNELS: dict[str, Callable[..., Array]] = {
    "ABS": lambda xp, options, x: abs(x),
    "ADD": lambda xp, options, a, b: a + b,
    "ARG_MAX": lambda xp, options, x, axes: xp.asarray(x.argmax(axes[0] + 1), dtype=x.dtype),
    "ARG_MIN": lambda xp, options, x, axes: xp.asarray(x.argmin(axes[0] + 1), dtype=x.dtype),
    "AVERAGE_POOL_2D": _compute_average_pool,
    "BATCH_MATMUL": lambda xp, options, a, b: a @ (b.swapaxes(-1, -2) if options["adjY"] else b),
    "CONCATENATION": _concatenate_arrays,
    "CONV_2D": _convolve_2d,
    "COS": lambda xp, options, x: xp.cos(x),
    "DEPTHWISE_CONV_2D": _convolve_depthwise,
    "ELU": lambda xp, options, x: x.clip(0, None) + xp.expm1(x.clip(None, 0)),
    "EXP": lambda xp, options, x: xp.exp(x),
    "FULLY_CONNECTED": lambda xp, options, x, weights, bias: _multiply_weights(x, weights[0]) + bias[0],
    "GATHER": lambda xp, options, x, indices: _gather_indices(x, options["axis"], indices),
    "HARD_SWISH": lambda xp, options, x: x * (x / 6 + 0.5).clip(0, 1),
    "LEAKY_RELU": lambda xp, options, x: xp.where(x < 0, x * options["alpha"], x),
    "LOG": lambda xp, options, x: xp.log(x.clip(1e-30, None)),
    "LOGISTIC": lambda xp, options, x: 0.5 + 0.5 * xp.tanh(0.5 * x),
    "LOG_SOFTMAX": _compute_log_softmax,
    "MAXIMUM": lambda xp, options, a, b: xp.maximum(a, b),
    "MAX_POOL_2D": lambda xp, options, x: xp.amax(_stack_pool_windows(xp, options, x, -np.inf), 0),
    "MEAN": lambda xp, options, x, axes: x.mean(axis=_skip_batch_axis(axes), keepdims=options["keepDims"]),
    "MINIMUM": lambda xp, options, a, b: xp.minimum(a, b),
    "MUL": lambda xp, options, a, b: a * b,
    "PAD": lambda xp, options, x, widths: _pad_array(xp, x, widths),
    "PRELU": lambda xp, options, x, slopes: xp.where(x < 0, x * slopes, x),
    "QUANTIZE": lambda xp, options, x: x,
    "REDUCE_MAX": lambda xp, options, x, axes: xp.amax(x, axis=_skip_batch_axis(axes), keepdims=options["keepDims"]),
    "REDUCE_MIN": lambda xp, options, x, axes: xp.amin(x, axis=_skip_batch_axis(axes), keepdims=options["keepDims"]),
    "RELU": lambda xp, options, x: x.clip(0, None),
    "RESHAPE": lambda xp, options, x, shape: x.reshape(len(x), *shape),
    "RESIZE_NEAREST_NEIGHBOR": _resize_nearest,
    # The integer kernel returns its maximum for an input of zero, not infinity.
    "RSQRT": lambda xp, options, x: x.clip(1e-12, None) ** -0.5,
    "SIGN": lambda xp, options, x: xp.sign(x),  # not in TFLite Micro: the file has a clamp and a MUL
    "SIN": lambda xp, options, x: xp.sin(x),
    "SOFTMAX": _compute_softmax,
    "STRIDED_SLICE": _slice_array,
    "SUB": lambda xp, options, a, b: a - b,
    "SUM": lambda xp, options, x, axes: x.sum(axis=_skip_batch_axis(axes), keepdims=options["keepDims"]),
    "TANH": lambda xp, options, x: xp.tanh(x),
    "TRANSPOSE": lambda xp, options, x, order: xp.moveaxis(x, _skip_batch_axis(order), tuple(range(1, x.ndim))),
    "TRANSPOSE_CONV": _convolve_transposed,
}
