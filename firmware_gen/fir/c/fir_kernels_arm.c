/* The kernels in Thumb-2. They need every register and consecutive loads, which compilers do not guarantee. */
#include "fir_kernels.h"

#if EA_DSP

#pragma GCC diagnostic ignored "-Wunused-parameter"

#define KERNEL EA_FAST_CODE EA_NAKED EA_NOINLINE
#define STRINGIFY(value) #value
#define SET(symbol, value) ".set " #symbol ", " STRINGIFY(value) "\n"

/* After the near taps: r0 samples, r1 taps; r2, r3, r12 and lr sums, the latest output's first; r4-r7 samples;
 * r8-r11 taps. A tile is four words of taps. They multiply four words of samples, then the next four, which the next
 * tile reuses. */
#define TILE(start, with) \
    "ldm r1!, {r8-r11}\n" \
    start " r2, r4, r8" with(r2) start " r3, r5, r8" with(r3) \
    start " r12, r6, r8" with(r12) start " lr, r7, r8" with(lr) \
    "smlad r2, r5, r9, r2\n smlad r3, r6, r9, r3\n smlad r12, r7, r9, r12\n" \
    "smlad r2, r6, r10, r2\n smlad r3, r7, r10, r3\n" \
    "smlad r2, r7, r11, r2\n" \
    "ldm.w r0!, {r4-r7}\n" \
    "smlad lr, r4, r9, lr\n" \
    "smlad r12, r4, r10, r12\n smlad lr, r5, r10, lr\n" \
    "smlad r3, r4, r11, r3\n smlad r12, r5, r11, r12\n smlad lr, r6, r11, lr\n"
#define NO_ADDEND(sum) "\n"
#define ACCUMULATE(sum) ", " #sum "\n"

KERNEL int32_t fir_compute_head(const int16_t *x, const fir_response_t *response, int32_t pending[3], uint32_t run)
{
    __asm__(
        SET(.Ltiles, FIR_RUN_TAPS / 8)
        "push {r2, r4-r11, lr}\n"
        "ldr r4, [r0]\n ldr r5, [r0, #4]\n ldr r6, [r0, #8]\n ldr r7, [r2]\n"
        "ldr r8, [r1]\n ldr r9, [r1, #4]\n ldr r10, [r1, #8]\n ldr r11, [r1, #12]\n"
        "smuad r4, r4, r8\n smlad r4, r5, r9, r4\n smlad r4, r6, r10, r4\n smmlar r7, r4, r11, r7\n"
        "movs r4, #.Ltiles\n muls r4, r3, r4\n add r0, r0, r4, lsl #4\n"
        "add r1, r1, r4, lsl #4\n add r1, r1, r3, lsl #2\n adds r1, #16\n str r7, [r2]\n"
        "ldm.w r0!, {r4-r7}\n"
        TILE("smuad", NO_ADDEND)
        ".rept .Ltiles - 1\n" TILE("smlad", ACCUMULATE) ".endr\n"
        "ldr r7, [sp]\n ldr r1, [r1]\n ldr r4, [r7]\n ldr r5, [r7, #4]\n ldr.w r6, [r7, #8]\n"
        "smmlar r0, lr, r1, r4\n smmlar r4, r12, r1, r5\n smmlar r5, r3, r1, r6\n smmulr r6, r2, r1\n"
        "str r4, [r7]\n str r5, [r7, #4]\n str r6, [r7, #8]\n"
        "pop {r2, r4-r11, pc}\n");
}

/* r0 the butterfly's first value, r1 the twiddle, r2 the count. An offset has 12 bits, so at the widest stride
 * r0 steps forward to reach the last two values. */
#define NEAR(op, re, im, offset) op " " #re ", [r0, #" offset "]\n" op " " #im ", [r0, #" offset " + 4]\n"
#define FAR(op, re, im, offset) \
    ".if .Lreach\n add r0, #.Lreach\n .endif\n" NEAR(op, re, im, offset " - .Lreach") \
    ".if .Lreach\n sub r0, #.Lreach\n .endif\n"
#define VALUE_0(op, re, im) NEAR(op, re, im, "0")
#define VALUE_1(op, re, im) NEAR(op, re, im, ".Lstep")
#define VALUE_2(op, re, im) FAR(op, re, im, "2 * .Lstep")
#define VALUE_3(op, re, im) FAR(op, re, im, "3 * .Lstep")
#define LOAD(re, im, k) VALUE_##k("ldr.w", re, im)
#define STORE(re, im, k) VALUE_##k("str.w", re, im)
#define TWIDDLE(re, im, power) "ldr.w " #re ", [r1, #8 * " #power " - 8]\n ldr.w " #im ", [r1, #8 * " #power " - 4]\n"

#define FORWARD \
    LOAD(r3, r4, 0) LOAD(r7, r8, 2) TWIDDLE(r9, r10, 2) \
    "asr.w r5, r3, #1\n asr.w r6, r4, #1\n" \
    "smmlar r5, r7, r9, r5\n smmlar r6, r7, r10, r6\n smmlsr r5, r8, r10, r5\n smmlar r6, r8, r9, r6\n" \
    "subs r3, r3, r5\n subs r4, r4, r6\n" /* even in r5, r6; odd in r3, r4 */ \
    LOAD(r8, r9, 1) TWIDDLE(r10, r11, 1) LOAD(r12, lr, 3) \
    "smmulr r7, r8, r10\n smmulr r8, r8, r11\n smmlsr r7, r9, r11, r7\n smmlar r8, r9, r10, r8\n" \
    TWIDDLE(r10, r11, 3) \
    "smmlar r9, r12, r10, r7\n smmlar r12, r12, r11, r8\n smmlsr r9, lr, r11, r9\n smmlar r12, lr, r10, r12\n" \
    "rsb r7, r9, r7, lsl #1\n rsb r8, r12, r8, lsl #1\n" /* b + d in r9, r12; b - d in r7, r8 */ \
    "add.w r10, r5, r9\n add.w r11, r6, r12\n" STORE(r10, r11, 0) \
    "sub.w r10, r3, r8\n add.w r11, r4, r7\n" STORE(r10, r11, 1) \
    "sub.w r10, r5, r9\n sub.w r11, r6, r12\n" STORE(r10, r11, 2) \
    "add.w r10, r3, r8\n sub.w r11, r4, r7\n" STORE(r10, r11, 3)

#define ROTATE_INVERSE(re, im, w_re, w_im, k) \
    "smmulr lr, " #re ", " #w_re "\n smmulr " #w_re ", " #im ", " #w_re "\n" \
    "smmlar lr, " #im ", " #w_im ", lr\n smmlsr " #w_re ", " #re ", " #w_im ", " #w_re "\n" STORE(lr, w_re, k)

#define INVERSE \
    LOAD(r3, r4, 0) LOAD(r5, r6, 2) LOAD(r7, r8, 1) LOAD(r9, r10, 3) TWIDDLE(r11, r12, 2) \
    "adds r3, r3, r5\n adds r4, r4, r6\n sub r5, r3, r5, lsl #1\n sub r6, r4, r6, lsl #1\n" /* a, b */ \
    "add r7, r9\n add r8, r10\n sub r9, r7, r9, lsl #1\n sub r10, r8, r10, lsl #1\n" /* c, d / i */ \
    "adds r3, r3, r7\n add r4, r8\n sub r7, r3, r7, lsl #1\n sub r8, r4, r8, lsl #1\n" \
    "asrs r3, r3, #1\n asrs r4, r4, #1\n" STORE(r3, r4, 0) \
    ROTATE_INVERSE(r7, r8, r11, r12, 2) \
    "add.w r3, r5, r10\n sub.w r4, r6, r9\n sub.w r5, r5, r10\n add.w r6, r6, r9\n" \
    TWIDDLE(r7, r8, 1) TWIDDLE(r9, r10, 3) \
    ROTATE_INVERSE(r3, r4, r7, r8, 1) ROTATE_INVERSE(r5, r6, r9, r10, 3)

#define BUTTERFLIES(name, butterfly, stride) \
    KERNEL void name(ea_complex_t *data, const fir_twiddle_t *twiddle, int count) \
    { \
        __asm__( \
            SET(.Lstep, 8 * stride) SET(.Lreach, stride / 256 * 4096) \
            "push {r4-r11, lr}\n" \
            "1:\n" butterfly \
            ".if " #stride " == 1\n" \
            "adds r0, #32\n adds r1, #24\n subs r2, #1\n bne 1b\n" \
            ".else\n" \
            "adds r0, #8\n subs r2, #1\n tst r2, #" #stride " - 1\n bne 1b\n" \
            "add r0, r0, #3 * .Lstep\n adds r1, #24\n cmp r2, #0\n bne 1b\n" \
            ".endif\n" \
            "pop {r4-r11, pc}\n"); \
    }
#define STAGE(stride) \
    BUTTERFLIES(fir_forward_##stride, FORWARD, stride) BUTTERFLIES(fir_inverse_##stride, INVERSE, stride)
FIR_EACH_STRIDE(STAGE)

/* r0 the delay line, r1 spectra, r2 sums, r3 new values; r4 - r5 the real sum, r6 the imaginary; r7-r12 two ages'
 * values and spectra; lr the sums' end. The ring's end is on the stack. */
#define AGE(re, im, h, age) \
    "ldr.w " #re ", [r0, #8 * (" age ")]\n ldr.w " #im ", [r0, #8 * (" age ") + 4]\n" \
    "ldr.w " #h ", [r1, #4 * (" age ")]\n"
#define PRODUCT(re, im, h) \
    "smlawt r6, " #re ", " #h ", r6\n smlawb r4, " #re ", " #h ", r4\n" \
    "smlawt r5, " #im ", " #h ", r5\n smlawb r6, " #im ", " #h ", r6\n"

#define LEVEL(level) \
    KERNEL void fir_multiply_##level(const fir_bins_t *bins, const int16_t *spectra, ea_complex_t *sums, int count) \
    { \
        __asm__( \
            SET(.Lages, FIR_PARTITIONS_##level) SET(.Lring, 8 * .Lages * (64 << (2 * level))) \
            "ldr.w r12, [r0, #8]\n push {r4-r12, lr}\n" \
            "add lr, r2, r3, lsl #3\n ldr r3, [r0]\n ldr r0, [r0, #4]\n" \
            "1:\n" \
            "ldr r8, [r3, #4]\n ldr r7, [r3], #8\n ldr.w r9, [r1]\n" \
            ".if .Lages % 2 == 0\n" AGE(r10, r11, r12, "1") ".endif\n" \
            "str.w r7, [r0]\n str.w r8, [r0, #4]\n" \
            "smulwt r6, r7, r9\n smulwb r4, r7, r9\n smulwt r5, r8, r9\n smlawb r6, r8, r9, r6\n" \
            ".if .Lages % 2 == 0\n" PRODUCT(r10, r11, r12) ".endif\n" \
            ".set .Lage, 2 - .Lages % 2\n" \
            ".rept (.Lages - 1) / 2\n" \
            AGE(r7, r8, r9, ".Lage") AGE(r10, r11, r12, ".Lage + 1") PRODUCT(r7, r8, r9) PRODUCT(r10, r11, r12) \
            ".set .Lage, .Lage + 2\n" \
            ".endr\n" \
            "add.w r0, r0, #8 * .Lages\n add.w r1, r1, #4 * .Lages\n subs r4, r4, r5\n" \
            "ldr r7, [sp, #32]\n str r6, [r2, #4]\n str r4, [r2], #8\n" \
            "cmp r0, r7\n it hs\n subhs r0, r0, #.Lring\n" \
            "cmp r2, lr\n bne 1b\n" \
            "pop {r4-r12, pc}\n"); \
    }
FIR_EACH_LEVEL(LEVEL)

#endif
