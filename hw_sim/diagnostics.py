"""The checks behind a verdict. Each failure is a message that names its remedy."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from boards import Board, RegionUse
from hw_sim.background import Job
from hw_sim.causality import SOUND_CM_PER_US, CausalityBudget, is_compact_plant
from hw_sim.schedule import ScheduleResult
from hw_sim.spec import ShorterFilter, Task, TimingSpec

# On a duct that reaches -24 dB, 0.13 sample costs 3.9 dB. The error grows with its square, so this costs 0.15 dB.
LATENCY_TOLERANCE_SAMPLES = 0.02


@dataclass(frozen=True)
class ResourceViolation:
    """A missed deadline or a memory overflow."""

    message: str  # without its full stop
    fitting_taps: int | None = None  # the estimated maximum tap count that would fit

    @property
    def reason(self) -> str:
        return f"{self.message}, or about {self.fitting_taps:,} taps." if self.fitting_taps else f"{self.message}."


def describe_causality_violation(budget: CausalityBudget) -> str:
    """Return the message for a `budget` with a negative margin."""
    late_us = math.ceil(-budget.margin_us)
    violation = f"The anti-noise reaches the error microphone {late_us:,} us after the noise."
    if not is_compact_plant(budget.primary_us):
        return (
            f"{violation} Remove {late_us:,} us of delay, "
            f"or move the reference microphone {math.ceil(late_us * SOUND_CM_PER_US):,} cm towards the source."
        )
    electronics_us = sum(delay.us for delay in budget.delays if delay.item != "secondary path")
    return (
        f"{violation} The primary path is {budget.primary_us * SOUND_CM_PER_US:.0f} cm long, as in an earphone, so "
        f"remove {late_us:,} us of delay (the electronics take {electronics_us:,.0f} us; a higher sample_rate "
        "shortens that), or set allow_prediction to accept less reduction."
    )


def check_latency(spec: TimingSpec, latency_samples: float) -> Iterator[str]:
    """Yield a message if `latency_samples` differs from `spec.design_latency_samples` by more than the tolerance."""
    designed_samples = spec.design_latency_samples
    if designed_samples is not None and abs(latency_samples - designed_samples) > LATENCY_TOLERANCE_SAMPLES:
        difference_us = (latency_samples - designed_samples) * 1e6 / spec.sample_rate
        yield (
            f"The latency is {latency_samples:.2f} samples, and the filters were designed for {designed_samples:.2f}: "
            f"{abs(difference_us):,.1f} us {'too much' if difference_us > 0 else 'too little'}. "
            "Build again for this board and delay."
        )


def check_interrupt_deadline(spec: TimingSpec, board: Board, run: ScheduleResult) -> Iterator[ResourceViolation]:
    """Yield a violation if the longest interrupt in `run` exceeds its deadline on `board`, less `spec.reserve`."""
    worst_cycles, deadline_cycles = int(run.interrupt_cycles.max()), run.clock.deadline_cycles
    allowed_cycles = math.floor(deadline_cycles * (1 - spec.reserve))
    if deadline_cycles == 0:
        yield ResourceViolation(
            "The converters take the whole period, and leave no time to compute. Lower the sample rate"
        )
    elif worst_cycles > allowed_cycles:
        required_mhz = math.ceil(board.clock_mhz * worst_cycles / (1 - spec.reserve) / deadline_cycles)
        yield ResourceViolation(
            f"The interrupt takes up to {worst_cycles:,} cycles, and may take {allowed_cycles:,}: "
            f"{deadline_cycles:,} less a reserve of {spec.reserve:.0%}. It needs {required_mhz:,} MHz",
            _find_fitting_taps(spec, lambda shorter: shorter.worst_share * worst_cycles <= allowed_cycles),
        )


def list_full_cost_jobs(task: Task, jobs: Sequence[Job]) -> list[Job]:
    """Return those of `jobs`, all of `task`, that were posted after its warm-up and skipped no work."""
    return [job for job in jobs if job.posted_sample >= task.warm_up_samples and (job.is_forced or not task.gate)]


def check_task_deadlines(spec: TimingSpec, board: Board, run: ScheduleResult) -> Iterator[ResourceViolation]:
    """Yield a violation for each of `spec.tasks` whose deadline on `board` is missed or not proven in `run`."""
    block_samples = board.audio.block_samples
    for index, (task, missed_count) in enumerate(zip(spec.tasks, run.missed_counts, strict=True)):
        jobs = [job for job in run.jobs if job.task_index == index]
        late_jobs = [job for job in jobs if job.late]
        if any(job.due_sample // block_samples == job.posted_sample // block_samples for job in jobs):
            yield ResourceViolation(
                f"The {task.name} has {task.deadline_samples} samples for a job, less than the board's block of "
                f"{block_samples}. Use smaller blocks"
            )
        elif (warm_count := len(list_full_cost_jobs(task, jobs))) < task.round_jobs:
            yield ResourceViolation(
                f"The {task.name} ran {warm_count} jobs after warm-up; proving its deadline takes "
                f"{task.round_jobs}. Lengthen the stimulus"
            )
        elif late_jobs:
            yield _describe_late_jobs(spec, board, run, late_jobs)
        elif missed_count:
            yield ResourceViolation(
                f"The {task.name} dropped {missed_count:,} jobs before their stated deadline. Build again"
            )


def check_function_deadlines(run: ScheduleResult) -> Iterator[ResourceViolation]:
    """Yield a violation for each background function with a period that was still running at its end, in `run`."""
    for record in run.function_records:
        if record.missed_count:
            yield ResourceViolation(
                f"{record.function.name} missed {record.missed_count:,} of its deadlines: it takes up to "
                f"{record.worst_cycles:,} cycles, and must run every {record.function.period_samples:,} samples, "
                "between the other background calls. It needs a faster clock or a longer period"
            )


def check_job_coverage(spec: TimingSpec, run: ScheduleResult) -> Iterator[str]:
    """Yield a message for each of `spec.tasks` with a job kind that `run` did not reach."""
    for index, task in enumerate(spec.tasks):
        reached = {job.kind for job in run.jobs if job.task_index == index}
        if missing := [kind.name for kind in task.job_kinds if kind.name not in reached]:
            yield (
                f"The stimulus did not reach these jobs of the {task.name}, so their deadline and stack depth are "
                f"not checked: {', '.join(missing)}."
            )


def _describe_late_jobs(
    spec: TimingSpec, board: Board, run: ScheduleResult, late_jobs: Sequence[Job]
) -> ResourceViolation:
    task, block_samples = spec.tasks[late_jobs[0].task_index], board.audio.block_samples
    # A job is posted and collected inside interrupts, so only the whole periods between them count.
    windows = [
        run.interrupt_cycles[job.posted_sample // block_samples : job.due_sample // block_samples] for job in late_jobs
    ]

    def compute_required_mhz(interrupt_fraction: float = 1.0, core_count: int = board.cores) -> float:
        cycles_per_period = max(
            (job.cycles + interrupt_fraction * int(window[: 1 if core_count > 1 else None].sum())) / len(window)
            for job, window in zip(late_jobs, windows, strict=True)
        )
        return cycles_per_period / (1 - spec.reserve) * spec.sample_rate / block_samples / 1e6

    second_core_suffices = board.cores == 1 and compute_required_mhz(core_count=2) <= board.clock_mhz
    return ResourceViolation(
        f"The {task.name} missed {len(late_jobs):,} of its deadlines: "
        f"up to {max(job.cycles for job in late_jobs):,} cycles of "
        f"background work are due in {1e3 * task.deadline_samples / spec.sample_rate:,.1f} ms. "
        f"It needs about {max(math.ceil(compute_required_mhz()), int(board.clock_mhz) + 1):,} MHz"
        f"{', or a second core' if second_core_suffices else ''}",
        _find_fitting_taps(spec, lambda shorter: compute_required_mhz(shorter.mean_share) <= board.clock_mhz),
    )


def check_memory(spec: TimingSpec, uses: Sequence[RegionUse]) -> Iterator[ResourceViolation]:
    """Yield a violation for each region in `uses` that overflows. `spec` supplies the shorter-filter estimates."""
    return (_describe_overflow(spec, use) for use in uses if use.shortfall_bytes)


def _describe_overflow(spec: TimingSpec, use: RegionUse) -> ResourceViolation:
    is_flash = use.region.kind == "flash"

    def covers_shortfall(shorter: ShorterFilter) -> bool:
        return (shorter.saved_flash_bytes if is_flash else shorter.saved_ram_bytes) >= use.shortfall_bytes

    return ResourceViolation(
        f"{'Flash' if is_flash else 'RAM'} is {use.shortfall_bytes:,} bytes short: {use.region.name} has "
        f"{use.region.size_bytes:,} and must hold {use.used_bytes:,}. It needs a larger memory",
        _find_fitting_taps(spec, covers_shortfall),
    )


def _find_fitting_taps(spec: TimingSpec, is_sufficient: Callable[[ShorterFilter], bool]) -> int | None:
    return max((shorter.taps for shorter in spec.shorter_filters if is_sufficient(shorter)), default=None)
