#include "anc_adaptation.h"

#include "anc_arithmetic.h"
#include "anc_solver.h"
#include "anc_speaker_paths.h"

#define MAX_PROBE_FRAMES (ANC_PROBES ? 32 : 0)
#define GAIN_FIT_FRAME 3
#define MAX_REFINE_FRAMES 16
/* Without a time scale by then, the solver starts from the filter that allows for temperature. */
#define MAX_LOCK_FRAMES 6
/* Control resumes once anc_get_loop_gain is under this in every band. */
#define RESUME_LOOP_GAIN FRACTION(9, 100)
/* An error power over this fraction of a path's, or of the disturbance's, is a change of the plant. */
#define MAX_MISMATCH FRACTION(3, 100)
#define MIN_MISMATCH_FRAMES 4

void anc_adaptation_init(anc_adaptation_t *adaptation, const anc_job_t *job, int filter_index)
{
    adaptation->is_initialized = true;
    adaptation->is_fit_turn = adaptation->is_canceller_off = adaptation->is_confirmed = false;
    adaptation->has_thermometer = adaptation->is_identified = adaptation->is_tuned = adaptation->needs_loading = false;
    adaptation->frame_count = adaptation->probe_frames = adaptation->next_speaker = 0;
    adaptation->mismatch = adaptation->min_mismatch = ZERO;
    adaptation->tuning.filter_index = filter_index;
    adaptation->tuning.is_locked = false;
    adaptation->tuning.gain = ONE;
    anc_tuning_clear_correction(&adaptation->tuning);
    anc_estimate_init(job);
    anc_tuning_update_estimate(&adaptation->tuning, job);
}

static void lock_time_scale(anc_adaptation_t *adaptation, const anc_job_t *job)
{
    if (adaptation->tuning.is_locked) return;
    adaptation->tuning.is_locked = true;
    anc_tuning_clear_correction(&adaptation->tuning);
    if (job->estimate->prior == ANC_PRIOR_DESIGN) anc_speaker_paths_reset(job, ANC_PRIOR_CONFIRMED);
}

/* The air has changed with the thermometer's reading, so R keeps its distance from the model. */
static void move_primary(const anc_job_t *job, const anc_model_t *previous)
{
    anc_estimate_t *estimate = job->estimate;
    for (int path = 0; path < ANC_PATHS; path++) {
        if (anc_get_path_class(path) == ANC_FEEDBACK) continue;
        const int m = path < ANC_ERROR_MICS ? path : (path - ANC_ERROR_MICS) % ANC_SPEAKER_MICS;
        for (int k = 0; k < ANC_BINS; k++) {
            if (k % (4 * ANC_BAND_BINS) == 0) ea_yield(job->yield_callback);
            anc_complex_t change =
                complex_subtract(anc_model_get_response(&estimate->model, job->parameters, path, k, NULL),
                                 anc_model_get_response(previous, job->parameters, path, k, NULL));
            if (path >= ANC_ERROR_MICS) {
                change = complex_multiply(change, load_bin(estimate->filter[anc_get_path_speaker(path)][k]));
            }
            estimate->residual[m][k] = store_bin(complex_add(load_bin(estimate->residual[m][k]), change));
        }
    }
}

void anc_adaptation_configure(anc_adaptation_t *adaptation, const anc_job_t *job, int filter_index,
                              int32_t millidegrees, bool is_driving)
{
    bool has_changed = filter_index != adaptation->tuning.filter_index;
    /* A predictor's correction suits only the noise that it was fitted to. */
    if (has_changed && !job->parameters->is_causal) anc_tuning_clear_correction(&adaptation->tuning);
    adaptation->tuning.filter_index = filter_index;
    adaptation->has_thermometer = millidegrees != ANC_TEMPERATURE_AUTOMATIC;
    /* A job that has run the solver leaves a new reading to the next one. */
    if (adaptation->has_thermometer && !adaptation->needs_loading) {
        const anc_model_t previous = job->estimate->model;
        anc_model_set_temperature(&job->estimate->model, millidegrees);
        if (job->estimate->model.time_scale != previous.time_scale || !adaptation->tuning.is_locked) {
            if (is_driving) move_primary(job, &previous);
            lock_time_scale(adaptation, job);
            has_changed = true;
        }
    }
    if (!has_changed) return;
    if (is_driving) anc_tuning_update_estimate(&adaptation->tuning, job);
    if (adaptation->is_tuned || adaptation->has_thermometer) adaptation->needs_loading = true;
}

static bool refine_model(const anc_adaptation_t *adaptation, const anc_job_t *job, bool has_probe)
{
    const anc_fit_options_t options = {has_probe, adaptation->has_thermometer};
    const bool has_converged = anc_fit_refine(job, options);
    if (has_probe) anc_speaker_paths_update(job);
    return has_converged;
}

/* The loudspeakers take turns, which bounds the cost of a job. */
static anc_real_t run_solver(anc_adaptation_t *adaptation, const anc_job_t *job, anc_real_t step_fraction)
{
    const int speaker = adaptation->next_speaker;
    adaptation->next_speaker = (speaker + 1) % ANC_SPEAKERS;
    if (ANC_IS_FIXED_FILTER(adaptation->tuning.filter_index)) step_fraction = ZERO;
    return anc_solver_step(job, speaker, step_fraction, adaptation->tuning.correction[speaker]);
}

static void start_probe(anc_adaptation_t *adaptation, const anc_job_t *job)
{
    adaptation->is_confirmed = false;
    adaptation->probe_frames = MAX_PROBE_FRAMES;
    adaptation->frame_count = 0;
    if (ANC_PROBES) anc_speaker_paths_reset(job, ANC_PRIOR_UNKNOWN);
}

/* The probe starts when the estimate stops explaining R, and ends when F is known well enough. */
static void schedule_probe(anc_adaptation_t *adaptation, const anc_job_t *job)
{
    if (adaptation->probe_frames) {
        adaptation->min_mismatch = clamp_negative(adaptation->mismatch);
        adaptation->probe_frames -= ANC_SPEAKERS > 1 ? 1 : 2;
        if (adaptation->frame_count >= ANC_MIN_PROBE_FRAMES &&
            is_greater(ANC_FINAL_LOOP_GAIN, anc_tuning_get_loop_gain(job))) {
            adaptation->probe_frames = 0;
        }
    } else if (ANC_PROBES && adaptation->frame_count >= MIN_MISMATCH_FRAMES &&
               is_greater(adaptation->mismatch,
                          add(MAX_MISMATCH, multiply(adaptation->min_mismatch, FRACTION(3, 1))))) {
        start_probe(adaptation, job);
    }
}

/* Whether each P and S equals its measurement at the present temperature, at one bin of each band. The bands are
 * weighted by the reference's spectrum and the design's, as in the solver. */
static bool matches_measured_paths(const anc_job_t *job)
{
    anc_model_t measured;
    anc_model_init(&measured);
    measured.time_scale = job->estimate->model.time_scale;
    const anc_real_t floor_scale = shift_real(anc_estimate_sum_reference(job, 0, ANC_BINS), ANC_BAND_BITS);
    bool is_match = true;
    for (int path = 0; path < ANC_PATHS; path++) {
        if (anc_get_path_class(path) == ANC_FEEDBACK) continue;
        anc_real_t error_power = ZERO, power = ZERO;
        for (int b = 0, k = ANC_BAND_BINS / 2; b < ANC_BANDS; b++, k += ANC_BAND_BINS) {
            ea_yield(job->yield_callback);
            const anc_real_t weight = add(anc_estimate_sum_reference(job, b * ANC_BAND_BINS, ANC_BAND_BINS),
                                          multiply(floor_scale, load_power(job->parameters->spectrum_floor[b])));
            const anc_complex_t expected = anc_model_get_response(&measured, job->parameters, path, k, NULL);
            const anc_complex_t estimated = anc_get_path_class(path) == ANC_PRIMARY
                ? anc_model_get_response(&job->estimate->model, job->parameters, path, k, NULL)
                : anc_get_path(job, path, k).response;
            error_power = add(error_power, multiply(weight, get_power(complex_subtract(estimated, expected))));
            power = add(power, multiply(weight, get_power(expected)));
        }
        if (is_greater(error_power, multiply(power, MAX_MISMATCH))) is_match = false;
    }
    return is_match;
}

/* Fixed filters suit only the measured plant. Without this test, one false alarm would exclude them until a reset. */
static void confirm_measured_plant(anc_adaptation_t *adaptation, const anc_job_t *job)
{
    adaptation->is_confirmed = matches_measured_paths(job) && !adaptation->probe_frames &&
        adaptation->frame_count >= MIN_MISMATCH_FRAMES && is_greater(MAX_MISMATCH, adaptation->mismatch);
}

bool anc_adaptation_track(anc_adaptation_t *adaptation, const anc_job_t *job, bool has_probe, anc_real_t residual)
{
    const anc_coherence_t *innovation = &job->estimate->innovation;
    if (anc_coherence_exceeds(innovation, multiply(innovation->disturbance, FRACTION(1, 5)), FRACTION(7, 2))) {
        return false;
    }
    if (adaptation->frame_count < INT32_MAX) adaptation->frame_count++;
    /* One frame cannot show a change, and a suspected one must not be tracked. */
    if (anc_coherence_exceeds(innovation, multiply(innovation->disturbance, FRACTION(1, 10)), FRACTION(2, 1)) ||
        (adaptation->frame_count < 2 && !has_probe)) return true;

    /* The fit and a round of the solver take turns, which halves the cost of a job. */
    anc_tuning_t *tuning = &adaptation->tuning;
    adaptation->is_fit_turn = !adaptation->is_fit_turn && (adaptation->next_speaker == 0 || !tuning->is_locked);
    if (adaptation->is_fit_turn) {
        if (refine_model(adaptation, job, has_probe)) lock_time_scale(adaptation, job);
        return true;
    }
    for (int s = 0; s < ANC_SPEAKERS; s++) {
        for (int n = 0; n < ANC_CORRECTION_TAPS; n++) tuning->correction[s][n] -= tuning->correction[s][n] / 128;
    }
    anc_tuning_update_estimate(tuning, job);
    /* A fixed filter starts no probe: it cannot use the result, and its peaks in R pass for a mismatch. */
    const bool can_solve = tuning->is_locked || adaptation->frame_count > MAX_LOCK_FRAMES;
    if ((can_solve && !ANC_IS_FIXED_FILTER(tuning->filter_index)) || adaptation->probe_frames) {
        const anc_real_t step = is_greater(ONE, residual) ? FRACTION(3, 4) : ZERO;
        const anc_real_t mismatch = get_min(residual, run_solver(adaptation, job, step));
        adaptation->mismatch = approach(adaptation->mismatch, mismatch, FRACTION(1, 3));
        schedule_probe(adaptation, job);
        if (ANC_FIXED_FILTERS) confirm_measured_plant(adaptation, job);
    }
    adaptation->needs_loading = true;
    return true;
}

void anc_adaptation_begin_search(anc_adaptation_t *adaptation, const anc_job_t *job)
{
    adaptation->is_identified = true;
    anc_tuning_clear_correction(&adaptation->tuning);
    anc_estimate_reset_residual(job);
    start_probe(adaptation, job);
}

anc_search_outcome_t anc_adaptation_search(anc_adaptation_t *adaptation, const anc_job_t *job, int *speaker)
{
    const anc_fit_options_t options = {ANC_PROBES, adaptation->has_thermometer};
    const anc_search_outcome_t outcome = anc_fit_search(job, options, speaker);
    if (outcome > ANC_SEARCH_UNLIKE_MODEL) return outcome;
    if (outcome == ANC_SEARCH_UNLIKE_MODEL && ANC_CANCELS_FEEDBACK && !adaptation->is_canceller_off) {
        /* The canceller puts the probe into the reference even with the loudspeaker off, which looks like a path. */
        for (int s = 0; s < ANC_SPEAKERS; s++) job->estimate->model.gains[ANC_FEEDBACK][s] = ZERO;
        adaptation->is_canceller_off = adaptation->needs_loading = true;
        return outcome;
    }
    adaptation->is_canceller_off = false;
    /* So far S was measured through the old canceller's error, so its measurement starts again. */
    start_probe(adaptation, job);
    adaptation->tuning.is_locked = adaptation->needs_loading = true;
    return ANC_SEARCH_FOUND;
}

static void remove_filter(const anc_job_t *job)
{
    for (int s = 0; s < ANC_SPEAKERS; s++) {
        for (int k = 0; k < ANC_BINS; k++) {
            if (k % ANC_BAND_BINS == 0) ea_yield(job->yield_callback);
            anc_estimate_change_filter(job, s, k, complex_negate(load_bin(job->estimate->filter[s][k])));
        }
    }
    ea_clear(job->estimate->filter, sizeof job->estimate->filter);
}

bool anc_adaptation_refine(anc_adaptation_t *adaptation, const anc_job_t *job, bool has_probe)
{
    const int32_t frame_count = ++adaptation->frame_count;
    adaptation->is_fit_turn = frame_count <= GAIN_FIT_FRAME || frame_count % 2;
    if (adaptation->is_fit_turn) {
        refine_model(adaptation, job, has_probe);
        if (frame_count == GAIN_FIT_FRAME) anc_tuning_fit_gain(&adaptation->tuning, job);
        else adaptation->needs_loading = frame_count < GAIN_FIT_FRAME;
        return false;
    }
    adaptation->needs_loading = true;
    /* The solver works on the estimate alone, until the filter is safe to play. */
    anc_tuning_update_estimate(&adaptation->tuning, job);
    run_solver(adaptation, job, ONE);
    if (ANC_PROBES && adaptation->frame_count < MAX_REFINE_FRAMES &&
        is_greater(anc_tuning_get_loop_gain(job), RESUME_LOOP_GAIN)) {
        remove_filter(job);
        return false;
    }
    anc_estimate_restart_tracking(job, FRACTION(3, 10));
    adaptation->frame_count = 0;
    adaptation->mismatch = ZERO;
    return true;
}
