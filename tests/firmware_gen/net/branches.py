"""Puts many layers side by side in one model, so that a test compiles once, and inspects the generated kernels."""

import math
import re

from edge_anc.simulation.device_model import DeviceModel
from firmware_gen.net import compile_model
from tests.firmware_gen.net.graphs import ModelBuilder, assert_core_matches_micro, assert_matches_micro, make_stimulus

PLATFORMS = ("host", "zig", "arm-none-eabi-gcc")


def join_branches(cases, dtype="int8", zero_point=-20):
    """A model with a convolution for each of `cases`: (input shape, output count, options of add_convolution).

    Each reads an intermediate tensor, which its result may overwrite. The output is all results, concatenated:
    TFLite Micro allows ten.
    """
    builder = ModelBuilder(dtype)
    x = builder.add_input((max(math.prod(shape) for shape, _, _ in cases),))
    like, results = builder.add_activation((1,), 4, zero_point=zero_point), []
    for shape, output_count, options in cases:
        image = builder.add_reshape(builder.add_slice(x, slice(0, math.prod(shape))), *shape)
        image = builder.add_binary("ADD", image, image, 2 * 128 * x.scale if dtype == "int8" else 4)
        keywords = dict(options)
        if paddings := keywords.pop("paddings", None):
            image = builder.add_pad(image, [(0, 0), *paddings, (0, 0)])
        y = builder.add_convolution(image, output_count, like=like, **keywords)
        results.append(builder.add_reshape(y, y.size))
    return builder.write_tflite(builder.add_concatenation(results, 0))


def assert_platform_matches_micro(tflite, platform):
    """`platform` is one of PLATFORMS: the host, or a Cortex-M4 with either compiler."""
    if platform == "host":
        assert_matches_micro(tflite, step_count=8)
    else:
        assert_core_matches_micro(tflite, cc=None if platform == "zig" else platform, step_count=6)


def list_kernels(tflite, board=None):
    """The template of each distinct kernel of a layer with weights, in order."""
    source = compile_model(tflite, board=board)["net.c"]
    return re.findall(r"NET_KERNEL net_(\w+_convolution|depthwise_[a-z]+)_\d+\(", source)


def count_cycles(tflite):
    """The cycles of one call on a Cortex-M4 without wait states."""
    device = DeviceModel.compile_for_core(tflite, "cortex-m4")
    return device.invoke(make_stimulus(device.input.shape, device.input.dtype, 4)[-1])[1].cycles
