"""What the device needs to estimate its plant and redesign its filters."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from firmware_gen.controller.constants import Constants, Table, round_to_int64
from firmware_gen.controller.estimation.frames import BAND_BINS, compute_bin_frequencies, pack_bins, pack_powers

PATH_OVERSAMPLING = 4
# Cold air moves the highest bin this far past Nyquist in the path tables.
_PATH_MARGIN = 1.05
# The rest of the frame holds the gradient's anti-causal part.
_CORRECTION_FRACTION = 5 / 8
_PHASE_COUNT, _KERNEL_WIDTH, _KAISER_BETA = 128, 32, 5.0


@dataclass(frozen=True, eq=False)
class AdaptationSpec:
    """The prior of the plant estimate. Bins and bands are those of the protection's frame.

    The paths are P for each error microphone, and then for each loudspeaker S for each error microphone and F, if the
    controller cancels feedback.
    """

    paths: NDArray[np.float64]
    """[path][tap]: the acoustic part, which temperature scales in time."""
    primary_chain: NDArray[np.complex128]
    """[bin]: the rest of P, from the preprocessed reference."""
    speaker_chain: NDArray[np.complex128]
    """[bin]: the rest of S and F, which is the latency and the electronics."""
    path_variance: NDArray[np.float64]
    """[path][band]: the mean square error of the paths at boot."""
    latency_samples: float
    is_causal: bool
    """Whether the causality margin is not negative."""
    gain_cap: NDArray[np.float64]
    """[loudspeaker][bin]: the most amplitude gain that a filter may have."""
    spectrum_floor: NDArray[np.float64]
    """[band]: the power that the solver adds to each bin of the reference, as a fraction of the total."""
    swing_c: float = 0.0
    """The range of temperature that the controller's bank allows for."""
    tracking_bank: NDArray[np.float64] | None = None
    """[filter][loudspeaker][tap]: the bank with no such allowance, if that differs."""
    probe: bool = True


def count_correction_taps(frame_samples: int, tap_count: int) -> int:
    """Return how many of a filter's `tap_count` taps the solver can move, with frames of `frame_samples`."""
    return min(tap_count, int(_CORRECTION_FRACTION * frame_samples))


def count_path_points(frame_samples: int) -> int:
    """Return the length of one path's table, for frames of `frame_samples`."""
    return round(frame_samples // 2 * PATH_OVERSAMPLING * _PATH_MARGIN) + 2


def compute_adaptation_constants(
    adaptation: AdaptationSpec, bank: NDArray[np.float64], canceller: NDArray[np.float64] | None
) -> Constants:
    """Return the constants for `bank`, [filter][loudspeaker][tap], and `canceller`, [loudspeaker][tap] from tap 1."""
    frame_samples, error_mic_count = 2 * len(adaptation.speaker_chain), _count_error_mics(adaptation, bank, canceller)
    banks = np.array([bank] if adaptation.tracking_bank is None else [bank, adaptation.tracking_bank])
    size = frame_samples * PATH_OVERSAMPLING
    fold_count = -(-adaptation.paths.shape[-1] // size)
    points = np.fft.rfft(adaptation.paths, size * fold_count)[:, ::fold_count]
    exponents = np.frexp(np.abs(points).max(axis=1))[1].astype(np.int64) - 15
    scaled = np.stack([points.real, points.imag], axis=-1) / 2.0 ** exponents[:, None, None]
    padding = count_path_points(frame_samples) - points.shape[1]

    chain = np.array([adaptation.primary_chain, adaptation.speaker_chain])
    at_bins = points[:, round_to_int64(compute_bin_frequencies(frame_samples) * size)]
    powers = np.abs(at_bins * chain[(np.arange(len(points)) >= error_mic_count).astype(int)]) ** 2
    macros = {
        "BANKS": len(banks),
        "CORRECTION_TAPS": count_correction_taps(frame_samples, bank.shape[-1]),
        "PATH_OVERSAMPLING": PATH_OVERSAMPLING,
        "PATH_POINTS": count_path_points(frame_samples),
    }
    parameters = {
        "is_causal": round_to_int64(adaptation.is_causal),
        "latency": round_to_int64(adaptation.latency_samples * 2**16),
        "swing_millidegrees": round_to_int64(1000 * adaptation.swing_c + 100),
        "max_power_gain": pack_powers(adaptation.gain_cap.max() ** 2),
        # The design meets the cap on a finer grid, with rounded taps.
        "inverse_power_cap": pack_powers((1.05 * adaptation.gain_cap) ** -2),
        "spectrum_floor": pack_powers(adaptation.spectrum_floor),
        "paths": np.pad(round_to_int64(scaled).clip(-32767, 32767), ((0, 0), (0, padding), (0, 0))),
        "path_exponents": exponents,
        "chain": pack_bins(chain),
        "path_power": pack_powers(powers.reshape(len(powers), -1, BAND_BINS).mean(axis=-1)),
        "path_variance": pack_powers(adaptation.path_variance),
        **_quantize_taps("control", banks),
        **({} if canceller is None else _quantize_taps("feedback", canceller)),
    }
    return Constants(macros, parameters, (Table("resampler_kernel", "int16_t", _compute_resampler_kernel()),))


def _count_error_mics(
    adaptation: AdaptationSpec, bank: NDArray[np.float64], canceller: NDArray[np.float64] | None
) -> int:
    speaker_count = int(bank.shape[1])
    return (len(adaptation.paths) - (0 if canceller is None else speaker_count)) // (1 + speaker_count)


def _compute_resampler_kernel() -> NDArray[np.int64]:
    offsets = np.arange(_KERNEL_WIDTH) - (_KERNEL_WIDTH // 2 - 1) - np.arange(_PHASE_COUNT)[:, None] / _PHASE_COUNT
    window = np.i0(_KAISER_BETA * np.sqrt(1 - (2 * offsets / _KERNEL_WIDTH) ** 2)) / np.i0(_KAISER_BETA)
    return round_to_int64(np.sinc(offsets) * window * 2**14)


def _quantize_taps(name: str, taps: NDArray[np.float64]) -> dict[str, NDArray[np.int64]]:
    fraction_bits = np.minimum(30, 15 - np.frexp(np.abs(taps).max(axis=-1))[1]).astype(np.int64)
    values = round_to_int64(taps * 2.0 ** fraction_bits[..., None]).clip(-32767, 32767)
    return {
        f"{name}_taps": np.pad(values, [(0, 0)] * (taps.ndim - 1) + [(_KERNEL_WIDTH, _KERNEL_WIDTH)]),
        f"{name}_fraction_bits": fraction_bits,
    }
