/* For Python, not for the device: the selector from boot, with a co-processor that is never late. */
#include <stddef.h>

#include "anc_selector.h"

int host_process_sample(anc_selector_t *selector, int16_t reference)
{
    return anc_selector_process(selector, reference);
}

void host_select_filters(anc_selector_t *selector, const anc_choice_gains_t *gains, const int16_t *samples,
                         size_t count, bool forces_worst_case, uint8_t *filters, bool *is_inferring)
{
    anc_selector_init(selector);
    selector->forces_worst_case = forces_worst_case;
    for (size_t n = 0; n < count; n++) {
        filters[n] = (uint8_t)anc_selector_process(selector, samples[n]);
        anc_selector_background(selector, gains);
        is_inferring[n] = selector->is_inferring;
    }
}
