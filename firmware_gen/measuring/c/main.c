/* The measuring image's application. */
#include "anc_remote.h"
#include "port.h"
#include "port_line.h"

void app_init(void);
void app_poll(void);

static anc_t anc;
static anc_remote_t remote;

void app_sample(const int16_t *inputs, int16_t *outputs)
{
    anc_process(&anc, inputs, inputs + 1, outputs);
}

__attribute__((noinline)) void app_init(void)
{
    anc_init(&anc);
    anc_remote_init(&remote, &port_line);
}

__attribute__((noinline)) void app_poll(void)
{
    remote.late_sample_count = port_get_late_sample_count();
    anc_remote_poll(&remote, &anc);
}

int main(void)
{
    port_init();
    app_init();
    port_start_audio();
    for (;;) app_poll();
}
