/* A fixed-point FIR that adds no delay: out[o][n] = sum over k of tap[o][k] * x[n - k].
 *
 * fir_config.h has the sizes, fir_bank.h the filters. No input causes overflow.
 */
#ifndef FIR_H
#define FIR_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "fir_bank.h"
#include "fir_state.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Outputs are in sample units with 8 bits of fraction, saturated to 30 bits: 64 times full scale. */
#define FIR_FRACTION_BITS 8
#define FIR_OUTPUT_BITS 30

/* Reset to zero history. The filter, in flash or RAM, must stay unchanged while fir_uses it. */
void fir_init(fir_t *fir, const fir_filter_t *filter);

/* One sample in, one for each output. */
EA_INLINE void fir_process(fir_t *fir, int16_t x, int32_t out[FIR_OUTPUTS]);

/* Crossfade to another filter over FIR_FADE_SAMPLES, ending within FIR_SWITCH_SAMPLES. A switch that is under way ends
 * first, and of the requests made meanwhile the last one counts. Before the first sample the change is immediate.
 * This is a single store: it is safe from any context, and cheap enough to repeat every sample. */
void fir_switch(fir_t *fir, const fir_filter_t *filter);

/* Crossfade to the requested filter even if it is the active one. Call it from the context of fir_process. */
EA_INLINE void fir_force_crossfade(fir_t *fir) { fir->steady_filter = NULL; }

/* Whether the filter is active, crossfading or requested. Call it on the core that runs fir_process. */
bool fir_uses(const fir_t *fir, const fir_filter_t *filter);

#if FIR_LOADABLE
#define FIR_TAP_FRACTION_BITS 24

/* Writes `count` taps from `first` on, with 1.0 = 1 << FIR_TAP_FRACTION_BITS. */
typedef void fir_reader_t(void *context, int first, int count, int32_t *taps);

/* Convert taps to one output of a filter that is not in use. Load every output, then fir_switch. Each tap is read
 * once, in order, at most FIR_SCRATCH_TAPS at a time. It picks the scales, so any values are safe; but a part of the
 * filter with over 48 dB of gain may have its gain clamped. Too slow for the audio interrupt. */
void fir_load(fir_filter_t *filter, int output, fir_reader_t *read, void *context, fir_scratch_t *scratch);
#endif

#include "fir_process.h"

#ifdef __cplusplus
}
#endif

#endif
