#include "anc_ceiling.h"

#define DB(decibels) ((decibels) * 85)
#define BLOCKS(milliseconds) ((milliseconds) / 2)
#define GAIN_STEP(milliseconds) ((1 << 30) / (ANC_SAMPLE_RATE_HZ * (milliseconds) / 1000) + 1)

/* How far the reference may rise over the baseline. A rig without a feedback path should not howl at all. */
#define HEADROOM (ANC_CANCELS_FEEDBACK ? DB(7) : DB(15))
/* The baseline follows the noise down at 2 dB/s, or 6 dB/s from far above.
 * It rises at 0.25 dB/s, slower than any howl but a marginal one. */
#define BASELINE_FALL 87
#define BASELINE_RISE 11
#define ONSET_LOCKOUT_BLOCKS BLOCKS(200)
#define SLOW_HOWL_BLOCKS BLOCKS(300)
#define FIRST_BACKOFF_BLOCKS BLOCKS(4000)
#define MAX_BACKOFF_BLOCKS BLOCKS(16000)

static int32_t get_max(int32_t a, int32_t b) { return a > b ? a : b; }
static int32_t get_min(int32_t a, int32_t b) { return a < b ? a : b; }
/* Not inlined, so that all calls share one copy in the instruction cache. */
EA_FAST_CODE static EA_NOINLINE int32_t get_block_level(int64_t sum) { return ea_log2(sum); }
EA_INLINE int32_t get_level(int64_t mean) { return get_block_level(mean) - 8 * 256; }

void anc_ceiling_init(anc_ceiling_t *ceiling)
{
    ea_clear(ceiling, sizeof *ceiling);
    ceiling->target_gain = 1 << 30;
    ceiling->gain_step = GAIN_STEP(50);
    ceiling->start_up_blocks = BLOCKS(32);
    ceiling->backoff_blocks = FIRST_BACKOFF_BLOCKS;
}

EA_FAST_CODE void anc_ceiling_set_plant(anc_ceiling_t *ceiling, int32_t disturbance_level, int32_t feedback_gain_level)
{
    ceiling->settings.disturbance_level = disturbance_level;
    ceiling->feedback_gain_level = feedback_gain_level;
    ceiling->settings.cancelled_level = DB(-4);
    ceiling->settings.residual_level = DB(-10);
    ceiling->settings.confirmed_blocks = 0;
}

EA_FAST_CODE void anc_ceiling_configure(anc_ceiling_t *ceiling, const anc_ceiling_settings_t *settings)
{
    ceiling->settings = *settings;
    ceiling->baseline = get_max(ceiling->baseline, 256 * settings->verified_level);
}

EA_FAST_CODE void anc_ceiling_release(anc_ceiling_t *ceiling)
{
    ceiling->is_tripped = false;
    ceiling->trip_blocks = 0;
}

EA_INLINE int32_t read_meter(anc_meter_t *meter)
{
    meter->fast += meter->block * 32 - (meter->fast >> 3);
    meter->block = 0;
    return get_level(meter->fast);
}

EA_INLINE void update_slow_mean(anc_meter_t *meter, int shift) { meter->slow += (meter->fast - meter->slow) >> shift; }

EA_INLINE void raise_slow_mean(anc_meter_t *meter)
{
    meter->slow = meter->fast > meter->slow ? meter->fast : meter->slow;
}

/* Feedback cannot raise a block of the reference far above the canceller's output. In the model's notches it could, so
 * the block must also pass the earlier drive times the path's peak gain. */
EA_INLINE void detect_onset(anc_ceiling_t *ceiling)
{
    const int32_t level = get_block_level(ceiling->reference.block);
    const int32_t feedback_level = ANC_CANCELS_FEEDBACK ? get_block_level(ceiling->feedback_block) : 0;
    const int32_t explained_level = get_max(ceiling->feedback_peak_level, feedback_level + DB(11));
    const bool is_steep = level > explained_level && level > ceiling->reference_level + DB(8);
    ceiling->feedback_peak_level =
        get_max(explained_level - 8, get_block_level(ceiling->filtered.block) + ceiling->feedback_gain_level + DB(1));
    ceiling->feedback_block = 0;
    /* Only the first 6 ms count, before the drive's reaction can return. */
    if (ceiling->onset_blocks) ceiling->onset_blocks--;
    else if (is_steep) ceiling->onset_blocks = ONSET_LOCKOUT_BLOCKS + BLOCKS(6);
    ceiling->onset_level = get_max(ceiling->onset_level - 2, ceiling->onset_blocks > ONSET_LOCKOUT_BLOCKS ? level : 0);
}

EA_INLINE void trip(anc_ceiling_t *ceiling)
{
    if (ceiling->running_blocks >= MAX_BACKOFF_BLOCKS) ceiling->backoff_blocks = FIRST_BACKOFF_BLOCKS;
    ceiling->is_tripped = true;
    ceiling->trip_blocks = ceiling->backoff_blocks;
    ceiling->backoff_blocks = get_min(2 * ceiling->backoff_blocks, MAX_BACKOFF_BLOCKS);
    ceiling->running_blocks = ceiling->detection_count = 0;
}

/* `error` is against the disturbance's gain, and so comparable with `reference`. */
EA_INLINE void finish_attenuation_test(anc_ceiling_t *ceiling, int32_t reference, int32_t error)
{
    const bool is_reference_quieter = reference < ceiling->test_reference_level - DB(4);
    /* The second case is sound that only the reference hears, which the drive would play to the error microphones. */
    const bool is_error_quieter = error < ceiling->test_error_level - DB(4) || error < reference - DB(8);
    if (is_reference_quieter || (ceiling->has_errors && is_error_quieter)) {
        ceiling->detection_blocks = BLOCKS(2000);
        ceiling->onset_level = 0;
        if (++ceiling->detection_count >= 3) trip(ceiling);
        return;
    }
    ceiling->detection_count = 0;
    ceiling->baseline = get_max(ceiling->baseline, 256 * reference);
    raise_slow_mean(error > reference + DB(3) ? &ceiling->error : &ceiling->reference);
}

/* Returns the Q15 gain while the drive is on and no test runs. */
EA_INLINE int32_t limit_gain(anc_ceiling_t *ceiling, int32_t reference, int32_t error, int32_t filtered)
{
    const bool is_cancelled = error < reference + ceiling->settings.cancelled_level;
    int32_t baseline = ceiling->baseline >> 8;
    if (!ceiling->has_errors || is_cancelled || error < baseline) baseline = get_max(baseline, ceiling->onset_level);
    const int32_t excess = reference - baseline - HEADROOM, mean = get_level(ceiling->reference.slow);
    /* An error that does not follow the reference at all means a dead microphone, or a loudspeaker that is off. */
    const bool is_error_quiet = error < baseline && error > reference + ceiling->settings.residual_level - DB(8);
    const bool is_over_ceiling = excess > 0 && !(ceiling->has_errors && is_error_quiet);
    /* A howl where the filter's gain is high shows at the error microphones long before it does at the reference. */
    const int32_t mean_error = get_level(ceiling->error.slow) - ceiling->settings.disturbance_level;
    /* Noise that is not cancelled anyway takes the error through its own peaks. */
    const int32_t margin = !ANC_CANCELS_FEEDBACK || ceiling->settings.residual_level > DB(-2) ? DB(4) : 0;
    /* A howl can grow so slowly that the drive's mean follows it. Unlike speech, it leaves no pause in which the noise
     * is heard cancelled, and the background does not confirm cancellation. */
    ceiling->uncancelled_blocks = is_cancelled ? 0 : get_min(ceiling->uncancelled_blocks + 1, SLOW_HOWL_BLOCKS);
    if (ceiling->settings.confirmed_blocks) ceiling->settings.confirmed_blocks--;
    const bool may_be_slow_howl = ANC_CANCELS_FEEDBACK && ceiling->uncancelled_blocks == SLOW_HOWL_BLOCKS &&
        !ceiling->settings.confirmed_blocks && error > baseline + DB(4);
    const int32_t min_rise = may_be_slow_howl ? DB(3) : DB(6);
    const bool is_error_rising = ceiling->has_errors && !is_cancelled &&
        error > get_max(get_min(baseline + DB(3), mean + DB(6)), mean_error + min_rise) + margin &&
        (may_be_slow_howl || reference > baseline + DB(4) || filtered > get_level(ceiling->filtered.slow) + DB(5));

    if (!is_over_ceiling && !is_error_rising) {
        const int32_t fall = 256 * (mean + DB(8)) < ceiling->baseline ? 3 * BASELINE_FALL : BASELINE_FALL;
        if (256 * mean < ceiling->baseline) ceiling->baseline = get_max(ceiling->baseline - fall, 0);
        else ceiling->baseline = get_max(ceiling->baseline + BASELINE_RISE, 256 * get_min(baseline, mean));
        if (ceiling->limited_blocks) ceiling->limited_blocks--;
        else ceiling->limited_peak_level = 0;
        update_slow_mean(&ceiling->error, 10);
        update_slow_mean(&ceiling->filtered, 8);
        return ANC_FULL_GAIN;
    }
    /* An impact decays by itself while it is limited, and a howl does not. */
    ceiling->limited_blocks += 2;
    ceiling->limited_peak_level = get_max(ceiling->limited_peak_level, reference);
    const bool is_sustained =
        ceiling->limited_blocks >= 2 * BLOCKS(48) && reference > ceiling->limited_peak_level - DB(3);
    if (!is_error_rising && !is_sustained && ceiling->limited_blocks < 2 * BLOCKS(200)) {
        return anc_convert_level_to_gain(-excess);
    }
    ceiling->test_blocks = BLOCKS(64);
    ceiling->test_reference_level = reference;
    ceiling->test_error_level = error;
    ceiling->limited_blocks = 0;
    return 0;
}

/* The probe falls at 0.5 dB a block while the errors are 5 dB over the noise, and recovers at 6 dB/s. */
EA_INLINE void limit_probe(anc_ceiling_t *ceiling, int32_t reference, int32_t error)
{
    if (!ceiling->has_probe) {
        ceiling->unprobed_level += (get_max(reference, error) - ceiling->unprobed_level) >> 5;
    }
    const bool is_too_loud = ceiling->has_probe && error > ceiling->unprobed_level + DB(5);
    const int32_t step = is_too_loud ? 128 * DB(1) : -3 * BASELINE_FALL;
    ceiling->probe_attenuation = ea_clamp(ceiling->probe_attenuation + step, 0, 256 * DB(18));
}

EA_FAST_CODE EA_NOINLINE void anc_ceiling_measure(anc_ceiling_t *ceiling)
{
    detect_onset(ceiling);
    ceiling->reference_total += ceiling->reference.block;
    ceiling->reference_level = read_meter(&ceiling->reference);
    ceiling->filtered_level = read_meter(&ceiling->filtered);
    ceiling->error_level = read_meter(&ceiling->error);
}

EA_FAST_CODE EA_NOINLINE void anc_ceiling_decide(anc_ceiling_t *ceiling, int32_t permitted_gain)
{
    const int32_t reference = ceiling->reference_level, filtered = ceiling->filtered_level;
    const int32_t error = ceiling->error_level - ceiling->settings.disturbance_level;
    update_slow_mean(&ceiling->reference, 7);
    if (ANC_PROBES) limit_probe(ceiling, reference, error);
    if (ceiling->detection_blocks) ceiling->detection_blocks--;
    else ceiling->detection_count = 0;
    if (ceiling->trip_blocks && --ceiling->trip_blocks == 0) ceiling->is_tripped = false;

    int32_t gain = 0;
    if (ceiling->start_up_blocks) {
        /* The soft start leaves the noise nearly uncancelled. So short a time may miss its peaks. */
        ceiling->start_up_blocks--;
        ceiling->baseline = get_max(ceiling->baseline, 256 * (reference + DB(3)));
        ceiling->reference.slow = 2 * ceiling->reference.fast;
        ceiling->filtered.slow = 2 * ceiling->filtered.fast;
        gain = permitted_gain;
    } else if (!permitted_gain || ceiling->is_tripped) {
        ceiling->baseline += (256 * get_max(get_level(ceiling->reference.slow), 0) - ceiling->baseline) >> 5;
        update_slow_mean(&ceiling->filtered, 8);
        ceiling->limited_blocks = ceiling->test_blocks = 0;
        ceiling->gain_step = ceiling->gain ? GAIN_STEP(6) : GAIN_STEP(50);
    } else if (ceiling->test_blocks) {
        if (--ceiling->test_blocks == 0) finish_attenuation_test(ceiling, reference, error);
        ceiling->gain_step = ceiling->detection_count ? GAIN_STEP(64) : GAIN_STEP(16);
    } else {
        gain = get_min(permitted_gain, limit_gain(ceiling, reference, error, filtered));
        if (gain < permitted_gain) ceiling->gain_step = GAIN_STEP(2);
        if (ceiling->running_blocks < MAX_BACKOFF_BLOCKS) ceiling->running_blocks++;
    }
    ceiling->target_gain = gain << 15;
    if (ceiling->gain != permitted_gain << 15) ceiling->has_attenuated = true;
}
