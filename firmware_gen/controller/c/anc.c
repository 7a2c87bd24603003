#include "anc.h"

#include "anc_descriptor.h"
#include "anc_limiter.h"
#include "edge_anc_dsp.h"

#if ANC_MONITORS
static void init_capture(anc_capture_t *capture)
{
    capture->frame = &capture->buffers.low_frame;
    ea_clear(&capture->next_request, sizeof capture->next_request);
#if ANC_ADAPTS
    capture->probe_level = capture->probe_gain = 0;
#endif
    anc_mailbox_init(&capture->mailbox);
}
#endif

/* Discards what the interrupt knows of the plant. A mute stays until the background's next result. */
EA_FAST_CODE static EA_NOINLINE void take_requested_parameters(anc_t *anc)
{
    const uint32_t request_count = anc->request_count;
    ea_barrier();
    const anc_parameters_t *parameters = anc->requested_parameters;
    anc->parameters = parameters;
    anc->dc_block_step = parameters->dc_block_step;
    anc_fir_switch(&anc->fir, &parameters->fir_bank[anc->active_filter]);
#if ANC_CANCELS_FEEDBACK
    for (int s = 0; s < ANC_SPEAKERS; s++) anc_feedback_switch(&anc->feedback[s], &parameters->feedback_bank[s]);
#endif
#if ANC_MONITORS
    anc->capture.has_old_filters = anc->load_count != 0;
    if (!anc->load_count) anc_capture_rewind(&anc->capture, ANC_SETTLE_SAMPLES, parameters);
    anc_ceiling_set_plant(&anc->ceiling, parameters->disturbance_level, parameters->feedback_gain_level);
#else
    anc_ceiling_set_plant(&anc->ceiling, 0, parameters->feedback_gain_level);
#endif
#if ANC_ADAPTS
    anc->is_tuned = false;
    anc->plays_bank = anc->is_bank_valid = true;
    anc->warming_millidegrees = 0;
#endif
    anc->load_count = request_count;
}

void anc_init(anc_t *anc)
{
    anc_emit_descriptor();
    /* The first sample loads the requested block, and nothing reads one before that. */
    anc->parameters = anc->requested_parameters = &anc_parameters;
    anc->background_parameters = NULL;
    anc->request_count = 1;
    anc->load_count = 0;
    anc->block_countdown = 1;
#if !ANC_CROSSFADES
    anc->switch_blocks = 0;
#endif
    anc->dc_offset = 0;
    anc->requested_filter = ANC_FILTER_AUTOMATIC;
    anc->active_filter = 0;
    anc->is_muted_by_user = anc->is_crossfade_requested = false;
    anc->permitted_gain = ANC_FULL_GAIN;
    anc->status = ANC_RUNNING;
    anc->fault_channel = 0;
    anc_fir_init(&anc->fir, &anc_parameters.fir_bank[0]);
    for (int s = 0; s < ANC_SPEAKERS; s++) {
        anc->speaker_output[s] = 0;
#if ANC_CANCELS_FEEDBACK
        anc_feedback_init(&anc->feedback[s], &anc_parameters.feedback_bank[s]);
#endif
    }
#if ANC_SELECTS
    anc_selector_init(&anc->selector);
#endif
#if ANC_CORRECTS
    anc_corrector_init(&anc->corrector);
#endif
    anc_ceiling_init(&anc->ceiling);
    anc_recorder_init(&anc->recorder);
#if ANC_MONITORS
    init_capture(&anc->capture);
    anc_supervisor_init(&anc->supervisor);
#endif
#if ANC_ADAPTS
    anc->is_filter_stale = anc->is_ducked = anc->has_skipped_frame = false;
    anc->supplied_millidegrees = ANC_TEMPERATURE_AUTOMATIC;
    anc->warming_millidegrees = 0;
    anc->fallback_count = 0;
#endif
}

EA_INLINE int32_t round_to_samples(int32_t filtered)
{
    return (filtered + (1 << (ANC_FIR_FRACTION_BITS - 1))) >> ANC_FIR_FRACTION_BITS;
}

/* Removes the loudspeakers' feedback and DC from the reference. */
EA_INLINE int16_t preprocess_reference(anc_t *anc, int32_t reference)
{
#if ANC_CANCELS_FEEDBACK
    int32_t feedback = 0;
    for (int s = 0; s < ANC_SPEAKERS; s++) {
        int32_t part;
        anc_feedback_process(&anc->feedback[s], anc->speaker_output[s], &part);
        feedback += ea_ssat(part, 18 + ANC_FEEDBACK_FRACTION_BITS);
    }
    feedback = round_to_samples(feedback);
    anc->ceiling.feedback_block = ea_smlal(feedback, feedback, anc->ceiling.feedback_block);
    reference -= feedback;
#endif
    /* The rounded output is what is integrated, so its mean is exactly zero. */
    const int32_t blocked = reference - (int32_t)((anc->dc_offset + 0x80000000) >> 32);
    anc->dc_offset += (int64_t)blocked * anc->dc_block_step;
    return (int16_t)ea_ssat(blocked, 16);
}

EA_INLINE void select_filter(anc_t *anc, int16_t reference)
{
#if ANC_SELECTS
    int32_t selected = anc_selector_process(&anc->selector, reference);
#if ANC_ADAPTS
    /* The selector's check assumes the measured plant, and a fixed filter cannot follow another one. */
    if (ANC_IS_FIXED_FILTER(selected) && !anc->is_bank_valid) selected = 0;
#endif
#else
    const int32_t selected = 0;
    (void)reference;
#endif
    const int32_t requested = anc->requested_filter;
    const int32_t index = requested == ANC_FILTER_AUTOMATIC ? selected : requested;
    if (!EA_UNLIKELY(index != anc->active_filter)) return;
    anc->active_filter = index;
#if ANC_ADAPTS
    /* A tuned filter takes a job to make. The selector's fallback and the user's choice do not wait for that: they
     * play the stored filter meanwhile, or nothing if the plant has moved away from it. */
    anc->is_filter_stale = true;
    if (anc->is_tuned && !anc->plays_bank) {
        if (index != 0 && requested == ANC_FILTER_AUTOMATIC) return;
        if (!anc->is_bank_valid) {
            anc->is_ducked = true;
            return;
        }
    }
    anc->plays_bank = true;
#endif
    anc_fir_switch(&anc->fir, &anc->parameters->fir_bank[index]);
}

#if ANC_ADAPTS
EA_INLINE bool is_spare_in_use(anc_t *anc)
{
    const anc_filters_t *spare = anc_capture_get_spare(&anc->capture);
#if ANC_CANCELS_FEEDBACK
    for (int s = 0; s < ANC_SPEAKERS; s++) {
        if (anc_feedback_uses(&anc->feedback[s], &spare->feedback[s])) return true;
    }
#endif
    return anc_fir_uses(&anc->fir, &spare->control);
}

EA_INLINE void apply_filters(anc_t *anc, const anc_result_t *result)
{
    anc_capture_t *capture = &anc->capture;
    anc->is_filter_stale = capture->request.filter_index != anc->active_filter;
    anc->is_bank_valid = result->is_bank_valid;
    anc->fallback_count = result->fallback_count;
    capture->probe_level = result->probe_level;
    if (!anc->is_filter_stale) anc->is_ducked = false;
    if (!result->has_filters) {
        anc->is_filter_stale = anc->is_filter_stale || (anc->is_tuned && anc->plays_bank);
        return;
    }
    const anc_filters_t *filters = anc_capture_get_spare(capture);
#if ANC_CANCELS_FEEDBACK
    for (int s = 0; s < ANC_SPEAKERS; s++) anc_feedback_switch(&anc->feedback[s], &filters->feedback[s]);
#endif
    if (!anc->is_filter_stale || !anc->plays_bank) {
        anc_fir_switch(&anc->fir, &filters->control);
        anc->plays_bank = false;
    }
    anc->is_tuned = true;
    anc->warming_millidegrees = result->millidegrees;
    anc_capture_swap_buffers(capture);
}
#endif

#if ANC_MONITORS
EA_FAST_CODE static EA_NOINLINE void post_job(anc_t *anc, bool has_frame)
{
    anc_capture_t *capture = &anc->capture;
    anc_request_t *request = &capture->request;
    *request = capture->next_request;
    request->has_frame = has_frame && request->has_frame && !request->needs_filters && !capture->has_old_filters;
    capture->has_old_filters = false;
    request->has_errors = anc->ceiling.has_errors && !anc->is_muted_by_user;
    request->is_attenuated = anc->ceiling.has_attenuated;
    request->is_tripped = anc->ceiling.is_tripped;
    request->filter_index = anc->active_filter;
    request->load_count = anc->load_count;
#if ANC_ADAPTS
    request->is_attenuated = request->is_attenuated || anc->is_filter_stale;
    request->needs_filters = request->needs_filters || (anc->is_filter_stale && anc->is_tuned);
    request->millidegrees = anc->supplied_millidegrees;
    anc->has_skipped_frame = !has_frame;
    capture->probe_level = 0;
#endif
    capture->clock = ANC_CAPTURE_SAMPLES;
    anc_mailbox_post(&capture->mailbox, ANC_JOB_DEADLINE_SAMPLES);
}

EA_FAST_CODE static EA_NOINLINE void finish_job(anc_t *anc, bool is_in_time)
{
    anc_capture_rewind(&anc->capture, ANC_SETTLE_SAMPLES, anc->parameters);
    anc->capture.next_request.needs_filters = !is_in_time;
    if (!is_in_time || anc->capture.request.load_count != anc->load_count) return;
    const anc_result_t *result = &anc->supervisor.result;
    if (result->has_reduction) anc_recorder_set_reduction(&anc->recorder, &result->reduction);
    anc->permitted_gain = result->gain;
    anc->fault_channel = result->fault_channel;
    anc->status = result->status;
    anc_ceiling_configure(&anc->ceiling, &result->ceiling);
    if (result->releases_trip) anc_ceiling_release(&anc->ceiling);
#if ANC_ADAPTS
    apply_filters(anc, result);
#endif
}

/* Returns false if the frame's memory is not free yet. */
EA_FAST_CODE static EA_NOINLINE bool open_frame(anc_t *anc)
{
    anc_capture_t *capture = &anc->capture;
    if (!anc_mailbox_claim(&capture->mailbox)) {
        anc_capture_rewind(capture, ANC_JOB_DEADLINE_SAMPLES + ANC_SETTLE_SAMPLES, anc->parameters);
        return false;
    }
#if ANC_ADAPTS
    if (is_spare_in_use(anc)) return false;
#endif
    capture->next_request.has_frame = true;
    capture->next_request.is_overdriven = false;
    ea_clear(capture->next_request.clip_counts, sizeof capture->next_request.clip_counts);
    anc->ceiling.has_attenuated = false;
    return true;
}

EA_INLINE void run_capture(anc_t *anc, int16_t reference, const int16_t *errors, const int32_t *deviations)
{
    anc_capture_t *capture = &anc->capture;
    if (capture->clock == ANC_CAPTURE_SAMPLES) {
        if (EA_UNLIKELY(capture->mailbox.countdown <= 1)) finish_job(anc, anc_mailbox_poll(&capture->mailbox));
        else capture->mailbox.countdown--;
        return;
    }
#if ANC_ADAPTS
    /* A change of filter cuts a frame short, but never two in a row. */
    if (EA_UNLIKELY(anc->is_filter_stale) && anc->is_tuned && !anc->has_skipped_frame &&
        anc_mailbox_is_idle(&capture->mailbox) && !is_spare_in_use(anc)) {
        post_job(anc, false);
        return;
    }
#endif
    if (EA_UNLIKELY(anc_capture_get_reference_index(capture) == 0) && !open_frame(anc)) return;
    anc_capture_store(capture, reference, errors, deviations);
    if (EA_UNLIKELY(++capture->clock == ANC_CAPTURE_SAMPLES)) post_job(anc, true);
}
#endif

EA_INLINE int32_t get_permitted_gain(anc_t *anc)
{
    bool is_paused = anc->is_muted_by_user;
#if !ANC_CROSSFADES
    is_paused = is_paused || anc->switch_blocks;
#endif
    if (EA_UNLIKELY(is_paused)) {
#if ANC_MONITORS
        anc->capture.next_request.has_frame = false;
#endif
        return 0;
    }
#if ANC_ADAPTS
    if (EA_UNLIKELY(anc->is_ducked)) return 0;
#endif
    return anc->permitted_gain;
}

#if ANC_CROSSFADES
EA_INLINE void follow_requests(anc_t *anc)
{
    if (EA_UNLIKELY(anc->load_count != anc->request_count)) take_requested_parameters(anc);
    /* A load crossfades every FIR. So does anc_set_filter, which is how hw_sim reaches that worst case. */
    if (ANC_ADAPTS || !EA_UNLIKELY(anc->is_crossfade_requested)) return;
    anc->is_crossfade_requested = false;
    if (ANC_FILTERS == 1) anc_fir_force_crossfade(&anc->fir);
#if ANC_CANCELS_FEEDBACK
    for (int s = 0; s < ANC_SPEAKERS; s++) anc_feedback_force_crossfade(&anc->feedback[s]);
#endif
}
#else
/* The drive fades out, the canceller empties, and the filters change. The drive resumes once their output is valid. */
#define COUNT_BLOCKS(samples) ((samples) / ANC_CEILING_BLOCK_SAMPLES + 1)
#define REFILL_BLOCKS COUNT_BLOCKS(ANC_FIR_SWITCH_SAMPLES)
#if ANC_CANCELS_FEEDBACK
#define DRAIN_BLOCKS COUNT_BLOCKS(ANC_SAMPLE_RATE_HZ / 16 + ANC_FEEDBACK_TAPS + 3 * ANC_FEEDBACK_PERIOD)
#else
#define DRAIN_BLOCKS COUNT_BLOCKS(ANC_SAMPLE_RATE_HZ / 16)
#endif

EA_INLINE void follow_requests(anc_t *anc)
{
    if (anc->switch_blocks) {
        if (--anc->switch_blocks == REFILL_BLOCKS) take_requested_parameters(anc);
    } else if (anc->load_count != anc->request_count) {
        if (anc->load_count) anc->switch_blocks = DRAIN_BLOCKS + REFILL_BLOCKS;
        else take_requested_parameters(anc);
    }
}
#endif

EA_FAST_CODE static EA_NOINLINE void publish_record(anc_t *anc)
{
    const anc_condition_t condition = {
        (uint8_t)anc_active_filter(anc), (uint8_t)anc_status(anc), (uint8_t)anc->fault_channel, anc->ceiling.has_errors,
        anc_temperature(anc), anc_missed_deadlines(anc), anc_fallbacks(anc), anc->parameters->header.crc};
    anc_recorder_publish(&anc->recorder, anc->ceiling.reference_total, &condition);
    anc->ceiling.reference_total = 0;
}

/* The work that is due once in each block of 2 ms. Each task has a sample of its own, in decreasing order. */
enum { SERVE_CALLERS, DECIDE_GAIN, MEASURE_LEVELS };

EA_FAST_CODE static EA_NOINLINE void run_block_task(anc_t *anc)
{
    if (anc->block_countdown == MEASURE_LEVELS) {
        anc_ceiling_measure(&anc->ceiling);
    } else if (anc->block_countdown == DECIDE_GAIN) {
        anc_ceiling_decide(&anc->ceiling, get_permitted_gain(anc));
    } else {
        anc->block_countdown = ANC_CEILING_BLOCK_SAMPLES;
        follow_requests(anc);
        if (EA_UNLIKELY(--anc->recorder.remaining_blocks == 0)) publish_record(anc);
    }
}

/* `channel` is that of anc_telemetry.h. */
EA_INLINE void count_clipped_sample(anc_t *anc, int channel)
{
    anc->recorder.channels[channel].overload_count++;
#if ANC_MONITORS
    if (channel == ANC_REFERENCE_CHANNEL || (uint32_t)anc->capture.clock < ANC_FRAME_SAMPLES) {
        anc->capture.next_request.clip_counts[channel]++;
    }
#endif
}

/* Returns the preprocessed reference, and copies the errors, since the caller may write the drive over its input. */
EA_INLINE int16_t read_microphones(anc_t *anc, int16_t reference, const int16_t *error, int16_t *errors)
{
    anc_ceiling_t *ceiling = &anc->ceiling;
    anc_channel_sums_t *channels = anc->recorder.channels;
    if (EA_UNLIKELY(ea_is_clipped(reference))) count_clipped_sample(anc, ANC_REFERENCE_CHANNEL);
    if (ANC_CANCELS_FEEDBACK) anc_add_mic_sample(&channels[ANC_REFERENCE_CHANNEL], reference);
    if (EA_UNLIKELY(!error)) {
        ceiling->has_errors = false;
        for (int m = 0; m < ANC_ERROR_MICS; m++) errors[m] = 0;
#if ANC_MONITORS
        if ((uint32_t)anc->capture.clock < ANC_FRAME_SAMPLES) anc->capture.next_request.has_frame = false;
#endif
    } else {
        ceiling->has_errors = ANC_MONITORS;
        for (int m = 0; m < ANC_ERROR_MICS; m++) {
            errors[m] = error[m];
            anc_meter_add(&ceiling->error, errors[m]);
            anc_add_mic_sample(&channels[m], errors[m]);
            if (EA_UNLIKELY(ea_is_clipped(errors[m]))) count_clipped_sample(anc, m);
        }
    }
    const int16_t preprocessed = preprocess_reference(anc, reference);
    anc_meter_add(&ceiling->reference, preprocessed);
    return preprocessed;
}

/* Applies the limiter and the ceiling's Q15 `gain` to a loudspeaker's target. */
EA_INLINE int32_t limit_output(anc_t *anc, int speaker, int32_t target, int32_t gain)
{
    if (!EA_UNLIKELY(gain != ANC_FULL_GAIN || (uint32_t)(target + ANC_LIMITER_KNEE) > 2 * ANC_LIMITER_KNEE)) {
        anc_meter_add(&anc->ceiling.filtered, target);
        return target;
    }
    const int32_t magnitude = ea_usat(target < 0 ? -target : target, 17);
    const int32_t level = (anc_limit(magnitude) * gain + (1 << 14)) >> 15;
    anc_meter_add(&anc->ceiling.filtered, magnitude);
    if (magnitude > ANC_LIMITER_KNEE && gain) anc->recorder.channels[ANC_DRIVE_CHANNEL + speaker].overload_count++;
    return target < 0 ? -level : level;
}

EA_FAST_CODE void anc_process(anc_t *anc, const int16_t *reference, const int16_t *error, int16_t *drive)
{
    anc_ceiling_t *ceiling = &anc->ceiling;
    if (EA_UNLIKELY(--anc->block_countdown <= MEASURE_LEVELS)) run_block_task(anc);
    int16_t errors[ANC_ERROR_MICS];
    const int16_t preprocessed = read_microphones(anc, *reference, error, errors);
    select_filter(anc, preprocessed);
#if ANC_PROBES
    const bool has_probe = anc->capture.probe_level && !anc->is_muted_by_user;
    ceiling->has_probe = has_probe;
    if (EA_UNLIKELY(has_probe)) {
        const int32_t level = ceiling->reference_level - anc->capture.probe_level;
        const int32_t attenuation = ceiling->probe_attenuation >> 8;
        anc->capture.probe_gain = anc_convert_level_to_gain((level < 0 ? level : 0) - attenuation);
    }
#endif

    int32_t filtered[ANC_SPEAKERS], deviations[ANC_SPEAKERS];
    anc_fir_process(&anc->fir, preprocessed, filtered);
    const int32_t gain = anc_ceiling_step(ceiling);
    for (int s = 0; s < ANC_SPEAKERS; s++) {
        const int32_t linear = round_to_samples(filtered[s]);
        int32_t target = linear;
#if ANC_CORRECTS
        target = anc_corrector_process(&anc->corrector, preprocessed, linear);
#endif
        int32_t output = limit_output(anc, s, target, gain);
#if ANC_PROBES
        if (EA_UNLIKELY(has_probe)) {
            if ((output < 0 ? -output : output) > ANC_LIMITER_CEILING / 2) {
                anc->capture.next_request.is_overdriven = true;
            }
            output += anc_capture_get_probe(&anc->capture, &anc->supervisor.probe, s);
            output = ea_clamp(output, -ANC_LIMITER_CEILING, ANC_LIMITER_CEILING);
        }
#endif
        const int32_t driven = anc_linearize_drive(ANC_INVERSE_POINTS ? anc->parameters : NULL, output);
        if (ANC_CANCELS_FEEDBACK) anc->speaker_output[s] = (int16_t)output;
        drive[s] = (int16_t)driven;
        anc_add_drive_sample(&anc->recorder.channels[ANC_DRIVE_CHANNEL + s], driven);
        deviations[s] = anc->permitted_gain ? output - linear : output;
    }
#if ANC_MONITORS
    run_capture(anc, preprocessed, errors, deviations);
#else
    (void)deviations;
#endif
}

EA_FAST_CODE void anc_process_block(anc_t *anc, const int16_t *reference, const int16_t *error, int16_t *drive,
                                    size_t samples)
{
    for (size_t n = 0; n < samples; n++) {
        anc_process(anc, reference + n, error ? error + n * ANC_ERROR_MICS : NULL, drive + n * ANC_SPEAKERS);
    }
}

/* The jobs with short deadlines. The supervisor's long job yields to them. */
static void run_urgent_jobs(void *context)
{
    anc_t *anc = (anc_t *)context;
#if ANC_CORRECTS
    anc_corrector_background(&anc->corrector);
#endif
#if ANC_SELECTS
    anc_selector_background(&anc->selector, anc->background_parameters->selector_gains);
#endif
    (void)anc;
}

#if ANC_MONITORS
static void run_supervisor(anc_t *anc)
{
    anc_capture_t *capture = &anc->capture;
    const ea_yield_callback_t yield_callback = {run_urgent_jobs, anc};
    anc_job_input_t input;
    input.parameters = anc->background_parameters;
    input.request = &capture->request;
    input.frame = capture->frame;
#if ANC_ADAPTS
    input.filters = anc_capture_get_spare(capture);
#endif
    input.yield_callback = ANC_SELECTS || ANC_CORRECTS ? &yield_callback : NULL;
    anc_supervisor_run(&anc->supervisor, &input);
    anc_mailbox_finish(&capture->mailbox);
}
#endif

/* Tells anc_uses_parameters which block the jobs read. That is a hazard pointer, so it is checked once it is set. */
static void hold_parameters(anc_t *anc)
{
    do {
        anc->background_parameters = anc->parameters;
        ea_barrier();
    } while (anc->background_parameters != anc->parameters);
}

void anc_background(anc_t *anc)
{
    hold_parameters(anc);
    run_urgent_jobs(anc);
#if ANC_MONITORS
    if (anc_mailbox_is_pending(&anc->capture.mailbox)) {
        /* Again, so that the block is not older than the job. */
        hold_parameters(anc);
        run_supervisor(anc);
    }
#endif
    anc->background_parameters = NULL;
}

bool anc_load_parameters(anc_t *anc, const void *block, size_t size_bytes)
{
    if (!anc_block_is_valid(block, size_bytes)) return false;
    ea_barrier();
    anc->requested_parameters = (const anc_parameters_t *)block;
    ea_barrier();
    anc->request_count = anc->request_count + 1;
    return true;
}

bool anc_uses_parameters(const anc_t *anc, const void *block)
{
    /* In the order in which a block passes through them. */
    const anc_parameters_t *parameters = (const anc_parameters_t *)block;
    if (!parameters) return false;
    if (parameters == anc->requested_parameters) return true;
    ea_barrier();
    if (parameters == anc->parameters) return true;
    ea_barrier();
    for (int index = 0; index < ANC_FILTERS; index++) {
        if (anc_fir_uses(&anc->fir, &parameters->fir_bank[index])) return true;
    }
#if ANC_CANCELS_FEEDBACK
    for (int s = 0; s < ANC_SPEAKERS; s++) {
        if (anc_feedback_uses(&anc->feedback[s], &parameters->feedback_bank[s])) return true;
    }
#endif
    return parameters == anc->background_parameters;
}

void anc_get_telemetry(const anc_t *anc, anc_telemetry_t *telemetry)
{
    anc_recorder_read(&anc->recorder, telemetry);
}

EA_FAST_CODE uint32_t anc_missed_deadlines(const anc_t *anc)
{
    uint32_t missed_count = 0;
#if ANC_CORRECTS
    missed_count += anc_corrector_get_missed_count(&anc->corrector);
#endif
#if ANC_SELECTS
    missed_count += anc_selector_get_missed_count(&anc->selector);
#endif
#if ANC_MONITORS
    missed_count += anc_mailbox_get_missed_count(&anc->capture.mailbox);
#endif
    (void)anc;
    return missed_count;
}

EA_FAST_CODE int anc_active_filter(const anc_t *anc)
{
    const int32_t requested = anc->requested_filter;
    return (int)(requested == ANC_FILTER_AUTOMATIC ? anc->active_filter : requested);
}

void anc_set_filter(anc_t *anc, int index)
{
    const int min_index = ANC_SELECTS ? ANC_FILTER_AUTOMATIC : 0;
    if (index < min_index || index >= ANC_FILTERS) return;
    anc->requested_filter = index;
    anc->is_crossfade_requested = true;
}

EA_FAST_CODE anc_status_t anc_status(const anc_t *anc)
{
    const anc_status_t status = anc->status;
    if (anc->is_muted_by_user) return ANC_MUTED_BY_USER;
#if ANC_ADAPTS
    if (status == ANC_RUNNING && anc->is_ducked) return ANC_MUTED_IDENTIFYING;
#endif
    return status == ANC_RUNNING && anc->ceiling.is_tripped ? ANC_MUTED_HOWLING : status;
}

int anc_get_fault_channel(const anc_t *anc)
{
    return (int)anc->fault_channel;
}

void anc_set_muted(anc_t *anc, bool muted)
{
    anc->is_muted_by_user = muted;
}

bool anc_set_temperature(anc_t *anc, int32_t warming_millidegrees)
{
#if ANC_ADAPTS
    anc->supplied_millidegrees = warming_millidegrees;
#else
    (void)anc;
    (void)warming_millidegrees;
#endif
    return ANC_ADAPTS;
}

EA_FAST_CODE int32_t anc_temperature(const anc_t *anc)
{
#if ANC_ADAPTS
    return anc->warming_millidegrees;
#else
    (void)anc;
    return 0;
#endif
}

EA_FAST_CODE uint32_t anc_fallbacks(const anc_t *anc)
{
#if ANC_ADAPTS
    return anc->fallback_count;
#else
    (void)anc;
    return 0;
#endif
}
