/* What anc_get_telemetry reports, and the records that it is computed from.
 *
 * The interrupt sums each signal's squares over a segment of 250 ms, and then publishes a record in a ring. A reader
 * combines the last four, and starts again if another was published meanwhile. The ring has a fifth slot for the record
 * that is being written, so a reader that pre-empts the interrupt never waits.
 */
#ifndef ANC_TELEMETRY_H
#define ANC_TELEMETRY_H

#include <stdbool.h>
#include <stdint.h>

#include "anc_ceiling.h"
#include "anc_config.h"
#include "edge_anc_dsp.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Octave o is centred on 31.25 * 2^o Hz. */
#define ANC_OCTAVES 10
/* An NMSE that cannot be estimated, or the level of a constant signal or of an absent microphone. */
#define ANC_UNKNOWN INT32_MIN

/* Levels and NMSE cover the last second. Counts run from anc_init, modulo 2^32. */
typedef struct {
    uint32_t update_count; /* rises four times a second */
    /* The error microphones' power against an estimate of their power without control. Negative is quieter. */
    int32_t nmse_centidb, octave_nmse_centidb[ANC_OCTAVES];
    /* RMS against full scale, without the microphones' DC. */
    int32_t reference_centidbfs[ANC_REFERENCES], error_centidbfs[ANC_ERROR_MICS], drive_centidbfs[ANC_SPEAKERS];
    /* Samples at full scale, and samples above the limiter's knee. */
    uint32_t reference_clip_count[ANC_REFERENCES], error_clip_count[ANC_ERROR_MICS], limiter_count[ANC_SPEAKERS];
    /* anc_active_filter, anc_status, anc_get_fault_channel and anc_temperature. */
    int32_t active_filter, status, fault_channel, warming_millidegrees;
    /* anc_missed_deadlines, anc_fallbacks, and the CRC of the parameter block that plays. */
    uint32_t missed_deadlines, fallback_count, parameters_crc;
} anc_telemetry_t;

#define ANC_SEGMENT_BLOCKS 125
#define ANC_WINDOW_SEGMENTS 4
/* The channels: the error microphones, the reference, and the loudspeakers. */
#define ANC_REFERENCE_CHANNEL ANC_ERROR_MICS
#define ANC_DRIVE_CHANNEL (ANC_REFERENCE_CHANNEL + ANC_REFERENCES)
#define ANC_CHANNELS (ANC_DRIVE_CHANNEL + ANC_SPEAKERS)
#define ANC_UNKNOWN_OCTAVE INT16_MIN

typedef struct {
    int64_t square_sum;
    int32_t sum;
    uint32_t overload_count; /* not reset with the segment */
} anc_channel_sums_t;

/* The background's estimate, from recent frames. */
typedef struct {
    int16_t octave_centidb[ANC_OCTAVES];
    int16_t disturbance_level;   /* 256 log2 of the power gain from the reference to the errors, without control */
    int16_t incoherent_fraction; /* of the errors' power, Q14: sound that the reference does not hear */
} anc_reduction_t;

typedef struct {
    uint8_t active_filter, status, fault_channel;
    bool has_errors;
    int32_t warming_millidegrees;
    uint32_t missed_deadlines, fallback_count, parameters_crc;
} anc_condition_t;

typedef struct {
    anc_channel_sums_t channels[ANC_CHANNELS];
    int64_t noise_square_sum; /* of the reference without the loudspeakers' feedback */
    anc_reduction_t reduction;
    anc_condition_t condition;
    bool has_reduction;
} anc_record_t;

typedef struct {
    /* The interrupt's. */
    anc_channel_sums_t channels[ANC_CHANNELS];
    anc_reduction_t reduction;
    int16_t remaining_blocks;
    int16_t reduction_segments; /* until `reduction` expires */
    /* Shared. Record n is in slot n mod 5, and the newest is record `record_count`. */
    volatile uint32_t record_count;
    anc_record_t records[ANC_WINDOW_SEGMENTS + 1];
} anc_recorder_t;

void anc_recorder_init(anc_recorder_t *recorder);

/* Interrupt. Ends a segment. `noise_square_sum` is as in anc_record_t. */
void anc_recorder_publish(anc_recorder_t *recorder, int64_t noise_square_sum, const anc_condition_t *condition);

/* Any context. */
void anc_recorder_read(const anc_recorder_t *recorder, anc_telemetry_t *telemetry);

/* Interrupt. The estimate holds for 2 s, which spans the longest job period. */
EA_INLINE void anc_recorder_set_reduction(anc_recorder_t *recorder, const anc_reduction_t *reduction)
{
    recorder->reduction = *reduction;
    recorder->reduction_segments = 2 * ANC_WINDOW_SEGMENTS;
}

EA_INLINE void anc_add_drive_sample(anc_channel_sums_t *channel, int32_t sample)
{
    channel->square_sum = ea_smlal(sample, sample, channel->square_sum);
}

EA_INLINE void anc_add_mic_sample(anc_channel_sums_t *channel, int32_t sample)
{
    anc_add_drive_sample(channel, sample);
    channel->sum += sample;
}

/* 1000 log10 of the value whose 256 log2 is `level`. */
EA_INLINE int32_t anc_convert_level_to_centidb(int32_t level) { return (level * 4816 + 2048) >> 12; }

#ifdef __cplusplus
}
#endif

#endif
