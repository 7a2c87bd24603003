"""Chooses the scale and zero point of every activation, within what TFLite Micro's kernels require."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray

from quantize.errors import QuantizeError
from quantize.graph import SCALE_PRESERVING, Activations, Encoding, Graph, Operator, Tensor

type Range = tuple[float, float]


@dataclass(frozen=True)
class Scale:
    """A real value is step * (integer - zero_point)."""

    step: float
    zero_point: int = 0
    dtype: Activations | Literal["int32"] = "int8"

    def quantize(self, values: NDArray[Any]) -> NDArray[Any]:
        """The nearest integer of `dtype` to each of the real `values`, as a float."""
        limits = np.iinfo(self.dtype)
        return np.asarray((np.round(values / self.step) + self.zero_point).clip(limits.min, limits.max))


FIXED_OUTPUT = {
    "int8": {
        "LOGISTIC": Scale(1 / 256, -128),
        "SOFTMAX": Scale(1 / 256, -128),
        "TANH": Scale(1 / 128),
        "LOG_SOFTMAX": Scale(1 / 16, 127),
        "SIGN": Scale(1 / 64),
    },
    "int16": dict.fromkeys(("LOGISTIC", "SOFTMAX", "TANH"), Scale(1 / 32768, 0, "int16"))
    | {"SIGN": Scale(1 / 16384, 0, "int16")},
}
# The output saturates beyond these input magnitudes, so a wider range would only cost resolution.
SATURATING_INPUT = {"int8": {"LOGISTIC": 6.5, "TANH": 3.25}, "int16": {"LOGISTIC": 12.0, "TANH": 6.0}}
# int16 reserves one bit for inputs that exceed the range of the calibration data.
HEADROOM = {"int8": 1.0, "int16": 2.0}
# A sum's step is at least this fraction of its inputs'. TFLite Micro aborts or overflows on a much larger gain, which
# terms that cancel would otherwise give it, as in the mean of normalised values.
_MIN_SUM_STEP_RATIO = 1 / 256
# An int16 product that saturates may exceed its range by this factor. From 2 ** 15, its rescaling overflows int32.
_MAX_OVERRANGE = 2**13


def check_activations(activations: str) -> None:
    """Raise QuantizeError unless `activations` is "int8" or "int16"."""
    if activations not in get_args(Activations):
        raise QuantizeError(f"activations is {activations!r}. Choose 'int8' or 'int16'.")


def compute_scale(low: float, high: float, activations: Activations) -> Scale:
    """The scale that covers `low` to `high` and represents zero exactly.

    int16 is symmetric, as its kernels have no zero point.
    """
    low, high = min(low, 0.0), max(high, 0.0)
    if high - low < 1e-20:
        low, high = -1.0, 1.0
    if activations == "int16":
        return Scale(float(np.float32(max(-low, high) / 32767)), 0, "int16")
    step = float(np.float32((high - low) / 255))
    return Scale(step, -128 - round(low / step))


def compute_range(scale: Scale) -> Range:
    """The real (minimum, maximum) for which `compute_scale` returns `scale`."""
    if scale.dtype == "int16":
        return -32767 * scale.step, 32767 * scale.step
    return (-128 - scale.zero_point) * scale.step, (127 - scale.zero_point) * scale.step


def make_symmetric_range(limit: float, activations: Activations) -> Range:
    """The range for which the minimum integer of `activations` represents -`limit`, and the zero point is 0."""
    return compute_range(Scale(limit / -float(np.iinfo(activations).min), 0, activations))


def isolate_fixed_outputs(graph: Graph) -> Graph:
    """`graph` with a QUANTIZE after each fixed-scale output that would otherwise share its scale with other values."""
    kinds = _find_source_kinds(graph)
    conflicting = {
        name
        for group in _find_scale_groups(graph)
        if len({kinds[name] for name in group if name in kinds}) > 1
        for name in group
        if kinds.get(name) in FIXED_OUTPUT["int8"]
    }
    tensors, operators = graph.get_tensors_by_name(), list[Operator]()
    for operator in graph.operators:
        if (name := operator.outputs[0]) in conflicting:
            fixed = f"{name}/fixed"
            tensors[fixed] = Tensor(fixed, tensors[name].shape, encoding=Encoding(tensors[name].encoding.dtype))
            operators += [
                replace(operator, outputs=(fixed,)),
                Operator("QUANTIZE", (fixed,), (name,), layer=operator.layer),
            ]
        else:
            operators.append(operator)
    return replace(graph, tensors=tuple(tensors.values()), operators=tuple(operators))


def choose_scales(graph: Graph, observed: Mapping[str, Range], pinned: Mapping[str, Range]) -> dict[str, Scale]:
    """The scale of every float tensor, by name. `pinned` ranges override `observed` ones."""
    _check_pinned_ranges(graph, pinned)
    tensors, kinds, limits = graph.get_tensors_by_name(), _find_source_kinds(graph), find_saturation_limits(graph)
    clamped, producers = _find_clamped_tensors(graph), {operator.output: operator for operator in graph.operators}
    scales: dict[str, Scale] = {}
    for group in _find_scale_groups(graph):  # an operator's input precedes its output, except through a state
        if tensors[group[0]].encoding.is_index:
            scales.update(dict.fromkeys(group, Scale(1.0, 0, "int32")))
            continue
        dtype = tensors[group[0]].encoding.dtype
        fixed = [FIXED_OUTPUT[dtype].get(kinds.get(name, "")) for name in group]
        ranges = [pinned[name] for name in group if name in pinned]
        if not ranges and not any(fixed):
            first = producers.get(group[0])
            input_step = max((scales[name].step for name in first.inputs if name in scales), default=0) if first else 0
            limit = limits[group[0]]
            if dtype == "int16" and input_step and {kinds[name] for name in group if name in kinds} == {"RSQRT"}:
                # Larger results come from inputs that round to zero, and their range would cost the others' precision.
                limit = min(limit, 2 / input_step**0.5)
            if dtype == "int16" and kinds.get(group[0]) == "MUL" and group[0] in observed:
                limit = max(limit, max(map(abs, observed[group[0]])) / _MAX_OVERRANGE)
            members = [name for name in group if name not in clamped] or group
            ranges = [_get_tensor_range(tensors[name], observed, HEADROOM[dtype], limit) for name in members]
            min_step = input_step * _MIN_SUM_STEP_RATIO if kinds.get(group[0]) in ("ADD", "MEAN", "SUB", "SUM") else 0
            if _compute_common_scale(ranges, dtype).step < min_step:
                ranges.append(compute_range(Scale(min_step, 0, dtype)))
        scales.update(dict.fromkeys(group, next(filter(None, fixed), None) or _compute_common_scale(ranges, dtype)))
    return scales


def _compute_common_scale(ranges: list[Range], activations: Activations) -> Scale:
    return compute_scale(min(low for low, _ in ranges), max(high for _, high in ranges), activations)


def find_saturation_limits(graph: Graph) -> dict[str, float]:
    """For each float tensor, the magnitude beyond which every operator that computes with its values saturates."""
    tensors, consumer_kinds = graph.get_tensors_by_name(), defaultdict[str, set[str]](set)
    for operator in graph.operators:
        if not operator.preserves_values:
            for name in operator.inputs:
                consumer_kinds[name].add(operator.kind)
    for name in graph.outputs:
        consumer_kinds[name].add("output")
    limits = {}
    for group in _find_scale_groups(graph):
        saturating = SATURATING_INPUT[tensors[group[0]].encoding.dtype]
        limit = max((saturating.get(kind, np.inf) for name in group for kind in consumer_kinds[name]), default=np.inf)
        limits.update(dict.fromkeys(group, limit))
    return limits


def _find_clamped_tensors(graph: Graph) -> set[str]:
    """Tensors that only MAXIMUM and MINIMUM read. Saturating them to the range of the result leaves it unchanged."""
    reads = [
        (name, operator.kind in ("MAXIMUM", "MINIMUM")) for operator in graph.operators for name in operator.inputs
    ]
    return {name for name, _ in reads} - {name for name, is_clamp in reads if not is_clamp} - set(graph.outputs)


def _get_tensor_range(tensor: Tensor, observed: Mapping[str, Range], headroom: float, limit: float) -> Range:
    if tensor.data is not None:
        return float(tensor.data.min()), float(tensor.data.max())
    if tensor.name not in observed:
        raise QuantizeError(f"Tensor '{tensor.name}' has no range. Give calibration data, or a range for it.")
    low, high = observed[tensor.name]
    if not np.isfinite([low, high]).all():
        raise QuantizeError(f"Tensor '{tensor.name}' overflows on the calibration data. Check the weights and data.")
    return max(low * headroom, -limit), min(high * headroom, limit)


def _find_source_kinds(graph: Graph) -> dict[str, str]:
    """For each tensor that is not a copy of another: its producer's kind, "input" or "constant"."""
    computed = {
        operator.outputs[0]: operator.kind for operator in graph.operators if operator.kind not in SCALE_PRESERVING
    }
    constants = {tensor.name: "constant" for tensor in graph.tensors if tensor.data is not None}
    return {**dict.fromkeys(graph.signal_inputs, "input"), **constants, **computed}


def _find_scale_groups(graph: Graph) -> list[list[str]]:
    """Float tensors that must share a scale: across operators that move data, state pairs and scale groups."""
    parents = {tensor.name: tensor.name for tensor in graph.tensors if tensor.dtype == "float32"}

    def find_root(name: str) -> str:
        while parents[name] != name:
            parents[name] = parents[parents[name]]
            name = parents[name]
        return name

    pairs = list(graph.states.items())
    first_members: dict[str, str] = {}
    for tensor in graph.tensors:
        if label := tensor.encoding.scale_group:
            pairs.append((first_members.setdefault(label, tensor.name), tensor.name))
    for operator in graph.operators:
        if operator.kind in SCALE_PRESERVING:
            pairs += [(name, operator.outputs[0]) for name in operator.inputs if name in parents]
    for first, second in pairs:
        parents[find_root(second)] = find_root(first)
    groups = defaultdict(list)
    for name in parents:
        groups[find_root(name)].append(name)
    return list(groups.values())


def _check_pinned_ranges(graph: Graph, pinned: Mapping[str, Range]) -> None:
    tensors = graph.get_tensors_by_name()
    for name, (low, high) in pinned.items():
        if name not in tensors:
            io_names = ", ".join((*graph.inputs, *graph.outputs))
            raise QuantizeError(
                f"A range is given for '{name}', which is not in the model. Inputs and outputs: {io_names}."
            )
        if not (np.isfinite([low, high]).all() and low <= high):
            raise QuantizeError(f"The range of '{name}' is ({low}, {high}). Give two finite numbers, the lower first.")
