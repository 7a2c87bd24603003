"""The constants and sources of anc_spectrogram.c, for the log-mel settings of a user's classifier."""

import math

import numpy as np
from numpy.typing import NDArray

from firmware_gen.controller.constants import round_to_int64
from firmware_gen.selector.front_end import C_DIRECTORY
from firmware_gen.selector.input_settings import InputSettings, list_prime_factors
from firmware_gen.sources import Sources, read_sources, render_template

# The formats of anc_spectrogram.c.
_SAMPLE_BITS, _WINDOW_BITS = 15, 28
_WEIGHT_BITS, _SUM_SHIFT, _MAGNITUDE_SHIFT = 20, 25, 24
# Slaney's scale has 15 linear mels below 1 kHz, and then 27 mels for each factor of 6.4.
_SLANEY_CORNER_HZ, _SLANEY_CORNER_MEL, _SLANEY_MELS_PER_NEPER = 1000, 15, 27 / math.log(6.4)
_HTK_CORNER_HZ = 700


def convert_to_level(value: float | NDArray[np.float64]) -> NDArray[np.int64]:
    """Return 256 log2 of `value`, rounded."""
    return round_to_int64(256 * np.log2(value))


def list_spectrogram_macros(settings: InputSettings) -> dict[str, int]:
    """Return the ANC_INPUT_ macros that anc_spectrogram.c reads, without that prefix."""
    return {
        "FFT": settings.n_fft,
        "POINTS": settings.point_count,
        "MAX_RADIX": max(list_prime_factors(settings.n_fft)),
        "WINDOW": settings.window_samples,
        "HOP": settings.hop_samples,
        "POWER": settings.power,
        "FLOOR_LEVEL": int(convert_to_level(settings.floor)),
        "HAS_OFFSET": int(settings.offset > 0),
        "OFFSET_LEVEL": int(convert_to_level(settings.offset or 1.0)),
    }


def generate_spectrogram_sources(settings: InputSettings, sample_rate: int, mel_count: int) -> Sources:
    """Return anc_spectrogram.* for `settings`, with `mel_count` bands at `sample_rate` Hz."""
    corners_hz = _compute_corners_hz(settings, mel_count, settings.f_max or sample_rate / 2)
    frequencies_hz = np.fft.rfftfreq(settings.n_fft, 1 / sample_rate)
    corner_bins = np.searchsorted(frequencies_hz, corners_hz)
    segments = np.searchsorted(corner_bins, np.arange(len(frequencies_hz)), "right").clip(1, mel_count + 1) - 1
    rising_weights = ((frequencies_hz - corners_hz[segments]) / np.diff(corners_hz)[segments]).clip(0, 1)

    # The C computes twice each bin.
    amplitude_unit = settings.scale / 2 ** (_SAMPLE_BITS + _WINDOW_BITS + 1)
    unit = amplitude_unit**2 if settings.power == 2 else amplitude_unit / 2**_MAGNITUDE_SHIFT
    heights = 2 / (corners_hz[2:] - corners_hz[:-2]) if settings.norm == "slaney" else np.ones(mel_count)

    radices = list_prime_factors(settings.point_count)
    bin_indices = np.arange(settings.point_count).reshape(radices).T.ravel()
    twiddles = np.exp(-2j * np.pi * np.arange(settings.n_fft) / settings.n_fft)
    constant = {"hann": 0.5, "hamming": 0.54}[settings.window]
    phases = 2 * np.pi * np.arange(settings.window_samples) / settings.window_samples
    tables = render_template(
        C_DIRECTORY / "anc_spectrogram_tables.h.j2",
        window=round_to_int64(2**_WINDOW_BITS * (constant - (1 - constant) * np.cos(phases))),
        twiddles=round_to_int64(2**30 * twiddles.view(np.float64)),
        radices=radices,
        bin_indices=np.append(bin_indices, 0),
        corner_bins=corner_bins,
        rising_weights=round_to_int64(2**_WEIGHT_BITS * rising_weights),
        band_levels=convert_to_level(heights * unit * 2 ** (_SUM_SHIFT - _WEIGHT_BITS)),
    )
    return read_sources(C_DIRECTORY, "anc_spectrogram.h", "anc_spectrogram.c") | {"anc_spectrogram_tables.h": tables}


def _compute_corners_hz(settings: InputSettings, mel_count: int, max_hz: float) -> NDArray[np.float64]:
    """Return the `mel_count` + 2 corner frequencies of the triangles, evenly spaced in mels up to `max_hz`."""
    limits_hz = np.array([settings.f_min, max_hz])
    if settings.mel_scale == "htk":
        return np.asarray(
            np.geomspace(limits_hz[0] + _HTK_CORNER_HZ, max_hz + _HTK_CORNER_HZ, mel_count + 2) - _HTK_CORNER_HZ
        )
    ratios = limits_hz / _SLANEY_CORNER_HZ
    limits = _SLANEY_CORNER_MEL * np.minimum(ratios, 1) + _SLANEY_MELS_PER_NEPER * np.log(np.maximum(ratios, 1))
    mels = np.linspace(limits[0], limits[1], mel_count + 2)
    logarithmic = np.exp((mels - _SLANEY_CORNER_MEL) / _SLANEY_MELS_PER_NEPER)
    return _SLANEY_CORNER_HZ * np.where(mels < _SLANEY_CORNER_MEL, mels / _SLANEY_CORNER_MEL, logarithmic)
