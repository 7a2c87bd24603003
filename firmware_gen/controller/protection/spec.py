"""What fault detection needs to know of the plant."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from firmware_gen.controller.constants import Constants, Table
from firmware_gen.controller.estimation.frames import FrameTiming, pack_powers
from firmware_gen.dsp import compute_twiddles


@dataclass(frozen=True, eq=False)
class ProtectionSpec:
    """Gains are powers at the error microphones over the reference's, for each band of BAND_BINS bins."""

    timing: FrameTiming
    disturbance_gain: NDArray[np.float64]
    """[error microphone][band], without control."""
    residual_gain: NDArray[np.float64]
    """[error microphone][band]: the least that any filter of the bank leaves."""
    residual_limit: NDArray[np.float64]
    """[row][band], summed over the microphones. A larger residual starts a test with the drive muted.

    Each fixed filter has the row of its index, and the others row 0.
    """
    broadband_gain: float
    """Without control, summed over the microphones, for the design's noise."""
    primary_gain: NDArray[np.float64]
    """[error microphone][bin]: `disturbance_gain` for each bin."""


def compute_protection_constants(protection: ProtectionSpec, *, adapts: bool) -> Constants:
    """Return the constants of the frames and of anc_detector.h, for a controller that `adapts` or does not."""
    timing = protection.timing
    macros = {
        "FRAME_BITS": timing.frame_samples.bit_length() - 1,
        "SETTLE_SAMPLES": timing.settle_samples,
        "JOB_DEADLINE_SAMPLES": timing.deadline_samples,
        "JOB_PERIOD_SAMPLES": timing.make_task(adapts=adapts).period_samples - timing.error_lag_samples,
    }
    parameters = {
        "disturbance_level": np.array(round(256 * math.log2(protection.broadband_gain))),
        "disturbance_gain": pack_powers(protection.disturbance_gain),
        "residual_gain": pack_powers(protection.residual_gain),
        "residual_limit": pack_powers(protection.residual_limit),
    }
    if not adapts:
        parameters["error_lag_samples"] = np.array(timing.error_lag_samples)
        parameters["primary_gain"] = pack_powers(protection.primary_gain)
    return Constants(macros, parameters, (Table("twiddles", "int32_t", compute_twiddles(2 * timing.frame_samples)),))
