"""Two habits of printed tables that would give a wrong fit: headings that are not repeated, and rows of totals."""

import re
from collections.abc import Iterable
from itertools import islice

import numpy as np
import pandas as pd

from statsmodels_agg.design.mask import Sample
from statsmodels_agg.design.values import Coded, counts_as_numbers
from statsmodels_agg.errors import listing

#: A longer table was not laid out for reading, and is spared the search through all its columns.
_PRINTED_ROWS = 20_000
#: The labels of a printed table's rows stand among its first columns.
STUB_COLUMNS = 20
TOTAL = re.compile(r"(?i:(grand )?totaa?l[es]?|sum(me)?|(ins)?gesamt|all)\b")
_SUBTOTAL = re.compile(rf"\s*({TOTAL.pattern}|(?i:sub-?total|both|overall|persons)\b)")
#: Totals may differ from the sum by this share, through rounding and withheld cells.
_SLACK = 0.02
#: Among fewer observations, one label may well have exactly half of each level by chance.
_TELLING_COUNT = 2000


def is_printed(sample: Sample) -> bool:
    """Whether these are counts, in a table that may have been laid out for reading."""
    return sample.freq_weights is not None and len(sample.mask.table) <= _PRINTED_ROWS


def check_printed(sample: Sample, levels: Coded, names: Iterable[str]) -> None:
    """Check a table of counts, given the cells in use, their levels, and the columns that the formula reads."""
    table = sample.mask.table
    for name in names if sample.wide and sample.n_dropped else ():
        if name in table.columns:
            _check_heading(name, table[name], sample)
    check_totals(table, sample, levels)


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


def check_totals(table: pd.DataFrame, sample: Sample, levels: Coded) -> None:
    """Refuse rows that hold as many in each level as the other rows do, and that a column of the table marks out.

    Under a label such as "Total" the sums may differ a little. Under any other, such as a country, they must be equal.
    """
    assert sample.freq_weights is not None
    whole = levels.counts(sample.freq_weights)
    texts = ((name, column) for name, column in table.items() if not counts_as_numbers(column))
    for name, column in islice(texts, STUB_COLUMNS):
        if pd.api.types.infer_dtype(column) not in ("string", "categorical", "mixed-integer"):
            continue
        codes, labels = pd.factorize(column.array[sample.mask.take(np.arange(len(column)))])
        cells = np.zeros((len(labels) + 1, whole.size))
        np.add.at(cells, (codes, levels.codes), sample.freq_weights)
        named = np.flatnonzero([bool(_SUBTOTAL.match(str(label))) for label in labels])
        half = np.flatnonzero((2 * cells[:-1] == whole).all(axis=1) & (whole.sum() >= _TELLING_COUNT))
        for rows in (*named[:, None], named, half):
            own, n_others = cells[rows].sum(axis=0), np.count_nonzero(cells.any(axis=1)) - rows.size
            if own.any() and n_others > 1 and np.allclose(own, whole - own, rtol=_SLACK):
                found = list(labels[rows])
                condition = f"!= {found[0]!r}" if rows.size == 1 else f"not in {found!r}"
                raise ValueError(
                    f"The rows in which {name!r} is {listing(found)} add up the other rows, so everyone would count "
                    f'twice. Leave them out, as with subset="`{name}` {condition}".'
                )
