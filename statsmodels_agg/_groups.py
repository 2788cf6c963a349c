"""Arithmetic on rows' group codes, which run from 0."""

from typing import Any

import numpy as np

from statsmodels_agg import _kernels
from statsmodels_agg._typing import FloatArray, IntArray


def sorted_by(codes: IntArray, size: int) -> IntArray:
    """Return the rows in the order of their int32 codes, which are below `size`; a negative code leaves a row out."""
    counts = np.bincount(codes + 1, minlength=size + 1)[1:]
    order = np.empty(counts.sum(), dtype=np.intp)
    _kernels.load("elimination").sort_by_code(codes, np.cumsum(counts) - counts, order)
    return order


def totals_by(codes: IntArray, values: FloatArray, size: int) -> FloatArray:
    """Return `np.bincount` of int32 codes, without its copy of them."""
    totals = np.zeros(size)
    _kernels.load("elimination").add_at(codes, np.ascontiguousarray(values), totals)
    return totals


def any_of_each(codes: IntArray, values: Any, size: int | None = None) -> Any:
    """Return the value of some row of each group; zero for a group with none."""
    examples = np.zeros((int(codes.max()) + 1 if size is None else size, *values.shape[1:]), dtype=values.dtype)
    examples[codes] = values
    return examples


def constant_within(codes: IntArray, values: Any) -> bool:
    """Whether all the rows of a group have the same value, as when the groups are nested in clusters."""
    return bool((any_of_each(codes, values)[codes] == values).all())
