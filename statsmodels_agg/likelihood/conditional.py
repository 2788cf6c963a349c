"""The likelihood of each group's binary outcomes given their sum, from which the group's own effect cancels."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from statsmodels_agg import _kernels
from statsmodels_agg._coded import take_rows
from statsmodels_agg._threads import ordered_sum
from statsmodels_agg._typing import FloatArray, IntArray
from statsmodels_agg.families import Family
from statsmodels_agg.families.laws import Law
from statsmodels_agg.likelihood.rows import Rows
from statsmodels_agg.likelihood.term import Evaluation, Term

_PIECE_ROWS = 1 << 14
#: A pilot draws up to one group in so many, and at least so many groups, and rows for each parameter.
_PILOT_STEP, _PILOT_GROUPS, _PILOT_ROWS = 32, 20, 400


@dataclass(frozen=True, eq=False)
class Panels(Term):
    """Rows in order of their groups, which are the units. It evaluates binary laws, whose coefficients are the slopes.

    Attributes
    ----------
    rows : Rows
        Their x is in C order, and their weights are whole numbers of repeated rows.
    starts : intp array
        The first row of each group, and then the number of rows.
    weights : float array
        The weight of each group.
    """

    rows: Rows
    starts: IntArray
    weights: FloatArray

    @classmethod
    def of(cls, rows: Rows, codes: IntArray, weights: FloatArray) -> "Panels":
        """Gather the rows of each group; `codes` index the groups' `weights`, and a negative one leaves a row out."""
        order = np.argsort(codes, kind="stable")[np.count_nonzero(codes < 0) :]
        sizes = np.bincount(codes[order], minlength=weights.size)
        starts, rows = np.r_[0, np.cumsum(sizes)], rows.take(order)
        # Differences from the group's first row change nothing, keep the digits, and are exactly zero if constant.
        x = np.array(rows.x, dtype=float, order="C")
        x -= np.repeat(take_rows(x, starts[:-1]), sizes, axis=0)
        return cls(replace(rows, x=x), starts, weights)

    @property
    def unit_weights(self) -> FloatArray:
        return self.weights

    @property
    def total_weight(self) -> float:
        return self.rows.total_weight * float(self.weights.mean())

    def serves(self, family: Family) -> bool:
        return True

    def evaluate(self, law: Law, coefficients: FloatArray, order: int) -> Evaluation:
        def evaluate_piece(piece: "Panels") -> Evaluation:
            log_p, scores, curvature, rest = piece._run(law, coefficients, order)
            x, weighted, empty = piece.rows.x, scores.T * piece.weights, Evaluation.zeros(coefficients.size, order)
            hessian = weighted @ scores - rest - x.T * curvature @ x if order > 1 else empty.hessian
            return Evaluation(float(log_p @ piece.weights), weighted.sum(axis=1) if order else empty.score, hessian)

        return ordered_sum(evaluate_piece, list(self.blocks(_PIECE_ROWS)))

    def log_probabilities(self, law: Law, coefficients: FloatArray) -> FloatArray:
        return self._run(law, coefficients, 0)[0]

    def scores(self, law: Law, coefficients: FloatArray) -> FloatArray:
        return self._run(law, coefficients, 1)[1]

    def blocks(self, size: int) -> Iterator["Panels"]:
        """Yield whole groups, about `size` rows at a time."""
        ends = np.unique(np.searchsorted(self.starts, np.r_[size : self.starts[-1] : size, self.starts[-1]]))
        for first, last in zip(np.r_[0, ends[:-1]], ends, strict=True):
            starts = self.starts[first : last + 1]
            yield Panels(self.rows.take(slice(starts[0], starts[-1])), starts - starts[0], self.weights[first:last])

    def reweighted(self, weights: FloatArray) -> "Panels":
        return replace(self, weights=np.ascontiguousarray(weights, dtype=float))

    def pilot(self, n_params: int) -> "Panels | None":
        step = min(_PILOT_STEP, self.weights.size // _PILOT_GROUPS, len(self.rows) // (_PILOT_ROWS * n_params))
        if step < 5:
            return None
        sizes = np.diff(self.starts)
        chosen = np.random.default_rng(0).random(sizes.size) < 1 / step
        rows = self.rows.take(np.flatnonzero(np.repeat(chosen, sizes)))
        return Panels(rows, np.r_[0, np.cumsum(sizes[chosen])], step * self.weights[chosen])

    def _run(self, law: Law, slopes: FloatArray, order: int) -> tuple[FloatArray, ...]:
        rows = self.rows
        index = rows.x @ slopes if rows.offset is None else rows.x @ slopes + rows.offset
        signs, counts = (1.0 - 2 * law.classes)[rows.y], np.ascontiguousarray(rows.unit_weights)
        return _kernels.load("conditional").conditional_pass(
            rows.x, index, signs, counts, self.starts, self.weights, order
        )
