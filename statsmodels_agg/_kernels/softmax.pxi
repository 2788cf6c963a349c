# The softmax of a tile of indices. Include tile.pxi first.

cdef void softmax(double* columns, Py_ssize_t n_levels, Py_ssize_t label, double* log_p, double* spare,
                  Py_ssize_t n) noexcept nogil:
    """Turn a column of indices per level into probabilities, and write the log-probability of level `label`.

    `spare` is room for two columns.
    """
    cdef Py_ssize_t k, r
    cdef double* column
    cdef double* largest = spare
    cdef double* total = spare + STRIDE
    fill(largest, -INFINITY, n)
    fill(total, 0, n)
    for k in range(n_levels):
        column = columns + k * STRIDE
        for r in range(n):
            largest[r] = column[r] if column[r] > largest[r] else largest[r]
    for r in range(n):
        log_p[r] = columns[label * STRIDE + r] - largest[r]
    for k in range(n_levels):
        column = columns + k * STRIDE
        for r in range(n):
            column[r] = sma_exp(column[r] - largest[r])
            total[r] += column[r]
    for r in range(n):
        log_p[r] -= sma_log(total[r])
        total[r] = 1 / total[r]
    for k in range(n_levels):
        column = columns + k * STRIDE
        for r in range(n):
            column[r] *= total[r]
