/* The background job: it analyses a frame, decides whether the drive may play, and runs adaptation.
 *
 *   CONTROL -- fault or change --> BACKOFF --> TEST --> REFINE --> CONTROL
 *
 * BACKOFF, TEST and REFINE are muted. BACKOFF lasts only if faults recur. TEST checks the sensors and, with adaptation,
 * searches for the plant's parameters; REFINE follows only with adaptation.
 */
#ifndef ANC_SUPERVISOR_H
#define ANC_SUPERVISOR_H

#include "anc_ceiling.h"
#include "anc_detector.h"
#include "anc_reduction.h"
#include "anc_status.h"
#if ANC_ADAPTS
#include "anc_adaptation.h"
#include "anc_probe.h"
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* From the audio interrupt. */
typedef struct {
    bool has_frame;     /* complete, with errors, and played with the last result */
    bool has_errors;    /* an error microphone is connected */
    bool is_attenuated; /* the ceiling lowered the gain during the frame */
    bool is_overdriven; /* the filter's output passed half of the limiter's ceiling */
    bool is_tripped;    /* the ceiling has muted a howl */
    bool needs_filters; /* the last result's filters are not playing */
    int32_t filter_index, millidegrees;
    uint32_t load_count; /* of parameter blocks */
    uint16_t clip_counts[ANC_ERROR_MICS + ANC_REFERENCES]; /* samples at full scale: the errors, then the reference */
} anc_request_t;

/* To the audio interrupt. */
typedef struct {
    int32_t gain; /* Q15 */
    anc_status_t status;
    int32_t fault_channel;
    anc_ceiling_settings_t ceiling;
    bool releases_trip;
    bool has_reduction; /* from this job's frame */
    anc_reduction_t reduction;
#if ANC_ADAPTS
    bool has_filters;
    bool is_bank_valid;  /* the stored filters still suit the plant */
    int32_t probe_level; /* of the reference at which the probe has its full power; 0 for no probe */
    int32_t millidegrees;
    uint32_t fallback_count;
#endif
} anc_result_t;

typedef enum { ANC_MODE_CONTROL, ANC_MODE_BACKOFF, ANC_MODE_TEST, ANC_MODE_REFINE } anc_mode_t;

typedef struct {
    anc_mode_t mode;
    anc_result_t result;
    int32_t failure_count;    /* faults in a row, each soon after resuming */
    int32_t backoff_jobs;     /* left to wait */
    int32_t running_jobs;     /* since resuming, up to the retry window */
    int32_t half_gain_frames; /* left of a retry */
    anc_real_t suspect_gain;  /* coherent error over reference, with control, that the test is to compare with */
    anc_real_t disturbance_gain, residual_fraction; /* over recent frames, for the ceiling */
    const anc_parameters_t *parameters; /* that this state is for */
    uint32_t load_count;                /* as of that block */
    int32_t job_period_samples;
    anc_reduction_means_t reduction_means;
    anc_detector_t detector;
#if ANC_ADAPTS
    anc_adaptation_t adaptation;
    anc_probe_t probe;
    int32_t hold_jobs;            /* left in which anc_readout.h keeps the estimate constant */
    int32_t unusable_frame_count; /* in a row: too quiet, clipped or attenuated */
    anc_real_t last_reference, last_disturbance; /* of the last informative frame */
#endif
    union {
        anc_spectrum_t spectrum;
#if ANC_ADAPTS
        anc_fir_scratch_t scratch;
#endif
    } workspace;
} anc_supervisor_t;

/* What one job works on. */
typedef struct {
    const anc_parameters_t *parameters;
    const anc_request_t *request;
    anc_frame_t *frame;
#if ANC_ADAPTS
    anc_filters_t *filters; /* not in use */
#endif
    const ea_yield_callback_t *yield_callback;
} anc_job_input_t;

/* The first job with each parameter block initialises the rest. */
void anc_supervisor_init(anc_supervisor_t *supervisor);

/* Updates supervisor->result. */
void anc_supervisor_run(anc_supervisor_t *supervisor, const anc_job_input_t *input);

#ifdef __cplusplus
}
#endif

#endif
