"""Cholesky factors, for matrices so small that a call to LAPACK would cost more than its arithmetic."""

from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.math cimport NAN, log, sin, sqrt

cdef extern from "vecmath.h" nogil:
    double sma_dot(const double* a, const double* b, Py_ssize_t n)


cdef inline double dot(const double* a, const double* b, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t k, whole = n & ~7
    cdef double total = sma_dot(a, b, whole) if whole else 0
    for k in range(whole, n):
        total += a[k] * b[k]
    return total


def factorise(const double[:, :] matrix, double[:, ::1] lower):
    """Fill the triangle of a zeroed L, with L L' = matrix. A negative pivot gives NaN."""
    cdef Py_ssize_t i, j
    for j in range(matrix.shape[0]):
        lower[j, j] = sqrt(matrix[j, j] - dot(&lower[j, 0], &lower[j, 0], j))
        for i in range(j + 1, matrix.shape[0]):
            lower[i, j] = (matrix[i, j] - dot(&lower[i, 0], &lower[j, 0], j)) / lower[j, j]


def log_determinant(const double[:, :] matrix, const double[:, ::1] lower, double flat):
    """Return that of a factorised matrix; NaN unless each pivot keeps more than the share `flat` of its diagonal."""
    cdef Py_ssize_t j
    cdef double pivot, total = 0
    for j in range(matrix.shape[0]):
        pivot = lower[j, j] * lower[j, j]
        if not (matrix[j, j] >= 1e-300 and pivot > flat * matrix[j, j]):
            return NAN
        total += log(pivot)
    return total


def least_curvature(const double[:, :] matrix, const double[:, ::1] lower):
    """Bound from above the least eigenvalue of the matrix scaled to a unit diagonal, by a step of inverse iteration.

    The bound is close when that eigenvalue is far below the others.
    """
    cdef Py_ssize_t j, size = lower.shape[0]
    cdef double curvature = 0, length = 0
    cdef double* vector = <double*> PyMem_Malloc(2 * size * sizeof(double))
    if vector == NULL:
        raise MemoryError()
    cdef double* start = vector + size
    for j in range(size):
        vector[j] = start[j] = sin((j + 1.0) * (j + 1.0)) * sqrt(matrix[j, j])
    substitute(lower, vector)
    for j in range(size):
        curvature += start[j] * vector[j]
        length += vector[j] * matrix[j, j] * vector[j]
    PyMem_Free(vector)
    return curvature / length if size else 1.0


def solve(const double[:, ::1] lower, double[::1] vector):
    """Replace the vector by its product with the inverse of L L'."""
    if vector.shape[0] != lower.shape[0]:
        raise ValueError(f"The vector has {vector.shape[0]} entries, and the matrix {lower.shape[0]} rows.")
    substitute(lower, &vector[0])


cdef void substitute(const double[:, ::1] lower, double* vector) noexcept:
    cdef Py_ssize_t i, k, size = lower.shape[0]
    cdef double entry
    for i in range(size):
        vector[i] = (vector[i] - dot(&lower[i, 0], vector, i)) / lower[i, i]
    for i in range(size - 1, -1, -1):
        vector[i] = entry = vector[i] / lower[i, i]
        for k in range(i):
            vector[k] -= entry * lower[i, k]
