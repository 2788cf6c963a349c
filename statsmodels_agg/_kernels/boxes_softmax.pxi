# The mean of a softmax probability over a box, by a product of Gauss-Legendre rules. Include softmax.pxi first.
#
# The *integrands* are the probability and its first and second derivatives in the levels' indices. Their moments
# against 1, U_i and U_i U_j are summed one dimension at a time, so that a node costs little more than its softmax.

from libc.math cimport asinh, ceil

from numpy.polynomial.legendre import leggauss

cdef enum:
    GROUP = 32  # boxes that share a rule
    MAX_ORDER = 24
    MAX_PANELS = 256
    MAX_NODES = 1 << 22

cdef double PANEL = 16  # the largest change in a difference of indices that one rule serves
cdef double DIGITS = 16.5  # minus the log of the error allowed in each dimension
cdef double GAUSS_NODES[MAX_ORDER + 1][MAX_ORDER]
cdef double GAUSS_WEIGHTS[MAX_ORDER + 1][MAX_ORDER]

for _order in range(1, MAX_ORDER + 1):
    for _j, (_node, _weight) in enumerate(zip(*leggauss(_order))):
        GAUSS_NODES[_order][_j], GAUSS_WEIGHTS[_order][_j] = (_node + 1) / 2, _weight / 2


cdef struct Cubature:
    Py_ssize_t n_equations, n_dimensions, n_integrands, label, size
    int order
    Py_ssize_t[MAX_DIMENSIONS] panels
    Py_ssize_t[MAX_DIMENSIONS] points
    double[GROUP] base  # an upper bound on the log-probability, which the integrands leave out
    const double* y  # for each equation, a column for the index at the centre and one for each dimension's change
    double* indices  # for each depth, a column per level
    double* spare  # three columns
    double* moments[MAX_DIMENSIONS + 1]  # for each depth, by pair of variables and by integrand, GROUP values


cdef inline double lead(Cubature* c, Py_ssize_t level, Py_ssize_t i, Py_ssize_t r) noexcept nogil:
    """Variable i of box r for its own level, less that for another."""
    cdef Py_ssize_t step = (c.n_dimensions + 1) * STRIDE
    cdef const double* y = c.y + i * STRIDE + r
    return (y[(c.label - 1) * step] if c.label else 0.0) - (y[(level - 1) * step] if level else 0.0)


cdef void survey(Cubature* c, double* spreads) noexcept nogil:
    """Set `base`, and for each dimension the largest change in a difference of indices that matters."""
    cdef Py_ssize_t d, k, r
    cdef double centre, reach
    cdef double[MAX_DIMENSIONS] low, high, change
    fill(spreads, 1e-3, c.n_dimensions)
    for r in range(c.size):
        c.base[r] = 0
        for d in range(c.n_dimensions):
            low[d] = high[d] = 0
        for k in range(c.n_equations + 1):
            centre, reach = lead(c, k, 0, r), 0
            for d in range(c.n_dimensions):
                change[d] = lead(c, k, d + 1, r)
                reach += 0.5 * fabs(change[d])
            c.base[r] = min(c.base[r], centre + reach)
            # A level that is far behind the box's own level everywhere needs no nodes.
            for d in range(c.n_dimensions if centre - reach < 2 * DIGITS else 0):
                low[d], high[d] = min(low[d], change[d]), max(high[d], change[d])
        for d in range(c.n_dimensions):
            spreads[d] = max(spreads[d], high[d] - low[d])


cdef bint choose_rule(Cubature* c) noexcept nogil:
    """Size the rule by the distance to the softmax's nearest pole; return whether it is within the limits."""
    cdef Py_ssize_t d
    cdef double nodes = 1, panels = 1
    cdef double[MAX_DIMENSIONS] spreads
    survey(c, spreads)
    for d in range(c.n_dimensions):
        panels *= ceil(spreads[d] / PANEL)
        if not panels <= MAX_PANELS:
            return False
        c.panels[d] = <Py_ssize_t>ceil(spreads[d] / PANEL)
        c.points[d] = <Py_ssize_t>ceil(DIGITS / (2 * asinh(2 * M_PI * c.panels[d] / spreads[d])))
        c.points[d] = max(c.points[d], 2 if spreads[d] < 0.16 else 3)  # the bound is loose for so few points
        nodes *= c.points[d]
    # Many panels mean separation more often than a maximum, and are not worth as much time.
    return nodes * panels <= (MAX_NODES if panels < 4 else MAX_NODES // 32)


cdef void integrands(Cubature* c) noexcept nogil:
    cdef Py_ssize_t k, l, r, m = c.n_equations
    cdef double* probabilities = c.indices + STRIDE
    cdef double* out = c.moments[0]
    cdef double* second
    cdef double* log_p = c.spare
    cdef sma_vec own, pk, first
    softmax(c.indices, m + 1, c.label, log_p, log_p + STRIDE, c.size)
    for r in range(c.size):
        out[r] = sma_exp(log_p[r] - c.base[r])
    for r from 0 <= r < (c.size if c.order else 0) by SMA_LANES:
        own, second = vector(out + r, 0)[0], out + (1 + m) * GROUP + r
        for k in range(m):
            pk = column(probabilities + r, k)[0]
            first = own * (<double>(c.label == k + 1) - pk)
            vector(out + (1 + k) * GROUP + r, 0)[0] = first
            for l in range(k + 1 if c.order == 2 else 0):
                vector(second, 0)[0] = (first * (<double>(c.label == l + 1) - column(probabilities + r, l)[0])
                                        + own * pk * (column(probabilities + r, l)[0] - <double>(k == l)))
                second += GROUP


cdef inline void add_multiple(double* out, const double* values, double factor, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(n // SMA_LANES):
        vector(out, j)[0] += factor * vector(values, j)[0]


cdef void integrate(Cubature* c, Py_ssize_t depth) noexcept nogil:
    """Fill the moments over the first `depth` dimensions, around that depth's indices."""
    if depth == 0:
        integrands(c)
        return
    cdef Py_ssize_t i, j, k, r, panel, n = c.n_dimensions + 1, block = c.n_integrands * GROUP
    cdef Py_ssize_t panels = c.panels[depth - 1], points = c.points[depth - 1]
    cdef double* outer = c.indices + depth * (c.n_equations + 1) * STRIDE
    cdef double* inner = outer - (c.n_equations + 1) * STRIDE
    cdef double* out = c.moments[depth]
    cdef const double* part = c.moments[depth - 1]
    cdef double u, weight
    fill(out, 0, packed(depth + 1, 0) * block)
    for panel in range(panels):
        for j in range(points):
            u, weight = (panel + GAUSS_NODES[points][j]) / panels - 0.5, GAUSS_WEIGHTS[points][j] / panels
            for r from 0 <= r < c.size by SMA_LANES:
                column(inner + r, 0)[0] = sma_splat(0)
                for k in range(c.n_equations):
                    column(inner + r, k + 1)[0] = column(outer + r, k + 1)[0] + u * column(c.y + r, k * n + depth)[0]
            integrate(c, depth - 1)
            add_multiple(out, part, weight, packed(depth, 0) * block)
            for i in range(depth):
                add_multiple(out + packed(depth, i) * block, part + packed(i, 0) * block, weight * u, block)
            add_multiple(out + packed(depth, depth) * block, part, weight * u * u, block)


cdef bint softmax_means(Cubature* c, double* log_p, double* gradient, double* hessian) noexcept nogil:
    """For one group, write the log of the mean, and the mean's derivatives in `y` as shares of the mean."""
    cdef Py_ssize_t i, j, k, l, r, m = c.n_equations, n = c.n_dimensions + 1, block = c.n_integrands * GROUP
    cdef double* moments = c.moments[n - 1]
    cdef double* inverse = c.spare
    if not choose_rule(c):
        return False
    fill(c.indices + (n - 1) * (m + 1) * STRIDE, 0, c.size)
    for k in range(m):
        memcpy(c.indices + ((n - 1) * (m + 1) + k + 1) * STRIDE, c.y + k * n * STRIDE, c.size * sizeof(double))
    integrate(c, n - 1)
    for r in range(c.size):
        log_p[r], inverse[r] = c.base[r] + sma_log(moments[r]), 1 / moments[r]
    for k in range(m if c.order else 0):
        for i in range(n):
            product(gradient + (k * n + i) * STRIDE, moments + packed(i, 0) * block + (1 + k) * GROUP, inverse, c.size)
            for l in range(k + 1 if c.order == 2 else 0):
                for j in range(n if l < k else i + 1):
                    product(hessian + packed(k * n + i, l * n + j) * STRIDE,
                            moments + packed(max(i, j), min(i, j)) * block + (1 + m + packed(k, l)) * GROUP,
                            inverse, c.size)
    return True
