#include "anc_readout.h"

#include "anc_arithmetic.h"
#include "anc_speaker_paths.h"

#define HOLD_JOBS (4 * ANC_SAMPLE_RATE_HZ / ANC_JOB_PERIOD_SAMPLES + 2)

static bool is_readable(const anc_t *anc)
{
    const anc_supervisor_t *supervisor = &anc->supervisor;
    /* Once another block is requested, the estimate's own may be overwritten. */
    return supervisor->load_count == anc->request_count && supervisor->mode == ANC_MODE_CONTROL &&
           supervisor->adaptation.is_initialized && supervisor->adaptation.estimate.averaged_frame_count > 0;
}

bool anc_readout_begin(anc_t *anc, anc_readout_t *readout)
{
    anc_supervisor_t *supervisor = &anc->supervisor;

    if (!is_readable(anc)) return false;
    supervisor->hold_jobs = HOLD_JOBS;
    readout->time_scale = supervisor->adaptation.estimate.model.time_scale;
    readout->dc_block_step = supervisor->parameters->dc_block_step;
    readout->is_probing = supervisor->adaptation.probe_frames > 0;
    return true;
}

/* The estimate holds R = P + S W. */
static anc_path_estimate_t get_primary(const anc_job_t *job, int mic, int k)
{
    anc_path_estimate_t primary;

    primary.response = load_bin(job->estimate->residual[mic][k]);
    primary.deviation = COMPLEX_ZERO;
    primary.variance = load_power(job->estimate->residual_variance[mic][k]);
    for (int s = 0; s < ANC_SPEAKERS; s++) {
        const anc_complex_t secondary = anc_get_path(job, anc_get_speaker_path(s, mic), k).response;
        primary.response =
            complex_subtract(primary.response, complex_multiply(secondary, load_bin(job->estimate->filter[s][k])));
    }
    return primary;
}

static uint32_t get_word(const anc_job_t *job, int path, anc_readout_quantity_t quantity, int k)
{
    if (quantity == ANC_READOUT_MODEL) {
        return store_bin(anc_model_get_response(&job->estimate->model, job->parameters, path, k, NULL));
    }
    const anc_path_estimate_t estimate =
        anc_get_path_class(path) == ANC_PRIMARY ? get_primary(job, path, k) : anc_get_path(job, path, k);
    return quantity == ANC_READOUT_RESPONSE ? store_bin(estimate.response) : store_power(estimate.variance);
}

bool anc_readout_get_bins(anc_t *anc, int32_t time_scale, int path, anc_readout_quantity_t quantity, int first_bin,
                          int count, uint32_t *words)
{
    anc_supervisor_t *supervisor = &anc->supervisor;
    anc_job_t job;

    if (!supervisor->hold_jobs || !is_readable(anc) ||
        supervisor->adaptation.estimate.model.time_scale != time_scale) return false;
    supervisor->hold_jobs = HOLD_JOBS;
    ea_clear(&job, sizeof job);
    job.parameters = supervisor->parameters;
    job.estimate = &supervisor->adaptation.estimate;
    for (int i = 0; i < count; i++) words[i] = get_word(&job, path, quantity, first_bin + i);
    return true;
}

void anc_readout_end(anc_t *anc)
{
    anc->supervisor.hold_jobs = 0;
}
