"""A binary model at every cut, from one reading of the rows: their derivatives, and the covariance of their scores."""

import numpy as np

include "tile.pxi"
include "links.pxi"


cdef void threshold(double* out, const double* columns, Py_ssize_t width, const double* coefficients,
                    const double[::1] offset, const Py_ssize_t* rows, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t r
    if offset is None:
        fill(out, 0, n)
    else:
        for r in range(n):
            out[r] = -offset[rows[r]]
    sma_combine(out, columns, width, coefficients, STRIDE, n)


def cuts_pass(rows, int link, const double[::1] centre, const double[:, ::1] coefficients, double[:, ::1] score,
              double[:, :, ::1] hessian):
    """Return the sum of the log-likelihoods, and fill the zeroed outputs.

    Every array has an entry for each cut, which holds its slopes and then the cut itself.
    """
    cdef Py_ssize_t n_cuts = coefficients.shape[0], width = coefficients.shape[1], k, r, n
    cdef Tiles tiles = Tiles(rows.y, np.arange(n_cuts + 1, dtype=np.int32), rows.weights)
    cdef Matrix x = as_matrix(rows.x)
    cdef const double[::1] offset = rows.offset
    cdef Scratch memory = Scratch(sizeof(Interval) + (width + 1) * STRIDE * sizeof(double))
    cdef Interval* ends = <Interval*>memory.start
    cdef double* columns = <double*>(ends + 1)
    cdef double* factor = columns + width * STRIDE
    cdef double value = 0
    cdef double* end
    cdef bint below
    with nogil:
        fill(columns + (width - 1) * STRIDE, 1, STRIDE)
        while tiles.advance():
            n = tiles.size
            tiles.load(columns, &x, 0, width - 1, &centre[0], -1)
            for k in range(n_cuts):
                below = tiles.label <= k
                end = &ends.a[0] if below else &ends.b[0]
                threshold(end, columns, width, &coefficients[k, 0], offset, tiles.rows, n)
                interval(ends, link, below, not below, n)
                value += sma_dot(tiles.weights, ends.log_p, n)
                for r in range(n):
                    factor[r] = tiles.weights[r] * (ends.da[r] + ends.db[r])
                add_products(&score[k, 0], columns, width, factor, n)
                for r in range(n):
                    factor[r] = tiles.weights[r] * (ends.daa[r] + ends.dbb[r])
                sma_gram(&hessian[k, 0, 0], width, columns, width, columns, width, factor, STRIDE, n)
        for k in range(n_cuts):
            mirror(&hessian[k, 0, 0], width, width)
    return value


def score_covariance(rows, int link, const double[::1] centre, const double[:, ::1] coefficients, double[:, ::1] out):
    """Fill the zeroed `out`, cut by cut. For cuts j <= k, a row adds f_j / (1 - F_j) * f_k / F_k times x x'."""
    cdef Py_ssize_t n_cuts = coefficients.shape[0], width = coefficients.shape[1], size = n_cuts * width, j, k, r, n
    cdef Tiles tiles = Tiles(rows.y, np.zeros(n_cuts + 1, dtype=np.int32), rows.weights)
    cdef Matrix x = as_matrix(rows.x)
    cdef const double[::1] offset = rows.offset
    cdef Scratch memory = Scratch(sizeof(Tail) + (width + n_cuts + 2) * STRIDE * sizeof(double))
    cdef Tail* v = <Tail*>memory.start
    cdef double* columns = <double*>(v + 1)
    cdef double* factor = columns + width * STRIDE
    cdef double* over_cdf = factor + STRIDE
    cdef double* over_sf = over_cdf + STRIDE  # a column per cut, weighted
    cdef double e, near, far
    with nogil:
        fill(columns + (width - 1) * STRIDE, 1, STRIDE)
        while tiles.advance():
            n = tiles.size
            tiles.load(columns, &x, 0, width - 1, &centre[0], -1)
            for k in range(n_cuts):
                threshold(factor, columns, width, &coefficients[k, 0], offset, tiles.rows, n)
                tail(v, link, factor, n)
                for r in range(n):
                    e = sma_exp(v.exponent[r])
                    near, far = v.density[r] / v.mass[r], v.density[r] * e / (1 - v.mass[r] * e)
                    v.mass[r], v.density[r] = near if v.side[r] > 0 else far, far if v.side[r] > 0 else near
                for r in range(n):
                    over_cdf[r], over_sf[k * STRIDE + r] = v.mass[r], tiles.weights[r] * v.density[r]
                for j in range(k + 1):
                    product(factor, over_sf + j * STRIDE, over_cdf, n)
                    sma_gram(&out[k * width, j * width], size, columns, width, columns, width, factor, STRIDE, n)
        for k in range(n_cuts):
            for j in range(k):
                mirror(&out[k * width, j * width], width, size)
        mirror(&out[0, 0], size, size)
