"""Coordinate descent on a quadratic with an L1 penalty."""

from libc.math cimport copysign, fabs


def sweep(const double[:, ::1] curvature, const double[::1] ridge, const double[::1] lasso, double[::1] point,
          double[::1] gradient, int max_sweeps, double tolerance):
    """Minimise over each coordinate in turn, updating `point` and the smooth part's `gradient` in place.

    The smooth part's Hessian is curvature + diag(ridge). Return the number of sweeps before the first whose squared
    steps, each times its curvature, summed to at most `tolerance`.
    """
    cdef Py_ssize_t i, j, size = point.shape[0]
    cdef int sweeps = 0
    cdef double diagonal, pull, target, step, change
    cdef const double* row
    cdef double* slope = &gradient[0]
    with nogil:
        while sweeps < max_sweeps:
            change = 0
            for j in range(size):
                row = &curvature[j, 0]
                diagonal = row[j] + ridge[j]
                pull = diagonal * point[j] - slope[j]
                target = (pull - copysign(lasso[j], pull)) / diagonal if fabs(pull) > lasso[j] else 0.0
                step = target - point[j]
                if step != 0:
                    point[j] = target
                    change += diagonal * step * step
                    for i in range(size):
                        slope[i] += step * row[i]
                    slope[j] += step * ridge[j]
            if change <= tolerance:
                break
            sweeps += 1
    return sweeps
