/* The filters for the plant estimate: a filter of the bank, resampled to the model, plus the solver's correction.
 *
 * A fixed filter is neither resampled nor corrected. The estimate and the feedback canceller still follow the plant.
 */
#ifndef ANC_TUNING_H
#define ANC_TUNING_H

#include "anc_estimate.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
    anc_fir_filter_t control;
#if ANC_CANCELS_FEEDBACK
    anc_feedback_filter_t feedback[ANC_SPEAKERS];
#endif
} anc_filters_t;

typedef struct {
    int32_t filter_index;
    bool is_locked;  /* the time scale is known, so the bank with no allowance for temperature is used */
    anc_real_t gain; /* 1, or less if the bank's filter no longer suits the plant */
    int32_t correction[ANC_SPEAKERS][ANC_CORRECTION_TAPS];
} anc_tuning_t;

void anc_tuning_clear_correction(anc_tuning_t *tuning);

/* Makes the estimate's filter, and so R, that of the tuning as it is now. */
void anc_tuning_update_estimate(const anc_tuning_t *tuning, const anc_job_t *job);

/* With the filter off, so that R is P: sets the tuning's gain to the one that cancels best. */
void anc_tuning_fit_gain(anc_tuning_t *tuning, const anc_job_t *job);

/* The largest anc_get_loop_gain of any band. */
anc_real_t anc_tuning_get_loop_gain(const anc_job_t *job);

/* Converts the tuning and the estimate of F to filters that are not in use. They may share memory with the frame. */
void anc_tuning_load(const anc_tuning_t *tuning, const anc_job_t *job, anc_filters_t *filters);

#ifdef __cplusplus
}
#endif

#endif
