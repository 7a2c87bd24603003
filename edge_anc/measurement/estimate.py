"""A running firmware's plant estimate, as impulse responses."""

import numpy as np
from scipy import fft

from edge_anc.acoustics.plant import Plant
from edge_anc.arrays import Complexes, Floats
from edge_anc.link.controller import PlantEstimate
from edge_anc.measurement.fitting import find_decay_length
from firmware_gen.controller.estimation.frames import BAND_BINS, compute_bin_frequencies
from firmware_gen.link.commands import FirmwareDescription

# A bin of the primary path counts as measured below this variance, relative to its band's power.
_MEASURED_VARIANCE = 0.03
# The end of the frame holds what precedes time zero: the ringing of fractional delays, and noise.
_CAUSAL_FRACTION = 7 / 8


def convert_estimate(estimate: PlantEstimate, firmware: FirmwareDescription) -> Plant:
    """Return the plant of `estimate` from `firmware`. Its paths include the latency and the electronics."""
    mic_count = firmware.error_mic_count
    unit_delay = np.exp(-2j * np.pi * compute_bin_frequencies(2 * firmware.bin_count))
    dc_blocker = (1 - unit_delay) / (1 - estimate.dc_block_pole * unit_delay)
    primary = _transform_to_taps(_shrink_primary(estimate) * dc_blocker)
    speaker_paths = _transform_to_taps(estimate.responses[mic_count:]).reshape(
        firmware.speaker_count, -1, primary.shape[-1]
    )
    feedback = None
    if speaker_paths.shape[1] > mic_count:
        models = _transform_to_taps(estimate.feedback_model)
        feedback = np.array(
            [_replace_noisy_tail(*pair) for pair in zip(speaker_paths[:, mic_count], models, strict=True)]
        )
    return Plant(firmware.sample_rate, primary, speaker_paths[:, :mic_count], feedback)


def _replace_noisy_tail(taps: Floats, model: Floats) -> Floats:
    """Return `taps`, with those of `model` from where their difference has decayed to its noise floor.

    The probe measures a feedback path under the whole noise. The error that this leaves spreads over the frame, where
    a build would take it for a long path that the deployed canceller cannot hold.
    """
    power = (taps - model) ** 2
    tap_count = find_decay_length(power, float(power[-len(power) // 4 :].mean()))
    return np.concatenate([taps[:tap_count], model[tap_count:]])


def _shrink_primary(estimate: PlantEstimate) -> Complexes:
    """Return the primary paths, [error microphone][bin], with the model's where the noise has not measured them.

    The firmware does the same for the loudspeakers' paths. The model's error comes from the measured bins.
    """
    model, variance = estimate.primary_model, estimate.primary_variance
    deviation = estimate.responses[: len(model)] - model

    def sum_bands(values: Floats) -> Floats:
        return np.repeat(values.reshape(len(values), -1, BAND_BINS).sum(axis=-1), BAND_BINS, axis=-1)

    power = sum_bands(np.abs(model) ** 2) / BAND_BINS + np.finfo(np.float32).tiny
    weights = (1 + variance / (_MEASURED_VARIANCE * power)) ** -2.0
    errors = weights * np.abs(deviation) ** 2 / power
    mean_error = errors.sum(axis=-1, keepdims=True) / weights.sum(axis=-1, keepdims=True)
    model_variance = power * (sum_bands(errors) + mean_error) / (sum_bands(weights) + 1)
    return np.asarray(model + deviation * model_variance / (model_variance + variance + np.finfo(np.float32).tiny))


def _transform_to_taps(responses: Complexes) -> Floats:
    """Invert the transform of anc_spectrum.h, whose bin k lies at k + 1/2 cycles a frame."""
    frame_samples = 2 * responses.shape[-1]
    taps = 2 * np.real(
        fft.ifft(responses, frame_samples) * np.exp(1j * np.pi * np.arange(frame_samples) / frame_samples)
    )
    return np.asarray(taps[..., : int(_CAUSAL_FRACTION * frame_samples)])
