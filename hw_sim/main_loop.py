"""A user's own background functions, which share a main loop with the controller's background."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class BackgroundFunction:
    """A function with no arguments. With `period_samples`, it is due once in each period, and must end within it."""

    name: str
    period_samples: int | None = None


@dataclass
class FunctionRecord:
    """The calls of one background function during a run."""

    function: BackgroundFunction
    due_since_cycle: int | None = None  # None unless a call is waiting or running
    call_count: int = 0  # of those that have returned
    missed_count: int = 0
    total_cycles: int = 0  # without those that count in the load of a controller's job
    worst_cycles: int = 0
    worst_response_cycles: int = 0


class MainLoop:
    """Chooses the next call of a cooperative loop: each of `functions` that is due, then the controller's background.

    Without a controller (`has_jobs` false), a function with no period is due after every interrupt. With one, it is due
    only while a job is pending, and is suspended otherwise. So it always starts just before the job could, which is the
    worst phase, and idle time need not be simulated.
    """

    def __init__(self, functions: Sequence[BackgroundFunction], has_jobs: bool) -> None:
        self.records = [FunctionRecord(function) for function in functions]
        self.current: FunctionRecord | None = None  # None for the controller's background
        self._has_jobs, self._next_index = has_jobs, 0
        self._job_runner: FunctionRecord | None = None

    @property
    def has_due_call(self) -> bool:
        """Whether a function needs time even though no job is pending."""
        return any(record.due_since_cycle is not None and not self._follows_jobs(record) for record in self.records)

    @property
    def is_running_jobs(self) -> bool:
        """Whether the current call is the controller's background, or a function known to call it."""
        return self.current is None or self.current is self._job_runner

    def release_calls(self, sample_index: int, sample_count: int, now_cycle: int) -> None:
        """Mark the functions that become due in the `sample_count` samples from `sample_index`, at `now_cycle`."""
        for record in self.records:
            period = record.function.period_samples
            if self._follows_jobs(record) or (period and -sample_index % period >= sample_count):
                continue
            if record.due_since_cycle is None:
                record.due_since_cycle = now_cycle
            elif period:
                record.missed_count += 1

    def choose_call(self, is_job_pending: bool, now_cycle: int) -> None:
        """Set `current` to the next function that is due, or to None if it is the controller's turn."""
        turns: list[FunctionRecord | None] = [*self.records, None]
        for offset in range(len(turns)):
            index = (self._next_index + offset) % len(turns)
            record = turns[index]
            if record and is_job_pending and self._follows_jobs(record):
                record.due_since_cycle = now_cycle
            if record.due_since_cycle is not None if record else is_job_pending and not self._job_runner:
                self.current, self._next_index = record, index + 1
                return

    def record_slice(self, used_cycles: int, call_cycles: int, has_finished_job: bool) -> None:
        """Account `used_cycles` to the current function, whose call has taken `call_cycles` so far."""
        if record := self.current:
            record.total_cycles += used_cycles
            record.worst_cycles = max(record.worst_cycles, call_cycles)
            if has_finished_job and self._follows_jobs(record):
                self._job_runner = record

    def record_return(self, now_cycle: int) -> None:
        """End the current function's call at `now_cycle`."""
        if (record := self.current) and record.due_since_cycle is not None:
            if not self._follows_jobs(record):
                record.worst_response_cycles = max(record.worst_response_cycles, now_cycle - record.due_since_cycle)
            record.call_count += 1
            record.due_since_cycle = None

    def _follows_jobs(self, record: FunctionRecord) -> bool:
        return self._has_jobs and record.function.period_samples is None
