#include "anc_logmel.h"

#include <stddef.h>

#include "anc_logmel_fft.h"
#include "anc_logmel_tables.h"
#include "edge_anc_dsp.h"

#define POINTS (ANC_LOGMEL_FFT / 2) /* even samples are the real parts, odd ones the imaginary */

/* Fill the FFT buffer with the windowed samples, within 2^28. Returns their energy in sample units. */
static uint64_t load_frame(ea_complex_t *points, const int16_t *ring, uint32_t size, uint32_t start)
{
    const int16_t *sample = ring + start, *const end = ring + size;
    uint64_t energy = 0;
    int n = 0;
    for (; n < ANC_LOGMEL_WINDOW / 2; n++) {
        const int32_t even = *sample++ * anc_logmel_window[2 * n];
        if (sample == end) sample = ring;
        const int32_t odd = *sample++ * anc_logmel_window[2 * n + 1];
        if (sample == end) sample = ring;
        points[n].re = even >> 2;
        points[n].im = odd >> 2;
        energy += (uint32_t)((even >> 15) * (even >> 15) + (odd >> 15) * (odd >> 15));
    }
    for (; n < POINTS; n++) points[n].re = points[n].im = 0;
    return energy;
}

/* Split the complex FFT into the real signal's bins, and sum their power in bands. */
static void sum_bands(anc_logmel_t *logmel)
{
    int bin = 0;
    for (int band = 0; band < ANC_LOGMEL_BANDS; band++) {
        int64_t power = 0;
        for (const int end = anc_logmel_band_end[band]; bin < end; bin++) {
            const ea_complex_t z = logmel->fft_buffer[anc_logmel_bin_index[bin]];
            const ea_complex_t mirror = logmel->fft_buffer[anc_logmel_bin_index[POINTS - bin]];
            const ea_complex_t odd =
                anc_logmel_fft_rotate_and_halve(z.im + mirror.im, mirror.re - z.re, anc_logmel_twiddle[bin]);
            const int32_t re = ((z.re + mirror.re) >> 1) + odd.re, im = ((z.im - mirror.im) >> 1) + odd.im;
            power += (int64_t)re * re;
            power += (int64_t)im * im;
        }
        logmel->power[band] = (uint32_t)((uint64_t)power >> logmel->power_shift);
    }
}

#if ANC_LOGMEL_HAS_PATCH
static void store_mel_levels(anc_logmel_t *logmel, int repeat_count)
{
    const uint8_t *weight = anc_logmel_mel_weight;
    int16_t level[ANC_LOGMEL_MELS];
    int32_t peak = 0;
    for (int mel = 0; mel < ANC_LOGMEL_MELS; mel++) {
        const uint32_t *power = logmel->power + anc_logmel_mel_first[mel];
        uint64_t sum = 0;
        for (int count = anc_logmel_mel_count[mel]; count > 0; count--) sum += (uint64_t)*power++ * *weight++;
        level[mel] = (int16_t)(ea_log2((int64_t)sum) >> 4);
        if (level[mel] > peak) peak = level[mel];
    }
    for (; repeat_count > 0; repeat_count--) {
        for (int mel = 0; mel < ANC_LOGMEL_MELS; mel++) {
            const int32_t below = peak - level[mel];
            logmel->below_peak[logmel->next_frame][mel] = (uint8_t)(below < 255 ? below : 255);
        }
        logmel->peak[logmel->next_frame] = (int16_t)(peak + 16 * logmel->power_shift);
        logmel->next_frame = (logmel->next_frame + 1) % ANC_LOGMEL_FRAMES;
        if (logmel->frame_count < ANC_LOGMEL_FRAMES) logmel->frame_count++;
    }
}
#endif

void anc_logmel_init(anc_logmel_t *logmel)
{
    logmel->frame_count = 0;
    logmel->next_frame = 0;
}

bool anc_logmel_push_repeated(anc_logmel_t *logmel, const int16_t *ring, uint32_t size, uint32_t start,
                              int repeat_count)
{
    const uint64_t energy = load_frame(logmel->fft_buffer, ring, size, start);
    if (energy < ANC_LOGMEL_SILENCE) return false;
    /* Parseval: the bins hold at most energy * 2^28 / ANC_LOGMEL_FFT. Above silence the shift is positive. */
    logmel->power_shift = (ea_log2((int64_t)energy) >> 8) + 1 + 28 - ANC_LOGMEL_FFT_BITS - 31;
    anc_logmel_fft_transform(logmel->fft_buffer, POINTS, anc_logmel_twiddle, 2, NULL);
    sum_bands(logmel);
#if ANC_LOGMEL_HAS_PATCH
    store_mel_levels(logmel, repeat_count);
#else
    (void)repeat_count;
#endif
    return true;
}

bool anc_logmel_push(anc_logmel_t *logmel, const int16_t *ring, uint32_t size, uint32_t start)
{
    return anc_logmel_push_repeated(logmel, ring, size, start, 1);
}

#if ANC_LOGMEL_HAS_PATCH
void anc_logmel_features(const anc_logmel_t *logmel, int8_t features[ANC_LOGMEL_FEATURES])
{
    if (logmel->frame_count == 0) {
        for (int cell = 0; cell < ANC_LOGMEL_FEATURES; cell++) features[cell] = INT8_MIN;
        return;
    }
    int32_t max_peak = 0;
    for (int frame = 0; frame < logmel->frame_count; frame++) {
        if (logmel->peak[frame] > max_peak) max_peak = logmel->peak[frame];
    }
    for (int column = 0; column < ANC_LOGMEL_FRAMES; column++) {
        const int frame = (int)((logmel->next_frame + column) % logmel->frame_count);
        const int32_t top = INT8_MAX - (max_peak - logmel->peak[frame]);
        for (int mel = 0; mel < ANC_LOGMEL_MELS; mel++) {
            const int32_t value = top - logmel->below_peak[frame][mel];
            features[mel * ANC_LOGMEL_FRAMES + column] = (int8_t)(value > INT8_MIN ? value : INT8_MIN);
        }
    }
}

int anc_logmel_clip(anc_logmel_t *logmel, const int16_t samples[ANC_LOGMEL_CLIP], int8_t features[ANC_LOGMEL_FEATURES])
{
    anc_logmel_init(logmel);
    for (uint32_t frame = 0; frame < ANC_LOGMEL_FRAMES; frame++) {
        anc_logmel_push(logmel, samples, ANC_LOGMEL_CLIP, frame * ANC_LOGMEL_HOP);
    }
    anc_logmel_features(logmel, features);
    return (int)logmel->frame_count;
}
#endif
