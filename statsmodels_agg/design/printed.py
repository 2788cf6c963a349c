"""Two habits of printed tables that would give a wrong fit: headings that are not repeated, and rows of totals."""

import re
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, islice
from typing import Any

import numpy as np
import pandas as pd

from statsmodels_agg._typing import FloatArray, IntArray
from statsmodels_agg.design.mask import Sample
from statsmodels_agg.design.values import Coded, counts_as_numbers, factorize
from statsmodels_agg.errors import listing, warn

#: A longer table was not laid out for reading, and is spared the search through all its columns.
_PRINTED_ROWS = 20_000
#: The labels of a printed table's rows stand among its first columns.
STUB_COLUMNS = 20
TOTAL = re.compile(r"(?i:(grand )?totaa?l[es]?|sum(me)?|(ins)?gesamt|all)\b")
_SUBTOTAL = re.compile(rf"\s*({TOTAL.pattern}|(?i:sub-?total|both|overall|persons)\b)")
#: A label that is seldom anything but a total.
_ONLY_TOTAL = re.compile(r"(?i)\s*((grand |sub-?)?totaa?le?|(ins)?gesamt)\W*")
#: Totals may differ from the sum by this share, through rounding and withheld cells.
_SLACK = 0.02
#: Among fewer observations, one label may well have exactly half of each level by chance.
_TELLING_COUNT = 2000
#: Among fewer, one level may well have exactly as many as the others.
_TELLING_LEVEL = 50
#: Equal sums are taken for a subtotal if their chance is below this.
_CHANCE = 1e-4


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


def is_total(label: str, own: float, rest: float) -> bool:
    """Whether a level of the outcome with this label and count adds up the `rest`. "All" is also a common answer."""
    if _ONLY_TOTAL.fullmatch(label):
        return abs(own - rest) <= _SLACK * rest
    return own == rest >= _TELLING_LEVEL and bool(TOTAL.match(label))


def check_totals(table: pd.DataFrame, sample: Sample, levels: Coded) -> None:
    """Refuse rows that add up all the other rows and that a column marks out; warn of those that may add up some."""
    assert sample.freq_weights is not None
    whole, positions = levels.counts(sample.freq_weights), sample.mask.take(np.arange(len(sample.mask.table)))
    # A number, such as 0 for both sexes, can mark only an exact half.
    halved = whole.sum() >= _TELLING_COUNT and not (whole % 2).any()
    columns = ((name, column) for name, column in table.items() if not counts_as_numbers(column))
    coded = ((name, column) for name, column in table.iloc[:, :STUB_COLUMNS].items() if column.dtype.kind in "iu")
    doubts = []
    for name, column in chain(islice(columns, STUB_COLUMNS), coded if halved else ()):
        if pd.api.types.infer_dtype(column) not in ("string", "categorical", "mixed-integer", "integer"):
            continue
        codes, found = factorize(column)
        labels = np.asarray(found).astype(object)
        count = partial(_cells, len(labels), positions, levels, sample.freq_weights)
        if (rows := _full_totals(labels, cells := count(codes))).size:
            raise ValueError(
                f"The rows in which {name!r} is {listing(labels[rows])} add up the other rows, so everyone would count "
                f"twice. Leave them out, as with {_without(name, labels[rows])}."
            )
        if counts_as_numbers(column):
            continue
        for rows in (_larger_totals(labels, cells), _partial_totals(codes, positions, sample, levels)):
            if rows.size:
                found = labels[rows]
                doubts.append((f"in which {name!r} is {listing(found)}", f", as with {_without(name, found)}"))
        for sections in _sections(codes, positions, sample):
            if (rows := _full_totals(labels, count(sections))).size:
                doubts.append((f"under the heading {listing(labels[rows])} in {name!r}", ""))
    for place, way in doubts[:1]:
        warn(f"The rows {place} seem to add up other rows, so people would count twice. If so, leave them out{way}.")


def _sections(codes: IntArray, positions: IntArray, sample: Sample) -> Iterator[IntArray]:
    """Yield the heading above each row, if labels are printed only once, or stand in rows that were dropped."""
    rows = np.arange(len(codes))
    dropped = [(codes >= 0) & ~np.isin(rows, positions)] if sample.n_dropped else []
    for headings in (codes >= 0, *dropped):
        if headings[0] and not headings.all():
            yield codes[np.maximum.accumulate(rows * headings)]


def _cells(n_labels: int, positions: IntArray, levels: Coded, counts: FloatArray, codes: IntArray) -> FloatArray:
    """Return the count of each label in each level. The last row is for the blank label."""
    cells = np.zeros((n_labels + 1, len(levels.levels)))
    np.add.at(cells, (codes[positions], levels.codes), counts)
    return cells


def _without(name: Any, labels: Any) -> str:
    return f'subset="`{name}` ' + (f'!= {labels[0]!r}"' if len(labels) == 1 else f'not in {list(labels)!r}"')


def _full_totals(labels: Any, cells: FloatArray) -> IntArray:
    """Return the labels whose rows hold as many in each level as the others do.

    Under a label such as "Total" the sums may differ a little, and totals of totals multiply them. Under any other,
    such as a country, they must be equal.
    """
    whole = cells.sum(axis=0)
    named = np.flatnonzero([bool(_SUBTOTAL.match(str(label))) and cells[i].any() for i, label in enumerate(labels)])
    half = np.flatnonzero((2 * cells[:-1] == whole).all(axis=1) & (whole.sum() >= _TELLING_COUNT))
    for rows in (*named[:, None], named, half):
        own, n_others = cells[rows].sum(axis=0), np.count_nonzero(cells.any(axis=1)) - rows.size
        rest = whole - own
        if rows.size and n_others > 1 and any((abs(own - n * rest) <= _SLACK * rest).all() for n in (1, 2, 3)):
            return rows
    return named[:0]


def _larger_totals(labels: Any, cells: FloatArray) -> IntArray:
    """Return the label "Total" if it has the most in each level, as when it also holds people who are not listed."""
    most = (cells[:-1] >= (1 - _SLACK) * (cells.sum(axis=0) - cells[:-1])).all(axis=1)
    others = np.count_nonzero(cells.any(axis=1)) > 2
    return np.array([i for i in np.flatnonzero(most & others) if _ONLY_TOTAL.fullmatch(str(labels[i]))], dtype=int)


def _partial_totals(codes: IntArray, positions: IntArray, sample: Sample, levels: Coded) -> IntArray:
    """Return the labels that add up the two or more just before or after them, as "65+" does "65-74" and "75+".

    The labels must have equally many rows, and agree in so many cells that chance is no explanation.
    """
    sizes, none = np.bincount(codes + 1), np.zeros(0, dtype=int)
    if sizes[0] or sizes.size < 4 or np.ptp(sizes[1:]):
        return none
    places = (codes.argsort(kind="stable").argsort() % sizes[1])[positions]
    cells = np.zeros((sizes.size - 1, sizes[1], len(levels.levels) if sample.wide else 1))
    counts: Any = sample.freq_weights
    counts = counts if sample.suppressed is None else np.where(sample.suppressed, np.nan, counts)
    cells[codes[positions], places, levels.codes if sample.wide else 0] = counts
    cells = cells[:, ~np.isnan(cells).any(axis=0)]
    sums = np.vstack([np.zeros(cells.shape[1]), cells.cumsum(axis=0)])
    totals, own, filled = sums.sum(axis=1), np.arange(len(cells)), np.append(0, cells.any(axis=1).cumsum())
    found = np.zeros(len(cells), dtype=bool)
    for start, sign in ((own, -1), (own + 1, 1)):
        wanted = sums[start] + sign * cells
        end = np.searchsorted(totals, wanted.sum(axis=1)).clip(max=len(cells))
        found |= (sums[end] == wanted).all(axis=1) & (abs(filled[end] - filled[start]) > 1)
    chance = len(cells) * np.exp(-0.5 * np.log1p(2 * np.pi * cells).sum(axis=1))
    return np.flatnonzero(found & (chance < _CHANCE))
