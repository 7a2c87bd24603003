/* The input tensor of a user's classifier: the latest samples or log-mel frames, normalised and quantised.
 *
 * A waveform is treated as frames of one band, one for each sample.
 */
#ifndef ANC_INPUT_H
#define ANC_INPUT_H

#include <stdbool.h>
#include <stdint.h>

#include "anc_input_config.h"
#if ANC_INPUT_IS_LOG_MEL
#include "anc_spectrogram.h"
#endif

#ifdef __cplusplus
extern "C" {
#endif

#define ANC_INPUT_SIZE (ANC_INPUT_FRAMES * ANC_INPUT_BANDS)

typedef struct {
    int16_t values[ANC_INPUT_SIZE]; /* a ring of [frame][band]: samples, or the levels of anc_spectrogram.h */
    uint32_t next_frame;            /* the index that the next frame overwrites */
    bool is_full;
#if ANC_INPUT_RESAMPLES
    /* The next output's time after the newest sample, in 1 / ANC_INPUT_INTERPOLATION samples. */
    uint32_t phase;
    uint32_t history_index;                    /* of the oldest sample */
    int16_t history[2 * ANC_INPUT_PHASE_TAPS]; /* stored twice, so that a window does not wrap */
#endif
#if ANC_INPUT_IS_LOG_MEL
    uint32_t write_index, frame_countdown;
    int16_t samples[ANC_INPUT_WINDOW];
    int16_t discarded_levels[ANC_INPUT_BANDS];
    anc_spectrogram_t spectrogram;
#endif
} anc_input_t;

void anc_input_init(anc_input_t *input);

/* Adds `count` samples at the controller's rate from ring[start] on, wrapping at ring[size]. The number of frames that
 * they complete varies by one. With forces_worst_case, the call always computes the larger number. */
void anc_input_push(anc_input_t *input, const int16_t *ring, uint32_t size, uint32_t start, uint32_t count,
                    bool forces_worst_case);

/* Writes the tensor, with the oldest frame first. It is meaningful once is_full is set. */
void anc_input_compute_tensor(const anc_input_t *input, anc_input_element_t tensor[ANC_INPUT_SIZE]);

#ifdef __cplusplus
}
#endif

#endif
