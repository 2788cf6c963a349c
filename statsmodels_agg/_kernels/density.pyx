"""The inner loops of `kinds.binning`: a margin's two maps, and interpolation in the table of Gauss rules."""

include "tile.pxi"

from libc.math cimport copysign, sqrt


cdef struct Pieces:
    # For each value, the piece x = edge + gain * expm1(bend * (z - score)) that it lies on.
    double[STRIDE] edge
    double[STRIDE] score
    double[STRIDE] gain
    double[STRIDE] bend


cdef void locate(Pieces* out, const double[::1] knots, const double[:, ::1] pieces, const double* values,
                 Py_ssize_t n) noexcept nogil:
    """Count the knots below each value, which vectorises where a binary search would mispredict."""
    cdef Py_ssize_t[TILE] counts
    cdef Py_ssize_t k, r
    cdef double knot
    cdef const double* piece
    memset(counts, 0, sizeof(counts))
    for k in range(knots.shape[0]):
        knot = knots[k]
        for r in range(n):
            counts[r] += values[r] > knot
    for r in range(n):
        piece = &pieces[counts[r], 0]
        out.edge[r], out.score[r], out.gain[r], out.bend[r] = piece[0], piece[1], piece[2], piece[3]


def quantiles(const double[::1] scores, const double[:, ::1] pieces, const double[::1] z, double[::1] x):
    """Fill x from z. `pieces` has a row of (edge, score, gain, bend) below, between and above the `scores`."""
    cdef Pieces at
    cdef Py_ssize_t r, n, start = 0
    cdef const double* source
    cdef double* out
    with nogil:
        while start < z.shape[0]:
            n, source, out = min(<Py_ssize_t>TILE, z.shape[0] - start), &z[start], &x[start]
            locate(&at, scores, pieces, source, n)
            for r in range(n):
                out[r] = at.edge[r] + at.gain[r] * sma_expm1(at.bend[r] * (source[r] - at.score[r]))
            start += n


def scores(const double[::1] edges, const double[:, ::1] pieces, double limit, const double[::1] x, double[::1] z):
    """The inverse of `quantiles`, kept within -limit and limit."""
    cdef Pieces at
    cdef Py_ssize_t r, n, start = 0
    cdef const double* source
    cdef double* out
    cdef double rise, total, value
    with nogil:
        while start < x.shape[0]:
            n, source, out = min(<Py_ssize_t>TILE, x.shape[0] - start), &x[start], &z[start]
            locate(&at, edges, pieces, source, n)
            for r in range(n):
                rise = (source[r] - at.edge[r]) / at.gain[r]
                rise = -1.0 if rise < -1 else (1e300 if rise > 1e300 else rise)
                total = 1 + rise
                # The second term restores the digits that the sum lost, as log1p would.
                value = sma_log(total) + (rise - (total - 1)) / (total + 1e-300)
                value = at.score[r] + value / at.bend[r]
                out[r] = -limit if value < -limit else (limit if value > limit else value)
            start += n


def normal_rules(const double[:, :, ::1] table, double depth, const double[::1] a, const double[::1] b,
                 double[:, ::1] points, double[:, ::1] shares):
    """Interpolate `table[tilt, half]`, which holds points on [-1, 1] and then shares, for each interval."""
    cdef Py_ssize_t i, j, q, r, size = points.shape[0], grid = table.shape[0]
    cdef double nearest, reach, low, high, middle, half, u, v
    cdef double per_tilt = (grid - 1) / (depth / 2), per_half = (grid - 1) / sqrt(2 * depth)
    cdef Scratch memory = Scratch(2 * size * sizeof(double))
    cdef double* rule = <double*>memory.start
    cdef const double* near
    cdef const double* far
    with nogil:
        for r in range(a.shape[0]):
            nearest = max(a[r], -b[r], 0.0)
            reach = sqrt(nearest * nearest + 2 * depth)
            low, high = max(a[r], -reach), min(b[r], reach)
            middle, half = (low + high) / 2, (high - low) / 2
            u, v = fabs(middle) * half * per_tilt, half * per_half
            # Written so that NaN stays inside the table.
            i = <Py_ssize_t>u if 0 <= u < grid - 2 else grid - 2
            j = <Py_ssize_t>v if 0 <= v < grid - 2 else grid - 2
            u, v, near, far = u - i, v - j, &table[i, j, 0], &table[i + 1, j, 0]
            for q in range(2 * size):
                rule[q] = ((1 - u) * ((1 - v) * near[q] + v * near[2 * size + q])
                           + u * ((1 - v) * far[q] + v * far[2 * size + q]))
            half = copysign(half, middle)
            for q in range(size):
                points[q, r], shares[q, r] = middle + half * rule[q], rule[size + q]
