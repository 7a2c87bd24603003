/* The limiter, and the inverse of the loudspeaker's curve. Both are odd functions. */
#ifndef ANC_LIMITER_H
#define ANC_LIMITER_H

#include <stdint.h>

#include "anc_parameters.h"
#include "edge_anc_dsp.h"

/* For a magnitude: exact up to the knee, then a parabola that is flat where it meets the ceiling. */
EA_INLINE int32_t anc_limit(int32_t target)
{
    if (target <= ANC_LIMITER_KNEE) return target;
#if ANC_LIMITER_KNEE < ANC_LIMITER_CEILING
    const int32_t knee_width = 2 * (ANC_LIMITER_CEILING - ANC_LIMITER_KNEE), overshoot = target - ANC_LIMITER_KNEE;
    if (overshoot < knee_width) return target - (overshoot * overshoot + knee_width) / (2 * knee_width);
#endif
    return ANC_LIMITER_CEILING;
}

/* The drive for which the loudspeaker's output is `output`, whose magnitude is at most the ceiling. */
EA_INLINE int32_t anc_linearize_drive(const anc_parameters_t *parameters, int32_t output)
{
#if ANC_INVERSE_POINTS
    const int32_t width = 1 << ANC_INVERSE_SEGMENT_BITS, level = output < 0 ? -output : output;
    const int16_t *point = &parameters->speaker_inverse[level >> ANC_INVERSE_SEGMENT_BITS];
    const int32_t drive =
        point[0] + (((point[1] - point[0]) * (level & (width - 1)) + width / 2) >> ANC_INVERSE_SEGMENT_BITS);
    return output < 0 ? -drive : drive;
#else
    (void)parameters;
    return output;
#endif
}

#endif
