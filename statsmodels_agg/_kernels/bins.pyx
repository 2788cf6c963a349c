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
               double reach, double[:, ::1] powers, double[::1] near):
    """Find each value's distance d from its bin's origin, and set `near` to c, which is d clipped to +-`reach`.

    A bin's row of `powers` takes the weighted sums of the first four powers of c, of d - c, and of d != c.
    """
    cdef Py_ssize_t i
    cdef bint weighted = weights is not None
    cdef double d, c, w
    cdef double* row
    with nogil:
        for i in range(values.shape[0]):
            w = weights[i] if weighted else 1.0
            d = values[i] - origins[bins[i]]
            near[i] = c = min(max(d, -reach), reach)
            row = &powers[bins[i], 0]
            row[0] += w * c
            row[1] += w * c * c
            row[2] += w * c * c * c
            row[3] += w * c * c * c * c
            if c != d:
                row[4] += w * (d - c)
                row[5] += w


def add_products(const double[:, ::1] near, Py_ssize_t own, const int[::1] bins, const double[::1] weights,
                 const Py_ssize_t[::1] units, double[:, ::1] by_bin, double[::1] by_unit):
    """Add row `own` of `near`, weighted, to `by_unit`; and its products with every row of `near` to `by_bin`."""
    cdef Py_ssize_t i, k
    cdef bint weighted = weights is not None
    cdef double term
    with nogil:
        for i in range(near.shape[1]):
            term = near[own, i] * (weights[i] if weighted else 1.0)
            by_unit[units[i]] += term
            for k in range(near.shape[0]):
                by_bin[bins[i], k] += term * near[k, i]


def add_to_slices(const double[:] values, const double[:] weights, double low, double scale, double[::1] totals):
    """Add each weight to slice (value - low) * scale, where the last slice takes whatever lies beyond it."""
    cdef Py_ssize_t i
    cdef double position, last = totals.shape[0] - 1
    with nogil:
        for i in range(values.shape[0]):
            position = (values[i] - low) * scale
            totals[<Py_ssize_t>(position if 0 <= position < last else last)] += weights[i]
