"""The predictions of an interval regression. `predict` and `get_prediction` are methods of `IntervalResults`."""

from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd
from scipy import special

from statsmodels_agg._keywords import check_choice, strict_keywords
from statsmodels_agg._typing import FloatArray
from statsmodels_agg.design import Bracket
from statsmodels_agg.design.binned import check_limits
from statsmodels_agg.design.frames import standard_column
from statsmodels_agg.design.mask import RowMask
from statsmodels_agg.errors import UnsupportedError
from statsmodels_agg.families.bracketed import ErrorDistribution, RowQuantity
from statsmodels_agg.kinds.outcome_brackets import outcome_rows
from statsmodels_agg.results.effects.margins import critical_value, degrees_of_freedom
from statsmodels_agg.results.effects.population import given_weights
from statsmodels_agg.results.effects.predictor import predictor_of, standard_errors
from statsmodels_agg.results.prediction import Batch, batches, new_rows

if TYPE_CHECKING:
    from statsmodels_agg.results.interval.fit import IntervalResults


@dataclass(eq=False, repr=False)
class IntervalPrediction:
    """Predictions with delta-method errors, as the Series `predicted` and `se`.

    `transform` is the scale on which the intervals are symmetric, and `ranges` holds limits that they cannot pass.
    """

    results: "IntervalResults"
    predicted: pd.Series
    se: pd.Series
    transform: Literal["identity", "log", "logit"]
    ranges: FloatArray | None = None

    def __post_init__(self) -> None:
        self.df: Any = degrees_of_freedom(self.results)

    @property
    def predicted_mean(self) -> pd.Series:
        return self.predicted

    @property
    def se_mean(self) -> pd.Series:
        return self.se

    def conf_int(self, alpha: float = 0.05) -> FloatArray:
        """Return the lower and upper limits as two columns."""
        value = self.predicted.to_numpy()[:, None]
        moves = (critical_value(self.df, alpha) * self.se.to_numpy())[:, None] * np.array([-1.0, 1.0])
        with np.errstate(all="ignore"):
            if self.transform == "logit":
                mapped = special.expit(special.logit(value) + moves / value / (1 - value))
                return np.where((value > 0) & (value < 1), mapped, (value + moves).clip(0, 1))
            limits = value * np.exp(moves / value) if self.transform == "log" else value + moves
        return limits if self.ranges is None else limits.clip(self.ranges[:, :1], self.ranges[:, 1:])

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return a row per observation, with statsmodels' column names."""
        figures = np.column_stack([self.predicted, self.se, self.conf_int(alpha)])
        return pd.DataFrame(figures, self.predicted.index, ["predicted", "se", "ci_lower", "ci_upper"])

    def __repr__(self) -> str:
        return repr(self.summary_frame())


@strict_keywords
def predict(
    self: "IntervalResults",
    exog: Any = None,
    *,
    which: str = "mean",
    between: Any = None,
    exp: bool = False,
    offset: Any = None,
) -> pd.Series:
    """Predict the outcome's mean, its mean within a range, or the probability of a range.

    Parameters
    ----------
    exog : frame or dict, optional
        New data, matched by name; by default the rows that were fitted. A model from arrays also takes an array.
    which : {"mean", "within", "prob"}
        "mean" (or "linear") is x'beta + offset. "within" is the mean given that the outcome lies in the range, and
        "prob" is the probability that it does.
    between : (lower, upper), optional
        The range; by default each row's own bracket. A limit is a number, None for an open end, or with new data a
        column or its name. After ``log=True`` it stays in the outcome's own units, as the brackets do.
    exp : bool
        For a model of a logarithm: give the mean of the outcome itself, in place of the mean of its logarithm.
    offset : column name, number or array, optional
        A named offset is read from `exog`; after an array offset, this is required.

    Returns
    -------
    Series
        NaN where a covariate or the bracket is missing.
    """
    target = _Target.of(self, exog, which, between, exp)
    return pd.concat([pd.Series(values, index, name=which) for index, values, _ in target.pieces(exog, offset, False)])


@strict_keywords
def get_prediction(
    self: "IntervalResults",
    exog: Any = None,
    *,
    which: str = "mean",
    between: Any = None,
    exp: bool = False,
    offset: Any = None,
    average: bool = False,
    agg_weights: Any = None,
) -> IntervalPrediction:
    """Return `predict` with delta-method errors and intervals.

    Parameters
    ----------
    exog, which, between, exp, offset
        As for `predict`.
    average : bool
        Return one row, the mean prediction. Without `exog` it is over the fitted data, with their weights.
    agg_weights : column name, number, Series or array, optional
        The weights of the rows of `exog` in that mean; by default, the columns that weighted the fit.
    """
    if agg_weights is not None and (exog is None or not average):
        raise ValueError("agg_weights= goes with new data and average=True; the fitted rows keep their own weights.")
    target, covariance = _Target.of(self, exog, which, between, exp), predictor_of(self, get_prediction, {}).covariance
    pieces, ranges = target.pieces(exog, offset, True), None
    if average:
        pieces = iter([_average(pieces, _weights(self, exog, offset, agg_weights))])
    elif which == "within" and target.ranges is not None:
        ranges = np.exp(target.ranges) if exp else target.ranges
    figures = pd.concat(
        pd.DataFrame({"predicted": values, "se": standard_errors(gradients, covariance)}, index)
        for index, values, gradients in pieces
    )
    transform: Any = "logit" if which == "prob" else "log" if exp else "identity"
    return IntervalPrediction(self, figures["predicted"], figures["se"], transform, ranges)


#: Some rows' index, predictions, and gradients in theta.
_Piece = tuple[pd.Index, FloatArray, FloatArray]


@dataclass(frozen=True, eq=False)
class _Target:
    """What to predict. `ranges` is in the model's units, with a row for each row or one for all."""

    results: "IntervalResults"
    which: str
    exp: bool
    ranges: FloatArray | None

    @classmethod
    def of(cls, results: "IntervalResults", exog: Any, which: str, between: Any, exp: bool) -> "_Target":
        check_choice("which", which, ("mean", "linear", "within", "prob"))
        check_choice("exp", exp, (False, True))
        if exp and which == "prob":
            raise ValueError("exp= changes the units of a mean, so it does not go with which='prob'.")
        if exp and results.family.link != "probit":
            raise UnsupportedError("exp= needs normal errors: under logistic ones that mean can be infinite.")
        if which in ("mean", "linear"):
            if between is not None:
                raise ValueError("between= goes with which='prob', or with which='within' for the mean in that range.")
            return cls(results, which, exp, None)
        if between is None and exog is None:
            return cls(results, which, exp, np.concatenate([r.bounds for r in outcome_rows(results.model.dataset)]))
        frame = None if exog is None else new_rows(results.schema, exog, 0.0)[0]
        return cls(
            results, which, exp, _own_ranges(results, frame) if between is None else _ranges(results, between, frame)
        )

    def pieces(self, exog: Any, offset: Any, gradients: bool) -> Iterator[_Piece]:
        results, start = self.results, 0
        for batch in batches(results.schema, results.model.held_dataset if exog is None else None, exog, offset):
            n_rows, ranges = len(batch.index), self.ranges
            if ranges is not None:
                ranges = np.broadcast_to(ranges if len(ranges) == 1 else ranges[start : start + n_rows], (n_rows, 2))
            with np.errstate(all="ignore"):  # rows with missing values, and ranges with no probability
                found = self._combined(batch, ranges, gradients)
            yield batch.index, *found
            start += n_rows

    def _figures(self, errors: ErrorDistribution, ranges: Any) -> tuple[RowQuantity, RowQuantity | None]:
        """Return the prediction, and the log of any factor on the share of a bracketed covariate's node."""
        if self.which == "within":
            return errors.within(ranges, exp=self.exp)
        if self.which != "prob":
            return errors.expected(exp=self.exp), None
        logs = errors.log_probability(ranges)
        chance = np.where(ranges[:, 0] == ranges[:, 1], 0.0, np.exp(logs.value))
        return RowQuantity(chance, *(np.where(chance > 0, chance * slope, 0.0) for slope in logs[1:])), None

    def _combined(self, batch: Batch, ranges: FloatArray | None, gradients: bool) -> tuple[FloatArray, FloatArray]:
        """Average over the nodes. A known range also tells where in its bracket a covariate lies."""
        family, theta = self.results.family, self.results.theta
        errors = [family.errors(theta, *arrays, batch.offset) for _, arrays in batch.nodes]
        figures = [self._figures(own, ranges) for own in errors]
        logs = [
            np.log(share) + (0.0 if w is None else w.value)
            for (share, _), (_, w) in zip(batch.nodes, figures, strict=True)
        ]
        shares = special.softmax(np.broadcast_arrays(errors[0].mean, *logs)[1:], axis=0)
        known = np.isfinite(errors[0].mean + errors[0].scale) & (True if ranges is None else ~np.isnan(ranges[:, 0]))
        total = np.where(known, (shares * [figure.value for figure, _ in figures]).sum(axis=0), np.nan)
        jacobian = np.zeros((len(total), family.size * gradients))
        for share, (_, arrays), (figure, weight) in zip(shares, batch.nodes, figures, strict=True) if gradients else ():
            slopes = np.array(figure[1:]) + (0.0 if weight is None else (figure.value - total) * weight[1:])
            jacobian += family.row_gradients(theta, *arrays, RowQuantity(total, *(share * slopes)))
        jacobian[~known] = np.nan
        return total, jacobian


def _own_ranges(results: "IntervalResults", frame: Any) -> FloatArray:
    factor = results.schema.outcome.brackets
    assert factor is not None
    if results.schema.formula is None or not set(factor.expression.variables) <= set(frame.columns):
        raise ValueError(
            f"The new data do not hold the brackets of {factor.code!r}. Give a range, as between=(lo, hi)."
        )
    factor.expression.check_new_data(frame)
    bracket = factor.evaluate({name: standard_column(frame[name]) for name in factor.expression.variables})
    assert isinstance(bracket, Bracket)
    check_limits(factor.code, bracket, RowMask(frame).first)
    return np.column_stack([bracket.lo, bracket.hi])


def _ranges(results: "IntervalResults", between: Any, frame: pd.DataFrame | None) -> FloatArray:
    if not isinstance(between, tuple | list) or len(between) != 2:
        raise TypeError("between needs a lower and an upper limit, as in between=(10, 20) or between=(None, 20).")
    ends = []
    for limit, far in zip(between, (-np.inf, np.inf), strict=True):
        if limit is None or isinstance(limit, Real):
            ends.append(np.array([np.nan if limit is None else limit], dtype=float))
        elif frame is None:
            raise ValueError("Limits that differ between rows go with new data; pass the rows as the first argument.")
        else:
            ends.append(RowMask(frame).numbers(limit, "between"))
        ends[-1] = np.where(np.isnan(ends[-1]), far, ends[-1])
    ranges = np.column_stack(np.broadcast_arrays(*ends))
    for lo, hi in ranges[~(ranges[:, 0] <= ranges[:, 1])][:1]:
        raise ValueError(f"between has a lower limit above its upper limit: from {lo:g} to {hi:g}.")
    if not results.schema.outcome.log:
        return ranges
    if (ranges[:, 1] <= 0).any():
        raise ValueError("After log=True, between= is in the outcome's own units, so its upper limit must be positive.")
    with np.errstate(divide="ignore"):
        return np.log(np.maximum(ranges, 0.0))


def _weights(results: "IntervalResults", exog: Any, offset: Any, agg_weights: Any) -> FloatArray:
    if exog is None:
        return np.concatenate([rows.unit_weights for rows in outcome_rows(results.model.dataset)])
    frame, schema = new_rows(results.schema, exog, offset)[0], results.schema
    weights = given_weights(results.facts, agg_weights, frame)
    for _, values in schema.node_values(frame) if schema.has_empty_cells else ():
        # Leaving these rows out would give the average of another population.
        weights = np.where(schema.in_empty_cells(values) & (weights > 0), np.nan, weights)
    return weights


def _average(pieces: Iterator[_Piece], weights: FloatArray) -> _Piece:
    """Return the weighted mean over the rows that have a prediction."""
    sums: Any = 0.0
    for _, values, gradients in pieces:
        own, weights = weights[: len(values)], weights[len(values) :]
        figures = np.column_stack([np.ones(len(values)), values, gradients])
        sums = sums + own @ np.where(np.isnan(values)[:, None], 0.0, figures)
    means = sums / (sums[0] or np.nan)
    return pd.Index(["average"]), means[1:2], means[None, 2:]
