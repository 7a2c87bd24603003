/* Serves `edge-anc monitor`, `update` and `measure` on a serial line, through anc_link.h.
 *
 *   static anc_remote_t remote;
 *   const anc_line_t line = {read_byte, write_byte, NULL};
 *   anc_remote_init(&remote, &line);
 *   for (;;) {
 *       anc_background(&anc);
 *       anc_remote_poll(&remote, &anc);
 *   }
 *
 * A controller's library and the measuring library both implement this header, so one program can be linked with
 * either. The line must buffer a request while anc_background runs: 22 bytes, or 237 for an update.
 */
#ifndef ANC_REMOTE_H
#define ANC_REMOTE_H

#include <stddef.h>

#include "anc.h"
#include "anc_link.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Memory for updates. A slot is aligned to 8 bytes, and holds `prefix_bytes` and then a parameter block, rounded up to
 * a multiple of 8 bytes. An update is written to the slot that is not in use. For slots in RAM, set only `slots`.
 *
 * A callback returns ANC_LINK_OK, ANC_LINK_BUSY or ANC_LINK_STORE_FAILED. It may block. */
typedef struct {
    const void *slots[2];
    uint32_t prefix_bytes; /* a multiple of 8. Whole images keep the self-test's data there. */
    anc_link_result_t (*erase)(void *context, int slot_index);
    /* `size_bytes` is a multiple of 8. */
    anc_link_result_t (*program)(void *context, const void *address, const uint32_t *words, uint32_t size_bytes);
    /* The slot is complete and verified. Replaces the call of anc_load_parameters, and returns ANC_LINK_INVALID if
     * that fails. ANC_LINK_STORE_FAILED means that the block is in use, but will not be after a reset. */
    anc_link_result_t (*activate)(void *context, int slot_index);
    void *context;
} anc_store_t;

/* A slot in RAM, with no prefix. The measuring library has no parameters, and ignores the store. */
#ifdef ANC_PARAMETERS_VERSION
typedef uint64_t anc_ram_slot_t[(sizeof(anc_parameters_t) + 7) / 8];
#else
typedef uint64_t anc_ram_slot_t[1];
#endif

typedef enum { ANC_UPDATE_CLOSED, ANC_UPDATE_OPEN, ANC_UPDATE_COMMITTED } anc_update_state_t;

typedef struct {
    /* The caller may set these after anc_remote_init. */
    const anc_store_t *store;   /* NULL refuses updates */
    int active_slot;            /* the index of the slot that is in use, or -1 */
    const char *board_name;     /* for a saved project; or NULL */
    uint32_t late_sample_count; /* audio interrupts that missed their deadline */

    anc_link_t link;
    /* The update in progress. */
    anc_update_state_t update_state;
    uint32_t received_bytes, crc;
    anc_link_result_t commit_result;
} anc_remote_t;

static inline void anc_remote_init(anc_remote_t *remote, const anc_line_t *line)
{
    remote->store = NULL;
    remote->active_slot = -1;
    remote->board_name = NULL;
    remote->late_sample_count = remote->received_bytes = 0;
    remote->update_state = ANC_UPDATE_CLOSED;
    anc_link_init(&remote->link, line);
}

/* Serves at most one request. Call it from the context of anc_background. `anc` is NULL while it is not running. */
void anc_remote_poll(anc_remote_t *remote, anc_t *anc);

#ifdef __cplusplus
}
#endif

#endif
