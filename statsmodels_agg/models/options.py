"""Options that penalised and Bayesian fits read in the same way."""

from numbers import Integral
from typing import Any

import numpy as np

from statsmodels_agg._typing import IntArray
from statsmodels_agg.design.schema import Schema


def whole_number(option: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{option} must be a whole number, at least {least}, not {value!r}.")
    return int(value)


def select_columns(schema: Schema, name: Any, option: str) -> IntArray:
    """Return the columns of a term, a column or ``scale[term]``, counting those of z after those of x."""
    name = str(name)
    if schema.scale is not None and name.startswith("scale[") and name not in schema.design.columns:
        return len(schema.design.columns) + np.flatnonzero(schema.scale.select(name[len("scale[") : -1], option))
    return np.flatnonzero(schema.design.select(name, option))
