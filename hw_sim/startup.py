"""The part of a program's start-up that hw_sim runs: static constructors, then the user's set-up functions."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hw_sim.errors import SimulationError
from hw_sim.machine import Machine
from hw_sim.machine.context import DEFAULT_INSTRUCTION_LIMIT

_MAX_CONSTRUCTOR_INSTRUCTIONS = 20_000_000


@dataclass(frozen=True)
class StartupResult:
    """The deepest stack of the start-up, and a message for each constructor that did not return."""

    stack_bytes: int
    failures: tuple[str, ...]


def run_startup(
    machine: Machine, init: Sequence[str] = (), limit_instructions: int = DEFAULT_INSTRUCTION_LIMIT
) -> StartupResult:
    """Call the static constructors of the program in `machine`, then each function of `init` with no arguments.

    A constructor that faults or waits for hardware is abandoned, because most do not concern the code under test. A
    function of `init` that does so, or exceeds `limit_instructions`, raises SimulationError.
    """
    machine.start_cycle_counter()  # firmware usually enables it in main, which is not run
    stack_bytes, failures = 0, []
    constructor_limit = limit_instructions if limit_instructions > DEFAULT_INSTRUCTION_LIMIT else 0
    for address in _list_constructors(machine):
        try:
            call = machine.call_function(address, limit_instructions=constructor_limit or _MAX_CONSTRUCTOR_INSTRUCTIONS)
            stack_bytes = max(stack_bytes, call.stack_bytes)
        except SimulationError as error:
            failures.append(f"A static constructor was abandoned, so its objects may be incomplete: {error}")
    for name in init:
        stack_bytes = max(stack_bytes, machine.call_function(name, limit_instructions=limit_instructions).stack_bytes)
    return StartupResult(stack_bytes, tuple(failures))


def _list_constructors(machine: Machine) -> list[int]:
    """Return the addresses of the static constructors, in the order of a C library's start-up."""
    program, addresses = machine.program, []
    for name in ("preinit_array", "ctors", "init_array"):
        start, end = (program.find_symbol(f"__{name}_{edge}") for edge in ("start", "end"))
        # A linker script may put the table inside another section, or leave it as an orphan with no symbols.
        spans = [(start.address, end.address - start.address)] if start and end and end.address > start.address else []
        sections = [section for section in program.sections if f"{section.name}.".startswith(f".{name}.")]
        sections.sort(key=lambda section: (section.name == f".{name}", section.name))  # priorities come first
        for address, size_bytes in spans or [(section.address, section.size_bytes) for section in sections]:
            table = np.frombuffer(machine.read_memory(address, size_bytes // 4 * 4), "<u4").tolist()
            addresses += reversed(table) if name == "ctors" else table
    return [address for address in addresses if address not in (0, 0xFFFF_FFFF)]  # the terminators of .ctors
