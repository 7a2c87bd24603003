#include "anc_supervisor.h"

#include "anc_arithmetic.h"

#define JOBS(seconds) ((seconds) * ANC_SAMPLE_RATE_HZ / supervisor->job_period_samples + 1)
#define RETRY_WINDOW_JOBS JOBS(10)
#define TEST_FRAMES (ANC_ADAPTS ? 5 : 4)
/* A test that has not decided by then starts again, since the plant may have changed meanwhile. */
#define MAX_TEST_FRAMES 30
#define HALF_GAIN_FRAMES 4
/* The probe pauses after this many frames in a row that adaptation cannot use. */
#define MAX_UNUSABLE_FRAMES 8
/* Loud noise clips now and then. That is harmless up to 2% of a frame. */
#define MAX_CLIP_COUNT (ANC_FRAME_SAMPLES / 50)
/* A reference that clips this much no longer describes the noise. */
#define OVERLOAD_CLIP_COUNT (ANC_FRAME_SAMPLES / 5)

void anc_supervisor_init(anc_supervisor_t *supervisor)
{
    ea_clear(&supervisor->result, sizeof supervisor->result);
    supervisor->parameters = NULL;
    supervisor->load_count = 0;
    supervisor->mode = ANC_MODE_CONTROL;
#if ANC_ADAPTS
    supervisor->adaptation.is_initialized = false;
    supervisor->hold_jobs = 0;
#endif
}

/* Discards all that is known of the plant, and starts from a new parameter block. */
static void restart(anc_supervisor_t *supervisor, const anc_parameters_t *parameters, uint32_t load_count)
{
#if ANC_ADAPTS
    const uint32_t fallback_count = supervisor->result.fallback_count;
#endif
    anc_supervisor_init(supervisor);
    ea_clear(&supervisor->reduction_means, sizeof supervisor->reduction_means);
    supervisor->parameters = parameters;
    supervisor->load_count = load_count;
    supervisor->job_period_samples = ANC_JOB_PERIOD_SAMPLES + anc_get_error_lag(parameters);
    supervisor->failure_count = supervisor->backoff_jobs = supervisor->half_gain_frames = 0;
    supervisor->running_jobs = RETRY_WINDOW_JOBS;
    supervisor->suspect_gain = ZERO;
    supervisor->disturbance_gain = convert_from_level(parameters->disturbance_level);
    supervisor->residual_fraction = FRACTION(1, 10);
    anc_detector_init(&supervisor->detector, parameters);
#if ANC_ADAPTS
    supervisor->result.fallback_count = fallback_count;
    supervisor->probe.seed = 1;
    supervisor->unusable_frame_count = 0;
    supervisor->last_reference = supervisor->last_disturbance = ZERO;
#endif
}

/* The state of one job. */
typedef struct {
    anc_supervisor_t *supervisor;
    const anc_request_t *request;
    anc_analysis_t analysis;
    int clipped_mic; /* an index of clip_counts, or -1 */
#if ANC_ADAPTS
    anc_job_t job;
    bool has_probe; /* the frame holds the probe, and no other deviation from the filter */
#endif
} context_t;

static void report_status(anc_supervisor_t *supervisor, anc_status_t status, int channel)
{
    supervisor->result.status = status;
    supervisor->result.fault_channel = channel;
}

static void begin_test(context_t *context)
{
    context->supervisor->mode = ANC_MODE_TEST;
    anc_detector_restart(&context->supervisor->detector);
#if ANC_ADAPTS
    anc_adaptation_begin_search(&context->supervisor->adaptation, &context->job);
#endif
}

/* Waits 4, 8 and then 16 s. With a probe a retry is itself an identification, so the waits start at 1 s. */
static void begin_backoff(anc_supervisor_t *supervisor)
{
    if (supervisor->failure_count < 5) supervisor->failure_count++;
    const int bits = supervisor->failure_count + (ANC_PROBES ? -1 : 1);
    supervisor->backoff_jobs = JOBS(1 << (bits < 4 ? bits : 4));
    supervisor->mode = ANC_MODE_BACKOFF;
    supervisor->suspect_gain = ZERO;
}

static void stop_control(context_t *context, anc_status_t status)
{
    anc_supervisor_t *supervisor = context->supervisor;
    report_status(supervisor, status, 0);
#if ANC_ADAPTS
    supervisor->result.fallback_count++;
    supervisor->hold_jobs = 0;
#endif
    if (supervisor->running_jobs >= RETRY_WINDOW_JOBS) supervisor->failure_count = 0;
    if (supervisor->running_jobs < RETRY_WINDOW_JOBS || (!ANC_ADAPTS && status == ANC_MUTED_HOWLING)) {
        begin_backoff(supervisor);
    } else {
        begin_test(context);
    }
}

static void resume_control(anc_supervisor_t *supervisor)
{
    supervisor->mode = ANC_MODE_CONTROL;
    supervisor->running_jobs = 0;
    /* Without a probe, nothing has shown that the loudspeakers work as designed. */
    supervisor->half_gain_frames = !ANC_PROBES && supervisor->failure_count ? HALF_GAIN_FRAMES : 0;
    report_status(supervisor, ANC_RUNNING, 0);
    anc_detector_calibrate(&supervisor->detector);
    anc_detector_restart(&supervisor->detector);
}

/* A frame's sum over bins as a level of anc_ceiling.h. */
static int32_t convert_to_block_level(anc_real_t power)
{
    const int32_t level =
        convert_to_level(multiply(power, make_real(ANC_CEILING_BLOCK_SAMPLES, 32 - 2 * ANC_FRAME_BITS)));
    return level > 0 ? level : 0;
}

static void update_ceiling(context_t *context)
{
    anc_supervisor_t *supervisor = context->supervisor;
    const anc_analysis_t *analysis = &context->analysis;
    const anc_real_t fraction = get_min(divide(analysis->error, analysis->disturbance), ONE);
    /* Real noise that rises takes the error with it. */
    const anc_real_t min_fraction = shift_real(get_max(supervisor->residual_fraction, FRACTION(1, 300)), -3);
    supervisor->disturbance_gain =
        approach(supervisor->disturbance_gain, divide(analysis->disturbance, analysis->reference), FRACTION(1, 8));
    supervisor->residual_fraction = approach(supervisor->residual_fraction, fraction, FRACTION(1, 8));
    if (is_greater(FRACTION(1, 2), fraction) && is_greater(fraction, min_fraction)) {
        supervisor->result.ceiling.verified_level = convert_to_block_level(analysis->broadband_reference);
    }
}

static void run_control(context_t *context)
{
    anc_supervisor_t *supervisor = context->supervisor;
    const anc_detector_t *detector = &supervisor->detector;
    const anc_coherence_t coherence = anc_detector_get_coherence(detector);
    if (anc_detector_is_louder(detector)) {
        supervisor->suspect_gain = divide(coherence.power, detector->reference_sum);
        stop_control(context, ANC_ADAPTS || supervisor->failure_count ? ANC_MUTED_LOUDER : ANC_MUTED_IDENTIFYING);
        return;
    }
    if (anc_detector_suspects_error_mic(detector) ||
        context->request->clip_counts[ANC_ERROR_MICS] > OVERLOAD_CLIP_COUNT) {
        supervisor->suspect_gain = ZERO;
        stop_control(context, ANC_MUTED_IDENTIFYING);
        return;
    }
    if (supervisor->half_gain_frames) {
        if (is_greater(coherence.disturbance, coherence.power) && --supervisor->half_gain_frames == 0) {
            anc_detector_restart(&supervisor->detector);
        }
        return;
    }
    if (context->request->is_attenuated || context->clipped_mic >= 0) return;
    for (int m = 0; m < ANC_ERROR_MICS; m++) {
        if (detector->silent_error_count[m]) return;
    }
    update_ceiling(context);
#if ANC_ADAPTS
    if (supervisor->hold_jobs) return;
    anc_estimate_update(&context->job, context->has_probe);
    const anc_real_t residual = divide(coherence.power, coherence.disturbance);
    if (!anc_adaptation_track(&supervisor->adaptation, &context->job, context->has_probe, residual)) {
        stop_control(context, ANC_MUTED_IDENTIFYING);
    }
#endif
}

/* Muted. Returns false, and reports the sensor, unless the errors are coherent with the reference. */
static bool check_sensors(context_t *context)
{
    anc_supervisor_t *supervisor = context->supervisor;
    const anc_coherence_t coherence = anc_detector_get_coherence(&supervisor->detector);
    const int failed_mic = anc_detector_find_failed_error_mic(&supervisor->detector);
    if (failed_mic >= 0) {
        report_status(supervisor, ANC_MUTED_ERROR_MIC_FAULT, failed_mic);
    } else if (anc_coherence_exceeds(&coherence, multiply(coherence.disturbance, FRACTION(1, 50)), FRACTION(5, 2))) {
        return true;
    } else if (supervisor->detector.frame_count < MAX_TEST_FRAMES) {
        return false;
    } else {
        report_status(supervisor, ANC_MUTED_REFERENCE_FAULT, 0);
    }
    begin_test(context);
    return false;
}

#if ANC_ADAPTS
static bool has_sensor_fault(const anc_supervisor_t *supervisor)
{
    const anc_status_t status = supervisor->result.status;
    return status == ANC_MUTED_ERROR_MIC_FAULT || status == ANC_MUTED_REFERENCE_FAULT;
}
#endif

static void run_test(context_t *context)
{
    anc_supervisor_t *supervisor = context->supervisor;
#if ANC_ADAPTS
    anc_estimate_update(&context->job, context->has_probe);
#endif
    if (supervisor->detector.frame_count < TEST_FRAMES || !check_sensors(context)) return;
#if ANC_ADAPTS
    if (ANC_PROBES && has_sensor_fault(supervisor)) {
        /* The sensor works again, and these frames had no probe. */
        report_status(supervisor, ANC_MUTED_IDENTIFYING, 0);
        begin_test(context);
        return;
    }
    int speaker = 0;
    const anc_search_outcome_t outcome = anc_adaptation_search(&supervisor->adaptation, &context->job, &speaker);
    if (outcome == ANC_SEARCH_FOUND) {
        supervisor->mode = ANC_MODE_REFINE;
        if (supervisor->result.status > ANC_MUTED_IDENTIFYING) report_status(supervisor, ANC_MUTED_IDENTIFYING, 0);
    } else if (outcome == ANC_SEARCH_UNLIKE_MODEL) {
        begin_test(context);
    } else if (outcome == ANC_SEARCH_SPEAKER_SILENT || supervisor->detector.frame_count >= MAX_TEST_FRAMES) {
        report_status(supervisor, ANC_MUTED_SPEAKER_FAULT, speaker);
        /* A constant wait, so that an amplifier is found soon after it is switched on. */
        supervisor->mode = ANC_MODE_BACKOFF;
        supervisor->backoff_jobs = JOBS(4);
    }
#else
    const anc_real_t muted_gain =
        divide(anc_detector_get_coherence(&supervisor->detector).power, supervisor->detector.reference_sum);
    if (is_greater(supervisor->suspect_gain, multiply(muted_gain, FRACTION(5, 4)))) {
        report_status(supervisor, ANC_MUTED_LOUDER, 0);
        begin_backoff(supervisor);
    } else {
        resume_control(supervisor);
    }
#endif
}

static void run_mode(context_t *context)
{
    anc_supervisor_t *supervisor = context->supervisor;
    if (supervisor->mode == ANC_MODE_CONTROL) {
        if (supervisor->running_jobs < RETRY_WINDOW_JOBS) supervisor->running_jobs++;
        if (context->request->is_tripped) {
            supervisor->suspect_gain = ZERO;
            stop_control(context, ANC_MUTED_HOWLING);
            return;
        }
    }
    if (supervisor->mode == ANC_MODE_BACKOFF) {
        if (--supervisor->backoff_jobs <= 0) begin_test(context);
        return;
    }
    if (supervisor->mode != ANC_MODE_CONTROL && context->clipped_mic >= 0) {
        const bool is_error_mic = context->clipped_mic < ANC_ERROR_MICS;
        report_status(supervisor, is_error_mic ? ANC_MUTED_ERROR_MIC_FAULT : ANC_MUTED_REFERENCE_FAULT,
                      is_error_mic ? context->clipped_mic : 0);
        begin_test(context);
        return;
    }
    const bool was_silent =
        supervisor->result.status == ANC_MUTED_REFERENCE_FAULT && supervisor->mode == ANC_MODE_CONTROL;
    if (anc_detector_is_reference_silent(&supervisor->detector)) {
        report_status(supervisor, ANC_MUTED_REFERENCE_FAULT, 0);
    } else if (was_silent) {
        report_status(supervisor, ANC_RUNNING, 0);
        anc_detector_restart(&supervisor->detector);
    } else if (!context->analysis.is_informative) {
        return;
    } else if (supervisor->mode == ANC_MODE_CONTROL) {
        run_control(context);
    } else if (supervisor->mode == ANC_MODE_TEST) {
        run_test(context);
#if ANC_ADAPTS
    } else {
        anc_estimate_update(&context->job, context->has_probe);
        if (anc_adaptation_refine(&supervisor->adaptation, &context->job, context->has_probe)) {
            resume_control(supervisor);
        }
#endif
    }
}

#if ANC_ADAPTS
/* The probe adds at most 0.25 of the disturbance's power while muted, and 0.5 while that is cancelled. */
static void prepare_probe(context_t *context)
{
    anc_supervisor_t *supervisor = context->supervisor;
    supervisor->result.probe_level = 0;
    if (!supervisor->adaptation.probe_frames || supervisor->mode == ANC_MODE_BACKOFF || !context->request->has_errors ||
        has_sensor_fault(supervisor) || supervisor->unusable_frame_count >= MAX_UNUSABLE_FRAMES) return;
    const anc_coherence_t coherence = anc_detector_get_coherence(&supervisor->detector);
    const anc_real_t measured = supervisor->detector.frame_count < 2
        ? FRACTION(3, 10)
        : get_min(ONE, divide(clamp_negative(multiply(coherence.power, FRACTION(3, 2))), coherence.disturbance));
    const anc_real_t ratio = supervisor->mode == ANC_MODE_CONTROL
        ? subtract(FRACTION(1, 2), multiply(measured, FRACTION(1, 5))) : multiply(measured, FRACTION(1, 4));
    const bool is_focused = supervisor->mode == ANC_MODE_CONTROL &&
                            supervisor->adaptation.frame_count >= ANC_MIN_PROBE_FRAMES;
    /* The mean spectrum is slow, and the noise may just have become quieter. */
    const anc_real_t reference = get_min(anc_estimate_sum_reference(&context->job, 0, ANC_BINS),
                                         multiply(supervisor->last_reference, FRACTION(3, 2)));
    anc_probe_synthesize(&supervisor->probe, &context->job, ratio, is_focused,
                         multiply(supervisor->last_disturbance, FRACTION(3, 2)));
    supervisor->result.probe_level = convert_to_block_level(reference);
}

static void finish_adaptation(context_t *context, anc_filters_t *filters)
{
    anc_adaptation_t *adaptation = &context->supervisor->adaptation;
    anc_result_t *result = &context->supervisor->result;
    if (context->analysis.is_informative && !context->request->is_attenuated) {
        context->supervisor->last_reference = context->analysis.reference;
        context->supervisor->last_disturbance = context->analysis.disturbance;
    }
    int32_t *unusable_count = &context->supervisor->unusable_frame_count;
    if (context->analysis.is_informative && !context->request->is_attenuated && context->clipped_mic < 0) {
        *unusable_count = 0;
    } else if (result->probe_level) {
        ++*unusable_count;
    }
    prepare_probe(context);
    result->has_filters = adaptation->needs_loading || (context->request->needs_filters && adaptation->is_tuned);
    if (result->has_filters) adaptation->is_tuned = true;
    if (result->has_filters) anc_tuning_load(&adaptation->tuning, &context->job, filters);
    adaptation->needs_loading = false;
    result->millidegrees = anc_model_get_temperature(&adaptation->estimate.model);
    result->is_bank_valid = anc_adaptation_has_measured_plant(adaptation) &&
        (result->millidegrees < 0 ? -result->millidegrees : result->millidegrees) <=
        context->job.parameters->swing_millidegrees;
}
#endif

static void update_reduction(context_t *context, const anc_job_input_t *input)
{
    anc_supervisor_t *supervisor = context->supervisor;
    anc_reduction_input_t reduction_input;
    reduction_input.frame = input->frame;
    reduction_input.analysis = &context->analysis;
    reduction_input.parameters = input->parameters;
    reduction_input.detector = &supervisor->detector;
    reduction_input.is_muted = supervisor->mode != ANC_MODE_CONTROL;
    reduction_input.has_deviation = input->request->is_attenuated;
    reduction_input.yield_callback = input->yield_callback;
#if ANC_ADAPTS
    reduction_input.has_deviation = reduction_input.has_deviation || supervisor->result.probe_level;
    reduction_input.job = &context->job;
#endif
    supervisor->result.has_reduction =
        anc_reduction_update(&supervisor->reduction_means, &reduction_input, &supervisor->result.reduction);
}

static bool is_cancelling(const anc_supervisor_t *supervisor)
{
    const anc_coherence_t coherence = anc_detector_get_coherence(&supervisor->detector);
    return supervisor->mode == ANC_MODE_CONTROL && supervisor->detector.frame_count >= 2 &&
           is_greater(coherence.disturbance, shift_real(coherence.power, 1));
}

void anc_supervisor_run(anc_supervisor_t *supervisor, const anc_job_input_t *input)
{
    const anc_request_t *request = input->request;
    anc_result_t *result = &supervisor->result;
    if (request->load_count != supervisor->load_count) restart(supervisor, input->parameters, request->load_count);
    context_t context;
    context.supervisor = supervisor;
    context.request = request;
    context.analysis.is_informative = false;
    context.analysis.reference = ZERO;
    context.clipped_mic = -1;
    for (int m = 0; m < ANC_ERROR_MICS + ANC_REFERENCES; m++) {
        if (request->has_frame && request->clip_counts[m] > MAX_CLIP_COUNT) context.clipped_mic = m;
    }
#if ANC_ADAPTS
    if (supervisor->hold_jobs) supervisor->hold_jobs--;
    const anc_job_t job = {input->parameters, &supervisor->adaptation.estimate,
                           supervisor->detector.disturbance_gain, input->frame, &supervisor->workspace.spectrum,
                           &supervisor->workspace.scratch, input->yield_callback};
    context.job = job;
    context.has_probe = result->probe_level && !request->is_overdriven;
    if (!supervisor->adaptation.is_initialized) {
        anc_adaptation_init(&supervisor->adaptation, &job, request->filter_index);
    }
#endif
    result->ceiling.verified_level = 0;
    anc_detector_set_filter(&supervisor->detector, request->filter_index);
    if (request->has_frame && supervisor->mode != ANC_MODE_BACKOFF &&
        (supervisor->mode == ANC_MODE_CONTROL || context.clipped_mic < 0)) {
        anc_frame_transform(input->frame, &supervisor->workspace.spectrum, input->yield_callback);
        anc_detector_analyze(&supervisor->detector, input->parameters, input->frame,
                             supervisor->mode != ANC_MODE_CONTROL,
                             &context.analysis, input->yield_callback);
    }
    update_reduction(&context, input);
    if (request->has_errors) run_mode(&context);
#if ANC_ADAPTS
    anc_adaptation_configure(&supervisor->adaptation, &job, request->filter_index, request->millidegrees,
                             supervisor->mode == ANC_MODE_CONTROL);
    finish_adaptation(&context, input->filters);
#endif
    result->gain = result->status != ANC_RUNNING ? 0 : supervisor->half_gain_frames ? ANC_FULL_GAIN / 2 : ANC_FULL_GAIN;
    result->ceiling.confirmed_blocks =
        is_cancelling(supervisor) ? 2 * supervisor->job_period_samples / ANC_CEILING_BLOCK_SAMPLES : 0;
    result->releases_trip = supervisor->mode != ANC_MODE_CONTROL;
    result->ceiling.disturbance_level = ea_clamp(convert_to_level(supervisor->disturbance_gain), -40 * 256, 40 * 256);
    result->ceiling.residual_level = ea_clamp(convert_to_level(supervisor->residual_fraction), -2100, 0);
    /* From a tenth to a half of the disturbance, which for a new noise may be nearer the design's than the recent
     * one. */
    result->ceiling.cancelled_level = ea_clamp(convert_to_level(supervisor->residual_fraction) + 2 * 256, -850, -256) +
        ea_clamp(input->parameters->disturbance_level - result->ceiling.disturbance_level, 0, 850);
}
