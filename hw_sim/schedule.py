"""Run an image on its board's schedule: one interrupt per period, and background work in the remaining time.

Time is a count of core cycles. The interrupt pre-empts the background context, on the same memory and caches.
"""

from dataclasses import dataclass
from fractions import Fraction
from itertools import accumulate
from math import floor

import numpy as np
from numpy.typing import NDArray

from boards import Board, compute_latency
from hw_sim.background import BackgroundRunner, Job
from hw_sim.converters import Converters
from hw_sim.driver import Driver
from hw_sim.errors import SimulationError
from hw_sim.machine import FunctionProfile, Machine
from hw_sim.main_loop import FunctionRecord
from hw_sim.spec import Segment, TimingSpec
from hw_sim.stimulus import generate_filter_requests, generate_stimulus

_FPU_FRAME_BYTES = 72  # 16 registers, the status and padding
_ALIGNMENT_BYTES = 4  # Cortex-M aligns an exception's frame to 8 bytes
_MAX_RUN_INSTRUCTIONS = 2_000_000_000
_ESTIMATE_CALL_COUNT = 64


@dataclass(frozen=True)
class Clock:
    """The timing of one interrupt period, in core cycles."""

    period_cycles: Fraction  # between interrupts
    release_cycles: int  # from the timer's tick until the ADC raises the interrupt
    deadline_cycles: int  # from then until the DAC needs the drive
    working_cycles: int  # the part of a period that is not in reserve

    def get_tick_cycle(self, index: int) -> int:
        """Return the cycle at which period `index` starts."""
        return index * self.period_cycles.numerator // self.period_cycles.denominator


def compute_clock(spec: TimingSpec, board: Board) -> Clock:
    """Return the period, release time and deadline of the interrupt in `spec` on `board`."""
    input_count, output_count = spec.firmware.channels
    period_cycles = Fraction(round(board.clock_mhz * 1e6) * board.audio.block_samples, spec.sample_rate)
    window_us = compute_latency(board, spec.sample_rate, input_count, output_count).computation_us
    return Clock(
        period_cycles=period_cycles,
        release_cycles=round(input_count * board.adc.transfer_us * board.clock_mhz),
        deadline_cycles=max(0, floor(round(window_us * board.clock_mhz, 6))),
        working_cycles=floor(period_cycles * (1 - spec.reserve)),
    )


@dataclass(frozen=True, eq=False)
class ScheduleResult:
    """The record of one run. The first three arrays have one entry per interrupt."""

    clock: Clock
    interrupt_cycles: NDArray[np.int64]  # with entry and exit
    background_start: NDArray[np.int64]  # cycles after the tick
    background_cycles: NDArray[np.int64]
    jobs: tuple[Job, ...]
    missed_counts: tuple[int, ...]  # for each task
    function_records: tuple[FunctionRecord, ...]  # for each of the driver's background functions
    segment_samples: tuple[int, ...]  # the length that each segment of the stimulus had
    inputs: NDArray[np.int16]  # [sample][channel], at the converter's resolution
    outputs: NDArray[np.int16]
    filter_requests: dict[int, int]  # sample index to the filter index requested before it
    muted: bool  # by fault detection, at the end of the first segment
    stack_bytes: int
    observed_stack_bytes: int  # without the allowance for jobs that nest deeper than they did in this run
    profile: tuple[FunctionProfile, ...]

    @property
    def block_samples(self) -> int:
        return len(self.inputs) // len(self.interrupt_cycles)


def run_schedule(
    spec: TimingSpec,
    machine: Machine,
    board: Board,
    stimulus: NDArray[np.int16] | None = None,
    driver: Driver | None = None,
) -> ScheduleResult:
    """Initialise the firmware in `machine`, and run it on the schedule of `board`.

    `stimulus` is int16 [sample][channel], with the reference in channel 0. It defaults to that of `spec`. If it is
    given, it is played in full, and only `spec.echo` is added to it. `driver` defaults to one for `spec.firmware`.
    """
    firmware, core, block_samples = spec.firmware, machine.core, board.audio.block_samples
    if block_samples % firmware.samples_per_call:
        raise SimulationError(
            f"{firmware.interrupt} takes {firmware.samples_per_call} samples a call, and {board.name} has blocks of "
            f"{block_samples}. Choose a board whose block is a multiple of that."
        )
    clock, calls_per_block = compute_clock(spec, board), block_samples // firmware.samples_per_call
    segments = list(spec.stimulus)
    can_end_early = stimulus is None and any(segment.until_job for segment in segments)
    if stimulus is None:
        stimulus = generate_stimulus(segments, firmware.channels[0], spec.error_paths)
        segments = [s.model_copy(update={"samples": min(s.played_samples or s.samples, s.samples)}) for s in segments]
    else:
        spec = spec.model_copy(update={"error_paths": None})
    stimulus = np.pad(stimulus, ((0, -len(stimulus) % block_samples), (0, 0)))
    converters, call_count = Converters(spec, machine, stimulus), len(stimulus) // firmware.samples_per_call
    driver = driver or Driver(spec, machine)
    filter_requests = generate_filter_requests(segments, firmware.filters) if firmware.set_filter else {}

    init_stack_bytes = driver.initialize_firmware()
    machine.reset_profile()
    background = BackgroundRunner(spec, machine, driver)
    interrupts: list[int] = []
    starts, slices, interrupt_stack_bytes, instruction_count, muted = [], [], 0, 0, False
    while (index := len(interrupts)) * calls_per_block < call_count:
        if can_end_early and (
            skipped_count := _end_segment(segments, background, index * block_samples, block_samples)
        ):
            converters.skip_samples(index * block_samples, skipped_count)
            call_count -= skipped_count
            filter_requests = generate_filter_requests(segments, firmware.filters) if firmware.set_filter else {}
            continue
        cycles, tick_cycle, was_busy = driver.overhead_cycles, clock.get_tick_cycle(index), background.busy
        release_cycle = tick_cycle + clock.release_cycles
        for call_index in range(index * calls_per_block, (index + 1) * calls_per_block):
            sample_index = call_index * firmware.samples_per_call
            if sample_index in filter_requests:
                driver.request_filter(filter_requests[sample_index])
            if sample_index == spec.stimulus[0].samples - 1:
                muted = driver.is_muted()
            if 0 <= sample_index - spec.stimulus[0].samples < firmware.samples_per_call:
                background.force_gated_tasks()
            background.finish_overdue_jobs(sample_index, release_cycle)
            converters.write_inputs(call_index)
            result = driver.run_interrupt(call_index)
            converters.read_outputs(call_index)
            background.collect_posted_jobs(sample_index)
            cycles, instruction_count = cycles + result.cycles, instruction_count + result.instruction_count
            interrupt_stack_bytes = max(interrupt_stack_bytes, result.stack_bytes)
            if call_index + 1 == _ESTIMATE_CALL_COUNT:
                _check_instruction_budget(firmware.interrupt, instruction_count // _ESTIMATE_CALL_COUNT, call_count)
        # A second core need not wait for the interrupt, unless it is for the job that the interrupt posts.
        wait_cycles = 0 if board.cores > 1 and was_busy else cycles
        if driver.background_functions:
            background.main_loop.release_calls(index * block_samples, block_samples, release_cycle)
        slices.append(background.run_jobs(release_cycle + wait_cycles, clock.working_cycles - wait_cycles))
        executed_cycles = cycles - driver.overhead_cycles + slices[-1]
        machine.add_idle_cycles(max(0, clock.get_tick_cycle(index + 1) - tick_cycle - executed_cycles))
        interrupts.append(cycles)
        starts.append(clock.release_cycles + wait_cycles)

    frame_bytes = core.interrupt_frame_bytes and core.interrupt_frame_bytes + _ALIGNMENT_BYTES
    frame_bytes += _FPU_FRAME_BYTES * firmware.uses_fpu
    # The deepest background call and the deepest interrupt can coincide, even if they did not in this run.
    observed_bytes = (
        firmware.main_stack_bytes + max(init_stack_bytes, background.stack_bytes) + frame_bytes + interrupt_stack_bytes
    )
    stack_bytes = observed_bytes + background.nesting_bytes
    return ScheduleResult(
        clock=clock,
        interrupt_cycles=np.array(interrupts),
        background_start=np.array(starts),
        background_cycles=np.array(slices),
        jobs=tuple(background.jobs),
        missed_counts=background.missed_counts,
        function_records=tuple(background.main_loop.records),
        segment_samples=tuple(segment.samples for segment in segments),
        inputs=converters.inputs,
        outputs=converters.outputs,
        filter_requests=filter_requests,
        muted=muted,
        stack_bytes=stack_bytes + -stack_bytes % 8,
        observed_stack_bytes=observed_bytes,
        profile=tuple(machine.get_profile()),
    )


def _end_segment(segments: list[Segment], background: BackgroundRunner, sample_index: int, block_samples: int) -> int:
    """Shorten the segment at `sample_index`, in place, if its `until_job` is past due. Return the samples removed.

    The end is at a deadline, not at a job's completion, so that the samples do not depend on the clock frequency.
    """
    for index, end in enumerate(accumulate(segment.samples for segment in segments)):
        if sample_index < end:
            segment = segments[index]
            due_sample = background.last_due_samples.get(segment.until_job or "", -1)
            if not end - segment.samples <= due_sample < sample_index:
                return 0
            skipped_count = (end - sample_index) // block_samples * block_samples
            segments[index] = segment.model_copy(update={"samples": segment.samples - skipped_count})
            return skipped_count
    return 0


def _check_instruction_budget(interrupt: str, instructions_per_call: int, call_count: int) -> None:
    if instructions_per_call * call_count > _MAX_RUN_INSTRUCTIONS:
        raise SimulationError(
            f"{interrupt} runs {instructions_per_call:,} instructions per call, so {call_count:,} calls would exceed "
            f"the limit of {_MAX_RUN_INSTRUCTIONS:,}. Time one call with --function, or lower --samples."
        )
