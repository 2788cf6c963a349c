"""One pass over rows whose thresholds are lowered by their groups' effects: the arrow of the joint information."""

include "tile.pxi"
include "links.pxi"
include "shift.pxi"

cdef enum:  # as in likelihood.absorbed.Curvature
    OBSERVED, CONCAVE, EXPECTED


cdef enum:
    LINES = 32  # rows turned from columns into lines at once, few enough to stay in the L1 cache


cdef struct Work:
    Interval ends
    double[STRIDE] index
    double[STRIDE] weights
    double[STRIDE] levels
    double[STRIDE] total_score
    double[STRIDE] total_shift
    double[STRIDE] own
    double[STRIDE] variances
    double[STRIDE] excess


cdef struct ByCut:
    # A column for each threshold: its value, the score in it, and its information with a shift and with the next.
    double* t
    double* score
    double* shift
    double* next


cdef double observed(Work* v, ByCut* by, Py_ssize_t n_cuts, int link, bint concave, Py_ssize_t n) noexcept nogil:
    """Fill in the derivatives of each row's own level, and return the value."""
    cdef Py_ssize_t r, k, at
    cdef double w, level
    if n_cuts == 1 and link == LOGIT:
        for r in range(n):
            v.ends.a[r] = by.t[r] * (1 - 2 * v.levels[r])
        logit_end(v.ends.a, 1, v.ends.log_p, v.ends.da, v.ends.daa, n)
        for r in range(n):
            by.score[r] = v.weights[r] * v.ends.da[r] * (1 - 2 * v.levels[r])
            by.shift[r] = -v.weights[r] * v.ends.daa[r]
        return sma_dot(v.weights, v.ends.log_p, n)
    for r in range(n):
        k = <Py_ssize_t>v.levels[r]
        v.ends.a[r], v.ends.b[r] = by.t[k * STRIDE + r], by.t[(k - 1) * STRIDE + r]
    if link == LOGIT:
        logit_interval(&v.ends, n)
    else:
        tail_to_infinity(&v.ends.upper, link, v.ends.a, v.own, n)
        tail_to_infinity(&v.ends.lower, link, v.ends.b, v.own, n)
        join_tails(&v.ends, n)
    if concave:
        for r in range(n):
            v.ends.daa[r] = min(v.ends.daa[r], -v.ends.da[r] * v.ends.da[r])
            v.ends.dbb[r] = min(v.ends.dbb[r], -v.ends.db[r] * v.ends.db[r])
    for r in range(n):
        w = v.weights[r]
        v.ends.da[r], v.ends.db[r], v.ends.dab[r] = w * v.ends.da[r], w * v.ends.db[r], -w * v.ends.dab[r]
        v.ends.daa[r], v.ends.dbb[r] = v.ends.dab[r] - w * v.ends.daa[r], v.ends.dab[r] - w * v.ends.dbb[r]
    for k in range(n_cuts):
        at, level = k * STRIDE, k
        by_level(by.score + at, v.levels, level, v.ends.da, v.ends.db, n)
        by_level(by.shift + at, v.levels, level, v.ends.daa, v.ends.dbb, n)
        for r in range(n):
            w = v.ends.dab[r]
            by.next[at + r] = w if v.levels[r] == level + 1 else 0.0
    return sma_dot(v.weights, v.ends.log_p, n)


cdef inline void by_level(double* out, const double* levels, double cut, const double* upper, const double* lower,
                          Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t r
    cdef double a, b
    for r in range(n):
        a, b = upper[r], lower[r]
        out[r] = (a if levels[r] == cut else 0.0) + (b if levels[r] == cut + 1 else 0.0)


cdef void expected(Work* v, ByCut* by, Py_ssize_t n_cuts, int link, Py_ssize_t n) noexcept nogil:
    """Fill in the expected information and, as the score, its expectation when the effects are estimated.

    With p a level's probability, dp its derivative in a threshold and primes for a shift, that is the sum over the
    levels of -variance * dp * p'' / (2 p) + excess * p' * d(p' / p).
    """
    cdef Py_ssize_t r, k, at
    cdef double e, p, inverse, rate, bend, fa, fb, ga, gb, w
    cdef Tail* upper = &v.ends.upper
    cdef Tail* lower = &v.ends.lower
    infinite_tail(lower, 1, n)
    for k in range(n_cuts + 1):
        at = k * STRIDE
        if k < n_cuts:
            tail(upper, link, by.t + at, n)
            for r in range(n):
                e = sma_exp(v.ends.upper.exponent[r])
                v.ends.upper.mass[r] *= e * v.ends.upper.side[r]
                v.ends.upper.density[r] *= e
                v.ends.upper.slope[r] *= v.ends.upper.density[r]
        else:
            infinite_tail(upper, -1, n)
        for r in range(n):
            p = 0.5 * (v.ends.lower.side[r] - v.ends.upper.side[r]) + (v.ends.upper.mass[r] - v.ends.lower.mass[r])
            inverse = 1 / p if p > 1e-290 else 0.0
            fa, fb, w = v.ends.upper.density[r], v.ends.lower.density[r], v.weights[r]
            ga, gb = v.ends.upper.slope[r], v.ends.lower.slope[r]
            rate = (fa - fb) * inverse
            bend = -0.5 * v.variances[r] * ((ga - gb) * inverse) - v.excess[r] * rate * rate
            v.ends.da[r] = w * (fa * bend + ga * v.excess[r] * rate)
            v.ends.db[r] = -w * (fb * bend + gb * v.excess[r] * rate)
            v.ends.daa[r], v.ends.dbb[r], v.ends.dab[r] = w * fa * rate, -w * fb * rate, -w * fa * (fb * inverse)
        if k < n_cuts:
            memcpy(by.score + at, v.ends.da, n * sizeof(double))
            memcpy(by.shift + at, v.ends.daa, n * sizeof(double))
        if k:
            add(by.score + at - STRIDE, v.ends.db, n)
            add(by.shift + at - STRIDE, v.ends.dbb, n)
            memcpy(by.next + at - STRIDE, v.ends.dab, n * sizeof(double))
        lower[0] = upper[0]


cdef inline void add(double* out, const double* values, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(n // SMA_LANES):
        (<sma_vec*>out)[j] = (<sma_vec*>out)[j] + (<const sma_vec*>values)[j]


cdef const double* address(const double[::1] values):
    if values is None:
        return NULL
    return &values[0]


cdef inline void load_padded(double* out, const double* values, double other, Py_ssize_t start, Py_ssize_t count,
                             Py_ssize_t n) noexcept nogil:
    """Copy `count` values, or `other` if there are none, and pad with zeros."""
    if values == NULL:
        fill(out, other, count)
    else:
        memcpy(out, values + start, count * sizeof(double))
    fill(out + count, 0, n - count)


cdef inline void to_lines(double* lines, Py_ssize_t width, const double* columns, Py_ssize_t m,
                          const double* factor) noexcept nogil:
    """lines[r, j] = -columns_j[r] * factor[r]."""
    cdef Py_ssize_t j, r
    cdef double[LINES] values
    for j in range(m):
        for r in range(LINES):
            values[r] = -columns[j * STRIDE + r] * factor[r]
        for r in range(LINES):
            lines[r * width + j] = values[r]


cdef inline void add_lines(double* sums, const int* codes, const double* lines, Py_ssize_t width,
                           Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t r
    for r in range(n):
        add(sums + codes[r] * width, lines + r * width, width)


def absorbed_pass(rows, layout, law, const double[::1] coefficients, const double[::1] effects, int curvature,
                  Py_ssize_t start, Py_ssize_t stop, double[::1] score, double[:, ::1] information,
                  double[:, ::1] leading_sums, double[:, ::1] other_sums, double[::1] row_information,
                  const double[::1] variances=None, const double[::1] excess=None):
    """Return the value of an `IntervalLaw` on rows start to stop, and add to the zeroed outputs.

    An effect's row of sums has its information with each coefficient and then its score, padded to a multiple of 8.
    """
    cdef Matrix x = as_matrix(rows.x), column
    cdef const double[::1] all_weights = rows.weights, offset = rows.offset, centre = law.centre
    cdef const int[::1] y = rows.y, leading = layout.leading
    cdef const int[:, ::1] others = layout.others
    cdef const unsigned char[::1] is_free = law.free.view("uint8")
    cdef int link = law.link
    cdef Py_ssize_t p = centre.shape[0], n_cuts = law.n_cuts, size = law.size, width = leading_sums.shape[1]
    cdef Py_ssize_t n_cut = 1 + law.free.sum(), n_common = p + 1 - n_cut
    cdef Scratch memory = Scratch(sizeof(Work) + ((p + 3 + 4 * n_cuts) * STRIDE + LINES * width) * sizeof(double))
    cdef Work* v = <Work*>memory.start
    # The tile holds -x, so that every coefficient enters with a plus sign; a cut's column is all ones.
    cdef double* common = <double*>(v + 1)
    cdef double* cut = common + n_common * STRIDE
    cdef ByCut by
    by.t = cut + (n_cut + 1) * STRIDE  # between a column of -inf and one of inf
    by.score = by.t + (n_cuts + 1) * STRIDE
    by.shift = by.score + n_cuts * STRIDE
    by.next = by.shift + n_cuts * STRIDE
    cdef double* lines = by.next + n_cuts * STRIDE
    cdef const double* theta = &coefficients[0]
    cdef const double* other_effects = &effects[0] + leading_sums.shape[0]
    cdef const double* weights = address(all_weights)
    cdef const double* all_variances = address(variances)
    cdef const double* all_excess = address(excess)
    cdef double* h = &information[0, 0]
    cdef double* target
    cdef Py_ssize_t first, count, n, j, k, r, at, block, n_free
    cdef double value = 0

    with nogil:
        fill(cut, 1, STRIDE)
        fill(by.t - STRIDE, -INFINITY, STRIDE)
        fill(by.t + n_cuts * STRIDE, INFINITY, STRIDE)
        first = start
        while first < stop:
            count = min(<Py_ssize_t>TILE, stop - first)
            n, n_free = padded(count), 0
            for j in range(p):
                n_free += is_free[j]
                target = cut + n_free * STRIDE if is_free[j] else common + (j - n_free) * STRIDE
                column = Matrix(x.data + j * x.column_step, x.row_step, 0, False)
                load_column(target, &column, centre[j], first, count)
                for r in range(count):
                    target[r] = -target[r]
            for r in range(count):
                v.index[r], v.levels[r] = -effects[leading[first + r]], y[first + r]
            for j in range(others.shape[0]):
                for r in range(count):
                    v.index[r] -= other_effects[others[j, first + r]]
            if offset is not None:
                for r in range(count):
                    v.index[r] -= offset[first + r]
            # The padding repeats the last row, at weight zero.
            for j in range(p + 1):
                fill(common + j * STRIDE + count, common[j * STRIDE + count - 1], n - count)
            fill(v.index + count, v.index[count - 1], n - count)
            fill(v.levels + count, v.levels[count - 1], n - count)
            load_padded(v.weights, weights, 1, first, count, n)

            sma_combine(v.index, common, n_common, theta, STRIDE, n)
            for k in range(n_cuts):
                memcpy(by.t + k * STRIDE, v.index, n * sizeof(double))
                sma_combine(by.t + k * STRIDE, cut, n_cut, theta + n_common + k * n_cut, STRIDE, n)
            if curvature == EXPECTED:
                load_padded(v.variances, all_variances, 0, first, count, n)
                load_padded(v.excess, all_excess, 0, first, count, n)
                expected(v, &by, n_cuts, link, n)
            else:
                value += observed(v, &by, n_cuts, link, curvature == CONCAVE, n)

            fill(v.total_score, 0, n)
            fill(v.total_shift, 0, n)
            for k in range(n_cuts):
                at, block = k * STRIDE, n_common + k * n_cut
                add(v.total_score, by.score + at, n)
                add(v.total_shift, by.shift + at, n)
                add_products(&score[block], cut, n_cut, by.score + at, n)
                for r in range(n):
                    v.own[r] = by.shift[at + r] - by.next[at + r]
                if k:
                    for r in range(n):
                        v.own[r] -= by.next[at - STRIDE + r]
                    sma_gram(h + block * (size + 1) - n_cut, size, cut, n_cut, cut, n_cut, by.next + at - STRIDE,
                             STRIDE, n)
                    mirror(h + block * (size + 1) - n_cut, n_cut, size)
                sma_gram(h + block * size, size, cut, n_cut, common, n_common, by.shift + at, STRIDE, n)
                sma_gram(h + block * (size + 1), size, cut, n_cut, cut, n_cut, v.own, STRIDE, n)
            add_products(&score[0], common, n_common, v.total_score, n)
            sma_gram(h, size, common, n_common, common, n_common, v.total_shift, STRIDE, n)

            memcpy(&row_information[first], v.total_shift, count * sizeof(double))
            for block in range((count + LINES - 1) // LINES):
                at, n = block * LINES, min(<Py_ssize_t>LINES, count - block * LINES)
                to_lines(lines, width, common + at, n_common, v.total_shift + at)
                for k in range(n_cuts):
                    to_lines(lines + n_common + k * n_cut, width, cut + at, n_cut, by.shift + k * STRIDE + at)
                to_lines(lines + size, width, cut, 1, v.total_score + at)
                add_lines(&leading_sums[0, 0], &leading[first + at], lines, width, n)
                for j in range(others.shape[0]):
                    add_lines(&other_sums[0, 0], &others[j, first + at], lines, width, n)
            first += count
        mirror(h, size, size)
    return value
