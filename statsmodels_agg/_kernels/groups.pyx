"""Sums of rows' scores by group."""


def add_by_code(const double[:, :] scores, const double[:] weights, const Py_ssize_t[::1] codes,
                double[:, ::1] totals):
    """totals[codes[i]] += weights[i] * scores[i], in the order of the rows."""
    cdef Py_ssize_t i, j, n = scores.shape[0], size = scores.shape[1]
    cdef double* total
    cdef double weight
    with nogil:
        for i in range(n):
            total, weight = &totals[codes[i], 0], weights[i]
            for j in range(size):
                total[j] += weight * scores[i, j]
