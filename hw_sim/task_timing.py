"""The loads and response times of a run's background work."""

import math
from collections.abc import Sequence

from boards import Board
from hw_sim import diagnostics
from hw_sim.schedule import ScheduleResult
from hw_sim.spec import TimingSpec
from hw_sim.verdict import JobKindTiming, TaskTiming

_CLOCK_MARGIN = 1.03  # a slower clock pre-empts a job more often, which adds cache misses


def summarize_tasks(spec: TimingSpec, run: ScheduleResult, board: Board) -> tuple[TaskTiming, ...]:
    """Return the timing of each of `spec.tasks` in `run`, at the clock of `board`."""
    timings = []
    for index, task in enumerate(spec.tasks):
        jobs = [job for job in run.jobs if job.task_index == index]
        response_cycles = [
            job.finished_cycle - run.clock.get_tick_cycle(job.posted_sample // run.block_samples) for job in jobs
        ]
        warm_cycles = [job.own_cycles for job in diagnostics.list_full_cost_jobs(task, jobs)]
        period_cycles = task.period_samples * board.clock_mhz * 1e6 / spec.sample_rate
        load = peak_load = _average_whole_rounds(warm_cycles, task.round_jobs) / period_cycles
        if task.gate:
            steady_jobs = [job for job in jobs if job.posted_sample >= task.gate.settle_samples and not job.is_forced]
            steady_cycles = _average_whole_rounds([job.own_cycles for job in steady_jobs], task.round_jobs)
            load = steady_cycles / period_cycles or peak_load
        kinds = []
        for kind in task.job_kinds:
            cycles = [job.own_cycles for job in jobs if job.kind == kind.name]
            worst_cycles = max(cycles, default=0)
            kinds.append(JobKindTiming(kind.name, len(cycles), worst_cycles, round(worst_cycles / period_cycles, 4)))
        if kinds:
            # A mean would include the cheap jobs of boot and of the muted test, and understate the steady state.
            load = (kinds[0].worst_cycles or max(warm_cycles, default=0)) / period_cycles
        has_reaction_time = task.reaction_samples and not run.missed_counts[index]
        timings.append(
            TaskTiming(
                name=task.name,
                jobs=len(jobs),
                missed=run.missed_counts[index],
                worst_cycles=max((job.cycles for job in jobs), default=0),
                load=round(load, 4),
                worst_response_ms=round(max(response_cycles, default=0) / board.clock_mhz / 1e3, 3),
                deadline_ms=round(1e3 * task.deadline_samples / spec.sample_rate, 3),
                reaction_ms=round(1e3 * task.reaction_samples / spec.sample_rate, 1) if has_reaction_time else None,
                job_kinds=tuple(kinds),
                peak_load=round(peak_load, 4) if task.gate else None,
            )
        )
    return tuple(timings)


def summarize_functions(spec: TimingSpec, run: ScheduleResult, board: Board) -> tuple[TaskTiming, ...]:
    """Return the timing of each of the user's background functions in `run`, at the clock of `board`."""
    run_cycles = run.clock.get_tick_cycle(len(run.interrupt_cycles))
    return tuple(
        TaskTiming(
            name=record.function.name,
            jobs=record.call_count,
            missed=record.missed_count,
            worst_cycles=record.worst_cycles,
            load=round(record.total_cycles / run_cycles, 4),
            worst_response_ms=round((record.worst_response_cycles or record.worst_cycles) / board.clock_mhz / 1e3, 3),
            deadline_ms=round(1e3 * period / spec.sample_rate, 3)
            if (period := record.function.period_samples)
            else None,
            reaction_ms=None,
        )
        for record in run.function_records
    )


def estimate_min_clock_mhz(spec: TimingSpec, run: ScheduleResult, board: Board) -> float:
    """Return the lowest clock at which the interrupt and every job of `run` meet their deadlines on `board`.

    A job's demand is that of response-time analysis: its own cycles, the interrupts before its deadline, and every
    job of higher priority that can overlap it.
    """
    block_samples, usable = run.block_samples, 1 - spec.reserve
    clock_mhz = board.clock_mhz * int(run.interrupt_cycles.max()) / usable / max(1, run.clock.deadline_cycles)
    for job in run.jobs:
        first_period, due_period = job.posted_sample // block_samples, job.due_sample // block_samples
        period_count = max(1, due_period - first_period)
        window = run.interrupt_cycles[first_period : first_period + period_count]
        # At the lowest clock the job runs through the whole window, and evicts the interrupt's cache lines throughout.
        shared = window[: max(1, math.ceil(job.finished_cycle / run.clock.period_cycles) - first_period)]
        interrupt_cycles = window[0] if board.cores > 1 else max(window.mean(), shared.mean()) * period_count
        demand_cycles = float(interrupt_cycles) + job.own_cycles
        demand_cycles += sum(
            other.own_cycles
            for other in run.jobs
            if other.task_index < job.task_index
            and job.posted_sample < other.due_sample
            and other.posted_sample < job.due_sample
        )
        clock_mhz = max(clock_mhz, demand_cycles / usable * spec.sample_rate / (period_count * block_samples) / 1e6)
    clock_mhz = math.ceil(clock_mhz * _CLOCK_MARGIN * 1000) / 1000
    is_proven = not any(run.missed_counts) and run.interrupt_cycles.max() <= run.clock.deadline_cycles * usable
    return min(clock_mhz, board.clock_mhz) if is_proven else clock_mhz


def _average_whole_rounds(job_cycles: Sequence[int], round_jobs: int) -> float:
    """Return the mean of `job_cycles` over whole rounds of `round_jobs`, or 0 if there is none."""
    job_count = len(job_cycles) - len(job_cycles) % round_jobs
    return sum(job_cycles[:job_count]) / max(1, job_count)
