"""The data types of a loaded rig."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import boards
from edge_anc.acoustics.plant import Plant
from edge_anc.acoustics.responses import find_first_arrival
from edge_anc.project import Project
from edge_anc.rig.classifier import Classifier
from edge_anc.rig.user_bank import UserBank

CUT_OFF_DB = -30.0
"""A response whose last tenth holds more of its energy than this had not decayed."""


@dataclass(frozen=True)
class PathReading:
    """What was read for one path, as the summary and the report show it."""

    role: str
    source: str
    """The file's name without its directory, and the variable or channel."""
    sample_rate: float
    samples: int
    first_arrival_us: float
    peak_gain_db: float
    """As stored in the file, before `gain`."""
    tail_db: float
    """The energy in the last tenth of the response, relative to the total."""

    @property
    def cut_off(self) -> bool:
        return self.tail_db > CUT_OFF_DB


@dataclass(frozen=True)
class Arrivals:
    """First arrivals at one error microphone: from the reference, and from its nearest loudspeaker."""

    primary_us: float
    secondary_us: float
    """With the delay of the low-passes under [electronics]."""
    latency_us: float

    @property
    def margin_us(self) -> float:
        return self.primary_us - self.secondary_us - self.latency_us


@dataclass(frozen=True)
class Sizing:
    """The dimensions of a controller on one board."""

    adapt: bool
    tap_count: int
    feedback_tap_count: int | None
    """The length of the feedback model, or None without a feedback path."""
    frame_samples: int
    min_deadline_s: float = 0.0
    """The time that the board needs for the monitor's longest job."""
    is_single_bank: bool = False
    """Whether an adapting controller boots on its tracking bank, and has none for `temperature_swing_c`."""
    why_not_adapting: str | None = None
    """Set if the project omits `adapt` and the controller does not adapt."""
    crossfades: bool = False
    """Whether a controller that does not adapt can crossfade to loaded parameters, instead of pausing."""


@dataclass(frozen=True, eq=False)
class Rig:
    """A project with its board, plants and recordings loaded."""

    project: Project
    board: boards.Board
    plants: tuple[Plant, ...]
    """One for each measurement, at the project's rate, with the latency of this board."""
    readings: tuple[PathReading, ...] = ()
    valid_below_hz: float = math.inf
    recordings: tuple[Path, ...] = ()
    input_hashes: Mapping[str, str] = field(default_factory=dict)
    """SHA-256 of each file that went in, by its name relative to the project file."""
    sizing: Sizing | None = None
    """None until the build has chosen it."""
    user_bank: UserBank | None = None
    classifier: Classifier | None = None
    """None also for a rig that was restored from a package."""

    @property
    def nominal(self) -> Plant:
        return self.plants[0]

    @property
    def sample_rate(self) -> int:
        return self.project.sample_rate

    @property
    def fixed_filter_count(self) -> int:
        """The number of the user's own filters, which have the indices from 1."""
        return len(self.user_bank.taps) if self.user_bank else 0

    @property
    def arrivals(self) -> Arrivals:
        """The first arrivals of the measurement and error microphone with the minimum margin."""
        period_us = 1e6 / self.sample_rate
        return min(
            (
                Arrivals(
                    find_first_arrival(plant.primary[mic]) * period_us,
                    min(map(find_first_arrival, plant.secondary[:, mic])) * period_us + plant.electronics.delay_s * 1e6,
                    plant.latency_samples * period_us,
                )
                for plant in self.plants
                for mic in range(plant.error_mic_count)
            ),
            key=lambda arrivals: arrivals.margin_us,
        )

    @property
    def included_samples(self) -> float:
        """The part of this board's latency that the path files already include."""
        extra_samples = self.project.timing.extra_delay_us * self.sample_rate / 1e6
        return (
            boards.compute_latency(self.board, self.sample_rate).total_samples
            + extra_samples
            - self.nominal.latency_samples
        )

    def without_training(self) -> Rig:
        """Return a copy that requires no training: it has the shipped or the user's selector, or an untrained ARN."""
        settings = self.project.controller.model_copy(update={"filters": None, "training_steps": 0})
        return replace(self, recordings=(), project=self.project.model_copy(update={"controller": settings}))

    def with_sizing(self, sizing: Sizing) -> Rig:
        """Return a copy with `sizing`, in which `controller.adapt` is `sizing.adapt`."""
        settings = self.project.controller.model_copy(update={"adapt": sizing.adapt})
        return replace(self, sizing=sizing, project=self.project.model_copy(update={"controller": settings}))

    def with_board(self, board: boards.Board) -> Rig:
        """Return a copy on `board`, whose latency replaces that of the current board in every plant."""
        change = (
            boards.compute_latency(board, self.sample_rate).total_samples
            - boards.compute_latency(self.board, self.sample_rate).total_samples
        )
        plants = tuple(replace(p, latency_samples=round(p.latency_samples + change, 9)) for p in self.plants)
        return replace(self, board=board, plants=plants, sizing=None)
