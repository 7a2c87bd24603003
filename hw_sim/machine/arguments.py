"""Assign a call's arguments to registers and the stack, by the AAPCS or the RISC-V ILP32 calling convention."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass, field

from hw_sim.elf import Program
from hw_sim.errors import SimulationError

_ARM_INTEGER_REGISTER_COUNT, ARM_FLOAT_REGISTER_COUNT = 4, 16
_RISCV_REGISTER_COUNT = 8  # of each kind


@dataclass(frozen=True)
class Double:
    """An argument of the C type double. A Python float is passed as a C float."""

    value: float


@dataclass(frozen=True)
class Int64:
    """An argument of the C type int64_t or uint64_t. A Python int is passed in 32 bits."""

    value: int


type Argument = int | float | Double | Int64


@dataclass
class ArgumentLayout:
    """The unsigned 32-bit words of a call's arguments."""

    integer_registers: list[int] = field(default_factory=list)
    float_registers: dict[int, int] = field(default_factory=dict)  # by the index of Arm's s0 to s15
    stack: list[int] = field(default_factory=list)  # from the stack pointer upwards

    def push_to_stack(self, words: Sequence[int]) -> None:
        """Append `words` to the stack, aligned to their size."""
        self.stack += [0] * (len(self.stack) % len(words)) + list(words)


def lay_out_arguments(arguments: Sequence[Argument], program: Program) -> ArgumentLayout:
    """Return the locations of `arguments` in a call of a non-variadic function of `program`."""
    encoded = [(_encode_words(argument), isinstance(argument, float | Double)) for argument in arguments]
    lay_out = _lay_out_for_arm if program.architecture == "Arm" else _lay_out_for_riscv
    return lay_out(encoded, program.float_argument_bytes)


def _encode_words(argument: Argument) -> tuple[int, ...]:
    if isinstance(argument, Double):
        return struct.unpack("<II", struct.pack("<d", argument.value))
    if isinstance(argument, Int64):
        return argument.value & 0xFFFF_FFFF, argument.value >> 32 & 0xFFFF_FFFF
    if not isinstance(argument, float):
        return (int(argument) & 0xFFFF_FFFF,)
    try:
        return struct.unpack("<I", struct.pack("<f", argument))
    except OverflowError as error:
        raise SimulationError(
            f"{argument:g} does not fit in a float. For a double, write double:{argument:g}."
        ) from error


def _lay_out_for_arm(encoded: Sequence[tuple[tuple[int, ...], bool]], float_argument_bytes: int) -> ArgumentLayout:
    layout, free_floats = ArgumentLayout(), set(range(ARM_FLOAT_REGISTER_COUNT))
    for words, is_floating in encoded:
        size = len(words)
        if is_floating and float_argument_bytes:
            # The lowest free aligned registers, so a float fills the gap before a double, until one is spilled.
            starts = range(0, ARM_FLOAT_REGISTER_COUNT, size)
            start = next((index for index in starts if free_floats.issuperset(range(index, index + size))), None)
            if start is None:
                free_floats.clear()
                layout.push_to_stack(words)
            else:
                layout.float_registers.update(enumerate(words, start))
                free_floats -= layout.float_registers.keys()
            continue
        layout.integer_registers += [0] * (len(layout.integer_registers) % size)  # a pair starts at an even register
        if len(layout.integer_registers) < _ARM_INTEGER_REGISTER_COUNT:
            layout.integer_registers += words
        else:
            layout.push_to_stack(words)
    return layout


def _lay_out_for_riscv(encoded: Sequence[tuple[tuple[int, ...], bool]], float_argument_bytes: int) -> ArgumentLayout:
    layout, float_count = ArgumentLayout(), 0
    for words, is_floating in encoded:
        free_count = _RISCV_REGISTER_COUNT - len(layout.integer_registers)
        if is_floating and 4 * len(words) <= float_argument_bytes and float_count < _RISCV_REGISTER_COUNT:
            float_count += 1  # no modelled core has fa0 to fa7, and an instruction that reads one is an error
        elif free_count:
            layout.integer_registers += words[:free_count]
            layout.stack += words[free_count:]
        else:
            layout.push_to_stack(words)
    return layout
