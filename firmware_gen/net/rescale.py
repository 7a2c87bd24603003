"""TFLite's change of scale by an integer multiplier, and the cheapest C expression that gives the same bits."""

import math
from dataclasses import dataclass

import numpy as np
from ai_edge_litert.schema_py_generated import ActivationFunctionType

from firmware_gen.net.operands import make_operator_error
from quantize.graph import Operator, Tensor

_ACTIVATION_RANGES = {
    ActivationFunctionType.NONE: (-math.inf, math.inf),
    ActivationFunctionType.RELU: (0.0, math.inf),
    ActivationFunctionType.RELU_N1_TO_1: (-1.0, 1.0),
    ActivationFunctionType.RELU6: (0.0, 6.0),
}


@dataclass(frozen=True)
class Multiplier:
    """The real number significand * 2^(exponent - 31)."""

    significand: int
    exponent: int

    @property
    def short_significand(self) -> int:
        """The 15 bits that TFLite keeps for a 64-bit sum."""
        return min((self.significand + (1 << 15)) >> 16, 0x7FFF)


def quantize_multiplier(real: float) -> Multiplier:
    """`real` as a Q31 significand and an exponent, as in TFLite. Values below 2^-32 become zero."""
    fraction, exponent = math.frexp(real)
    significand = math.floor(fraction * 2**31 + 0.5)
    if significand == 2**31:
        significand, exponent = 2**30, exponent + 1
    return Multiplier(significand, exponent) if exponent >= -31 else Multiplier(0, 0)


def make_multiplier(operator: Operator[Tensor], real: float, wide: bool = False) -> Multiplier:
    """`real` as the multiplier of a 32-bit sum, or a 64-bit one if `wide`. Out of range, the error names `operator`."""
    limit = 2**7 if wide else 2**30
    if not 0 <= real < limit:
        raise make_operator_error(
            operator,
            f"has scales that multiply its result by {real:.3g}; the limit is {limit:,}. Calibrate the model again.",
        )
    return quantize_multiplier(real)


def round_to_float32(real: float) -> float:
    """`real` rounded to single precision, in which TFLite Micro combines some scales."""
    with np.errstate(over="ignore"):
        return float(np.float32(real))


def emit_rescale(value: str, bounds: tuple[int, int], multiplier: Multiplier, left_shift: int = 0) -> str:
    """C for (`value` << `left_shift`) * `multiplier`, rounded twice as in TFLite. `bounds` is the range of `value`."""
    left, right = left_shift + max(multiplier.exponent, 0), max(-multiplier.exponent, 0)
    if not (bounds[0] << left >= -(2**30) and bounds[1] << left < 2**30):
        return f"net_rescale({value}, {multiplier.significand}, {left}, {right})"
    if multiplier.significand == 2**30 and left > right:
        return f"({value}) * {1 << (left - right - 1)}"
    return f"net_rescale_small({value}, {multiplier.significand}, {left}, {right})"


def emit_centred(value: str, tensor: Tensor) -> str:
    """C for the expression `value` minus the zero point of `tensor`."""
    return emit_offset(value, -tensor.zero_point)


def compute_centred_bounds(tensor: Tensor) -> tuple[int, int]:
    """The minimum and maximum of the integers of `tensor` minus its zero point."""
    low, high = tensor.limits
    return low - tensor.zero_point, high - tensor.zero_point


def emit_offset(value: str, offset: int) -> str:
    """C for the expression `value` plus `offset`."""
    return f"({value} {'+' if offset > 0 else '-'} {abs(offset)})" if offset else value


def emit_clamp(value: str, tensor: Tensor, limits: tuple[int, int], shift: int = 0) -> str:
    """C for `value` >> `shift`, clamped to `limits`, which lie within the dtype of `tensor`."""
    if limits != tensor.limits:
        # Unlike ea_clamp, these compile without branches, around which gcc would duplicate a kernel's code.
        return f"net_min(net_max({f'{value} >> {shift}' if shift else value}, {limits[0]}), {limits[1]})"
    if shift:
        return f"net_shift_saturate({value}, {shift}, {np.iinfo(tensor.dtype).bits})"
    return f"net_saturate_{tensor.dtype}({value})"


def emit_output(value: str, tensor: Tensor, limits: tuple[int, int]) -> str:
    """C for the rescaled `value` plus the zero point of `tensor`, clamped to `limits`."""
    return emit_clamp(f"ea_add({value}, {tensor.zero_point})" if tensor.zero_point else value, tensor, limits)


def quantize_range(tensor: Tensor, low: float, high: float) -> tuple[int, int]:
    """The integer range of `tensor` for the real range `low` to `high`, which contains zero."""
    minimum, maximum = compute_centred_bounds(tensor)
    below = math.floor(min(round_to_float32(-low / tensor.scale), -minimum) + 0.5)
    above = math.floor(min(round_to_float32(high / tensor.scale), maximum) + 0.5)
    return tensor.zero_point - below, tensor.zero_point + above


def compute_activation_limits(operator: Operator[Tensor]) -> tuple[int, int]:
    """The integer range to which the fused activation of `operator` clamps its output."""
    function = operator.options.get("fusedActivationFunction", ActivationFunctionType.NONE)
    if function not in _ACTIVATION_RANGES:
        raise make_operator_error(
            operator, "has a fused activation other than RELU, RELU6 or RELU_N1_TO_1. Make it an operator."
        )
    return quantize_range(operator.output, *_ACTIVATION_RANGES[function])
