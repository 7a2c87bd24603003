#include "anc_fft.h"

/* Adds to a pointer, and keeps the compiler from holding the old and the new address in a register each. */
#if EA_DSP
#define ADVANCE(pointer, count) __asm__("" : "=r"(pointer) : "0"((pointer) + (count)))
#else
#define ADVANCE(pointer, count) ((pointer) += (count))
#endif

/* One radix-4 butterfly on values `step` apart, scaled by 1 / 4. It stores its outputs in the order 0, 2, 1, 3, as two
 * radix-2 stages would, so that the final order is bit-reversed for odd and even powers of two alike. Returns the
 * address of its last value. One moving pointer leaves the other registers to the data. */
EA_INLINE ea_complex_t *run_butterfly(ea_complex_t *z, int step, const volatile int32_t twiddles[3])
{
    z += 3 * step;
    const ea_complex_t d = *z;
    ADVANCE(z, -step);
    const ea_complex_t c = *z;
    ADVANCE(z, -step);
    const ea_complex_t b = *z;
    ADVANCE(z, -step);
    const ea_complex_t sum_ac = {(z->re + c.re) >> 1, (z->im + c.im) >> 1};
    const ea_complex_t diff_ac = {sum_ac.re - c.re, sum_ac.im - c.im};
    const ea_complex_t sum_bd = {(b.re + d.re) >> 1, (b.im + d.im) >> 1};
    const ea_complex_t diff_bd = {sum_bd.re - d.re, sum_bd.im - d.im};
    z->re = (sum_ac.re + sum_bd.re) >> 1;
    z->im = (sum_ac.im + sum_bd.im) >> 1;
    ADVANCE(z, step);
    *z = anc_fft_rotate_and_halve(sum_ac.re - sum_bd.re, sum_ac.im - sum_bd.im, twiddles[1]);
    ADVANCE(z, step);
    *z = anc_fft_rotate_and_halve(diff_ac.re + diff_bd.im, diff_ac.im - diff_bd.re, twiddles[0]);
    ADVANCE(z, step);
    *z = anc_fft_rotate_and_halve(diff_ac.re - diff_bd.im, diff_ac.im + diff_bd.re, twiddles[2]);
    return z;
}

/* One stage on sub-transforms of `span` points. */
static EA_NOINLINE void run_radix4_stage(ea_complex_t *data, int size, int span, const int32_t *twiddles, int stride)
{
    const int quarter = span / 4;
    for (int j = 0; j < quarter; j++) {
        const volatile int32_t powers[3] = {twiddles[j * stride], twiddles[2 * j * stride], twiddles[3 * j * stride]};
        const ea_complex_t *const last = data + size - quarter + j;
        for (ea_complex_t *z = data + j; (z = run_butterfly(z, quarter, powers)) != last;) z += quarter;
    }
}

/* Decimation in frequency, with a final radix-2 stage if size is an odd power of two. */
void anc_fft_transform(ea_complex_t *data, int size, const int32_t *twiddles, int twiddle_stride,
                       const ea_yield_callback_t *yield_callback)
{
    int span = size;
    for (; span >= 4; span /= 4, twiddle_stride *= 4) {
        run_radix4_stage(data, size, span, twiddles, twiddle_stride);
        ea_yield(yield_callback);
    }
    if (span == 1) return;
    for (ea_complex_t *a = data; a < data + size; a += 2) {
        a[0].re = (a[0].re + a[1].re) >> 1;
        a[0].im = (a[0].im + a[1].im) >> 1;
        a[1].re = a[0].re - a[1].re;
        a[1].im = a[0].im - a[1].im;
    }
}

void anc_fft_reorder(ea_complex_t *data, int size)
{
    for (int n = 0, reversed = 0; n < size - 1; n++) {
        if (n < reversed) {
            const ea_complex_t swapped = data[n];
            data[n] = data[reversed];
            data[reversed] = swapped;
        }
        int bit = size >> 1;
        for (; reversed & bit; bit >>= 1) reversed ^= bit;
        reversed |= bit;
    }
}
