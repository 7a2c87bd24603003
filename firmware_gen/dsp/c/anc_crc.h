/* CRC-32 with the polynomial and conventions of zlib. */
#ifndef ANC_CRC_H
#define ANC_CRC_H

#include <stddef.h>
#include <stdint.h>

/* Returns the CRC of the bytes that gave `crc`, followed by `data`. That of no bytes is 0. */
static inline uint32_t anc_update_crc32(uint32_t crc, const void *data, size_t size_bytes)
{
    static const uint32_t remainders[16] = {
        0x00000000u, 0x1DB71064u, 0x3B6E20C8u, 0x26D930ACu, 0x76DC4190u, 0x6B6B51F4u, 0x4DB26158u, 0x5005713Cu,
        0xEDB88320u, 0xF00F9344u, 0xD6D6A3E8u, 0xCB61B38Cu, 0x9B64C2B0u, 0x86D3D2D4u, 0xA00AE278u, 0xBDBDF21Cu};
    const unsigned char *bytes = (const unsigned char *)data;
    crc = ~crc;
    for (size_t i = 0; i < size_bytes; i++) {
        crc ^= bytes[i];
        crc = crc >> 4 ^ remainders[crc & 15];
        crc = crc >> 4 ^ remainders[crc & 15];
    }
    return ~crc;
}

#endif
