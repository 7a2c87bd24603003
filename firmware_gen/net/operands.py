"""Checked access to an operator's operands, and the error that identifies an operator."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from numpy.typing import NDArray

from firmware_gen.errors import GenerateError
from quantize.flatbuffer import MAX_TENSOR_ELEMENTS
from quantize.graph import Operator, Shape, Tensor


def make_operator_error(operator: Operator[Tensor], message: str) -> GenerateError:
    """An error whose text is the operator's index and kind, followed by `message`."""
    return GenerateError(f"Operator {operator.index} ({operator.kind}) {message}")


@contextmanager
def report_invalid_operands(operator: Operator[Tensor]) -> Iterator[None]:
    """Convert NumPy's finding that the shapes, axes or options of `operator` contradict each other to an error."""
    try:
        yield
    except GenerateError:
        raise
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        shapes = ", ".join(str(list(tensor.shape)) for tensor in operator.inputs)
        raise make_operator_error(
            operator,
            f"has options or an output that do not fit its inputs, of shapes {shapes}. Convert the model again.",
        ) from error


def get_constant_input(operator: Operator[Tensor], index: int) -> NDArray[Any]:
    """The data of input `index`, which must be an integer constant."""
    tensor = operator.inputs[index]
    if tensor.data is None or tensor.data.dtype.kind not in "iu":
        raise make_operator_error(
            operator,
            f"takes its input {index}, {tensor.name!r}, from a {tensor.dtype} tensor that is not an integer "
            "constant. Convert the model with fixed shapes and constant int8 weights.",
        )
    return tensor.data


def check_output_shape(operator: Operator[Tensor], shape: Shape) -> None:
    """Require the declared output to have as many elements as the inferred `shape`: the C has no bounds checks."""
    if math.prod(shape) != operator.output.size:
        raise make_operator_error(
            operator,
            f"declares an output of shape {list(operator.output.shape)}, but its inputs give {list(shape)}. "
            "Convert the model again with fixed shapes.",
        )


def check_element_count(operator: Operator[Tensor], shape: Sequence[int]) -> None:
    """Require a result of `shape` to be within MAX_TENSOR_ELEMENTS, before it is allocated."""
    if (count := math.prod(shape)) > MAX_TENSOR_ELEMENTS:
        raise make_operator_error(
            operator, f"has a result of {count:,} elements; the limit is {MAX_TENSOR_ELEMENTS:,}. Use a smaller model."
        )
