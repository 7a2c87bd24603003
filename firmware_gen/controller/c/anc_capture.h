/* The audio interrupt's side of the supervisor: it captures a frame, plays the probe, posts the job and takes its
 * result.
 *
 *   | settle | frame | probe fades | job, until its deadline | settle | ...
 *
 * Nothing is captured while the background has the frame, so one buffer is enough. With adaptation there are two sets
 * of filters, and the frame shares the memory of the set that is not in use.
 */
#ifndef ANC_CAPTURE_H
#define ANC_CAPTURE_H

#include "anc_mailbox.h"
#include "anc_supervisor.h"

#ifdef __cplusplus
extern "C" {
#endif

#define ANC_PROBE_FADE_BITS 6
#define ANC_CAPTURE_SAMPLES (ANC_FRAME_SAMPLES + (ANC_ADAPTS << ANC_PROBE_FADE_BITS))

#if ANC_ADAPTS
typedef union {
    anc_filters_t filters;
    anc_frame_t frame;
} anc_spare_t;

#define ANC_SPARE_EXCESS_BYTES (sizeof(anc_spare_t) - sizeof(anc_filters_t) + 4)

/* The frame is at the low end or the high end, where it covers one set of filters and leaves the other whole. */
typedef union {
    struct {
        anc_filters_t low;
        char gap[ANC_SPARE_EXCESS_BYTES];
        anc_filters_t high;
    } filters;
    anc_frame_t low_frame;
    struct {
        char offset[sizeof(anc_filters_t) + 4];
        anc_frame_t frame;
    } high;
} anc_buffers_t;
#else
typedef struct {
    anc_frame_t low_frame;
} anc_buffers_t;
#endif

typedef struct {
    /* The interrupt's. */
    int32_t clock;     /* samples since the errors' frame began; ANC_CAPTURE_SAMPLES during the job */
    int32_t error_lag; /* the reference's frame begins this many samples earlier */
    anc_frame_t *frame;
    anc_request_t next_request;
    bool has_old_filters; /* the next frame may hold those of the previous parameter block */
#if ANC_ADAPTS
    int32_t probe_level, probe_gain; /* of anc_result_t; Q15 */
#endif
    /* Shared. */
    anc_mailbox_t mailbox;
    anc_request_t request;
    anc_buffers_t buffers;
} anc_capture_t;

#if ANC_ADAPTS
/* The set that the next job loads. */
EA_INLINE anc_filters_t *anc_capture_get_spare(anc_capture_t *capture)
{
    return capture->frame == &capture->buffers.low_frame ? &capture->buffers.filters.low
        : &capture->buffers.filters.high;
}

EA_INLINE void anc_capture_swap_buffers(anc_capture_t *capture)
{
    anc_buffers_t *buffers = &capture->buffers;
    capture->frame = capture->frame == &buffers->low_frame ? &buffers->high.frame : &buffers->low_frame;
}

/* This sample's probe for a loudspeaker, in drive units. It fades in as settling begins, and out after the frame. */
EA_INLINE int32_t anc_capture_get_probe(const anc_capture_t *capture, const anc_probe_t *probe, int speaker)
{
    const int32_t clock = capture->clock, elapsed = clock + ANC_SETTLE_SAMPLES, remaining = ANC_CAPTURE_SAMPLES - clock;
    const int32_t fade = ea_usat(elapsed < remaining ? elapsed : remaining, ANC_PROBE_FADE_BITS);
    const int32_t amplitude = probe->amplitude[speaker] * (capture->probe_gain * fade >> ANC_PROBE_FADE_BITS) >> 11;
    const int32_t sample = (probe->samples[speaker][clock & (ANC_FRAME_SAMPLES - 1)] * amplitude + (1 << 11)) >> 12;
    return clock & ANC_FRAME_SAMPLES ? -sample : sample;
}
#endif

/* Samples since the reference's frame began; negative while settling. */
EA_INLINE int32_t anc_capture_get_reference_index(const anc_capture_t *capture)
{
    return capture->clock + (ANC_ADAPTS ? 0 : capture->error_lag);
}

/* Starts `settle_samples` before the next frame. */
EA_INLINE void anc_capture_rewind(anc_capture_t *capture, int32_t settle_samples, const anc_parameters_t *parameters)
{
    capture->error_lag = anc_get_error_lag(parameters);
    capture->clock = -settle_samples - capture->error_lag;
}

/* Stores one sample of each signal, if the frame is open. */
EA_INLINE void anc_capture_store(anc_capture_t *capture, int16_t reference, const int16_t *errors,
                                 const int32_t *deviations)
{
    const uint32_t index = (uint32_t)anc_capture_get_reference_index(capture), error_index = (uint32_t)capture->clock;
    anc_frame_t *frame = ANC_ADAPTS ? capture->frame : &capture->buffers.low_frame;
    if (index < ANC_FRAME_SAMPLES) frame->reference.samples[index] = reference;
    if (error_index >= ANC_FRAME_SAMPLES) return;
    for (int m = 0; m < ANC_ERROR_MICS; m++) frame->errors[m].samples[error_index] = errors[m];
#if ANC_ADAPTS
    for (int s = 0; s < ANC_SPEAKERS; s++) {
        frame->deviations[s].samples[error_index] = (int16_t)ea_ssat(deviations[s], 16);
    }
#else
    (void)deviations;
#endif
}

#ifdef __cplusplus
}
#endif

#endif
