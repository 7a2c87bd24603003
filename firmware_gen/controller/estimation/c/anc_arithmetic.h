/* Integer arithmetic on the types of anc_number.h. No operand makes it overflow. Only .c files include this header.
 *
 * Sums are normalised. Products are not, and lose up to 4 of the mantissa's 30 bits, so chain at most three.
 */
#ifndef ANC_ARITHMETIC_H
#define ANC_ARITHMETIC_H

#include <stdbool.h>

#include "anc_number.h"
#include "edge_anc_dsp.h"

#define ZERO_EXPONENT (-1000)

EA_INLINE int32_t get_magnitude_bits(int32_t value) { return value ^ value >> 31; }

/* mantissa * 2^exponent, for a mantissa in [-2^30, 2^30). */
EA_INLINE anc_real_t make_real(int32_t mantissa, int32_t exponent)
{
    const int shift = (int)ea_clz((uint32_t)get_magnitude_bits(mantissa)) - 2;
    const anc_real_t result = {ea_lsl(mantissa, shift), mantissa ? exponent - shift : ZERO_EXPONENT};
    return result;
}

EA_INLINE anc_complex_t make_complex(int32_t re, int32_t im, int32_t exponent)
{
    const int shift = (int)ea_clz((uint32_t)(get_magnitude_bits(re) | get_magnitude_bits(im))) - 2;
    const anc_complex_t result = {ea_lsl(re, shift), ea_lsl(im, shift), re | im ? exponent - shift : ZERO_EXPONENT};
    return result;
}

#define ZERO make_real(0, 0)
#define ONE make_real(1, 0)
#define COMPLEX_ZERO make_complex(0, 0, 0)
/* A constant. The numerator is under 1,024. */
#define FRACTION(numerator, denominator) make_real(((int32_t)(numerator) << 20) / (denominator), -20)

/* The right shift that aligns `exponent` with `target`, and leaves one bit for a carry. */
EA_INLINE int get_alignment(int32_t exponent, int32_t target) { return (int)ea_usat(target - exponent + 1, 5); }

static inline anc_real_t add(anc_real_t a, anc_real_t b)
{
    const int32_t exponent = a.exponent > b.exponent ? a.exponent : b.exponent;
    return make_real((a.mantissa >> get_alignment(a.exponent, exponent)) +
                         (b.mantissa >> get_alignment(b.exponent, exponent)), exponent + 1);
}

static inline anc_complex_t complex_add(anc_complex_t a, anc_complex_t b)
{
    const int32_t exponent = a.exponent > b.exponent ? a.exponent : b.exponent;
    const int a_shift = get_alignment(a.exponent, exponent), b_shift = get_alignment(b.exponent, exponent);
    return make_complex((a.re >> a_shift) + (b.re >> b_shift), (a.im >> a_shift) + (b.im >> b_shift), exponent + 1);
}

/* Negation is by complement, which keeps the mantissa in range and errs by its last bit. */
EA_INLINE anc_real_t negate(anc_real_t a) { a.mantissa = ~a.mantissa; return a; }
EA_INLINE anc_complex_t conjugate(anc_complex_t a) { a.im = ~a.im; return a; }
EA_INLINE anc_complex_t complex_negate(anc_complex_t a) { a.re = ~a.re; return conjugate(a); }
EA_INLINE anc_real_t subtract(anc_real_t a, anc_real_t b) { return add(a, negate(b)); }
EA_INLINE anc_complex_t complex_subtract(anc_complex_t a, anc_complex_t b) { return complex_add(a, complex_negate(b)); }

/* a * 2^bits */
EA_INLINE anc_real_t shift_real(anc_real_t a, int32_t bits) { a.exponent += bits; return a; }

EA_INLINE anc_real_t multiply(anc_real_t a, anc_real_t b)
{
    const anc_real_t result = {ea_smmulr(a.mantissa, b.mantissa), a.exponent + b.exponent + 32};
    return result;
}

EA_INLINE anc_complex_t scale(anc_complex_t a, anc_real_t b)
{
    const anc_complex_t result = {ea_smmulr(a.re, b.mantissa), ea_smmulr(a.im, b.mantissa),
                                  a.exponent + b.exponent + 32};
    return result;
}

EA_INLINE anc_complex_t complex_multiply(anc_complex_t a, anc_complex_t b)
{
    const anc_complex_t result = {ea_smmlsr(a.im, b.im, ea_smmulr(a.re, b.re)),
                                  ea_smmlar(a.im, b.re, ea_smmulr(a.re, b.im)), a.exponent + b.exponent + 32};
    return result;
}

/* a * conj(b) */
EA_INLINE anc_complex_t correlate(anc_complex_t a, anc_complex_t b) { return complex_multiply(a, conjugate(b)); }

/* Re(a * conj(b)) */
EA_INLINE anc_real_t dot(anc_complex_t a, anc_complex_t b)
{
    const anc_real_t result = {ea_smmlar(a.im, b.im, ea_smmulr(a.re, b.re)), a.exponent + b.exponent + 32};
    return result;
}

/* |a|^2, normalised. */
EA_INLINE anc_real_t get_power(anc_complex_t a)
{
    const anc_real_t power = dot(a, a);
    return make_real(power.mantissa, power.exponent);
}

/* a / b, to 14 bits. 0 / 0 is 0. */
static inline anc_real_t divide(anc_real_t a, anc_real_t b)
{
    a = make_real(a.mantissa, a.exponent);
    b = make_real(b.mantissa, b.exponent);
    return make_real(a.mantissa / (b.mantissa >> 15 | 1) >> 1, a.exponent - b.exponent - 14);
}

EA_INLINE bool is_greater(anc_real_t a, anc_real_t b) { return subtract(a, b).mantissa > 0; }
EA_INLINE anc_real_t get_max(anc_real_t a, anc_real_t b) { return is_greater(a, b) ? a : b; }
EA_INLINE anc_real_t get_min(anc_real_t a, anc_real_t b) { return is_greater(a, b) ? b : a; }
EA_INLINE anc_real_t get_absolute(anc_real_t a) { return a.mantissa < 0 ? negate(a) : a; }
EA_INLINE anc_real_t clamp_negative(anc_real_t a) { return a.mantissa > 0 ? a : ZERO; }
EA_INLINE anc_real_t clamp_magnitude(anc_real_t a, anc_real_t limit)
{
    return get_max(get_min(a, limit), negate(limit));
}
EA_INLINE anc_real_t square(anc_real_t a) { return multiply(a, a); }

/* One step of an exponential average. */
EA_INLINE anc_real_t approach(anc_real_t mean, anc_real_t value, anc_real_t weight)
{
    return add(mean, multiply(subtract(value, mean), weight));
}

/* round(a * 2^fraction_bits), saturated to 31 bits. */
static inline int32_t convert_to_fixed(anc_real_t a, int fraction_bits)
{
    a = make_real(a.mantissa, a.exponent + fraction_bits);
    if (a.exponent > 0) return a.mantissa < 0 ? -(1 << 30) : (1 << 30) - 1;
    if (a.exponent == 0) return a.mantissa;
    return ((a.mantissa >> ea_usat(-a.exponent - 1, 5)) + 1) >> 1;
}

/* A level is 256 log2 of a value. That of 0 is very low. */
EA_INLINE int32_t convert_to_level(anc_real_t a)
{
    return a.mantissa > 0 ? ea_log2(a.mantissa) + 256 * a.exponent : 256 * ZERO_EXPONENT;
}

EA_INLINE anc_real_t convert_from_level(int32_t level) { return make_real(ea_exp2_fraction(level), (level >> 8) - 16); }
EA_INLINE anc_real_t get_square_root(anc_real_t a) { return convert_from_level(convert_to_level(a) >> 1); }

EA_INLINE anc_real_t load_power(anc_power_t stored)
{
    const anc_real_t result = {(512 + (stored & 511)) << 20, stored ? (stored >> 9) - 93 : ZERO_EXPONENT};
    return result;
}

/* Saturates. Negative values give 0. */
static inline anc_power_t store_power(anc_real_t a)
{
    a = make_real(a.mantissa, a.exponent);
    if (a.mantissa <= 0) return 0;
    return (anc_power_t)ea_usat(ea_clamp(a.exponent + 92, -2, 128) * 512 + (((a.mantissa >> 19) + 1) >> 1), 16);
}

EA_INLINE anc_complex_t load_bin(anc_bin_t stored)
{
    const anc_complex_t result = {((int32_t)stored >> 19) * (1 << 18), ((int32_t)(stored << 13) >> 19) * (1 << 18),
                                  stored ? (int32_t)(stored & 63) - 75 : ZERO_EXPONENT};
    return result;
}

/* The sum of |bin|^2 over 1 to 16 stored values. */
static inline anc_real_t sum_bin_powers(const anc_bin_t *bins, int count)
{
    int32_t exponent = 0, sum = 0;
    for (int k = 0; k < count; k++) exponent = (int32_t)(bins[k] & 63) > exponent ? (int32_t)(bins[k] & 63) : exponent;
    for (int k = 0; k < count; k++) {
        const int32_t re = (int32_t)bins[k] >> 19, im = (int32_t)(bins[k] << 13) >> 19;
        sum += (re * re + im * im) >> ea_usat(2 * (exponent - (int32_t)(bins[k] & 63)), 5);
    }
    return make_real(sum, 2 * (exponent - 57));
}

/* Saturates in magnitude. Values that are too small give 0. */
static inline anc_bin_t store_bin(anc_complex_t a)
{
    a = make_complex(a.re, a.im, a.exponent + 75);
    if (a.exponent < 0) return 0;
    const int32_t re = ea_ssat((a.re + (1 << 17)) >> 18, 13), im = ea_ssat((a.im + (1 << 17)) >> 18, 13);
    return (uint32_t)re << 19 | ((uint32_t)im & 0x1FFFu) << 6 | (uint32_t)ea_usat(a.exponent, 6);
}

#endif
