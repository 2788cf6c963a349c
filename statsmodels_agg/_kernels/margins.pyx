"""The sums behind marginal histograms. Row i also adds, times its multiplier, to replicate i modulo their number."""

include "tile.pxi"

cdef enum:
    # Rows that go to one replicate together, so that its sums are loaded and stored a quarter as often.
    ROUNDS = 4


def add_counts(const int[::1] major, const int[::1] minor, int stride, const double[::1] weights,
               const float[::1] multipliers, double[::1] counts, float[:, ::1] replicates):
    """Add each row to the cell major * stride + minor."""
    cdef Py_ssize_t i, cell, group = 0, n_groups = replicates.shape[0]
    with nogil:
        for i in range(major.shape[0]):
            cell = major[i] * stride + minor[i]
            counts[cell] += weights[i]
            replicates[group, cell] += multipliers[i]
            group = group + 1 if group + 1 < n_groups else 0


cdef void add_lanes(double* out, const double* a, const double* b, Py_ssize_t round_step) noexcept nogil:
    cdef Py_ssize_t r
    for r in range(TILE):
        out[r] += (a[r] * b[r] + a[STRIDE + r] * b[round_step + r]
                   + a[2 * STRIDE + r] * b[2 * round_step + r] + a[3 * STRIDE + r] * b[3 * round_step + r])


def add_moments(columns, const double[::1] centre, const double[::1] weights, const float[::1] multipliers,
                double[:, ::1] sums, double[:, ::1] replicates):
    """Add the products of (1, columns - centre) to the lower triangle of `sums`.

    `replicates` has a row per entry of that triangle, and a multiple of TILE columns.
    """
    cdef Py_ssize_t p = len(columns) + 1, n_rows = weights.shape[0], n_groups = replicates.shape[1]
    cdef Scratch views = Scratch(p * sizeof(Matrix)), memory = Scratch(ROUNDS * (p + 3) * STRIDE * sizeof(double))
    cdef Matrix* x = <Matrix*>views.start
    cdef double* tiles = <double*>memory.start
    cdef double* tile
    cdef double* signs = tiles + ROUNDS * p * STRIDE
    cdef double* signed_column = signs + ROUNDS * STRIDE
    cdef double* w = signed_column + ROUNDS * STRIDE
    cdef Py_ssize_t block, lane, start, n, turn, j, l, r
    for j in range(1, p):
        x[j] = as_matrix(columns[j - 1][:, None])

    with nogil:
        for turn in range(ROUNDS):
            fill(tiles + turn * p * STRIDE, 1, TILE)
        for block in range((n_rows - 1) // (ROUNDS * n_groups) + 1):
            for lane in range(n_groups // TILE):
                for turn in range(ROUNDS):
                    start = (block * ROUNDS + turn) * n_groups + lane * TILE
                    n, tile = max(0, min(<Py_ssize_t>TILE, n_rows - start)), tiles + turn * p * STRIDE
                    # Past the last row a tile keeps old values, which are finite and get no weight.
                    fill(w, 0, TILE)
                    fill(signs + turn * STRIDE, 0, TILE)
                    for r in range(n):
                        w[r], signs[turn * STRIDE + r] = weights[start + r], multipliers[start + r]
                    for j in range(1, p):
                        load_column(tile + j * STRIDE, x + j, centre[j - 1], start, n)
                    sma_gram(&sums[0, 0], p, tile, p, tile, p, w, STRIDE, TILE)
                for j in range(p):
                    for turn in range(ROUNDS):
                        tile = tiles + (turn * p + j) * STRIDE
                        for r in range(TILE):
                            signed_column[turn * STRIDE + r] = signs[turn * STRIDE + r] * tile[r]
                    for l in range(j + 1):
                        add_lanes(&replicates[j * (j + 1) // 2 + l, lane * TILE], signed_column, tiles + l * STRIDE,
                                  p * STRIDE)
