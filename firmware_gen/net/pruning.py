"""Removes the channels that cannot affect a model's outputs, and folds constant channels into the next biases.

A forward pass bounds each channel of each tensor, and so finds the constant ones: those whose weights are all zero,
or whose activation always saturates. A backward pass finds the channels that some layer still needs. Tensors that
channel-wise operators connect must keep the same channels, so they form a group. Every result stays the same.
"""

import math
from collections import defaultdict
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from firmware_gen.net.channels import Bounds, compute_output_bounds, get_bias, get_filters
from firmware_gen.net.formulas import FORMULAS
from firmware_gen.net.movement import get_padding_value
from firmware_gen.net.operands import get_constant_input
from firmware_gen.net.rescale import compute_activation_limits
from firmware_gen.net.window import make_window
from quantize.graph import Model, Operator, Tensor

type Mask = NDArray[np.bool_]
"""A flag for each index of a tensor's last axis."""

_POOLS = ("AVERAGE_POOL_2D", "MAX_POOL_2D")
_PADS = ("PAD", "PADV2")
_REDUCTIONS = ("MEAN", "REDUCE_MAX", "REDUCE_MIN", "SUM")
# The kernels load four channels at a time, fastest from an aligned address.
_CHANNEL_ALIGNMENT = 4


def prune_channels(model: Model) -> Model:
    """`model`, a graph from `make_integer_graph`, with the same outputs and without its removable channels."""
    try:
        bounds = _propagate_bounds(model)
        masks = _merge_group_masks(model, _find_needed_channels(model, bounds))
        tensors = {
            tensor: replace(tensor, shape=(*tensor.shape[:-1], int(mask.sum())))
            for tensor, mask in masks.items()
            if not mask.all()
        }
        operators = tuple(_prune_operator(operator, masks, tensors, bounds) for operator in model.operators)
    except ArithmeticError, LookupError, TypeError, ValueError:
        # The file's shapes or options contradict each other. Lowering reports the first operator at fault.
        return model
    return replace(model, operators=operators)


def _get_channel_count(tensor: Tensor) -> int:
    return tensor.shape[-1] if tensor.shape else 1


def _is_dense(operator: Operator[Tensor]) -> bool:
    """Whether `operator` is a layer whose weights connect all channels of its input to all those of its output."""
    if operator.kind not in ("CONV_2D", "FULLY_CONNECTED"):
        return False
    shape = operator.inputs[1].shape
    return operator.output.shape[-1:] == shape[:1] and operator.inputs[0].shape[-1:] == shape[-1:]


def _get_channelwise_inputs(operator: Operator[Tensor]) -> tuple[Tensor, ...]:
    """The inputs of `operator` whose channel n alone gives channel n of its output, or none if it mixes channels."""
    kind, source = operator.kind, operator.inputs[0]
    if not source.shape or len(operator.outputs) != 1 or not operator.output.shape:
        return ()
    channel_count = operator.output.shape[-1]
    if kind == "RESHAPE":
        # A flattened image repeats its channels along the last axis.
        return (source,) if channel_count % source.shape[-1] == 0 else ()
    if kind in FORMULAS:
        sources = tuple(tensor for tensor in operator.inputs if tensor.data is None or tensor.size > 1)
        return sources if all(tensor.shape[-1:] == (channel_count,) for tensor in sources) else ()
    is_channelwise = (
        kind in ("DEPTHWISE_CONV_2D", *_POOLS)
        or (kind in _PADS and not get_constant_input(operator, 1)[-1].any())
        or (kind in _REDUCTIONS and ((get_constant_input(operator, 1) + 1) % len(source.shape)).all())
    )
    return (source,) if is_channelwise and source.shape[-1] == channel_count else ()


def _get_bounds(bounds: dict[Tensor, Bounds], tensor: Tensor) -> Bounds:
    """The entry of `bounds` for `tensor`, or else the limits of its dtype."""
    low, high = (np.full(_get_channel_count(tensor), limit) for limit in tensor.limits)
    return bounds.get(tensor, (low, high))


def _get_term_bounds(operator: Operator[Tensor], bounds: dict[Tensor, Bounds]) -> Bounds:
    """The bounds of the centred values that the layer `operator` multiplies: its input's, and zero on any padding."""
    source = operator.inputs[0]
    low, high = (bound - source.zero_point for bound in _get_bounds(bounds, source))
    if operator.kind != "FULLY_CONNECTED":
        _, height, width, _ = operator.inputs[1].shape
        if make_window(operator, (height, width), None)[1].padded:
            return np.minimum(low, 0), np.maximum(high, 0)
    return low, high


def _propagate_bounds(model: Model) -> dict[Tensor, Bounds]:
    """The bounds of the channels of each tensor for which they may be narrower than its dtype."""
    bounds: dict[Tensor, Bounds] = {}
    for operator in model.operators:
        if _is_dense(operator):
            low, high = _get_term_bounds(operator, bounds)
            bounds[operator.output] = compute_output_bounds(operator, get_filters(operator), low, high)
        elif not _get_channelwise_inputs(operator):
            continue
        elif operator.kind == "DEPTHWISE_CONV_2D":
            low, high = (bound[:, None, None, None] for bound in _get_term_bounds(operator, bounds))
            bounds[operator.output] = compute_output_bounds(operator, get_filters(operator), low, high)
        elif operator.kind in ("RESHAPE", *_PADS, *_POOLS):
            low, high = (
                np.clip(np.resize(bound, operator.output.shape[-1]), *compute_activation_limits(operator))
                for bound in _get_bounds(bounds, operator.inputs[0])
            )
            if operator.kind in _PADS:
                low, high = np.minimum(low, get_padding_value(operator)), np.maximum(high, get_padding_value(operator))
            bounds[operator.output] = low, high
    return bounds


def _find_needed_channels(model: Model, bounds: dict[Tensor, Bounds]) -> dict[Tensor, Mask]:
    """The channels of each tensor that must be computed. A tensor whose shape cannot change needs all of them."""
    needed: dict[Tensor, Mask] = {}

    def require_channels(tensor: Tensor, mask: Mask | bool) -> None:
        needed[tensor] = needed.get(tensor, np.zeros(_get_channel_count(tensor), bool)) | mask

    for tensor in (*model.inputs, *model.outputs):
        require_channels(tensor, True)
    for operator in reversed(model.operators):
        if _is_dense(operator):
            low, high = _get_term_bounds(operator, bounds)
            outputs = needed[operator.output] & np.not_equal(*bounds[operator.output])
            require_channels(operator.inputs[0], get_filters(operator)[outputs].any(axis=(0, 1, 2)) & (low != high))
        elif sources := _get_channelwise_inputs(operator):
            for source in sources:
                require_channels(source, needed[operator.output].reshape(-1, source.shape[-1]).any(axis=0))
        else:
            for tensor in (*operator.inputs, *operator.outputs):
                require_channels(tensor, True)
    return {tensor: mask | (tensor.data is not None) for tensor, mask in needed.items()}


def _merge_group_masks(model: Model, needed: dict[Tensor, Mask]) -> dict[Tensor, Mask]:
    """The channels that each tensor keeps: those `needed` by any tensor of its group, and a few more for alignment."""
    neighbours: dict[Tensor, list[Tensor]] = defaultdict(list)
    for operator in model.operators:
        for source in _get_channelwise_inputs(operator):
            neighbours[source].append(operator.output)
            neighbours[operator.output].append(source)
    masks: dict[Tensor, Mask] = {}
    for first in needed:
        if first in masks:
            continue
        group, pending = {first}, [first]
        while pending:
            found = set(neighbours[pending.pop()]) - group
            group |= found
            pending += found
        period = math.gcd(*map(_get_channel_count, group))
        mask = np.any([needed[tensor].reshape(-1, period).any(axis=0) for tensor in group], axis=0)
        count = max(int(mask.sum()), 1)
        count += -count % math.gcd(period, _CHANNEL_ALIGNMENT)
        mask[np.argsort(~mask, kind="stable")[:count]] = True
        masks |= {tensor: np.resize(mask, _get_channel_count(tensor)) for tensor in group}
    return masks


def _prune_operator(
    operator: Operator[Tensor], masks: dict[Tensor, Mask], tensors: dict[Tensor, Tensor], bounds: dict[Tensor, Bounds]
) -> Operator[Tensor]:
    """`operator` on the pruned `tensors`, with the weights and the bias of the channels in `masks`."""
    if tensors.keys().isdisjoint((*operator.inputs, *operator.outputs)):
        return operator
    inputs = tuple(tensors.get(tensor, tensor) for tensor in operator.inputs)
    if _is_dense(operator) or operator.kind == "DEPTHWISE_CONV_2D":
        inputs = (inputs[0], *_prune_weights(operator, masks, bounds))
    return replace(operator, inputs=inputs, outputs=(tensors.get(operator.output, operator.output),))


def _prune_weights(
    operator: Operator[Tensor], masks: dict[Tensor, Mask], bounds: dict[Tensor, Bounds]
) -> tuple[Tensor, Tensor]:
    """The weights and the bias of the layer `operator` for the channels in `masks`."""
    inputs, outputs = masks[operator.inputs[0]], masks[operator.output]
    weights, data = operator.inputs[1], get_constant_input(operator, 1)
    bias, wide = get_bias(operator, len(outputs))
    if _is_dense(operator):
        # A removed input takes its value nearest to zero. If it is not constant, any value is harmless: each
        # output that is needed has a zero weight for it, or is constant within these bounds.
        values = np.where(inputs, 0, np.clip(0, *_get_term_bounds(operator, bounds)))
        bias = bias + (get_filters(operator) * values).sum(axis=(1, 2, 3))
        data = data[outputs][..., inputs]
    else:
        data = data[..., outputs]
    scales = tuple(np.broadcast_to(weights.scales, len(outputs))[outputs].tolist())
    dtype = "int64" if wide else "int32"
    return (
        replace(weights, shape=data.shape, scales=scales, zero_points=(0,) * len(scales), data=data),
        Tensor(f"{weights.name}/bias", (len(scales),), dtype, data=bias[outputs].astype(dtype)),
    )
