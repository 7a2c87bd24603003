#include "anc.h"

#include "anc_block.h"

void anc_init(anc_t *anc)
{
    anc->active = 0;
    anc->bank = anc_fir_bank;
    anc_fir_init(&anc->fir, &anc_fir_bank[0]);
}

EA_FAST_CODE void anc_process(anc_t *anc, const int16_t *reference, const int16_t *error, int16_t *drive)
{
    int32_t filtered[ANC_SPEAKERS];
    (void)error;
    anc_fir_process(&anc->fir, *reference, filtered);
    for (int s = 0; s < ANC_SPEAKERS; s++) {
        drive[s] = (int16_t)ea_ssat((filtered[s] + (1 << (ANC_FIR_FRACTION_BITS - 1))) >> ANC_FIR_FRACTION_BITS, 16);
    }
}

EA_FAST_CODE void anc_process_block(anc_t *anc, const int16_t *reference, const int16_t *error, int16_t *drive,
                                    size_t sample_count)
{
    for (size_t n = 0; n < sample_count; n++) anc_process(anc, reference + n, error, drive + n * ANC_SPEAKERS);
}

void anc_background(anc_t *anc)
{
    (void)anc;
}

int anc_active_filter(const anc_t *anc)
{
    return (int)anc->active;
}

void anc_set_filter(anc_t *anc, int index)
{
    if (index < 0 || index >= ANC_FILTERS) return;
    anc->active = index;
    anc_fir_switch(&anc->fir, &anc->bank[index]);
}

typedef struct {
    const int32_t *taps;
    size_t tap_count;
} tap_array_t;

static void read_taps(void *context, int first, int count, int32_t *taps)
{
    const tap_array_t *array = (const tap_array_t *)context;
    for (size_t i = 0, n = (size_t)first; i < (size_t)count; i++, n++) {
        ((volatile int32_t *)taps)[i] = n < array->tap_count ? array->taps[n] : 0;
    }
}

bool anc_load_taps(anc_t *anc, anc_filter_buffer_t *buffer, const int32_t *taps, size_t tap_count)
{
    if (tap_count > ANC_FIR_TAPS || anc_fir_uses(&anc->fir, &buffer->filter)) return false;
    for (int s = 0; s < ANC_SPEAKERS; s++) {
        tap_array_t array = {taps + (size_t)s * tap_count, tap_count};
        anc_fir_load(&buffer->filter, s, read_taps, &array, &buffer->scratch);
    }
    ea_barrier();
    anc->active = ANC_FILTER_LOADED;
    anc_fir_switch(&anc->fir, &buffer->filter);
    return true;
}

static const anc_fir_filter_t *get_bank(const void *block)
{
    return (const anc_fir_filter_t *)(const void *)((const anc_block_header_t *)block + 1);
}

bool anc_load_parameters(anc_t *anc, const void *block, size_t size_bytes)
{
    if (!anc_block_is_valid(block, size_bytes)) return false;
    ea_barrier();
    anc->bank = get_bank(block);
    anc_set_filter(anc, anc->active == ANC_FILTER_LOADED ? 0 : (int)anc->active);
    return true;
}

bool anc_uses_parameters(const anc_t *anc, const void *block)
{
    if (!block) return false;
    for (int index = 0; index < ANC_FILTERS; index++) {
        if (anc_fir_uses(&anc->fir, &get_bank(block)[index])) return true;
    }
    return anc->bank == get_bank(block);
}
