"""Quantises a user's ONNX model, and estimates its error on held-out examples."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from quantize.calibration import Ranges, calibrate_ranges
from quantize.errors import QuantizeError
from quantize.examples import Calibration, Examples, arrange_examples, resolve_input_shapes
from quantize.flatbuffer import check_model_size, write_model
from quantize.graph import Activations, Graph, Model
from quantize.integers import quantize_graph
from quantize.lowering.model import lower_onnx_model
from quantize.onnx_file import OnnxModel
from quantize.precision import find_sensitive_values
from quantize.report import ErrorReport, measure_errors
from quantize.roles import Roles, assign_roles, convert_signal_outputs, infer_roles_by_position
from quantize.scales import Scale, check_activations, choose_scales, isolate_fixed_outputs

_HELD_OUT_DIVISOR = 5
_MAX_HELD_OUT_SEQUENCES = 128
# A new value exceeds the maximum of n with probability 1 / n. For Gaussian values, that clipping error exceeds the
# int8 rounding error below a few thousand values.
_MAX_MARGIN = 0.25
_HALF_MARGIN_VALUE_COUNT = 4000
# Below this SNR, an int8 model is converted again with its sensitive values in int16. That costs cycles and RAM, so it
# must gain the second figure.
_MIN_INT8_SNR_DB = 30.0
_MIN_INT16_GAIN_DB = 3.0


@dataclass(frozen=True)
class Conversion:
    """An integer model, whose inputs and outputs are the signals and then the states, and its error."""

    model: Model
    report: ErrorReport

    @cached_property
    def tflite(self) -> bytes:
        """The content of the .tflite file, without a signature."""
        return write_model(self.model)


def convert_model(
    onnx_model: OnnxModel,
    calibration: Calibration,
    activations: Activations = "int8",
    *,
    channels_last: bool = False,
    infer_roles: Callable[[Graph], Roles] = infer_roles_by_position,
) -> Conversion:
    """`onnx_model` with int8 weights and `activations`, calibrated as `arrange_examples` reads `calibration`.

    Inputs and outputs keep ONNX's shapes, unless `channels_last` turns those of rank 4 from NCHW to NHWC.
    `infer_roles` tells the signals of the float graph from its states. Signals have the dtype `activations`; the states
    of an int8 model may be int16. Raises QuantizeError.
    """
    check_activations(activations)
    shapes = resolve_input_shapes(onnx_model, calibration)
    lower_model = partial(lower_onnx_model, onnx_model, shapes, activations, channels_last=channels_last)
    graph = lower_model()
    roles = infer_roles(graph)
    graph = _prepare_graph(graph, roles, activations)
    examples = arrange_examples(graph, calibration, channels_last)
    conversion = _convert_graph(graph, examples)
    if activations == "int16" or conversion.report.min_snr_db >= _MIN_INT8_SNR_DB:
        return conversion
    if int16_values := find_sensitive_values(onnx_model.proto.graph, roles.states):
        with suppress(QuantizeError):  # its additional operators may exceed a limit
            graph = _prepare_graph(lower_model(int16_values=int16_values), roles, activations)
            mixed = _convert_graph(graph, examples)
            if mixed.report.min_snr_db >= conversion.report.min_snr_db + _MIN_INT16_GAIN_DB:
                return mixed
    return conversion


def _prepare_graph(graph: Graph, roles: Roles, activations: Activations) -> Graph:
    graph = isolate_fixed_outputs(convert_signal_outputs(assign_roles(graph, roles), activations))
    check_model_size(graph)
    return graph


def _convert_graph(graph: Graph, examples: Examples) -> Conversion:
    trial, test = _split_examples(examples)
    ranges = calibrate_ranges(graph, trial)
    report = measure_errors(graph, _choose_scales_with_margin(graph, ranges, trial), test, trial is not test)
    if trial is not test:  # the file's scales also cover the held-out examples, so that it clips none of the data
        ranges = calibrate_ranges(graph, test if test.step_count == examples.step_count else examples, ranges)
    return Conversion(quantize_graph(graph, _choose_scales_with_margin(graph, ranges, examples)), report)


def _choose_scales_with_margin(graph: Graph, ranges: Ranges, examples: Examples) -> dict[str, Scale]:
    """The scales for `ranges`, with an int8 range widened the more, the fewer values it was observed on."""
    widened = dict(ranges)
    for tensor in graph.tensors:
        if tensor.name in ranges and tensor.encoding.dtype == "int8":
            gain = 1 + _MAX_MARGIN / (1 + examples.invocation_count * tensor.size / _HALF_MARGIN_VALUE_COUNT)
            widened[tensor.name] = gain * ranges[tensor.name][0], gain * ranges[tensor.name][1]
    return choose_scales(graph, widened, {})


def _split_examples(examples: Examples) -> tuple[Examples, Examples]:
    """The examples for trial scales, and the held-out fifth. Both are `examples` itself if there are too few."""
    if count := min(examples.sequence_count // _HELD_OUT_DIVISOR, _MAX_HELD_OUT_SEQUENCES):
        # A random choice cannot alias with data that cycles through classes or levels.
        is_held_out = np.random.default_rng(0).permutation(examples.sequence_count) < count
        return examples.select_subset(~is_held_out), examples.select_subset(is_held_out)
    if count := examples.step_count // _HELD_OUT_DIVISOR:
        return examples.select_subset(np.s_[:, :-count]), examples.select_subset(np.s_[:, -count:])
    return examples, examples
