/* What an SDK's program calls. It is implemented for a controller and for the measuring library, so that both run in
 * the same audio path.
 *
 * A controller keeps the loudspeakers silent until the rig has been checked, at the press of a key on the console:
 *
 *   r  plays a probe, and cancels if each path's sign, gain and delay are the design's
 *   n  cancels with no probe, for a rig without error microphones
 *   m  mutes
 *   s  prints the status
 */
#ifndef EXAMPLE_H
#define EXAMPLE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "anc_remote.h"
#include "timed_board.h"

#ifdef __cplusplus
extern "C" {
#endif

#include "app.h" /* app_memory, which the program defines */

/* Before the audio starts. `line` carries the console and edge-anc's serial protocol. */
void example_init(const anc_line_t *line);

/* From the audio interrupt, with interleaved channels. */
void example_process_audio(const int16_t *reference, const int16_t *error, int16_t *drive, size_t sample_count);

/* In a loop. It serves the line and calls anc_background. Returns true while the controller runs. */
bool example_poll(void);

#ifdef __cplusplus
}
#endif

#endif
