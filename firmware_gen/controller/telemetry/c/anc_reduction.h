/* Estimates from the frames what the error microphones would hear without control, in each octave.
 *
 * That is the reference through the primary path, plus the part of the errors that is not coherent with the reference.
 * The primary path is the plant estimate's, or without adaptation the measured one at the detector's gain. Subtracting
 * a model of the loudspeakers from the errors instead would hide a weak loudspeaker.
 */
#ifndef ANC_REDUCTION_H
#define ANC_REDUCTION_H

#include "anc_detector.h"
#include "anc_telemetry.h"
#if ANC_ADAPTS
#include "anc_estimate.h"
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* The jobs whose frames lie in the last second. */
#define ANC_REDUCTION_JOBS \
    (ANC_JOB_PERIOD_SAMPLES < ANC_SAMPLE_RATE_HZ ? ANC_SAMPLE_RATE_HZ / ANC_JOB_PERIOD_SAMPLES : 1)

/* One frame's powers, summed over the error microphones. The disturbance is the part coherent with the reference. */
typedef struct {
    anc_power_t errors[ANC_OCTAVES], disturbances[ANC_OCTAVES], reference;
} anc_octave_powers_t;

/* Powers are summed over a window, so that a burst has its true weight for a second and none afterwards. */
typedef struct {
    anc_octave_powers_t window[ANC_REDUCTION_JOBS]; /* a ring; all 0 for a job without a usable frame */
    int16_t incoherent_fractions[ANC_OCTAVES + 1];  /* exponential means, Q12; the last is over all octaves */
    uint8_t newest_index;
    bool has_fractions, is_muted;
} anc_reduction_means_t;

typedef struct {
    const anc_frame_t *frame; /* transformed */
    const anc_analysis_t *analysis;
    const anc_parameters_t *parameters;
    const anc_detector_t *detector;
    bool is_muted;      /* the errors are the disturbance */
    bool has_deviation; /* the drive was more than the filter's output, so incoherent sound may be the controller's */
    const ea_yield_callback_t *yield_callback;
#if ANC_ADAPTS
    const anc_job_t *job;
#endif
} anc_reduction_input_t;

/* Once in each job. Adds its frame to `means`, and computes `reduction` from them. Returns false, and leaves
 * `reduction` unchanged, if analysis->reference is under -63 dBFS; it is 0 in a job that analysed no frame. */
bool anc_reduction_update(anc_reduction_means_t *means, const anc_reduction_input_t *input, anc_reduction_t *reduction);

#ifdef __cplusplus
}
#endif

#endif
