"""Pools and folded padding against TFLite Micro."""

import pytest

from tests.firmware_gen.net.graphs import RELU, RELU_N1_TO_1, VALID, ModelBuilder, assert_matches_micro

pytestmark = pytest.mark.parametrize("dtype", ["int8", "int16"])
PADDINGS = [(0, 0), (1, 2), (2, 1), (0, 0)]


@pytest.mark.parametrize("kind", ["MAX_POOL_2D", "AVERAGE_POOL_2D"])
@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((1, 7, 6, 8), {}),
        ((2, 6, 6, 3), {"size": (2, 2), "padding": VALID, "activation": RELU}),
        ((1, 9, 7, 6), {"size": (5, 4), "stride": (1, 2)}),
        ((1, 3, 2, 4), {"size": (1, 1), "stride": (1, 1), "activation": RELU_N1_TO_1}),
    ],
)
def test_pool(dtype, kind, shape, options):
    builder = ModelBuilder(dtype)
    assert_matches_micro(builder.write_tflite(builder.add_pool(kind, builder.add_input(shape), **options)))


@pytest.mark.parametrize(
    "layer",
    [
        lambda builder, x: builder.add_convolution(x, 4, stride=(2, 2), padding=VALID),
        lambda builder, x: builder.add_convolution(x, 4),
        lambda builder, x: builder.add_convolution(x, 4, size=(1, 1)),
        lambda builder, x: builder.add_convolution(x, 4, depthwise=True, padding=VALID),
        lambda builder, x: builder.add_pool("MAX_POOL_2D", x, padding=VALID),
        lambda builder, x: builder.add_pool("MAX_POOL_2D", x),
        lambda builder, x: builder.add_pool("AVERAGE_POOL_2D", x, padding=VALID),
    ],
)
def test_pad_before_a_window(dtype, layer):
    builder = ModelBuilder(dtype)
    assert_matches_micro(
        builder.write_tflite(layer(builder, builder.add_pad(builder.add_input((1, 5, 4, 4)), PADDINGS)))
    )
