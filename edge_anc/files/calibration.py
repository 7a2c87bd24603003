"""Calibration data for a model: NumPy arrays of its inputs, or recordings cut into its frames."""

import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
import soundfile
import soxr
from numpy.typing import NDArray

from edge_anc.arrays import Floats
from edge_anc.errors import InputError
from edge_anc.files.audio import open_audio
from edge_anc.files.recordings import find_recordings, read_duration_s, read_recording

ARRAY_SUFFIXES = (".npy", ".npz")
MAX_ARRAY_BYTES = 1 << 30
_MAX_RECORDINGS = 128
_MAX_DURATION_S = 600
_MAX_FRAMES = 16_384
_MAX_SAMPLES = 1 << 22
_MIN_CLIPS = 10
_STEP_COUNT_RANGE = (32, 512)


def read_calibration_arrays(file: Path) -> NDArray[Any] | dict[str, NDArray[Any]]:
    """Return the array in the .npy `file`, or the arrays by name in the .npz `file`. Pickled objects are rejected."""
    try:
        size_bytes = file.stat().st_size
        if zipfile.is_zipfile(file):
            with zipfile.ZipFile(file) as archive:
                size_bytes = sum(member.file_size for member in archive.infolist())
        if size_bytes > MAX_ARRAY_BYTES:
            raise InputError(
                f"{file} holds {size_bytes:,} bytes; the limit is {MAX_ARRAY_BYTES:,}. Use fewer examples."
            )
        with file.open("rb") as stream:
            loaded = np.load(stream, allow_pickle=False)
            return loaded if isinstance(loaded, np.ndarray) else dict(loaded)
    except InputError:
        raise
    except (
        EOFError,
        MemoryError,
        NotImplementedError,
        SyntaxError,
        TokenError,
        ValueError,
        zipfile.BadZipFile,
        zlib.error,
    ):
        raise InputError(
            f"{file} is not a NumPy file of numeric arrays, or is truncated. Write it with numpy.save or numpy.savez."
        ) from None


def read_calibration_frames(
    paths: Sequence[Path], channel_count: int, frame_samples: int, has_state: bool, sample_rate: int | None
) -> Floats:
    """Return frames of the recordings in `paths`: [example, channel, sample], or [sequence, step, ...] if `has_state`.

    A sequence is about a second of consecutive frames. The recordings are resampled to `sample_rate` Hz; without it,
    they must share one rate. Of long ones, the clips with the extreme samples and evenly spaced others are used.
    """
    files = find_recordings(paths)
    files = tuple(files[index] for index in _spread_indices(len(files), _MAX_RECORDINGS))
    rate = sample_rate or _read_common_rate(files)
    step_count = 1
    if has_state:
        frame_count = max(int(read_duration_s(file) * rate) for file in files) // frame_samples
        step_count = int(np.clip(min(rate // frame_samples, frame_count // _MIN_CLIPS), *_STEP_COUNT_RANGE))
        step_count = max(min(step_count, frame_count), 1)
    clip_samples = step_count * frame_samples
    clip_budget = max(min(_MAX_FRAMES * frame_samples, _MAX_SAMPLES) // clip_samples, _MIN_CLIPS)
    selected = []
    for file in files:
        samples = _read_channels(file, channel_count, rate)
        clips = samples[: len(samples) // clip_samples * clip_samples].reshape(-1, clip_samples * channel_count)
        if len(clips):
            extremes = [clips.min(axis=1).argmin(), clips.max(axis=1).argmax()]
            selected.append(clips[np.union1d(_spread_indices(len(clips), -(-clip_budget // len(files))), extremes)])
    if not selected:
        raise InputError(
            f"{paths[0]} is shorter than the model's input of {frame_samples:,} samples. Give longer recordings."
        )
    frames = np.concatenate(selected).reshape(-1, step_count, frame_samples, channel_count).swapaxes(2, 3)
    return frames if has_state else frames[:, 0]


def _read_channels(file: Path, channel_count: int, sample_rate: int) -> Floats:
    """Return [sample, channel]. A model of one channel takes the first active one of any recording."""
    if channel_count == 1:
        return read_recording(file, sample_rate, _MAX_DURATION_S)[:, None]
    with open_audio(file) as audio:
        if audio.channels != channel_count:
            raise InputError(
                f"{file} has {audio.channels} channel(s), and the model's input has {channel_count} rows. "
                "If those are not audio channels, calibrate with a .npy file of example inputs."
            )
        try:
            samples = audio.read(_MAX_DURATION_S * audio.samplerate, "float32")
        except soundfile.LibsndfileError as error:
            raise InputError(f"{file} is truncated or damaged: {error.error_string}") from None
        return np.asarray(soxr.resample(samples, audio.samplerate, sample_rate))


def _spread_indices(count: int, max_count: int) -> NDArray[np.int64]:
    return np.linspace(0, count, min(count, max_count), endpoint=False).astype(np.int64)


def _read_common_rate(files: Sequence[Path]) -> int:
    rates: dict[int, Path] = {}
    for file in files:
        with open_audio(file) as audio:
            rates.setdefault(audio.samplerate, file)
    if len(rates) > 1:
        found = " and ".join(f"{rate:,} Hz ({file})" for rate, file in list(rates.items())[:2])
        raise InputError(f"The recordings have the sample rates {found}. Give the model's rate with --sample-rate.")
    return next(iter(rates))
