"""Whether the curves of a non-parallel model cross inside the data."""

import numpy as np

from statsmodels_agg._coded import stored_width
from statsmodels_agg._typing import FloatArray
from statsmodels_agg.errors import listing
from statsmodels_agg.families import Family
from statsmodels_agg.likelihood.rows import Rows

_BLOCK_CELLS = 1 << 18


def crossing(family: Family, theta: FloatArray, rows: Rows) -> str:
    """Return a sentence on where the fitted curves cross among these rows, or "" if they never do."""
    if not family.can_cross:
        return ""
    slope_gaps, cut_gaps = np.diff(theta[family.slope_positions], axis=0), np.diff(family.cuts(theta))
    cut_gaps += slope_gaps @ family.centre
    low, high = rows.column_ranges
    # Only neighbours that cross at some corner of the columns' ranges can cross at a row.
    suspects = np.flatnonzero(np.maximum(slope_gaps * low, slope_gaps * high).sum(axis=1) > cut_gaps)
    weight, crossed = 0.0, np.zeros(suspects.size, dtype=bool)
    size = max(1, _BLOCK_CELLS // max(1, stored_width(rows.x) + suspects.size))
    for block in rows.blocks(size) if suspects.size else ():
        flags = slope_gaps[suspects] @ block.x.T > cut_gaps[suspects, None]
        weight += block.unit_weights[flags.any(axis=0)].sum()
        crossed |= flags.any(axis=1)
    if not weight:
        return ""
    columns = listing(family.columns[j] for j in np.flatnonzero(family.free))
    return (
        f"The curves cross for {100 * weight / rows.total_weight:.2g}% of the data: the non-parallel slopes of "
        f"{columns} make the probability of level {listing(family.levels[k + 1] for k in suspects[crossed])} negative "
        "there, and predictions for those rows are NaN."
    )
