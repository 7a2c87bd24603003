"""ONNX's matrix products, and the linear transforms that become products with a constant matrix."""

from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from quantize.errors import QuantizeError
from quantize.lowering.arithmetic import add_binary
from quantize.lowering.builder import (
    MAX_RANK,
    Constant,
    GraphBuilder,
    Value,
    View,
    check_element_count,
    is_stored_as,
    make_identity_order,
    permute_values,
)
from quantize.lowering.indexing import broadcast_view
from quantize.lowering.movement import make_activation, move_axis, reshape_value, transpose_view
from quantize.lowering.node import Node


def add_fully_connected(
    builder: GraphBuilder,
    x: View,
    weights: Constant,
    weight_order: tuple[int, int] = (0, 1),
    bias: Constant | None = None,
) -> View:
    """Add the product of `x` [..., input] and `weights`: [output, input] when transposed by `weight_order`."""
    output_count, input_count = permute_values(weights.shape, weight_order)
    rows = builder.materialize_value(x, shape=(prod(x.shape[:-1]), input_count))
    offsets = builder.materialize_value(bias or Constant(np.zeros(output_count)))
    result = builder.add_operator("FULLY_CONNECTED", rows, builder.materialize_value(weights, weight_order), offsets)
    return View(result, (*x.shape[:-1], output_count), make_identity_order(len(x.shape)))


def _transpose_value(value: Value, axes: list[int]) -> Value:
    return transpose_view(value, axes) if isinstance(value, View) else Constant(value.data.transpose(axes))


def add_matmul(builder: GraphBuilder, a: Value, b: Value) -> View:
    """Add the product of `a` [..., row, k] and `b` [..., k, column]: FULLY_CONNECTED if one is a constant matrix."""
    if isinstance(a, View) and isinstance(b, Constant) and len(b.shape) == 2:
        return add_fully_connected(builder, a, b, (1, 0))
    if len(b.shape) == 1:
        result = add_matmul(builder, a, reshape_value(builder, b, (*b.shape, 1)))
        return builder.reshape_view(result, result.shape[:-1])
    if len(a.shape) == 1:
        result = add_matmul(builder, reshape_value(builder, a, (1, *a.shape)), b)
        return builder.reshape_view(result, (*result.shape[:-2], result.shape[-1]))
    if isinstance(b, View) and isinstance(a, Constant) and len(a.shape) == 2:
        return move_axis(add_fully_connected(builder, move_axis(b, -2, -1), a), -1, -2)
    rank = max(len(a.shape), len(b.shape))
    if rank > MAX_RANK:
        batch_shape = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        a, b = (
            builder.reshape_view(
                broadcast_view(builder, make_activation(builder, x), (*batch_shape, 1, 1)),
                (prod(batch_shape), *x.shape[-2:]),
            )
            for x in (a, b)
        )
        return builder.reshape_view(add_matmul(builder, a, b), (*batch_shape, a.shape[1], b.shape[2]))
    *batch, row, column = identity_order = make_identity_order(len(b.shape))
    swapped = (*batch, column, row)
    adjoint = is_stored_as(b, swapped)
    order = swapped if adjoint else identity_order
    left = builder.materialize_value(a, shape=(1,) * (rank - len(a.shape)) + a.shape)
    right = builder.materialize_value(b, order, (1,) * (rank - len(b.shape)) + permute_values(b.shape, order))
    return builder.make_view(builder.add_operator("BATCH_MATMUL", left, right, adjY=adjoint))


def lower_matmul(builder: GraphBuilder, node: Node) -> View:
    """Lower MatMul."""
    return add_matmul(builder, node.get_input(0), node.get_input(1))


def lower_gemm(builder: GraphBuilder, node: Node) -> View:
    """Lower Gemm."""
    a, b = node.get_input(0), node.get_input(1)
    if node.attributes.get("transA"):
        a = _transpose_value(a, [1, 0])
    if not node.attributes.get("transB"):
        result = add_matmul(builder, a, b)
    elif isinstance(a, View) and isinstance(b, Constant):
        result = add_fully_connected(builder, a, b)
    else:
        result = add_matmul(builder, a, _transpose_value(b, [1, 0]))
    if (alpha := node.attributes.get("alpha", 1.0)) != 1:
        result = add_binary(builder, "MUL", result, alpha)
    if not node.has_input(2):
        return result
    offset, beta = node.get_input(2), node.attributes.get("beta", 1.0)
    if beta != 1:
        offset = offset.scale_by(beta) if isinstance(offset, Constant) else add_binary(builder, "MUL", offset, beta)
    return add_binary(builder, "ADD", result, offset)


def lower_einsum(builder: GraphBuilder, node: Node) -> View:
    """Lower an Einsum that is a batched matrix product."""
    equation = node.attributes["equation"].replace(" ", "")
    operands, _, result = equation.partition("->")
    terms = operands.split(",")
    if len(terms) == 2 and "..." in equation:  # the ellipsis becomes digits, aligned at its last axis
        ranks = [len(node.get_input(index).shape) - len(term) + 3 for index, term in enumerate(terms) if "..." in term]
        digits = iter("9876543210"[10 - rank :] for rank in (*ranks, max(ranks)))
        *terms, result = (term.replace("...", next(digits)) if "..." in term else term for term in (*terms, result))
    counts = {sum(label in term for term in (*terms, result)) for label in "".join(terms)}
    if len(terms) != 2 or "->" not in equation or 1 in counts or any(len(set(term)) < len(term) for term in terms):
        raise QuantizeError(f"its equation is '{equation}'; expected a product of two operands. Use matmul and sum")
    first, second = terms
    sizes = {
        label: size for i, term in enumerate(terms) for label, size in zip(term, node.get_input(i).shape, strict=True)
    }
    batch = [label for label in result if label in first and label in second]
    rows, columns = ([label for label in result if label not in other] for other in (second, first))
    inner = [label for label in first if label not in result]

    def make_matrices(index: int, *groups: list[str]) -> Value:
        groups = (batch, *groups) if batch else groups
        value = _transpose_value(node.get_input(index), [terms[index].index(label) for g in groups for label in g])
        return reshape_value(builder, value, tuple(prod(sizes[label] for label in group) for group in groups))

    product = add_matmul(builder, make_matrices(0, rows, inner), make_matrices(1, inner, columns))
    labels = [*batch, *rows, *columns]
    product = builder.reshape_view(product, tuple(sizes[label] for label in labels))
    return transpose_view(product, [labels.index(label) for label in result])


def lower_cumulative_sum(builder: GraphBuilder, node: Node) -> View:
    """Lower CumSum to a product with a triangular matrix."""
    x, axis = node.get_activation(), int(node.get_constant(1).data.item())
    check_element_count((x.shape[axis],) * 2)
    triangle = np.tri(x.shape[axis], k=-node.attributes.get("exclusive", 0))
    matrix = Constant(triangle.T if node.attributes.get("reverse") else triangle)
    return move_axis(add_fully_connected(builder, move_axis(x, axis, -1), matrix), -1, axis)


def make_dft_matrix(size: int, part_count: int, length: int, inverse: bool, onesided: bool) -> NDArray[Any]:
    """The real matrix [output, part, input, part] of ONNX's DFT of `length` on `size` inputs. Part 1 is imaginary."""
    check_element_count((length, 2, size, part_count))
    basis = np.eye(size)[:, :, None] * np.array([1, 1j])[:part_count]
    if inverse and onesided:
        return np.fft.irfft(basis, length, axis=0)[:, None]
    spectra = (np.fft.ifft if inverse else np.fft.fft)(basis, length, axis=0)[: length // 2 + 1 if onesided else None]
    return np.stack([spectra.real, spectra.imag], 1)


def lower_dft(builder: GraphBuilder, node: Node) -> View:
    """Lower DFT to a product with its matrix."""
    x = node.get_activation()
    axis = (
        int(node.get_constant(2).data.item())
        if node.has_input(2)
        else node.attributes.get("axis", 1 if node.opset < 20 else -2)
    )
    inverse, onesided = (bool(node.attributes.get(name)) for name in ("inverse", "onesided"))
    x = move_axis(x, axis, -2)
    *leading, size, part_count = x.shape
    length = (
        int(node.get_constant(1).data.item()) if node.has_input(1) else 2 * (size - 1) if inverse and onesided else size
    )
    matrix = make_dft_matrix(size, part_count, length, inverse, onesided)
    rows = builder.reshape_view(x, (*leading, size * part_count))
    result = add_fully_connected(builder, rows, Constant(matrix.reshape(-1, size * part_count)))
    return move_axis(builder.reshape_view(result, (*leading, *matrix.shape[:2])), -2, axis)
