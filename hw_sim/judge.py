"""Check an image against its timing specification: deadlines, memory, latency and causality."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from boards import CORES, Assumption, Board, RegionUse, compute_latency, place_sections
from boards.schema import CLOCK_RANGE_MHZ, SourcedTable
from hw_sim import diagnostics
from hw_sim.causality import CausalityBudget, compute_added_latency_samples, compute_causality_budget
from hw_sim.cores import get_core
from hw_sim.driver import Driver
from hw_sim.elf import read_elf
from hw_sim.errors import SimulationError
from hw_sim.footprint import build_emulated_memory, compute_memory_use
from hw_sim.machine import Machine
from hw_sim.reserve import choose_reserve
from hw_sim.schedule import run_schedule
from hw_sim.spec import DEFAULT_RESERVE_FRACTION, MAX_ELF_BYTES, Limits, TimingSpec, read_file, read_spec
from hw_sim.task_timing import estimate_min_clock_mhz, summarize_functions, summarize_tasks
from hw_sim.timeline import build_timeline, write_vcd
from hw_sim.verdict import AnyVerdict, FunctionLoad, MemoryUse, UntimedVerdict, Verdict

_ASSUMED_STACK_BYTES = 4096
_MAX_DELAY_US = 10_000_000
_PROFILED_FUNCTION_COUNT = 12


@dataclass(frozen=True)
class Overrides:
    """Hardware parameters that replace those of the specification."""

    board: Board | None = None
    clock_mhz: float | None = None
    extra_delay_us: float = 0.0  # added to the package's


@dataclass(frozen=True)
class _DelayCheck:
    """The outcome of the latency and causality checks."""

    latency_samples: float
    budget: CausalityBudget | None
    reasons: tuple[str, ...]
    notes: tuple[str, ...] = ()
    not_judged: tuple[str, ...] = ()


def check_package(
    package_directory: Path, overrides: Overrides | None = None, vcd_file: Path | None = None
) -> AnyVerdict:
    """Return the verdict on the firmware.elf and timing.json in `package_directory`. See `check_image` for the rest.

    The result is that of `check_without_timing` if the core of the package, or of `overrides.board`, has no model.
    """
    if not (package_directory / "timing.json").exists():
        raise SimulationError(
            f"{package_directory} is not a package: it has no timing.json. Make one with edge-anc build."
        )
    spec = read_spec(package_directory / "timing.json")
    board = _apply_overrides(spec, overrides or Overrides())
    if spec.board.core in CORES:
        elf = read_file(package_directory / "firmware.elf", MAX_ELF_BYTES)
        if board.core in CORES:
            return check_image(spec, elf, overrides, vcd_file)
        spec = spec.model_copy(update={"section_bytes": read_elf(elf).section_bytes})
    if vcd_file:
        raise SimulationError(f"There is no schedule to write to {vcd_file}: {_explain_missing_timing(spec, board)}")
    return check_without_timing(spec, overrides)


def check_without_timing(spec: TimingSpec, overrides: Overrides | None = None) -> UntimedVerdict:
    """Check latency, causality, and the memory of `spec.section_bytes`, with no image. The result is never "pass"."""
    overrides = overrides or Overrides()
    board = _apply_overrides(spec, overrides)
    delay = _check_delay(spec, board, overrides)
    notes = [f"Deadlines and stack depth are not checked: {_explain_missing_timing(spec, board)}"]
    uses: tuple[RegionUse, ...] = ()
    if spec.section_bytes is not None:
        uses = place_sections(board, spec.section_bytes, _ASSUMED_STACK_BYTES)
        notes.append(
            f"Memory is estimated from a link for another core, with {_ASSUMED_STACK_BYTES:,} bytes for the stack."
        )
    violations = list(diagnostics.check_memory(spec, uses))
    reasons = (*delay.reasons, *(violation.reason for violation in violations))
    return UntimedVerdict(
        verdict="fail" if reasons else "not checked",
        not_judged=("deadlines", "stack depth" if uses else "memory", *delay.not_judged),
        reasons=reasons,
        notes=(*notes, *delay.notes),
        **_collect_common_fields(spec, board, delay, uses, violations),
    )


def load_machine(spec: TimingSpec, elf: bytes, board: Board) -> Machine:
    """Load `elf`, which `spec` describes, on the core of `board` and with its memory timing."""
    return Machine(elf, board.core, build_emulated_memory(spec, read_elf(elf), board), portable=spec.firmware.movable)


def check_image(
    spec: TimingSpec, elf: bytes, overrides: Overrides | None = None, vcd_file: Path | None = None
) -> Verdict:
    """Run `elf` through `spec.stimulus` and return the verdict.

    `overrides` changes the board, clock or delay. If `vcd_file` is given, the whole schedule is written to it.
    """
    overrides = overrides or Overrides()
    board = _apply_overrides(spec, overrides)
    # These Cortex-M cores run each other's integer code.
    same_architecture = get_core(board.core).architecture == get_core(spec.board.core).architecture
    timed_board = board if same_architecture else spec.board
    machine = load_machine(spec, elf, timed_board)
    if spec.reserve >= DEFAULT_RESERVE_FRACTION:  # it may be that of another core, or of an earlier release
        program = machine.program if timed_board.memory == spec.board.memory else None
        spec = spec.model_copy(update={"reserve": max(spec.reserve, choose_reserve(timed_board.core, program))})
    return check_machine(spec, machine, overrides, vcd_file)


def check_machine(
    spec: TimingSpec,
    machine: Machine,
    overrides: Overrides,
    vcd_file: Path | None = None,
    driver: Driver | None = None,
) -> Verdict:
    """Run the program in `machine` through `spec.stimulus` with `driver`, and return the verdict. See `check_image`."""
    board = _apply_overrides(spec, overrides)
    delay = _check_delay(spec, board, overrides)
    same_architecture = get_core(board.core).architecture == machine.core.architecture
    timed_board = board if same_architecture else spec.board
    run = run_schedule(spec, machine, timed_board, driver=driver)
    if vcd_file:
        write_vcd(vcd_file, spec, run, timed_board.clock_mhz)

    uses = compute_memory_use(spec, machine.program, board, run.stack_bytes)

    reasons, notes = list(delay.reasons), _collect_notes(spec, board, overrides, same_architecture)
    if run.muted:
        notes.append("Fault detection muted the drive during the stimulus, so some background work may not have run.")
    coverage_notes = list(diagnostics.check_job_coverage(spec, run))
    notes += [*coverage_notes, *delay.notes]
    violations: list[diagnostics.ResourceViolation] = []
    if same_architecture:
        violations += [
            *diagnostics.check_interrupt_deadline(spec, board, run),
            *diagnostics.check_task_deadlines(spec, board, run),
            *diagnostics.check_function_deadlines(run),
        ]
    else:
        reasons.append(
            f"The firmware is built for a {spec.board.core}, and {board.name} has a {board.core}, so its deadlines "
            f"there are not proven. Build again with --board {board.name}."
        )
    violations += diagnostics.check_memory(spec, uses)
    reasons += [violation.reason for violation in violations]

    first_segment = slice(math.ceil(spec.stimulus[0].samples / timed_board.audio.block_samples))
    mean_cycles, period_cycles = float(run.interrupt_cycles[first_segment].mean()), float(run.clock.period_cycles)
    tasks = (*summarize_tasks(spec, run, timed_board), *summarize_functions(spec, run, timed_board))
    return Verdict(
        verdict="fail" if reasons else "pass",
        not_judged=(*(["some kinds of job"] if coverage_notes else []), *delay.not_judged),
        reasons=tuple(reasons),
        notes=tuple(notes),
        deadline_cycles=run.clock.deadline_cycles,
        reserve=spec.reserve,
        worst_cycles=int(run.interrupt_cycles.max()),
        mean_cycles=round(mean_cycles, 1),
        interrupt_load=round(mean_cycles / period_cycles, 4),
        background_load=round(sum(task.load for task in tasks), 4),
        tasks=tasks,
        min_clock_mhz=estimate_min_clock_mhz(spec, run, timed_board),
        stack_bytes=run.stack_bytes,
        segment_samples=run.segment_samples,
        profile=tuple(
            FunctionLoad(function.name, round(function.cycles / len(run.inputs), 1))
            for function in run.profile[:_PROFILED_FUNCTION_COUNT]
        ),
        timeline=build_timeline(run, timed_board.clock_mhz),
        **_collect_common_fields(spec, board, delay, uses, violations),
    )


def record_run(spec: TimingSpec, elf: bytes, verdict: AnyVerdict) -> TimingSpec:
    """Return `spec` with the results of its `verdict` on `elf` that a check of a user's firmware reuses.

    Each segment ends where it did in that run, so the stimulus is the same even if jobs cannot be recognized.
    """
    if not isinstance(verdict, Verdict):
        return spec
    stimulus = tuple(
        segment.model_copy(update={"until_job": None, "played_samples": sample_count})
        for segment, sample_count in zip(spec.stimulus, verdict.segment_samples, strict=True)
    )
    section_bytes = read_elf(elf).section_bytes
    limits = Limits(min_clock_mhz=verdict.min_clock_mhz, section_bytes=section_bytes, stack_bytes=verdict.stack_bytes)
    return spec.model_copy(update={"stimulus": stimulus, "limits": limits})


def _explain_missing_timing(spec: TimingSpec, board: Board) -> str:
    if board.core in CORES:
        return f"the package is for a {spec.board.core}, and has no image. Build again with --board {board.name}."
    return f"hw_sim has no timing model of the {board.core}. Measure them on the board."


def _check_delay(spec: TimingSpec, board: Board, overrides: Overrides) -> _DelayCheck:
    extra_delay_us = spec.extra_delay_us + overrides.extra_delay_us
    if not 0 <= extra_delay_us <= _MAX_DELAY_US:
        raise SimulationError(
            f"An extra delay of {overrides.extra_delay_us:g} us makes {extra_delay_us:g} us in all. "
            f"That must be from 0 to {_MAX_DELAY_US:,}."
        )
    delays = compute_latency(board, spec.sample_rate, *spec.firmware.channels)
    latency_samples = compute_added_latency_samples(delays, extra_delay_us, spec.acoustics)
    reasons = tuple(diagnostics.check_latency(spec, latency_samples))
    if spec.acoustics is None:
        note = "Causality is not checked: the arrivals of the paths were not given."
        return _DelayCheck(latency_samples, None, reasons, (note,), ("causality",))
    budget = compute_causality_budget(delays, extra_delay_us, spec.acoustics)
    if budget.margin_us >= 0:
        return _DelayCheck(latency_samples, budget, reasons)
    if not spec.acoustics.allow_prediction:
        return _DelayCheck(latency_samples, budget, (diagnostics.describe_causality_violation(budget), *reasons))
    note = (
        f"Not causal, by {math.ceil(-budget.margin_us):,} us. allow_prediction accepts that: "
        "only noise that can be predicted so far ahead is cancelled."
    )
    return _DelayCheck(latency_samples, budget, reasons, (note,))


def _collect_common_fields(
    spec: TimingSpec,
    board: Board,
    delay: _DelayCheck,
    uses: Sequence[RegionUse],
    violations: Sequence[diagnostics.ResourceViolation],
) -> dict[str, Any]:
    """Return the fields that Verdict and UntimedVerdict share, except the outcome and its messages."""
    return {
        "fitting_taps": min((violation.fitting_taps or 0 for violation in violations), default=0) or None,
        "board": board.name,
        "core": board.core,
        "cores": board.cores,
        "clock_mhz": board.clock_mhz,
        "sample_rate": spec.sample_rate,
        "block_samples": board.audio.block_samples,
        "causality_margin_us": delay.budget.margin_us if delay.budget else None,
        "budget": delay.budget,
        "latency_samples": round(delay.latency_samples, 6) + 0.0,
        "design_latency_samples": spec.design_latency_samples,
        "flash_bytes": sum(use.used_bytes for use in uses if use.region.kind == "flash"),
        "ram_bytes": sum(use.used_bytes for use in uses if use.region.kind == "ram"),
        "memory": tuple(
            MemoryUse(use.region.name, use.region.kind, use.roles, use.used_bytes, use.region.size_bytes)
            for use in uses
        ),
        "assumptions": _collect_assumptions(board, uses),
    }


def _apply_overrides(spec: TimingSpec, overrides: Overrides) -> Board:
    board, (min_mhz, max_mhz) = overrides.board or spec.board, CLOCK_RANGE_MHZ
    if overrides.clock_mhz is None:
        return board
    if not min_mhz <= overrides.clock_mhz <= max_mhz:
        raise SimulationError(f"The clock is {overrides.clock_mhz:g} MHz. It must be from {min_mhz:g} to {max_mhz:,}.")
    return board.model_copy(update={"clock_mhz": overrides.clock_mhz})


def _collect_notes(spec: TimingSpec, board: Board, overrides: Overrides, same_architecture: bool) -> list[str]:
    notes, (input_count, output_count) = [], spec.firmware.channels
    if not same_architecture:
        notes.append(
            f"Latency and causality are checked for {board.name}, and memory from this image's sizes. "
            f"The cycles, the deadline and the loads are still those of {spec.board.name}."
        )
    elif board.name != spec.board.name:
        notes.append(f"This image was timed as if it were linked for {board.name}. To flash that board, build for it.")
    if input_count > board.adc.channels or output_count > board.dac.channels:
        notes.append(
            f"The firmware has {input_count} inputs and {output_count} outputs, and {board.name} has "
            f"{board.adc.channels} ADC and {board.dac.channels} DAC channels. "
            "It was timed as if there were enough of the same kind."
        )
    if board.get_role_regions("stack")[0].wait_states:
        notes.append("The stack was timed without the wait states of its memory.")
    if overrides.clock_mhz is not None:
        notes.append("Wait states are those of the board's own clock.")
    return notes


def _collect_assumptions(board: Board, uses: Sequence[RegionUse]) -> tuple[Assumption, ...]:
    """Return the board's assumed parameters, without those of regions that the image does not use."""
    unused_regions = {use.region.name for use in uses if not use.used_bytes}
    tables: dict[str, SourcedTable] = {"": board, "adc.": board.adc, "dac.": board.dac, "audio.": board.audio}
    tables |= {f"{region.name}.": region for region in board.memory if region.name not in unused_regions}
    return tuple(assumption for prefix, table in tables.items() for assumption in table.list_assumptions(prefix))
