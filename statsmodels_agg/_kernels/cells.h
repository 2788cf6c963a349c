/* The two matrix products of the pass that fills moment cells. */
#ifndef SMA_CELLS_H
#define SMA_CELLS_H

#include "vecmath.h"

/* The rows that a cell queues before they are multiplied out: as many as fit in the registers. */
#define SMA_QUEUE (SMA_LANES == 8 ? 16 : 8)

/* A queue is stored in panels of 8 columns, so that its rows lie a fixed distance apart whatever the width. */
#define SMA_QUEUED(row, column) (((column) & ~7) * SMA_QUEUE + 8 * (row) + ((column) & 7))

/* Copy a row of a tile, times `factor`, to one row of a queue. m is a multiple of 4. */
SMA_INLINE void sma_enqueue(double *queue, ptrdiff_t row, const double *x, ptrdiff_t m, ptrdiff_t stride,
                            double factor) {
    for (ptrdiff_t j = 0; j < m; j += 4, x += 4 * stride) {
        double *out = queue + SMA_QUEUED(row, j), a = x[0], b = x[stride], c = x[2 * stride], d = x[3 * stride];
        out[0] = factor * a, out[1] = factor * b, out[2] = factor * c, out[3] = factor * d;
    }
}

/* Add the outer products of a full queue to the lower triangle of `sums`, which has `ld` columns, a multiple of 8. */
static void sma_add_outer(double *sums, const double *queue, ptrdiff_t width, ptrdiff_t ld) {
    for (ptrdiff_t j = 0; j < width; j += SMA_LANES) {
        sma_vec held[SMA_QUEUE];
        SMA_UNROLL for (int r = 0; r < SMA_QUEUE; r++) held[r] = SMA_LOAD(queue + SMA_QUEUED(r, j));
        for (ptrdiff_t i = j; i < width; i++) {
            const double *column = queue + SMA_QUEUED(0, i);
            sma_vec first = column[0] * held[0], second = column[8] * held[1];
            SMA_UNROLL for (int r = 2; r < SMA_QUEUE; r += 2) {
                first += column[8 * r] * held[r];
                second += column[8 * r + 8] * held[r + 1];
            }
            *(sma_vec *)(sums + i * ld + j) += first + second;
        }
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
