"""The elimination of group effects, fixed or random.

Their information is H = ridge + Z' W Z, where a row of Z has entries at its own groups' effects alone. The *leading*
factor's part is block diagonal, and is eliminated exactly. That leaves a Schur complement in the other effects, which
is factorised where that is cheap, as it is for few effects or a chain of them, and otherwise solved by conjugate
gradients.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import combinations, combinations_with_replacement, product
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import lapack
from scipy.sparse.csgraph import reverse_cuthill_mckee
from scipy.sparse.linalg import splu

from statsmodels_agg import _kernels
from statsmodels_agg._groups import totals_by
from statsmodels_agg._threads import ordered_sum, serial_blas, slices
from statsmodels_agg._typing import FloatArray, IntArray
from statsmodels_agg.errors import EstimationError

#: This share of its diagonal is added to the Schur complement, since crossed fixed effects are never of full rank.
_JITTER = 1e-10
#: The products of pairs of cells that are worth a thread, or any exact calculation.
_PAIRS = 2_000_000
#: Conjugate gradients cost about this many such products per cell; a factorisation costs size ** 3 over the second.
_ITERATIVE_WORK, _FACTORISATION_SPEED = 40, 60
#: After so many iterations the Schur complement is formed, and then perhaps factorised as a band.
_FEW_ITERATIONS, _MANY_ITERATIONS = 15, 150
_TOLERANCE = 1e-9


class GroupLayout:
    """Which effects each row has. They are stacked factor by factor and, within a factor, group by group.

    Parameters
    ----------
    codes : sequence of int32 arrays
        Each row's group in each factor. The rows are sorted by the first, which should have the most effects.
    sizes : sequence of int
        The number of groups in each factor.
    widths : sequence of int, optional
        The effects per group in each factor, if not one. A row has an *entry* for each, factor by factor.

    Attributes
    ----------
    others : int32 matrix
        By entry and row, the position among the effects beyond the leading factor's.
    starts, columns, cell_of
        A *cell* is a leading group with one such effect: each group's first cell, each cell's effect, and the cell of
        each of `others`.
    """

    def __init__(self, codes: Sequence[IntArray], sizes: Sequence[int], widths: Sequence[int] | None = None) -> None:
        self.leading, self.sizes, self.widths = codes[0], tuple(sizes), tuple(widths or [1] * len(sizes))
        #: Where each factor's effects begin, and then their number.
        self.bounds = np.cumsum([0, *np.multiply(self.sizes, self.widths)])
        self.n_leading, self.n_others = int(self.bounds[1]), int(self.bounds[-1] - self.bounds[1])
        entries = [(f, a) for f in range(1, len(sizes)) for a in range(self.widths[f])]
        self.others = np.empty((len(entries), self.leading.size), dtype=np.int32)
        for row, (f, a) in zip(self.others, entries, strict=True):
            row[:] = codes[f] * self.widths[f] + int(self.bounds[f] - self.n_leading + a)
        self.starts, self.cell_of = np.empty(sizes[0] + 1, dtype=np.intp), np.empty_like(self.others)
        columns, latest = np.empty(self.others.size, dtype=np.int32), np.full(self.n_others, -1, dtype=np.intp)
        find = _kernels.load("elimination").find_cells
        self.columns = columns[: find(self.leading, self.others, latest, self.starts, columns, self.cell_of)]
        self.pairs = float(np.square(np.diff(self.starts), dtype=float).sum()) / 2
        work = self.pairs + float(self.n_others) ** 3 / _FACTORISATION_SPEED
        self.is_small = work <= _ITERATIVE_WORK * self.columns.size + _PAIRS
        #: Whether to iterate on the Schur complement itself. Groups with one cell add only to its diagonal.
        self.is_sparse = self.pairs <= 2 * self.columns.size
        #: The `_narrow_order` of the Schur complement, once it has been needed.
        self.order: IntArray | None = None

    @property
    def size(self) -> int:
        return self.n_leading + self.n_others

    def of_rows(self, effects: FloatArray, rows: slice | IntArray = slice(None)) -> FloatArray:
        """Return the sum of each row's effects, where the widths are one; `effects` may have columns."""
        total = effects.take(self.leading[rows], axis=0)
        for entry in self.others:
            total += effects[self.n_leading :].take(entry[rows], axis=0)
        return total

    def totals(self, values: FloatArray, rows: slice | IntArray = slice(None)) -> FloatArray:
        """Return the transpose of `of_rows`: each group's total of a value per row."""
        others = sum((totals_by(entry[rows], values, self.n_others) for entry in self.others), np.zeros(self.n_others))
        return np.concatenate([totals_by(self.leading[rows], values, self.n_leading), others])


@dataclass(frozen=True, eq=False)
class Reduced:
    """Right-hand sides B with the leading factor eliminated: its own solution, and the others' system and solution."""

    information: "GroupInformation"
    sides: FloatArray
    own: FloatArray
    reduced: FloatArray
    others: FloatArray

    @property
    def quadratic(self) -> FloatArray:
        """B' H^-1 B."""
        with serial_blas():
            matrix = self.sides[: len(self.own)].T @ self.own + self.reduced.T @ self.others
        return (matrix + matrix.T) / 2

    def products(self, vector: FloatArray) -> FloatArray:
        """Return B' H^-1 times a vector."""
        leading, information = vector[: len(self.own)], self.information
        net = vector[len(self.own) :] - information.spread(information.within(leading[:, None]))[:, 0]
        return np.einsum("i,ij->j", leading, self.own) + np.einsum("i,ij->j", net, self.others)

    def solution(self, combination: FloatArray | None = None) -> FloatArray:
        """Return H^-1 B, or its product with a vector."""
        if combination is None:
            return np.concatenate([self.own - self.information.follow(self.others), self.others])
        own, others = np.einsum("ij,j->i", self.own, combination), self.others @ combination
        return np.concatenate([own - self.information.follow(others[:, None])[:, 0], others])


class GroupInformation:
    """The matrix H for one set of row weights. `of` builds it."""

    def __init__(self, layout: GroupLayout, weights: FloatArray, loadings: FloatArray | None, ridge: Any) -> None:
        self.layout, self._weights, self._loadings = layout, weights, loadings
        (q, *_), n_groups = layout.widths, layout.sizes[0]
        ridges = np.broadcast_to(ridge, layout.size)
        self._ridge = ridges[layout.n_leading :]
        #: The leading factor's blocks, by group.
        self.blocks = np.empty((n_groups, q, q))
        for a, b in product(range(q), repeat=2):
            self.blocks[:, a, b] = totals_by(layout.leading, self._products(a, b), n_groups)
        self.blocks[:, range(q), range(q)] += ridges[: layout.n_leading].reshape(-1, q)
        self._cells = np.zeros((q, layout.columns.size))
        for a, (j, cells) in product(range(q), enumerate(layout.cell_of)):
            _kernels.load("elimination").add_at(cells, self._products(a, q + j), self._cells[a])
        #: The lower Cholesky factor of the Schur complement, if that is dense.
        self.factor: FloatArray | None = None

    @classmethod
    def of(
        cls,
        layout: GroupLayout,
        weights: FloatArray,
        loadings: FloatArray | None = None,
        ridge: float | FloatArray = 0.0,
        *,
        dense: bool = False,
    ) -> "GroupInformation | None":
        """Factorise H, or return None if it is seen not to be positive definite.

        Parameters
        ----------
        weights : float array
            The diagonal of W, of either sign.
        loadings : float matrix, optional
            The values of Z, by entry and row; by default ones.
        ridge : float or float array
            Added to the diagonal, as a prior's precision is.
        dense : bool
            Never iterate, as the determinant and an exact inverse need.
        """
        self = cls(layout, weights, loadings, ridge)
        smallest = self.blocks if layout.widths[0] == 1 else np.linalg.eigvalsh(self.blocks)
        if not (smallest > 0).all():
            return None
        if not layout.n_others:
            self.factor = np.zeros((0, 0))
        elif dense or layout.is_small:
            with serial_blas():
                self.factor, failed = lapack.dpotrf(self._dense_complement().T, lower=True, overwrite_a=True)
            return None if failed else self
        elif not (self._diagonal > 0).all():
            return None
        return self

    def _products(self, a: int, b: int) -> FloatArray:
        return self._weights if self._loadings is None else self._weights * self._loadings[a] * self._loadings[b]

    @cached_property
    def _inverses(self) -> FloatArray:
        return 1 / self.blocks if self.layout.widths[0] == 1 else np.linalg.inv(self.blocks)

    def within(self, values: FloatArray) -> FloatArray:
        """Apply the inverse of the leading blocks to columns."""
        shaped = values.reshape(*self.blocks.shape[:2], -1)
        solved = self._inverses * shaped if self.layout.widths[0] == 1 else self._inverses @ shaped
        return solved.reshape(values.shape)

    def _multiply(self, leading: FloatArray, others: FloatArray, *, transposed: bool) -> None:
        if self.layout.n_others:
            cross = self.layout.starts, self.layout.columns, self._cells
            shaped = leading.reshape(*self.blocks.shape[:2], -1)
            _kernels.load("elimination").multiply(*cross, shaped, others, transposed)

    def follow(self, others: FloatArray) -> FloatArray:
        """Return how far the leading effects fall when the others rise by these columns."""
        leading = np.zeros((self.layout.n_leading, others.shape[1]))
        self._multiply(leading, np.ascontiguousarray(others), transposed=False)
        return self.within(leading)

    def spread(self, leading: FloatArray) -> FloatArray:
        """Return the other effects' rows of H times these columns of leading effects."""
        others = np.zeros((self.layout.n_others, leading.shape[1]))
        self._multiply(leading, others, transposed=True)
        return others

    @cached_property
    def _corner(self) -> Any:
        """The other effects' own block of H, with the jitter."""
        (q, *_), entries, size = self.layout.widths, self.layout.others, self.layout.n_others
        diagonal = sum(totals_by(entry, self._products(q + j, q + j), size) for j, entry in enumerate(entries))
        corner = sparse.diags(diagonal + _JITTER * np.abs(diagonal) + self._ridge, format="csr")
        for j, k in combinations(range(len(entries)), 2):
            values = self._products(q + j, q + k)
            if size**2 <= values.size:
                part = sparse.csr_matrix(totals_by(entries[j] * size + entries[k], values, size**2).reshape(size, size))
            else:
                part = sparse.csr_matrix((values, (entries[j], entries[k])), shape=(size, size))
            corner = corner + part + part.T
        return corner

    def _dense_complement(self) -> FloatArray:
        layout, inverses = self.layout, self._inverses

        def half(groups: slice) -> FloatArray:
            out, starts = np.zeros((layout.n_others,) * 2), layout.starts[groups.start :]
            _kernels.load("elimination").add_pairs(starts, layout.columns, self._cells, inverses[groups], out)
            return out

        n_pieces = 1 + int(layout.pairs / max(_PAIRS, 10 * layout.n_others**2))
        total = ordered_sum(half, slices(len(inverses), -(-len(inverses) // n_pieces)))
        return self._corner.toarray() - total - total.T

    @cached_property
    def _scaled_cells(self) -> FloatArray:
        """The inverse of each group's block times its cells."""
        inverses = np.repeat(self._inverses, np.diff(self.layout.starts), axis=0)
        return np.einsum("cab,bc->ac", inverses, self._cells, order="C")

    @cached_property
    def _diagonal(self) -> FloatArray:
        """The diagonal of the Schur complement."""
        squares = np.einsum("ac,ac->c", self._scaled_cells, self._cells)
        return self._corner.diagonal() - totals_by(self.layout.columns, squares, self.layout.n_others)

    @cached_property
    def _sparse_complement(self) -> Any:
        layout, complement = self.layout, self._corner
        for pair in zip(self._cells, self._scaled_cells, strict=True):
            cells, scaled = (
                sparse.csr_matrix((values, layout.columns, layout.starts), shape=(layout.sizes[0], layout.n_others))
                for values in pair
            )
            complement = complement - cells.T.tocsr() @ scaled
        return complement

    def _times_complement(self, others: FloatArray) -> FloatArray:
        if self.layout.is_sparse:
            return self._sparse_complement @ others
        return self._corner @ others - self.spread(self.follow(others))

    @cached_property
    def _banded(self) -> Callable[[FloatArray], FloatArray] | None:
        """A direct solver, if the groups are strung out, as firms are whose workers move only to their neighbours."""
        matrix, layout = self._sparse_complement, self.layout
        order = _narrow_order(matrix) if layout.order is None else layout.order
        layout.order = order
        if not order.size:
            return None
        factor = splu(matrix[order][:, order].tocsc(), "NATURAL", 0.0, options={"SymmetricMode": True})
        return lambda sides: np.ascontiguousarray(factor.solve(sides[order])[np.argsort(order)])

    def _iterate(self, sides: FloatArray, floor: FloatArray) -> FloatArray:
        """Solve with the Schur complement, by costlier set-ups as the design proves to be poorly connected."""
        layout, solve = self.layout, partial(_conjugate_gradients, self._times_complement, self._diagonal, sides, floor)
        if not layout.is_sparse and layout.pairs <= _FEW_ITERATIONS * layout.columns.size:
            if (solution := solve(_FEW_ITERATIONS)) is not None:
                return solution
            layout.is_sparse = True
        if layout.is_sparse and layout.order is None and (solution := solve(_MANY_ITERATIONS)) is not None:
            return solution
        if layout.is_sparse and self._banded is not None:
            return self._banded(sides)
        if (solution := solve(1000 + 20 * len(sides))) is None:
            raise EstimationError("The groups are linked too weakly to tell their effects apart. Use fewer factors.")
        return solution

    def reduce(self, sides: FloatArray) -> Reduced:
        """Eliminate the leading factor from columns with a row per effect, and solve for the other effects."""
        layout = self.layout
        others: FloatArray
        own = self.within(sides[: layout.n_leading])
        reduced = sides[layout.n_leading :] - self.spread(own)
        if not layout.n_others:
            others = reduced
        elif self.factor is not None:
            with serial_blas():
                others = lapack.dpotrs(self.factor, reduced, lower=True)[0]
        else:
            # What is left of a column that the leading factor absorbs is rounding, and is not worth solving.
            floor = 1e-19 * np.einsum("ij,ij->j", sides[: layout.n_leading], own)
            others = self._iterate(reduced, floor)
        return Reduced(self, sides, own, reduced, others)

    def solve(self, sides: FloatArray) -> FloatArray:
        """Return H^-1 times a vector or the columns of a matrix."""
        return self.reduce(sides.reshape(len(sides), -1)).solution().reshape(sides.shape)

    @property
    def log_determinant(self) -> float:
        assert self.factor is not None
        return float(np.linalg.slogdet(self.blocks)[1].sum() + 2 * np.log(self.factor.diagonal()).sum())

    @cached_property
    def _inverse(self) -> tuple[FloatArray, FloatArray, FloatArray]:
        """H^-1 in the leading blocks, at the cells, and among the other effects."""
        assert self.factor is not None
        layout, scaled = self.layout, self._scaled_cells
        corner: FloatArray = self.factor
        cross, blocks = np.empty_like(scaled), self._inverses.copy()
        if layout.n_others:
            with serial_blas():
                lower = lapack.dpotri(self.factor, lower=True)[0]
            corner = np.ascontiguousarray(lower + lower.T - np.diag(lower.diagonal()))
            for values, out in zip(scaled, cross, strict=True):
                _kernels.load("elimination").multiply_within(layout.starts, layout.columns, -values, corner, out)
            groups = np.repeat(np.arange(len(blocks), dtype=np.int32), np.diff(layout.starts))
            for a, b in product(range(len(scaled)), repeat=2):
                blocks[:, a, b] -= totals_by(groups, cross[a] * scaled[b], len(blocks))
        return blocks, cross, corner

    def inverse_blocks(self) -> list[FloatArray]:
        """Return for each factor the blocks on the diagonal of H^-1, by group."""
        (blocks, _, corner), layout = self._inverse, self.layout
        places = np.split(np.arange(layout.n_others), layout.bounds[2:-1] - layout.n_leading)
        by_group = (own.reshape(-1, width) for own, width in zip(places, layout.widths[1:], strict=False))
        return [blocks, *(corner[own[:, :, None], own[:, None]] for own in by_group)]

    def inverse_at_rows(self) -> FloatArray:
        """Return H^-1 z at each row's own entries, by entry and row. Its product with z is the row's leverage."""
        (blocks, cross, corner), layout, q = self._inverse, self.layout, self.layout.widths[0]
        out = np.zeros((q + len(layout.others), layout.leading.size))
        for a, b in combinations_with_replacement(range(len(out)), 2):
            if b < q:
                entry = blocks[:, a, b].take(layout.leading)
            elif a < q:
                entry = cross[a].take(layout.cell_of[b - q])
            elif a == b:
                entry = corner.diagonal().take(layout.others[a - q])
            else:
                entry = corner[layout.others[a - q], layout.others[b - q]]
            for to, by in [(a, b), (b, a)][: 1 + (a != b)]:
                out[to] += entry if self._loadings is None else entry * self._loadings[by]
        return out

    def variances(self, rank: int) -> FloatArray:
        """Return z' H^-1 z for rows without loadings: the variance of the sum of a row's fixed effects.

        In a large design the Schur complement's diagonal stands in for it, scaled so that the leverages add up to the
        `rank` of H, as the true ones do.
        """
        layout = self.layout
        kernels, own = _kernels.load("elimination"), self._inverses.ravel()
        if rank == layout.n_leading:
            return own.take(layout.leading)
        if self.factor is not None and layout.pairs <= max(_PAIRS, 3 * layout.leading.size):
            return self.inverse_at_rows().sum(axis=0)
        diagonal = self._diagonal if self.factor is None else np.einsum("ij,ij->i", self.factor, self.factor)
        others = 1 / np.maximum(diagonal, _JITTER**0.5 * self._corner.diagonal())
        by_group, by_cell, variances = np.empty(own.size), np.empty(layout.columns.size), np.zeros(layout.leading.size)
        kernels.split_variances(layout.starts, layout.columns, self._cells[0], own, others, by_group, by_cell)
        total = np.einsum("i,i", by_group, self.blocks.ravel()) + np.einsum("i,i", by_cell, self._cells[0])
        for cells in layout.cell_of:
            kernels.add_from(cells, by_cell, variances)
        variances *= (rank - layout.n_leading) / total
        kernels.add_from(layout.leading, own + by_group * ((rank - layout.n_leading) / total), variances)
        return variances


def _narrow_order(matrix: Any) -> IntArray:
    """Return an order in which factorising costs less than many iterations, with the full rows last; or no rows."""
    full = np.diff(matrix.indptr) > 10 * np.sqrt(matrix.shape[0])
    rest = np.flatnonzero(~full)
    if not rest.size:
        return rest
    rest = rest[reverse_cuthill_mckee(matrix[rest][:, rest], symmetric_mode=True)]
    narrow = matrix[rest][:, rest] + sparse.identity(rest.size)
    widths = np.arange(rest.size) - np.minimum.reduceat(narrow.indices, narrow.indptr[:-1]) + float(full.sum())
    return np.append(rest, np.flatnonzero(full)) if widths @ widths < 30 * _MANY_ITERATIONS * matrix.nnz else rest[:0]


def _conjugate_gradients(
    times: Callable[[FloatArray], FloatArray], diagonal: FloatArray, sides: FloatArray, floor: Any, iterations: int
) -> FloatArray | None:
    """Solve for each column, preconditioned by the diagonal; None if these iterations are not enough."""
    solution, residual, inverse = np.zeros_like(sides), sides.copy(), 1 / diagonal[:, None]
    direction = residual * inverse
    size = np.einsum("ij,ij->j", residual, direction)
    goal = np.maximum(_TOLERANCE**2 * size, floor)
    for _ in range(iterations):
        if not (live := size > goal).any():
            return solution
        image = times(direction)
        curvature = np.einsum("ij,ij->j", direction, image)
        if not (curvature[live] > 0).all():
            break
        step = np.divide(size, curvature, out=np.zeros_like(size), where=live)
        solution += step * direction
        residual -= np.multiply(step, image, out=image)
        scaled = np.multiply(residual, inverse, out=image)
        before, size = size, np.einsum("ij,ij->j", residual, scaled)
        direction *= np.divide(size, before, out=np.zeros_like(size), where=live)
        direction += scaled
    return None
