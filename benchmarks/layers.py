"""Modelled Cortex-M4 cycles for each product, over seeded random int8 layers that the kernels were not tuned to.

python -m benchmarks.layers [SEED]
"""

import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from ai_edge_litert.schema_py_generated import ActivationFunctionType, Padding

from benchmarks.networks import COMPILERS, MEMORIES, measure_cycles
from benchmarks.tables import print_table
from quantize.flatbuffer import write_model
from quantize.graph import Graph, Operator, Tensor

LAYER_COUNT = 30
KINDS = ("pointwise", "convolution", "depthwise", "pointwise", "dense", "depthwise", "convolution", "grouped")
_PRODUCT_RANGE = (20_000, 1_000_000)
_MAX_TENSOR_BYTES = 28_000  # so that the input, the output and the arena fit the RAM of every board in MEMORIES


@dataclass(frozen=True)
class LayerShape:
    """A layer on an image of `height` by `width` pixels. A depthwise layer has a group for each input channel."""

    kind: str
    height: int
    width: int
    input_count: int
    output_count: int
    window: tuple[int, int] = (1, 1)
    stride: int = 1
    group_count: int = 1

    @property
    def output_shape(self) -> tuple[int, ...]:
        """With SAME padding."""
        return 1, math.ceil(self.height / self.stride), math.ceil(self.width / self.stride), self.output_count

    @property
    def term_count(self) -> int:
        """The products in each output, with those on padding."""
        return math.prod(self.window) * self.input_count // self.group_count

    @property
    def product_count(self) -> int:
        return math.prod(self.output_shape) * self.term_count

    def format_label(self) -> str:
        """The kind, the window and the sizes, as text."""
        window = f" {self.window[0]} x {self.window[1]}" if self.window != (1, 1) else ""
        stride = f", stride {self.stride}" if self.stride > 1 else ""
        groups = f", {self.group_count} groups" if self.kind == "grouped" else ""
        sizes = f"{self.height} x {self.width} x {self.input_count} to {self.output_count}"
        return f"{self.kind}{window}{stride}{groups}: {sizes}"


def draw_shape(random: np.random.Generator, kind: str) -> LayerShape:
    """A random layer of `kind` with a product count in _PRODUCT_RANGE. A quarter of the images are sequences."""

    def draw_size(low: int, high: int) -> int:
        return round(math.exp(random.uniform(math.log(low), math.log(high))))

    while True:
        is_sequence, tap_count = random.random() < 0.25, int(random.choice([3, 3, 5, 7]))
        image = (draw_size(16, 128), 1) if is_sequence else (draw_size(4, 40), draw_size(4, 40))
        window, stride = (tap_count, 1 if is_sequence else tap_count), int(random.choice([1, 1, 2]))
        inputs, outputs, group_count = draw_size(1, 128), draw_size(4, 128), draw_size(2, 8)
        if kind == "dense":
            shape = LayerShape(kind, 1, 1, draw_size(16, 1024), draw_size(8, 512))
        elif kind == "pointwise":
            shape = LayerShape(kind, *image, draw_size(4, 128), outputs)
        elif kind == "depthwise":
            shape = LayerShape(kind, *image, inputs, inputs * int(random.choice([1, 1, 1, 2])), window, stride, inputs)
        elif kind == "grouped":
            counts = (group_count * draw_size(2, 16), group_count * draw_size(2, 16))
            shape = LayerShape(kind, *image, *counts, window, stride, group_count)
        else:
            shape = LayerShape(kind, *image, inputs, outputs, window, stride)
        tensor_bytes = max(shape.height * shape.width * shape.input_count, math.prod(shape.output_shape))
        if _PRODUCT_RANGE[0] <= shape.product_count <= _PRODUCT_RANGE[1] and tensor_bytes <= _MAX_TENSOR_BYTES:
            return shape


def make_model(random: np.random.Generator, shape: LayerShape) -> bytes:
    """A .tflite file of one layer of `shape`, with Gaussian weights, per-channel scales and, for half, a ReLU."""
    output_count, has_relu = shape.output_count, random.random() < 0.5
    source = Tensor("input", (1, shape.height, shape.width, shape.input_count), "int8", (0.05,), (-128,))
    output = Tensor("output", shape.output_shape, "int8", (0.05,), (-128 if has_relu else 3,))
    options = {"fusedActivationFunction": ActivationFunctionType.RELU if has_relu else ActivationFunctionType.NONE}
    if shape.kind == "dense":
        kind, axis, weights_shape = "FULLY_CONNECTED", 0, [output_count, shape.input_count]
    else:
        options |= {"padding": Padding.SAME, "strideH": shape.stride, "strideW": shape.stride}
        kind, axis, weights_shape = "CONV_2D", 0, [output_count, *shape.window, shape.input_count // shape.group_count]
    if shape.kind == "depthwise":
        kind, axis, weights_shape = "DEPTHWISE_CONV_2D", 3, [1, *shape.window, output_count]
        options["depthMultiplier"] = output_count // shape.input_count
    scales = tuple(random.uniform(0.5, 1.5, output_count) / 100 / math.sqrt(shape.term_count))
    values = np.clip(np.rint(random.normal(0, 40, weights_shape)), -127, 127).astype(np.int8)
    weights = Tensor("weights", values.shape, "int8", scales, (0,) * output_count, axis, values)
    bias = Tensor("bias", (output_count,), "int32", data=random.integers(-2000, 2000, output_count, np.int32))
    operator = Operator(kind, (source, weights, bias), (output,), options)
    return write_model(Graph((source, weights, bias, output), (operator,), (source,), (output,)))


def measure_layers(seed: int) -> Iterator[tuple[LayerShape, list[float]]]:
    """Each layer drawn from `seed`, and its cycles for each product in each of MEMORIES with each of COMPILERS."""
    random = np.random.default_rng(seed)
    for index in range(LAYER_COUNT):
        shape = draw_shape(random, KINDS[index % len(KINDS)])
        tflite = make_model(random, shape)
        cycles = [measure_cycles(tflite, board, cc) for board in MEMORIES.values() for cc in COMPILERS.values()]
        yield shape, [count / shape.product_count for count in cycles]


def main(seed: int = 0) -> None:
    """Print a row for each layer drawn from `seed`, from the fewest cycles for each product to the most."""
    results = sorted(measure_layers(seed), key=lambda result: result[1])
    rows = [
        [shape.format_label(), f"{shape.product_count:,}", *(f"{ratio:.2f}" for ratio in ratios)]
        for shape, ratios in results
    ]
    medians = np.median([ratios for _, ratios in results], axis=0)
    print_table(
        ["Layer", "Products", *(f"{memory}, {compiler}" for memory in MEMORIES for compiler in COMPILERS)],
        [*rows, ["Median", "", *(f"{median:.2f}" for median in medians)]],
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:2]))
