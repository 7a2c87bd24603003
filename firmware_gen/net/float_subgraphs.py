"""Removes the float subgraphs that TensorFlow's converter leaves between DEQUANTIZE and QUANTIZE.

If a subgraph only moves values and applies unary functions, each result depends on one integer. So the integers are
moved instead, and the functions become a lookup table. A float input, output or variable is handled alike: it gets an
integer equivalent, joined to it by a DEQUANTIZE or a QUANTIZE.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from firmware_gen.net import tables
from firmware_gen.net.movement import MOVEMENTS, PADDING_MOVEMENTS, get_data_inputs
from quantize.graph import Operator, Tensor

FLOAT_FUNCTIONS: dict[str, Callable[[NDArray[Any]], NDArray[Any]]] = {
    "COS": np.cos,
    "ELU": lambda x: np.where(x < 0, np.expm1(x), x),
    "EXP": np.exp,
    "LOG": np.log,
    "NEG": np.negative,
    "SIN": np.sin,
    "SQRT": np.sqrt,
    "SQUARE": np.square,
}


@dataclass(frozen=True)
class _Alias:
    """A float tensor as the dequantised tensor `integers`, passed through each of `functions` in FLOAT_FUNCTIONS."""

    integers: Tensor
    functions: tuple[str, ...] = ()

    def compute_values(self) -> NDArray[np.float32]:
        """The float value for each integer of the dtype, from the minimum."""
        values = tables.dequantize_all_integers(self.integers)
        for kind in self.functions:
            with np.errstate(all="ignore"):
                values = FLOAT_FUNCTIONS[kind](values.astype(float)).astype(np.float32)
        return values


def quantize_floats(values: NDArray[Any], like: Tensor) -> NDArray[Any]:
    """The real `values` as integers of the quantisation of `like`, rounded as by QUANTIZE."""
    with np.errstate(all="ignore"):
        return tables.quantize_values(values.astype(np.float32) / np.float32(like.scale), like)


def find_integer_input(operators: Sequence[Operator[Tensor]], tensor: Tensor) -> Tensor | None:
    """The float `tensor` in integers, if `operators` only move its values and quantise them, all alike."""
    float_tensors, targets = {tensor}, []
    for operator in operators:
        if float_tensors.intersection(operator.inputs):
            if operator.kind in MOVEMENTS:
                float_tensors.update(operator.outputs)
            elif operator.kind == "QUANTIZE" and len(operator.outputs) == 1 and operator.output.quantized:
                targets.append(operator.output)
            else:
                return None
    return _make_integer_tensor(tensor, targets[0]) if len({target.quantization for target in targets}) == 1 else None


def find_integer_output(operators: Sequence[Operator[Tensor]], tensor: Tensor) -> Tensor | None:
    """The float `tensor` in integers, if `operators` only dequantise its values, all alike, and move them."""
    float_tensors, sources = {tensor}, []
    for operator in reversed(operators):
        if float_tensors.intersection(operator.outputs):
            float_tensors.difference_update(operator.outputs)
            if operator.kind in MOVEMENTS and operator.kind != "PADV2":
                float_tensors.update(get_data_inputs(operator))
            elif operator.kind == "DEQUANTIZE" and operator.inputs and operator.inputs[0].quantized:
                sources.append(operator.inputs[0])
            else:
                return None
    if float_tensors or len({source.quantization for source in sources}) != 1:
        return None
    return _make_integer_tensor(tensor, sources[0])


def _make_integer_tensor(tensor: Tensor, like: Tensor) -> Tensor:
    return Tensor(tensor.name, tensor.shape, like.dtype, like.scales, like.zero_points)


def remove_float_subgraphs(operators: Sequence[Operator[Tensor]]) -> list[Operator[Tensor]]:
    """`operators` with an integer equivalent added for each eligible float subgraph, whose operators become dead."""
    aliases: dict[Tensor, _Alias] = {}
    prelus: dict[Tensor, tuple[Tensor, Tensor]] = {}  # the integer operands of each float PRELU, by its output
    result = []
    for operator in operators:
        sources = get_data_inputs(operator) if operator.kind in MOVEMENTS else operator.inputs
        first = aliases.get(sources[0]) if sources else None
        if operator.kind == "DEQUANTIZE" and sources and sources[0].quantized:
            aliases[operator.output] = _Alias(sources[0])
        elif first is not None and operator.kind in FLOAT_FUNCTIONS:
            aliases[operator.output] = _Alias(first.integers, (*first.functions, operator.kind))
        elif first is not None and operator.kind == "QUANTIZE" and operator.output.quantized:
            operator = _replace_quantize(operator, first)
        elif first is not None and operator.kind == "PRELU" and not first.functions:
            if slopes := _quantize_slopes(sources[-1]):
                prelus[operator.output] = first.integers, slopes
        elif operator.kind == "QUANTIZE" and sources and sources[0] in prelus:
            operator = replace(operator, kind="PRELU", inputs=prelus[sources[0]])
        elif operator.kind in MOVEMENTS and any(tensor in aliases for tensor in sources):
            if first is not None and len(sources) == 1 and operator.kind not in PADDING_MOVEMENTS:
                result.append(_move_integers(operator, {sources[0]: first.integers}, first.functions, aliases))
            else:
                result += _quantize_and_move(operators, operator, aliases)
        result.append(operator)
    return result


def _quantize_slopes(slopes: Tensor) -> Tensor | None:
    """The float constant `slopes` in int16. The converter leaves PRELU in float in a 16x8 model."""
    if slopes.dtype != "float32" or slopes.data is None or not slopes.size or not np.isfinite(slopes.data).all():
        return None
    scale = float(np.float32(max(np.abs(slopes.data).max(), 1e-6) / 32767))
    integers = Tensor(slopes.name, slopes.shape, "int16", (scale,), (0,))
    return replace(integers, data=quantize_floats(slopes.data, integers))


def _move_integers(
    movement: Operator[Tensor],
    sources: dict[Tensor, Tensor],
    functions: tuple[str, ...],
    aliases: dict[Tensor, _Alias],
) -> Operator[Tensor]:
    """The float `movement` on the integer tensors that replace its `sources`. Its outputs are added to `aliases`."""
    outputs = tuple(_make_integer_tensor(tensor, next(iter(sources.values()))) for tensor in movement.outputs)
    aliases |= {old: _Alias(new, functions) for old, new in zip(movement.outputs, outputs, strict=True)}
    return replace(movement, inputs=tuple(sources.get(tensor, tensor) for tensor in movement.inputs), outputs=outputs)


def _quantize_and_move(
    operators: Sequence[Operator[Tensor]], movement: Operator[Tensor], aliases: dict[Tensor, _Alias]
) -> list[Operator[Tensor]]:
    """Integer operators for a float `movement` that joins or pads values, if all are later quantised alike."""
    target = find_integer_input(operators, movement.output)
    floats = [tensor for tensor in movement.inputs if tensor.dtype == "float32"]
    is_known = all(tensor in aliases or tensor.data is not None for tensor in floats)
    if target is None or not is_known:
        return []
    added, sources = [], {}
    for tensor in floats:
        sources[tensor] = integers = _make_integer_tensor(tensor, target)
        if tensor.data is None:
            quantize = Operator("QUANTIZE", (tensor,), (integers,), index=movement.index)
            added.append(_replace_quantize(quantize, aliases[tensor]))
        else:
            sources[tensor] = replace(integers, data=quantize_floats(tensor.data, integers))
    return [*added, _move_integers(movement, sources, (), aliases)]


def _replace_quantize(quantize: Operator[Tensor], alias: _Alias) -> Operator[Tensor]:
    source, output = alias.integers, quantize.output
    table = quantize_floats(alias.compute_values(), output)
    if source.quantization == output.quantization and (np.diff(table) == 1).all():
        return replace(quantize, kind="RESHAPE", inputs=(source,))
    if source.dtype == "int8":
        return replace(quantize, kind="LOOKUP", inputs=(source,), options={"table": table})
    # An int16 table would take 128 KiB. These integer operators are within 1 LSB of the float ones.
    if alias.functions == ("SQRT",) and output.dtype == "int16":
        return replace(quantize, kind="SQRT", inputs=(source,))
    return quantize if alias.functions else replace(quantize, inputs=(source,))
