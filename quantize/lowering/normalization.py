"""ONNX's normalisations."""

from math import prod, sqrt

import numpy as np

from quantize.graph import Activations
from quantize.lowering.arithmetic import add_affine, add_binary, add_unary
from quantize.lowering.builder import Constant, GraphBuilder, View
from quantize.lowering.node import Node
from quantize.lowering.powers import add_division, add_sqrt
from quantize.lowering.reductions import add_reduction


def _get_channel_constant(node: Node, index: int, rank: int) -> Constant:
    """Input `index`, shaped to broadcast along axis 1 of `rank` axes."""
    return Constant(node.get_constant(index).data.reshape(-1, *[1] * (rank - 2)))


def lower_batch_norm(builder: GraphBuilder, node: Node) -> View:
    """Lower BatchNormalization in inference mode to a MUL and an ADD."""
    node.require_attribute("training_mode", 0)
    x = node.get_activation()
    gain, bias, mean, variance = (_get_channel_constant(node, index, len(x.shape)).data for index in range(1, 5))
    with np.errstate(all="ignore"):  # materialize_value() reports what is not finite
        gain = gain / np.sqrt(variance + node.attributes.get("epsilon", 1e-5))
    return add_affine(builder, x, Constant(gain), Constant(bias - gain * mean))


def _normalize_rows(
    builder: GraphBuilder, node: Node, x: View, feature_count: int, dtype: Activations = "int16", centre: bool = True
) -> View:
    """`x` with each run of `feature_count` values, less its mean if `centre`, scaled to a norm of 1 in `dtype`.

    The sum of squares is a matrix product, so that no square is rounded before it is added.
    """
    row_count = prod(x.shape) // feature_count
    flat = builder.materialize_value(x, shape=(1, feature_count) if row_count == 1 else (row_count, 1, feature_count))
    rows = builder.make_view(flat)
    with builder.use_dtype(dtype):
        if centre:
            last = builder.add_int32_constant([len(rows.shape) - 1])
            mean = builder.make_view(builder.add_operator("MEAN", flat, last, keepDims=True))
            rows = add_binary(builder, "SUB", rows, mean)
        energy = builder.make_view(builder.add_operator("BATCH_MATMUL", rows.tensor, rows.tensor, adjY=True))
        floored = add_binary(builder, "ADD", energy, feature_count * node.attributes.get("epsilon", 1e-5))
        unit = add_binary(builder, "MUL", rows, add_unary(builder, "RSQRT", floored))
    return builder.reshape_view(
        View(builder.convert_tensor(unit.tensor, builder.dtype), unit.shape, unit.order), x.shape
    )


def lower_layer_norm(builder: GraphBuilder, node: Node) -> View:
    """Lower LayerNormalization or RMSNormalization."""
    x = node.get_activation()
    feature_count = prod(x.shape[node.get_axis(-1) :])
    dtype = builder.dtype if builder.prefers_speed else "int16"
    unit = _normalize_rows(builder, node, x, feature_count, dtype, node.kind == "LayerNormalization")
    result = add_binary(builder, "MUL", unit, node.get_constant(1).scale_by(sqrt(feature_count)))
    return add_binary(builder, "ADD", result, node.get_input(2)) if node.has_input(2) else result


def lower_group_norm(builder: GraphBuilder, node: Node) -> View:
    """Lower InstanceNormalization or GroupNormalization."""
    x = node.get_activation()
    channel_count = x.shape[1]
    feature_count = prod(x.shape[1:]) // node.attributes.get("num_groups", channel_count)
    # Before operator set 21, GroupNormalization has a gain and a bias for each group.
    gain, bias = (_get_channel_constant(node, index, len(x.shape)).data for index in (1, 2))
    gain, bias = (np.repeat(values, channel_count // len(values), 0) for values in (gain, bias))
    result = add_binary(
        builder, "MUL", _normalize_rows(builder, node, x, feature_count), Constant(gain * sqrt(feature_count))
    )
    return add_binary(builder, "ADD", result, Constant(bias)) if bias.any() else result


def lower_lp_norm(builder: GraphBuilder, node: Node) -> View:
    """Lower LpNormalization."""
    x, axes = node.get_activation(), [node.get_axis(-1)]
    if node.attributes.get("p", 2) == 1:
        return add_division(builder, x, add_reduction(builder, "SUM", add_unary(builder, "ABS", x), axes))
    energy = add_reduction(builder, "SUM", add_binary(builder, "MUL", x, x), axes)
    return add_division(builder, x, add_sqrt(builder, energy))
