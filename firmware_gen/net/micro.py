"""What an application on TFLite Micro needs to run a model: its bytes, its operator resolver and its arena's size."""

import math
from functools import lru_cache

import numpy as np

from firmware_gen.net.binding import BindingOptions, bind_model
from firmware_gen.net.compiler import TEMPLATES
from firmware_gen.net.float_subgraphs import FLOAT_FUNCTIONS
from firmware_gen.net.loading import convert_quantize_errors, load_declared_model
from firmware_gen.net.lowering import SUPPORTED_OPERATORS, lower_model
from firmware_gen.net.lstm import LSTM
from firmware_gen.net.memory import align_up, assign_offsets, compute_lifetimes, sort_by_size
from firmware_gen.net.shapes import resolve_shapes
from firmware_gen.net.svdf import SVDF
from firmware_gen.net.variables import count_variables
from firmware_gen.sources import Sources, check_name, rename_prefix, render_template
from quantize.flatbuffer import update_model
from quantize.graph import Model, Operator, Tensor

_ALIGNMENT = 16
_MISSING_OPERATORS = {"GELU", "TILE"}  # compiled here, but without a kernel in TFLite Micro
_KNOWN_OPERATORS = {*SUPPORTED_OPERATORS, *FLOAT_FUNCTIONS, "DEQUANTIZE", "SHAPE"} - _MISSING_OPERATORS
_MISSING_TYPES = {
    *((kind, "int8") for kind in ("EXP", "LOG", "SQRT")),
    *((kind, "int16") for kind in ("ARG_MAX", "ARG_MIN", "GATHER", "REDUCE_MAX", "REDUCE_MIN")),
    *((kind, "int16") for kind in ("SPACE_TO_BATCH_ND", "SQRT")),
}
_RUNTIME_SHAPE_OPERATORS = {"PACK", "SHAPE", "STRIDED_SLICE"}  # with which Keras computes the shape of a RESHAPE
_REDUCTIONS = ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN")
_IRREGULAR_METHODS = {"BATCH_MATMUL": "BatchMatMul", "PADV2": "PadV2", LSTM: "UnidirectionalSequenceLSTM"}

# Bounds on TFLite Micro's own records, in bytes with 32-bit pointers. None more than doubles with 64-bit ones.
_BASE_BYTES = 384
_PORT_BYTES = 64  # for each input and output of the model
_TENSOR_BYTES = 12
_NODE_BYTES = 32
_VARIABLE_BYTES = 64
_KERNEL_BYTES = 64  # an operator's options and private data, unless it is listed below
_OTHER_KERNEL_BYTES = {
    **dict.fromkeys(("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "AVERAGE_POOL_2D", "MAX_POOL_2D"), 112),
    **dict.fromkeys(("BATCH_MATMUL", "SQUARED_DIFFERENCE", "TRANSPOSE_CONV"), 160),
    **dict.fromkeys(("CONCATENATION", "MUL", "RESHAPE"), 48),
    **dict.fromkeys(("LOGISTIC", "TANH", "TRANSPOSE"), 16),
    "ELU": 272,
    SVDF: 96,
    LSTM: 1024,
    "STRIDED_SLICE": 128,
}
_SOFTMAX_TABLE_BYTES = 2 * 1040


def micro_sources(tflite: bytes, name: str = "net", *, binding: BindingOptions | None = None) -> Sources:
    """The headers `name_tflite.h` and `name_resolver.hpp` for the file content `tflite`, as file name to text.

    The model must be one that `compile_model` accepts with `binding`.
    """
    check_name(name)
    tflite, model = make_micro_model(tflite)
    resolved = resolve_shapes(model)
    lower_model(resolved, bind_model(resolved, binding))
    kinds = _list_kinds(model)
    values = {
        "content": np.frombuffer(tflite, np.uint8),
        "arena_32": compute_micro_arena_bytes(model),
        "arena_64": compute_micro_arena_bytes(model, pointer_bytes=8),
        "variable_count": count_variables(model),
        "methods": [
            _IRREGULAR_METHODS.get(kind, kind.title().replace("_", "")) for kind in kinds if kind in _KNOWN_OPERATORS
        ],
        "others": _list_missing_kernels(model),
    }
    files = ("net_tflite.h", "net_resolver.hpp")
    return rename_prefix({file: render_template(TEMPLATES / f"{file}.j2", **values) for file in files}, "net", name)


def make_micro_model(tflite: bytes) -> tuple[bytes, Model]:
    """The file content `tflite` and its model, with open axes and computed shapes resolved if TFLite Micro needs that.

    TFLite Micro takes every shape from the file, and ignores the one that a RESHAPE is given at run time.
    """
    declared = load_declared_model(tflite)
    resolved = resolve_shapes(declared)
    changed = {
        new
        for old, new in zip(declared.tensors, resolved.tensors, strict=True)
        if (new.shape != old.shape or new.data is not old.data)
    }
    remaining = {operator.index for operator in resolved.operators}
    if (
        all(tensor.data is not None for tensor in changed)
        and all(op.kind == "RESHAPE" for op in resolved.operators if changed.intersection(op.inputs))
        and all(op.kind in _RUNTIME_SHAPE_OPERATORS for op in declared.operators if op.index not in remaining)
    ):
        return tflite, declared
    with convert_quantize_errors():
        updated = update_model(tflite, resolved)
    return updated, load_declared_model(updated)


def list_micro_limitations(model: Model) -> list[str]:
    """A sentence for each reason that TFLite Micro cannot run `model`, from `make_micro_model`, as the C does."""
    limitations = [f"TFLite Micro has no kernel for {kind}." for kind in _list_missing_kernels(model)]
    for operator in model.operators:
        if operator.inputs and (operator.kind, operator.inputs[0].dtype) in _MISSING_TYPES:
            limitations.append(f"TFLite Micro has no {operator.inputs[0].dtype} {operator.kind}.")
        elif operator.kind == "SPACE_TO_BATCH_ND" and len(operator.inputs) == 3:
            paddings = operator.inputs[2].data
            if paddings is not None and paddings.any():
                limitations.append("TFLite Micro's SPACE_TO_BATCH_ND pads with an undefined value.")
    return list(dict.fromkeys(limitations))


def _list_missing_kernels(model: Model) -> list[str]:
    return [kind for kind in _list_kinds(model) if kind not in _KNOWN_OPERATORS]


def _list_kinds(model: Model) -> list[str]:
    return sorted({operator.kind for graph in (model, *model.subgraphs) for operator in graph.operators})


def compute_micro_arena_bytes(model: Model, pointer_bytes: int = 4) -> int:
    """An upper bound on TFLite Micro's arena for `model`, on a target with pointers of `pointer_bytes` (4 or 8).

    It covers the reference kernels and CMSIS-NN's. Tensors are allocated as by TFLite Micro's planner.
    """
    operators = model.operators
    planned_bytes, tensor_count = _plan_tensors(model)
    record_bytes = (
        _BASE_BYTES + _PORT_BYTES * (len(model.inputs) + len(model.outputs)) + _TENSOR_BYTES * len(model.tensors)
    )
    record_bytes += sum(_NODE_BYTES + _OTHER_KERNEL_BYTES.get(operator.kind, _KERNEL_BYTES) for operator in operators)
    record_bytes += _VARIABLE_BYTES * count_variables(model)
    for graph in model.subgraphs:
        record_bytes += _PORT_BYTES + (_NODE_BYTES + _KERNEL_BYTES) * len(graph.operators)
        record_bytes += _TENSOR_BYTES * len(graph.tensors)
    # Preparing an operator, and then planning, use the space that the tensors get afterwards.
    prepare_bytes = max((sum(64 + 4 * len(t.scales) for t in (*o.inputs, *o.outputs)) for o in operators), default=0)
    scratch_count = sum(
        4 if operator.kind in (*_REDUCTIONS, LSTM, SVDF) else 1
        for operator in operators
        if _estimate_scratch_bytes(operator)
    )
    planner_bytes = 24 * len(model.tensors) + 40 * tensor_count + 80 * scratch_count
    planner_bytes += sum(64 * len(graph.tensors) for graph in model.subgraphs)
    pointer_factor = pointer_bytes // 4
    temporary_bytes = pointer_factor * (256 + max(prepare_bytes + 12 * scratch_count, planner_bytes))
    return _align_size(
        max(planned_bytes, temporary_bytes) + pointer_factor * record_bytes + sum(map(_estimate_table_bytes, operators))
    )


@lru_cache(maxsize=1)
def _plan_tensors(model: Model) -> tuple[int, int]:
    """The bytes that TFLite Micro's planner needs for the tensors and scratch buffers, and the tensors' number."""
    operators = model.operators
    uses = [model.inputs, *((*operator.inputs, *operator.outputs) for operator in operators), model.outputs]
    lifetimes: dict[object, tuple[int, int]] = compute_lifetimes(uses)
    # Of two buffers of equal size, the planner allocates the later first.
    sizes: dict[object, int] = {
        t: _align_size(_get_size_bytes(t)) for t in reversed(model.tensors) if t in lifetimes and t.data is None
    }
    scratch: dict[object, int] = {
        operator: _align_size(size) for operator in reversed(operators) if (size := _estimate_scratch_bytes(operator))
    }
    lifetimes |= {operator: (operator.index + 1,) * 2 for operator in operators}
    # The scratch buffers depend on the kernels, and a greedy plan can get worse as a buffer shrinks.
    planned_bytes = max(
        assign_offsets(sort_by_size(scratch | sizes), lifetimes, _ALIGNMENT, {})[1],
        assign_offsets(sort_by_size(sizes), lifetimes, _ALIGNMENT, {})[1] + max(scratch.values(), default=0),
    )
    return planned_bytes, len(sizes)


def _align_size(size_bytes: int) -> int:
    return align_up(size_bytes, _ALIGNMENT)


def _get_size_bytes(tensor: Tensor) -> int:
    return tensor.size * {"int8": 1, "uint8": 1, "int16": 2, "int64": 8}.get(tensor.dtype, 4)


def _estimate_table_bytes(operator: Operator[Tensor]) -> int:
    """The persistent memory of the operator's kernel, apart from its private data."""
    if operator.kind == "BATCH_MATMUL":
        return sum(_align_size(_get_size_bytes(tensor)) for tensor in operator.inputs)  # transposed copies
    if operator.kind in ("ASSIGN_VARIABLE", SVDF):
        row_sums_bytes = _align_size(4 * operator.inputs[1].shape[0]) if operator.kind == SVDF else 0
        return _align_size(_get_size_bytes(operator.inputs[-1])) + row_sums_bytes
    if operator.kind == LSTM:
        variables = sum(_align_size(_get_size_bytes(tensor)) for tensor in operator.inputs[-2:])
        return variables + 8 * _align_size(4 * operator.output.shape[-1])  # and the row sums of eight matrices
    if operator.kind == "SOFTMAX" and operator.inputs[0].dtype == "int16":
        return _SOFTMAX_TABLE_BYTES
    if "CONV" in operator.kind or operator.kind == "FULLY_CONNECTED":
        return 2 * _align_size(4 * operator.output.shape[-1])  # a multiplier and a shift for each channel
    return 0


def _estimate_scratch_bytes(operator: Operator[Tensor]) -> int:
    """The scratch memory of the operator's kernel."""
    if not operator.outputs:
        return 0
    kind, output = operator.kind, operator.outputs[0]
    if kind == SVDF:
        return _align_size(4 * output.size * operator.options["rank"]) + _align_size(4 * output.size)
    if kind == "CONV_2D":
        return 4 * _align_size(math.prod(operator.inputs[1].shape[1:]))
    if kind == "DEPTHWISE_CONV_2D":
        return 2 * operator.inputs[1].size
    if kind == "TRANSPOSE_CONV":
        weights, stride = operator.inputs[1], operator.options["strideH"] + operator.options["strideW"]
        channel_count, height, width, _ = weights.shape
        row_buffer_bytes = 4 * channel_count * (height + stride) * (output.shape[2] + width + stride)
        return (
            max(
                4 * _get_size_bytes(output) + 8 * channel_count,
                row_buffer_bytes,
                weights.size + 4 * weights.size // channel_count,
            )
            + 4 * _ALIGNMENT
        )
    if kind in ("FULLY_CONNECTED", "AVERAGE_POOL_2D"):
        return 8 * output.shape[-1]
    if kind == LSTM:
        return 4 * _align_size(_get_size_bytes(operator.inputs[-1]))
    if kind in _REDUCTIONS:
        return _align_size(4 * output.size) + 4 * _ALIGNMENT
    return 0
