#include "anc_telemetry.h"

#define SLOT_COUNT (ANC_WINDOW_SEGMENTS + 1)
#define SEGMENT_SAMPLES (ANC_SEGMENT_BLOCKS * ANC_CEILING_BLOCK_SAMPLES)

void anc_recorder_init(anc_recorder_t *recorder)
{
    ea_clear(recorder, sizeof *recorder);
    recorder->remaining_blocks = ANC_SEGMENT_BLOCKS + 1;
}

EA_FAST_CODE void anc_recorder_publish(anc_recorder_t *recorder, int64_t noise_square_sum,
                                       const anc_condition_t *condition)
{
    const uint32_t count = recorder->record_count + 1;
    anc_record_t *record = &recorder->records[count % SLOT_COUNT];
    ea_barrier();
    for (int c = 0; c < ANC_CHANNELS; c++) {
        record->channels[c] = recorder->channels[c];
        recorder->channels[c].square_sum = recorder->channels[c].sum = 0;
    }
    /* With no feedback to remove, the interrupt sums the reference only once. */
    if (!ANC_CANCELS_FEEDBACK) record->channels[ANC_REFERENCE_CHANNEL].square_sum = noise_square_sum;
    record->noise_square_sum = noise_square_sum;
    record->reduction = recorder->reduction;
    record->condition = *condition;
    record->has_reduction = recorder->reduction_segments > 0;
    if (record->has_reduction) recorder->reduction_segments--;
    recorder->remaining_blocks = ANC_SEGMENT_BLOCKS;
    ea_barrier();
    recorder->record_count = count;
}

/* Sums of squares over the window, without DC. */
typedef struct {
    int64_t channels[ANC_CHANNELS], noise;
    int32_t sample_count;
    bool has_errors; /* throughout */
} window_t;

static void sum_window(const anc_recorder_t *recorder, uint32_t count, window_t *window)
{
    ea_clear(window, sizeof *window);
    window->has_errors = count > 0;
    for (uint32_t age = 0; age < ANC_WINDOW_SEGMENTS && age < count; age++) {
        const anc_record_t *record = &recorder->records[(count - age) % SLOT_COUNT];
        for (int c = 0; c < ANC_CHANNELS; c++) {
            /* sum^2 / n, exactly, with no 64-bit division. */
            const int32_t sum = record->channels[c].sum, mean = sum / SEGMENT_SAMPLES, rest = sum % SEGMENT_SAMPLES;
            window->channels[c] +=
                record->channels[c].square_sum - (int64_t)mean * (sum + rest) - rest * rest / SEGMENT_SAMPLES;
        }
        window->noise += record->noise_square_sum;
        window->sample_count += SEGMENT_SAMPLES;
        window->has_errors = window->has_errors && record->condition.has_errors;
    }
}

static int32_t compute_centidbfs(const window_t *window, int channel)
{
    if (window->channels[channel] <= 0) return ANC_UNKNOWN;
    return anc_convert_level_to_centidb(ea_log2(window->channels[channel]) - ea_log2(window->sample_count) - 30 * 256);
}

static void compute_nmse(const window_t *window, const anc_record_t *newest, anc_telemetry_t *telemetry)
{
    int64_t error = 0, drive = 0;
    for (int m = 0; m < ANC_ERROR_MICS; m++) error += window->channels[m];
    for (int s = 0; s < ANC_SPEAKERS; s++) drive += window->channels[ANC_DRIVE_CHANNEL + s];
    const bool has_error = window->has_errors && error > 0, is_estimated = has_error && drive && newest->has_reduction;
    telemetry->nmse_centidb = has_error && !drive ? 0 : ANC_UNKNOWN;
    for (int o = 0; o < ANC_OCTAVES; o++) {
        const int32_t centidb = newest->reduction.octave_centidb[o];
        const bool is_below_nyquist = (44 << o) < ANC_SAMPLE_RATE_HZ;
        telemetry->octave_nmse_centidb[o] = is_estimated && centidb != ANC_UNKNOWN_OCTAVE ? centidb
            : is_below_nyquist ? telemetry->nmse_centidb : ANC_UNKNOWN;
    }
    if (!is_estimated) return;
    /* The frames give only the disturbance's gain, so bursts between them count too. */
    const int32_t level =
        ea_clamp(newest->reduction.disturbance_level + ea_log2(window->noise) - ea_log2(error), -14 * 256, 30 * 256);
    const int64_t coherent = (int64_t)ea_exp2_fraction(level) << ((level >> 8) + 14);
    const int64_t disturbance = coherent + ((int64_t)newest->reduction.incoherent_fraction << 16);
    telemetry->nmse_centidb = anc_convert_level_to_centidb(30 * 256 - ea_log2(disturbance));
}

void anc_recorder_read(const anc_recorder_t *recorder, anc_telemetry_t *telemetry)
{
    do {
        const uint32_t count = telemetry->update_count = recorder->record_count;
        const anc_record_t *newest = &recorder->records[count % SLOT_COUNT];
        window_t window;
        ea_barrier();
        sum_window(recorder, count, &window);
        compute_nmse(&window, newest, telemetry);
        for (int m = 0; m < ANC_ERROR_MICS; m++) {
            telemetry->error_centidbfs[m] = window.has_errors ? compute_centidbfs(&window, m) : ANC_UNKNOWN;
            telemetry->error_clip_count[m] = newest->channels[m].overload_count;
        }
        telemetry->reference_centidbfs[0] = compute_centidbfs(&window, ANC_REFERENCE_CHANNEL);
        telemetry->reference_clip_count[0] = newest->channels[ANC_REFERENCE_CHANNEL].overload_count;
        for (int s = 0; s < ANC_SPEAKERS; s++) {
            telemetry->drive_centidbfs[s] = compute_centidbfs(&window, ANC_DRIVE_CHANNEL + s);
            telemetry->limiter_count[s] = newest->channels[ANC_DRIVE_CHANNEL + s].overload_count;
        }
        telemetry->active_filter = newest->condition.active_filter;
        telemetry->status = newest->condition.status;
        telemetry->fault_channel = newest->condition.fault_channel;
        telemetry->warming_millidegrees = newest->condition.warming_millidegrees;
        telemetry->missed_deadlines = newest->condition.missed_deadlines;
        telemetry->fallback_count = newest->condition.fallback_count;
        telemetry->parameters_crc = newest->condition.parameters_crc;
        ea_barrier();
    } while (recorder->record_count != telemetry->update_count);
}
