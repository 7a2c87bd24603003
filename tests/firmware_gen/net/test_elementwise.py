"""Element-wise operators and their tables against TFLite Micro, over every input where that is possible."""

import numpy as np
import pytest

from firmware_gen.net import HostModel, compile_model
from tests.firmware_gen.net.graphs import NONE, RELU, RELU6, ModelBuilder, assert_matches_micro, run_litert


@pytest.fixture(params=["int8", "int16"])
def dtype(request):
    return request.param


def make_all_values(dtype):
    return np.arange(np.iinfo(dtype).min, np.iinfo(dtype).max + 1).astype(dtype)


@pytest.mark.parametrize("kind", ["LOGISTIC", "TANH"])
@pytest.mark.parametrize("span", [0.01, 2.3, 8, 16, 77.7])
def test_logistic_and_tanh(dtype, kind, span):
    builder, values = ModelBuilder(dtype, seed=int(span)), make_all_values(dtype)
    assert_matches_micro(
        builder.write_tflite(builder.add_unary(kind, builder.add_input(values.shape, span))), values[None]
    )


@pytest.mark.parametrize(
    ("kind", "span"), [("RELU", 3), ("RELU", 32), ("RELU6", 8), ("QUANTIZE", 0.3), ("QUANTIZE", 16), ("ABS", 5.3)]
)
def test_rescaling_functions(dtype, kind, span):
    builder, values = ModelBuilder(dtype), make_all_values(dtype)
    assert_matches_micro(
        builder.write_tflite(builder.add_unary(kind, builder.add_input(values.shape, 8), span)), values[None]
    )


def test_quantize_to_the_other_type(dtype):
    builder, values = ModelBuilder(dtype), make_all_values(dtype)
    y = builder.add_unary("QUANTIZE", builder.add_input(values.shape), dtype="int16" if dtype == "int8" else "int8")
    assert_matches_micro(builder.write_tflite(y), values[None])


@pytest.mark.parametrize(("span", "output_span"), [(0.03, 9), (2.4, 1), (100, 30)])
def test_rsqrt(dtype, span, output_span):
    builder, values = ModelBuilder(dtype), make_all_values(dtype)
    x = builder.add_input(values.shape, span, zero_point=-128)
    model = builder.write_tflite(builder.add_unary("RSQRT", x, output_span, zero_point=-128))
    assert_matches_micro(model, np.maximum(values, x.zero_point)[None])


def test_rsqrt_of_a_negative_value_saturates_where_tflite_micro_aborts(dtype):
    builder = ModelBuilder(dtype)
    model = builder.write_tflite(builder.add_unary("RSQRT", builder.add_input((2,), zero_point=0)))
    assert HostModel(model).invoke(np.array([-1, -100], dtype)).tolist() == [np.iinfo(dtype).max] * 2


@pytest.mark.parametrize("kind", ["ADD", "SUB", "MUL"])
@pytest.mark.parametrize(
    ("spans", "activation"),
    [((3.1, 4.7, 5.3), NONE), ((4, 1, 8), NONE), ((2, 2, 64), NONE), ((0.001, 5, 0.4), RELU), ((5, 3, 9), RELU6)],
)
def test_every_pair_of_256_values(dtype, kind, spans, activation):
    """Scales that are powers of two make halfway results, of both signs, common."""
    builder = ModelBuilder(dtype)
    values = make_all_values(dtype)[:: 257 if dtype == "int16" else 1]
    x, other = builder.add_input((256, 1), spans[0]), builder.add_activation((1, 256), spans[1], data=values[None])
    sequence = np.stack([values, np.arange(-128, 128).astype(dtype)])[..., None]
    assert_matches_micro(builder.write_tflite(builder.add_binary(kind, x, other, spans[2], activation)), sequence)


@pytest.mark.parametrize("shape", [(1,), (5,), (3, 1, 1), (2, 1, 4, 1), (2, 3, 4, 5)])
def test_broadcasting(dtype, shape):
    builder = ModelBuilder(dtype)
    y = builder.add_binary("SUB", builder.add_constant(shape), builder.add_input((2, 3, 4, 5)))
    assert_matches_micro(builder.write_tflite(builder.add_binary("MUL", y, builder.add_constant(shape), 12)))


@pytest.mark.parametrize("alpha", [0.17, -1.3])
def test_leaky_relu(dtype, alpha):
    builder, values = ModelBuilder(dtype), make_all_values(dtype)
    assert_matches_micro(
        builder.write_tflite(builder.add_unary("LEAKY_RELU", builder.add_input(values.shape), alpha=alpha)),
        values[None],
    )


@pytest.mark.parametrize("kind", ["SQUARED_DIFFERENCE", "MAXIMUM", "MINIMUM"])
def test_other_binary_operators(dtype, kind):
    builder = ModelBuilder(dtype)
    x = builder.add_input((40, 50))
    like = None if kind == "SQUARED_DIFFERENCE" else x
    assert_matches_micro(
        builder.write_tflite(builder.add_binary(kind, x, builder.add_constant((50,), like=like), 30, like=like))
    )


def test_a_gated_unit_is_one_loop(dtype):
    builder = ModelBuilder(dtype)
    x = builder.add_input((1, 64))
    gate = builder.add_unary("LOGISTIC", builder.add_binary("MUL", x, builder.add_constant((1, 1), 2)))
    model = builder.write_tflite(builder.add_binary("MUL", x, gate))
    assert compile_model(model)["net.c"].count("NET_KERNEL net_elementwise") == 1
    assert_matches_micro(model)


@pytest.mark.parametrize("kind", ["ELU", "HARD_SWISH"])
@pytest.mark.parametrize("span", [0.2, 5, 70])
def test_int8_tables(kind, span):
    builder, values = ModelBuilder("int8", seed=int(span)), make_all_values("int8")
    assert_matches_micro(
        builder.write_tflite(builder.add_unary(kind, builder.add_input(values.shape, span), span)), values[None]
    )


def test_prelu():
    builder = ModelBuilder("int8")
    assert_matches_micro(
        builder.write_tflite(
            builder.add_binary("PRELU", builder.add_input((1, 9, 7, 6)), builder.add_constant((1, 1, 6), 1))
        )
    )


def test_prelu_in_16x8_has_int8_slopes():
    builder = ModelBuilder("int16")
    x = builder.add_input((1, 3, 5, 8))
    slopes = builder.add_activation((1, 1, 8), 1, dtype="int8", data=np.arange(-128, 128, 36).reshape(1, 1, 8))
    assert_matches_micro(builder.write_tflite(builder.add_binary("PRELU", x, slopes)))


@pytest.mark.parametrize(("input_span", "output_span"), [(2, 4), (3, 2.5)])
def test_uint8_input_and_output(input_span, output_span):
    builder = ModelBuilder("int8")
    x = builder.add_reshape(builder.add_input((40,), 2 * input_span, dtype="uint8", zero_point=131), 4, 10)
    y = builder.add_dense(builder.add_unary("QUANTIZE", x, 2, dtype="int8", zero_point=3), 9, 2)
    tflite = builder.write_tflite(builder.add_unary("QUANTIZE", y, output_span, dtype="uint8", zero_point=120))
    expected = assert_matches_micro(tflite)
    assert expected.min() < 50 < 200 < expected.max()
    assert "const uint8_t *input, uint8_t *output" in compile_model(tflite)["net.h"]


def test_int8_sqrt_is_the_nearest_integer_and_saturates():
    builder, values = ModelBuilder("int8"), make_all_values("int8")
    x = builder.add_input(values.shape, 5, zero_point=-100)
    y = builder.add_unary("SQRT", x, 1.3, zero_point=-128)
    roots = np.sqrt(np.maximum(values.astype(float) - x.zero_point, 0) * x.scale) / y.scale + y.zero_point
    assert roots.max() > 128
    np.testing.assert_allclose(HostModel(builder.write_tflite(y)).invoke(values), np.minimum(roots, 127), atol=0.501)


def test_functions_that_only_litert_has():
    builder = ModelBuilder("int8")
    x, like = builder.add_input((256,), 3), builder.add_activation((1,), 4)
    functions = (("GELU", {}), ("GELU", {"approximate": True}), ("EXP", {}), ("LOG", {}))
    results = [
        builder.add_operator(kind, [x], builder.add_activation((256,), like=like), **options)
        for kind, options in functions
    ]
    tflite = builder.write_tflite(builder.add_concatenation(results, 0))
    values = np.arange(-128, 128, dtype=np.int8)[None]
    np.testing.assert_array_equal(HostModel(tflite).run(values), run_litert(tflite, values))
