# The fused pass for laws in which a row's probability depends on many thresholds. Part of rows.pyx.

cdef struct Steps:
    # A column per step between neighbouring levels, of which the first `count` matter to this tile.
    Py_ssize_t count
    double* thresholds
    double* first  # the derivative of log_p in each threshold
    double* across  # that of `first` along a shift of all the thresholds
    # The second derivative in steps j <= k is -below_j * above_k. Where these are NULL it is diagonal, so `across`.
    double* below
    double* above
    double* log_p


cdef void continuation_steps(Steps* v, Interval* ends, int link, Py_ssize_t label, Py_ssize_t n) noexcept nogil:
    """Add up the binary choices to go on at each step before the label's, and to stop at its own."""
    cdef Py_ssize_t k, r
    cdef bint stops
    v.count = min(v.count, label + 1)
    fill(v.log_p, 0, n)
    for k in range(v.count):
        stops = k == label
        memcpy(&ends.a[0] if stops else &ends.b[0], v.thresholds + k * STRIDE, n * sizeof(double))
        interval(ends, link, stops, not stops, n)
        for r in range(n):
            v.log_p[r] += ends.log_p[r]
        memcpy(v.first + k * STRIDE, &ends.da[0] if stops else &ends.db[0], n * sizeof(double))
        memcpy(v.across + k * STRIDE, &ends.daa[0] if stops else &ends.dbb[0], n * sizeof(double))


cdef void adjacent_steps(Steps* v, double* spare, Py_ssize_t label, Py_ssize_t n) noexcept nogil:
    """Take the softmax of minus the thresholds' running sums. `below` has room for a column per level."""
    cdef Py_ssize_t k, r, m = v.count
    cdef double* below = v.below
    cdef double* above = v.above
    cdef double* across = v.across
    fill(below, 0, n)
    for k in range(m):
        for r in range(k * STRIDE, k * STRIDE + n):
            below[r + STRIDE] = below[r] - v.thresholds[r]
    softmax(below, m + 1, label, v.log_p, spare, n)
    # P(y > k) and P(y <= k) are each summed from their own end, so that neither loses digits.
    fill(spare, 0, 2 * STRIDE)
    for k in range(m - 1, -1, -1):
        for r in range(n):
            spare[r] += below[(k + 1) * STRIDE + r]
            spare[STRIDE + r] += spare[r]
            above[k * STRIDE + r], across[k * STRIDE + r] = spare[r], spare[STRIDE + r]
    fill(spare, 0, 2 * STRIDE)
    for k in range(m):
        for r in range(n):
            spare[r] += below[k * STRIDE + r]
            below[k * STRIDE + r] = spare[r]
        for r in range(n):
            across[k * STRIDE + r] = -spare[r] * across[k * STRIDE + r] - spare[STRIDE + r] * above[k * STRIDE + r]
            spare[STRIDE + r] += spare[r]
        for r in range(k * STRIDE, k * STRIDE + n):
            v.first[r] = above[r] if label <= k else -below[r]


cdef void weigh(double* columns, Py_ssize_t m, const double* weights, double* total, Py_ssize_t n) noexcept nogil:
    """Multiply m columns by the weights, and write their sum."""
    cdef Py_ssize_t k, r
    fill(total, 0, n)
    for k in range(m):
        for r in range(n):
            columns[k * STRIDE + r] *= weights[r]
            total[r] += columns[k * STRIDE + r]


cdef void add_step_pairs(double* h, Py_ssize_t ld, const Steps* v, Columns cut, const double* weights, double* spare,
                         Py_ssize_t n) noexcept nogil:
    """Add the Hessian's blocks for each pair of steps, whose corner is `h`."""
    cdef Py_ssize_t j, k, r, n_cut = cut.size
    if v.below == NULL:
        for k in range(v.count):
            gram(h + k * n_cut * (ld + 1), ld, cut, cut, v.across + k * STRIDE, n)
        return
    for r in range(n):
        spare[r] = -weights[r]
    if n_cut == 1:
        sma_gram(h, ld, v.above, v.count, v.below, v.count, spare, STRIDE, n)
        return
    for k in range(v.count):
        product(v.above + k * STRIDE, v.above + k * STRIDE, spare, n)
        for j in range(k + 1):
            product(spare + STRIDE, v.below + j * STRIDE, v.above + k * STRIDE, n)
            gram(h + (k * ld + j) * n_cut, ld, cut, cut, spare + STRIDE, n)


def adjacent_pass(rows, law, coefficients, **outputs):
    """The same as `interval_pass`, for an `AdjacentLaw`."""
    return steps_pass(True, rows, law, coefficients, **outputs)


def continuation_pass(rows, law, coefficients, **outputs):
    """The same as `interval_pass`, for a `ContinuationLaw`."""
    return steps_pass(False, rows, law, coefficients, **outputs)


def steps_pass(bint adjacent, rows, law, const double[::1] coefficients, double[::1] score=None,
               double[:, ::1] hessian=None, double[::1] log_p=None, double[:, ::1] scores=None, dummies=(None, None)):
    if law.n_scale:
        raise ValueError("These laws take no scale effects.")
    cdef Tiles tiles = Tiles(rows.y, law.classes, rows.weights)
    cdef Matrix x = as_matrix(rows.x)
    cdef const double[::1] offset = rows.offset, centre = law.centre
    cdef const unsigned char[::1] is_free = law.free.view("uint8")
    cdef int link = law.link
    cdef Py_ssize_t p = centre.shape[0], m = law.n_cuts, n_rows = tiles.y.shape[0], size = coefficients.shape[0]
    cdef Columns cut = Columns(law.cut_width, dummies[1]), common = Columns(p + 1 - cut.n_dense, dummies[0])
    cdef Py_ssize_t n_cut = cut.size, n_common = common.size
    cdef Scratch memory = Scratch(sizeof(Interval) + (5 * m + 4) * STRIDE * sizeof(double))
    cdef Interval* ends = <Interval*>memory.start
    cdef double* spare = <double*>(ends + 1)
    cdef Steps v
    v.log_p = spare + 2 * STRIDE
    v.thresholds = v.log_p + STRIDE
    v.first, v.across = v.thresholds + m * STRIDE, v.thresholds + 2 * m * STRIDE
    v.above = v.across + m * STRIDE if adjacent else NULL
    v.below = v.across + 2 * m * STRIDE if adjacent else NULL
    cdef const double* theta = &coefficients[0]
    cdef double* h = NULL if hessian is None else &hessian[0, 0]
    cdef Py_ssize_t k, r, n
    cdef double value = 0

    with nogil:
        fill(cut.values, 1, STRIDE)
        while tiles.advance():
            n, v.count = tiles.size, m
            load_columns(tiles, &x, &is_free[0], p, &centre[0], common, cut)
            for r in range(n):
                spare[r] = 0.0 if offset is None else -offset[tiles.rows[r]]
            common.combine(spare, theta, n)
            for k in range(m):
                memcpy(v.thresholds + k * STRIDE, spare, n * sizeof(double))
                cut.combine(v.thresholds + k * STRIDE, theta + n_common + k * n_cut, n)
            if adjacent:
                adjacent_steps(&v, spare, tiles.label, n)
            else:
                continuation_steps(&v, ends, link, tiles.label, n)
            value += sma_dot(tiles.weights, v.log_p, n)
            if log_p is not None:
                tiles.scatter(&log_p[0], v.log_p)
            if score is None and scores is None:
                continue

            weigh(v.first, v.count, tiles.weights, spare, n)
            if scores is not None:
                tiles.scatter_products(&scores[0, 0], n_rows, common.values, common.height, spare)
            if score is not None:
                common.add_score(&score[0], spare, n)
            for k in range(v.count):
                if scores is not None:
                    tiles.scatter_products(&scores[common.height + k * cut.height, 0], n_rows, cut.values, cut.height,
                                           v.first + k * STRIDE)
                if score is not None:
                    cut.add_score(&score[n_common + k * n_cut], v.first + k * STRIDE, n)
            if h == NULL:
                continue

            weigh(v.across, v.count, tiles.weights, spare, n)
            gram(h, size, common, common, spare, n)
            for k in range(v.count):
                gram(h + (n_common + k * n_cut) * size, size, cut, common, v.across + k * STRIDE, n)
            add_step_pairs(h + n_common * (size + 1), size, &v, cut, tiles.weights, spare, n)
        if h != NULL:
            mirror_blocks(h + n_common * (size + 1), m, n_cut, size)
            mirror(h, size, size)
    return value
