"""The schema of a board file. docs/reference/boards.md describes each key."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated, ClassVar, Literal, Self, get_args

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from boards.core_names import resolve_core_name
from boards.cores import CORES

ANY_CASE = BeforeValidator(lambda word: word.strip().lower() if isinstance(word, str) else word)
CLOCK_RANGE_MHZ = (0.001, 10_000)

# The movable parts of an image, in order of priority for the fastest memory.
Role = Literal["stack", "state", "fast_code", "fast_data", "tables", "code"]
ROLES: tuple[Role, ...] = get_args(Role)


@dataclass(frozen=True)
class Assumption:
    """A board parameter that no manufacturer's document supports. `figure` is its key."""

    figure: str
    value: str
    reason: str


class Table(BaseModel):
    """Base of the file schemas: immutable, with no unknown keys and no infinite or NaN values."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class SourcedTable(Table):
    """A table whose parameters come from `source`, except those that `assumed` lists with a reason."""

    non_parameter_keys: ClassVar[frozenset[str]] = frozenset()
    source: str = ""
    assumed: dict[str, str] = {}

    @classmethod
    def get_parameter_names(cls) -> list[str]:
        """Return the keys that need a source or an entry in `assumed`."""
        return [name for name in cls.model_fields if name not in {"source", "assumed", *cls.non_parameter_keys}]

    @model_validator(mode="after")
    def _validate_assumed_keys(self) -> Self:
        for name in self.assumed:
            if name not in self.get_parameter_names():
                raise ValueError(
                    f"assumed lists {name!r}, but the table's parameters are {', '.join(self.get_parameter_names())}"
                )
        return self

    def list_assumptions(self, prefix: str = "") -> list[Assumption]:
        """Return the parameters in `assumed` and, if `source` is empty, all that differ from their default.

        `prefix` is prepended to each key.
        """
        values = self.model_dump(exclude_defaults=True)
        unsourced = (
            {} if self.source else {name: "no source given" for name in self.get_parameter_names() if name in values}
        )
        return [
            Assumption(prefix + name, str(values.get(name, getattr(self, name))), reason)
            for name, reason in (unsourced | self.assumed).items()
        ]


class Cache(Table):
    """The geometry of a set-associative cache. Its line size is the region's."""

    size_bytes: int = Field(gt=0, le=1 << 20)
    ways: int = Field(gt=0, le=256)


class Region(SourcedTable):
    """One memory. A read that misses its caches fetches `line_bytes` and waits `wait_states` cycles."""

    non_parameter_keys = frozenset({"name", "kind"})
    name: str = Field(pattern=r"^[a-z][a-z0-9_]*$", max_length=32)
    kind: Annotated[Literal["flash", "ram", "peripheral"], ANY_CASE]
    origin: int = Field(ge=0, lt=1 << 32, multiple_of=4096)
    size_bytes: int = Field(gt=0, le=1 << 28, multiple_of=8)
    wait_states: int = Field(default=0, ge=0, le=10_000)
    line_bytes: Literal[4, 8, 16, 32, 64] = 4
    prefetch: bool = False
    code_cache: Cache | None = None
    data_cache: Cache | None = None
    unified_cache: Cache | None = None

    @property
    def end(self) -> int:
        return self.origin + self.size_bytes

    @model_validator(mode="after")
    def _validate_layout(self) -> Self:
        if self.end > 1 << 32:
            raise ValueError(f"{self.name} ends at {self.end:#x}, beyond the 32-bit address space")
        if self.unified_cache and (self.code_cache or self.data_cache):
            raise ValueError("give either unified_cache, or code_cache and data_cache")
        for cache in (self.code_cache, self.data_cache, self.unified_cache):
            if cache and cache.size_bytes % (cache.ways * self.line_bytes):
                raise ValueError(
                    f"a cache of {cache.size_bytes} bytes does not divide into {cache.ways} ways"
                    f" of {self.line_bytes}-byte lines"
                )
        return self


class Converter(SourcedTable):
    """An ADC or a DAC."""

    bits: int = Field(ge=6, le=32)
    # ENOB: the width of an ideal converter whose quantization noise equals this one's noise and distortion.
    effective_bits: float | None = Field(default=None, ge=4)
    channels: int = Field(ge=1, le=64)
    delay_us: float = Field(default=0, ge=0, le=100_000)
    delay_samples: float = Field(default=0, ge=0, le=10_000)
    # Time per channel, subtracted from the sample period: a conversion, or a serial transfer before the latch.
    transfer_us: float = Field(default=0, ge=0, le=1000)

    @model_validator(mode="after")
    def _validate_effective_bits(self) -> Self:
        if self.effective_bits and self.effective_bits > self.bits:
            raise ValueError(f"effective_bits is {self.effective_bits:g}; expected at most bits, which is {self.bits}")
        return self


class Audio(SourcedTable):
    """The buffering between the converters and the interrupt."""

    block_samples: int = Field(default=1, ge=1, le=1024)
    # If negative, the converters' filters are that much faster than their delay_samples.
    fifo_samples: float = Field(default=0, ge=-10_000, le=10_000)
    # The part of a block's period in which the interrupt cannot run, because the driver collects its output early.
    reserved_samples: float = Field(default=0, ge=0)
    dac_holds: bool = True

    @model_validator(mode="after")
    def _validate_reserved_samples(self) -> Self:
        if self.reserved_samples >= self.block_samples:
            raise ValueError(
                f"reserved_samples is {self.reserved_samples:g}; expected less than block_samples, "
                f"which is {self.block_samples}"
            )
        return self


RegionNames = Annotated[tuple[str, ...], Field(min_length=1, max_length=4)]


class Placement(Table):
    """For each part of an image, the regions that may hold it, fastest first."""

    stack: RegionNames
    state: RegionNames
    fast_code: RegionNames
    fast_data: RegionNames
    tables: RegionNames
    code: RegionNames


class Board(SourcedTable):
    """A validated board file."""

    non_parameter_keys = frozenset(
        {"format", "name", "description", "core", "port", "sdk", "memory", "placement", "adc", "dac", "audio"}
    )
    format: Literal[1] = 1
    name: str = Field(min_length=1, max_length=100)
    description: str = ""
    core: Annotated[str, AfterValidator(resolve_core_name)]
    cores: Literal[1, 2] = 1
    clock_mhz: float = Field(ge=CLOCK_RANGE_MHZ[0], le=CLOCK_RANGE_MHZ[1])
    crystal_mhz: float | None = Field(default=None, gt=0, le=1000)
    port: Annotated[Literal["stm32f407", "stm32g474"] | None, ANY_CASE] = None
    sdk: Annotated[Literal["pico-sdk", "teensy-audio", "libdaisy"] | None, ANY_CASE] = None
    memory: tuple[Region, ...] = Field(min_length=2, max_length=16)
    placement: Placement
    adc: Converter
    dac: Converter
    audio: Audio = Audio()

    @property
    def is_core_modelled(self) -> bool:
        """Whether hw_sim has a timing model of the core. Without one, no image is delivered or timed."""
        return self.core in CORES

    @property
    def flash(self) -> Region:
        """The memory that the image is stored in and boots from."""
        return next(region for region in self.memory if region.kind == "flash")

    def get_region(self, name: str) -> Region:
        """Return the memory region called `name`."""
        return next(region for region in self.memory if region.name == name)

    def get_role_regions(self, role: Role) -> tuple[Region, ...]:
        """Return the regions that may hold `role`, fastest first."""
        return tuple(self.get_region(name) for name in getattr(self.placement, role))

    def get_capacity_bytes(self, kind: Literal["flash", "ram"]) -> int:
        """Return the total size in bytes of the regions of this `kind`."""
        return sum(region.size_bytes for region in self.memory if region.kind == kind)

    @model_validator(mode="after")
    def _validate_delay(self) -> Self:
        if self.audio.fifo_samples < -(filter_samples := self.adc.delay_samples + self.dac.delay_samples):
            raise ValueError(
                f"audio.fifo_samples is {self.audio.fifo_samples:g}; expected at least {0 - filter_samples:g}, "
                "which cancels adc.delay_samples and dac.delay_samples"
            )
        return self

    @model_validator(mode="after")
    def _validate_memory_map(self) -> Self:
        names = [region.name for region in self.memory]
        if len(set(names)) < len(names):
            raise ValueError(f"memory names must differ, but they are {', '.join(names)}")
        if (flash_count := sum(region.kind == "flash" for region in self.memory)) != 1:
            raise ValueError(f'exactly one memory must have kind = "flash", not {flash_count}')
        for low, high in pairwise(sorted(self.memory, key=lambda region: region.origin)):
            if low.end > high.origin:
                raise ValueError(
                    f"{low.name} ends at {low.end:#x}, inside {high.name}, which starts at {high.origin:#x}"
                )
        for role in ROLES:
            kinds = {"ram"} if role in ("stack", "state") else {"ram", "flash"}
            allowed = [region.name for region in self.memory if region.kind in kinds]
            for name in getattr(self.placement, role):
                if name not in allowed:
                    raise ValueError(f"placement.{role} names {name!r}. Choose from {', '.join(allowed)}")
        return self
