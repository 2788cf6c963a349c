"""Cross-validation along a path. A fold is a share of each unit's weight, so a unit may stand for many observations."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from statsmodels_agg._typing import FloatArray, IntArray
from statsmodels_agg.errors import EstimationError, UnsupportedError
from statsmodels_agg.estimation.penalised import Effort, solve_path
from statsmodels_agg.estimation.penalised_problem import Problem
from statsmodels_agg.likelihood.objective import Objective, Term

#: Up to this many observations are dealt to the folds one by one; more are split by binomial draws.
_DEALT_OBSERVATIONS = 5_000_000
#: Held-out losses differ by far more than the error that this leaves.
_EFFORT = Effort(tolerance=1e-9)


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


def observation_shares(
    rng: np.random.Generator, frequencies: FloatArray, levels: IntArray | None, folds: int
) -> Iterator[FloatArray]:
    """Yield, for each fold, the share of each unit's observations that it holds out.

    Each level is spread evenly over the folds, and one with a single observation is never held out, so that every
    training set has every level. A fractional frequency counts as the next whole number of lighter observations.
    """
    counts = np.ceil(frequencies).astype(np.int64)
    divisor = np.maximum(counts, 1)
    if counts.sum() > _DEALT_OBSERVATIONS:
        for folds_left in range(folds, 0, -1):
            held = rng.binomial(counts, 1 / folds_left)
            counts = counts - held
            yield held / divisor
        return
    units = rng.permutation(np.repeat(np.arange(counts.size), counts))
    if levels is not None:
        units = units[np.argsort(levels[units], kind="stable")]
        units = units[np.bincount(levels, counts)[levels[units]] > 1]
    _check_folds(folds, units.size, "observations")
    for fold in range(folds):
        yield np.bincount(units[fold::folds], minlength=counts.size) / divisor


def group_shares(rng: np.random.Generator, groups: IntArray, folds: int) -> Iterator[FloatArray]:
    """Yield, for each fold, 1 for the units of the groups that it holds out."""
    _check_folds(folds, int(groups.max()) + 1, "groups")
    fold_of_unit = (rng.permutation(groups.max() + 1) % folds)[groups]
    for fold in range(folds):
        yield (fold_of_unit == fold).astype(float)


def _check_folds(folds: int, available: int, what: str) -> None:
    if folds > available:
        raise UnsupportedError(f"{folds} folds need as many {what}, and there are {available}. Use fewer folds.")


def cross_validate(
    problem: Problem, alphas: FloatArray, null: FloatArray, splits: Iterable[tuple[Term, Term]]
) -> Validation:
    """Fit the path on each training term, and score it on the held-out one."""
    family, losses, weights = problem.family, [], []
    for training, held_out in splits:
        path = solve_path(replace(problem, objective=Objective(family, training)), alphas, null, _EFFORT)
        test = Objective(family, held_out)
        weights.append(held_out.total_weight)
        losses.append([test.evaluate(fit.theta, 0).value / -weights[-1] if fit.converged else np.inf for fit in path])
    table, shares = np.array(losses), np.array(weights) / np.sum(weights)
    finite = np.isfinite(table).all(axis=0)
    table = np.where(finite, table, 0.0)
    mean = shares @ table
    error = np.sqrt(shares @ (table - mean) ** 2 / (len(table) - 1))
    return Validation(np.where(finite, mean, np.inf), np.where(finite, error, np.nan), len(table))
