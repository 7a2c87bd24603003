/* The transform of ANC_FRAME_SAMPLES real samples, in place.
 *
 * Bin k is the plain sum at k + 1/2 cycles a frame. With no bin at DC or Nyquist, one complex FFT of half the length
 * is enough. A signal that is longer than a frame folds into it with alternating signs.
 */
#ifndef ANC_SPECTRUM_H
#define ANC_SPECTRUM_H

#include "anc_config.h"
#include "anc_number.h"
#include "edge_anc_dsp.h"

#ifdef __cplusplus
extern "C" {
#endif

#define ANC_FRAME_SAMPLES (1 << ANC_FRAME_BITS)
#define ANC_BINS (ANC_FRAME_SAMPLES / 2)
#define ANC_BAND_BITS 4
#define ANC_BAND_BINS (1 << ANC_BAND_BITS)
#define ANC_BANDS (ANC_BINS / ANC_BAND_BINS)

typedef struct {
    ea_complex_t data[ANC_BINS];
    int32_t exponent; /* of every sample, or of every bin that the forward transform left */
} anc_spectrum_t;

/* exp(-i pi n / ANC_FRAME_SAMPLES), in the format of anc_fft.h. */
extern const int32_t anc_twiddles[3 * ANC_BINS];

/* exp(-2 pi i angle / 2^32), in Q15. */
EA_INLINE ea_complex_t anc_get_phasor(uint32_t angle)
{
    const uint32_t index = (angle + (1u << (30 - ANC_FRAME_BITS))) >> (31 - ANC_FRAME_BITS);
    const int32_t twiddle = anc_twiddles[index % ANC_FRAME_SAMPLES], sign = index < ANC_FRAME_SAMPLES ? 1 : -1;
    const ea_complex_t phasor = {sign * ea_bottom(twiddle), sign * ea_top(twiddle)};
    return phasor;
}

/* Sample n, before the forward transform or after the inverse. */
EA_INLINE int32_t *anc_spectrum_get_sample(anc_spectrum_t *spectrum, int n)
{
    return n < ANC_BINS ? &spectrum->data[n].re : &spectrum->data[n - ANC_BINS].im;
}

/* Samples of any magnitude, at spectrum->exponent, become bins for anc_spectrum_get_bin. */
void anc_spectrum_forward(anc_spectrum_t *spectrum, const ea_yield_callback_t *yield_callback);
anc_complex_t anc_spectrum_get_bin(const anc_spectrum_t *spectrum, int k);
void anc_spectrum_store_bins(const anc_spectrum_t *spectrum, anc_bin_t *bins,
                             const ea_yield_callback_t *yield_callback);

/* Bins become samples within 2^29. Set every bin first; a bin that is set cannot be read again. */
void anc_spectrum_set_bin(anc_spectrum_t *spectrum, int k, anc_complex_t value);
void anc_spectrum_inverse(anc_spectrum_t *spectrum, const ea_yield_callback_t *yield_callback);

/* Clears the samples from `count` on, and fades the `fade_count` before them by a raised cosine. */
void anc_spectrum_truncate(anc_spectrum_t *spectrum, int count, int fade_count);

/* Rescales the samples to this exponent, saturating at 2^29. */
void anc_spectrum_rescale(anc_spectrum_t *spectrum, int32_t exponent);

/* The least exponent at which every sample fits this many signed bits. */
int32_t anc_spectrum_find_exponent(const anc_spectrum_t *spectrum, int bit_count);

#ifdef __cplusplus
}
#endif

#endif
