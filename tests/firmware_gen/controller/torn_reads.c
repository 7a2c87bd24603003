/* Reads telemetry from a second thread and from a signal handler while the controller runs, and prints the number of
 * reads of each kind, and of those that differ from what the audio context itself read at the same update_count. */
#define _DEFAULT_SOURCE
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/time.h>

#include "anc.h"

#define UPDATE_COUNT 3000

static anc_t anc;
static anc_telemetry_t expected[UPDATE_COUNT + 2];
static volatile int is_finished;

typedef struct {
    anc_telemetry_t first[UPDATE_COUNT + 2];
    long read_count, torn_count;
} reader_t;

static reader_t readers[2];

static void read_once(reader_t *reader)
{
    anc_telemetry_t telemetry;
    anc_get_telemetry(&anc, &telemetry);
    anc_telemetry_t *first = &reader->first[telemetry.update_count];
    if (!first->update_count) *first = telemetry;
    reader->torn_count += memcmp(first, &telemetry, sizeof telemetry) != 0;
    reader->read_count++;
}

static void handle_timer(int signal_number) { (void)signal_number, read_once(&readers[1]); }

static void *read_repeatedly(void *unused)
{
    while (!is_finished) read_once(&readers[0]);
    return unused;
}

int main(void)
{
    const struct itimerval timer = {{0, 50}, {0, 50}}, no_timer = {{0, 0}, {0, 0}};
    pthread_t thread;
    uint32_t seed = 1;
    anc_init(&anc);
    sigset_t timer_signal;
    sigemptyset(&timer_signal);
    sigaddset(&timer_signal, SIGALRM);
    pthread_sigmask(SIG_BLOCK, &timer_signal, NULL); /* which the thread inherits */
    pthread_create(&thread, NULL, read_repeatedly, NULL);
    pthread_sigmask(SIG_UNBLOCK, &timer_signal, NULL);
    signal(SIGALRM, handle_timer);
    setitimer(ITIMER_REAL, &timer, NULL);
    for (uint32_t update = 1; update <= UPDATE_COUNT; update++) {
        for (int n = 0; n < ANC_SAMPLE_RATE_HZ / 4 + (update == 1); n++) {
            seed = seed * 1664525u + 1013904223u;
            const int16_t sample = (int16_t)((int32_t)seed >> (16 + update % 7));
            int16_t drive;
            anc_process(&anc, &sample, &sample, &drive);
        }
        anc_get_telemetry(&anc, &expected[update]);
    }
    setitimer(ITIMER_REAL, &no_timer, NULL);
    is_finished = 1;
    pthread_join(thread, NULL);
    long torn_count = readers[0].torn_count + readers[1].torn_count;
    for (int update = 1; update <= UPDATE_COUNT; update++) {
        for (int r = 0; r < 2; r++) {
            const anc_telemetry_t *first = &readers[r].first[update];
            torn_count += first->update_count && memcmp(first, &expected[update], sizeof *first) != 0;
        }
    }
    printf("%ld %ld %ld\n", readers[0].read_count, readers[1].read_count, torn_count);
    return 0;
}
