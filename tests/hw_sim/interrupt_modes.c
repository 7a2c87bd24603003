/* For the host build of a controller with feedback cancellation and a probe. */
#include "anc.h"

/* Runs one sample and any job. Returns 1 if that sample crossfades both filters, plays the probe, measures a block of
 * the output ceiling, and drives the limiter past its knee. */
int process_and_check_modes(anc_t *anc, const int16_t *inputs)
{
    const bool ends_block = anc->block_countdown == 3; /* one more than anc.c's MEASURE_LEVELS */
    const bool has_probe = anc->capture.probe_level != 0;
    int16_t drive[ANC_SPEAKERS];

    anc_process(anc, inputs, inputs + 1, drive);
    anc_background(anc);
    /* At the start of a block, this meter holds the square of one sample of the limiter's input. */
    const bool is_overloaded = anc->ceiling.filtered.block > (int64_t)ANC_LIMITER_KNEE * ANC_LIMITER_KNEE;
    return ends_block && has_probe && is_overloaded && !anc->fir.steady_filter && !anc->feedback[0].steady_filter;
}
