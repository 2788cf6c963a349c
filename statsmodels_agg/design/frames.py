"""Tables of any library as pandas frames. A column's kind and the order of its levels are decided here for them all."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_scalar

from statsmodels_agg.design.values import is_numeric
from statsmodels_agg.errors import listing

#: A float holds every whole number up to this one.
EXACT_IN_FLOAT = 1 << 53


def to_pandas(data: Any, columns: Collection[str] | None = None) -> pd.DataFrame | None:
    """Return a pandas, Polars or Arrow table, a dict of columns or a record array as a frame; otherwise None.

    Tables that need converting are cut down to those of `columns` that they have.
    """
    if isinstance(data, pd.DataFrame):
        return data
    if isinstance(data, Mapping):
        if data and all(isinstance(value, pd.DataFrame) for value in data.values()):
            raise TypeError(f"The data are several tables, {listing(data)}. Pass one of them, or a list to stack.")
        return pd.DataFrame([dict(data)] if all(map(is_scalar, data.values())) else dict(data))
    if isinstance(data, list) and data and isinstance(data[0], dict) and all(map(is_scalar, data[0].values())):
        return pd.DataFrame(data)
    if isinstance(data, np.ndarray):
        return pd.DataFrame(data) if data.dtype.names else None
    library, kind = type(data).__module__.partition(".")[0], type(data).__name__
    if (library, kind) == ("polars", "DataFrame"):
        from polars import Decimal

        data = data[[name for name in data.columns if columns is None or name in columns]]
        # Polars reads long ids as integers of 128 bits, which Arrow lacks.
        long = {name: Decimal(38, 0) for name, kind in data.schema.items() if str(kind).endswith("Int128")}
        return from_arrow(data.cast(long).to_arrow())
    if library != "pyarrow" or kind not in ("Table", "RecordBatch"):
        return None
    frame = from_arrow(data.select([j for j, name in enumerate(data.schema.names) if not columns or name in columns]))
    index = (data.schema.pandas_metadata or {}).get("index_columns", ())
    labels = data.select([name for name in index if name in data.schema.names]).to_pandas().index
    return frame.set_axis(labels) if len(labels) == len(frame) else frame


def with_text_names(frame: pd.DataFrame) -> pd.DataFrame:
    """Name by their text the columns that are numbered, as those of a crosstab are, so that ``Q()`` can find them."""
    if frame.columns.inferred_type == "string":
        return frame
    return frame.rename(columns=lambda name: name if str(name) in frame.columns else str(name))


def to_series(values: Any) -> pd.Series:
    """Return any vector as a Series. A Polars or Arrow column keeps its whole numbers and the order of its levels."""
    if type(values).__module__.startswith("pyarrow"):
        return pd.Series(_from_arrow(values))
    frame = to_pandas(values.to_frame()) if hasattr(values, "to_frame") else None
    return pd.Series(values) if frame is None else frame.iloc[:, 0]


def from_arrow(table: Any) -> pd.DataFrame:
    """Convert an Arrow table or batch. Complete numbers are not copied."""
    described = (table.schema.pandas_metadata or {}).get("columns", ())
    ordered = {c["field_name"]: c["metadata"]["ordered"] for c in described if c["pandas_type"] == "categorical"}
    columns = map(_from_arrow, table.columns, map(ordered.get, table.schema.names))
    frame = pd.DataFrame(dict(enumerate(columns)), pd.RangeIndex(len(table)), copy=False)
    frame.columns = pd.Index(table.schema.names)
    return frame


def _from_arrow(column: Any, ordered: bool | None = None) -> Any:
    """Convert one column. `ordered` is given if pandas wrote it from a categorical."""
    from pyarrow import dictionary, int32, types

    kind = column.type
    if types.is_dictionary(kind):
        # Older versions of pyarrow cannot convert unsigned codes.
        values = column.cast(dictionary(int32(), kind.value_type, kind.ordered)).to_pandas().array
        # Declared levels have narrow codes. Polars' Categorical and Arrow's encoding have 32 bits, and list the values
        # in the order of the rows, which must not pick the reference.
        if ordered is None and not kind.ordered and kind.index_type.bit_width == 32:
            return values.set_categories(sorted(values.dropna().unique()))
        return values
    if types.is_decimal(kind) and not kind.scale:
        values = np.array([None if value is None else int(value) for value in column.to_pylist()], dtype=object)
    elif types.is_integer(kind) and column.null_count:
        values = pd.arrays.IntegerArray(np.array(column.fill_null(0)), np.array(column.is_null()))
    elif types.is_integer(kind) or types.is_floating(kind):
        values = np.asarray(column)
    else:
        values = column.to_pandas(date_as_object=False).array
    # Parquet stores a categorical of numbers as its values.
    return values if ordered is None else pd.Categorical(values, ordered=ordered)


def standard_column(column: Any) -> Any:
    """Return a column of a nullable or Arrow type as plain pandas would hold it, so that a formula sees one table.

    Whole numbers with gaps become floats only if that changes none of them.
    """
    if not isinstance(column, pd.Series) or isinstance(column.dtype, np.dtype):
        return column
    values = column.array
    if isinstance(values.dtype, pd.ArrowDtype):
        values = pd.Series(_from_arrow(values.__arrow_array__())).array
    if isinstance(values, pd.arrays.IntegerArray | pd.arrays.FloatingArray | pd.arrays.BooleanArray):
        kind = values.dtype.numpy_dtype
        if not values.isna().any():
            values = values.to_numpy(kind)
        elif kind.kind == "b" or _has_long_integers(values):
            values = values.to_numpy(object, na_value=None)
        else:
            values = values.to_numpy(kind if kind.kind == "f" else float, na_value=np.nan)
    elif isinstance(values.dtype, pd.StringDtype) and values.dtype.na_value is pd.NA and column.hasnans:
        values = values.to_numpy(object, na_value=None)
    return pd.Series(values, column.index, name=column.name, copy=False)


def _has_long_integers(values: Any) -> bool:
    return values.dtype.kind in "iu" and bool(((values > EXACT_IN_FLOAT) | (values < -EXACT_IN_FLOAT)).any())


def is_within(some: Sequence[Any], levels: Sequence[Any]) -> bool:
    """Whether these are among the levels, and in their order."""
    wanted = set(some)
    return list(some) == [level for level in levels if level in wanted]


def declared_order(orders: Iterable[tuple[Any, ...]]) -> tuple[Any, ...] | None:
    """Return the levels that some part of a table declares, if those of every other part agree; else None."""
    distinct = set(orders)
    longest = max(distinct, key=len)
    return longest if all(is_within(order, longest) for order in distinct) else None


def joined(frames: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Concatenate frames. Categories stay categories, long ids stay exact, and numbers never turn into text."""
    whole = pd.concat(frames) if len(frames) > 1 else frames[0]
    for name in whole:
        if all(frame[name].dtype == whole[name].dtype != object for frame in frames):
            continue
        parts = [frame[name] for frame in frames if frame[name].notna().any()]
        if len({is_numeric(part) for part in parts}) > 1:
            raise mixed_types(name)
        if parts and all(isinstance(part.dtype, pd.CategoricalDtype) for part in parts):
            levels = declared_order(tuple(part.cat.categories) for part in parts)
            ordered = levels is not None and all(part.cat.ordered for part in parts)
            whole[name] = pd.Categorical(whole[name], levels, ordered)
        elif whole[name].dtype.kind == "f" and any(map(_has_long_integers, parts)):
            whole[name] = pd.concat([frame[name].astype(object) for frame in frames])
    return whole


def mixed_types(name: str) -> ValueError:
    return ValueError(f"{name!r} is numeric in some parts of the data and not in others. Give it one type in all.")
