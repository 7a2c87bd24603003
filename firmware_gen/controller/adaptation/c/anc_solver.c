#include "anc_solver.h"

#include "anc_arithmetic.h"
#include "anc_resampler.h"
#include "anc_speaker_paths.h"

/* Above this bin the resampler rolls off, and in colder air the model has no data. */
#define RESAMPLED_BINS (ANC_BINS * 29 / 32)

/* The cost's terms for the bins of one band, summed over the error microphones. */
typedef struct {
    anc_complex_t gradient[ANC_BAND_BINS];
    anc_real_t curvature[ANC_BAND_BINS], residual_power[ANC_BAND_BINS], primary_power[ANC_BAND_BINS];
    anc_real_t mismatch;
} band_cost_t;

/* The measured R is smoothed by the window and noisy, so it counts only as far as it differs from the modelled R. */
static void add_error_mic(const anc_job_t *job, int speaker, int m, int first, band_cost_t *cost)
{
    const anc_estimate_t *estimate = job->estimate;
    anc_bin_t modelled[ANC_BAND_BINS], secondaries[ANC_BAND_BINS];
    anc_real_t modelled_power = ZERO, weight_sum = ZERO, excess_sum = ZERO;
    for (int i = 0, k = first; i < ANC_BAND_BINS; i++, k++) {
        anc_complex_t residual =
            anc_model_get_response(&estimate->model, job->parameters, anc_get_primary_path(m), k, NULL);
        cost->primary_power[i] = add(cost->primary_power[i], get_power(residual));
        for (int s = 0; s < ANC_SPEAKERS; s++) {
            const anc_path_estimate_t secondary = anc_get_path(job, anc_get_speaker_path(s, m), k);
            residual = complex_add(residual, complex_multiply(secondary.response, load_bin(estimate->filter[s][k])));
            if (s != speaker) continue;
            secondaries[i] = store_bin(secondary.response);
            cost->curvature[i] = add(cost->curvature[i], add(get_power(secondary.response), secondary.variance));
        }
        modelled[i] = store_bin(residual);
        modelled_power = add(modelled_power, get_power(residual));
    }
    ea_yield(job->yield_callback);
    const anc_real_t smoothing_error =
        add(multiply(modelled_power, FRACTION(1, 10 * ANC_BAND_BINS)), make_real(1, -60));
    for (int i = 0, k = first; i < ANC_BAND_BINS; i++, k++) {
        const anc_real_t variance = add(load_power(estimate->residual_variance[m][k]), smoothing_error);
        const anc_real_t power = get_power(complex_subtract(load_bin(estimate->residual[m][k]), load_bin(modelled[i])));
        const anc_real_t weight = divide(ONE, variance);
        weight_sum = add(weight_sum, weight);
        excess_sum = add(excess_sum, multiply(power, weight));
        cost->mismatch =
            add(cost->mismatch, multiply(subtract(power, variance), load_power(estimate->reference_spectrum[k])));
    }
    const anc_real_t excess = divide(clamp_negative(subtract(excess_sum, FRACTION(3 * ANC_BAND_BINS, 2))), weight_sum);
    for (int i = 0, k = first; i < ANC_BAND_BINS; i++, k++) {
        anc_complex_t residual = load_bin(modelled[i]);
        if (excess.mantissa > 0) {
            const anc_real_t weight = divide(excess, add(excess, load_power(estimate->residual_variance[m][k])));
            residual =
                complex_add(residual, scale(complex_subtract(load_bin(estimate->residual[m][k]), residual), weight));
        }
        cost->gradient[i] = complex_add(cost->gradient[i], correlate(residual, load_bin(secondaries[i])));
        cost->residual_power[i] = add(cost->residual_power[i], get_power(residual));
    }
}

/* Keeps the step short against the permitted gain. Where the filter is over that, adds a penalty that pulls it back.
 * Returns true if it is over by 3 dB. */
static bool limit_gain(const anc_job_t *job, int speaker, int k, band_cost_t *cost)
{
    const int i = k % ANC_BAND_BINS;
    const anc_complex_t filter = load_bin(job->estimate->filter[speaker][k]);
    anc_real_t inverse_limit = load_power(job->parameters->inverse_power_cap[speaker][k]);
#if ANC_CANCELS_FEEDBACK
    /* The loop through every loudspeaker's canceller error keeps a margin of 5 dB at one standard deviation. */
    const anc_path_estimate_t feedback = anc_get_path(job, anc_get_feedback_path(speaker), k);
    const anc_complex_t canceller = load_bin(job->estimate->canceller[speaker][k]);
    const anc_complex_t known_error = complex_subtract(feedback.response, canceller);
    anc_real_t variance = add(feedback.variance, shift_real(get_power(known_error), -1));
    if (k >= RESAMPLED_BINS) {
        variance = add(variance, anc_get_path_power(job, anc_get_feedback_path(speaker), k / ANC_BAND_BINS));
    }
    cost->curvature[i] = add(cost->curvature[i], multiply(cost->primary_power[i], variance));
    inverse_limit = get_max(inverse_limit, multiply(variance, FRACTION(3 * ANC_SPEAKERS, 1)));
#endif
    const anc_real_t min_curvature = get_square_root(multiply(get_power(cost->gradient[i]), inverse_limit));
    cost->curvature[i] = get_max(cost->curvature[i], shift_real(min_curvature, 1));
    const anc_real_t excess = multiply(get_power(filter), inverse_limit);
    if (!is_greater(excess, ONE)) return false;
    const anc_real_t fraction = subtract(ONE, convert_from_level(-convert_to_level(excess) / 2));
    /* It must hold in the notches of S too, where the gain is largest and the curvature least. */
    const anc_real_t band_curvature = anc_get_path_power(job, anc_get_speaker_path(speaker, 0), k / ANC_BAND_BINS);
    const anc_real_t penalty =
        add(shift_real(cost->curvature[i], 2), multiply(band_curvature, FRACTION(ANC_ERROR_MICS, 2)));
    cost->gradient[i] = complex_add(cost->gradient[i], scale(filter, multiply(penalty, fraction)));
    cost->curvature[i] = add(cost->curvature[i], penalty);
    return is_greater(excess, FRACTION(2, 1));
}

typedef struct {
    anc_real_t mismatch;      /* against the disturbance */
    anc_real_t residual;      /* under the reference's own spectrum, on the gradient's scale */
    anc_real_t reference_sum;
    bool is_over_limit;
} cost_t;

/* Other noise may come, so some of the design's spectrum is added to each bin of the reference's. */
static anc_real_t get_spectrum_floor(const anc_job_t *job, int k, anc_real_t reference_sum)
{
    return multiply(reference_sum, load_power(job->parameters->spectrum_floor[k / ANC_BAND_BINS]));
}

/* Writes the gradient, and the level of the curvature as `levels`, both on one scale. */
static cost_t compute_cost(const anc_job_t *job, int speaker, anc_bin_t *gradients, anc_channel_t *levels)
{
    anc_real_t reference_sum = ZERO, disturbance = ZERO, mismatch = ZERO, curvature_sum = ZERO, residual_sum = ZERO;
    for (int b = 0; b < ANC_BANDS; b++) {
        const anc_real_t reference = anc_estimate_sum_reference(job, b * ANC_BAND_BINS, ANC_BAND_BINS);
        reference_sum = add(reference_sum, reference);
        for (int m = 0; m < ANC_ERROR_MICS; m++) {
            disturbance = add(disturbance, multiply(reference, load_power(job->disturbance_gain[m][b])));
        }
    }
    cost_t total = {ZERO, ZERO, reference_sum, false};
    const anc_real_t normalization = shift_real(divide(ONE, disturbance), ANC_FRAME_BITS);
    for (int first = 0; first < ANC_BINS; first += ANC_BAND_BINS) {
        band_cost_t cost;
        cost.mismatch = mismatch;
        for (int i = 0; i < ANC_BAND_BINS; i++) {
            cost.gradient[i] = COMPLEX_ZERO;
            cost.curvature[i] = cost.residual_power[i] = cost.primary_power[i] = ZERO;
        }
        for (int m = 0; m < ANC_ERROR_MICS; m++) add_error_mic(job, speaker, m, first, &cost);
        mismatch = cost.mismatch;
        ea_yield(job->yield_callback);
        const anc_real_t floor = get_spectrum_floor(job, first, reference_sum);
        for (int i = 0, k = first; i < ANC_BAND_BINS; i++, k++) {
            if (limit_gain(job, speaker, k, &cost)) total.is_over_limit = true;
            const anc_real_t reference = load_power(job->estimate->reference_spectrum[k]);
            const anc_real_t density = multiply(add(reference, floor), normalization);
            total.residual = add(total.residual, multiply(cost.residual_power[i], reference));
            const anc_real_t curvature = multiply(cost.curvature[i], density);
            gradients[k] = store_bin(scale(cost.gradient[i], density));
            levels->samples[k] = (int16_t)ea_ssat(convert_to_level(curvature), 16);
            curvature_sum = add(curvature_sum, curvature);
            residual_sum = add(residual_sum, multiply(cost.residual_power[i], density));
        }
    }
    /* Gain is never free: a filter at the cap everywhere would pay a tenth of the residual. */
    const anc_real_t effort = add(shift_real(curvature_sum, -17),
                                  divide(multiply(residual_sum, FRACTION(1, 10)),
                                         load_power(job->parameters->max_power_gain)));
    const int32_t min_level = ea_ssat(convert_to_level(effort) - 256 * (ANC_FRAME_BITS - 1), 16);
    for (int k = 0; k < ANC_BINS; k++) {
        if (levels->samples[k] < min_level) levels->samples[k] = (int16_t)min_level;
    }
    total.mismatch = divide(mismatch, disturbance);
    total.residual = multiply(total.residual, normalization);
    return total;
}

/* Replaces the curvature's levels by 1 / G, where G is its minimum-phase square root, from the smoothed cepstrum. */
static void factorize(const anc_job_t *job, anc_channel_t *channel)
{
    anc_spectrum_t *workspace = job->workspace;
    const int32_t offset = channel->samples[ANC_BINS / 4];
    for (int k = 0; k < ANC_BINS; k++) {
        if (k % 256 == 0) ea_yield(job->yield_callback);
        int32_t level = channel->samples[k];
        if (k > 0 && channel->samples[k - 1] - 256 > level) level = channel->samples[k - 1] - 256;
        if (k + 1 < ANC_BINS && channel->samples[k + 1] - 256 > level) level = channel->samples[k + 1] - 256;
        anc_spectrum_set_bin(workspace, k, make_complex(level - offset, 0, 0));
    }
    anc_spectrum_inverse(workspace, job->yield_callback);
    *anc_spectrum_get_sample(workspace, 0) /= 2;
    anc_spectrum_truncate(workspace, ANC_BINS, ANC_BINS);
    anc_spectrum_forward(workspace, job->yield_callback);
    for (int k = 0; k < ANC_BINS; k++) {
        if (k % 128 == 0) ea_yield(job->yield_callback);
        const anc_complex_t logarithm = anc_spectrum_get_bin(workspace, k);
        const anc_real_t level = {logarithm.re, logarithm.exponent}, phase = {logarithm.im, logarithm.exponent};
        /* One unit of level is ln(2) / 256 radians, which is 115,677 / 2^28 of a turn. */
        const ea_complex_t phasor = anc_get_phasor((uint32_t)convert_to_fixed(phase, 4) * 115677u);
        channel->bins[k] = store_bin(scale(make_complex(phasor.re, phasor.im, -15),
                                           convert_from_level(-convert_to_fixed(level, 0) - offset / 2)));
    }
}

/* Leaves the direction of descent in the workspace, as taps. */
static void find_direction(const anc_job_t *job, const anc_bin_t *gradients, const anc_bin_t *inverse_factor)
{
    anc_spectrum_t *workspace = job->workspace;
    for (int k = 0; k < ANC_BINS; k++) {
        if (k % 256 == 0) ea_yield(job->yield_callback);
        anc_spectrum_set_bin(workspace, k, correlate(load_bin(gradients[k]), load_bin(inverse_factor[k])));
    }
    anc_spectrum_inverse(workspace, job->yield_callback);
    anc_spectrum_truncate(workspace, ANC_CORRECTION_TAPS, 0);
    anc_spectrum_forward(workspace, job->yield_callback);
    for (int k = 0; k < ANC_BINS; k++) {
        if (k % 256 == 0) ea_yield(job->yield_callback);
        const anc_complex_t bin = complex_multiply(anc_spectrum_get_bin(workspace, k), load_bin(inverse_factor[k]));
        anc_spectrum_set_bin(workspace, k, complex_negate(bin));
    }
    anc_spectrum_inverse(workspace, job->yield_callback);
    anc_spectrum_truncate(workspace, ANC_CORRECTION_TAPS, ANC_CORRECTION_TAPS / 5);
}

/* The line search along the direction whose spectrum is in the workspace. */
static anc_real_t choose_step(const anc_job_t *job, const cost_t *cost, const anc_bin_t *gradients,
                              const anc_bin_t *inverse_factor, anc_real_t step_fraction)
{
    anc_real_t slope = ZERO, curvature = ZERO, own_slope = ZERO, own_curvature = ZERO;
    for (int k = 0; k < ANC_BINS; k++) {
        if (k % 64 == 0) ea_yield(job->yield_callback);
        const anc_complex_t bin = anc_spectrum_get_bin(job->workspace, k);
        const anc_real_t bin_slope = negate(dot(load_bin(gradients[k]), bin));
        const anc_real_t bin_curvature = divide(get_power(bin), get_power(load_bin(inverse_factor[k])));
        const anc_real_t reference = load_power(job->estimate->reference_spectrum[k]);
        const anc_real_t fraction = divide(reference, add(reference, get_spectrum_floor(job, k, cost->reference_sum)));
        slope = add(slope, bin_slope);
        curvature = add(curvature, bin_curvature);
        own_slope = add(own_slope, multiply(bin_slope, fraction));
        own_curvature = add(own_curvature, multiply(bin_curvature, fraction));
    }
    const anc_real_t step = multiply(step_fraction, get_min(clamp_negative(divide(slope, curvature)), FRACTION(3, 2)));
    const int32_t drift = job->estimate->model.time_scale - ANC_TIME_SCALE_ONE;
    const bool has_changed = job->parameters->is_causal
        ? job->estimate->has_measurements || is_greater(cost->mismatch, FRACTION(1, 200))
        : is_greater(cost->mismatch, FRACTION(3, 100));
    if (has_changed || cost->is_over_limit) return step;
    /* A predictor that is fitted to the recent noise amplifies the next one, so choosing those is left to the selector.
     * But resampling does not retune a predictor, which needs the solver from about 1 C on. */
    if (!job->parameters->is_causal && (drift < 0 ? -drift : drift) < ANC_TIME_SCALE_ONE / 500) return ZERO;
    /* The stored filter was designed on a finer grid. On the measured plant it stays, unless the step gains 1 dB. */
    const anc_real_t gain = multiply(step, subtract(shift_real(own_slope, 1), multiply(step, own_curvature)));
    return is_greater(gain, multiply(cost->residual, FRACTION(1, 5))) ? step : ZERO;
}

anc_real_t anc_solver_step(const anc_job_t *job, int speaker, anc_real_t step_fraction, int32_t *correction)
{
    anc_spectrum_t *workspace = job->workspace;
    anc_bin_t *gradients = job->frame->reference.bins;
    anc_channel_t *factor = &job->frame->errors[0];
    int16_t *direction = job->frame->deviations[0].samples;
    const cost_t cost = compute_cost(job, speaker, gradients, factor);
    if (step_fraction.mantissa <= 0) return cost.mismatch;
    factorize(job, factor);
    find_direction(job, gradients, factor->bins);

    const int32_t exponent = anc_spectrum_find_exponent(workspace, 15);
    anc_spectrum_rescale(workspace, exponent);
    for (int n = 0; n < ANC_CORRECTION_TAPS; n++) direction[n] = (int16_t)*anc_spectrum_get_sample(workspace, n);
    anc_spectrum_forward(workspace, job->yield_callback);

    const anc_real_t step = choose_step(job, &cost, gradients, factor->bins, step_fraction);
    if (step.mantissa <= 0) return cost.mismatch;
    const int32_t tap_step = convert_to_fixed(shift_real(step, exponent), ANC_TAP_FRACTION_BITS + 12);
    for (int n = 0; n < ANC_CORRECTION_TAPS; n++) {
        correction[n] = ea_ssat(ea_narrow(correction[n] + ((int64_t)direction[n] * tap_step >> 12)), 30);
    }
    for (int k = 0; k < ANC_BINS; k++) {
        if (k % ANC_BAND_BINS == 0) ea_yield(job->yield_callback);
        anc_estimate_change_filter(job, speaker, k, scale(anc_spectrum_get_bin(workspace, k), step));
    }
    return cost.mismatch;
}
