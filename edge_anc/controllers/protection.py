"""Plans the frames in which the firmware analyses its microphones, and the limits of its fault detection."""

from collections.abc import Sequence

import numpy as np

from edge_anc.acoustics.plant import Plant
from edge_anc.acoustics.responses import compute_spectrum, find_first_arrival
from edge_anc.arrays import Floats
from edge_anc.design.problem import FilterProblem
from firmware_gen.controller.estimation.frames import BAND_BINS, FRAME_SAMPLES, FrameTiming, compute_bin_frequencies
from firmware_gen.controller.protection.spec import ProtectionSpec

_MIN_FRAME_S, _MAX_FRAME_S = 0.04, 0.13
_FRAME_OVER_RESPONSE = 4
_RESPONSE_ENERGY = 0.99
_MAX_STORED_SAMPLES = 12288  # over all channels
_SETTLE_S = 0.0625
# The shortest deadlines, for frames of 2,048 samples or more. A faster board gets the same cycle of frames.
_DETECTION_DEADLINE_S, _ADAPTATION_DEADLINE_S = 0.04, 0.2


def list_frame_lengths(plant: Plant) -> list[int]:
    """Return the frame lengths, in increasing order, that suit the sample rate and channel count of `plant`."""
    channel_count = 1 + plant.speaker_count + plant.error_mic_count
    longest = min(_MAX_STORED_SAMPLES / channel_count, _MAX_FRAME_S * plant.sample_rate)
    return [size for size in FRAME_SAMPLES if size <= longest]


def choose_frame_samples(plant: Plant) -> int:
    """Return a frame length that is long against the paths of `plant`, since the window smooths what outlasts it."""
    response_samples = max(_count_decay_samples(path) for path in (plant.primary, plant.compute_loop_paths()[0]))
    target = max(_FRAME_OVER_RESPONSE * response_samples, _MIN_FRAME_S * plant.sample_rate)
    allowed = list_frame_lengths(plant)
    return next((size for size in allowed if size >= target), allowed[-1])


def find_latest_arrival_samples(plants: Sequence[Plant]) -> float:
    """Return the latest first arrival of any path of `plants`. Those from a loudspeaker include the latency."""
    groups = [paths for plant in plants for paths in (plant.primary, *plant.compute_loop_paths()) if paths is not None]
    responses = (response for paths in groups for response in paths.reshape(-1, paths.shape[-1]))
    return max((find_first_arrival(response) for response in responses if response.any()), default=0.0)


def plan_timing(plant: Plant, frame_samples: int, *, adapt: bool, min_deadline_s: float = 0.0) -> FrameTiming:
    """Return the cycle of frames of `frame_samples` for `plant`, with or without adaptation.

    `min_deadline_s` is the time that the board needs for one job.
    """
    default_s = _ADAPTATION_DEADLINE_S * (1 if frame_samples >= 2048 else 0.5) if adapt else _DETECTION_DEADLINE_S
    lag_samples = 0 if adapt else round(float(_normalize_energy(plant.primary) @ np.arange(plant.primary.shape[-1])))
    rate, deadline_s = plant.sample_rate, max(default_s, min_deadline_s)
    return FrameTiming(frame_samples, round(_SETTLE_S * rate), round(deadline_s * rate), lag_samples)


def plan_protection(
    problem: FilterProblem, bank: Floats, timing: FrameTiming, fixed_filter_count: int = 0
) -> ProtectionSpec:
    """Return the fault detection for `bank`, [filter][loudspeaker][tap], on the measurements of `problem`.

    Filters 1 to `fixed_filter_count` are the user's, and may cancel much less than filter 0.
    """
    size, frame_samples = problem.fft_size, timing.frame_samples
    primaries = np.array([compute_spectrum(plant.primary, size) for plant in problem.plants])
    secondaries = np.array([plant.compute_loop_spectrum(plant.secondary, size, 0) for plant in problem.plants])

    def compute_residual(taps: Floats) -> Floats:
        """[measurement][error microphone][bin]"""
        output = np.einsum("psmf,sf->pmf", secondaries, problem.compute_response(taps))
        return np.asarray(np.abs(primaries + output) ** 2)

    primary_gain = np.mean(np.abs(primaries) ** 2, axis=0)
    disturbance = average_bands(primary_gain, frame_samples)
    spectra = np.array([compute_residual(taps) for taps in bank])
    residuals = average_bands(spectra, frame_samples)
    min_residual = residuals.min(axis=(0, 1))
    # The lowest band's mean is that of the uncancelled bins near DC, where a noise may have no power.
    lowest_band = np.median(spectra[..., : BAND_BINS * size // frame_samples], axis=-1).min(axis=(0, 1))
    min_residual[:, 0] = np.minimum(min_residual[:, 0], lowest_band)
    # A reversed loudspeaker leaves 4 times the disturbance, so this also finds one behind a microphone 8 dB too weak.
    total = disturbance.sum(axis=0)
    designed = average_bands(np.array([*map(problem.compute_residual, bank[: 1 + fixed_filter_count])]), frame_samples)
    limit = np.maximum(np.minimum(total, 0.35 * total + 1.5 * designed), 1.2 * residuals[0].sum(axis=1).max(axis=0))
    broadband_gain = float(np.average(problem.primary_power, weights=problem.generic_psd))
    at_bins = np.rint(compute_bin_frequencies(frame_samples) * size).astype(int)
    return ProtectionSpec(timing, disturbance, min_residual, limit, broadband_gain, primary_gain[:, at_bins])


def average_bands(values: Floats, frame_samples: int) -> Floats:
    """Return [...][band]: the mean of `values`, on the bins of a real FFT, over each band of the device's frame."""
    band_count = frame_samples // 2 // BAND_BINS
    starts = np.arange(band_count) * values.shape[-1] // band_count
    return np.asarray(np.add.reduceat(values, starts, axis=-1) / np.diff(starts, append=values.shape[-1]))


def _normalize_energy(paths: Floats) -> Floats:
    energy = (paths**2).reshape(-1, paths.shape[-1]).sum(axis=0)
    return np.asarray(energy / energy.sum())


def _count_decay_samples(paths: Floats) -> int:
    return int(np.searchsorted(np.cumsum(_normalize_energy(paths)), _RESPONSE_ENERGY))
