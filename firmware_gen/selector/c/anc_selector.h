/* Chooses the control filter for the noise at the reference microphone.
 *
 * The interrupt only collects samples. Every ANC_LOGMEL_HOP of them the co-processor gets one job:
 * a frame of the front end, the check of the running filter, and one slice of the network. The
 * job's result takes effect exactly one hop later.
 *
 * The network runs only after a change of the spectrum. While the spectrum is steady and filter 0 runs, which needs no
 * check, only every second frame is analysed, and it counts twice.
 */
#ifndef ANC_SELECTOR_H
#define ANC_SELECTOR_H

#include <stdbool.h>
#include <stdint.h>

#include "anc_choice.h"
#include "anc_logmel.h"
#include "anc_mailbox.h"
#include "anc_selector_config.h"
#if ANC_SELECTOR_HAS_NETWORK
#include "anc_selector_net.h"
#endif
#if ANC_SELECTOR_HAS_CLASSIFIER
#include "anc_input.h"
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* The frame that the co-processor reads, and the hop that arrives meanwhile. */
#define ANC_SELECTOR_RING (ANC_LOGMEL_WINDOW + ANC_LOGMEL_HOP)

typedef struct {
    /* The interrupt's. */
    uint32_t hop_countdown;
    uint32_t write_index;
    int32_t filter;
    int32_t unchecked_hops;
    bool is_recording;
    /* Shared. The mailbox counts in hops. */
    anc_mailbox_t mailbox;
    /* For timing. If it is not 0, each job also does the work that it would skip, and discards the result.
     * hw_sim finds it by its offset from the mailbox. */
    volatile uint32_t forces_worst_case;
    uint32_t frame_start;
    int16_t ring[ANC_SELECTOR_RING];
    /* The co-processor's. */
    int32_t block_frame;         /* the index of the next frame in its block */
    int32_t inference_block;     /* the index of this block in the inference */
    uint32_t steady_block_count; /* since the last change of the spectrum */
    bool needs_inference, is_inferring, has_scores;
    bool skips_frames; /* in this block */
    anc_choice_t choice;
    anc_logmel_t logmel;
    int32_t scores[ANC_CHOICE_FILTERS]; /* of the last inference */
#if ANC_SELECTOR_HAS_NETWORK
    anc_selector_net_t net;
#if ANC_SELECTOR_HAS_CLASSIFIER
    anc_input_element_t features[ANC_INPUT_SIZE];
    anc_input_t input;
#else
    int8_t features[ANC_LOGMEL_FEATURES];
#endif
    anc_selector_score_t network_output[ANC_SELECTOR_NET_OUTPUT_SIZE];
#endif
} anc_selector_t;

void anc_selector_init(anc_selector_t *selector);

/* For anc_selector_process: takes the last job's result, and posts the next job. */
void anc_selector_end_hop(anc_selector_t *selector);

/* Interrupt, every sample. Returns the selected filter. That is filter 0 from boot, and
 * whenever the co-processor has missed more than three consecutive hops. */
EA_INLINE int anc_selector_process(anc_selector_t *selector, int16_t reference)
{
    if (selector->is_recording) {
        const uint32_t index = selector->write_index;
        selector->ring[index] = reference;
        selector->write_index = index + 1 < ANC_SELECTOR_RING ? index + 1 : 0;
    }
    if (EA_UNLIKELY(--selector->hop_countdown == 0)) anc_selector_end_hop(selector);
    return (int)selector->filter;
}

/* Co-processor. Runs the pending job, if any. `gains` has one element for each filter. */
void anc_selector_background(anc_selector_t *selector, const anc_choice_gains_t *gains);

/* Jobs that were late or could not start, modulo 2^32. */
uint32_t anc_selector_get_missed_count(const anc_selector_t *selector);

#ifdef __cplusplus
}
#endif

#endif
