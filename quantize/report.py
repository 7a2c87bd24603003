"""Measures the error of quantisation, by simulating the integer model's rounding in floating point."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from quantize.evaluate import get_constants, run_operator
from quantize.examples import Examples
from quantize.graph import CHANNEL_AXIS, Graph, Operator
from quantize.integers import quantize_layer_constants
from quantize.scales import Scale, find_saturation_limits

WORST_LAYER_COUNT = 5
MAX_SNR_DB = 150.0  # stands for an error of zero

type Values = dict[str, Any]


@dataclass(frozen=True)
class OutputError:
    """The error of a signal output against float. `max_error` is in the output's real units.

    An output that `is_index` comes from ArgMax or ArgMin, and only `match_fraction`, of equal values, is meaningful.
    """

    name: str
    snr_db: float
    max_error: float
    is_index: bool
    match_fraction: float


@dataclass(frozen=True)
class LayerError:
    """`snr_db` has only the rounding of this ONNX node and its inputs; `cumulative_snr_db` has all before it too."""

    name: str
    snr_db: float
    cumulative_snr_db: float


@dataclass(frozen=True)
class ErrorReport:
    """Errors over `example_count` invocations. If `is_held_out`, with scales from only the other examples."""

    outputs: tuple[OutputError, ...]
    worst_layers: tuple[LayerError, ...]
    example_count: int
    is_held_out: bool

    @property
    def min_snr_db(self) -> float:
        """The lowest SNR of an output that is not an index."""
        return min((error.snr_db for error in self.outputs if not error.is_index), default=MAX_SNR_DB)


@dataclass
class _ErrorSums:
    signal_energy: float = 0.0
    error_energy: float = 0.0
    max_error: float = 0.0
    value_count: int = 0
    match_count: int = 0

    def add_values(self, expected: NDArray[Any], actual: NDArray[Any]) -> None:
        self.signal_energy += float(np.square(expected).sum())
        self.error_energy += float(np.square(actual - expected).sum())
        self.max_error = max(self.max_error, float(np.abs(actual - expected).max()))
        self.value_count += expected.size
        self.match_count += int((actual == expected).sum())

    def compute_snr_db(self) -> float:
        if not self.error_energy:
            return MAX_SNR_DB
        ratio = max(self.signal_energy / self.error_energy, 10 ** (-MAX_SNR_DB / 10))
        return round(min(10 * float(np.log10(ratio)), MAX_SNR_DB), 1)


class _Simulator:
    """Runs `graph` exactly, or with the constants and rounding that `scales` give it."""

    def __init__(self, graph: Graph, scales: Mapping[str, Scale]) -> None:
        self._graph, self._scales, self._constants = graph, scales, get_constants(graph)
        self._layers = {operator.output: operator.layer for operator in graph.operators}
        tensors = graph.get_tensors_by_name()
        self._weights: dict[tuple[tuple[str, ...], Scale], list[NDArray[Any]]] = {}
        for operator in graph.operators:
            if operator.kind in CHANNEL_AXIS and (key := self._get_weight_key(operator)) not in self._weights:
                constants = quantize_layer_constants(operator, tensors, scales[operator.inputs[0]])
                self._weights[key] = [tensor.dequantize_data()[None] for tensor in constants]

    def run_exact(self, inputs: list[NDArray[Any]]) -> Values:
        """Every tensor's float values."""
        values = self._constants | dict(zip(self._graph.inputs, inputs, strict=True))
        for operator in self._graph.operators:
            values[operator.output] = run_operator(operator, [values[name] for name in operator.inputs])
        return values

    def run_rounded(self, inputs: list[NDArray[Any]]) -> Values:
        """Every activation's values in the integer model."""
        values = dict(
            zip(self._graph.inputs, map(self._round_values, self._graph.inputs, inputs, strict=True), strict=True)
        )
        for operator in self._graph.operators:
            operands = [
                values[name] if name in values else self._round_constant(operator, name) for name in operator.inputs
            ]
            values[operator.output] = self._run_rounded_operator(operator, operands)
        return values

    def run_isolated(self, exact: Values) -> Values:
        """Every activation's values if only its own layer is quantised, and reads the `exact` inputs, rounded."""
        values: Values = {}
        for operator in self._graph.operators:
            operands = [
                values[name]
                if self._layers.get(name) == operator.layer
                else self._round_constant(operator, name)
                if name in self._constants
                else self._round_values(name, exact[name])
                for name in operator.inputs
            ]
            values[operator.output] = self._run_rounded_operator(operator, operands)
        return values

    def _run_rounded_operator(self, operator: Operator, operands: list[Any]) -> NDArray[Any]:
        return self._round_values(operator.output, run_operator(operator, operands))

    def _round_constant(self, operator: Operator, name: str) -> Any:
        if operator.kind in CHANNEL_AXIS and name in operator.inputs[1:]:
            return self._weights[self._get_weight_key(operator)][operator.inputs[1:].index(name)]
        return self._round_values(name, self._constants[name]) if name in self._scales else self._constants[name]

    def _round_values(self, name: str, values: NDArray[Any]) -> NDArray[Any]:
        scale = self._scales[name]
        return np.asarray((scale.quantize(values) - scale.zero_point) * scale.step)

    def _get_weight_key(self, operator: Operator) -> tuple[tuple[str, ...], Scale]:
        return operator.inputs[1:], self._scales[operator.inputs[0]]


def measure_errors(graph: Graph, scales: Mapping[str, Scale], examples: Examples, is_held_out: bool) -> ErrorReport:
    """The errors of the float `graph`, quantised with `scales`, on `examples`.

    Each model carries its own state, as on the device, even if `examples` has arrays for it.
    """
    simulator, limits, layer_outputs = (
        _Simulator(graph, scales),
        find_saturation_limits(graph),
        _find_layer_outputs(graph),
    )
    output_sums, own_sums, cumulative_sums = (defaultdict[str, _ErrorSums](_ErrorSums) for _ in range(3))
    for batch in examples.remove_states(graph).split_batches(graph):
        exact_outputs = rounded_outputs = None
        for step in range(batch.step_count):
            exact = simulator.run_exact(batch.get_inputs(graph, step, exact_outputs))
            rounded = simulator.run_rounded(batch.get_inputs(graph, step, rounded_outputs))
            isolated = simulator.run_isolated(exact)
            exact_outputs, rounded_outputs = ([values[name] for name in graph.outputs] for values in (exact, rounded))
            for name in graph.signal_outputs:
                output_sums[name].add_values(exact[name], rounded[name])
            for name, layer in layer_outputs.items():
                # Values beyond the limit are clipped on purpose, and make no difference to what reads them.
                expected, *results = (
                    values[name].clip(-limits[name], limits[name]) for values in (exact, isolated, rounded)
                )
                own_sums[layer].add_values(expected, results[0])
                cumulative_sums[layer].add_values(expected, results[1])
    layers = [
        LayerError(name, sums.compute_snr_db(), cumulative_sums[name].compute_snr_db())
        for name, sums in own_sums.items()
    ]
    return ErrorReport(
        tuple(
            OutputError(
                name,
                sums.compute_snr_db(),
                sums.max_error,
                scales[name].dtype == "int32",
                sums.match_count / sums.value_count,
            )
            for name, sums in output_sums.items()
        ),
        tuple(sorted(layers, key=lambda layer: layer.snr_db)[:WORST_LAYER_COUNT]),
        examples.invocation_count,
        is_held_out,
    )


def _find_layer_outputs(graph: Graph) -> dict[str, str]:
    """The tensors that leave a layer that computes, and that layer. Masked scores and indices are left out."""
    layers = {operator.output: operator.layer for operator in graph.operators}
    computing = {operator.layer for operator in graph.operators if not operator.preserves_values}
    crossing = [name for operator in graph.operators for name in operator.inputs if layers.get(name) != operator.layer]
    skipped = {tensor.name for tensor in graph.tensors if tensor.encoding.is_masked or tensor.encoding.is_index}
    return {
        name: layers[name]
        for name in (*crossing, *graph.outputs)
        if layers.get(name) in computing and name not in skipped
    }
