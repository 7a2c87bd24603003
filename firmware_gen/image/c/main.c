#include <stddef.h>

#include "app.h"
#include "console.h"
#include "edge_anc_dsp.h"
#include "port.h"
#include "port_line.h"
#include "port_sections.h"
#include "store.h"

typedef enum { APP_MUTED, APP_PROBING, APP_CANCELLING } app_mode_t;

app_memory_t app_memory;
/* One structure, so that the interrupt loads one address. */
static volatile struct {
    uint32_t worst_cycles, sample_count;
    app_mode_t mode;
    bool has_error_mics;
} audio = {0, 0, APP_MUTED, true};

/* Apart from app_sample, whose path is then straight. */
EA_FAST_CODE static EA_NOINLINE void mute_or_probe(const int16_t *inputs, int16_t *outputs)
{
    for (unsigned i = 0; i < PORT_OUTPUTS; i++) outputs[i] = 0;
    if (audio.mode == APP_PROBING) probe_process_sample(&app_memory.probe, inputs + 1, outputs);
}

EA_FAST_CODE void app_sample(const int16_t *inputs, int16_t *outputs)
{
    audio.sample_count = audio.sample_count + 1;
    if (EA_UNLIKELY(audio.mode != APP_CANCELLING)) {
        mute_or_probe(inputs, outputs);
        return;
    }
    const uint32_t start = port_get_cycles();
    anc_process(&app_memory.anc, inputs, audio.has_error_mics ? inputs + 1 : NULL, outputs);
    const uint32_t cycles = port_get_cycles() - start;
    if (EA_UNLIKELY(cycles > audio.worst_cycles)) audio.worst_cycles = cycles;
}

/* The interrupt's view of app_memory changes here, so nothing may move across it. */
static void set_mode(app_mode_t next)
{
    ea_barrier();
    audio.mode = next;
    ea_barrier();
}

__attribute__((noinline)) void app_cancel(void)
{
    const void *block = store_get_parameters();

    anc_init(&app_memory.anc);
    if (block == &anc_parameters || anc_load_parameters(&app_memory.anc, block, sizeof anc_parameters)) {
        set_mode(APP_CANCELLING);
    }
}

void app_mute(void)
{
    set_mode(APP_MUTED);
}

anc_t *app_get_controller(void)
{
    return audio.mode == APP_CANCELLING ? &app_memory.anc : NULL;
}

bool app_is_probing(void)
{
    return audio.mode == APP_PROBING;
}

uint32_t app_get_sample_count(void)
{
    return audio.sample_count;
}

/* Serves the console and the serial protocol. Returns the key that was pressed, or -1. */
static int poll_line(anc_remote_t *remote)
{
    console_poll();
    store_poll();
    remote->late_sample_count = port_get_late_sample_count();
    anc_remote_poll(remote, app_get_controller());
    return anc_link_take_key(&remote->link, audio.sample_count / (PORT_SAMPLE_RATE_HZ / 1000));
}

__attribute__((noinline)) int app_replay(uint32_t segment_count)
{
    static uint32_t checksums[REPLAY_SEGMENTS];

    replay_run(&app_memory.anc, segment_count, REPLAY_SEGMENT_SAMPLES, checksums);
    for (unsigned i = 0; i < segment_count; i++) {
        if (checksums[i] != replay_checksums[i]) return (int)i;
    }
    return -1;
}

static uint32_t measure_replay_cycles(void)
{
    const uint32_t start = port_get_cycles();
    (void)app_replay(REPLAY_TIMED_SEGMENTS);
    return port_get_cycles() - start;
}

static bool verify_replay(void)
{
    const uint32_t cycles = measure_replay_cycles();
    const int mismatch_index = app_replay(REPLAY_SEGMENTS);

    if (mismatch_index >= 0) {
        console_print_text("replay: FAIL, differs from the host in the samples from ");
        console_print_uint((uint32_t)mismatch_index * REPLAY_SEGMENT_SAMPLES);
        console_print_text("\n");
        return false;
    }
    console_print_text("replay: ok, ");
    console_print_uint(REPLAY_SEGMENTS * REPLAY_SEGMENT_SAMPLES);
    console_print_text(" samples; cycles for the first ");
    console_print_uint(REPLAY_TIMED_SEGMENTS * REPLAY_SEGMENT_SAMPLES);
    console_print_text(": measured ");
    console_print_uint(cycles);
    console_print_text(", hw_sim ");
    console_print_uint(selftest_modelled.replay_cycles);
    console_print_text("\n");
    return true;
}

static bool verify_path(anc_remote_t *remote, const probe_plan_t *plan, int index)
{
    const probe_path_t *path = &plan->paths[index];
    probe_result_t result;
    const char *fault;

    probe_start(&app_memory.probe, plan, index);
    set_mode(APP_PROBING);
    while (!probe_is_complete(&app_memory.probe)) {
        if (poll_line(remote) == 'm') {
            set_mode(APP_MUTED);
            return false;
        }
    }
    set_mode(APP_MUTED);
    result = probe_compute_result(&app_memory.probe);
    fault = probe_diagnose(&app_memory.probe, &result);

    console_print_text("probe: loudspeaker ");
    console_print_uint(path->speaker + 1u);
    console_print_text(" to microphone ");
    console_print_uint(path->microphone + 1u);
    console_print_text(result.inverted ? ": gain -" : ": gain +");
    console_print_uint(result.gain_percent);
    console_print_text("%, delay ");
    console_print_tenths(result.delay_tenths);
    console_print_text(fault ? " samples: FAIL, " : " samples: ok");
    console_print_text(fault ? fault : "");
    console_print_text("\n");
    return fault == NULL;
}

static bool verify_rig(anc_remote_t *remote)
{
    const probe_plan_t *plan = store_get_probe_plan();

    for (int i = 0; i < plan->path_count; i++) {
        if (!verify_path(remote, plan, i)) return false;
    }
    return true;
}

static void print_status(void)
{
    if (audio.mode != APP_CANCELLING) {
        console_print_text("muted; r tests the rig and starts again\n");
        return;
    }
    const anc_status_t status = anc_status(&app_memory.anc);
    console_print_text(app_describe_status(status));
    if (app_has_fault_channel(status)) console_print_uint((uint32_t)anc_get_fault_channel(&app_memory.anc) + 1);
    console_print_text(": filter ");
    console_print_uint((uint32_t)anc_active_filter(&app_memory.anc));
    console_print_text(", late samples ");
    console_print_uint(port_get_late_sample_count());
    console_print_text(", missed jobs ");
    console_print_uint(anc_missed_deadlines(&app_memory.anc));
    console_print_text("; worst cycles: measured ");
    console_print_uint(audio.worst_cycles);
    console_print_text(" in anc_process, hw_sim ");
    console_print_uint(selftest_modelled.interrupt_worst_cycles);
    console_print_text(" in the interrupt\n");
}

/* Returns false if the controller must not start. An image that fails the replay accepts no update. */
static bool verify_image(anc_remote_t *remote)
{
    if (!store_has_built_parameters()) {
        console_print_text("replay: skipped, since its parameters were replaced\n");
    } else if (!verify_replay()) {
        return false;
    }
    if (!store_open(remote)) {
        console_print_text("parameters: FAIL, corrupt: flash the image again\n");
        return false;
    }
    if (store_is_updated()) console_print_text("parameters: from edge-anc update\n");
    return true;
}

int main(void)
{
    /* On the stack, which can be in another memory than the controller's state. */
    uint8_t console_buffer[CONSOLE_BUFFER_BYTES];
    anc_remote_t remote;

    port_init();
    console_init(console_buffer);
    anc_remote_init(&remote, &port_line);
    remote.board_name = selftest_board_name;
    console_print_text("edge-anc; keys: s status, m mute, r restart, n restart with no error microphone\n");
    console_flush();
    const bool is_verified = verify_image(&remote);
    port_start_audio();
    for (int key = 'r';; key = poll_line(&remote)) {
        const bool restarts = key == 'r' || key == 'n';

        if (restarts || key == 'm') set_mode(APP_MUTED);
        if (restarts) audio.has_error_mics = key == 'r';
        if (restarts && is_verified && (!audio.has_error_mics || verify_rig(&remote))) app_cancel();
        if (restarts || key == 'm' || key == 's') print_status();
        if (audio.mode == APP_CANCELLING) anc_background(&app_memory.anc);
    }
}
