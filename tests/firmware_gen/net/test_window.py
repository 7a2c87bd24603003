"""Windows, strides and dilations at the limit, against TFLite Micro."""

import pytest

from firmware_gen.errors import GenerateError
from firmware_gen.net import compile_model
from firmware_gen.net.window import MAX_WINDOW_SIZE
from tests.firmware_gen.net.graphs import VALID, ModelBuilder, assert_core_matches_micro


def make_long_window_model(dtype, size):
    builder = ModelBuilder(dtype)
    x = builder.add_input((1, 1, size + 3, 4))
    long, dilated = {"size": (1, size)}, {"size": (1, 2), "dilation": (1, size)}
    strided = {"size": (1, 2), "stride": (1, size)}
    results = [
        builder.add_convolution(x, 4, padding=VALID, like=x, depthwise=is_depthwise, **options)
        for is_depthwise in (False, True)
        for options in (long, dilated, strided)
    ]
    results += [builder.add_pool(kind, x, (1, size), (1, size)) for kind in ("AVERAGE_POOL_2D", "MAX_POOL_2D")]
    return builder.write_tflite(builder.add_concatenation(results, 2))


@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_the_longest_window_on_a_cortex_m4(dtype):
    assert_core_matches_micro(make_long_window_model(dtype, MAX_WINDOW_SIZE), step_count=5)


def test_a_longer_window_is_rejected():
    with pytest.raises(GenerateError, match=r"has a window of 8193 .* Each must be from 1 to 8,192"):
        compile_model(make_long_window_model("int8", MAX_WINDOW_SIZE + 1))
