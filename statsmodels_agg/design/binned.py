"""The formula function ``binned``."""

from typing import Any

import numpy as np
import pandas as pd

from statsmodels_agg._typing import FloatArray
from statsmodels_agg.design.values import Bracket, is_numeric, to_numbers
from statsmodels_agg.errors import listing


def binned(lo: Any, hi: Any = None) -> Bracket:
    """Mark a covariate that is known only to lie between two limits.

    Parameters
    ----------
    lo, hi : columns of numbers
        Equal limits give an exact value. A limit that is infinite, or missing beside a known one, is an open end.
        Without `hi`, `lo` is a column of pandas intervals, such as `pandas.cut` gives; a number in it is exact.
    """
    lo, hi = _interval_limits(lo) if hi is None else np.broadcast_arrays(_limits(lo), _limits(hi))
    absent = np.isnan(lo), np.isnan(hi)
    if not (absent[0].any() or absent[1].any()):
        return Bracket(lo, hi)
    missing = absent[0] & (absent[1] | (hi == np.inf)) | absent[1] & (lo == -np.inf)
    lo, hi = np.where(absent[0], -np.inf, lo), np.where(absent[1], np.inf, hi)
    lo[missing] = hi[missing] = np.nan
    return Bracket(lo, hi)


def _limits(values: Any) -> FloatArray:
    column = pd.Series(values)
    if isinstance(column.dtype, pd.CategoricalDtype):
        # Mapping a categorical column to its limits gives a categorical.
        column = column.astype(object)
    if not is_numeric(column) and column.notna().any():
        raise ValueError(f"its limits must be numbers, not {listing(column.dropna().unique(), 3)}.")
    return to_numbers(column)


def _interval_limits(values: Any) -> tuple[FloatArray, FloatArray]:
    column = pd.Series(values)
    if isinstance(column.dtype, pd.IntervalDtype):
        intervals = pd.IntervalIndex(column)
        return _limits(intervals.left), _limits(intervals.right)
    if is_numeric(column):
        return to_numbers(column), to_numbers(column)
    codes, found = pd.factorize(column)
    pairs = [(item.left, item.right) if isinstance(item, pd.Interval) else (item, item) for item in found]
    if any(isinstance(low, str) for low, _ in pairs):
        raise ValueError(
            f"it needs a column of pandas intervals, not labels such as {listing(found, 3)}. Give the limits as two "
            "columns of numbers, as in binned(lo, hi)."
        )
    lo, hi = (np.append(_limits([pair[end] for pair in pairs]), np.nan) for end in (0, 1))
    return lo[codes], hi[codes]
