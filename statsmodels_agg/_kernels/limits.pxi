# What a `BracketLaw` adds to the interval law: each row's own limits, and a density where they meet.
# Include links.pxi and chain.pxi first.

cdef struct Limits:
    double[STRIDE] lower
    double[STRIDE] upper
    double[STRIDE] point  # 1 where the row counts as an exact value, and otherwise 0
    double[STRIDE] log_width  # what such a row adds to the log-density of its standardised error
    double[8] zeros
    Py_ssize_t n_points


cdef inline void add_limits(Interval* v, const Limits* limits, bint has_upper, bint has_lower,
                            Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t r
    for r in range(n if has_upper else 0):
        v.a[r] += limits.upper[r]
    for r in range(n if has_lower else 0):
        v.b[r] += limits.lower[r]


cdef void find_points(Limits* limits, const double* scale, bint closed, Py_ssize_t n) noexcept nogil:
    """Mark the exact rows, and the brackets so narrow that a difference of two probabilities would lose its digits.

    Below a width of 1e-4 in units of the error, density times width is right to about 1e-9.
    """
    cdef Py_ssize_t r
    cdef double width
    limits.n_points = 0
    if not closed:
        return
    for r in range(n):
        limits.point[r] = 1.0 if (limits.upper[r] - limits.lower[r]) * scale[r] < 1e-4 else 0.0
    limits.n_points = <Py_ssize_t>sma_dot(limits.point, limits.point, n)
    for r in range(n if limits.n_points else 0):
        width = limits.upper[r] - limits.lower[r]
        limits.log_width[r] = sma_log(scale[r] * (width if width > 0 else 1.0))


cdef void point_densities(Interval* v, const Limits* limits, int link, Py_ssize_t n) noexcept nogil:
    """Replace the marked rows' results by the logistic or normal log-density, as a function of `a` alone."""
    cdef Py_ssize_t r
    cdef bint point
    cdef double log_p, bend
    for r in range(n):
        v.a[r] = 0.5 * (v.a[r] + v.b[r]) if limits.point[r] != 0 else v.a[r]
    tail(&v.upper, link, v.a, n)
    for r in range(n):
        point = limits.point[r] != 0
        log_p = v.upper.exponent[r] + sma_log(v.upper.density[r]) + limits.log_width[r]
        bend = 0.5 * (v.upper.slope[r] * v.upper.slope[r] - 1) if link == LOGIT else -1.0
        v.log_p[r] = log_p if point else v.log_p[r]
        v.da[r], v.daa[r] = v.upper.slope[r] if point else v.da[r], bend if point else v.daa[r]
        v.db[r], v.dab[r] = 0.0 if point else v.db[r], 0.0 if point else v.dab[r]
        v.dbb[r] = 0.0 if point else v.dbb[r]


cdef void chain_points(Chain* chain, const Limits* limits, const double* weights, bint averaged,
                       Py_ssize_t n) noexcept nogil:
    """Add the derivatives of a density's factor, the scale. If nodes are `averaged`, they are not those of its log."""
    cdef Py_ssize_t r
    for r in range(n if averaged else 0):
        chain.zz[r] += limits.point[r] * (2 * chain.z[r] + weights[r])
        chain.zc[r] += limits.point[r] * chain.c[r]
    for r in range(n):
        chain.z[r] += limits.point[r] * weights[r]
