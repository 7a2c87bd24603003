"""The parameters that determine a controller's C."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from firmware_gen.controller.adaptation.spec import AdaptationSpec
from firmware_gen.controller.plugin import BackgroundTask, Plugin
from firmware_gen.controller.protection.spec import ProtectionSpec
from firmware_gen.errors import GenerateError

SAMPLE_RATES_HZ = (4000, 48000)
MAX_CHANNELS = 4
MIN_ETA2 = 1e-4
DC_CORNER_HZ = 2.0
_MAX_CORNER_HZ = 100


def compute_dc_block_step(sample_rate: int, corner_hz: float) -> int:
    """Return 1 - p in Q32, where p is the pole of a DC blocker with its corner at `corner_hz`."""
    return round(-math.expm1(-2 * math.pi * corner_hz / sample_rate) * 2**32)


def compute_dc_block_pole(sample_rate: int, corner_hz: float = DC_CORNER_HZ) -> float:
    """Return the quantised pole p of the reference's DC blocker, (1 - z^-1) / (1 - p z^-1), at `corner_hz`."""
    return 1 - compute_dc_block_step(sample_rate, corner_hz) / 2**32


@dataclass(frozen=True, eq=False)
class ControllerSpec:
    """A validated controller. `name` prefixes its C identifiers, and `sample_rate` is in Hz."""

    name: str
    sample_rate: int
    bank: NDArray[np.float64]
    """[filter][loudspeaker][tap]. Filter 0 runs from boot."""
    error_mic_count: int = 1
    feedback: NDArray[np.float64] | None = None
    """[loudspeaker][tap], from the drive to the reference, with the latency. Tap 0 comes too early to be used."""
    eta2: float | None = None
    dc_block_hz: float = DC_CORNER_HZ
    selector: Plugin | None = None
    corrector: Plugin | None = None
    protection: ProtectionSpec | None = None
    """If None, the error microphones are not analysed, and only the output ceiling runs."""
    adaptation: AdaptationSpec | None = None
    fixed_filter_count: int = 0
    """Adaptation never changes filters 1 to this index."""
    crossfades: bool = True
    """If False, the drive pauses while loaded parameters take over. That saves each FIR's second slot."""

    def __post_init__(self) -> None:
        if message := next(self._find_errors(), None):
            raise GenerateError(message)

    def _find_errors(self) -> Iterator[str]:
        min_rate_hz, max_rate_hz = SAMPLE_RATES_HZ
        if not min_rate_hz <= self.sample_rate <= max_rate_hz:
            yield f"sample_rate is {self.sample_rate} Hz; expected {min_rate_hz} to {max_rate_hz} Hz."
        if self.bank.ndim != 3:
            yield f"bank has shape {self.bank.shape}; expected [filter][loudspeaker][tap]."
        for count, channel_kind in ((self.speaker_count, "loudspeakers"), (self.error_mic_count, "error microphones")):
            if not 1 <= count <= MAX_CHANNELS:
                yield f"The controller has {count} {channel_kind}; expected 1 to {MAX_CHANNELS}."
        if self.feedback is not None and (
            self.feedback.shape[:-1] != (self.speaker_count,) or self.feedback.shape[-1] < 2
        ):
            yield (
                f"feedback has shape {self.feedback.shape}; "
                f"expected {self.speaker_count} row(s), one for each loudspeaker, of 2 taps or more."
            )
        if self.eta2 is not None and not self.eta2 >= MIN_ETA2:
            yield f"eta2 is {self.eta2}; expected at least {MIN_ETA2}."
        if not 0 < self.dc_block_hz <= _MAX_CORNER_HZ:
            yield f"dc_block_hz is {self.dc_block_hz} Hz; expected a value in (0, {_MAX_CORNER_HZ}] Hz."
        if self.corrector and self.speaker_count > 1:
            yield f"The corrector drives one loudspeaker, and this rig has {self.speaker_count}. Choose another kind."
        if self.protection and (mic_count := len(self.protection.disturbance_gain)) != self.error_mic_count:
            yield f"protection.disturbance_gain has {mic_count} error microphones; expected {self.error_mic_count}."
        if self.protection and (row_count := len(self.protection.residual_limit)) != 1 + self.fixed_filter_count:
            yield f"protection.residual_limit has {row_count} rows; expected {1 + self.fixed_filter_count}."
        if self.adaptation and not self.protection:
            yield "adaptation is set and protection is None; adaptation requires protection."
        if self.adaptation and not self.crossfades:
            yield "adaptation is set and crossfades is False; adaptation requires crossfades."

    @property
    def speaker_count(self) -> int:
        """The number of loudspeakers."""
        return int(self.bank.shape[1])

    @property
    def background_tasks(self) -> tuple[BackgroundTask, ...]:
        """All tasks, in order of decreasing priority."""
        plugins = {"corrector": self.corrector, "selector": self.selector}
        tasks = [
            replace(task, mailbox=f"{member}.{task.mailbox}")
            for member, plugin in plugins.items()
            for task in (plugin.background_tasks if plugin else ())
        ]
        if self.protection:
            tasks.append(self.protection.timing.make_task(adapts=self.adaptation is not None))
        return tuple(tasks)
