"""One thread of execution: its own registers, stack and pipeline, over a machine's memory."""

import ctypes
import re
from dataclasses import dataclass

import unicorn
from unicorn.unicorn_py3.unicorn import UcError, uclib

from boards import Core
from hw_sim.cores import load_core_model
from hw_sim.decode.instruction import Kind
from hw_sim.elf import Program
from hw_sim.errors import SimulationError
from hw_sim.machine.address_space import CODE, AddressSpace
from hw_sim.machine.architectures import INSTRUCTION_SETS, open_emulator
from hw_sim.machine.arguments import Argument, lay_out_arguments
from hw_sim.machine.bus import BusStorage
from hw_sim.machine.code import InstructionTable
from hw_sim.machine.cycle_counter import CycleCounter
from hw_sim.machine.tracer import Status, Trace, trace_instruction

DEFAULT_INSTRUCTION_LIMIT = 100_000_000
STACK_BYTES = 1 << 23
_UNLIMITED = 1 << 62
_ARGUMENT_PADDING_BYTES = 256  # above the stack pointer, where a callee may read arguments that were not passed


@dataclass(frozen=True)
class CallResult:
    """The cost and result of a call, from the function's first instruction through its return."""

    cycles: int
    instruction_count: int
    stack_bytes: int
    value: int  # the first result register, unsigned


class Context:
    """Runs one call at a time, in any number of time slices."""

    def __init__(
        self,
        program: Program,
        core: Core,
        space: AddressSpace,
        code: InstructionTable,
        bus: BusStorage,
        counter: CycleCounter | None,
    ) -> None:
        self._program, self._core, self._space, self._code, self._bus = program, core, space, code, bus
        self._counter = counter
        self._instruction_set = INSTRUCTION_SETS[core.architecture]
        self._entries: dict[str, int] = {}
        self._entry = self._stack_top = self._limit_instructions = 0
        self._stack_base = space.allocate_memory(STACK_BYTES)
        global_pointer = program.find_symbol("__global_pointer$")
        self._emulator = open_emulator(core, global_pointer.address if global_pointer else 0)
        self._handle = self._emulator._uch
        space.attach_emulator(self._emulator)

        model = load_core_model(core)
        self._pipeline = model.Pipeline()
        self._trace = Trace(
            emulator=self._handle.value,
            read_register=ctypes.cast(uclib.uc_reg_read, ctypes.c_void_p).value,
            stop_emulator=ctypes.cast(uclib.uc_emu_stop, ctypes.c_void_p).value,
            time_instruction=model.time_instruction.address,
            pipeline=ctypes.addressof(self._pipeline),
            page_table=code.page_table,
            bus=bus.address,
            cycle_counter=ctypes.addressof(counter) if counter else 0,
            breakpoint_address=-1,
            stack_register=self._instruction_set.stack_register,
            return_address=space.allocate_memory(4, CODE),
            status=Status.RETURNED,
        )
        # unicorn's own hook_add would route every instruction through Python.
        all_addresses = ctypes.c_uint64(1), ctypes.c_uint64(0)
        hook, trace = ctypes.c_void_p(trace_instruction.address), ctypes.byref(self._trace)
        uclib.uc_hook_add(
            self._handle, ctypes.byref(ctypes.c_size_t()), unicorn.UC_HOOK_CODE, hook, trace, *all_addresses
        )

        fixed = dict.fromkeys(
            self._instruction_set.link_registers, self._trace.return_address | self._instruction_set.mode_bit
        )
        fixed |= self._instruction_set.presets
        registers = (*fixed, self._instruction_set.stack_register, *self._instruction_set.argument_registers)
        self._register_numbers = (ctypes.c_int * len(registers))(*registers)
        self._register_values = (ctypes.c_uint32 * len(registers))(*fixed.values())
        first = ctypes.addressof(self._register_values)
        self._register_pointers = (ctypes.c_void_p * len(registers))(*range(first, first + 4 * len(registers), 4))

    @property
    def finished(self) -> bool:
        return self._trace.status == Status.RETURNED

    @property
    def result(self) -> CallResult:
        """The call so far."""
        trace = self._trace
        stack_bytes = self._stack_top - trace.lowest_stack_pointer
        return CallResult(trace.cycles, trace.instruction_count, stack_bytes, self.read_argument(0))

    def read_argument(self, index: int) -> int:
        """Return integer argument register `index`, unsigned."""
        return self._read_register(self._instruction_set.argument_registers[index])

    def read_return_address(self) -> int:
        """Return the address in the link register: at a function's first instruction, where it returns to."""
        return self._read_register(self._instruction_set.link_registers[0]) & ~1

    def _read_register(self, number: int) -> int:
        uclib.uc_reg_read(self._handle, number, ctypes.byref(self._trace.register))
        return self._trace.register.value

    def start_call(
        self,
        function: str | int,
        *arguments: Argument,
        stack_top: int | None = None,
        limit_instructions: int = DEFAULT_INSTRUCTION_LIMIT,
    ) -> None:
        """Prepare a call of `function`, a symbol or an address, without executing it.

        `arguments` are passed by the program's ABI; omitted integers are zero. `stack_top` defaults to the
        context's own stack. Exceeding `limit_instructions` raises SimulationError.
        """
        self._entry = self._find_entry_address(function) if isinstance(function, str) else function & ~1
        self._limit_instructions = limit_instructions
        register_count = len(self._instruction_set.argument_registers)
        top = self._stack_base + STACK_BYTES - _ARGUMENT_PADDING_BYTES if stack_top is None else stack_top
        words: list[int] = []
        if arguments:
            layout = lay_out_arguments(arguments, self._program)
            words, top = (
                layout.integer_registers,
                (top - 4 * len(layout.stack)) & -self._instruction_set.stack_alignment,
            )
            for index, word in enumerate(layout.stack):
                self._space.write_memory(top + 4 * index, word.to_bytes(4, "little"))
            for index, word in layout.float_registers.items():
                self._emulator.reg_write(self._instruction_set.float_argument_registers[index], word)
        self._stack_top = top = top & -self._instruction_set.stack_alignment

        trace, values = self._trace, self._register_values
        values[-1 - register_count :] = [top, *words, *[0] * (register_count - len(words))]
        uclib.uc_reg_write_batch(self._handle, self._register_numbers, self._register_pointers, len(values))
        ctypes.memset(trace.pipeline, 0, ctypes.sizeof(self._pipeline))
        trace.cycles = trace.instruction_count = trace.current_instruction = trace.it_block_remaining = 0
        trace.stack_pointer = trace.lowest_stack_pointer = top
        trace.status, trace.resume_address, trace.caller, trace.step.jumped_to = Status.PAUSED, self._entry, -1, True

    def run_cycles(self, cycles: int = _UNLIMITED) -> int:
        """Run until the call returns or has used `cycles` more cycles, and return the cycles used.

        It stops between instructions, and never inside an IT block, so it may use a few more.
        """
        return self._run_until_limit(cycles, _UNLIMITED)

    def run_instructions(self, instruction_count: int = 1) -> int:
        """Run `instruction_count` more instructions, or to the end of an IT block, and return the cycles used."""
        return self._run_until_limit(_UNLIMITED, instruction_count)

    def find_live_in_registers(self, step_count: int) -> int:
        """Run at most `step_count` instructions or IT blocks, and return the registers that they read before writing.

        The result is a mask, as in Instruction.reads. Saving the FPU's registers on the stack is not a read, and
        neither is a move of a double, which clang also uses to copy one float.
        """
        live_in = written = 0
        for _ in range(step_count):
            if self.finished:
                break
            address, remaining_count = self._trace.resume_address, 1
            self.run_instructions()
            while remaining_count and (instruction := self._code.instructions.get(address)):
                is_double_move = instruction.kind == Kind.FLOAT_MOVE and instruction.double
                if not (is_double_move or (instruction.floating and instruction.moves_stack)):
                    live_in |= instruction.reads & ~written
                written |= instruction.writes
                remaining_count += instruction.transfer_count * (instruction.kind == Kind.IT) - 1
                address += instruction.size
        return live_in

    def run_to_address(self, address: int) -> bool:
        """Run until the call returns or is about to execute `address`, and return whether it has reached `address`."""
        self._trace.breakpoint_address = address
        try:
            self._run_until_limit(_UNLIMITED, _UNLIMITED)
        finally:
            self._trace.breakpoint_address = -1
        return self._trace.status == Status.BREAKPOINT

    def skip_function(self) -> None:
        """At a function's first instruction, return to its caller without executing it."""
        trace = self._trace
        trace.resume_address = self.read_return_address()
        trace.status = Status.RETURNED if trace.resume_address == trace.return_address else Status.PAUSED

    def _run_until_limit(self, cycles: int, instruction_count: int) -> int:
        trace = self._trace
        if trace.status == Status.RETURNED:
            return 0
        started = trace.cycles
        trace.pause_at_cycles = started + cycles
        trace.pause_at_instruction_count = min(trace.instruction_count + instruction_count, self._limit_instructions)
        while True:
            trace.status = Status.RUNNING
            error = uclib.uc_emu_start(self._handle, trace.resume_address | self._instruction_set.mode_bit, 0, 0, 0)
            if trace.status != Status.UNDECODED:
                break
            self._code.decode_basic_block(trace.resume_address)
        paused = trace.status == Status.PAUSED and trace.instruction_count < self._limit_instructions
        if trace.status not in (Status.RETURNED, Status.BREAKPOINT) and not paused:
            raise SimulationError(f"{self._program.find_function_at(self._entry).name} {self._describe_failure(error)}")
        return trace.cycles - started

    def _find_entry_address(self, name: str) -> int:
        if name not in self._entries:
            symbol = self._program.get_symbol(name)
            if symbol.kind == "object" or not any(
                code.contains_address(symbol.address) for code in self._program.code_sections
            ):
                raise SimulationError(f"The ELF's symbol {name} is data. Name a function.")
            self._entries[name] = symbol.address & ~1
        return self._entries[name]

    def _describe_failure(self, error: int) -> str:
        """Describe why the call stopped, as a predicate that follows the function's name."""
        trace, step = self._trace, self._trace.step
        if trace.status == Status.RUNNING and not trace.current_instruction:
            return f"cannot start: there is no code at {trace.resume_address:#010x}."
        location = self._program.format_address(step.address)
        faulting_instruction = f"`{self._code.format_instruction(step.address)}` at {location}"
        if trace.status == Status.PAUSED and self._counter and self._counter.was_accessed_while_stopped:
            return (
                f"has not returned after {self._limit_instructions:,} instructions, and is now at {location}. "
                "It reads DWT_CYCCNT, which is stopped. Set DEMCR.TRCENA and DWT_CTRL.CYCCNTENA in an --init function."
            )
        if trace.status == Status.PAUSED:
            return (
                f"has not returned after {self._limit_instructions:,} instructions, and is now at {location}. "
                "It may be waiting for hardware. If it needs more instructions, raise the instruction limit."
            )
        if trace.status == Status.INFINITE_LOOP:
            return f"never returns: the branch at {location} leads to itself."
        if trace.status == Status.UNKNOWN:
            if re.match(r"`(c\.)?(udf|trap|bkpt|svc|ebreak|ecall|unimp)\b", faulting_instruction):
                return f"faults: {faulting_instruction} raises an exception, and no handler is run."
            if re.match(r"`wf[ie]\b", faulting_instruction):
                return f"never returns: {faulting_instruction} waits for an interrupt or an event, and none will come."
            return (
                f"reaches {faulting_instruction}, an instruction that the {self._core.name} model does not know. "
                "Check the core that it was compiled for."
            )
        if trace.status == Status.UNALIGNED:
            return f"faults: {faulting_instruction} needs an aligned address, and has {step.data_address:#010x}."
        return f"faults: {faulting_instruction} {self._describe_fault(error)}"

    def _describe_fault(self, error: int) -> str:
        address = self._trace.step.data_address
        if error in (unicorn.UC_ERR_READ_UNMAPPED, unicorn.UC_ERR_WRITE_UNMAPPED):
            if 0 < self._stack_base - address <= STACK_BYTES // 8:
                return f"overflows a stack of {STACK_BYTES:,} bytes."
            verb = "reads" if error == unicorn.UC_ERR_READ_UNMAPPED else "writes"
            hint = " A pointer argument that is not given is null." if address < 4096 else ""
            hint += " A peripheral's registers need a board that lists them." if address >> 29 == 2 else ""
            return f"{verb} {address:#010x}, where there is no memory.{hint}"
        if error == unicorn.UC_ERR_WRITE_PROT:
            return f"writes {address:#010x}, which is read-only."
        if self._code.instructions[self._trace.step.address].branches:
            return "jumps to an address that holds no code for this core."
        if error in (unicorn.UC_ERR_FETCH_UNMAPPED, unicorn.UC_ERR_FETCH_PROT):
            return "is the last of the code, and does not return."
        return f"raises an exception ({UcError(error)})."
