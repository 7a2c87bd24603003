"""Fitting an impulse response to a noisy frequency response, truncated at the noise floor."""

from dataclasses import dataclass

import numpy as np
from scipy import fft, ndimage

from edge_anc.acoustics.metrics import power_to_db, sum_third_octaves
from edge_anc.acoustics.noise import compute_generic_spectrum
from edge_anc.acoustics.responses import compute_delay_factor, compute_peak_gain_db, find_first_arrival
from edge_anc.arrays import Complexes, Floats
from edge_anc.design.toeplitz import solve_least_squares

MIN_PATH_SNR_DB = 10.0
"""A path is known where it exceeds its estimation error by this much."""
_MAX_SNR = 1e6  # In one bin. It keeps the equations well conditioned on a capture without noise.
_NEGLIGIBLE = 1e-7
_SMOOTHING_BINS = 33
_MIN_TAP_COUNT = 32
_GAIN_MARGIN = 4
_NARROWBAND_HZ = 200


@dataclass(frozen=True, eq=False)
class WeightedResponse:
    """A measured frequency response and its weights, on the bins of a real FFT."""

    response: Complexes
    weight: Floats
    """One over the variance of each bin; zero where nothing was measured."""

    @property
    def size(self) -> int:
        """The FFT size."""
        return 2 * (len(self.weight) - 1)

    @property
    def mean_gain(self) -> float:
        """The weighted mean power gain."""
        return float(self.weight @ np.abs(self.response) ** 2 / self.weight.sum()) + 1e-300


@dataclass(frozen=True, eq=False)
class Fit:
    """An impulse response that may start before time zero."""

    taps: Floats
    lead_taps: int = 0
    """The number of taps before time zero."""
    cut_off: bool = False
    """The response was still decaying at the maximum measurable length."""

    def compute_spectrum(self, size: int) -> Complexes:
        """Return the response on the bins of a real FFT of `size`, with phase relative to time zero."""
        return np.asarray(fft.rfft(self.taps, size) * compute_delay_factor(size, -self.lead_taps))


@dataclass(frozen=True, eq=False)
class MeasuredPath:
    """An identified path and its quality metrics. `source` is the capture's file name."""

    source: str
    sample_rate: int
    taps: Floats
    cut_off: bool
    snr_db: float | None
    """The capture's SNR."""
    peak_dbfs: float | None
    error_db: float | None
    """The estimation error relative to the path, weighted by the generic noise spectrum; None for a given path."""
    unknown_hz: list[tuple[float, float]]
    is_detected: bool
    is_narrowband: bool
    """The path is known only at a few tones, which do not determine its arrival time."""

    @property
    def first_arrival_ms(self) -> float:
        """The time of the first peak within 12 dB of the largest."""
        return 1000 * find_first_arrival(self.taps) / self.sample_rate

    @property
    def peak_gain_db(self) -> float:
        """The maximum gain over frequency."""
        return compute_peak_gain_db(self.taps)


def smooth_power(power: Floats) -> Floats:
    """Return the moving average of `power` [bin] over 33 bins."""
    return np.asarray(ndimage.convolve1d(power, np.full(_SMOOTHING_BINS, 1 / _SMOOTHING_BINS)))


def smooth_variance(variance: Floats) -> Floats:
    """Smooth `variance` [bin], which is noisy with few repeats, and keep its spectral lines such as hum."""
    lines = ndimage.convolve1d(variance, np.full(3, 1 / 3))
    median = ndimage.median_filter(lines, _SMOOTHING_BINS)
    is_line = lines > 6 * median
    return np.where(is_line, lines, smooth_power(np.where(is_line, median, variance)))


def estimate_response(cross: Complexes, power: Floats, variance: Floats) -> WeightedResponse:
    """Estimate H in Y = H X + noise.

    Per bin, `cross` sums conj(X) Y, `power` sums |X|^2, and `variance` is the noise variance.
    """
    measured = power > 1e-14 * power.max()
    measured[0] = False  # The DC bin holds the converters' offsets.
    response = cross * measured / np.where(measured, power, 1)
    signal_power = smooth_power(np.abs(response) ** 2 * power)
    return WeightedResponse(
        response, measured * power / (variance + (signal_power + _NEGLIGIBLE * signal_power.mean()) / _MAX_SNR + 1e-300)
    )


def fit_taps(estimate: WeightedResponse, tap_count: int, lead_taps: int = 0, prior_gain: Floats | None = None) -> Fit:
    """Fit `tap_count` taps, `lead_taps` of them before time zero, to `estimate` by weighted least squares.

    The fit is regularised towards zero where noise exceeds `prior_gain` [bin], by default the mean power gain.
    """
    weight, size = estimate.weight, estimate.size
    gain = estimate.mean_gain
    quadratic = (weight + tap_count / size / (gain if prior_gain is None else prior_gain)).astype(complex)
    linear = -weight * estimate.response * compute_delay_factor(size, lead_taps)
    solved = solve_least_squares(
        quadratic[None, None], linear[None], gain * weight.mean(), np.zeros((1, tap_count)), 1e-4
    )
    return Fit(solved[0], lead_taps)


def fit_to_decay(estimate: WeightedResponse, max_lead_taps: int = 0) -> Fit:
    """Fit the part of `estimate` above the noise floor, with at most `max_lead_taps` taps before time zero."""
    size = estimate.size
    full_fit = fit_taps(estimate, size // 2, max_lead_taps)
    # In this weighting the noise is white, with a power of 1 in each tap, so rumble cannot hide a decay above it.
    whitening = np.sqrt(ndimage.gaussian_filter1d(estimate.weight, max(4, size / 512)))
    power = size * fft.irfft(full_fit.compute_spectrum(size) * whitening) ** 2
    after = power[: size // 2 - max_lead_taps]
    *_, third, last = (float(part.mean()) for part in np.array_split(after, 4))
    # Distortion repeats with the excitation, so it is absent from the variance and appears only here.
    floor = max(1.0, last, _NEGLIGIBLE * power.mean())
    tap_count = min(len(after), _MIN_TAP_COUNT + round(1.1 * find_decay_length(after, floor)))
    lead_taps = find_decay_length(power[: -max_lead_taps - 1 : -1], floor) if max_lead_taps else 0
    cut_off = last > 4 and third > 1.5 * last and last * len(after) / 4 > 1e-4 * float(after.sum())
    tap_count = len(after) if cut_off else tap_count
    # Where a first fit does not exceed its own error, the second is regularised much more strongly.
    error = _estimate_error_power(estimate, lead_taps + tap_count)
    observed_gain = np.abs(fit_taps(estimate, lead_taps + tap_count, lead_taps).compute_spectrum(size)) ** 2
    observed_gain = ndimage.uniform_filter1d(observed_gain, max(_SMOOTHING_BINS, 4 * size // (lead_taps + tap_count)))
    prior_gain = np.maximum(_GAIN_MARGIN * (observed_gain - 1.5 * error), 0.1 * error)
    return Fit(fit_taps(estimate, lead_taps + tap_count, lead_taps, prior_gain).taps, lead_taps, cut_off)


def _estimate_error_power(estimate: WeightedResponse, tap_count: int) -> Floats:
    """Return the error power per bin. Noise divides equally among taps, so a shorter fit has less."""
    return 1 / (smooth_power(estimate.weight) * estimate.size / tap_count + 1 / estimate.mean_gain)


def find_decay_length(power: Floats, floor: float) -> int:
    """Return the length that maximises the retained path power minus the retained noise."""
    return int(np.argmax(np.cumsum(np.append(0, power - 2 * floor))))


def compute_unexplained_fraction(estimate: WeightedResponse, fit: Fit) -> float:
    """Return the fraction of the weighted power of `estimate` that `fit` leaves, beyond the noise."""
    residual = estimate.weight @ np.abs(estimate.response - fit.compute_spectrum(estimate.size)) ** 2
    return float((residual - 2 * len(estimate.weight)) / (estimate.weight @ np.abs(estimate.response) ** 2 + 1e-300))


def describe_path(
    estimate: WeightedResponse, fit: Fit, source: str, sample_rate: int, snr_db: float | None, peak_dbfs: float | None
) -> MeasuredPath:
    """Return `fit` with its quality metrics against `estimate`. The other parameters are stored unchanged."""
    gain = np.abs(fit.compute_spectrum(estimate.size)) ** 2
    path_snr = estimate.weight * gain * estimate.size / len(fit.taps)
    frequencies_hz = fft.rfftfreq(estimate.size, 1 / sample_rate)
    known = smooth_power(np.minimum(path_snr, 10 ** (MIN_PATH_SNR_DB / 10 + 1))) > 10 ** (MIN_PATH_SNR_DB / 10)
    centres_hz, known_bins = sum_third_octaves(frequencies_hz, known.astype(float))
    unknown = known_bins < 0.5 * sum_third_octaves(frequencies_hz, np.ones(len(known)))[1]
    spans = [centres_hz[run] for (run,) in ndimage.find_objects(ndimage.label(unknown)[0])]
    unknown_hz = [(round(span[0] * 10**-0.05), round(span[-1] * 10**0.05)) for span in spans]
    noise = compute_generic_spectrum(frequencies_hz) * (frequencies_hz < 0.45 * sample_rate)
    error_db = float(power_to_db(noise @ _estimate_error_power(estimate, len(fit.taps))) - power_to_db(noise @ gain))
    is_detected = bool(power_to_db(path_snr.mean()) > MIN_PATH_SNR_DB)
    is_narrowband = bool(np.sum(path_snr > 10 ** (MIN_PATH_SNR_DB / 10)) * frequencies_hz[1] < _NARROWBAND_HZ)
    return MeasuredPath(
        source,
        sample_rate,
        fit.taps,
        fit.cut_off,
        snr_db,
        peak_dbfs,
        error_db,
        [*unknown_hz],
        is_detected,
        is_narrowband,
    )
