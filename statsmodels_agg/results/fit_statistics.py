"""How well a fit describes its own rows: residuals, the classification table and pseudo R-squared measures.

The public functions are methods of the results. The measures are defined as in Long & Freese's `fitstat`.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from statsmodels_agg._keywords import check_choice, strict_keywords
from statsmodels_agg._typing import FloatArray, IntArray
from statsmodels_agg.errors import UnsupportedError, warn
from statsmodels_agg.families.links import NOISE_VARIANCES
from statsmodels_agg.inference.goodness_of_fit import probability_residuals
from statsmodels_agg.results.prediction import Batch, mean_prediction

if TYPE_CHECKING:
    from statsmodels_agg.results.base import LogitResults
    from statsmodels_agg.results.record import FitResults

#: Probabilities that differ by less are tied, so that rounding decides no prediction.
_TIE = 1e-10


class FittedRows(NamedTuple):
    """Some of the rows in use, with a column of probabilities for each observed level."""

    labels: pd.Index
    probabilities: FloatArray
    y: IntArray
    weights: FloatArray


def check_probabilities(results: "FitResults") -> None:
    if "prob" not in results.family.predictions:
        raise UnsupportedError("This needs the probabilities of an outcome's levels, which this model does not give.")


def _fitted(results: "FitResults") -> Iterator[FittedRows]:
    check_probabilities(results)
    crossed = 0
    for index, nodes, offset, y, weights in results.fitted_dataset.observations(results.schema):
        probabilities, count = mean_prediction(results.family, results.theta, Batch(index, nodes, offset))
        crossed += count
        yield FittedRows(index, probabilities, y, weights)
    if crossed:
        warn(f"The non-parallel curves cross at {crossed:,} rows, which have no probabilities and are left out.")


def rows_used(self: "FitResults") -> pd.Series:
    """True for each row of the data that the fit used, with the data's own index; for files, with positions."""
    return self.model.dataset.rows_used().rename("used")


def resid_prob(self: "FitResults") -> pd.Series:
    """The probability-scale residuals, P(y < observed) - P(y > observed), of the rows in use."""
    check_probabilities(self)
    if not self.family.ordered and len(self.family.levels) > 2:
        raise UnsupportedError("Probability-scale residuals need an ordered model. See pred_table() and predict().")
    pieces = [
        pd.Series(probability_residuals(rows.probabilities)[np.arange(rows.y.size), rows.y], rows.labels)
        for rows in _fitted(self)
    ]
    return pd.concat(pieces).rename("resid_prob")


@strict_keywords
def pred_table(self: "FitResults", threshold: float | None = None) -> pd.DataFrame:
    """Return the weighted count of each observed level (rows) by its likeliest level (columns).

    With two levels, the second is predicted where its probability exceeds `threshold`, which is 0.5 by default.
    """
    check_probabilities(self)
    levels = list(self.schema.outcome.observed)
    size = len(levels)
    if threshold is not None and size > 2:
        raise ValueError("threshold goes with two levels; with more, the likeliest level is predicted.")
    if threshold is not None and not (isinstance(threshold, Real) and 0 <= threshold <= 1):
        raise ValueError(f"threshold must be a probability, not {threshold!r}.")
    counts = np.zeros(size * size)
    for _, probabilities, y, weights in _fitted(self):
        if threshold is None:
            predicted = (probabilities >= probabilities.max(axis=1, keepdims=True) - _TIE).argmax(axis=1)
        else:
            predicted = probabilities[:, 1] > threshold * (1 + _TIE)
        counts += np.bincount(y * size + predicted, weights * np.isfinite(probabilities[:, 0]), counts.size)
    table = counts.reshape(size, size)
    axes = (pd.Index(levels, name=name, tupleize_cols=False) for name in ("observed", "predicted"))
    return pd.DataFrame(table if (table % 1).any() else table.astype(np.int64), *axes)


def _mcfadden(results: "LogitResults") -> float:
    if np.isnan(results.prsquared):
        raise UnsupportedError(
            "This measure compares the outcome's probability with a null model's, and exact values have only a "
            "density, or that model has no estimate. Try 'mckelvey_zavoina'."
        )
    return results.prsquared


def _mcfadden_adjusted(results: "LogitResults") -> float:
    plain = _mcfadden(results)
    if not results.is_likelihood:
        raise UnsupportedError(f"The penalty for parameters needs a true likelihood: {results.why_no_likelihood}.")
    return plain + results.family.size / results.llnull


def _cox_snell(results: "LogitResults") -> float:
    """With sampling weights this estimates the population's figure (Lumley 2017)."""
    facts, gain = results.facts, -_mcfadden(results) * results.llnull
    if facts.n_suppressed:
        raise UnsupportedError("This measure needs the number of observations, and some counts are suppressed.")
    weighted = facts.weighting == "sampling" and facts.likelihood == "exact" and results.family.is_likelihood
    if not (results.is_likelihood or weighted):
        raise UnsupportedError(f"This measure needs a true likelihood: {results.why_no_likelihood}.")
    return -np.expm1(-2 * gain / facts.level_totals.sum())


def _nagelkerke(results: "LogitResults") -> float:
    return _cox_snell(results) / -np.expm1(2 * results.llnull / results.facts.level_totals.sum())


def _mckelvey_zavoina(results: "LogitResults") -> float:
    family, theta = results.family, results.theta
    blocks = results.model.dataset.row_blocks()
    if not (family.single_index and (family.cumulative or family.known_cuts or len(family.levels) == 2)):
        raise UnsupportedError(
            "This measure needs one latent variable: a binary model, or ologit with parallel slopes."
        )
    if family.link not in NOISE_VARIANCES:
        raise UnsupportedError("The cauchit's noise has no variance, so no share of the latent variance is explained.")
    sums, origin = np.zeros(4), None
    for rows, _ in blocks:
        index = family.indices(theta, rows.x, rows.offset)[:, 0]
        origin = index[0] if origin is None else origin
        noise = np.ones(len(rows)) if rows.z is None else np.exp(2 * (rows.z @ theta[family.positions("scale")]))
        sums += np.array([np.ones(len(rows)), index - origin, (index - origin) ** 2, noise]) @ rows.unit_weights
    _, mean, square, scale = sums / sums[0]
    explained = (square - mean**2) * (results.nobs / (results.nobs - 1) if results.nobs > 1 else 1.0)
    return explained / (explained + scale * theta[family.positions("sigma")].prod() ** 2 * NOISE_VARIANCES[family.link])


def _count(results: "LogitResults") -> float:
    table = pred_table(results).to_numpy()
    return table.trace() / table.sum()


def _count_adjusted(results: "LogitResults") -> float:
    table = pred_table(results).to_numpy()
    modal = table.sum(axis=1).max()
    return (table.trace() - modal) / (table.sum() - modal)


def _binary_moments(results: "LogitResults") -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return, for each level, its total weight and its rows' mean error and mean squared error."""
    check_probabilities(results)
    if len(results.family.levels) != 2:
        raise UnsupportedError("Tjur's and Efron's measures are for outcomes with two levels.")
    sums = np.zeros((3, 2))
    for _, probabilities, y, weights in _fitted(results):
        errors = probabilities[np.arange(y.size), 1 - y]
        sums += [np.bincount(y, weights * errors**power, 2) for power in range(3)]
    return sums[0], sums[1] / sums[0], sums[2] / sums[0]


def _tjur(results: "LogitResults") -> float:
    return 1 - _binary_moments(results)[1].sum()


def _efron(results: "LogitResults") -> float:
    totals, _, squares = _binary_moments(results)
    return 1 - totals @ squares * totals.sum() / totals.prod()


class Measure(NamedTuple):
    label: str
    of: Callable[["LogitResults"], Any]


MEASURES = {
    "mcfadden": Measure("McFadden's R-squared", _mcfadden),
    "mcfadden_adj": Measure("McFadden's adjusted R-squared", _mcfadden_adjusted),
    "cox_snell": Measure("Cox-Snell R-squared", _cox_snell),
    "nagelkerke": Measure("Nagelkerke's R-squared", _nagelkerke),
    "mckelvey_zavoina": Measure("McKelvey-Zavoina R-squared", _mckelvey_zavoina),
    "count": Measure("Count R-squared", _count),
    "count_adj": Measure("Adjusted count R-squared", _count_adjusted),
    "tjur": Measure("Tjur's R-squared", _tjur),
    "efron": Measure("Efron's R-squared", _efron),
}
_SPELLINGS = {"mcf": "mcfadden", "cs": "cox_snell", "cox": "cox_snell", "cragg_uhler": "nagelkerke"}


@strict_keywords
def pseudo_rsquared(self: "LogitResults", kind: str = "cs") -> float:
    """Return one pseudo R-squared, or say why this fit has none of that kind.

    `kind` is "mcfadden", "mcfadden_adj", "cox_snell", "nagelkerke", "mckelvey_zavoina", "count", "count_adj", "tjur"
    or "efron". As in statsmodels, "mcf" and "cs" are short forms, and the default is Cox and Snell's.
    """
    name = str(kind).lower().replace("-", "_")
    check_choice("kind", name := _SPELLINGS.get(name, name), MEASURES)
    return float(MEASURES[name].of(self))


def fit_statistics(self: "LogitResults") -> pd.Series:
    """Return the likelihood's figures and every pseudo R-squared that this fit has, as Stata's `fitstat` does."""
    names = ("nobs", "llf", "llnull", "llr", "df_model", "llr_pvalue", "aic", "bic", *MEASURES)
    return pd.Series({name: self.statistic(name) for name in names}, dtype=float).dropna()


def statistic(results: "LogitResults", name: str) -> float:
    """Return one of `MEASURES`, or "gof_pvalue"; NaN if the fit has none."""
    with suppress(UnsupportedError):
        return results.pseudo_rsquared(name) if name in MEASURES else results.test_goodness_of_fit().pvalue
    return np.nan
