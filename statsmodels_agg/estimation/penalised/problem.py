"""What a penalised fit minimises: -loglik / total weight + alpha * penalty, in the coefficients that are penalised.

These *coefficients* are theta followed, in two cases, by one more per column. The multinomial gains the first
level's coefficients, so that no level is special. Departures from proportional odds gain a common slope, which is
free. Either way a column's coefficients can shift together without changing a probability, and the penalty decides.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from statsmodels_agg._typing import FloatArray, IntArray
from statsmodels_agg.estimation.moments import parameter_columns
from statsmodels_agg.estimation.penalised.step import ElasticNet, convexified
from statsmodels_agg.families import Family
from statsmodels_agg.likelihood.objective import Objective
from statsmodels_agg.likelihood.term import Evaluation


@dataclass(frozen=True, eq=False)
class Penalty:
    """The penalty at alpha = 1, with a weight per column of x and then of z. Cuts and intercepts are always free.

    With `departures`, only the gaps between a non-parallel column's slopes and a common slope are penalised.
    """

    weights: ElasticNet
    departures: bool = False


@dataclass(frozen=True, eq=False)
class Quadratic:
    """The loss at some coefficients, with its gradient and a positive definite curvature."""

    coefficients: FloatArray
    loss: float
    gradient: FloatArray
    curvature: FloatArray

    def moved(self, target: FloatArray) -> "Quadratic":
        """Return what this quadratic predicts at `target`."""
        step = target - self.coefficients
        change = self.curvature @ step
        loss = self.loss + float(step @ (self.gradient + change / 2))
        return Quadratic(target, loss, self.gradient + change, self.curvature)


@dataclass(frozen=True, eq=False)
class PenalisedProblem:
    """An objective and its penalty. Theta is the leading coefficients less the extra one of their column, if any."""

    objective: Objective
    penalty: Penalty
    #: That of the data, which a term made from a sample knows only roughly.
    total_weight: float

    @property
    def family(self) -> Family:
        return self.objective.family

    @cached_property
    def shifting(self) -> IntArray:
        """The columns that have an extra coefficient."""
        family = self.family
        if family.ordered and self.penalty.departures:
            return np.flatnonzero(family.free)
        return np.arange(len(family.columns) if family.has_base_level else 0)

    @cached_property
    def _shifted(self) -> IntArray:
        """The positions in theta of those columns' slopes, with a row per equation."""
        return self.family.slope_positions[:, self.shifting]

    @cached_property
    def columns(self) -> IntArray:
        """The column of each coefficient, counting those of z after those of x; -1 for a cut."""
        return np.concatenate([parameter_columns(self.family), self.shifting])

    @cached_property
    def weights(self) -> ElasticNet:
        """The penalty on each coefficient at alpha = 1."""
        family, columns, given = self.family, self.columns, self.penalty.weights
        if self.penalty.departures:
            penalised = np.isin(np.arange(columns.size), self._shifted)
        else:
            penalised = ~np.isin(columns, columns[family.positions("cut", "intercept")])
        return ElasticNet(*(np.append(weights, 0.0)[columns] * penalised for weights in (given.lasso, given.ridge)))

    def theta(self, coefficients: FloatArray) -> FloatArray:
        theta = coefficients[: self.family.size].copy()
        theta[self._shifted] -= coefficients[self.family.size :]
        return theta

    def coefficients(self, theta: FloatArray) -> FloatArray:
        """Return the coefficients with the least penalty that give this theta.

        Where several tie, a free column's have mean zero and a lasso's have median zero, as in glmnet.
        """
        if not self.shifting.size:
            return theta.copy()
        values = theta[self._shifted]
        if not self.penalty.departures:
            values = np.vstack([values, np.zeros(self.shifting.size)])
        shift = _best_shift(values, self.weights.lasso[self._shifted[0]], self.weights.ridge[self._shifted[0]])
        coefficients = np.concatenate([theta, 0.0 - shift])
        coefficients[self._shifted] -= shift
        return coefficients

    def _pulled_back(self, derivative: FloatArray) -> FloatArray:
        """Turn a derivative in theta, along the first axis, into one in the coefficients."""
        if not self.shifting.size:
            return derivative
        return np.concatenate([derivative, -derivative[self._shifted].sum(axis=0)])

    def gradient(self, evaluation: Evaluation) -> FloatArray:
        return self._pulled_back(evaluation.score / -self.total_weight)

    def expand(self, coefficients: FloatArray, ceiling: float = np.inf) -> Quadratic | None:
        """Make one pass over the data. Return None outside the parameter space, or if the loss exceeds `ceiling`."""
        evaluation = self.objective.evaluate(self.theta(coefficients))
        loss = evaluation.value / -self.total_weight
        if not (np.isfinite(loss) and loss <= ceiling and np.isfinite(evaluation.hessian).all()):
            return None
        curvature = self._pulled_back(self._pulled_back(evaluation.hessian / -self.total_weight).T)
        return Quadratic(coefficients, loss, self.gradient(evaluation), convexified(curvature))


def _best_shift(values: FloatArray, lasso: FloatArray, ridge: FloatArray) -> FloatArray:
    """Minimise the penalty of values - shift in each column.

    The derivative is linear between neighbouring values, so the minimum is the median of the values and of the
    K + 1 points where those lines cross zero.
    """
    count = len(values)
    reach = np.divide(lasso, ridge, out=np.zeros(lasso.size), where=ridge > 0)
    roots = values.mean(axis=0) + np.outer(np.linspace(-1, 1, count + 1), reach)
    pure_lasso = (ridge == 0) & (lasso > 0)
    return np.where(pure_lasso, np.median(values, axis=0), np.median(np.vstack([values, roots]), axis=0))
