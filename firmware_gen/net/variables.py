"""Converts resource variables, in which a streaming model keeps its history, to explicit states."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from firmware_gen.net.movement import COPY_BYTES
from firmware_gen.net.operands import make_operator_error, report_invalid_operands
from firmware_gen.net.shapes import resolve_shapes
from quantize.graph import Model, Operator, Tensor

VARIABLE_OPERATORS = ("ASSIGN_VARIABLE", "CALL_ONCE", "READ_VARIABLE", "VAR_HANDLE")

type _VariableKey = tuple[bytes, bytes]  # the container and the shared name


@dataclass(frozen=True)
class State:
    """The tensor `current` holds what `next` held in the call before, and at first `initial_values` or real zero."""

    current: Tensor
    next: Tensor
    initial_values: NDArray[Any] | None = None


def convert_variables(model: Model) -> tuple[list[Operator[Tensor]], list[State]]:
    """The operators of `model` without VARIABLE_OPERATORS, and a state for each variable that carries a value.

    As in TFLite Micro, a variable stores bytes: it does not rescale between the tensors assigned and read.
    """
    handles = _find_handles(model)
    initial: dict[_VariableKey, Tensor] = {}
    current: dict[_VariableKey, Tensor] = {}  # the value at the start of a call, if that is read
    latest: dict[_VariableKey, Tensor] = {}
    assigned = _find_assigned_values(model)
    operators = []
    for operator in model.operators:
        with report_invalid_operands(operator):
            if operator.kind == "CALL_ONCE":
                values = _read_initial_values(model, operator)
                if values.keys() & latest.keys():
                    raise make_operator_error(
                        operator, "initialises a variable after its use. Convert the model again."
                    )
                initial |= values
            elif operator.kind == "ASSIGN_VARIABLE":
                latest[handles[operator.inputs[0]]] = operator.inputs[1]
            elif operator.kind == "READ_VARIABLE":
                key, output = handles[operator.inputs[0]], operator.output
                _check_variable(operator, [values[key] for values in (initial, assigned, latest) if key in values])
                if key not in latest and key in assigned:
                    latest[key] = current[key] = replace(output, name=key[1][:80].decode(errors="replace"))
                operators.append(_copy_bytes(latest.setdefault(key, initial.get(key, output)), output, operator.index))
            elif operator.kind != "VAR_HANDLE":
                operators.append(operator)

    states = []
    for key, tensor in current.items():
        operators.append(_copy_bytes(latest[key], replace(tensor), len(model.operators)))
        fill_value = assigned[key].zero_point if assigned[key].zero_points else 0
        initial_values = initial[key].data if key in initial else np.full(tensor.shape, fill_value)
        states.append(State(tensor, operators[-1].output, initial_values))
    return operators, states


def count_variables(model: Model) -> int:
    """The number of resource variables in all subgraphs of `model`."""
    return len({key for graph in (model, *model.subgraphs) for key in _find_handles(graph).values()})


def _copy_bytes(source: Tensor, target: Tensor, index: int) -> Operator[Tensor]:
    return Operator(COPY_BYTES, (source,), (target,), index=index)


def _find_handles(graph: Model) -> dict[Tensor, _VariableKey]:
    return {
        tensor: (operator.options.get("container") or b"", operator.options.get("sharedName") or b"")
        for operator in graph.operators
        if operator.kind == "VAR_HANDLE"
        for tensor in operator.outputs
    }


def _find_assigned_values(graph: Model) -> dict[_VariableKey, Tensor]:
    """The last tensor that `graph` assigns to each variable."""
    handles, values = _find_handles(graph), {}
    for operator in graph.operators:
        if operator.kind == "ASSIGN_VARIABLE":
            with report_invalid_operands(operator):
                values[handles[operator.inputs[0]]] = operator.inputs[1]
    return values


def _read_initial_values(model: Model, call: Operator[Tensor]) -> dict[_VariableKey, Tensor]:
    """The constant that the subgraph of the CALL_ONCE `call` assigns to each variable."""
    subgraph = resolve_shapes(dict(enumerate(model.subgraphs, 1))[call.options["initSubgraphIndex"]])
    if kinds := sorted({operator.kind for operator in subgraph.operators} - {"ASSIGN_VARIABLE", "VAR_HANDLE"}):
        raise make_operator_error(
            call, f"runs {', '.join(kinds)}, but it may only assign constants. Initialise each variable with one."
        )
    values = _find_assigned_values(subgraph)
    for tensor in values.values():
        if tensor.data is None:
            raise make_operator_error(call, f"assigns {tensor.name!r}, which has no data. Convert the model again.")
    return values


def _check_variable(read: Operator[Tensor], values: list[Tensor]) -> None:
    """Require the variable of the READ_VARIABLE `read` to have `values`, each of the dtype and size that is read."""
    output = read.output
    if not values:
        raise make_operator_error(read, "reads a variable that nothing assigns. Convert the model again.")
    for tensor in values:
        if (tensor.dtype, tensor.size) != (output.dtype, output.size):
            raise make_operator_error(
                read,
                f"reads {output.dtype} {list(output.shape)} from a variable that is assigned {tensor.dtype} "
                f"{list(tensor.shape)}. Convert the model again with fixed shapes.",
            )
