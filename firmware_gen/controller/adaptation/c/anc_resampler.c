#include "anc_resampler.h"

#include "anc_arithmetic.h"

#define WIDTH ANC_RESAMPLER_WIDTH

void anc_resampler_configure(anc_resampler_t *resampler, const anc_model_t *model, int32_t pivot, int32_t delay,
                             anc_real_t gain)
{
    resampler->speed = anc_model_get_speed(model);
    resampler->start = (int64_t)pivot * 256 - (((int64_t)pivot + delay) * resampler->speed >> 16);
    resampler->gain = convert_to_fixed(multiply(gain, make_real(resampler->speed, -24)), 24);
}

void anc_resampler_configure_identity(anc_resampler_t *resampler)
{
    resampler->speed = resampler->gain = 1 << 24;
    resampler->start = 0;
}

int32_t anc_resampler_get_tap(const anc_resampler_t *resampler, int n)
{
    const int64_t time = resampler->start + (int64_t)n * resampler->speed + (1 << 23) / ANC_RESAMPLER_PHASES;
    const int32_t index = (int32_t)(time >> 24);
    if (index < -WIDTH / 2 || index >= resampler->tap_count + WIDTH / 2) return 0;
    const int16_t *kernel = anc_resampler_kernel[((uint32_t)time & 0xFFFFFFu) / ((1u << 24) / ANC_RESAMPLER_PHASES)];
    const int16_t *taps = resampler->taps + (index + WIDTH / 2 + 1);
    int32_t sum = 0;
    EA_UNROLL(16)
    for (int i = 0; i < WIDTH; i += 2) sum = ea_smlad(ea_load_unaligned(taps + i), ea_load(kernel + i), sum);
    return ea_ssat(ea_narrow((int64_t)sum * resampler->gain >> (14 + resampler->fraction_bits)), 30);
}
