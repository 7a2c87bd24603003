"""The interface of a component with background jobs: the selector or the corrector."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from firmware_gen.sources import Sources

C_DIRECTORY = Path(__file__).with_name("c")


@dataclass(frozen=True)
class TaskGate:
    """Describes a task whose jobs skip work on stationary noise. The fields are those of hw_sim.spec.Gate."""

    flag_offset_bytes: int
    settle_samples: int


@dataclass(frozen=True)
class BackgroundTask:
    """A job that is posted every `period_samples`, or more seldom, and must be done `deadline_samples` later."""

    name: str
    period_samples: int
    deadline_samples: int
    mailbox: str = "mailbox"
    """The C member path of its anc_mailbox_t: within the plug-in's state, or within anc_t in a ControllerSpec."""
    reaction_samples: int = 0
    """The longest time from a change in the noise until the task's response takes effect."""
    warm_up_samples: int = 0
    """The time from reset, on stationary noise, until its jobs reach their maximum cost."""
    cycle_job_count: int = 1
    """The period of the jobs' costs, in jobs."""
    gate: TaskGate | None = None


class Plugin(Protocol):
    """Sources under the stock prefix `anc`, which the controller renames with its own."""

    @property
    def model(self) -> bytes | None:
        """The .tflite file that is compiled into the firmware, if there is one."""

    def generate_sources(self) -> Sources:
        """Return the plug-in's C files."""

    def compute_parameters(self) -> dict[str, NDArray[np.int64]]:
        """Return the plug-in's members of anc_parameters_t."""

    @property
    def background_tasks(self) -> Sequence[BackgroundTask]:
        """The plug-in's tasks, in order of decreasing priority."""
