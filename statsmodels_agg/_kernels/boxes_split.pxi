# The mean of a tail over a wide box, as a sum over narrow pieces. Include boxes_tail.pxi first.
#
# From the corner where the tail is largest, each wide dimension is cut into whole steps and a remainder. Pieces that
# take the remainder in the same dimensions form a *kind*: they have one shape and lie on one lattice, so k wide
# dimensions need 2^k lattices, not a grid in k dimensions. Every weight is positive, so nothing cancels.

from libc.math cimport ceil, fmax, fmin


cdef struct Split:
    Batch* batch
    Py_ssize_t r  # the box's place in the batch
    Py_ssize_t n_wide
    double step
    double extent  # the distance from the corner beyond which the tail is negligible
    double[MAX_DIMENSIONS] width
    double[MAX_DIMENSIONS] steps
    double[MAX_DIMENSIONS] remainder
    bint[MAX_DIMENSIONS] whole  # whether the current kind takes whole steps


cdef void plan_split(Split* split, Py_ssize_t n, bint cauchy) noexcept nogil:
    """Choose the longest step that makes the pieces narrow, unless the lattice would then be too long."""
    cdef Batch* batch = split.batch
    cdef Py_ssize_t d, _, n_wide = n, r = split.r
    cdef double narrow, room = 1.999 * WIDEST / batch.rate[r], step = room / n, total = 0
    for d in range(n):
        split.width[d] = fabs(batch.y[(d + 1) * STRIDE + r])
        total += split.width[d]
    for _ in range(n):
        narrow, n_wide = 0, 0
        for d in range(n):
            n_wide += split.width[d] > step
            narrow += 0 if split.width[d] > step else split.width[d]
        step = (room - narrow) / n_wide
    split.extent = total
    if not cauchy:
        split.extent = fmin(total, fmax(batch.side[r] * batch.y[r] + total / 2, 0) + (26 + 3 * n) / batch.decay[r])
    # Pieces that are left too wide are split in their turn; few are, since F is flat away from zero.
    split.step, split.n_wide = fmax(step, split.extent / min(64 * n_wide * n_wide, MAX_LATTICE - 1)), 0
    for d in range(n):
        split.steps[d] = fmax(ceil(split.width[d] / split.step) - 1, 0)
        split.remainder[d] = split.width[d] - split.steps[d] * split.step
        if split.steps[d]:
            split.remainder[d] = fmin(fmax(split.remainder[d], 1e-30 * split.step), split.step)
            split.n_wide += 1


cdef Py_ssize_t count_pieces(double* lattice, Py_ssize_t length, double steps, Py_ssize_t limit) noexcept nogil:
    """Convolve the counts on a lattice with `steps` ones; return the new length, which is at most `limit`."""
    cdef Py_ssize_t j, window = <Py_ssize_t>fmin(steps, limit), longer = min(length + window - 1, limit)
    fill(lattice + length, 0, longer - length)
    for j in range(1, longer):
        lattice[j] += lattice[j - 1]
    for j in range(longer - 1, window - 1, -1):
        lattice[j] -= lattice[j - window]
    return longer


cdef bint add_kind(TailWork* work, Py_ssize_t depth, Split* split) noexcept nogil:
    """Add the pieces of the current kind to the box's jet."""
    cdef Batch* batch = split.batch
    cdef Batch* pieces = batch + 1
    cdef Py_ssize_t d, j, count, size, start = 0, length = 1, r = split.r, n = work.n_dimensions
    cdef double skipped = 0, centre = 0, side = batch.side[r]
    for d in range(n):
        skipped += 0 if split.whole[d] else split.steps[d] * split.step
        centre += 0.5 * (split.width[d] - (split.step if split.whole[d] else split.remainder[d]))
    if skipped > split.extent:
        return True
    batch.lattice[0] = 1
    for d in range(n):
        if split.whole[d]:
            length = count_pieces(batch.lattice, length, split.steps[d],
                                  1 + <Py_ssize_t>((split.extent - skipped) / split.step))
    while start < length:
        count = min(<Py_ssize_t>TILE, length - start)
        size = padded(count)
        work.pieces_left -= size
        for j in range(size):
            pieces.y[j] = batch.y[r] + side * (centre - skipped - (start + j) * split.step)
            pieces.multiplicity[j] = batch.lattice[start + j] if j < count else 0
            pieces.side[j], pieces.base[j], pieces.whole[j] = side, batch.base[r], batch.whole[r]
            pieces.rate[j], pieces.decay[j] = batch.rate[r], batch.decay[r]
        for d in range(n):
            fill(pieces.y + (d + 1) * STRIDE, split.step if split.whole[d] else split.remainder[d], size)
        measure(work, pieces, size)
        if work.pieces_left < 0 or not batch_means(work, depth + 1, size):
            return False
        add_pieces(work, split, size)
        start += count
    return True


cdef void add_pieces(TailWork* work, Split* split, Py_ssize_t size) noexcept nogil:
    """Carry the pieces' jets over to the box's variables.

    Widening a dimension widens its remainder, moves its whole steps, and changes each piece's share of the volume.
    """
    cdef Batch* batch = split.batch
    cdef Batch* pieces = batch + 1
    cdef Py_ssize_t d, i, j, r = split.r, n = work.n_dimensions + 1
    cdef double* out = batch.jet + r
    cdef double* total = work.total
    cdef double second, sign, share = 1
    # Each variable moves the pieces' variable `source` at the rate `factor`, and the log of their share at `growth`.
    cdef Py_ssize_t[MAX_DIMENSIONS + 1] source
    cdef double[MAX_DIMENSIONS + 1] factor, growth, first
    source[0], factor[0], growth[0] = 0, 1, 0
    for d in range(n - 1):
        sign = -1 if batch.y[(d + 1) * STRIDE + r] < 0 else 1
        source[d + 1], factor[d + 1], growth[d + 1] = d + 1, sign, 0
        if split.whole[d]:
            share *= split.step / split.width[d]
            source[d + 1], factor[d + 1], growth[d + 1] = 0, 0.5 * sign * batch.side[r], -sign / split.width[d]
        elif split.steps[d]:
            share *= split.remainder[d] / split.width[d]
            growth[d + 1] = sign / split.remainder[d] - sign / split.width[d]
    for j in range(jet_size(n) if work.derivatives else 1):
        total[j] = share * sma_dot(pieces.jet + j * STRIDE, pieces.multiplicity, size)
    out[0] += total[0]
    for i in range(n if work.derivatives else 0):
        first[i] = factor[i] * total[1 + source[i]]
        out[(1 + i) * STRIDE] += first[i] + growth[i] * total[0]
        for j in range(i + 1):
            second = factor[i] * factor[j] * total[1 + n + symmetric(source[i], source[j])]
            second += growth[i] * first[j] + growth[j] * first[i]
            if growth[i] != 0:
                second += growth[i] * total[0] * (growth[j] if i != j else -2 / batch.y[i * STRIDE + r])
            out[(1 + n + packed(i, j)) * STRIDE] += second


cdef bint split_mean(TailWork* work, Py_ssize_t depth, Py_ssize_t r) noexcept nogil:
    """Fill the jet of box r in a batch; return whether that was possible within the limits."""
    cdef Split split
    cdef Py_ssize_t d, j, kind, n = work.n_dimensions
    split.batch, split.r = work.batches + depth, r
    if depth == 0:
        work.pieces_left = MAX_PIECES
    if depth + 1 == MAX_DEPTH or not split.batch.difficulty[r] < INFINITY:
        return False
    plan_split(&split, n, work.link == CAUCHIT)
    if 1 << split.n_wide > MAX_PIECES // 8:
        return False
    for j in range(jet_size(n + 1)):
        split.batch.jet[j * STRIDE + r] = 0
    for kind in range(1 << split.n_wide):
        j = 0
        for d in range(n):
            split.whole[d] = split.steps[d] > 0 and kind >> j & 1
            j += split.steps[d] > 0
        if not add_kind(work, depth, &split):
            return False
    return True
