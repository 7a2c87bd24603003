"""The excitation signal: one period repeated at a low level and then at a high level.

Whole periods divide exactly in the frequency domain. Their variance gives the noise, their time shift the clock drift,
and the difference between the levels the loudspeaker's saturation.
"""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

import numpy as np
from scipy import fft

from edge_anc.acoustics.metrics import power_to_db, scale_to_level
from edge_anc.arrays import Floats
from edge_anc.errors import InputError, check_range
from edge_anc.files.audio import open_audio
from edge_anc.measurement.tagged import ExcitationTag, Shape, prepare_wav_path, read_tag, write_tagged

LOW_LEVEL_DB = -10.0
"""The first level, relative to the second."""
LEVELS_DBFS = (-60.0, -6.0)
MAX_SAMPLES = 2**22
_MIN_PERIOD_SAMPLES = 1024


@dataclass(frozen=True, eq=False)
class Excitation:
    """In periods: one fade-in, `period_count` at the low level, one ramp, as many at the high level, one fade-out."""

    file: Path
    sample_rate: int
    samples: Floats
    period_samples: int
    period_count: int

    @property
    def measured(self) -> slice:
        """The samples that a capture must hold."""
        return slice(self.period_samples, len(self.samples) - self.period_samples)

    def split_periods(self, audio: Floats, start: int = 0) -> Floats:
        """Return [...][level][period][sample] from `audio` [...][sample], where the excitation begins at `start`."""
        span = audio[..., start + self.measured.start : start + self.measured.stop]
        periods = span.reshape(*audio.shape[:-1], -1, self.period_samples)
        return np.stack([periods[..., : self.period_count, :], periods[..., -self.period_count :, :]], axis=-3)


def make_period(shape: str, sample_rate: int, period_s: float, lowest_hz: float) -> Floats:
    """Return [sample]: one period of `shape` ("sweep" or "noise"), pink above `lowest_hz`, with unit RMS.

    Its length, `period_s` at `sample_rate` Hz, is rounded up to a power of two. That is no whole number of mains
    cycles, so hum averages out.
    """
    if shape not in get_args(Shape):
        raise InputError(f"--shape is {shape!r}. Choose sweep or noise.")
    check_range("--period-s", period_s, 0.05, 4)
    check_range("--lowest-hz", lowest_hz, 5, 500)
    size = max(_MIN_PERIOD_SAMPLES, 1 << math.ceil(math.log2(period_s * sample_rate)))
    relative = fft.rfftfreq(size, 1 / sample_rate) / lowest_hz
    power = relative**2 / (1 + relative**2) ** 1.5
    if shape == "sweep":
        # A group delay that grows with the energy gives a constant envelope (Mueller and Massarani, JAES 2001).
        phase_cycles = -np.cumsum(np.cumsum(power) / power.sum())
    else:
        phase_cycles = np.random.default_rng(0).random(len(power))
    phase_cycles -= np.linspace(0, phase_cycles[-1] % 0.5, len(phase_cycles))  # The bin at Nyquist must be real.
    return scale_to_level(fft.irfft(np.sqrt(power) * np.exp(2j * np.pi * phase_cycles)), 0)


def write_excitation(
    out: Path,
    *,
    shape: str = "sweep",
    sample_rate: int = 48_000,
    level_dbfs: float = -20.0,
    period_s: float = 1.0,
    periods: int = 4,
    lowest_hz: float = 20.0,
) -> dict[str, Any]:
    """Write the excitation to the mono WAV file `out`, and return a summary.

    `level_dbfs` is the RMS of the high level, and `periods` the period count at each level. A path may last half a
    period. The other parameters are those of `make_period`.
    """
    check_range("--sample-rate", sample_rate, 4_000, 192_000)
    check_range("--level-dbfs", level_dbfs, *LEVELS_DBFS)
    check_range("--periods", periods, 2, 256)
    period = scale_to_level(make_period(shape, sample_rate, period_s, lowest_hz), level_dbfs)
    size, count = len(period), 2 * periods + 3
    if size * count > MAX_SAMPLES:
        raise InputError(
            f"The excitation would have {size * count:,} samples, and the limit is {MAX_SAMPLES:,}. "
            "Lower --periods, --period-s or --sample-rate."
        )
    peak_dbfs = float(power_to_db(np.max(period**2)))
    if peak_dbfs > -1:
        max_level_dbfs = math.floor(level_dbfs - peak_dbfs - 1)
        raise InputError(
            f"At {level_dbfs:g} dBFS this {shape} would clip. Set --level-dbfs to {max_level_dbfs} or less."
        )
    prepare_wav_path(out)
    # Each change of level leaves an eighth of a period for propagation, and five eighths for the rig to settle.
    ramp_positions = np.add.outer([0, periods + 1, count - 1], [1 / 8, 3 / 8]).ravel()
    low_gain = 10 ** (LOW_LEVEL_DB / 20)
    envelope = np.interp(np.arange(size * count) / size, ramp_positions, [0, low_gain, low_gain, 1, 1, 0])
    tag = ExcitationTag(period_samples=size, periods=periods)
    write_tagged(out, envelope * np.tile(period, count), sample_rate, tag, "PCM_24")
    return {
        "file": str(out),
        "shape": shape,
        "sample_rate": sample_rate,
        "duration_s": size * count / sample_rate,
        "longest_path_s": size / 2 / sample_rate,
        "levels_dbfs": [level_dbfs + LOW_LEVEL_DB, level_dbfs],
        "peak_dbfs": peak_dbfs,
    }


def read_excitation(file: Path) -> Excitation:
    """Read `file`, which must be an unedited result of `write_excitation`."""
    tag = read_tag(file)
    with open_audio(file) as audio:
        if (
            not isinstance(tag, ExcitationTag)
            or (audio.channels, audio.frames) != (1, tag.period_samples * (2 * tag.periods + 3))
            or audio.frames > MAX_SAMPLES
        ):
            raise InputError(
                f"{file} was edited, or not written by `edge-anc measure excitation`. Give --excitation that file. "
                f'Name any other excitation as a channel: --speaker "{file}:drive".'
            )
        return Excitation(file, audio.samplerate, audio.read(), tag.period_samples, tag.periods)
