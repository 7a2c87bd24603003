"""The co-processor model: calls the firmware's background function while a job is pending.

A job that is unfinished at its deadline is marked late, and completed without advancing simulated time. So the
firmware's control flow is the same at any clock frequency, and the cost of every job is measured.
"""

from collections import Counter
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hw_sim.driver import Driver
from hw_sim.elf import strip_clone_suffix
from hw_sim.errors import SimulationError
from hw_sim.machine import Machine
from hw_sim.main_loop import MainLoop
from hw_sim.spec import TimingSpec

_POSTED, _FINISHED, _MISSED = range(3)
_SLICE_CYCLES = 5000  # polling interval for the end of a job that may be nested in another
_MAX_JOB_CYCLES = 1_000_000_000


@dataclass
class Job:
    """One posted job of the task `spec.tasks[task_index]`."""

    task_index: int
    posted_sample: int
    due_sample: int
    cycles: int = 0  # all background work while it was pending
    own_cycles: int = 0  # the part during which no job of higher priority was pending
    finished_cycle: int = 0
    late: bool = False
    is_forced: bool = False  # the flag of its task's gate was set
    kind: str | None = None  # the name of one of its task's job_kinds


class BackgroundRunner:
    """Runs the controller's background function, and the driver's other background functions, in one context."""

    def __init__(self, spec: TimingSpec, machine: Machine, driver: Driver) -> None:
        self.jobs: list[Job] = []
        self.main_loop = MainLoop(driver.background_functions, has_jobs=bool(spec.tasks))
        self._tasks, self._function = spec.tasks, spec.firmware.background or ""
        self._machine, self._context, self._state_address = machine, machine.create_context(), driver.state_address
        self._call_counts_at_post: dict[int, Counter[str]] = {}
        self.last_due_samples: dict[str, int] = {}  # for each job kind, of its latest finished job
        mailboxes = driver.get_mailbox_addresses()
        self._counters = [machine.view_memory(address, 12).data.cast("I") for address in mailboxes]
        self._gate_flags: dict[int, NDArray[np.uint32]] = {
            index: machine.view_memory(mailboxes[index] + task.gate.flag_offset_bytes, 4).view(np.uint32)
            for index, task in enumerate(spec.tasks)
            if task.gate
        }
        self._pending: dict[int, Job] = {}
        self._tasks_in_call: set[int] = set()  # the tasks that have been pending during this call
        self.stack_bytes = 0
        self._task_stack_bytes = [0] * len(spec.tasks)

    @property
    def busy(self) -> bool:
        if self._pending or (not self._context.finished and self.main_loop.current is None):
            return True
        return bool(self.main_loop.records) and self.main_loop.has_due_call

    @property
    def nesting_bytes(self) -> int:
        """Stack allowance for jobs of higher priority, which may nest on top of the deepest call."""
        return sum(self._task_stack_bytes[:-1])

    @property
    def missed_counts(self) -> tuple[int, ...]:
        """For each task: its late jobs, plus any that the firmware dropped before their stated deadline."""
        return tuple(
            counters[_MISSED] + sum(job.late for job in self.jobs if job.task_index == task_index)
            for task_index, counters in enumerate(self._counters)
        )

    def force_gated_tasks(self) -> None:
        """Set the flag of each gated task, so that its later jobs do all their work."""
        for flag in self._gate_flags.values():
            flag[0] = 1

    def collect_posted_jobs(self, sample_index: int) -> None:
        """Record the jobs that the interrupt for `sample_index` has posted."""
        for task_index, counters in enumerate(self._counters):
            if task_index not in self._pending and counters[_POSTED] != counters[_FINISHED]:
                self._pending[task_index] = Job(
                    task_index, sample_index, sample_index + self._tasks[task_index].deadline_samples
                )
                self._pending[task_index].is_forced = bool(self._gate_flags.get(task_index, [0])[0])
                if self._tasks[task_index].job_kinds:
                    self._call_counts_at_post[task_index] = self._count_calls()

    def finish_overdue_jobs(self, sample_index: int, now_cycle: int) -> None:
        """Mark the jobs due by `sample_index` as late, and complete them at time `now_cycle`."""
        for job in [job for job in self._pending.values() if job.due_sample <= sample_index]:
            job.late = True
            while job.task_index in self._pending:
                self._run_slice(now_cycle, _SLICE_CYCLES)
                if job.cycles > _MAX_JOB_CYCLES:
                    name = self._tasks[job.task_index].name
                    current = self.main_loop.current
                    cause = f" {current.function.name} has not returned to let it run." if current else ""
                    raise SimulationError(
                        f"A job of the {name} has not finished after {_MAX_JOB_CYCLES:,} cycles.{cause}"
                    )

    def run_jobs(self, now_cycle: int, budget_cycles: int) -> int:
        """Run pending jobs from time `now_cycle` for about `budget_cycles` at most, and return the cycles used."""
        used_cycles = 0
        while used_cycles < budget_cycles and self.busy:
            remaining_cycles = budget_cycles - used_cycles
            must_poll = len(self._pending) > 1 or (self._pending and self.main_loop.records)
            used_cycles += self._run_slice(
                now_cycle + used_cycles, min(remaining_cycles, _SLICE_CYCLES) if must_poll else remaining_cycles
            )
        return used_cycles

    def _count_calls(self) -> Counter[str]:
        counts: Counter[str] = Counter()
        for function in self._machine.get_profile():
            counts[strip_clone_suffix(function.name)] += function.calls
        return counts

    def _classify_job(self, job: Job) -> None:
        if kinds := self._tasks[job.task_index].job_kinds:
            called = self._count_calls() - self._call_counts_at_post[job.task_index]
            job.kind = next((kind.name for kind in reversed(kinds) if called.keys() >= set(kind.functions)), None)
            if job.kind:
                self.last_due_samples[job.kind] = job.due_sample

    def _start_call(self, now_cycle: int) -> None:
        self.main_loop.choose_call(bool(self._pending), now_cycle)
        if record := self.main_loop.current:
            self._context.start_call(record.function.name, limit_instructions=2 * _MAX_JOB_CYCLES)
        else:
            self._context.start_call(self._function, self._state_address, limit_instructions=2 * _MAX_JOB_CYCLES)
        self._tasks_in_call.clear()

    def _run_slice(self, now_cycle: int, cycles: int) -> int:
        loop, finished_count = self.main_loop, len(self.jobs)
        if self._context.finished:
            self._start_call(now_cycle)
        self._tasks_in_call.update(self._pending)
        used_cycles = self._context.run_cycles(cycles)
        job_cycles = used_cycles if self._pending and loop.is_running_jobs else 0
        if job_cycles:
            self._pending[min(self._pending)].own_cycles += job_cycles
        for task_index, job in list(self._pending.items()):
            job.cycles += used_cycles
            if self._counters[task_index][_POSTED] == self._counters[task_index][_FINISHED]:
                job.finished_cycle = now_cycle + used_cycles
                self._classify_job(job)
                self.jobs.append(self._pending.pop(task_index))
        if loop.current:
            loop.record_slice(used_cycles - job_cycles, self._context.result.cycles, len(self.jobs) > finished_count)
            if self._context.finished:
                loop.record_return(now_cycle + used_cycles)
        if self._context.finished or not self._pending:
            depth_bytes = self._context.result.stack_bytes
            self.stack_bytes = max(self.stack_bytes, depth_bytes)
            if len(self._tasks_in_call) == 1 and loop.is_running_jobs:
                (task_index,) = self._tasks_in_call
                self._task_stack_bytes[task_index] = max(self._task_stack_bytes[task_index], depth_bytes)
        return used_cycles
