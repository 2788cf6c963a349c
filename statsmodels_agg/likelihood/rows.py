"""The exact likelihood of rows."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from operator import add
from typing import Any

import numpy as np
from scipy import sparse

from statsmodels_agg import _kernels
from statsmodels_agg._coded import CodedMatrix, nonzero, stored_width, take_rows
from statsmodels_agg._threads import ordered_map, ordered_sum, slices
from statsmodels_agg._typing import BoolArray, FloatArray, IntArray
from statsmodels_agg.families import Family
from statsmodels_agg.families.laws import Law, ThresholdLaw
from statsmodels_agg.likelihood.binary import BinaryModels
from statsmodels_agg.likelihood.coded import CodedLayout, coded_ranges, keeps_codes, narrowed, sparse_jacobian
from statsmodels_agg.likelihood.term import Evaluation, Sum, Term

#: Multiply-adds in one thread's piece of a pass: a millisecond, which outweighs a hand-over, and at most a hundred.
_PIECE_WORK, _LONGEST_PIECE_WORK = 40_000_000, 5_000_000_000
_PILOT_ROWS_PER_PARAMETER = 40
#: The fewest that give a useful Hessian, and enough for a good one.
_SKETCH_ROWS_PER_COLUMN = (8, 30)
#: Below this many rows times parameters, a pass costs no more than the Python around it.
_PILOT_LEAST_WORK = 250_000
#: A Hessian that costs this many scores is worth avoiding.
_COSTLY = 2.5
_SCAN_CELLS = 1 << 20


@dataclass(frozen=True, eq=False)
class Rows(Term):
    """Observations whose covariates are known exactly.

    Attributes
    ----------
    y : contiguous int32 array
        The outcome's level, from 0.
    x : float64 or float32 matrix
        In any memory layout; it is never copied. A `CodedMatrix` may stand in for it.
    weights, offset : contiguous float64 array or None
    z : matrix or None
        The covariates of the scale.
    bounds : (n, 2) float64 array or None
        The lower and upper limit of an outcome in brackets, whose levels are then the kinds of row.
    """

    y: IntArray
    x: FloatArray
    weights: FloatArray | None = None
    offset: FloatArray | None = None
    z: FloatArray | None = None
    bounds: FloatArray | None = None

    is_rows = True

    def __len__(self) -> int:
        return self.y.size

    def take(self, index: slice | IntArray | BoolArray) -> "Rows":
        """Return some of the rows; a slice must have step 1."""
        weights, offset, z = (None if array is None else array[index] for array in (self.weights, self.offset, self.z))
        bounds = None if self.bounds is None else take_rows(self.bounds, index)
        return Rows(self.y[index], take_rows(self.x, index), weights, offset, z, bounds)

    def written_out(self) -> "Rows":
        """Return the rows with x as a plain array."""
        return replace(self, x=np.asarray(self.x)) if isinstance(self.x, CodedMatrix) else self

    @property
    def total_weight(self) -> float:
        return float(len(self) if self.weights is None else self.weights.sum())

    @property
    def unit_weights(self) -> FloatArray:
        return np.broadcast_to(1.0, len(self)) if self.weights is None else self.weights

    @cached_property
    def column_ranges(self) -> tuple[FloatArray, FloatArray]:
        """The minimum and maximum of each column of x."""
        return column_ranges(self.x)

    def evaluate(self, law: Law, coefficients: FloatArray, order: int) -> Evaluation:
        size = _piece_rows(law, self.x, order)
        if len(self) > size:
            return ordered_sum(lambda rows: rows.evaluate(law, coefficients, order), list(self.blocks(size)))
        return evaluated(partial(self._run, law, coefficients), law.size, order)

    def evaluate_family(self, family: Family, theta: FloatArray, order: int) -> Evaluation:
        if len(family.parts) > 1 and (models := BinaryModels.of(family)) is not None:
            return models.evaluate(self, theta, order)
        return super().evaluate_family(family, theta, order)

    def log_probabilities(self, law: Law, coefficients: FloatArray) -> FloatArray:
        log_p = np.empty(len(self))
        replace(self, weights=None)._run(law, coefficients, log_p=log_p)
        return log_p

    def scores(self, law: Law, coefficients: FloatArray) -> FloatArray:
        scores = self._scores(law, coefficients)
        return scores if isinstance(scores, np.ndarray) else scores.toarray()

    def _scores(self, law: Law, coefficients: FloatArray) -> FloatArray | sparse.csr_array:
        layout = CodedLayout.of(self.x, law) if keeps_codes(self.x, law.centre) else None
        scores = np.zeros((law.size if layout is None else layout.height, len(self)))
        replace(self, weights=None)._run(law, coefficients, scores=scores)
        return scores.T if layout is None else layout.scores(scores)

    def sparse_scores(self, family: Family, theta: FloatArray) -> Any:
        """Return `family_scores`, as a sparse array if dummies are held as codes."""
        if not isinstance(self.x, CodedMatrix):
            return self.family_scores(family, theta)
        parts = (sparse.csr_array(self._scores(law, own(theta))) @ sparse_jacobian(own) for law, own in family.parts)
        return reduce(add, parts)

    def score_width(self, family: Family) -> int:
        """Return about the numbers in a row of `sparse_scores`."""
        coded = isinstance(self.x, CodedMatrix)
        return min(len(family.equations) * (stored_width(self.x) + 1), family.size) if coded else family.size

    def squared_scores(self, family: Family, theta: FloatArray) -> FloatArray:
        """Return the weighted cross-product of a nominal family's scores, without writing them out."""
        if (models := BinaryModels.of(family)) is not None:
            return models.squared_scores(self, theta)
        ((law, coefficients),) = family.parts
        outer = np.zeros((law.size, law.size))
        self.written_out()._run(law, coefficients(theta), outer=outer)
        return coefficients.pull_hessian(outer)

    def serves(self, family: Family) -> bool:
        return True

    def at_levels(self, shares: FloatArray) -> Sum:
        """Return these covariates with every outcome, weighted by `shares`, which have a column per level."""
        outcomes = (replace(self, y=np.full(len(self), k, dtype=np.int32)) for k in range(shares.shape[1]))
        return Sum(tuple(rows.reweighted(self.unit_weights * s) for rows, s in zip(outcomes, shares.T, strict=True)))

    def information(self, family: Family, theta: FloatArray) -> FloatArray:
        """Return the expected information. Rows at which the curves cross add nothing."""

        def expected(block: Rows) -> FloatArray:
            shares = np.nan_to_num(family.probabilities(theta, block.x, block.z, block.offset))
            return -block.at_levels(shares).evaluate_family(family, theta, 2).hessian

        return ordered_sum(expected, list(self.blocks(_SCAN_CELLS // 32)))

    def blocks(self, size: int) -> Iterator["Rows"]:
        return iter([self]) if len(self) <= size else map(self.take, slices(len(self), size))

    def reweighted(self, weights: FloatArray) -> "Rows":
        return replace(self, weights=np.ascontiguousarray(weights, dtype=float))

    def pilot(self, n_params: int) -> "Rows | None":
        """Draw about one row in thirty."""
        size = max(len(self) // 32, _PILOT_ROWS_PER_PARAMETER * n_params, 1000)
        cheap = 5 * size > len(self) or len(self) * n_params < _PILOT_LEAST_WORK
        return None if cheap else self._sample(size, rare=30)

    def sketch(self, law: Law) -> "Rows | None":
        """Draw enough rows that their Hessian costs less than the score of all; all, if there are few."""
        score, hessian = _row_work(narrowed(law, self.x))
        if hessian < _COSTLY * score or len(self) * hessian < _PIECE_WORK:
            return None
        fewest, ample = (rows * law.centre.size for rows in _SKETCH_ROWS_PER_COLUMN)
        size = min(max(len(self) // max(2 * hessian // score, 8), ample, 256), len(self) // 3)
        # The softmax's Hessian does not depend on the outcome.
        by_level = isinstance(law, ThresholdLaw)
        return (self._sample(size, rare=4, by_level=by_level) if size >= fewest else None) or self

    def _sample(self, size: int, *, rare: int, by_level: bool = True) -> "Rows | None":
        """Draw weighted rows, and all those of a level or a dummy drawn under `rare` times; None if that is most."""
        # One row at random from each stretch, so that no order in the data can bias the draw.
        stretch = len(self) // size
        size = len(self) // stretch
        index = np.arange(size) * stretch + np.random.default_rng(0).integers(stretch, size=size)
        sample = self.take(index)
        levels = np.bincount(sample.y, minlength=self.y.max() + 1) < rare * by_level
        columns = np.flatnonzero(_nonzero_counts(sample.x[: 8 * rare]) < rare)
        columns = columns[_nonzero_counts(sample.x[:, columns]) < rare]
        if not levels.any() and not columns.size:
            return sample.reweighted(sample.unit_weights * (len(self) / size))
        # A product finds the rows in one reading. If its terms cancel, the row is merely drawn like any other.
        marks = np.zeros(self.x.shape[1], self.x.dtype)
        marks[columns] = np.sqrt(2 + columns)
        blocks = list(self.blocks(1 + _SCAN_CELLS // (1 + stored_width(self.x))))
        kept = np.concatenate(list(ordered_map(lambda block: levels[block.y] | (block.x @ marks != 0), blocks)))
        index = np.sort(np.r_[index[~kept[index]], np.flatnonzero(kept)])
        if 2 * index.size > len(self):
            return None
        sample = self.take(index)
        return sample.reweighted(sample.unit_weights * np.where(kept[index], 1.0, len(self) / size))

    def _run(self, law: Law, coefficients: FloatArray, **outputs: FloatArray) -> float:
        kernel = getattr(_kernels.load("rows"), law.kernel)
        coefficients = np.ascontiguousarray(coefficients, dtype=float)
        if keeps_codes(self.x, law.centre):
            return CodedLayout.of(self.x, law).run(kernel, self, law, coefficients, **outputs)
        return kernel(self.written_out(), law, coefficients, **outputs)


def _nonzero_counts(x: FloatArray) -> FloatArray:
    return np.ones(len(x)) @ nonzero(x) if isinstance(x, CodedMatrix) else np.count_nonzero(x, axis=0)


def evaluated(kernel: Callable[..., float | None], size: int, order: int) -> Evaluation:
    """Run a kernel that fills `score` and `hessian`. No value, or a NaN, means outside the parameter space."""
    score, hessian = np.zeros(size if order >= 1 else 0), np.zeros((size, size) if order >= 2 else 0)
    value = kernel(score=score if order >= 1 else None, hessian=hessian if order >= 2 else None)
    return Evaluation(-np.inf if value is None or math.isnan(value) else value, score, hessian)


def _row_work(law: Law) -> tuple[int, int]:
    """Return the time that a row's score takes and the further time for its Hessian, in vector multiply-adds."""
    p = law.centre.size
    if isinstance(law, ThresholdLaw):
        width = p + law.n_scale + 2 + law.n_free * (law.n_cuts > 1)
        return 150 + 20 * width, width**2 // 2
    return 25 * p + 4 * law.size + 30 * law.n_levels, law.n_levels * (law.n_levels - 1) * p * (p + 1) // 4


def _piece_rows(law: Law, x: FloatArray, order: int) -> int:
    """Return the rows per piece: enough to outweigh the piece's own Hessian, and few enough to stay interruptible."""
    score, hessian = _row_work(narrowed(law, x))
    if order < 2:
        return max(256, _PIECE_WORK // score)
    return max(256, min(_PIECE_WORK + 800 * law.size**2, _LONGEST_PIECE_WORK) // (score + hessian))


def column_ranges(x: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return each column's minimum and maximum, or NaN for a column with a value that is not finite."""
    if isinstance(x, CodedMatrix):
        return coded_ranges(x, column_ranges(x.dense))
    size = 1 + _SCAN_CELLS // max(1, x.shape[1])
    if len(x) > size:
        ranges = np.array(list(ordered_map(column_ranges, [x[piece] for piece in slices(len(x), size)])))
        return ranges[:, 0].min(axis=0), ranges[:, 1].max(axis=0)
    low, high = np.empty(x.shape[1]), np.empty(x.shape[1])
    _kernels.load("rows").column_ranges(x, low, high)
    return low, high
