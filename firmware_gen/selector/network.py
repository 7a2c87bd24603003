"""The interface and the cost of a selector's .tflite model."""

import math

from boards import Board, get_cycle_factor
from firmware_gen.errors import GenerateError
from firmware_gen.net.binding import bind_model
from firmware_gen.net.loading import load_model
from firmware_gen.net.lowering import lower_model
from firmware_gen.selector.classifier_input import Quantization
from firmware_gen.selector.front_end import BLOCK_FRAMES, HOP_S
from quantize.graph import Tensor

MAX_INFERENCE_BLOCKS = 16
MAX_STEP_CYCLES = 1e6
"""Longer layers of a user's classifier are divided, so that each job ends within its hop."""
_MAX_MEAN_LOAD = 0.25  # of one core. The longest slice is up to one step above the mean.
_DEFAULT_CLOCK_MHZ = 168


def list_signal_tensors(tflite: bytes) -> list[Tensor]:
    """Return the integer input and output of the model `tflite`. Raises GenerateError unless it has one of each."""
    model = load_model(tflite)
    check_port_counts(len(model.inputs), len(model.outputs))
    roles = bind_model(model)
    return [roles.inputs[0].tensor, roles.outputs[0].tensor]


def check_port_counts(input_count: int, output_count: int) -> None:
    """Raise GenerateError unless a model's `input_count` and `output_count` are both 1."""
    if (input_count, output_count) != (1, 1):
        raise GenerateError(
            f"The model has {input_count} inputs and {output_count} outputs; expected one of each. "
            "Export a module that takes one window, keeps any state inside, and returns only the scores."
        )


def get_quantization(tensor: Tensor) -> Quantization:
    """Return the type, scale and zero point of `tensor`."""
    return Quantization(tensor.dtype, tensor.scale, tensor.zero_point)


def estimate_inference_cycles(tflite: bytes, board: Board | None = None) -> float:
    """Return the compiler's estimate of one inference of `tflite`, tuned for `board`, in Cortex-M4 cycles."""
    model = load_model(tflite)
    return sum(step.estimated_cycles for step in lower_model(model, bind_model(model), board).steps)


def count_inference_blocks(inference_cycles: float, board: Board | None) -> int:
    """Return the number of the selector's blocks to spread `inference_cycles` over on `board`."""
    clock_mhz = board.clock_mhz / get_cycle_factor(board.core) if board else _DEFAULT_CLOCK_MHZ
    block_cycles = _MAX_MEAN_LOAD * clock_mhz * 1e6 * BLOCK_FRAMES * HOP_S
    return min(MAX_INFERENCE_BLOCKS, max(1, math.ceil(inference_cycles / block_cycles)))
