"""Cross-validation along a path."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from statsmodels_agg._typing import FloatArray
from statsmodels_agg.errors import EstimationError
from statsmodels_agg.estimation.penalised.problem import PenalisedProblem
from statsmodels_agg.estimation.penalised.solver import StoppingRule, solve_path
from statsmodels_agg.likelihood.objective import Likelihood
from statsmodels_agg.likelihood.term import Term

#: Held-out losses differ by far more than the error that this leaves.
_STOPPING = StoppingRule(tolerance=1e-9)


@dataclass(frozen=True, eq=False)
class Validation:
    """The held-out loss per unit of weight at each alpha, largest alpha first, and its standard error over folds."""

    loss: FloatArray
    error: FloatArray
    folds: int

    def choose(self, rule: str) -> int:
        """Return the position of the least loss or, for "1se", the first within one standard error of it."""
        best = int(self.loss.argmin())
        if not np.isfinite(self.loss[best]):
            raise EstimationError("At every alpha some held-out observation is impossible, so none can be chosen.")
        return best if rule == "min" else int(np.argmax(self.loss <= self.loss[best] + self.error[best]))


def cross_validate(
    problem: PenalisedProblem, alphas: FloatArray, null: FloatArray, splits: Iterable[tuple[Term, Term]]
) -> Validation:
    """Fit the path on each training term, and score it on the held-out one."""
    family, losses, weights = problem.family, [], []
    for training, held_out in splits:
        path = solve_path(
            PenalisedProblem(Likelihood(family, training), problem.penalty, training.total_weight),
            alphas,
            null,
            _STOPPING,
        )
        test = Likelihood(family, held_out)
        weights.append(held_out.total_weight)
        losses.append([test.evaluate(fit.theta, 0).value / -weights[-1] if fit.converged else np.inf for fit in path])
    table, shares = np.array(losses), np.array(weights) / np.sum(weights)
    finite = np.isfinite(table).all(axis=0)
    table = np.where(finite, table, 0.0)
    mean = shares @ table
    error = np.sqrt(shares @ (table - mean) ** 2 / (len(table) - 1))
    return Validation(np.where(finite, mean, np.inf), np.where(finite, error, np.nan), len(table))
