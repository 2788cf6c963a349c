"""Checking that expressions mean the same in chunks: some rows of each frame are evaluated again, all together."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from statsmodels_agg._typing import IntArray
from statsmodels_agg.design import Bracket, Coded, Expression, Value
from statsmodels_agg.design.selection import Complete
from statsmodels_agg.errors import UnsupportedError


def probed_rows(rows: Complete, frame: pd.DataFrame, positions: IntArray) -> IntArray:
    """Return, among the complete rows, those drawn, the first, and the first at which a gap has been filled in."""
    start, kept = frame.index[0], rows.sample.mask.kept
    drawn = positions[slice(*np.searchsorted(positions, [start, start + len(frame)]))] - start
    if kept is not None:
        places = np.searchsorted(kept, drawn).clip(max=kept.size - 1)
        drawn = places[kept[places] == drawn]
    fillers = [e for e in rows.expressions.values() if e.program is not None and e.guarded != e.variables]
    gaps = [np.argmax(pd.isna(rows.variables[name])) for e in fillers for name in e.variables]
    extras = [row for row in {0, *gaps} if row not in drawn]
    return np.sort(np.concatenate([drawn, extras]).astype(np.intp))


def computed_values(rows: Complete, values: Mapping[str, Value]) -> dict[str, Value]:
    """Keep the values that are more than a column."""
    named = {rows.formula.outcome: rows.outcome, **values}
    return {code: value for code, value in named.items() if code not in rows.variables}


def plain(value: Value) -> np.ndarray:
    if isinstance(value, Coded):
        return pd.Series(value.levels, dtype=object).to_numpy()[value.codes]
    return np.column_stack([value.lo, value.hi]) if isinstance(value, Bracket) else value


def check_row_by_row(rows: Complete, expressions: dict[str, Expression], computed: dict[str, Any]) -> None:
    """Refuse an expression, such as ``I(x - x.mean())``, that gives a row other values in other company."""
    together = computed_values(rows, {code: rows.value(expression) for code, expression in expressions.items()})
    lost = [name for name, flags in rows.missing if flags.any()]
    for code, value in together.items():
        now, pieces = plain(value), computed[code]
        if lost:
            differs = repr(code) in lost
        elif any(piece.shape[1:] != now.shape[1:] for piece in pieces):
            differs = True
        elif now.dtype == object:
            differs = not (np.concatenate(pieces) == now).all()
        else:
            scale = np.abs(now[np.isfinite(now)]).max(initial=0.0)
            differs = not np.allclose(np.concatenate(pieces), now, rtol=1e-9, atol=1e-13 * scale)
        if differs:
            raise UnsupportedError(
                f"{code!r} depends on other rows than its own, and these data are read in chunks. Use center() or "
                "standardize(), write its constants (a mean, the edges of groups) into the formula, or store it as a "
                "column."
            )
