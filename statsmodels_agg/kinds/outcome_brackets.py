"""The rows of an outcome in brackets: from arrays, and from any kind of data that holds them."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from statsmodels_agg.design import Bracket, Expression, Factor, missing_rows
from statsmodels_agg.design.binned import binned, check_limits
from statsmodels_agg.design.frames import to_pandas
from statsmodels_agg.design.outcome import Outcome, code_brackets
from statsmodels_agg.design.request import Request
from statsmodels_agg.families.laws import ROW_KINDS
from statsmodels_agg.kinds.arrays import array_dataset
from statsmodels_agg.kinds.dataset import CHUNK_ROWS, Dataset
from statsmodels_agg.kinds.rows import RowDataset
from statsmodels_agg.likelihood.rows import Rows


def outcome_rows(dataset: Dataset) -> Iterator[Rows]:
    """Yield every row's limits, weight and offset in order. Their x may stand in for a covariate in brackets."""
    source = dataset.term if dataset.term.is_rows else dataset.representative
    yield from source.blocks(CHUNK_ROWS)  # type: ignore[misc]


def bracket_arrays(endog: Any, exog: Any, request: Request) -> RowDataset:
    """Return the dataset of two columns of limits, or of one column of labels or intervals."""
    if isinstance(endog, str):
        raise TypeError("endog must hold the outcome's limits. For a formula, use from_formula.")
    frame = to_pandas(endog)
    labelled = frame is not None or isinstance(endog, pd.Series)
    table = pd.DataFrame(endog, copy=False) if frame is None else frame
    if table.shape[1] not in (1, 2):
        raise ValueError(f"endog needs two columns, the lower and the upper limits, not the shape {table.shape}.")
    try:
        bracket = binned(*(column for _, column in table.items()))
    except ValueError as error:
        raise ValueError(f"endog cannot be read: {error}") from None
    if table.shape[1] == 1 and not bracket.labels and not (bracket.lo < bracket.hi).any():
        raise ValueError("endog needs two columns, the lower and the upper limits, or one of labels or intervals.")

    def column(values: Any) -> Any:
        return pd.Series(values, table.index, name=name) if labelled else values

    name = ", ".join(map(str, table.columns)) if labelled else "y"
    kinds = np.where(missing_rows(bracket), np.nan, code_brackets(bracket)[0].codes)
    dataset = array_dataset(column(kinds), exog, request)
    mask = dataset.sample.mask
    lo, hi = (np.asarray(mask.vector(column(end), "endog")) for end in (bracket.lo, bracket.hi))
    used = Bracket(lo, hi)
    check_limits("endog", used, mask.first)
    observed = tuple(ROW_KINDS[int(kind)] for kind in dataset.schema.outcome.observed)
    factor = Factor(replace(Expression.column(name), labels=bracket.labels), "bracket")
    schema = replace(dataset.schema, outcome=Outcome(name, observed, observed, False, factor))
    return replace(dataset, schema=schema, rows=replace(dataset.rows, bounds=code_brackets(used)[1]))
