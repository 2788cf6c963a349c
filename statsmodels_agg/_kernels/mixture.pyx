"""One fused pass over units whose probability is a weighted average over nodes, for each law.

Each column of x belongs to a *group*: group 0 is the same at every node, and a column of group g is multiplied by the
node's value in dimension g - 1. Columns come sorted by group. Coefficients fall into *blocks* that share their factor
in the chain rule (common slopes, a cut, a level), so the nodes are summed once per pair of blocks and groups, and the
columns meet them only afterwards.
"""

include "tile.pxi"
include "links.pxi"
include "softmax.pxi"
include "chain.pxi"
include "limits.pxi"

import numpy as np


cdef struct Block:
    # Columns starts[g] to starts[g + 1] are in group g, and the first coefficient is at `position`. `means` has a
    # column per group: the derivative of the unit's log-probability, to be multiplied by the group's columns.
    double* columns
    const Py_ssize_t* starts
    Py_ssize_t position
    double* means


cdef inline double* column(double* first, Py_ssize_t j) noexcept nogil:
    return first + j * STRIDE


cdef class Nodes:
    """The nodes of one tile after another, and the sums over them.

    Arguments named `terms` point at a column for node 0; that of the next node lies `step` numbers further on.
    """

    cdef Tiles tiles
    cdef const double[:, :, :] all_values
    cdef const double[:, :] all_shares
    cdef const double[::1] offset, zeros
    cdef Py_ssize_t count, n_groups, size, n_units
    cdef Scratch memory
    cdef double* values  # a column per group and node
    cdef double* shares  # a column per node; `average` turns them into the shares given the outcome
    cdef double* factor
    cdef double* spare
    cdef double* score
    cdef double* hessian
    cdef double* log_p
    cdef double* scores

    def __cinit__(self, Tiles tiles, mixture, Py_ssize_t size, double[::1] score=None, double[:, ::1] hessian=None,
                  double[::1] log_p=None, double[:, ::1] scores=None):
        self.tiles, self.size, self.n_units = tiles, size, tiles.y.shape[0]
        self.all_values, self.all_shares, self.offset = mixture.values, mixture.shares, mixture.base.offset
        self.count, self.n_groups = self.all_shares.shape[0], self.all_values.shape[0] + 1
        self.zeros = np.zeros(self.count)
        self.memory = Scratch((self.count * (self.n_groups + 1) + 2) * STRIDE * sizeof(double))
        self.values = <double*>self.memory.start
        self.shares = column(self.values, self.count * self.n_groups)
        self.factor = column(self.shares, self.count)
        self.spare = column(self.factor, 1)
        fill(self.values, 1, self.count * self.n_groups * STRIDE)
        self.score = NULL if score is None else &score[0]
        self.hessian = NULL if hessian is None else &hessian[0, 0]
        self.log_p = NULL if log_p is None else &log_p[0]
        self.scores = NULL if scores is None else &scores[0, 0]

    cdef inline double* value(self, Py_ssize_t q, Py_ssize_t group) noexcept nogil:
        return column(self.values, group * self.count + q)

    cdef bint advance(self) noexcept nogil:
        """Load the next tile's nodes; return whether there is one."""
        cdef Py_ssize_t d
        cdef Matrix source
        if not self.tiles.advance():
            return False
        source = Matrix(<const char*>&self.all_shares[0, 0], self.all_shares.strides[1], self.all_shares.strides[0], 0)
        self.tiles.load(self.shares, &source, 0, self.count, &self.zeros[0], 1)
        for d in range(self.n_groups - 1):
            source = Matrix(<const char*>&self.all_values[d, 0, 0], self.all_values.strides[2],
                            self.all_values.strides[1], 0)
            self.tiles.load(self.value(0, d + 1), &source, 0, self.count, &self.zeros[0], 1)
        return True

    cdef void start_index(self, double* terms, Py_ssize_t step, double sign) noexcept nogil:
        """Set an index to sign * offset at every node."""
        cdef Py_ssize_t q, r, n = self.tiles.size
        fill(terms, 0, n)
        if self.offset is not None:
            for r in range(n):
                terms[r] = sign * self.offset[self.tiles.rows[r]]
        for q in range(1, self.count):
            for r in range(n):
                terms[q * step + r] = terms[r]

    cdef void add_index(self, double* terms, Py_ssize_t step, const Block* block, const double* theta) noexcept nogil:
        """Add the block's columns times their coefficients, at every node."""
        cdef Py_ssize_t g, q, r, first, n = self.tiles.size
        cdef double* factor = self.factor
        cdef double* value
        for g in range(self.n_groups):
            first = block.starts[g]
            if first == block.starts[g + 1]:
                continue
            fill(factor, 0, n)
            sma_combine(factor, column(block.columns, first), block.starts[g + 1] - first,
                        theta + block.position + first, STRIDE, n)
            for q in range(self.count):
                value = self.value(q, g)
                for r in range(n):
                    terms[q * step + r] += factor[r] * value[r]

    cdef double average(self, const double* terms, Py_ssize_t step) noexcept nogil:
        """From each node's log-probability, return the tile's value."""
        cdef Py_ssize_t q, r, n = self.tiles.size
        cdef double* largest = self.factor
        cdef double* total = self.spare
        cdef double* share
        fill(largest, -1e300, n)
        fill(total, 0, n)
        for q in range(self.count):
            for r in range(n):
                largest[r] = terms[q * step + r] if terms[q * step + r] > largest[r] else largest[r]
        for q in range(self.count):
            share = column(self.shares, q)
            for r in range(n):
                share[r] *= sma_exp(terms[q * step + r] - largest[r])
                total[r] += share[r]
        for r in range(n):
            largest[r] += sma_log(total[r])
            total[r] = 1 / total[r]
        for q in range(self.count):
            share = column(self.shares, q)
            for r in range(n):
                share[r] *= total[r]
        if self.log_p != NULL:
            self.tiles.scatter(self.log_p, largest)
        return sma_dot(self.tiles.weights, largest, n)

    cdef void add_score(self, const Block* block, const double* terms, Py_ssize_t step) noexcept nogil:
        """`terms` holds each node's first derivative in the block's index, divided by the unit's probability."""
        cdef Py_ssize_t g, q, r, first, width, n = self.tiles.size
        cdef double* factor = self.factor
        cdef const double* weights = self.tiles.weights
        cdef double* mean
        cdef double* value
        for g in range(self.n_groups):
            first, width = block.starts[g], block.starts[g + 1] - block.starts[g]
            if not width:
                continue
            mean = column(block.means, g)
            fill(mean, 0, n)
            for q in range(self.count):
                value = self.value(q, g)
                for r in range(n):
                    mean[r] += terms[q * step + r] * value[r]
            for r in range(n):
                factor[r] = weights[r] * mean[r]
            if self.score != NULL:
                add_products(self.score + block.position + first, column(block.columns, first), width, factor, n)
            if self.scores != NULL:
                self.tiles.scatter_products(self.scores + (block.position + first) * self.n_units, self.n_units,
                                            column(block.columns, first), width, factor)

    cdef void add_hessian(self, const Block* a, const Block* b, const double* terms, Py_ssize_t step) noexcept nogil:
        """The same for the second derivative in two blocks. `a` is the later, as only the lower triangle is kept."""
        cdef Py_ssize_t g, h, q, r, n = self.tiles.size
        cdef double* factor = self.factor
        cdef const double* weights = self.tiles.weights
        cdef double* left
        cdef double* right
        for g in range(self.n_groups):
            for h in range(g + 1 if a == b else self.n_groups):
                if a.starts[g] == a.starts[g + 1] or b.starts[h] == b.starts[h + 1]:
                    continue
                left, right = column(a.means, g), column(b.means, h)
                for r in range(n):
                    factor[r] = -left[r] * right[r]
                for q in range(self.count):
                    left, right = self.value(q, g), self.value(q, h)
                    for r in range(n):
                        factor[r] += terms[q * step + r] * left[r] * right[r]
                for r in range(n):
                    factor[r] *= weights[r]
                self.add_gram(a, g, b, h)

    cdef void add_gram(self, const Block* a, Py_ssize_t g, const Block* b, Py_ssize_t h) noexcept nogil:
        cdef Py_ssize_t i, row = a.position + a.starts[g], height = a.starts[g + 1] - a.starts[g]
        cdef double* out = self.hessian + row * self.size + b.position + b.starts[h]
        cdef double* left = column(a.columns, a.starts[g])
        cdef double* right = column(b.columns, b.starts[h])
        if a != b and left == right:
            # Two blocks on the same columns: the product is symmetric, and only its lower triangle is computed.
            sma_gram(out, self.size, left, height, left, height, self.factor, STRIDE, self.tiles.size)
            mirror(out, height, self.size)
        else:
            sma_gram(out, self.size, left, height, right, b.starts[h + 1] - b.starts[h], self.factor, STRIDE,
                     self.tiles.size)


cdef void gather_design(double* out, const Matrix* x, const Matrix* loadings, const double[::1] centre,
                        Py_ssize_t n_base, const Py_ssize_t[::1] columns, double sign, Tiles tiles) noexcept nogil:
    """Copy these columns of [x, loadings] into a tile."""
    cdef Py_ssize_t i, j
    for i in range(columns.shape[0]):
        j = columns[i]
        if j < n_base:
            tiles.load(column(out, i), x, j, 1, &centre[0], sign)
        else:
            tiles.load(column(out, i), loadings, j - n_base, 1, &centre[n_base], sign)


cdef void node_interval(IntervalWork* work, double* share, int link, bint has_upper, bint has_lower,
                        Py_ssize_t n) noexcept nogil:
    """Evaluate one node. Where its curves have crossed, F(a) - F(b) counts with its sign, so the sum stays smooth."""
    cdef Py_ssize_t r, crossed = 0
    cdef double a, b
    cdef bint[TILE] swapped
    if has_upper and has_lower:
        for r in range(n):
            crossed += work.ends.a[r] < work.ends.b[r]
    for r in range(n if crossed else 0):
        a, b = work.ends.a[r], work.ends.b[r]
        swapped[r] = a < b
        work.ends.a[r], work.ends.b[r] = max(a, b), min(a, b)
    interval(&work.ends, link, has_upper, has_lower, n)
    for r in range(n if crossed else 0):
        if swapped[r]:
            share[r] = -share[r]
            work.ends.a[r], work.ends.b[r] = work.ends.b[r], work.ends.a[r]
            work.ends.da[r], work.ends.db[r] = work.ends.db[r], work.ends.da[r]
            work.ends.daa[r], work.ends.dbb[r] = work.ends.dbb[r], work.ends.daa[r]


cdef void node_chain(IntervalWork* work, const double* share, bint scaled, bint second, Py_ssize_t n) noexcept nogil:
    """Apply the chain rule to the node's probability, in place of its logarithm."""
    cdef Py_ssize_t r
    cdef double da, db
    cdef bint counts
    for r in range(n):
        # A node with no probability may have infinite derivatives.
        counts = share[r] != 0
        da, db = work.ends.da[r] if counts else 0.0, work.ends.db[r] if counts else 0.0
        work.ends.da[r], work.ends.db[r], work.ends.dab[r] = da, db, 0
        work.ends.daa[r] = work.ends.daa[r] + da * da if counts else 0.0
        work.ends.dbb[r] = work.ends.dbb[r] + db * db if counts else 0.0
    chain_rule(work, share, scaled, second, n)


def _starts(groups, n_groups, skip=0):
    starts = skip + np.searchsorted(groups, np.arange(n_groups + 1))
    starts[0] = 0
    return starts


def interval_pass(mixture, groups, law, const double[::1] coefficients, **outputs):
    """Return the value of an `IntervalLaw` on the columns [x, loadings], and fill outputs as the rows' kernel does."""
    base = mixture.base
    y, own_limits = law.outcome(base.y, base.bounds)
    cdef bint known = own_limits is not None
    cdef Tiles tiles = Tiles(y, law.classes, base.weights)
    cdef Nodes nodes = Nodes(tiles, mixture, coefficients.shape[0], **outputs)
    cdef Matrix x = as_matrix(base.x), loadings = as_matrix(mixture.loadings)
    cdef Matrix z = as_matrix(base.z if law.n_scale > known else base.x)
    cdef Matrix bounds = as_matrix(own_limits if known else base.x)
    cdef const double[::1] centre = law.centre
    cdef const Py_ssize_t[::1] common_columns = np.flatnonzero(~law.free), free_columns = np.flatnonzero(law.free)
    cdef const Py_ssize_t[::1] common_starts = _starts(groups[~law.free], nodes.n_groups)
    cdef const Py_ssize_t[::1] cut_starts = _starts(groups[law.free], nodes.n_groups, min(law.cut_width, 1))
    cdef const Py_ssize_t[::1] scale_starts = _starts(np.zeros(law.n_scale), nodes.n_groups)
    cdef int link = law.link
    cdef Py_ssize_t n_base = base.x.shape[1], n_scale = law.n_scale, n_common = common_columns.shape[0]
    cdef Py_ssize_t n_cut = law.cut_width, width = n_common + n_scale + n_cut, n_z = n_scale - known, top = law.n_cuts
    cdef Scratch limit_memory = Scratch(known * sizeof(Limits))
    cdef Limits* limits = <Limits*>limit_memory.start
    cdef Scratch memory = Scratch(
        nodes.count * sizeof(IntervalWork) + (width + 4 * nodes.n_groups) * STRIDE * sizeof(double))
    cdef IntervalWork* work = <IntervalWork*>memory.start
    cdef Interval* ends = &work.ends
    cdef Chain* chain = &work.chain
    cdef Py_ssize_t step = sizeof(IntervalWork) // sizeof(double)
    # As for rows, the tile holds -x and -z, and a cut's first column is all ones.
    cdef double* columns = <double*>(work + nodes.count)
    cdef double* means = column(columns, width)
    cdef Block common = Block(columns, &common_starts[0], 0, means)
    cdef Block scale = Block(column(columns, n_common), &scale_starts[0], n_common, column(means, nodes.n_groups))
    cdef Block upper = Block(column(scale.columns, n_scale), &cut_starts[0], 0, column(means, 2 * nodes.n_groups))
    cdef Block lower = Block(upper.columns, upper.starts, 0, column(means, 3 * nodes.n_groups))
    cdef const double* theta = &coefficients[0]
    cdef Py_ssize_t j, q, r, n
    cdef bint has_upper, has_lower
    cdef double value = 0, sigma = theta[n_common + n_z] if known else 1.0

    with nogil:
        fill(column(scale.columns, n_z), -1 / sigma, known * STRIDE)
        fill(upper.columns, 1, STRIDE)
        for q in range(nodes.count):
            fill(work[q].chain.scale, 1, STRIDE)
        while nodes.advance():
            n = tiles.size
            has_upper, has_lower = tiles.label < top, tiles.label > 0
            upper.position = n_common + n_scale + tiles.label * n_cut
            lower.position = upper.position - n_cut
            gather_design(common.columns, &x, &loadings, centre, n_base, common_columns, -1, tiles)
            gather_design(column(upper.columns, 1), &x, &loadings, centre, n_base, free_columns, -1, tiles)
            for j in range(n_z):
                gather(column(scale.columns, j), &z, j, 0, -1, tiles.rows, n)

            nodes.start_index(ends.a, step, -1)
            nodes.add_index(ends.a, step, &common, theta)
            for q in range(nodes.count):
                for r in range(n):
                    work[q].ends.b[r] = work[q].ends.a[r]
            if has_upper:
                nodes.add_index(ends.a, step, &upper, theta)
            if has_lower:
                nodes.add_index(ends.b, step, &lower, theta)
            if known:
                tiles.load(limits.lower, &bounds, 0, 2, limits.zeros, 1)
                for q in range(nodes.count):
                    add_limits(&work[q].ends, limits, has_upper, has_lower, n)
            if n_scale:
                inverse_scales(chain.scale, scale.columns, n_z, theta + n_common, sigma, n)
                for q in range(nodes.count):
                    for r in range(n):
                        work[q].chain.scale[r] = work.chain.scale[r]
                        work[q].ends.a[r] *= work.chain.scale[r]
                        work[q].ends.b[r] *= work.chain.scale[r]
            if known:
                find_points(limits, chain.scale, has_upper and has_lower and not n_cut, n)

            for q in range(nodes.count):
                node_interval(work + q, column(nodes.shares, q), link, has_upper, has_lower, n)
                if known and limits.n_points:
                    point_densities(&work[q].ends, limits, link, n)
            value += nodes.average(ends.log_p, step)
            if nodes.score == NULL and nodes.scores == NULL:
                continue

            for q in range(nodes.count):
                node_chain(work + q, column(nodes.shares, q), n_scale > 0, nodes.hessian != NULL, n)
                if known and limits.n_points:
                    chain_points(&work[q].chain, limits, column(nodes.shares, q), True, n)
            nodes.add_score(&common, chain.c, step)
            nodes.add_score(&scale, chain.z, step)
            if has_lower:
                nodes.add_score(&lower, chain.l, step)
            if has_upper:
                nodes.add_score(&upper, chain.u, step)
            if nodes.hessian == NULL:
                continue

            nodes.add_hessian(&common, &common, chain.cc, step)
            nodes.add_hessian(&scale, &common, chain.zc, step)
            nodes.add_hessian(&scale, &scale, chain.zz, step)
            if has_lower:
                nodes.add_hessian(&lower, &common, chain.lc, step)
                nodes.add_hessian(&lower, &scale, chain.zl, step)
                nodes.add_hessian(&lower, &lower, chain.ll, step)
            if has_upper:
                nodes.add_hessian(&upper, &common, chain.uc, step)
                nodes.add_hessian(&upper, &scale, chain.zu, step)
                nodes.add_hessian(&upper, &upper, chain.uu, step)
            if has_upper and has_lower:
                nodes.add_hessian(&upper, &lower, chain.ul, step)
        if nodes.hessian != NULL:
            mirror(nodes.hessian, nodes.size, nodes.size)
        if nodes.hessian != NULL and known:  # the log of the scale is curved in sigma
            nodes.hessian[(n_common + n_z) * (nodes.size + 1)] -= nodes.score[n_common + n_z] / sigma
    return value if sigma > 0 else -INFINITY


def softmax_pass(mixture, groups, law, const double[::1] coefficients, **outputs):
    """The same as `interval_pass`, for a `SoftmaxLaw`."""
    base = mixture.base
    cdef Tiles tiles = Tiles(base.y, law.classes, base.weights)
    cdef Nodes nodes = Nodes(tiles, mixture, coefficients.shape[0], **outputs)
    cdef Matrix x = as_matrix(base.x), loadings = as_matrix(mixture.loadings)
    cdef const double[::1] centre = law.centre
    cdef const Py_ssize_t[::1] every = np.arange(len(groups), dtype=np.intp), starts = _starts(groups, nodes.n_groups)
    cdef Py_ssize_t p = centre.shape[0], m = law.n_levels - 1, n_base = base.x.shape[1]
    # Each node has a column per level, its log-probability and a column of derivatives.
    cdef Py_ssize_t step = (m + 3) * STRIDE
    cdef Scratch memory = Scratch((nodes.count * step + (p + m * nodes.n_groups) * STRIDE) * sizeof(double))
    cdef Scratch block_memory = Scratch(m * sizeof(Block))
    cdef double* levels = <double*>memory.start
    cdef double* own = column(levels, m + 1)
    cdef double* terms = column(own, 1)
    cdef double* columns = levels + nodes.count * step
    cdef Block* blocks = <Block*>block_memory.start
    cdef double* share
    cdef double* pk
    cdef double* pl
    cdef Py_ssize_t k, l, q, r, n
    cdef double is_k, is_l, same, value = 0

    with nogil:
        for k in range(m):
            blocks[k] = Block(columns, &starts[0], k * p, column(columns, p + k * nodes.n_groups))
        while nodes.advance():
            n = tiles.size
            gather_design(columns, &x, &loadings, centre, n_base, every, 1, tiles)
            for k in range(m):
                nodes.start_index(column(levels, k + 1), step, 1)
                nodes.add_index(column(levels, k + 1), step, blocks + k, &coefficients[0])
            for q in range(nodes.count):
                fill(levels + q * step, 0, n)
                softmax(levels + q * step, m + 1, tiles.label, own + q * step, nodes.factor, n)
            value += nodes.average(own, step)
            if nodes.score == NULL and nodes.scores == NULL:
                continue

            for k in range(m):
                is_k = tiles.label == k + 1
                for q in range(nodes.count):
                    share, pk = column(nodes.shares, q), column(levels, k + 1) + q * step
                    for r in range(n):
                        terms[q * step + r] = share[r] * (is_k - pk[r])
                nodes.add_score(blocks + k, terms, step)
                for l in range(k + 1 if nodes.hessian != NULL else 0):
                    is_l, same = tiles.label == l + 1, k == l
                    for q in range(nodes.count):
                        share = column(nodes.shares, q)
                        pk, pl = column(levels, k + 1) + q * step, column(levels, l + 1) + q * step
                        for r in range(n):
                            terms[q * step + r] = share[r] * ((is_k - pk[r]) * (is_l - pl[r]) + pk[r] * (pl[r] - same))
                    nodes.add_hessian(blocks + k, blocks + l, terms, step)
        if nodes.hessian != NULL:
            mirror(nodes.hessian, nodes.size, nodes.size)
    return value
