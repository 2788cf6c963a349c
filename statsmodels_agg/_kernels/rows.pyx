"""One fused pass over exact rows for each law: value, score and Hessian, or each row's value and score."""

include "tile.pxi"
include "columns.pxi"
include "links.pxi"
include "chain.pxi"
include "limits.pxi"
include "shift.pxi"
include "softmax.pxi"

cdef enum:
    PAIRS = 48  # products of columns held at once


cdef void load_columns(Tiles tiles, const Matrix* x, const unsigned char* is_free, Py_ssize_t p, const double* centre,
                       Columns common, Columns cut) noexcept nogil:
    """Load -x, a run of neighbours at a time. The free columns go after the first of `cut`, which is all ones."""
    cdef double* free = cut.values + STRIDE
    cdef Py_ssize_t j, first = 0, n_free = 0
    for j in range(1, p + 1):
        if j == p or is_free[j] != is_free[first]:
            tiles.load(free + n_free * STRIDE if is_free[first] else common.values + (first - n_free) * STRIDE,
                       x, first, j - first, centre, -1)
            n_free += is_free[first] * (j - first)
            first = j
    common.load_dummies(tiles, -1)
    cut.load_dummies(tiles, -1)


def interval_pass(rows, law, const double[::1] coefficients, double[::1] score=None, double[:, ::1] hessian=None,
                  double[::1] log_p=None, double[:, ::1] scores=None, dummies=(None, None)):
    """Return the value of an `IntervalLaw` on `Rows`, and fill whichever zeroed outputs are given.

    `scores` has a row for each of the `Columns` of each block, and is weighted. `dummies` are those of the common
    slopes, and those of each cut.
    """
    y, own_limits = law.outcome(rows.y, rows.bounds)
    cdef bint known = own_limits is not None
    cdef Tiles tiles = Tiles(y, law.classes, rows.weights)
    cdef Matrix x = as_matrix(rows.x), z = as_matrix(rows.z if law.n_scale > known else rows.x)
    cdef Matrix bounds = as_matrix(own_limits if known else rows.x)
    cdef const double[::1] offset = rows.offset, centre = law.centre
    cdef const unsigned char[::1] is_free = law.free.view("uint8")
    cdef int link = law.link
    cdef Py_ssize_t p = centre.shape[0], n_scale = law.n_scale, n_rows = tiles.y.shape[0], size = coefficients.shape[0]
    # The tile holds -x and -z, so that every coefficient enters with a plus sign; a cut's column is all ones.
    cdef Columns common = Columns(p - law.n_free, dummies[0]), scale = Columns(n_scale)
    cdef Columns cut = Columns(law.cut_width, dummies[1])
    cdef Py_ssize_t n_cut = cut.size, n_common = common.size, n_z = n_scale - known, top = law.n_cuts
    cdef Scratch memory = Scratch(sizeof(IntervalWork))
    cdef Scratch limit_memory = Scratch(known * sizeof(Limits))
    cdef Limits* limits = <Limits*>limit_memory.start
    cdef IntervalWork* work = <IntervalWork*>memory.start
    cdef Interval* ends = &work.ends
    cdef Chain* chain = &work.chain
    cdef const double* theta = &coefficients[0]
    cdef double* h = NULL if hessian is None else &hessian[0, 0]
    cdef Py_ssize_t j, r, n, upper, lower
    cdef bint has_upper, has_lower
    cdef double value = 0, sigma = theta[n_common + n_z] if known else 1.0

    with nogil:
        fill(scale.values + n_z * STRIDE, -1 / sigma, known * STRIDE)
        fill(cut.values, 1, STRIDE)
        fill(chain.scale, 1, STRIDE)
        while tiles.advance():
            n = tiles.size
            has_upper, has_lower = tiles.label < top, tiles.label > 0
            upper = n_common + n_scale + tiles.label * n_cut
            lower = upper - n_cut

            load_columns(tiles, &x, &is_free[0], p, &centre[0], common, cut)
            for j in range(n_z):
                gather(scale.values + j * STRIDE, &z, j, 0, -1, tiles.rows, n)

            if offset is None:
                fill(ends.a, 0, n)
            else:
                for r in range(n):
                    ends.a[r] = -offset[tiles.rows[r]]
            common.combine(ends.a, theta, n)
            for r in range(n):
                ends.b[r] = ends.a[r]
            if has_upper:
                cut.combine(ends.a, theta + upper, n)
            if has_lower:
                cut.combine(ends.b, theta + lower, n)
            if known:
                tiles.load(limits.lower, &bounds, 0, 2, limits.zeros, 1)
                add_limits(ends, limits, has_upper, has_lower, n)
            if n_scale:
                inverse_scales(chain.scale, scale.values, n_z, theta + n_common, sigma, n)
                product(ends.a, ends.a, chain.scale, n)
                product(ends.b, ends.b, chain.scale, n)
            if known:
                find_points(limits, chain.scale, has_upper and has_lower and not n_cut, n)

            if not known or limits.n_points < n:
                interval(ends, link, has_upper, has_lower, n)
            if known and limits.n_points:
                point_densities(ends, limits, link, n)
            value += sma_dot(tiles.weights, ends.log_p, n)
            if log_p is not None:
                tiles.scatter(&log_p[0], ends.log_p)
            if score is None and scores is None:
                continue

            chain_rule(work, tiles.weights, n_scale > 0, h != NULL, n)
            if known and limits.n_points:
                chain_points(chain, limits, tiles.weights, False, n)
            if scores is not None:
                tiles.scatter_products(&scores[0, 0], n_rows, common.values, common.height, chain.c)
                tiles.scatter_products(&scores[common.height, 0], n_rows, scale.values, n_scale, chain.z)
                j = common.height + n_scale + tiles.label * cut.height
                if has_upper:
                    tiles.scatter_products(&scores[j, 0], n_rows, cut.values, cut.height, chain.u)
                if has_lower:
                    tiles.scatter_products(&scores[j - cut.height, 0], n_rows, cut.values, cut.height, chain.l)
            if score is not None:
                common.add_score(&score[0], chain.c, n)
                scale.add_score(&score[n_common], chain.z, n)
                if has_upper:
                    cut.add_score(&score[upper], chain.u, n)
                if has_lower:
                    cut.add_score(&score[lower], chain.l, n)
            if h == NULL:
                continue

            gram(h, size, common, common, chain.cc, n)
            if n_scale:
                gram(h + n_common * size, size, scale, common, chain.zc, n)
                gram(h + n_common * (size + 1), size, scale, scale, chain.zz, n)
            if has_upper:
                gram(h + upper * size, size, cut, common, chain.uc, n)
                gram(h + upper * size + n_common, size, cut, scale, chain.zu, n)
                gram(h + upper * (size + 1), size, cut, cut, chain.uu, n)
            if has_lower:
                gram(h + lower * size, size, cut, common, chain.lc, n)
                gram(h + lower * size + n_common, size, cut, scale, chain.zl, n)
                gram(h + lower * (size + 1), size, cut, cut, chain.ll, n)
            if has_upper and has_lower:
                gram(h + upper * size + lower, size, cut, cut, chain.ul, n)
                mirror(h + upper * size + lower, n_cut, size)
        if h != NULL:
            mirror(h, size, size)
        if h != NULL and known:  # the log of the scale is curved in sigma
            h[(n_common + n_z) * (size + 1)] -= score[n_common + n_z] / sigma
    return value if sigma > 0 else -INFINITY


include "steps.pxi"


cdef struct Pairs:
    # The columns left_i * right_j for j <= i < size. Sums over them lie `step` apart, in the order of `packed`.
    const double* left
    const double* right
    Py_ssize_t size, step


cdef void add_pair_products(double* sums, Pairs outer, Pairs inner, const double* weights, double* spare,
                            Py_ssize_t n) noexcept nogil:
    """Sum the weighted product of each outer pair with each inner pair; `inner` is the fewer, and has step 1."""
    cdef Py_ssize_t i, k, l, count = 0, done = 0
    for k in range(inner.size):
        for l in range(k + 1):
            product(spare + count * STRIDE, inner.left + k * STRIDE, inner.right + l * STRIDE, n)
            product(spare + count * STRIDE, spare + count * STRIDE, weights, n)
            count += 1
            if count == PAIRS or done + count == outer.step:
                for i in range(outer.size):
                    sma_gram(sums + packed(i, 0) * outer.step + done, outer.step, outer.right, i + 1, spare, count,
                             outer.left + i * STRIDE, STRIDE, n)
                count, done = 0, done + count


cdef void unpack_softmax_hessian(double* hessian, const double* sums, Pairs columns, Pairs levels) noexcept nogil:
    """Block (k, l) sums p_k p_l x x'. As the probabilities add to one, block (k, k) is minus the sum of the others."""
    cdef Py_ssize_t i, j, k, l, m = levels.size, p = columns.size
    cdef const double* source
    cdef double* row
    cdef double value, total
    for k in range(m):
        for i in range(p):
            row = hessian + (k * p + i) * m * p
            for j in range(p):
                source = sums + packed(max(i, j), min(i, j)) * columns.step
                total = source[packed(k, 0) * levels.step]
                for l in range(m):
                    value = source[packed(max(k, l), min(k, l) + 1) * levels.step] if l != k else 0
                    row[l * p + j] = value
                    total += value
                row[k * p + j] = -total


cdef void add_level_pairs(double* hessian, Columns columns, double* probabilities, Py_ssize_t m, const double* weights,
                          double* spare, Py_ssize_t n) noexcept nogil:
    """Add the lower triangles of the same blocks one by one, as dummies need."""
    cdef Py_ssize_t k, l, r, p = columns.size
    cdef double* rest = spare + STRIDE
    for k in range(m):
        fill(rest, 0, n)
        for l in range(m + 1):
            for r in range(n if l != k + 1 else 0):
                rest[r] -= probabilities[l * STRIDE + r]
        for l in range(k + 1):
            product(spare, probabilities + (k + 1) * STRIDE, rest if l == k else probabilities + (l + 1) * STRIDE, n)
            for r in range(n):
                spare[r] *= weights[r]
            gram(hessian + (k * m * p + l) * p, m * p, columns, columns, spare, n)


def softmax_pass(rows, law, const double[::1] coefficients, double[::1] score=None, double[:, ::1] hessian=None,
                 double[::1] log_p=None, double[:, ::1] scores=None, double[:, ::1] outer=None, dummies=(None,)):
    """The same as `interval_pass`, for a `SoftmaxLaw`. Every level needs every column, so rows are not sorted.

    In place of the Hessian, and with no dummies, `outer` takes the weighted cross-product of the scores.
    """
    cdef Tiles tiles = Tiles(rows.y, 0 * law.classes, rows.weights)
    cdef Matrix x = as_matrix(rows.x)
    cdef const double[::1] offset = rows.offset, centre = law.centre
    cdef Py_ssize_t p = centre.shape[0], m = law.n_levels - 1, n_rows = tiles.y.shape[0]
    cdef Scratch memory = Scratch((m + 4 + PAIRS) * STRIDE * sizeof(double))
    cdef double[:, ::1] second = hessian if outer is None else outer
    cdef Scratch sums = Scratch(0 if second is None else packed(p, 0) * packed(m, 0) * sizeof(double))
    cdef Columns columns = Columns(p, dummies[0])
    cdef double* probabilities = <double*>memory.start  # a column per level
    cdef double* levels = probabilities + (m + 1) * STRIDE
    cdef double* own_index = levels + STRIDE
    cdef double* own = own_index + STRIDE
    cdef double* factor = own + STRIDE
    cdef Pairs column_pairs = Pairs(columns.values, columns.values, p, packed(m, 0) if p >= m else 1)
    cdef Pairs level_pairs = Pairs(probabilities + STRIDE, probabilities, m, 1 if p >= m else packed(p, 0))
    cdef double* pk
    cdef Py_ssize_t k, r, n
    cdef double level, value = 0

    with nogil:
        while tiles.advance():
            n = tiles.size
            tiles.load(columns.values, &x, 0, p, &centre[0], 1)
            columns.load_dummies(tiles, 1)
            for r in range(n):
                levels[r] = tiles.y[tiles.rows[r]]
            fill(probabilities, 0, n)
            fill(own_index, 0, n)
            for k in range(m):
                pk, level = probabilities + (k + 1) * STRIDE, k + 1
                if offset is None:
                    fill(pk, 0, n)
                else:
                    for r in range(n):
                        pk[r] = offset[tiles.rows[r]]
                columns.combine(pk, &coefficients[k * columns.size], n)
                for r in range(n):
                    own_index[r] += pk[r] * (1.0 if levels[r] == level else 0.0)
            softmax(probabilities, m + 1, 0, own, factor, n)
            for r in range(n):
                own[r] += own_index[r]
            value += sma_dot(tiles.weights, own, n)
            if log_p is not None:
                tiles.scatter(&log_p[0], own)
            if outer is not None:
                # The residuals add to zero, so their products fill the matrix just as the probabilities' do.
                for k in range(m + 1):
                    pk, level = probabilities + k * STRIDE, k
                    for r in range(n):
                        pk[r] -= 1.0 if levels[r] == level else 0.0
            elif score is None and scores is None:
                continue

            for k in range(m if outer is None else 0):
                pk, level = probabilities + (k + 1) * STRIDE, k + 1
                for r in range(n):
                    factor[r] = tiles.weights[r] * ((1.0 if levels[r] == level else 0.0) - pk[r])
                if scores is not None:
                    tiles.scatter_products(&scores[k * columns.height, 0], n_rows, columns.values, columns.height, factor)
                if score is not None:
                    columns.add_score(&score[k * columns.size], factor, n)
            if hessian is not None and columns.n_slots:
                add_level_pairs(&hessian[0, 0], columns, probabilities, m, tiles.weights, factor, n)
            elif second is not None:
                add_pair_products(<double*>sums.start, column_pairs if p >= m else level_pairs,
                                  level_pairs if p >= m else column_pairs, tiles.weights, factor, n)
        if hessian is not None and columns.n_slots:
            mirror_blocks(&hessian[0, 0], m, columns.size, m * columns.size)
            mirror(&hessian[0, 0], m * columns.size, m * columns.size)
        elif second is not None:
            unpack_softmax_hessian(&second[0, 0], <double*>sums.start, column_pairs, level_pairs)
    return value


def link_values(int link, const double[::1] t, double[:, ::1] out):
    """Fill the rows of `out` with F(t), 1 - F(t), the density f(t) and f'(t)."""
    cdef Scratch memory = Scratch(sizeof(Tail))
    cdef Tail* v = <Tail*>memory.start
    cdef Py_ssize_t r, n, start = 0
    cdef double e, mass
    cdef double* cdf
    cdef double* sf
    with nogil:
        while start < t.shape[0]:
            n = min(<Py_ssize_t>TILE, t.shape[0] - start)
            tail(v, link, &t[start], n)
            for r in range(n):
                e = sma_exp(v.exponent[r])
                v.mass[r] *= e
                v.density[r] *= e
            cdf, sf = &out[0, start], &out[1, start]
            for r in range(n):
                mass = v.mass[r]
                cdf[r], sf[r] = mass if v.side[r] > 0 else 1 - mass, 1 - mass if v.side[r] > 0 else mass
            for r in range(n):
                out[2, start + r], out[3, start + r] = v.density[r], v.density[r] * v.slope[r]
            start += n


def interval_derivatives(int link, const double[::1] upper, const double[::1] lower, double[:, ::1] out):
    """Fill the rows of `out` with the fields of `families.links.IntervalDerivatives`."""
    cdef Scratch memory = Scratch(sizeof(Shifted))
    cdef Shifted* v = <Shifted*>memory.start
    cdef double* fields[13]
    cdef Py_ssize_t j, n, start = 0
    fields[0], fields[1], fields[2] = v.ends.log_p, v.ends.da, v.ends.db
    fields[3], fields[4], fields[5] = v.ends.daa, v.ends.dab, v.ends.dbb
    fields[6], fields[7], fields[8] = v.first, v.second, v.third
    fields[9], fields[10], fields[11], fields[12] = v.first_a, v.first_b, v.second_a, v.second_b
    with nogil:
        while start < upper.shape[0]:
            n = min(<Py_ssize_t>TILE, upper.shape[0] - start)
            memcpy(v.ends.a, &upper[start], n * sizeof(double))
            memcpy(v.ends.b, &lower[start], n * sizeof(double))
            shifted_interval(v, link, n)
            for j in range(13):
                memcpy(&out[j, start], fields[j], n * sizeof(double))
            start += n


ctypedef fused real:
    float
    double


cdef inline void widen_ranges(const real* values, Py_ssize_t step, Py_ssize_t n, double* low, double* high,
                       double* check) noexcept nogil:
    """Let range j take in value j. `check` turns NaN at a value that is not finite."""
    cdef Py_ssize_t j
    cdef double value
    for j in range(n):
        value = values[j * step]
        low[j] = value if value < low[j] else low[j]
        high[j] = value if value > high[j] else high[j]
        check[j] += value - value


def column_ranges(const real[:, :] x, double[::1] low, double[::1] high):
    """Write each column's minimum and maximum; both are NaN for a column with a value that is not finite."""
    cdef Py_ssize_t n = x.shape[0], p = x.shape[1], item = sizeof(real)
    # Memory is read in order, `height` rows at a time, with a range for each place, so that the loop vectorises.
    cdef bint by_row = x.strides[1] == item and p > 1
    cdef Py_ssize_t height = max(1, 256 // p) if by_row and x.strides[0] == p * item else (1 if by_row else 256)
    cdef Py_ssize_t i, j, first, width = p if by_row else 1, length = height * width
    cdef Py_ssize_t step = 1 if by_row else x.strides[0] // item
    cdef Scratch memory = Scratch(3 * padded(length) * sizeof(double))
    cdef double* lows = <double*>memory.start
    cdef double* highs = lows + padded(length)
    cdef double* checks = highs + padded(length)
    low[:], high[:] = INFINITY, -INFINITY
    with nogil:
        for first from 0 <= first < p by width:
            fill(lows, INFINITY, length)
            fill(highs, -INFINITY, length)
            fill(checks, 0, length)
            for i from 0 <= i < n by height:
                if step == 1:
                    widen_ranges(&x[i, first], 1, min(height, n - i) * width, lows, highs, checks)
                else:
                    widen_ranges(&x[i, first], step, min(height, n - i), lows, highs, checks)
            for i in range(min(height, n) * width):
                j = first + i % width
                low[j] = (lows[i] if lows[i] < low[j] else low[j]) + checks[i]
                high[j] = (highs[i] if highs[i] > high[j] else high[j]) + checks[i]
