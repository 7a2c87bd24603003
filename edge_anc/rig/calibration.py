"""The noise that calibrates and checks a user's classifier: clips as the reference microphone would deliver them."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from edge_anc.acoustics import noise
from edge_anc.acoustics.metrics import scale_to_level
from edge_anc.arrays import Floats
from edge_anc.errors import InputError
from edge_anc.files.recordings import read_duration_s, stream_clips

CLIP_COUNT = 64
_LEVEL_MARGIN_DB = 6.0
_MIN_FREQUENCY_HZ = 40.0


def make_calibration_clips(
    recordings: Sequence[Path], sample_rate: int, sample_count: int, level_dbfs: tuple[float, float]
) -> list[NDArray[np.int16]]:
    """Return up to CLIP_COUNT clips of `sample_count` samples, from `recordings` or else of generated noise.

    Their levels are random, from a margin below the range `level_dbfs` to a margin above it.
    """
    rng = np.random.default_rng(0)
    if recordings:
        clips = list(_cut_clips(recordings, sample_rate, sample_count, rng))
        if not clips:
            raise InputError(f"{recordings[0]} is silent, so it cannot calibrate the classifier. Record it again.")
    else:
        clips = [_generate_clip(index, sample_rate, sample_count, rng) for index in range(CLIP_COUNT)]
    levels_dbfs = rng.uniform(level_dbfs[0] - _LEVEL_MARGIN_DB, level_dbfs[1] + _LEVEL_MARGIN_DB, len(clips))
    scaled = (scale_to_level(clip, level) for clip, level in zip(clips, levels_dbfs, strict=True))
    return [np.rint(32768 * clip).clip(-32768, 32767).astype(np.int16) for clip in scaled]


def _cut_clips(recordings: Sequence[Path], sample_rate: int, sample_count: int, rng: Generator) -> Iterator[Floats]:
    """Yield clips from random positions in evenly spread `recordings`. A short file is repeated."""
    for index in range(CLIP_COUNT):
        file = recordings[index * len(recordings) // CLIP_COUNT]
        start_s = rng.random() * max(0.0, read_duration_s(file) - sample_count / sample_rate)
        clip = next(stream_clips(file, sample_rate, sample_count, start_s), np.zeros(1))
        if np.ptp(clip):
            yield np.resize(clip - clip.mean(), sample_count)


def _generate_clip(index: int, sample_rate: int, sample_count: int, rng: Generator) -> Floats:
    """Return a kind of noise that depends on `index`. The classes are unknown, so the bands cover all frequencies."""
    size = max(sample_count, sample_rate), sample_rate
    low_hz, high_hz = np.sort(rng.uniform(np.sqrt(_MIN_FREQUENCY_HZ), np.sqrt(0.48 * sample_rate), 2)) ** 2
    match index % 8:
        case 0:
            clip = noise.generate_broadband(rng, *size)
        case 1:
            clip = noise.generate_tones(rng, *size, [low_hz, high_hz][: rng.integers(1, 3)])
        case 2:
            clip = noise.generate_fan(rng, *size, rng.uniform(50, 600))
        case 3 | 4 | 5:
            clip = noise.generate_band(rng, *size, low_hz, low_hz * rng.uniform(1.2, 2))
        case _:
            clip = noise.generate_band(rng, *size, low_hz, high_hz + _MIN_FREQUENCY_HZ)
    return noise.mix_noises([clip, rng.standard_normal(len(clip))], [0, rng.uniform(-60, -15)])[:sample_count]
