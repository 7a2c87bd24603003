/* The parameter block: all that the controller knows of one plant. anc_parameters.c has the values.
 *
 * It holds no pointers, and has the same bytes as parameters.bin on every little-endian core. The generator writes
 * that file in the order of the members here, and reads their types: keep each on a line of its own.
 */
#ifndef ANC_PARAMETERS_H
#define ANC_PARAMETERS_H

#include <stddef.h>
#include <stdint.h>

#include "anc_block.h"
#include "anc_config.h"
#include "anc_fir.h"
#if ANC_CANCELS_FEEDBACK
#include "anc_feedback.h"
#endif
#if ANC_SELECTS
#include "anc_choice.h"
#endif
#if ANC_MONITORS
#include "anc_spectrum.h"
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* The microphones that hear a loudspeaker: the errors, then the reference if it does. */
#define ANC_SPEAKER_MICS (ANC_ERROR_MICS + ANC_CANCELS_FEEDBACK * ANC_REFERENCES)
#define ANC_PATHS (ANC_REFERENCES * ANC_ERROR_MICS + ANC_SPEAKERS * ANC_SPEAKER_MICS)
#define ANC_RESAMPLER_WIDTH 32

typedef struct {
    anc_block_header_t header;
    int32_t dc_block_step;       /* 1 less the DC blocker's pole, Q32 */
    int32_t feedback_gain_level; /* the feedback path's peak power gain, as 256 log2 */
#if ANC_INVERSE_POINTS
    int16_t speaker_inverse[ANC_INVERSE_POINTS]; /* the drive for each output level; see anc_limiter.h */
#endif

#if ANC_MONITORS
    /* Powers at the error microphones against the reference's. */
    int32_t disturbance_level; /* without control, for the design's noise, as 256 log2 */
    anc_power_t disturbance_gain[ANC_ERROR_MICS][ANC_BANDS];
    anc_power_t residual_gain[ANC_ERROR_MICS][ANC_BANDS]; /* the least that any filter leaves */
    /* More than this is not the plant that was measured. Each fixed filter has its own row, and the others row 0. */
    anc_power_t residual_limit[1 + ANC_FIXED_FILTERS][ANC_BANDS];
#endif

#if ANC_MONITORS && !ANC_ADAPTS
    int32_t error_lag_samples;                          /* of the errors' frame against the reference's */
    anc_power_t primary_gain[ANC_ERROR_MICS][ANC_BINS]; /* disturbance_gain for each bin */
#endif

#if ANC_ADAPTS
    int32_t is_causal;          /* 0 if the filters are predictors */
    int32_t latency;            /* between the drive and the air, Q16 samples */
    int32_t swing_millidegrees; /* that the stored filters allow for */
    anc_power_t max_power_gain;
    anc_power_t inverse_power_cap[ANC_SPEAKERS][ANC_BINS];
    anc_power_t spectrum_floor[ANC_BANDS]; /* in each bin, as a fraction of the reference's total power */

    /* The acoustic paths, in the order of anc_model.h. Point j, as real and imaginary part, lies at
     * j / ANC_PATH_OVERSAMPLING cycles a frame. Its value is that times 2^exponent. */
    int16_t paths[ANC_PATHS][ANC_PATH_POINTS][2] EA_ALIGNED(4);
    int32_t path_exponents[ANC_PATHS];
    /* What temperature does not move: the DC blocker's inverse for P; the latency and the electronics for S and F. */
    anc_bin_t chain[2][ANC_BINS];
    anc_power_t path_power[ANC_PATHS][ANC_BANDS];
    anc_power_t path_variance[ANC_PATHS][ANC_BANDS]; /* over the measurements and the range of temperature */

    /* Filters in time order, between ANC_RESAMPLER_WIDTH zeros. A tap is its value / 2^fraction_bits. Bank 0 allows for
     * temperature, and the last bank does not. */
    int16_t control_taps[ANC_BANKS][ANC_FIR_FILTERS][ANC_SPEAKERS][ANC_FIR_TAPS + 2 * ANC_RESAMPLER_WIDTH];
    int8_t control_fraction_bits[ANC_BANKS][ANC_FIR_FILTERS][ANC_SPEAKERS];
#if ANC_CANCELS_FEEDBACK
    int16_t feedback_taps[ANC_SPEAKERS][ANC_FEEDBACK_TAPS + 2 * ANC_RESAMPLER_WIDTH];
    int8_t feedback_fraction_bits[ANC_SPEAKERS];
#endif
#endif

#if ANC_SELECTS
    anc_choice_gains_t selector_gains[ANC_CHOICE_FILTERS];
#endif

    /* The filters that play from boot, in the formats of anc_fir_bank.h and anc_feedback_bank.h. */
    anc_fir_filter_t fir_bank[ANC_FIR_FILTERS];
#if ANC_CANCELS_FEEDBACK
    anc_feedback_filter_t feedback_bank[ANC_SPEAKERS];
#endif
} anc_parameters_t;

extern const anc_parameters_t anc_parameters;

/* Adaptation needs its frames simultaneous. */
EA_INLINE int32_t anc_get_error_lag(const anc_parameters_t *parameters)
{
#if ANC_MONITORS && !ANC_ADAPTS
    return parameters->error_lag_samples;
#else
    (void)parameters;
    return 0;
#endif
}

#ifdef __cplusplus
}
#endif

#endif
