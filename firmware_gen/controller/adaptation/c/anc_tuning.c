#include "anc_tuning.h"

#include "anc_arithmetic.h"
#include "anc_resampler.h"
#include "anc_speaker_paths.h"

/* Resampled taps, plus `added_count` taps from a correction or from the workspace. */
typedef struct {
    anc_resampler_t resampler;
    const int32_t *added;
    int added_count;
    const anc_job_t *job;
} tap_source_t;

void anc_tuning_clear_correction(anc_tuning_t *tuning) { ea_clear(tuning->correction, sizeof tuning->correction); }

static void open_control_taps(const anc_tuning_t *tuning, const anc_job_t *job, int speaker, tap_source_t *source)
{
    const anc_model_t *model = &job->estimate->model;
    const int bank = tuning->is_locked ? ANC_BANKS - 1 : 0;
    source->resampler.taps = job->parameters->control_taps[bank][tuning->filter_index][speaker];
    source->resampler.tap_count = ANC_FIR_TAPS;
    source->resampler.fraction_bits = job->parameters->control_fraction_bits[bank][tuning->filter_index][speaker];
    /* A causal filter is -P / S. A predictor's weight is at tap 0, which must stay there. */
    const bool is_causal = job->parameters->is_causal;
    const int32_t delay = is_causal ? model->delays[ANC_PRIMARY] - model->delays[ANC_SECONDARY] : 0;
    const anc_real_t ratio = divide(model->gains[ANC_PRIMARY][0], model->gains[ANC_SECONDARY][speaker]);
    anc_resampler_configure(&source->resampler, model, is_causal ? -job->parameters->latency : 0, delay,
                            multiply(clamp_magnitude(ratio, FRACTION(4, 1)), tuning->gain));
    source->added = tuning->correction[speaker];
    source->added_count = ANC_CORRECTION_TAPS;
    source->job = job;
    if (ANC_IS_FIXED_FILTER(tuning->filter_index)) {
        anc_resampler_configure_identity(&source->resampler);
        source->added_count = 0;
    }
}

static void read_control_taps(void *context, int first, int count, int32_t *taps)
{
    const tap_source_t *source = (const tap_source_t *)context;
    for (int i = 0, n = first; i < count; i++, n++) {
        if (i % 64 == 0) ea_yield(source->job->yield_callback);
        taps[i] = anc_resampler_get_tap(&source->resampler, n) + (n < source->added_count ? source->added[n] : 0);
    }
}

/* Adds tap n of a filter of any length to the workspace's frame. */
EA_INLINE void fold_tap(anc_spectrum_t *workspace, int n, int32_t tap)
{
    int32_t *sample = anc_spectrum_get_sample(workspace, n % ANC_FRAME_SAMPLES);
    *sample = n < ANC_FRAME_SAMPLES ? tap : n & ANC_FRAME_SAMPLES ? ea_qsub(*sample, tap) : ea_qadd(*sample, tap);
}

/* Leaves one loudspeaker's response in the workspace. */
static void compute_control_response(const anc_tuning_t *tuning, const anc_job_t *job, int speaker)
{
    tap_source_t source;
    open_control_taps(tuning, job, speaker, &source);
    anc_spectrum_truncate(job->workspace, ANC_FIR_TAPS, 0);
    for (int first = 0; first < ANC_FIR_TAPS; first += 64) {
        int32_t taps[64];
        const int count = ANC_FIR_TAPS - first < 64 ? ANC_FIR_TAPS - first : 64;
        read_control_taps(&source, first, count, taps);
        for (int i = 0; i < count; i++) fold_tap(job->workspace, first + i, taps[i]);
    }
    job->workspace->exponent = -ANC_TAP_FRACTION_BITS;
    anc_spectrum_forward(job->workspace, job->yield_callback);
}

void anc_tuning_update_estimate(const anc_tuning_t *tuning, const anc_job_t *job)
{
    for (int s = 0; s < ANC_SPEAKERS; s++) {
        compute_control_response(tuning, job, s);
        for (int k = 0; k < ANC_BINS; k++) {
            if (k % ANC_BAND_BINS == 0) ea_yield(job->yield_callback);
            const anc_complex_t response = anc_spectrum_get_bin(job->workspace, k);
            anc_estimate_change_filter(job, s, k, complex_subtract(response, load_bin(job->estimate->filter[s][k])));
        }
    }
}

anc_real_t anc_tuning_get_loop_gain(const anc_job_t *job)
{
    anc_real_t worst = ZERO;
    for (int b = 0; b < ANC_BANDS && ANC_CANCELS_FEEDBACK; b++) {
        ea_yield(job->yield_callback);
        worst = get_max(worst, anc_get_loop_gain(job, b));
    }
    return worst;
}

void anc_tuning_fit_gain(anc_tuning_t *tuning, const anc_job_t *job)
{
    anc_estimate_t *estimate = job->estimate;
    tuning->gain = ONE;
    if (ANC_IS_FIXED_FILTER(tuning->filter_index)) return;
    for (int s = 0; s < ANC_SPEAKERS; s++) {
        compute_control_response(tuning, job, s);
        for (int k = 0; k < ANC_BINS; k++) {
            if (k % 256 == 0) ea_yield(job->yield_callback);
            estimate->filter[s][k] = store_bin(anc_spectrum_get_bin(job->workspace, k));
        }
    }
    anc_real_t cross = ZERO, energy = ZERO;
    for (int m = 0; m < ANC_ERROR_MICS; m++) {
        for (int k = 0; k < ANC_BINS / 4; k++) {
            if (k % ANC_BAND_BINS == 0) ea_yield(job->yield_callback);
            anc_complex_t output = COMPLEX_ZERO;
            for (int s = 0; s < ANC_SPEAKERS; s++) {
                const anc_complex_t secondary = anc_get_path(job, anc_get_speaker_path(s, m), k).response;
                output = complex_add(output, complex_multiply(secondary, load_bin(estimate->filter[s][k])));
            }
            /* Every bin with a measurement counts alike, so that one tone does not decide. */
            const anc_real_t variance = add(load_power(estimate->residual_variance[m][k]),
                                            load_power(job->disturbance_gain[m][k / ANC_BAND_BINS]));
            const anc_complex_t weighted = scale(output, divide(ONE, add(variance, make_real(1, -40))));
            cross = subtract(cross, dot(load_bin(estimate->residual[m][k]), weighted));
            energy = add(energy, dot(output, weighted));
        }
    }
    /* The window weakens the measured P, and the solver corrects a moderate error. */
    const anc_real_t gain = clamp_negative(divide(cross, energy));
    if (is_greater(FRACTION(1, 2), gain)) tuning->gain = gain;
    ea_clear(estimate->filter, sizeof estimate->filter);
}

#if ANC_CANCELS_FEEDBACK
/* The canceller's tap n is the path's tap n + 1. The workspace holds the deviation's taps, and receives the total. */
static void read_feedback_taps(void *context, int first, int count, int32_t *taps)
{
    const tap_source_t *source = (const tap_source_t *)context;
    anc_spectrum_t *workspace = source->job->workspace;
    for (int i = 0, n = first + 1; i < count; i++, n++) {
        if (i % 64 == 0) ea_yield(source->job->yield_callback);
        taps[i] = anc_resampler_get_tap(&source->resampler, n - 1);
        if (n < source->added_count) taps[i] += *anc_spectrum_get_sample(workspace, n);
        fold_tap(workspace, n, taps[i]);
    }
}

static void load_canceller(const anc_job_t *job, int speaker, anc_feedback_filter_t *filter)
{
    anc_estimate_t *estimate = job->estimate;
    anc_spectrum_t *workspace = job->workspace;
    tap_source_t source;
    source.resampler.taps = job->parameters->feedback_taps[speaker];
    source.resampler.tap_count = ANC_FEEDBACK_TAPS;
    source.resampler.fraction_bits = job->parameters->feedback_fraction_bits[speaker];
    anc_resampler_configure(&source.resampler, &estimate->model, job->parameters->latency - (1 << 16),
                            estimate->model.delays[ANC_FEEDBACK], estimate->model.gains[ANC_FEEDBACK][speaker]);
    source.added_count = !estimate->has_measurements ? 0 : ANC_FEEDBACK_TAPS < ANC_BINS ? ANC_FEEDBACK_TAPS : ANC_BINS;
    source.job = job;
    if (source.added_count) {
        for (int k = 0; k < ANC_BINS; k++) {
            if (k % (2 * ANC_BAND_BINS) == 0) ea_yield(job->yield_callback);
            anc_spectrum_set_bin(workspace, k, anc_get_path(job, anc_get_feedback_path(speaker), k).deviation);
        }
        anc_spectrum_inverse(workspace, job->yield_callback);
        anc_spectrum_rescale(workspace, -ANC_TAP_FRACTION_BITS);
    }
    anc_spectrum_truncate(workspace, source.added_count, source.added_count == ANC_BINS ? ANC_BINS / 4 : 0);
    *anc_spectrum_get_sample(workspace, 0) = 0;
    workspace->exponent = -ANC_TAP_FRACTION_BITS;
    anc_feedback_scratch_t scratch;
    anc_feedback_load(filter, 0, read_feedback_taps, &source, &scratch);

    /* What the canceller no longer removes from the reference reaches R through W and P. */
    anc_spectrum_forward(workspace, job->yield_callback);
    for (int k = 0; k < ANC_BINS; k++) {
        if (k % (2 * ANC_BAND_BINS) == 0) ea_yield(job->yield_callback);
        const anc_complex_t response = anc_spectrum_get_bin(workspace, k);
        const anc_complex_t loop_change = complex_multiply(load_bin(estimate->filter[speaker][k]),
            complex_subtract(response, load_bin(estimate->canceller[speaker][k])));
        estimate->canceller[speaker][k] = store_bin(response);
        for (int m = 0; m < ANC_ERROR_MICS && estimate->filter[speaker][k]; m++) {
            const anc_complex_t primary =
                anc_model_get_response(&estimate->model, job->parameters, anc_get_primary_path(m), k, NULL);
            estimate->residual[m][k] =
                store_bin(complex_add(load_bin(estimate->residual[m][k]), complex_multiply(primary, loop_change)));
        }
    }
}
#endif

void anc_tuning_load(const anc_tuning_t *tuning, const anc_job_t *job, anc_filters_t *filters)
{
    for (int s = 0; s < ANC_SPEAKERS; s++) {
#if ANC_CANCELS_FEEDBACK
        load_canceller(job, s, &filters->feedback[s]);
#endif
        tap_source_t source;
        open_control_taps(tuning, job, s, &source);
        anc_fir_load(&filters->control, s, read_control_taps, &source, job->scratch);
    }
}
