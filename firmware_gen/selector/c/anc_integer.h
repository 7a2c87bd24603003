/* 64-bit division and square root, bit by bit, so that no run-time library is needed. */
#ifndef ANC_INTEGER_H
#define ANC_INTEGER_H

#include <stdint.h>

/* Rounds down. divisor is not 0. */
static inline uint64_t anc_integer_divide(uint64_t dividend, uint32_t divisor)
{
    uint64_t remainder = 0;
    for (int bit = 0; bit < 64; bit++) {
        remainder = remainder << 1 | dividend >> 63;
        dividend <<= 1;
        if (remainder >= divisor) {
            remainder -= divisor;
            dividend |= 1;
        }
    }
    return dividend;
}

/* Rounds down. */
static inline uint32_t anc_integer_compute_square_root(uint64_t value)
{
    uint32_t root = 0;
    for (uint32_t bit = 1ul << 31; bit != 0; bit >>= 1) {
        if ((uint64_t)(root | bit) * (root | bit) <= value) root |= bit;
    }
    return root;
}

#endif
