/* Reads stored taps with their time axis scaled and shifted, by band-limited interpolation. */
#ifndef ANC_RESAMPLER_H
#define ANC_RESAMPLER_H

#include "anc_model.h"

#ifdef __cplusplus
extern "C" {
#endif

#define ANC_RESAMPLER_PHASES 128
#define ANC_TAP_FRACTION_BITS 24

/* Row p interpolates at p / ANC_RESAMPLER_PHASES of a sample past its column ANC_RESAMPLER_WIDTH / 2 - 1. Q14. */
extern const int16_t anc_resampler_kernel[ANC_RESAMPLER_PHASES][ANC_RESAMPLER_WIDTH];

typedef struct {
    const int16_t *taps; /* with ANC_RESAMPLER_WIDTH zeros on either side */
    int32_t tap_count, fraction_bits;
    int32_t gain;  /* Q24 */
    int32_t speed; /* stored taps for each tap that is read, Q24 */
    int64_t start; /* the stored time of tap 0, Q24 */
} anc_resampler_t;

/* Sets the gain and the time axis: scaled by the model's time scale about `pivot`, then delayed. Both are Q16 taps. */
void anc_resampler_configure(anc_resampler_t *resampler, const anc_model_t *model, int32_t pivot, int32_t delay,
                             anc_real_t gain);

/* Makes it read the stored taps as they are. */
void anc_resampler_configure_identity(anc_resampler_t *resampler);

/* Tap n, with ANC_TAP_FRACTION_BITS, saturated to 2^29. */
int32_t anc_resampler_get_tap(const anc_resampler_t *resampler, int n);

#ifdef __cplusplus
}
#endif

#endif
