"""Validates calibration data, and arranges it as sequences of a graph's inputs."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from quantize.errors import QuantizeError
from quantize.graph import Graph, Shape
from quantize.lowering.model import get_io_axis_order
from quantize.onnx_file import OnnxModel

type Calibration = ArrayLike | Mapping[str, ArrayLike]

_MAX_BATCH_SIZE = 64
_MAX_BATCH_ELEMENTS = 1 << 23


@dataclass(frozen=True)
class Examples:
    """Arrays of [sequence, step, *tensor shape] by input name: the signals, and states that the user supplies."""

    arrays: Mapping[str, NDArray[np.float32]]

    @property
    def sequence_count(self) -> int:
        return len(next(iter(self.arrays.values())))

    @property
    def step_count(self) -> int:
        return int(next(iter(self.arrays.values())).shape[1])

    @property
    def invocation_count(self) -> int:
        return self.sequence_count * self.step_count

    def select_subset(self, index: Any) -> Examples:
        """The examples at `index`, a NumPy index of [sequence, step]."""
        return Examples({name: array[index] for name, array in self.arrays.items()})

    def remove_states(self, graph: Graph) -> Examples:
        """The examples with only the signals of `graph`, so that every state is carried from step to step."""
        return Examples({name: self.arrays[name] for name in graph.signal_inputs})

    def split_batches(self, graph: Graph) -> Iterator[Examples]:
        """Runs of sequences for which all activations of `graph` fit in memory."""
        element_count = sum(tensor.size for tensor in graph.tensors if tensor.data is None)
        batch_size = min(max(_MAX_BATCH_ELEMENTS // element_count, 1), _MAX_BATCH_SIZE)
        for start in range(0, self.sequence_count, batch_size):
            yield self.select_subset(slice(start, start + batch_size))

    def get_inputs(self, graph: Graph, step: int, outputs: list[NDArray[Any]] | None) -> list[NDArray[Any]]:
        """The inputs of `graph` at `step`, given the previous step's `outputs`. None starts every state at zero."""
        if outputs is None:
            tensors = graph.get_tensors_by_name()
            values = {name: np.zeros((self.sequence_count, *tensors[name].shape)) for name in graph.states}
        else:
            values = dict(zip(graph.states, outputs[len(graph.signal_outputs) :], strict=True))
        values |= {name: array[:, step].astype(np.float64) for name, array in self.arrays.items()}
        return [values[name] for name in graph.inputs]


def resolve_input_shapes(model: OnnxModel, calibration: Calibration | None) -> dict[str, Shape]:
    """The input shapes of `model`, with each open axis at its size in `calibration`."""
    sizes: dict[int | str, int] = {}
    if calibration is not None:
        for name, data in _name_arrays(calibration, tuple(model.input_shapes)).items():
            axes = zip(model.input_shapes[name][::-1], data.shape[:0:-1], strict=False)
            sizes |= {axis: size for axis, size in axes if isinstance(axis, str)}
    name, shape = next(iter(model.input_shapes.items()))
    if any(isinstance(size, str) and size not in sizes for size in shape):
        raise QuantizeError(
            f"Input '{name}' has the open shape {list(shape)}. Export the model with a fixed size on every axis "
            "but the batch, or give an array of examples of the size that the device will use."
        )
    # Any other open axis is a state's batch axis, under a name of its own.
    return {
        name: tuple(sizes.get(size, 1) if isinstance(size, str) else size for size in shape)
        for name, shape in model.input_shapes.items()
    }


def arrange_examples(
    graph: Graph, calibration: Calibration, channels_last: bool, *, is_strict: bool = False
) -> Examples:
    """The examples for `graph` in `calibration`: an array in ONNX's axis order, or one for each input by name.

    An array is [example, *input], or [sequence, step, *input] for a model with state; a leading 1 of the input's shape
    may be omitted. Unless `is_strict`, [step, *input] is one sequence, and a model without state also takes
    [batch, example, *input].
    """
    arrays = _name_arrays(calibration, graph.inputs)
    if missing := [name for name in graph.signal_inputs if name not in arrays]:
        raise QuantizeError(
            f"The calibration data has no array for the input '{missing[0]}'. "
            f"Give a .npz file or a dictionary with the keys {', '.join(graph.signal_inputs)}. "
            "If that input is a state, name the output that feeds it: --state INPUT=OUTPUT."
        )
    # Zeros are the initial state, as given to the exporter, and show nothing of its range.
    arrays = {name: data for name, data in arrays.items() if name not in graph.states or data.any()}
    is_sequential = bool(graph.states)
    tensors = graph.get_tensors_by_name()
    for name, data in arrays.items():
        order = get_io_axis_order(len(tensors[name].shape), channels_last)
        shape = tuple(tensors[name].shape[axis] for axis in np.argsort(order))
        arranged = _reshape_to_sequences(data, shape, is_sequential, is_strict, name if len(arrays) > 1 else "")
        arrays[name] = arranged.transpose(0, 1, *(axis + 2 for axis in order))
    if len({data.shape[:2] for data in arrays.values()}) > 1:
        counts = ", ".join(f"'{name}' {data.shape[0]} x {data.shape[1]}" for name, data in arrays.items())
        raise QuantizeError(f"The calibration arrays differ in sequences x steps: {counts}. Give equally many.")
    for name in graph.signal_inputs:
        if not arrays[name].any():
            raise QuantizeError(
                f"The calibration data is all zeros for '{name}'. "
                "Pass representative inputs that cover the full range of levels."
            )
    return Examples(arrays)


def _name_arrays(calibration: Calibration, input_names: tuple[str, ...]) -> dict[str, NDArray[np.float32]]:
    """The arrays by input name. A single array under any other name is for the first input."""
    given = dict(calibration) if isinstance(calibration, Mapping) else {input_names[0]: calibration}
    if len(given) == 1 and given.keys().isdisjoint(input_names):
        given = dict(zip(input_names[:1], given.values(), strict=True))
    if given.keys().isdisjoint(input_names):
        raise QuantizeError(
            f"The calibration data has the arrays {', '.join(given) or '(none)'}, and the model has the inputs "
            f"{', '.join(input_names)}. Name each array after its input."
        )
    return {name: _convert_array(given[name]) for name in input_names if name in given}


def _convert_array(values: ArrayLike) -> NDArray[np.float32]:
    try:
        data = np.asarray(values)
    except ValueError:
        raise QuantizeError("The calibration examples differ in shape. Cut them to one size.") from None
    if data.dtype.kind not in "biuf":
        raise QuantizeError(f"The calibration data is {data.dtype}; expected real numbers.")
    with np.errstate(over="ignore"):
        data = data.astype(np.float32, copy=False)
    if not np.isfinite(data).all():
        raise QuantizeError("The calibration data contains NaN or infinity. Remove those examples.")
    return data


def _reshape_to_sequences(
    data: NDArray[Any], shape: Shape, is_sequential: bool, is_strict: bool, name: str
) -> NDArray[Any]:
    example_shape = shape[1:] if shape[0] == 1 and len(shape) > 1 else shape
    # Axes of size 1 may be present or absent, so the shapes are compared without them.
    significant = tuple(size for size in shape if size > 1)
    for leading_rank in (1 + is_sequential,) if is_strict else (2, 1):
        leading, trailing = data.shape[:leading_rank], data.shape[leading_rank:]
        if len(leading) < leading_rank or not data.size or tuple(size for size in trailing if size > 1) != significant:
            continue
        if not is_sequential:
            return data.reshape(-1, 1, *shape)
        # Single steps would calibrate the state at zero, so [n, 1, ...] is one sequence of n steps.
        is_one_sequence = leading_rank == 1 or (leading[1] == 1 and not is_strict)
        return data.reshape(1 if is_one_sequence else len(data), -1, *shape)
    if not is_sequential and data.shape[1:] == shape[1:] and data.ndim and len(data) >= shape[0]:
        # The model has a fixed batch size, and the data is a list of its rows.
        return np.resize(data, (-(-len(data) // shape[0]), 1, *shape))
    expected = ", ".join([*(["sequences", "steps"] if is_sequential else ["examples"]), *map(str, example_shape)])
    subject = f"The calibration data for '{name}'" if name else "The calibration data"
    raise QuantizeError(f"{subject} has shape {list(data.shape)}. Expected [{expected}].")
