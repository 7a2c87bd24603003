"""Carries each state from the end of one call to the start of the next, without a copy where that is safe."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from firmware_gen.net.memory import compute_lifetimes
from firmware_gen.net.program import Buffer, Pointer, Program, make_view
from quantize.graph import Tensor


def declare_state(program: Program, tensor: Tensor, initial_values: NDArray[Any] | None) -> None:
    """Add `tensor` to the states of `program`. net_init sets it to `initial_values`, or if None to its zero point."""
    buffer = program.allocate_tensor(tensor, "state").buffer
    program.states[buffer] = tensor
    values = np.ravel(tensor.zero_point if initial_values is None else initial_values).astype(tensor.dtype)
    is_uniform = (values == values[0]).all()
    program.initializers[buffer] = str(values[0]) if is_uniform else f"{program.add_table(values)}[i]"


def carry_state(program: Program, next_values: Sequence[Tensor]) -> None:
    """Make `program` store `next_values`, one for each of its states, in the state buffers."""
    # Every next value is taken out of the states before any state is overwritten.
    sources = [_copy_out_of_state(program, tensor) for tensor in next_values]
    lifetimes = compute_lifetimes([step.buffers for step in program.steps])
    aliases: dict[Buffer, Buffer] = {}
    for state, source in zip(program.states, sources, strict=True):
        buffer = source.buffer
        if buffer.storage == "arena" and buffer.size == state.size and buffer not in aliases:
            first_write, last_read = lifetimes[buffer][0], lifetimes.get(state, (-1, -1))[1]
            if last_read < first_write or (
                last_read == first_write and program.steps[first_write].compute_overlap_distance(state) <= 0
            ):
                aliases[buffer] = state
                continue
        program.copy_view(make_view(source, (state.size,)), state)

    def redirect_pointers(pointers: Mapping[str, Pointer]) -> dict[str, Pointer]:
        return {
            name: replace(pointer, buffer=aliases.get(pointer.buffer, pointer.buffer))
            for name, pointer in pointers.items()
        }

    program.steps = [
        replace(step, writes=redirect_pointers(step.writes), reads=redirect_pointers(step.reads))
        for step in program.steps
    ]


def _copy_out_of_state(program: Program, tensor: Tensor) -> Pointer:
    pointer = program.make_contiguous(tensor)
    if pointer.buffer.storage != "state":
        return pointer
    target = program.allocate_buffer(tensor.dtype, tensor.size)
    program.copy_view(program.get_view(tensor), target.buffer)
    return target
