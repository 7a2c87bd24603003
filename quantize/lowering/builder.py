"""Collects TFLite operators, and keeps track of how each ONNX value lies in memory.

ONNX puts channels first and TFLite puts them last. So a transpose or reshape only changes a `View`, and data moves
when an operator needs it in another order. Axes that stay together then move as one, which keeps every TRANSPOSE
at four axes: on a Cortex-M, CMSIS-NN gives wrong values for five, and no error.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from hashlib import sha256
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from quantize.errors import QuantizeError
from quantize.evaluate import run_operator
from quantize.flatbuffer import MAX_OPERATORS, MAX_TENSOR_ELEMENTS
from quantize.graph import CHANNEL_AXIS, SCALE_PRESERVING, Activations, Encoding, Operator, Origin, Shape, Tensor

MAX_RANK = 4
MAX_RESHAPE_RANK = 6  # also of the model's inputs and outputs
CHANNELS_LAST = (0, 2, 3, 1)


@dataclass(frozen=True)
class View:
    """An ONNX value of `shape`, stored in the tensor named `tensor` with its axes in `order`."""

    tensor: str
    shape: Shape
    order: Shape


@dataclass(frozen=True, eq=False)
class Constant:
    """An ONNX value that is known before the model runs."""

    data: NDArray[Any]
    origin: Origin | None = None

    @property
    def shape(self) -> Shape:
        return self.data.shape

    @property
    def order(self) -> Shape:
        return make_identity_order(self.data.ndim)

    def scale_by(self, factor: float) -> Constant:
        """This constant multiplied by `factor`, with its origin updated."""
        return Constant(self.data * factor, self.origin and replace(self.origin, factor=self.origin.factor * factor))


type Value = View | Constant


def make_identity_order(rank: int) -> Shape:
    """The axis order (0, 1, ..., rank - 1)."""
    return tuple(range(rank))


def permute_values(values: Sequence[int], order: Sequence[int]) -> Shape:
    """The entries of `values` at the indices in `order`."""
    return tuple(values[axis] for axis in order)


def is_stored_as(value: Value, order: Sequence[int]) -> bool:
    """Whether the memory layout of `value` equals that of the axis order `order`. Axes of size 1 are ignored."""
    return _get_non_unit_axes(value, value.order) == _get_non_unit_axes(value, order)


def _get_non_unit_axes(value: Value, order: Sequence[int]) -> list[int]:
    return [axis for axis in order if value.shape[axis] > 1]


def check_element_count(shape: Shape) -> None:
    """Raise QuantizeError unless `shape` has 1 to MAX_TENSOR_ELEMENTS elements."""
    if not 0 < prod(shape) <= MAX_TENSOR_ELEMENTS:
        raise QuantizeError(f"a tensor has shape {list(shape)}; expected 1 to {MAX_TENSOR_ELEMENTS:,} elements")


class GraphBuilder:
    """Accumulates tensors and operators, and deduplicates identical ones. Tensors are referred to by name.

    `activations` is the model's dtype, and `dtype` that of the operators now being added. With `prefers_speed`, layer
    normalisation, wide softmax and wide average pooling keep to the model's dtype and their plainest operators.
    `layer` names the ONNX node being lowered.
    """

    def __init__(self, activations: Activations = "int8", prefers_speed: bool = False) -> None:
        self.activations = self.dtype = activations
        self.prefers_speed = prefers_speed
        self.layer = ""
        self.tensors: dict[str, Tensor] = {}
        self.operators: list[Operator] = []
        self._results: dict[str, str] = {}
        self._producers: dict[str, Operator] = {}
        self._step_label = ""
        self._step_counts = Counter[str]()

    @contextmanager
    def use_dtype(self, dtype: Activations) -> Iterator[None]:
        """Within the block, operators compute in `dtype`."""
        previous, self.dtype = self.dtype, dtype
        try:
            yield
        finally:
            self.dtype = previous

    @contextmanager
    def share_scales(self, label: str) -> Iterator[None]:
        """The nth operator of a kind gets one scale in all blocks with this `label`, so that they share kernels."""
        self._step_label, self._step_counts = label, Counter()
        try:
            yield
        finally:
            self._step_label = ""

    def get_dtype(self, tensor: str) -> Activations:
        """The integer type that `tensor` will have."""
        return self.tensors[tensor].encoding.dtype

    def add_operator(self, kind: str, *inputs: str, **options: Any) -> str:
        """Append an operator of `kind` on the tensors `inputs`, and return the name of its output.

        An operator that only moves data keeps its inputs' dtype. The inputs of any other are converted to `dtype`.
        """
        candidates = inputs[:1] if kind in CHANNEL_AXIS else inputs
        operands = [name for name in candidates if self.tensors[name].dtype == "float32"]
        encoding = Encoding(self.dtype)
        if kind in SCALE_PRESERVING:
            signals = [self.tensors[name].encoding for name in operands if self.tensors[name].data is None]
            if len({signal.dtype for signal in signals}) == 1:
                encoding = signals[0]
        elif kind.startswith("ARG_"):
            encoding = Encoding(self.dtype, is_index=True)
        elif self._step_label:
            self._step_counts[kind] += 1
            encoding = Encoding(self.dtype, f"{self._step_label}/{kind}/{self._step_counts[kind]}")
        converted = tuple(self.convert_tensor(name, encoding.dtype) if name in operands else name for name in inputs)
        return self._append_operator(kind, converted, options, encoding)

    def convert_tensor(self, tensor: str, dtype: Activations) -> str:
        """The name of a tensor with the values of `tensor` in `dtype`."""
        source, producer = self.tensors[tensor], self.find_producer(tensor)
        if source.encoding.dtype == dtype or source.encoding.is_index:
            return tensor
        if source.data is not None:
            return self._declare_constant(source.data, source.origin, dtype)
        if producer and producer.kind == "QUANTIZE" and self.get_dtype(producer.inputs[0]) == dtype:
            return producer.inputs[0]
        label = source.encoding.scale_group
        encoding = Encoding(dtype, label and f"{label}/{dtype}", source.encoding.is_masked)
        return self._append_operator("QUANTIZE", (tensor,), {}, encoding)

    def mark_masked(self, tensor: str) -> None:
        """Record that `tensor` contains MASK_VALUE."""
        entry = self.tensors[tensor]
        self.tensors[tensor] = replace(entry, encoding=replace(entry.encoding, is_masked=True))

    def _append_operator(self, kind: str, inputs: tuple[str, ...], options: dict[str, Any], encoding: Encoding) -> str:
        key = repr((kind, inputs, options, encoding.dtype))
        if key not in self._results:
            if len(self.operators) >= 2 * MAX_OPERATORS:  # dead and fused operators are removed later
                raise QuantizeError(f"the model exceeds {MAX_OPERATORS:,} operators. Export fewer steps for each call")
            operator = Operator(kind, inputs, (self._make_name(kind.lower()),), options, layer=self.layer)
            shape = tuple(run_operator(operator, [self._make_example(name) for name in inputs]).shape[1:])
            if len(shape) > MAX_RANK and kind not in ("QUANTIZE", "RESHAPE"):
                raise QuantizeError(f"it needs a tensor of {len(shape)} axes, and the limit is {MAX_RANK}. Merge axes")
            self._results[key] = self.declare_tensor(Tensor(operator.output, shape, encoding=encoding))
            self.operators.append(operator)
            self._producers[operator.output] = operator
        return self._results[key]

    def declare_tensor(self, tensor: Tensor) -> str:
        """Check the size and rank of `tensor`, register it, and return its name."""
        check_element_count(tensor.shape)
        if len(tensor.shape) > MAX_RESHAPE_RANK:
            raise QuantizeError(f"it needs a tensor of {len(tensor.shape)} axes, and the limit is {MAX_RESHAPE_RANK}")
        self.tensors[tensor.name] = tensor
        return tensor.name

    def add_int32_constant(self, values: Sequence[Any]) -> str:
        """The name of an int32 constant of `values`, such as a shape, axes or bounds."""
        data = np.array(values, np.int32)
        key = repr(data.tolist())
        if key not in self._results:
            self._results[key] = self.declare_tensor(Tensor(self._make_name("i"), data.shape, "int32", data=data))
        return self._results[key]

    def find_producer(self, tensor: str) -> Operator | None:
        """The operator that writes `tensor`, or None for an input or a constant."""
        return self._producers.get(tensor)

    def make_view(self, tensor: str, order: Shape | None = None) -> View:
        """The ONNX value that `tensor` stores with its axes in `order` (default: identity)."""
        stored = self.tensors[tensor].shape
        order = make_identity_order(len(stored)) if order is None else order
        return View(tensor, permute_values(stored, np.argsort(order).tolist()), order)

    def materialize_value(self, value: Value, order: Shape | None = None, shape: Shape | None = None) -> str:
        """The name of a tensor that stores `value` with its axes in `order`, then reshaped to `shape`."""
        order = make_identity_order(len(value.shape)) if order is None else order
        shape = shape or permute_values(value.shape, order) or (1,)
        if isinstance(value, View):
            return self.reshape_tensor(self.reorder_axes(value, order), shape)
        data = value.data.transpose(order).reshape(shape).astype(np.float32)
        if not np.isfinite(data).all():
            raise QuantizeError("its weights contain NaN or infinity. Train or export the model again")
        origin = value.origin and replace(value.origin, order=permute_values(value.origin.order, order))
        return self._declare_constant(data, origin, self.dtype)

    def copy_constant(self, tensor: str) -> str:
        """The name of a new copy of the constant `tensor`, which can take the scale of another tensor."""
        return self.declare_tensor(replace(self.tensors[tensor], name=self._make_name("c")))

    def _declare_constant(self, data: NDArray[Any], origin: Origin | None, dtype: Activations) -> str:
        key = repr((data.shape, origin, dtype, sha256(data.tobytes()).digest()))
        if key not in self._results:
            tensor = Tensor(self._make_name("c"), data.shape, data=data, origin=origin, encoding=Encoding(dtype))
            self._results[key] = self.declare_tensor(tensor)
        return self._results[key]

    def reshape_tensor(self, tensor: str, shape: Shape) -> str:
        """The name of `tensor` reshaped to `shape`. Consecutive RESHAPEs are merged."""
        source = self.find_producer(tensor)
        if source and source.kind == "RESHAPE":
            tensor = source.inputs[0]
        return (
            tensor
            if self.tensors[tensor].shape == shape
            else self.add_operator("RESHAPE", tensor, self.add_int32_constant(shape))
        )

    def reorder_axes(self, view: View, order: Sequence[int]) -> str:
        """The name of a tensor, of any shape, that stores `view` with its axes in `order`."""
        if is_stored_as(view, order):
            return view.tensor
        current, target = _get_non_unit_axes(view, view.order), _get_non_unit_axes(view, order)
        runs: list[list[int]] = []
        for axis in current:
            if runs and target.index(axis) == target.index(runs[-1][-1]) + 1:
                runs[-1].append(axis)
            else:
                runs.append([axis])
        if len(runs) > MAX_RANK:
            # Move one run to its position, which takes at most four axes, and continue from there.
            position = next(index for index, axis in enumerate(target) if axis != current[index])
            run = next(run for run in runs if target[position] in run)
            moved = current[current.index(target[position]) : current.index(run[-1]) + 1]
            partial = (*current[:position], *moved, *(axis for axis in current[position:] if axis not in moved))
            return self.reorder_axes(View(self.reorder_axes(view, partial), view.shape, partial), order)
        padding_rank = MAX_RANK - len(runs)
        shape = (1,) * padding_rank + tuple(prod(permute_values(view.shape, run)) for run in runs)
        permutation = sorted(range(len(runs)), key=lambda run: target.index(runs[run][0]))
        source = self.reshape_tensor(view.tensor, shape)
        return self.add_operator(
            "TRANSPOSE",
            source,
            self.add_int32_constant([*range(padding_rank), *(padding_rank + run for run in permutation)]),
        )

    def reshape_view(self, view: View, shape: Shape) -> View:
        """ONNX's Reshape of `view` to `shape`. Each group of merged or split axes keeps its position in memory."""
        if prod(shape) != prod(view.shape):
            raise QuantizeError(f"it cannot reshape {list(view.shape)} to {list(shape)}")
        groups = sorted(_find_reshape_groups(view.shape, shape), key=lambda group: min(map(view.order.index, group[0])))
        tensor = self.reorder_axes(view, [axis for before, _ in groups for axis in before])
        unit_axes = [axis for axis, size in enumerate(shape) if size == 1]
        return View(tensor, shape, (*unit_axes, *(axis for _, after in groups for axis in after)))

    def fold_around_axis(self, value: Value, axis: int, order: Shape | None = None) -> View:
        """`value`, stored in `order` (default: its own), as [axes stored before `axis`, `axis`, axes stored after]."""
        order = value.order if order is None else order
        stored, position = permute_values(value.shape, order), order.index(axis)
        shape = prod(stored[:position]), stored[position], prod(stored[position + 1 :])
        return self.make_view(self.materialize_value(value, order, shape))

    def unfold_around_axis(self, folded: View, like: View, axis: int) -> View:
        """The inverse of `fold_around_axis(like, axis)`, after an operator that may have resized the middle axis."""
        shape = (*like.shape[:axis], folded.shape[1], *like.shape[axis + 1 :])
        return View(self.reorder_axes(folded, (0, 1, 2)), shape, like.order)

    def _make_name(self, prefix: str) -> str:
        return f"{prefix}:{len(self.tensors)}"

    def _make_example(self, name: str) -> Any:
        tensor = self.tensors[name]
        if tensor.data is not None and tensor.dtype == "int32":
            return tensor.data.tolist()
        return np.ones((1, *tensor.shape), np.float32)


def _find_reshape_groups(before: Shape, after: Shape) -> list[tuple[list[int], list[int]]]:
    """The smallest runs of axes, before and after, that hold the same values. Axes of size 1 are left out."""
    old, new = ([axis for axis, size in enumerate(shape) if size > 1] for shape in (before, after))
    groups = []
    while old:
        left, right = [old.pop(0)], [new.pop(0)]
        while (excess := prod(permute_values(before, left)) - prod(permute_values(after, right))) != 0:
            if excess > 0:
                right.append(new.pop(0))
            else:
                left.append(old.pop(0))
        groups.append((left, right))
    return groups
