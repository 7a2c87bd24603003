/* The arithmetic of the generated kernels. Each function gives the bits of TFLite Micro's reference kernels.
 * Private to net.c. */
#ifndef NET_KERNELS_H
#define NET_KERNELS_H

#include "edge_anc_dsp.h"

#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "The weights are packed for a little-endian core."
#endif

/* Define this, for example as a section attribute, to place the network's code. EA_TABLE places its constants. */
#ifndef NET_CODE
#define NET_CODE
#endif

#define NET_KERNEL NET_CODE static EA_NOINLINE void

/* A function whose body is assembly with EA_DSP, because it needs all 14 registers, and plain C without. */
#if !EA_DSP
#define NET_ASSEMBLY NET_CODE static void
#elif defined(__clang__) || __GNUC__ < 8
#define NET_ASSEMBLY NET_CODE static EA_NAKED __attribute__((noinline, used)) void
#else
#define NET_ASSEMBLY NET_CODE static EA_NAKED __attribute__((noipa)) void
#endif
#if defined(__GNUC__)
#pragma GCC diagnostic ignored "-Wunused-parameter"
#endif

/* Keeps the loads of one step of an unrolled loop together, where they pipeline and need few registers. */
#if EA_DSP
#define NET_END_OF_STEP() __asm__ volatile("" ::: "memory")
/* An optimisation barrier, so that the compiler keeps the variable in one register and derives no others from it. */
#define NET_OPAQUE(variable) __asm__("" : "+r"(variable))
#else
#define NET_END_OF_STEP() ((void)0)
#define NET_OPAQUE(variable) ((void)0)
#endif

EA_INLINE int32_t net_saturate_int8(int32_t x) { return ea_ssat(x, 8); }
EA_INLINE int32_t net_saturate_int16(int32_t x) { return ea_ssat(x, 16); }

/* x >> shift, saturated to a number of bits. Both are literals, and the shift is from 1 to 31. */
#if EA_DSP
#define net_shift_saturate(x, shift, bits) \
    __extension__({ \
        const int32_t net_value = (x); \
        int32_t net_saturated; \
        __asm__("ssat %0, %1, %2, asr %3" : "=r"(net_saturated) : "n"(bits), "r"(net_value), "n"(shift)); \
        net_saturated; \
    })
#else
#define net_shift_saturate(x, shift, bits) ea_ssat((x) >> (shift), bits)
#endif

/* a * b / 2^31, halves upward. */
EA_INLINE int32_t net_multiply_q31(int32_t a, int32_t b) { return (int32_t)(((int64_t)a * b + 0x40000000) >> 31); }

/* x / 2^bits, halves away from zero, for 0 to 31 bits. */
EA_INLINE int32_t net_round_shift(int32_t x, int32_t bits)
{
    return bits ? ea_add(ea_add(x, x >> 31) >> (bits - 1), 1) >> 1 : x;
}

/* x * multiplier * 2^(left - right - 31), rounded after the product and again after the shift. */
EA_INLINE int32_t net_rescale(int32_t x, int32_t multiplier, int32_t left, int32_t right)
{
    return net_round_shift(net_multiply_q31(ea_lsl(x, left), multiplier), right);
}

/* The same for x * 2^left in [-2^30, 2^30), where one instruction does the first rounding and sets up the second.
 * x supplies the sign of the product: they differ only where the product is zero, and so is the result. */
EA_INLINE int32_t net_rescale_small(int32_t x, int32_t multiplier, int32_t left, int32_t right)
{
    const int32_t doubled = ea_lsl(x, left + 1);
    if (right == 0) return ea_smmulr(doubled, multiplier);
    return ea_smmlar(doubled, multiplier, ea_lsl(1, right - 1) + (x >> 31)) >> right;
}

/* A 64-bit sum is rounded once, halves upward, and its multiplier has 15 bits. */
EA_INLINE int32_t net_rescale_wide(int64_t x, int32_t multiplier, int32_t shift)
{
    return (int32_t)(((x * multiplier >> (shift - 1)) + 1) >> 1);
}

/* From the sum of an output channel to its value. A negative shift is to the left. */
EA_INLINE int32_t net_finish_general(int32_t sum, int32_t multiplier, int32_t shift, int32_t zero_point)
{
    return ea_add(net_rescale(sum, multiplier, shift < 0 ? -shift : 0, shift > 0 ? shift : 0), zero_point);
}

/* The fast paths return twice the result, plus the half that rounds it; the caller halves it. `offset` is twice
 * the zero point, plus one. This one is for |sum| < 2^30 and a right shift of shift + 1, at most 22. */
EA_INLINE int32_t net_finish_double_rounding(int32_t sum, int32_t multiplier, int32_t shift, int32_t offset)
{
    return ea_smmlar(2 * sum, multiplier, ea_lsl(offset, shift) + (sum >> 31)) >> shift;
}

/* The same where a ReLU follows, so that the way in which negative halves round does not matter. */
EA_INLINE int32_t net_finish_double_rounding_positive(
    int32_t sum, int32_t multiplier, int32_t shift, int32_t offset)
{
    return ea_smmlar(2 * sum, multiplier, ea_lsl(offset, shift)) >> shift;
}

/* net_rescale_wide for a sum that fits 32 bits: the multiplier is 2^16 times as large, and the shift 17 less. */
EA_INLINE int32_t net_finish_single_rounding(int32_t sum, int32_t multiplier, int32_t shift, int32_t offset)
{
    return (ea_smmul(sum, multiplier) >> shift) + offset;
}

EA_INLINE int32_t net_finish_wide(int64_t sum, int32_t multiplier, int32_t shift, int32_t zero_point)
{
    return net_rescale_wide(sum, multiplier, shift) + zero_point;
}

/* A layer's constants are one array of words, in the order of their use. */
EA_INLINE int32_t net_load_bias(const int32_t *words, int32_t channel) { return words[channel]; }
EA_INLINE int64_t net_load_bias_wide(const int32_t *words, int32_t channel)
{
    return words[2 * channel + 1] * ((int64_t)1 << 32) + (uint32_t)words[2 * channel];
}

/* Four products at a time: int16 inputs in the order 0, 1, 2, 3 by int8 weights in the order 0, 2, 1, 3.
 * The loads are volatile to keep them apart and in order, which is faster on a Cortex-M4 than LDRD. */
#if EA_DSP
typedef struct {
    int32_t even, odd;
} net_inputs_t;
typedef int32_t net_weights_t;

EA_INLINE int32_t net_load_word(const void *from) { return *(const volatile ea_word_t *)from; }
EA_INLINE net_weights_t net_load_weights(const int32_t *from) { return net_load_word(from); }

EA_INLINE net_inputs_t net_load_inputs(const int16_t *from)
{
    const net_inputs_t x = {net_load_word(from), net_load_word(from + 2)};
    return x;
}

/* As volatile assembly, the products need only the one scratch register that a tile leaves, and follow the loads. */
EA_INLINE net_inputs_t net_widen_weights(net_weights_t w)
{
    net_inputs_t halves;
    __asm__ volatile("sxtb16 %0, %2\n\tsxtb16 %1, %2, ror #8" : "=&r"(halves.even), "=r"(halves.odd) : "r"(w));
    return halves;
}

EA_INLINE int32_t net_dot_halves(int32_t x, int32_t w, int32_t sum)
{
    __asm__ volatile("smlad %0, %1, %2, %3" : "=r"(sum) : "r"(x), "r"(w), "r"(sum));
    return sum;
}

EA_INLINE int32_t net_dot(net_inputs_t x, net_weights_t w, int32_t sum)
{
    const net_inputs_t halves = net_widen_weights(w);
    return net_dot_halves(x.odd, halves.odd, net_dot_halves(x.even, halves.even, sum));
}

EA_INLINE int64_t net_dot_wide(net_inputs_t x, net_weights_t w, int64_t sum)
{
    return ea_smlald(x.odd, ea_sxtb16_ror8(w), ea_smlald(x.even, ea_sxtb16(w), sum));
}

EA_INLINE void net_dot_pair(net_inputs_t x, net_inputs_t y, net_weights_t w, int32_t *x_sum, int32_t *y_sum)
{
    const net_inputs_t halves = net_widen_weights(w);
    const int32_t x_part = net_dot_halves(x.even, halves.even, *x_sum);
    const int32_t y_part = net_dot_halves(y.even, halves.even, *y_sum);
    *x_sum = net_dot_halves(x.odd, halves.odd, x_part);
    *y_sum = net_dot_halves(y.odd, halves.odd, y_part);
}
#else
typedef const int16_t *net_inputs_t;
typedef const int8_t *net_weights_t;

EA_INLINE int32_t net_load_word(const void *from) { return ea_load(from); }
EA_INLINE int32_t net_dot_halves(int32_t x, int32_t w, int32_t sum) { return ea_smlad(x, w, sum); }
EA_INLINE net_weights_t net_load_weights(const int32_t *from) { return (const int8_t *)from; }
EA_INLINE net_inputs_t net_load_inputs(const int16_t *from) { return from; }

EA_INLINE int32_t net_dot(net_inputs_t x, net_weights_t w, int32_t sum)
{
    return ea_add(sum, x[0] * w[0] + x[1] * w[2] + x[2] * w[1] + x[3] * w[3]);
}

EA_INLINE int64_t net_dot_wide(net_inputs_t x, net_weights_t w, int64_t sum) { return sum + net_dot(x, w, 0); }

EA_INLINE void net_dot_pair(net_inputs_t x, net_inputs_t y, net_weights_t w, int32_t *x_sum, int32_t *y_sum)
{
    *x_sum = net_dot(x, w, *x_sum);
    *y_sum = net_dot(y, w, *y_sum);
}
#endif

/* Element `index` of an array of any type, read as int16. */
EA_INLINE int32_t net_load_half(const void *array, int32_t index)
{
#if defined(__GNUC__)
    typedef int16_t __attribute__((may_alias)) net_half_t;
    return ((const net_half_t *)array)[index];
#else
    return 256 * ((const int8_t *)array)[2 * index + 1] + ((const uint8_t *)array)[2 * index];
#endif
}

/* Left alone on a 32-bit core, a compiler extracts bytes from halves, which takes longer than loading them, and
 * regroups a tile's products until their sums no longer fit the registers. */
#if defined(__GNUC__) && UINTPTR_MAX <= UINT32_MAX
typedef const volatile int8_t net_byte_t;
#define NET_KEEP_ORDER(sum) __asm__ volatile("" : "+r"(sum))
#else
typedef const int8_t net_byte_t;
#define NET_KEEP_ORDER(sum) ((void)0)
#endif

/* A half of net_gather_packed, X = 256 a + u, or of the packed weights, W = 256 p + q. Only u is unsigned. */
typedef struct {
    int32_t half, low_byte;
} net_packed_t;

EA_INLINE net_packed_t net_load_packed_inputs(const int8_t *window, int32_t index)
{
    const net_packed_t x = {net_load_half(window, index), (uint8_t)((net_byte_t *)window)[2 * index]};
    return x;
}

EA_INLINE net_packed_t net_load_packed_weights(const int32_t *words, int32_t index)
{
    const net_packed_t w = {net_load_half(words, index), ((net_byte_t *)words)[2 * index]};
    return w;
}

/* Adds 256 times two products: X q - W u = 256 (a q - p u). With the operands exchanged, it subtracts them. */
EA_INLINE int32_t net_dot_packed(net_packed_t first, net_packed_t second, int32_t sum)
{
    sum = ea_add(sum, first.half * second.low_byte - second.half * first.low_byte);
    NET_KEEP_ORDER(sum);
    return sum;
}

/* Adds the four products of two runs of int8, each less its zero point. */
EA_INLINE int32_t net_dot_centred(const int8_t *a, int32_t a_zero, const int8_t *b, int32_t b_zero, int32_t sum)
{
#if EA_DSP
    const int32_t u = ea_load_unaligned(a), v = ea_load_unaligned(b);
    const int32_t u_offsets = ea_halves(-a_zero, -a_zero), v_offsets = ea_halves(-b_zero, -b_zero);
    sum = ea_smlad(ea_sxtab16(u_offsets, u), ea_sxtab16(v_offsets, v), sum);
    return ea_smlad(ea_sxtab16_ror8(u_offsets, u), ea_sxtab16_ror8(v_offsets, v), sum);
#else
    for (int i = 0; i < 4; i++) sum += (a[i] - a_zero) * (b[i] - b_zero);
    return sum;
#endif
}

EA_INLINE void net_store_unaligned(int8_t *to, int32_t word)
{
#if defined(__GNUC__)
    *(ea_unaligned_word_t *)(void *)to = word;
#else
    ea_store(to, word);
#endif
}

/* At any alignment. */
EA_INLINE void net_copy_word(int8_t *to, const int8_t *from)
{
#if EA_DSP
    net_store_unaligned(to, ea_load_unaligned(from));
#else
    for (int i = 0; i < 4; i++) to[i] = from[i];
#endif
}

/* Each net_gather_* copies `count` inputs, a constant of at most 16 bytes, to window[index] in a kernel's format.
 * All loads come first, where they pipeline. In this format, the inputs at even indices are unsigned: x + 128. */
EA_INLINE void net_gather_packed(int8_t *window, int32_t index, const int8_t *from, int32_t count)
{
    const int32_t word_bytes = EA_DSP ? count & ~3 : 0, mask = ea_lsl(0x00800080, 8 * (index & 1));
    int32_t values[EA_DSP ? 4 + 3 : 16];
    EA_UNROLL(4)
    for (int32_t i = 0; i < word_bytes; i += 4) values[i / 4] = ea_load_unaligned(from + i);
    int32_t *const bytes = values + word_bytes / 4;
    EA_UNROLL(3)
    for (int32_t i = word_bytes; i < count; i++) bytes[i - word_bytes] = from[i];
    NET_END_OF_STEP();
    EA_UNROLL(4)
    for (int32_t i = 0; i < word_bytes; i += 4) net_store_unaligned(window + index + i, values[i / 4] ^ mask);
    EA_UNROLL(3)
    for (int32_t i = word_bytes; i < count; i++) {
        window[index + i] = (int8_t)(bytes[i - word_bytes] ^ ((index + i) & 1 ? 0 : -128));
    }
}

/* Each four int8 become int16, in the order 0, 2, 1, 3. `index` and `count` are multiples of 4. */
EA_INLINE void net_gather_interleaved(int16_t *window, int32_t index, const int8_t *from, int32_t count)
{
    int16_t *const to = window + index;
#if EA_DSP
    int32_t words[4];
    NET_OPAQUE(from);
    EA_UNROLL(4)
    for (int32_t i = 0; i < count; i += 4) words[i / 4] = ea_load_unaligned(from + i);
    NET_END_OF_STEP();
    EA_UNROLL(4)
    for (int32_t i = 0; i < count; i += 4) {
        ea_store(to + i, ea_sxtb16(words[i / 4]));
        ea_store(to + i + 2, ea_sxtb16_ror8(words[i / 4]));
    }
#else
    for (int32_t i = 0; i < count; i += 4) {
        to[i] = from[i], to[i + 1] = from[i + 2], to[i + 2] = from[i + 1], to[i + 3] = from[i + 3];
    }
#endif
}

EA_INLINE void net_gather_int8(int16_t *window, int32_t index, const int8_t *from, int32_t count)
{
    EA_UNROLL(4)
    for (int32_t i = 0; i < count; i++) window[index + i] = from[i];
}

EA_INLINE void net_gather_int16(int16_t *window, int32_t index, const int16_t *from, int32_t count)
{
    const int32_t paired_count = EA_DSP ? count & ~1 : 0;
    int32_t words[4];
    NET_OPAQUE(from);
    EA_UNROLL(4)
    for (int32_t i = 0; i < paired_count; i += 2) words[i / 2] = ea_load_unaligned(from + i);
    NET_END_OF_STEP();
    EA_UNROLL(4)
    for (int32_t i = 0; i < paired_count; i += 2) net_store_unaligned((int8_t *)(window + index + i), words[i / 2]);
    for (int32_t i = paired_count; i < count; i++) window[index + i] = from[i];
}

/* Sets both halves of `word_count` aligned words. The barrier keeps the compiler from calling memset. */
EA_INLINE void net_fill_halves(void *to, int32_t half, int32_t word_count)
{
    int32_t word = ea_halves(half, half);
    NET_OPAQUE(word);
    EA_UNROLL(4)
    for (int32_t i = 0; i < word_count; i++) ea_store((int8_t *)to + 4 * i, word);
}

/* The low byte in all four lanes. */
EA_INLINE int32_t net_splat_int8(int32_t lane) { return (int32_t)((uint32_t)(lane & 0xFF) * 0x01010101u); }

EA_INLINE int32_t net_max(int32_t a, int32_t b) { return a > b ? a : b; }
EA_INLINE int32_t net_min(int32_t a, int32_t b) { return a < b ? a : b; }
EA_INLINE int32_t net_abs(int32_t a) { return a < 0 ? -a : a; }
EA_INLINE int32_t net_square(int32_t a) { return a * a; }

/* The greater of each of the four int8 lanes. */
EA_INLINE int32_t net_max_lanes(int32_t a, int32_t b)
{
#if EA_DSP
    int32_t greater;
    __asm__("ssub8 %0, %1, %2\n\tsel %0, %1, %2" : "=&r"(greater) : "r"(a), "r"(b) : "cc");
    return greater;
#else
    uint32_t greater = 0;
    for (int bit = 0; bit < 32; bit += 8) {
        greater |= (uint32_t)((int8_t)(a >> bit) > (int8_t)(b >> bit) ? a : b) & (uint32_t)0xFF << bit;
    }
    return (int32_t)greater;
#endif
}

#endif
