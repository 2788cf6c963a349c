# The chain rule from an interval's ends to the blocks of coefficients. Include links.pxi first.

cdef struct Chain:
    # The chain rule's weights for each block of coefficients (c: common slopes, z: scale, u and l: the upper and
    # lower cut with its free slopes) and for each pair of blocks.
    double[STRIDE] scale
    double[STRIDE] c
    double[STRIDE] z
    double[STRIDE] u
    double[STRIDE] l
    double[STRIDE] cc
    double[STRIDE] uc
    double[STRIDE] lc
    double[STRIDE] uu
    double[STRIDE] ul
    double[STRIDE] ll
    double[STRIDE] zz
    double[STRIDE] zc
    double[STRIDE] zu
    double[STRIDE] zl


cdef struct IntervalWork:
    Interval ends
    Chain chain


cdef void inverse_scales(double* out, const double* columns, Py_ssize_t m, const double* gamma, double sigma,
                         Py_ssize_t n) noexcept nogil:
    """out = exp(-z'gamma) / sigma, from m columns of -z."""
    cdef Py_ssize_t r
    cdef double inverse = 1 / sigma
    fill(out, 0 if m else inverse, n)
    sma_combine(out, columns, m, gamma, STRIDE, n)
    for r in range(n if m else 0):
        out[r] = sma_exp(out[r]) * inverse


cdef void chain_rule(IntervalWork* work, const double* weights, bint scaled, bint second, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t r
    cdef double w, a, b, along_a, along_b
    for r in range(n):
        w = weights[r] * work.chain.scale[r]
        work.chain.u[r], work.chain.l[r] = w * work.ends.da[r], w * work.ends.db[r]
        work.chain.c[r] = work.chain.u[r] + work.chain.l[r]
    if second:
        for r in range(n):
            w = weights[r] * work.chain.scale[r] * work.chain.scale[r]
            a, b = w * work.ends.daa[r], w * work.ends.dbb[r]
            w *= work.ends.dab[r]
            work.chain.uu[r], work.chain.ll[r], work.chain.ul[r] = a, b, w
            work.chain.uc[r], work.chain.lc[r], work.chain.cc[r] = a + w, b + w, (a + w) + (b + w)
    if scaled:
        for r in range(n):
            a, b = work.ends.a[r], work.ends.b[r]
            along_a = weights[r] * (a * work.ends.daa[r] + b * work.ends.dab[r] + work.ends.da[r])
            along_b = weights[r] * (a * work.ends.dab[r] + b * work.ends.dbb[r] + work.ends.db[r])
            work.chain.z[r] = weights[r] * (a * work.ends.da[r] + b * work.ends.db[r])
            work.chain.zz[r] = a * along_a + b * along_b
            work.chain.zu[r], work.chain.zl[r] = work.chain.scale[r] * along_a, work.chain.scale[r] * along_b
            work.chain.zc[r] = work.chain.zu[r] + work.chain.zl[r]
