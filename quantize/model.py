"""Converts an ONNX model to an integer-only .tflite."""

from collections.abc import Mapping

from numpy.typing import ArrayLike

from quantize.calibration import calibrate_ranges
from quantize.examples import arrange_examples, resolve_input_shapes
from quantize.flatbuffer import write_model
from quantize.graph import Activations, Graph
from quantize.integers import quantize_graph
from quantize.lowering.model import lower_onnx_model
from quantize.onnx_file import read_onnx
from quantize.roles import assign_roles, infer_roles_by_position
from quantize.scales import Range, Scale, check_activations, choose_scales, isolate_fixed_outputs


def quantize_model(
    onnx_model: bytes,
    calibration: ArrayLike | None = None,
    activations: Activations = "int8",
    ranges: Mapping[str, Range] | None = None,
) -> bytes:
    """A .tflite with int8 weights, and int8 or int16 activations.

    Input and output 0 are the signal. Each further output is state that feeds the input of the same index.
    `calibration` is [example, *input], or with state [sequence, step, *input], without the input's leading 1.
    `ranges` maps tensor names to (minimum, maximum) and overrides calibration: pin an input or output by its
    ONNX name, or pass all the ranges of quantisation-aware training and no calibration.
    """
    graph, scales = plan_model(onnx_model, calibration, activations, ranges or {})
    return write_model(quantize_graph(graph, scales))


def plan_model(
    onnx_model: bytes, calibration: ArrayLike | None, activations: Activations, ranges: Mapping[str, Range]
) -> tuple[Graph, dict[str, Scale]]:
    """The float graph of the .tflite's operators, and each activation's scale. Arguments as for `quantize_model`."""
    check_activations(activations)
    model = read_onnx(onnx_model)
    shapes = resolve_input_shapes(model, calibration)
    graph = lower_onnx_model(model, shapes, activations, channels_last=True, prefers_speed=True)
    graph = isolate_fixed_outputs(assign_roles(graph, infer_roles_by_position(graph)))
    observed = (
        {}
        if calibration is None
        else calibrate_ranges(graph, arrange_examples(graph, calibration, True, is_strict=True))
    )
    return graph, choose_scales(graph, observed, ranges)
