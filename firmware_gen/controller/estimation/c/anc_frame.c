#include "anc_frame.h"

#include "anc_arithmetic.h"

static void transform_channel(anc_channel_t *channel, anc_spectrum_t *workspace,
                              const ea_yield_callback_t *yield_callback)
{
    for (int n = 0; n < ANC_BINS; n++) {
        workspace->data[n].re = channel->samples[n] * -ea_top(anc_twiddles[n]);
        workspace->data[n].im = channel->samples[n + ANC_BINS] * ea_bottom(anc_twiddles[n]);
    }
    workspace->exponent = -30;
    anc_spectrum_forward(workspace, yield_callback);
    anc_spectrum_store_bins(workspace, channel->bins, yield_callback);
}

void anc_frame_transform(anc_frame_t *frame, anc_spectrum_t *workspace, const ea_yield_callback_t *yield_callback)
{
    transform_channel(&frame->reference, workspace, yield_callback);
    for (int m = 0; m < ANC_ERROR_MICS; m++) transform_channel(&frame->errors[m], workspace, yield_callback);
#if ANC_ADAPTS
    for (int s = 0; s < ANC_SPEAKERS; s++) transform_channel(&frame->deviations[s], workspace, yield_callback);
#endif
}
