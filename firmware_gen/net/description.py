"""A model's interface and memory, as data for a manifest."""

from typing import Any

from boards import Board
from firmware_gen.net.binding import BindingOptions, Port, bind_model
from firmware_gen.net.loading import load_model
from firmware_gen.net.lowering import lower_model
from firmware_gen.net.memory import plan_arena
from firmware_gen.net.micro import compute_micro_arena_bytes, list_micro_limitations, make_micro_model
from quantize.graph import Tensor


def describe_model(
    tflite: bytes,
    *,
    binding: BindingOptions | None = None,
    board: Board | None = None,
    max_step_cycles: float | None = None,
) -> dict[str, Any]:
    """The binding, shapes, scales, operators and memory in bytes of the model in the file content `tflite`.

    `ram_bytes` is sizeof(net_t), without the stack. TFLite Micro's arena size is that of a 32-bit target.
    `input` and `output` are the first signals, and `variables` the states that are not among the file's inputs.
    The other arguments are as for `compile_model`.
    """
    model = load_model(tflite)
    roles = bind_model(model, binding)
    program = lower_model(model, roles, board, max_step_cycles)
    _, ram_bytes = plan_arena(program)
    _, micro_model = make_micro_model(tflite)
    return {
        "input": _describe_tensor(roles.inputs[0].tensor),
        "output": _describe_tensor(roles.outputs[0].tensor),
        "states": [
            _describe_tensor(state_input.tensor) | {"fed_by": state_output.tensor.name}
            for state_input, state_output in roles.states
        ],
        "variables": [_describe_tensor(tensor) for tensor in list(program.states.values())[len(roles.states) :]],
        "binding": {
            "method": roles.method,
            "inputs": [_describe_port(port) for port in roles.inputs],
            "outputs": [_describe_port(port) for port in roles.outputs],
            "states": [
                {"input": _describe_port(state_input), "output": _describe_port(state_output)}
                for state_input, state_output in roles.states
            ],
        },
        "operators": sorted({operator.kind for operator in model.operators}),
        "ram_bytes": ram_bytes,
        "constant_bytes": sum(buffer.size_bytes for buffer in program.constants),
        "tflite_bytes": len(tflite),
        "tflite_micro_arena_bytes": compute_micro_arena_bytes(micro_model),
        "tflite_micro_limitations": list_micro_limitations(micro_model),
    }


def _describe_port(port: Port) -> dict[str, Any]:
    file_dtype = (port.float_tensor or port.tensor).dtype
    return _describe_tensor(port.tensor) | {"name": port.name, "index": port.index, "file_dtype": file_dtype}


def _describe_tensor(tensor: Tensor) -> dict[str, Any]:
    return {
        "name": tensor.name,
        "shape": list(tensor.shape),
        "dtype": tensor.dtype,
        "scale": tensor.scale,
        "zero_point": tensor.zero_point,
    }
