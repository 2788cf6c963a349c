# log(F(a) - F(b)) and its derivatives for the five links, exact in both tails. Include tile.pxi first.

cdef enum:  # as in families.laws.LINKS
    LOGIT, PROBIT, CLOGLOG, LOGLOG, CAUCHIT


cdef struct Tail:
    # The tail beyond t, away from zero, has probability mass * exp(exponent): the lower tail where side is 1, and the
    # upper where it is -1. The density at t is density * exp(exponent), and its log has the derivative `slope`.
    double[STRIDE] side
    double[STRIDE] exponent
    double[STRIDE] mass
    double[STRIDE] density
    double[STRIDE] slope


cdef struct Interval:
    # In: the upper and lower ends. Out: the log-probability and its derivatives in them.
    double[STRIDE] a
    double[STRIDE] b
    double[STRIDE] log_p
    double[STRIDE] da
    double[STRIDE] db
    double[STRIDE] daa
    double[STRIDE] dab
    double[STRIDE] dbb
    Tail upper
    Tail lower
    double[STRIDE] p  # see `join_tails`


cdef void tail(Tail* out, int link, const double* t, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t r
    cdef double u, e, m, sign
    if link == LOGIT:
        for r in range(n):
            u = fabs(t[r])
            m = 1 / (1 + sma_exp(-u))
            sign = 1.0 if t[r] <= 0 else -1.0
            out.side[r], out.exponent[r], out.mass[r], out.density[r] = sign, -u, m, m * m
            out.slope[r] = sign * (2 * m - 1)
    elif link == PROBIT:
        for r in range(n):
            u = t[r]
            out.side[r], out.exponent[r] = 1.0 if u <= 0 else -1.0, -0.5 * u * u
            out.mass[r] = 0.5 * sma_erfcx(0.7071067811865476 * fabs(u))
            out.density[r], out.slope[r] = 0.3989422804014327, -u
    elif link == CAUCHIT:
        for r in range(n):
            u = t[r]
            m = 1 / (1 + u * u)
            out.side[r], out.exponent[r] = 1.0 if u <= 0 else -1.0, 0
            out.mass[r] = 0.3183098861837907 * sma_acot(fabs(u))
            out.density[r], out.slope[r] = 0.3183098861837907 * m, -2 * u * m
    else:
        sign = 1.0 if link == CLOGLOG else -1.0  # loglog is cloglog's mirror image
        for r in range(n):
            u = sign * t[r]
            # The bounds keep e positive and its square finite; beyond them nothing changes in double precision.
            e = sma_exp(-100.0 if u < -100 else (300.0 if u > 300 else u))
            m = sma_expm1(-e)
            out.side[r], out.exponent[r] = sign if u <= 0 else -sign, u if u <= 0 else -e
            out.mass[r], out.density[r] = -m / e if u <= 0 else 1.0, 1 + m if u <= 0 else e
            out.slope[r] = sign * (1 - e)


cdef void infinite_tail(Tail* out, double side, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t r
    for r in range(n):
        out.side[r], out.exponent[r], out.mass[r], out.density[r], out.slope[r] = side, -INFINITY, 0, 0, 0


cdef void any_interval(Interval* v, int link, bint has_upper, bint has_lower, Py_ssize_t n) noexcept nogil:
    if has_upper:
        tail(&v.upper, link, v.a, n)
    else:
        infinite_tail(&v.upper, -1, n)
    if has_lower:
        tail(&v.lower, link, v.b, n)
    else:
        infinite_tail(&v.lower, 1, n)
    join_tails(v, n)


cdef void join_tails(Interval* v, Py_ssize_t n) noexcept nogil:
    """Fill in `v` from its tails. Each exponent gives way to its exponential, in the units in which P is `v.p`."""
    cdef Py_ssize_t r
    cdef double base, ea, eb, p, da, db
    for r in range(n):
        # With both ends in one tail, the nearer end's exponent is factored out, so that nothing underflows.
        ea, eb = v.upper.exponent[r], v.lower.exponent[r]
        base = eb if v.lower.side[r] < 0 else 0.0
        base = ea if v.upper.side[r] > 0 else base
        ea, eb = sma_exp(ea - base), sma_exp(eb - base)
        p = 0.5 * (v.lower.side[r] - v.upper.side[r]) + v.upper.side[r] * v.upper.mass[r] * ea
        p -= v.lower.side[r] * v.lower.mass[r] * eb
        p = 0.0 if v.upper.side[r] > v.lower.side[r] else p  # the ends are out of order, on either side of zero
        v.log_p[r] = base + sma_log(p)
        v.upper.exponent[r], v.lower.exponent[r], v.p[r] = ea, eb, p
        p = 1 / p
        da, db = v.upper.density[r] * ea * p, -v.lower.density[r] * eb * p
        v.da[r], v.db[r], v.dab[r] = da, db, -da * db
        v.daa[r], v.dbb[r] = da * (v.upper.slope[r] - da), db * (v.lower.slope[r] - db)


cdef void logit_interval(Interval* v, Py_ssize_t n) noexcept nogil:
    """F(a) - F(b) = F(a) F(-b) (1 - exp(b - a)), a product that never cancels."""
    cdef Py_ssize_t r
    cdef double a, b, ea, eb, gap, inverse, fa, fb, odds
    for r in range(n):
        v.da[r], v.db[r] = sma_exp(-fabs(v.a[r])), sma_exp(-fabs(v.b[r]))
        v.dab[r] = -sma_expm1(v.b[r] - v.a[r])
    for r in range(n):
        a, b, ea, eb, gap = v.a[r], v.b[r], v.da[r], v.db[r], v.dab[r]
        inverse = 1 / ((1 + ea) * (1 + eb) * gap)
        fa, fb, odds = inverse * (1 + eb) * gap, inverse * (1 + ea) * gap, inverse * (1 + ea) * (1 + eb) * (1 - gap)
        v.log_p[r] = (a if a < 0 else 0.0) - (b if b > 0 else 0.0) + sma_log(gap * fa * fb)
        v.da[r], v.db[r] = (fa if a < 0 else ea * fa) + odds, -(fb if b > 0 else eb * fb) - odds
        odds *= 1 + odds
        v.daa[r], v.dbb[r], v.dab[r] = -ea * fa * fa - odds, -eb * fb * fb - odds, odds


cdef void logit_end(const double* t, double sign, double* log_p, double* first, double* second,
                    Py_ssize_t n) noexcept nogil:
    """log F(sign * t) and its derivatives in t."""
    cdef Py_ssize_t r
    cdef double u, e, f
    for r in range(n):
        first[r] = sma_exp(-fabs(t[r]))
    for r in range(n):
        u, e = sign * t[r], first[r]
        f = 1 / (1 + e)
        log_p[r] = (u if u < 0 else 0.0) + sma_log(f)
        first[r], second[r] = sign * (f if u < 0 else e * f), -e * f * f


cdef void interval(Interval* v, int link, bint has_upper, bint has_lower, Py_ssize_t n) noexcept nogil:
    """Fill in `v` for n pairs of ends. An absent end is infinite, and its derivatives are zero.

    log_p is -inf where a <= b.
    """
    if link != LOGIT:
        any_interval(v, link, has_upper, has_lower, n)
    elif has_upper and has_lower:
        logit_interval(v, n)
    else:
        fill(v.dab, 0, n)
        if has_upper:
            fill(v.db, 0, n)
            fill(v.dbb, 0, n)
            logit_end(v.a, 1, v.log_p, v.da, v.daa, n)
        else:
            fill(v.da, 0, n)
            fill(v.daa, 0, n)
            logit_end(v.b, -1, v.log_p, v.db, v.dbb, n)
