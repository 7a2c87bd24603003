"""RESIZE_BILINEAR. The nearest-neighbour form only moves data, and is in movement.py."""

import numpy as np
from numpy.typing import NDArray

from firmware_gen.net.formulas import check_int8_only
from firmware_gen.net.movement import check_same_quantization
from firmware_gen.net.operands import check_output_shape
from firmware_gen.net.program import Program, Step
from quantize.graph import Operator, Tensor

_ONE = 1 << 10  # positions have 10 bits of fraction, as in TFLite Micro


def lower_resize_bilinear(program: Program, operator: Operator[Tensor], _producer: Operator[Tensor] | None) -> None:
    """Append the step of a RESIZE_BILINEAR."""
    source, output = operator.inputs[0], operator.output
    check_int8_only(operator)
    check_same_quantization(operator, [source])
    batch_size, height, width, channel_count = source.shape
    check_output_shape(operator, (batch_size, output.shape[1], output.shape[2], channel_count))
    rows = _find_neighbours(operator, 1) + np.arange(batch_size)[:, None, None] * [height, height, 0]
    rows *= [width * channel_count, width * channel_count, 1]
    columns = _find_neighbours(operator, 2) * [channel_count, channel_count, 1]
    reads = {
        "in": program.make_contiguous(source),
        "rows": program.add_constant(rows.astype(np.int32)),
        "columns": program.add_constant(columns.astype(np.int32)),
    }
    integers = {"row_count": rows.size // 3, "column_count": len(columns), "channel_count": channel_count}
    writes = {"out": program.allocate_tensor(output)}
    program.steps.append(Step("resize_bilinear_int8", writes, reads, 25 * output.size, integers=integers))


def _find_neighbours(operator: Operator[Tensor], axis: int) -> NDArray[np.int64]:
    """For each output index along `axis`, the two input indices around it and the weight of the second."""
    input_length, output_length = operator.inputs[0].shape[axis], operator.output.shape[axis]
    corner = int(bool(operator.options.get("alignCorners")) and output_length > 1)
    step = (_ONE * (input_length - corner) + (output_length - corner) // 2) // (output_length - corner)
    start = step // 2 - _ONE // 2 if operator.options.get("halfPixelCenters") else 0
    positions = start + step * np.arange(output_length)
    first, second = np.clip([positions // _ONE, -(-positions // _ONE)], 0, input_length - 1)
    return np.stack([first, second, positions % _ONE], axis=1)
