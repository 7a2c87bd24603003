"""The inputs of a handler's check, and what a check leaves out."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from boards import Board
from hw_sim.judge import Overrides
from hw_sim.machine import Machine
from hw_sim.main_loop import BackgroundFunction
from hw_sim.reserve import choose_reserve
from hw_sim.spec import (
    FirmwareInterface,
)

_MAIN_STACK_BYTES = 256  # an allowance for main, which is not run


@dataclass(frozen=True, kw_only=True)
class HandlerOptions:
    """What the ELF does not say about a handler."""

    sample_rate: int | None = None  # in Hz; required unless a generated controller states it
    init: tuple[str, ...] = ()  # called after the static constructors
    background: tuple[BackgroundFunction, ...] = ()
    # Without a generated controller: the int16 input, which receives noise and then full-scale square waves.
    input_location: int | str | None = None
    sample_count: int | None = None
    # Acoustic first arrivals, without the board's latency.
    primary_us: float | None = None
    secondary_us: float | None = None
    extra_delay_us: float | None = None  # the firmware's delay beyond the board's; None if it is unknown
    reserve: float | None = None  # None for that of the core


@dataclass(frozen=True)
class Gap:
    """Something that the verdict does not cover."""

    subject: str  # for the first line
    note: str | None = None
    prevents_pass: bool = False


@dataclass(frozen=True)
class HandlerRun:
    """The parameters of one check."""

    machine: Machine
    board: Board
    handler: str
    options: HandlerOptions
    overrides: Overrides
    vcd_file: Path | None
    startup_stack_bytes: int

    @property
    def reserve(self) -> float:
        requested = self.options.reserve
        return choose_reserve(self.board.core, self.machine.program) if requested is None else requested


def get_arrivals(options: HandlerOptions) -> dict[str, float]:
    """Return the first arrivals in `options` as fields of Acoustics; empty if they were not given."""
    if options.primary_us is None or options.secondary_us is None:
        return {}
    return {"primary_us": options.primary_us, "secondary_us": options.secondary_us}


def build_interface(run: HandlerRun, **fields: Any) -> FirmwareInterface:
    """Return the interface of the handler of `run`, with the further `fields`."""
    uses_fpu = run.machine.core.architecture == "Arm"
    return FirmwareInterface(interrupt=run.handler, uses_fpu=uses_fpu, main_stack_bytes=_MAIN_STACK_BYTES, **fields)
