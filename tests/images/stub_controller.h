#ifndef ANC_H
#define ANC_H

#include <stddef.h>

#include "anc_mailbox.h"
#include "anc_status.h"
#include "anc_stub_config.h"

#define ANC_FILTERS 2
#define ANC_FIR_TAPS 1

typedef struct {
    uint32_t header[4];
} anc_parameters_t;

extern const anc_parameters_t anc_parameters;

#define anc_block_is_valid(block, size_bytes) ((void)(block), (void)(size_bytes), true)

typedef struct anc {
    anc_mailbox_t mailbox;
    uint32_t clock, fading;
    int filter, job, offset;
    uint8_t padding[STUB_STATE_BYTES];
} anc_t;

void anc_init(anc_t *anc);
void anc_process(anc_t *anc, const int16_t *reference, const int16_t *error, int16_t *drive);
void anc_background(anc_t *anc);
int anc_active_filter(const anc_t *anc);
void anc_set_filter(anc_t *anc, int index);
anc_status_t anc_status(const anc_t *anc);
int anc_get_fault_channel(const anc_t *anc);
uint32_t anc_missed_deadlines(const anc_t *anc);
void anc_set_muted(anc_t *anc, bool muted);
bool anc_load_parameters(anc_t *anc, const void *block, size_t size_bytes);

#endif
