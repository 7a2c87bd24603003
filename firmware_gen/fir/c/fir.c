#include "fir.h"

void fir_init(fir_t *fir, const fir_filter_t *filter)
{
    /* Volatile, so that the compiler cannot replace the loop with a call to memset. */
    volatile unsigned char *bytes = (volatile unsigned char *)fir;
    for (size_t i = 0; i < sizeof *fir; i++) bytes[i] = 0;
    fir->requested = filter;
}

EA_FAST_CODE void fir_switch(fir_t *fir, const fir_filter_t *filter)
{
    fir->requested = filter;
}

EA_FAST_CODE bool fir_uses(const fir_t *fir, const fir_filter_t *filter)
{
    /* In this order, since an interrupt may move the requested filter to a slot. */
    const volatile fir_t *shared = fir;
    return filter == shared->requested || filter == shared->slots[0].filter ||
           filter == shared->slots[FIR_SLOTS - 1].filter;
}

#if FIR_LEVELS
/* Modulo z^B - i, the newer block less i times the older, times a partition, has the convolution as its real part. */
EA_INLINE void gather_block(fir_t *fir, const fir_job_t *job, uint32_t time, int level)
{
    const uint32_t block = (uint32_t)FIR_BLOCK(level), start = (time & ~(block - 1)) + 2u * job->offset;
    if (job->offset == 0) {
        /* A new block: repeat the one value that the last block wrote at the ring's start, and slide back. */
        ea_complex_t *ring = fir->delay_lines + FIR_OFFSET(level, LINE);
        const int32_t newest = fir->newest[level], written = newest % FIR_PARTITIONS(level);
        ring[FIR_PRODUCTS(level) + written] = ring[written];
        fir->newest[level] = (newest ? newest : FIR_PRODUCTS(level)) - 1;
    }
    const int16_t *newer = fir->samples + (start - block) % (4 * FIR_PERIOD);
    const int16_t *older = fir->samples + (start - 2 * block) % (4 * FIR_PERIOD);
    ea_complex_t *destination = fir->input_spectrum + FIR_OFFSET(level, BLOCK) + 2 * job->offset;
    const ea_complex_t *end = destination + 2 * job->count;
    const int32_t scales = ea_halves(1 << FIR_INPUT_SHIFT(level), -(1 << FIR_INPUT_SHIFT(level)));
    EA_UNROLL(1)
    do {
        const int32_t re = ea_load(newer), im = ea_load(older);
        destination[0].re = ea_smulbb(re, scales);
        destination[0].im = ea_smulbt(im, scales);
        destination[1].re = ea_smultb(re, scales);
        destination[1].im = ea_smultt(im, scales);
        newer += 2, older += 2, destination += 2;
    } while (destination != end);
}

EA_INLINE void run_forward_stage(fir_t *fir, const fir_job_t *job, fir_butterflies_t *kernel)
{
    kernel(fir->input_spectrum + job->offset, fir_twiddles + job->twiddle, job->count);
}

EA_INLINE void multiply_spectra(fir_t *fir, fir_slot_t *slot, const fir_job_t *job, uint32_t time, int level,
                        fir_multiply_t *kernel)
{
    ea_complex_t *ring = fir->delay_lines + FIR_OFFSET(level, LINE);
    const int32_t skipped = job->offset * FIR_PARTITIONS(level), index = fir->newest[level] + skipped;
    const fir_bins_t bins = {fir->input_spectrum + FIR_OFFSET(level, BLOCK) + job->offset,
                             ring + (index < FIR_PRODUCTS(level) ? index : index - FIR_PRODUCTS(level)),
                             ring + FIR_PRODUCTS(level)};
    const int32_t offset = 2 * FIR_OFFSET(level, BLOCK) + (int32_t)(~time & (uint32_t)FIR_BLOCK(level)) + job->offset;
    for (int o = 0; o < FIR_OUTPUTS; o++) {
        const int16_t *spectra = slot->filter->outputs[o].spectra + 2 * (FIR_OFFSET(level, PRODUCTS) + skipped);
        kernel(&bins, spectra, slot->blocks[o] + offset, job->count);
    }
}

EA_INLINE void run_inverse_stage(fir_slot_t *slot, const fir_job_t *job, uint32_t time, fir_butterflies_t *kernel)
{
    for (int o = 0; o < FIR_OUTPUTS; o++) {
        kernel(slot->blocks[o] + job->offset + (~time & job->block), fir_twiddles + job->twiddle, job->count);
    }
}

#define LEVEL_CASES(level) \
    case FIR_GATHER_##level: gather_block(fir, job, time, level); break; \
    case FIR_MULTIPLY_##level: multiply_spectra(fir, slot, job, time, level, fir_multiply_##level); break;
#define STAGE_CASES(stride) \
    case FIR_FORWARD_##stride: run_forward_stage(fir, job, fir_forward_##stride); break; \
    case FIR_INVERSE_##stride: run_inverse_stage(slot, job, time, fir_inverse_##stride); break;

EA_FAST_CODE EA_NOINLINE void fir_run_job(fir_t *fir, fir_slot_t *slot)
{
    const uint32_t time = fir->time - 1;
    const fir_job_t *job = &fir_jobs[time % FIR_PERIOD];
    switch (job->task) {
        FIR_EACH_LEVEL(LEVEL_CASES)
        FIR_EACH_STRIDE(STAGE_CASES)
    default: break;
    }
}
#endif

#if FIR_SLOTS > 1
EA_FAST_CODE void fir_process_crossfade(fir_t *fir, int16_t x, int32_t out[FIR_OUTPUTS])
{
    const fir_filter_t *requested = fir->requested;
    const uint32_t time = fir->time;
    fir_slot_t *current = fir_get_active_slot(fir), *next = &fir->slots[!fir->active_slot_offset];
    if (!current->filter) fir->steady_filter = current->filter = requested;
    if (!next->filter && requested != fir->steady_filter && time % FIR_PERIOD == 0) {
        next->filter = requested;
        fir->steady_filter = NULL;
        fir->switch_countdown = FIR_WARM_UP_SAMPLES + FIR_FADE_SAMPLES;
    }
    const int16_t *recent = fir_push_sample(fir, x, time);
    for (int o = 0; o < FIR_OUTPUTS; o++) out[o] = fir_compute_output(current, current->filter, o, recent, time);
#if FIR_LEVELS
    fir_run_job(fir, current);
#endif
    if (!next->filter) return;

    const int32_t faded = FIR_FADE_SAMPLES - --fir->switch_countdown;
    const int32_t fade_gain = faded > 0 ? faded * (65536 / FIR_FADE_SAMPLES) : 0;
    for (int o = 0; o < FIR_OUTPUTS; o++) {
        const int32_t next_output = fir_compute_output(next, next->filter, o, recent, time);
        out[o] += (int32_t)((int64_t)(next_output - out[o]) * fade_gain >> 16);
    }
#if FIR_LEVELS
    if (fir_jobs[time % FIR_PERIOD].task >= FIR_MULTIPLY_0) fir_run_job(fir, next);
#endif
    if (fir->switch_countdown) return;
    fir->steady_filter = next->filter;
    fir->active_slot_offset ^= sizeof(fir_slot_t);
    current->filter = NULL;
}
#endif
