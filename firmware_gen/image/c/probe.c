#include "probe.h"

#include <stddef.h>

#define SATURATED_GAIN_PERCENT 1000000

/* Twice the designed gain cancels nothing, and more amplifies. These limits are 3 dB either way. */
#define MIN_GAIN_PERCENT 71u
#define MAX_GAIN_PERCENT 141u

static uint32_t count_total_samples(const probe_t *probe)
{
    return (probe->plan->warm_up_periods + PROBE_PERIODS) * PROBE_PERIOD;
}

void probe_start(probe_t *probe, const probe_plan_t *plan, int path_index)
{
    for (uint32_t i = 0; i < PROBE_PERIOD; i++) probe->response_sum[i] = 0;
    probe->plan = plan;
    probe->path = &plan->paths[path_index];
    probe->sample_index = 0;
}

void probe_process_sample(probe_t *probe, const int16_t *errors, int16_t *drives)
{
    const uint32_t sample = probe->sample_index;

    if (sample == count_total_samples(probe)) return;
    if (sample / PROBE_PERIOD >= probe->plan->warm_up_periods) {
        probe->response_sum[sample % PROBE_PERIOD] += errors[probe->path->microphone];
    }
    drives[probe->path->speaker] = probe->plan->signal[sample % PROBE_PERIOD];
    probe->sample_index = sample + 1;
}

bool probe_is_complete(const probe_t *probe)
{
    return probe->sample_index == count_total_samples(probe);
}

/* Below 2^15 * PROBE_PERIODS * 2^15 * PROBE_PERIOD. The lag wraps round the period. */
static int64_t correlate_response(const probe_t *probe, uint32_t lag)
{
    int64_t sum = 0;
    for (uint32_t i = 0; i < PROBE_PERIOD; i++) {
        sum += (int64_t)probe->response_sum[(i + lag) % PROBE_PERIOD] * probe->path->shape[i];
    }
    return sum;
}

/* A matched filter: its largest output gives the sign and the gain, and a parabola through it gives the delay. */
probe_result_t probe_compute_result(const probe_t *probe)
{
    probe_result_t result = {0, 0, false};
    int64_t peak = 0, before, after, curvature, gain;
    uint32_t lag = 0;

    for (uint32_t i = 0; i < PROBE_PERIOD; i++) {
        const int64_t value = correlate_response(probe, i), magnitude = value < 0 ? -value : value;
        if (magnitude > peak) {
            peak = magnitude;
            lag = i;
            result.inverted = value < 0;
        }
    }
    before = correlate_response(probe, lag - 1) * (result.inverted ? -1 : 1);
    after = correlate_response(probe, lag + 1) * (result.inverted ? -1 : 1);
    curvature = 2 * peak - before - after;
    result.delay_tenths = 10 * ((int32_t)lag - (lag < PROBE_PERIOD / 2 ? 0 : (int32_t)PROBE_PERIOD));
    if (curvature > 0) {
        result.delay_tenths += (int32_t)((10 * (after - before) + 21 * curvature) / (2 * curvature)) - 10;
    }
    gain = (100 * peak + probe->path->peak / 2) / probe->path->peak;
    result.gain_percent = (uint32_t)(gain < SATURATED_GAIN_PERCENT ? gain : SATURATED_GAIN_PERCENT);
    return result;
}

const char *probe_diagnose(const probe_t *probe, const probe_result_t *result)
{
    const int32_t tolerance_tenths = probe->plan->delay_tolerance_tenths;

    if (result->gain_percent < MIN_GAIN_PERCENT) return "too quiet: check the wiring and the amplifiers' gain";
    if (result->inverted) return "inverted: swap the loudspeaker's leads";
    if (result->gain_percent > MAX_GAIN_PERCENT) return "too loud: turn the amplifier down";
    if (result->delay_tenths > tolerance_tenths || result->delay_tenths < -tolerance_tenths) {
        return "the delay differs: measure the paths again";
    }
    return NULL;
}
