# The mean of a link's tail over a box: T(m, w) = E F(m + sum_d w_d U_d) with U_d ~ U(-1/2, 1/2), or E (1 - F), with
# its gradient and Hessian in (m, w). Include links.pxi first.
#
# On a narrow box F is interpolated by a polynomial, whose mean follows from the moments of the sum; the cost is
# quadratic in the dimension. Wide boxes go to boxes_split.pxi.

from libc.math cimport M_PI, cos, sqrt

cdef enum:
    MAX_TERMS = 20  # of the even and of the odd part of the polynomial
    MAX_DEPTH = 10
    MAX_LATTICE = 4096
    MAX_PIECES = 1 << 19

# Lengths are measured in units of 1 / rate, over which F changes about as much as the logistic does over 1.
cdef double[5] LINK_RATES = [1.0, 1.3, 2.6, 2.6, M_PI]
cdef double WIDEST = 5.5  # the largest half-width that one polynomial serves
cdef double NARROWEST = 0.25  # on a shorter stretch, rounding would spoil the polynomial's derivatives
cdef double SATURATED = 40  # beyond this, F is 1 for every link but the Cauchy

cdef double NODES[MAX_TERMS + 1][MAX_TERMS]
cdef double TO_CHEBYSHEV[MAX_TERMS + 1][2][MAX_TERMS][MAX_TERMS]  # by terms, parity, coefficient and node
cdef double TO_DERIVATIVE[2 * MAX_TERMS][2 * MAX_TERMS]  # [k][j] is the jth derivative of T_k at zero


cdef void make_tables() noexcept:
    cdef int terms, k, j
    cdef double angle
    for terms in range(1, MAX_TERMS + 1):
        for j in range(terms):
            angle = (j + 0.5) * M_PI / (2 * terms)
            NODES[terms][j] = cos(angle)
            for k in range(2 * terms):
                TO_CHEBYSHEV[terms][k % 2][k // 2][j] = cos(k * angle) / terms * (1 if k else 0.5)
    TO_DERIVATIVE[0][0] = TO_DERIVATIVE[1][1] = 1
    for k in range(2, 2 * MAX_TERMS):
        for j in range(k + 1):
            TO_DERIVATIVE[k][j] = (2 * j * TO_DERIVATIVE[k - 1][j - 1] if j else 0) - TO_DERIVATIVE[k - 2][j]


make_tables()


cdef struct Series:
    sma_vec[MAX_TERMS] at


cdef struct Dimension:
    # The series in s^2 of E exp(s w U) and of its two derivatives in w; the products of `moments` and of `first`
    # with the earlier dimensions' moments; and the polynomial's derivatives after averaging over the later dimensions.
    Series moments, first, second, earlier, earlier_first, even, odd


cdef struct Batch:
    # Up to TILE boxes. `side` is 1 for the lower tail and -1 for the upper, and T is in units of exp(base).
    double[STRIDE] side
    double[STRIDE] base
    double[STRIDE] whole  # exp(-base)
    double[STRIDE] decay  # a lower bound on the slope of log F, away from the box's highest corner and from zero
    double[STRIDE] rate
    double[STRIDE] radius
    double[STRIDE] difficulty
    double[STRIDE] multiplicity
    double[MAX_LATTICE] lattice
    double* y  # a column for m, then one for each w
    double* jet  # a column for T, one for each derivative, then the Hessian's lower triangle


cdef struct TailWork:
    int link
    bint derivatives
    Py_ssize_t n_dimensions, pieces_left
    Tail values
    double[STRIDE] points
    Dimension[MAX_DIMENSIONS] dimensions
    double[STRIDE * 2] total  # room for one jet
    Batch[MAX_DEPTH] batches  # the boxes, their pieces, the pieces' pieces...


cdef inline Py_ssize_t jet_size(Py_ssize_t n_variables) noexcept nogil:
    return 1 + n_variables + packed(n_variables, 0)


cdef inline sma_vec inner(const sma_vec* a, const sma_vec* b, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t j
    cdef sma_vec total = a[0] * b[0]
    for j in range(1, n):
        total += a[j] * b[j]
    return total


cdef void smooth(Series* out, const Series* derivatives, const Series* moments, Py_ssize_t terms) noexcept nogil:
    """Average a polynomial, given by every second derivative, over one dimension. `out` may be `derivatives`."""
    cdef Py_ssize_t k
    for k in range(terms):
        out.at[k] = inner(derivatives.at + k, moments.at, terms - k)


cdef void multiply(Series* out, const Series* a, const Series* b, Py_ssize_t terms) noexcept nogil:
    cdef Py_ssize_t j, k
    cdef sma_vec total
    for k in range(terms):
        total = a.at[0] * b.at[k]
        for j in range(1, k + 1):
            total += a.at[j] * b.at[k - j]
        out.at[k] = total


cdef void sample(TailWork* work, Batch* batch, Py_ssize_t r, double direction, Py_ssize_t terms,
                 Series* out) noexcept nogil:
    """The tail at the nodes on one side of the centre, for the boxes in one vector."""
    cdef Py_ssize_t j
    cdef double mass
    cdef double* points = work.points
    for j in range(terms):
        vector(points, j)[0] = vector(batch.y + r, 0)[0] + direction * NODES[terms][j] * vector(batch.radius + r, 0)[0]
    tail(&work.values, work.link, points, terms * SMA_LANES)
    for j in range(terms):
        vector(work.values.exponent, j)[0] -= vector(batch.base + r, 0)[0]
        vector(work.values.side, j)[0] *= vector(batch.side + r, 0)[0]
        vector(points, j)[0] = vector(batch.whole + r, 0)[0]
    for j in range(terms * SMA_LANES):
        mass = work.values.mass[j] * sma_exp(work.values.exponent[j])
        (<double*>out.at)[j] = mass if work.values.side[j] > 0 else work.points[j] - mass


cdef void interpolate(Series* out, const Series* values, int parity, Py_ssize_t terms) noexcept nogil:
    """Turn twice the even or odd part at the nodes into derivatives at the centre.

    The two steps must not be merged: only between them is the rounding error itself a small polynomial.
    """
    cdef Py_ssize_t j, k
    cdef Series chebyshev
    cdef sma_vec total
    for k in range(terms):
        total = TO_CHEBYSHEV[terms][parity][k][0] * values.at[0]
        for j in range(1, terms):
            total += TO_CHEBYSHEV[terms][parity][k][j] * values.at[j]
        chebyshev.at[k] = total
    for j in range(terms):
        total = sma_splat(0)
        for k in range(j, terms):
            total += TO_DERIVATIVE[2 * k + parity][2 * j + parity] * chebyshev.at[k]
        out.at[j] = total


cdef void uniform_moments(Dimension* out, sma_vec half_width, Py_ssize_t terms) noexcept nogil:
    cdef Py_ssize_t k
    cdef sma_vec term
    out.moments.at[0] = sma_splat(1)
    out.first.at[0] = out.second.at[0] = sma_splat(0)
    for k in range(1, terms):
        term = out.moments.at[k - 1] * (1.0 / (2 * k * (2 * k + 1)))
        out.second.at[k] = term * (k * (k - 0.5))
        term *= half_width
        out.first.at[k], out.moments.at[k] = term * <double>k, term * half_width


cdef void polynomial_means(TailWork* work, Batch* batch, Py_ssize_t r, Py_ssize_t terms) noexcept nogil:
    """Fill the jets of one vector of narrow boxes."""
    cdef Py_ssize_t j, d, n = work.n_dimensions
    cdef Dimension* dimensions = work.dimensions
    cdef Series right, left, even, odd
    cdef sma_vec unit = sma_splat(1) / vector(batch.radius + r, 0)[0]
    sample(work, batch, r, 1, terms, &right)
    sample(work, batch, r, -1, terms, &left)
    for j in range(terms):
        right.at[j], left.at[j] = right.at[j] + left.at[j], right.at[j] - left.at[j]
    interpolate(&even, &right, 0, terms)
    interpolate(&odd, &left, 1, terms)
    for d in range(n - 1, -1, -1):
        uniform_moments(dimensions + d, 0.5 * unit * column(batch.y + r, 1 + d)[0], terms)
        dimensions[d].even, dimensions[d].odd = even, odd
        smooth(&even, &even, &dimensions[d].moments, terms)
        smooth(&odd, &odd, &dimensions[d].moments, terms)
    column(batch.jet + r, 0)[0] = even.at[0]
    column(batch.jet + r, 1)[0] = odd.at[0] * unit
    column(batch.jet + r, n + 2)[0] = even.at[1] * unit * unit
    if work.derivatives:
        width_derivatives(dimensions, n, terms, unit, batch.jet + STRIDE + r, batch.jet + (n + 2) * STRIDE + r)


cdef void width_derivatives(Dimension* dimensions, Py_ssize_t n, Py_ssize_t terms, sma_vec unit, double* gradient,
                            double* hessian) noexcept nogil:
    cdef Py_ssize_t d, e
    cdef Dimension* own
    cdef Series spare
    cdef sma_vec square = unit * unit
    for d in range(n):
        own = dimensions + d
        if d == 0:
            own.earlier, own.earlier_first, spare = own.moments, own.first, own.second
        else:
            multiply(&own.earlier, &dimensions[d - 1].earlier, &own.moments, terms if d + 1 < n else 0)
            multiply(&own.earlier_first, &dimensions[d - 1].earlier, &own.first, terms)
            multiply(&spare, &dimensions[d - 1].earlier, &own.second, terms)
        column(gradient, d + 1)[0] = unit * inner(own.even.at, own.earlier_first.at, terms)
        column(hessian, packed(d + 1, 0))[0] = square * inner(own.odd.at, own.earlier_first.at, terms)
        column(hessian, packed(d + 1, d + 1))[0] = square * inner(own.even.at, spare.at, terms)
        for e in range(d - 1, -1, -1):
            if e == d - 1:
                smooth(&spare, &own.even, &own.first, terms)
            else:
                smooth(&spare, &spare, &dimensions[e + 1].moments, terms)
            column(hessian, packed(d + 1, e + 1))[0] = square * inner(spare.at, dimensions[e].earlier_first.at, terms)


cdef void measure(TailWork* work, Batch* batch, Py_ssize_t n) noexcept nogil:
    """Set each box's half-width, and put the sum of its squared half-widths in `difficulty`."""
    cdef Py_ssize_t d, r
    cdef double width
    fill(batch.radius, 0, n)
    fill(batch.difficulty, 0, n)
    for d in range(work.n_dimensions):
        for r in range(n):
            width = 0.5 * batch.y[(d + 1) * STRIDE + r]
            batch.radius[r] += fabs(width)
            batch.difficulty[r] += width * width


cdef void assess(TailWork* work, Batch* batch, Py_ssize_t n) noexcept nogil:
    """Lower the rate of boxes that lie where F is flat, and set the stretch and difficulty of the interpolation."""
    cdef Py_ssize_t r
    cdef double radius, gap, rate
    cdef bint cauchy = work.link == CAUCHIT
    for r in range(n):
        radius = batch.radius[r]
        gap = (fabs(batch.y[r]) if cauchy else batch.side[r] * batch.y[r]) - radius
        rate = M_PI / (gap if gap > 1 else 1.0) if cauchy else (1 / (radius + 1) if gap > SATURATED else INFINITY)
        rate = rate if rate < batch.rate[r] else batch.rate[r]
        # A sum of many widths seldom comes near its bounds, so the polynomial may be less exact there.
        batch.difficulty[r] = rate * sqrt(radius * sqrt(batch.difficulty[r]))
        batch.radius[r], batch.rate[r] = radius if radius * rate > NARROWEST else NARROWEST / rate, rate


cdef bint batch_means(TailWork* work, Py_ssize_t depth, Py_ssize_t n) noexcept nogil:
    """Fill the jets of a measured batch; return whether that was possible within the limits."""
    cdef Batch* batch = work.batches + depth
    cdef Py_ssize_t r, lane
    cdef double hardest
    assess(work, batch, n)
    for r from 0 <= r < n by SMA_LANES:
        hardest = -1
        for lane in range(r, r + SMA_LANES):
            if hardest < batch.difficulty[lane] <= WIDEST:
                hardest = batch.difficulty[lane]
        if hardest >= 0:
            polynomial_means(work, batch, r, min(<Py_ssize_t>MAX_TERMS, <Py_ssize_t>(5.5 + 2.7 * hardest)))
    for r in range(n):
        if not batch.difficulty[r] <= WIDEST and not split_mean(work, depth, r):
            return False
    return True


cdef bint tail_means(TailWork* work, Py_ssize_t n) noexcept nogil:
    """Fill in the first batch from its `y`, each box for the tail in which its centre lies."""
    cdef Batch* batch = work.batches
    cdef Py_ssize_t r
    cdef double top, decay, least = LINK_RATES[work.link]
    measure(work, batch, n)
    for r in range(n):
        batch.side[r] = 1.0 if batch.y[r] <= 0 else -1.0
        top = batch.radius[r] - fabs(batch.y[r])
        work.points[r] = batch.side[r] * (top if top < -1e-9 else -1e-9)
    tail(&work.values, work.link, work.points, n)
    for r in range(n):
        decay = work.values.density[r] / work.values.mass[r]
        batch.base[r], batch.decay[r] = work.values.exponent[r], decay
        batch.whole[r], batch.rate[r] = sma_exp(-batch.base[r]), least + 0.8 * (decay - 1 if decay > 1 else 0.0)
    return batch_means(work, 0, n)
