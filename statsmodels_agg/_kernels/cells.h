/* The two matrix products of the pass that fills moment cells. */
#ifndef SMA_CELLS_H
#define SMA_CELLS_H

#include "vecmath.h"

/* The rows that a cell queues before they are multiplied out: as many as fit in the registers. */
#define SMA_QUEUE (SMA_LANES == 8 ? 16 : 8)

/* Add the outer products of SMA_QUEUE rows to the lower triangle of `sums`. Both have `ld` columns, a multiple of 8. */
static void sma_add_outer(double *sums, const double *rows, ptrdiff_t width, ptrdiff_t ld) {
    for (ptrdiff_t j = 0; j < width; j += SMA_LANES) {
        sma_vec held[SMA_QUEUE];
        SMA_UNROLL for (int r = 0; r < SMA_QUEUE; r++) held[r] = SMA_LOAD(rows + r * ld + j);
        for (ptrdiff_t i = j; i < width; i++) {
            sma_vec first = SMA_LOAD(sums + i * ld + j), second = {0};
            SMA_UNROLL for (int r = 0; r < SMA_QUEUE; r += 2) {
                first += rows[r * ld + i] * held[r];
                second += rows[(r + 1) * ld + i] * held[r + 1];
            }
            *(sma_vec *)(sums + i * ld + j) = first + second;
        }
    }
}

/* Copy one row of a tile, times `factor`, to consecutive places. m is a multiple of 4. */
SMA_INLINE void sma_copy_row(double *out, const double *x, ptrdiff_t m, ptrdiff_t stride, double factor) {
    for (const double *end = out + m; out < end; out += 4, x += 4 * stride) {
        double a = x[0], b = x[stride], c = x[2 * stride], d = x[3 * stride];
        out[0] = factor * a, out[1] = factor * b, out[2] = factor * c, out[3] = factor * d;
    }
}

/* out[r] = |L x[r]|^2 on a tile, for a lower-triangular L of m x m. m is a multiple of 4, and n of 16. */
static void sma_squared_norms(double *out, const double *x, const double *lower, ptrdiff_t m, ptrdiff_t stride,
                              ptrdiff_t n) {
    for (ptrdiff_t r = 0; r < n; r += 2 * SMA_LANES) {
        sma_vec zero = {0}, totals[2] = {zero, zero}, sums[4][2];
        for (ptrdiff_t i = 0; i < m; i += 4) {
            SMA_UNROLL for (int a = 0; a < 4; a++) sums[a][0] = sums[a][1] = zero;
            for (ptrdiff_t j = 0; j < i + 4; j++) {
                sma_vec left = SMA_LOAD(x + j * stride + r), right = SMA_LOAD(x + j * stride + r + SMA_LANES);
                SMA_UNROLL for (int a = 0; a < 4; a++) {
                    sums[a][0] += lower[(i + a) * m + j] * left;
                    sums[a][1] += lower[(i + a) * m + j] * right;
                }
            }
            SMA_UNROLL for (int a = 0; a < 4; a++)
                SMA_UNROLL for (int b = 0; b < 2; b++) totals[b] += sums[a][b] * sums[a][b];
        }
        SMA_UNROLL for (int b = 0; b < 2; b++) *(sma_vec *)(out + r + b * SMA_LANES) = totals[b];
    }
}

#endif
