"""Bin lookup, and the sums that show how values lie inside their bins."""

cdef enum:
    TILE = 256
    # Up to this many bins, comparing a tile with every limit in vectors beats a search.
    FEW = 48


def locate(const double[:] values, const double[::1] limits, int[::1] out):
    """Set `out` to the number of `limits`, which increase, that lie strictly below each value."""
    cdef Py_ssize_t n = values.shape[0], n_limits = limits.shape[0], start = 0, size, i, b, half, left
    cdef double tile[TILE]
    cdef long long below[TILE]
    cdef double limit
    with nogil:
        while start < n:
            size = min(<Py_ssize_t>TILE, n - start)
            for i in range(size):
                tile[i] = values[start + i]
                below[i] = 0
            if n_limits <= FEW:
                for b in range(n_limits):
                    limit = limits[b]
                    for i in range(size):
                        below[i] += tile[i] > limit
            else:
                # A binary search of the whole tile in step, which has no branch to mispredict.
                left = n_limits
                while left > 1:
                    half = left // 2
                    for i in range(size):
                        below[i] += half * (tile[i] > limits[below[i] + half - 1])
                    left -= half
                for i in range(size):
                    below[i] += tile[i] > limits[below[i]]
            for i in range(size):
                out[start + i] = <int>below[i]
            start += size


def add_powers(const double[:] values, const int[::1] bins, const double[::1] weights, const double[::1] origins,
               double reach, const Py_ssize_t[::1] units, double[:, ::1] powers, double[::1] by_unit):
    """Add up each value's distance d from its bin's origin, and c, which is d clipped to +-`reach`.

    A bin's row of `powers` takes the weighted d, d^2, d^3, c, c^2 and c != d; a unit's entry of `by_unit` takes c.
    """
    cdef Py_ssize_t i
    cdef bint weighted = weights is not None
    cdef double d, c, w
    cdef double* row
    with nogil:
        for i in range(values.shape[0]):
            w = weights[i] if weighted else 1.0
            d = values[i] - origins[bins[i]]
            c = min(max(d, -reach), reach)
            row = &powers[bins[i], 0]
            row[0] += w * d
            row[1] += w * d * d
            row[2] += w * d * d * d
            row[3] += w * c
            row[4] += w * c * c
            row[5] += w * (c != d)
            by_unit[units[i]] += w * c
