/* The stages of adaptation that one background job runs, for each mode of anc_supervisor.h. */
#ifndef ANC_ADAPTATION_H
#define ANC_ADAPTATION_H

#include "anc_fit.h"
#include "anc_status.h"
#include "anc_tuning.h"

#ifdef __cplusplus
extern "C" {
#endif

/* With control, the probe first measures S in every band for this long. */
#define ANC_MIN_PROBE_FRAMES 5

typedef struct {
    anc_estimate_t estimate;
    anc_tuning_t tuning;
    bool is_initialized;    /* anc_init leaves that to the first job */
    bool has_thermometer;
    bool is_identified;     /* the plant is no longer taken to be the measured one */
    bool is_confirmed;      /* since the last probe, the estimate has returned to the measured plant */
    bool is_tuned;          /* filters have been loaded; until then the stored ones play */
    bool is_fit_turn;       /* the last frame moved the model, not the filter */
    bool is_canceller_off;  /* until the search succeeds */
    bool needs_loading;     /* the tuning or the estimate of F has changed in this job */
    int32_t frame_count;    /* in this stage */
    int32_t probe_frames;   /* at most this many more have a probe */
    int32_t next_speaker;   /* that the solver moves */
    anc_real_t mismatch;    /* of anc_solver.h, over recent frames */
    anc_real_t min_mismatch; /* what the last probe left of it */
} anc_adaptation_t;

void anc_adaptation_init(anc_adaptation_t *adaptation, const anc_job_t *job, int filter_index);

/* Applies the interrupt's choice of filter, and the thermometer's reading or ANC_TEMPERATURE_AUTOMATIC. */
void anc_adaptation_configure(anc_adaptation_t *adaptation, const anc_job_t *job, int filter_index,
                              int32_t millidegrees, bool is_driving);

/* With control, after anc_estimate_update. Returns false if the plant has changed too much to be tracked.
 * `residual` is the coherent error over the disturbance; from 1 up, the correction is frozen. */
bool anc_adaptation_track(anc_adaptation_t *adaptation, const anc_job_t *job, bool has_probe, anc_real_t residual);

/* True if the plant is taken to be the measured one, apart from its temperature. */
EA_INLINE bool anc_adaptation_has_measured_plant(const anc_adaptation_t *adaptation)
{
    return adaptation->is_confirmed || (!adaptation->is_identified && !adaptation->estimate.has_measurements);
}

/* Muted: discards what is known of the plant. */
void anc_adaptation_begin_search(anc_adaptation_t *adaptation, const anc_job_t *job);

/* Muted, after several frames. ANC_SEARCH_FOUND starts anc_adaptation_refine. After
 * ANC_SEARCH_UNLIKE_MODEL the search must begin again. */
anc_search_outcome_t anc_adaptation_search(anc_adaptation_t *adaptation, const anc_job_t *job, int *speaker);

/* Muted, after anc_estimate_update. Returns true once the filter is safe to play, and is ready for tracking. */
bool anc_adaptation_refine(anc_adaptation_t *adaptation, const anc_job_t *job, bool has_probe);

#ifdef __cplusplus
}
#endif

#endif
