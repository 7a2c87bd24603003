"""Each ONNX operator, quantised and run by TFLite Micro, against ONNX's own reference in float."""

import re

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

from firmware_gen.net import describe_model
from quantize import QuantizeError, quantize_model
from quantize.conversion import convert_model
from quantize.flatbuffer import read_model
from quantize.graph import FLOAT_ONLY
from quantize.lowering.operators import OPERATORS
from quantize.onnx_file import read_onnx
from tests.firmware_gen.net.graphs import assert_matches_micro
from tests.quantize.models import compute_snr_db, make_onnx_model, quantize_values, run_micro_in_float

IMAGE, LINE, ROWS, ROW = (1, 4, 7, 6), (1, 4, 9), (1, 3, 8), (1, 8)
NORM = {"g": (4,), "b": (4,), "m": (4,), "v": [0.5, 1.0, 2.0, 3.0]}
POSITIVE = "a = Abs(x) p = Add(a, k)"
CASES = {
    "convolution": (IMAGE, "a = Conv<pads=[1,1,1,1]>(x, w, b) y = Relu(a)", {"w": (5, 4, 3, 3), "b": (5,)}),
    "strided": (IMAGE, "y = Conv<pads=[1,1,1,1], strides=[2,2]>(x, w)", {"w": (5, 4, 3, 3)}),
    "dilated": (IMAGE, "y = Conv<dilations=[2,1]>(x, w)", {"w": (5, 4, 3, 2)}),
    "depthwise": (IMAGE, "y = Conv<group=4, pads=[1,1,1,1]>(x, w, b)", {"w": (8, 1, 3, 3), "b": (8,)}),
    "causal convolution": (LINE, "y = Conv<pads=[2,0]>(x, w)", {"w": (5, 4, 3)}),
    "folded norm": (IMAGE, "a = Conv(x, w) y = BatchNormalization(a, g, b, m, v)", {"w": (4, 4, 1, 1)} | NORM),
    "lone norm": (IMAGE, "y = BatchNormalization(x, g, b, m, v)", NORM),
    "max pool": (IMAGE, "y = MaxPool<kernel_shape=[3,3], pads=[1,1,1,1], strides=[2,2]>(x)", {}),
    "average pool": (IMAGE, "y = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(x)", {}),
    "counted padding": (IMAGE, "y = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1], count_include_pad=1>(x)", {}),
    "global pool": (IMAGE, "a = GlobalAveragePool(x) y = Flatten(a)", {}),
    "flatten": (IMAGE, "a = Flatten(x) y = Gemm<transB=1>(a, w, b)", {"w": (5, 168), "b": (5,)}),
    "shuffle": (
        IMAGE,
        "a = Reshape(x, s) b = Transpose<perm=[0,2,1,3,4]>(a) y = Reshape(b, t)",
        {"s": [1, 2, 2, 7, 6], "t": [0, -1, 7, 6]},
    ),
    "split": (IMAGE, "a, b = Split<axis=1, num_outputs=2>(x) c = Neg(a) y = Concat<axis=1>(b, c)", {}),
    "slice": (IMAGE, "y = Slice(x, s, e, a, k)", {"s": [1, -4], "e": [99, -1], "a": [2, 3], "k": [2, 1]}),
    "gather": (ROWS, "a = Gather<axis=1>(x, i) b = Unsqueeze(a, k) y = Squeeze(b, k)", {"i": -1, "k": [1]}),
    "pad": (IMAGE, "y = Pad(x, p)", {"p": [0, 0, 1, 0, 0, 0, 2, 1]}),
    "broadcast": (
        IMAGE,
        "a = Mul(x, w) b = Sub(v, a) c = Div(b, k) y = Add(c, x)",
        {"w": (4, 1, 1), "v": (6,), "k": 3.0},
    ),
    "relu6": (ROW, "a = Mul(x, k) y = Clip(a, low, high)", {"k": 4.0, "low": 0.0, "high": 6.0}),
    "gates": (ROW, "a = Sigmoid(x) b = Tanh(x) y = Concat<axis=1>(a, b, x)", {}),
    "softmax": (IMAGE, "y = Softmax<axis=1>(x)", {}),
    "attention": (ROWS, "t = Transpose<perm=[0,2,1]>(x) a = MatMul(x, t) y = MatMul(a, x)", {}),
    "dense": (ROWS, "a = MatMul(x, w) c = Add(a, b) d = Dropout(c) y = Identity(d)", {"w": (8, 5), "b": (5,)}),
    "reductions": (ROWS, "a = ReduceMean(x, k) b = Sub(x, a) y = ReduceSum<keepdims=0>(b, j)", {"k": [-1], "j": [1]}),
    "layer norm": (ROWS, "y = LayerNormalization(x, g, b)", {"g": (8,), "b": (8,)}),
    "folded constants": (ROW, "a = Exp(w) s = Shape(x) b = Reshape(a, s) y = Mul(x, b)", {"w": (8,)}),
    "grouped": (IMAGE, "y = Conv<group=2, pads=[1,0,1,0]>(x, w, b)", {"w": (6, 2, 3, 1), "b": (6,)}),
    "same upper": (LINE, 'y = Conv<auto_pad="SAME_UPPER">(x, w)', {"w": (5, 4, 4)}),
    "same lower": (LINE, 'y = Conv<auto_pad="SAME_LOWER">(x, w)', {"w": (5, 4, 4)}),
    "transposed": (
        IMAGE,
        "a = ConvTranspose<strides=[2,3], pads=[1,0,1,0], output_padding=[1,2]>(x, w, b) y = Relu(a)",
        {"w": (4, 3, 3, 2), "b": (3,)},
    ),
    "transposed with a long stride": (LINE, "y = ConvTranspose<strides=[20]>(x, w, b)", {"w": (4, 2, 30), "b": (2,)}),
    "stft": ((1, 40, 1), "y = STFT(x, s, w)", {"s": 4, "w": np.hanning(8)}),
    "dft": ((1, 3, 8, 1), "y = DFT<axis=2, onesided=1>(x, n)", {"n": 12}),
    "inverse dft": ((1, 8, 2), "y = DFT<inverse=1>(x)", {}),
    "ceil max pool": (LINE, "y = MaxPool<kernel_shape=[4], strides=[2], ceil_mode=1>(x)", {}),
    "ceil average pool": (IMAGE, "y = AveragePool<kernel_shape=[2,3], strides=[2,2], ceil_mode=1>(x)", {}),
    "extrema": (
        IMAGE,
        "a = GlobalMaxPool(x) b = ReduceMin(x, k) c = ReduceMax(b, j) y = Sub(a, c)",
        {"k": [2], "j": [3]},
    ),
    "norms": (ROWS, "a = ReduceL1(x, k) b = ReduceL2(x, k) c = ReduceSumSquare(x, k) y = Sum(a, b, c)", {"k": [2]}),
    "prelu": (LINE, "y = PRelu(x, w)", {"w": (4, 1)}),
    "leaky relu": (ROW, "y = LeakyRelu<alpha=0.3>(x)", {}),
    "negative slope": (ROW, "y = LeakyRelu<alpha=-0.3>(x)", {}),
    "scaled elu": (ROW, "y = Elu<alpha=0.5>(x)", {}),
    "celu": (ROW, "y = Celu<alpha=0.5>(x)", {}),
    "elu": (ROW, "y = Elu(x)", {}),
    "selu": (ROW, "y = Selu(x)", {}),
    "gelu": (ROW, "y = Gelu(x)", {"opset": 20}),
    "erf": (ROW, "y = Erf(x)", {}),
    "hard sigmoid": (ROW, "y = HardSigmoid<alpha=0.4>(x)", {}),
    "hard swish": (ROW, "a = Mul(x, k) y = HardSwish(a)", {"k": 2.0}),
    "swish": (ROW, "y = Swish<alpha=2.0>(x)", {"opset": 24}),
    "mish": (ROW, "y = Mish(x)", {}),
    "softplus": (ROW, "y = Softplus(x)", {}),
    "softsign": (ROW, "y = Softsign(x)", {}),
    "log softmax": (LINE, "y = LogSoftmax<axis=1>(x)", {}),
    "wide softmax": ((1, 200), "y = Softmax(x)", {}),
    "narrow clip": (ROW, "y = Clip(x, low, high)", {"low": -0.05, "high": 0.1}),
    "unbounded clip": (ROW, "y = Clip(x, low, high)", {"low": -1.0, "high": np.inf}),
    "min and max": (ROW, "a = Tanh(x) b = Max(x, a) c = Min(b, w) y = Mean(c, x)", {"w": (8,)}),
    "exp": (ROW, "y = Exp(x)", {}),
    "sin and cos": (ROW, "a = Sin(x) b = Cos(x) y = Add(a, b)", {}),
    "log": (ROW, f"{POSITIVE} y = Log(p)", {"k": 0.3}),
    "sqrt": (ROW, f"{POSITIVE} y = Sqrt(p)", {"k": 0.1}),
    "reciprocal": (ROW, f"{POSITIVE} y = Reciprocal(p)", {"k": 0.5}),
    "negative divisor": (ROW, "a = Sub(x, k) y = Div(x, a)", {"k": [4.0, -4.0] * 4}),
    "cube": (ROW, "y = Pow(x, k)", {"k": 3.0}),
    "fractional power": (ROW, f"{POSITIVE} y = Pow(p, e)", {"k": 0.1, "e": 0.3}),
    "exponential": (ROW, "y = Pow(k, x)", {"k": 2.0}),
    "masked softmax": (ROWS, "a = Add(x, m) y = Softmax(a)", {"m": np.where(np.tri(3, 8, 2), 0, -np.inf)}),
    "masked fill": (ROWS, "c = Greater(w, k) a = Where(c, x, m) y = Softmax(a)", {"w": (8,), "k": 0.0, "m": -1e9}),
    "where": (
        ROWS,
        "c = Greater(w, k) a = Tanh(x) b = Where(c, a, x) y = Where(c, m, b)",
        {"w": (8,), "k": 0.0, "m": 1.0},
    ),
    "instance norm": (LINE, "y = InstanceNormalization(x, g, b)", {"g": (4,), "b": (4,)}),
    "group norm": (IMAGE, "y = GroupNormalization<num_groups=2>(x, g, b)", {"g": (4,), "b": (4,), "opset": 21}),
    "layer norm of two axes": (ROWS, "y = LayerNormalization<axis=1>(x, g, b)", {"g": (3, 8), "b": (3, 8)}),
    "rms norm": (ROWS, "y = RMSNormalization(x, g)", {"g": (8,), "opset": 23}),
    "unit norm": (ROWS, "y = LpNormalization(x)", {}),
    "lstm": (
        (5, 2, 8),
        "a, h, y = LSTM<hidden_size=6>(x, w, r, b)",
        {"w": (1, 24, 8), "r": (1, 24, 6), "b": (1, 48)},
    ),
    "gru": ((12, 1, 8), "y, h = GRU<hidden_size=8>(x, w, r, b)", {"w": (1, 24, 8), "r": (1, 24, 8), "b": (1, 48)}),
    "rnn": ((4, 1, 8), "y, h = RNN<hidden_size=3>(x, w, r)", {"w": (1, 3, 8), "r": (1, 3, 3)}),
    "scaled gemm": ((3, 8), "y = Gemm<transA=1, alpha=0.5, beta=2.0>(x, w, b)", {"w": (3, 5), "b": (5,)}),
    "constant on the left": (ROWS, "a = MatMul(w, x) y = MatMul(a, v)", {"w": (5, 3), "v": (8,)}),
    "einsum": (
        ROWS,
        'a = Einsum<equation="bik,bjk->bji">(x, x) y = Einsum<equation="...i,oi->...o">(a, w)',
        {"w": (5, 3)},
    ),
    "cumulative sum": (ROWS, "y = CumSum<reverse=1>(x, k)", {"k": 1}),
    "reverse": (ROWS, "y = Slice(x, s, e, a, k)", {"s": [-1], "e": [-99], "a": [2], "k": [-1]}),
    "permutation": (
        (1, 2, 40),
        "y = Gather<axis=2>(x, i)",
        {"i": np.random.default_rng(0).permutation(40).reshape(4, 10)},
    ),
    "gather nd": (ROWS, "y = GatherND(x, i)", {"i": [[0, 2], [0, -3]]}),
    "gather elements": (ROWS, "y = GatherElements<axis=2>(x, i)", {"i": [[[7, 0], [1, 1], [3, 2]]]}),
    "scatter nd": (ROWS, "y = ScatterND(x, i, u)", {"i": [[0, 1]], "u": (1, 8)}),
    "scatter elements": (ROW, "y = ScatterElements<axis=1>(x, i, u)", {"i": [[5, 0]], "u": (1, 2)}),
    "tile and expand": (ROW, "a = Tile(x, k) y = Expand(a, s)", {"k": [1, 2], "s": [1, 12, 1]}),
    "reflect": (IMAGE, 'y = Pad<mode="reflect">(x, p)', {"p": [0, 0, 3, 1, 0, 0, 0, 5]}),
    "edge": (LINE, 'y = Pad<mode="edge">(x, p)', {"p": [0, 0, 12, 0, 0, 1]}),
    "wrap": (LINE, 'y = Pad<mode="wrap">(x, p)', {"p": [0, 0, 2, 0, 0, 1], "opset": 19}),
    "pad with a value": (LINE, "y = Pad(x, p, k)", {"p": [0, 0, 2, 0, 1, 0], "k": 1.5}),
    "nearest": (IMAGE, 'y = Resize<mode="nearest">(x, "", s)', {"s": [1.0, 1.0, 3.0, 1.5]}),
    "linear": (LINE, 'y = Resize<mode="linear">(x, "", "", s)', {"s": [1, 4, 20]}),
    "depth to space": (IMAGE, 'y = DepthToSpace<blocksize=2, mode="CRD">(x)', {}),
    "space to depth": ((1, 3, 4, 6), "y = SpaceToDepth<blocksize=2>(x)", {}),
    "sign": (ROW, "s = Sign(x) a = Abs(x) y = Mul(s, a)", {}),
    "comparison": (ROW, "c = Greater(x, z) a = Mul(x, k) y = Where(c, x, a)", {"z": 0.0, "k": 0.1}),
    "logic": (
        ROW,
        "a = GreaterOrEqual(x, m) b = LessOrEqual(x, k) c = And(a, b) d = Less(x, m) e = Equal(x, m) f = Or(d, e) "
        "g = Not(f) p = Sub(x, k) q = Sub(m, x) r = Mul(p, q) s = Where(c, r, z) t = Cast<to=1>(g) u = Mul(t, q) "
        "y = Add(s, u)",
        {"m": -1.0, "k": 1.0, "z": 0.0},
    ),
    "nan to num": (ROW, "a = IsNaN(x) b = IsInf(x) c = Or(a, b) d = Where(c, z, x) y = Tanh(d)", {"z": 0.0}),
    "scatter add": (
        ROW,
        'y = ScatterElements<axis=1, reduction="add">(w, i, x)',
        {"i": [[0, 1, 2, 3, 2, 3, 3, 5]], "w": (1, 6)},
    ),
    "overlap add": (
        (1, 8, 6),
        "y = Col2Im<strides=[1,2], pads=[0,1,0,1], dilations=[2,1]>(x, s, k)",
        {"s": [4, 4], "k": [2, 2]},
    ),
    "cancelling terms": (ROWS, "m = ReduceMean(x, k) a = Sub(x, m) n = ReduceMean(a, k) y = Sub(a, n)", {"k": [2]}),
    "casts": (ROW, "a = Cast<to=11>(x) y = CastLike(a, x)", {}),
    "six axes": (
        (1, 2, 3, 2, 4, 3),
        "a = Transpose<perm=[0,5,3,1,4,2]>(x) b = Mul(a, w) c = Softmax<axis=2>(b) d = Concat<axis=3>(b, c) "
        "e = MatMul(d, v) f = ReduceSum(e, k) g = Tanh(f) y = Pad(g, p)",
        {"w": (2, 1, 1, 1), "v": (2, 1, 3, 2), "k": [1], "p": [0, 0, 0, 0, 1, 0] * 2},
    ),
}


def make_examples(shape):
    return np.random.default_rng(1).uniform(-2, 2, (24, *shape)).astype(np.float32)


@pytest.mark.parametrize("activations", ["int8", "int16"])
@pytest.mark.parametrize("case", CASES)
def test_operator(case, activations):
    shape, body, constants = CASES[case]
    model, examples = make_onnx_model(shape, body, **constants), make_examples(shape)
    reference = ReferenceEvaluator(onnx.load_from_string(model))
    expected = np.array([reference.run(None, {"x": x})[0] for x in examples])
    tflite = convert_model(read_onnx(model), examples, activations).tflite
    operators = read_model(tflite).operators
    has_int8_table = any(operator.kind in FLOAT_ONLY for operator in operators)
    min_snr_db = 38 if activations == "int16" and not has_int8_table else 28
    assert compute_snr_db(expected, run_micro_in_float(tflite, examples)) > min_snr_db
    assert describe_model(tflite)["tflite_micro_limitations"] == []

    # These pass in TFLite Micro's reference kernels, and fail with CMSIS-NN.
    for operator in operators:
        assert operator.kind in ("RESHAPE", "QUANTIZE") or all(len(tensor.shape) <= 4 for tensor in operator.inputs)
        assert operator.kind in (*FLOAT_ONLY, "DEQUANTIZE") or "float" not in operator.output.dtype
        if operator.kind == "FULLY_CONNECTED" and operator.output.dtype == "int16":
            assert (len(operator.inputs[1].scales), operator.inputs[2].dtype) == (1, "int64")


@pytest.mark.parametrize("activations", ["int8", "int16"])
@pytest.mark.parametrize(("kind", "function"), [("ArgMax", np.argmax), ("ArgMin", np.argmin)])
def test_index_of_an_extremum(kind, function, activations):
    model, examples = make_onnx_model(ROWS, f"a = Neg(x) y = {kind}<axis=2>(a)"), make_examples(ROWS)
    conversion = convert_model(read_onnx(model), examples, activations)
    assert (conversion.model.outputs[0].shape, conversion.model.outputs[0].dtype) == ((1, 3, 1), "int32")
    indices = assert_matches_micro(conversion.tflite, quantize_values(conversion.model.inputs[0], examples))
    assert np.mean(indices == function(-examples, axis=3, keepdims=True)) > 0.9
    assert conversion.report.outputs[0].match_fraction > 0.8


def test_a_product_far_beyond_saturation_does_not_overflow():
    model, examples = make_onnx_model(ROW, "a = Mul(x, x) b = Mul(a, x) y = Tanh(b)"), 50 * make_examples(ROW)
    actual = run_micro_in_float(convert_model(read_onnx(model), examples, "int16").tflite, examples)
    np.testing.assert_allclose(actual, np.tanh(examples**3), atol=0.2)


def test_quantize_model_moves_channels_last():
    model, examples = make_onnx_model(IMAGE, "y = Conv(x, w)", w=(5, 4, 3, 3)), make_examples(IMAGE)
    reference = ReferenceEvaluator(onnx.load_from_string(model))
    expected = np.array([reference.run(None, {"x": x})[0] for x in examples])
    actual = run_micro_in_float(quantize_model(model, examples[:, 0]), np.moveaxis(examples, 2, -1))
    assert compute_snr_db(np.moveaxis(expected, 2, -1), actual) > 28


def test_the_cases_cover_the_list_of_operators():
    assert set(OPERATORS) - {"ArgMax", "ArgMin"} <= {
        kind for _, body, _ in CASES.values() for kind in re.findall(r"= (\w+)", body)
    }


@pytest.mark.parametrize(
    ("shape", "body", "constants", "kind"),
    [
        (LINE, "a = Conv(x, w) c = BatchNormalization(a, g, b, m, v) y = Relu(c)", {"w": (4, 4, 3)} | NORM, "CONV_2D"),
        (ROWS, "a = MatMul(x, w) y = Add(a, b)", {"w": (8, 5), "b": (5,)}, "FULLY_CONNECTED"),
    ],
)
def test_constants_fold_into_a_layer_of_three_axes(shape, body, constants, kind):
    model = convert_model(read_onnx(make_onnx_model(shape, body, **constants)), make_examples(shape)).model
    assert {operator.kind for operator in model.operators} - {"RESHAPE", "TRANSPOSE"} == {kind}


def test_batch_norm_and_relu_are_fused():
    body = "a = Conv(x, w) c = BatchNormalization(a, g, b, m, v) y = Relu(c)"
    tflite = quantize_model(make_onnx_model(IMAGE, body, w=(4, 4, 1, 1), **NORM), make_examples(IMAGE)[:, 0])
    assert [operator.kind for operator in read_model(tflite).operators] == ["CONV_2D"]


@pytest.mark.parametrize(
    ("shape", "body", "constants", "message"),
    [
        (ROW, "y = Atan(x)", {}, "Cannot quantise Atan 'y': the operator is not supported. Pass the real and"),
        (ROW, "y = Floor(x)", {}, "Cannot quantise Floor 'y': the operator is not supported. Move it out of"),
        (ROW, "a = RandomNormal<shape=[8]>() y = Add(x, a)", {}, "RandomNormal 'a': the operator is not supported"),
        (ROW, "a = Cast<to=7>(x) y = Cast<to=1>(a)", {}, "Cast 'a': it converts a signal to int64"),
        (ROW, "a = ArgMax<axis=1>(x) y = Cast<to=1>(a)", {}, "Cast 'y': it computes with the result of ArgMax"),
        (ROW, "y = Pow(x, x)", {}, "Pow 'y': its input 1 must be a constant"),
        (ROW, "y = Mul(x, k)", {"k": np.nan}, "its weights contain NaN or infinity"),
        (ROW, "y = Identity(k)", {"k": (8,)}, "Output 'y' does not depend on any input"),
        (ROW, 'y = Einsum<equation="ij->i">(x)', {}, "its equation is 'ij->i'; expected a product of two operands"),
        (LINE, 'y = Resize<mode="cubic">(x, "", "", s)', {"s": [1, 4, 20]}, "mode = cubic, and only nearest or linear"),
        (LINE, "y = MaxPool<kernel_shape=[2], dilations=[2]>(x)", {}, "it has dilations = [1, 2]"),
        ((1, 2, 2, 2, 2), "y = Conv(x, w)", {"w": (1, 2, 1, 1, 1)}, "its kernel has 3 axes, and the limit is 2"),
        ((1, *[2] * 6), "y = Relu(x)", {}, "a tensor of 7 axes, and the limit is 6"),
    ],
)
def test_unsupported_node_is_named_in_the_error(shape, body, constants, message):
    with pytest.raises(QuantizeError, match=re.escape(message)):
        quantize_model(make_onnx_model(shape, body, **constants), make_examples(shape)[:, 0])
