"""SVDF: a dense layer without bias, and then an FIR filter over the history of each of its outputs."""

from dataclasses import replace

import numpy as np

from firmware_gen.net.convolution import lower_fully_connected
from firmware_gen.net.elementwise import lower_formula
from firmware_gen.net.formulas import make_formula
from firmware_gen.net.operands import get_constant_input, make_operator_error
from firmware_gen.net.program import Program, make_view
from firmware_gen.net.reductions import Reduction, add_reduction_step
from firmware_gen.net.rescale import emit_centred, emit_rescale, make_multiplier, round_to_float32
from quantize.graph import Model, Operator, Tensor

SVDF = "SVDF"


def expose_svdf_states(model: Model) -> Model:
    """`model` with the history of each SVDF as a state, whose next value is the operator's second output."""
    operators, inputs, outputs = [], list(model.inputs), list(model.outputs)
    for operator in model.operators:
        if operator.kind == SVDF:
            _check_svdf(operator)
            inputs.append(replace(operator.inputs[-1], data=None))
            outputs.append(replace(inputs[-1]))
            operator = replace(
                operator, inputs=(*operator.inputs[:-1], inputs[-1]), outputs=(operator.output, outputs[-1])
            )
        operators.append(operator)
    return replace(model, operators=tuple(operators), inputs=tuple(inputs), outputs=tuple(outputs))


def _check_svdf(svdf: Operator[Tensor]) -> None:
    # The reader has dropped the bias if it is absent.
    if len(svdf.inputs) not in (4, 5):
        raise make_operator_error(svdf, f"has {len(svdf.inputs)} inputs; expected 5. Convert the model again.")
    signal, feature_weights, time_weights, *bias, history = svdf.inputs
    if not (
        all(tensor.quantized for tensor in (feature_weights, time_weights, history))
        and signal.dtype == feature_weights.dtype == "int8"
        and time_weights.dtype == history.dtype
        and all(tensor.dtype == "int32" for tensor in bias)
        and abs(history.zero_point) <= (128 if history.dtype == "int8" else 0)
    ):
        raise make_operator_error(
            svdf,
            "needs an int8 input and feature weights, time weights and a state of one type, int8 or int16, and an "
            "int32 bias. Quantise the whole model to int8.",
        )


def lower_svdf(program: Program, operator: Operator[Tensor], _producer: Operator[Tensor] | None) -> None:
    """Append the steps of an SVDF from `expose_svdf_states`. As in TFLite Micro, only saturation acts as its ReLU."""
    time_weights, history = operator.inputs[2], operator.inputs[-1]
    output, next_history = operator.outputs
    filter_count, tap_count = get_constant_input(operator, 2).shape
    features = _add_feature_steps(program, operator, (history.size // time_weights.size, filter_count, 1))
    older = program.get_view(history).reshape(-1, filter_count, tap_count)[:, :, 1:]
    program.views[next_history] = np.concatenate([older, program.get_view(features)], axis=2).reshape(history.shape)

    # Each output sums `rank` adjacent filters, which makes one dot product.
    depth = operator.options["rank"] * tap_count
    weights = program.get_view(time_weights).reshape(-1, depth)
    samples = make_view(program.make_contiguous(next_history), (len(older), *weights.shape))
    bias = get_constant_input(operator, 3) if len(operator.inputs) == 5 else np.zeros(len(weights), np.int32)
    lane_count = 4 if history.dtype == "int8" else 2
    if depth % lane_count:
        step, lane_count = f"ea_add(sum, {emit_centred('{0}', history)} * {{1}})", 1
    elif history.dtype == "int8":
        step = f"net_dot_centred(&{{0}}, {history.zero_point}, &{{1}}, 0, sum)"
    else:
        step = "ea_smlad(ea_load_unaligned(&{0}), ea_load_unaligned(&{1}), sum)"
    biases = make_view(program.add_constant(bias), bias.shape).reshape(len(weights), 1)
    views = np.broadcast_arrays(samples[:, :, ::lane_count], weights[:, ::lane_count], biases)
    multiplier = make_multiplier(operator, _combine_scales(history, time_weights, output))
    reduction = Reduction(step, emit_rescale("sum", (-(2**31), 2**31 - 1), multiplier), initial="{2}")
    add_reduction_step(program, replace(operator, outputs=(output,)), views, 1, reduction)


def _add_feature_steps(program: Program, svdf: Operator[Tensor], shape: tuple[int, ...]) -> Tensor:
    """Append the steps that compute the newest sample of each history, and return it as a tensor of `shape`."""
    signal, weights, history = svdf.inputs[0], svdf.inputs[1], svdf.inputs[-1]
    centred = replace(history, shape=shape, zero_points=(0,))
    # This weight scale gives the dense layer the multiplier that TFLite Micro computes in single precision.
    weights = replace(weights, scales=(_combine_scales(signal, weights, history) * history.scale / signal.scale,))
    lower_fully_connected(program, Operator("FULLY_CONNECTED", (signal, weights), (centred,), index=svdf.index), None)
    if not history.zero_point:
        return centred
    # TFLite Micro adds the zero point after saturating, so the sum wraps around.
    table = (np.arange(-128, 128) + history.zero_point).astype(np.int8)
    lookup = Operator("LOOKUP", (centred,), (replace(history, shape=shape),), {"table": table}, svdf.index)
    lower_formula(program, make_formula(program, lookup), {})
    return lookup.output


def _combine_scales(first: Tensor, second: Tensor, output: Tensor) -> float:
    return round_to_float32(round_to_float32(first.scale * second.scale) / output.scale)
