/* A user's firmware on the host: the serial protocol on two byte buffers, with two slots in RAM. */
#include "anc_remote.h"

static struct {
    const uint8_t *received, *received_end;
    uint8_t *sent;
    unsigned write_count;
} line;
static anc_remote_t remote;
static anc_ram_slot_t slots[2];
static const anc_store_t store = {.slots = {slots[0], slots[1]}};

static int read_byte(void *context)
{
    (void)context;
    return line.received == line.received_end ? -1 : *line.received++;
}

/* The transmitter is busy at every third call. */
static bool write_byte(void *context, uint8_t byte)
{
    (void)context;
    if (++line.write_count % 3 == 0) return false;
    *line.sent++ = byte;
    return true;
}

void harness_init(bool has_store, bool has_name)
{
    const anc_line_t callbacks = {read_byte, write_byte, NULL};
    anc_remote_init(&remote, &callbacks);
    if (has_store) remote.store = &store;
    if (has_name) remote.board_name = "stm32f4-discovery";
}

/* Returns the count of bytes that were written to `sent`. */
int harness_exchange(anc_t *anc, const uint8_t *received, int received_count, uint8_t *sent)
{
    line.received = received;
    line.received_end = received + received_count;
    line.sent = sent;
    do {
        anc_remote_poll(&remote, anc);
    } while (line.received != line.received_end || remote.link.trailing_zeros);
    return (int)(line.sent - sent);
}

int harness_take_key(uint32_t time_ms)
{
    return anc_link_take_key(&remote.link, time_ms);
}
