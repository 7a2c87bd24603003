/* A feed-forward noise controller. anc_config.h has its sample rate and channel counts.
 *
 *   reference -> feedback cancel -> DC block -> FIR -> limiter -> ceiling -> + probe -> loudspeaker's inverse -> drive
 *
 * Samples are int16, full scale 1.0. The error signal is the disturbance plus the loudspeakers' contribution.
 * The caller owns the state. Call anc_init before anything else and while nothing else runs;
 * anc_process from one context; anc_background from one other; and the rest from anywhere.
 */
#ifndef ANC_H
#define ANC_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "anc_ceiling.h"
#include "anc_config.h"
#include "anc_parameters.h"
#include "anc_status.h"
#include "anc_telemetry.h"
#if ANC_SELECTS
#include "anc_selector.h"
#endif
#if ANC_CORRECTS
#include "anc_corrector.h"
#endif
#if ANC_MONITORS
#include "anc_capture.h"
#endif

#ifdef __cplusplus
extern "C" {
#endif

#define ANC_FILTERS ANC_FIR_FILTERS
#define ANC_FILTER_AUTOMATIC (-1)

/* The longest block that leaves anc_background time for every job. Longer ones make anc_missed_deadlines rise. */
#if ANC_CORRECTS
#define ANC_MAX_BLOCK_SAMPLES ANC_CORRECTOR_HOP
#elif ANC_SELECTS
#define ANC_MAX_BLOCK_SAMPLES ANC_LOGMEL_HOP
#elif ANC_MONITORS
#define ANC_MAX_BLOCK_SAMPLES ANC_JOB_DEADLINE_SAMPLES
#else
#define ANC_MAX_BLOCK_SAMPLES SIZE_MAX
#endif

/* Complete so that it can be static. Its members are not part of the interface. */
typedef struct anc {
    int64_t dc_offset; /* the reference's DC, Q32 */
    const anc_parameters_t *volatile parameters;
    const anc_parameters_t *volatile requested_parameters;  /* anc_load_parameters writes this, then request_count */
    const anc_parameters_t *volatile background_parameters; /* while anc_background reads them */
    volatile uint32_t request_count;
    uint32_t load_count;                  /* the request that `parameters` is from */
    int32_t dc_block_step;
    int32_t block_countdown; /* samples until the last of the block's tasks */
#if !ANC_CROSSFADES
    int32_t switch_blocks; /* left of the pause in which the parameters change */
#endif
    volatile int32_t requested_filter;    /* the user's, or ANC_FILTER_AUTOMATIC */
    volatile int32_t active_filter;       /* that plays or is about to */
    int16_t speaker_output[ANC_SPEAKERS]; /* of the previous sample */
    volatile bool is_muted_by_user;
    volatile bool is_crossfade_requested;
    /* From the background's last result. */
    int32_t permitted_gain; /* Q15 */
    volatile anc_status_t status;
    volatile int32_t fault_channel;
#if ANC_ADAPTS
    bool is_tuned;          /* the background has loaded filters */
    bool plays_bank;        /* the control filter is a stored one */
    bool is_bank_valid;     /* the stored filters suit the plant */
    bool is_filter_stale;   /* what plays is not the background's filter for active_filter */
    bool has_skipped_frame; /* the last job was posted without a frame */
    volatile bool is_ducked; /* silent while is_filter_stale */
    volatile int32_t supplied_millidegrees, warming_millidegrees;
    volatile uint32_t fallback_count;
#endif
    anc_ceiling_t ceiling;
    anc_recorder_t recorder;
    anc_fir_t fir;
#if ANC_CANCELS_FEEDBACK
    anc_feedback_t feedback[ANC_SPEAKERS];
#endif
#if ANC_SELECTS
    anc_selector_t selector;
#endif
#if ANC_CORRECTS
    anc_corrector_t corrector;
#endif
#if ANC_MONITORS
    anc_capture_t capture;
    anc_supervisor_t supervisor;
#endif
} anc_t;

/* Reset to zero history, with filter 0. The drive fades in over 50 ms. */
void anc_init(anc_t *anc);

/* One sample, from the audio interrupt: one reference, ANC_ERROR_MICS errors, ANC_SPEAKERS drives.
 * error is NULL on a rig that has no error microphone. */
void anc_process(anc_t *anc, const int16_t *reference, const int16_t *error, int16_t *drive);

/* anc_process for each of `samples` samples in turn. Channels are interleaved. anc_background must run between
 * two calls, and `samples` must not exceed ANC_MAX_BLOCK_SAMPLES. */
void anc_process_block(anc_t *anc, const int16_t *reference, const int16_t *error, int16_t *drive, size_t samples);

/* The co-processor's work, if any is due. It may be interrupted by, or run beside, anc_process.
 * If it is late or never called, cancellation, the limiter and the output ceiling continue; selection,
 * adaptation and fault detection stop, and a mute persists. On a plant that has changed, a change of filter mutes. */
void anc_background(anc_t *anc);

/* Jobs that anc_background did not finish in time, modulo 2^32. */
uint32_t anc_missed_deadlines(const anc_t *anc);

/* The index of the filter that is active, fading in, or set by anc_set_filter. */
int anc_active_filter(const anc_t *anc);

/* Crossfade to a filter and stay on it, until ANC_FILTER_AUTOMATIC restores automatic selection.
 * Any other index outside the bank is ignored. */
void anc_set_filter(anc_t *anc, int index);

/* ANC_RUNNING, or why the drive is muted. */
anc_status_t anc_status(const anc_t *anc);

/* With ANC_MUTED_ERROR_MIC_FAULT or ANC_MUTED_SPEAKER_FAULT: the index of that microphone or loudspeaker. */
int anc_get_fault_channel(const anc_t *anc);

/* Fade the drive out and hold it at zero, or fade it back in. */
void anc_set_muted(anc_t *anc, bool muted);

/* Set the air temperature relative to that of the path measurement, from -21 C to +21 C.
 * ANC_TEMPERATURE_AUTOMATIC restores estimation from the error microphones.
 * Returns false, and changes nothing, in a controller built without adaptation. */
bool anc_set_temperature(anc_t *anc, int32_t warming_millidegrees);

/* The warming that the filters are tuned for now, in thousandths of a degree. */
int32_t anc_temperature(const anc_t *anc);

/* How often adaptation has discarded its filter and identified the plant again, modulo 2^32. */
uint32_t anc_fallbacks(const anc_t *anc);

/* The levels, counts, state and estimated reduction, all as of one instant in the last 250 ms. It does not block. */
void anc_get_telemetry(const anc_t *anc, anc_telemetry_t *telemetry);

/* Checks the version, layout and CRC of `block`, the content of a parameters.bin at an address divisible by 4. If that
 * fails, returns false and changes nothing. Otherwise the controller crossfades to the block's filters, and the guard
 * and adaptation start again from its plant. Keep the block unchanged while anc_uses_parameters is true.
 * It reads the whole block, so call it from one context other than the audio interrupt. */
bool anc_load_parameters(anc_t *anc, const void *block, size_t size_bytes);

/* Whether `block` is requested, playing, fading out, or being read by anc_background. */
bool anc_uses_parameters(const anc_t *anc, const void *block);

#ifdef __cplusplus
}
#endif

#endif
