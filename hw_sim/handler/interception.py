"""Drive a generated controller inside a user's interrupt handler, by intercepting its process function.

The handler's buffers are unknown, so each input is written, and each drive read, through the pointers of that call.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hw_sim.driver import MAX_INTERRUPT_INSTRUCTIONS, Driver
from hw_sim.errors import SimulationError
from hw_sim.handler.descriptor import Descriptor
from hw_sim.machine import CallResult, Machine
from hw_sim.main_loop import BackgroundFunction
from hw_sim.spec import SampleBuffer, TimingSpec

_PROBE_CALL_COUNT = 4
_MAX_BLOCK_SAMPLES = 1024


@dataclass(frozen=True)
class HandlerUse:
    """How a handler calls one controller's process function."""

    sample_counts: tuple[int, ...]  # in each of a few calls of the handler
    state_addresses: tuple[int, ...]  # distinct, in order of first use
    has_errors: bool


@dataclass(frozen=True)
class _ProcessCall:
    handler_index: int  # of the handler's call that made it
    state_address: int
    error_address: int


def probe_handler(machine: Machine, handler: str, name: str) -> HandlerUse:
    """Call `handler` a few times in `machine`, with the process function of the controller `name` skipped."""
    calls = list(_intercept_calls(machine, handler, name))
    return HandlerUse(
        sample_counts=tuple(sum(call.handler_index == index for call in calls) for index in range(_PROBE_CALL_COUNT)),
        state_addresses=tuple(dict.fromkeys(call.state_address for call in calls)),
        has_errors=any(call.error_address for call in calls),
    )


def find_state_addresses(machine: Machine, handler: str, name: str) -> tuple[int, ...]:
    """Return the distinct states that `handler` passes to the controller `name`, up to any fault in `machine`."""
    addresses = {}
    with suppress(SimulationError):  # probe_handler reports a fault that remains after initialization
        for call in _intercept_calls(machine, handler, name):
            addresses[call.state_address] = True
    return tuple(addresses)


def _intercept_calls(machine: Machine, handler: str, name: str) -> Iterator[_ProcessCall]:
    if not (process := machine.program.find_symbol(f"{name}_process")):
        return
    context = machine.create_context()
    for index in range(_PROBE_CALL_COUNT):
        context.start_call(handler, limit_instructions=MAX_INTERRUPT_INSTRUCTIONS)
        call_count = 0
        while context.run_to_address(process.address):
            if (call_count := call_count + 1) > _MAX_BLOCK_SAMPLES:
                raise SimulationError(
                    f"{handler} calls {process.name} more than {_MAX_BLOCK_SAMPLES:,} times. Use a shorter block."
                )
            yield _ProcessCall(index, context.read_argument(0), context.read_argument(2))
            context.skip_function()


class LinkedControllerDriver(Driver):
    """Runs `spec.firmware.interrupt`, a handler that processes `call_samples` samples, one sample at a time.

    The controller of `descriptor` has its state at `state_address`. The buffers of `spec.firmware` are 16-bit and
    outside the program. Samples are rounded as the package's converters round them, so the controller does the same
    work as in the package's run. The other parameters are those of Driver.
    """

    def __init__(
        self,
        spec: TimingSpec,
        machine: Machine,
        descriptor: Descriptor,
        state_address: int,
        call_samples: int,
        background_functions: Sequence[BackgroundFunction] = (),
        startup_stack_bytes: int = 0,
    ) -> None:
        super().__init__(spec, machine, background_functions, startup_stack_bytes)
        self.state_address, self._layout, self._call_samples = state_address, descriptor.layout, call_samples
        self.sample_cycles: list[int] = []  # without the interrupt's entry and exit
        self._process_address = machine.get_symbol_address(f"{descriptor.name}_process")
        self._context = machine.create_context()
        self._views: dict[tuple[int, int], NDArray[np.int16]] = {}
        self._previous = CallResult(0, 0, 0, 0)
        self._adc, self._dac = (self._view_buffer(buffer) for buffer in (spec.firmware.inputs, spec.firmware.outputs))
        packaged = descriptor.spec.firmware if descriptor.spec else spec.firmware
        self._adc_step, self._dac_step = (
            1 << 16 - buffer.bits if buffer else 1 for buffer in (packaged.inputs, packaged.outputs)
        )

    def get_mailbox_addresses(self) -> list[int]:
        return [self.state_address + self._layout[f"mailbox.{task.name}"] for task in self._spec.tasks]

    def run_interrupt(self, call_index: int) -> CallResult:
        context, position = self._context, call_index % self._call_samples
        if position == 0:
            context.start_call(self._spec.firmware.interrupt, limit_instructions=MAX_INTERRUPT_INSTRUCTIONS)
            self._previous = CallResult(0, 0, 0, 0)
        if context.finished or not context.run_to_address(self._process_address):
            raise self._make_block_error(call_index)
        reference, error, drive = (context.read_argument(index) for index in (1, 2, 3))
        inputs = self._adc & -self._adc_step
        self._view_samples(reference, 1)[:] = inputs[:1]
        if error:
            self._view_samples(error, len(inputs) - 1)[:] = inputs[1:]
        context.run_to_address(context.read_return_address())
        self._dac[:] = [
            min(sample + self._dac_step // 2, 32767) & -self._dac_step
            for sample in self._view_samples(drive, len(self._dac)).tolist()
        ]
        if position == self._call_samples - 1 and context.run_to_address(self._process_address):
            raise self._make_block_error(call_index)

        result, previous = context.result, self._previous
        self._previous = result
        self.sample_cycles.append(result.cycles - previous.cycles)
        # The schedule adds one entry and exit for each of its blocks, which may span several calls of the handler.
        is_further_call = position == 0 and call_index % self._spec.board.audio.block_samples != 0
        return CallResult(
            self.sample_cycles[-1] + self.overhead_cycles * is_further_call,
            result.instruction_count - previous.instruction_count,
            result.stack_bytes,
            result.value,
        )

    def _make_block_error(self, sample_index: int) -> SimulationError:
        return SimulationError(
            f"{self._spec.firmware.interrupt} processed {self._call_samples} samples in each of its first calls, and "
            f"another number at sample {sample_index:,}. Its period is known only for blocks of one length."
        )

    def _view_buffer(self, buffer: SampleBuffer | None) -> NDArray[np.int16]:
        assert buffer is not None
        return self._view_samples(int(buffer.at), buffer.channels)

    def _view_samples(self, address: int, count: int) -> NDArray[np.int16]:
        if (address, count) not in self._views:
            self._views[address, count] = self._machine.view_memory(address, 2 * count).view(np.int16)
        return self._views[address, count]
