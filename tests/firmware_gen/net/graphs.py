"""Builds small quantised models with random weights, and runs them in TFLite Micro, the oracle."""

import math
from dataclasses import replace

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from edge_anc.simulation.device_model import DeviceModel
from firmware_gen.net import HostModel
from firmware_gen.toolchain import WARNINGS
from quantize.flatbuffer import write_model
from quantize.graph import Graph, Operator, Tensor
from tests.tools import require_module, require_program

SAME, VALID = 0, 1
NONE, RELU, RELU_N1_TO_1, RELU6 = range(4)


class ModelBuilder:
    """Each method adds an operator and returns its output. `span` is the real value at a tensor's full scale."""

    def __init__(self, dtype, seed=0):
        self.dtype, self.random = dtype, np.random.default_rng(seed)
        self.tensors, self.operators, self.inputs = [], [], []

    def add_activation(self, shape, span=None, *, like=None, zero_point=None, dtype=None, data=None):
        dtype = like.dtype if like else dtype or self.dtype
        if like:
            scale, zero_point = like.scales[0], like.zero_point
        else:
            scale = (span or self.random.uniform(2, 6)) / (np.iinfo(dtype).max + 1)
            zero_point = int(self.random.integers(-40, 40)) if zero_point is None else zero_point
        return self.add_tensor(tuple(shape), dtype, (scale,), 0 if dtype == "int16" else zero_point, data=data)

    def add_tensor(self, shape, dtype="float32", scales=(), zero_point=0, **fields):
        name, zero_points = f"t{len(self.tensors)}", (zero_point,) * len(scales)
        self.tensors.append(Tensor(name, shape, dtype, scales, zero_points, **fields))
        return self.tensors[-1]

    def add_input(self, shape, span=None, **keywords):
        self.inputs.append(self.add_activation(shape, span, **keywords))
        return self.inputs[-1]

    def add_constant(self, shape, span=None, **keywords):
        return self.add_activation(shape, span, data=make_noise(self.random, shape, self.dtype), **keywords)

    def add_int32_constant(self, values):
        return self.add_tensor(np.shape(values), "int32", data=np.array(values))

    def add_operator(self, kind, inputs, output, **options):
        outputs = output if isinstance(output, list) else [output]
        self.operators.append(Operator(kind, tuple(inputs), tuple(outputs), options))
        return output

    def add_movement(self, kind, x, shape, *arguments, **options):
        return self.add_operator(
            kind, [x, *map(self.add_int32_constant, arguments)], self.add_activation(shape, like=x), **options
        )

    def add_reshape(self, x, *shape):
        return self.add_movement("RESHAPE", x, shape, shape)

    def add_transpose(self, x, *order):
        return self.add_movement("TRANSPOSE", x, [x.shape[axis] for axis in order], order)

    def add_pad(self, x, paddings):
        return self.add_movement("PAD", x, np.add(x.shape, np.sum(paddings, axis=1)).tolist(), paddings)

    def add_slice(self, x, *slices):
        slices = (*slices, *[slice(None)] * (len(x.shape) - len(slices)))
        masks = {
            "beginMask": sum((part.start is None) << axis for axis, part in enumerate(slices)),
            "endMask": sum((part.stop is None) << axis for axis, part in enumerate(slices)),
        }
        bounds = zip(*((part.start or 0, part.stop or 0, part.step or 1) for part in slices), strict=True)
        return self.add_movement("STRIDED_SLICE", x, np.empty(x.shape)[slices].shape, *bounds, **masks)

    def add_concatenation(self, parts, axis):
        shape = np.concatenate([np.empty(part.shape) for part in parts], axis).shape
        return self.add_operator("CONCATENATION", parts, self.add_activation(shape, like=parts[0]), axis=axis)

    def add_binary(self, kind, a, b, span=None, activation=NONE, **keywords):
        output = self.add_activation(np.broadcast_shapes(a.shape, b.shape), span, **keywords)
        options = {"fusedActivationFunction": activation} if kind in ("ADD", "SUB", "MUL") else {}
        return self.add_operator(kind, [a, b], output, **options)

    def add_unary(self, kind, x, span=None, **keywords):
        if kind == "TANH":
            span, keywords = 1, {"zero_point": 0}
        elif kind in ("LOGISTIC", "SOFTMAX"):
            span, keywords = (0.5 if x.dtype == "int8" else 1), {"zero_point": -128}
        elif kind == "LEAKY_RELU":
            return self.add_operator(kind, [x], self.add_activation(x.shape, span), alpha=keywords.get("alpha", 0.2))
        elif kind == "RELU6":
            keywords = {"like": x}
        options = {"beta": 1.0} if kind == "SOFTMAX" else {}
        return self.add_operator(
            kind, [x], self.add_activation(x.shape, span, **{"dtype": x.dtype, **keywords}), **options
        )

    def add_reduction(self, kind, x, axes, span=None, keep=True):
        shape = np.empty(x.shape, bool).sum(axis=tuple(axes), keepdims=keep).shape
        output = self.add_activation(shape, span, like=x if kind.startswith("REDUCE") else None)
        return self.add_operator(kind, [x, self.add_int32_constant(axes)], output, keepDims=keep)

    def add_matmul(self, a, b, span=None, adjX=False, adjY=False):
        left, right = np.zeros(a.shape), np.zeros(b.shape)
        shape = ((left.mT if adjX else left) @ (right.mT if adjY else right)).shape
        return self.add_operator("BATCH_MATMUL", [a, b], self.add_activation(shape, span), adjX=adjX, adjY=adjY)

    def add_layer(
        self, kind, x, shape, output, axis=0, per_channel=True, bias="default", scale=None, weights=None, **options
    ):
        output_count = shape[axis]
        depth = math.prod(shape) // output_count
        scales = self.random.uniform(0.5, 1.5, output_count if per_channel else 1) / 64 / math.sqrt(depth)
        scales = np.full_like(scales, scale) if scale else scales
        weights = self.random.integers(-127, 128, shape) if weights is None else weights
        inputs = [x, self.add_tensor(shape, "int8", tuple(scales), axis=axis, data=weights)]
        if bias:
            dtype = {"int8": "int32", "int16": "int64"}[x.dtype] if bias == "default" else bias
            max_bias = int(np.abs(weights).max()) * np.iinfo(x.dtype).max // 4
            values = self.random.integers(-max_bias, max_bias, output_count)
            inputs.append(self.add_tensor((output_count,), dtype, tuple(scales * x.scales[0]), data=values))
        return self.add_operator(kind, inputs, output, **options)

    def add_dense(self, x, output_count, span=None, activation=NONE, like=None, **keywords):
        output = self.add_activation((math.prod(x.shape[:-1]), output_count), span, like=like)
        return self.add_layer(
            "FULLY_CONNECTED", x, (output_count, x.shape[-1]), output, fusedActivationFunction=activation, **keywords
        )

    def add_convolution(
        self, x, output_count, size=(3, 3), stride=(1, 1), padding=SAME, dilation=(1, 1), activation=NONE, **keywords
    ):
        groups, depthwise = keywords.pop("groups", 1), keywords.pop("depthwise", False)
        output = self.add_activation(
            (*_compute_output_shape(x, size, stride, padding, dilation), output_count), like=keywords.pop("like", None)
        )
        keywords |= {
            "strideH": stride[0],
            "strideW": stride[1],
            "padding": padding,
            "fusedActivationFunction": activation,
        }
        keywords |= {"dilationHFactor": dilation[0], "dilationWFactor": dilation[1]}
        if depthwise:
            depth_multiplier = output_count // x.shape[3]
            return self.add_layer(
                "DEPTHWISE_CONV_2D",
                x,
                (1, *size, output_count),
                output,
                3,
                depthMultiplier=depth_multiplier,
                **keywords,
            )
        return self.add_layer("CONV_2D", x, (output_count, *size, x.shape[3] // groups), output, **keywords)

    def add_transposed_convolution(self, x, output_count, size, stride, padding=SAME, **keywords):
        output_size = [
            n * step + (max(taps - step, 0) if padding == VALID else 0)
            for n, step, taps in zip(x.shape[1:3], stride, size, strict=True)
        ]
        y = self.add_activation((x.shape[0], *output_size, output_count))
        self.add_layer(
            "TRANSPOSE_CONV",
            x,
            (output_count, *size, x.shape[3]),
            y,
            padding=padding,
            strideH=stride[0],
            strideW=stride[1],
            **keywords,
        )
        _, weights, *bias = self.operators[-1].inputs
        self.operators[-1] = replace(self.operators[-1], inputs=(self.add_int32_constant(y.shape), weights, x, *bias))
        return y

    def add_pool(self, kind, x, size=(3, 3), stride=(2, 2), padding=SAME, activation=NONE):
        output = self.add_activation((*_compute_output_shape(x, size, stride, padding, (1, 1)), x.shape[3]), like=x)
        options = {"filterHeight": size[0], "filterWidth": size[1], "strideH": stride[0], "strideW": stride[1]}
        return self.add_operator(kind, [x], output, padding=padding, fusedActivationFunction=activation, **options)

    def add_float_operator(self, kind, *inputs):
        return self.add_operator(kind, inputs, self.add_tensor(inputs[0].shape))

    def add_handle(self, name):
        return self.add_operator("VAR_HANDLE", [], self.add_tensor((), "resource"), container="", sharedName=name)

    def make_graph(self, *outputs, subgraphs=()):
        return Graph(tuple(self.tensors), tuple(self.operators), tuple(self.inputs), outputs, subgraphs=subgraphs)

    def write_tflite(self, *outputs, subgraphs=()):
        return write_model(self.make_graph(*outputs, subgraphs=subgraphs))


def _compute_output_shape(x, size, stride, padding, dilation):
    spans = [1 if padding == SAME else (taps - 1) * spacing + 1 for taps, spacing in zip(size, dilation, strict=True)]
    return x.shape[0], *((x.shape[1 + axis] - spans[axis]) // stride[axis] + 1 for axis in (0, 1))


def make_noise(random, shape, dtype):
    return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def make_stimulus(shape, dtype, step_count, seed=0):
    """Both extremes, zeros, then noise at levels from full scale to -40 dB."""
    random, limits = np.random.default_rng(seed), np.iinfo(dtype)
    levels = 10 ** random.uniform(-2, 0.2, step_count)
    signals = (make_noise(random, (step_count, *shape), dtype).T * levels).T
    signals[:3] = np.reshape([limits.min, limits.max, 0], (3, *[1] * len(shape)))
    return np.clip(signals, limits.min, limits.max).astype(dtype)


def make_interpreter(tflite, arena_bytes=1 << 22):
    runtime = require_module("tflite_micro.python.tflite_micro.runtime")
    return runtime.Interpreter.from_bytes(tflite, arena_size=arena_bytes)


def run_micro(tflite, sequence, state_count=0):
    """TFLite Micro's output 0 for each step of input 0, with the states paired by position."""
    return run_micro_with_roles(tflite, {0: sequence}, [0], {index: index for index in range(1, state_count + 1)})[0]


def run_micro_with_roles(tflite, sequences, output_indices, states):
    """TFLite Micro's sequence for each of `output_indices`, with its states fed back from their zero points.

    `sequences` maps input indices to [step, ...] arrays, and `states` maps input indices to output indices.
    """
    micro = make_interpreter(tflite)
    details = {index: micro.get_input_details(index) for index in states}
    state_values = {
        index: np.full(
            d["shape"], 0 if d["dtype"] == np.float32 else d["quantization_parameters"]["zero_points"][0], d["dtype"]
        )
        for index, d in details.items()
    }
    results = []
    for signals in zip(*sequences.values(), strict=True):
        for index, values in (*zip(sequences, signals, strict=True), *state_values.items()):
            micro.set_input(values, index)
        micro.invoke()
        results.append([micro.get_output(index) for index in output_indices])
        state_values = {index: micro.get_output(states[index]).reshape(details[index]["shape"]) for index in states}
    return [np.array(steps) for steps in zip(*results, strict=True)]


def run_litert(tflite, sequence):
    """As run_micro, on LiteRT's reference kernels: the oracle for what TFLite Micro lacks."""
    interpreter = Interpreter(model_content=tflite, experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    interpreter.allocate_tensors()
    results = []
    for values in sequence:
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], values)
        interpreter.invoke()
        results.append(interpreter.get_tensor(interpreter.get_output_details()[0]["index"]))
    return np.array(results)


def dequantize_values(integers, tensor):
    return ((integers.astype(int) - tensor.zero_point) * tensor.scale).astype(np.float32)


def assert_matches_micro(tflite, sequence=None, state_count=0, step_count=24):
    host = HostModel(tflite)
    sequence = make_stimulus(host.input.shape, host.input.dtype, step_count) if sequence is None else sequence
    expected = run_micro(tflite, sequence, state_count)
    np.testing.assert_array_equal(host.run(sequence), expected)
    return expected


def assert_core_matches_micro(tflite, core="cortex-m4", cc=None, state_count=0, step_count=5):
    """Compiled with every warning, and run in hw_sim."""
    device = DeviceModel.compile_for_core(tflite, core, cc and require_program(cc), WARNINGS)
    sequence = make_stimulus(device.input.shape, device.input.dtype, step_count)
    np.testing.assert_array_equal([device.invoke(x)[0] for x in sequence], run_micro(tflite, sequence, state_count))
