"""The ONNX operators that can be quantised, and the remedies for common ones that cannot."""

from collections.abc import Callable

from quantize.lowering import (
    activations,
    arithmetic,
    conditions,
    indexing,
    matrices,
    movement,
    normalization,
    powers,
    recurrent,
    reductions,
    resizing,
    scattering,
    windows,
)
from quantize.lowering.builder import GraphBuilder, Value
from quantize.lowering.node import Node

OPERATORS: dict[str, Callable[[GraphBuilder, Node], Value | list[Value]]] = {
    **dict.fromkeys(activations.UNARY, activations.lower_unary),
    **dict.fromkeys(("Celu", "Elu", "Selu"), activations.lower_elu),
    "Erf": activations.lower_erf,
    "Gelu": activations.lower_gelu,
    "HardSigmoid": activations.lower_hard_sigmoid,
    "HardSwish": activations.lower_hard_swish,
    "LeakyRelu": activations.lower_leaky_relu,
    "Mish": activations.lower_mish,
    "PRelu": activations.lower_prelu,
    "Softplus": activations.lower_softplus,
    "Softsign": activations.lower_softsign,
    "Swish": activations.lower_swish,
    **dict.fromkeys(("Add", "Mean", "Sum"), arithmetic.lower_add),
    "Clip": arithmetic.lower_clip,
    **dict.fromkeys(("Max", "Min"), arithmetic.lower_min_or_max),
    "Mul": arithmetic.lower_multiply,
    "Neg": arithmetic.lower_negate,
    "Sub": arithmetic.lower_subtract,
    **dict.fromkeys(("And", "Not", "Or"), conditions.lower_logic),
    **dict.fromkeys(("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"), conditions.lower_comparison),
    **dict.fromkeys(("IsInf", "IsNaN"), conditions.lower_finiteness_test),
    "Sign": conditions.lower_sign,
    "Where": conditions.lower_where,
    "Expand": indexing.lower_expand,
    "Gather": indexing.lower_gather,
    "GatherElements": indexing.lower_gather_elements,
    "GatherND": indexing.lower_gather_nd,
    "Pad": indexing.lower_pad,
    "Tile": indexing.lower_tile,
    "CumSum": matrices.lower_cumulative_sum,
    "DFT": matrices.lower_dft,
    "Einsum": matrices.lower_einsum,
    "Gemm": matrices.lower_gemm,
    "MatMul": matrices.lower_matmul,
    **dict.fromkeys(("Cast", "CastLike"), movement.lower_cast),
    "Concat": movement.lower_concatenate,
    "DepthToSpace": movement.lower_depth_to_space,
    **dict.fromkeys(("Dropout", "Identity"), movement.lower_identity),
    "Flatten": movement.lower_flatten,
    "Reshape": movement.lower_reshape,
    "Slice": movement.lower_slice,
    "SpaceToDepth": movement.lower_space_to_depth,
    "Split": movement.lower_split,
    "Squeeze": movement.lower_squeeze,
    "Transpose": movement.lower_transpose,
    "Unsqueeze": movement.lower_unsqueeze,
    "BatchNormalization": normalization.lower_batch_norm,
    **dict.fromkeys(("GroupNormalization", "InstanceNormalization"), normalization.lower_group_norm),
    **dict.fromkeys(("LayerNormalization", "RMSNormalization"), normalization.lower_layer_norm),
    "LpNormalization": normalization.lower_lp_norm,
    **dict.fromkeys(("Cos", "Exp", "Sin"), powers.lower_float_function),
    "Div": powers.lower_divide,
    "Log": powers.lower_log,
    "Pow": powers.lower_power,
    "Reciprocal": powers.lower_reciprocal,
    "Sqrt": powers.lower_sqrt,
    **dict.fromkeys(("GRU", "LSTM", "RNN"), recurrent.lower_recurrent),
    **dict.fromkeys(reductions.KINDS, reductions.lower_reduce),
    **dict.fromkeys(("ArgMax", "ArgMin"), reductions.lower_extremum_index),
    "LogSoftmax": reductions.lower_log_softmax,
    "Softmax": reductions.lower_softmax,
    "Resize": resizing.lower_resize,
    "Col2Im": scattering.lower_columns_to_image,
    **dict.fromkeys(("ScatterElements", "ScatterND"), scattering.lower_scatter),
    "AveragePool": windows.lower_average_pool,
    "Conv": windows.lower_convolution,
    "ConvTranspose": windows.lower_transposed_convolution,
    "MaxPool": windows.lower_max_pool,
    "STFT": windows.lower_stft,
}

_DEFAULT_REMEDY = "Move it out of the model, or write it with the operators in docs/reference/operators.md"
_REMEDIES = {
    ("TopK",): "Return the scores, and select among them in your own code",
    ("Atan",): "Pass the real and imaginary parts instead of a phase",
    ("Attention",): "Export with opset_version=22 or earlier, which writes it as matrix products",
    ("DequantizeLinear", "QuantizeLinear", "DynamicQuantizeLinear"): "Export the float model, before quantisation",
    ("If", "Loop", "Scan"): "Remove control flow that depends on the signal, and export one step with its state",
    ("Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"): (
        "Call model.eval() before the export, or pass the random values as an input"
    ),
}


def get_remedy(kind: str) -> str:
    """What to do about the unsupported ONNX operator `kind`, as a sentence without its full stop."""
    return next((remedy for kinds, remedy in _REMEDIES.items() if kind in kinds), _DEFAULT_REMEDY)
