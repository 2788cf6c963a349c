"""Several binary models from one reading of the rows: their derivatives, and the covariance of their scores."""

import numpy as np

include "tile.pxi"
include "columns.pxi"
include "links.pxi"


cdef void threshold(double* out, Columns columns, const double* coefficients, const double[::1] offset,
                    const Py_ssize_t* rows, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t r
    if offset is None:
        fill(out, 0, n)
    else:
        for r in range(n):
            out[r] = -offset[rows[r]]
    columns.combine(out, coefficients, n)


def binary_pass(rows, models, const double[:, ::1] coefficients, double[:, ::1] score=None,
                double[:, :, ::1] hessian=None, double[:, ::1] outer=None, dummies=(None,)):
    """Return the sum of the log-likelihoods of `BinaryModels`, and fill whichever zeroed outputs are given.

    Every array has an entry for each model, which holds its slopes and then its cut. `outer` is the weighted
    cross-product of the scores.
    """
    cdef Py_ssize_t count = coefficients.shape[0], width = coefficients.shape[1], j, k, r, n
    cdef const int[:, ::1] classes = models.classes
    cdef int link = models.link
    # Under a symmetric link a row of the upper class is the mirror image of one of the lower, so rows need no sorting.
    cdef bint symmetric = link != CLOGLOG and link != LOGLOG
    cdef const double[:, ::1] class_signs = 1.0 - 2.0 * models.classes
    cdef Tiles tiles = Tiles(rows.y, np.arange(classes.shape[1], dtype=np.int32) * (not symmetric), rows.weights)
    cdef Matrix x = as_matrix(rows.x)
    cdef const double[::1] offset = rows.offset, centre = models.centre
    cdef Scratch memory = Scratch(sizeof(Interval) + (3 + count) * STRIDE * sizeof(double))
    cdef Interval* ends = <Interval*>memory.start
    cdef Columns columns = Columns(centre.shape[0] + 1, dummies[0])
    cdef double* factor = <double*>(ends + 1)
    cdef double* pair = factor + STRIDE
    cdef double* signs = pair + STRIDE
    cdef double* residuals = signs + STRIDE  # a column per model
    cdef double value = 0
    cdef const double* table
    cdef int[TILE] levels
    cdef bint below
    with nogil:
        fill(columns.values + centre.shape[0] * STRIDE, 1, STRIDE)
        while tiles.advance():
            n = tiles.size
            tiles.load(columns.values, &x, 0, centre.shape[0], &centre[0], -1)
            columns.load_dummies(tiles, -1)
            for r in range(n):
                levels[r] = tiles.y[tiles.rows[r]]
            for k in range(count):
                below = symmetric or classes[k, tiles.label] == 0
                threshold(&ends.a[0] if below else &ends.b[0], columns, &coefficients[k, 0], offset, tiles.rows, n)
                if symmetric:
                    table = &class_signs[k, 0]
                    for r in range(n):
                        signs[r] = table[levels[r]]
                    product(ends.a, ends.a, signs, n)
                interval(ends, link, below, not below, n)
                if symmetric:
                    product(ends.da, ends.da, signs, n)
                value += sma_dot(tiles.weights, ends.log_p, n)
                for r in range(n):
                    factor[r] = tiles.weights[r] * (ends.da[r] + ends.db[r])
                if score is not None:
                    columns.add_score(&score[k, 0], factor, n)
                if outer is not None:
                    for r in range(n):
                        residuals[k * STRIDE + r] = ends.da[r] + ends.db[r]
                    for j in range(k + 1):
                        product(pair, factor, residuals + j * STRIDE, n)
                        gram(&outer[k * width, j * width], count * width, columns, columns, pair, n)
                if hessian is not None:
                    for r in range(n):
                        factor[r] = tiles.weights[r] * (ends.daa[r] + ends.dbb[r])
                    gram(&hessian[k, 0, 0], width, columns, columns, factor, n)
        if hessian is not None:
            for k in range(count):
                mirror(&hessian[k, 0, 0], width, width)
        if outer is not None:
            mirror_blocks(&outer[0, 0], count, width, count * width)
            mirror(&outer[0, 0], count * width, count * width)
    return value


def score_covariance(rows, models, const double[:, ::1] coefficients, double[:, ::1] outer, dummies=(None,)):
    """Fill the zeroed `outer`, cut by cut. For cuts j <= k, a row adds f_j / (1 - F_j) * f_k / F_k times x x'."""
    cdef Py_ssize_t n_cuts = coefficients.shape[0], width = coefficients.shape[1], size = n_cuts * width, j, k, r, n
    cdef Tiles tiles = Tiles(rows.y, np.zeros(n_cuts + 1, dtype=np.int32), rows.weights)
    cdef Matrix x = as_matrix(rows.x)
    cdef const double[::1] offset = rows.offset, centre = models.centre
    cdef int link = models.link
    cdef Scratch memory = Scratch(sizeof(Tail) + (n_cuts + 2) * STRIDE * sizeof(double))
    cdef Tail* v = <Tail*>memory.start
    cdef Columns columns = Columns(centre.shape[0] + 1, dummies[0])
    cdef double* factor = <double*>(v + 1)
    cdef double* over_cdf = factor + STRIDE
    cdef double* over_sf = over_cdf + STRIDE  # a column per cut, weighted
    cdef double e, near, far
    with nogil:
        fill(columns.values + centre.shape[0] * STRIDE, 1, STRIDE)
        while tiles.advance():
            n = tiles.size
            tiles.load(columns.values, &x, 0, centre.shape[0], &centre[0], -1)
            columns.load_dummies(tiles, -1)
            for k in range(n_cuts):
                threshold(factor, columns, &coefficients[k, 0], offset, tiles.rows, n)
                tail(v, link, factor, n)
                for r in range(n):
                    e = sma_exp(v.exponent[r])
                    near, far = v.density[r] / v.mass[r], v.density[r] * e / (1 - v.mass[r] * e)
                    v.mass[r], v.density[r] = near if v.side[r] > 0 else far, far if v.side[r] > 0 else near
                for r in range(n):
                    over_cdf[r], over_sf[k * STRIDE + r] = v.mass[r], tiles.weights[r] * v.density[r]
                for j in range(k + 1):
                    product(factor, over_sf + j * STRIDE, over_cdf, n)
                    gram(&outer[k * width, j * width], size, columns, columns, factor, n)
        mirror_blocks(&outer[0, 0], n_cuts, width, size)
        mirror(&outer[0, 0], size, size)
