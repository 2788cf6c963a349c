"""`fit_bayes`: the user's priors and options, and the calibration of objectives that are no likelihood."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from statsmodels.tools.sm_exceptions import ConvergenceWarning

from statsmodels_agg._extras import require
from statsmodels_agg._keywords import strict_keywords, whole_number
from statsmodels_agg._typing import IntArray
from statsmodels_agg.errors import EstimationError, UnsupportedError, listing, warn
from statsmodels_agg.estimation.bayes.calibration import Calibrated
from statsmodels_agg.estimation.bayes.posterior import Posterior, approximate_mode
from statsmodels_agg.estimation.bayes.prior import Prior, UserPrior
from statsmodels_agg.estimation.crossing import crossing
from statsmodels_agg.estimation.moments import parameter_columns
from statsmodels_agg.estimation.newton import Estimate
from statsmodels_agg.inference.covariance import CovarianceSpec
from statsmodels_agg.kinds.dataset import Assessment, Dataset
from statsmodels_agg.limits import check_memory
from statsmodels_agg.results.bayes import BayesResults, PosteriorRecord

if TYPE_CHECKING:
    from statsmodels_agg.models.base import LogitModel

_GROUPS = {"slopes": "slope", "scale": "scale", "cuts": "cut", "intercepts": "intercept"}


@strict_keywords
def fit_bayes(
    self: "LogitModel",
    *,
    priors: Mapping[str, Any] | None = None,
    draws: int = 1000,
    tune: int = 500,
    chains: int = 4,
    target_accept: float = 0.9,
    seed: Any = None,
    cov_type: str | None = None,
    cov_kwds: dict[str, Any] | None = None,
    progress: bool | None = None,
) -> BayesResults:
    """Sample the posterior with PyMC's NUTS, on this package's likelihood and gradient. Needs the extra ``bayes``.

    By default a slope is Normal(0, 2.5 / sd) and a scale effect Normal(0, 1 / sd), where sd is its column's standard
    deviation. Cuts and intercepts, taken at the covariates' means, are Student t(3, 0, 10), and the cuts are ordered.

    Parameters
    ----------
    priors : dict, optional
        PyMC distributions of one number, such as ``pm.Normal.dist(0, 1)``, for the parameters as they are reported.
        A key is a group ("slopes", "scale", "cuts", "intercepts"), a term, or a parameter; the narrowest wins.
    draws, tune, chains : int
        The draws kept and discarded in each chain, and the number of chains.
    target_accept : float
        Raise it towards 1 if there are divergences.
    seed : int or Generator, optional
    cov_type, cov_kwds
        As for `fit`, with the same defaults. Unless the type is "nonrobust", the objective is first stretched so that
        its curvature matches that covariance. This calibrates the posterior under sampling weights, clusters,
        one-vs-rest and composites.
    progress : bool, optional
        By default a bar appears once sampling has proved slow.

    Returns
    -------
    BayesResults

    Examples
    --------
    >>> import statsmodels_agg.formula as smaf
    >>> from statsmodels.datasets import anes96
    >>> res = smaf.ologit("PID ~ age + educ + selfLR", anes96.load_pandas().data).fit_bayes(chains=2, seed=0)
    >>> print(round(res.params["selfLR"], 1))
    1.0
    """
    self.dataset.check_method("bayes")
    require("pymc", "bayes")
    from statsmodels_agg.estimation.bayes import sampler

    if not 0 < target_accept < 1:
        raise ValueError(f"target_accept must lie between 0 and 1, not {target_accept!r}.")
    sizes = whole_number("draws", draws, 4), whole_number("tune", tune, 0), whole_number("chains", chains, 1)
    check_memory(32 * (draws + tune) * chains * (self.family.size + 20), "The draws", "Use fewer draws or chains.")
    dataset, rng = self.dataset, np.random.default_rng(seed)
    if self.facts.inference == "none":
        raise UnsupportedError(f"No posterior is valid here: {self.facts.why}.")
    spec = CovarianceSpec.parse(dataset.default_cov_type(self.family) if cov_type is None else cov_type, cov_kwds)
    entries = _assign_priors(self, {} if priors is None else priors)
    prior = _prior(self, sampler.user_prior(entries, rng) if entries else None)
    mode, assessment = _mode(dataset, prior) if spec.kind == "nonrobust" else _calibrated_mode(dataset, prior, spec)
    posterior = Posterior(mode, prior)
    idata = sampler.sample(posterior, sampler.Run(*sizes, target_accept), rng, progress)
    if idata.posterior["params"].shape[:2] != (chains, draws):
        # PyMC swallows an interrupt, and returns the draws so far.
        raise KeyboardInterrupt
    notes = [*self.schema.notices, *assessment.notes, prior.describe([name for name, _, _ in entries])]
    for remark in filter(None, _remarks(posterior, dataset)):
        warn(remark)
        notes.append(remark)
    results = BayesResults(self, PosteriorRecord.of(idata, Assessment(tuple(filter(None, notes)), assessment.figures)))
    results.idata = idata
    if not results.converged:
        warn(results.notes[-1], ConvergenceWarning)
    return results


def _assign_priors(model: "LogitModel", priors: Mapping[str, Any]) -> list[tuple[str, Any, IntArray]]:
    """Return each key that decides some parameter's prior, with its distribution and those positions."""
    if not isinstance(priors, Mapping):
        raise TypeError('priors must be a dict, such as {"slopes": pm.Normal.dist(0, 1)}.')
    covered = {name: _positions(model, name) for name in priors}
    taken = np.zeros(model.family.size, dtype=bool)
    entries = []
    for name in sorted(covered, key=lambda name: (covered[name].size, name in _GROUPS)):
        if (positions := covered[name][~taken[covered[name]]]).size:
            entries.append((name, priors[name], positions))
            taken[positions] = True
    return entries


def _positions(model: "LogitModel", name: str) -> IntArray:
    family = model.family
    if name in family.names:
        return np.array([family.names.index(name)])
    if name not in _GROUPS or name in family.columns:
        return np.flatnonzero(np.isin(parameter_columns(family), model.schema.select_columns(name, "priors")))
    if not (positions := family.positions(_GROUPS[name])).size:
        raise ValueError(f"priors names {name!r}, and this model has none.")
    return positions


def _prior(model: "LogitModel", user: UserPrior | None) -> Prior:
    """Return the prior, whose family is the model's centred at the covariates' means."""
    family, rows = model.family, model.dataset.representative
    means, spreads = model.dataset.column_moments()
    if family.positions("cut", "intercept").size:
        centre = means[: len(family.columns)].copy()
        centre[parameter_columns(family)[family.positions("intercept")]] = 0.0
        family = replace(family, centre=centre)
    else:
        # With no constant to absorb a column's mean, the mean counts towards its size.
        spreads = np.where(spreads == np.abs(means), spreads, np.hypot(means, spreads))
    mean_offset = 0.0 if rows.offset is None else float(np.average(rows.offset, weights=rows.unit_weights))
    return Prior.weak(family, spreads, mean_offset, user)


def _mode(dataset: Dataset, prior: Prior) -> tuple[Estimate, Assessment]:
    if dataset.facts.inference == "sandwich" or not prior.family.is_likelihood:
        why = dataset.facts.why or "a sum of one-vs-rest logits is no likelihood"
        raise UnsupportedError(f"cov_type='nonrobust' gives no valid posterior here: {why}.")
    mode = dataset.maximise(prior.family, None, partial(approximate_mode, prior=prior))
    return mode, dataset.assess(mode)


def _calibrated_mode(dataset: Dataset, prior: Prior, spec: CovarianceSpec) -> tuple[Estimate, Assessment]:
    try:
        estimate = dataset.maximise(prior.family)
    except EstimationError as error:
        raise UnsupportedError(
            f"This posterior must be calibrated to the {spec.kind} covariance of the ordinary fit, which does not "
            f"exist. {error}"
        ) from error
    assessment, covariance = dataset.assess(estimate), dataset.covariance(estimate, spec)
    mode = approximate_mode(Calibrated.of(estimate, covariance.matrix), estimate.theta, prior)
    note = (
        f"The objective was calibrated so that its curvature matches the covariance of type {covariance.description}."
    )
    return mode, Assessment((*assessment.notes, note), assessment.figures)


def _remarks(posterior: Posterior, dataset: Dataset) -> tuple[str, str]:
    family, theta = posterior.prior.family, posterior.mode.theta
    shaped = [family.names[j] for j in np.flatnonzero(posterior.shaped_by_defaults)]
    influence = (
        f"The data say little about {listing(shaped)}, as under separation or collinearity, so the default priors "
        "shape these estimates."
    )
    crossed = crossing(family, theta, dataset.representative)
    return influence if shaped else "", crossed
