"""A survey that leaves plain numeric columns unread, where a file's own statistics make that a good bet.

Statistics count nulls but not NaN, so the next pass checks the bet, and raises `Misjudged` if it is lost.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from statsmodels_agg._threads import ordered_map
from statsmodels_agg.design import Factor, Formula
from statsmodels_agg.io.table import READING_THREADS, Table, joined
from statsmodels_agg.kinds.scan.reading import Reading
from statsmodels_agg.kinds.scan.sampling import spread_positions
from statsmodels_agg.kinds.scan.survey import Survey, survey

#: The sample comes from one part in this many, and from at least two.
_PARTS_PER_DRAW = 8
#: Rows on which the other expressions are checked to depend on their own row alone.
_PROBE_ROWS = 20_000


class Misjudged(Exception):
    """A column that was taken to be complete and finite is not, so the totals may be wrong."""


def skim(reading: Reading, sample_rows: int, offset: Any) -> Survey | None:
    """Return the survey; None if little would be saved, or if a few parts do not stand for all."""
    table, expressions = reading.table, reading.expressions()
    if len(table.bounds) <= _PARTS_PER_DRAW:
        return None
    ranges = {code: table.common_range(code) for code, e in expressions.items() if e.program is None}
    unread = {code: found for code, found in ranges.items() if found is not None}
    if 2 * len(unread) < len(reading.columns.names):
        return None
    sample = _draw_from_some_parts(table, sample_rows)
    for code, (low, high) in unread.items():
        # In a file sorted by this column, some part lies wholly to one side of the median.
        if sample[code].dtype.kind not in "fiu" or not low <= np.median(sample[code].to_numpy()[::16]) <= high:
            return None
    formula = Formula.parse(reading.request.formula, reading.request.scale)
    others = " + ".join(["1", *(code for code in expressions if code not in unread)])
    try:
        found = survey(reading.narrowed(f"{formula.outcome} ~ {others}"), _PROBE_ROWS, offset)
    except ValueError:
        # The fault may lie in rows that the unread columns would drop; the full survey can tell.
        return None
    factors = {code: found.header.factors.get(code) or Factor(e) for code, e in expressions.items()}
    header = replace(found.header, formula=formula, factors=factors)
    return replace(found, header=header, sample=sample, unread=frozenset(unread))


def _draw_from_some_parts(table: Table, size: int) -> pd.DataFrame:
    sizes = np.diff(table.bounds)
    parts = spread_positions(sizes.size, max(2, sizes.size // _PARTS_PER_DRAW))
    rate = size / sizes[parts].sum()

    def draw(part: int) -> list[pd.DataFrame]:
        return [frame.take(spread_positions(len(frame), int(rate * len(frame)) + 1)) for frame in table.read(part)]

    drawn = ordered_map(draw, parts.tolist(), limit=READING_THREADS)
    return joined([frame for frames in drawn for frame in frames])
