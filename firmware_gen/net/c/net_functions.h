/* The shape-independent kernels: the non-linear functions. Those that a model does not use are
 * dropped by the compiler. Private to net.c. Qm is a 32-bit number with m integer bits. */
#ifndef NET_FUNCTIONS_H
#define NET_FUNCTIONS_H

#include <stddef.h>

#include "net_kernels.h"

#if defined(__GNUC__)
#define NET_SHARED NET_CODE static EA_NOINLINE __attribute__((unused))
#else
#define NET_SHARED NET_CODE static inline
#endif

/* For a QUANTIZE to a type that only a model's output has. */
EA_INLINE int32_t net_saturate_uint8(int32_t x) { return ea_clamp(x, 0, UINT8_MAX); }
EA_INLINE int32_t net_saturate_int32(int32_t x) { return x; }

/* Interpolates the table of 65536 sigmoid(i / 24) at a position with `bits` of fraction, keeping those bits. */
EA_INLINE int32_t net_sigmoid(int32_t position, int32_t bits, const uint16_t *table)
{
    const uint16_t *const entry = table + (position >> bits);
    return (entry[0] << bits) + (position & ((1 << bits) - 1)) * (entry[1] - entry[0]);
}

/* Q15 results, for x in units of 1 / (3 * 4096). */
EA_INLINE int32_t net_logistic_int16(int32_t x, const uint16_t *table)
{
    const int32_t magnitude = x < 0 ? -x : x;
    const int32_t y = EA_UNLIKELY(magnitude >= 255 << 9) ? 0x7FFF << 10 : net_sigmoid(magnitude, 9, table);
    const int32_t rounded = (y + (1 << 9)) >> 10;
    return x < 0 ? 32768 - rounded : rounded;
}

/* tanh(x) = 2 sigmoid(2 x) - 1. */
EA_INLINE int32_t net_tanh_int16(int32_t x, const uint16_t *table)
{
    const int32_t magnitude = x < 0 ? -x : x;
    const int32_t y = EA_UNLIKELY(magnitude >= 255 << 8) ? 0xFFFF << 8 : net_sigmoid(magnitude, 8, table);
    const int32_t rounded = ((y + (1 << 7)) >> 8) - 32768;
    return x < 0 ? -rounded : rounded;
}

/* 1 / sqrt(2 x) for x from 1/4 to 1, given x / 2, by five Newton steps from 1. Both are in Q3. */
EA_INLINE int32_t net_rsqrt_normalized(int32_t half_x)
{
    int32_t root = 1 << 28;
    for (int step = 0; step < 5; step++) {
        const int32_t cube = ea_narrow((int64_t)net_multiply_q31(net_multiply_q31(root, root), root) * 64);
        root = ea_narrow((int64_t)(net_multiply_q31(3 << 27, root) - net_multiply_q31(half_x, cube)) * 8);
    }
    return net_multiply_q31(root, 1518500250); /* sqrt(1/2) */
}

/* 2^20 / sqrt(x) for x from 1 to 65535. */
NET_SHARED int32_t net_rsqrt_q20(int32_t x)
{
    if (x == 1) return 1 << 20;
    const int32_t bit_pair_count = (ea_clz((uint32_t)x) - 1) / 2 - 1;
    return net_multiply_q31(1 << (9 + bit_pair_count), net_rsqrt_normalized(x << (2 * bit_pair_count - 2)));
}

/* sqrt(x * multiplier / 2^shift) / 2, rounded and saturated, one bit at a time. A negative x gives 0. */
NET_SHARED int32_t net_sqrt_int16(int32_t x, int32_t multiplier, int32_t shift)
{
    const int64_t square = (int64_t)net_max(x, 0) * multiplier >> shift;
    const uint32_t limited = square > UINT32_MAX ? UINT32_MAX : (uint32_t)square;
    uint32_t root = 0;
    for (uint32_t bit = 1u << 15; bit; bit >>= 1) {
        if ((root | bit) * (root | bit) <= limited) root |= bit;
    }
    return net_min((int32_t)(root + 1) >> 1, INT16_MAX);
}

/* Divides each row by its Euclidean norm, whose square is below 2^29. The output has the scale 1/128. */
NET_SHARED void net_l2_normalization_int8(
    int8_t *out, const int8_t *in, int32_t row_count, int32_t length, int32_t zero_point)
{
    for (; row_count > 0; row_count--, in += length, out += length) {
        int32_t sum = 0, multiplier = INT32_MAX, shift = 0;
        for (int32_t i = 0; i < length; i++) sum += net_square(in[i] - zero_point);
        if (sum > 1) {
            const int32_t bit_pair_count = (ea_clz((uint32_t)sum) - 1) / 2 - 1;
            const int32_t root = net_rsqrt_normalized(net_round_shift(sum << 2 * bit_pair_count >> 1, 1));
            multiplier = root << net_max(bit_pair_count - 11, 0);
            shift = net_max(11 - bit_pair_count, 0);
        }
        for (int32_t i = 0; i < length; i++) {
            out[i] = (int8_t)net_saturate_int8(net_finish_general(in[i] - zero_point, multiplier, shift - 7, 0));
        }
    }
}

/* For each output row and each output column, `rows` and `columns` hold the offsets of two neighbours in the input,
 * and the weight of the second with 10 bits of fraction. */
NET_SHARED void net_resize_bilinear_int8(
    int8_t *out, const int8_t *in, const int32_t *rows, const int32_t *columns, int32_t row_count,
    int32_t column_count, int32_t channel_count)
{
    for (; row_count > 0; row_count--, rows += 3) {
        for (const int32_t *column = columns; column != columns + 3 * column_count; column += 3) {
            const int32_t left = column[0], right = column[1], x_weight = column[2], y_weight = rows[2];
            const int8_t *top = in + rows[0], *bottom = in + rows[1];
            for (int32_t i = 0; i < channel_count; i++, top++, bottom++) {
                const int32_t upper = top[left] * 1024 + (top[right] - top[left]) * x_weight;
                const int32_t lower = bottom[left] * 1024 + (bottom[right] - bottom[left]) * x_weight;
                *out++ = (int8_t)net_round_shift(upper * 1024 + (lower - upper) * y_weight, 20);
            }
        }
    }
}

/* 1 / (1 + x) in Q0 for x in Q0, by three Newton steps in Q2 from 48/17 - 32/17 (1 + x) / 2. */
EA_INLINE int32_t net_reciprocal(int32_t x)
{
    const int32_t half_denominator = (x >> 1) + (1 << 30);
    int32_t estimate = 1515870810 + net_multiply_q31(half_denominator, -1010580540);
    for (int step = 0; step < 3; step++) {
        estimate += 4 * net_multiply_q31(estimate, (1 << 29) - net_multiply_q31(half_denominator, estimate));
    }
    return ea_qadd(estimate, estimate);
}

EA_INLINE int32_t net_find_maximum_int8(const int8_t *in, int32_t count)
{
    int32_t maximum = INT8_MIN;
    for (int32_t i = 0; i < count; i++) maximum = net_max(in[i], maximum);
    return maximum;
}

/* exponentials[d] is in Q0, for an input d below its row's maximum. Their sum is in Q12. */
EA_INLINE int32_t net_sum_exponentials(const int8_t *in, int32_t count, int32_t maximum, const int32_t *exponentials)
{
    int32_t sum = 0;
    for (int32_t i = 0; i < count; i++) sum += net_round_shift(exponentials[maximum - in[i]], 12);
    return sum;
}

/* The output has the scale 2^-bits, for 8 or 16 bits, and its minimum as the zero point. */
EA_INLINE void net_softmax_of_int8(
    void *out, int32_t bits, const int8_t *in, const int32_t *exponentials, int32_t row_count, int32_t class_count)
{
    int8_t *out_int8 = out;
    int16_t *out_int16 = bits == 16 ? out : NULL;
    for (; row_count > 0; row_count--, in += class_count) {
        const int32_t maximum = net_find_maximum_int8(in, class_count);
        const int32_t sum = net_sum_exponentials(in, class_count, maximum, exponentials);
        const int32_t leading_zeros = ea_clz((uint32_t)sum), shift = 43 - bits - leading_zeros;
        const int32_t reciprocal = net_reciprocal(ea_lsl(sum, leading_zeros) & INT32_MAX);
        for (int32_t i = 0; i < class_count; i++) {
            const int32_t probability = net_multiply_q31(reciprocal, exponentials[maximum - in[i]]);
            const int32_t rounded = shift > 31 ? 0 : net_round_shift(probability, shift);
            if (bits == 8) *out_int8++ = (int8_t)net_saturate_int8(rounded - 128);
            else *out_int16++ = (int16_t)net_saturate_int16(rounded - 32768);
        }
    }
}

NET_SHARED void net_softmax_int8(
    int8_t *out, const int8_t *in, const int32_t *exponentials, int32_t row_count, int32_t class_count)
{
    net_softmax_of_int8(out, 8, in, exponentials, row_count, class_count);
}

NET_SHARED void net_softmax_int8_to_int16(
    int16_t *out, const int8_t *in, const int32_t *exponentials, int32_t row_count, int32_t class_count)
{
    net_softmax_of_int8(out, 16, in, exponentials, row_count, class_count);
}

/* ln(x) in Q5 for x >= 1 in Q12. With x = r * 2^exponent and r from 2^(-1/2) to 1, a rational function about
 * 2^(-1/4) gives ln(r) + ln(2) / 4. The exponent, less that quarter, is in Q6 and a multiple of 1/2 before it. */
EA_INLINE int32_t net_log(int32_t x)
{
    const int32_t sqrt_half = 1518500250, centre = 1805811301, ln_2 = 1488522236;
    const int32_t odd_shift = ea_clz((uint32_t)x) - 1;
    const int32_t even_shift = ea_clz((uint32_t)net_multiply_q31(x, sqrt_half)) - 1;
    const int32_t odd_half = net_multiply_q31(x << odd_shift, sqrt_half);
    const int32_t r = net_min(ea_qadd(odd_half, odd_half), ea_narrow((int64_t)x << even_shift));
    const int32_t exponent = net_max(4 * (11 - odd_shift) + 1, 4 * (12 - even_shift) - 1) * (1 << 23);

    const int32_t p = (int32_t)(((int64_t)r + centre + 1) >> 1), q = 2 * (r - centre);
    const int32_t q_squared = net_multiply_q31(q, q);
    const int32_t numerator = net_multiply_q31(q, r) + net_multiply_q31(net_multiply_q31(q, q_squared), 117049297);
    const int32_t denominator_minus_one =
        net_multiply_q31(p, 1057819769 + q + net_multiply_q31(127690142, q_squared)) + net_multiply_q31(638450708, q);
    const int32_t quotient = net_multiply_q31(net_round_shift(numerator, 6), net_reciprocal(denominator_minus_one));
    return 2 * (net_multiply_q31(exponent, ln_2) + quotient);
}

/* arguments[d] is the logarithm of exponentials[d], in Q5. The output has the scale 1/16 and the zero point 127. */
NET_SHARED void net_log_softmax_int8(
    int8_t *out, const int8_t *in, const int32_t *exponentials, const int32_t *arguments, int32_t row_count,
    int32_t class_count)
{
    for (; row_count > 0; row_count--, in += class_count, out += class_count) {
        const int32_t maximum = net_find_maximum_int8(in, class_count);
        const int32_t log_sum = net_log(net_sum_exponentials(in, class_count, maximum, exponentials));
        for (int32_t i = 0; i < class_count; i++) {
            out[i] = (int8_t)net_saturate_int8(net_round_shift(arguments[maximum - in[i]] - log_sum, 22) + 127);
        }
    }
}

/* Interpolates a table of 513 points that spans the int16 range. */
EA_INLINE int32_t net_interpolate(int32_t x, const int16_t *table)
{
    const int32_t saturated = net_saturate_int16(x);
    const int16_t *const entry = table + 256 + (saturated >> 7);
    return entry[0] + (((entry[1] - entry[0]) * (saturated & 127) + 64) >> 7);
}

/* The multiplier and right shift take a distance below the row's maximum to units of 10 / 65535. */
NET_SHARED void net_softmax_int16(
    int16_t *out, const int16_t *in, const int16_t *exponentials, const int16_t *reciprocals, int32_t row_count,
    int32_t class_count, int32_t multiplier, int32_t shift)
{
    for (; row_count > 0; row_count--, in += class_count, out += class_count) {
        int32_t maximum = INT16_MIN, sum = 0;
        for (int32_t i = 0; i < class_count; i++) maximum = in[i] > maximum ? in[i] : maximum;
        for (int32_t i = 0; i < class_count; i++) {
            const int32_t position = net_finish_general(in[i] - maximum, multiplier, shift, 32767);
            out[i] = (int16_t)net_interpolate(position, exponentials);
            sum += out[i];
        }
        const int32_t leading_zeros = ea_clz((uint32_t)sum);
        const int32_t reciprocal =
            net_interpolate(net_round_shift(sum << (leading_zeros - 1), 14) - (3 << 15), reciprocals);
        for (int32_t i = 0; i < class_count; i++) {
            out[i] = (int16_t)net_saturate_int16(net_round_shift(out[i] * reciprocal, 31 - leading_zeros));
        }
    }
}

#endif
