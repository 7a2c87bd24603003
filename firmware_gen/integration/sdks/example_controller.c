#include "example.h"

#include <stdio.h>
#include <stdlib.h>

#include "edge_anc_dsp.h"

typedef enum { RIG_SILENT, RIG_PROBING, RIG_CANCELLING } rig_mode_t;
enum { NO_COMMAND, NEXT_PATH }; /* any other command is a key */

/* The main loop requests a mode and the interrupt confirms it.
 * The loop may reset app_memory only while both are RIG_SILENT. */
static volatile rig_mode_t requested_mode, confirmed_mode;
static volatile bool has_error_mics;
static volatile uint32_t elapsed_samples;
static int pending_command, path_index;
static char line[160];
static const char *unsent = "";
static anc_line_t console;
static anc_remote_t remote;

void example_init(const anc_line_t *serial_line)
{
    console = *serial_line;
    anc_remote_init(&remote, serial_line);
    remote.board_name = selftest_board_name;
}

void example_process_audio(const int16_t *reference, const int16_t *error, int16_t *drive, size_t sample_count)
{
    const rig_mode_t mode = requested_mode;

    ea_barrier();
    confirmed_mode = mode;
    elapsed_samples = elapsed_samples + (uint32_t)sample_count;
    if (mode == RIG_CANCELLING) {
        anc_process_block(&app_memory.anc, reference, has_error_mics ? error : NULL, drive, sample_count);
        return;
    }
    for (size_t i = 0; i < sample_count * ANC_SPEAKERS; i++) drive[i] = 0;
    for (size_t n = 0; mode == RIG_PROBING && n < sample_count; n++) {
        probe_process_sample(&app_memory.probe, error + n * ANC_ERROR_MICS, drive + n * ANC_SPEAKERS);
    }
}

static void set_mode(rig_mode_t mode)
{
    ea_barrier();
    requested_mode = mode;
}

static const char *format_status(void)
{
    const rig_mode_t mode = requested_mode;

    if (mode != RIG_CANCELLING) return mode == RIG_PROBING ? "probing\r\n" : "muted; r checks the rig\r\n";
    const anc_status_t status = anc_status(&app_memory.anc);
    char channel[12] = "";
    if (app_has_fault_channel(status)) {
        snprintf(channel, sizeof channel, "%d", anc_get_fault_channel(&app_memory.anc) + 1);
    }
    snprintf(line, sizeof line, "%s%s: filter %d, missed jobs %lu\r\n", app_describe_status(status), channel,
             anc_active_filter(&app_memory.anc), (unsigned long)anc_missed_deadlines(&app_memory.anc));
    return line;
}

static const char *evaluate_path(void)
{
    const probe_result_t result = probe_compute_result(&app_memory.probe);
    const probe_path_t *path = &probe_plan.paths[path_index++];
    const char *fault = probe_diagnose(&app_memory.probe, &result);
    const int tenths = abs((int)result.delay_tenths);

    snprintf(line, sizeof line, "probe: loudspeaker %d to microphone %d: gain %c%lu%%, delay %c%d.%d samples: %s%s\r\n",
             path->speaker + 1, path->microphone + 1, result.inverted ? '-' : '+', (unsigned long)result.gain_percent,
             result.delay_tenths < 0 ? '-' : '+', tenths / 10, tenths % 10, fault ? "FAIL, " : "ok",
             fault ? fault : "");
    pending_command = fault ? 'm' : NEXT_PATH;
    return line;
}

static const char *run_command(int command)
{
    if (command == 'm') return format_status();
    if (command != NEXT_PATH) {
        has_error_mics = command == 'r';
        path_index = 0;
    }
    if (has_error_mics && path_index < probe_plan.path_count) {
        probe_start(&app_memory.probe, &probe_plan, path_index);
        set_mode(RIG_PROBING);
    } else {
        anc_init(&app_memory.anc);
        set_mode(RIG_CANCELLING);
    }
    return format_status();
}

/* Returns a line to print before the next call, which is mostly empty. */
static const char *advance_rig_check(void)
{
    if (confirmed_mode != requested_mode) return "";
    if (pending_command == NO_COMMAND) {
        if (confirmed_mode != RIG_PROBING || !probe_is_complete(&app_memory.probe)) return "";
        ea_barrier();
        return evaluate_path();
    }
    if (confirmed_mode != RIG_SILENT) {
        set_mode(RIG_SILENT);
        return "";
    }
    ea_barrier();
    const int command = pending_command;
    pending_command = NO_COMMAND;
    return run_command(command);
}

/* It never blocks on the console, so that no background job is late. */
bool example_poll(void)
{
    anc_t *anc = requested_mode == RIG_CANCELLING ? &app_memory.anc : NULL;

    if (anc) anc_background(anc);
    anc_remote_poll(&remote, anc);
    const int key = anc_link_take_key(&remote.link, elapsed_samples / (ANC_SAMPLE_RATE_HZ / 1000));
    if (key == 'r' || key == 'n' || key == 'm') pending_command = key;
    if (key == 'm') set_mode(RIG_SILENT); /* also while the host is not reading */
    if (!*unsent) unsent = key == 's' ? format_status() : advance_rig_check();
    while (*unsent && console.write(console.context, (uint8_t)*unsent)) unsent++;
    return requested_mode == RIG_CANCELLING;
}
