"""Smaller problems with the same solution, for rows with so many columns that the full Hessian would dominate."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from statsmodels_agg._typing import BoolArray, FloatArray
from statsmodels_agg.estimation.penalised.problem import PenalisedProblem
from statsmodels_agg.estimation.penalised.step import ElasticNet
from statsmodels_agg.likelihood.objective import Likelihood
from statsmodels_agg.likelihood.rows import Rows

_WIDE_COLUMNS, _FIRST_COLUMNS = 100, 20
#: Columns whose pull is this close to the lasso's are taken along, which saves most second rounds.
_NEARLY = 0.95


def is_wide(problem: PenalisedProblem) -> bool:
    objective = problem.objective
    on_rows = isinstance(objective, Likelihood) and isinstance(objective.term, Rows)
    return on_rows and len(problem.family.columns) > _WIDE_COLUMNS


def _rows(problem: PenalisedProblem) -> Rows:
    assert isinstance(problem.objective, Likelihood) and isinstance(problem.objective.term, Rows)
    return problem.objective.term


def columns_with(problem: PenalisedProblem, flags: BoolArray) -> BoolArray:
    """Return which columns of x have a flagged coefficient."""
    return np.isin(np.arange(len(problem.family.columns)), problem.columns[flags])


def restricted(problem: PenalisedProblem, keep: BoolArray) -> tuple[PenalisedProblem, BoolArray]:
    """Return the problem in some columns of x alone, and which of the coefficients it has."""
    family, rows, given = problem.family, _rows(problem), problem.penalty.weights
    objective = Likelihood(family.with_columns(np.flatnonzero(keep)), replace(rows, x=rows.x[:, keep]))
    kept = np.append(keep, np.ones(given.lasso.size - keep.size, dtype=bool))
    penalty = replace(problem.penalty, weights=ElasticNet(given.lasso[kept], given.ridge[kept]))
    return PenalisedProblem(objective, penalty, problem.total_weight), np.append(kept, True)[problem.columns]


def likeliest_columns(problem: PenalisedProblem, pull: FloatArray, keep: BoolArray) -> BoolArray:
    """Choose the columns outside `keep` whose pull most exceeds the lasso's; at most enough to double the set."""
    outside = np.flatnonzero(np.isin(problem.columns, np.flatnonzero(~keep)))
    excess = np.zeros(keep.size)
    np.maximum.at(excess, problem.columns[outside], pull[outside] / problem.weights.lasso[outside])
    chosen = excess > _NEARLY
    chosen[np.argsort(-excess, kind="stable")[max(_FIRST_COLUMNS, int(keep.sum())) :]] = False
    return chosen


@dataclass(frozen=True, eq=False)
class Rotation:
    """Ridge slopes lie in the span of the rows, so a block of more columns than rows reduces to one column per row.

    The block's slopes are `axes` @ those of the `smaller` problem's `stand_ins`. Its other parameters are the whole
    problem's that are marked `inside`.
    """

    whole: PenalisedProblem
    smaller: PenalisedProblem
    inside: BoolArray
    block: BoolArray
    stand_ins: BoolArray
    axes: FloatArray

    @classmethod
    def of(cls, problem: PenalisedProblem) -> "Rotation | None":
        """Reduce a wide problem that has no lasso, or return None if nothing would be gained."""
        family, rows = problem.family, _rows(problem)
        block = columns_with(problem, problem.weights.ridge > 0) & ~columns_with(problem, problem.weights.free)
        block = max(block & family.free, block & ~family.free, key=np.count_nonzero)
        if block.sum() <= len(rows):
            return None
        roots = np.sqrt(problem.penalty.weights.ridge[: block.size][block])
        scaled = ((rows.x[:, block] - family.centre[block]) / roots).T
        # With the largest columns first, and pivoting, a huge column costs the others no digits.
        order = np.argsort(-np.abs(scaled).max(axis=1), kind="stable")
        axes = linalg.qr(scaled[order], mode="economic", pivoting=True)[0][np.argsort(order)]
        keep = ~block | (block.cumsum() <= len(rows))
        part, inside = restricted(problem, keep)
        x, centre, ridge = _rows(part).x.astype(float), part.family.centre.copy(), part.penalty.weights.ridge.copy()
        new = np.flatnonzero(block[keep])
        x[:, new], centre[new], ridge[new] = scaled.T @ axes, 0.0, 1.0
        objective = Likelihood(replace(part.family, centre=centre), replace(rows, x=x))
        penalty = replace(part.penalty, weights=replace(part.penalty.weights, ridge=ridge))
        smaller = PenalisedProblem(objective, penalty, problem.total_weight)
        return cls(problem, smaller, inside[: family.size], block, block[keep], axes / roots[:, None])

    def reduce(self, theta: FloatArray) -> FloatArray:
        """Return a theta of the smaller problem; it is equivalent if the slopes lie in the span of the rows."""
        ridge = self.whole.penalty.weights.ridge[: self.block.size][self.block]
        slopes, reduced = theta[self.whole.family.slope_positions[:, self.block]], theta[self.inside]
        reduced[self.smaller.family.slope_positions[:, self.stand_ins]] = (slopes * ridge) @ self.axes
        return reduced

    def restore(self, reduced: FloatArray) -> FloatArray:
        slopes, theta = reduced[self.smaller.family.slope_positions[:, self.stand_ins]], np.zeros(self.inside.size)
        theta[self.inside] = reduced
        theta[self.whole.family.slope_positions[:, self.block]] = slopes @ self.axes.T
        return theta
