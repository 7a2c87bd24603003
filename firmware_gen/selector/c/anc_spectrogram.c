#include "anc_spectrogram.h"

#include "anc_integer.h"
#include "anc_spectrogram_tables.h"

#define POINTS ANC_INPUT_POINTS
#define IS_PACKED (POINTS != ANC_INPUT_FFT)
#define WEIGHT_ONE (1ul << 20)
/* A band's sum is that of value * weight >> SUM_SHIFT. A magnitude is first shifted left by MAGNITUDE_SHIFT. */
#define SUM_SHIFT 25
#define MAGNITUDE_SHIFT 24

/* Writes the windowed samples, shifted right until their magnitudes add up to about 2^28 at most. That sum bounds
 * every value of the unscaled transform. Returns the shift. */
static int load_frame(ea_complex_t *points, const int16_t *samples, uint32_t index)
{
    int32_t magnitude_sum = 0;
    for (int n = 0; n < ANC_INPUT_WINDOW; n++) magnitude_sum += samples[n] < 0 ? -samples[n] : samples[n];
    const int shift = 32 - ea_clz((uint32_t)magnitude_sum | 1);
    for (int n = 0; n < ANC_INPUT_FFT; n++) {
        int32_t value = 0;
        if (n < ANC_INPUT_WINDOW) {
            value = (int32_t)(((int64_t)samples[index] * anc_spectrogram_window[n] + (1l << (shift - 1))) >> shift);
            index = index + 1 < ANC_INPUT_WINDOW ? index + 1 : 0;
        }
        if (IS_PACKED) {
            *(n % 2 ? &points[n / 2].im : &points[n / 2].re) = value;
        } else {
            points[n].re = value;
            points[n].im = 0;
        }
    }
    return shift;
}

/* (re + i im) exp(-2 pi i index / ANC_INPUT_FFT), rounded. */
EA_INLINE ea_complex_t rotate(int32_t re, int32_t im, int index)
{
    const int64_t cosine = anc_spectrogram_twiddles[2 * index], sine = anc_spectrogram_twiddles[2 * index + 1];
    const ea_complex_t product = {(int32_t)((re * cosine - im * sine + (1l << 29)) >> 30),
                                  (int32_t)((re * sine + im * cosine + (1l << 29)) >> 30)};
    return product;
}

/* Decimation in frequency: divides each transform of `span` points into `radix` shorter ones. */
static void run_stage(ea_complex_t *points, int span, int radix)
{
    const int length = span / radix, stride = ANC_INPUT_FFT / span;
    for (int k = 0; k < length; k++) {
        for (int first = k; first < POINTS; first += span) {
            ea_complex_t *const x = points + first, inputs[ANC_INPUT_MAX_RADIX];
            if (radix == 2) {
                const ea_complex_t a = x[0], b = x[length];
                x[0].re = a.re + b.re;
                x[0].im = a.im + b.im;
                x[length] = rotate(a.re - b.re, a.im - b.im, k * stride);
                continue;
            }
            for (int j = 0; j < radix; j++) inputs[j] = x[j * length];
            for (int q = 0; q < radix; q++) {
                int32_t re = 0, im = 0;
                for (int j = 0, index = q * k * stride; j < radix; j++) {
                    const ea_complex_t term = rotate(inputs[j].re, inputs[j].im, index);
                    re += term.re;
                    im += term.im;
                    index += q * length * stride;
                    if (index >= ANC_INPUT_FFT) index -= ANC_INPUT_FFT;
                }
                x[q * length].re = re;
                x[q * length].im = im;
            }
        }
    }
}

/* The power or the magnitude of twice the real signal's bin. About 2^58 at most. */
static uint64_t compute_bin(const ea_complex_t *points, int bin)
{
    const ea_complex_t z = points[anc_spectrogram_bin_index[bin]];
    const ea_complex_t mirror = points[anc_spectrogram_bin_index[POINTS - bin]];
    /* Unpacked, the imaginary parts are zero, and so is the transform `odd` of them. */
    const ea_complex_t odd = rotate(z.im + mirror.im, mirror.re - z.re, bin);
    const int32_t re = z.re + mirror.re + odd.re, im = z.im - mirror.im + odd.im;
    const uint64_t power = (uint64_t)((int64_t)re * re + (int64_t)im * im);
    return ANC_INPUT_POWER == 2 ? power : (uint64_t)anc_integer_compute_square_root(power) << MAGNITUDE_SHIFT;
}

static uint64_t apply_weight(uint64_t value, uint32_t weight)
{
    return (value >> SUM_SHIFT) * weight + ((value & ((1ul << SUM_SHIFT) - 1)) * weight >> SUM_SHIFT);
}

/* The level of the sum of two values, from their levels. */
static int32_t add_levels(int32_t a, int32_t b)
{
    const int32_t high = a > b ? a : b, difference = (a > b ? b : a) - high;
    if (difference < -16 * 256) return high;
    return high + ea_log2(65536 + (ea_exp2_fraction(difference) >> -(difference >> 8))) - 16 * 256;
}

void anc_spectrogram_compute_frame(anc_spectrogram_t *workspace, const int16_t samples[ANC_INPUT_WINDOW],
                                   uint32_t start, int16_t levels[ANC_INPUT_BANDS])
{
    const int shift = load_frame(workspace->points, samples, start);
    for (int stage = 0, span = POINTS; span > 1; stage++) {
        run_stage(workspace->points, span, anc_spectrogram_radices[stage]);
        span /= anc_spectrogram_radices[stage];
    }
    /* Between two corner frequencies, one triangle rises while the one before it falls. */
    uint64_t rising = 0;
    for (int band = -1; band < ANC_INPUT_BANDS; band++) {
        uint64_t sum = rising;
        rising = 0;
        for (int bin = anc_spectrogram_corner_bins[band + 1]; bin < anc_spectrogram_corner_bins[band + 2]; bin++) {
            const uint64_t value = compute_bin(workspace->points, bin);
            rising += apply_weight(value, anc_spectrogram_rising_weights[bin]);
            sum += apply_weight(value, WEIGHT_ONE - anc_spectrogram_rising_weights[bin]);
        }
        if (band < 0) continue;
        const int32_t exponent = anc_spectrogram_band_levels[band] + 256 * ANC_INPUT_POWER * shift;
        int32_t level = sum > 1 ? ea_log2((int64_t)(sum >> 1)) + 256 + exponent : ANC_INPUT_FLOOR_LEVEL;
        if (level < ANC_INPUT_FLOOR_LEVEL) level = ANC_INPUT_FLOOR_LEVEL;
        levels[band] = (int16_t)(ANC_INPUT_HAS_OFFSET ? add_levels(level, ANC_INPUT_OFFSET_LEVEL) : level);
    }
}
