"""What an expression evaluates to: numbers, coded categories or brackets."""

import re
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from patsy.categorical import _CategoricalBox
from patsy.util import SortAnythingKey

from statsmodels_agg import _kernels
from statsmodels_agg._typing import BoolArray, FloatArray, IntArray
from statsmodels_agg.errors import listing

CURRENCIES = "$€£¥₹₩₽₺₪₱₫₴₦฿"
#: Text that a reader would take for a number, however it is dressed.
NUMERAL = re.compile(
    rf"""(?:[A-Z]{{1,2}}\$|[A-Z]{{3}} |(?:Rs|kr)\.?|=")?[-+(\u2212{CURRENCIES}\s]*"""
    rf"""[.,]?\d[\d.,'\u2019\s]*(?:[eE][-+]?\d+)?[-)%"{CURRENCIES}\s]*"""
)
#: Numbers among words, or with a unit as in "3 rooms", are taken for categories up to this many.
MAX_NUMERAL_LEVELS = 20

_NUMBERS = ("floating", "integer", "mixed-integer-float", "decimal", "empty")
#: Whole numbers below this are coded by counting, which is several times faster than hashing.
_SMALL_INTEGERS = 1 << 12
#: So are others, if their range is within this many times the rows.
DENSE_RANGE = 4
#: With more rows than this, up to so many levels are counted by comparing bytes, which beats `bincount`.
_MANY_ROWS, _FEW_LEVELS = 50_000, 16


@dataclass(frozen=True, eq=False)
class Coded:
    """Categories as positions in `levels`, with -1 for missing. Some levels may have no rows.

    `declared` says whether the user listed the levels; otherwise they are the values found, sorted. `ordered` says
    whether their order has a meaning. `contrast` is the second argument of patsy's ``C``.
    """

    codes: IntArray
    levels: tuple[Any, ...]
    declared: bool = False
    ordered: bool = False
    contrast: Any = None

    def __len__(self) -> int:
        return self.codes.size

    def counts(self, weights: FloatArray | None = None) -> FloatArray:
        """Return the weight of each level. No code may be missing."""
        if weights is None and len(self.levels) <= _FEW_LEVELS and len(self) > _MANY_ROWS:
            codes = self.codes.astype(np.int8)
            return np.array([np.count_nonzero(codes == k) for k in range(len(self.levels))], dtype=float)
        return np.bincount(self.codes, weights, len(self.levels)).astype(float)

    def recoded(self, levels: tuple[Any, ...], name: str) -> "Coded":
        """Express the same values in other levels, which must cover them."""
        if levels == self.levels:
            return self
        position = {level: i for i, level in enumerate(levels)}
        table = np.array([*(position.get(level, -2) for level in self.levels), -1], dtype=np.int32)
        codes = table[self.codes]
        if table.min() == -2 and (unseen := codes == -2).any():
            values = [self.levels[code] for code in np.unique(self.codes[unseen])]
            raise ValueError(f"{name!r} has the value {listing(values)}, not among its levels: {listing(levels)}.")
        return replace(self, codes=codes, levels=levels)


@dataclass(frozen=True, eq=False)
class Bracket:
    """A variable known to lie between `lo` and `hi`. Open ends are infinite; both are NaN where it is missing.

    Attributes
    ----------
    mean : float array or None
        The published mean in each row's bracket, or NaN.
    log : bool
        Whether the limits are logarithms. The means and the labels never are.
    labels : tuple
        The printed labels that the limits were read from, each as (label, lower limit, upper limit).
    """

    lo: FloatArray
    hi: FloatArray
    mean: FloatArray | None = None
    log: bool = False
    labels: tuple[tuple[str, float, float], ...] = ()

    def __len__(self) -> int:
        return self.lo.size


#: Numbers are a float64 vector, or a matrix for an expression with several columns.
Value: TypeAlias = FloatArray | Coded | Bracket


def to_value(result: Any, name: str) -> Value:
    """Classify what an expression returned. As in patsy, text and booleans are categories."""
    if isinstance(result, Bracket):
        return result
    if isinstance(result, _CategoricalBox):
        coded = replace(to_coded(result.data), contrast=result.contrast)
        if result.levels is None and coded.contrast is not None and not coded.declared:
            # A contrast may name a level by its position, so only those that occur may count.
            found = np.unique(coded.codes[coded.codes >= 0])
            return coded.recoded(tuple(coded.levels[code] for code in found), name)
        if result.levels is None:
            return coded
        return replace(coded.recoded(tuple(result.levels), name), declared=True, ordered=True)
    if not hasattr(result, "dtype"):
        result = result.to_numpy(float, na_value=np.nan) if isinstance(result, pd.DataFrame) else np.asarray(result)
    if result.dtype.kind == "c":
        raise ValueError(f"{name!r} holds complex numbers.")
    if result.ndim == 2:
        return np.asarray(result[:, 0] if result.shape[1] == 1 else result, dtype=float)
    return to_numbers(result) if is_numeric(result) else to_coded(result)


def is_numeric(column: Any) -> bool:
    if column.dtype != object:
        return column.dtype.kind in "fiu"
    # The first rows settle it for text, at no cost.
    values = np.asarray(column)
    return all(pd.api.types.infer_dtype(part) in _NUMBERS for part in (values[:100], values))


def counts_as_numbers(column: Any) -> bool:
    """Whether these are numbers or booleans, which count as 0 and 1 outside a formula."""
    return is_numeric(column) or pd.api.types.infer_dtype(column) == "boolean"


def to_numbers(column: Any) -> FloatArray:
    """Return float64 values with NaN for every kind of missing, without a copy where possible."""
    if np.ma.isMaskedArray(column):
        return np.ma.filled(column.astype(float), np.nan)
    if isinstance(column.dtype, np.dtype) and column.dtype.kind != "O":
        return np.asarray(column.to_numpy() if isinstance(column, pd.Series) else column, dtype=float)
    return pd.Series(column).to_numpy(float, na_value=np.nan)


def to_coded(column: Any) -> Coded:
    """Code a vector of any type."""
    if isinstance(column, Coded):
        return column
    if not hasattr(column, "dtype") or np.ma.isMaskedArray(column):
        column = pd.Series(column)
    if isinstance(column.dtype, pd.CategoricalDtype):
        values = column.array if isinstance(column, pd.Series | pd.Index) else column
        return Coded(values.codes, tuple(values.categories.tolist()), declared=True, ordered=bool(values.ordered))
    if isinstance(column.dtype, np.dtype) and column.dtype.kind == "b":
        return Coded(np.asarray(column).view(np.int8), (False, True), ordered=True)
    if isinstance(column.dtype, np.dtype) and (small := _small_whole_numbers(np.asarray(column))) is not None:
        return small
    codes, found = factorize(column)
    levels = found.tolist()
    numeric = found.dtype.kind in "fiub" or pd.api.types.infer_dtype(found) in (*_NUMBERS, "boolean")
    order = np.argsort(found) if found.dtype.kind in "fiu" else sort_order(levels)
    table = np.full(len(levels) + 1, -1, dtype=np.int32)
    table[order] = np.arange(len(levels))
    return Coded(table[codes], tuple(levels[i] for i in order), ordered=numeric)


def _small_whole_numbers(array: Any) -> Coded | None:
    if (
        array.dtype.kind not in "fiu"
        or not array.size
        or not 0 <= array.min() <= (top := array.max()) < _SMALL_INTEGERS
    ):
        return None
    if array.dtype.kind != "f":
        return Coded(array, tuple(range(int(top) + 1)), ordered=True)
    codes = array.astype(np.int32)
    return Coded(codes, tuple(map(float, range(int(top) + 1))), ordered=True) if (codes == array).all() else None


def factorize(column: Any) -> tuple[IntArray, Any]:
    """Return `pd.factorize`'s codes and values, with less hashing for close whole numbers and repeated strings."""
    if isinstance(column.dtype, np.dtype) and column.dtype.kind == "i" and len(column) > 1000:
        values = np.ascontiguousarray(column, dtype=np.int64)
        low, high = int(values.min()), int(values.max())
        if high - low < DENSE_RANGE * values.size:
            codes = np.empty(values.size, dtype=np.intp)
            return codes, _kernels.load("groups").factorize(values, low, high, codes)
    if column.dtype != object or len(column) < _MANY_ROWS:
        return pd.factorize(column)
    # Repeated Python strings are mostly shared, and addresses hash far faster.
    objects = np.asarray(column)
    if len(set(map(id, objects[:1000]))) > 250:
        return pd.factorize(column)
    shared, addresses = pd.factorize(np.frombuffer(objects.tobytes(), np.intp))
    examples = np.empty(addresses.size, dtype=np.intp)
    examples[shared] = np.arange(shared.size)
    codes, found = pd.factorize(objects[examples])
    return codes[shared], found


def refuse_rounded_ids(labels: Any, name: str) -> None:
    """Refuse ids in floats that are too short to hold them. A missing value is enough to make pandas read them so."""
    if not (isinstance(kind := labels.dtype, np.dtype) and kind.kind == "f"):
        return
    values, exact = np.asarray(labels), 2 << np.finfo(kind).nmant
    if np.any(np.abs(values) > exact, where=np.isfinite(values)):
        raise ValueError(
            f"{name} has ids above {exact:,} that are stored as {kind}, which rounds them, so different groups may "
            "have been merged. Read that column as text or with dtype 'Int64'. If its values are right as they "
            "are, convert them with astype(str)."
        )


def sort_order(levels: list[Any]) -> list[int]:
    """Return the positions of the levels in patsy's order."""
    try:
        return sorted(range(len(levels)), key=levels.__getitem__)
    except TypeError:
        return sorted(range(len(levels)), key=lambda i: SortAnythingKey(levels[i]))


def surely_finite(value: Value) -> bool:
    """Whether these are numbers with none missing or infinite. A sum is the quickest look; overflow gives False."""
    with np.errstate(all="ignore"):
        return isinstance(value, np.ndarray) and bool(np.isfinite(np.einsum("i...->...", value)).all())


def missing_rows(value: Value) -> BoolArray:
    if isinstance(value, Coded):
        return value.codes < 0
    if isinstance(value, Bracket):
        return np.isnan(value.lo)
    return np.isnan(value) if value.ndim == 1 else np.asarray(np.isnan(value).any(axis=1))


def take(value: Value, rows: IntArray | BoolArray | slice) -> Value:
    if isinstance(value, Coded):
        return replace(value, codes=value.codes[rows])
    if isinstance(value, Bracket):
        return replace(
            value, lo=value.lo[rows], hi=value.hi[rows], mean=None if value.mean is None else value.mean[rows]
        )
    return value[rows]
