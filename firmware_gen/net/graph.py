"""Reduces a model to the integer operators that its outputs depend on, and validates their data flow."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from firmware_gen.errors import GenerateError
from firmware_gen.net.binding import Binding
from firmware_gen.net.float_subgraphs import (
    FLOAT_FUNCTIONS,
    find_integer_input,
    quantize_floats,
    remove_float_subgraphs,
)
from firmware_gen.net.lstm import LSTM, unroll_lstms
from firmware_gen.net.movement import COPY_BYTES, MOVEMENTS, get_data_inputs
from firmware_gen.net.operands import make_operator_error
from firmware_gen.net.svdf import SVDF, expose_svdf_states
from firmware_gen.net.variables import VARIABLE_OPERATORS, State, convert_variables
from quantize.graph import Model, Operator, Tensor

INTERNAL_OPERATORS = (COPY_BYTES, "LOOKUP")

# Operators whose other inputs are weights, axes or shapes.
_ACTIVATION_INDEX = {
    **dict.fromkeys(("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", LSTM, "RESIZE_BILINEAR", SVDF), 0),
    **dict.fromkeys(("ARG_MAX", "ARG_MIN", "MEAN", "REDUCE_MAX", "REDUCE_MIN", "SUM"), 0),
    "TRANSPOSE_CONV": 2,
}
_MULTIPLE_OUTPUTS = {"SPLIT", "SPLIT_V", "UNPACK"}
_QUANTIZE_REMEDY = "Quantise the whole model to int8, or to int16 activations with int8 weights."
# The zero points of each integer type. Only int8, and int16 with a zero point of 0, are computed on.
_ZERO_POINTS = {"int8": range(-128, 128), "uint8": range(256), "int16": (0, -32768), "int32": (0,)}


def make_integer_graph(
    model: Model, binding: Binding, supported: Collection[str]
) -> tuple[Model, list[NDArray[Any] | None]]:
    """`model` with only `supported` operator kinds on quantised tensors, or a GenerateError, and its initial values.

    Its inputs and outputs are the signals of `binding`, then the states, whose two ends have the same quantisation.
    Each state has an array of initial values, or None for its zero point.
    """
    _check_output_counts(
        model, {*supported, *FLOAT_FUNCTIONS, "DEQUANTIZE"} - {*_MULTIPLE_OUTPUTS, *VARIABLE_OPERATORS}
    )
    graph, states = _connect_signals_and_states(model, binding)
    graph = replace(graph, operators=_find_live_operators(remove_float_subgraphs(graph.operators), graph.outputs))
    _check_kinds(graph, supported)
    _check_data_flow(graph)
    graph = expose_svdf_states(unroll_lstms(graph))
    added_state_count = len(graph.inputs) - len(binding.inputs) - len(states)
    return graph, [*(state.initial_values for state in states), *[None] * added_state_count]


def _connect_signals_and_states(model: Model, binding: Binding) -> tuple[Model, list[State]]:
    """`model` with an input and an output for each state or variable, and an integer tensor for each float one."""
    operators, variables = convert_variables(model)
    first_operators: list[Operator[Tensor]] = []
    last_operators: list[Operator[Tensor]] = []

    def add_quantize(source: Tensor, target: Tensor) -> Tensor:
        last_operators.append(Operator("QUANTIZE", (source,), (target,), index=len(model.operators)))
        return target

    for port in (*binding.inputs, *(port for port, _ in binding.states)):
        if port.float_tensor:
            first_operators.append(Operator("DEQUANTIZE", (port.tensor,), (port.float_tensor,)))
    for port in binding.outputs:
        if port.float_tensor:
            add_quantize(port.float_tensor, port.tensor)
    states = [State(port.tensor, source.float_tensor or source.tensor) for port, source in binding.states]
    for variable in variables:
        if variable.current.dtype == "float32" and (integers := find_integer_input(operators, variable.current)):
            first_operators.append(Operator("DEQUANTIZE", (integers,), (variable.current,)))
            variable = State(integers, variable.next, quantize_floats(np.asarray(variable.initial_values), integers))
        states.append(variable)
    next_values = [
        state.next
        if _get_encoding(state.next) == _get_encoding(state.current)
        else add_quantize(state.next, replace(state.current, shape=state.next.shape))
        for state in states
    ]
    operators = [*first_operators, *operators, *last_operators]
    for dequantize in first_operators:
        is_state = any(state.current in dequantize.inputs for state in states)
        if is_state and find_integer_input(operators, dequantize.output) is None:
            raise GenerateError(
                f"The float state {dequantize.output.name!r} is copied to a state or an output of another scale, so no "
                "integer type holds it exactly. Convert the model with integer states."
            )
    return replace(
        model,
        operators=tuple(operators),
        inputs=(*(port.tensor for port in binding.inputs), *(state.current for state in states)),
        outputs=(*(port.tensor for port in binding.outputs), *next_values),
    ), states


def _get_encoding(tensor: Tensor) -> tuple[object, ...]:
    return tensor.dtype, tensor.scales, tensor.zero_points


def _check_kinds(model: Model, supported: Collection[str]) -> None:
    # A DEQUANTIZE is not reported here: its cause is a float operator.
    kinds = {operator.kind for operator in model.operators} - {*supported, *INTERNAL_OPERATORS, "DEQUANTIZE"}
    if kinds:
        has_float_input = any(tensor.dtype.startswith("float") for tensor in model.inputs)
        raise GenerateError(
            f"The model uses {', '.join(sorted(kinds))}, which cannot be compiled. "
            + (f"Its input is float. {_QUANTIZE_REMEDY} " if has_float_input else "")
            + ("For WHILE, give each Keras recurrent layer unroll=True. " if "WHILE" in kinds else "")
            + f"The supported operators are {', '.join(supported)}."
        )


def _check_output_counts(model: Model, single_output_kinds: Collection[str]) -> None:
    for operator in model.operators:
        if operator.kind in single_output_kinds and len(operator.outputs) != 1:
            raise make_operator_error(
                operator, f"has {len(operator.outputs)} outputs instead of 1. Convert the model again."
            )


def _get_activations(operator: Operator[Tensor]) -> tuple[Tensor, ...]:
    """The inputs that are read at run time, as opposed to weights, axes and shapes."""
    if operator.kind in MOVEMENTS:
        return get_data_inputs(operator)
    input_index = _ACTIVATION_INDEX.get(operator.kind)
    return operator.inputs if input_index is None else operator.inputs[input_index : input_index + 1]


def _find_live_operators(
    operators: Sequence[Operator[Tensor]], outputs: Sequence[Tensor]
) -> tuple[Operator[Tensor], ...]:
    """The operators that an output depends on. Those that compute a RESHAPE's shape, which is fixed, drop out."""
    live_tensors, live_operators = set(outputs), []
    for operator in reversed(operators):
        if live_tensors.intersection(operator.outputs):
            live_operators.append(operator)
            live_tensors.update(_get_activations(operator))
    return tuple(reversed(live_operators))


def _check_data_flow(model: Model) -> None:
    """Every activation is quantised, and is written once before it is read."""
    written: set[Tensor] = set()

    def record_write(tensor: Tensor) -> None:
        _check_activation(tensor)
        if tensor in written or tensor.data is not None:
            raise GenerateError(f"The tensor {tensor.name!r} is written twice. Convert the model again.")
        written.add(tensor)

    def check_read(tensor: Tensor) -> None:
        _check_activation(tensor)
        if tensor not in written and tensor.data is None:
            raise GenerateError(
                f"The tensor {tensor.name!r} is read before it is written. Pass state as an input and an output."
            )

    for tensor in model.inputs:
        record_write(tensor)
    for operator in model.operators:
        if operator.kind == "DEQUANTIZE" and operator.inputs and operator.inputs[0].quantized:
            consumers = sorted({other.kind for other in model.operators if operator.output in other.inputs})
            raise make_operator_error(
                operator,
                f"feeds {', '.join(consumers)} in float, which cannot be compiled. Use operators that the converter "
                "can quantise.",
            )
        for tensor in _get_activations(operator):
            check_read(tensor)
        for tensor in operator.outputs:
            record_write(tensor)
        _check_types(operator)
    for tensor in model.outputs:
        check_read(tensor)


def _check_types(operator: Operator[Tensor]) -> None:
    """Require an arithmetic `operator` to work on int8 or on int16. Other types are only moved and converted."""
    if operator.kind in (*MOVEMENTS, "QUANTIZE", "LOOKUP"):
        return
    # A 16x8 PRELU has int8 slopes, an int8 SOFTMAX may have an int16 output, and indices are int32.
    sources = operator.inputs[:1] if operator.kind == "PRELU" else _get_activations(operator)
    tensors = (*sources, *(() if operator.kind in ("ARG_MAX", "ARG_MIN", "SOFTMAX") else operator.outputs))
    for tensor in tensors:
        if not tensor.quantized or (tensor.dtype == "int16" and tensor.zero_point):
            raise make_operator_error(
                operator,
                f"computes on {tensor.name!r}, which is {tensor.dtype} with the zero point {tensor.zero_point}. Such a "
                f"tensor can only be an input or an output, next to a QUANTIZE. {_QUANTIZE_REMEDY}",
            )
    if len({tensor.dtype for tensor in tensors}) > 1:
        raise make_operator_error(operator, "mixes int8 and int16 activations. Put a QUANTIZE between them.")


def _check_activation(tensor: Tensor) -> None:
    if tensor.dtype == "int64":
        raise GenerateError(f"The tensor {tensor.name!r} is int64. For argmax or argmin, set output_type=tf.int32.")
    if tensor.dtype not in _ZERO_POINTS:
        raise GenerateError(
            f"The tensor {tensor.name!r} is {tensor.dtype}. {_QUANTIZE_REMEDY} A float input, output or variable must "
            "be converted with one scale, and have no arithmetic in float."
        )
    if not (len(tensor.scales) == len(tensor.zero_points) == 1 and 0 < tensor.scale < np.inf):
        raise GenerateError(
            f"The tensor {tensor.name!r} lacks a single positive scale and zero point. {_QUANTIZE_REMEDY}"
        )
    if tensor.zero_point not in _ZERO_POINTS[tensor.dtype]:
        raise GenerateError(
            f"The {tensor.dtype} tensor {tensor.name!r} has the zero point {tensor.zero_point}. "
            "It must be from -128 to 127 in int8, from 0 to 255 in uint8, and 0 in int16 and int32."
        )
    if not tensor.size:
        raise GenerateError(f"The tensor {tensor.name!r} is empty. Convert the model with fixed shapes.")
