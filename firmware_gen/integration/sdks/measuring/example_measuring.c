#include "example.h"

static anc_remote_t remote;

void example_init(const anc_line_t *line)
{
    anc_init(&app_memory.anc);
    anc_remote_init(&remote, line);
}

void example_process_audio(const int16_t *reference, const int16_t *error, int16_t *drive, size_t sample_count)
{
    anc_process_block(&app_memory.anc, reference, error, drive, sample_count);
}

bool example_poll(void)
{
    anc_remote_poll(&remote, &app_memory.anc);
    return false;
}
