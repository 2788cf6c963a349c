"""The conditional logit: the probability of each group's outcomes, given their sum.

Conditioning cancels any constant in a group's index, so choose the one under which the observed sum is about the
expected. The probability of that sum is then far from zero, and a few values of its characteristic function give it to
rounding error, with its derivatives. So the time is linear in the size of a group, and nothing can overflow.
"""

import numpy as np

from libc.math cimport INFINITY, M_PI, cos, exp, fabs, log, log1p, sin, sqrt

cdef enum:
    # Loops step by the literal, as Cython asks.
    LANES = 8
    # No more than 30 frequencies matter, whatever the variance of the sum.
    WAVES = 32

# The chance of a sum one period away, and the values of the characteristic function left out, are below exp(-TAIL).
cdef double TAIL = 40.0


cdef struct Waves:
    # At each frequency: exp(i omega), and its share of the probability of the observed sum.
    Py_ssize_t period, count
    double[WAVES] re
    double[WAVES] im
    double[WAVES] share_re
    double[WAVES] share_im


cdef double tilt(
    const double* index, const double* sign, const double* count, Py_ssize_t n, double size, double events, double* miss
) noexcept nogil:
    """Return the constant, and set each row's chance of the outcome that it did not have. `sign` is -1 for an event."""
    cdef Py_ssize_t i
    cdef double low = INFINITY, high = -INFINITY, mean = 0, odds = log(events / (size - events)), shift, excess, spread
    for i in range(n):
        low, high, mean = min(low, odds - index[i]), max(high, odds - index[i]), mean + count[i] * index[i]
    shift = odds - mean / size
    for _ in range(200):
        excess = spread = 0
        for i in range(n):
            miss[i] = 1 / (1 + exp(-sign[i] * (index[i] + shift)))
            excess += count[i] * sign[i] * miss[i]
            spread += count[i] * miss[i] * (1 - miss[i])
        if not fabs(excess) > 0.5:
            break
        low, high = (low, shift) if excess > 0 else (shift, high)
        shift -= excess / spread
        if not low < shift < high:
            shift = (low + high) / 2
    return shift


cdef void choose_waves(Waves* waves, double reach, double variance) noexcept nogil:
    """The period exceeds the sum's `reach` from its observed value, or else Bernstein's bound on it."""
    cdef Py_ssize_t l
    cdef double bound = TAIL / 3 + sqrt(TAIL * TAIL / 9 + 2 * TAIL * variance)
    # An odd period avoids omega = pi, where a row with even odds has a zero.
    cdef Py_ssize_t period = (<Py_ssize_t> min(reach, bound) + 1) | 1
    if period != waves.period:
        waves.period = period
        for l in range(WAVES):
            waves.re[l] = cos(2 * M_PI * l / period) if 2 * l < period else 1.0
            waves.im[l] = sin(2 * M_PI * l / period) if 2 * l < period else 0.0
    waves.count = 0
    for l in range(WAVES):
        waves.share_re[l] = waves.share_im[l] = 0
        if 2 * l < period and variance * (1 - waves.re[l]) < TAIL:
            waves.share_re[l], waves.count = (2.0 if l else 1.0), l + 1


cdef inline void multiply(double* re, double* im, const double* by_re, const double* by_im) noexcept nogil:
    cdef Py_ssize_t l
    for l in range(LANES):
        re[l], im[l] = re[l] * by_re[l] - im[l] * by_im[l], re[l] * by_im[l] + im[l] * by_re[l]


cdef double chance_of_sum(
    Waves* waves, const double* sign, const double* count, const double* miss, Py_ssize_t n
) noexcept nogil:
    """Return the probability of the observed sum, and finish the shares."""
    cdef Py_ssize_t i, l, first, power
    cdef double total = 0
    cdef double[LANES] re, im, z_re, z_im
    for first in range(0, waves.count, 8):
        for l in range(LANES):
            re[l], im[l] = waves.share_re[first + l], 0
        for i in range(n):
            for l in range(LANES):
                z_re[l], z_im[l] = 1 + miss[i] * (waves.re[first + l] - 1), sign[i] * miss[i] * waves.im[first + l]
            power = <Py_ssize_t> count[i]
            while power > 1:
                if power & 1:
                    multiply(re, im, z_re, z_im)
                multiply(z_re, z_im, z_re, z_im)
                power >>= 1
            multiply(re, im, z_re, z_im)
        for l in range(LANES):
            waves.share_re[first + l], waves.share_im[first + l] = re[l], im[l]
            total += re[l]
    for l in range(waves.count):
        waves.share_re[l] /= total
        waves.share_im[l] /= total
    return total / waves.period


cdef inline void add_row(
    const Waves* waves, Py_ssize_t first, double sign, double count, double miss, const double* x, Py_ssize_t p,
    double* sums, double* curvature,
) noexcept nogil:
    """Add a row to the derivatives of the log of the characteristic function: `sums` by column, and its own second."""
    cdef Py_ssize_t j, l
    cdef double z_re, z_im, top_re, top_im, scale, value
    cdef double[LANES] re, im, bend
    for l in range(LANES):
        top_re, top_im = miss * waves.re[first + l], sign * miss * waves.im[first + l]
        z_re, z_im = 1 - miss + top_re, top_im
        scale = 1 / (z_re * z_re + z_im * z_im)
        re[l], im[l] = (top_re * z_re + top_im * z_im) * scale, top_im * (1 - miss) * scale
        bend[l] = (
            waves.share_re[first + l] * (re[l] - re[l] * re[l] + im[l] * im[l])
            - waves.share_im[first + l] * im[l] * (1 - 2 * re[l])
        )
    curvature[0] += count * (((bend[0] + bend[1]) + (bend[2] + bend[3])) + ((bend[4] + bend[5]) + (bend[6] + bend[7])))
    for j in range(p):
        value = count * sign * x[j]
        for l in range(LANES):
            sums[2 * LANES * j + l] += value * re[l]
            sums[2 * LANES * j + LANES + l] += value * im[l]


cdef inline void add_products(
    const Waves* waves, Py_ssize_t first, double weight, const double* sums, Py_ssize_t p, double* products
) noexcept nogil:
    """Add the shares times the products of `sums` to a packed lower triangle, which has an entry per lane."""
    cdef Py_ssize_t j, k, l
    cdef double[LANES] re, im
    for j in range(p):
        for l in range(LANES):
            re[l], im[l] = weight * waves.share_re[first + l], weight * waves.share_im[first + l]
        multiply(re, im, sums + 2 * LANES * j, sums + 2 * LANES * j + LANES)
        for k in range(j + 1):
            for l in range(LANES):
                products[l] += re[l] * sums[2 * LANES * k + l] - im[l] * sums[2 * LANES * k + LANES + l]
            products += LANES


def conditional_pass(
    const double[:, ::1] x,
    const double[::1] index,
    const double[::1] sign,
    const double[::1] count,
    const Py_ssize_t[::1] starts,
    const double[::1] weights,
    int order,
):
    """Return each group's log-probability and score, each row's curvature, and the rest of the information.

    Group g has the rows from starts[g] to starts[g + 1]. With `order` 2, the weighted information is
    x' diag(curvature) x + rest - scores' diag(weights) scores.
    """
    cdef Py_ssize_t p = x.shape[1], n_groups = weights.shape[0], g, i, j, l, start, stop, first
    cdef double size, events, shift, variance, product, value, total
    cdef double[::1] log_p = np.zeros(n_groups), miss = np.empty(x.shape[0]), curvature = np.zeros(x.shape[0])
    cdef double[::1] sums = np.empty(2 * LANES * p + 1), products = np.zeros(LANES * p * (p + 1) // 2 + 1)
    cdef double[:, ::1] scores = np.zeros((n_groups, p))
    cdef Waves waves
    waves.period = 0
    with nogil:
        for g in range(n_groups):
            start, stop = starts[g], starts[g + 1]
            size = events = 0
            for i in range(start, stop):
                size, events = size + count[i], events + count[i] * (sign[i] < 0)
            if events == 0 or events == size:
                continue
            shift = tilt(&index[start], &sign[start], &count[start], stop - start, size, events, &miss[start])
            value, variance, product = 0, 0, 1
            for i in range(start, stop):
                variance += count[i] * miss[i] * (1 - miss[i])
                if miss[i] > 0.99:
                    value += count[i] * (log(miss[i]) - sign[i] * (index[i] + shift))
                elif count[i] == 1 and product > 1e-200:
                    product *= 1 - miss[i]
                else:
                    value += count[i] * log1p(-miss[i])
            choose_waves(&waves, max(events, size - events), variance)
            total = chance_of_sum(&waves, &sign[start], &count[start], &miss[start], stop - start)
            log_p[g] = value + log(product / total)
            for first in range(0, waves.count if order else 0, 8):
                for l in range(2 * LANES * p):
                    sums[l] = 0
                for i in range(start, stop):
                    add_row(&waves, first, sign[i], count[i], miss[i], &x[i, 0], p, &sums[0], &curvature[i])
                for j in range(p):
                    total = 0
                    for l in range(LANES):
                        total += waves.share_im[first + l] * sums[2 * LANES * j + LANES + l] - (
                            waves.share_re[first + l] * sums[2 * LANES * j + l]
                        )
                    scores[g, j] += total
                if order > 1:
                    add_products(&waves, first, weights[g], &sums[0], p, &products[0])
            for i in range(start, stop):
                curvature[i] *= weights[g]
    rest = np.zeros((p, p))
    rest[np.tril_indices(p)] = np.asarray(products)[: products.shape[0] - 1].reshape(-1, LANES).sum(axis=1)
    return np.asarray(log_p), np.asarray(scores), np.asarray(curvature), rest + np.tril(rest, -1).T
