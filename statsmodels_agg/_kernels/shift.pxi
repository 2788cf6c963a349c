# An interval's log-probability to the third order in a shift of both its ends, as a group's effect gives.
# Include links.pxi first. Fill in `ends.a` and `ends.b` of a `Shifted`, and call `shifted_interval`.

cdef struct LogTail:
    # The first three derivatives of the log of a `Tail`'s probability.
    double[STRIDE] first
    double[STRIDE] second
    double[STRIDE] third


cdef struct Shifted:
    # The derivatives of `ends.log_p` along the shift, and those of the first two in each end alone.
    Interval ends
    double[STRIDE] first
    double[STRIDE] second
    double[STRIDE] third
    double[STRIDE] first_a
    double[STRIDE] first_b
    double[STRIDE] second_a
    double[STRIDE] second_b
    LogTail upper
    LogTail lower


cdef void log_tail(LogTail* out, const Tail* v, int link, const double* t, Py_ssize_t n) noexcept nogil:
    """Differentiate the log of the tail, for any link but the logit. The general rule cancels in thin tails."""
    cdef Py_ssize_t r, k
    cdef double first, second, excess, bend, u, e, e2, sign, near, far
    for r in range(n):
        first = v.side[r] * v.density[r] / v.mass[r]
        excess = v.slope[r] - first
        second = first * excess
        # The derivative of `slope`.
        bend = v.slope[r] * v.slope[r] - 6.283185307179586 * v.density[r] if link == CAUCHIT else -1.0
        bend = v.slope[r] - 1 if link == CLOGLOG else (-v.slope[r] - 1 if link == LOGLOG else bend)
        out.first[r], out.second[r], out.third[r] = first, second, second * excess + first * (bend - second)
    if link == PROBIT:
        for r in range(n):
            u = fabs(t[r])
            if u > 6:  # Laplace's continued fraction: the hazard is u + 1 / (u + near), with near = 2 / (u + far).
                far = 0
                for k in range(24, 2, -1):
                    far = k / (u + far)
                near = 2 / (u + far)
                e = 1 / (u + near)
                out.second[r] = -(u + e) * e
                out.third[r] = -v.side[r] * out.second[r] * e * near * (far - near)
    elif link != CAUCHIT:
        sign = 1.0 if link == CLOGLOG else -1.0
        for r in range(n):
            u = sign * t[r]
            e = sma_exp(300.0 if u > 300 else u)
            e2 = e * e
            # The log of the upper tail is -e. In the lower, the hazard is e / expm1(e), a series in Bernoulli numbers.
            near = e2 * (1. / 6 + e2 * (-1. / 180 + e2 * (1. / 5040 - e2 * (1. / 151200)))) - 0.5 * e
            far = e2 * (1. / 3 + e2 * (-1. / 45 + e2 * (1. / 840 - e2 * (1. / 18900)))) - 0.5 * e
            out.second[r] = -e if u > 0 else (near if e < 0.05 else out.second[r])
            out.third[r] = -sign * e if u > 0 else (sign * far if e < 0.05 else out.third[r])


cdef void tail_to_infinity(Tail* out, int link, const double* t, double* finite, Py_ssize_t n) noexcept nogil:
    """`tail` where some of the points may be infinite; `finite` is room for a column, and gets their stand-ins."""
    cdef Py_ssize_t r
    for r in range(n):
        finite[r] = t[r] if fabs(t[r]) < INFINITY else (1.0 if t[r] > 0 else -1.0)
    tail(out, link, finite, n)
    for r in range(n):
        out.exponent[r] = out.exponent[r] if fabs(t[r]) < INFINITY else -INFINITY


cdef void open_tail(Tail* out, LogTail* logs, int link, const double* t, double* finite, Py_ssize_t n) noexcept nogil:
    tail_to_infinity(out, link, t, finite, n)
    log_tail(logs, out, link, finite, n)


cdef void shifted_logit(Shifted* v, Py_ssize_t n) noexcept nogil:
    """Of log F(a) + log F(-b) + log(1 - exp(b - a)), a shift moves only the first two."""
    cdef Py_ssize_t r
    cdef double a, b, ea, eb, ma, mb, fa, fb
    logit_interval(&v.ends, n)
    for r in range(n):
        v.first_a[r], v.first_b[r] = sma_exp(-fabs(v.ends.a[r])), sma_exp(-fabs(v.ends.b[r]))
    for r in range(n):
        a, b, ea, eb = v.ends.a[r], v.ends.b[r], v.first_a[r], v.first_b[r]
        ma, mb = 1 / (1 + ea), 1 / (1 + eb)
        fa, fb = ea * ma * ma, eb * mb * mb
        v.first[r] = (ma if a < 0 else ea * ma) - (mb if b > 0 else eb * mb)
        v.first_a[r], v.first_b[r], v.second[r] = -fa, -fb, -fa - fb
        fa, fb = (-fa if a < 0 else fa) * (1 - ea) * ma, (-fb if b < 0 else fb) * (1 - eb) * mb
        v.second_a[r], v.second_b[r], v.third[r] = fa, fb, fa + fb


cdef void shifted_interval(Shifted* v, int link, Py_ssize_t n) noexcept nogil:
    """Fill in `v`, and its `ends` as `interval` does. In any row, a may be INFINITY and b -INFINITY.

    P is a signed sum of the two tails and perhaps 1. With those terms' shares of P as weights, the derivatives of log P
    are cumulants of the derivatives of the terms' logs. Taken about their mean, these do not cancel in the tails.
    """
    cdef Py_ssize_t r
    cdef double qa, qb, rest, la, lb, ga, gb, ca, cb, first, second
    if link == LOGIT:
        shifted_logit(v, n)
        return
    open_tail(&v.ends.upper, &v.upper, link, v.ends.a, v.first, n)
    open_tail(&v.ends.lower, &v.lower, link, v.ends.b, v.first, n)
    join_tails(&v.ends, n)
    for r in range(n):
        qa = v.ends.upper.side[r] * v.ends.upper.mass[r] * v.ends.upper.exponent[r] / v.ends.p[r]
        qb = -v.ends.lower.side[r] * v.ends.lower.mass[r] * v.ends.lower.exponent[r] / v.ends.p[r]
        rest = 0.5 * (v.ends.lower.side[r] - v.ends.upper.side[r]) / v.ends.p[r]
        la, lb = v.upper.first[r], v.lower.first[r]
        first = qa * la + qb * lb
        ga, gb = la - first, lb - first
        ca, cb = v.upper.second[r] + ga * ga, v.lower.second[r] + gb * gb
        second = qa * ca + qb * cb + rest * first * first
        v.first[r], v.second[r] = first, second
        v.first_a[r], v.first_b[r] = qa * (v.upper.second[r] + la * ga), qb * (v.lower.second[r] + lb * gb)
        v.second_a[r] = qa * (v.upper.third[r] + 2 * ga * v.upper.second[r]) + qa * la * (ca - second)
        v.second_b[r] = qb * (v.lower.third[r] + 2 * gb * v.lower.second[r]) + qb * lb * (cb - second)
        v.third[r] = v.second_a[r] + v.second_b[r]
        v.ends.daa[r], v.ends.dbb[r] = v.first_a[r] - v.ends.dab[r], v.first_b[r] - v.ends.dab[r]
