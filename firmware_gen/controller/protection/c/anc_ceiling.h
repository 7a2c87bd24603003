/* The output ceiling: it bounds a howl in the audio interrupt, with no error microphone and no background.
 *
 * A howl raises the reference, and so the drive. The ceiling keeps a baseline of the real noise at the reference, and
 * holds the drive at a few times that. Only evidence that the noise itself has risen lifts the baseline:
 *   - an onset too steep and too loud for the loudspeakers to have caused, if the error microphones hear it cancelled;
 *   - a frame in which the background finds broadband noise cancelled;
 *   - an attenuation test: 64 ms without drive, through which the noise persists.
 * Attenuation tests that quieten the microphones several times in a row mute the drive.
 * The probe is sized by the model of the loudspeakers, so the ceiling also lowers it if the errors show it too loud.
 *
 * It decides once in each block of 2 ms. A level is 256 log2 of a block's sum of squares.
 */
#ifndef ANC_CEILING_H
#define ANC_CEILING_H

#include <stdbool.h>
#include <stdint.h>

#include "anc_config.h"
#include "edge_anc_dsp.h"

#ifdef __cplusplus
extern "C" {
#endif

#define ANC_CEILING_BLOCK_SAMPLES (ANC_SAMPLE_RATE_HZ / 500)
#define ANC_FULL_GAIN (1 << 15)

/* A signal's power. */
typedef struct {
    int64_t block; /* the sum of squares so far */
    int64_t fast;  /* 256 times the mean of `block` over 16 ms */
    int64_t slow;  /* the same over a longer time */
} anc_meter_t;

/* What the background knows of the plant. */
typedef struct {
    int32_t disturbance_level; /* of the error microphones without control, against the reference */
    int32_t residual_level;    /* of the recent error, against the disturbance */
    int32_t cancelled_level;   /* below this, against the disturbance, the error confirms cancellation */
    int32_t verified_level;    /* of noise at the reference that was cancelled, or 0 */
    int32_t confirmed_blocks;  /* left for which the part of the error that the reference hears is known cancelled */
} anc_ceiling_settings_t;

typedef struct {
    int32_t gain, target_gain, gain_step; /* Q30 */
    bool has_errors;                      /* in the last sample */
    bool has_probe;                       /* in the last sample */
    bool has_attenuated;                  /* since its owner last cleared it */
    volatile bool is_tripped;
    anc_meter_t reference, error, filtered;
    int64_t feedback_block;  /* the sum of squares of the canceller's output */
    int64_t reference_total; /* the sum of the reference's blocks, since its owner last cleared it */
    anc_ceiling_settings_t settings;
    int32_t feedback_gain_level;
    int32_t baseline;        /* a level, with 8 more bits of fraction */
    int32_t reference_level, error_level, filtered_level; /* over 16 ms */
    int32_t feedback_peak_level, onset_level, limited_peak_level;
    int32_t test_reference_level, test_error_level; /* as the attenuation test began */
    int32_t detection_count;
    int32_t unprobed_level;    /* of the noise, between probe frames */
    int32_t probe_attenuation; /* a level, with 8 more bits of fraction */
    /* In blocks. */
    int32_t start_up_blocks, onset_blocks, limited_blocks, test_blocks, detection_blocks, uncancelled_blocks;
    int32_t trip_blocks, backoff_blocks, running_blocks;
} anc_ceiling_t;

/* Call anc_ceiling_set_plant next. */
void anc_ceiling_init(anc_ceiling_t *ceiling);

/* Discards the settings. The levels are those of anc_parameters_t. */
void anc_ceiling_set_plant(anc_ceiling_t *ceiling, int32_t disturbance_level, int32_t feedback_gain_level);

/* Once in each block, in this order. Calls in separate samples halve the worst case. `permitted_gain` is Q15. */
void anc_ceiling_measure(anc_ceiling_t *ceiling);
void anc_ceiling_decide(anc_ceiling_t *ceiling, int32_t permitted_gain);

void anc_ceiling_configure(anc_ceiling_t *ceiling, const anc_ceiling_settings_t *settings);

/* Ends a mute before its timeout, for a caller that keeps permitted_gain at 0 instead. */
void anc_ceiling_release(anc_ceiling_t *ceiling);

/* The Q15 gain, at most 1, that changes a power by `level`. */
EA_INLINE int32_t anc_convert_level_to_gain(int32_t level)
{
    return level >= 0 ? ANC_FULL_GAIN : ea_exp2_fraction(level >> 1) >> ea_usat(1 - (level >> 9), 5);
}

EA_INLINE void anc_meter_add(anc_meter_t *meter, int32_t sample)
{
    meter->block = ea_smlal(sample, sample, meter->block);
}

/* Every sample. Moves the gain, and returns it in Q15. */
EA_INLINE int32_t anc_ceiling_step(anc_ceiling_t *ceiling)
{
    const int32_t distance = ceiling->target_gain - ceiling->gain;
    if (EA_UNLIKELY(distance)) ceiling->gain += ea_clamp(distance, -ceiling->gain_step, ceiling->gain_step);
    return ceiling->gain >> 15;
}

#ifdef __cplusplus
}
#endif

#endif
