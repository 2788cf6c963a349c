"""Bin lookup."""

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
