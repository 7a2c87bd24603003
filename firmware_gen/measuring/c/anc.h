/* The measuring library. It has a controller's audio calls, so it runs in the same program, with the same latency.
 *
 * The drive is zero except while `edge-anc measure play` runs. anc_remote.h serves that command.
 * Samples are int16, full scale 1.0. The caller owns the state. Call anc_init before anything else.
 */
#ifndef ANC_H
#define ANC_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "anc_config.h"

#ifdef __cplusplus
extern "C" {
#endif

#define ANC_MAX_BLOCK_SAMPLES SIZE_MAX

typedef struct {
    uint32_t gain; /* the drive's peak, where full scale is 32768 */
    uint8_t speaker, first_input, input_count, period_count;
} anc_playback_t;

typedef enum { ANC_IDLE, ANC_PLAYING, ANC_RECORDING } anc_job_state_t;

/* Complete so that it can be static. Its members are not part of the interface. */
typedef struct anc {
    volatile anc_job_state_t state;
    volatile bool is_stopping;
    volatile uint32_t clipped_inputs; /* a bit for each, in the latest playback */
    anc_playback_t playback;
    uint32_t sample_index, fade;
    uint8_t job_tag; /* of the request that started the latest job */
    union {
        int32_t sums[ANC_MEMORY_WORDS];        /* [sample of the period][input] */
        int16_t samples[2 * ANC_MEMORY_WORDS]; /* [sample][input] */
        uint8_t bytes[4 * ANC_MEMORY_WORDS];
    } memory;
} anc_t;

void anc_init(anc_t *anc);

/* One sample, from the audio interrupt: one reference, ANC_ERROR_MICS errors, ANC_SPEAKERS drives.
 * An `error` of NULL is recorded as silence. */
void anc_process(anc_t *anc, const int16_t *reference, const int16_t *error, int16_t *drive);

/* anc_process for each of `samples` samples in turn. Channels are interleaved. */
void anc_process_block(anc_t *anc, const int16_t *reference, const int16_t *error, int16_t *drive, size_t samples);

/* Measuring has no background work. */
static inline void anc_background(anc_t *anc)
{
    (void)anc;
}

#ifdef __cplusplus
}
#endif

#endif
