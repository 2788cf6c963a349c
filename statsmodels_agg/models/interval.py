"""The model for an outcome that is known only by its brackets."""

from typing import Any, NoReturn

import numpy as np

from statsmodels_agg._keywords import check_choice
from statsmodels_agg._typing import FloatArray
from statsmodels_agg.design import Formula
from statsmodels_agg.design.binned import labels_read
from statsmodels_agg.design.request import Request
from statsmodels_agg.design.syntax import tree
from statsmodels_agg.errors import EstimationError, UnsupportedError, listing
from statsmodels_agg.estimation.incidental import FEWEST_COLUMNS
from statsmodels_agg.estimation.newton import Estimate, Optimiser
from statsmodels_agg.families import Bracketed, Family
from statsmodels_agg.families.bracketed import ERRORS
from statsmodels_agg.inference.covariance import CovarianceSpec
from statsmodels_agg.kinds.dataset import Dataset
from statsmodels_agg.kinds.dispatch import to_dataset
from statsmodels_agg.kinds.outcome_brackets import bracket_arrays, outcome_rows
from statsmodels_agg.kinds.summary import Summary
from statsmodels_agg.likelihood.rows import Rows
from statsmodels_agg.models.base import LogitModel
from statsmodels_agg.models.centring import centred_columns, scale_centre_of
from statsmodels_agg.results.interval import IntervalResults

#: So many rows give a start.
_GLANCE = 5000
#: At this many columns per observation, a 95% interval covers about 92% of the time.
_CROWDED = 0.15


class IntervalRegression(LogitModel):
    """Linear regression for an outcome in brackets: y = x'beta + offset + sigma * exp(z'gamma) * e.

    In a formula the outcome is ``binned(lo, hi)`` or ``binned(label)``, perhaps with ``log=True``. Each row may have
    its own limits. A missing or infinite limit is an open end, and equal limits are an exact value.

    Parameters
    ----------
    endog : two columns of limits, or one of labels or pandas intervals
    exog : array or DataFrame
        It needs its own constant column.
    freq_weights, sampling_weights, offset, subset, missing
        See `LogitModel`.
    link : {"probit", "logit"}
        Normal errors, or logistic ones, whose standard deviation is 1.81 sigma.
    scale : str, optional
        A right-hand side for z, such as ``"male + age"``. With arrays, a sum of exog's columns, or a matrix.

    Examples
    --------
    >>> import pandas as pd
    >>> import statsmodels_agg.formula as smaf
    >>> from statsmodels.datasets import anes96
    >>> df = anes96.load_pandas().data
    >>> df["group"] = pd.cut(df["age"], [-np.inf, 30, 45, 60, np.inf])
    >>> list(smaf.intreg("binned(group) ~ TVnews", df).fit().params.index)
    ['Intercept', 'TVnews', 'sigma']
    """

    family_key = "bracketed"
    title = "Interval regression"
    _family_options = ("link",)
    _request_options = ("scale",)
    _accepts = ("binned",)

    def __init__(self, endog: Any, exog: Any = None, **options: Any) -> None:
        request, family_options = self._split("", {}, {"missing": "raise", **options}, ())
        request.refuse("levels", because="the brackets' limits give their order")
        self._attach(bracket_arrays(endog, exog, request), family_options)

    @staticmethod
    def _to_dataset(data: Any, request: Request) -> Dataset:
        if isinstance(data, Summary):
            raise UnsupportedError("A summary does not hold an outcome in brackets. Fit intreg to the rows or a table.")
        request.refuse("levels", because="the brackets' limits give their order")
        formula = Formula.parse(request.formula)
        if formula.counts:
            raise UnsupportedError(
                "intreg needs a row for each bracket. Use table.melt(covariates, var_name='bracket', value_name='n'), "
                "then binned(bracket) as the outcome and freq_weights='n'."
            )
        if not (outcome := formula.outcome).startswith("binned("):
            raise ValueError(
                f"The outcome of intreg is written binned(lo, hi), with a column for each limit, or binned(label), "
                f"with a column of printed labels or pandas intervals; not {outcome!r}."
            )
        if any(keyword.arg == "mean" for keyword in getattr(tree(outcome), "keywords", ())):
            raise UnsupportedError("mean= is for a covariate. The outcome's mean in a bracket follows from the model.")
        dataset = to_dataset(data, request)
        brackets = dataset.schema.outcome.brackets
        assert brackets is not None
        if labels_read(outcome) and not brackets.expression.labels and dataset.schema.outcome.observed == ("exact",):
            raise ValueError(
                f"{outcome!r} holds plain numbers. If they are codes for brackets, map them to labels or to two "
                "columns of limits. If they are exact values, give them as both limits."
            )
        return dataset

    def _family(self, dataset: Dataset, link: str = "probit", **_: Any) -> Bracketed:
        check_choice("link", link, ERRORS)
        schema, (centre, intercept) = dataset.schema, centred_columns(dataset)
        location, unit = _middle_and_spread(dataset.representative)
        return Bracketed(
            schema.design.columns,
            schema.outcome.labels,
            centre,
            link,
            intercept,
            schema.scale.columns if schema.scale else (),
            scale_centre_of(dataset),
            location,
            unit if intercept is not None else float(np.hypot(location, unit)),
        )

    def _attach(self, dataset: Dataset, family_options: dict[str, Any]) -> None:
        _check_spread(dataset)
        super()._attach(dataset, family_options)

    def _name_parameters(self, family: Family) -> None:
        super()._name_parameters(family)
        self.df_model = family.size - 1 - self.has_constant

    @property
    def endog(self) -> FloatArray | None:  # type: ignore[override]
        """The lower and upper limits, when the data are rows in memory."""
        return None if (rows := self._held_rows) is None else rows.bounds

    def predict(self, params: Any, exog: Any = None, *, offset: Any = None, which: str = "mean") -> FloatArray:
        """Return the outcome's mean at `params`. The results' `predict` has the other predictions."""
        check_choice("which", which, ("mean", "linear"))
        return super().predict(params, exog, offset=offset, which="linear")[:, 0]

    def _maximise(self, start: FloatArray | None, optimiser: Optimiser) -> Estimate:
        """Refuse dummies for small groups: they fit so much of the noise that every interval is too narrow."""
        call, nobs = self.holding.call, self.facts.nobs
        for term in self.schema.design.terms if call and call.options.get("bias_correction", True) else ():
            if len(term.columns) >= max(FEWEST_COLUMNS, _CROWDED * nobs):
                raise UnsupportedError(
                    f"{term.name!r} has {len(term.columns):,} columns for {nobs:,.0f} observations, so sigma and every "
                    "standard error would be far too small. Merge its levels, or leave it out and cluster the errors "
                    "on it. bias_correction=False gives the plain fit."
                )
        return self.dataset.maximise(self.family, start, optimiser)

    def _results_class(self) -> type[IntervalResults]:
        return IntervalResults

    def _remarks(self, estimate: Estimate, spec: CovarianceSpec) -> list[str]:
        family = self.family
        far = [name for name, centre in zip(family.scale_columns, family.scale_centre, strict=True) if centre]
        remark = f"sigma is the scale at {listing(far)} = 0, outside the data. center() in scale= moves that inside."
        width, nobs = len(family.columns), self.facts.nobs
        shrunk = (
            f"With {width:,} coefficients, maximum likelihood understates sigma and the standard errors by about "
            f"{1 - np.sqrt(max(1 - width / nobs, 0)):.1%}, or more if the brackets are wide."
        )
        # Beyond this the bias of sigma exceeds its standard error.
        return [remark * bool(far), shrunk * (width**2 > 2 * nobs)]

    def _refuse(self, *args: Any, **options: Any) -> NoReturn:
        raise UnsupportedError(
            "intreg has no penalised or Bayesian fit: the penalties and priors are made for slopes in log odds, and "
            "these are in the outcome's units."
        )

    fit_regularized = regularization_path = fit_bayes = _refuse


def _net_bounds(rows: Rows) -> FloatArray:
    assert rows.bounds is not None
    return rows.bounds if rows.offset is None else rows.bounds - rows.offset[:, None]


def _middle_and_spread(rows: Rows) -> tuple[float, float]:
    """Return the value that is nearest to the brackets, and their typical distance from it.

    That value is the median of all the limits. A stand-in for an open end, such as 9,999,999, moves neither figure.
    """
    glance = rows.take(np.arange(0, len(rows), 1 + len(rows) // _GLANCE))
    for bounds in map(_net_bounds, (glance, rows)):
        middle = np.quantile(bounds, 0.5, method="lower")
        if np.isfinite(middle) and (gaps := np.clip(middle, *bounds.T) - middle).any():
            return float(middle), 1.3 * float(np.sqrt(np.mean(gaps**2)))
    return float(bounds[np.isfinite(bounds)][0]), 1.0


def _check_spread(dataset: Dataset) -> None:
    """Refuse brackets that all hold or touch one value: a constant with no error would explain them."""
    highest_lo, lowest_hi = -np.inf, np.inf
    for rows in outcome_rows(dataset):
        lo, hi = _net_bounds(rows).T
        highest_lo, lowest_hi = max(highest_lo, lo.max()), min(lowest_hi, hi.min())
        if highest_lo > lowest_hi:
            return
    outcome = dataset.schema.outcome
    name = f"the outcome {outcome.name!r}" + ", less its offset," * bool(dataset.schema.offset)
    value = lowest_hi if lowest_hi < np.inf else highest_lo
    shown = f"{np.exp(value) if outcome.log else value:g}"
    if highest_lo == lowest_hi and outcome.observed != ("exact",):
        raise EstimationError(
            f"The brackets say only whether {name} lies below or above {shown}, so sigma is not identified. That takes "
            "three brackets, or limits that differ between rows. Fit a binary model: ologit with link='probit'."
        )
    raise EstimationError(
        f"In every row {name} could be {shown}, as when all the rows are in one bracket. The data show no variation "
        "to explain."
    )
