"""A program loaded on a core and its memory."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from boards import Region
from hw_sim.cores import get_core
from hw_sim.elf import read_elf
from hw_sim.errors import SimulationError
from hw_sim.machine.address_space import AddressSpace
from hw_sim.machine.arguments import Argument
from hw_sim.machine.bus import BusStorage
from hw_sim.machine.code import FunctionProfile, InstructionTable
from hw_sim.machine.context import DEFAULT_INSTRUCTION_LIMIT, CallResult, Context
from hw_sim.machine.cycle_counter import create_cycle_counter, enable_cycle_counter


class Machine:
    """The bytes of `elf`, loaded on the core named `core`, with sections at their run addresses.

    No start-up code is run. Without `memory`, nothing has wait states. Memory, caches and branch prediction persist
    between calls. `portable` allows a Cortex-M of an earlier architecture version than the program's.
    """

    def __init__(
        self, elf: bytes, core: str, memory: Sequence[Region] | None = None, *, portable: bool = False
    ) -> None:
        self.core = get_core(core)
        self.program = read_elf(elf)
        if self.program.architecture != self.core.architecture:
            raise SimulationError(
                f"The ELF is for {self.program.architecture}, and {core} is {self.core.architecture}. "
                "Choose the core that it was compiled for."
            )
        version = self.program.version
        if version and not portable and version.lower() not in self.core.extensions:
            raise SimulationError(
                f"The ELF is for {version}, which {core} does not have. Compile it with -mcpu={core}."
            )
        self._space = AddressSpace(self.program, memory or ())
        self._bus = BusStorage(memory or ())
        self._code = InstructionTable(self.program, self.core, self._space)
        self._counter = create_cycle_counter(self._space) if self.core.architecture == "Arm" else None
        self._main = self.create_context()

    def create_context(self) -> Context:
        """Create another thread or core. It shares the memory and caches, and has its own registers and stack."""
        return Context(self.program, self.core, self._space, self._code, self._bus, self._counter)

    def call_function(
        self,
        function: str | int,
        *arguments: Argument,
        stack_top: int | None = None,
        limit_instructions: int = DEFAULT_INSTRUCTION_LIMIT,
    ) -> CallResult:
        """Run `function`, a symbol or an address, until it returns. Context.start_call describes the parameters."""
        self._main.start_call(function, *arguments, stack_top=stack_top, limit_instructions=limit_instructions)
        try:
            self._main.run_cycles()
        except SimulationError:
            self._main = self.create_context()  # the failed call may have stopped inside an IT block
            raise
        return self._main.result

    def start_cycle_counter(self) -> None:
        """Enable DWT_CYCCNT, if the core has one. The program may stop it again."""
        if self._counter:
            enable_cycle_counter(self._counter)

    def add_idle_cycles(self, cycles: int) -> None:
        """Advance the cycle counter by `cycles` in which no context runs."""
        if self._counter:
            self._counter.idle_cycles += cycles

    def get_symbol_address(self, name: str) -> int:
        """Return the address of the symbol `name`."""
        return self.program.get_symbol(name).address

    def read_memory(self, address: int, size_bytes: int) -> bytes:
        """Return a copy of `size_bytes` at `address`."""
        return self._space.view_memory(address, size_bytes).tobytes()

    def write_memory(self, address: int, data: bytes) -> None:
        """Copy `data` to `address`, regardless of permissions."""
        self._space.write_memory(address, data)

    def view_memory(self, address: int, size_bytes: int) -> NDArray[np.uint8]:
        """Return a writable uint8 view of `size_bytes` at `address`."""
        return self._space.view_memory(address, size_bytes)

    def allocate_memory(self, size_bytes: int) -> int:
        """Map `size_bytes` of zeroed memory with no wait states, and return its address."""
        return self._space.allocate_memory(size_bytes)

    def flush_caches(self) -> None:
        """Invalidate the caches and clear the branch predictor."""
        self._bus.invalidate_lines()
        self._code.reset_branch_history()

    def get_profile(self) -> list[FunctionProfile]:
        """Return the cost of each function executed in any context since reset_profile, most cycles first."""
        return self._code.get_profile()

    def reset_profile(self) -> None:
        """Zero the counts that get_profile reports."""
        self._code.reset_profile()
