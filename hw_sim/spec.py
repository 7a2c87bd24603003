"""timing.json: everything that hw_sim needs to know about an image, besides its ELF."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, ValidationError, model_validator

from boards import Board
from boards.schema import Table
from boards.validation import format_validation_error
from hw_sim.errors import SimulationError

DEFAULT_RESERVE_FRACTION = 0.1
MAX_SAMPLE_COUNT = 2_000_000
MAX_ELF_BYTES = 1 << 29
MAX_SPEC_BYTES = 1 << 22


class Acoustics(Table):
    """First arrivals at the error microphone with the smallest margin, and the delays outside the board."""

    primary_us: float = Field(ge=0)
    secondary_us: float = Field(ge=0)
    included_us: float = Field(default=0, ge=0)  # the part of secondary_us that is the measuring board's latency
    electronics_us: float = Field(
        default=0, ge=0
    )  # analog filters, which the design models separately from the latency
    frame_samples: float = Field(default=0, ge=0)  # frame buffering inside the controller
    allow_prediction: bool = False


class SampleBuffer(Table):
    """The interrupt's input or output buffer: 16-bit words, `stride_bytes` apart, with interleaved channels."""

    at: int | str  # an address or a symbol
    channels: int = Field(default=1, ge=1, le=64)
    stride_bytes: int = Field(default=2, ge=2, le=4096, multiple_of=2)
    bits: int = Field(default=16, ge=6, le=16)
    unsigned: bool = False


class JobKind(Table):
    """A kind of job that the stimulus must reach. A job is of the last kind whose `functions` it has all called."""

    name: str
    functions: tuple[str, ...] = Field(min_length=1)


class Gate(Table):
    """Describes a task whose jobs skip work on stationary noise."""

    # From the task's job counts to a 32-bit flag. While it is 1, every job does all its work, with the same result.
    flag_offset_bytes: int = Field(ge=12, le=1024, multiple_of=4)
    settle_samples: int = Field(ge=0)  # from boot until its jobs have their steady-state cost


class Task(Table):
    """Background work. A job is posted every period, and its result is dropped if it misses the deadline."""

    name: str = Field(pattern=r"^\w+$")
    period_samples: int = Field(gt=0)
    deadline_samples: int = Field(gt=0)
    reaction_samples: int = Field(default=0, ge=0)  # from a change of noise until the task's result is in effect
    warm_up_samples: int = Field(default=0, ge=0)  # from boot until its jobs reach their full cost
    round_jobs: int = Field(default=1, ge=1)  # the number of jobs after which their costs repeat
    job_kinds: tuple[JobKind, ...] = ()  # the first is the steady state, which gives the task's load
    gate: Gate | None = None  # its flag is set after the first segment, which gives the task's load


class FirmwareInterface(Table):
    """The symbols through which the image is run."""

    interrupt: str
    samples_per_call: int = Field(default=1, ge=1)  # a board with longer blocks calls it several times in a row
    init: str | None = None
    inputs: SampleBuffer | None = None  # the reference first
    outputs: SampleBuffer | None = None
    state: str | None = None  # the first argument of the next three
    background: str | None = None
    set_filter: str | None = None
    status: str | None = None  # it returns 0 unless the drive is muted
    filters: int = Field(default=1, ge=1)
    # An array of pointers, one for each task, to three 32-bit counts of its jobs: posted, finished, missed.
    handoffs: str | None = None
    main_stack_bytes: int = Field(default=0, ge=0)  # the stack in use when these functions are called
    uses_fpu: bool = False  # then an interrupt also stacks the FPU's registers
    movable: bool = False  # its sections are those that boards.place_sections knows, so it can be timed in other memory

    @property
    def channels(self) -> tuple[int, int]:
        """The input and output channel counts."""
        return self.inputs.channels if self.inputs else 1, self.outputs.channels if self.outputs else 1


class Segment(Table):
    """A segment of the stimulus. Error microphones receive a noise floor, plus the output of `error_paths`."""

    signal: Literal["noise", "square"]  # the noise is white
    samples: int = Field(gt=0, le=MAX_SAMPLE_COUNT)
    level_dbfs: float = Field(default=-30, le=0)
    period_samples: float | None = Field(default=None, ge=2)  # of the square wave; None gives random pulse widths
    switch_every_samples: int | None = Field(default=None, gt=0)
    switch_filters: tuple[Annotated[int, Field(ge=0)], ...] = ()  # the indices to request; all filters if empty
    primary_gain: float = Field(default=1, ge=-100, le=100)  # scales error_paths.primary
    until_job: str | None = None  # the segment ends early, at the deadline of a job of this kind
    played_samples: int | None = Field(default=None, gt=0)  # or after this many, as recorded in an earlier run


class ErrorPaths(Table):
    """The paths to the error microphones."""

    primary: tuple[tuple[float, ...], ...]  # [error microphone][tap], from the stimulus
    secondary: tuple[tuple[tuple[float, ...], ...], ...]  # [loudspeaker][error microphone][tap], timed like `echo`


class ShorterFilter(Table):
    """The estimated savings of a smaller tap count, so that a failure can name its remedy."""

    taps: int
    worst_share: float  # the fraction of the interrupt's cycles that would remain
    mean_share: float
    saved_flash_bytes: int
    saved_ram_bytes: int


class Limits(Table):
    """What a run of the package's image found on the package's board."""

    min_clock_mhz: float = Field(ge=0)
    section_bytes: dict[str, Annotated[int, Field(ge=0)]]  # by section name
    stack_bytes: int = Field(ge=0)


class TimingSpec(Table):
    """The schema of timing.json."""

    format: Literal[1] = 1
    board: Board
    sample_rate: int = Field(gt=0, le=10_000_000)
    extra_delay_us: float = Field(default=0, ge=0)
    design_latency_samples: float | None = None
    acoustics: Acoustics | None = None
    reserve: float = Field(
        default=DEFAULT_RESERVE_FRACTION, ge=0, le=0.9
    )  # the end of every period that no work may use
    firmware: FirmwareInterface
    tasks: tuple[Task, ...] = ()
    stimulus: tuple[Segment, ...] = Field(min_length=1, max_length=16)
    shorter_filters: tuple[ShorterFilter, ...] = ()
    # [loudspeaker][tap]: the feedback path from drive to reference; tap 0 is at a delay of one sample.
    echo: tuple[tuple[float, ...], ...] = ()
    error_paths: ErrorPaths | None = None
    # In a package with no image: the section sizes of a link for another core, by the names of boards.SECTION_ROLES.
    section_bytes: dict[str, Annotated[int, Field(ge=0)]] | None = None
    limits: Limits | None = None  # only in the copy inside the library, for --handler

    @model_validator(mode="after")
    def _validate_tasks_and_feedback(self) -> Self:
        if self.tasks and not (self.firmware.background and self.firmware.handoffs):
            raise ValueError("tasks need firmware.background and firmware.handoffs")
        if (self.tasks or self.echo) and self.firmware.samples_per_call > 1:
            raise ValueError("tasks and echo need firmware.samples_per_call to be 1")
        if self.echo and (len(self.echo) != self.firmware.channels[1] or len(set(map(len, self.echo))) > 1):
            raise ValueError("echo needs a row for each output, all of one length")
        return self

    @model_validator(mode="after")
    def _validate_error_paths_and_job_kinds(self) -> Self:
        kind_names = {kind.name for task in self.tasks for kind in task.job_kinds}
        for segment in self.stimulus:
            if segment.until_job not in {None, *kind_names}:
                raise ValueError(f"until_job is {segment.until_job!r}, which is not in any task's job_kinds")
        if paths := self.error_paths:
            mic_count, speaker_count = self.firmware.channels[0] - 1, self.firmware.channels[1]
            if self.firmware.samples_per_call > 1:
                raise ValueError("error_paths needs firmware.samples_per_call to be 1")
            if len(paths.primary) != mic_count or not all(paths.primary):
                raise ValueError(f"error_paths.primary needs {mic_count} non-empty row(s)")
            tap_counts = {len(path) for row in paths.secondary for path in row}
            if list(map(len, paths.secondary)) != [mic_count] * speaker_count or len(tap_counts) != 1:
                raise ValueError(f"error_paths.secondary needs {speaker_count} x {mic_count} rows, all of one length")
        return self

    def to_json(self) -> str:
        """Return the text of timing.json."""
        return self.model_dump_json(indent=1, exclude_none=True) + "\n"


def read_spec(file: Path) -> TimingSpec:
    """Read and validate the timing.json at `file`, or raise SimulationError."""
    content = read_file(file, MAX_SPEC_BYTES).removeprefix(b"\xef\xbb\xbf")
    with translate_validation_errors(str(file)):
        return TimingSpec.model_validate_json(content)


@contextmanager
def translate_validation_errors(source: str) -> Iterator[None]:
    """Convert a TimingSpec's ValidationError in the block to a SimulationError that names `source`."""
    try:
        yield
    except ValidationError as error:
        if any(detail["loc"] == ("format",) for detail in error.errors()):
            raise SimulationError(f"{source} is not in format 1. Build it again, or upgrade edge-anc.") from error
        raise SimulationError(format_validation_error(source, TimingSpec, error)) from error


def read_file(file: Path, max_bytes: int) -> bytes:
    """Return the content of `file`. Raise SimulationError if it is unreadable or larger than `max_bytes`."""
    try:
        if not file.is_file():
            raise SimulationError(f"{file} {'is not a file' if file.exists() else 'does not exist'}.")
        if (size_bytes := file.stat().st_size) > max_bytes:
            raise SimulationError(f"{file} has {size_bytes:,} bytes. The limit is {max_bytes:,}.")
        return file.read_bytes()
    except OSError as error:
        raise SimulationError(f"{file} cannot be read: {error.strerror}.") from error
