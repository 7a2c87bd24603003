"""Convolutions of every kind, and dense layers. Each gets the kernel with the fewest estimated cycles."""

import math
from dataclasses import replace
from itertools import product

import numpy as np

from firmware_gen.net.channels import get_filters, get_weights, plan_channels, tabulate_outputs
from firmware_gen.net.dense_kernels import plan_dense_kernel
from firmware_gen.net.depthwise_kernels import plan_depthwise_kernel
from firmware_gen.net.kernel import Kernel, Layer
from firmware_gen.net.operands import check_output_shape
from firmware_gen.net.partitions import split_window
from firmware_gen.net.program import Pointer, Program, Step, is_contiguous, make_view
from firmware_gen.net.strides import Addresses
from firmware_gen.net.target import Target
from firmware_gen.net.window import Window, find_foldable_pad, make_pointwise_window, make_window, split_phases
from quantize.graph import Operator, Tensor

_MAX_TABULATED_CHANNELS = 8
# Merging groups multiplies the size of the weights by their count.
_MAX_MERGED_GROUPS = 3
# A copy step's cycles for each contiguous run, without those for its bytes.
_COPY_RUN_CYCLES = 8


def lower_fully_connected(program: Program, operator: Operator[Tensor], _producer: Operator[Tensor] | None) -> None:
    """Append the steps of a FULLY_CONNECTED, as a pointwise convolution."""
    source, weights = operator.inputs[0], get_filters(operator)[:, 0]
    view = program.get_view(source).reshape(-1, weights.shape[2])
    check_output_shape(operator, (len(view), len(weights)))
    layer = Layer(make_pointwise_window(*view.shape), plan_channels(operator, weights), source)
    program.views[operator.output] = _add_dense_layer(program, view, layer).reshape(operator.output.shape)


def lower_convolution(program: Program, operator: Operator[Tensor], producer: Operator[Tensor] | None) -> None:
    """Append the steps of a CONV_2D or DEPTHWISE_CONV_2D. A `producer` that pads with the zero point is folded in."""
    weights = get_filters(operator)
    output_count, height, width, depth = weights.shape
    image, window = make_window(operator, (height, width), find_foldable_pad(producer, operator.inputs[0].zero_point))
    check_output_shape(operator, (window.pixel_count, output_count))
    is_lookup = window.pointwise and window.channel_count == depth == 1 and image.dtype == "int8"
    if is_lookup and output_count <= _MAX_TABULATED_CHANNELS:
        _add_lookup_step(program, operator, image, window)
        return
    pixels = program.get_view(image).reshape(-1, window.channel_count // depth, depth)
    layer = Layer(window, plan_channels(operator, weights.reshape(output_count, -1, depth)), image)
    if pixels.shape[1] == 1:
        result = _add_dense_layer(program, pixels[:, 0], layer)
    else:
        result = _add_grouped_layer(program, layer)
    program.views[operator.output] = result.reshape(operator.output.shape)


def lower_transposed_convolution(
    program: Program, operator: Operator[Tensor], _producer: Operator[Tensor] | None
) -> None:
    """Append the steps of a TRANSPOSE_CONV: one convolution for each phase, by a reversed subset of the taps."""
    _, filters, image, *bias = operator.inputs
    layer = replace(operator, inputs=(image, filters, *bias))
    weights, output = get_weights(layer, 4), operator.output
    output_count, height, width, depth = weights.shape
    check_output_shape(operator, (image.shape[0], *output.shape[1:3], output_count))
    program.make_contiguous(image)
    view = program.get_view(image).reshape(math.prod(image.shape[:3]), depth)
    # A phase without taps uses this extra zero tap.
    weights = np.pad(weights, ((0, 0), (0, 1), (0, 1), (0, 0)))
    result = np.empty(output.shape, np.int64)
    for rows, columns in product(split_phases(layer, "H", height), split_phases(layer, "W", width)):
        taps = weights[:, rows.taps][:, :, columns.taps].reshape(output_count, -1, depth)
        window = Window(image.shape[0], rows.axis, columns.axis, depth)
        part = result[:, rows.outputs, columns.outputs]
        phase = Layer(window, plan_channels(layer, taps), image)
        part[...] = _add_dense_layer(program, view, phase).reshape(part.shape)
    program.views[output] = result


def _add_lookup_step(program: Program, operator: Operator[Tensor], image: Tensor, window: Window) -> None:
    """Append the step of a pointwise layer whose `image` has one int8 channel, as a table of its 256 results."""
    table = tabulate_outputs(operator, get_filters(operator).ravel())
    output_count = table.shape[1]
    reads = {"in": program.make_contiguous(image), "table": program.add_constant(table)}
    program.steps.append(
        Step(
            "channel_lookup",
            {"out": program.allocate_tensor(operator.output)},
            reads,
            window.pixel_count * (6 + 2 * output_count),
            {"pixel_count": window.pixel_count, "output_count": output_count},
            overlap_distances={"in": window.compute_overlap_distance(output_count)},
        )
    )


def _add_grouped_layer(program: Program, layer: Layer) -> Addresses:
    """Append the steps of a `layer` of several groups, and return its result as [pixel][output]."""
    image, groups, target = layer.image, layer.split_groups(), program.target
    kernels = [plan_depthwise_kernel(layer, target)] if groups[0].window.channel_count == 1 else []
    if len(groups) <= _MAX_MERGED_GROUPS:
        kernels.append(plan_dense_kernel(layer.merge_groups(), target))
    best = min(kernels, key=lambda kernel: kernel.estimated_cycles, default=None)

    # A group that runs alone needs a copy of its inputs, and its results need another.
    pixels = program.get_view(image).reshape(-1, len(groups), groups[0].window.channel_count)
    copy_cycles = (len(pixels) + layer.window.pixel_count) * _COPY_RUN_CYCLES + 2 * pixels[:, 0].size
    group_cycles = plan_dense_kernel(groups[0], target).estimated_cycles + copy_cycles
    if best is not None and best.estimated_cycles <= len(groups) * group_cycles:
        program.make_contiguous(image)
        return _add_kernel_step(program, program.get_view(image), layer, best)
    return np.hstack([_add_dense_layer(program, pixels[:, index], group) for index, group in enumerate(groups)])


def _add_dense_layer(program: Program, view: Addresses, layer: Layer) -> Addresses:
    """Append the steps of a `layer` of one group on view[pixel][channel], and return its result as [pixel][output].

    Constant outputs and unused inputs that `pruning` had to keep are left out, if that saves more than the copies cost.
    """
    channels, pixel_count = layer.channels, layer.window.pixel_count
    output_count, tap_count, input_count = channels.weights.shape
    low, high = channels.bounds
    outputs = np.flatnonzero(low != high)
    if (output_count - len(outputs)) * tap_count * input_count > _COPY_RUN_CYCLES * output_count or not len(outputs):
        constants = make_view(program.add_constant(low.astype(channels.output.dtype)), (1, output_count))
        result = np.repeat(constants, pixel_count, axis=0)
        if len(outputs):
            variable_layer = replace(layer, channels=channels.select_outputs(outputs))
            result[:, outputs] = _add_dense_layer(program, view, variable_layer)
        return result

    inputs = np.flatnonzero(channels.weights.any(axis=(0, 1)))
    unused_product_count = (input_count - len(inputs)) * tap_count * output_count * pixel_count
    # An output without weights still needs a kernel if its bias is too large for its bounds to be known.
    if not len(inputs) or unused_product_count <= _COPY_RUN_CYCLES * view.size:
        inputs = np.arange(input_count)
    if not is_contiguous(view[:, inputs]):
        # A channel permutation is applied to the weights instead, so that at most contiguous runs are copied.
        inputs = inputs[np.argsort(view[0, inputs], kind="stable")]
    layer = layer.replace_weights(channels.weights[:, :, inputs])
    return _add_kernel_step(program, view[:, inputs], layer, plan_dense_kernel(layer, program.target))


def _add_kernel_step(program: Program, view: Addresses, layer: Layer, kernel: Kernel) -> Addresses:
    """Append the step in which `kernel` computes `layer` on `view`, and return its result as [pixel][output].

    A layer that exceeds `program.max_step_cycles` gets a step for each partition instead.
    """
    window, channels = layer.window, layer.channels
    output_count = len(channels.weights)
    source = program.gather_view(view)
    result = program.allocate_buffer(channels.output.dtype, window.pixel_count * output_count)
    partition_count = math.ceil(kernel.estimated_cycles / program.max_step_cycles)
    partitions = split_window(window, partition_count) if partition_count > 1 else []
    for partition in partitions:
        part = replace(layer, window=partition.window)
        part_kernel = _plan_kernel(part, program.target)
        part_source = replace(source, offset=source.offset + partition.input_pixels.start * window.channel_count)
        part_result = replace(result, offset=partition.first_output * output_count)
        program.steps.append(_make_step(program, part_source, part_result, part, part_kernel))
    if not partitions:
        step = _make_step(program, source, result, layer, kernel)
        distance = window.compute_overlap_distance(output_count, kernel.tile_pixel_count, kernel.buffers_windows)
        overlaps = {"in": distance * result.buffer.element_bytes} if layer.image.dtype == channels.output.dtype else {}
        program.steps.append(replace(step, overlap_distances=overlaps))
    return make_view(result, (window.pixel_count, output_count))


def _plan_kernel(layer: Layer, target: Target) -> Kernel:
    """The kernel for a `layer` that `_add_kernel_step` received: dense, depthwise, or of groups to merge."""
    depth = layer.channels.weights.shape[2]
    if depth == layer.window.channel_count:
        return plan_dense_kernel(layer, target)
    return plan_depthwise_kernel(layer, target) if depth == 1 else plan_dense_kernel(layer.merge_groups(), target)


def _make_step(program: Program, source: Pointer, result: Pointer, layer: Layer, kernel: Kernel) -> Step:
    patch = {"patch": program.allocate_buffer(*kernel.patch)} if kernel.patch else {}
    return Step(
        kernel.template,
        {"out": result, **patch},
        {"in": source, "constants": program.add_constant(kernel.constants)},
        kernel.estimated_cycles,
        {**layer.channels.parameters, "window": layer.window, **kernel.parameters},
        layer.channels.integers,
    )
