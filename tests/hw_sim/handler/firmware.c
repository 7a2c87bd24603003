/* A user's firmware around the library `quiet`. BLOCK and the optional features come from the command line. */
#include "quiet.h"

static quiet_t controller;
volatile uint16_t dma_input[2 * BLOCK], dma_output[BLOCK];
volatile uint32_t dma_flag;

static void spin(uint32_t count) { __asm__ volatile("1: subs %0, #1\n bne 1b" : "+l"(count) : : "cc"); }

__attribute__((used, noinline)) void init_controller(void) { quiet_init(&controller); }
__attribute__((used)) void set_flag(void) { dma_flag = 1; }
__attribute__((used, noinline)) void update_display(void) { spin(DISPLAY_ITERATIONS); }

__attribute__((used)) void on_block(void)
{
    int16_t reference[BLOCK], error[BLOCK], drive[BLOCK];
    for (int n = 0; n < BLOCK; n++) {
        reference[n] = (int16_t)(dma_input[2 * n] ^ 0x8000);
        error[n] = (int16_t)(dma_input[2 * n + 1] ^ 0x8000);
    }
    quiet_process_block(&controller, reference, error, drive, BLOCK);
    for (int n = 0; n < BLOCK; n++) dma_output[n] = (uint16_t)drive[n] ^ 0x8000;
}

__attribute__((used)) void on_flagged_block(void)
{
    if (dma_flag) on_block();
}

__attribute__((used)) void init_muted(void)
{
    init_controller();
    quiet_set_muted(&controller, true);
}

__attribute__((used)) void on_muted_block(void)
{
    quiet_set_muted(&controller, !dma_flag);
    on_block();
}

__attribute__((used)) void on_reference_only(void)
{
    int16_t reference = (int16_t)dma_input[0], drive;
    quiet_process(&controller, &reference, NULL, &drive);
    dma_output[0] = (uint16_t)drive;
}

int main(void)
{
#ifndef NO_MAIN_INIT
    init_controller();
#endif
    for (;;) {
#ifndef NO_BACKGROUND
        quiet_background(&controller);
#endif
    }
}
