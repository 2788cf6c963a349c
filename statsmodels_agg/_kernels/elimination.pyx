"""The sparse block between the leading factor's groups and the other effects; see likelihood/elimination.py.

Group g's cells are starts[g] to starts[g + 1]. Each has a column among the other effects, and a value in `cells` for
each of the group's own effects.
"""

include "tile.pxi"


def sort_by_code(const int[::1] codes, Py_ssize_t[::1] places, Py_ssize_t[::1] order):
    """Fill `order` with a stable sort of the rows that have no negative code; `places` has each code's first."""
    cdef Py_ssize_t i
    with nogil:
        for i in range(codes.shape[0]):
            if codes[i] >= 0:
                order[places[codes[i]]] = i
                places[codes[i]] += 1


def find_cells(const int[::1] leading, const int[:, ::1] others, Py_ssize_t[::1] latest, Py_ssize_t[::1] starts,
               int[::1] columns, int[:, ::1] cell_of):
    """Number the cells of rows that are sorted by `leading`, and return how many there are. `latest` starts at -1."""
    cdef Py_ssize_t i = 0, j, g, count = 0, n = leading.shape[0]
    cdef int column
    with nogil:
        for g in range(starts.shape[0] - 1):
            starts[g] = count
            while i < n and leading[i] == g:
                for j in range(others.shape[0]):
                    column = others[j, i]
                    if latest[column] < starts[g]:
                        latest[column], columns[count] = count, column
                        count += 1
                    cell_of[j, i] = latest[column]
                i += 1
        starts[starts.shape[0] - 1] = count
    return count


def add_at(const int[::1] codes, const double[::1] values, double[::1] totals):
    """totals[codes[i]] += values[i]."""
    cdef Py_ssize_t i
    with nogil:
        for i in range(codes.shape[0]):
            totals[codes[i]] += values[i]


def add_from(const int[::1] codes, const double[::1] table, double[::1] out):
    """out[i] += table[codes[i]]."""
    cdef Py_ssize_t i
    with nogil:
        for i in range(codes.shape[0]):
            out[i] += table[codes[i]]


def split_variances(const Py_ssize_t[::1] starts, const int[::1] columns, const double[::1] cells,
                    const double[::1] inverses, const double[::1] variances, double[::1] by_group, double[::1] by_cell):
    """Split the variance of a row's other effects, net of their mean in its group, if those have these `variances`.

    The row's z is then 1 - share at its own cells, and -share at its group's others.
    """
    cdef Py_ssize_t g, c
    cdef double share, variance, total
    with nogil:
        for g in range(by_group.shape[0]):
            total = 0
            for c in range(starts[g], starts[g + 1]):
                share, variance = cells[c] * inverses[g], variances[columns[c]]
                total += share * share * variance
                by_cell[c] = (1 - 2 * share) * variance
            by_group[g] = total


def add_pairs(const Py_ssize_t[::1] starts, const int[::1] columns, const double[:, ::1] cells,
              const double[:, :, ::1] inverses, double[:, ::1] half):
    """Add to `half` a matrix that, with its transpose, sums to cells' inverses cells."""
    cdef Py_ssize_t g, a, b, c, e, first, q = cells.shape[0]
    cdef const int* places = &columns[0]
    cdef const double* values
    cdef double* row
    cdef double scaled
    with nogil:
        for g in range(inverses.shape[0]):
            first = starts[g]
            for a in range(q):
                values = &cells[a, 0]
                for c in range(first, starts[g + 1]):
                    scaled, row = 0, &half[places[c], 0]
                    for b in range(q):
                        scaled += inverses[g, a, b] * cells[b, c]
                    for e in range(first, c):
                        row[places[e]] += scaled * values[e]
                    row[places[c]] += 0.5 * scaled * values[c]


def multiply(const Py_ssize_t[::1] starts, const int[::1] columns, const double[:, ::1] cells,
             double[:, :, ::1] leading, double[:, ::1] others, bint transposed):
    """leading += cells others, or if `transposed`, others += cells' leading. Both have a column for each vector."""
    cdef Py_ssize_t g, a, c, j, m = others.shape[1], whole = m // SMA_LANES
    cdef double* own
    cdef double* source
    cdef double* target
    cdef double value
    with nogil:
        for g in range(leading.shape[0]):
            for a in range(cells.shape[0]):
                own = &leading[g, a, 0]
                if m == 1 and not transposed:
                    value = 0
                    for c in range(starts[g], starts[g + 1]):
                        value += cells[a, c] * others[columns[c], 0]
                    own[0] += value
                    continue
                for c in range(starts[g], starts[g + 1]):
                    value = cells[a, c]
                    source = own if transposed else &others[columns[c], 0]
                    target = &others[columns[c], 0] if transposed else own
                    for j in range(whole):
                        (<sma_vec*>target)[j] += value * (<sma_vec*>source)[j]
                    for j in range(whole * SMA_LANES, m):
                        target[j] += value * source[j]


def multiply_within(const Py_ssize_t[::1] starts, const int[::1] columns, const double[::1] values,
                    const double[:, ::1] matrix, double[::1] out):
    """out[c] = the sum, over the cells e of c's group, of matrix[columns[c], columns[e]] * values[e]."""
    cdef Py_ssize_t g, c, e
    cdef const double* row
    cdef double total
    with nogil:
        for g in range(starts.shape[0] - 1):
            for c in range(starts[g], starts[g + 1]):
                total, row = 0, &matrix[columns[c], 0]
                for e in range(starts[g], starts[g + 1]):
                    total += row[columns[e]] * values[e]
                out[c] = total
