#include "store.h"

#include "app.h"
#include "port.h"

#define ERASED 0xFFFFFFFFu
#define STATE_BUILT 0x4C495542u
#define STATE_UPDATED 0x41445055u
#define BLOCK_BYTES ((uint32_t)sizeof(anc_parameters_t))

/* Each mark is 8 bytes, which is the most that a port programs at once. */
typedef struct {
    uint32_t state[2];   /* ERASED until the slot is complete */
    uint32_t retired[2]; /* ERASED until slot 1 replaces it */
} marks_t;

typedef struct {
    volatile marks_t marks;
    probe_plan_t plan;
    uint32_t block[BLOCK_BYTES / 4];
} slot_t;

__attribute__((section(".slot.marks"), used)) static const marks_t built_marks = {{STATE_BUILT, 0}, {ERASED, ERASED}};

/* From the linker script. */
extern const struct {
    const uint8_t *slots;
    uint32_t slot_bytes;      /* a whole number of erase units; 0 if the flash cannot hold two slots */
    volatile uint32_t *block; /* anc_parameters: in slot 0, or its copy in RAM */
} store_layout;

static int selected_index;

static const slot_t *get_slot(int index)
{
    return (const slot_t *)(const void *)(store_layout.slots + (uint32_t)index * store_layout.slot_bytes);
}

/* The timing verdict then holds only for a block that is in RAM too. */
static bool runs_from_ram(void)
{
    return (uintptr_t)store_layout.block != (uintptr_t)get_slot(0)->block;
}

bool store_is_updated(void)
{
    return selected_index != 0 || get_slot(0)->marks.state[0] != STATE_BUILT;
}

const probe_plan_t *store_get_probe_plan(void)
{
    return &get_slot(selected_index)->plan;
}

const void *store_get_parameters(void)
{
    return selected_index == 0 || runs_from_ram() ? (const void *)&anc_parameters : get_slot(selected_index)->block;
}

#ifndef PORT_ERASE_BYTES

bool store_has_built_parameters(void)
{
    return true;
}

bool store_open(anc_remote_t *remote)
{
    (void)remote;
    return true;
}

void store_poll(void) {}

#else

#define FADE_SAMPLES (PORT_SAMPLE_RATE_HZ / 50) /* twice what anc_set_muted needs */
/* A stall leaves a gap in the reference, which must leave the filter before the drive returns. */
#define MUTE_SAMPLES (PORT_SAMPLE_RATE_HZ / 4 + ANC_FIR_TAPS)
#define PROGRAM_MARGIN_US 10u

static uint32_t mute_start;
static bool is_muting, has_been_late;

static bool is_valid(int index)
{
    return anc_block_is_valid(get_slot(index)->block, BLOCK_BYTES);
}

static void select_slot(int index)
{
    selected_index = index;
    for (uint32_t i = 0; runs_from_ram() && i < BLOCK_BYTES / 4; i++) store_layout.block[i] = get_slot(index)->block[i];
}

/* Returns directly after an audio interrupt, at least `sample_count` from now. Background jobs run meanwhile. */
static void wait_for_samples(anc_t *anc, uint32_t sample_count)
{
    const uint32_t start = app_get_sample_count();
    uint32_t now;

    do {
        anc_background(anc);
        now = app_get_sample_count();
        while (app_get_sample_count() == now) {}
    } while (now + 1 - start < sample_count);
}

/* Fades the drive out, and keeps it so until MUTE_SAMPLES after the last call. */
static void hold_mute(void)
{
    anc_t *anc = app_get_controller();

    if (anc && anc_status(anc) != ANC_MUTED_BY_USER) {
        anc_set_muted(anc, true);
        wait_for_samples(anc, FADE_SAMPLES);
    }
    is_muting = true;
    mute_start = app_get_sample_count();
}

void store_poll(void)
{
    if (!is_muting || app_get_sample_count() - mute_start < MUTE_SAMPLES) return;
    is_muting = false;
    if (app_get_controller()) anc_set_muted(app_get_controller(), false);
}

/* An erase stalls every read of the flash, and so the audio interrupt. The DAC holds its last value. */
static anc_link_result_t erase_slot(void *context, int index)
{
    bool is_erased = true;

    (void)context;
    if (app_is_probing()) return ANC_LINK_BUSY;
    hold_mute();
    for (uint32_t offset = 0; is_erased && offset < store_layout.slot_bytes; offset += PORT_ERASE_BYTES) {
        is_erased = port_erase_flash((const uint8_t *)get_slot(index) + offset);
        if (app_get_controller()) anc_background(app_get_controller());
    }
    hold_mute();
    has_been_late = false;
    return is_erased ? ANC_LINK_OK : ANC_LINK_STORE_FAILED;
}

/* Programming starts when one interrupt returns, and its stall must let the next one finish in time. */
static bool can_play_while_programming(void)
{
#ifdef PORT_PROGRAM_STALL_US
    const uint32_t stall_cycles = (PORT_PROGRAM_STALL_US + PROGRAM_MARGIN_US) * (PORT_CLOCK_HZ / 1000000u);
    return !has_been_late &&
           2 * selftest_modelled.interrupt_worst_cycles + stall_cycles <= 2 * (PORT_CLOCK_HZ / PORT_SAMPLE_RATE_HZ);
#else
    return false;
#endif
}

static anc_link_result_t program_words(void *context, const void *address, const uint32_t *words, uint32_t size_bytes)
{
    anc_t *anc = app_get_controller();
    const uint32_t late_sample_count = port_get_late_sample_count();

    (void)context;
    if (app_is_probing()) return ANC_LINK_BUSY;
    for (uint32_t offset = 0; offset < size_bytes; offset += PORT_PROGRAM_BYTES) {
        if (!can_play_while_programming()) hold_mute();
        if (anc) wait_for_samples(anc, 1);
        if (port_get_late_sample_count() != late_sample_count && !has_been_late) {
            has_been_late = true;
            hold_mute();
        }
        if (!port_program_flash((const uint8_t *)address + offset, words + offset / 4)) return ANC_LINK_STORE_FAILED;
    }
    return ANC_LINK_OK;
}

static anc_link_result_t activate_slot(void *context, int index)
{
    const uint32_t mark[2] = {index == 0 ? STATE_UPDATED : 0, 0};
    const volatile uint32_t *target = index == 0 ? get_slot(0)->marks.state : get_slot(0)->marks.retired;
    anc_t *anc = app_get_controller();

    if (app_is_probing()) return ANC_LINK_BUSY;
    if (anc && runs_from_ram()) {
        hold_mute();
        app_mute();
        select_slot(index);
        app_cancel();
    } else {
        if (anc && !anc_load_parameters(anc, get_slot(index)->block, BLOCK_BYTES)) return ANC_LINK_INVALID;
        select_slot(index);
    }
    const bool is_marked = program_words(context, (const void *)(uintptr_t)target, mark, sizeof mark) == ANC_LINK_OK;
    return is_marked && target[0] == mark[0] ? ANC_LINK_OK : ANC_LINK_STORE_FAILED;
}

bool store_has_built_parameters(void)
{
    return !store_layout.slot_bytes || (get_slot(0)->marks.state[0] == STATE_BUILT && is_valid(0));
}

bool store_open(anc_remote_t *remote)
{
    static anc_store_t store;
    const volatile marks_t *marks = &get_slot(0)->marks;
    const bool is_complete = marks->state[0] == STATE_BUILT || marks->state[0] == STATE_UPDATED;
    int index = !is_complete || marks->retired[0] != ERASED;

    if (!store_layout.slot_bytes) return true;
    bool is_found = is_valid(index);
    if (!is_found) {
        index = !index;
        is_found = is_valid(index);
    }
    select_slot(index);
    for (int i = 0; i < 2; i++) store.slots[i] = &get_slot(i)->plan;
    store.prefix_bytes = sizeof(probe_plan_t);
    store.erase = erase_slot;
    store.program = program_words;
    store.activate = activate_slot;
    remote->store = &store;
    remote->active_slot = index;
    return is_found;
}

#endif
