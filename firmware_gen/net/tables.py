"""Look-up tables that hold exactly what TFLite Micro's non-linear functions return.

In int8 TFLite Micro evaluates gemmlowp's fixed-point series for each element; here the series runs once for each of
the 256 inputs, at compile time. Qm is a 32-bit number with m integer bits.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from firmware_gen.net.rescale import Multiplier, compute_centred_bounds, quantize_multiplier, round_to_float32
from quantize.graph import Tensor

_ONE = 2**31 - 1


def make_logistic_int8(tensor: Tensor) -> NDArray[np.int8]:
    """LOGISTIC of the values -128 to 127 of the tensor."""

    def compute_logistic(x_q4: int) -> int:
        positive = min(2 * _compute_double_reciprocal(_compute_exp(-abs(x_q4), 4)), _ONE)
        return _round_shift(positive if x_q4 > 0 else _ONE - positive, 23) - 128

    return _make_saturating_table(tensor, compute_logistic)


def make_tanh_int8(tensor: Tensor) -> NDArray[np.int8]:
    """TANH of the values -128 to 127 of the tensor."""

    def compute_tanh(x_q4: int) -> int:
        positive = 4 * (_compute_double_reciprocal(_compute_exp(-abs(x_q4), 5)) - 2**29)
        return _round_shift(positive if x_q4 > 0 else -positive, 24)

    return _make_saturating_table(tensor, compute_tanh)


def make_elu_int8(source: Tensor, output: Tensor) -> NDArray[np.int8]:
    """ELU of the values -128 to 127 of the source."""
    x = dequantize_all_integers(source)
    y = np.where(x < 0, np.exp(np.minimum(x, 0), dtype=float).astype(np.float32) - 1, x)
    return quantize_values(y * np.float32(1 / output.scale), output)


def make_gelu_int8(source: Tensor, output: Tensor, approximate: bool) -> NDArray[np.int8]:
    """GELU of the values -128 to 127 of the source, by the tanh formula if `approximate`."""

    def compute_gelu(x: NDArray[Any]) -> NDArray[Any]:
        if approximate:
            return np.asarray(x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))))
        return np.array([value / 2 * math.erfc(-value / math.sqrt(2)) for value in x])

    return tabulate_function_int8(compute_gelu, source, output)


def tabulate_function_int8(
    function: Callable[[NDArray[Any]], NDArray[Any]], source: Tensor, output: Tensor
) -> NDArray[np.int8]:
    """`function` of the values -128 to 127 of the source, as in LiteRT. An undefined result is the minimum."""
    with np.errstate(all="ignore"):
        values = function(dequantize_all_integers(source).astype(float)).astype(np.float32)
        return quantize_values(np.where(np.isnan(values), -np.inf, values * np.float32(1 / output.scale)), output)


def make_hard_swish_int8(source: Tensor, output: Tensor) -> NDArray[np.int8]:
    """HARD_SWISH of the values -128 to 127 of the source: x times a ramp from 0 at -3 to 1 at 3, all in 16 bits."""
    gain = quantize_multiplier(round_to_float32(source.scale / 128 / output.scale))
    slope = quantize_multiplier(round_to_float32(source.scale / 128 / (3 / 32768)))
    if gain.exponent > 0:
        raise ValueError(f"output.scale is {output.scale:.3g}; it must exceed {source.scale / 128:.3g}.")

    def multiply_q15(x: int, multiplier: Multiplier) -> int:
        return (x * multiplier.short_significand + 2**14) >> 15

    def saturate_int16(x: int) -> int:
        return min(max(x, -32768), 32767)

    def compute_hard_swish(x: int) -> int:
        if slope.exponent > 0:
            ramp = saturate_int16(2 * multiply_q15(saturate_int16(x << (slope.exponent - 1)), slope))
        else:
            ramp = _round_shift(multiply_q15(x, slope), -slope.exponent)
        return _round_shift(math.trunc(((ramp + 2**15) >> 1) * multiply_q15(x, gain) / 2**15), -gain.exponent)

    return quantize_values(
        np.array([compute_hard_swish((x - source.zero_point) << 7) for x in range(-128, 128)]), output
    )


def dequantize_all_integers(tensor: Tensor) -> NDArray[np.float32]:
    """The real value of each integer of the dtype of `tensor`, in ascending order."""
    low, high = compute_centred_bounds(tensor)
    with np.errstate(over="ignore"):
        return (np.arange(low, high + 1) * tensor.scale).astype(np.float32)


def quantize_values(steps: NDArray[Any], tensor: Tensor) -> NDArray[Any]:
    """The integers of `tensor` for `steps`, which are real values divided by its scale."""
    rounded = np.copysign(np.floor(np.abs(steps.astype(float)) + 0.5), steps)
    return np.asarray(np.clip(np.nan_to_num(rounded) + tensor.zero_point, *tensor.limits), tensor.dtype)


def make_softmax_exp_int8(scale: float) -> NDArray[np.int32]:
    """exp(-scale * d) in Q0, for the distances d = 0 to 255 below a row's maximum."""
    values = [_compute_exp(x, 5) for x in _compute_softmax_arguments(scale)]
    return np.array(values + [0] * (256 - len(values)), np.int32)


def make_log_softmax_arguments_int8(scale: float) -> NDArray[np.int32]:
    """-scale * d in Q5 for the same distances, limited to -16, at which LOG_SOFTMAX saturates."""
    minimum = -16 << 26
    values = [max(x, minimum) for x in _compute_softmax_arguments(scale)]
    return np.array(values + [minimum] * (256 - len(values)), np.int32)


def _compute_softmax_arguments(scale: float) -> list[int]:
    """-scale * d in Q5, for d from 0 to the largest distance that TFLite Micro does not treat as infinite."""
    multiplier = quantize_multiplier(min(scale * 2**26, _ONE))
    radius = (31 << 26) >> max(multiplier.exponent, 0)
    return [apply_multiplier(-d, multiplier) for d in range(min(radius, 255) + 1)]


def make_sigmoid_int16() -> NDArray[np.uint16]:
    """65536 sigmoid(i / 24), each point raised by half of the error that interpolation makes after it."""
    start, middle, end = (65536 / (1 + np.exp(-(np.arange(255) + offset) / 24)) for offset in (0, 0.5, 1))
    return np.append(np.round(start + (middle - (start + end) / 2) / 2), 65535).astype(np.uint16)


def make_softmax_exp_int16() -> NDArray[np.int16]:
    """exp(x) for x from -10 to 0."""
    return _make_interpolation_table(lambda x: round_to_float32(math.exp(x)), round_to_float32(10 / 65535), 32767)


def make_softmax_reciprocal_int16() -> NDArray[np.int16]:
    """1 / (1 + x) for x from 0 to 1."""
    return _make_interpolation_table(
        lambda x: round_to_float32(1 / round_to_float32(1 + x)), round_to_float32(1 / 65535), -32768
    )


def _make_interpolation_table(function: Callable[[float], float], scale: float, zero_point: int) -> NDArray[np.int16]:
    """513 points in Q15. Every step is rounded to single precision, as in TFLite Micro, because ties depend on it."""
    first, last = round_to_float32(scale * (-32768 - zero_point)), round_to_float32(scale * (32767 - zero_point))
    step = round_to_float32(last - first) / 512
    output_scale = round_to_float32(2 / 65535)
    gain = round_to_float32(65536 / round_to_float32(round_to_float32(output_scale * 32767) + output_scale * 32768))

    def sample_function(x: float) -> float:
        return round_to_float32(function(round_to_float32(x)) * gain)

    points = []
    for index in range(512):
        x = round_to_float32(first + round_to_float32(index * step))
        start = _round_half_away(sample_function(x))
        interpolated = _round_half_away(
            round_to_float32(sample_function(first + round_to_float32((index + 1) * step)) + start) / 2
        )
        points.append(start - _round_half_away((interpolated - _round_half_away(sample_function(x + step / 2))) / 2))
    return np.minimum([*points, _round_half_away(sample_function(last))], 32767).astype(np.int16)


def _make_saturating_table(tensor: Tensor, function: Callable[[int], int]) -> NDArray[np.int8]:
    multiplier = quantize_multiplier(tensor.scale * 2**27)
    radius = (15 << 27) >> max(multiplier.exponent, 0)

    def compute_entry(x: int) -> int:
        if abs(x) >= radius:
            return 127 if x > 0 else -128
        return min(max(function(apply_multiplier(x, multiplier)), -128), 127)

    return np.array([compute_entry(value - tensor.zero_point) for value in range(-128, 128)], np.int8)


def _compute_exp(x: int, integer_bits: int) -> int:
    """exp(x) in Q0 for x <= 0: a series about -1/8 for the last quarter, and a factor for each higher bit."""
    if x == 0:
        return _ONE
    quarter = 1 << (29 - integer_bits)
    fraction = x % quarter - quarter
    t = (fraction << integer_bits) + 2**28
    t2 = _multiply_q31(t, t)
    cubic_and_quartic = _multiply_q31(
        _round_shift(_multiply_q31(t2, t2), 2) + _multiply_q31(t2, t), _convert_to_q0(1 / 3)
    )
    centre = _convert_to_q0(math.exp(-1 / 8))
    result = centre + _multiply_q31(centre, t + _round_shift(cubic_and_quartic + t2, 1))
    for bit in range(integer_bits + 2):
        if (fraction - x) & (quarter << bit):
            result = _multiply_q31(result, _convert_to_q0(math.exp(-(2**bit) / 4)))
    return result


def _compute_double_reciprocal(x: int) -> int:
    """2 / (1 + x) in Q2 for x in Q0, by three Newton steps."""
    half_denominator = (x + 2**31) >> 1
    estimate = _convert_to_q0(12 / 17) + _multiply_q31(half_denominator, -_convert_to_q0(8 / 17))
    for _ in range(3):
        estimate += 4 * _multiply_q31(estimate, 2**29 - _multiply_q31(half_denominator, estimate))
    return estimate


def apply_multiplier(x: int, multiplier: Multiplier) -> int:
    """`x` times `multiplier`, bit-exact with net_rescale in net_kernels.h."""
    product = _multiply_q31(x << max(multiplier.exponent, 0), multiplier.significand)
    return _round_shift(product, max(-multiplier.exponent, 0))


def _multiply_q31(a: int, b: int) -> int:
    return (a * b + 2**30) >> 31


def _round_shift(x: int, bits: int) -> int:
    return _round_half_away(x / 2**bits)


def _round_half_away(x: float) -> int:
    """Halves away from zero."""
    return int(math.copysign(math.floor(abs(x) + 0.5), x))


def _convert_to_q0(x: float) -> int:
    return _round_half_away(x * 2**31)
