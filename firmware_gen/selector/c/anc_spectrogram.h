/* One frame of a log-mel spectrogram, with the settings that a user's classifier was trained with.
 *
 * It has its own transform: anc_fft.h takes only powers of two, and its Q15 twiddles resolve only 72 dB.
 */
#ifndef ANC_SPECTROGRAM_H
#define ANC_SPECTROGRAM_H

#include <stdint.h>

#include "anc_input_config.h"
#include "edge_anc_dsp.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
    ea_complex_t points[ANC_INPUT_POINTS]; /* for an even ANC_INPUT_FFT, odd samples are the imaginary parts */
} anc_spectrogram_t;

/* `samples` is a ring whose oldest sample is at `start`. A level is 256 log2(max(mel band, floor) + offset). */
void anc_spectrogram_compute_frame(anc_spectrogram_t *workspace, const int16_t samples[ANC_INPUT_WINDOW],
                                   uint32_t start, int16_t levels[ANC_INPUT_BANDS]);

#ifdef __cplusplus
}
#endif

#endif
