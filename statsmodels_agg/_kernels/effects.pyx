"""Weighted sums of every level's probability and of its derivatives in the coefficients, in one reading of the rows.

In each family dP_k/dt_j is a factor m_k times one of three columns, as level k lies above, at or below equation j.
"""

include "tile.pxi"
include "links.pxi"
include "softmax.pxi"

cdef enum:  # as in families.fused.FORMS
    CUMULATIVE, CONTINUATION, ADJACENT, SOFTMAX, ONE_VS_REST

cdef enum:
    ABOVE, AT, BELOW


cdef struct State:
    int form, link
    # Levels, equations, the first level that has an equation, and the rows in the tile.
    Py_ssize_t n_levels, count, first, n
    # A column per level: the probabilities, and their derivatives along a direction.
    double* p
    double* dp
    # A column per equation: the thresholds, the direction, the derivative of a log-density or a gain, and room.
    double* t
    double* along
    double* bend
    double* work
    # A column per equation for each of ABOVE, AT and BELOW; and their derivatives along the direction.
    double* parts
    double* moves
    double* spare  # three columns
    double* ones
    Tail* tail


cdef inline double* part(double* parts, State* s, Py_ssize_t side, Py_ssize_t j) noexcept nogil:
    return parts + (side * s.count + j) * STRIDE


cdef inline double* for_level(double* parts, State* s, Py_ssize_t k, Py_ssize_t j) noexcept nogil:
    return part(parts, s, ABOVE if k - s.first > j else AT if k - s.first == j else BELOW, j)


cdef inline Py_ssize_t lowest(State* s, Py_ssize_t k) noexcept nogil:
    """The first equation on which level k depends."""
    return k - 1 if s.form == CUMULATIVE and k else 0


cdef inline Py_ssize_t beyond(State* s, Py_ssize_t k) noexcept nogil:
    return min(k + 1, s.count) if s.form <= CONTINUATION else s.count


cdef inline void scaled(double* out, const double* a, double factor, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t r
    for r in range(n // SMA_LANES):
        (<sma_vec*>out)[r] = (<const sma_vec*>a)[r] * factor


cdef inline void added(double* out, const double* a, double factor, const double* b, Py_ssize_t n) noexcept nogil:
    """out = a + factor * b."""
    cdef Py_ssize_t r
    for r in range(n // SMA_LANES):
        (<sma_vec*>out)[r] = (<const sma_vec*>a)[r] + (<const sma_vec*>b)[r] * factor


cdef inline void add_product(double* out, const double* a, const double* b, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t r
    for r in range(n // SMA_LANES):
        (<sma_vec*>out)[r] = (<sma_vec*>out)[r] + (<const sma_vec*>a)[r] * (<const sma_vec*>b)[r]


cdef void link_at(State* s, Py_ssize_t j) noexcept nogil:
    """Fill the tail at threshold j, with the exponent's exponential in its place; `bend` gets the tail's slope."""
    cdef Py_ssize_t r
    cdef Tail* v = s.tail
    cdef const double* t = s.t + j * STRIDE
    cdef double m, side
    if s.link == LOGIT:  # one exponential serves twice
        for r in range(s.n):
            v.exponent[r] = sma_exp(-fabs(t[r]))
        for r in range(s.n):
            m, side = 1 / (1 + v.exponent[r]), 1.0 if t[r] <= 0 else -1.0
            v.side[r], v.mass[r], v.density[r], v.slope[r] = side, m, m * m, side * (2 * m - 1)
    else:
        tail(v, s.link, t, s.n)
        for r in range(s.n):
            v.exponent[r] = sma_exp(v.exponent[r])
    scaled(s.bend + j * STRIDE, v.slope, 1, s.n)


cdef void cumulative(State* s) noexcept nogil:
    """Here m_k is one. Signed tails are differenced, so that a probability far out keeps its digits."""
    cdef Py_ssize_t j, r, n = s.n
    cdef Tail* v = s.tail
    cdef sma_vec* side = <sma_vec*>s.spare
    cdef sma_vec* mass = <sma_vec*>(s.spare + STRIDE)
    cdef sma_vec e, own_side, own_mass
    fill(s.spare, 1, n)
    fill(s.spare + STRIDE, 0, n)
    for j in range(s.count):
        link_at(s, j)
        for r in range(n // SMA_LANES):
            e, own_side = (<sma_vec*>v.exponent)[r], (<sma_vec*>v.side)[r]
            own_mass, e = own_side * e * (<sma_vec*>v.mass)[r], e * (<sma_vec*>v.density)[r]
            (<sma_vec*>(s.p + j * STRIDE))[r] = (side[r] - own_side) * 0.5 + (own_mass - mass[r])
            (<sma_vec*>part(s.parts, s, AT, j))[r], (<sma_vec*>part(s.parts, s, ABOVE, j))[r] = e, e * -1.0
            side[r], mass[r] = own_side, own_mass
    for r in range(n // SMA_LANES):
        (<sma_vec*>(s.p + s.count * STRIDE))[r] = (side[r] + 1.0) * 0.5 - mass[r]


cdef void continuation(State* s) noexcept nogil:
    cdef Py_ssize_t j, r, n = s.n
    cdef Tail* v = s.tail
    cdef double* left = s.p + s.count * STRIDE
    cdef double q, near, far
    cdef bint low
    fill(left, 1, n)
    for j in range(s.count):
        link_at(s, j)
        for r in range(n):
            q, low = v.mass[r] * v.exponent[r], v.side[r] > 0
            far = v.density[r] / (v.mass[r] * (1 - q))
            near, far = far * (1 - q), far * q
            v.mass[r], v.exponent[r] = q if low else 1 - q, 1 - q if low else q
            v.density[r], v.slope[r] = near if low else far, far if low else near
        product(s.p + j * STRIDE, left, v.mass, n)
        product(left, left, v.exponent, n)
        scaled(part(s.parts, s, AT, j), v.density, 1, n)
        scaled(part(s.parts, s, ABOVE, j), v.slope, -1, n)


cdef void adjacent(State* s) noexcept nogil:
    cdef Py_ssize_t j, n = s.n
    cdef double* total = s.spare
    fill(s.p, 0, n)
    for j in range(s.count):
        added(s.p + (j + 1) * STRIDE, s.p + j * STRIDE, -1, s.t + j * STRIDE, n)
    softmax(s.p, s.n_levels, 0, s.spare, s.spare + STRIDE, n)
    fill(total, 0, n)
    for j in range(s.count):
        added(total, total, -1, s.p + j * STRIDE, n)
        scaled(part(s.parts, s, ABOVE, j), total, 1, n)
    fill(total, 0, n)
    for j in reversed(range(s.count)):
        added(total, total, 1, s.p + (j + 1) * STRIDE, n)
        scaled(part(s.parts, s, AT, j), total, 1, n)
        scaled(part(s.parts, s, BELOW, j), total, 1, n)


cdef void nominal(State* s) noexcept nogil:
    """P is the softmax of g(t), and `bend` holds g'(t): g is the identity, or the log of the logistic."""
    cdef Py_ssize_t j, n = s.n
    cdef double* gain
    cdef double* own
    fill(s.p, 0, n)
    for j in range(s.count):
        gain, own = s.bend + j * STRIDE, s.p + (s.first + j) * STRIDE
        if s.form == SOFTMAX:
            scaled(own, s.t + j * STRIDE, 1, n)
            fill(gain, 1, n)
        else:
            logit_end(s.t + j * STRIDE, 1, own, gain, s.spare, n)
    softmax(s.p, s.n_levels, 0, s.spare, s.spare + STRIDE, n)
    for j in range(s.count):
        product(s.spare, s.bend + j * STRIDE, s.p + (s.first + j) * STRIDE, n)
        added(part(s.parts, s, AT, j), s.bend + j * STRIDE, -1, s.spare, n)
        scaled(part(s.parts, s, ABOVE, j), s.spare, -1, n)
        scaled(part(s.parts, s, BELOW, j), s.spare, -1, n)


cdef void differentiate(State* s) noexcept nogil:
    """Fill in `moves`, and `dp` where it is m_k's derivative, for the direction `along`."""
    cdef Py_ssize_t j, k, side, n = s.n
    cdef double* out
    cdef double* own
    cdef double* along
    cdef double* bend
    for k in range(s.n_levels if s.form != CUMULATIVE else 0):
        out = s.dp + k * STRIDE
        fill(out, 0, n)
        for j in range(beyond(s, k)):
            add_product(out, for_level(s.parts, s, k, j), s.along + j * STRIDE, n)
        product(out, out, s.p + k * STRIDE, n)
    fill(s.spare, 0, n)
    for j in range(s.count):
        along, bend = s.along + j * STRIDE, s.bend + j * STRIDE
        if s.form == ADJACENT:
            added(s.spare, s.spare, -1, s.dp + j * STRIDE, n)
        elif s.form > ADJACENT:
            product(s.spare, bend, s.dp + (s.first + j) * STRIDE, n)
            scaled(s.spare, s.spare, -1, n)
        if s.form == ONE_VS_REST:
            product(s.spare + STRIDE, bend, along, n)
            added(s.spare + STRIDE, s.spare + STRIDE, -1, along, n)
        for side in range(2 if s.form <= CONTINUATION else 3):
            out, own = part(s.moves, s, side, j), part(s.parts, s, side, j)
            if s.form <= CONTINUATION:
                added(out, bend, -1 if s.form == CONTINUATION else 0, own, n)
                product(out, out, own, n)
                product(out, out, along, n)
            else:
                scaled(out, s.spare, 1, n)
            if s.form == ONE_VS_REST:
                add_product(out, own, s.spare + STRIDE, n)


cdef void accumulate(State* s, Py_ssize_t k, const double* weights, bint moving, const double* columns,
                     Py_ssize_t width, double* out, Py_ssize_t ld, double* total) noexcept nogil:
    """Add the weighted dP_k/dt_j, or its derivative along the direction, times each column. `total` sums it over j."""
    cdef Py_ssize_t j, r, n = s.n, low = lowest(s, k), high = beyond(s, k)
    cdef const sma_vec* factor = <const sma_vec*>weights
    cdef const sma_vec* change = <const sma_vec*>(s.spare + STRIDE)
    cdef const sma_vec* first
    cdef const sma_vec* second
    cdef sma_vec* work
    cdef sma_vec term
    cdef bint both = moving and s.form != CUMULATIVE
    if s.form != CUMULATIVE:
        product(s.spare, weights, s.p + k * STRIDE, n)
        factor = <const sma_vec*>s.spare
    if both:
        product(s.spare + STRIDE, weights, s.dp + k * STRIDE, n)
    fill(total, 0, n)
    for j in range(low, high):
        first, work = <const sma_vec*>for_level(s.parts, s, k, j), <sma_vec*>(s.work + j * STRIDE)
        second = <const sma_vec*>for_level(s.moves, s, k, j) if moving else first
        for r in range(n // SMA_LANES):
            term = factor[r] * second[r]
            if both:
                term = term + change[r] * first[r]
            work[r], (<sma_vec*>total)[r] = term, (<sma_vec*>total)[r] + term
        if width == 1:
            out[j * ld] += sma_dot(<double*>work, s.ones, n)
    if width > 1:
        sma_gram(out + low * ld, ld, s.work + low * STRIDE, high - low, columns, width, s.ones, STRIDE, n)


cdef inline void load(double* out, const double[:, :] matrix, Py_ssize_t j, double centre, Py_ssize_t start,
                      Py_ssize_t count) noexcept nogil:
    """Copy a piece of row j, and pad it with zeros."""
    cdef Matrix column = Matrix(<const char*>&matrix[j, 0], matrix.strides[1], 0, False)
    load_column(out, &column, centre, start, count)
    fill(out + count, 0, padded(count) - count)


def effect_pass(int form, int link, const double[:, :] x, const Py_ssize_t[::1] order, const double[::1] centre,
                const double[:, :] offset, const double[:, :] weights, const double[:, :] rates, double sign,
                const double[::1] shared, const double[:, ::1] coefficients, const double[:, :, ::1] directions,
                double[::1] value, double[:, :, ::1] common, double[:, :, :, ::1] own):
    """Add to the zeroed `value`, `common` and `own`. The matrices of data have a column per observation.

    A tile's columns are those of x in `order` (common, then free), ones, and `rates`. Threshold j is `sign` times the
    offset, plus `shared` times the common columns, plus its `coefficients` times the free columns and the ones. Each of
    the `directions` moves it by some multiples of the ones and the rates.

    The outputs' first axis holds the sums of dP_k/dt_j times a column, then their derivative along each direction.
    `common` is summed over j. `weights` has one row, or one for each level.
    """
    cdef Py_ssize_t n_levels = value.shape[0], count = coefficients.shape[0], n_x = order.shape[0]
    cdef Py_ssize_t n_common = shared.shape[0], n_own = coefficients.shape[1], n_rates = rates.shape[0]
    cdef Py_ssize_t ld = own.shape[3], tile, start, rows, d, j, k, n
    cdef Scratch memory = Scratch(sizeof(Tail) + (n_x + n_rates + 4 * n_levels + 10 * count + 4) * STRIDE * sizeof(double))
    cdef State s
    s.form, s.link, s.n_levels, s.count = form, link, n_levels, count
    s.first = n_levels - count if form >= SOFTMAX else 0
    s.tail = <Tail*>memory.start
    cdef double* columns = <double*>(s.tail + 1)
    cdef double* ones = columns + n_x * STRIDE
    cdef double* tile_weights = ones + (1 + n_rates) * STRIDE
    cdef double* w
    cdef double* totals = tile_weights + n_levels * STRIDE
    s.ones, s.p = ones, totals + n_levels * STRIDE
    s.dp = s.p + n_levels * STRIDE
    s.t = s.dp + n_levels * STRIDE
    s.along, s.bend, s.work = s.t + count * STRIDE, s.t + 2 * count * STRIDE, s.t + 3 * count * STRIDE
    s.parts, s.moves, s.spare = s.t + 4 * count * STRIDE, s.t + 7 * count * STRIDE, s.t + 10 * count * STRIDE
    with nogil:
        fill(ones, 1, STRIDE)
        for tile in range((x.shape[1] + TILE - 1) // TILE):
            start = tile * TILE
            rows = min(<Py_ssize_t>TILE, x.shape[1] - start)
            s.n = n = padded(rows)
            for j in range(n_x):
                load(columns + j * STRIDE, x, order[j], centre[order[j]], start, rows)
            for j in range(n_rates):
                load(ones + (1 + j) * STRIDE, rates, j, 0, start, rows)
            for k in range(weights.shape[0]):
                load(tile_weights + k * STRIDE, weights, k, 0, start, rows)
            if offset is None:
                fill(s.t, 0, n)
            else:
                load(s.t, offset, 0, 0, start, rows)
                scaled(s.t, s.t, sign, n)
            sma_combine(s.t, columns, n_common, &shared[0], STRIDE, n)
            for j in reversed(range(count)):
                scaled(s.t + j * STRIDE, s.t, 1, n)
                sma_combine(s.t + j * STRIDE, columns + n_common * STRIDE, n_own, &coefficients[j, 0], STRIDE, n)
            if form == CUMULATIVE:
                cumulative(&s)
            elif form == CONTINUATION:
                continuation(&s)
            elif form == ADJACENT:
                adjacent(&s)
            else:
                nominal(&s)
            for d in range(own.shape[0]):
                for j in range(count if d else 0):
                    fill(s.along + j * STRIDE, 0, n)
                    sma_combine(s.along + j * STRIDE, ones, 1 + n_rates, &directions[d - 1, j, 0], STRIDE, n)
                if d:
                    differentiate(&s)
                for k in range(n_levels):
                    w = tile_weights + (k if weights.shape[0] > 1 else 0) * STRIDE
                    if not d:
                        value[k] += sma_dot(w, s.p + k * STRIDE, n)
                    accumulate(&s, k, w, d > 0, columns + n_common * STRIDE, n_own if d else ld, &own[d, k, 0, 0], ld,
                               totals + k * STRIDE)
                sma_gram(&common[d, 0, 0], n_common, totals, n_levels, columns, n_common, ones, STRIDE, n)
