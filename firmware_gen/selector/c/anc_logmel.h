/* The selector's front end: int16 samples to the int8 log-mel patch that selector.tflite reads.
 *
 * For one patch from a buffer, call anc_logmel_clip. For a stream, call anc_logmel_push every
 * ANC_LOGMEL_HOP samples and anc_logmel_features whenever a patch is needed. The samples should
 * have no DC. The training features come from this same code.
 */
#ifndef ANC_LOGMEL_H
#define ANC_LOGMEL_H

#include <stdbool.h>
#include <stdint.h>

#include "anc_logmel_config.h"
#include "edge_anc_dsp.h"

#ifdef __cplusplus
extern "C" {
#endif

#define ANC_LOGMEL_FEATURES (ANC_LOGMEL_MELS * ANC_LOGMEL_FRAMES)
#define ANC_LOGMEL_CLIP (ANC_LOGMEL_WINDOW + (ANC_LOGMEL_FRAMES - 1) * ANC_LOGMEL_HOP)

typedef struct {
    ea_complex_t fft_buffer[ANC_LOGMEL_FFT / 2];
    /* The last non-silent frame: a band's power is power[band] << power_shift. The sum is under 2^31. */
    uint32_t power[ANC_LOGMEL_BANDS];
    int32_t power_shift;
#if ANC_LOGMEL_HAS_PATCH
    /* The last non-silent frames, as log2 of power in Q4. */
    int16_t peak[ANC_LOGMEL_FRAMES];
    uint8_t below_peak[ANC_LOGMEL_FRAMES][ANC_LOGMEL_MELS];
#endif
    int32_t frame_count; /* of valid frames */
    int32_t next_frame;  /* the index that the next frame overwrites */
} anc_logmel_t;

void anc_logmel_init(anc_logmel_t *logmel);

/* Add a frame: ANC_LOGMEL_WINDOW samples from ring[start] on, wrapping at ring[size], which is no
 * shorter than that. A frame under ANC_LOGMEL_SILENCE is not added, and the result is false. */
bool anc_logmel_push(anc_logmel_t *logmel, const int16_t *ring, uint32_t size, uint32_t start);

/* As anc_logmel_push, but adds the frame repeat_count times, for a caller that skips frames. */
bool anc_logmel_push_repeated(anc_logmel_t *logmel, const int16_t *ring, uint32_t size, uint32_t start,
                              int repeat_count);

#if ANC_LOGMEL_HAS_PATCH
/* The patch, as [mel band][frame] with the lowest band and the oldest frame first. 127 is its
 * loudest cell, a step is 0.188 dB, and -128 is 48 dB down or more. Until there are enough frames
 * they are repeated; with none, every cell is -128. */
void anc_logmel_features(const anc_logmel_t *logmel, int8_t features[ANC_LOGMEL_FEATURES]);

/* Reset, and compute the patch of one clip. Returns how many of its frames were not silent. */
int anc_logmel_clip(anc_logmel_t *logmel, const int16_t samples[ANC_LOGMEL_CLIP],
                    int8_t features[ANC_LOGMEL_FEATURES]);
#endif

#ifdef __cplusplus
}
#endif

#endif
