/* Plays a periodic signal through one loudspeaker, and compares one microphone's response with the design. */
#ifndef PROBE_H
#define PROBE_H

#include <stdbool.h>
#include <stdint.h>

#include "selftest_data.h"

typedef struct {
    int32_t response_sum[PROBE_PERIOD]; /* summed over the periods */
    const probe_plan_t *plan;
    const probe_path_t *path;
    volatile uint32_t sample_index;
} probe_t;

typedef struct {
    uint32_t gain_percent; /* of the design's */
    int32_t delay_tenths;  /* of a sample, beyond the design's */
    bool inverted;
} probe_result_t;

void probe_start(probe_t *probe, const probe_plan_t *plan, int path_index);

/* From the interrupt. Writes the drive of the path's loudspeaker only, and only until the probe completes. */
void probe_process_sample(probe_t *probe, const int16_t *errors, int16_t *drives);

bool probe_is_complete(const probe_t *probe);
probe_result_t probe_compute_result(const probe_t *probe);

/* The fault and its remedy, or NULL if the path is as designed. */
const char *probe_diagnose(const probe_t *probe, const probe_result_t *result);

#endif
