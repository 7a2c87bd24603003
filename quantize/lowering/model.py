"""Lowers an ONNX model node by node."""

import ast
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator

from quantize.errors import QuantizeError
from quantize.graph import Activations, Encoding, Graph, Origin, Shape, Tensor
from quantize.lowering.builder import (
    CHANNELS_LAST,
    Constant,
    GraphBuilder,
    Value,
    View,
    check_element_count,
    make_identity_order,
    permute_values,
)
from quantize.lowering.fusion import fuse_operators
from quantize.lowering.node import Node
from quantize.lowering.operators import OPERATORS, get_remedy
from quantize.onnx_file import OnnxModel

_SHAPE_OPERATORS = ("Shape", "Size")
# These are not folded even if their inputs are constant: they are random, or their cost is unbounded.
_UNFOLDABLE_PREFIXES = ("Bernoulli", "Loop", "Multinomial", "Random", "Scan")


def lower_onnx_model(
    model: OnnxModel,
    input_shapes: Mapping[str, Shape],
    activations: Activations,
    *,
    channels_last: bool = False,
    prefers_speed: bool = False,
    int16_values: Collection[str] = (),
) -> Graph:
    """`model` as float TFLite operators, with its inputs and outputs in ONNX's order and under ONNX's names.

    With `channels_last`, those of rank 4 go from NCHW to NHWC. `prefers_speed` is as for `GraphBuilder`. The inputs,
    node results and outputs that `int16_values` names are int16, and the others have the dtype `activations`.
    """
    builder = GraphBuilder(activations, prefers_speed)
    values: dict[str, Value | _Unavailable] = {}
    for name, shape in input_shapes.items():
        with builder.use_dtype("int16" if name in int16_values else activations):
            values[name] = _declare_input(builder, name, shape, channels_last)
    _lower_graph(builder, model.proto.graph, values, model.opset, int16_values)
    outputs: dict[str, str] = {}
    for entry in model.proto.graph.output:
        value, used_names = _get_value(values, entry.name), {*input_shapes, *outputs.values()}
        with builder.use_dtype("int16" if entry.name in int16_values else activations):
            tensor = _make_output_tensor(builder, entry.name, value, {*input_shapes, *outputs}, channels_last)
        outputs[tensor] = make_unique_name(entry.name, used_names)
    graph = Graph(tuple(builder.tensors.values()), tuple(builder.operators), tuple(input_shapes), tuple(outputs))
    return rename_tensors(fuse_operators(graph), outputs)


def get_io_axis_order(rank: int, channels_last: bool = True) -> Shape:
    """The order in which the .tflite stores the axes of an ONNX input or output of `rank` axes."""
    return CHANNELS_LAST if rank == 4 and channels_last else make_identity_order(rank)


def make_unique_name(name: str, used_names: set[str]) -> str:
    """`name`, extended until it is not in `used_names`."""
    while name in used_names:
        name += "_out"
    return name


class _Unavailable(str):
    """The error message for a value that could not be lowered. It is raised only if an output depends on the value."""


def _get_value(values: Mapping[str, Value | _Unavailable], name: str) -> Value:
    value = values[name]
    if isinstance(value, _Unavailable):
        raise QuantizeError(value)
    return value


def _lower_graph(
    builder: GraphBuilder,
    graph: onnx.GraphProto,
    values: dict[str, Value | _Unavailable],
    opset: int,
    int16_values: Collection[str] = (),
) -> None:
    """Add the value of each initializer and node output of `graph` to `values`."""
    for tensor in graph.initializer:
        origin = Origin(tensor.name, make_identity_order(len(tensor.dims)))
        values[tensor.name] = Constant(numpy_helper.to_array(tensor), origin)
    for node in _find_live_nodes(graph):
        inputs = [_get_value(values, name) if name else None for name in node.input]
        description = builder.layer = _describe_node(node)
        if node.op_type == "If" and isinstance(inputs[0], Constant):  # exporters branch on shapes
            branch_name = "then_branch" if inputs[0].data.item() else "else_branch"
            branch = next(entry.g for entry in node.attribute if entry.name == branch_name)
            _lower_graph(builder, branch, values, opset)
            results = [_get_value(values, entry.name) for entry in branch.output]
        else:
            try:
                is_int16 = any(name in int16_values for name in node.output)
                with builder.use_dtype("int16" if is_int16 else builder.dtype):
                    results = _lower_node(builder, node, inputs, opset)
            except QuantizeError as error:
                raise QuantizeError(f"Cannot quantise {description}: {error}.") from None
            except (ArithmeticError, LookupError, RuntimeError, TypeError, ValueError) as error:
                shapes = ", ".join(str(list(value.shape)) for value in inputs if value)
                raise QuantizeError(
                    f"Cannot quantise {description}: its attributes do not fit its inputs, of shapes {shapes} "
                    f"({error}). Export the model with fixed shapes."
                ) from error
        for name in node.output:
            values[name] = _Unavailable(
                f"Cannot quantise {description}: only its first output may be used, not '{name}'."
            )
        values.update(zip(node.output, results, strict=False))


def _find_live_nodes(graph: onnx.GraphProto) -> Sequence[onnx.NodeProto]:
    """The nodes that an output depends on. A subgraph may read any earlier value."""
    live_names, nodes = {entry.name for entry in graph.output}, list[onnx.NodeProto]()
    has_subgraph = False
    for node in reversed(graph.node):
        if has_subgraph or live_names.intersection(node.output):
            live_names.update(filter(None, node.input))
            has_subgraph |= any(entry.HasField("g") for entry in node.attribute)
            nodes.append(node)
    return nodes[::-1]


def _declare_input(builder: GraphBuilder, name: str, shape: Shape, channels_last: bool) -> View:
    order = get_io_axis_order(len(shape), channels_last)
    tensor = Tensor(name, permute_values(shape, order) or (1,), encoding=Encoding(builder.dtype))
    try:
        return View(builder.declare_tensor(tensor), shape, order)
    except QuantizeError as error:
        raise QuantizeError(f"Cannot quantise input '{name}': {error}.") from None


def _describe_node(node: onnx.NodeProto) -> str:
    """The node's type and name, and the path of its PyTorch module if the exporter recorded one."""
    description = f"{node.op_type} '{node.name or node.output[0]}'"
    scopes = next((entry.value for entry in node.metadata_props if entry.key == "pkg.torch.onnx.name_scopes"), "")
    try:
        module = ast.literal_eval(scopes[:2000])[-2]
    except SyntaxError, ValueError, LookupError, TypeError:
        return description
    return f"{description} in '{module}'" if module else description


def _lower_node(builder: GraphBuilder, node: onnx.NodeProto, inputs: list[Value | None], opset: int) -> list[Value]:
    is_standard = node.domain in ("", "ai.onnx") and not node.op_type.startswith(_UNFOLDABLE_PREFIXES)
    if is_standard and (node.op_type in _SHAPE_OPERATORS or not any(isinstance(value, View) for value in inputs)):
        if node.op_type == "Identity" and inputs[0]:
            return [inputs[0]]
        return _fold_constants(node, inputs, opset)
    if not is_standard or node.op_type not in OPERATORS:
        raise QuantizeError(f"the operator is not supported. {get_remedy(node.op_type)}")
    reads_index = any(isinstance(value, View) and builder.tensors[value.tensor].encoding.is_index for value in inputs)
    if reads_index and node.op_type not in ("Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"):
        raise QuantizeError("it computes with the result of ArgMax or ArgMin. Return that index as an output instead")
    attributes = {entry.name: _decode_text(onnx.helper.get_attribute_value(entry)) for entry in node.attribute}
    result = OPERATORS[node.op_type](builder, Node(node.op_type, tuple(inputs), attributes, len(node.output), opset))
    return result if isinstance(result, list) else [result]


def _decode_text(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_decode_text, value))
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _fold_constants(node: onnx.NodeProto, inputs: list[Value | None], opset: int) -> list[Value]:
    feeds = {
        name: value.data if isinstance(value, Constant) else np.broadcast_to(np.float32(0), value.shape)
        for name, value in zip(node.input, inputs, strict=True)
        if value
    }
    arguments = [feeds[name] for name in node.input if name]
    if node.op_type in ("ConstantOfShape", "Expand", "Tile"):
        copy_size = arguments[0].size if node.op_type == "Tile" else 1
        check_element_count((max(copy_size * prod(arguments[-1].tolist()), 1),))
    elif node.op_type == "Range":
        check_element_count((max(int((arguments[1] - arguments[0]).item() / arguments[2].item()), 1),))
    reads, writes = (list(map(onnx.helper.make_empty_tensor_value_info, names)) for names in (feeds, node.output))
    graph = onnx.helper.make_graph([node], "constant", reads, writes)
    with np.errstate(all="ignore"):  # materialize_value() reports what is not finite
        results = ReferenceEvaluator(graph, opsets={"": opset}).run(None, feeds)
    return [Constant(np.asarray(result)) for result in results]


def _make_output_tensor(
    builder: GraphBuilder, name: str, value: Value, used_names: set[str], channels_last: bool
) -> str:
    """Each output gets a tensor of its own, even one that repeats an input or another output."""
    if isinstance(value, Constant):
        raise QuantizeError(f"Output '{name}' does not depend on any input. Remove it from the model.")
    value = replace(value, tensor=builder.convert_tensor(value.tensor, builder.dtype))
    tensor = builder.materialize_value(value, get_io_axis_order(len(value.shape), channels_last))
    while tensor in used_names:
        tensor = builder.add_operator("RESHAPE", tensor, builder.add_int32_constant(builder.tensors[tensor].shape))
    return tensor


def rename_tensors(graph: Graph, names: Mapping[str, str]) -> Graph:
    """`graph` with the keys of `names`, which are not inputs, replaced by their values."""

    def map_names(old: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(names.get(name, name) for name in old)

    tensors = tuple(replace(tensor, name=names.get(tensor.name, tensor.name)) for tensor in graph.tensors)
    operators = tuple(
        replace(entry, inputs=map_names(entry.inputs), outputs=map_names(entry.outputs)) for entry in graph.operators
    )
    return replace(graph, tensors=tensors, operators=operators, outputs=map_names(graph.outputs))
