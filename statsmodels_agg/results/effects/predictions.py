"""Predictions with intervals, which are formed on the log-odds scale and mapped back."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special

from statsmodels_agg._keywords import strict_keywords
from statsmodels_agg._threads import ordered_map, slices
from statsmodels_agg._typing import FloatArray
from statsmodels_agg.design.schema import Arrays, Node
from statsmodels_agg.errors import warn
from statsmodels_agg.families import Family
from statsmodels_agg.families.surface import Gradient
from statsmodels_agg.results import prediction
from statsmodels_agg.results.effects.delta import delta_covariance, standard_errors
from statsmodels_agg.results.effects.population import Population, given_weights
from statsmodels_agg.results.effects.scenarios import Scenario
from statsmodels_agg.results.effects.sums import Totals, row_weights, sum_over
from statsmodels_agg.results.prediction import Batch

if TYPE_CHECKING:
    from statsmodels_agg.results.base import LogitResults

_PIECE_ROWS = 4096


class Prediction:
    """Predictions with delta-method errors.

    Attributes
    ----------
    predicted, se : DataFrame
        A row per observation and a column per level (per equation, for ``which="linear"``).
    """

    def __init__(self, results: "LogitResults", predicted: pd.DataFrame, se: pd.DataFrame, which: str) -> None:
        self.results, self.predicted, self.se, self.which = results, predicted, se, which

    @property
    def predicted_mean(self) -> pd.DataFrame:
        return self.predicted

    @property
    def se_mean(self) -> pd.DataFrame:
        return self.se

    def bounds(self, alpha: float = 0.05) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Return the lower and upper limits, each laid out as `predicted`.

        For a probability they are expit(logit(p) -+ c * se / (p * (1 - p))), so they lie inside [0, 1].
        """
        p, half = self.predicted.to_numpy(), self.results.critical_value(alpha) * self.se.to_numpy()
        limits = [p - half, p + half]
        if self.which != "linear":
            rest = _complement(p) if self.which == "prob" else 1 - p
            inside = (p > 0) & (rest > 0)
            with np.errstate(all="ignore"):
                centre, half_logit = np.log(p) - np.log(rest), half / p / rest
                mapped = [special.expit(centre - half_logit), special.expit(centre + half_logit)]
            limits = [np.where(inside, a, np.clip(b, 0, 1)) for a, b in zip(mapped, limits, strict=True)]
        low, high = np.minimum(limits[0], p), np.maximum(limits[1], p)
        label = partial(pd.DataFrame, index=self.predicted.index, columns=self.predicted.columns)
        return label(low), label(high)

    def conf_int(self, alpha: float = 0.05) -> FloatArray:
        """Return `bounds` as one array, indexed by (observation, level, lower or upper)."""
        return np.stack(self.bounds(alpha), axis=-1)

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return a row for each (observation, level), with statsmodels' column names."""
        figures = (self.predicted, self.se, *self.bounds(alpha))
        rows, levels = self.predicted.index.to_flat_index(), self.predicted.columns
        index = pd.MultiIndex.from_product([rows, levels], names=[rows.name, "level"])
        values = np.column_stack([figure.to_numpy().ravel() for figure in figures])
        return pd.DataFrame(values, index, ["predicted", "se", "ci_lower", "ci_upper"])

    def __repr__(self) -> str:
        return repr(self.summary_frame())


def _complement(p: FloatArray) -> FloatArray:
    """Return 1 - p as the sum of the other levels, which keeps its digits when p is near one."""
    small = np.where(p > 0.5, 0.0, p)
    return np.where(p > 0.5, small.sum(axis=1, keepdims=True), 1 - p)


@strict_keywords
def get_prediction(
    self: "LogitResults",
    exog: Any = None,
    *,
    which: str = "prob",
    offset: Any = None,
    average: bool = False,
    agg_weights: Any = None,
) -> Prediction:
    """Return `predict` with delta-method errors, and intervals that stay inside [0, 1].

    Parameters
    ----------
    exog, which, offset
        As for `predict`.
    average : bool
        Return one row, the mean prediction. Without `exog` it is over the fitted data, with their weights.
    agg_weights : column name, number, Series or array, optional
        The weights of the rows of `exog` in that mean; by default, the columns that weighted the fit.

    Returns
    -------
    Prediction
        With `predicted`, `se`, `bounds`, `conf_int` and `summary_frame`.

    Examples
    --------
    >>> import statsmodels_agg.formula as smaf
    >>> from statsmodels.datasets import anes96
    >>> res = smaf.ologit("PID ~ age + selfLR", anes96.load_pandas().data).fit()
    >>> res.get_prediction({"age": 40, "selfLR": 7}).summary_frame().shape
    (7, 4)
    """
    which = "prob" if which == "mean" else which
    prediction.check_which(self.family, which)
    covariance = delta_covariance(self, across_equations=which == "prob")
    if agg_weights is not None and (exog is None or not average):
        raise ValueError("agg_weights= goes with new data and average=True; the fitted rows keep their own weights.")
    if average:
        weighted = _weighted_batches(self, exog, offset, agg_weights)
        mean, jacobian = _average(self.family, self.theta, weighted, which)
        return _labelled(self, mean[None], jacobian[None], covariance, pd.Index(["average"]), which)
    predicted = self.predict(exog, offset=offset, which=which)
    batches = prediction.batches(self.schema, self.model.held_dataset if exog is None else None, exog, offset)
    pieces = (_piece(batch, rows) for batch in batches for rows in slices(len(batch.index), _PIECE_ROWS))
    errors = np.concatenate(list(ordered_map(partial(_errors, self.family, self.theta, covariance, which), pieces)))
    se = pd.DataFrame(_on_all_levels(self, errors, which), predicted.index, predicted.columns)
    return Prediction(self, predicted, se.where(predicted.notna().to_numpy()), which)


def probability_curves(
    results: "LogitResults", population: Population, at: str, target: str, grid: list[Any]
) -> Prediction:
    """Return the mean probabilities with the target set to each value; NaN where any row's curves cross."""
    if not grid:
        raise ValueError("values is empty.")
    family, covariance = results.family, delta_covariance(results)

    def totals(scenario: Scenario) -> Totals:
        for value in grid:
            surface = family.surface(results.theta, *scenario.set({target: value}).arrays())
            weights = row_weights(scenario, surface)
            yield *surface.level(weights), weights.sum()

    population = replace(population, fixed={**population.fixed, target: grid[0]})
    sums = sum_over(population, at, family, totals)
    crossed = sums.weights < sums.total * (1 - 1e-12)
    if crossed.any():
        warn(f"The non-parallel curves cross at {crossed.sum()} of these values of {target!r}, which are left blank.")
    weights = np.where(crossed, np.nan, sums.total)[:, None]
    return _labelled(results, sums.values / weights, sums.gradients / weights[:, None], covariance, pd.Index(grid))


def _labelled(
    results: "LogitResults",
    values: FloatArray,
    jacobian: FloatArray,
    covariance: FloatArray,
    index: pd.Index,
    which: str = "prob",
) -> Prediction:
    """Make a `Prediction` from values with a column per observed level, and their gradients."""
    columns = list(results.family.equations if which == "linear" else results.schema.outcome.levels)
    frames = (
        pd.DataFrame(_on_all_levels(results, figures, which), index, columns)
        for figures in (values, standard_errors(jacobian, covariance))
    )
    return Prediction(results, next(frames), next(frames), which)


def _on_all_levels(results: "LogitResults", values: FloatArray, which: str) -> FloatArray:
    """Add the declared levels that had no rows: their probability is 0, so P(y <= k) stays as it was."""
    if which != "cumprob":
        return values if which == "linear" else prediction.on_all_levels(results.schema, values)
    outcome = results.schema.outcome
    reached = np.cumsum([level in outcome.observed for level in outcome.levels])
    return np.column_stack([0.0 * values[:, 0], values])[:, reached]


def _piece(batch: Batch, rows: slice) -> Batch:
    nodes: list[Node] = [
        (share if isinstance(share, float) else share[rows], Arrays(x[rows], None if z is None else z[rows]))
        for share, (x, z) in batch.nodes
    ]
    return Batch(batch.index[rows], nodes, None if batch.offset is None else batch.offset[rows])


def _gradients(family: Family, theta: FloatArray, batch: Batch, which: str) -> Iterator[Gradient]:
    """Yield the gradient of each column of a batch's predictions."""
    surfaces = [(share, family.surface(theta, arrays, batch.offset)) for share, arrays in batch.nodes]
    for k in range(len(family.equations if which == "linear" else family.levels)):
        total: Any = 0.0
        for share, surface in surfaces:
            positions, rows = surface.row_gradient(which, k)
            total = total + share * rows
        yield Gradient(positions, total)


def _errors(family: Family, theta: FloatArray, covariance: FloatArray, which: str, batch: Batch) -> FloatArray:
    with np.errstate(all="ignore"):  # rows with missing values
        gradients = _gradients(family, theta, batch, which)
        return np.column_stack([standard_errors(rows.T, covariance[np.ix_(used, used)]) for used, rows in gradients])


def _weighted_batches(
    results: "LogitResults", exog: Any, offset: Any, weights: Any
) -> Iterator[tuple[Batch, FloatArray]]:
    if exog is None and offset is not None:
        raise ValueError("offset= goes with new data; the fitted rows keep their own.")
    population = Population(results.schema, results.model.held_dataset)
    if exog is not None:
        population = Population.of_rows(
            results.schema, None, exog, offset, partial(given_weights, results.facts, weights)
        )
    for frame, own_weights, offsets in population.blocks(_PIECE_ROWS):
        for _, values in results.schema.node_values(frame, offsets) if results.schema.has_empty_cells else ():
            # Leaving these rows out would give the average of another population.
            own_weights = np.where(results.schema.in_empty_cells(values) & (own_weights > 0), np.nan, own_weights)
        yield Batch(frame.index, list(results.schema.nodes(frame, offsets)), offsets), own_weights


def _average(
    family: Family, theta: FloatArray, batches: Iterator[tuple[Batch, FloatArray]], which: str
) -> tuple[FloatArray, FloatArray]:
    """Return the mean prediction and its gradient, over the rows whose curves do not cross."""
    width = len(family.equations if which == "linear" else family.levels)
    sums, jacobian, total, crossed = np.zeros(width), np.zeros((width, family.size)), 0.0, 0
    for batch, weights in batches:
        values, count = prediction.predict_nodes(family, theta, batch, "prob" if which == "cumprob" else which)
        weights = weights * ~np.isnan(values[:, 0])
        sums += weights @ np.nan_to_num(values)
        for k, (positions, rows) in enumerate(_gradients(family, theta, batch, which)):
            np.add.at(jacobian[k], positions, rows @ weights)
        total, crossed = total + weights.sum(), crossed + count
    if crossed:
        warn(f"The non-parallel curves cross at {crossed:,} of these rows, which are left out of the average.")
    mean = sums / (total or np.nan)
    return np.minimum(mean.cumsum(), 1.0) if which == "cumprob" else mean, jacobian / (total or np.nan)
