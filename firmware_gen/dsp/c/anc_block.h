/* The header of a parameter block, which is the content of parameters.bin. All values are little-endian. */
#ifndef ANC_BLOCK_H
#define ANC_BLOCK_H

#include <stdbool.h>

#include "anc_crc.h"
#include "anc_layout.h"

typedef struct {
    uint32_t crc; /* of every byte after it */
    uint32_t version;
    uint32_t layout; /* a hash of the settings that are compiled into the firmware */
    uint32_t size_bytes;
} anc_block_header_t;

/* Whether `block` is aligned and intact, and has the version, layout and size of anc_layout.h. */
static inline bool anc_block_is_valid(const void *block, size_t size_bytes)
{
    if (!block || (uintptr_t)block % sizeof(uint32_t) || size_bytes != ANC_PARAMETERS_BYTES) return false;
    const anc_block_header_t *header = (const anc_block_header_t *)block;
    const size_t crc_bytes = sizeof header->crc;
    return header->version == ANC_PARAMETERS_VERSION && header->layout == ANC_PARAMETERS_LAYOUT &&
           header->size_bytes == size_bytes &&
           header->crc == anc_update_crc32(0, (const char *)block + crc_bytes, size_bytes - crc_bytes);
}

#endif
