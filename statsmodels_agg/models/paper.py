"""The named estimators of Whitaker, Beranger and Sisson (2021)."""

import keyword
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, ClassVar, TypeVar

import pandas as pd

from statsmodels_agg._keywords import check_keywords, keywords_of
from statsmodels_agg.design import capture_namespace
from statsmodels_agg.design.request import DATA_OPTIONS, Request
from statsmodels_agg.design.trust import restricted
from statsmodels_agg.errors import UnsupportedError, listing
from statsmodels_agg.kinds.arrays import array_dataset
from statsmodels_agg.kinds.composite import MarginalHistograms, marginal_histograms
from statsmodels_agg.kinds.dataset import Dataset
from statsmodels_agg.kinds.histogram import Histogram, histogram
from statsmodels_agg.kinds.histogram.build import EveryLevel
from statsmodels_agg.kinds.summary import Summary
from statsmodels_agg.models.base import LogitModel
from statsmodels_agg.models.holding import Call
from statsmodels_agg.models.nominal import MultinomialLogit, OneVsRestLogit

Self = TypeVar("Self", bound="PaperEstimator")


class PaperEstimator(LogitModel):
    """A model that fixes its kind of data and its settings, and builds the summary itself when it is given rows."""

    #: The kind of data, its builder, and the builder's defaults in the paper.
    _summary: ClassVar[type[Summary]]
    _builder: ClassVar[Callable[..., Summary]]
    _building: ClassVar[Mapping[str, Any]] = {"edges": "equal"}
    #: The options of the model that the paper fixes.
    _settings: ClassVar[Mapping[str, Any]] = {"within": "uniform"}

    def __init__(self, endog: Any, exog: Any = None, **options: Any) -> None:
        self._check_options(options)
        if isinstance(endog, Summary) and exog is None:
            # Here the formula's text is not the user's own, if the summary came from a file.
            self.trusted = endog.trusted
            with restricted(not self.trusted):
                dataset, call = self._dataset(endog.header.formula.text, endog, capture_namespace(0), options)
        else:
            dataset, call = self._array_dataset(endog, exog, options)
        self._attach(dataset, {})
        self.holding.call = call

    @classmethod
    def _array_dataset(cls, endog: Any, exog: Any, options: dict[str, Any]) -> tuple[Dataset, Call]:
        """Summarise arrays through a formula of their columns, then give the result the arrays' own names."""
        for_rows = {key: options.pop(key) for key in DATA_OPTIONS if key in options}
        rows = array_dataset(endog, exog, Request("", family=cls.family_key, **{"missing": "raise", **for_rows}))
        outcome, columns, sample = rows.schema.outcome, rows.schema.design.columns, rows.sample
        frame = pd.DataFrame(rows.rows.x, columns=columns, copy=False)
        response = outcome.name
        while response in columns:
            response += "_"
        frame[response] = pd.Categorical.from_codes(rows.rows.y, pd.Index(outcome.observed), ordered=True)
        formula = " + ".join([f"{_quoted(response)} ~ 0", *(_quoted(column) for column in columns)])
        given = {key: getattr(sample, key) for key in ("freq_weights", "sampling_weights", "offset")}
        dataset, call = cls._dataset(formula, frame, {}, {k: v for k, v in given.items() if v is not None} | options)
        design = replace(dataset.schema.design, columns=columns)
        dataset.schema = replace(
            dataset.schema, formula=None, outcome=outcome, design=design, offset=rows.schema.offset
        )
        dataset.facts = replace(dataset.facts, n_dropped=sample.n_dropped)
        return dataset, call

    @classmethod
    def from_formula(cls: type[Self], formula: str, data: Any, *, eval_env: Any = 0, **options: Any) -> Self:
        """Build the model from rows, with the builder's options such as ``bins=``, or from a ready summary."""
        cls._check_options(options)
        dataset, call = cls._dataset(formula, data, capture_namespace(eval_env), options)
        model = cls.from_dataset(dataset)
        model.holding.call = call
        return model

    @classmethod
    def _check_options(cls, options: dict[str, Any]) -> None:
        check_keywords(options, {*keywords_of(cls._builder), *cls._settings} - {"formula", "source"}, cls.__name__)
        for key, value in cls._settings.items():
            if options.pop(key, value) != value:
                raise UnsupportedError(f"{cls.__name__} has {key}={value!r}, as in the paper; use the general model.")

    @classmethod
    def _dataset(
        cls, formula: str, data: Any, namespace: Mapping[str, Any], options: dict[str, Any]
    ) -> tuple[Dataset, Call]:
        if not isinstance(data, Summary):
            data = cls._build(formula, data, **{**cls._building, **options, "eval_env": namespace})
        elif not isinstance(data, cls._summary):
            raise UnsupportedError(
                f"{cls.__name__} takes rows or a {cls._summary.__name__}, not {type(data).__name__}."
            )
        elif late := [key for key in options if key != "levels"]:
            raise UnsupportedError(f"{listing(late)} cannot be used here: give it when the summary is built.")
        request = Request(formula, namespace, cls.family_key, options.get("levels"), **cls._settings)
        return data.to_dataset(request), Call(formula, data, {}, {"levels": request.levels})

    @classmethod
    def _build(cls, formula: str, source: Any, **options: Any) -> Summary:
        return cls._builder(formula, source, **options)


def _quoted(name: str) -> str:
    return name if name.isidentifier() and not keyword.iskeyword(name) else f"Q({name!r})"


class SymbolicOvR(PaperEstimator, OneVsRestLogit):
    """The symbolic one-vs-rest model (SOvR, eq. 7): `OneVsRestLogit` on a histogram with uniform bins.

    It maximises the sum over levels k and bins b of s_kb [log <p_k>_b + sum over j != k of log <1 - p_j>_b]. It takes
    a ready `histogram`, or rows with that function's options; the bins are then of equal width by default.

    Examples
    --------
    >>> import statsmodels_agg as sma
    >>> from statsmodels.datasets import anes96
    >>> res = sma.SymbolicOvR.from_formula("vote ~ age + selfLR", anes96.load_pandas().data, bins=10).fit()
    >>> list(res.params.index)
    ['Intercept[1]', 'age[1]', 'selfLR[1]']
    """

    _summary, _builder = Histogram, histogram


class MixedSymbolicLogit(PaperEstimator, MultinomialLogit):
    """The mixed symbolic model (eq. 8): `MultinomialLogit` on uniform bins, and on the rows of thin ones.

    A bin with s_kb >= tau_k rows of level k adds s_kb log <P(k | x)>_b, and one with fewer adds log P(k | x) for each
    row. `min_count` is tau: a number for every level or a dict by level, and by default 2^D for D binned variables.
    The other options are those of `SymbolicOvR`. Treating the levels apart can invent effects, so there are no tests.

    Examples
    --------
    >>> import statsmodels_agg as sma
    >>> from statsmodels.datasets import anes96
    >>> res = sma.MixedSymbolicLogit.from_formula("PID ~ age + selfLR", anes96.load_pandas().data, bins=8).fit()
    >>> res.slopes.shape
    (3, 6)
    """

    _summary, _builder = Histogram, histogram

    @classmethod
    def _build(cls, formula: str, source: Any, min_count: Any = None, **options: Any) -> Histogram:
        by_level = min_count if isinstance(min_count, Mapping) else EveryLevel(min_count)
        return histogram(formula, source, min_count=by_level, **options)


class CompositeOvR(PaperEstimator, OneVsRestLogit):
    """The symbolic composite one-vs-rest model: `OneVsRestLogit` on uniform marginal histograms, rescaled.

    In each margin, P(y = k | x_I) = expit(m / sqrt(1 + 3 s² / pi²)), where m and s² are the mean and the variance of
    x'beta_k given x_I. It takes ready `marginal_histograms`, or rows with that function's options; the bins are then
    of equal width by default. It classifies well, but its slopes are biased: for inference use `OneVsRestLogit`.

    Examples
    --------
    >>> import statsmodels_agg as sma
    >>> from statsmodels.datasets import anes96
    >>> res = sma.CompositeOvR.from_formula("vote ~ age + selfLR", anes96.load_pandas().data, bins=10).fit()
    >>> list(res.params.index)
    ['Intercept[1]', 'age[1]', 'selfLR[1]']
    """

    _summary, _builder = MarginalHistograms, marginal_histograms
    _settings: ClassVar[Mapping[str, Any]] = {"within": "uniform", "omitted": "rescale"}
