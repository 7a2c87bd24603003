"""Check a handler with the stimulus and the deadlines of the package that its controller came from."""

import math
from dataclasses import replace

import numpy as np

from boards import Board, compute_latency
from hw_sim.causality import compute_added_latency_samples
from hw_sim.elf import strip_clone_suffix
from hw_sim.errors import SimulationError
from hw_sim.handler.descriptor import Descriptor
from hw_sim.handler.interception import HandlerUse, LinkedControllerDriver
from hw_sim.handler.options import Gap, HandlerRun, build_interface, get_arrivals
from hw_sim.handler.package_limits import check_package_clock, check_package_memory, has_package_timing
from hw_sim.judge import check_machine
from hw_sim.machine import Machine
from hw_sim.schedule import compute_clock
from hw_sim.spec import (
    Acoustics,
    SampleBuffer,
    Segment,
    Task,
    TimingSpec,
    translate_validation_errors,
)
from hw_sim.verdict import Verdict


def check_with_controller(run: HandlerRun, descriptor: Descriptor, use: HandlerUse) -> tuple[Verdict, list[Gap]]:
    """Check the handler with the stimulus and the tasks of the package that `descriptor` came from."""
    package, options, name, call_samples = descriptor.spec, run.options, descriptor.name, use.sample_counts[0]
    assert package is not None
    if options.sample_rate not in (None, package.sample_rate):
        raise SimulationError(
            f"--sample-rate is {options.sample_rate:,}, and the controller {name} is for {package.sample_rate:,} Hz. "
            "Give the rate at which the controller receives samples, or build it for yours."
        )
    background, gaps, notes, reasons = f"{name}_background", [], [], []
    tasks = tuple(_drop_inlined_job_kinds(task, run.machine) for task in package.tasks)
    if tasks and not run.machine.program.find_symbol(background):
        tasks = ()
        gaps.append(Gap(f"the cost of {background}"))
        reasons.append(
            f"The firmware never calls {background}, so the linker discarded it and every job misses its deadline. "
            "Call it from the main loop."
        )
    elif tasks != package.tasks:
        notes.append(
            "Jobs are not listed by kind, and their load is a mean over all kinds, because their functions were "
            "inlined. The stimulus is unchanged."
        )
    if tasks and run.board.cores > 1:
        note = "The background was timed on the second core. If yours shares the first, set cores = 1."
        gaps.append(Gap("background work on the interrupt's core", note))
    lacks_errors = package.error_paths is not None and not use.has_errors
    if lacks_errors:
        note = f"{run.handler} passes no error microphone, so adaptation and fault detection did not run."
        gaps.append(Gap("work that needs the error microphone", note))
    if options.input_location is not None or options.sample_count is not None:
        notes.append(f"--input and --samples were not used: the package's stimulus enters at {name}_process.")

    spec = _adapt_package_spec(run, package, call_samples, name, tasks)
    functions = [function for function in options.background if function.name != background]
    driver = LinkedControllerDriver(
        spec, run.machine, descriptor, use.state_addresses[0], call_samples, functions, run.startup_stack_bytes
    )
    verdict = check_machine(spec, run.machine, run.overrides, run.vcd_file, driver)
    if call_samples != run.board.audio.block_samples:
        notes.append(
            f"{run.handler} processes {call_samples} samples per call, and {run.board.name} has blocks of "
            f"{run.board.audio.block_samples}. Deadlines were checked for both. Set audio.block_samples = "
            f"{call_samples} in a copy of the board file, and build for it: the block length changes the latency."
        )
        if not any(reason.startswith("The interrupt takes") for reason in verdict.reasons):
            reasons += _check_shorter_block(
                run, spec, driver, min(call_samples, run.board.audio.block_samples), verdict
            )
    if not (reasons or verdict.reasons):
        reasons += check_package_memory(package, run.board)
    if not lacks_errors:  # the package's clock is for jobs that such a firmware never runs
        reasons += check_package_clock(package, run.board, verdict.clock_mhz, run.reserve)
    if package.limits and not has_package_timing(package, run.board):
        notes.append(
            f"The controller was built for {package.board.name}, whose timing differs. Only the code that "
            f"{run.handler} calls was timed, with no allowance for converter drivers outside it."
        )
    if options.extra_delay_us is None:
        gaps.append(Gap("latency", _describe_design_latency(package, spec)))
    return replace(verdict, reasons=(*verdict.reasons, *reasons), notes=(*notes, *verdict.notes)), gaps


def _drop_inlined_job_kinds(task: Task, machine: Machine) -> Task:
    names = {strip_clone_suffix(symbol.name) for symbol in machine.program.symbols}
    is_recognizable = all(names.issuperset(kind.functions) for kind in task.job_kinds)
    return task if is_recognizable else task.model_copy(update={"job_kinds": ()})


def _resize_block(board: Board, block_samples: int) -> Board:
    reserved_samples = board.audio.reserved_samples * min(1, block_samples / board.audio.block_samples)
    audio = board.audio.model_copy(update={"block_samples": block_samples, "reserved_samples": reserved_samples})
    return board.model_copy(update={"audio": audio})


def _adapt_package_spec(
    run: HandlerRun, package: TimingSpec, call_samples: int, name: str, tasks: tuple[Task, ...]
) -> TimingSpec:
    """Return `package` with the user's board, entry points and delays."""
    # Longer blocks leave a job less time, so the schedule has the longer of the handler's and the board's.
    board_samples = run.board.audio.block_samples
    board = _resize_block(run.board, board_samples if board_samples % call_samples == 0 else call_samples)
    buffers = [
        SampleBuffer(at=run.machine.allocate_memory(2 * count), channels=count) for count in package.firmware.channels
    ]
    acoustics, design_samples = package.acoustics, package.design_latency_samples
    with translate_validation_errors("The options"):
        if arrivals := get_arrivals(run.options):
            kept = acoustics.model_dump(include={"frame_samples", "allow_prediction"}) if acoustics else {}
            acoustics, design_samples = Acoustics.model_validate(kept | arrivals), _get_total_design_samples(package)
        is_latency_known = run.options.extra_delay_us is not None
        spec = TimingSpec(
            board=board,
            sample_rate=package.sample_rate,
            design_latency_samples=design_samples if is_latency_known else None,
            acoustics=acoustics if arrivals or is_latency_known else None,
            reserve=run.reserve,
            firmware=build_interface(
                run,
                inputs=buffers[0],
                outputs=buffers[1],
                filters=package.firmware.filters,
                **{call: f"{name}_{call}" for call in ("background", "set_filter", "status")},
            ),
            stimulus=(Segment(signal="noise", samples=1),),
        )
    # Already validated in the package. The driver locates the tasks' job counts, so there is no `handoffs` symbol.
    inherited = {key: getattr(package, key) for key in ("stimulus", "shorter_filters", "echo", "error_paths")}
    return spec.model_copy(update=inherited | {"tasks": tasks})


def _get_total_design_samples(package: TimingSpec) -> float | None:
    """Return the latency that the filters were designed for, with the part that the measured paths include."""
    if package.design_latency_samples is None:
        return None
    included_us = package.acoustics.included_us if package.acoustics else 0.0
    return package.design_latency_samples + included_us * package.sample_rate / 1e6


def _describe_design_latency(package: TimingSpec, spec: TimingSpec) -> str:
    design_samples = _get_total_design_samples(package)
    board_samples = compute_added_latency_samples(compute_latency(spec.board, spec.sample_rate), 0, None)
    design = "" if design_samples is None else f"The filters were designed for {design_samples:.2f} samples. "
    return (
        f"Latency is not judged, because the ELF does not show its buffering. {design}The board has "
        f"{board_samples:.2f} with blocks of {spec.board.audio.block_samples}. To check it, give any delay beyond "
        "that, or 0, as --extra-delay-us."
    )


def _check_shorter_block(
    run: HandlerRun, spec: TimingSpec, driver: LinkedControllerDriver, block_samples: int, verdict: Verdict
) -> list[str]:
    """Return a reason if any `block_samples` consecutive samples exceed the deadline of a block of that length."""
    board = _resize_block(run.board, block_samples).model_copy(update={"clock_mhz": verdict.clock_mhz})
    allowed_cycles = math.floor(compute_clock(spec, board).deadline_cycles * (1 - spec.reserve))
    starts = np.arange(0, len(driver.sample_cycles), block_samples)
    worst_cycles = int(np.add.reduceat(driver.sample_cycles, starts).max()) + driver.overhead_cycles
    if worst_cycles <= allowed_cycles:
        return []
    return [
        f"A block of {block_samples} takes up to {worst_cycles:,} cycles, and may take {allowed_cycles:,}. "
        f"It needs {math.ceil(verdict.clock_mhz * worst_cycles / max(1, allowed_cycles)):,} MHz."
    ]
