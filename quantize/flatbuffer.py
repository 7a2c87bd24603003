"""Reads and writes .tflite files. The reader rejects files that are damaged or exceed the limits below."""

import math
import struct
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from quantize.errors import QuantizeError
from quantize.graph import Graph, Model, Operator, Signature, Tensor

SCHEMA_VERSION = 3
BUFFER_ALIGNMENT_BYTES = 16

MAX_MODEL_BYTES = 64 << 20
MAX_OPERATORS = 20_000
MAX_TENSORS = 40_000
MAX_TENSOR_ELEMENTS = 1 << 24
MAX_TOTAL_ELEMENTS = 1 << 28
MAX_RANK = 6
MAX_SIGNATURES = 64
MAX_SUBGRAPHS = 256

_SCHEMA: Any = schema  # its generated readers have no types
_OPERATOR_NAMES = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
_TYPE_NAMES = {code: name.lower() for name, code in vars(schema.TensorType).items() if name.isupper()}
_CONSTANT_TYPES = ("int8", "uint8", "int16", "int32", "int64", "float32", "bool")

OPTIONS_TABLE = {
    "ADD": "AddOptions",
    "ARG_MAX": "ArgMaxOptions",
    "ARG_MIN": "ArgMinOptions",
    "AVERAGE_POOL_2D": "Pool2DOptions",
    "BATCH_MATMUL": "BatchMatMulOptions",
    "CALL_ONCE": "CallOnceOptions",
    "CONCATENATION": "ConcatenationOptions",
    "CONV_2D": "Conv2DOptions",
    "DEPTHWISE_CONV_2D": "DepthwiseConv2DOptions",
    "DEPTH_TO_SPACE": "DepthToSpaceOptions",
    "FULLY_CONNECTED": "FullyConnectedOptions",
    "GATHER": "GatherOptions",
    "GELU": "GeluOptions",
    "L2_NORMALIZATION": "L2NormOptions",
    "LEAKY_RELU": "LeakyReluOptions",
    "MAX_POOL_2D": "Pool2DOptions",
    "MEAN": "ReducerOptions",
    "MIRROR_PAD": "MirrorPadOptions",
    "MUL": "MulOptions",
    "PACK": "PackOptions",
    "REDUCE_MAX": "ReducerOptions",
    "REDUCE_MIN": "ReducerOptions",
    "RESIZE_BILINEAR": "ResizeBilinearOptions",
    "RESIZE_NEAREST_NEIGHBOR": "ResizeNearestNeighborOptions",
    "SOFTMAX": "SoftmaxOptions",
    "SPACE_TO_DEPTH": "SpaceToDepthOptions",
    "SPLIT": "SplitOptions",
    "SPLIT_V": "SplitVOptions",
    "SQUEEZE": "SqueezeOptions",
    "STRIDED_SLICE": "StridedSliceOptions",
    "SUB": "SubOptions",
    "SUM": "ReducerOptions",
    "SVDF": "SVDFOptions",
    "TRANSPOSE_CONV": "TransposeConvOptions",
    "UNIDIRECTIONAL_SEQUENCE_LSTM": "UnidirectionalSequenceLSTMOptions",
    "UNPACK": "UnpackOptions",
    "VAR_HANDLE": "VarHandleOptions",
}


def read_model(tflite: bytes) -> Model:
    """The model in the file content `tflite`. Raises QuantizeError."""
    check_file_size(len(tflite))
    if tflite[4:8] != b"TFL3":
        raise QuantizeError("The file is not a TFLite model: it lacks the identifier TFL3. Give a .tflite file.")
    with _report_damage():
        return _decode_model(tflite)


@contextmanager
def _report_damage() -> Iterator[None]:
    try:
        yield
    except QuantizeError:
        raise
    except (struct.error, ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise QuantizeError("The model is truncated or damaged. Copy or convert it again.") from error


def check_file_size(size_bytes: int) -> None:
    """Raise QuantizeError if a file of `size_bytes` exceeds MAX_MODEL_BYTES."""
    _check_count(size_bytes, MAX_MODEL_BYTES, "bytes")


def check_model_size(model: Graph[Any]) -> None:
    """Raise QuantizeError if the operators or tensors of `model` exceed the reader's limits."""
    _check_count(len(model.operators), MAX_OPERATORS, "operators")
    _check_count(len(model.tensors), MAX_TENSORS, "tensors")
    for tensor in model.tensors:
        _check_count(tensor.size, MAX_TENSOR_ELEMENTS, f"elements in the tensor {tensor.name!r}")
    _check_count(sum(tensor.size for tensor in model.tensors), MAX_TOTAL_ELEMENTS, "elements in all its tensors")


def _check_count(count: int, limit: int, unit: str) -> int:
    if count > limit:
        raise QuantizeError(f"The model has {count:,} {unit}; the limit is {limit:,}. Use a smaller model.")
    return count


def _decode_model(tflite: bytes) -> Model:
    root = _SCHEMA.Model.GetRootAs(tflite, 0)
    tables = [
        root.Subgraphs(index) for index in range(_check_count(root.SubgraphsLength(), MAX_SUBGRAPHS, "subgraphs"))
    ]
    _check_count(sum(table.TensorsLength() for table in tables), MAX_TENSORS, "tensors")
    _check_count(sum(table.OperatorsLength() for table in tables), MAX_OPERATORS, "operators")
    signature_count = _check_count(root.SignatureDefsLength(), MAX_SIGNATURES, "signatures")
    graphs = [_decode_subgraph(tflite, root, table) for table in tables]
    element_count = sum(tensor.size for graph in graphs for tensor in graph.tensors)
    _check_count(element_count, MAX_TOTAL_ELEMENTS, "elements in all its tensors")
    signatures = tuple(_decode_signature(root.SignatureDefs(index)) for index in range(signature_count))
    return replace(graphs[0], signatures=signatures, subgraphs=tuple(graphs[1:]))


def _decode_subgraph(tflite: bytes, root: Any, table: Any) -> Model:
    tensors = {index: _decode_tensor(tflite, root, table.Tensors(index)) for index in range(table.TensorsLength())}
    return Graph(
        tuple(tensors.values()),
        tuple(
            _decode_operator(root, index, table.Operators(index), tensors) for index in range(table.OperatorsLength())
        ),
        tuple(tensors[index] for index in _decode_vector(table.InputsAsNumpy())),
        tuple(tensors[index] for index in _decode_vector(table.OutputsAsNumpy())),
    )


def _decode_signature(table: Any) -> Signature:
    def decode_entries(get_entry: Any, entry_count: int) -> tuple[tuple[str, int], ...]:
        entries = map(get_entry, range(_check_count(entry_count, MAX_TENSORS, "tensors in a signature")))
        return tuple((_decode_name(entry.Name()), entry.TensorIndex()) for entry in entries)

    return Signature(
        _decode_name(table.SignatureKey()),
        decode_entries(table.Inputs, table.InputsLength()),
        decode_entries(table.Outputs, table.OutputsLength()),
        table.SubgraphIndex(),
    )


def _decode_name(field: bytes | None) -> str:
    return (field or b"")[:80].decode(errors="replace")


def _decode_vector(field: Any) -> tuple[Any, ...]:
    # The schema's accessors give 0 for a vector that is absent.
    return tuple(field.tolist()) if isinstance(field, np.ndarray) else ()


def _decode_tensor(tflite: bytes, root: Any, table: Any) -> Tensor:
    name = _decode_name(table.Name())
    _check_count(table.ShapeLength(), MAX_RANK, f"dimensions in the tensor {name!r}")
    shape, dtype = _decode_vector(table.ShapeAsNumpy()), _TYPE_NAMES[table.Type()]
    if any(length < 0 for length in shape):
        raise QuantizeError(f"The tensor {name!r} has the shape {list(shape)}. Convert the model with fixed shapes.")
    _check_count(math.prod(shape), MAX_TENSOR_ELEMENTS, f"elements in the tensor {name!r}")
    if table.Sparsity() is not None:
        raise QuantizeError(f"The tensor {name!r} is stored sparse. Convert the model without sparsity.")

    buffer, data = root.Buffers(table.Buffer()), None
    if dtype in _CONSTANT_TYPES and (buffer.DataLength() or buffer.Size()):
        stored = buffer.DataAsNumpy() if buffer.DataLength() else memoryview(tflite)[buffer.Offset() :][: buffer.Size()]
        data = np.frombuffer(stored, dtype).reshape(shape)
    quantization = table.Quantization()
    if quantization is None:
        return Tensor(name, shape, dtype, data=data, is_variable=table.IsVariable())
    return Tensor(
        name,
        shape,
        dtype,
        _decode_vector(quantization.ScaleAsNumpy()),
        _decode_vector(quantization.ZeroPointAsNumpy()),
        quantization.QuantizedDimension(),
        data,
        is_variable=table.IsVariable(),
    )


def _decode_operator(root: Any, index: int, table: Any, tensors: Mapping[int, Tensor]) -> Operator[Tensor]:
    if table.OpcodeIndex() >= root.OperatorCodesLength():
        raise IndexError(table.OpcodeIndex())
    code = root.OperatorCodes(table.OpcodeIndex())
    number = max(code.BuiltinCode(), code.DeprecatedBuiltinCode())
    kind = _OPERATOR_NAMES.get(number, f"number {number}")
    if kind == "CUSTOM":
        kind = f"CUSTOM {_decode_name(code.CustomCode())!r}"
    options = _SCHEMA.BuiltinOptionsCreator(table.BuiltinOptionsType(), table.BuiltinOptions())
    return Operator(
        kind,
        # -1 marks an omitted optional input; of the supported operators, only a last one can be.
        tuple(tensors[tensor] for tensor in _decode_vector(table.InputsAsNumpy()) if tensor != -1),
        tuple(tensors[tensor] for tensor in _decode_vector(table.OutputsAsNumpy())),
        {} if options is None else vars(options),
        index,
    )


class _AlignedBuffer:
    """Replaces the schema's BufferT, whose generated packer ignores the alignment that the schema specifies."""

    def __init__(self, data: bytes) -> None:
        self.data = data

    def Pack(self, builder: Any) -> Any:
        builder.Prep(BUFFER_ALIGNMENT_BYTES, len(self.data))
        vector = builder.CreateByteVector(self.data)
        schema.BufferStart(builder)
        schema.BufferAddData(builder, vector)
        return schema.BufferEnd(builder)


def write_model(model: Model) -> bytes:
    """The .tflite content of `model`, deterministically. Scales and operators are not validated."""
    graphs = (model, *model.subgraphs)
    kinds = sorted({operator.kind for graph in graphs for operator in graph.operators})
    buffers: list[Any] = [schema.BufferT()]  # buffer 0 is empty by convention

    root = schema.ModelT()
    root.version = SCHEMA_VERSION
    root.description = "edge-anc"
    root.operatorCodes = [_encode_operator_code(kind) for kind in kinds]
    root.subgraphs = [_encode_subgraph(graph, index, kinds, buffers) for index, graph in enumerate(graphs)]
    root.buffers = buffers
    root.signatureDefs = [_encode_signature(signature) for signature in model.signatures] or None

    return _pack_model(root)


def update_model(tflite: bytes, model: Model) -> bytes:
    """The file content `tflite` with the shapes, the constants and the subset of operators that `model` has.

    `model` derives from read_model(tflite), with the same tensor and operator indices. Unlike write_model, this
    preserves the fields that the reader omits.
    """
    with _report_damage():
        return _pack_model(_update_root(_SCHEMA.ModelT.InitFromPackedBuf(tflite, 0), tflite, model))


def _update_root(root: Any, tflite: bytes, model: Model) -> Any:
    contents = [
        tflite[buffer.offset : buffer.offset + buffer.size] if buffer.data is None else bytes(buffer.data)
        for buffer in root.buffers
    ]
    root.buffers = [_AlignedBuffer(content) if content else schema.BufferT() for content in contents]
    subgraph = root.subgraphs[0]
    for entry, tensor in zip(subgraph.tensors, model.tensors, strict=True):
        entry.shape, entry.shapeSignature = list(tensor.shape), None
        if tensor.data is not None and not contents[entry.buffer]:
            entry.buffer = _encode_tensor(tensor, root.buffers).buffer
    subgraph.operators = [subgraph.operators[operator.index] for operator in model.operators]
    return root


def _pack_model(root: Any) -> bytes:
    builder = flatbuffers.Builder(1024)
    builder.Finish(root.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def _encode_subgraph(graph: Model, subgraph_index: int, kinds: list[str], buffers: list[Any]) -> Any:
    indices = {tensor: index for index, tensor in enumerate(graph.tensors)}
    entry = schema.SubGraphT()
    entry.name = f"subgraph_{subgraph_index}" if subgraph_index else "main"
    entry.tensors = [_encode_tensor(tensor, buffers) for tensor in graph.tensors]
    entry.operators = [_encode_operator(operator, kinds, indices) for operator in graph.operators]
    entry.inputs = [indices[tensor] for tensor in graph.inputs]
    entry.outputs = [indices[tensor] for tensor in graph.outputs]
    return entry


def _encode_signature(signature: Signature) -> Any:
    entry = schema.SignatureDefT()
    entry.signatureKey = signature.key
    entry.subgraphIndex = signature.subgraph_index
    entry.inputs = [schema.TensorMapT(name=name, tensorIndex=index) for name, index in signature.inputs]
    entry.outputs = [schema.TensorMapT(name=name, tensorIndex=index) for name, index in signature.outputs]
    return entry


def _encode_tensor(tensor: Tensor, buffers: list[Any]) -> Any:
    entry = schema.TensorT()
    entry.name = tensor.name
    entry.shape = list(tensor.shape)
    entry.isVariable = tensor.is_variable
    entry.type = getattr(schema.TensorType, tensor.dtype.upper())
    if tensor.scales:
        entry.quantization = schema.QuantizationParametersT()
        entry.quantization.scale = list(tensor.scales)
        entry.quantization.zeroPoint = list(tensor.zero_points)
        entry.quantization.quantizedDimension = tensor.axis
    if tensor.data is not None:
        entry.buffer = len(buffers)
        buffers.append(_AlignedBuffer(tensor.data.astype(np.dtype(tensor.dtype).newbyteorder("<")).tobytes()))
    return entry


def _encode_operator_code(kind: str) -> Any:
    code = schema.OperatorCodeT()
    code.builtinCode = getattr(schema.BuiltinOperator, kind)
    code.deprecatedBuiltinCode = min(code.builtinCode, schema.BuiltinOperator.PLACEHOLDER_FOR_GREATER_OP_CODES)
    return code


def _encode_operator(operator: Operator[Tensor], kinds: list[str], indices: Mapping[Tensor, int]) -> Any:
    entry = schema.OperatorT()
    entry.opcodeIndex = kinds.index(operator.kind)
    entry.inputs = [indices[tensor] for tensor in operator.inputs]
    entry.outputs = [indices[tensor] for tensor in operator.outputs]
    if table := OPTIONS_TABLE.get(operator.kind):
        entry.builtinOptionsType = getattr(schema.BuiltinOptions, table)
        entry.builtinOptions = getattr(schema, f"{table}T")(**operator.options)
    return entry
