/* Vector maths for the kernels.
 *
 * The elementary functions have no branches or table look-ups, so loops over them vectorise at whatever width the
 * build targets (given -O3 -fno-trapping-math). They rely on exact IEEE arithmetic: never build with -ffast-math.
 */
#ifndef SMA_VECMATH_H
#define SMA_VECMATH_H

#include <float.h>
#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#if defined(__AVX2__)
#include <immintrin.h>
#endif

#if defined(__GNUC__)
#define SMA_INLINE static inline __attribute__((always_inline))
#define SMA_UNROLL _Pragma("GCC unroll 32")
#define sma_prefetch(address) __builtin_prefetch(address, 0, 2)
#define SMA_ALIGNED __attribute__((aligned(64)))
#if defined(__AVX2__)
#define SMA_IN_REGISTER(value) __asm__("" : "+v"(value)) /* or the compiler loads it again for every use */
#else
#define SMA_IN_REGISTER(value) ((void)0)
#endif
#if defined(__AVX512F__)
#define SMA_LANES 8
#elif defined(__AVX2__)
#define SMA_LANES 4
#else
#define SMA_LANES 2
#endif
typedef double sma_vec __attribute__((vector_size(8 * SMA_LANES), aligned(8), may_alias));
#else
#define SMA_INLINE static __forceinline
#define SMA_UNROLL
#define sma_prefetch(address) ((void)0)
#define SMA_ALIGNED __declspec(align(64))
#define SMA_IN_REGISTER(value) ((void)0)
#define SMA_LANES 1
typedef double sma_vec;
#endif

#define SMA_LN2_HIGH 6.93147180369123816490e-01
#define SMA_LN2_LOW 1.90821492927058770002e-10
#define SMA_PI 3.14159265358979323846

SMA_INLINE uint64_t sma_bits(double x) { uint64_t u; memcpy(&u, &x, 8); return u; }
SMA_INLINE double sma_double(uint64_t u) { double x; memcpy(&x, &u, 8); return x; }

/* The polynomial with n coefficients, highest first, as two interleaved Horner chains to halve the latency. */
SMA_INLINE double sma_polynomial(const double *c, int n, double x) {
    double square = x * x, first = c[0], second = c[1];
    SMA_UNROLL for (int i = 2; i + 1 < n; i += 2) {
        first = first * square + c[i];
        second = second * square + c[i + 1];
    }
    return n % 2 ? (first * x + second) * x + c[n - 1] : first * x + second;
}

/* Split exp(x) into power * (1 + result), with power = 2^k. x is clamped to [-708, 709]. */
SMA_INLINE double sma_exp_split(double x, double *power) {
    static const double taylor[] = {
        1 / 6227020800., 1 / 479001600., 1 / 39916800., 1 / 3628800., 1 / 362880., 1 / 40320., 1 / 5040., 1 / 720.,
        1 / 120., 1 / 24., 1 / 6., 1 / 2.};
    const double shifter = 6755399441055744.0; /* 1.5 * 2^52: adding it rounds to an integer in the low bits */
    x = x < -708.0 ? -708.0 : x;
    x = x > 709.0 ? 709.0 : x;
    double shifted = x * 1.4426950408889634 + shifter, k = shifted - shifter;
    double r = (x - k * SMA_LN2_HIGH) - k * SMA_LN2_LOW;
    *power = sma_double((sma_bits(shifted) + 1023) << 52);
    return r + r * r * sma_polynomial(taylor, 12, r);
}

/* Zero below -700, which keeps slow subnormal numbers out; finite above 709. */
SMA_INLINE double sma_exp(double x) {
    double power, rest = sma_exp_split(x, &power);
    return (x < -700.0 ? 0.0 : power) * (1.0 + rest);
}

SMA_INLINE double sma_expm1(double x) {
    double power, rest = sma_exp_split(x, &power);
    return power * rest + (power - 1.0);
}

/* -inf for anything but a positive normal number, NaN included. */
SMA_INLINE double sma_log(double x) {
    static const double atanh[] = {2 / 19., 2 / 17., 2 / 15., 2 / 13., 2 / 11., 2 / 9., 2 / 7., 2 / 5., 2 / 3., 2.};
    const uint64_t root_half = 0x3fe6a09e667f3bcdULL;
    uint64_t shifted = sma_bits(x) + (0x3ff0000000000000ULL - root_half);
    double k = sma_double((shifted >> 52) | 0x4330000000000000ULL) - (4503599627370496.0 + 1023.0);
    double m = sma_double((shifted & 0x000fffffffffffffULL) + root_half), s = (m - 1.0) / (m + 1.0);
    double result = k * SMA_LN2_HIGH + (s * sma_polynomial(atanh, 10, s * s) + k * SMA_LN2_LOW);
    return x >= DBL_MIN ? result : -HUGE_VAL;
}

/* exp(x^2) erfc(x) for x >= 0, from a Chebyshev fit (mpmath.chebyfit) of (1 + 2x) times it in (x - c)/(x + c). */
SMA_INLINE double sma_erfcx(double x) {
    static const double fit[] = {
        -2.7293941332533855e-09, -1.952790162974837e-09, 3.256499083798513e-08, 1.8778501156468795e-08,
        -2.4996538037405243e-07, -5.0816911811698186e-08, 1.7438577411359181e-06, -9.79297529099823e-07,
        -1.143961526007595e-05, 2.238759272534769e-05, 5.164737123871838e-05, -0.0002901553656394713,
        0.00029371408777227685, 0.0017556261692276722, -0.00974657962081509, 0.028362277371370044,
        -0.058693398584491845, 0.09230432116435616, -0.10880393014193915, 0.08227673848999159,
        0.0035854154854663067, -0.14024059858554522, 1.2375126308378275};
    return sma_polynomial(fit, 23, 1.0 - 7.5 / (x + 3.75)) / (1.0 + 2.0 * x);
}

/* atan(1/x) for x >= 0, reduced to |r| <= tan(pi/8), where atan(r)/r has a Chebyshev fit in r^2. */
SMA_INLINE double sma_acot(double x) {
    static const double fit[] = {
        0.021132810313338496, -0.0434784293457331, 0.056882767804654844, -0.0664022008540203,
        0.07689951902451446, -0.09090772961650327, 0.11111106175584769, -0.14285714180856576,
        0.19999999998853618, -0.3333333333332843, 1.0};
    const double low = 0.41421356237309503, high = 2.414213562373095;
    double above = x > high ? 1.0 : (x < low ? -x : 1.0 - x), below = x > high ? x : (x < low ? 1.0 : 1.0 + x);
    double r = above / below;
    return (x > high ? 0.0 : (x < low ? SMA_PI / 2 : SMA_PI / 4)) + r * sma_polynomial(fit, 11, r * r);
}

SMA_INLINE sma_vec sma_splat(double x) { sma_vec zero = {0}; return zero + x; }

SMA_INLINE double sma_lane_sum(sma_vec v) {
#if SMA_LANES == 8
    typedef double half __attribute__((vector_size(32)));
    half h = (half){v[0], v[1], v[2], v[3]} + (half){v[4], v[5], v[6], v[7]};
    return (h[0] + h[2]) + (h[1] + h[3]);
#elif SMA_LANES == 4
    return (v[0] + v[2]) + (v[1] + v[3]);
#elif SMA_LANES == 2
    return v[0] + v[1];
#else
    return v;
#endif
}

/* out[0] += the sum of a's lanes, and out[1] += that of b's, with half the shuffles of two separate sums. */
SMA_INLINE void sma_add_lane_sums(double *out, sma_vec a, sma_vec b) {
#if SMA_LANES >= 4
    typedef double pair __attribute__((vector_size(16), aligned(8), may_alias));
#if SMA_LANES == 8
    typedef double half __attribute__((vector_size(32)));
    sma_vec v = (sma_vec){a[0], b[0], a[2], b[2], a[4], b[4], a[6], b[6]}
              + (sma_vec){a[1], b[1], a[3], b[3], a[5], b[5], a[7], b[7]};
    half h = (half){v[0], v[1], v[2], v[3]} + (half){v[4], v[5], v[6], v[7]};
#else
    sma_vec h = (sma_vec){a[0], b[0], a[2], b[2]} + (sma_vec){a[1], b[1], a[3], b[3]};
#endif
    *(pair *)out += (pair){h[0], h[1]} + (pair){h[2], h[3]};
#else
    out[0] += sma_lane_sum(a);
    out[1] += sma_lane_sum(b);
#endif
}

/* The functions below work on tiles: columns `stride` apart, of n values each: a multiple of 8, up to SMA_TILE. */

#define SMA_TILE 256
#define SMA_LOAD(address) (*(const sma_vec *)(address))

SMA_INLINE double sma_value(const char *address, const int single) {
    return single ? *(const float *)address : *(const double *)address;
}

#if defined(__AVX2__)
SMA_INLINE __m256d sma_four_values(const char *address, const int single) {
    return single ? _mm256_cvtps_pd(_mm_loadu_ps((const float *)address)) : _mm256_loadu_pd((const double *)address);
}

/* Turn four adjacent values in each of four rows into four columns. */
SMA_INLINE void sma_transpose_block(double *out, ptrdiff_t stride, const char *const *rows, ptrdiff_t offset,
                                    const int single, const double *centre, double sign) {
    __m256d v[4], pairs[4];
    SMA_UNROLL for (int i = 0; i < 4; i++)
        v[i] = _mm256_mul_pd(_mm256_sub_pd(sma_four_values(rows[i] + offset, single), _mm256_loadu_pd(centre)),
                             _mm256_set1_pd(sign));
    pairs[0] = _mm256_unpacklo_pd(v[0], v[1]), pairs[1] = _mm256_unpackhi_pd(v[0], v[1]);
    pairs[2] = _mm256_unpacklo_pd(v[2], v[3]), pairs[3] = _mm256_unpackhi_pd(v[2], v[3]);
    SMA_UNROLL for (int j = 0; j < 2; j++) {
        _mm256_storeu_pd(out + j * stride, _mm256_permute2f128_pd(pairs[j], pairs[j + 2], 0x20));
        _mm256_storeu_pd(out + (j + 2) * stride, _mm256_permute2f128_pd(pairs[j], pairs[j + 2], 0x31));
    }
}
#endif

/* out_j[r] = sign * (x[rows[r], j] - centre[j]) for m columns of floats (`single`) or doubles, with steps in bytes.
 * The same columns of n rows from row `ahead` are prefetched meanwhile.
 */
SMA_INLINE void sma_transpose(double *out, ptrdiff_t stride, const char *x, ptrdiff_t row_step, ptrdiff_t column_step,
                              const int single, ptrdiff_t m, const double *centre, double sign, const ptrdiff_t *rows,
                              ptrdiff_t ahead, ptrdiff_t n) {
    const uintptr_t future = (uintptr_t)x + ahead * row_step;
    const ptrdiff_t item = single ? 4 : 8;
#if defined(__AVX2__)
    if (column_step == item && m >= 4) {
        for (ptrdiff_t r = 0; r < n; r += 4) {
            const char *starts[4];
            SMA_UNROLL for (int i = 0; i < 4; i++) starts[i] = x + rows[r + i] * row_step;
            for (ptrdiff_t next = 0; next < m; next += 4) {
                const ptrdiff_t j = next + 4 <= m ? next : m - 4;
                sma_prefetch((const void *)(future + r * row_step + 4 * j * item));
                sma_prefetch((const void *)(future + r * row_step + 4 * j * item + 64));
                sma_transpose_block(out + j * stride + r, stride, starts, j * item, single, centre + j, sign);
            }
        }
        return;
    }
#endif
    ptrdiff_t offsets[SMA_TILE], consecutive = 1;
    for (ptrdiff_t r = 0; r < n; r++) {
        offsets[r] = rows[r] * row_step;
        consecutive &= offsets[r] == rows[0] * row_step + r * item;
    }
    for (ptrdiff_t j = 0; j < m; j++, out += stride) {
        const char *column = x + j * column_step, *first = column + offsets[0];
        const double middle = centre[j];
        for (ptrdiff_t r = 0; r < n; r += 8) {
            sma_prefetch((const void *)(future + r * row_step + j * column_step * (row_step > column_step ? 8 : 1)));
            double values[8];
            if (consecutive)
                SMA_UNROLL for (int i = 0; i < 8; i++) values[i] = sma_value(first + (r + i) * item, single);
            else
                SMA_UNROLL for (int i = 0; i < 8; i++) values[i] = sma_value(column + offsets[r + i], single);
            SMA_UNROLL for (int i = 0; i < 8; i++) out[r + i] = sign * (values[i] - middle);
        }
    }
}

SMA_INLINE void sma_combine_block(double *out, const double *x, ptrdiff_t m, const double *coefficients,
                                  ptrdiff_t stride, const int vectors) {
    sma_vec sums[8];
    SMA_UNROLL for (int v = 0; v < vectors; v++) sums[v] = SMA_LOAD(out + v * SMA_LANES);
    for (ptrdiff_t j = 0; j < m; j++)
        SMA_UNROLL for (int v = 0; v < vectors; v++)
            sums[v] += coefficients[j] * SMA_LOAD(x + j * stride + v * SMA_LANES);
    SMA_UNROLL for (int v = 0; v < vectors; v++) *(sma_vec *)(out + v * SMA_LANES) = sums[v];
}

/* out[r] += sum over j of coefficients[j] * x_j[r]. */
SMA_INLINE void sma_combine(double *out, const double *x, ptrdiff_t m, const double *coefficients, ptrdiff_t stride,
                            ptrdiff_t n) {
    ptrdiff_t r = 0;
    for (; r + 8 * SMA_LANES <= n; r += 8 * SMA_LANES) sma_combine_block(out + r, x + r, m, coefficients, stride, 8);
    for (; r < n; r += SMA_LANES) sma_combine_block(out + r, x + r, m, coefficients, stride, 1);
}

/* The largest block whose sums fit in the registers. */
#define SMA_BLOCK_ROWS (SMA_LANES == 8 ? 4 : 2)
#define SMA_BLOCK_COLUMNS 6

SMA_INLINE void sma_gram_block(double *out, ptrdiff_t ld, const double *a, const int ma, const double *b, const int mb,
                               ptrdiff_t stride, ptrdiff_t n) {
    sma_vec sums[4][SMA_BLOCK_COLUMNS], left[4], zero = {0};
    SMA_UNROLL for (int i = 0; i < ma; i++) SMA_UNROLL for (int j = 0; j < mb; j++) sums[i][j] = zero;
    for (ptrdiff_t r = 0; r < n; r += SMA_LANES) {
        SMA_UNROLL for (int i = 0; i < ma; i++) left[i] = SMA_LOAD(a + i * SMA_TILE + r);
        SMA_UNROLL for (int j = 0; j < mb; j++) {
            sma_vec column = SMA_LOAD(b + j * stride + r);
            SMA_IN_REGISTER(column);
            SMA_UNROLL for (int i = 0; i < ma; i++) sums[i][j] += left[i] * column;
        }
    }
    SMA_UNROLL for (int i = 0; i < ma; i++) {
        SMA_UNROLL for (int j = 0; j + 1 < mb; j += 2) sma_add_lane_sums(out + i * ld + j, sums[i][j], sums[i][j + 1]);
        if (mb % 2) out[i * ld + mb - 1] += sma_lane_sum(sums[i][mb - 1]);
    }
}

#define SMA_BLOCK_CASE(MA, MB) \
    case 8 * MA + MB: sma_gram_block(out + i * ld + j, ld, weighted, MA, b + j * stride, MB, stride, n); break;
#define SMA_BLOCK_CASES(MA) \
    SMA_BLOCK_CASE(MA, 1) SMA_BLOCK_CASE(MA, 2) SMA_BLOCK_CASE(MA, 3) \
    SMA_BLOCK_CASE(MA, 4) SMA_BLOCK_CASE(MA, 5) SMA_BLOCK_CASE(MA, 6)

/* out[i * ld + j] += sum over r of w[r] * a_i[r] * b_j[r]. When a is b, only the lower triangle is complete. */
static void sma_gram(double *out, ptrdiff_t ld, const double *a, ptrdiff_t ma, const double *b, ptrdiff_t mb,
                     const double *w, ptrdiff_t stride, ptrdiff_t n) {
    SMA_ALIGNED double weighted[4 * SMA_TILE];
    for (ptrdiff_t i = 0; i < ma && mb; i += SMA_BLOCK_ROWS) {
        ptrdiff_t rows = ma - i < SMA_BLOCK_ROWS ? ma - i : SMA_BLOCK_ROWS;
        ptrdiff_t end = a == b && ma == mb ? i + rows : mb;
        for (ptrdiff_t k = 0; k < rows; k++)
            for (ptrdiff_t r = 0; r < n; r += SMA_LANES)
                *(sma_vec *)(weighted + k * SMA_TILE + r) = SMA_LOAD(w + r) * SMA_LOAD(a + (i + k) * stride + r);
        for (ptrdiff_t j = 0; j < end; j += SMA_BLOCK_COLUMNS) {
            switch (8 * rows + (end - j < SMA_BLOCK_COLUMNS ? end - j : SMA_BLOCK_COLUMNS)) {
                SMA_BLOCK_CASES(1) SMA_BLOCK_CASES(2)
#if SMA_BLOCK_ROWS == 4
                SMA_BLOCK_CASES(3) SMA_BLOCK_CASES(4)
#endif
            }
        }
    }
}

/* The sum of a[r] * b[r]. */
SMA_INLINE double sma_dot(const double *a, const double *b, ptrdiff_t n) {
    sma_vec zero = {0}, sums[4] = {zero, zero, zero, zero};
    ptrdiff_t r = 0;
    for (; r + 4 * SMA_LANES <= n; r += 4 * SMA_LANES)
        SMA_UNROLL for (int v = 0; v < 4; v++)
            sums[v] += SMA_LOAD(a + r + v * SMA_LANES) * SMA_LOAD(b + r + v * SMA_LANES);
    for (; r < n; r += SMA_LANES) sums[0] += SMA_LOAD(a + r) * SMA_LOAD(b + r);
    return sma_lane_sum((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

#endif
