#include "anc_jobs.h"
#include "edge_anc_dsp.h"

#define INPUTS (1u + ANC_ERROR_MICS)
#define LEAD_SAMPLES (ANC_FADE_SAMPLES + ANC_PERIOD_SAMPLES)
#define RECORDED_SAMPLES (2 * ANC_MEMORY_WORDS / INPUTS)
#define CLIP_THRESHOLD 32736 /* two steps of a 12-bit converter from its end */

void anc_init(anc_t *anc)
{
    ea_clear(anc, offsetof(anc_t, memory));
}

/* Rounded to the DAC's steps here, so that the host reads back exactly the played samples. */
EA_INLINE int16_t compute_drive(uint32_t phase, uint32_t gain)
{
    const uint32_t biased = (uint32_t)(anc_period[phase] * (int32_t)gain + (1 << 30));
    const uint32_t steps = (biased + ANC_DAC_STEP * 16384u) / (ANC_DAC_STEP * 32768u);
    return (int16_t)((int32_t)(steps * ANC_DAC_STEP) - 32768);
}

EA_INLINE void finish_job(anc_t *anc)
{
    ea_barrier();
    anc->state = ANC_IDLE;
}

/* The inputs and the drive of one call share their phase, as they share a call of the controller. So the sums hold
 * the board's whole latency. */
EA_INLINE void play_sample(anc_t *anc, const int16_t *inputs, int16_t *drive)
{
    const anc_playback_t *playback = &anc->playback;
    const uint32_t index = anc->sample_index, phase = index % ANC_PERIOD_SAMPLES;

    for (unsigned i = 0; i < INPUTS; i++) {
        if (inputs[i] >= CLIP_THRESHOLD || inputs[i] <= -CLIP_THRESHOLD) {
            anc->clipped_inputs = anc->clipped_inputs | 1u << i;
        }
    }
    if (anc->is_stopping || anc->clipped_inputs ||
        index >= LEAD_SAMPLES + playback->period_count * ANC_PERIOD_SAMPLES) {
        if (anc->fade == 0) {
            finish_job(anc);
            return;
        }
        anc->fade--;
    } else if (anc->fade < ANC_FADE_SAMPLES) {
        anc->fade++;
    } else if (index >= LEAD_SAMPLES) {
        int32_t *sums = &anc->memory.sums[phase * playback->input_count];
        for (unsigned i = 0; i < playback->input_count; i++) sums[i] += inputs[playback->first_input + i];
    }
    anc->sample_index = index + 1;
    drive[playback->speaker] = compute_drive(phase, playback->gain * anc->fade / ANC_FADE_SAMPLES);
}

EA_INLINE void record_sample(anc_t *anc, const int16_t *inputs)
{
    for (unsigned i = 0; i < INPUTS; i++) anc->memory.samples[anc->sample_index * INPUTS + i] = inputs[i];
    if (++anc->sample_index == RECORDED_SAMPLES || anc->is_stopping) finish_job(anc);
}

EA_FAST_CODE void anc_process(anc_t *anc, const int16_t *reference, const int16_t *error, int16_t *drive)
{
    const anc_job_state_t state = anc->state;
    int16_t inputs[INPUTS];

    /* Read first, since the caller may write the drive over its input. */
    inputs[0] = *reference;
    for (int m = 0; m < ANC_ERROR_MICS; m++) inputs[1 + m] = error ? error[m] : 0;
    for (int s = 0; s < ANC_SPEAKERS; s++) drive[s] = 0;
    ea_barrier();
    if (state == ANC_PLAYING) play_sample(anc, inputs, drive);
    if (state == ANC_RECORDING) record_sample(anc, inputs);
}

EA_FAST_CODE void anc_process_block(anc_t *anc, const int16_t *reference, const int16_t *error, int16_t *drive,
                                    size_t samples)
{
    for (size_t n = 0; n < samples; n++) {
        anc_process(anc, reference + n, error ? error + n * ANC_ERROR_MICS : NULL, drive + n * ANC_SPEAKERS);
    }
}

static bool start_job(anc_t *anc, anc_job_state_t next)
{
    anc->sample_index = 0;
    anc->clipped_inputs = 0;
    anc->is_stopping = false;
    ea_barrier();
    anc->state = next;
    return true;
}

bool anc_start_playback(anc_t *anc, const anc_playback_t *playback)
{
    const uint32_t word_count = playback->input_count * ANC_PERIOD_SAMPLES;

    if (anc_is_busy(anc) || playback->gain > ANC_MAX_GAIN || playback->speaker >= ANC_SPEAKERS) return false;
    if ((unsigned)playback->first_input + playback->input_count > INPUTS || word_count > ANC_MEMORY_WORDS) return false;
    ea_clear(anc->memory.sums, 4 * word_count);
    anc->playback = *playback;
    return start_job(anc, ANC_PLAYING);
}

bool anc_start_recording(anc_t *anc)
{
    return !anc_is_busy(anc) && start_job(anc, ANC_RECORDING);
}

bool anc_render_drive(anc_t *anc, uint32_t gain)
{
    if (anc_is_busy(anc) || gain > ANC_MAX_GAIN) return false;
    for (uint32_t n = 0; n < ANC_PERIOD_SAMPLES; n++) anc->memory.samples[n] = compute_drive(n, gain);
    return start_job(anc, ANC_IDLE);
}

bool anc_is_busy(const anc_t *anc)
{
    const bool is_busy = anc->state != ANC_IDLE;

    ea_barrier();
    return is_busy;
}
