/* A controller's commands.
 *
 *   'C'  describe   replies with the words of describe_firmware
 *   'T'  telemetry  replies with anc_telemetry_t, and then late_sample_count:4
 *   'H'  hold       holds the plant estimate constant, and replies with anc_readout_t
 *   'E'  estimate   replies with `count` words of it; `value` is first_bin:2 path:1 quantity:1, the data time_scale:4
 *   'U'  release    ends the hold
 *   'B'  begin      opens an update and erases its slot; the data is the block's header
 *   'W'  write      stores the data at the offset `value`, if that is next; replies with the bytes stored so far:4
 *   'A'  activate   verifies the block, and makes it the controller's
 */
#include "anc_remote.h"

#include "anc_crc.h"
#include "edge_anc_dsp.h"
#if ANC_ADAPTS
#include "anc_readout.h"
#endif

#define PROTOCOL_VERSION 1u
#define HEADER_BYTES 16u /* of a parameter block: crc, version, layout, size_bytes */
#define BLOCK_BYTES ((uint32_t)sizeof(anc_parameters_t))
#define MAX_NAME_BYTES 64u

/* The payload's words, in the request's buffer. The board's name follows them. */
static uint32_t describe_firmware(const anc_remote_t *remote, uint32_t *words)
{
    static const uint32_t constants[] = {
        PROTOCOL_VERSION, ANC_SAMPLE_RATE_HZ, ANC_REFERENCES, ANC_SPEAKERS, ANC_ERROR_MICS, ANC_FIR_TAPS,
#if ANC_ADAPTS
        ANC_BINS,
#else
        0,
#endif
        ANC_PARAMETERS_VERSION, ANC_PARAMETERS_LAYOUT, BLOCK_BYTES};
    uint32_t word_count = 0, name_bytes = 0;

    for (; word_count < sizeof constants / sizeof constants[0]; word_count++) words[word_count] = constants[word_count];
    words[word_count++] = remote->store ? remote->store->prefix_bytes : 0;
    words[word_count++] = ANC_CANCELS_FEEDBACK | ANC_PROBES << 1 | ANC_SELECTS << 2 | ANC_CORRECTS << 3 |
                          (ANC_INVERSE_POINTS > 0) << 4 | (remote->store ? 1u << 5 : 0);
    for (; remote->board_name && remote->board_name[name_bytes] && name_bytes < MAX_NAME_BYTES; name_bytes++) {
        ((char *)&words[word_count])[name_bytes] = remote->board_name[name_bytes];
    }
    return 4 * word_count + name_bytes;
}

static uint32_t read_telemetry(const anc_remote_t *remote, const anc_t *anc, uint32_t *words)
{
    typedef char fits_t[sizeof(anc_telemetry_t) < ANC_LINK_MAX_DATA_BYTES ? 1 : -1];
    anc_telemetry_t telemetry;

    (void)sizeof(fits_t);
    anc_get_telemetry(anc, &telemetry);
    for (uint32_t i = 0; i < sizeof telemetry / 4; i++) words[i] = (uint32_t)ea_load((const char *)&telemetry + 4 * i);
    words[sizeof telemetry / 4] = remote->late_sample_count;
    return (uint32_t)sizeof telemetry + 4;
}

#if ANC_ADAPTS
static anc_link_result_t hold_estimate(anc_t *anc, uint32_t *words)
{
    anc_readout_t readout;

    if (!anc_readout_begin(anc, &readout)) return ANC_LINK_BUSY;
    words[0] = (uint32_t)readout.time_scale;
    words[1] = (uint32_t)readout.dc_block_step;
    words[2] = (uint32_t)readout.is_probing;
    return ANC_LINK_OK;
}

static anc_link_result_t read_estimate(anc_t *anc, anc_link_request_t *request)
{
    const int first_bin = (int)(request->value & 0xFFFFu), path = (int)(request->value >> 16 & 0xFFu);
    const uint32_t quantity = request->value >> 24;

    if (request->count > ANC_LINK_MAX_DATA_BYTES / 4 || first_bin + request->count > ANC_BINS || path >= ANC_PATHS ||
        quantity >= ANC_READOUT_QUANTITIES) return ANC_LINK_INVALID;
    return anc_readout_get_bins(anc, (int32_t)request->data[0], path, (anc_readout_quantity_t)quantity, first_bin,
                                request->count, request->data) ? ANC_LINK_OK : ANC_LINK_EXPIRED;
}
#endif

static int get_spare_index(const anc_remote_t *remote)
{
    return remote->active_slot == 0;
}

static const uint8_t *get_spare_slot(const anc_remote_t *remote)
{
    return (const uint8_t *)remote->store->slots[get_spare_index(remote)];
}

static uint32_t get_slot_bytes(const anc_store_t *store)
{
    return store->prefix_bytes + (BLOCK_BYTES + 7) / 8 * 8;
}

static bool is_header_valid(const void *header)
{
    const char *bytes = (const char *)header;
    return ea_load(bytes + 4) == ANC_PARAMETERS_VERSION && (uint32_t)ea_load(bytes + 8) == ANC_PARAMETERS_LAYOUT &&
           (uint32_t)ea_load(bytes + 12) == BLOCK_BYTES;
}

static anc_link_result_t begin_update(anc_remote_t *remote, const anc_t *anc)
{
    const anc_store_t *store = remote->store;

    if (remote->link.data_bytes != HEADER_BYTES || !is_header_valid(remote->link.request.data)) return ANC_LINK_INVALID;
    if (remote->update_state == ANC_UPDATE_OPEN && remote->received_bytes == 0) return ANC_LINK_OK; /* still erased */
    remote->update_state = ANC_UPDATE_CLOSED;
    if (anc && anc_uses_parameters(anc, get_spare_slot(remote) + store->prefix_bytes)) return ANC_LINK_BUSY;
    const anc_link_result_t result = store->erase ? store->erase(store->context, get_spare_index(remote)) : ANC_LINK_OK;
    if (result == ANC_LINK_OK) remote->update_state = ANC_UPDATE_OPEN;
    remote->received_bytes = remote->crc = 0;
    return result;
}

static anc_link_result_t write_update(anc_remote_t *remote)
{
    const anc_store_t *store = remote->store;
    const uint32_t *words = remote->link.request.data;
    const uint32_t offset = remote->received_bytes, size_bytes = remote->link.data_bytes;
    const uint8_t *target = get_spare_slot(remote) + offset;

    if (remote->update_state != ANC_UPDATE_OPEN) return ANC_LINK_EXPIRED;
    if (remote->link.request.value != offset) return ANC_LINK_OK; /* a repeat, whose first reply was lost */
    if (size_bytes % 8 || size_bytes > get_slot_bytes(store) - offset) return ANC_LINK_INVALID;
    if (store->program) {
        const anc_link_result_t result = store->program(store->context, target, words, size_bytes);
        if (result == ANC_LINK_STORE_FAILED) remote->update_state = ANC_UPDATE_CLOSED;
        if (result != ANC_LINK_OK) return result;
    }
    /* The block's CRC is taken from the slot, a part at a time, so that no request delays a background job. */
    for (uint32_t i = 0; i < size_bytes; i += 4) {
        if (!store->program) ea_store((void *)(uintptr_t)(target + i), (int32_t)words[i / 4]);
        if ((uint32_t)ea_load(target + i) != words[i / 4]) {
            remote->update_state = ANC_UPDATE_CLOSED;
            return ANC_LINK_STORE_FAILED;
        }
        if (offset + i > store->prefix_bytes && offset + i < store->prefix_bytes + BLOCK_BYTES) {
            remote->crc = anc_update_crc32(remote->crc, target + i, 4);
        }
    }
    remote->received_bytes += size_bytes;
    return ANC_LINK_OK;
}

static anc_link_result_t activate_update(anc_remote_t *remote, anc_t *anc)
{
    const anc_store_t *store = remote->store;
    const uint8_t *block = get_spare_slot(remote) + store->prefix_bytes;
    anc_link_result_t result;

    if (remote->update_state == ANC_UPDATE_COMMITTED) return remote->commit_result;
    if (remote->update_state != ANC_UPDATE_OPEN) return ANC_LINK_EXPIRED;
    if (remote->received_bytes != get_slot_bytes(store) || !is_header_valid(block) ||
        (uint32_t)ea_load(block) != remote->crc) return ANC_LINK_INVALID;
    if (store->activate) {
        result = store->activate(store->context, get_spare_index(remote));
    } else {
        if (!anc) return ANC_LINK_STOPPED;
        result = anc_load_parameters(anc, block, BLOCK_BYTES) ? ANC_LINK_OK : ANC_LINK_INVALID;
    }
    if (result == ANC_LINK_OK || result == ANC_LINK_STORE_FAILED) {
        remote->active_slot = get_spare_index(remote);
        remote->update_state = ANC_UPDATE_COMMITTED;
        remote->commit_result = result;
    }
    return result;
}

/* The reply's payload is the first *payload_bytes of the request's data. */
static anc_link_result_t run_command(anc_remote_t *remote, anc_t *anc, uint32_t *payload_bytes)
{
    anc_link_request_t *request = &remote->link.request;
    anc_link_result_t result;

    switch (request->command) {
    case 'C':
        *payload_bytes = describe_firmware(remote, request->data);
        return ANC_LINK_OK;
    case 'T':
        if (!anc) return ANC_LINK_STOPPED;
        *payload_bytes = read_telemetry(remote, anc, request->data);
        return ANC_LINK_OK;
#if ANC_ADAPTS
    case 'H':
        *payload_bytes = sizeof(anc_readout_t);
        return anc ? hold_estimate(anc, request->data) : ANC_LINK_STOPPED;
    case 'U':
        if (anc) anc_readout_end(anc);
        return ANC_LINK_OK;
    case 'E':
        *payload_bytes = 4u * request->count;
        return anc ? read_estimate(anc, request) : ANC_LINK_STOPPED;
#endif
    case 'B': return remote->store ? begin_update(remote, anc) : ANC_LINK_UNSUPPORTED;
    case 'A': return remote->store ? activate_update(remote, anc) : ANC_LINK_UNSUPPORTED;
    case 'W':
        result = remote->store ? write_update(remote) : ANC_LINK_UNSUPPORTED;
        request->data[0] = remote->received_bytes;
        *payload_bytes = 4;
        return result;
    default: return ANC_LINK_UNSUPPORTED;
    }
}

void anc_remote_poll(anc_remote_t *remote, anc_t *anc)
{
    uint32_t payload_bytes = 0;

    if (!anc_link_poll(&remote->link)) return;
    const anc_link_result_t result = run_command(remote, anc, &payload_bytes);
    anc_link_reply(&remote->link, result, remote->link.request.data, result == ANC_LINK_OK ? payload_bytes : 0);
}
