"""Predictions with intervals, which are formed on the log-odds scale and mapped back."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from statsmodels_agg._coded import CodedMatrix, alike_together, used_columns
from statsmodels_agg._threads import ordered_map, slices
from statsmodels_agg._typing import FloatArray
from statsmodels_agg.design.schema import Arrays, Node
from statsmodels_agg.families import Family
from statsmodels_agg.families.surface import Gradient
from statsmodels_agg.results import prediction
from statsmodels_agg.results.effects.engine import Predicted, averages
from statsmodels_agg.results.effects.margins import critical_value, degrees_of_freedom, probability_limits
from statsmodels_agg.results.effects.population import Population, given_weights
from statsmodels_agg.results.effects.predictor import Predictor, predictor_of, standard_errors
from statsmodels_agg.results.prediction import Batch

if TYPE_CHECKING:
    from statsmodels_agg.results.base import LogitResults

_PIECE_ROWS, _CODED_PIECE_ROWS = 4096, 1024


class Prediction:
    """Predictions with delta-method errors.

    Attributes
    ----------
    predicted, se : DataFrame
        A row per observation and a column per level (per equation, for ``which="linear"``).
    df : float or ndarray
        As for `Margins`.
    """

    def __init__(self, results: "LogitResults", predicted: pd.DataFrame, se: pd.DataFrame, which: str) -> None:
        self.results, self.predicted, self.se, self.which = results, predicted, se, which
        self.df: Any = degrees_of_freedom(results)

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
        p, half = self.predicted.to_numpy(), critical_value(self.df, alpha) * self.se.to_numpy()
        low, high = p - half, p + half
        if self.which != "linear":
            low, high = probability_limits(p, _complement(p) if self.which == "prob" else 1 - p, half)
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


def get_prediction(
    self: "LogitResults",
    exog: Any = None,
    *,
    which: str = "prob",
    offset: Any = None,
    average: bool = False,
    agg_weights: Any = None,
    **options: Any,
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
    **options
        As for `margins`.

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
    predictor = predictor_of(self, get_prediction, options, across_equations=which == "prob")
    if agg_weights is not None and (exog is None or not average):
        raise ValueError("agg_weights= goes with new data and average=True; the fitted rows keep their own weights.")
    if average:
        return _average(self, predictor, exog, offset, agg_weights, which)
    predicted = self.predict(exog, offset=offset, which=which, **options)
    batches = prediction.batches(predictor.schema, predictor.dataset if exog is None else None, exog, offset)
    errors = np.concatenate([_batch_errors(predictor, which, batch) for batch in batches])
    se = pd.DataFrame(_on_all_levels(self, errors, which), predicted.index, predicted.columns)
    return Prediction(self, predicted, se.where(predicted.notna().to_numpy()), which)


def _average(
    results: "LogitResults", predictor: Predictor, exog: Any, offset: Any, weights: Any, which: str
) -> Prediction:
    if exog is None and offset is not None:
        raise ValueError("offset= goes with new data; the fitted rows keep their own.")
    population = Population(predictor.schema, predictor.dataset)
    if exog is not None:
        weigh = partial(given_weights, results.facts, weights)
        population = Population.of_rows(predictor.schema, None, exog, offset, weigh)
    found = averages(predictor, population, [Predicted("prob" if which == "cumprob" else which)])
    mean, root = found.values[0, 0], found.root[0, 0]
    if which == "cumprob":
        # The smaller side keeps its digits.
        above = np.pad(root[:, :0:-1].cumsum(axis=1)[:, ::-1], ((0, 0), (0, 1), (0, 0)))
        mean = np.minimum(mean.cumsum(axis=1), 1.0)
        root = np.where(mean[..., None] > 0.5, above, root.cumsum(axis=1))
    columns = list(results.family.equations if which == "linear" else results.schema.outcome.levels)
    predicted, se = (
        pd.DataFrame(_on_all_levels(results, figures, which), ["average"], columns)
        for figures in (mean, standard_errors(root))
    )
    return Prediction(results, predicted, se, which)


def _on_all_levels(results: "LogitResults", values: FloatArray, which: str) -> FloatArray:
    """Add the declared levels that had no rows: their probability is 0, so P(y <= k) stays as it was."""
    if which != "cumprob":
        return values if which == "linear" else prediction.on_all_levels(results.schema, values)
    outcome = results.schema.outcome
    reached = np.cumsum([level in outcome.observed for level in outcome.levels])
    return np.column_stack([0.0 * values[:, 0], values])[:, reached]


def _batch_errors(predictor: Predictor, which: str, batch: Batch) -> FloatArray:
    order = alike_together(batch.nodes[0][1].x)
    size, batch = _PIECE_ROWS if isinstance(order, slice) else _CODED_PIECE_ROWS, batch.take(order)
    pieces = [batch.take(rows) for rows in slices(len(batch.index), size)]
    found = np.concatenate(list(ordered_map(partial(_errors, predictor, which), pieces)))
    errors = np.empty_like(found)
    errors[order] = found
    return errors


def _without_absent_dummies(predictor: Predictor, batch: Batch) -> tuple[Family, FloatArray, FloatArray, Batch]:
    """Return the family, theta, covariance and rows, less the columns of levels that these rows do not have."""
    family, theta, covariance = predictor.family, predictor.theta, predictor.covariance
    (share, (x, z)), *others = batch.nodes
    if not isinstance(x, CodedMatrix):
        return family, theta, covariance, batch
    if others or not predictor.is_plain or not (keep := used_columns(x)).size:
        nodes: list[Node] = [(share, Arrays(np.asarray(x), z)) for share, (x, z) in batch.nodes]
        return family, theta, covariance, replace(batch, nodes=nodes)
    places = family.places_of(smaller := family.with_columns(keep), keep)
    batch = replace(batch, nodes=[(share, Arrays(np.asarray(x[:, keep]), z))])
    return smaller, theta[places], covariance[np.ix_(places, places)], batch


def _gradients(family: Family, theta: FloatArray, batch: Batch, which: str) -> Iterator[Gradient]:
    """Yield the gradient of each column of a batch's predictions."""
    surfaces = [(share, family.surface(theta, arrays, batch.offset)) for share, arrays in batch.nodes]
    for k in range(len(family.equations if which == "linear" else family.levels)):
        total: Any = 0.0
        for share, surface in surfaces:
            positions, rows = surface.row_gradient(which, k)
            total = total + share * rows
        yield Gradient(positions, total)


def _errors(predictor: Predictor, which: str, batch: Batch) -> FloatArray:
    with np.errstate(all="ignore"):  # rows with missing values
        family, theta, covariance, batch = _without_absent_dummies(predictor, batch)
        gradients = _gradients(family, theta, batch, which)
        return np.column_stack([standard_errors(rows.T, covariance[np.ix_(used, used)]) for used, rows in gradients])
