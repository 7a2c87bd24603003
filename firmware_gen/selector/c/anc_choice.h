/* Decides which filter runs. The network proposes candidates, which are verified against the noise's spectrum.
 *
 * A filter's residual power is linear in the noise's power spectrum, so every frame gives every
 * filter's residual. Filter 0, the broadband one, is the baseline and the fallback. A decision looks
 * back over ANC_CHOICE_BLOCKS blocks of frames, about a second. Silent frames do not count.
 */
#ifndef ANC_CHOICE_H
#define ANC_CHOICE_H

#include <stdbool.h>
#include <stdint.h>

#include "anc_choice_config.h"
#include "anc_logmel.h"

#ifdef __cplusplus
extern "C" {
#endif

#define ANC_CHOICE_BLOCKS (ANC_LOGMEL_FRAMES / ANC_CHOICE_BLOCK_FRAMES)

/* |P + S W|^2 of one filter in each band of the front end: from 1 to 2^31 - 1, on one scale for all filters. */
typedef uint32_t anc_choice_gains_t[ANC_LOGMEL_BANDS];

/* Levels are log2 of power, in Q8. */
typedef struct {
    int32_t energy, excess; /* of one filter, over all blocks */
} anc_choice_levels_t;

typedef struct {
    uint64_t energy[ANC_CHOICE_BLOCKS]; /* the residual: loud frames count most */
    int32_t excess[ANC_CHOICE_BLOCKS];  /* its level over filter 0's, summed: all frames count alike */
    int32_t cusum;                      /* one-sided cumulative sum of its level over filter 0's */
    int32_t lockout_frames;             /* frames until it may be chosen */
    anc_choice_levels_t anchor;         /* its levels over filter 0's at the last change of the spectrum */
} anc_choice_record_t;

typedef struct {
    anc_choice_record_t record[ANC_CHOICE_FILTERS];
    int32_t filter;          /* the selected index */
    int32_t required_margin; /* the level by which it must stay below filter 0 */
    int32_t failure_count;   /* consecutive decisions that found it worse than filter 0 */
    int32_t block;
    bool has_unproposed_filter; /* the last decision found a better filter that the network did not propose */
} anc_choice_t;

void anc_choice_init(anc_choice_t *choice);

/* After each non-silent frame, which counts as repeat_count frames, 0 to 2.
 * Falls back to filter 0 when `cusum` saturates, which takes three frames or more. */
void anc_choice_observe(anc_choice_t *choice, const anc_logmel_t *logmel, const anc_choice_gains_t *gains,
                        int repeat_count);

/* After each silent frame. */
void anc_choice_observe_silence(anc_choice_t *choice);

/* After the last frame of a block, with the network's score for each filter. */
void anc_choice_decide(anc_choice_t *choice, const int32_t scores[ANC_CHOICE_FILTERS]);

/* After that: true if any filter's level over filter 0's has moved by 1.5 dB since the last call that returned true.
 * These levels are all that a decision depends on, and a drift of any speed accumulates until it is detected. */
bool anc_choice_detect_change(anc_choice_t *choice);

/* After that: discard the oldest block and start a new one. */
void anc_choice_advance_block(anc_choice_t *choice);

#ifdef __cplusplus
}
#endif

#endif
