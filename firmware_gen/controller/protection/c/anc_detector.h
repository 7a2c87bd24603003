/* Fault detection from the frames: whether control makes the error microphones louder, and whether a sensor has failed.
 *
 * It compares them with the disturbance: the reference's power times a gain for each band. That gain is measured only
 * while the drive is muted, so no error of adaptation can raise it.
 */
#ifndef ANC_DETECTOR_H
#define ANC_DETECTOR_H

#include "anc_coherence.h"
#include "anc_frame.h"
#include "anc_parameters.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The powers of one frame, summed over its bins or over each band. */
typedef struct {
    bool is_informative; /* whether the reference is loud enough to estimate from; else only the powers are valid */
    anc_real_t reference, error, disturbance;
    anc_real_t broadband_reference; /* without the strongest tone, which may be a howl */
    anc_power_t band_powers[1 + ANC_ERROR_MICS][ANC_BANDS]; /* the reference's, then each error microphone's */
    int8_t coherent_fractions[ANC_ERROR_MICS][ANC_BANDS];   /* of a band's error, Q6; noisy, and so from -1 to 1 */
} anc_analysis_t;

typedef struct {
    anc_power_t disturbance_gain[ANC_ERROR_MICS][ANC_BANDS];
    anc_power_t residual_gain[ANC_ERROR_MICS][ANC_BANDS]; /* with control, in the quieter of recent frames */
    uint8_t phases[ANC_ERROR_MICS][ANC_BINS];
    anc_coherence_t coherence[ANC_ERROR_MICS];
    /* Sums with the coherence's forgetting. */
    anc_real_t error_sum[ANC_ERROR_MICS], reference_sum, limit_sum;
    anc_real_t mean_reference;    /* over recent frames */
    anc_real_t known_disturbance; /* the last that was coherent with the reference */
    bool is_calibrated;           /* disturbance_gain has been measured on this plant */
    /* Consecutive frames. */
    int32_t frame_count, louder_count, silent_error_count[ANC_ERROR_MICS], silent_reference_count;
    int32_t filter_index, new_filter_frames; /* frames left in which residual_gain adopts that filter's residual */
} anc_detector_t;

void anc_detector_init(anc_detector_t *detector, const anc_parameters_t *parameters);

/* Discards the sums, when the drive is switched on or off. */
void anc_detector_restart(anc_detector_t *detector);

/* A class filter may cancel far better than filter 0, which must not count as a silent error microphone. */
void anc_detector_set_filter(anc_detector_t *detector, int filter_index);

/* Takes in a transformed frame. */
void anc_detector_analyze(anc_detector_t *detector, const anc_parameters_t *parameters, const anc_frame_t *frame,
                          bool is_muted, anc_analysis_t *analysis, const ea_yield_callback_t *yield_callback);

/* Over recent frames and all error microphones. */
anc_coherence_t anc_detector_get_coherence(const anc_detector_t *detector);

/* With control: the coherent error is louder than the disturbance, or far louder than the design's residual. */
bool anc_detector_is_louder(const anc_detector_t *detector);

/* With control: an error microphone has fallen so quiet that only a muted frame can tell it from a failed one. */
bool anc_detector_suspects_error_mic(const anc_detector_t *detector);

/* The error microphones hear noise that the reference does not. */
bool anc_detector_is_reference_silent(const anc_detector_t *detector);

/* Muted: the index of an error microphone that does not hear the disturbance, or -1. */
int anc_detector_find_failed_error_mic(const anc_detector_t *detector);

/* Muted, with working microphones: accepts the measured disturbance_gain. */
void anc_detector_calibrate(anc_detector_t *detector);

#ifdef __cplusplus
}
#endif

#endif
