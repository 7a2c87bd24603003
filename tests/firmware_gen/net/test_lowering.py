"""Random graphs against TFLite Micro. Their branches exercise fusion, views and the sharing of memory."""

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.firmware_gen.net.graphs import (
    NONE,
    RELU,
    RELU6,
    SAME,
    VALID,
    ModelBuilder,
    assert_core_matches_micro,
    assert_matches_micro,
)

CHANNEL_COUNTS = st.sampled_from([1, 2, 3, 4, 5, 6, 8, 12])
ACTIVATIONS = st.sampled_from([NONE, RELU, RELU6])


def draw_window(draw, x, dilated):
    padding = draw(st.sampled_from([SAME, VALID]))
    size = [draw(st.integers(1, 4 if padding == SAME else min(length, 4))) for length in x.shape[1:3]]
    options = {"size": size, "stride": [draw(st.integers(1, 2)) for _ in size], "padding": padding}
    return options | ({"dilation": [draw(st.integers(1, 2)) for _ in size]} if dilated and padding == SAME else {})


def add_convolution(draw, builder, x):
    return builder.add_convolution(x, draw(CHANNEL_COUNTS), activation=draw(ACTIVATIONS), **draw_window(draw, x, True))


def add_depthwise(draw, builder, x):
    output_count = x.shape[3] * draw(st.integers(1, 2))
    return builder.add_convolution(
        x, output_count, depthwise=True, activation=draw(ACTIVATIONS), **draw_window(draw, x, True)
    )


def add_transposed_convolution(draw, builder, x):
    return (
        builder.add_transposed_convolution(x, draw(CHANNEL_COUNTS), **draw_window(draw, x, False))
        if x.shape[1] * x.shape[2] < 60
        else x
    )


def add_pool(draw, builder, x):
    return builder.add_pool(draw(st.sampled_from(["MAX_POOL_2D", "AVERAGE_POOL_2D"])), x, **draw_window(draw, x, False))


def add_dense(draw, builder, x):
    output_count = draw(CHANNEL_COUNTS)
    return builder.add_reshape(
        builder.add_dense(x, output_count, activation=draw(ACTIVATIONS)), *x.shape[:3], output_count
    )


def add_unary(draw, builder, x):
    return builder.add_unary(draw(st.sampled_from(["TANH", "LOGISTIC", "LEAKY_RELU", "ABS", "QUANTIZE"])), x)


def add_residual(draw, builder, x):
    branch = add_unary(draw, builder, builder.add_convolution(x, x.shape[3]) if draw(st.booleans()) else x)
    return builder.add_binary(draw(st.sampled_from(["ADD", "SUB", "MUL"])), branch, x, activation=draw(ACTIVATIONS))


def add_attention(draw, builder, x):
    return builder.add_matmul(builder.add_matmul(x, x, 30, adjY=True), x, 200) if x.shape[2] < 20 else x


def add_mean_subtraction(draw, builder, x):
    return builder.add_binary("SUB", x, builder.add_reduction("MEAN", x, draw(st.sampled_from([[3], [1, 2], [2]]))))


def add_concatenation(draw, builder, x):
    return builder.add_concatenation(
        [builder.add_convolution(x, x.shape[3], size=(1, 1), like=x), x], draw(st.integers(1, 3))
    )


def add_slice(draw, builder, x):
    starts = [draw(st.integers(0, (length - 1) // 2)) for length in x.shape]
    return builder.add_slice(x, *(slice(start, None, draw(st.integers(1, 2))) for start in starts))


def add_pad(draw, builder, x):
    return builder.add_pad(x, [(0, 0), *([draw(st.integers(0, 2)) for _ in "ab"] for _ in "hw"), (0, 0)])


def add_transpose(draw, builder, x):
    return builder.add_transpose(x, 0, *draw(st.permutations([1, 2, 3])))


LAYERS = [
    add_convolution,
    add_depthwise,
    add_transposed_convolution,
    add_pool,
    add_dense,
    add_unary,
    add_residual,
    add_attention,
    add_mean_subtraction,
    add_concatenation,
    add_slice,
    add_pad,
    add_transpose,
]


@st.composite
def draw_model(draw):
    builder = ModelBuilder(draw(st.sampled_from(["int8", "int16"])), seed=draw(st.integers(0, 999)))
    x = builder.add_input(
        (draw(st.integers(1, 2)), draw(st.integers(1, 9)), draw(st.integers(1, 9)), draw(CHANNEL_COUNTS))
    )
    for add_layer in draw(st.lists(st.sampled_from(LAYERS), min_size=3, max_size=6)):
        x = add_layer(draw, builder, x)
    return builder.write_tflite(x)


def make_settings(example_count):
    return settings(
        max_examples=example_count, derandomize=True, database=None, deadline=None, suppress_health_check=HealthCheck
    )


@make_settings(20)
@given(draw_model())
def test_random_graph_on_the_host(tflite):
    assert_matches_micro(tflite, step_count=8)


@make_settings(10)
@given(draw_model())
def test_random_graph_on_a_cortex_m4(tflite):
    assert_core_matches_micro(tflite)
