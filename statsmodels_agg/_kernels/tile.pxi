# Tiles: up to TILE rows of one class, copied column by column into the L1 cache, where the vector maths runs.

from libc.math cimport INFINITY, fabs
from libc.stdlib cimport calloc, free
from libc.string cimport memcpy, memset

cdef extern from "vecmath.h" nogil:
    # A vector of SMA_LANES doubles. It takes arithmetic with its like and with doubles, but no comparison.
    ctypedef double sma_vec
    enum: SMA_LANES
    sma_vec sma_splat(double x)
    double sma_exp(double x)
    double sma_expm1(double x)
    double sma_log(double x)
    double sma_erfcx(double x)
    double sma_acot(double x)
    double sma_dot(const double* a, const double* b, Py_ssize_t n)
    void sma_prefetch(const void* address)
    void sma_transpose(double* out, Py_ssize_t stride, const char* x, Py_ssize_t row_step, Py_ssize_t column_step,
                       bint single, Py_ssize_t m, const double* centre, double sign, const Py_ssize_t* rows,
                       Py_ssize_t ahead, Py_ssize_t n)
    void sma_combine(double* out, const double* x, Py_ssize_t m, const double* coefficients, Py_ssize_t stride,
                     Py_ssize_t n)
    void sma_gram(double* out, Py_ssize_t ld, const double* a, Py_ssize_t ma, const double* b, Py_ssize_t mb,
                  const double* w, Py_ssize_t stride, Py_ssize_t n)

cdef enum:
    TILE = 256  # SMA_TILE
    # Columns sit a little more than TILE apart, so that they do not compete for the same cache sets.
    STRIDE = 264


cdef struct Matrix:
    # A float64 or float32 matrix in any layout; the steps are in bytes.
    const char* data
    Py_ssize_t row_step, column_step
    bint single


cdef Matrix as_matrix(array) except *:
    """Describe a 2-D array, which the caller must keep alive."""
    cdef const double[:, :] doubles
    cdef const float[:, :] singles
    if array.itemsize == 4:
        singles = array
        return Matrix(<const char*>&singles[0, 0], singles.strides[0], singles.strides[1], True)
    doubles = array
    return Matrix(<const char*>&doubles[0, 0], doubles.strides[0], doubles.strides[1], False)


cdef class Scratch:
    """Zeroed memory, aligned for vectors, that lives as long as this object."""

    cdef void* block
    cdef void* start

    def __cinit__(self, Py_ssize_t size):
        self.block = calloc(size + 64, 1)
        if self.block == NULL:
            raise MemoryError
        self.start = <void*>((<size_t>self.block + 63) & ~<size_t>63)

    def __dealloc__(self):
        free(self.block)


cdef inline Py_ssize_t padded(Py_ssize_t n) noexcept nogil:
    return (n + 7) & ~7


cdef inline Py_ssize_t packed(Py_ssize_t i, Py_ssize_t j) noexcept nogil:
    """The place of (i, j) in a lower triangle stored by rows."""
    return i * (i + 1) // 2 + j


cdef inline void fill(double* out, double value, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t r
    for r in range(n):
        out[r] = value


cdef inline void load_column(double* out, const Matrix* column, double centre, Py_ssize_t start,
                             Py_ssize_t n) noexcept nogil:
    """out[r] = column[start + r] - centre, for a float64 column."""
    cdef const char* base = column.data + start * column.row_step
    cdef Py_ssize_t r, step = column.row_step
    if step == sizeof(double):
        for r in range(n):
            out[r] = (<const double*>base)[r] - centre
    else:
        for r in range(n):
            out[r] = (<const double*>(base + r * step))[0] - centre


cdef inline void product(double* out, const double* a, const double* b, Py_ssize_t n) noexcept nogil:
    """out = a * b for a padded n; `out` may be either."""
    cdef Py_ssize_t j
    for j in range(n // SMA_LANES):
        (<sma_vec*>out)[j] = (<const sma_vec*>a)[j] * (<const sma_vec*>b)[j]


cdef inline void gather(double* out, const Matrix* x, Py_ssize_t column, double centre, double sign,
                        const Py_ssize_t* rows, Py_ssize_t n) noexcept nogil:
    """out[r] = sign * (x[rows[r], column] - centre)."""
    cdef const char* base = x.data + column * x.column_step
    cdef Py_ssize_t r, step = x.row_step
    if x.single:
        for r in range(n):
            out[r] = sign * ((<const float*>(base + rows[r] * step))[0] - centre)
    else:
        for r in range(n):
            out[r] = sign * ((<const double*>(base + rows[r] * step))[0] - centre)


cdef class Tiles:
    """Walks over the rows with a non-zero weight, in tiles of one class.

    Rows wait in a queue per class until one fills, so a tile's rows are near each other unless its class is rare.
    After `advance`, `rows` and `weights` describe `count` rows, padded to `size` with the last at weight zero.
    """

    cdef const int[::1] y
    cdef const int[::1] classes
    cdef const double* all_weights
    cdef Scratch memory
    cdef Py_ssize_t* queues
    cdef Py_ssize_t* lengths
    cdef Py_ssize_t n_classes, next_row, n_drained, ahead

    cdef Py_ssize_t* rows
    cdef double[TILE] weights
    cdef Py_ssize_t count, size, label

    def __cinit__(self, const int[::1] y, const int[::1] classes, const double[::1] weights):
        cdef Py_ssize_t level
        self.y, self.classes = y, classes
        if weights is not None:
            self.all_weights = &weights[0]
        for level in range(classes.shape[0]):
            self.n_classes = max(self.n_classes, classes[level] + 1)
        self.memory = Scratch(self.n_classes * (STRIDE + 1) * sizeof(Py_ssize_t))
        self.queues = <Py_ssize_t*>self.memory.start
        self.lengths = self.queues + self.n_classes * STRIDE
        self.ahead = TILE * min(self.n_classes - 1, 16)

    cdef bint fill_queue(self) noexcept nogil:
        """Deal out rows until a queue is full, and make its class the label; return False at the end of the rows."""
        cdef Py_ssize_t i, k, length, first = self.next_row, last = self.y.shape[0]
        cdef Py_ssize_t* lengths = self.lengths
        cdef Py_ssize_t* queues = self.queues
        cdef const int* y = &self.y[0]
        cdef const int* classes = &self.classes[0]
        cdef const double* weights = self.all_weights
        if self.n_classes == 1 and weights == NULL and first + TILE <= last:
            for i in range(TILE):
                queues[i] = first + i
            self.next_row, lengths[0] = first + TILE, TILE
            return True
        if self.n_classes == 1 and weights != NULL:
            i, length = first, 0
            while i < last and length < TILE:
                queues[length] = i
                length += weights[i] != 0
                i += 1
            self.next_row, lengths[0] = i, length
            return length > 0
        for i in range(first, last):
            k = classes[y[i]]
            length = lengths[k]
            queues[k * STRIDE + length] = i
            length += weights == NULL or weights[i] != 0
            lengths[k] = length
            if length == TILE:
                self.next_row, self.label = i + 1, k
                return True
        self.next_row = last
        return False

    cdef bint advance(self) noexcept nogil:
        """Move to the next tile; return whether there is one."""
        cdef Py_ssize_t r
        if not self.fill_queue():
            while self.n_drained < self.n_classes and self.lengths[self.n_drained] == 0:
                self.n_drained += 1
            if self.n_drained == self.n_classes:
                return False
            self.label = self.n_drained
        self.rows, self.count = self.queues + self.label * STRIDE, self.lengths[self.label]
        self.lengths[self.label], self.size = 0, padded(self.count)
        self.ahead = max(self.ahead + self.count, self.next_row)
        if self.all_weights == NULL:
            fill(self.weights, 1, self.count)
        else:
            for r in range(self.count):
                self.weights[r] = self.all_weights[self.rows[r]]
        for r in range(self.count, self.size):
            self.rows[r], self.weights[r] = self.rows[self.count - 1], 0
        return True

    cdef void load(self, double* out, const Matrix* x, Py_ssize_t first, Py_ssize_t m, const double* centre,
                   double sign) noexcept nogil:
        """`gather` m columns from `first`, and prefetch them for later rows, which the hardware cannot foresee."""
        cdef const char* data = x.data + first * x.column_step
        if x.single:
            sma_transpose(out, STRIDE, data, x.row_step, x.column_step, True, m, centre + first, sign, self.rows,
                          self.ahead, self.size)
        else:
            sma_transpose(out, STRIDE, data, x.row_step, x.column_step, False, m, centre + first, sign, self.rows,
                          self.ahead, self.size)

    cdef void scatter(self, double* out, const double* values) noexcept nogil:
        """out[rows[r]] = values[r]."""
        cdef Py_ssize_t r
        for r in range(self.count):
            out[self.rows[r]] = values[r]

    cdef void scatter_products(self, double* out, Py_ssize_t ld, const double* columns, Py_ssize_t m,
                               const double* factor) noexcept nogil:
        """out[j, rows[r]] = columns_j[r] * factor[r]."""
        cdef Py_ssize_t j, r
        for j in range(m):
            for r in range(self.count):
                out[j * ld + self.rows[r]] = columns[j * STRIDE + r] * factor[r]


cdef inline void add_products(double* out, const double* columns, Py_ssize_t m, const double* factor,
                              Py_ssize_t n) noexcept nogil:
    """out[j] += the sum over r of columns_j[r] * factor[r]."""
    cdef Py_ssize_t j
    for j in range(m):
        out[j] += sma_dot(columns + j * STRIDE, factor, n)


cdef void mirror(double* matrix, Py_ssize_t size, Py_ssize_t ld) noexcept nogil:
    """Copy the lower triangle to the upper."""
    cdef Py_ssize_t i, j
    for i in range(size):
        for j in range(i):
            matrix[j * ld + i] = matrix[i * ld + j]
