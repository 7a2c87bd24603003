#include "anc_choice.h"

#include "edge_anc_dsp.h"

#define DECI_DB(tenths) ((tenths) * 17 / 2)
#define HYSTERESIS DECI_DB(5)
/* A level step or a click causes spectral leakage in two frames, so two frames alone must not reach the threshold. */
#define MAX_CUSUM_STEP DECI_DB(20)
#define CUSUM_THRESHOLD DECI_DB(55)
/* Such leakage can also outweigh the rest of one decision's frames, but not of two. */
#define MAX_FAILURE_COUNT 2
/* Above the variation of stationary noise over a second. */
#define CHANGE_THRESHOLD DECI_DB(15)

static int32_t min_int32(int32_t a, int32_t b)
{
    return a < b ? a : b;
}

static void set_filter(anc_choice_t *choice, int32_t filter, int32_t required_margin)
{
    choice->filter = filter;
    choice->required_margin = required_margin;
    choice->failure_count = 0;
}

void anc_choice_init(anc_choice_t *choice)
{
    for (int filter = 0; filter < ANC_CHOICE_FILTERS; filter++) {
        choice->record[filter].cusum = 0;
        choice->record[filter].lockout_frames = 0;
        choice->record[filter].anchor.energy = choice->record[filter].anchor.excess = 0;
    }
    choice->has_unproposed_filter = false;
    choice->block = 0;
    for (int block = 0; block < ANC_CHOICE_BLOCKS; block++) anc_choice_advance_block(choice);
    set_filter(choice, 0, 0);
}

/* Under 2^63, as the powers add up to less than 2^31. */
static uint64_t compute_residual(const uint32_t *power, const uint32_t *gain)
{
    uint64_t sum = 0;
    int band = 0;
    for (; band + 2 <= ANC_LOGMEL_BANDS; band += 2) {
        sum += (uint64_t)power[band] * gain[band];
        sum += (uint64_t)power[band + 1] * gain[band + 1];
    }
    return band < ANC_LOGMEL_BANDS ? sum + (uint64_t)power[band] * gain[band] : sum;
}

void anc_choice_observe(anc_choice_t *choice, const anc_logmel_t *logmel, const anc_choice_gains_t *gains,
                        int repeat_count)
{
    int32_t baseline_level = 0;
    for (int filter = 0; filter < ANC_CHOICE_FILTERS; filter++) {
        anc_choice_record_t *const record = &choice->record[filter];
        const uint64_t residual = compute_residual(logmel->power, gains[filter]);
        const int32_t level = ea_log2((int64_t)residual);
        record->energy[choice->block] += (uint32_t)repeat_count * (residual >> (32 - logmel->power_shift));
        if (filter == 0) {
            baseline_level = level;
            continue;
        }
        record->excess[choice->block] += repeat_count * (level - baseline_level);
        const int32_t shortfall = level - baseline_level + (filter == choice->filter ? choice->required_margin : 0);
        record->cusum = min_int32(record->cusum + repeat_count * min_int32(shortfall, MAX_CUSUM_STEP), CUSUM_THRESHOLD);
        if (record->cusum < 0) record->cusum = 0;
        record->lockout_frames -= min_int32(record->lockout_frames, repeat_count);
        if (record->cusum == CUSUM_THRESHOLD && repeat_count > 0) {
            record->lockout_frames = ANC_LOGMEL_FRAMES;
            if (filter == choice->filter) set_filter(choice, 0, 0);
        }
    }
}

void anc_choice_observe_silence(anc_choice_t *choice)
{
    /* Otherwise the leakage at a noise's offset would add to that at its next onset. */
    for (int filter = 0; filter < ANC_CHOICE_FILTERS; filter++) choice->record[filter].cusum = 0;
}

static anc_choice_levels_t compute_levels(const anc_choice_t *choice, int32_t filter)
{
    uint64_t energy = 0;
    int32_t excess = 0;
    for (int block = 0; block < ANC_CHOICE_BLOCKS; block++) {
        energy += choice->record[filter].energy[block];
        excess += choice->record[filter].excess[block];
    }
    const anc_choice_levels_t result = {ea_log2((int64_t)energy), excess / ANC_LOGMEL_FRAMES};
    return result;
}

/* By both measures: a level change can bias the energy, and the mean level underweights a few loud frames. */
static bool is_clearly_better(anc_choice_levels_t candidate, anc_choice_levels_t current)
{
    return candidate.energy + HYSTERESIS < current.energy && candidate.excess + HYSTERESIS < current.excess;
}

/* Of equal scores, the lower index ranks first. */
static bool is_in_top_k(const int32_t *scores, int filter)
{
    int rank = 0;
    for (int other = 1; other < ANC_CHOICE_FILTERS && rank < ANC_CHOICE_TOP_K; other++) {
        rank += scores[other] > scores[filter] || (scores[other] == scores[filter] && other < filter);
    }
    return rank < ANC_CHOICE_TOP_K;
}

void anc_choice_decide(anc_choice_t *choice, const int32_t scores[ANC_CHOICE_FILTERS])
{
    const anc_choice_levels_t broadband = compute_levels(choice, 0), current = compute_levels(choice, choice->filter);
    choice->has_unproposed_filter = false;
    choice->failure_count = current.energy > broadband.energy ? choice->failure_count + 1 : 0;
    if (choice->failure_count == MAX_FAILURE_COUNT) {
        choice->record[choice->filter].lockout_frames = ANC_LOGMEL_FRAMES;
        set_filter(choice, 0, 0);
        return;
    }
    int32_t best = current.energy;
    for (int filter = 1; filter < ANC_CHOICE_FILTERS; filter++) {
        if (choice->record[filter].lockout_frames) continue;
        const anc_choice_levels_t candidate = compute_levels(choice, filter);
        if (!is_clearly_better(candidate, broadband) || !is_clearly_better(candidate, current)) continue;
        if (!is_in_top_k(scores, filter)) {
            choice->has_unproposed_filter = true;
        } else if (candidate.energy < best) {
            best = candidate.energy;
            set_filter(choice, filter, min_int32(-candidate.excess / 4, MAX_CUSUM_STEP));
        }
    }
}

static bool exceeds_change_threshold(int32_t difference)
{
    return difference > CHANGE_THRESHOLD || difference < -CHANGE_THRESHOLD;
}

bool anc_choice_detect_change(anc_choice_t *choice)
{
    anc_choice_levels_t levels[ANC_CHOICE_FILTERS];
    const int32_t baseline_level = compute_levels(choice, 0).energy;
    bool has_changed = false;
    for (int filter = 1; filter < ANC_CHOICE_FILTERS; filter++) {
        const anc_choice_levels_t anchor = choice->record[filter].anchor;
        levels[filter] = compute_levels(choice, filter);
        levels[filter].energy -= baseline_level;
        has_changed = has_changed || exceeds_change_threshold(levels[filter].energy - anchor.energy) ||
                      exceeds_change_threshold(levels[filter].excess - anchor.excess);
    }
    for (int filter = 1; has_changed && filter < ANC_CHOICE_FILTERS; filter++) {
        choice->record[filter].anchor = levels[filter];
    }
    return has_changed;
}

void anc_choice_advance_block(anc_choice_t *choice)
{
    choice->block = (choice->block + 1) % ANC_CHOICE_BLOCKS;
    for (int filter = 0; filter < ANC_CHOICE_FILTERS; filter++) {
        choice->record[filter].energy[choice->block] = 0;
        choice->record[filter].excess[choice->block] = 0;
    }
}
