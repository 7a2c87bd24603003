"""C for one element of each element-wise operator."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from firmware_gen.net import tables
from firmware_gen.net.movement import check_same_quantization
from firmware_gen.net.operands import check_output_shape, make_operator_error
from firmware_gen.net.program import Program
from firmware_gen.net.rescale import (
    Multiplier,
    compute_activation_limits,
    compute_centred_bounds,
    emit_centred,
    emit_clamp,
    emit_output,
    emit_rescale,
    make_multiplier,
    quantize_range,
)
from quantize.graph import Operator, Tensor

_BINARY = ("ADD", "MAXIMUM", "MINIMUM", "MUL", "PRELU", "SQUARED_DIFFERENCE", "SUB")


@dataclass(frozen=True)
class Formula:
    """C for one element of the operator's output, in which {0} and {1} stand for the elements of its inputs."""

    operator: Operator[Tensor]
    text: str


def make_formula(program: Program, operator: Operator[Tensor]) -> Formula:
    """The formula of `operator`, whose kind is in FORMULAS. Any lookup table is added to `program`."""
    if len(operator.inputs) != (2 if operator.kind in _BINARY else 1):
        raise make_operator_error(operator, f"has {len(operator.inputs)} inputs. Convert the model again.")
    check_output_shape(operator, np.broadcast_shapes(*(tensor.shape for tensor in operator.inputs)))
    return Formula(operator, FORMULAS[operator.kind](program, operator))


def check_int8_only(operator: Operator[Tensor]) -> None:
    """Require int8 activations, for an operator that TFLite Micro does not have in 16x8."""
    if (dtype := operator.inputs[0].dtype) != "int8":
        raise make_operator_error(
            operator, f"has {dtype} activations, and exists only for int8. Convert the model to int8."
        )


def check_unit_output(operator: Operator[Tensor], int8_scale: float, int8_zero_point: int) -> None:
    """Require the fixed output quantisation that LOGISTIC, TANH, SOFTMAX and the like always use.

    It is `int8_scale` and `int8_zero_point` in int8, and 1/32768 and 0 in int16.
    """
    output = operator.output
    scale, zero_point = (int8_scale, int8_zero_point) if output.dtype == "int8" else (1 / 32768, 0)
    if abs(output.scale / scale - 1) > 1e-3 or output.zero_point != zero_point:
        raise make_operator_error(
            operator,
            f"has an output scale of {output.scale:.6g} and zero point of {output.zero_point}. "
            f"In {output.dtype} they must be 1/{1 / scale:.0f} and {zero_point}.",
        )


def _emit_on_common_scale(operator: Operator[Tensor], left_shift: int) -> tuple[str, tuple[int, int], float]:
    """C for the sum of the inputs, or else their difference, with its bounds and its scale."""
    common_scale = 2 * max(tensor.scale for tensor in operator.inputs)
    terms, bounds = [], []
    for index, tensor in enumerate(operator.inputs):
        multiplier = make_multiplier(operator, tensor.scale / common_scale)
        terms.append(
            emit_rescale(emit_centred(f"{{{index}}}", tensor), compute_centred_bounds(tensor), multiplier, left_shift)
        )
        low, high = compute_centred_bounds(tensor)
        bounds.append((low << left_shift >> 1, -(-high << left_shift >> 1)))
    (low, high), (other_low, other_high) = bounds
    if operator.kind == "ADD":
        return " + ".join(terms), (low + other_low, high + other_high), common_scale / 2**left_shift
    return " - ".join(terms), (low - other_high, high - other_low), common_scale / 2**left_shift


def _emit_add(_program: Program, operator: Operator[Tensor]) -> str:
    output = operator.output
    total, bounds, scale = _emit_on_common_scale(operator, 20 if output.dtype == "int8" else 15)
    multiplier = make_multiplier(operator, scale / output.scale)
    return emit_output(emit_rescale(total, bounds, multiplier), output, compute_activation_limits(operator))


def _emit_squared_difference(_program: Program, operator: Operator[Tensor]) -> str:
    output = operator.output
    difference, bounds, scale = _emit_on_common_scale(operator, 7 if output.dtype == "int8" else 0)
    multiplier = make_multiplier(operator, scale**2 / output.scale)
    square = emit_rescale(f"net_square({difference})", (0, max(map(abs, bounds)) ** 2), multiplier)
    return emit_output(square, output, output.limits)


def _emit_product(operator: Operator[Tensor]) -> str:
    first, second = operator.inputs
    corners = [a * b for a in compute_centred_bounds(first) for b in compute_centred_bounds(second)]
    multiplier = make_multiplier(operator, first.scale * second.scale / operator.output.scale)
    return emit_rescale(
        f"{emit_centred('{0}', first)} * {emit_centred('{1}', second)}", (min(corners), max(corners)), multiplier
    )


def _emit_multiply(_program: Program, operator: Operator[Tensor]) -> str:
    return emit_output(_emit_product(operator), operator.output, compute_activation_limits(operator))


def _emit_scaled_input(operator: Operator[Tensor], ratio: float) -> str:
    source = operator.inputs[0]
    return emit_rescale(emit_centred("{0}", source), compute_centred_bounds(source), make_multiplier(operator, ratio))


def _emit_requantize(_program: Program, operator: Operator[Tensor]) -> str:
    output = operator.output
    return emit_output(_emit_scaled_input(operator, operator.inputs[0].scale / output.scale), output, output.limits)


def _emit_relu(_program: Program, operator: Operator[Tensor]) -> str:
    output = operator.output
    value = _emit_scaled_input(operator, operator.inputs[0].scale / output.scale)
    return emit_output(value, output, quantize_range(output, 0, math.inf))


def _emit_sign_select(operator: Operator[Tensor], positive: str, negative: str) -> str:
    source, output = operator.inputs[0], operator.output
    return emit_output(f"{{0}} >= {source.zero_point} ? {positive} : {negative}", output, output.limits)


def _emit_leaky_relu(_program: Program, operator: Operator[Tensor]) -> str:
    scale, output_scale, alpha = operator.inputs[0].scale, operator.output.scale, operator.options["alpha"]
    leak = _emit_scaled_input(operator, scale * abs(alpha) / output_scale)
    return _emit_sign_select(
        operator, _emit_scaled_input(operator, scale / output_scale), f"-{leak}" if alpha < 0 else leak
    )


def _emit_prelu(_program: Program, operator: Operator[Tensor]) -> str:
    return _emit_sign_select(
        operator,
        _emit_scaled_input(operator, operator.inputs[0].scale / operator.output.scale),
        _emit_product(operator),
    )


def _emit_abs(_program: Program, operator: Operator[Tensor]) -> str:
    source, output = operator.inputs[0], operator.output
    multiplier = make_multiplier(operator, source.scale / output.scale)
    magnitude = emit_rescale(
        f"net_abs({emit_centred('{0}', source)})", (0, max(map(abs, compute_centred_bounds(source)))), multiplier
    )
    return emit_output(magnitude, output, output.limits)


def _emit_min_or_max(_program: Program, operator: Operator[Tensor]) -> str:
    check_same_quantization(operator, operator.inputs)
    return "net_max({0}, {1})" if operator.kind == "MAXIMUM" else "net_min({0}, {1})"


def _emit_lookup(program: Program, table: NDArray[Any]) -> str:
    return f"{program.add_table(table)}[{{0}} + 128]"


def _emit_tabulated(program: Program, operator: Operator[Tensor]) -> str:
    source, output = operator.inputs[0], operator.output
    check_int8_only(operator)
    match operator.kind:
        case "LOOKUP":
            table = operator.options["table"]
        case "ELU":
            table = tables.make_elu_int8(source, output)
        case "HARD_SWISH":
            table = tables.make_hard_swish_int8(source, output)
        case "GELU":
            table = tables.make_gelu_int8(source, output, bool(operator.options.get("approximate")))
        case _:
            table = tables.tabulate_function_int8(np.exp if operator.kind == "EXP" else np.log, source, output)
    return _emit_lookup(program, table)


def _emit_relu6(_program: Program, operator: Operator[Tensor]) -> str:
    check_same_quantization(operator, operator.inputs)
    return emit_clamp("{0}", operator.output, quantize_range(operator.output, 0, 6))


def _emit_rsqrt(_program: Program, operator: Operator[Tensor]) -> str:
    source, output = operator.inputs[0], operator.output
    multiplier = make_multiplier(operator, 1 / (math.sqrt(source.scale) * output.scale))
    from_q20 = Multiplier(multiplier.significand, max(multiplier.exponent - 20, -31))
    value = emit_centred("{0}", source)
    root = emit_output(emit_rescale(f"net_rsqrt_q20({value})", (0, 2**20), from_q20), output, output.limits)
    return f"{value} > 0 ? {root} : {output.limits[1]}"


def _emit_sqrt(program: Program, operator: Operator[Tensor]) -> str:
    source, output = operator.inputs[0], operator.output
    if source.dtype == "int8":
        return _emit_lookup(program, tables.tabulate_function_int8(np.sqrt, source, output))
    multiplier = make_multiplier(operator, 4 * source.scale / output.scale**2)
    return f"net_sqrt_int16({{0}}, {multiplier.significand}, {31 - multiplier.exponent})"


def _emit_logistic_or_tanh(program: Program, operator: Operator[Tensor]) -> str:
    source, tanh = operator.inputs[0], operator.kind == "TANH"
    check_unit_output(operator, *((1 / 128, 0) if tanh else (1 / 256, -128)))
    if source.dtype == "int8":
        return _emit_lookup(program, tables.make_tanh_int8(source) if tanh else tables.make_logistic_int8(source))

    # The argument is taken to units of 1 / (3 * 4096); a scale near 2^-12, or 2^-11 for TANH, counts as exactly that.
    exponent = math.log2(source.scale)
    exact = abs(exponent - round(exponent)) < 1e-3 and round(exponent) in ((-12, -11) if tanh else (-12,))
    gain, shift = 3 * 4096 * (2.0 ** round(exponent) if exact else source.scale), 0
    if gain > 32767:
        raise make_operator_error(
            operator, f"has an input scale of {source.scale:.3g}; the limit is 2.67. Calibrate the model again."
        )
    while gain <= 32767 / 2 and shift <= 30:
        gain, shift = 2 * gain, shift + 1
    table_name = program.add_table(tables.make_sigmoid_int16())
    return f"net_{operator.kind.lower()}_int16(({{0}} * {int(gain)} + {(1 << shift) >> 1}) >> {shift}, {table_name})"


FORMULAS: dict[str, Callable[[Program, Operator[Tensor]], str]] = {
    "ABS": _emit_abs,
    "ADD": _emit_add,
    "ELU": _emit_tabulated,
    "EXP": _emit_tabulated,
    "GELU": _emit_tabulated,
    "HARD_SWISH": _emit_tabulated,
    "LEAKY_RELU": _emit_leaky_relu,
    "LOG": _emit_tabulated,
    "LOGISTIC": _emit_logistic_or_tanh,
    "LOOKUP": _emit_tabulated,  # not a TFLite operator: float_subgraphs.py produces it
    "MAXIMUM": _emit_min_or_max,
    "MINIMUM": _emit_min_or_max,
    "MUL": _emit_multiply,
    "PRELU": _emit_prelu,
    "QUANTIZE": _emit_requantize,
    "RELU": _emit_relu,
    "RELU6": _emit_relu6,
    "RSQRT": _emit_rsqrt,
    "SQRT": _emit_sqrt,
    "SQUARED_DIFFERENCE": _emit_squared_difference,
    "SUB": _emit_add,
    "TANH": _emit_logistic_or_tanh,
}
