"""Time one call of a function in any ELF."""

from collections.abc import Sequence
from dataclasses import dataclass

from boards import Region
from hw_sim.decode.instruction import FIRST_FLOAT_REGISTER
from hw_sim.elf import Program
from hw_sim.errors import SimulationError
from hw_sim.machine import FunctionProfile, Machine
from hw_sim.machine.arguments import ARM_FLOAT_REGISTER_COUNT, Argument, Double, Int64, lay_out_arguments
from hw_sim.machine.context import DEFAULT_INSTRUCTION_LIMIT
from hw_sim.signature import ParameterType, read_parameter_types
from hw_sim.startup import run_startup

_INSPECTED_STEP_COUNT = 2000


@dataclass(frozen=True)
class FunctionTiming:
    """The JSON result of `hw_sim --function`. `value` is the first result register, unsigned."""

    function: str
    core: str
    cycles: int
    instructions: int
    stack_bytes: int
    value: int
    profile: tuple[FunctionProfile, ...]
    notes: tuple[str, ...] = ()  # static constructors that did not return, and floating-point arguments left at zero


def time_function(
    elf: bytes,
    core: str,
    name: str,
    args: Sequence[Argument] = (),
    memory: Sequence[Region] | None = None,
    limit_instructions: int = DEFAULT_INSTRUCTION_LIMIT,
    init: Sequence[str] = (),
) -> FunctionTiming:
    """Time one call of the function `name` in `elf` on `core`, from its first instruction through its return.

    In `args`, an int is a 32-bit integer or an address, and a float is a C float; Double and Int64 are the wider types.
    If the ELF states the function's parameter types, each argument is converted to its parameter's. The static
    constructors and the functions `init` run first, and are not timed. `memory` gives the regions, with cold caches;
    None means no wait states. A call that exceeds `limit_instructions` raises SimulationError.
    """
    machine = Machine(elf, core, memory)
    function = machine.program.get_symbol(name)
    types = read_parameter_types(elf, function) if args else None
    if types:
        if len(args) > len(types):
            raise SimulationError(f"{name} has {len(types)} parameter(s), and {len(args)} arguments are given.")
        args = [_convert_argument(f"Argument {i + 1} of {name}", value, types[i]) for i, value in enumerate(args)]
    startup = run_startup(machine, init, max(limit_instructions, DEFAULT_INSTRUCTION_LIMIT))
    machine.flush_caches()
    machine.reset_profile()
    context, notes = machine.create_context(), startup.failures
    context.start_call(name, *args, limit_instructions=limit_instructions)
    if not types and machine.program.architecture == "Arm" and machine.program.float_argument_bytes:
        notes += _check_float_registers(
            name, args, machine.program, context.find_live_in_registers(_INSPECTED_STEP_COUNT)
        )
    context.run_cycles()
    call, profile = context.result, tuple(machine.get_profile())
    return FunctionTiming(name, core, call.cycles, call.instruction_count, call.stack_bytes, call.value, profile, notes)


def _check_float_registers(name: str, args: Sequence[Argument], program: Program, live_in: int) -> tuple[str, ...]:
    """Return a note if the register mask `live_in` has an FPU argument register that `args` does not set.

    Raise SimulationError if an argument then has the wrong type: it is floating-point, or its register is not read.
    """
    layout = lay_out_arguments(args, program)
    unset = [
        f"s{index}"
        for index in range(ARM_FLOAT_REGISTER_COUNT)
        if live_in >> FIRST_FLOAT_REGISTER + index & 1 and index not in layout.float_registers
    ]
    if not unset:
        return ()
    message = f"{name} reads a float or a double from {', '.join(unset)}, which no argument sets."
    if layout.float_registers or ~live_in & (1 << len(layout.integer_registers)) - 1:
        raise SimulationError(f"{message} Write each float as 1.0 and each double as double:1.0, or compile with -g.")
    return (f"{message} It was timed with zero.",)


def _convert_argument(label: str, argument: Argument, parameter_type: ParameterType) -> Argument:
    value = argument.value if isinstance(argument, Double | Int64) else argument
    if parameter_type in ("float", "double"):
        return Double(float(value)) if parameter_type == "double" else float(value)
    if isinstance(value, float):
        raise SimulationError(f"{label} is {value!r}, and its parameter is an integer or a pointer. Give an integer.")
    if parameter_type == "int32" and not -(1 << 31) <= value < 1 << 32:
        raise SimulationError(f"{label} is {value}, and its parameter has 32 bits.")
    return Int64(value) if parameter_type == "int64" else value
