"""A loudspeaker's paths from any excitation, recorded as the channel `drive`.

Windowing biases a Welch estimate wherever the path has delay. Each pass therefore subtracts the previous fit's output
in the time domain, and estimates only the remainder.
"""

import numpy as np
from scipy import fft, signal

from edge_anc.acoustics.metrics import power_to_db
from edge_anc.acoustics.responses import delay_response
from edge_anc.arrays import Floats
from edge_anc.errors import InputError, check_range
from edge_anc.measurement.captures import DRIVE, LOOPBACK, REFERENCE, Capture, count_clipped_samples
from edge_anc.measurement.fitting import Fit, MeasuredPath, WeightedResponse, describe_path, fit_to_decay
from edge_anc.measurement.loudspeaker import SpeakerResult
from edge_anc.measurement.welch import WelchSpectra

MIN_SAMPLES = 2048
_PASS_COUNT = 4
_MAX_FRAME_S = 4.0
_MIN_PERIOD = 255
_MIN_BIN_COUNT = 64  # A tone fills 7 bins.
_MIN_RELATIVE_POWER = 1e-4
_MAX_NONCAUSAL_FRACTION = 0.25
_MAX_DRIFT_POWER = 1e-3  # Of the loudspeaker's signal at the microphone.


def identify_from_drive(capture: Capture, roles: list[str], offset_ms: float | None) -> SpeakerResult:
    """Identify the paths from the drive of `capture` to the microphones `roles`.

    A loopback channel replaces the drive, which removes the recorder's latency. Otherwise, `offset_ms` gives it.
    """
    if capture.frame_count < MIN_SAMPLES:
        raise InputError(
            f"{capture.file} is too short: it has {capture.frame_count:,} samples, and the minimum is {MIN_SAMPLES:,}."
        )
    input_role = LOOPBACK if LOOPBACK in capture.channels else DRIVE
    audio = capture.read_channels([input_role, *roles])
    for role, channel in zip([input_role, *roles], audio, strict=True):
        if np.ptp(channel) == 0:
            raise capture.make_silence_error(role)
        if role != DRIVE and (clipped_count := count_clipped_samples(channel)):
            raise InputError(
                f"{capture.describe_channel(role)} clips, in {clipped_count:,} sample(s). "
                "Turn the input's gain or the level down."
            )
    audio -= audio.mean(axis=1, keepdims=True)
    drive, recorded = audio[0], audio[1:]
    if offset_ms and input_role == DRIVE:
        check_range("--offset-ms", offset_ms, 0, 500 * len(drive) / capture.sample_rate)
        drive = delay_response(drive, offset_ms / 1000 * capture.sample_rate)[: len(drive)]
    _reject_tones(capture.describe_channel(input_role), drive)
    size = _choose_frame_size(drive, capture.sample_rate)
    paths = {role: _identify_path(capture, role, drive, row, size) for role, row in zip(roles, recorded, strict=True)}
    return SpeakerResult(paths, None, 0.0)


def _reject_tones(location: str, drive: Floats) -> None:
    power = signal.welch(drive, window="blackmanharris", nperseg=min(len(drive), 8192))[1]
    if np.count_nonzero(power > _MIN_RELATIVE_POWER * power.max()) < _MIN_BIN_COUNT:
        raise InputError(f"{location} has too few frequencies to determine a path. Use noise or a sweep.")


def _choose_frame_size(drive: Floats, sample_rate: int) -> int:
    """Return the FFT size, which is twice the longest path. A periodic drive determines at most one period."""
    max_size = min(int(_MAX_FRAME_S * sample_rate), len(drive) // 4)
    whitened = np.diff(drive)
    correlation = signal.correlate(whitened, whitened, method="fft")[len(whitened) - 1 :]
    repeats = correlation[_MIN_PERIOD : max_size + 1]
    if repeats.max() > 0.45 * correlation[0]:
        max_size = _MIN_PERIOD + 1 + int(repeats.argmax())
    return 1 << (max_size.bit_length() - 1)


def _identify_path(capture: Capture, role: str, drive: Floats, recorded: Floats, size: int) -> MeasuredPath:
    location, rate = capture.describe_channel(role), capture.sample_rate
    fit, residual = Fit(np.zeros(1)), recorded
    for _ in range(_PASS_COUNT):
        estimate = _estimate_response(drive, residual, fit, size)
        fit = fit_to_decay(estimate, max_lead_taps=size // 16)
        output = signal.oaconvolve(drive, fit.taps)[fit.lead_taps :][: len(drive)]
        # The first samples also respond to whatever played before the capture, and the last to what follows.
        valid = slice(len(fit.taps) - fit.lead_taps, len(drive) - fit.lead_taps)
        residual = np.zeros(len(drive))
        residual[valid] = (recorded - output)[valid] - np.mean((recorded - output)[valid])
    snr_db = min(150.0, float(power_to_db(np.mean(output**2)) - power_to_db(np.mean(residual**2))))
    quality = capture.channels[role].file.name, rate, snr_db, float(power_to_db(np.max(recorded**2)))
    two_sided = describe_path(estimate, fit, *quality)
    if not two_sided.is_detected and role != REFERENCE:
        raise InputError(
            f"{location} does not contain the drive within {size / 2 / rate:.2f} s. Check the microphone and the order "
            "of channels, and that both channels start at the same instant and share a clock."
        )
    if two_sided.is_detected:
        if np.sum(fit.taps[: fit.lead_taps] ** 2) > _MAX_NONCAUSAL_FRACTION * np.sum(fit.taps**2):
            raise InputError(f"{location} leads the drive. Check the order of channels, and that they start together.")
        _reject_drift(location, output, residual)
    return describe_path(estimate, fit_to_decay(estimate) if fit.lead_taps else fit, *quality)


def _estimate_response(drive: Floats, residual: Floats, removed: Fit, size: int) -> WeightedResponse:
    """Zeros at both ends give every sample the same weight, so a sweep keeps its first and last frequencies."""
    spectra = WelchSpectra(2, size)
    spectra.add_segment(np.pad([drive, residual], [(0, 0), (size // 2, size // 2)]))
    return spectra.compute_estimate(1, removed.compute_spectrum(size))


def _reject_drift(location: str, output: Floats, residual: Floats) -> None:
    """A delay that grows with time leaves a residual proportional to time and to the output's derivative."""
    spectrum = fft.rfft(output)
    derivative = fft.irfft(1j * np.arange(len(spectrum)) * spectrum, len(output))
    regressor = derivative * np.linspace(-1, 1, len(output))
    drift_power = (regressor @ residual) ** 2 / (regressor @ regressor)
    if drift_power > max(_MAX_DRIFT_POWER * (output @ output), 0.01 * (residual @ residual)):
        raise InputError(
            f"{location} drifts against the drive: they have different clocks, or samples were dropped. Record both "
            "on one device, or use `edge-anc measure excitation`, whose drift is corrected."
        )
