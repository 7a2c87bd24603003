"""Resolves a model's open axes, and evaluates the operators that compute shapes from them.

A model that is converted with an open batch size stores 1 for every axis that depends on it. The inputs keep that
size. Inside the graph it can be wrong: SPACE_TO_BATCH_ND multiplies the batch, and RESHAPE merges it with other axes.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np
from ai_edge_litert.schema_py_generated import Padding

from firmware_gen.errors import GenerateError
from firmware_gen.net.float_subgraphs import FLOAT_FUNCTIONS, quantize_floats
from firmware_gen.net.formulas import FORMULAS
from firmware_gen.net.movement import MOVEMENTS, PADDING_MOVEMENTS, Array, get_data_inputs
from firmware_gen.net.operands import check_element_count, get_constant_input, report_invalid_operands
from quantize.flatbuffer import MAX_TOTAL_ELEMENTS
from quantize.graph import Model, Operator, Shape, Tensor

_INDEX_FUNCTIONS: dict[str, Callable[..., Array]] = {
    "ADD": np.add,
    "CAST": np.asarray,
    "FLOOR_DIV": np.floor_divide,
    "FLOOR_MOD": np.mod,
    "MAXIMUM": np.maximum,
    "MINIMUM": np.minimum,
    "MUL": np.multiply,
    "NEG": np.negative,
    "SUB": np.subtract,
}
_INDEX_REDUCTIONS: dict[str, Callable[..., Array]] = {"REDUCE_PROD": np.prod, "SUM": np.sum}
_ELEMENTWISE = {*FORMULAS, *FLOAT_FUNCTIONS, "DEQUANTIZE", "L2_NORMALIZATION", "LOG_SOFTMAX", "SOFTMAX"}


def resolve_shapes(model: Model) -> Model:
    """`model` with the true size of each open axis, and constants in place of the operators that compute shapes.

    Tensors keep their indices. An operator that cannot be evaluated is left as it is, for the lowering to report.
    """
    resolved: dict[Tensor, Tensor] = {}
    operators = []
    element_count = sum(tensor.size for tensor in model.tensors)

    def get_resolved(tensors: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        return tuple(resolved.get(tensor, tensor) for tensor in tensors)

    for declared in model.operators:
        operator = replace(declared, inputs=get_resolved(declared.inputs))
        outputs = operator.outputs
        with suppress(GenerateError), report_invalid_operands(operator):
            outputs = _resolve_outputs(operator)
        for old, new in zip(operator.outputs, outputs, strict=True):
            resolved[old] = new
            element_count += new.size - old.size
        if element_count > MAX_TOTAL_ELEMENTS:
            raise GenerateError(
                f"With its open axes resolved, the model exceeds {MAX_TOTAL_ELEMENTS:,} elements in all its tensors. "
                "Use a smaller model."
            )
        if all(new.data is old.data for old, new in zip(operator.outputs, outputs, strict=True)):
            operators.append(replace(operator, outputs=outputs))
    return replace(
        model,
        tensors=get_resolved(model.tensors),
        operators=tuple(operators),
        inputs=get_resolved(model.inputs),
        outputs=get_resolved(model.outputs),
    )


def _resolve_outputs(operator: Operator[Tensor]) -> tuple[Tensor, ...]:
    if (values := _evaluate_constants(operator)) is not None:
        for value in values:
            check_element_count(operator, value.shape)
        return tuple(
            replace(tensor, shape=value.shape, data=value.astype(tensor.dtype))
            for tensor, value in zip(operator.outputs, values, strict=True)
        )
    outputs = []
    for tensor, shape in zip(operator.outputs, _infer_shapes(operator), strict=True):
        check_element_count(operator, shape)
        is_open = len(shape) == len(tensor.shape) and all(
            old in (1, new) and new > 0 for old, new in zip(tensor.shape, shape, strict=True)
        )
        if operator.kind in ("ARG_MAX", "ARG_MIN"):  # An index is its own real value.
            tensor = replace(tensor, scales=(1.0,), zero_points=(0,))
        outputs.append(replace(tensor, shape=shape) if is_open and shape != tensor.shape else tensor)
    return tuple(outputs)


def _evaluate_constants(operator: Operator[Tensor]) -> list[Array] | None:
    """The outputs of `operator` if they are known at compile time. Quantised arithmetic is left to the kernels."""
    kind = operator.kind
    if kind == "SHAPE":
        return [np.array(operator.inputs[0].shape)]
    if kind == "DEQUANTIZE" and operator.inputs[0].data is not None and operator.inputs[0].scales:
        return [operator.inputs[0].dequantize_data()]
    values = [tensor.data for tensor in operator.inputs if tensor.data is not None and not tensor.scales]
    if not values or len(values) < len(operator.inputs):
        return None
    if kind in MOVEMENTS and kind not in PADDING_MOVEMENTS:
        sources = [values[operator.inputs.index(tensor)] for tensor in get_data_inputs(operator)]
        return MOVEMENTS[kind](operator, sources)
    if kind == "QUANTIZE" and operator.inputs[0].dtype == "float32" and operator.output.quantized:
        return [quantize_floats(values[0], operator.output)]
    if operator.options.get("fusedActivationFunction"):
        return None
    if kind in _INDEX_FUNCTIONS:
        check_element_count(operator, np.broadcast_shapes(*(value.shape for value in values)))
        with np.errstate(all="raise"):
            return [np.asarray(_INDEX_FUNCTIONS[kind](*values))]
    if kind in _INDEX_REDUCTIONS:
        keep_axes = operator.options.get("keepDims", False)
        return [np.asarray(_INDEX_REDUCTIONS[kind](values[0], tuple(values[1].ravel()), keepdims=keep_axes))]
    return None


def _infer_shapes(operator: Operator[Tensor]) -> list[Shape]:
    """The shape of each output of `operator`, from its inputs; the declared shapes for a kind without a rule."""
    kind, options = operator.kind, operator.options
    shapes = [tensor.shape for tensor in operator.inputs]
    if kind in MOVEMENTS:
        placeholders = [np.broadcast_to(np.int8(0), tensor.shape) for tensor in get_data_inputs(operator)]
        return [result.shape for result in MOVEMENTS[kind](operator, placeholders)]
    if kind in _ELEMENTWISE:
        return [np.broadcast_shapes(*shapes)]
    match kind:
        case "CONV_2D" | "DEPTHWISE_CONV_2D":
            channel_count = shapes[1][0 if kind == "CONV_2D" else 3]
            return [(*_infer_window_shape(operator, shapes[1][1:3]), channel_count)]
        case "AVERAGE_POOL_2D" | "MAX_POOL_2D":
            return [(*_infer_window_shape(operator, (options["filterHeight"], options["filterWidth"])), shapes[0][3])]
        case "TRANSPOSE_CONV":
            return [tuple(get_constant_input(operator, 0).tolist())]
        case "RESIZE_BILINEAR":
            return [(shapes[0][0], *get_constant_input(operator, 1).tolist(), shapes[0][3])]
        case "FULLY_CONNECTED":
            output_count, depth = shapes[1]
            row_shape = shapes[0][:-1] if options.get("keepNumDims") else (math.prod(shapes[0]) // depth,)
            return [(*row_shape, output_count)]
        case "BATCH_MATMUL":
            first, second = shapes
            matrix_shape = first[-1 if options.get("adjX") else -2], second[-2 if options.get("adjY") else -1]
            return [(*np.broadcast_shapes(first[:-2], second[:-2]), *matrix_shape)]
        case "ARG_MAX" | "ARG_MIN" | "MEAN" | "REDUCE_MAX" | "REDUCE_MIN" | "SUM":
            axes = {axis % len(shapes[0]) for axis in get_constant_input(operator, 1).ravel().tolist()}
            kept_axes = [axis for axis in range(len(shapes[0])) if axis not in axes or options.get("keepDims")]
            return [tuple(1 if axis in axes else shapes[0][axis] for axis in kept_axes)]
    return [tensor.shape for tensor in operator.outputs]


def _infer_window_shape(operator: Operator[Tensor], tap_counts: Shape) -> Shape:
    """The batch size, height and width of the output of a convolution or pool with `tap_counts` rows and columns."""
    options, (batch_size, *lengths, _) = operator.options, operator.inputs[0].shape
    shape = [batch_size]
    for axis, length, tap_count in zip("HW", lengths, tap_counts, strict=True):
        overhang = (
            0 if options["padding"] == Padding.SAME else (tap_count - 1) * options.get(f"dilation{axis}Factor", 1)
        )
        shape.append((length - overhang - 1) // options[f"stride{axis}"] + 1)
    return tuple(shape)
