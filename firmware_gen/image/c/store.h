/* Keeps the parameter block in one of two flash slots, and programs updates into the other.
 *
 *   slot   marks | probe_plan_t | parameter block
 *
 * The image's own block is slot 0, so flashing an image discards every update. Slot 0's marks select the slot at boot,
 * and one write changes them, so an update that is cut short at any point leaves the previous block in use.
 */
#ifndef STORE_H
#define STORE_H

#include "anc_remote.h"
#include "selftest_data.h"

/* Whether the block that the image was built with is intact, so that the replay can run. Call it before store_open. */
bool store_has_built_parameters(void);

/* Selects the slot, and lets `remote` update it if the flash has two. Returns false if no slot is valid. */
bool store_open(anc_remote_t *remote);

/* Whether the selected block came from an update. */
bool store_is_updated(void);

/* Of the selected slot. */
const probe_plan_t *store_get_probe_plan(void);
const void *store_get_parameters(void);

/* From the main loop: ends the mute that covers a stall of the flash. */
void store_poll(void);

/* The application implements these. */
anc_t *app_get_controller(void); /* NULL unless it runs */
bool app_is_probing(void);
uint32_t app_get_sample_count(void); /* audio interrupts, modulo 2^32 */
void app_mute(void);                 /* stops the controller at once, until app_cancel */

#endif
