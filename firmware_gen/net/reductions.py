"""Operators that combine values along axes: means, sums, minima, maxima, norms and matrix products."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from firmware_gen.net.formulas import check_int8_only, check_unit_output
from firmware_gen.net.movement import check_same_quantization
from firmware_gen.net.operands import check_output_shape, get_constant_input, make_operator_error
from firmware_gen.net.program import Program, Step, is_contiguous, make_view
from firmware_gen.net.rescale import (
    Multiplier,
    compute_centred_bounds,
    emit_centred,
    emit_offset,
    emit_output,
    emit_rescale,
    make_multiplier,
)
from firmware_gen.net.strides import Addresses, emit_element, make_loop_nest
from quantize.graph import Operator, Tensor

_MAX_INDEXED_VALUES = 1 << 16
_PRODUCTS_PER_COPY = 4


@dataclass(frozen=True)
class Reduction:
    """C for the next `sum` from elements {0} and {1}, and for the result, less its zero point, from the last one."""

    step: str
    result: str
    c_type: str = "int32_t"
    initial: str = "0"
    """The first `sum`. It may name an element of a view that is constant along the reduced axes."""


def lower_mean_or_sum(program: Program, operator: Operator[Tensor], _producer: Operator[Tensor] | None) -> None:
    """Append the step of a MEAN or SUM."""
    source, output = operator.inputs[0], operator.output
    view, axes = _move_reduced_axes_last(program, operator)
    term_count = math.prod(view.shape[view.ndim - axes :])
    multiplier = make_multiplier(operator, source.scale / output.scale)
    if operator.kind == "MEAN":
        bits = min(term_count.bit_length() - 1, 31 + multiplier.exponent)
        multiplier = Multiplier((multiplier.significand << bits) // term_count, multiplier.exponent - bits)
    low, high = compute_centred_bounds(source)
    _check_term_count(operator, term_count, max(-low, high))
    value = emit_rescale(
        emit_offset("sum", -source.zero_point * term_count), (low * term_count, high * term_count), multiplier
    )
    add_reduction_step(program, operator, [view], axes, Reduction("sum + {0}", value))


def lower_min_or_max(program: Program, operator: Operator[Tensor], _producer: Operator[Tensor] | None) -> None:
    """Append the step of a REDUCE_MIN or REDUCE_MAX."""
    check_same_quantization(operator, operator.inputs[:1])
    view, axes = _move_reduced_axes_last(program, operator)
    minimum, maximum = operator.output.limits
    function, initial = ("net_max", minimum) if operator.kind == "REDUCE_MAX" else ("net_min", maximum)
    value = emit_offset("sum", -operator.output.zero_point)
    add_reduction_step(
        program, operator, [view], axes, Reduction(f"{function}(sum, {{0}})", value, initial=str(initial))
    )


def lower_arg_min_or_max(program: Program, operator: Operator[Tensor], _producer: Operator[Tensor] | None) -> None:
    """Append the step of an ARG_MIN or ARG_MAX. Of equal values, the first wins."""
    view, axes = _move_reduced_axes_last(program, operator)
    if axes != 1 or view.shape[-1] > _MAX_INDEXED_VALUES or operator.output.dtype != "int32":
        raise make_operator_error(
            operator, f"must search one axis of at most {_MAX_INDEXED_VALUES:,} values, and have an int32 output."
        )
    # The minimum is taken of keys that hold the value, complemented for ARG_MAX, above the index.
    value, index = "~{0}" if operator.kind == "ARG_MAX" else "{0}", "k0" if view.shape[-1] > 1 else "0"
    reduction = Reduction(f"net_min(sum, {value} * 65536 + {index})", "sum & 65535", initial="INT32_MAX")
    add_reduction_step(program, operator, [view], 1, reduction)


def lower_l2_normalization(program: Program, operator: Operator[Tensor], _producer: Operator[Tensor] | None) -> None:
    """Append the step of an L2_NORMALIZATION over the last axis."""
    source = operator.inputs[0]
    check_output_shape(operator, source.shape)
    check_int8_only(operator)
    check_unit_output(operator, 1 / 128, 0)
    length = source.shape[-1]
    _check_term_count(operator, length, 4 * 256**2)
    reads = {"in": program.make_contiguous(source)}
    integers = {"row_count": source.size // length, "length": length, "zero_point": source.zero_point}
    writes, cycles = {"out": program.allocate_tensor(operator.output)}, 30 * source.size + 200 * integers["row_count"]
    program.steps.append(Step("l2_normalization_int8", writes, reads, cycles, integers=integers))


def _move_reduced_axes_last(program: Program, operator: Operator[Tensor]) -> tuple[Addresses, int]:
    source = operator.inputs[0]
    axes = sorted({range(len(source.shape))[axis] for axis in get_constant_input(operator, 1).ravel().tolist()})
    return np.moveaxis(program.make_strided(source), axes, range(-len(axes), 0)), len(axes)


def lower_batch_matmul(program: Program, operator: Operator[Tensor], _producer: Operator[Tensor] | None) -> None:
    """Append the step of a BATCH_MATMUL, and any copies that make its operands' rows contiguous."""
    first, second = operator.inputs
    rows, columns = program.make_strided(first), program.make_strided(second)
    rows = rows.swapaxes(-1, -2) if operator.options.get("adjX") else rows
    columns = columns if operator.options.get("adjY") else columns.swapaxes(-1, -2)
    depth = rows.shape[-1]
    if depth != columns.shape[-1]:
        raise make_operator_error(
            operator, f"multiplies rows of {depth} by columns of {columns.shape[-1]}. Convert the model again."
        )
    check_output_shape(
        operator, np.broadcast_shapes((*rows.shape[:-1], 1), (*columns.shape[:-2], 1, columns.shape[-2]))
    )
    wide = first.dtype == "int16"
    _check_term_count(operator, depth, 2**15 if wide else 255**2)
    multiplier = make_multiplier(operator, first.scale * second.scale / operator.output.scale, wide)
    lane_count = 2 if wide else 4
    if depth % lane_count == 0:
        rows, columns = (_pack_last_axis(program, view, operator.output.size * depth) for view in (rows, columns))
    by_words = depth % lane_count == 0 and all(is_contiguous(view[(0,) * (view.ndim - 1)]) for view in (rows, columns))
    step = lane_count if by_words else 1
    views = np.broadcast_arrays(rows[..., :, None, ::step], columns[..., None, :, ::step])
    if wide:
        total = (
            "ea_smlald(ea_load_unaligned(&{0}), ea_load_unaligned(&{1}), sum)"
            if by_words
            else "sum + (int64_t){0} * {1}"
        )
        reduction = Reduction(
            total, f"net_rescale_wide(sum, {multiplier.short_significand}, {15 - multiplier.exponent})", "int64_t"
        )
    else:
        scalar_step = f"sum + {emit_centred('{0}', first)} * {emit_centred('{1}', second)}"
        vector_step = f"net_dot_centred(&{{0}}, {first.zero_point}, &{{1}}, {second.zero_point}, sum)"
        reduction = Reduction(
            vector_step if by_words else scalar_step, emit_rescale("sum", (-depth * 255**2, depth * 255**2), multiplier)
        )
    add_reduction_step(program, operator, views, 1, reduction)


def _pack_last_axis(program: Program, view: Addresses, product_count: int) -> Addresses:
    """`view` with its last axis contiguous, if `product_count` is large enough to amortise the copy."""
    if is_contiguous(view[(0,) * (view.ndim - 1)]) or product_count < _PRODUCTS_PER_COPY * view.size:
        return view
    return make_view(program.gather_view(view), view.shape)


def _check_term_count(operator: Operator[Tensor], term_count: int, max_magnitude: int) -> None:
    limit = 2**31 // max_magnitude
    if term_count > limit:
        raise make_operator_error(
            operator, f"sums {term_count:,} terms, which can overflow; the limit is {limit:,}. Sum in two stages."
        )


def add_reduction_step(
    program: Program, operator: Operator[Tensor], views: Sequence[Addresses], reduced_rank: int, reduction: Reduction
) -> None:
    """Append a step that reduces the last `reduced_rank` axes of `views`."""
    output, shape = operator.output, views[0].shape
    kept_rank = len(shape) - reduced_rank
    check_output_shape(operator, shape[:kept_rank])
    accesses = [program.get_strides(view) for view in views]
    outer = make_loop_nest(shape[:kept_rank], [strides[:kept_rank] for _, strides in accesses])
    inner = make_loop_nest(shape[kept_rank:], [strides[kept_rank:] for _, strides in accesses])
    elements = [emit_element(index, i=outer, k=inner) for index in range(len(views))]
    program.steps.append(
        Step(
            "accumulate",
            {"out": program.allocate_tensor(output)},
            {f"in{index}": pointer for index, (pointer, _) in enumerate(accesses)},
            estimated_cycles=views[0].size * (1 + 2 * len(views)) + 15 * output.size,
            parameters={
                "kind": operator.kind,
                "outer": outer,
                "inner": inner,
                "step": reduction.step.format(*elements),
                "reduction": replace(reduction, initial=reduction.initial.format(*elements)),
                "finish": f"({output.dtype}_t){emit_output(reduction.result, output, output.limits)}",
            },
        )
    )
