#include "anc_selector.h"

#include "edge_anc_dsp.h"

#define MAX_UNCHECKED_HOPS 3
/* On a steady spectrum, the scores matter only if the network has left out a better filter. It then runs throughout
 * ANC_SELECTOR_RETRY_BLOCKS, since its input varies and at first holds the previous noise, and then every 4 s. */
#define RETRY_PERIOD_BLOCKS 16

void anc_selector_init(anc_selector_t *selector)
{
    selector->hop_countdown = ANC_LOGMEL_WINDOW;
    selector->write_index = 0;
    selector->filter = 0;
    selector->unchecked_hops = 0;
    selector->is_recording = true;
    selector->forces_worst_case = 0;
    selector->block_frame = selector->inference_block = 0;
    selector->steady_block_count = 0;
    selector->needs_inference = true;
    selector->is_inferring = selector->has_scores = selector->skips_frames = false;
    for (int filter = 0; filter < ANC_CHOICE_FILTERS; filter++) selector->scores[filter] = 0;
    anc_mailbox_init(&selector->mailbox);
    anc_choice_init(&selector->choice);
    anc_logmel_init(&selector->logmel);
#if ANC_SELECTOR_HAS_CLASSIFIER
    anc_input_init(&selector->input);
#endif
}

EA_FAST_CODE void anc_selector_end_hop(anc_selector_t *selector)
{
    selector->hop_countdown = ANC_LOGMEL_HOP;
    if (anc_mailbox_poll(&selector->mailbox)) {
        selector->filter = selector->choice.filter;
        selector->unchecked_hops = 0;
    } else if (selector->unchecked_hops < MAX_UNCHECKED_HOPS) {
        selector->unchecked_hops++;
    } else {
        selector->filter = 0;
    }
    /* A late job still owns its frame, which the next sample would overwrite. */
    selector->is_recording = anc_mailbox_claim(&selector->mailbox);
    if (selector->is_recording) {
        selector->frame_start = (selector->write_index + ANC_LOGMEL_HOP) % ANC_SELECTOR_RING;
        anc_mailbox_post(&selector->mailbox, 1);
    }
}

static void store_scores(anc_selector_t *selector)
{
#if ANC_SELECTOR_HAS_NETWORK
    for (int output = 0; output < ANC_SELECTOR_NET_OUTPUT_SIZE; output++) {
        selector->scores[output + ANC_SELECTOR_HAS_CLASSIFIER] = selector->network_output[output];
    }
#endif
    selector->has_scores = true;
    selector->is_inferring = false;
}

static bool is_input_ready(const anc_selector_t *selector)
{
#if ANC_SELECTOR_HAS_CLASSIFIER
    return selector->input.is_full;
#else
    (void)selector;
    return true;
#endif
}

static void prepare_network(anc_selector_t *selector)
{
#if ANC_SELECTOR_HAS_CLASSIFIER
    anc_input_compute_tensor(&selector->input, selector->features);
#elif ANC_SELECTOR_HAS_NETWORK
    anc_logmel_features(&selector->logmel, selector->features);
#endif
#if ANC_SELECTOR_HAS_NETWORK
    anc_selector_net_init(&selector->net);
#endif
    (void)selector;
}

static void end_block(anc_selector_t *selector, bool is_forced)
{
    anc_choice_t *const choice = &selector->choice;
    selector->block_frame = 0;
    selector->inference_block = (selector->inference_block + 1) % ANC_SELECTOR_INFERENCE_BLOCKS;
    if (selector->is_inferring && selector->inference_block == 0) store_scores(selector);
    if (selector->has_scores) anc_choice_decide(choice, selector->scores);
    const bool has_changed = anc_choice_detect_change(choice);
    anc_choice_advance_block(choice);

    const uint32_t steady_count = selector->steady_block_count = has_changed ? 0 : selector->steady_block_count + 1;
    const bool is_retry_due = steady_count < ANC_SELECTOR_RETRY_BLOCKS || steady_count % RETRY_PERIOD_BLOCKS == 0;
    if (has_changed || (choice->has_unproposed_filter && is_retry_due)) selector->needs_inference = true;
    if (selector->needs_inference && !selector->is_inferring && is_input_ready(selector)) {
        selector->needs_inference = false;
        selector->is_inferring = true;
        selector->inference_block = 0;
    }
    selector->skips_frames = !selector->needs_inference && !selector->is_inferring && choice->filter == 0;
    if (selector->inference_block == 0 && (selector->is_inferring || is_forced)) prepare_network(selector);
}

/* Returns false for a silent frame. */
static bool analyze_frame(anc_selector_t *selector, const anc_choice_gains_t *gains, int repeat_count)
{
    anc_logmel_t *const logmel = &selector->logmel;
    if (!anc_logmel_push_repeated(logmel, selector->ring, ANC_SELECTOR_RING, selector->frame_start, repeat_count)) {
        return false;
    }
    anc_choice_observe(&selector->choice, logmel, gains, repeat_count);
    return true;
}

static void run_job(anc_selector_t *selector, const anc_choice_gains_t *gains)
{
    const bool is_forced = selector->forces_worst_case != 0;
#if ANC_SELECTOR_HAS_CLASSIFIER
    const uint32_t hop_start = (selector->frame_start + ANC_LOGMEL_WINDOW - ANC_LOGMEL_HOP) % ANC_SELECTOR_RING;
    anc_input_push(&selector->input, selector->ring, ANC_SELECTOR_RING, hop_start, ANC_LOGMEL_HOP, is_forced);
#endif
    const int repeat_count = selector->skips_frames ? (int)selector->block_frame % 2 * 2 : 1;
    if (repeat_count == 0) {
        if (is_forced) analyze_frame(selector, gains, 0);
    } else if (!analyze_frame(selector, gains, repeat_count)) {
        anc_choice_observe_silence(&selector->choice);
        return;
    }
#if ANC_SELECTOR_HAS_NETWORK
    if (selector->is_inferring || is_forced) {
        const int slice = (int)(selector->inference_block * ANC_CHOICE_BLOCK_FRAMES + selector->block_frame);
        anc_selector_net_invoke_slice(&selector->net, selector->features, selector->network_output, slice);
    }
#endif
    if (++selector->block_frame == ANC_CHOICE_BLOCK_FRAMES) end_block(selector, is_forced);
}

void anc_selector_background(anc_selector_t *selector, const anc_choice_gains_t *gains)
{
    if (!anc_mailbox_is_pending(&selector->mailbox)) return;
    run_job(selector, gains);
    anc_mailbox_finish(&selector->mailbox);
}

uint32_t anc_selector_get_missed_count(const anc_selector_t *selector)
{
    return anc_mailbox_get_missed_count(&selector->mailbox);
}
