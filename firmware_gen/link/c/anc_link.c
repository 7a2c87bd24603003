#include "anc_link.h"

#include "anc_crc.h"
#include "edge_anc_dsp.h"

#define FRAME_BIT 0x80u
#define REQUEST_HEADER_BYTES 8u
#define CRC_BYTES 4u
#define CRC_RESIDUE 0x2144DF1Cu /* of any bytes followed by their CRC */
#define QUIET_BEFORE_KEY_MS 200u
#define QUIET_AFTER_KEY_MS 5u

void anc_link_init(anc_link_t *link, const anc_line_t *line)
{
    ea_clear(link, sizeof *link);
    link->line = *line;
}

static void restart_frame(anc_link_t *link)
{
    link->bits = link->bit_count = link->byte_count = link->crc = 0;
}

void anc_link_reply(anc_link_t *link, anc_link_result_t result, const void *payload, uint32_t payload_bytes)
{
    link->header[0] = (uint8_t)(link->request.command | FRAME_BIT);
    link->header[1] = link->request.tag;
    link->header[2] = (uint8_t)result;
    link->payload = (const uint8_t *)payload;
    link->payload_bytes = payload_bytes;
    link->leading_zeros = 1;
    link->trailing_zeros = 2;
    restart_frame(link);
}

/* Appends the reply's next byte to link->bits, unless all have been taken. */
static void load_reply_byte(anc_link_t *link)
{
    const uint32_t header_bytes = sizeof link->header, index = link->byte_count;
    const uint32_t crc_index = header_bytes + link->payload_bytes;
    uint8_t byte;

    if (index == crc_index + CRC_BYTES) return;
    if (index < crc_index) {
        byte = index < header_bytes ? link->header[index] : link->payload[index - header_bytes];
        link->crc = anc_update_crc32(link->crc, &byte, 1);
    } else {
        byte = (uint8_t)(link->crc >> 8 * (index - crc_index));
    }
    link->bits |= (uint32_t)byte << link->bit_count;
    link->bit_count += 8;
    link->byte_count++;
}

/* Returns false if the transmitter is busy. */
static bool send_byte(anc_link_t *link)
{
    if (link->bit_count < 7) load_reply_byte(link);
    const bool is_zero = link->leading_zeros || link->bit_count == 0;
    if (!link->line.write(link->line.context, (uint8_t)(is_zero ? 0 : link->bits | FRAME_BIT))) return false;
    if (link->leading_zeros) {
        link->leading_zeros--;
    } else if (!is_zero) {
        link->bits >>= 7;
        link->bit_count = link->bit_count > 7 ? link->bit_count - 7 : 0;
    } else if (--link->trailing_zeros == 0) {
        restart_frame(link);
    }
    return true;
}

/* Also ignores those of the next QUIET_BEFORE_KEY_MS. */
static void discard_keys(anc_link_t *link)
{
    link->has_activity = link->ignores_keys = true;
    link->keys = 0;
}

static void receive_frame_bits(anc_link_t *link, uint32_t bits)
{
    discard_keys(link);
    link->bits |= bits << link->bit_count;
    link->bit_count += 7;
    if (link->bit_count < 8) return;
    const uint8_t byte = (uint8_t)link->bits;
    link->bits >>= 8;
    link->bit_count -= 8;
    link->crc = anc_update_crc32(link->crc, &byte, 1);
    if (link->byte_count < sizeof link->request) ((uint8_t *)&link->request)[link->byte_count] = byte;
    if (link->byte_count <= sizeof link->request) link->byte_count++;
}

/* A repeat of the newest key counts once. A third key makes the burst text, such as a host's echo of the console. */
static void receive_key(anc_link_t *link, uint32_t key)
{
    const uint32_t second_key = link->keys >> 8;

    if (link->ignores_keys || key <= ' ') return;
    link->has_activity = true;
    if (key == (second_key ? second_key : link->keys)) return;
    if (second_key) discard_keys(link);
    else link->keys |= link->keys ? key << 8 : key;
}

/* Returns true if the frame is a valid request. Otherwise it starts the reply that says so. */
static bool finish_frame(anc_link_t *link)
{
    const uint32_t byte_count = link->byte_count;
    if (link->crc == CRC_RESIDUE && byte_count >= REQUEST_HEADER_BYTES + CRC_BYTES &&
        byte_count <= sizeof link->request) {
        link->data_bytes = byte_count - REQUEST_HEADER_BYTES - CRC_BYTES;
        restart_frame(link);
        return true;
    }
    link->request.command = link->request.tag = 0;
    anc_link_reply(link, ANC_LINK_CORRUPT, 0, 0);
    return false;
}

bool anc_link_poll(anc_link_t *link)
{
    while (link->trailing_zeros) {
        link->has_activity = true;
        if (!send_byte(link)) return false;
    }
    /* Bounded, so that a stream of bytes cannot starve the caller's other work. */
    for (uint32_t i = 0; i < 2 * sizeof link->request; i++) {
        const int received = link->line.read(link->line.context);
        if (received < 0) break;
        if ((uint32_t)received & FRAME_BIT) {
            receive_frame_bits(link, (uint32_t)received & (FRAME_BIT - 1));
        } else if (received) {
            receive_key(link, (uint32_t)received);
        } else if (link->byte_count) {
            link->has_activity = true;
            return finish_frame(link);
        } else {
            restart_frame(link);
        }
    }
    return false;
}

int anc_link_take_key(anc_link_t *link, uint32_t time_ms)
{
    if (link->has_activity) link->activity_ms = time_ms;
    link->has_activity = false;
    const uint32_t quiet_ms = time_ms - link->activity_ms, keys = link->keys;
    if (quiet_ms >= QUIET_BEFORE_KEY_MS) link->ignores_keys = false;
    if (!keys || quiet_ms < QUIET_AFTER_KEY_MS) return -1;
    link->keys = keys >> 8;
    return (int)(keys & 0xFFu);
}
