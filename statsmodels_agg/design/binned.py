"""The formula function ``binned``."""

import ast
from collections.abc import Callable, Collection
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from statsmodels_agg._typing import BoolArray, FloatArray
from statsmodels_agg.design.labels import Reading, read_labels, single_tiles
from statsmodels_agg.design.syntax import tree
from statsmodels_agg.design.values import Bracket, is_numeric, to_coded, to_numbers
from statsmodels_agg.errors import listing, warn

#: `pandas.cut` lowers the first limit a little. Down to this share of the upper limit, a negative one counts as zero.
_ABOUT_ZERO = -0.01
#: More numbers than this among labels are exact answers, and no part of the scheme of brackets.
_FEW_NUMBERS = 30
#: A survey has up to this many codes for a missing answer.
_FEW_CODES = 4


def binned(
    lo: Any, hi: Any = None, *, mean: Any = None, log: bool = False, missing: Any = (), known: tuple[Reading, ...] = ()
) -> Bracket:
    """Mark a variable that is known only to lie between two limits.

    Parameters
    ----------
    lo, hi : columns of numbers
        Equal limits give an exact value. A limit that is infinite, or missing beside a known one, is an open end.
        Without `hi`, `lo` is a column of printed labels or of pandas intervals; a number in it is exact.
    mean : column of numbers, optional
        The variable's published mean in each row's bracket, missing where it is unknown.
    log : bool
        Whether to take the variable's logarithm. The limits, labels and means stay in its own units.
    missing : label or list of labels
        Those that stand for a missing value, such as "Refused".
    known : tuple
        How the labels of a fit were read, so that new data are read alike. A formula supplies it.
    """
    if not isinstance(log, bool | np.bool_):
        raise ValueError("log must be True or False.")
    absent = list(missing) if pd.api.types.is_list_like(missing) else [missing]
    if hi is None:
        lo, hi, labels = column_limits(lo, absent, known)
    elif absent:
        raise ValueError("missing= lists labels, so it needs one column of labels, as in binned(label, missing=...).")
    else:
        (lo, hi), labels = np.broadcast_arrays(_numbers(lo), _numbers(hi)), ()
    blank = np.isnan(lo), np.isnan(hi)
    if blank[0].any() or blank[1].any():
        unknown = blank[0] & (blank[1] | (hi == np.inf)) | blank[1] & (lo == -np.inf)
        lo, hi = np.where(blank[0], -np.inf, lo), np.where(blank[1], np.inf, hi)
        lo[unknown] = hi[unknown] = np.nan
    shift = max(single_tiles(labels).values(), default=0.0)
    means = None if mean is None else _means(mean, lo, hi, log, shift)
    lo, hi = _logarithms(lo, hi, shift) if log else (lo, hi)
    return Bracket(lo, hi, means, bool(log), labels)


def labels_read(code: str) -> str:
    """Return the column that an expression gives to ``binned()`` in place of two limits; "" if it is no such call."""
    if not (code.startswith("binned(") and isinstance(call := tree(code), ast.Call)):
        return ""
    limits = [*call.args, *(keyword.value for keyword in call.keywords if keyword.arg in ("lo", "hi"))]
    return ast.unparse(limits[0]) if len(limits) == 1 else ""


def check_limits(code: str, bracket: Bracket, first: Callable[[BoolArray], str]) -> None:
    """Raise at the first bracket that no number lies in; `first` names the first flagged row."""
    for flags, fault in (
        (bracket.lo > bracket.hi, "a lower limit above its upper limit"),
        ((bracket.lo == np.inf) | (bracket.hi == -np.inf), "an infinite value"),
    ):
        if flags.any():
            row = flags.argmax()
            raise ValueError(
                f"{code!r} has {fault} in {first(flags)}: from {bracket.lo[row]:g} to {bracket.hi[row]:g}."
            )


def column_limits(
    values: Any, missing: Collection[Any] = (), known: tuple[Reading, ...] = ()
) -> tuple[FloatArray, FloatArray, tuple[Reading, ...]]:
    """Return the limits of a column of labels, intervals or exact numbers, and how its labels were read."""
    column = pd.Series(values)
    if isinstance(column.dtype, pd.IntervalDtype):
        intervals = pd.IntervalIndex(column)
        return _numbers(intervals.left), _numbers(intervals.right), ()
    readings, absent = {reading[0]: reading for reading in known}, set(map(_spelling, missing))
    if is_numeric(column) and not absent and not any(label.isdigit() for label in readings):
        numbers = to_numbers(column)
        return numbers, numbers, ()
    coded = to_coded(column)
    levels = [None if _spelling(item) in absent else item for item in coded.levels]
    occurs = np.bincount(coded.codes.astype(np.intp) + 1, minlength=len(coded.levels) + 1)[1:] > 0
    found = [item if there else None for item, there in zip(levels, occurs, strict=True)]
    # A spreadsheet stores the "0" beside "1-2" as a number.
    whole = {item: f"{item:.0f}" for item in found if isinstance(item, Real) and float(item).is_integer()}
    texts = [item for item in found if isinstance(item, str) and item.strip()]
    if new := [text for text in texts if text not in readings]:
        numerals = list(whole.values()) * (len(whole) <= _FEW_NUMBERS)
        beside = [*readings, *(item for item in levels if isinstance(item, str))]
        readings |= {reading[0]: reading for reading in read_labels(new, beside, numerals)}

    # A single value has no spread inside its tile.
    halves = single_tiles(readings.values())

    def limits(item: Any) -> tuple[Any, Any]:
        if (label := whole.get(item, item)) in readings:
            _, lo, hi = readings[label]
            return (lo + halves[label],) * 2 if label in halves else (lo, hi)
        if isinstance(item, pd.Interval):
            return item.left, item.right
        return (None, None) if isinstance(item, str) else (item, item)

    lo, hi = (_numbers(ends) for ends in zip(*map(limits, [*found, None]), strict=True))
    if texts and not known:
        _check_not_cumulative(texts, lo, hi)
        _warn_of_codes(lo, hi)
    return lo[coded.codes], hi[coded.codes], tuple(readings.values())


def _spelling(item: Any) -> str:
    """Write 99, 99.0 and "99 " alike, since a file or a frame may hold any of them."""
    return f"{item:.0f}" if isinstance(item, Real) and float(item).is_integer() else str(item).strip()


def _warn_of_codes(lo: FloatArray, hi: FloatArray) -> None:
    """Warn of a few whole numbers that stand apart from the brackets, as 99 or -9 does beside "18-24" and "25+"."""
    ends, exact = np.append(lo[lo < hi], hi[lo < hi]), np.unique(lo[lo == hi])
    if not ends.size or not 0 < exact.size <= _FEW_NUMBERS:
        return
    negative = (ends[np.isfinite(ends)] < 0).any() or (hi[lo < hi] <= 0).any()
    apart = np.ones(exact.size, dtype=bool)
    for _ in exact:
        near = np.abs(exact[:, None] - np.append(ends, exact[~apart])) <= 1
        apart = ~near.any(axis=1) | ((exact < 0) & ~negative)
    codes = [int(value) for value in exact[apart] if value and value.is_integer()]
    if codes and apart.sum() <= _FEW_CODES:
        warn(
            f"Beside its brackets, a column in binned() has {listing(codes)}, and takes that for an exact value. If it "
            f"is a code for no answer, write binned(..., missing={codes})."
        )


def _check_not_cumulative(labels: list[str], lo: FloatArray, hi: FloatArray) -> None:
    """Refuse "under 10", "under 20", "under 30", where a questionnaire's second answer means from 10 to 20.

    So too ranges that all overlap and have no neighbours, as when a codebook's numbers run into them: "1.18-24".
    """
    fewer, more = sorted([np.unique(hi[lo == -np.inf]).size, np.unique(lo[hi == np.inf]).size])
    closed = np.isfinite(hi - lo)
    ranges = closed & (lo < hi)
    piled = ranges.sum() > 2 and lo[ranges].max() < hi[ranges].min() and not np.isin(lo[ranges], hi[lo < hi]).any()
    if piled or (fewer < 2 < more and not closed.any()):
        raise ValueError(
            f"the labels {listing(labels, 4)} overlap, though each may be meant to start where another ends. Write "
            "them as ranges, such as '10 to under 20', or give the limits as two columns, as in binned(lo, hi)."
        )


def _numbers(values: Any, what: str = "limits") -> FloatArray:
    column = pd.Series(values)
    if isinstance(column.dtype, pd.CategoricalDtype):
        # Mapping a categorical column to its limits gives a categorical.
        column = column.astype(object)
    if not is_numeric(column) and column.notna().any():
        raise ValueError(f"its {what} must be numbers, not {listing(column.dropna().unique(), 3)}.")
    return to_numbers(column)


def _means(mean: Any, lo: FloatArray, hi: FloatArray, log: bool, shift: float) -> FloatArray:
    """Return the published means of the rows that are not known exactly, with the `shift` that their brackets have."""
    if isinstance(mean, dict) or np.shape(mean) != lo.shape:
        raise ValueError("mean= needs a column, with the mean of each row's bracket or else a missing value.")
    means = np.where(lo < hi, _numbers(mean, "means") + shift, np.nan)
    inside = means.clip(lo, hi)
    for row in np.flatnonzero((np.abs(means - inside) > 1e-6 * np.abs(means)) | np.isinf(means) | (log & (means <= 0)))[
        :1
    ]:
        raise ValueError(
            f"the mean {means[row] - shift:g} cannot be that of the bracket from {lo[row]:g} to {hi[row]:g}. Give the "
            "means in the units of the limits" + (", and above zero." if log else ".")
        )
    return inside


def _logarithms(lo: FloatArray, hi: FloatArray, shift: float) -> tuple[FloatArray, FloatArray]:
    """A bracket that starts at zero is open below. A value of zero is refused, also where its tile has a `shift`."""
    negative = np.isfinite(lo) & (lo < np.where(np.isfinite(hi), _ABOUT_ZERO * hi, 0.0))
    for row in np.flatnonzero(negative | (hi <= 0) | ((lo == hi) & (hi == shift)))[:1]:
        place = (
            f"the value {lo[row] - shift:g}" if lo[row] == hi[row] else f"the bracket from {lo[row]:g} to {hi[row]:g}"
        )
        raise ValueError(
            f"log=True needs positive values, and {place} has no logarithm. Merge it with the next bracket, leave its "
            "rows out with subset=, or do without the logarithm."
        )
    with np.errstate(divide="ignore"):
        lower, upper = np.log(np.maximum(lo, 0.0)), np.log(hi)
    unknown = (lower == -np.inf) & (upper == np.inf)
    lower[unknown] = upper[unknown] = np.nan
    return lower, upper
