"""How the schedule calls into a program: by the symbols of its timing specification."""

from collections.abc import Sequence

import numpy as np

from hw_sim.machine import CallResult, Machine
from hw_sim.main_loop import BackgroundFunction
from hw_sim.spec import TimingSpec

MAX_INTERRUPT_INSTRUCTIONS = 20_000_000


class Driver:
    """Calls the functions that `spec.firmware` names in `machine`.

    `background_functions` are the program's other background work. `startup_stack_bytes` is the depth of any start-up
    code that has already run.
    """

    def __init__(
        self,
        spec: TimingSpec,
        machine: Machine,
        background_functions: Sequence[BackgroundFunction] = (),
        startup_stack_bytes: int = 0,
    ) -> None:
        self.background_functions = tuple(background_functions)
        self._spec, self._machine, self._startup_stack_bytes = spec, machine, startup_stack_bytes
        self.state_address = machine.get_symbol_address(spec.firmware.state) if spec.firmware.state else 0
        core = machine.core
        self.overhead_cycles = (  # of one interrupt's entry and exit
            core.interrupt_entry_cycles
            + core.interrupt_exit_cycles
            + core.interrupt_float_cycles * spec.firmware.uses_fpu
        )

    def initialize_firmware(self) -> int:
        """Call the firmware's init function, if any, and return the stack bytes of the whole start-up."""
        init = self._spec.firmware.init
        return max(self._startup_stack_bytes, self._machine.call_function(init).stack_bytes if init else 0)

    def get_mailbox_addresses(self) -> list[int]:
        """Return the address of each task's job counts."""
        handoffs, task_count = self._spec.firmware.handoffs, len(self._spec.tasks)
        if not (task_count and handoffs):
            return []
        table = self._machine.view_memory(self._machine.get_symbol_address(handoffs), 4 * task_count)
        return [int(address) for address in table.view(np.uint32)]

    def request_filter(self, filter_index: int) -> None:
        """Request a switch to `filter_index`, outside the timed interrupt."""
        self._machine.call_function(self._spec.firmware.set_filter or "", self.state_address, filter_index)

    def is_muted(self) -> bool:
        """Return whether the controller has muted its drive."""
        status = self._spec.firmware.status
        return status is not None and self._machine.call_function(status, self.state_address).value != 0

    def run_interrupt(self, call_index: int) -> CallResult:
        """Run the interrupt's work for the samples of call `call_index`, whose inputs have been written."""
        return self._machine.call_function(self._spec.firmware.interrupt, limit_instructions=MAX_INTERRUPT_INSTRUCTIONS)
