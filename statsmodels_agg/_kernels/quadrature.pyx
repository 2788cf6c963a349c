"""Rows whose intervals are shifted by random effects: their derivatives, and sums over quadrature nodes.

The first argument is always an `Intervals`. Rows are sorted by group, and group g has those from starts[g].
"""

include "tile.pxi"
include "links.pxi"
include "shift.pxi"


cdef struct Work:
    Shifted at
    double[STRIDE] weights
    double[STRIDE] shift
    double[STRIDE] share
    # For the logit: the log of the factor of P that no shift changes, and its derivative in the upper end.
    double[STRIDE] log_gap
    double[STRIDE] odds


cdef class Shifter:
    """Walks over the rows in tiles, and evaluates a tile at a shift of both ends."""

    cdef const double[::1] upper, lower, weights
    cdef Scratch memory
    cdef Work* work
    cdef int link
    cdef Py_ssize_t start, size

    def __cinit__(self, intervals):
        self.upper, self.lower, self.weights = intervals.upper, intervals.lower, intervals.weights
        self.link, self.memory = intervals.link, Scratch(sizeof(Work))
        self.work = <Work*>self.memory.start
        fill(self.work.weights, 1, STRIDE)

    cdef bint advance(self) noexcept nogil:
        self.start += self.size
        self.size = min(<Py_ssize_t>TILE, self.upper.shape[0] - self.start)
        if self.size and self.weights is not None:
            memcpy(self.work.weights, &self.weights[self.start], self.size * sizeof(double))
        return self.size > 0

    cdef void move(self, const double* shift) noexcept nogil:
        cdef Py_ssize_t r
        cdef Interval* ends = &self.work.at.ends
        cdef const double* upper = &self.upper[self.start]
        cdef const double* lower = &self.lower[self.start]
        for r in range(self.size):
            ends.a[r], ends.b[r] = upper[r] + shift[r], lower[r] + shift[r]

    cdef void move_to_node(self, const double[:, ::1] rates, const double* node) noexcept nogil:
        """Shift by rates[0] + node'rates[1:]."""
        cdef Py_ssize_t d, r
        cdef double* shift = self.work.shift
        cdef const double* rate
        cdef double t
        memcpy(shift, &rates[0, self.start], self.size * sizeof(double))
        for d in range(rates.shape[0] - 1):
            rate, t = &rates[d + 1, self.start], node[d]
            for r in range(self.size):
                shift[r] += t * rate[r]
        self.move(shift)

    cdef void set_gaps(self) noexcept nogil:
        cdef Py_ssize_t r
        cdef Work* work = self.work
        cdef const double* upper = &self.upper[self.start]
        cdef const double* lower = &self.lower[self.start]
        cdef double gap
        for r in range(self.size if self.link == LOGIT else 0):
            gap = -sma_expm1(lower[r] - upper[r])
            work.log_gap[r], work.odds[r] = sma_log(gap), (1 - gap) / gap

    cdef void set_tail(self, Tail* out, const double* t) noexcept nogil:
        """`open_tail` without the derivatives of its log."""
        cdef Py_ssize_t r
        cdef double* finite = self.work.share
        for r in range(self.size):
            finite[r] = t[r] if fabs(t[r]) < INFINITY else (1.0 if t[r] > 0 else -1.0)
        tail(out, self.link, finite, self.size)
        for r in range(self.size):
            out.exponent[r] = out.exponent[r] if fabs(t[r]) < INFINITY else -INFINITY

    cdef void set_tails(self) noexcept nogil:
        """For the logit, leave exp(-|end|) in da and db. For another link, fill in the whole interval."""
        cdef Py_ssize_t r
        cdef Interval* ends = &self.work.at.ends
        if self.link == LOGIT:
            for r in range(self.size):
                ends.da[r], ends.db[r] = sma_exp(-fabs(ends.a[r])), sma_exp(-fabs(ends.b[r]))
        else:
            self.set_tail(&ends.upper, ends.a)
            self.set_tail(&ends.lower, ends.b)
            join_tails(ends, self.size)


cdef inline double log_logistics(double a, double b, double ea, double eb) noexcept nogil:
    """log F(a) + log F(-b)."""
    return (a if a < 0 else 0.0) - (b if b > 0 else 0.0) - sma_log((1 + ea) * (1 + eb))


cdef inline double run_sum(const double* values, Py_ssize_t first, Py_ssize_t last) noexcept nogil:
    cdef double even = 0, odd = 0
    while first + 1 < last:
        even += values[first]
        odd += values[first + 1]
        first += 2
    return even + odd + (values[first] if first < last else 0.0)


def add_runs(const double[:, ::1] values, const Py_ssize_t[::1] starts, double[:, ::1] out):
    """out[j, g] = the sum of values[j] over group g."""
    cdef Py_ssize_t j, g
    with nogil:
        for j in range(values.shape[0]):
            for g in range(out.shape[1]):
                out[j, g] = run_sum(&values[j, 0], starts[g], starts[g + 1])


def curvature(intervals, const double[::1] shift, double[:, ::1] out):
    """Fill three rows with the weighted log-probabilities, up to a constant, and their derivatives in the shift."""
    cdef Shifter tiles = Shifter(intervals)
    cdef Work* work = tiles.work
    cdef Shifted* v = &work.at
    cdef Py_ssize_t r
    cdef double a, b, ea, eb, ma, mb
    cdef double* fields[3]
    fields[0], fields[1], fields[2] = v.ends.log_p, v.first, v.second
    with nogil:
        while tiles.advance():
            tiles.move(&shift[tiles.start])
            if tiles.link == LOGIT:
                tiles.set_tails()
                for r in range(tiles.size):
                    a, b, ea, eb = v.ends.a[r], v.ends.b[r], v.ends.da[r], v.ends.db[r]
                    ma = 1 / ((1 + ea) * (1 + eb))
                    ma, mb = ma * (1 + eb), ma * (1 + ea)
                    v.ends.log_p[r] = log_logistics(a, b, ea, eb)
                    v.first[r] = (ma if a < 0 else ea * ma) - (mb if b > 0 else eb * mb)
                    v.second[r] = -ea * ma * ma - eb * mb * mb
            else:
                shifted_interval(v, tiles.link, tiles.size)
            write(tiles, fields, out)


def derivatives(intervals, const double[::1] shift, double[:, ::1] out):
    """Fill ten rows: the weighted log_p and three derivatives in the shift, then the first three's in each end."""
    cdef Shifter tiles = Shifter(intervals)
    cdef Shifted* v = &tiles.work.at
    cdef double* fields[10]
    fields[0], fields[1], fields[2], fields[3] = v.ends.log_p, v.first, v.second, v.third
    fields[4], fields[5], fields[6] = v.ends.da, v.first_a, v.second_a
    fields[7], fields[8], fields[9] = v.ends.db, v.first_b, v.second_b
    with nogil:
        while tiles.advance():
            tiles.move(&shift[tiles.start])
            shifted_interval(v, tiles.link, tiles.size)
            write(tiles, fields, out)


cdef void write(Shifter tiles, double** fields, double[:, ::1] out) noexcept nogil:
    cdef Py_ssize_t j, r
    cdef double* target
    cdef const double* source
    cdef const double* weights = tiles.work.weights
    for j in range(out.shape[0]):
        target, source = &out[j, tiles.start], fields[j]
        for r in range(tiles.size):
            target[r] = weights[r] * source[r]


def node_sums(intervals, const double[:, ::1] rates, const double[:, ::1] nodes, const Py_ssize_t[::1] codes,
              const Py_ssize_t[::1] starts, double[:, ::1] out):
    """Add each group's log-likelihood at node k to out[k]."""
    cdef Shifter tiles = Shifter(intervals)
    cdef Work* work = tiles.work
    cdef Interval* v = &work.at.ends
    cdef Py_ssize_t k, g, r, n, start
    with nogil:
        while tiles.advance():
            n, start = tiles.size, tiles.start
            tiles.set_gaps()
            for k in range(nodes.shape[0]):
                tiles.move_to_node(rates, &nodes[k, 0])
                tiles.set_tails()
                if tiles.link == LOGIT:
                    for r in range(n):
                        v.log_p[r] = work.log_gap[r] + log_logistics(v.a[r], v.b[r], v.da[r], v.db[r])
                for r in range(n):
                    work.share[r] = work.weights[r] * v.log_p[r]
                for g in range(codes[start], codes[start + n - 1] + 1):
                    out[k, g] += run_sum(work.share, max(starts[g] - start, 0), min(starts[g + 1] - start, n))


def node_means(intervals, const double[:, ::1] rates, const double[:, ::1] nodes, const Py_ssize_t[::1] codes,
               const double[:, ::1] posterior, double[:, ::1] out):
    """Add to `out` the rows' weighted posterior means of da, of db, and of their sum times each node coordinate."""
    cdef Shifter tiles = Shifter(intervals)
    cdef Work* work = tiles.work
    cdef Interval* v = &work.at.ends
    cdef Py_ssize_t k, d, r, n
    cdef double ea, eb, inverse, t
    cdef const double* shares
    cdef const Py_ssize_t* own
    cdef double* target
    cdef double* other
    with nogil:
        while tiles.advance():
            n, own = tiles.size, &codes[tiles.start]
            tiles.set_gaps()
            for k in range(nodes.shape[0]):
                tiles.move_to_node(rates, &nodes[k, 0])
                tiles.set_tails()
                if tiles.link == LOGIT:
                    for r in range(n):
                        ea, eb = v.da[r], v.db[r]
                        inverse = 1 / ((1 + ea) * (1 + eb))
                        v.da[r] = (1.0 if v.a[r] < 0 else ea) * (1 + eb) * inverse + work.odds[r]
                        v.db[r] = -(1.0 if v.b[r] > 0 else eb) * (1 + ea) * inverse - work.odds[r]
                shares = &posterior[k, 0]
                for r in range(n):
                    work.share[r] = shares[own[r]]
                target, other = &out[0, tiles.start], &out[1, tiles.start]
                for r in range(n):
                    # A node that is impossibly far out has no share, and its derivatives may not be finite.
                    t = work.share[r] * work.weights[r]
                    ea, eb = t * v.da[r] if t > 0 else 0.0, t * v.db[r] if t > 0 else 0.0
                    target[r] += ea
                    other[r] += eb
                    work.share[r] = ea + eb
                for d in range(nodes.shape[1]):
                    target, t = &out[2 + d, tiles.start], nodes[k, d]
                    for r in range(n):
                        target[r] += t * work.share[r]
