"""The in-memory representation of a TFLite model, before quantisation (float tensors) and after.

`Graph` and `Operator` are generic in how they refer to a tensor. The quantiser's passes replace tensors, so they use
names. A `Model`, which `quantize.flatbuffer` reads and writes, uses the `Tensor` objects: a file's names may repeat.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

type Shape = tuple[int, ...]
Activations = Literal["int8", "int16"]

# These copy or select values, so their inputs and output must share one scale. TFLite Micro does not always check.
SCALE_PRESERVING = frozenset(
    {
        *("AVERAGE_POOL_2D", "MAXIMUM", "MAX_POOL_2D", "MINIMUM", "REDUCE_MAX", "REDUCE_MIN"),
        *("CONCATENATION", "GATHER", "PAD", "RESHAPE", "RESIZE_NEAREST_NEIGHBOR", "STRIDED_SLICE", "TRANSPOSE"),
    }
)
# Operators whose inputs are (signal, weights, bias) in a float graph, with the weights' output-channel axis.
CHANNEL_AXIS = {"CONV_2D": 0, "DEPTHWISE_CONV_2D": 3, "FULLY_CONNECTED": 0, "TRANSPOSE_CONV": 0}
# TFLite Micro has these only in float, so the .tflite puts each between a DEQUANTIZE and a QUANTIZE of int8.
FLOAT_ONLY = frozenset({"COS", "EXP", "LOG", "SIN"})
# Replaces the minus infinity of an attention mask.
MASK_VALUE = -1000.0


@dataclass(frozen=True)
class Origin:
    """A constant is `factor * initializer.transpose(order)`, reshaped. Training uses it to update the ONNX weights."""

    initializer: str
    order: Shape
    factor: float = 1.0


@dataclass(frozen=True)
class Encoding:
    """The constraints on the quantisation of a float tensor.

    Tensors with the same non-empty `scale_group` share one scale. A tensor that `is_masked` contains MASK_VALUE, which
    need not be representable. One that `is_index` becomes int32.
    """

    dtype: Activations = "int8"
    scale_group: str = ""
    is_masked: bool = False
    is_index: bool = False


@dataclass(frozen=True, eq=False)
class Tensor:
    """A real value is scale * (integer - zero point). Per-channel scales lie along `axis`. Constants have `data`."""

    name: str
    shape: Shape
    dtype: str = "float32"
    scales: tuple[float, ...] = ()
    zero_points: tuple[int, ...] = ()
    axis: int = 0
    data: NDArray[Any] | None = None
    origin: Origin | None = None
    is_variable: bool = False
    """Whether an operator such as SVDF keeps its state in this tensor between invocations."""
    encoding: Encoding = Encoding()

    @property
    def size(self) -> int:
        """The element count."""
        return math.prod(self.shape)

    @property
    def scale(self) -> float:
        """The scale of a per-tensor quantisation."""
        return self.scales[0]

    @property
    def zero_point(self) -> int:
        """The zero point of a per-tensor quantisation."""
        return self.zero_points[0]

    @property
    def quantized(self) -> bool:
        """Whether it can be an activation: int8 or int16, with one positive scale and one zero point."""
        per_tensor = len(self.scales) == len(self.zero_points) == 1
        return self.dtype in ("int8", "int16") and per_tensor and 0 < self.scale < math.inf

    @property
    def quantization(self) -> tuple[str, float, int]:
        """The dtype, scale and zero point."""
        return self.dtype, self.scale, self.zero_point

    @property
    def limits(self) -> tuple[int, int]:
        """The minimum and maximum of the integer dtype."""
        return int(np.iinfo(self.dtype).min), int(np.iinfo(self.dtype).max)

    def dequantize_data(self) -> NDArray[np.float64]:
        """The dequantised `data` of a constant, in the same shape."""
        assert self.data is not None
        along_axis = [-1 if axis == self.axis else 1 for axis in range(self.data.ndim)]
        centred = self.data.astype(np.float64) - np.reshape(self.zero_points, along_axis)
        return np.asarray(centred * np.reshape(self.scales, along_axis))


@dataclass(frozen=True, eq=False)
class Operator[Operand = str]:
    """`kind` and the keys of `options` are spelt as in TFLite's schema: "CONV_2D", "strideW"."""

    kind: str
    inputs: tuple[Operand, ...]
    outputs: tuple[Operand, ...]
    options: Mapping[str, Any] = field(default_factory=dict)
    index: int = 0
    """In a `Model`, the index of the file's operator that this one is or derives from."""
    layer: str = ""
    """In the quantiser's graphs, the ONNX node that this operator derives from."""

    @property
    def output(self) -> Operand:
        """The output of a single-output operator."""
        (output,) = self.outputs
        return output

    @property
    def preserves_values(self) -> bool:
        """Whether each output element is a copy of an input element, or zero."""
        return self.kind in SCALE_PRESERVING and self.kind != "AVERAGE_POOL_2D"


@dataclass(frozen=True)
class Signature:
    """TFLite's SignatureDef. `inputs` and `outputs` are (name, index in the subgraph's tensors), not validated."""

    key: str
    inputs: tuple[tuple[str, int], ...]
    outputs: tuple[tuple[str, int], ...]
    subgraph_index: int = 0


@dataclass(frozen=True)
class Graph[Operand = str]:
    """Subgraph 0, with its operators in execution order, and the file's signatures.

    In the quantiser's graphs, the last `state_count` outputs are the next values of the last `state_count` inputs.
    """

    tensors: tuple[Tensor, ...]
    operators: tuple[Operator[Operand], ...]
    inputs: tuple[Operand, ...]
    outputs: tuple[Operand, ...]
    signatures: tuple[Signature, ...] = ()
    subgraphs: tuple[Graph[Operand], ...] = ()
    """The file's subgraphs from index 1, which operators such as CALL_ONCE invoke."""
    state_count: int = 0

    @property
    def signal_inputs(self) -> tuple[Operand, ...]:
        """The inputs before the states."""
        return self.inputs[: len(self.inputs) - self.state_count]

    @property
    def signal_outputs(self) -> tuple[Operand, ...]:
        """The outputs before the states."""
        return self.outputs[: len(self.outputs) - self.state_count]

    @property
    def states(self) -> dict[Operand, Operand]:
        """Each state's input, and the output that feeds it."""
        return dict(zip(self.inputs[len(self.signal_inputs) :], self.outputs[len(self.signal_outputs) :], strict=True))

    def get_tensors_by_name(self) -> dict[str, Tensor]:
        """A new dictionary of the tensors, keyed by name."""
        return {tensor.name: tensor for tensor in self.tensors}


type Model = Graph[Tensor]


def resolve_names(graph: Graph[str]) -> Model:
    """`graph` with each tensor name replaced by its `Tensor`, and the operators numbered from 0."""
    tensors = graph.get_tensors_by_name()

    def get_tensors(names: tuple[str, ...]) -> tuple[Tensor, ...]:
        return tuple(tensors[name] for name in names)

    operators = tuple(
        Operator(operator.kind, get_tensors(operator.inputs), get_tensors(operator.outputs), operator.options, index)
        for index, operator in enumerate(graph.operators)
    )
    inputs, outputs = get_tensors(graph.inputs), get_tensors(graph.outputs)
    return Graph(graph.tensors, operators, inputs, outputs, state_count=graph.state_count)
