"""Whether some fits estimate the same parameters, as pooling needs."""

from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from statsmodels_agg.design import Factor
from statsmodels_agg.errors import EstimationError, UnsupportedError, listing
from statsmodels_agg.kinds.scan.learnt import factor_state, same
from statsmodels_agg.results.base import LogitResults
from statsmodels_agg.results.record import FitResults, unwrapped

_FIXED = (
    "Give it fixed numbers, as in I(x - 40) or bs(x, knots=[30, 50], lower_bound=18, upper_bound=90), and fit again."
)


def matching_fits(fits: Iterable[Any] | Mapping[Any, Any], *, varying_rows: bool) -> list[LogitResults]:
    """Return the fits without their wrappers, or say why they cannot be pooled."""
    if not isinstance(fits, Iterable) or isinstance(fits, pd.DataFrame | str):
        raise TypeError(f"pool needs a list of fits, one for each imputation, not {type(fits).__name__}.")
    listed = [unwrapped(fit) for fit in (fits.values() if isinstance(fits, Mapping) else fits)]
    if len(listed) < 2:
        raise ValueError(f"pool needs the fits to at least two imputations, not {len(listed)}.")
    for number, fit in enumerate(listed, 1):
        _check_estimator(fit, number)
    for number, fit in enumerate(listed[1:], 2):
        _check_model(listed[0], fit, number)
        for code, factor in fit.schema.factors.items():
            _check_factor(listed[0], fit, code, factor, number)
        if not varying_rows:
            _check_rows(listed[0], fit, number)
    return listed


def _check_estimator(fit: Any, number: int) -> None:
    if not isinstance(fit, FitResults):
        raise TypeError(f"pool needs the results of fit() from statsmodels_agg; fit {number} is {type(fit).__name__}.")
    if not isinstance(fit, LogitResults):
        raise UnsupportedError(
            f"Rubin's rules need a maximum-likelihood fit to each imputation, and fit {number} is another kind "
            f"({fit.estimator}). A penalised fit has no standard errors, and Bayesian fits are combined by mixing "
            "their draws."
        )
    if not fit.converged:
        raise EstimationError(f"Fit {number} did not converge, so it cannot be pooled.")
    if fit.facts.inference == "none":
        raise UnsupportedError(f"Fit {number} cannot be pooled: {fit.facts.why}.")


def _settings(fit: LogitResults) -> dict[str, Any]:
    return {
        "model": fit.model.title,
        "link": fit.family.link,
        "outcome": fit.schema.outcome.name,
        "cuts": fit.family.spacing,
        "offset": fit.schema.offset,
        "groups": sorted(fit.facts.groups),
        "estimator": fit.estimator,
        "weights": fit.facts.weighting,
        "cov_type": fit.cov_type,
    }


def _check_model(first: LogitResults, fit: LogitResults, number: int) -> None:
    for (name, ours), theirs in zip(_settings(first).items(), _settings(fit).values(), strict=True):
        if ours != theirs:
            raise ValueError(f"The fits differ in their {name}: fit 1 has {ours!r}, and fit {number} has {theirs!r}.")
    if first.family.levels != fit.family.levels and not fit.family.known_cuts:
        raise ValueError(
            f"The outcome's levels with rows are {listing(first.family.levels, 20)} in fit 1, but "
            f"{listing(fit.family.levels, 20)} in fit {number}. Give one order, and merge a level that some "
            "imputations lack."
        )
    if first.family.names != fit.family.names:
        odd = sorted(set(first.family.names) ^ set(fit.family.names))
        cause = f"only one of them has {listing(odd)}" if odd else "they are in another order"
        raise ValueError(
            f"Fits 1 and {number} have different parameters: {cause}. Use one formula, and merge a factor's level "
            "that some imputations lack."
        )


def _check_factor(first: LogitResults, fit: LogitResults, code: str, factor: Factor, number: int) -> None:
    ours, theirs = factor_state(first.schema.factors[code]), factor_state(factor)
    if [*map(str, ours["levels"])] != [*map(str, theirs["levels"])] or not same(ours["contrasts"], theirs["contrasts"]):
        raise ValueError(
            f"{code!r} is coded differently in fits 1 and {number}, with the levels {listing(ours['levels'])} and "
            f"{listing(theirs['levels'])}. Give it the same levels and reference in each imputation."
        )
    if not same(ours["learnt"], theirs["learnt"]) or (
        factor.expression.reads_other_rows and not _same_values(first, fit, ours["variables"])
    ):
        raise UnsupportedError(
            f"{code!r} takes its centre, scale, knots or other constants from the data, and they differ between fits 1 "
            f"and {number}. Its coefficients then mean different things, and cannot be averaged. {_FIXED}"
        )


def _same_values(first: LogitResults, fit: LogitResults, variables: list[str]) -> bool:
    try:
        ours, theirs = (own.model.data.frame[variables].reset_index(drop=True) for own in (first, fit))
    except (AttributeError, KeyError, UnsupportedError):
        return False
    return bool(ours.equals(theirs))


def _check_rows(first: LogitResults, fit: LogitResults, number: int) -> None:
    # Fixed effects leave out the groups whose outcome never changes, and which those are depends on the imputation.
    formula = fit.schema.formula
    by_outcome = bool(formula and formula.absorbed) or (fit.family.ordered and not fit.family.positions("cut").size)
    if first.facts.n_dropped != fit.facts.n_dropped:
        raise ValueError(
            f"Fit 1 drops {first.facts.n_dropped:,} rows for missing values, and fit {number} drops "
            f"{fit.facts.n_dropped:,}. Leave out the original data, often numbered 0, and pool the imputations alone."
        )
    if first.nobs != fit.nobs and not by_outcome:
        raise ValueError(
            f"Fit 1 has {first.nobs:,} observations, and fit {number} has {fit.nobs:,}. If that is because a subset "
            "rests on an imputed variable, pass varying_rows=True."
        )
