# The mean of a softmax probability over a box, by a product of Gauss-Legendre rules on each of a few panels.
#
# Indices are measured from that of the box's own level. The other levels are its *rivals*, one for each equation: the
# reference level takes the place of the box's own. With p the probability and p_k a rival's, the *integrands* p, p p_k
# and p p_k p_l give every derivative. Their moments against 1, U_i and U_i U_j are summed one dimension at a time. The
# exponential of an index is a product of one factor for each dimension, so a node costs one division and no exp.

from libc.math cimport asinh, ceil, exp

from numpy.polynomial.legendre import leggauss

cdef enum:
    GROUP = 8  # boxes that share a rule: the same for every width of vector
    MAX_ORDER = 24
    MAX_PANELS = 256
    FEW_NODES = 1 << 11
    MAX_NODES = 1 << 22

cdef double PANEL = 16  # the largest change in a difference of indices that one rule serves
cdef double FINE = 16.5, COARSE = 12  # minus the log of the error allowed in each dimension
cdef double GAUSS_NODES[MAX_ORDER + 1][MAX_ORDER]
cdef double GAUSS_WEIGHTS[MAX_ORDER + 1][MAX_ORDER]

for _order in range(1, MAX_ORDER + 1):
    for _j, (_node, _weight) in enumerate(zip(*leggauss(_order))):
        GAUSS_NODES[_order][_j], GAUSS_WEIGHTS[_order][_j] = _node / 2, _weight / 2


cdef struct Axis:
    Py_ssize_t panels, points
    double spread  # the largest change in a difference of indices that matters
    double[3][MAX_ORDER] weights  # times 1, U and U^2, in the current panel
    sma_vec* factors  # by rival and node
    sma_vec* terms  # by rival: the exponential of the index, with this axis and those before it at the panel's centre
    sma_vec* parts  # by node: the moments over the axes before this one


cdef struct Cubature:
    Py_ssize_t n_equations, n_dimensions, n_axes, n_integrands, label
    int order
    Axis[MAX_DIMENSIONS] axes
    double[GROUP] base  # an upper bound on the log-probability, which the moments leave out
    double* leads  # by variable and rival, GROUP values: the index at the centre, then its change along each axis
    sma_vec* own_term
    sma_vec* rivals  # by rival and node of the first axis: the probability
    sma_vec* panel  # by moment and integrand, over one panel
    sma_vec* moments  # the same over the box


cdef inline double* lead(Cubature* c, Py_ssize_t i, Py_ssize_t k) noexcept nogil:
    return c.leads + (i * c.n_equations + k) * GROUP


cdef inline Py_ssize_t n_moments(Py_ssize_t n_axes, int order) noexcept nogil:
    """The Hessian needs a lower triangle of the variables 1, U_1, U_2, ...; the score only its first column."""
    return packed(n_axes + 1, 0) if order == 2 else n_axes + 1


cdef inline double larger(double a, double b) noexcept nogil:
    return a if a > b else b


cdef void load_leads(Cubature* c, const double* y) noexcept nogil:
    cdef Py_ssize_t i, k, r, n = c.n_dimensions + 1
    cdef sma_vec own, rival, zero = sma_splat(0)
    for i in range(n):
        for r in range(GROUP // SMA_LANES):
            own = column(y, (c.label - 1) * n + i)[r] if c.label else zero
            for k in range(c.n_equations):
                rival = zero if k + 1 == c.label else column(y, k * n + i)[r]
                vector(lead(c, i, k), r)[0] = rival - own


cdef void survey(Cubature* c) noexcept nogil:
    """Set `base` and the axes' spreads."""
    cdef Py_ssize_t d, k, r
    cdef double change
    cdef double[GROUP] reach, base
    cdef double[MAX_DIMENSIONS][GROUP] fall, rise
    fill(base, 0, GROUP)
    fill(fall[0], 0, c.n_axes * GROUP)
    fill(rise[0], 0, c.n_axes * GROUP)
    for k in range(c.n_equations):
        fill(reach, 0, GROUP)
        for d in range(c.n_axes):
            for r in range(GROUP):
                reach[r] += 0.5 * fabs(lead(c, d + 1, k)[r])
        for r in range(GROUP):
            base[r] = larger(base[r], lead(c, 0, k)[r] - reach[r])
            reach[r] += lead(c, 0, k)[r]
        for d in range(c.n_axes):
            for r in range(GROUP):
                change = lead(c, d + 1, k)[r]
                change = change if reach[r] > -2 * FINE else 0.0  # a rival far behind everywhere needs no nodes
                fall[d][r], rise[d][r] = larger(fall[d][r], -change), larger(rise[d][r], change)
    for r in range(GROUP):
        c.base[r] = -base[r]
    for d in range(c.n_axes):
        change = 1e-3
        for r in range(GROUP):
            change = larger(change, fall[d][r] + rise[d][r])
        c.axes[d].spread = change


cdef double size_rule(Cubature* c, bint thrifty) noexcept nogil:
    """Give each axis its points, by the distance to the softmax's nearest pole; return the number of nodes.

    In up to four dimensions only an axis with several panels may be coarse, so that narrower boxes in the group lose
    nothing.
    """
    cdef Py_ssize_t d
    cdef Axis* axis
    cdef double digits, spread, nodes = 1
    for d in range(c.n_axes):
        axis = c.axes + d
        digits, spread = COARSE if thrifty and (c.n_axes > 4 or axis.panels > 1) else FINE, axis.spread / axis.panels
        axis.points = 2
        if spread > 10 * exp(-digits / 4):  # the bound below is loose for two points
            axis.points = max(3, <int>ceil(digits / (2 * asinh(2 * M_PI / spread))))
        nodes *= axis.points * axis.panels
    return nodes


cdef Py_ssize_t choose_rule(Cubature* c) noexcept nogil:
    """Return the number of panels, or zero if the rule would be past the limits."""
    cdef Py_ssize_t d
    cdef double nodes, panels = 1
    survey(c)
    for d in range(c.n_axes):
        panels *= ceil(c.axes[d].spread / PANEL)
        if not panels <= MAX_PANELS:
            return 0
        c.axes[d].panels = <Py_ssize_t>ceil(c.axes[d].spread / PANEL)
    nodes = size_rule(c, False)
    if nodes > FEW_NODES:
        nodes = size_rule(c, True)
    # Many panels mean separation more often than a maximum, and are not worth as much time.
    return <Py_ssize_t>panels if nodes <= (MAX_NODES if panels < 4 else MAX_NODES // 4) else 0


cdef inline void exponentiate(sma_vec* vectors, Py_ssize_t n) noexcept nogil:
    """Take capped exponentials. Only the factor of a rival that needs no nodes can pass the cap; it stays finite."""
    cdef Py_ssize_t r
    cdef double* values = <double*>vectors
    cdef double cap = 2 * PANEL
    for r in range(n * SMA_LANES):
        values[r] = sma_exp(cap if values[r] > cap else values[r])


cdef void set_factors(Cubature* c, Py_ssize_t r) noexcept nogil:
    """Tabulate the factors of the group's vector r, which are the same in every panel."""
    cdef Py_ssize_t d, j, k, points, m = c.n_equations
    cdef sma_vec* factors
    cdef sma_vec change
    for d in range(c.n_axes):
        factors, points = c.axes[d].factors, c.axes[d].points
        for k in range(m):
            change = vector(lead(c, d + 1, k), r)[0] * (1.0 / c.axes[d].panels)
            for j in range(points):
                factors[k * points + j] = change * GAUSS_NODES[points][j]
        exponentiate(factors, m * points)


cdef sma_vec enter_panel(Cubature* c, Py_ssize_t r, Py_ssize_t panel) noexcept nogil:
    """Set the weights, and the terms at the panel's centre over the largest; return the multiplier of its moments."""
    cdef Py_ssize_t d, j, k, m = c.n_equations
    cdef Axis* axis
    cdef double u, centre, weight
    cdef double[GROUP] largest
    cdef sma_vec* terms = c.axes[c.n_axes - 1].terms
    for k in range(m):
        terms[k] = vector(lead(c, 0, k), r)[0]
    for d in range(c.n_axes):
        axis = c.axes + d
        centre = (panel % axis.panels + 0.5) / axis.panels - 0.5
        panel //= axis.panels
        for k in range(m):
            terms[k] += centre * vector(lead(c, d + 1, k), r)[0]
        for j in range(axis.points):
            u, weight = centre + GAUSS_NODES[axis.points][j] / axis.panels, GAUSS_WEIGHTS[axis.points][j] / axis.panels
            axis.weights[0][j], axis.weights[1][j], axis.weights[2][j] = weight, weight * u, weight * u * u
    fill(largest, 0, GROUP)
    for k in range(m):
        for j in range(SMA_LANES):
            largest[j] = larger(largest[j], (<double*>(terms + k))[j])
    # The box's own term and the multiplier ride along after the rivals' terms.
    terms[m], terms[m + 1] = sma_splat(0), -vector(c.base, r)[0]
    for k in range(m + 2):
        terms[k] -= vector(largest, 0)[0]
    exponentiate(terms, m + 2)
    return terms[m + 1]


# A store through a vector may alias anything, so the loops below work on local copies, which can stay in registers.

cdef inline sma_vec weighted(const double* weights, const sma_vec* values, Py_ssize_t step,
                             Py_ssize_t points) noexcept nogil:
    cdef Py_ssize_t j
    cdef sma_vec total = weights[0] * values[0]
    for j in range(1, points):
        total += weights[j] * values[j * step]
    return total


cdef inline void sum_line(sma_vec* out, Py_ssize_t block, double[MAX_ORDER]* weights, const sma_vec* values,
                          Py_ssize_t points, int order) noexcept nogil:
    """Write one integrand's moments over the first axis."""
    cdef Py_ssize_t power
    for power in range(order + 1):
        out[power * block] = weighted(weights[power], values, 1, points)


cdef inline void integrate_line(Cubature* c, sma_vec* out, Py_ssize_t points, int order) noexcept nogil:
    cdef Py_ssize_t j, k, l, m = c.n_equations, block = c.n_integrands
    cdef const sma_vec* terms = c.axes[0].terms
    cdef const sma_vec* factors = c.axes[0].factors
    cdef sma_vec* rivals = c.rivals
    cdef sma_vec* pairs = out + 1 + m
    cdef sma_vec term
    cdef sma_vec[MAX_ORDER] own, first, second
    cdef double[3][MAX_ORDER] weights
    for j in range(points):
        own[j] = c.own_term[0]
        for k in range(3):
            weights[k][j] = c.axes[0].weights[k][j]
    for k in range(m):
        for j in range(points):
            own[j] += terms[k] * factors[k * points + j]
    for j in range(points):
        own[j] = 1 / own[j]
    sum_line(out, block, weights, own, points, order)
    for k in range(m):
        term = terms[k]
        for j in range(points):
            first[j] = term * factors[k * points + j] * own[j]
            if order == 2:
                rivals[k * points + j] = first[j]
            first[j] *= own[j]
        sum_line(out + 1 + k, block, weights, first, points, order)
        for l in range(k + 1 if order == 2 else 0):
            for j in range(points):
                second[j] = first[j] * rivals[l * points + j]
            sum_line(pairs, block, weights, second, points, order)
            pairs += 1


cdef inline void sum_parts(sma_vec* out, const double* weights, const sma_vec* parts, Py_ssize_t step,
                           Py_ssize_t points, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t j
    cdef double[MAX_ORDER] local
    for j in range(points):
        local[j] = weights[j]
    for j in range(n):
        out[j] = weighted(local, parts + j, step, points)


cdef inline void integrate_axis(Cubature* c, Py_ssize_t d, sma_vec* out, Py_ssize_t points, int order) noexcept nogil:
    if d == 0:
        integrate_line(c, out, points, order)
        return
    cdef Py_ssize_t i, j, k, m = c.n_equations, block = c.n_integrands, size = n_moments(d, order) * block
    cdef Axis* axis = c.axes + d
    cdef sma_vec* parts = axis.parts
    cdef sma_vec* inner = c.axes[d - 1].terms
    cdef const sma_vec* terms = axis.terms
    cdef const sma_vec* factors = axis.factors
    for j in range(points):
        for k in range(m):
            inner[k] = terms[k] * factors[k * points + j]
        integrate(c, d - 1, parts + j * size)
    sum_parts(out, axis.weights[0], parts, size, points, size)
    for i in range(d + 1 if order == 2 else 1):
        sum_parts(out + size + i * block, axis.weights[1], parts + packed(i, 0) * block, size, points, block)
    if order == 2:
        sum_parts(out + size + (d + 1) * block, axis.weights[2], parts, size, points, block)


cdef inline void integrate_unrolled(Cubature* c, Py_ssize_t d, sma_vec* out, int order) noexcept nogil:
    """Give the usual numbers of points loops of a known length."""
    cdef Py_ssize_t points = c.axes[d].points
    if points == 2:
        integrate_axis(c, d, out, 2, order)
    elif points == 3:
        integrate_axis(c, d, out, 3, order)
    elif points == 4:
        integrate_axis(c, d, out, 4, order)
    elif points == 5:
        integrate_axis(c, d, out, 5, order)
    else:
        integrate_axis(c, d, out, points, order)


cdef void integrate(Cubature* c, Py_ssize_t d, sma_vec* out) noexcept nogil:
    """Write the moments over the axes up to d."""
    if c.order == 2:
        integrate_unrolled(c, d, out, 2)
    else:
        integrate_unrolled(c, d, out, 1)


cdef void write_gradient(Cubature* c, double* gradient, sma_vec inverse) noexcept nogil:
    """Write the first derivatives. Raising the index of the box's own level lowers every rival's lead."""
    cdef Py_ssize_t i, k, n = c.n_dimensions + 1
    cdef sma_vec first, total
    for i in range(n):
        total = sma_splat(0)
        for k in range(c.n_equations):
            first = inverse * c.moments[(packed(i, 0) if c.order == 2 else i) * c.n_integrands + 1 + k]
            column(gradient, k * n + i)[0] = -first
            total += first
        if c.label:
            column(gradient, (c.label - 1) * n + i)[0] = total


cdef void write_hessian(Cubature* c, double* hessian, sma_vec inverse, Py_ssize_t i, Py_ssize_t j) noexcept nogil:
    """Write the second derivatives in variables i and j <= i of every pair of equations."""
    cdef Py_ssize_t k, l, m = c.n_equations, n = c.n_dimensions + 1, own = c.label - 1
    cdef sma_vec* first = c.moments + packed(i, j) * c.n_integrands + 1
    cdef sma_vec* second = first + m
    cdef sma_vec total = sma_splat(0)
    for k in range(m):
        for l in range(k + 1):
            second[packed(k, l)] *= 2 * inverse
        second[packed(k, k)] -= first[k] * inverse
    if c.label:
        for k in range(m):
            first[k] = sma_splat(0)
            for l in range(m):
                first[k] -= second[symmetric(k, l)]
            total -= first[k]
        for k in range(m):
            second[symmetric(k, own)] = total if k == own else first[k]
    for k in range(m):
        for l in range(k + 1):
            column(hessian, symmetric(k * n + i, l * n + j))[0] = second[packed(k, l)]
            column(hessian, symmetric(k * n + j, l * n + i))[0] = second[packed(k, l)]


cdef bint softmax_means(Cubature* c, const double* y, double* log_p, double* gradient, double* hessian) noexcept nogil:
    """For one group, write the log of the mean, and the mean's derivatives in `y` as shares of the mean.

    `y` has, for each equation, a column for the index at the centre and one for each dimension's change.
    """
    cdef Py_ssize_t i, j, r, panel, panels, size = n_moments(c.n_axes, c.order) * c.n_integrands
    cdef sma_vec factor
    load_leads(c, y)
    panels = choose_rule(c)
    if not panels:
        return False
    for r in range(GROUP // SMA_LANES):
        set_factors(c, r)
        memset(c.moments, 0, size * sizeof(sma_vec))
        for panel in range(panels):
            factor = enter_panel(c, r, panel)
            integrate(c, c.n_axes - 1, c.panel)
            for i in range(size):
                c.moments[i] += factor * c.panel[i]
        vector(log_p, r)[0], factor = c.moments[0], 1 / c.moments[0]
        write_gradient(c, gradient + r * SMA_LANES, factor)
        for i in range(c.n_dimensions + 1 if c.order == 2 else 0):
            for j in range(i + 1):
                write_hessian(c, hessian + r * SMA_LANES, factor, i, j)
    for r in range(GROUP):
        log_p[r] = c.base[r] + sma_log(log_p[r])
    return True
