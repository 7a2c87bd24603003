#include "anc_spectrum.h"

#include "anc_arithmetic.h"
#include "anc_fft.h"

/* The FFT yields the even bins of the whole circle, whose upper half mirrors the odd bins of the lower. */
EA_INLINE int get_index(int k) { return k & 1 ? ANC_BINS - 1 - k / 2 : k / 2; }

static void transform(anc_spectrum_t *spectrum, const ea_yield_callback_t *yield_callback)
{
    ea_yield(yield_callback);
    anc_fft_transform(spectrum->data, ANC_BINS, anc_twiddles, 4, yield_callback);
    anc_fft_reorder(spectrum->data, ANC_BINS);
    ea_yield(yield_callback);
}

int32_t anc_spectrum_find_exponent(const anc_spectrum_t *spectrum, int bit_count)
{
    int32_t bits = 0;
    for (const ea_complex_t *z = spectrum->data; z < spectrum->data + ANC_BINS; z++) {
        bits |= get_magnitude_bits(z->re) | get_magnitude_bits(z->im);
    }
    return spectrum->exponent + 33 - ea_clz((uint32_t)bits) - bit_count;
}

void anc_spectrum_forward(anc_spectrum_t *spectrum, const ea_yield_callback_t *yield_callback)
{
    const int32_t exponent = anc_spectrum_find_exponent(spectrum, 30), shift = spectrum->exponent - exponent;
    const int left = shift > 0 ? (int)shift : 0, right = shift < 0 ? (int)-shift : 0;
    for (int n = 0; n < ANC_BINS; n++) {
        ea_complex_t *z = &spectrum->data[n];
        *z = anc_fft_rotate_and_halve(ea_lsl(z->re, left) >> right, -(ea_lsl(z->im, left) >> right), anc_twiddles[n]);
    }
    transform(spectrum, yield_callback);
    spectrum->exponent = exponent + ANC_FRAME_BITS;
}

anc_complex_t anc_spectrum_get_bin(const anc_spectrum_t *spectrum, int k)
{
    const ea_complex_t z = spectrum->data[get_index(k)];
    return make_complex(z.re, k & 1 ? -z.im : z.im, spectrum->exponent);
}

void anc_spectrum_store_bins(const anc_spectrum_t *spectrum, anc_bin_t *bins,
                             const ea_yield_callback_t *yield_callback)
{
    for (int k = 0; k < ANC_BINS; k += 2) {
        if (k % 256 == 0) ea_yield(yield_callback);
        const ea_complex_t even = spectrum->data[get_index(k)], odd = spectrum->data[get_index(k + 1)];
        const anc_complex_t values[2] = {{even.re, even.im, spectrum->exponent}, {odd.re, -odd.im, spectrum->exponent}};
        bins[k] = store_bin(values[0]);
        bins[k + 1] = store_bin(values[1]);
    }
}

#if ANC_ADAPTS
/* The inverse transform is the forward one of the conjugates. */
void anc_spectrum_set_bin(anc_spectrum_t *spectrum, int k, anc_complex_t value)
{
    spectrum->data[get_index(k)].re = (int32_t)store_bin(k & 1 ? value : conjugate(value));
}

void anc_spectrum_inverse(anc_spectrum_t *spectrum, const ea_yield_callback_t *yield_callback)
{
    int32_t exponent = ZERO_EXPONENT;
    for (int n = 0; n < ANC_BINS; n++) {
        const int32_t own = load_bin((anc_bin_t)spectrum->data[n].re).exponent;
        if (own > exponent) exponent = own;
    }
    for (ea_complex_t *z = spectrum->data; z < spectrum->data + ANC_BINS; z++) {
        const anc_complex_t value = load_bin((anc_bin_t)z->re);
        z->re = value.re >> get_alignment(value.exponent, exponent);
        z->im = value.im >> get_alignment(value.exponent, exponent);
    }
    transform(spectrum, yield_callback);
    for (int n = 0; n < ANC_BINS; n++) {
        spectrum->data[n] = anc_fft_rotate_and_halve(spectrum->data[n].re, spectrum->data[n].im, anc_twiddles[n]);
    }
    spectrum->exponent = exponent + 2;
    ea_yield(yield_callback);
}

void anc_spectrum_truncate(anc_spectrum_t *spectrum, int count, int fade_count)
{
    for (int i = 0; i < fade_count; i++) {
        int32_t *sample = anc_spectrum_get_sample(spectrum, count - fade_count + i);
        const int32_t cosine = anc_get_phasor((uint32_t)i * (0x80000000u / (uint32_t)fade_count)).re;
        *sample = (int32_t)((int64_t)*sample * (32768 + cosine) >> 16);
    }
    for (int n = count; n < ANC_FRAME_SAMPLES; n++) *(volatile int32_t *)anc_spectrum_get_sample(spectrum, n) = 0;
}

void anc_spectrum_rescale(anc_spectrum_t *spectrum, int32_t exponent)
{
    const int32_t shift = ea_clamp(exponent - spectrum->exponent, -29, 31);
    for (int n = 0; n < ANC_FRAME_SAMPLES; n++) {
        int32_t *sample = anc_spectrum_get_sample(spectrum, n);
        if (shift > 0) *sample = ((*sample >> (shift - 1)) + 1) >> 1;
        else *sample = ea_lsl(ea_clamp(*sample, -(1 << (29 + shift)), 1 << (29 + shift)), (int)-shift);
    }
    spectrum->exponent = exponent;
}
#endif
