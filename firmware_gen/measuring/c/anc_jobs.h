/* Jobs that fill anc_t's memory from the audio interrupt. Every job terminates without a request.
 * The inputs are the reference, and then the error microphones. */
#ifndef ANC_JOBS_H
#define ANC_JOBS_H

#include "anc.h"

extern const int16_t anc_period[ANC_PERIOD_SAMPLES];
extern const uint8_t anc_description[ANC_DESCRIPTION_BYTES]; /* JSON */

/* These three return false, and do nothing, while a job runs or if an argument is out of range. */

/* Fades in, lets the rig settle for a period, sums the periods, and fades out. It ends early if an input clips. */
bool anc_start_playback(anc_t *anc, const anc_playback_t *playback);
/* Fills `samples` with all inputs. */
bool anc_start_recording(anc_t *anc);
/* Puts one period of the drive at this gain in `samples`, without playing it. */
bool anc_render_drive(anc_t *anc, uint32_t gain);

bool anc_is_busy(const anc_t *anc);

#endif
