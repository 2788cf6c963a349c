"""Two habits of printed tables that would give a wrong fit: headings that are not repeated, and rows of totals."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from statsmodels_agg.design.mask import Sample
from statsmodels_agg.design.values import Coded, is_numeric

#: A longer table was not laid out for reading, and is spared the search through all its columns.
_PRINTED_ROWS = 20_000
_TOTAL = re.compile(r"(?i)\s*((grand |sub-?)?totaa?l[es]?|all|both|overall|persons|(ins)?gesamt)\b")
#: Totals may differ from the sum by this share, through rounding and withheld cells.
_SLACK = 0.02


def check_printed(sample: Sample, levels: Coded, names: Iterable[str]) -> None:
    """Check a table of counts, given the cells in use, their levels, and the columns that the formula reads."""
    table = sample.mask.table
    if len(table) > _PRINTED_ROWS:
        return
    for name in names if sample.n_dropped else ():
        if name in table.columns:
            _check_heading(name, table[name], sample)
    for name, column in table.items():
        if not is_numeric(column):
            _check_totals(name, column, sample, levels)


def _check_heading(name: str, column: pd.Series, sample: Sample) -> None:
    """Refuse a column that is filled only where it changes, if its blank rows were dropped for that."""
    filled = column.notna().to_numpy()
    starts = np.flatnonzero(filled)
    if starts.size > 1 and filled[0] and (np.diff(starts) > 1).all() and sample.mask.take(filled).all():
        raise ValueError(
            f"{name!r} is blank below each of its values, as if they held for the rows that follow, and those rows "
            f"would be lost. Repeat the values, as with table[{name!r}] = table[{name!r}].ffill(). If they really are "
            f'missing, leave the rows out with subset="`{name}`.notna()".'
        )


def _check_totals(name: object, column: pd.Series, sample: Sample, levels: Coded) -> None:
    """Refuse rows that are labelled as totals, and hold as many in each level as the other rows do."""
    assert sample.freq_weights is not None
    for label in {cell for cell in column.tolist() if isinstance(cell, str) and _TOTAL.match(cell)}:
        flags = sample.mask.take(column.isin([label]).to_numpy())
        own, others = (levels.counts(sample.freq_weights * rows) for rows in (flags, ~flags))
        if own.any() and np.allclose(own, others, rtol=_SLACK):
            raise ValueError(
                f"The rows in which {name!r} is {label!r} add up the other rows, so everyone would count twice. "
                f'Leave them out, as with subset="`{name}` != {label!r}".'
            )
