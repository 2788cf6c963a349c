"""`fit_regularized` and `regularization_path`: the user's options, and the checks on what they return."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from statsmodels.tools.sm_exceptions import ConvergenceWarning

from statsmodels_agg._keywords import check_choice, strict_keywords, whole_number
from statsmodels_agg._progress import progress_bar
from statsmodels_agg._typing import FloatArray
from statsmodels_agg.errors import UnsupportedError, listing, warn
from statsmodels_agg.estimation.crossing import crossing
from statsmodels_agg.estimation.moments import column_names
from statsmodels_agg.estimation.newton import Estimate, newton
from statsmodels_agg.estimation.penalised import solver
from statsmodels_agg.estimation.penalised.problem import PenalisedProblem, Penalty
from statsmodels_agg.estimation.penalised.solver import Solution, StoppingRule
from statsmodels_agg.estimation.penalised.step import ElasticNet
from statsmodels_agg.estimation.penalised.validation import cross_validate
from statsmodels_agg.inference.covariance import CovarianceSpec
from statsmodels_agg.kinds.dataset import Assessment, Dataset
from statsmodels_agg.likelihood.objective import Objective
from statsmodels_agg.likelihood.term import Term
from statsmodels_agg.limits import check_memory
from statsmodels_agg.results.penalised import (
    CrossValidation,
    PenalisedRecord,
    PenalisedResults,
    RegularizationPath,
    Settings,
)

if TYPE_CHECKING:
    from statsmodels_agg.models.base import LogitModel

_PATH_POINTS, _POINTS_PER_DECADE = 50, 10
_TALL_RATIO, _WIDE_RATIO = 1e-4, 1e-2
#: In standard errors. A point of a path that is further from the fit to all the rows is refitted on its own.
_CLOSE_TO_ROWS = 0.05


@strict_keywords
def fit_regularized(
    self: "LogitModel",
    *,
    alpha: float | str,
    L1_wt: float = 1.0,
    penalty_weights: Any = None,
    standardize: bool = False,
    departures: bool = False,
    start_params: Any = None,
    maxiter: int = solver.MAX_ITERATIONS,
    alphas: Any = None,
    folds: int = 10,
    groups: Any = None,
    rule: str = "min",
    seed: Any = 0,
) -> PenalisedResults:
    """Minimise -loglik / nobs + alpha * sum(w * (L1_wt * abs(beta) + (1 - L1_wt) * beta**2 / 2)), as glmnet does.

    Cuts and intercepts are free, and scale effects are penalised like slopes. With sampling weights their sum takes
    the place of nobs, so that their scale does not matter. The multinomial has one coefficient vector per level.

    Parameters
    ----------
    alpha : float or "cv"
        The penalty's size, or "cv" to choose it by cross-validating the log-likelihood.
    L1_wt : float
        1 is the lasso, 0 is ridge, and a value between is the elastic net.
    penalty_weights : dict or array, optional
        w, by term or column, as in ``{"age": 0, "C(region)": 2, "scale[age]": 0}``, or one per column of the design
        and then of the scale. The default is 1; 0 leaves a term free.
    standardize : bool
        Penalise each coefficient times its column's standard deviation. Estimates stay in the original units.
    departures : bool
        In a non-parallel model, penalise only each slope's gap from a free common slope, which shrinks towards
        proportional odds.
    start_params : array, optional
        The `params` of a fit of this model, penalised or not.
    maxiter : int
    alphas : array, optional
        The candidates for "cv"; by default those of `regularization_path`.
    folds : int
        The number of folds. Frequency weights are split between folds as repeated rows would be.
    groups : column name, Series or array, optional
        Clusters, each of which stays within one fold.
    rule : {"min", "1se"}
        Choose the least held-out loss, or the largest alpha within one standard error of it.
    seed : int or Generator
        For the folds.

    Returns
    -------
    PenalisedResults
        With exact zeros, and without standard errors or p-values, which would not be valid.

    Examples
    --------
    >>> import statsmodels_agg.formula as smaf
    >>> from statsmodels.datasets import anes96
    >>> model = smaf.ologit("PID ~ TVnews + educ + selfLR", anes96.load_pandas().data)
    >>> model.fit_regularized(alpha=0.1).selected
    ['educ', 'selfLR']
    """
    task = _Task(self, Settings(L1_wt, standardize, departures), penalty_weights)
    stopping = StoppingRule(maxiter=whole_number("maxiter", maxiter, 1))
    if isinstance(alpha, str) and alpha == "cv":
        check_choice("rule", rule, ("min", "1se"))
        splits = task.splits(whole_number("folds", folds, 2), groups, np.random.default_rng(seed))
        return task.cross_validated(
            task.grid(None, None) if alphas is None else _checked(alphas), splits, rule, stopping
        )
    if not (isinstance(alpha, Real) and 0 <= float(alpha) < np.inf):
        raise ValueError(
            f"alpha must be 'cv' or one finite number, at least 0, not {alpha!r}. Use penalty_weights= to vary it by "
            "term, or regularization_path(alphas=) for several fits."
        )
    if alphas is not None or groups is not None:
        raise ValueError("alphas= and groups= go with alpha='cv'.")
    guess = None if start_params is None else _start_theta(self, start_params)
    return task.results(*task.fit(float(alpha), guess, stopping))


@strict_keywords
def regularization_path(
    self: "LogitModel",
    *,
    alphas: Any = None,
    n_alphas: int | None = None,
    alpha_min_ratio: float | None = None,
    L1_wt: float = 1.0,
    penalty_weights: Any = None,
    standardize: bool = False,
    departures: bool = False,
) -> RegularizationPath:
    """Make the fits of `fit_regularized` for many values of alpha, each started from the last.

    Parameters
    ----------
    alphas : array, optional
        Positive values, fitted from the largest down. By default they fall evenly in log alpha from the least value
        at which a lasso sets every penalised coefficient to zero.
    n_alphas : int, optional
        By default 50, or ten for each power of ten if that is more.
    alpha_min_ratio : float, optional
        The last alpha over the first. By default 1e-4 (1e-2 with more parameters than observations), and less where
        the columns' spreads differ, so that the path reaches every column.
    L1_wt, penalty_weights, standardize, departures
        As for `fit_regularized`.

    Returns
    -------
    RegularizationPath
        With `params` (a row per alpha) and `plot()`; ``path[i]`` is the results at one alpha.

    Examples
    --------
    >>> import statsmodels_agg.formula as smaf
    >>> from statsmodels.datasets import anes96
    >>> path = smaf.ologit("PID ~ TVnews + educ + selfLR", anes96.load_pandas().data).regularization_path()
    >>> path[0].selected, path[1].selected
    ([], ['selfLR'])
    """
    if alphas is not None and (n_alphas is not None or alpha_min_ratio is not None):
        raise ValueError("Give either alphas=, or n_alphas= and alpha_min_ratio=.")
    task = _Task(self, Settings(L1_wt, standardize, departures), penalty_weights)
    grid = task.grid(n_alphas, alpha_min_ratio) if alphas is None else _checked(alphas)
    path = RegularizationPath(task.path(grid, skip=alphas is None))
    if failed := [fit.alpha for fit in path if not fit.converged]:
        warn(f"The fits at alpha = {listing(failed, 4)} did not converge.", ConvergenceWarning)
    if remark := task.crossing(path[-1].theta):
        warn(f"At the smallest alpha: {remark}")
    return path


@dataclass(eq=False)
class _Task:
    """One model with one penalty."""

    model: "LogitModel"
    settings: Settings
    penalty_weights: Any

    @cached_property
    def dataset(self) -> Dataset:
        self.model.dataset.check_method("penalised")
        return self.model.dataset.for_penalty()

    @cached_property
    def spreads(self) -> FloatArray:
        return self.dataset.column_moments().spreads

    @cached_property
    def problem(self) -> PenalisedProblem:
        family, settings = self.model.family, self.settings
        if settings.departures and not (family.ordered and family.free.any() and family.equations[1:]):
            raise ValueError(
                "departures=True needs an ordered model with nonparallel= terms and at least three levels."
            )
        weights = _column_weights(self.model, self.penalty_weights)
        units = self.spreads if settings.standardize else 1.0
        net = ElasticNet(settings.L1_wt * weights * units, (1 - settings.L1_wt) * weights * units**2)
        total_weight = float(self.model.facts.level_totals.sum())
        return PenalisedProblem(self.dataset.objective(family), Penalty(net, bool(settings.departures)), total_weight)

    @cached_property
    def null(self) -> FloatArray:
        return solver.null_theta(self.problem, self.model.family.start(self.model.facts.level_totals))

    def grid(self, count: int | None, ratio: float | None) -> FloatArray:
        if self.problem.weights.free.all():
            raise ValueError("No coefficient is penalised, so there is no alpha to vary.")
        if ratio is not None and not 0 < ratio < 1:
            raise ValueError(f"alpha_min_ratio must lie between 0 and 1, not {ratio!r}.")
        reach = _WIDE_RATIO if self.model.family.size > self.model.facts.nobs else _TALL_RATIO
        first, last = solver.alpha_range(self.problem, self.null, self.spreads, reach)
        last = last if ratio is None else first * ratio
        count = max(_PATH_POINTS, int(_POINTS_PER_DECADE * np.log10(first / last))) if count is None else count
        check_memory(16 * whole_number("n_alphas", count, 1) * self.model.family.size, "The path", "Use fewer alphas.")
        return np.geomspace(first, last, count)

    def fit(self, alpha: float, guess: FloatArray | None, stopping: StoppingRule) -> tuple[Solution, Assessment]:
        """Fit at one alpha. Data that approximate the rows may refine themselves on the way, or refuse."""
        dataset, family = self.dataset, self.model.family
        if alpha == 0 or self.problem.weights.free.all():
            estimate = dataset.maximise(family, guess, partial(newton, maxiter=stopping.maxiter))
        elif dataset.exact_rows is not None:
            return solver.solve(self.problem, alpha, self.null, guess, stopping), Assessment()
        else:

            def optimiser(objective: Objective, start: FloatArray) -> Estimate:
                problem = replace(self.problem, objective=objective)
                warm = start if start[family.positions("slope")].any() else None
                return solver.solve(problem, alpha, self.null, warm, stopping).as_estimate(objective)

            estimate = dataset.maximise(family, guess, optimiser)
        solution = Solution(alpha, estimate.theta, estimate.value, estimate.iterations, estimate.converged)
        return solution, dataset.assess(estimate) if estimate.converged else Assessment()

    def path(self, grid: FloatArray, *, skip: bool) -> list[PenalisedResults]:
        """Fit each alpha; with `skip`, leave out those that the data refuse, unless they refuse all."""
        solutions = solver.solve_path(self.problem, grid, self.null, StoppingRule(solver.PATH_TOLERANCE))
        fits, refused = [], []
        for solution in progress_bar(solutions, label="Path", unit="fit", total=grid.size):
            try:
                fits.append(self.results(*self._assessed(solution), quiet=True))
            except UnsupportedError as error:
                refused.append(f"At alpha = {solution.alpha:.3g}: {error}")
                if not skip or len(refused) == grid.size:
                    raise UnsupportedError(refused[-1]) from error
        if refused:
            warn(f"The path leaves out {len(refused)} of its {grid.size} alphas. {refused[-1]}")
        return fits

    def _assessed(self, solution: Solution) -> tuple[Solution, Assessment]:
        dataset = self.dataset
        if dataset.exact_rows is not None or not solution.converged:
            return solution, Assessment()
        with suppress(UnsupportedError):
            assessment = dataset.assess(solution.as_estimate(self.problem.objective))
            if assessment.figures.get("distance", 0.0) <= _CLOSE_TO_ROWS:
                return solution, assessment
        return self.fit(solution.alpha, solution.theta, StoppingRule())

    def splits(self, folds: int, groups: Any, rng: np.random.Generator) -> Iterator[tuple[Term, Term]]:
        """Return the training and held-out term of each fold, or refuse data whose observations cannot be parted."""
        try:
            splits = self.dataset.folds(rng, folds, CovarianceSpec("cluster", groups))
        except UnsupportedError as error:
            raise UnsupportedError(
                f"alpha='cv' must hold out observations, which is not possible here. {error} Or choose alpha on a "
                "sample of the rows, and give it as a number."
            ) from error
        return progress_bar(splits, label="Cross-validation", unit="fold", total=folds)

    def cross_validated(
        self, grid: FloatArray, splits: Iterator[tuple[Term, Term]], rule: str, stopping: StoppingRule
    ) -> PenalisedResults:
        validation = cross_validate(self.problem, grid, self.null, splits)
        chosen = validation.choose(rule)
        table = pd.DataFrame({"loss": validation.loss, "se": validation.error}, pd.Index(grid, name="alpha"))
        cv = CrossValidation(table, float(grid[chosen]), rule, validation.folds)
        return self.results(*self.fit(cv.alpha, None, stopping), cv)

    def crossing(self, theta: FloatArray) -> str:
        family = self.model.family
        return crossing(family, theta, self.dataset.representative)

    def results(
        self, solution: Solution, assessment: Assessment, cv: CrossValidation | None = None, *, quiet: bool = False
    ) -> PenalisedResults:
        remark = self.crossing(solution.theta)
        failure = f"The fit did not converge in {solution.iterations} iterations; these are not the estimates."
        if remark and not quiet:
            warn(remark)
        if not solution.converged and not quiet:
            warn(failure, ConvergenceWarning)
        notes = (*self.model.schema.notices, *assessment.notes, remark, "" if solution.converged else failure)
        assessment = Assessment(tuple(filter(None, notes)), assessment.figures)
        record = PenalisedRecord.of(self.model.family, self.problem, self.settings, solution, assessment, cv)
        return PenalisedResults(self.model, record)


def _checked(alphas: Any) -> FloatArray:
    values = np.asarray(alphas, dtype=float)
    if values.ndim != 1 or not values.size or not (np.isfinite(values) & (values > 0)).all():
        raise ValueError("alphas must be a list of finite numbers above 0.")
    return np.sort(values)[::-1]


def _column_weights(model: "LogitModel", given: Any) -> FloatArray:
    names = column_names(model.family)
    weights = np.ones(len(names))
    if isinstance(given, Mapping | pd.Series):
        for name, weight in given.items():
            weights[model.schema.select_columns(name, "penalty_weights")] = weight
    elif given is not None:
        weights = np.asarray(given, dtype=float)
        if weights.shape != (len(names),):
            raise ValueError(f"penalty_weights must be a dict, or {len(names)} numbers for {listing(names)}.")
    for j in np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))[:1]:
        raise ValueError(f"penalty_weights must be finite and at least 0; {names[j]!r} has {weights[j]}.")
    return weights


def _start_theta(model: "LogitModel", params: Any) -> FloatArray:
    family = model.family
    if family.has_base_level and np.shape(params) == (len(family.levels) * len(family.columns),):
        by_level = np.reshape(np.asarray(params, dtype=float), (len(family.levels), -1))
        params = (by_level[1:] - by_level[0]).ravel()
    return family.to_theta(model._vector(params, "start_params"))
