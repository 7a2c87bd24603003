/* Reads the plant estimate out, while control continues.
 *
 * There is no memory for a copy, so the estimate is held constant instead: tracking pauses, and the guard does not.
 * The hold ends 4 s after the last call, or as soon as the estimate has to change. Call these from the context of
 * anc_background.
 */
#ifndef ANC_READOUT_H
#define ANC_READOUT_H

#include "anc.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
    ANC_READOUT_RESPONSE, /* anc_bin_t. P is from the reference after its DC blocker; S and F include the latency. */
    ANC_READOUT_MODEL,    /* anc_bin_t: the parametric model of anc_model.h alone */
    ANC_READOUT_VARIANCE, /* anc_power_t: of the response */
    ANC_READOUT_QUANTITIES
} anc_readout_quantity_t;

typedef struct {
    int32_t time_scale;    /* of anc_model.h, which a thermometer can change during a hold */
    int32_t dc_block_step; /* of anc_parameters.h */
    int32_t is_probing;    /* S and F are still being refined */
} anc_readout_t;

/* Starts a hold. Returns false until the estimate has taken in a frame, and while the plant is being identified. */
bool anc_readout_begin(anc_t *anc, anc_readout_t *readout);

/* Writes `count` bins of a path of anc_model.h. Returns false if the hold that gave `time_scale` has ended. */
bool anc_readout_get_bins(anc_t *anc, int32_t time_scale, int path, anc_readout_quantity_t quantity, int first_bin,
                          int count, uint32_t *words);

void anc_readout_end(anc_t *anc);

#ifdef __cplusplus
}
#endif

#endif
