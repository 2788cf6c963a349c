"""One fused pass over exact rows for each law: value, score and Hessian, or each row's value and score."""

include "tile.pxi"
include "links.pxi"
include "chain.pxi"
include "softmax.pxi"


def interval_pass(rows, law, const double[::1] coefficients, double[::1] score=None, double[:, ::1] hessian=None,
                  double[::1] log_p=None, double[:, ::1] scores=None):
    """Return the value of an `IntervalLaw` on `Rows`, and fill whichever zeroed outputs are given.

    `scores` has a row per coefficient, and is weighted.
    """
    cdef Tiles tiles = Tiles(rows.y, law.classes, rows.weights)
    cdef Matrix x = as_matrix(rows.x), z = as_matrix(rows.z if law.n_scale else rows.x)
    cdef const double[::1] offset = rows.offset, centre = law.centre
    cdef const unsigned char[::1] is_free = law.free.view("uint8")
    cdef int link = law.link
    cdef Py_ssize_t p = centre.shape[0], n_scale = law.n_scale, n_rows = tiles.y.shape[0], size = coefficients.shape[0]
    cdef Py_ssize_t n_cut = 1 + law.free.sum(), n_common = p + 1 - n_cut
    cdef Scratch memory = Scratch(sizeof(IntervalWork) + (p + n_scale + 1) * STRIDE * sizeof(double))
    cdef IntervalWork* work = <IntervalWork*>memory.start
    cdef Interval* ends = &work.ends
    cdef Chain* chain = &work.chain
    # The tile holds -x and -z, so that every coefficient enters with a plus sign; a cut's column is all ones.
    cdef double* common = <double*>(work + 1)
    cdef double* scale = common + n_common * STRIDE
    cdef double* cut = scale + n_scale * STRIDE
    cdef const double* theta = &coefficients[0]
    cdef double* h = NULL if hessian is None else &hessian[0, 0]
    cdef Py_ssize_t j, r, n, upper, lower, n_packed_free
    cdef bint has_upper, has_lower
    cdef double value = 0

    with nogil:
        fill(cut, 1, STRIDE)
        fill(chain.scale, 1, STRIDE)
        while tiles.advance():
            n = tiles.size
            has_upper, has_lower = tiles.label < tiles.n_classes - 1, tiles.label > 0
            upper = n_common + n_scale + tiles.label * n_cut
            lower = upper - n_cut

            n_packed_free = 0
            for j in range(p):
                n_packed_free += is_free[j]
                gather(cut + n_packed_free * STRIDE if is_free[j] else common + (j - n_packed_free) * STRIDE,
                       &x, j, centre[j], -1, tiles.rows, n)
            for j in range(n_scale):
                gather(scale + j * STRIDE, &z, j, 0, -1, tiles.rows, n)

            if offset is None:
                fill(ends.a, 0, n)
            else:
                for r in range(n):
                    ends.a[r] = -offset[tiles.rows[r]]
            sma_combine(ends.a, common, n_common, theta, STRIDE, n)
            for r in range(n):
                ends.b[r] = ends.a[r]
            if has_upper:
                sma_combine(ends.a, cut, n_cut, theta + upper, STRIDE, n)
            if has_lower:
                sma_combine(ends.b, cut, n_cut, theta + lower, STRIDE, n)
            if n_scale:
                fill(chain.scale, 0, n)
                sma_combine(chain.scale, scale, n_scale, theta + n_common, STRIDE, n)
                for r in range(n):
                    work.chain.scale[r] = sma_exp(work.chain.scale[r])
                    work.ends.a[r] *= work.chain.scale[r]
                    work.ends.b[r] *= work.chain.scale[r]

            interval(ends, link, has_upper, has_lower, n)
            value += sma_dot(tiles.weights, ends.log_p, n)
            if log_p is not None:
                tiles.scatter(&log_p[0], ends.log_p)
            if score is None and scores is None:
                continue

            chain_rule(work, tiles.weights, n_scale > 0, h != NULL, n)
            if scores is not None:
                tiles.scatter_products(&scores[0, 0], n_rows, common, n_common, chain.c)
                tiles.scatter_products(&scores[n_common, 0], n_rows, scale, n_scale, chain.z)
                if has_upper:
                    tiles.scatter_products(&scores[upper, 0], n_rows, cut, n_cut, chain.u)
                if has_lower:
                    tiles.scatter_products(&scores[lower, 0], n_rows, cut, n_cut, chain.l)
            if score is not None:
                add_products(&score[0], common, n_common, chain.c, n)
                add_products(&score[n_common], scale, n_scale, chain.z, n)
                if has_upper:
                    add_products(&score[upper], cut, n_cut, chain.u, n)
                if has_lower:
                    add_products(&score[lower], cut, n_cut, chain.l, n)
            if h == NULL:
                continue

            sma_gram(h, size, common, n_common, common, n_common, chain.cc, STRIDE, n)
            if n_scale:
                sma_gram(h + n_common * size, size, scale, n_scale, common, n_common, chain.zc, STRIDE, n)
                sma_gram(h + n_common * (size + 1), size, scale, n_scale, scale, n_scale, chain.zz, STRIDE, n)
            if has_upper:
                sma_gram(h + upper * size, size, cut, n_cut, common, n_common, chain.uc, STRIDE, n)
                sma_gram(h + upper * size + n_common, size, cut, n_cut, scale, n_scale, chain.zu, STRIDE, n)
                sma_gram(h + upper * (size + 1), size, cut, n_cut, cut, n_cut, chain.uu, STRIDE, n)
            if has_lower:
                sma_gram(h + lower * size, size, cut, n_cut, common, n_common, chain.lc, STRIDE, n)
                sma_gram(h + lower * size + n_common, size, cut, n_cut, scale, n_scale, chain.zl, STRIDE, n)
                sma_gram(h + lower * (size + 1), size, cut, n_cut, cut, n_cut, chain.ll, STRIDE, n)
            if has_upper and has_lower:
                sma_gram(h + upper * size + lower, size, cut, n_cut, cut, n_cut, chain.ul, STRIDE, n)
                mirror(h + upper * size + lower, n_cut, size)
        if h != NULL:
            mirror(h, size, size)
    return value


def softmax_pass(rows, law, const double[::1] coefficients, double[::1] score=None, double[:, ::1] hessian=None,
                 double[::1] log_p=None, double[:, ::1] scores=None):
    """The same as `interval_pass`, for a `SoftmaxLaw`."""
    cdef Tiles tiles = Tiles(rows.y, law.classes, rows.weights)
    cdef Matrix x = as_matrix(rows.x)
    cdef const double[::1] offset = rows.offset, centre = law.centre
    cdef Py_ssize_t p = centre.shape[0], m = law.n_levels - 1, n_rows = tiles.y.shape[0], size = m * p
    cdef Scratch memory = Scratch((p + m + 4) * STRIDE * sizeof(double))
    cdef double* columns = <double*>memory.start
    cdef double* probabilities = columns + p * STRIDE  # a column per level
    cdef double* own = probabilities + (m + 1) * STRIDE
    cdef double* factor = own + STRIDE
    cdef double* h = NULL if hessian is None else &hessian[0, 0]
    cdef double* pk
    cdef double* pl
    cdef Py_ssize_t j, k, l, r, n
    cdef double same, value = 0

    with nogil:
        while tiles.advance():
            n = tiles.size
            for j in range(p):
                gather(columns + j * STRIDE, &x, j, centre[j], 1, tiles.rows, n)
            fill(probabilities, 0, n)
            for k in range(m):
                pk = probabilities + (k + 1) * STRIDE
                if offset is None:
                    fill(pk, 0, n)
                else:
                    for r in range(n):
                        pk[r] = offset[tiles.rows[r]]
                sma_combine(pk, columns, p, &coefficients[k * p], STRIDE, n)
            softmax(probabilities, m + 1, tiles.label, own, factor, n)
            value += sma_dot(tiles.weights, own, n)
            if log_p is not None:
                tiles.scatter(&log_p[0], own)
            if score is None and scores is None:
                continue

            for k in range(m):
                pk, same = probabilities + (k + 1) * STRIDE, tiles.label == k + 1
                for r in range(n):
                    factor[r] = tiles.weights[r] * (same - pk[r])
                if scores is not None:
                    tiles.scatter_products(&scores[k * p, 0], n_rows, columns, p, factor)
                if score is not None:
                    add_products(&score[k * p], columns, p, factor, n)
                for l in range(k + 1 if h != NULL else 0):
                    pl, same = probabilities + (l + 1) * STRIDE, k == l
                    for r in range(n):
                        factor[r] = tiles.weights[r] * pk[r] * (pl[r] - same)
                    sma_gram(h + (k * size + l) * p, size, columns, p, columns, p, factor, STRIDE, n)
        if h != NULL:
            for k in range(m):
                for l in range(k):
                    mirror(h + (k * size + l) * p, p, size)
            mirror(h, size, size)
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


ctypedef fused real:
    float
    double


def column_ranges(const real[:, :] x, double[::1] low, double[::1] high):
    """Write each column's minimum and maximum; both are NaN for a column with a value that is not finite."""
    cdef double[16] lows, highs, checks
    cdef Py_ssize_t i, j, width, first = 0
    cdef double value
    with nogil:
        while first < x.shape[1]:
            width = min(16, x.shape[1] - first)
            for j in range(width):
                lows[j], highs[j], checks[j] = INFINITY, -INFINITY, 0
            for i in range(x.shape[0]):
                for j in range(width):
                    value = x[i, first + j]
                    lows[j] = value if value < lows[j] else lows[j]
                    highs[j] = value if value > highs[j] else highs[j]
                    checks[j] += value - value
            for j in range(width):
                low[first + j], high[first + j] = lows[j] + checks[j], highs[j] + checks[j]
            first += width
