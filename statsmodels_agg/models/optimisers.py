"""The `method` of `fit`: our Newton, or one of statsmodels' optimisers."""

import warnings
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from statsmodels.base.model import LikelihoodModel
from statsmodels.tools.sm_exceptions import ConvergenceWarning

from statsmodels_agg._keywords import check_choice
from statsmodels_agg._typing import FloatArray
from statsmodels_agg.estimation.linalg import FLAT, Spectrum
from statsmodels_agg.estimation.newton import MAX_ITERATIONS, Estimate, Optimiser, newton
from statsmodels_agg.likelihood.objective import Objective

_METHODS = ("newton", "bfgs", "lbfgs", "nm", "powell", "cg", "ncg", "basinhopping", "minimize")
#: The keywords that statsmodels' optimisers read.
OPTIMISER_OPTIONS = frozenset(
    {"tol", "gtol", "xtol", "ftol", "pgtol", "avextol", "norm", "epsilon", "factr", "m", "maxfun", "start_direc"}
    | {"niter", "niter_success", "T", "stepsize", "interval", "minimizer", "seed", "min_method"}
)
_OTHER_ITERATIONS = 5000


def choose_optimiser(method: str, maxiter: int | None, disp: bool, options: dict[str, Any]) -> Optimiser:
    check_choice("method", method, _METHODS)
    if method != "newton":
        return partial(_delegate, method=method, maxiter=maxiter, disp=disp, **options)
    if extra := options.keys() - {"tol"}:
        raise TypeError(f"fit() got {min(extra)!r}, which method='newton' does not take.")
    # Newton's own rule is tighter than any useful `tol`, which is therefore met without being read.
    return partial(newton, maxiter=MAX_ITERATIONS if maxiter is None else maxiter)


class _Whitened(LikelihoodModel):
    """The objective per unit of weight, in coordinates where its curvature at the start is the identity."""

    def __init__(self, objective: Objective, start: FloatArray) -> None:
        super().__init__(np.zeros(1))
        self.objective, self.origin, self.weight = objective, start, objective.total_weight
        spectrum = Spectrum.of(objective.evaluate(objective.neutral).hessian / self.weight)
        self.basis = spectrum.vectors / np.sqrt(np.where(np.abs(spectrum.values) > FLAT, np.abs(spectrum.values), 1.0))

    def theta(self, params: FloatArray) -> FloatArray:
        return self.origin + self.basis @ params

    def loglike(self, params: FloatArray) -> float:
        # Line searches need a finite value outside the parameter space.
        return max(self.objective.evaluate(self.theta(params), 0).value / self.weight, -1e10)

    def score(self, params: FloatArray) -> FloatArray:
        return np.nan_to_num(self.objective.evaluate(self.theta(params), 1).score / self.weight) @ self.basis

    def hessian(self, params: FloatArray) -> FloatArray:
        return self.basis.T @ self.objective.evaluate(self.theta(params)).hessian @ self.basis / self.weight


def _delegate(objective: Objective, start: FloatArray, *, maxiter: int | None, **options: Any) -> Estimate:
    """Run the other optimiser. Unless the user's `maxiter` stopped it, Newton then confirms and refines its answer."""
    problem = _Whitened(objective, start)
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore", ConvergenceWarning)
        limit = _OTHER_ITERATIONS if maxiter is None else maxiter
        if maxiter is None and options["method"] == "basinhopping":
            limit = 10
        fit = problem.fit(np.zeros(start.size), maxiter=limit, skip_hessian=True, **options)
    stopped = maxiter is not None and fit.mle_retvals.get("warnflag", 0) != 0 and not fit.mle_retvals["converged"]
    estimate = newton(objective, problem.theta(fit.params), maxiter=0 if stopped else MAX_ITERATIONS)
    return replace(estimate, iterations=estimate.iterations + fit.mle_retvals.get("iterations", 0))
