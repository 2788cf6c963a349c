"""The pass that puts each row in a cell, adds it to the cell's moments, and draws the rows to keep."""

include "tile.pxi"

cimport cython
from libc.math cimport sqrt
from libc.stdint cimport uint64_t

import numpy as np

cdef extern from "cells.h" nogil:
    const int SMA_QUEUE
    void sma_add_outer(double* sums, const double* queue, Py_ssize_t width, Py_ssize_t ld)
    void sma_enqueue(double* queue, Py_ssize_t row, const double* x, Py_ssize_t m, Py_ssize_t stride, double factor)
    void sma_squared_norms(double* out, const double* x, const double* lower, Py_ssize_t m, Py_ssize_t stride,
                           Py_ssize_t n)

cdef enum:
    # Tiles are shorter than those of the likelihood, since the cells' queues share the L1 cache with them.
    ROWS = 32
    SPAN = ROWS + 8
    AHEAD = 128


@cython.final
cdef class Locator:
    """Finds the cell and the leverage of each row of a tile, from a list of columns and a `Grid`."""

    cdef list columns
    cdef const int[::1] y
    cdef const double[::1] centre
    cdef const double[:, ::1] directions, whitening
    cdef const int[:, ::1] axes
    cdef const double[:, :, ::1] ranges
    cdef const int[:, :, ::1] tables
    cdef Scratch memory, sources
    cdef Py_ssize_t width
    cdef double* x
    cdef double* indices
    cdef double[ROWS] leverage
    cdef int[ROWS] cells

    def __cinit__(self, list columns, const int[::1] y, grid):
        cdef Py_ssize_t j
        self.columns, self.y, self.width = [column[:, None] for column in columns], y, len(columns)
        self.centre, self.directions = grid.centre, grid.directions
        self.axes, self.ranges, self.tables = grid.axes, grid.ranges, grid.tables
        self.whitening = np.pad(np.ascontiguousarray(grid.whitening), (0, 3 - self.width % 4))
        self.memory = Scratch((self.width + 4 + self.directions.shape[0]) * SPAN * sizeof(double))
        # A column of ones comes before the covariates, and three of zeros after them.
        fill(<double*>self.memory.start, 1, SPAN)
        self.x = <double*>self.memory.start + SPAN
        self.indices = self.x + (self.width + 3) * SPAN
        self.sources = Scratch(self.width * sizeof(Matrix))
        for j in range(self.width):
            (<Matrix*>self.sources.start)[j] = as_matrix(self.columns[j])

    cdef void load(self, Py_ssize_t first, Py_ssize_t n) noexcept nogil:
        cdef Py_ssize_t j
        for j in range(self.width):
            load_column(self.x + j * SPAN, <Matrix*>self.sources.start + j, self.centre[j], first, n)

    cdef inline void prefetch(self, Py_ssize_t row) noexcept nogil:
        """Ask for a later cache line of each column, so that reading overlaps with the work on this tile."""
        cdef Py_ssize_t j
        cdef const Matrix* sources = <Matrix*>self.sources.start
        for j in range(self.width):
            sma_prefetch(sources[j].data + (row + AHEAD) * sources[j].row_step)

    cdef void locate(self, Py_ssize_t first, Py_ssize_t n) noexcept nogil:
        cdef Py_ssize_t d, r, axis, k, n_bins = self.tables.shape[2]
        cdef double position, last = n_bins - 1
        cdef const int* y = &self.y[first]
        cdef const int* axes
        cdef const int* table
        cdef const double* ranges
        cdef const double* indices = self.indices
        self.load(first, n)
        for d in range(self.directions.shape[0]):
            fill(self.indices + d * SPAN, 0, ROWS)
            sma_combine(self.indices + d * SPAN, self.x, self.width, &self.directions[d, 0], SPAN, ROWS)
        sma_squared_norms(self.leverage, self.x - SPAN, &self.whitening[0, 0], self.whitening.shape[0], SPAN, ROWS)
        for r in range(ROWS):
            self.leverage[r] *= sqrt(self.leverage[r])
            self.cells[r] = 0
        for axis in range(self.axes.shape[0]):
            axes, ranges, table = &self.axes[axis, 0], &self.ranges[axis, 0, 0], &self.tables[axis, 0, 0]
            for r in range(n):
                k = y[r]
                position = (indices[axes[k] * SPAN + r] - ranges[2 * k]) * ranges[2 * k + 1]
                position = position if position > 0 else 0  # NaN too
                self.cells[r] += table[k * n_bins + <Py_ssize_t>(position if position < last else last)]


def locate(list columns, const int[::1] y, grid):
    """Return each row's cell, and its leverage: the cube of its Mahalanobis distance."""
    cdef Locator tile = Locator(columns, y, grid)
    cells, leverage = np.empty(y.shape[0], dtype=np.int32), np.empty(y.shape[0])
    cdef int[::1] cells_out = cells
    cdef double[::1] leverage_out = leverage
    cdef Py_ssize_t r, n, first = 0
    with nogil:
        while first < y.shape[0]:
            n = min(<Py_ssize_t>ROWS, y.shape[0] - first)
            tile.locate(first, n)
            for r in range(n):
                cells_out[first + r], leverage_out[first + r] = tile.cells[r], tile.leverage[r]
            first += n
    return cells, leverage


cdef inline double uniform(uint64_t counter) noexcept nogil:
    """SplitMix64, whose draws depend on the counter alone."""
    cdef uint64_t z = (counter + 1) * 0x9E3779B97F4A7C15ULL
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9ULL
    z = (z ^ (z >> 27)) * 0x94D049BB133111EBULL
    return <long long>((z ^ (z >> 31)) >> 11) * (1.0 / 9007199254740992.0)


def sweep(list columns, const int[::1] y, const double[::1] weights, const double[::1] masses, grid,
          const double[::1] rates, const double[::1] floors, uint64_t seed, double reach):
    """Return the cells' sums of mass * (1, x - centre)(1, x - centre)', and the rows drawn.

    A row's chance is weight * (floors[cell] + rates[cell] * leverage). Rows with a chance of 1 stay out of the sums,
    of which only the lower triangles are valid. A row is listed, with its cell, chance and uniform draw, if the draw is
    below `reach` times the chance.
    """
    cdef Locator tile = Locator(columns, y, grid)
    cdef Py_ssize_t n_rows = y.shape[0], n_cells = rates.shape[0], width = tile.width + 1, ld = padded(width)
    cdef Scratch queues = Scratch(n_cells * SMA_QUEUE * ld * sizeof(double))
    cdef int[::1] queued = np.zeros(n_cells, dtype=np.int32)
    storage = np.zeros(n_cells * width * ld + 8)
    result = storage[(-storage.ctypes.data) % 64 // 8:][:n_cells * width * ld].reshape(n_cells, width, ld)
    cdef double[:, :, ::1] sums = result
    listing = np.empty((n_rows, 4))
    cdef double[:, ::1] listed = listing
    cdef double[ROWS] chances, draws, roots
    cdef Py_ssize_t r, n, cell, count = 0, first = 0
    cdef const double* ones = tile.x - SPAN
    cdef double* queue

    with nogil:
        fill(roots, 1, ROWS)
        while first < n_rows:
            n = min(<Py_ssize_t>ROWS, n_rows - first)
            tile.locate(first, n)
            for r in range(n):
                chances[r] = floors[tile.cells[r]] + rates[tile.cells[r]] * tile.leverage[r]
            for r in range(ROWS):
                draws[r] = uniform(seed + first + r)
            if weights is not None:
                for r in range(n):
                    chances[r] *= weights[first + r]
            if masses is not None:
                for r in range(n):
                    roots[r] = sqrt(masses[first + r])
            for r in range(n):
                cell = tile.cells[r]
                if r & 7 == 0:
                    tile.prefetch(first + r)
                if not draws[r] >= reach * chances[r]:
                    listed[count, 0], listed[count, 1], listed[count, 3] = first + r, cell, draws[r]
                    listed[count, 2] = chances[r] if chances[r] < 1 else 1.0
                    count += 1
                    if not chances[r] < 1:
                        continue
                queue = <double*>queues.start + cell * SMA_QUEUE * ld
                sma_enqueue(queue, queued[cell], ones + r, (width + 3) & ~3, SPAN, roots[r])
                queued[cell] += 1
                if queued[cell] == SMA_QUEUE:
                    sma_add_outer(&sums[cell, 0, 0], queue, width, ld)
                    queued[cell] = 0
            first += n
        for cell in range(n_cells):
            if queued[cell]:
                queue = <double*>queues.start + cell * SMA_QUEUE * ld
                for r in range(queued[cell], SMA_QUEUE):
                    sma_enqueue(queue, r, ones, (width + 3) & ~3, 0, 0)
                sma_add_outer(&sums[cell, 0, 0], queue, width, ld)
    return result[:, :, :width], listing[:count].T.copy()
