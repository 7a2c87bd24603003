"""A layer's weights, and the requantisation of each output channel's accumulator."""

from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from firmware_gen.net.operands import get_constant_input, make_operator_error
from firmware_gen.net.rescale import (
    Multiplier,
    compute_activation_limits,
    compute_centred_bounds,
    emit_clamp,
    make_multiplier,
)
from quantize.graph import Operator, Tensor

type Rounding = Literal["double_rounding", "double_rounding_positive", "single_rounding", "general", "wide"]
"""The net_finish_* function of net_kernels.h. The first three are fast paths for restricted ranges."""

type Bounds = tuple[NDArray[np.int64], NDArray[np.int64]]
"""The minimum and the maximum of each channel."""

# A constant channel becomes zero weights and a bias, times this multiplier, which every fast path accepts.
_CONSTANT_DIVISOR = 8
_CONSTANT_MULTIPLIER = Multiplier(2**30, -2)


@dataclass(frozen=True)
class Channels:
    """A layer's output channels. `limits` is the integer range of the fused activation."""

    weights: NDArray[np.int8]
    """[output, tap, input channel of the output's group]."""
    rounding: Rounding
    table: NDArray[np.int64]
    """A row of bias, multiplier and shift for each output channel."""
    bounds: Bounds
    """Of the outputs, for any input."""
    output: Tensor
    limits: tuple[int, int]

    def select_outputs(self, indices: NDArray[np.int64]) -> Self:
        """The output channels at `indices`."""
        low, high = self.bounds
        return replace(
            self, weights=self.weights[indices], table=self.table[indices], bounds=(low[indices], high[indices])
        )

    def fold_input_offsets(self, offsets: ArrayLike) -> Self:
        """The channels of a kernel whose inputs exceed the centred inputs by `offsets`, a scalar or one per term."""
        table = self.table.copy()
        table[:, 0] -= (self.terms.astype(np.int64) * np.asarray(offsets)).sum(axis=1)
        return replace(self, table=table)

    def interleave_constants(self, tiles: NDArray[np.int64], weights: NDArray[np.int8]) -> NDArray[np.int32]:
        """The constants as int32 [tile, word]: the tile's biases, its weights, then its multipliers and shifts.

        `tiles` is [tile, channel in tile] of channel indices, and `weights` is [tile, weight].
        """
        rows = self.table[tiles]
        parts = (
            rows[:, :, 0].astype("<i8" if self.rounding == "wide" else "<i4"),
            np.pad(weights, ((0, 0), (0, -weights.shape[1] % 4))),
            rows[:, :, 1:].astype("<i4").reshape(len(tiles), -1),
        )
        return np.hstack([np.ascontiguousarray(part).view("<i4") for part in parts])

    @property
    def terms(self) -> NDArray[np.int8]:
        """The weights as [output, term]."""
        return self.weights.reshape(len(self.weights), -1)

    @property
    def supports_assembly(self) -> bool:
        """Whether the kernels in assembly can requantise these channels."""
        return self.output.dtype == "int8" and self.rounding in ("double_rounding", "double_rounding_positive")

    @property
    def finish_instruction_count(self) -> int:
        """About how many 32-bit instructions turn one sum into a stored result."""
        clamp_count = sum(limit != extreme for limit, extreme in zip(self.limits, self.output.limits, strict=True))
        return (18 if not self._doubled else 5 + (self.rounding == "double_rounding")) + 3 * clamp_count

    @property
    def _doubled(self) -> bool:
        return self.rounding not in ("general", "wide")

    @property
    def _offset(self) -> int:
        return 2 * self.output.zero_point + 1 if self._doubled else self.output.zero_point

    @property
    def integers(self) -> dict[str, int]:
        """The kernel's arguments: the zero point's offset if it varies, so that layers of one shape share a kernel."""
        fixed = self.output.dtype == "int16" or self.rounding == "double_rounding_positive"
        return {} if fixed else {"offset": self._offset}

    @property
    def parameters(self) -> dict[str, object]:
        """The template parameters. `finish` is the C that requantises a sum, which is `wide` if it has 64 bits."""
        offset = "offset" if self.integers else self._offset
        finish = f"net_finish_{self.rounding}({{sum}}, multiplier{{index}}, shift{{index}}, {offset})"
        return {
            "finish": f"({self.output.dtype}_t){emit_clamp(finish, self.output, self.limits, int(self._doubled))}",
            "wide": self.rounding == "wide",
            "signed": self.rounding != "double_rounding_positive",
            "output_offset": offset,
            "limits": self.limits,
            "output_count": len(self.weights),
            "type": self.output.dtype,
        }


def make_tiles(channel_count: int, tile_size: int) -> NDArray[np.int64]:
    """Channel indices as [tile, tile_size]. The last tile overlaps its predecessor to stay below `channel_count`."""
    return np.minimum(np.arange(0, channel_count, tile_size), channel_count - tile_size)[:, None] + np.arange(tile_size)


def plan_channels(operator: Operator[Tensor], weights: NDArray[np.int8]) -> Channels:
    """The output channels of the layer `operator`, whose `weights` are [output, tap, input channel of its group]."""
    output, limits = operator.output, compute_activation_limits(operator)
    bias, wide = get_bias(operator, len(weights))
    multipliers = _make_multipliers(operator, len(weights), wide)
    input_bounds = compute_centred_bounds(operator.inputs[0])
    low, high = compute_output_bounds(operator, weights, *input_bounds)

    # Dead channels often have a huge bias and a tiny scale, which would exclude the whole layer from the fast paths.
    is_constant = low == high
    weights = np.where(is_constant[:, None, None], np.int8(0), weights)
    bias = np.where(is_constant, (low - output.zero_point) * _CONSTANT_DIVISOR, bias)
    for index in np.flatnonzero(is_constant):
        multipliers[index] = _CONSTANT_MULTIPLIER

    max_sums = np.abs(weights.astype(np.int64)).sum(axis=(1, 2)) * max(map(abs, input_bounds)) + np.abs(bias)
    significands, exponents = _split_multipliers(multipliers, wide)
    rounding: Rounding
    if wide and max_sums.max() < 2**31 and exponents.max() <= -2:
        rounding, significands, shifts = "single_rounding", significands << 16, -exponents - 2
    elif wide:
        rounding, shifts = "wide", 15 - exponents
    elif max_sums.max() < 2**30 and -22 <= exponents.min() <= exponents.max() <= -1:
        rounding = "double_rounding_positive" if limits[0] == output.zero_point else "double_rounding"
        shifts = -exponents - 1
    else:
        rounding, shifts = "general", -exponents
    return Channels(weights, rounding, np.stack([bias, significands, shifts], axis=1), (low, high), output, limits)


def compute_sum_bounds(weights: NDArray[np.int8], low: ArrayLike, high: ArrayLike) -> Bounds:
    """The bounds of the products of `weights` [output, ...] with inputs from `low` to `high`, summed per output."""
    ends = [(weights * np.asarray(end, np.int64)).reshape(len(weights), -1) for end in (low, high)]
    return np.minimum(*ends).sum(axis=1), np.maximum(*ends).sum(axis=1)


def compute_output_bounds(
    operator: Operator[Tensor], weights: NDArray[np.int8], low: ArrayLike, high: ArrayLike
) -> Bounds:
    """The bounds of the outputs of the layer `operator`, for centred inputs from `low` to `high`.

    `low` and `high` broadcast to `weights`, [output, tap, input channel].
    """
    values, overflows = _requantize_sums(operator, np.stack(compute_sum_bounds(weights, low, high)))
    # Requantisation is monotonic, unless it overflows.
    minimum, maximum = np.where(overflows.any(axis=0), np.array(operator.output.limits)[:, None], values)
    return minimum, maximum


def tabulate_outputs(operator: Operator[Tensor], weights: NDArray[np.int8]) -> NDArray[np.int8]:
    """The outputs [256, channel] for inputs -128 to 127, of a layer with one input channel and `weights` [channel]."""
    values, _ = _requantize_sums(operator, (np.arange(-128, 128)[:, None] - operator.inputs[0].zero_point) * weights)
    return values.astype(np.int8)


def _requantize_sums(
    operator: Operator[Tensor], sums: NDArray[np.int64]
) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    """The outputs of `operator` for `sums` [..., channel] without the bias, and where TFLite Micro may overflow."""
    bias, wide = get_bias(operator, sums.shape[-1])
    significands, exponents = _split_multipliers(_make_multipliers(operator, len(bias), wide), wide)
    sums = sums + bias
    if wide:
        overflows = np.abs(sums) >= 2**47
        values = ((sums * significands >> (14 - exponents)) + 1) >> 1
    else:
        left, right = np.maximum(exponents, 0), np.maximum(-exponents, 0)
        overflows = np.abs(sums) >= 2**31 >> left
        products = ((sums << left).astype(np.int32) * significands + 2**30) >> 31
        values = np.sign(products) * ((np.abs(products) + (1 << right >> 1)) >> right)
    outputs = np.clip(values + operator.output.zero_point, *compute_activation_limits(operator))
    return outputs, overflows | (np.abs(values) >= 2**30)


def _split_multipliers(multipliers: list[Multiplier], wide: bool) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The significands, of 15 bits if the sum is `wide` and else of 31, and the exponents of `multipliers`."""
    significands = [multiplier.short_significand if wide else multiplier.significand for multiplier in multipliers]
    return np.array(significands, np.int64), np.array([multiplier.exponent for multiplier in multipliers], np.int64)


def get_filters(operator: Operator[Tensor]) -> NDArray[np.int8]:
    """The weights of a CONV_2D, DEPTHWISE_CONV_2D or FULLY_CONNECTED, as [output, row, column, input channel].

    The input channels are those of the output's group, so a depthwise layer has one.
    """
    if operator.kind == "FULLY_CONNECTED":
        if operator.options.get("weightsFormat"):
            raise make_operator_error(operator, "has shuffled weights. Convert the model with the default format.")
        return get_weights(operator, 2)[:, None, None]
    weights = get_weights(operator, 4)
    return weights.squeeze(0).transpose(2, 0, 1)[..., None] if operator.kind == "DEPTHWISE_CONV_2D" else weights


def get_weights(operator: Operator[Tensor], rank: int) -> NDArray[np.int8]:
    """Input 1 of `operator`, which must be a symmetric int8 constant of `rank` dimensions."""
    weights, tensor = get_constant_input(operator, 1), operator.inputs[1]
    if tensor.dtype != "int8" or weights.ndim != rank or any(tensor.zero_points) or not tensor.scales:
        raise make_operator_error(
            operator,
            f"has {tensor.dtype} weights of shape {list(tensor.shape)}. They must be int8 with {rank} dimensions, "
            "scales, and a zero point of 0.",
        )
    return weights


def get_bias(operator: Operator[Tensor], channel_count: int) -> tuple[NDArray[np.int64], bool]:
    """The bias, and whether TFLite Micro sums in 64 bits, which also changes how it rounds."""
    int16 = operator.inputs[0].dtype == "int16"
    if len(operator.inputs) < 3:
        return np.zeros(channel_count, np.int64), int16
    bias = get_constant_input(operator, 2).astype(np.int64).reshape(channel_count)
    dtype = operator.inputs[2].dtype
    if dtype not in (("int32", "int64") if int16 else ("int32",)) or bias.min() < -(2**46) or bias.max() > 2**46:
        raise make_operator_error(
            operator,
            f"has a bias of {dtype} that is out of range. It must be int32, or for int16 inputs int64 below 2^46.",
        )
    return bias, dtype == "int64"


def _make_multipliers(operator: Operator[Tensor], channel_count: int, wide: bool) -> list[Multiplier]:
    source, weights = operator.inputs[:2]
    if len(weights.scales) not in (1, channel_count):
        raise make_operator_error(
            operator, f"has {len(weights.scales)} weight scales. It needs 1, or {channel_count}: one for each output."
        )
    scales = weights.scales * (channel_count // len(weights.scales))
    return [make_multiplier(operator, source.scale * scale / operator.output.scale, wide) for scale in scales]
