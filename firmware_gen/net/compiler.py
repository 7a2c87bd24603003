"""Writes a lowered model as C: its constants, one kernel for each distinct shape, and the calls in order."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from boards import Board
from firmware_gen.dsp import read_dsp_header
from firmware_gen.errors import GenerateError
from firmware_gen.net.binding import BindingOptions, bind_model, name_parameters
from firmware_gen.net.loading import load_model
from firmware_gen.net.lowering import lower_model
from firmware_gen.net.memory import WORD_BYTES, plan_arena
from firmware_gen.net.program import Buffer, Pointer, Step
from firmware_gen.sources import Sources, check_name, read_sources, rename_prefix, render_template

TEMPLATES = Path(__file__).with_name("c")


def compile_model(
    tflite: bytes,
    name: str = "net",
    slices: int = 1,
    *,
    binding: BindingOptions | None = None,
    board: Board | None = None,
    max_step_cycles: float | None = None,
) -> Sources:
    """The C sources, as file name to text, of the int8 or 16x8 model in the file content `tflite`.

    `name` prefixes the files and identifiers. An invocation is divided into `slices` parts of about equal cycles.
    `binding` names the signals and states, where the file does not determine them. The kernels are tuned for
    the memory of `board`, or without one for a 1 KB instruction cache; the results are the same. A convolution
    of more than about `max_step_cycles` is computed in partitions, between which a slice can end.
    """
    check_name(name)
    if slices < 1:
        raise GenerateError(f"slices is {slices}; expected 1 or more.")
    model = load_model(tflite)
    roles = bind_model(model, binding)
    program = lower_model(model, roles, board, max_step_cycles)
    offsets, arena_bytes = plan_arena(program)
    inputs, outputs = name_parameters("input", roles.inputs), name_parameters("output", roles.outputs)
    declarations = [
        f"{'const ' * (parameter in inputs)}{port.tensor.dtype}_t *{parameter}"
        for parameter, port in (inputs | outputs).items()
    ]
    interface = {"inputs": inputs, "signals": inputs | outputs, "declarations": ", ".join(declarations)}

    kernels: dict[str, str] = {}
    calls = [_emit_call(step, kernels, offsets, program.parameters) for step in program.steps]
    definitions = [text.replace("KERNEL_NAME", function) for text, function in kernels.items()]
    sources = {
        "net.h": render_template(
            TEMPLATES / "net.h.j2",
            **interface,
            states=[(state_input.tensor, state_output.tensor) for state_input, state_output in roles.states],
            arena_word_count=arena_bytes // WORD_BYTES,
            slices=slices,
        ),
        "net.c": render_template(
            TEMPLATES / "net.c.j2",
            **interface,
            constants=program.constants,
            line_bytes=program.target.line_bytes,
            kernels=definitions,
            states=[
                (_emit_address(Pointer(buffer), offsets, {}), buffer.size, initializer)
                for buffer, initializer in program.initializers.items()
            ],
            slices=_assign_slices(program.steps, calls, slices),
        ),
        **read_sources(TEMPLATES, "net_kernels.h", "net_functions.h"),
    }
    return {**rename_prefix(sources, "net", name), **read_dsp_header()}


def _emit_call(
    step: Step, kernels: dict[str, str], offsets: Mapping[Buffer, int], parameters: Mapping[Buffer, str]
) -> str:
    """The C statement that runs `step`. Its kernel is added to `kernels`, text to name, unless already present."""
    function = f"net_{step.kernel}"
    if step.parameters is not None:
        overlapping = {next(iter(step.writes)), *step.overlap_distances} if step.overlap_distances else set()
        declarations = [
            *(
                f"{'const ' * (name in step.reads)}{pointer.buffer.c_type} "
                f"*{'restrict ' * (name not in overlapping)}{name}"
                for name, pointer in (*step.writes.items(), *step.reads.items())
            ),
            *(f"int32_t {name}" for name in step.integers),
        ]
        signature = "NET_KERNEL KERNEL_NAME(\n    " + ",\n    ".join(declarations) + ")"
        text = render_template(TEMPLATES / f"{step.kernel}.c.j2", signature=signature, **step.parameters)
        function = kernels.setdefault(text, f"{function}_{len(kernels)}")
    addresses = [
        _emit_address(pointer, offsets, parameters) for pointer in (*step.writes.values(), *step.reads.values())
    ]
    return f"{function}({', '.join([*addresses, *map(str, step.integers.values())])});"


def _emit_address(pointer: Pointer, offsets: Mapping[Buffer, int], parameters: Mapping[Buffer, str]) -> str:
    buffer = pointer.buffer
    if buffer in offsets:
        return f"net->arena.{buffer.dtype} + {offsets[buffer] // buffer.element_bytes + pointer.offset}"
    array = buffer.name if buffer.storage == "constant" else parameters[buffer]
    return f"{array} + {pointer.offset}" if pointer.offset else array


def _assign_slices(steps: Sequence[Step], calls: Sequence[str], slices: int) -> list[list[str]]:
    """The calls of each slice. A call belongs to the slice that contains the midpoint of its estimated cycles."""
    total_cycles, elapsed_cycles = sum(step.estimated_cycles for step in steps), 0.0
    slice_calls: list[list[str]] = [[] for _ in range(slices)]
    for step, call in zip(steps, calls, strict=True):
        slice_calls[int((elapsed_cycles + step.estimated_cycles / 2) / total_cycles * slices)].append(call)
        elapsed_cycles += step.estimated_cycles
    return slice_calls
