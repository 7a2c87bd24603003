"""The result of a check. Field names are the JSON keys that docs/reference/timing.md describes."""

from dataclasses import dataclass
from typing import Literal

from boards import Assumption
from hw_sim.causality import CausalityBudget

type Track = Literal["ADC", "interrupt", "background"]


@dataclass(frozen=True)
class MemoryUse:
    """The use of one region. `holds` lists its roles."""

    name: str
    kind: str
    holds: tuple[str, ...]
    used_bytes: int
    size_bytes: int


@dataclass(frozen=True)
class JobKindTiming:
    """The jobs of one kind, without the work of tasks of higher priority. `jobs` is a count."""

    name: str
    jobs: int
    worst_cycles: int
    load: float  # if every job were the costliest of this kind


@dataclass(frozen=True)
class TaskTiming:
    """The measured timing of one background task. `jobs` and `missed` are counts."""

    name: str
    jobs: int
    missed: int
    worst_cycles: int  # all background work from a job's posting to its end
    load: float  # as a fraction of one core
    worst_response_ms: float
    deadline_ms: float | None  # None for a user's function with no period
    reaction_ms: float | None  # from a change of noise until its result is in effect, if no job is missed
    job_kinds: tuple[JobKindTiming, ...] = ()
    peak_load: float | None = None  # of a gated task that skips no work; `load` is then its steady state


@dataclass(frozen=True)
class Span:
    """An interval in which one track is active."""

    track: Track
    start_us: float
    end_us: float


@dataclass(frozen=True)
class Timeline:
    """Plot data: a few periods around the worst interrupt, and the whole run in equal steps."""

    period_us: float
    spans: tuple[Span, ...]  # the timer ticks, and the DAC is latched, at each multiple of the period
    step_ms: float
    worst_cycles: tuple[int, ...]
    interrupt_load: tuple[float, ...]
    background_load: tuple[float, ...]


@dataclass(frozen=True)
class FunctionLoad:
    """One function's own cycles, averaged over the stimulus."""

    name: str
    cycles_per_sample: float


@dataclass(frozen=True, kw_only=True)
class _BaseVerdict:
    """The part of a verdict that needs no timing model."""

    verdict: Literal["pass", "fail", "not checked"]
    not_judged: tuple[str, ...] = ()  # short names of what the verdict does not cover, for its first line
    reasons: tuple[str, ...]  # each failure, with its remedy
    notes: tuple[str, ...]  # what was accepted, or not checked
    fitting_taps: int | None  # after a resource violation: the estimated maximum tap count that would fit

    board: str
    core: str
    cores: int
    clock_mhz: float
    sample_rate: int
    block_samples: int

    causality_margin_us: float | None
    budget: CausalityBudget | None
    latency_samples: float
    design_latency_samples: float | None

    flash_bytes: int
    ram_bytes: int  # with the stack
    memory: tuple[MemoryUse, ...]
    assumptions: tuple[Assumption, ...]

    tasks: tuple[TaskTiming, ...] = ()
    profile: tuple[FunctionLoad, ...] = ()

    @property
    def passed(self) -> bool:
        return self.verdict == "pass"

    @property
    def failed(self) -> bool:
        return self.verdict == "fail"


@dataclass(frozen=True, kw_only=True)
class Verdict(_BaseVerdict):
    """The verdict on an image that was run, with the measurements behind it."""

    # Cycles are for one interrupt, with its entry and exit. The mean and the loads leave out overload and switching.
    deadline_cycles: int
    reserve: float
    worst_cycles: int
    mean_cycles: float
    interrupt_load: float
    background_load: float
    stack_bytes: int
    timeline: Timeline
    min_clock_mhz: float = 0.0  # for the interrupt's and the controller's deadlines; estimated from above
    segment_samples: tuple[int, ...] = ()  # the length that each segment of the stimulus had


@dataclass(frozen=True, kw_only=True)
class UntimedVerdict(_BaseVerdict):
    """The verdict for a core that has no timing model: "fail" or "not checked". It has the JSON keys of Verdict."""

    deadline_cycles: None = None
    reserve: None = None
    worst_cycles: None = None
    mean_cycles: None = None
    interrupt_load: None = None
    background_load: None = None
    stack_bytes: None = None
    timeline: None = None
    min_clock_mhz: None = None
    segment_samples: None = None


type AnyVerdict = Verdict | UntimedVerdict
