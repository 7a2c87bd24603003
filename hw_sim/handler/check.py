"""Start a user's firmware, find its generated controllers, and choose the check that applies."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from boards import Board
from hw_sim.cores import get_core
from hw_sim.driver import Driver
from hw_sim.errors import SimulationError
from hw_sim.handler.controller import check_with_controller
from hw_sim.handler.descriptor import Descriptor, find_library_names, is_controller, read_descriptors
from hw_sim.handler.interception import HandlerUse, find_state_addresses, probe_handler
from hw_sim.handler.options import Gap, HandlerOptions, HandlerRun, build_interface, get_arrivals
from hw_sim.judge import Overrides, check_machine
from hw_sim.machine import Machine
from hw_sim.spec import (
    MAX_SAMPLE_COUNT,
    Acoustics,
    SampleBuffer,
    Segment,
    TimingSpec,
    translate_validation_errors,
)
from hw_sim.startup import run_startup
from hw_sim.verdict import Verdict

_DEFAULT_SAMPLE_COUNT = 4096


def check_handler(
    elf: bytes,
    board: Board,
    handler: str,
    options: HandlerOptions | None = None,
    clock_mhz: float | None = None,
    vcd_file: Path | None = None,
) -> Verdict:
    """Return the verdict on `elf`, whose function `handler` takes no arguments and runs once per block on `board`.

    A generated controller that the handler calls gets its package's stimulus and job deadlines. If one cannot be
    checked so, the verdict is at best "not checked". `clock_mhz` replaces the board's clock, and the schedule is
    written to `vcd_file`.
    """
    options = options or HandlerOptions()
    _validate_options(options)
    machine = Machine(elf, get_core(board.core).name, board.memory)
    for function_name in (handler, *(function.name for function in options.background)):
        machine.create_context().start_call(function_name)  # raises unless it is a function
    startup = run_startup(machine, options.init)
    overrides = Overrides(None, clock_mhz, options.extra_delay_us or 0.0)
    descriptors = {descriptor.name: descriptor for descriptor in read_descriptors(elf)}
    stack_bytes = max(startup.stack_bytes, _initialize_controllers(machine, handler, descriptors.values()))
    run = HandlerRun(machine, board, handler, options, overrides, vcd_file, stack_bytes)

    gaps = [Gap("a static constructor", failure) for failure in startup.failures]
    checked: tuple[Descriptor, HandlerUse] | None = None
    for name in sorted({*descriptors, *find_library_names(machine.program)}):
        descriptor = descriptors.get(name)
        use = probe_handler(machine, handler, name) if descriptor else None
        if gap := _find_obstacle(run, name, descriptor, use, is_first=checked is None):
            gaps.append(gap)
        elif descriptor and use:
            checked = descriptor, use
    rates = {descriptor.spec.sample_rate for descriptor in descriptors.values() if descriptor.spec}
    if not checked and options.sample_rate is None and len(rates) == 1:
        run = replace(run, options=replace(options, sample_rate=rates.pop()))
    verdict, run_gaps = check_with_controller(run, *checked) if checked else _check_alone(run, gaps)
    return _add_gaps(verdict, [*gaps, *run_gaps, *_list_background_gaps(verdict, options)])


def _validate_options(options: HandlerOptions) -> None:
    if (options.primary_us is None) != (options.secondary_us is None):
        raise SimulationError("Causality needs both arrivals. Give --primary-us and --secondary-us, or neither.")
    if options.sample_count is not None and not 2 <= options.sample_count <= MAX_SAMPLE_COUNT:
        raise SimulationError(f"--samples is {options.sample_count:,}. It must be from 2 to {MAX_SAMPLE_COUNT:,}.")


def _initialize_controllers(machine: Machine, handler: str, descriptors: Collection[Descriptor]) -> int:
    """Initialize each state that `handler` passes to a controller of `descriptors`, and return the stack bytes.

    An uninitialized controller may fault before the handler reaches the next one, so each pass finds at least one more.
    """
    stack_bytes, remaining = 0, list(descriptors)
    for _ in descriptors:
        for descriptor in list(remaining):
            if addresses := find_state_addresses(machine, handler, descriptor.name):
                stack_bytes = max(stack_bytes, _initialize_states(machine, descriptor, addresses))
                remaining.remove(descriptor)
    return stack_bytes


def _initialize_states(machine: Machine, descriptor: Descriptor, addresses: tuple[int, ...]) -> int:
    """Call the controller's init function on each of `addresses`, and return its stack bytes.

    A state that the start-up has initialized is kept, unless it is muted, which would skip the costliest work.
    """
    init = f"{descriptor.name}_init"
    for address in addresses:
        try:
            machine.view_memory(address, descriptor.layout["state_bytes"])
        except SimulationError as error:
            raise SimulationError(
                f"The handler passes {descriptor.name}_process a state at {address:#010x}, where there is no memory. "
                "Name the function that sets that pointer with --init."
            ) from error
    if not machine.program.find_symbol(init):
        raise SimulationError(
            f"The firmware never calls {init}, so the linker discarded it. Call it before the interrupt."
        )
    if any(function.name == init for function in machine.get_profile()):
        addresses = tuple(address for address in addresses if _is_muted(machine, descriptor.name, address))
    return max((machine.call_function(init, address).stack_bytes for address in addresses), default=0)


def _is_muted(machine: Machine, name: str, state_address: int) -> bool:
    return machine.call_function(f"{name}_status", state_address).value != 0


def _find_obstacle(
    run: HandlerRun, name: str, descriptor: Descriptor | None, use: HandlerUse | None, is_first: bool
) -> Gap | None:
    """Return why the library `name` cannot get its package's check, or None if it can."""
    if descriptor is None or descriptor.spec is None or use is None:
        if descriptor is None and not is_controller(run.machine.program, name):
            return Gap(f"filter switching in {name}")  # an exported filter has no background and no package
        cause = (
            "the ELF has no timing specification for it. Generate it again with `edge-anc build`, and do not let the "
            "linker script discard the section .edge_anc"
        )
    elif not any(use.sample_counts):
        cause = f"{run.handler} did not call {name}_process. If it tests a flag first, set that in an --init function"
    elif len(set(use.sample_counts)) > 1:
        cause = f"successive calls of {run.handler} process {use.sample_counts} samples; expected one block length"
    elif len(use.state_addresses) > 1 or not is_first:
        cause = f"{run.handler} runs more than one controller, and hw_sim can apply the stimulus to only one"
    elif _is_muted(run.machine, name, use.state_addresses[0]):
        cause = f"{run.handler} mutes it. If that depends on a flag or a pin, set that in an --init function"
    else:
        return None
    note = f"The worst case and the background of the controller {name} are not checked: {cause}."
    return Gap(f"the worst case and job deadlines of {name}", note, prevents_pass=True)


def _check_alone(run: HandlerRun, library_gaps: list[Gap]) -> tuple[Verdict, list[Gap]]:
    """Check the handler with a generic stimulus at `input_location`."""
    options, gaps = run.options, []
    causes = "".join(f" {gap.note}" for gap in library_gaps if gap.prevents_pass)
    if options.sample_rate is None:
        raise SimulationError(f"--handler needs --sample-rate, unless a generated controller states it.{causes}")
    # Long enough for each periodic function to reach its deadline twice.
    periods = (
        2 * function.period_samples + 2 * run.board.audio.block_samples
        for function in options.background
        if function.period_samples
    )
    sample_count = options.sample_count or min(max([_DEFAULT_SAMPLE_COUNT, *periods]), MAX_SAMPLE_COUNT)
    with translate_validation_errors("The options"):
        arrivals = get_arrivals(options)
        inputs = None if options.input_location is None else SampleBuffer(at=options.input_location)
        spec = TimingSpec(
            board=run.board,
            sample_rate=options.sample_rate,
            acoustics=Acoustics.model_validate(arrivals) if arrivals else None,
            reserve=run.reserve,
            firmware=build_interface(run, samples_per_call=run.board.audio.block_samples, inputs=inputs),
            stimulus=(
                Segment(signal="noise", samples=sample_count // 2),
                Segment(signal="square", samples=sample_count // 2, level_dbfs=0),
            ),
        )
    if not options.background:
        gaps.append(Gap("background work (no --background)"))
    if inputs is None:
        gaps.append(Gap("input-dependent cycles (no --input)"))
    # A library's background function needs its state, which only a descriptor locates.
    skipped = {f"{name}_background" for name in find_library_names(run.machine.program)}
    functions = [function for function in options.background if function.name not in skipped]
    driver = Driver(spec, run.machine, functions, run.startup_stack_bytes)
    try:
        return check_machine(spec, run.machine, run.overrides, run.vcd_file, driver), gaps
    except SimulationError as error:
        if options.init or not causes:
            raise
        raise SimulationError(f"{error} If the controller is not initialized, give --init.{causes}") from error


def _list_background_gaps(verdict: Verdict, options: HandlerOptions) -> list[Gap]:
    """Return a gap for each background function that has no period, or that reached no deadline in the run."""
    gaps, sample_count = [], sum(verdict.segment_samples)
    timed = {task.name: task for task in verdict.tasks}
    for function in (function for function in options.background if function.name in timed):
        if function.period_samples is None or function.period_samples >= sample_count:
            note = None if timed[function.name].jobs else f"{function.name} did not return during the run."
            gaps.append(Gap(f"the deadline of {function.name}", note))
    return gaps


def _add_gaps(verdict: Verdict, gaps: list[Gap]) -> Verdict:
    is_incomplete = any(gap.prevents_pass for gap in gaps)
    return replace(
        verdict,
        verdict="fail" if verdict.reasons else "not checked" if is_incomplete else "pass",
        not_judged=tuple(dict.fromkeys([*(gap.subject for gap in gaps), *verdict.not_judged])),
        notes=(*(gap.note for gap in gaps if gap.note), *verdict.notes),
    )
