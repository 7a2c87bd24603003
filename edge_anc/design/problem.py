"""The filter that minimises the residual noise on a set of plants, within a gain cap and a stability margin."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import fft, ndimage

from edge_anc.acoustics.metrics import power_to_db
from edge_anc.acoustics.noise import compute_generic_spectrum
from edge_anc.acoustics.plant import Plant
from edge_anc.acoustics.responses import compute_delay_factor, compute_spectrum
from edge_anc.arrays import Complexes, Floats
from edge_anc.design.ensemble import Moments, compute_moments, make_temperature_offsets_c
from edge_anc.design.feedback import MAX_MODEL_TAPS, STABILITY_MARGIN_DB, model_feedback
from edge_anc.design.toeplitz import solve_least_squares
from edge_anc.design.tone_limit import ToneLimit
from firmware_gen.controller.spec import DC_CORNER_HZ, compute_dc_block_pole

SUBSONIC_HZ = 15.0
"""Below this the gain cap falls by 12 dB an octave, unless the loudspeaker's gain there is within 10 dB of its mean."""
SLOW_DC_BLOCK_HZ = 0.06
"""For paths that pass DC, where a higher corner would leave the lowest noise uncancelled."""
MAX_BOOST_DB = 3.0
"""How much louder the broadband filter may make any third of an octave, on any measurement."""
DEFAULT_FLOOR = 0.01
_MIN_RADIATED_FRACTION = 0.1
_WEIGHTING_CORNER_HZ = 4.0  # The DC blocker's unavoidable error gets a low weight below this.
_REGULARIZATION_WEIGHT = 0.1
_MAX_PASSES = 60
_TARGET_RATIO = 0.995  # The passes approach a limit from above, so each violation scales the target by this.
_TONE_TARGET_RATIO = 0.6  # Closer to 1 takes more passes, and gains less than 0.1 dB on average.
_TONE_STEP_EXPONENT = 0.7  # A large weight lowers the ratio with its square, so an exponent of 1 would overshoot.
_TONE_WEIGHT_SCALE = 0.2  # A tone weight's unit, relative to the noise power in sample_rate / tap_count Hz.


@dataclass(frozen=True)
class DesignLimits:
    """The filter length and the constraints of a design."""

    tap_count: int
    max_gain_db: float = 20.0
    temperature_swing_c: float = 0.0
    valid_below_hz: float = np.inf
    """Above this the paths are not known, because they were resampled, and the filter gets no boost."""
    max_feedback_tap_count: int = MAX_MODEL_TAPS
    """The limit on the feedback canceller's length."""
    max_dc_block_hz: float = DC_CORNER_HZ
    """The limit on the DC blocker's corner."""


class FilterProblem:
    """Spectra are on `frequencies_hz`; filters are [loudspeaker][tap] and follow the firmware's DC blocker."""

    def __init__(self, plants: Sequence[Plant], limits: DesignLimits) -> None:
        self.plants, self.limits, self.tap_count = tuple(plants), limits, limits.tap_count
        self.sample_rate, self.speaker_count = plants[0].sample_rate, plants[0].speaker_count
        max_path_length = max(max(p.primary.shape[-1], p.secondary.shape[-1] + p.chain_tap_count) for p in plants)
        self.fft_size = 2 * fft.next_fast_len(
            max(2 * self.tap_count, (self.tap_count + 2 * max_path_length) // 2, self.sample_rate // 2)
        )
        self.frequencies_hz: Floats = fft.rfftfreq(self.fft_size, 1 / self.sample_rate)
        self.generic_psd: Floats = compute_generic_spectrum(self.frequencies_hz)

        temperatures_c = make_temperature_offsets_c(limits.temperature_swing_c)
        self._moments = [compute_moments(plant, self.fft_size, temperatures_c) for plant in plants]
        self.primary_power: Floats = np.mean([m.primary for m in self._moments], axis=0)
        self.feedback = model_feedback(plants, self.fft_size, temperatures_c, limits.max_feedback_tap_count)

        radiated = np.min([np.einsum("ssf->sf", m.secondary).real for m in self._moments], axis=0)
        radiated = radiated / (_MIN_RADIATED_FRACTION * np.average(radiated, axis=1, weights=self.generic_psd)[:, None])
        self.dc_block_hz = limits.max_dc_block_hz if radiated[:, 0].min() < 1 else SLOW_DC_BLOCK_HZ
        unit_delay = compute_delay_factor(self.fft_size, 1)
        self._blocker = (1 - unit_delay) / (1 - compute_dc_block_pole(self.sample_rate, self.dc_block_hz) * unit_delay)
        cap = np.full(self.frequencies_hz.shape, 10 ** (limits.max_gain_db / 20))
        cap[self.frequencies_hz > limits.valid_below_hz] = min(1.0, cap[0])
        # A filter cannot tell frequencies apart that are closer than the inverse of its length.
        resolved = np.maximum(self.frequencies_hz, self.sample_rate / self.tap_count) / SUBSONIC_HZ
        self.gain_cap: Floats = cap * np.minimum(1, np.maximum(resolved**2, radiated))
        """[loudspeaker][bin]: the maximum gain."""
        self._bands = np.round(3 * np.log2(np.maximum(self.frequencies_hz, 25) / 25)).astype(int)

    def compute_response(self, taps: Floats) -> Complexes:
        """Return the frequency response [loudspeaker][bin] of `taps`, from the reference microphone to the drive."""
        return compute_spectrum(taps, self.fft_size) * self._blocker

    def compute_residual(self, taps: Floats) -> Floats:
        """Return |P + S W|^2 [bin] for `taps`, summed over microphones, averaged over measurements and temperature."""
        response = self.compute_response(taps)
        return np.asarray(np.mean([m.compute_residual(response) for m in self._moments], axis=0))

    def compute_nmse_db(self, taps: Floats, psd: Floats) -> float:
        """Return the NMSE in dB that `taps` achieve on noise of power spectral density `psd` [bin]."""
        return float(power_to_db(psd @ self.compute_residual(taps)) - power_to_db(psd @ self.primary_power))

    def compute_converter_noise_power(self, taps: Floats, adc_power: float, dac_power: float) -> float:
        """Return the power at the error microphones of the converters' white noise, with the filter `taps`.

        `adc_power` is added to the reference and `dac_power` to each drive, both relative to full scale.
        """
        response, gram = self.compute_response(taps), np.mean([m.secondary for m in self._moments], axis=0)
        through_filter = np.einsum("sf,stf,tf->f", response.conj(), gram, response).real
        return float(np.mean(adc_power * through_filter + dac_power * np.einsum("ssf->f", gram).real))

    def compute_stability_margin_db(self, taps: Floats) -> float | None:
        """Return the gain margin in dB of the residual feedback loop with `taps`, or None without feedback."""
        if self.feedback is None:
            return None
        return -float(power_to_db(self.feedback.compute_loop_gain(self.compute_response(taps)).max() ** 2))

    def solve(self, psd: Floats, floor: float = DEFAULT_FLOOR, *, broadband: bool = False) -> Floats:
        """Return the taps for noise of density `psd` [bin], plus the generic spectrum at `floor` times its power.

        A `broadband` filter must be safe for any noise, so MAX_BOOST_DB and ToneLimit also constrain it. Each pass
        solves a weighted least-squares problem, and then raises the weights where a constraint is violated.
        """
        psd = psd / psd.sum() + floor * self.generic_psd / self.generic_psd.sum()
        psd = psd * np.clip((self.frequencies_hz / _WEIGHTING_CORNER_HZ) ** 4, 1e-3, 1)
        # Measurements have equal weight, whatever their levels.
        densities = np.array([psd / (psd @ m.primary) for m in self._moments]) / len(self._moments)
        band_weights = np.ones((len(densities), self._bands[-1] + 1))
        tone_weights = np.zeros(densities.shape)
        tone_scale = _TONE_WEIGHT_SCALE * densities * self.fft_size / self.tap_count
        effort = np.zeros((self.speaker_count, len(psd)))
        taps = np.zeros((self.speaker_count, self.tap_count))
        target, boost_target = np.full(effort.shape, _TARGET_RATIO), _TARGET_RATIO
        cost = self._weight_moments(densities, tone_weights)
        curvature = _compute_curvature(cost.secondary)
        for _ in range(_MAX_PASSES):
            taps = self._minimise_cost(cost, effort, taps)
            response = self.compute_response(taps)
            gain_ratio = self._compute_gain_ratio(response)
            boost_ratio = self._compute_boost_ratio(response) if broadband else np.zeros(band_weights.shape)
            tone_ratio = self._compute_tone_ratio(response) if broadband else np.zeros(tone_weights.shape)
            if max(gain_ratio.max(), boost_ratio.max(), tone_ratio.max()) <= 1:
                break
            target[ndimage.maximum_filter1d(gain_ratio, self.fft_size // self.tap_count) > 1] *= _TARGET_RATIO
            boost_target *= _TARGET_RATIO if boost_ratio.max() > 1 else 1
            effort = np.maximum(0, (curvature + effort) * np.clip(gain_ratio / target, 0.8, 4) ** 2 - curvature)
            if boost_ratio.max() > boost_target or band_weights.max() > 1 or tone_ratio.max() > 1:
                tone_step = np.clip(tone_ratio / _TONE_TARGET_RATIO, 1, 100) ** _TONE_STEP_EXPONENT
                tone_weights = np.minimum(tone_weights * tone_step + tone_scale * (tone_step - 1), 1e5 * tone_scale)
                band_weights = np.clip(band_weights * np.clip(boost_ratio / boost_target, 0.5, 2) ** 2, 1, 1e4)
                cost = self._weight_moments(densities * band_weights[:, self._bands], tone_weights)
                curvature = _compute_curvature(cost.secondary)
        # The limits hold even without convergence: scaling the filter down always approaches them.
        taps = taps / max(1.0, float(gain_ratio.max()))
        while broadband and self._exceeds_boost_limits(self.compute_response(taps)):
            taps *= 0.98
        return np.asarray(taps)

    @cached_property
    def _tone_limits(self) -> list[ToneLimit]:
        if self.limits.temperature_swing_c == 0:
            return [ToneLimit(moments) for moments in self._moments]
        return [ToneLimit(compute_moments(plant, self.fft_size, np.zeros(1))) for plant in self.plants]

    def _weight_moments(self, densities: Floats, tone_weights: Floats) -> Moments:
        """Return the cost: the sum of the measurements' moments, with weights [measurement][bin].

        `densities` weight |P + S W|^2 over the range of temperature; `tone_weights`, |S W|^2 at the measured one.
        """
        pairs = list(zip(densities, self._moments, strict=True))
        primary = np.sum([density * m.primary for density, m in pairs], axis=0)
        secondary = np.sum([density * m.secondary for density, m in pairs], axis=0)
        if tone_weights.any():
            # Penalising |P + S W|^2 instead would not converge: it can raise the residual in a notch between two bins.
            for weights, limit in zip(tone_weights, self._tone_limits, strict=True):
                secondary += weights * limit.moments.secondary
        if self.feedback is not None:
            # To first order, feedback that is not cancelled leaves P W (F - model) at the error microphone.
            secondary += np.eye(self.speaker_count)[..., None] * primary * self.feedback.mean_square_error
        return Moments(primary, np.sum([density * m.cross for density, m in pairs], axis=0), secondary)

    def _minimise_cost(self, cost: Moments, effort: Floats, start: Floats) -> Floats:
        identity = np.eye(self.speaker_count)[..., None]
        quadratic = (cost.secondary + identity * effort) * np.abs(self._blocker) ** 2
        # Regularization determines the gain where there is no noise: a filter at the cap in every bin would add
        # _REGULARIZATION_WEIGHT times the previous pass's residual power to the cost.
        residual_power = (
            cost.compute_residual(self.compute_response(start)).mean() if start.any() else 1e-3 * cost.primary.mean()
        )
        regularization = (
            (_REGULARIZATION_WEIGHT * residual_power + 1e-7 * cost.primary.mean())
            / self.speaker_count
            / self.gain_cap.max() ** 2
        )
        return solve_least_squares(
            quadratic + identity * regularization, cost.cross * self._blocker.conj(), cost.primary.mean(), start
        )

    def _compute_gain_ratio(self, response: Complexes) -> Floats:
        """Return [loudspeaker][bin]: the gain divided by the maximum that the cap and the stability margin allow."""
        gain_ratio = np.abs(response) / self.gain_cap
        if self.feedback is not None:
            gain_ratio = np.maximum(
                gain_ratio, self.feedback.compute_loop_gain(response) * 10 ** (STABILITY_MARGIN_DB / 20)
            )
        return np.asarray(gain_ratio)

    def _compute_boost_ratio(self, response: Complexes) -> Floats:
        """Return [measurement][band]: the residual power divided by the maximum that MAX_BOOST_DB allows.

        The maximum has a floor, so that bands with almost no power do not constrain the filter.
        """
        rows = []
        for m in self._moments:
            allowed = m.primary * 10 ** (MAX_BOOST_DB / 10) + 1e-3 * m.primary.mean()
            residual_power, max_power = (
                np.bincount(self._bands, m.compute_residual(response)),
                np.bincount(self._bands, allowed),
            )
            rows.append(residual_power / np.maximum(max_power, 1e-300))
        return np.array(rows)

    def _compute_tone_ratio(self, response: Complexes) -> Floats:
        """Return [measurement][bin]: the residual power of a tone divided by the maximum that ToneLimit allows."""
        return np.array([limit.compute_ratio(response) for limit in self._tone_limits])

    def _exceeds_boost_limits(self, response: Complexes) -> bool:
        return bool(self._compute_boost_ratio(response).max() > 1 or self._compute_tone_ratio(response).max() > 1)


def _compute_curvature(secondary: Complexes) -> Floats:
    """Return [bin]: the smallest eigenvalue of `secondary`, which is about the effort weight that halves the gain."""
    diagonal = np.einsum("ssf->f", secondary).real / len(secondary)
    weakest = diagonal if len(secondary) == 1 else np.linalg.eigvalsh(secondary.transpose(2, 0, 1))[:, 0]
    return np.asarray(np.maximum(weakest, 1e-7 * diagonal.mean()))
