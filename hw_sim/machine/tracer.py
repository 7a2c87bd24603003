"""unicorn's callback before each instruction. It times the one before, whose outcome is known by then."""

import ctypes
from enum import IntEnum

from hw_sim.decode.instruction import Instruction, Kind, Step
from hw_sim.machine.bus import as_bus, count_data_wait_cycles, count_fetch_wait_cycles, find_memory
from hw_sim.machine.code import find_instruction
from hw_sim.machine.cycle_counter import SYSTEM_REGISTERS_START, as_cycle_counter, update_cycle_counter
from hw_sim.native import call_address, compile_callback, compile_inline, define_struct, make_pointer_cast


class Status(IntEnum):
    """Whether a context is running, or else why it stopped."""

    RUNNING = 0
    PAUSED = 1
    RETURNED = 2
    UNDECODED = 3
    UNKNOWN = 4
    UNALIGNED = 5
    INFINITE_LOOP = 6
    BREAKPOINT = 7


@define_struct
class _Register(ctypes.Structure):
    value: int  # unicorn writes the low 32 bits


@define_struct
class Trace(ctypes.Structure):
    """The state of one context, shared between Python and the compiled hook."""

    # Host addresses.
    emulator: int
    read_register: int
    stop_emulator: int
    time_instruction: int
    pipeline: int
    page_table: int
    bus: int
    cycle_counter: int  # or 0 on a core without one
    current_instruction: int  # the Instruction that has started and is not yet timed, or 0

    stack_register: int
    return_address: int
    breakpoint_address: int  # or -1
    pause_at_cycles: int
    pause_at_instruction_count: int

    status: int
    resume_address: int
    cycles: int
    instruction_count: int
    stack_pointer: int
    lowest_stack_pointer: int
    it_block_remaining: int
    caller: int  # the function that contains the last instruction, or -1 if that was a call
    step: Step
    register: _Register


_as_instruction = make_pointer_cast(Instruction)


@compile_inline
def _read_register(trace: Trace, number: int) -> int:
    if number == 0:
        return 0
    if number == trace.stack_register:
        return trace.stack_pointer
    call_address(trace.read_register, (trace.emulator, number, trace.register))
    return trace.register.value


@compile_inline
def _extend_sign(value: int, signed: bool) -> int:
    return value - (value >> 31 << 32) if signed else value


@compile_inline
def _begin_instruction(trace: Trace, address: int) -> Status:
    """Record the operands that the instruction may overwrite. A memory hook would crash unicorn in IT blocks."""
    host_address = find_instruction(trace.page_table, address)
    if not host_address or not _as_instruction(host_address).size:
        return Status.UNDECODED
    instruction, step = _as_instruction(host_address), trace.step
    step.address = address
    if instruction.width:
        base = (address + 4) & ~3 if instruction.literal else _read_register(trace, instruction.first_register)
        if instruction.kind == Kind.TABLE_BRANCH and instruction.literal:
            base = address + 4
        index = _read_register(trace, instruction.second_register) << instruction.shift
        step.data_address = (base + index + instruction.offset) & 0xFFFF_FFFF
        if instruction.aligned and step.data_address & (instruction.width - 1):
            return Status.UNALIGNED
        if step.data_address >= SYSTEM_REGISTERS_START and trace.cycle_counter:
            update_cycle_counter(as_cycle_counter(trace.cycle_counter), as_bus(trace.bus).now, step.data_address)
    elif instruction.kind == Kind.DIVIDE:
        step.dividend = _extend_sign(_read_register(trace, instruction.first_register), instruction.signed)
        step.divisor = _extend_sign(_read_register(trace, instruction.second_register), instruction.signed)
    elif instruction.kind == Kind.UNKNOWN:
        return Status.UNKNOWN
    trace.current_instruction = host_address
    return Status.RUNNING


@compile_inline
def _account_cycles(trace: Trace, instruction: Instruction) -> None:
    step, bus = trace.step, as_bus(trace.bus)
    started = bus.now
    if bus.memory_count:
        bus.now += count_fetch_wait_cycles(bus, step.address, instruction.size)
        if instruction.width and not step.skipped:
            step.data_region = find_memory(bus, step.data_address)
            if step.data_region:
                bus.now += count_data_wait_cycles(
                    bus, step.data_region, step.data_address, instruction.width * instruction.transfer_count
                )
    bus.now += call_address(trace.time_instruction, (trace.pipeline, instruction, step))

    trace.cycles += bus.now - started
    trace.instruction_count += 1
    instruction.cycles += bus.now - started
    instruction.execution_count += 1
    instruction.call_count += step.address == instruction.function and trace.caller != instruction.function
    trace.caller = -1 if instruction.links and step.taken else instruction.function
    trace.it_block_remaining = (
        instruction.transfer_count if instruction.kind == Kind.IT else max(0, trace.it_block_remaining - 1)
    )
    step.jumped_to = step.taken


@compile_inline
def _finish_instruction(trace: Trace, next_address: int) -> Status:
    instruction, step = _as_instruction(trace.current_instruction), trace.step
    trace.current_instruction = 0
    if instruction.moves_stack:
        call_address(trace.read_register, (trace.emulator, trace.stack_register, trace.register))
        trace.stack_pointer = trace.register.value
        trace.lowest_stack_pointer = min(trace.lowest_stack_pointer, trace.stack_pointer)
    if instruction.kind == Kind.BRANCH and next_address == step.address:
        return Status.INFINITE_LOOP

    # A conditional branch to the very next instruction looks the same either way, and is timed as taken.
    following = step.address + instruction.size
    lands_next = instruction.kind != Kind.BRANCH or instruction.offset == instruction.size
    step.taken = instruction.branches and (next_address != following or lands_next)
    step.skipped = False
    while True:
        step.next_address = next_address if step.taken else following
        _account_cycles(trace, instruction)
        if step.next_address == next_address or not trace.it_block_remaining:
            break
        # unicorn does not report the instructions of an IT block whose condition fails.
        instruction = _as_instruction(find_instruction(trace.page_table, following))
        step.address, step.taken, step.skipped = following, False, True
        following += instruction.size

    if next_address == trace.return_address:
        return Status.RETURNED
    if next_address == trace.breakpoint_address:
        return Status.BREAKPOINT
    due = trace.cycles >= trace.pause_at_cycles or trace.instruction_count >= trace.pause_at_instruction_count
    return Status.PAUSED if due and not trace.it_block_remaining else Status.RUNNING


@compile_callback
def trace_instruction(_emulator: int, address: int, _size: int, trace: Trace) -> int:
    """unicorn's code hook: time the previous instruction, then prepare the one at `address` or stop."""
    if trace.status != Status.RUNNING:  # after a fault in an IT block, which unicorn runs to its end
        return 0
    status = _finish_instruction(trace, address) if trace.current_instruction else Status.RUNNING
    if status == Status.RUNNING:
        status = _begin_instruction(trace, address)
    if status != Status.RUNNING:
        trace.status, trace.resume_address = status.value, address
        call_address(trace.stop_emulator, (trace.emulator,))
    return 0
