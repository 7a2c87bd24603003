/* A controller whose costs a test chooses: a gain, and a background job that reports back the sample it was given. */
#include "anc_remote.h"

#ifndef EA_PARAMETERS
#define EA_PARAMETERS
#endif

EA_PARAMETERS const anc_parameters_t anc_parameters = {{0, 1, 0, 16}};
EA_TABLE const int8_t anc_table[STUB_TABLE_BYTES] = {1, -1};

/* Each iteration is two instructions. */
EA_INLINE void spin(uint32_t iteration_count)
{
#if defined(__arm__)
    __asm__ volatile(".balign 4\n1: subs %0, #1\n bne 1b" : "+l"(iteration_count) : : "cc");
#elif defined(__riscv)
    __asm__ volatile("1: addi %0, %0, -1\n bnez %0, 1b" : "+r"(iteration_count));
#else
    (void)iteration_count;
#endif
}

void anc_init(anc_t *anc)
{
    anc_mailbox_init(&anc->mailbox);
    anc->clock = anc->fading = 0;
    anc->filter = anc->offset = 0;
}

EA_FAST_CODE void anc_process(anc_t *anc, const int16_t *reference, const int16_t *error, int16_t *drive)
{
    (void)error;
    spin(anc->fading ? STUB_ITERATIONS + STUB_SWITCH_ITERATIONS : STUB_ITERATIONS);
    anc->fading = 0;
    if (anc_mailbox_poll(&anc->mailbox)) anc->offset = anc->job;
    if (++anc->clock % STUB_PERIOD == 0 && anc_mailbox_claim(&anc->mailbox)) {
        if (STUB_POSTS_EARLY) anc_mailbox_post(&anc->mailbox, STUB_DEADLINE);
        spin(4);
        anc->job = *reference;
        if (!STUB_POSTS_EARLY) anc_mailbox_post(&anc->mailbox, STUB_DEADLINE);
    }
    for (int i = 0; i < ANC_SPEAKERS; i++) {
        drive[i] = (int16_t)ea_ssat(*reference * anc_table[anc->filter] + anc->offset + STUB_BIAS, 16);
    }
}

void anc_background(anc_t *anc)
{
    if (!anc_mailbox_is_pending(&anc->mailbox)) return;
    spin(STUB_JOB_ITERATIONS);
    anc->job = anc->job / 2;
    anc_mailbox_finish(&anc->mailbox);
}

int anc_active_filter(const anc_t *anc)
{
    return anc->filter;
}

void anc_set_filter(anc_t *anc, int index)
{
    anc->filter = index;
    anc->fading = 1;
}

anc_status_t anc_status(const anc_t *anc)
{
    return anc->clock > STUB_MUTES_AFTER ? STUB_MUTED_STATUS : ANC_RUNNING;
}

int anc_get_fault_channel(const anc_t *anc)
{
    (void)anc;
    return 2;
}

uint32_t anc_missed_deadlines(const anc_t *anc)
{
    return anc_mailbox_get_missed_count(&anc->mailbox);
}

/* It has no commands, so these two are never reached. */
void anc_set_muted(anc_t *anc, bool muted)
{
    (void)anc, (void)muted;
}

bool anc_load_parameters(anc_t *anc, const void *block, size_t size_bytes)
{
    (void)anc, (void)block, (void)size_bytes;
    return false;
}

void anc_remote_poll(anc_remote_t *remote, anc_t *anc)
{
    (void)anc;
    if (anc_link_poll(&remote->link)) anc_link_reply(&remote->link, ANC_LINK_UNSUPPORTED, NULL, 0);
}
