# A tile's share of the columns that one block of coefficients multiplies. Include tile.pxi first.
#
# The dense columns come first. A factor's many dummies, of which a row has at most one, then travel as one column of
# entries, with the place of each row's coefficient in the block; see `likelihood.coded`.

cimport cython


cdef struct Slot:
    const int* codes
    const int* places  # for each code; -1 if it has no coefficient in this block
    const double* values  # NULL for ones


@cython.final
cdef class Columns:
    """`height` columns of a tile for `size` coefficients; the two differ only if there are dummies."""

    cdef Scratch memory
    cdef double* values
    cdef Py_ssize_t* places
    cdef Slot* slots
    cdef Py_ssize_t n_dense, n_slots, height, size

    def __cinit__(self, Py_ssize_t n_dense, dummies=None):
        """`dummies` is their number and a list of (codes, places, values), which the caller must keep alive."""
        cdef const int[::1] codes, places
        cdef const double[::1] values
        cdef Py_ssize_t s
        self.n_dense = self.size = n_dense
        if dummies is not None:
            self.size, self.n_slots = n_dense + dummies[0], len(dummies[1])
        self.height = n_dense + self.n_slots
        self.memory = Scratch((self.height + self.n_slots + 1) * STRIDE * sizeof(double) + self.n_slots * sizeof(Slot))
        self.values = <double*>self.memory.start
        self.places = <Py_ssize_t*>(self.values + (self.height + 1) * STRIDE)
        self.slots = <Slot*>(self.places + self.n_slots * STRIDE)
        for s in range(self.n_slots):
            codes, places, values = dummies[1][s]
            self.slots[s] = Slot(&codes[0], &places[0], NULL)
            if values is not None:
                self.slots[s].values = &values[0]

    cdef void load_dummies(self, Tiles tiles, double sign) noexcept nogil:
        cdef Py_ssize_t s, r, place, first = self.n_dense, n = tiles.size
        cdef const Py_ssize_t* rows = tiles.rows
        cdef Py_ssize_t* places
        cdef double* entries
        cdef Slot slot
        for s in range(self.n_slots):
            slot, places, entries = self.slots[s], self.places + s * STRIDE, self.values + (first + s) * STRIDE
            for r in range(n):
                place = slot.places[slot.codes[rows[r]]]
                places[r], entries[r] = first + max(place, 0), sign * (place >= 0)
            for r in range(n if slot.values != NULL else 0):
                entries[r] *= slot.values[rows[r]]

    cdef void combine(self, double* out, const double* coefficients, Py_ssize_t n) noexcept nogil:
        """Add each row's index."""
        cdef Py_ssize_t s, r
        cdef const double* entries = self.values + self.n_dense * STRIDE
        sma_combine(out, self.values, self.n_dense, coefficients, STRIDE, n)
        for s in range(self.n_slots):
            for r in range(n):
                out[r] += entries[s * STRIDE + r] * coefficients[self.places[s * STRIDE + r]]

    cdef void add_score(self, double* out, const double* factor, Py_ssize_t n) noexcept nogil:
        """Add the sum of each column times `factor`."""
        cdef Py_ssize_t s, r
        cdef const double* entries = self.values + self.n_dense * STRIDE
        add_products(out, self.values, self.n_dense, factor, n)
        for s in range(self.n_slots):
            for r in range(n):
                out[self.places[s * STRIDE + r]] += entries[s * STRIDE + r] * factor[r]

    cdef void add_against_dense(self, double* out, Py_ssize_t own_step, Py_ssize_t other_step, Columns other,
                                const double* weights, Py_ssize_t n) noexcept nogil:
        """Add the weighted products of these dummies with the dense columns of `other`."""
        cdef Py_ssize_t s, r, j, m = other.n_dense
        cdef const double* entries = self.values + self.n_dense * STRIDE
        cdef const double* dense = other.values
        cdef double* sums
        cdef double factor
        for s in range(self.n_slots if m else 0):
            for r in range(n):
                sums, factor = out + self.places[s * STRIDE + r] * own_step, entries[s * STRIDE + r] * weights[r]
                for j in range(m):
                    sums[j * other_step] += factor * dense[j * STRIDE + r]


cdef void gram(double* out, Py_ssize_t ld, Columns a, Columns b, const double* weights, Py_ssize_t n) noexcept nogil:
    """out[i * ld + j] += the sum of weights * a_i * b_j. When a is b, only the lower triangle is complete."""
    cdef Py_ssize_t s, t, r, i, j
    cdef const double* left = a.values + a.n_dense * STRIDE
    cdef const double* right = b.values + b.n_dense * STRIDE
    cdef bint same = a is b
    sma_gram(out, ld, a.values, a.n_dense, b.values, b.n_dense, weights, STRIDE, n)
    if not a.n_slots + b.n_slots:
        return
    a.add_against_dense(out, ld, 1, b, weights, n)
    if not same:
        b.add_against_dense(out, 1, ld, a, weights, n)
    for s in range(a.n_slots):
        for t in range(s + 1 if same else b.n_slots):
            for r in range(n):
                i, j = a.places[s * STRIDE + r], b.places[t * STRIDE + r]
                if same and j > i:
                    i, j = j, i
                out[i * ld + j] += weights[r] * left[s * STRIDE + r] * right[t * STRIDE + r]


cdef void mirror_blocks(double* matrix, Py_ssize_t count, Py_ssize_t width, Py_ssize_t ld) noexcept nogil:
    """Complete the symmetric blocks below the diagonal of a matrix from their lower triangles."""
    cdef Py_ssize_t j, k
    for k in range(count):
        for j in range(k):
            mirror(matrix + k * width * ld + j * width, width, ld)
