"""Finds the range of every activation by running example inputs through the float graph."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from quantize.evaluate import get_constants, run_graph
from quantize.examples import Examples
from quantize.graph import MASK_VALUE, Graph, Operator

type Ranges = dict[str, tuple[float, float]]

# A masked score saturates this far below all others, where its weight in a softmax is below 5e-5.
_MASK_MARGIN = 10.0


def calibrate_ranges(graph: Graph, examples: Examples, initial: Ranges | None = None) -> Ranges:
    """The (minimum, maximum) of each activation of `graph`, by tensor name, including any `initial` ranges.

    State is carried through each sequence. If `examples` has arrays of states, the ranges also cover those.
    """
    constants = get_constants(graph)
    masked_names = {tensor.name for tensor in graph.tensors if tensor.encoding.is_masked}
    ranges = dict(initial or {})
    if not examples.arrays.keys().isdisjoint(graph.states):
        ranges = calibrate_ranges(graph, examples.remove_states(graph), ranges)

    def record_range(name: str, values: NDArray[Any]) -> NDArray[Any]:
        low, high = ranges.get(name, (0.0, 0.0))
        lowest = values[values > MASK_VALUE / 2] - _MASK_MARGIN if name in masked_names else values
        ranges[name] = float(np.float32(lowest.min(initial=low))), float(np.float32(values.max(initial=high)))
        return values

    def record_output(operator: Operator, values: NDArray[Any]) -> NDArray[Any]:
        return record_range(operator.output, values)

    with np.errstate(over="ignore", invalid="ignore"):  # choose_scales() reports what is not finite
        for batch in examples.split_batches(graph):
            outputs = None
            for step in range(batch.step_count):
                inputs = list(map(record_range, graph.inputs, batch.get_inputs(graph, step, outputs), strict=True))
                outputs = run_graph(graph, constants, inputs, record_output)
    return ranges
