"""What the paper's named estimators share."""

import keyword
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, ClassVar, TypeVar

import pandas as pd

from statsmodels_agg._keywords import check_keywords, keywords_of
from statsmodels_agg.design import capture_namespace
from statsmodels_agg.design.request import Request
from statsmodels_agg.errors import UnsupportedError, listing
from statsmodels_agg.kinds.arrays import array_dataset
from statsmodels_agg.kinds.dataset import Dataset
from statsmodels_agg.kinds.summary import Summary
from statsmodels_agg.models.base import DATA_OPTIONS, LogitModel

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
            self._attach(self._dataset(endog.header.formula.text, endog, capture_namespace(0), options), {})
        else:
            self._attach(self._array_dataset(endog, exog, options), {})

    @classmethod
    def _array_dataset(cls, endog: Any, exog: Any, options: dict[str, Any]) -> Dataset:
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
        dataset = cls._dataset(formula, frame, {}, {k: v for k, v in given.items() if v is not None} | options)
        design = replace(dataset.schema.design, columns=columns)
        dataset.schema = replace(
            dataset.schema, formula=None, outcome=outcome, design=design, offset=rows.schema.offset
        )
        dataset.facts = replace(dataset.facts, n_dropped=sample.n_dropped)
        return dataset

    @classmethod
    def from_formula(cls: type[Self], formula: str, data: Any, *, eval_env: Any = 0, **options: Any) -> Self:
        """Build the model from rows, with the builder's options such as ``bins=``, or from a ready summary."""
        cls._check_options(options)
        return cls.from_dataset(cls._dataset(formula, data, capture_namespace(eval_env), options))

    @classmethod
    def _check_options(cls, options: dict[str, Any]) -> None:
        check_keywords(options, {*keywords_of(cls._builder), *cls._settings} - {"formula", "source"}, cls.__name__)
        for key, value in cls._settings.items():
            if options.pop(key, value) != value:
                raise UnsupportedError(f"{cls.__name__} has {key}={value!r}, as in the paper; use the general model.")

    @classmethod
    def _dataset(cls, formula: str, data: Any, namespace: Mapping[str, Any], options: dict[str, Any]) -> Dataset:
        if not isinstance(data, Summary):
            data = cls._build(formula, data, **{**cls._building, **options, "eval_env": namespace})
        elif not isinstance(data, cls._summary):
            raise UnsupportedError(
                f"{cls.__name__} takes rows or a {cls._summary.__name__}, not {type(data).__name__}."
            )
        elif late := [key for key in options if key != "levels"]:
            raise UnsupportedError(f"{listing(late)} cannot be used here: give it when the summary is built.")
        return data.to_dataset(Request(formula, namespace, cls.family_key, options.get("levels"), **cls._settings))

    @classmethod
    def _build(cls, formula: str, source: Any, **options: Any) -> Summary:
        return cls._builder(formula, source, **options)


def _quoted(name: str) -> str:
    return name if name.isidentifier() and not keyword.iskeyword(name) else f"Q({name!r})"
