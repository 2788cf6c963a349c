"""The exact likelihood of rows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from statsmodels_agg import _kernels
from statsmodels_agg._threads import ordered_map, ordered_sum, slices
from statsmodels_agg._typing import BoolArray, FloatArray, IntArray
from statsmodels_agg.likelihood.laws import IntervalLaw, Law
from statsmodels_agg.likelihood.objective import Evaluation, Term

#: Multiply-adds in one thread's piece of a pass: about a millisecond, against which a hand-over costs little.
_PIECE_WORK = 20_000_000
_PILOT_ROWS_PER_PARAMETER = 100


@dataclass(frozen=True, eq=False)
class Rows(Term):
    """Observations whose covariates are known exactly.

    Attributes
    ----------
    y : contiguous int32 array
        The outcome's level, from 0.
    x : float64 or float32 matrix
        In any memory layout; it is never copied.
    weights, offset : contiguous float64 array or None
    z : matrix or None
        The covariates of the scale.
    """

    y: IntArray
    x: FloatArray
    weights: FloatArray | None = None
    offset: FloatArray | None = None
    z: FloatArray | None = None

    def __len__(self) -> int:
        return self.y.size

    def take(self, index: slice | IntArray | BoolArray) -> "Rows":
        """Return some of the rows; a slice must have step 1."""
        weights, offset, z = (None if array is None else array[index] for array in (self.weights, self.offset, self.z))
        return Rows(self.y[index], self.x[index], weights, offset, z)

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
        def evaluate_piece(rows: Rows) -> Evaluation:
            out = Evaluation.zeros(law.size, order)
            return Evaluation(rows._run(law, coefficients, **outputs_of(out, order)), out.score, out.hessian)

        return ordered_sum(evaluate_piece, list(self.blocks(_piece_rows(law, order))))

    def log_probabilities(self, law: Law, coefficients: FloatArray) -> FloatArray:
        log_p = np.empty(len(self))
        replace(self, weights=None)._run(law, coefficients, log_p=log_p)
        return log_p

    def scores(self, law: Law, coefficients: FloatArray) -> FloatArray:
        scores = np.zeros((law.size, len(self)))
        replace(self, weights=None)._run(law, coefficients, scores=scores)
        return scores.T

    def blocks(self, size: int) -> Iterator["Rows"]:
        return iter([self]) if len(self) <= size else map(self.take, slices(len(self), size))

    def reweighted(self, weights: FloatArray) -> "Rows":
        return replace(self, weights=np.ascontiguousarray(weights, dtype=float))

    def pilot(self, n_params: int) -> "Rows | None":
        """Draw about one row in thirty, and every row of a rare level."""
        size = max(len(self) // 32, _PILOT_ROWS_PER_PARAMETER * n_params, 2000)
        if 5 * size > len(self):
            return None
        # One row at random from each stretch, so that no order in the data can bias the draw.
        stretch = len(self) // size
        index = np.arange(size) * stretch + np.random.default_rng(0).integers(stretch, size=size)
        rare = np.bincount(self.y[index], minlength=self.y.max() + 1) < 30
        if rare.any():
            index = np.concatenate([index[~rare[self.y[index]]], np.flatnonzero(rare[self.y])])
        if 3 * index.size > len(self):
            return None
        sample = self.take(index)
        return sample.reweighted(sample.unit_weights * np.where(rare[sample.y], 1.0, len(self) / size))

    def _run(self, law: Law, coefficients: FloatArray, **outputs: FloatArray) -> float:
        kernels = _kernels.load("rows")
        kernel = kernels.interval_pass if isinstance(law, IntervalLaw) else kernels.softmax_pass
        return kernel(self, law, np.ascontiguousarray(coefficients, dtype=float), **outputs)


def outputs_of(out: Evaluation, order: int) -> dict[str, FloatArray]:
    """Return the arrays that a kernel should fill, by keyword."""
    return dict(zip(("score", "hessian"), (out.score, out.hessian)[:order], strict=False))


def _piece_rows(law: Law, order: int) -> int:
    """Return the rows per piece: enough to outweigh the piece's own Hessian, and few enough to stay interruptible."""
    if isinstance(law, IntervalLaw):
        width = law.centre.size + law.n_scale + 2
        work = width * (width + 2 * int(law.free.sum())) // 2 if order == 2 else 0
    else:
        width = law.size
        work = width**2 // 4 if order == 2 else 0
    work += 200 + 10 * width
    return max(256, (_PIECE_WORK + (200 * law.size**2 if order == 2 else 0)) // work)


def column_ranges(x: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return each column's minimum and maximum, or NaN for a column with a value that is not finite."""

    def piece_ranges(piece: slice) -> FloatArray:
        ranges = np.empty((2, x.shape[1]))
        _kernels.load("rows").column_ranges(x[piece], *ranges)
        return ranges

    ranges = np.array(list(ordered_map(piece_ranges, slices(len(x), 1 + (1 << 20) // max(1, x.shape[1])))))
    return ranges[:, 0].min(axis=0), ranges[:, 1].max(axis=0)
