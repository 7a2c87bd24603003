/* Integer arithmetic and common types, shared by all of edge-anc's device code.
 *
 * Each intrinsic is one instruction of Arm's DSP extension (Cortex-M4, M7, M33) and is named after it. On any other
 * core, or with EA_PORTABLE defined, plain C gives the same bits. Sums wrap as the instructions do; only ea_q* and
 * ea_*sat saturate.
 *
 * A word holds two int16 halves, b (bottom, first in memory) and t (top), or four int8 lanes 0 to 3.
 */
#ifndef EDGE_ANC_DSP_H
#define EDGE_ANC_DSP_H

#include <stdint.h>

/* Arduino gives a library no flags of its own, and most of its boards optimise for size. A sketch is C++. */
#if defined(ARDUINO) && defined(__OPTIMIZE_SIZE__) && defined(__GNUC__) && !defined(__clang__) && \
    !defined(__cplusplus) && !defined(EA_UNTIMED)
#pragma GCC optimize("O2")
#endif

/* Placement. To choose the memory, define these three as attributes, or name a section: -DEA_TABLE_SECTION=.tables */
#define EA_QUOTE(text) #text
#define EA_SECTION(name) __attribute__((section(EA_QUOTE(name))))
#if defined(EA_FAST_CODE_SECTION) && !defined(EA_FAST_CODE)
#define EA_FAST_CODE EA_SECTION(EA_FAST_CODE_SECTION)
#endif
#if defined(EA_FAST_DATA_SECTION) && !defined(EA_FAST_DATA)
#define EA_FAST_DATA EA_SECTION(EA_FAST_DATA_SECTION)
#endif
#if defined(EA_TABLE_SECTION) && !defined(EA_TABLE)
#define EA_TABLE EA_SECTION(EA_TABLE_SECTION)
#endif
#ifndef EA_FAST_CODE
#define EA_FAST_CODE /* functions that the audio interrupt runs */
#endif
#ifndef EA_FAST_DATA
#define EA_FAST_DATA /* their small constant tables */
#endif
#ifndef EA_TABLE
#define EA_TABLE /* filter banks and network weights */
#endif

#if defined(__GNUC__)
#define EA_INLINE static inline __attribute__((always_inline, unused))
#define EA_NOINLINE __attribute__((noinline))
#define EA_ALIGNED(bytes) __attribute__((aligned(bytes)))
#define EA_UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#else
#define EA_INLINE static inline
#define EA_NOINLINE
#define EA_ALIGNED(bytes)
#define EA_UNLIKELY(condition) (condition)
#endif

#if defined(__GNUC__) && defined(__ARM_FEATURE_DSP) && defined(__thumb2__) && !defined(__ARM_BIG_ENDIAN) && \
    !defined(EA_PORTABLE)
#define EA_DSP 1
#else
#define EA_DSP 0
#endif

/* A function whose body is only assembly. Even in a naked function, compilers insert code for -fstack-protector-all,
 * -finstrument-functions and --coverage, which would overwrite the arguments and the caller's stack frame. */
#if EA_DSP
#if __has_attribute(no_stack_protector)
#define EA_NO_STACK_PROTECTOR __attribute__((no_stack_protector))
#elif defined(__SSP_ALL__) && !defined(__clang__)
#define EA_NO_STACK_PROTECTOR __attribute__((optimize("no-stack-protector")))
#else
#define EA_NO_STACK_PROTECTOR
#endif
#if __has_attribute(no_profile_instrument_function)
#define EA_NO_COVERAGE __attribute__((no_profile_instrument_function))
#else
#define EA_NO_COVERAGE
#endif
#define EA_NAKED __attribute__((naked, no_instrument_function, aligned(4))) EA_NO_STACK_PROTECTOR EA_NO_COVERAGE
#endif

/* Before a loop: unroll it `count` times (a literal; 1 keeps it rolled). Other cores are left to their compiler. */
#if EA_DSP
#define EA_PRAGMA(text) _Pragma(#text)
#define EA_UNROLL(count) EA_PRAGMA(GCC unroll count)
#else
#define EA_UNROLL(count)
#endif

/* ea_barrier(): orders a write before the flag that publishes it, or a flag before the read that it permits, between
 * interrupts and between cores. A compiler that lacks GCC's built-ins must be given a definition. */
#if defined(__GNUC__) && !defined(ea_barrier)
#define ea_barrier() __atomic_thread_fence(__ATOMIC_ACQ_REL)
#endif

/* Loads and stores of a word from int8 or int16 arrays. ea_load and ea_store need an address divisible by 4. */
#if defined(__GNUC__) && __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__
typedef int32_t __attribute__((may_alias)) ea_word_t;
typedef int32_t __attribute__((may_alias, aligned(1))) ea_unaligned_word_t;
EA_INLINE int32_t ea_load(const void *from) { return *(const ea_word_t *)from; }
EA_INLINE int32_t ea_load_unaligned(const void *from) { return *(const ea_unaligned_word_t *)from; }
EA_INLINE void ea_store(void *to, int32_t word) { *(ea_word_t *)to = word; }
#else
EA_INLINE int32_t ea_load_unaligned(const void *from)
{
    const unsigned char *byte = (const unsigned char *)from;
    return (int32_t)(byte[0] | (uint32_t)byte[1] << 8 | (uint32_t)byte[2] << 16 | (uint32_t)byte[3] << 24);
}
EA_INLINE int32_t ea_load(const void *from) { return ea_load_unaligned(from); }
EA_INLINE void ea_store(void *to, int32_t word)
{
    for (int i = 0; i < 4; i++) ((unsigned char *)to)[i] = (unsigned char)((uint32_t)word >> 8 * i);
}
#endif

/* Plain C on every core. */
EA_INLINE int32_t ea_bottom(int32_t word) { return (int16_t)word; }
EA_INLINE int32_t ea_top(int32_t word) { return word >> 16; }
EA_INLINE int32_t ea_add(int32_t a, int32_t b) { return (int32_t)((uint32_t)a + (uint32_t)b); }
EA_INLINE int32_t ea_lsl(int32_t a, int shift) { return (int32_t)((uint32_t)a << shift); }
EA_INLINE int32_t ea_clamp(int32_t a, int32_t low, int32_t high) { return a < low ? low : a > high ? high : a; }
EA_INLINE int32_t ea_narrow(int64_t a) { return a < INT32_MIN ? INT32_MIN : a > INT32_MAX ? INT32_MAX : (int32_t)a; }
EA_INLINE int32_t ea_halves(int32_t b, int32_t t) { return (int32_t)(((uint32_t)b & 0xFFFFu) | (uint32_t)t << 16); }

/* Each line below defines one function: its name, its instruction, and the same in C. */
#if EA_DSP
#define EA_OP1(name, instruction, portable) \
    EA_INLINE int32_t name(int32_t a) { int32_t r; __asm__(instruction : "=r"(r) : "r"(a)); return r; }
#define EA_OP2(name, instruction, portable) \
    EA_INLINE int32_t name(int32_t a, int32_t b) \
    { int32_t r; __asm__(instruction : "=r"(r) : "r"(a), "r"(b)); return r; }
#define EA_OP3(name, instruction, portable) \
    EA_INLINE int32_t name(int32_t a, int32_t b, int32_t sum) \
    { int32_t r; __asm__(instruction : "=r"(r) : "r"(a), "r"(b), "r"(sum)); return r; }
#define EA_OP64(name, instruction, portable) \
    EA_INLINE int64_t name(int32_t a, int32_t b, int64_t sum) \
    { __asm__(instruction : "+r"(sum) : "r"(a), "r"(b)); return sum; }
#else
#define EA_OP1(name, instruction, portable) EA_INLINE int32_t name(int32_t a) { return (int32_t)(portable); }
#define EA_OP2(name, instruction, portable) \
    EA_INLINE int32_t name(int32_t a, int32_t b) { return (int32_t)(portable); }
#define EA_OP3(name, instruction, portable) \
    EA_INLINE int32_t name(int32_t a, int32_t b, int32_t sum) { return ea_add(sum, (int32_t)(portable)); }
#define EA_OP64(name, instruction, portable) \
    EA_INLINE int64_t name(int32_t a, int32_t b, int64_t sum) \
    { return (int64_t)((uint64_t)sum + (uint64_t)(portable)); }
#endif

/* 16 x 16 bits. */
EA_OP2(ea_smulbb, "smulbb %0, %1, %2", ea_bottom(a) * ea_bottom(b))
EA_OP2(ea_smulbt, "smulbt %0, %1, %2", ea_bottom(a) * ea_top(b))
EA_OP2(ea_smultb, "smultb %0, %1, %2", ea_top(a) * ea_bottom(b))
EA_OP2(ea_smultt, "smultt %0, %1, %2", ea_top(a) * ea_top(b))
EA_OP3(ea_smlabb, "smlabb %0, %1, %2, %3", ea_smulbb(a, b))
EA_OP3(ea_smlatt, "smlatt %0, %1, %2, %3", ea_smultt(a, b))

/* Two 16 x 16 products, added; x exchanges the halves of b. */
EA_OP2(ea_smuad, "smuad %0, %1, %2", ea_add(ea_smulbb(a, b), ea_smultt(a, b)))
EA_OP2(ea_smuadx, "smuadx %0, %1, %2", ea_add(ea_smulbt(a, b), ea_smultb(a, b)))
EA_OP3(ea_smlad, "smlad %0, %1, %2, %3", ea_smuad(a, b))
EA_OP3(ea_smladx, "smladx %0, %1, %2, %3", ea_smuadx(a, b))
EA_OP64(ea_smlald, "smlald %Q0, %R0, %1, %2", (int64_t)ea_smulbb(a, b) + ea_smultt(a, b))

/* 32 x 16 bits, shifted right by 16 and rounded down. On a 32-bit core two short products beat one long one. */
#if UINTPTR_MAX > UINT32_MAX || defined(__thumb2__)
#define EA_WORD_BY_HALF(a, half) ((int64_t)(a) * (half) >> 16)
#else
#define EA_WORD_BY_HALF(a, half) (ea_top(a) * (half) + (((a) & 0xFFFF) * (half) >> 16))
#endif
EA_OP2(ea_smulwb, "smulwb %0, %1, %2", EA_WORD_BY_HALF(a, ea_bottom(b)))
EA_OP2(ea_smulwt, "smulwt %0, %1, %2", EA_WORD_BY_HALF(a, ea_top(b)))
EA_OP3(ea_smlawt, "smlawt %0, %1, %2, %3", ea_smulwt(a, b))

/* 32 x 32 bits, shifted right by 32 and rounded down or, with r, to the nearest (halves upward). */
EA_OP2(ea_smmul, "smmul %0, %1, %2", (int64_t)a * b >> 32)
EA_OP2(ea_smmulr, "smmulr %0, %1, %2", ((int64_t)a * b + 0x80000000) >> 32)
EA_OP3(ea_smmlar, "smmlar %0, %1, %2, %3", ea_smmulr(a, b))
EA_OP3(ea_smmlsr, "smmlsr %0, %1, %2, %3", (0x80000000 - (int64_t)a * b) >> 32)
EA_OP64(ea_smlal, "smlal %Q0, %R0, %1, %2", (int64_t)a * b)

/* Lanes 0 and 2, or with ror8 lanes 1 and 3, widened to halves. sxtab16 adds the lanes of b to the halves of a. */
EA_OP1(ea_sxtb16, "sxtb16 %0, %1", ea_halves((int8_t)a, (int8_t)(a >> 16)))
EA_OP1(ea_sxtb16_ror8, "sxtb16 %0, %1, ror #8", ea_sxtb16(a >> 8))
EA_OP2(ea_sxtab16, "sxtab16 %0, %1, %2", ea_halves(ea_bottom(a) + (int8_t)b, ea_top(a) + (int8_t)(b >> 16)))
EA_OP2(ea_sxtab16_ror8, "sxtab16 %0, %1, %2, ror #8", ea_sxtab16(a, b >> 8))

/* The bottoms of a and b, as bottom and top. */
EA_OP2(ea_pkhbt, "pkhbt %0, %1, %2, lsl #16", ea_halves(a, b))

EA_OP2(ea_qadd, "qadd %0, %1, %2", ea_narrow((int64_t)a + b))
EA_OP2(ea_qsub, "qsub %0, %1, %2", ea_narrow((int64_t)a - b))

/* Saturate to a signed (1 to 32) or unsigned (0 to 31) number of bits, which must be a constant expression. */
#if EA_DSP
#define EA_SATURATE(instruction, a, bits) \
    __extension__({ int32_t ea_r; __asm__(instruction : "=r"(ea_r) : "n"(bits), "r"((int32_t)(a))); ea_r; })
#define ea_ssat(a, bits) EA_SATURATE("ssat %0, %1, %2", a, bits)
#define ea_usat(a, bits) EA_SATURATE("usat %0, %1, %2", a, bits)
#else
#define ea_ssat(a, bits) ea_clamp(a, -(int32_t)((1ul << ((bits) - 1)) - 1) - 1, (int32_t)((1ul << ((bits) - 1)) - 1))
#define ea_usat(a, bits) ea_clamp(a, 0, (int32_t)((1ul << (bits)) - 1))
#endif

/* Leading zeros; 32 for 0. */
EA_INLINE int32_t ea_clz(uint32_t a)
{
#if defined(__GNUC__) && !defined(__riscv) && !defined(EA_PORTABLE)
    return a ? __builtin_clz(a) : 32;
#else
    int32_t zeros = 32;
    for (int shift = 16; shift; shift >>= 1) {
        if (a >> shift) {
            a >>= shift;
            zeros -= shift;
        }
    }
    return zeros - (int32_t)a;
#endif
}

/* 256 log2(value), within 3. Any value under 1 gives 0. */
EA_INLINE int32_t ea_log2(int64_t value)
{
    if (value < 1) return 0;
    const uint32_t high = (uint32_t)(value >> 32), low = (uint32_t)value;
    const int32_t shift = ea_clz(high ? high : low), zero_count = high ? shift : 32 + shift;
    const uint32_t m = (high ? high << shift | low >> (32 - shift) : low << shift) >> 15 & 0xffffu;
    /* log2(1 + m) is m + 0.3466 m (1 - m), within 0.005. */
    const uint32_t fraction = m + ((((m * (65536u - m)) >> 16) * 22715u) >> 16);
    return (63 - zero_count) * 256 + (int32_t)(fraction >> 8);
}

/* 2^16 times 2^f, within 0.3%, where f is the fraction of level / 256. */
EA_INLINE int32_t ea_exp2_fraction(int32_t level)
{
    const int32_t f = level & 255;
    return 65536 + 256 * f - (f * (256 - f) * 88 >> 8);
}

/* Whether a sample is at the full scale of a converter of 10 bits or more. */
EA_INLINE int ea_is_clipped(int32_t sample) { return (uint32_t)(sample + 32703) > 2 * 32703u; }

/* Zeroes memory. The pointer is volatile so that no compiler calls memset, which a freestanding image may lack. */
EA_INLINE void ea_clear(void *memory, uint32_t size_bytes)
{
    for (uint32_t i = 0; i < size_bytes; i++) ((volatile unsigned char *)memory)[i] = 0;
}

typedef struct {
    int32_t re, im;
} ea_complex_t;

/* Cooperative scheduling. A long background job calls ea_yield every few tens of thousands of cycles, so that jobs
 * with shorter deadlines can run. A NULL yield_callback does nothing. */
typedef struct {
    void (*run)(void *context);
    void *context;
} ea_yield_callback_t;

EA_INLINE void ea_yield(const ea_yield_callback_t *yield_callback)
{
    if (yield_callback) yield_callback->run(yield_callback->context);
}

#endif
