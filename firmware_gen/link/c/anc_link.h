/* The transport of edge-anc's serial protocol: framing, CRC and resynchronisation over any byte stream.
 *
 * The host sends one request and waits for its reply. It repeats a request if either is lost or corrupt, so every
 * command is idempotent. Numbers are little-endian, and crc is zlib's CRC-32 of the bytes before it.
 *
 *   request  command:1         tag:1  count:2   value:4  data     crc:4
 *   reply    command + 0x80:1  tag:1  result:1           payload  crc:4
 *
 * On the line, a frame's bits are sent seven to a byte, least significant first, with bit 7 set. One zero byte precedes
 * it, and two follow it. So a frame holds no text, and can share the line with a console in both directions.
 * A corrupt request is answered at once, with command 0 and ANC_LINK_CORRUPT.
 *
 * No call blocks. Make all calls from one context. anc_remote.h has the commands.
 */
#ifndef ANC_LINK_H
#define ANC_LINK_H

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define ANC_LINK_MAX_DATA_BYTES 192u

typedef struct {
    int (*read)(void *context);                 /* returns a received byte, or -1 if there is none */
    bool (*write)(void *context, uint8_t byte); /* returns false if the transmitter is busy */
    void *context;
} anc_line_t;

typedef enum {
    ANC_LINK_OK,
    ANC_LINK_CORRUPT,
    ANC_LINK_UNSUPPORTED,  /* this firmware does not have the command */
    ANC_LINK_INVALID,      /* an argument or the data is out of range */
    ANC_LINK_BUSY,         /* nothing was done; the request can be repeated */
    ANC_LINK_STOPPED,      /* the controller is not running */
    ANC_LINK_EXPIRED,      /* the transfer that the request belongs to is not open */
    ANC_LINK_STORE_FAILED  /* the memory could not be erased or programmed */
} anc_link_result_t;

typedef struct {
    uint8_t command, tag;
    uint16_t count;
    uint32_t value;
    /* The data and the CRC. A handler may build the reply's payload here. */
    uint32_t data[ANC_LINK_MAX_DATA_BYTES / 4 + 1];
} anc_link_request_t;

/* Only `request` and `data_bytes` are part of the interface. */
typedef struct {
    anc_link_request_t request;
    uint32_t data_bytes;
    anc_line_t line;
    uint32_t bits, bit_count; /* between bytes of the frame and bytes of the line */
    uint32_t byte_count;      /* of the frame, received or sent */
    uint8_t header[3];
    const uint8_t *payload;
    uint32_t payload_bytes, crc;
    uint8_t leading_zeros, trailing_zeros; /* left to send */
    bool has_activity, ignores_keys;
    uint32_t keys, activity_ms; /* up to two, the oldest in the low byte */
} anc_link_t;

void anc_link_init(anc_link_t *link, const anc_line_t *line);

/* Sends what the line takes of the pending reply, and then receives. Returns true if link->request is a new, valid
 * request. Call anc_link_reply before the next poll. */
bool anc_link_poll(anc_link_t *link);

/* `payload` must stay unchanged until the next request. */
void anc_link_reply(anc_link_t *link, anc_link_result_t result, const void *payload, uint32_t payload_bytes);

/* For a console on the same line: returns a printable character that was received, or -1. Call it directly after each
 * poll, with any millisecond clock. A corrupt byte of a frame can have any value, so a character counts only if no
 * frame came in the 200 ms before it, or in the 5 ms after it. More than two different characters without such a gap
 * are text, and are discarded like a frame's. */
int anc_link_take_key(anc_link_t *link, uint32_t time_ms);

#ifdef __cplusplus
}
#endif

#endif
