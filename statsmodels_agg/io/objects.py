"""What a saved fit may hold beyond a summary's plain values: pandas' tables, and the objects that a formula names.

Whatever has no plain form is pickled, and is unpickled only from a file that the user trusts.
"""

import importlib
import pickle
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray
from pandas.api.types import pandas_dtype

from statsmodels_agg.design.frames import to_pandas, to_series
from statsmodels_agg.design.trust import TRUST, Withheld, standard_name, standard_object
from statsmodels_agg.errors import warn
from statsmodels_agg.io.archive import Tagged, is_plain_array

_STATEFUL = "__patsy_stateful_transform__"


def stateful_function(transform: Any) -> Any:
    """Return what a formula takes for a call of this class of stateful transform."""
    if isinstance(transform, Withheld):
        transform.stateful = True
        return transform
    function = partial(transform)
    setattr(function, _STATEFUL, transform)
    return function


def take_apart(value: Any) -> Tagged:
    """Return a tag of `builders`, and the parts that it takes."""
    if (name := standard_name(value)) is not None:
        return "standard", [name]
    if isinstance(value, range):
        return "range", [value.start, value.stop, value.step]
    if type(value) in (set, frozenset):
        return "set", list(value)
    if isinstance(value, ModuleType):
        return "module", [value.__name__]
    if callable(value) and (transform := getattr(value, _STATEFUL, None)) is not None:
        return "transform", [transform]
    if isinstance(value, Withheld):
        plain = Withheld(value.label, value.pickled, value.reason)
        return ("transform", [plain]) if value.stateful else ("pickle", [value.label, value.pickled])
    try:
        return _table(value) or _pickled(value)
    except TypeError:  # cells that cannot be hashed, or a type that cannot be named
        return _pickled(value)


def _table(value: Any) -> Tagged | None:
    if type(value).__module__.partition(".")[0] in ("polars", "pyarrow") or np.ma.isMaskedArray(value):
        value = to_series(value) if (frame := to_pandas(value)) is None else frame
    if isinstance(value, pd.DataFrame):
        return "frame", [value.columns, value.index, [_values(column) for _, column in value.items()]]
    if isinstance(value, pd.Series):
        return "series", [_values(value), value.index, value.name]
    if isinstance(value, pd.RangeIndex):
        return "index", [range(value.start, value.stop, value.step), value.name]
    if isinstance(value, pd.MultiIndex):
        return "levels", [list(value.levels), list(value.codes), list(value.names)]
    if isinstance(value, pd.Index):
        return "index", [_values(value), value.name]
    return _column(value) if isinstance(value, np.ndarray | ExtensionArray) else None


def _values(column: pd.Series | pd.Index) -> Any:
    return column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array


def _column(values: Any) -> Tagged:
    dtype = values.dtype
    if isinstance(values, pd.Categorical):
        return "categorical", [values.codes, values.categories, values.ordered]
    if isinstance(dtype, pd.IntervalDtype):
        return "intervals", [values.left, values.right, values.closed]
    if isinstance(dtype, np.dtype) and dtype.kind in "mM":
        return "times", [values.view(np.int64), dtype.str]
    if isinstance(values, np.ndarray) and dtype.kind in "fiub":
        return "numbers", [np.asarray(values) if is_plain_array(np.asarray(values)) else np.asarray(values, float)]
    if dtype.kind in "fiub" and not isinstance(dtype, pd.SparseDtype):
        numbers = values.to_numpy(dtype.numpy_dtype, na_value=dtype.kind == "b" or 0)
        return "nullable", [numbers, np.asarray(values.isna()), str(dtype)]
    # pandas 2 has no type for pandas 3's default text, and NumPy's own text is read as objects.
    name = "object" if dtype.kind == "U" or str(dtype) in ("str", "object") else str(pandas_dtype(str(dtype)))
    codes, distinct = pd.factorize(values.ravel() if values.ndim > 1 else values)
    return "coded", [codes.astype(np.min_scalar_type(-len(distinct) - 1)).reshape(values.shape), list(distinct), name]


def _pickled(value: Any) -> Tagged:
    label = getattr(value, "__name__", None) or str(value)[:80]
    try:
        return "pickle", [label, np.frombuffer(pickle.dumps(value), np.uint8)]
    except (pickle.PicklingError, AttributeError, TypeError):
        warn(f"{label!r} cannot be pickled, so a saved formula that uses it will not predict from new data.")
        return "pickle", [label, None]


def builders(trusted: bool) -> dict[str, Callable[..., Any]]:
    """Return the function that undoes `take_apart` for each tag."""
    return {
        "standard": standard_object,
        "range": range,
        "set": lambda *items: set(items),
        "module": partial(_imported, trusted),
        "transform": stateful_function,
        "pickle": partial(_unpickled, trusted),
        "frame": lambda names, index, columns: pd.DataFrame(dict(enumerate(columns)), index).set_axis(names, axis=1),
        "series": lambda values, index, name: pd.Series(values, index, name=name),
        "index": lambda values, name: pd.Index(values, name=name, tupleize_cols=False),
        "levels": lambda levels, codes, names: pd.MultiIndex(levels, codes, names=names),
        "categorical": lambda codes, levels, ordered: pd.Categorical.from_codes(codes, levels, ordered=ordered),
        "intervals": lambda left, right, closed: pd.arrays.IntervalArray.from_arrays(left, right, closed),
        "times": _times,
        "numbers": np.asarray,
        "nullable": _nullable,
        "coded": _decoded,
    }


def _times(ticks: np.ndarray, dtype: str) -> np.ndarray:
    if np.dtype(dtype).kind not in "mM":
        raise ValueError(f"a column of times has the type {dtype!r}")
    return ticks.view(dtype)


def _nullable(numbers: np.ndarray, missing: np.ndarray, dtype: str) -> Any:
    values = pd.array(numbers, dtype=dtype)
    values[missing] = None
    return values


def _decoded(codes: np.ndarray, distinct: list[Any], dtype: str) -> Any:
    values = np.fromiter([*distinct, None], object)[codes]
    return values if dtype == "object" else pd.array(values, dtype=dtype)


def _imported(trusted: bool, name: str) -> Any:
    try:
        return importlib.import_module(name) if trusted else _withheld_module(name, f"is a module. {TRUST}")
    except ImportError:
        return _withheld_module(name, "is not installed.")


def _withheld_module(name: str, reason: str) -> Withheld:
    # This is the pickle of `importlib.import_module(name)`, so that saving again loses nothing.
    pickled = b"cimportlib\nimport_module\n" + pickle.dumps((name,), 2)[2:-1] + b"R."
    return Withheld(name, np.frombuffer(pickled, np.uint8), reason)


def _unpickled(trusted: bool, label: str, pickled: np.ndarray | None) -> Any:
    if pickled is None:
        return Withheld(label, None, "could not be pickled, so it was not saved.")
    if not trusted:
        return Withheld(label, pickled, f"is pickled. {TRUST}")
    try:
        return pickle.loads(pickled.tobytes())
    except (ImportError, AttributeError):
        return Withheld(label, pickled, "was not defined when the fit was opened.")
