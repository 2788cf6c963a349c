"""Codes for groups of rows, and sums of scores by group."""

import numpy as np

from libc.stdint cimport int64_t

cdef extern from "vecmath.h" nogil:
    void sma_prefetch(const void* address)

cdef enum:
    AHEAD = 16  # rows by which a group's totals are fetched before they are needed


def factorize(const int64_t[::1] values, int64_t low, int64_t high, Py_ssize_t[::1] codes):
    """Number the values from `low` to `high` in the order in which they appear, and return them in that order."""
    cdef Py_ssize_t[::1] seen = np.zeros(high - low + 1, dtype=np.intp)
    cdef int64_t[::1] labels = np.empty(min(high - low + 1, values.shape[0]), dtype=np.int64)
    cdef Py_ssize_t i, count = 0
    with nogil:
        for i in range(values.shape[0]):
            if seen[values[i] - low] == 0:
                labels[count] = values[i]
                count += 1
                seen[values[i] - low] = count
            codes[i] = seen[values[i] - low] - 1
    return np.array(labels[:count])


def add_by_code(const double[:, :] scores, const double[:] weights, const Py_ssize_t[::1] codes,
                double[:, ::1] totals):
    """totals[codes[i]] += weights[i] * scores[i], in the order of the rows."""
    cdef Py_ssize_t i, j, n = scores.shape[0], size = scores.shape[1]
    cdef double* total
    cdef double weight
    with nogil:
        for i in range(n):
            if i + AHEAD < n:
                for j from 0 <= j < size + 7 by 8:
                    sma_prefetch(&totals[codes[i + AHEAD], 0] + j)
            total, weight = &totals[codes[i], 0], weights[i]
            for j in range(size):
                total[j] += weight * scores[i, j]
