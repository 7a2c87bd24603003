"""ONNX's activation functions. One that TFLite Micro lacks in the model's dtype is composed of others."""

from math import pi, sqrt

import numpy as np

from quantize.lowering.arithmetic import add_affine, add_binary, add_clip, add_unary
from quantize.lowering.builder import Constant, GraphBuilder, View
from quantize.lowering.node import Node
from quantize.lowering.powers import add_division, add_float_function, add_rsqrt

UNARY = {"Abs": "ABS", "Relu": "RELU", "Sigmoid": "LOGISTIC", "Tanh": "TANH"}
# Hendrycks and Gimpel, "Gaussian Error Linear Units" (2016), section 2. GELU's error is below 5e-4.
_GELU_GAIN, _GELU_CUBIC = sqrt(2 / pi), 0.044715


def lower_unary(builder: GraphBuilder, node: Node) -> View:
    """Lower an operator in UNARY."""
    return add_unary(builder, UNARY[node.kind], node.get_activation())


def _add_prelu(builder: GraphBuilder, x: View, slopes: Constant) -> View:
    if (slopes.data == (slope := float(slopes.data.flat[0]))).all() and slope > 0 and not slopes.origin:
        return add_unary(builder, "LEAKY_RELU", x, alpha=slope)
    if builder.dtype == "int8":
        return add_binary(builder, "PRELU", x, slopes)
    negative = add_binary(builder, "MUL", add_clip(builder, x, None, 0), slopes)  # LiteRT has no 16x8 PRELU
    return add_binary(builder, "ADD", add_unary(builder, "RELU", x), negative)


def lower_prelu(builder: GraphBuilder, node: Node) -> View:
    """Lower PRelu."""
    return _add_prelu(builder, node.get_activation(), node.get_constant(1))


def lower_leaky_relu(builder: GraphBuilder, node: Node) -> View:
    """Lower LeakyRelu."""
    return _add_prelu(builder, node.get_activation(), Constant(np.array(node.attributes.get("alpha", 0.01))))


def lower_elu(builder: GraphBuilder, node: Node) -> View:
    """Lower Elu, Celu or Selu: gain * (max(x, 0) + alpha * (exp(min(x, 0) / width) - 1))."""
    x, is_selu = node.get_activation(), node.kind == "Selu"
    alpha = node.attributes.get("alpha", 1.6732632 if is_selu else 1.0)
    gain, width = node.attributes.get("gamma", 1.050701 if is_selu else 1.0), alpha if node.kind == "Celu" else 1.0
    if builder.dtype == "int8" and alpha == gain == 1:
        return add_unary(builder, "ELU", x)

    def scale_value(value: View, factor: float) -> View:
        return value if factor == 1 else add_binary(builder, "MUL", value, factor)

    negative = scale_value(add_clip(builder, x, -12 * width, 0), 1 / width)
    if builder.dtype == "int8":
        curve = add_unary(builder, "ELU", negative)
    else:  # exp(n) - 1 = 1 / sigmoid(-n) - 2, whose divisor lies between 0.5 and 1
        root = add_rsqrt(builder, add_unary(builder, "LOGISTIC", scale_value(negative, -1)))
        curve = add_binary(builder, "SUB", add_binary(builder, "MUL", root, root), 2.0)
    return scale_value(add_binary(builder, "ADD", add_unary(builder, "RELU", x), scale_value(curve, alpha)), gain)


def _add_odd_cubic(builder: GraphBuilder, x: View, linear: float, cubic: float) -> View:
    return add_binary(builder, "MUL", x, add_affine(builder, add_binary(builder, "MUL", x, x), cubic, linear))


def lower_gelu(builder: GraphBuilder, node: Node) -> View:
    """Lower Gelu in its tanh form, x * sigmoid(2 * gain * (x + cubic * x ** 3))."""
    x = node.get_activation()
    argument = _add_odd_cubic(builder, x, 2 * _GELU_GAIN, 2 * _GELU_GAIN * _GELU_CUBIC)
    return add_binary(builder, "MUL", x, add_unary(builder, "LOGISTIC", argument))


def lower_erf(builder: GraphBuilder, node: Node) -> View:
    """Lower Erf, by which operator sets before 20 write GELU, with the same approximation."""
    linear = sqrt(2) * _GELU_GAIN
    return add_unary(builder, "TANH", _add_odd_cubic(builder, node.get_activation(), linear, 2 * linear * _GELU_CUBIC))


def _add_hard_sigmoid(builder: GraphBuilder, x: View, slope: float, offset: float) -> View:
    return add_clip(builder, add_affine(builder, x, slope, offset), 0, 1)


def lower_hard_sigmoid(builder: GraphBuilder, node: Node) -> View:
    """Lower HardSigmoid."""
    slope, offset = node.attributes.get("alpha", 0.2), node.attributes.get("beta", 0.5)
    return _add_hard_sigmoid(builder, node.get_activation(), slope, offset)


def lower_hard_swish(builder: GraphBuilder, node: Node) -> View:
    """Lower HardSwish."""
    x = node.get_activation()
    if builder.dtype == "int8":
        return add_unary(builder, "HARD_SWISH", x)
    return add_binary(builder, "MUL", x, _add_hard_sigmoid(builder, x, 1 / 6, 0.5))


def lower_swish(builder: GraphBuilder, node: Node) -> View:
    """Lower Swish."""
    x, alpha = node.get_activation(), node.attributes.get("alpha", 1.0)
    gate = add_unary(builder, "LOGISTIC", x if alpha == 1 else add_binary(builder, "MUL", x, alpha))
    return add_binary(builder, "MUL", x, gate)


def _add_softplus(builder: GraphBuilder, x: View) -> View:
    """max(x, 0) - log(sigmoid(|x|)), in which the logarithm's argument lies between 0.5 and 1."""
    logarithm = add_float_function(builder, "LOG", add_unary(builder, "LOGISTIC", add_unary(builder, "ABS", x)))
    return add_binary(builder, "SUB", add_unary(builder, "RELU", x), logarithm)


def lower_softplus(builder: GraphBuilder, node: Node) -> View:
    """Lower Softplus."""
    return _add_softplus(builder, node.get_activation())


def lower_mish(builder: GraphBuilder, node: Node) -> View:
    """Lower Mish."""
    x = node.get_activation()
    return add_binary(builder, "MUL", x, add_unary(builder, "TANH", _add_softplus(builder, x)))


def lower_softsign(builder: GraphBuilder, node: Node) -> View:
    """Lower Softsign."""
    x = node.get_activation()
    return add_division(builder, x, add_binary(builder, "ADD", add_unary(builder, "ABS", x), 1.0))
