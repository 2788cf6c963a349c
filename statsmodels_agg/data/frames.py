"""Tables in memory, as pandas frames."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd


def to_pandas(data: Any, columns: Collection[str] | None = None) -> pd.DataFrame | None:
    """Return a pandas, Polars or Arrow table, a dict of columns or a record array as a frame; otherwise None.

    Tables that need converting are cut down to those of `columns` that they have.
    """
    if isinstance(data, pd.DataFrame):
        return data
    if isinstance(data, Mapping):
        return pd.DataFrame(dict(data), index=[0] if all(map(np.isscalar, data.values())) else None)
    if isinstance(data, list) and data and isinstance(data[0], dict) and all(map(np.isscalar, data[0].values())):
        return pd.DataFrame(data)
    if isinstance(data, np.ndarray):
        return pd.DataFrame(data) if data.dtype.names else None
    library, kind = type(data).__module__.partition(".")[0], type(data).__name__
    if (library, kind) not in (("polars", "DataFrame"), ("pyarrow", "Table"), ("pyarrow", "RecordBatch")):
        return None
    names = data.columns if library == "polars" else data.schema.names
    return (data if columns is None else data.select([name for name in names if name in columns])).to_pandas()
