"""Tables in memory, as pandas frames."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_scalar


def to_pandas(data: Any, columns: Collection[str] | None = None) -> pd.DataFrame | None:
    """Return a pandas, Polars or Arrow table, a dict of columns or a record array as a frame; otherwise None.

    Tables that need converting are cut down to those of `columns` that they have.
    """
    if isinstance(data, pd.DataFrame):
        return data
    if isinstance(data, Mapping):
        return pd.DataFrame([dict(data)] if all(map(is_scalar, data.values())) else dict(data))
    if isinstance(data, list) and data and isinstance(data[0], dict) and all(map(is_scalar, data[0].values())):
        return pd.DataFrame(data)
    if isinstance(data, np.ndarray):
        return pd.DataFrame(data) if data.dtype.names else None
    library, kind = type(data).__module__.partition(".")[0], type(data).__name__
    if (library, kind) not in (("polars", "DataFrame"), ("pyarrow", "Table"), ("pyarrow", "RecordBatch")):
        return None
    names = data.columns if library == "polars" else data.schema.names
    frame = (data if columns is None else data.select([name for name in names if name in columns])).to_pandas()
    if library == "polars":
        # Unlike an Enum's, a Categorical's levels come in the order of the rows, which must not pick the reference.
        for name in [name for name in frame if type(data.schema[name]).__name__ == "Categorical"]:
            frame[name] = frame[name].cat.set_categories(sorted(frame[name].dropna().unique()))
    return frame


def to_series(values: Any) -> pd.Series:
    """Return any vector as a Series. A Polars column keeps the order of its levels."""
    frame = to_pandas(values.to_frame()) if hasattr(values, "to_frame") else None
    return pd.Series(values) if frame is None else frame.iloc[:, 0]
