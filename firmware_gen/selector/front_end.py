"""The log-mel front end: its sizes at each rate, its C, and that C run on the host.

Frames and mel bands are fixed in seconds and hertz, so one network serves every sample rate.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from firmware_gen.dsp import compute_bit_reversal, compute_twiddles, generate_fft
from firmware_gen.errors import GenerateError
from firmware_gen.sources import Sources, read_sources, render_template
from firmware_gen.toolchain import allocate_state, load_host_library

C_DIRECTORY = Path(__file__).with_name("c")
MEL_COUNT = 64
FRAME_COUNT = 32
HOP_S = 0.032
BLOCK_FRAMES = 8
"""The frames between two decisions of the selector."""
MEL_CORNERS_HZ = np.geomspace(700 + 20, 700 + 8000, MEL_COUNT + 2) - 700  # the HTK scale, from 20 to 8000 Hz
STEP_DB = 10 * math.log10(2) / 16
SILENCE_DBFS = -63  # 3 dB over one step of a 12-bit converter
RATE_RANGE_HZ = (4000, 48000)
_MAX_FFT_SIZE = 2048  # for RAM; it shortens the window above 32 kHz
_BANDS_PER_NEPER = 48


@dataclass(frozen=True)
class FrontEnd:
    """The sizes and sources of the log-mel front end at `sample_rate` Hz."""

    sample_rate: int

    def __post_init__(self) -> None:
        min_rate_hz, max_rate_hz = RATE_RANGE_HZ
        if not min_rate_hz <= self.sample_rate <= max_rate_hz:
            raise GenerateError(
                f"sample_rate is {self.sample_rate} Hz; the selector supports {min_rate_hz} to {max_rate_hz} Hz."
            )

    @property
    def hop_samples(self) -> int:
        """Samples between the starts of two frames."""
        return round(HOP_S * self.sample_rate)

    @property
    def window_samples(self) -> int:
        """Samples in the Hann window."""
        return min(2 * self.hop_samples, _MAX_FFT_SIZE)

    @property
    def fft_size(self) -> int:
        """The length of the real transform: the window, rounded up to a power of two."""
        return 1 << (self.window_samples - 1).bit_length()

    @property
    def clip_samples(self) -> int:
        """The number of samples that one patch spans."""
        return self.window_samples + (FRAME_COUNT - 1) * self.hop_samples

    @property
    def band_count(self) -> int:
        """The number of bands in the power spectrum."""
        return len(self._band_bins) - 1

    @cached_property
    def _band_bins(self) -> NDArray[np.int64]:
        bins = [0]
        while bins[-1] < self.fft_size // 2:
            bins.append(min(bins[-1] + max(1, bins[-1] // _BANDS_PER_NEPER), self.fft_size // 2))
        return np.array(bins)

    @property
    def band_edges_hz(self) -> NDArray[np.float64]:
        """The bands of the spectrum that a choice is checked against: single bins at first, then about 2% wide."""
        return np.asarray(np.maximum(self._band_bins - 0.5, 0) * (self.sample_rate / self.fft_size))

    def generate_sources(self, *, has_patch: bool = True) -> Sources:
        """Return anc_logmel.h and every file that it needs. Without `has_patch`, it computes only the spectrum."""
        window = np.sin(np.pi * np.arange(self.window_samples) / self.window_samples) ** 2
        weights = np.rint(128 * _compute_mel_weights(self.band_edges_hz)).astype(np.int64)
        rows = [np.trim_zeros(row) for row in weights]
        bin_indices = compute_bit_reversal(self.fft_size // 2)
        values = {
            "front_end": self,
            "has_patch": has_patch,
            "mels": MEL_COUNT,
            "frames": FRAME_COUNT,
            "silence_dbfs": SILENCE_DBFS,
            "silence": round(2**30 * 10 ** (SILENCE_DBFS / 10) * np.sum(window**2)),
            "window": _to_q15(window),
            "twiddles": compute_twiddles(self.fft_size),
            "bin_indices": np.append(bin_indices, bin_indices[0]),
            "band_ends": self._band_bins[1:],
            "mel_firsts": np.argmax(weights > 0, axis=1),
            "mel_counts": [len(row) for row in rows],
            "mel_weights": np.concatenate(rows),
        }
        generated = {
            name: render_template(C_DIRECTORY / f"{name}.j2", **values)
            for name in ("anc_logmel_config.h", "anc_logmel_tables.h")
        }
        # The FFT takes this prefix because users copy the front end as anc_logmel*.[ch] and edge_anc_dsp.h.
        return read_sources(C_DIRECTORY, "anc_logmel.h", "anc_logmel.c") | generated | generate_fft("anc_logmel_fft")


@dataclass(frozen=True)
class Analysis:
    """The front end's output for one clip."""

    features: NDArray[np.int8]
    """[mel band][frame]"""
    spectrum: NDArray[np.float64]
    """The power in each of the front end's bands, in arbitrary units."""
    active_frame_count: int


class HostFrontEnd:
    """The device's front end, compiled for the host."""

    def __init__(self, front_end: FrontEnd) -> None:
        self.front_end = front_end
        sources = front_end.generate_sources() | read_sources(C_DIRECTORY, "host_logmel.c")
        self._library = load_host_library(sources, state=("anc_logmel.h", "anc_logmel_t"))
        self._state = allocate_state(self._library)

    def analyze_clip(self, clip: NDArray[np.int16]) -> Analysis:
        """Return the patch and power spectrum of `clip`, which is `front_end.clip_samples` int16 samples."""
        if clip.dtype != np.int16 or clip.shape != (self.front_end.clip_samples,):
            raise GenerateError(
                f"clip is {clip.dtype} of shape {clip.shape}; expected {self.front_end.clip_samples} int16 samples."
            )
        features, spectrum = np.empty((MEL_COUNT, FRAME_COUNT), np.int8), np.zeros(self.front_end.band_count)
        clip = np.ascontiguousarray(clip)
        active_frame_count = self._library.host_analyze_clip(
            self._state.ctypes, clip.ctypes, features.ctypes, spectrum.ctypes
        )
        return Analysis(features, spectrum, active_frame_count)


def _to_q15(values: NDArray[np.float64]) -> NDArray[np.int64]:
    return np.rint(32767 * values).astype(np.int64)


def _compute_mel_weights(band_edges_hz: NDArray[np.float64]) -> NDArray[np.float64]:
    """[mel band][band]: the mean of each mel triangle over each band."""
    inside_hz = band_edges_hz[:-1, None] + np.diff(band_edges_hz)[:, None] * (np.arange(16) + 0.5) / 16
    return np.array([np.interp(inside_hz, MEL_CORNERS_HZ[m : m + 3], [0, 1, 0]).mean(axis=1) for m in range(MEL_COUNT)])
