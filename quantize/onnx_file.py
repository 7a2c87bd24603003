"""Reads and validates an ONNX model."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError
from onnx import external_data_helper, inliner, version_converter

from quantize.errors import QuantizeError

MIN_OPSET = 13  # earlier operator sets define Softmax differently, and are converted
MAX_FILE_BYTES = 256 << 20
MAX_WEIGHT_COUNT = 1 << 25
FLOAT_TYPES = (onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE, onnx.TensorProto.FLOAT16)

type OpenShape = tuple[int | str, ...]


@dataclass(frozen=True)
class OnnxModel:
    """A valid model with its weights loaded. In a shape, an open batch axis is 1 and another open axis is its name."""

    proto: onnx.ModelProto
    opset: int
    input_shapes: Mapping[str, OpenShape]
    output_shapes: Mapping[str, OpenShape]


def read_onnx(source: Path | bytes) -> OnnxModel:
    """The model in the file or file content `source`. A file may keep its weights beside it. Raises QuantizeError."""
    if isinstance(source, Path) and (size_bytes := source.stat().st_size) > MAX_FILE_BYTES:
        raise QuantizeError(
            f"The model has {size_bytes:,} bytes; the limit is {MAX_FILE_BYTES:,}. Use a smaller model."
        )
    content = source.read_bytes() if isinstance(source, Path) else source
    try:
        model = onnx.load_model_from_string(content)
        _load_external_weights(model, source)
        onnx.checker.check_model(model)
        if model.functions:
            model = inliner.inline_local_functions(model)
        model = onnx.shape_inference.infer_shapes(_upgrade_opset(model))
    except (DecodeError, UnicodeError, onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise QuantizeError(
            f"This is not a valid ONNX model: {str(error).splitlines()[0].removesuffix('.')}. "
            "Give the file that torch.onnx.export writes."
        ) from None
    weight_names = {tensor.name for tensor in model.graph.initializer}
    inputs = [entry for entry in model.graph.input if entry.name not in weight_names]
    if not inputs or not model.graph.output:
        raise QuantizeError(
            f"The model has {len(inputs)} inputs and {len(model.graph.output)} outputs; expected at least one of each."
        )
    for entry in inputs:
        if (element_type := entry.type.tensor_type.elem_type) not in FLOAT_TYPES:
            name = onnx.TensorProto.DataType.Name(element_type).lower()
            raise QuantizeError(f"Input '{entry.name}' is {name}; expected float. Convert it outside the model.")
    shapes = _read_shapes([*inputs, *model.graph.output], len(inputs))
    return OnnxModel(
        model,
        _get_opset(model),
        {entry.name: shapes[entry.name] for entry in inputs},
        {entry.name: shapes[entry.name] for entry in model.graph.output},
    )


def _load_external_weights(model: onnx.ModelProto, source: Path | bytes) -> None:
    if (count := sum(prod(tensor.dims) for tensor in model.graph.initializer)) > MAX_WEIGHT_COUNT:
        raise QuantizeError(f"The model has {count:,} weights; the limit is {MAX_WEIGHT_COUNT:,}. Use a smaller model.")
    external = list(filter(external_data_helper.uses_external_data, model.graph.initializer))
    if not isinstance(source, Path):
        if external:
            raise QuantizeError("The model keeps its weights in another file. Export it with external_data=False.")
        return
    try:
        external_data_helper.load_external_data_for_model(model, str(source.parent))
        for tensor in external:
            onnx.numpy_helper.to_array(tensor)  # fails if the file is too short
    except (OSError, ValueError, onnx.checker.ValidationError) as error:
        raise QuantizeError(
            f"The model's external weights cannot be read: {str(error).splitlines()[0].removesuffix('.')}. "
            "Copy the .data file that the exporter wrote into the model's directory, under its original name."
        ) from None


def _get_opset(model: onnx.ModelProto) -> int:
    return int(max((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), default=0))


def _upgrade_opset(model: onnx.ModelProto) -> onnx.ModelProto:
    if (opset := _get_opset(model)) >= MIN_OPSET:
        return model
    try:
        return version_converter.convert_version(model, MIN_OPSET)
    except RuntimeError, version_converter.ConvertError:
        raise QuantizeError(f"The model uses ONNX operator set {opset}. Export it with {MIN_OPSET} or later.") from None


def _read_shapes(entries: list[onnx.ValueInfoProto], input_count: int) -> dict[str, OpenShape]:
    """The shapes by name. An open axis is a batch axis if its name has "batch", or is that of an input's axis 0."""
    shapes = {
        entry.name: [
            dim.dim_value if dim.dim_value > 0 else dim.dim_param or f"{entry.name}[{axis}]"
            for axis, dim in enumerate(entry.type.tensor_type.shape.dim)
        ]
        for entry in entries
    }
    open_names = {size for shape in shapes.values() for size in shape if isinstance(size, str)}
    batch_names: set[int | str] = {name for name in open_names if "batch" in name.lower()}
    for entry in entries[:input_count]:
        if (shape := shapes[entry.name]) and shape[0] in open_names and batch_names.isdisjoint(shape):
            batch_names.add(shape[0])
    return {name: tuple(1 if size in batch_names else size for size in shape) for name, shape in shapes.items()}
