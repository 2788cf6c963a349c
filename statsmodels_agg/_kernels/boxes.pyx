"""One fused pass over boxes for either law: the log of the mean probability under a uniform density.

A box's probability depends on the coefficients through a few *variables*: for each equation, the index at the centre
and its change along each dimension; and the log of the scale. Each variable is linear in its own *features*. A law
supplies derivatives in the variables, and one chain rule carries them to the coefficients.
"""

include "tile.pxi"

cdef enum:
    MAX_DIMENSIONS = 24  # as in likelihood.boxes


cdef inline sma_vec* vector(const double* values, Py_ssize_t j) noexcept nogil:
    return <sma_vec*>values + j


cdef inline sma_vec* column(const double* values, Py_ssize_t j) noexcept nogil:
    return <sma_vec*>(values + j * STRIDE)


cdef inline Py_ssize_t symmetric(Py_ssize_t i, Py_ssize_t j) noexcept nogil:
    return packed(max(i, j), min(i, j))


include "links.pxi"
include "boxes_tail.pxi"
include "boxes_split.pxi"
include "boxes_softmax.pxi"


cdef class Pass:
    """The walk over tiles and the chain rule. A subclass is a law."""

    cdef Tiles tiles
    cdef list memory
    cdef int order
    cdef double sign
    cdef Matrix x, spans, z
    cdef const double[::1] offset, centre
    cdef const Py_ssize_t[::1] entries, starts
    cdef const Py_ssize_t[:, ::1] positions
    cdef const double[:, ::1] coefficients  # by equation and feature
    # The tile uses `n_equations` equations from `first`, each with `width` variables.
    cdef Py_ssize_t width, n_scale, first, n_equations
    cdef double* features
    cdef double* y
    cdef double* scale
    cdef double* log_p
    cdef double* gradient
    cdef double* hessian  # a lower triangle
    cdef double* block

    def __init__(self, boxes, law, layout, coefficients, int order, Py_ssize_t most_equations, double sign):
        rows = boxes.centres
        self.tiles, self.memory, self.order, self.sign = Tiles(rows.y, law.classes, rows.weights), [], order, sign
        self.entries, self.starts, self.positions = layout.entries, layout.starts, layout.positions
        self.coefficients, self.offset, self.centre = coefficients[layout.positions], rows.offset, law.centre
        self.width = self.starts.shape[0] - 2
        self.n_scale = self.starts[self.width + 1] - self.starts[self.width]
        self.x, self.spans = as_matrix(rows.x), as_matrix(boxes.spans)
        self.z = as_matrix(rows.z if self.n_scale else rows.x)
        cdef Py_ssize_t n_features = self.positions.shape[1], n_variables = most_equations * self.width + 1
        self.features, self.block = self.columns(n_features), self.columns(n_features * n_features // STRIDE + 1)
        self.y, self.gradient = self.columns(n_variables), self.columns(n_variables)
        self.scale, self.log_p = self.columns(1), self.columns(1)
        self.hessian = self.columns(packed(n_variables, 0) if order == 2 else 0)
        fill(self.features + self.centre.shape[0] * STRIDE, 1, STRIDE if sign < 0 else 0)  # a cut's feature

    cdef void* allocate(self, Py_ssize_t size) except NULL:
        cdef Scratch scratch = Scratch(size)
        self.memory.append(scratch)
        return scratch.start

    cdef double* columns(self, Py_ssize_t count) except NULL:
        return <double*>self.allocate(count * STRIDE * sizeof(double))

    cdef void choose_equations(self) noexcept nogil:
        pass

    cdef bint means(self, Py_ssize_t n) noexcept nogil:
        """Fill `log_p`, and the mean's derivatives as shares of the mean; return False if a box is too wide."""
        return False

    def run(self, double[::1] score=None, double[:, ::1] hessian=None, double[::1] log_p=None,
            double[:, ::1] scores=None):
        """Return the value, and fill whichever zeroed outputs are given, as the row kernels do.

        The value is None if a box is too wide to integrate.
        """
        cdef Py_ssize_t n
        cdef double value = 0
        with nogil:
            while self.tiles.advance():
                n = self.tiles.size
                self.choose_equations()
                self.load(n)
                if not self.means(n):
                    with gil:
                        return None
                value += sma_dot(self.tiles.weights, self.log_p, n)
                if log_p is not None:
                    self.tiles.scatter(&log_p[0], self.log_p)
                if self.order:
                    self.differentiate_log(n)
                if score is not None:
                    self.add_score(&score[0], n)
                if scores is not None:
                    self.add_scores(&scores[0, 0], scores.shape[1])
                if hessian is not None:
                    self.add_hessian(&hessian[0, 0], hessian.shape[0], n)
        return value

    cdef void load(self, Py_ssize_t n) noexcept nogil:
        """Gather the tile's features and compute its variables."""
        cdef Py_ssize_t j, r, v, start
        cdef const Py_ssize_t* rows = self.tiles.rows
        cdef double* y
        cdef double* scale = self.scale
        for j in range(self.centre.shape[0]):
            gather(self.features + j * STRIDE, &self.x, j, self.centre[j], self.sign, rows, n)
        for j in range(self.entries.shape[0]):
            gather(self.features + (self.starts[1] + j) * STRIDE, &self.spans, self.entries[j], 0, 1, rows, n)
        for j in range(self.n_scale):
            gather(self.features + (self.starts[self.width] + j) * STRIDE, &self.z, j, 0, -1, rows, n)
        for v in range(self.n_variables()):
            y, start = self.y + v * STRIDE, self.start(v)
            fill(y, 0, n)
            if self.offset is not None and self.kind(v) == 0:
                for r in range(n):
                    y[r] = self.sign * self.offset[rows[r]]
            sma_combine(y, self.features + start * STRIDE, self.count(v), &self.coefficients[self.equation(v), start],
                        STRIDE, n)
        if self.n_scale:
            y = self.y + (self.n_variables() - 1) * STRIDE
            for r in range(n):
                scale[r] = sma_exp(y[r])
            for v in range(self.n_variables() - 1):
                product(self.y + v * STRIDE, self.y + v * STRIDE, scale, n)

    cdef inline Py_ssize_t n_variables(self) noexcept nogil:
        return self.n_equations * self.width + (self.n_scale > 0)

    cdef inline Py_ssize_t kind(self, Py_ssize_t v) noexcept nogil:
        """0 for an index, d + 1 for its change along dimension d, and `width` for the scale."""
        return v % self.width if v < self.n_equations * self.width else self.width

    cdef inline Py_ssize_t equation(self, Py_ssize_t v) noexcept nogil:
        return self.first + min(v // self.width, self.n_equations - 1)

    cdef inline Py_ssize_t start(self, Py_ssize_t v) noexcept nogil:
        return self.starts[self.kind(v)]

    cdef inline Py_ssize_t count(self, Py_ssize_t v) noexcept nogil:
        return self.starts[self.kind(v) + 1] - self.start(v)

    cdef void differentiate_log(self, Py_ssize_t n) noexcept nogil:
        """Turn the derivatives into weighted ones of the log of the mean, in the variables before scaling."""
        cdef Py_ssize_t r, u, v, last = self.n_equations * self.width
        cdef sma_vec weight
        for r from 0 <= r < n by SMA_LANES:
            for v in range(last if self.order == 2 else 0):
                for u in range(v + 1):
                    column(self.hessian + r, packed(v, u))[0] -= (column(self.gradient + r, v)[0]
                                                                  * column(self.gradient + r, u)[0])
            if self.n_scale:
                self.unscale(r, last)
            weight = vector(self.tiles.weights + r, 0)[0]
            for v in range(self.n_variables()):
                column(self.gradient + r, v)[0] *= weight
            for v in range(packed(self.n_variables(), 0) if self.order == 2 else 0):
                column(self.hessian + r, v)[0] *= weight

    cdef void unscale(self, Py_ssize_t r, Py_ssize_t last) noexcept nogil:
        """Add the derivatives in the log of the scale, which is variable `last`, for one vector of boxes."""
        cdef Py_ssize_t u, v
        cdef double* gradient = self.gradient + r
        cdef double* hessian = self.hessian + r
        cdef sma_vec mixed, first = sma_splat(0), second = sma_splat(0), scale = vector(self.scale + r, 0)[0]
        if self.order == 2:
            for v in range(last):
                mixed = column(gradient, v)[0]
                for u in range(last):
                    mixed += column(self.y + r, u)[0] * column(hessian, symmetric(u, v))[0]
                second += column(self.y + r, v)[0] * mixed
                column(hessian, packed(last, v))[0] = scale * mixed
            column(hessian, packed(last, last))[0] = second
            for v in range(packed(last, 0)):
                column(hessian, v)[0] *= scale * scale
        for v in range(last):
            first += column(self.y + r, v)[0] * column(gradient, v)[0]
            column(gradient, v)[0] *= scale
        column(gradient, last)[0] = first

    cdef void add_score(self, double* score, Py_ssize_t n) noexcept nogil:
        cdef Py_ssize_t j, v
        for v in range(self.n_variables()):
            for j in range(self.start(v), self.start(v) + self.count(v)):
                score[self.positions[self.equation(v), j]] += sma_dot(self.features + j * STRIDE,
                                                                      self.gradient + v * STRIDE, n)

    cdef void add_scores(self, double* scores, Py_ssize_t ld) noexcept nogil:
        cdef Py_ssize_t j, r, v
        cdef double* out
        for v in range(self.n_variables()):
            for j in range(self.start(v), self.start(v) + self.count(v)):
                out = scores + self.positions[self.equation(v), j] * ld
                for r in range(self.tiles.count):
                    out[self.tiles.rows[r]] += self.features[j * STRIDE + r] * self.gradient[v * STRIDE + r]

    cdef void add_hessian(self, double* hessian, Py_ssize_t ld, Py_ssize_t n) noexcept nogil:
        cdef Py_ssize_t i, j, u, v, height, width
        cdef const Py_ssize_t* down
        cdef const Py_ssize_t* across
        for v in range(self.n_variables()):
            height, down = self.count(v), &self.positions[self.equation(v), self.start(v)]
            for u in range(v + 1):
                width, across = self.count(u), &self.positions[self.equation(u), self.start(u)]
                fill(self.block, 0, height * width)
                sma_gram(self.block, width, self.features + self.start(v) * STRIDE, height,
                         self.features + self.start(u) * STRIDE, width, self.hessian + packed(v, u) * STRIDE, STRIDE, n)
                if self.kind(u) == self.kind(v):
                    mirror(self.block, width, width)
                for i in range(height):
                    for j in range(width):
                        hessian[down[i] * ld + across[j]] += self.block[i * width + j]
                        if u != v:
                            hessian[across[j] * ld + down[i]] += self.block[i * width + j]


cdef class IntervalPass(Pass):
    """The mean of F(upper) - F(lower), from the mean of a tail at each end. The lower end is the first equation."""

    cdef TailWork* work
    cdef double* jets  # for each end: the side, the base, then the jet

    def __init__(self, boxes, law, layout, coefficients, int order):
        Pass.__init__(self, boxes, law, layout, coefficients, order, 2, -1)
        self.work = <TailWork*>self.allocate(sizeof(TailWork))
        self.work.link, self.work.n_dimensions, self.work.derivatives = law.link, self.width - 1, order > 0
        self.jets = self.columns(2 * (2 + jet_size(self.width)))
        for depth in range(1, MAX_DEPTH):
            self.work.batches[depth].y = self.columns(self.width + jet_size(self.width))
            self.work.batches[depth].jet = self.work.batches[depth].y + self.width * STRIDE

    cdef void choose_equations(self) noexcept nogil:
        self.first = max(self.tiles.label - 1, 0)
        self.n_equations = 2 if 0 < self.tiles.label < self.tiles.n_classes - 1 else 1

    cdef inline double* end(self, Py_ssize_t k) noexcept nogil:
        return self.jets + k * (2 + jet_size(self.width)) * STRIDE

    cdef bint means(self, Py_ssize_t n) noexcept nogil:
        cdef Batch* batch = self.work.batches
        cdef Py_ssize_t i, j, k, width = self.width
        cdef double* end
        for k in range(self.n_equations):
            end = self.end(k)
            batch.y, batch.jet = self.y + k * width * STRIDE, end + 2 * STRIDE
            if not tail_means(self.work, n):
                return False
            memcpy(end, batch.side, n * sizeof(double))
            memcpy(end + STRIDE, batch.base, n * sizeof(double))
        if self.n_equations == 2:
            self.difference(n)
        else:
            self.single(1 if self.tiles.label == 0 else -1, n)
        for k in range(self.n_equations if self.order else 0):
            end = self.end(k)
            for i in range(width):
                product(self.gradient + (k * width + i) * STRIDE, end + (3 + i) * STRIDE, end, n)
                if self.order == 2:
                    fill(self.hessian + packed(k * width + i, 0) * STRIDE, 0, k * width * STRIDE)
                    for j in range(i + 1):
                        product(self.hessian + packed(k * width + i, k * width + j) * STRIDE,
                                end + (3 + width + packed(i, j)) * STRIDE, end, n)
        return True

    # These two fill `log_p`, and replace each end's side by the derivative of `log_p` in that end's tail.

    cdef void single(self, double side, Py_ssize_t n) noexcept nogil:
        cdef Py_ssize_t r
        cdef double* end = self.jets
        cdef double* log_p = self.log_p
        cdef double factor, p
        for r in range(n):
            factor = 1.0 if end[r] == side else -sma_exp(end[STRIDE + r])
            p = (0.0 if end[r] == side else 1.0) + factor * end[2 * STRIDE + r]
            log_p[r] = (end[STRIDE + r] if end[r] == side else 0.0) + sma_log(p)
            end[r] = factor / p

    cdef void difference(self, Py_ssize_t n) noexcept nogil:
        cdef Py_ssize_t r
        cdef double* lower = self.jets
        cdef double* upper = self.end(1)
        cdef double* log_p = self.log_p
        cdef double base, a, b, p
        for r in range(n):
            # With both ends in one tail, the larger base is factored out, so that nothing underflows.
            a, b = upper[STRIDE + r], lower[STRIDE + r]
            base = (a if a > b else b) if upper[r] == lower[r] else 0.0
            a, b = upper[r] * sma_exp(a - base), -lower[r] * sma_exp(b - base)
            p = 0.5 * (lower[r] - upper[r]) + a * upper[2 * STRIDE + r] + b * lower[2 * STRIDE + r]
            p = 0.0 if upper[r] > lower[r] else p
            log_p[r], upper[r], lower[r] = base + sma_log(p), a / p, b / p


cdef class SoftmaxPass(Pass):
    cdef Cubature cubature

    def __init__(self, boxes, law, layout, coefficients, int order):
        cdef Py_ssize_t d, m = law.n_levels - 1
        cdef Cubature* c = &self.cubature
        Pass.__init__(self, boxes, law, layout, coefficients, order, m, 1)
        self.n_equations = c.n_equations = m
        c.n_dimensions, c.order, c.n_integrands = self.width - 1, order, jet_size(m) if order == 2 else 1 + m
        c.n_axes = max(c.n_dimensions, 1)  # with no dimension, one of no width stands in
        c.leads = <double*>self.allocate((c.n_axes + 1) * m * GROUP * sizeof(double))
        for d in range(c.n_axes):
            c.axes[d].factors, c.axes[d].terms = self.vectors(m * MAX_ORDER), self.vectors(m + 2)
            c.axes[d].parts = self.vectors(MAX_ORDER * n_moments(d, order) * c.n_integrands if d else 0)
        c.own_term, c.rivals = c.axes[c.n_axes - 1].terms + m, self.vectors(m * MAX_ORDER)
        c.panel = self.vectors(n_moments(c.n_axes, order) * c.n_integrands)
        c.moments = self.vectors(n_moments(c.n_axes, order) * c.n_integrands)

    cdef sma_vec* vectors(self, Py_ssize_t count) except NULL:
        return <sma_vec*>self.allocate(count * sizeof(sma_vec))

    cdef bint means(self, Py_ssize_t n) noexcept nogil:
        cdef Py_ssize_t r
        self.cubature.label = self.tiles.label
        for r from 0 <= r < n by GROUP:
            if not softmax_means(&self.cubature, self.y + r, self.log_p + r, self.gradient + r, self.hessian + r):
                return False
        return True
