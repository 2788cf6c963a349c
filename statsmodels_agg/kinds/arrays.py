"""Rows given as ``(endog, exog)``. A float matrix is used where it lies, in any layout."""

from collections import Counter
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from statsmodels_agg._typing import BoolArray, FloatArray
from statsmodels_agg.design import Coded, Design, RightSide, missing_rows, to_coded
from statsmodels_agg.design.counts import CountTable
from statsmodels_agg.design.frames import to_pandas
from statsmodels_agg.design.mask import RowMask
from statsmodels_agg.design.outcome import Outcome, code_outcome
from statsmodels_agg.design.request import Request
from statsmodels_agg.design.schema import Schema, offset_source
from statsmodels_agg.design.selection import sample_of, subset_rows
from statsmodels_agg.design.values import counts_as_numbers, to_numbers
from statsmodels_agg.errors import listing
from statsmodels_agg.kinds.rows import RowDataset
from statsmodels_agg.likelihood.rows import Rows, column_ranges
from statsmodels_agg.limits import check_memory, check_parameters

_design_of = lru_cache(8)(Design.from_columns)


def array_dataset(endog: Any, exog: Any, request: Request) -> RowDataset:
    request.refuse("within", "omitted", because="arrays hold exact rows")
    if isinstance(endog, str):
        raise TypeError("endog must hold the outcome's values. For a formula, use from_formula.")
    exog = np.empty((len(endog), 0)) if exog is None else _table(exog)
    mask = subset_rows(_all_rows(endog, exog), request)[0]

    wide = np.shape(endog)[1:] > (1,)
    name = "y" if wide or getattr(endog, "name", None) in (None, "") else str(endog.name)
    y: Coded | CountTable
    if wide:
        y, missing = CountTable.of_matrix(replace(mask, kept=None).column(_table(endog), "endog")), []
    else:
        y = to_coded(mask.vector(endog, "endog"))
        missing = [(repr(name), missing_rows(y))]
    x = to_matrix(mask.column(exog, "exog"), "exog")
    ranges = column_ranges(x)
    columns = _column_names(exog, "x", ranges)
    missing += _missing(x, columns, ranges)
    z, scale = None, None
    if request.scale is not None:
        z, scale = _scale(request.scale, mask, x, columns)
        missing += _missing(z, scale.columns, column_ranges(z))

    sample, values = sample_of(y, mask, request, missing)
    sample.check_rows_left(missing)
    keep = sample.keep
    coded = code_outcome(values, name, request.levels)
    totals = coded.counts(sample.weights)
    outcome = Outcome.of(name, coded, totals, counted=sample.freq_weights is not None)
    if keep is not None:
        _check_copy(x)
        x, z = x[keep], None if z is None else z[keep]
        ranges = column_ranges(x)
        columns = _column_names(exog, "x", ranges)
    rows = Rows(outcome.codes(coded), x, sample.weights, sample.offset, z)
    vars(rows)["column_ranges"] = ranges  # fills the cached property, which saves a pass
    schema = Schema(None, outcome, _design_of(columns), scale, offset_source(request.offset))
    return RowDataset.checked(schema, sample, totals[totals > 0], None, rows)


def _all_rows(endog: Any, exog: Any) -> RowMask:
    if isinstance(exog, pd.DataFrame):
        return RowMask(exog)
    if isinstance(endog, pd.Series | pd.DataFrame):
        return RowMask(pd.DataFrame(np.empty((len(endog), 0)), endog.index, copy=False))
    return RowMask.of_length(len(exog))


def _table(data: Any) -> Any:
    """Return a DataFrame or a 2-D array."""
    if isinstance(data, pd.Series):
        return data.to_frame("x1" if data.name is None else data.name)
    if (frame := to_pandas(data)) is not None:
        return frame
    array = data if isinstance(data, np.ndarray) else np.asarray(data)
    if array.ndim not in (1, 2):
        raise ValueError(f"The covariates must be a dense matrix, not {type(data).__name__} of shape {array.shape}.")
    return array if array.ndim == 2 else array[:, None]


def to_matrix(table: Any, option: str) -> FloatArray:
    """Return float64 or float32 values of a DataFrame or a 2-D array."""
    check_parameters(table.shape[1])
    if isinstance(table, pd.DataFrame):
        dtypes = set(table.dtypes.tolist())
        if dtypes not in ({np.dtype(np.float64)}, {np.dtype(np.float32)}):
            _check_copy(table)
        if all(isinstance(dtype, np.dtype) and dtype.kind in "fiub" for dtype in dtypes):
            return to_matrix(table.to_numpy(None if len(dtypes) == 1 else float), option)
        matrix = np.empty(table.shape, order="F")
        for j, (name, column) in enumerate(table.items()):
            if not counts_as_numbers(column):
                raise ValueError(f"The column {name!r} of {option} is not numeric. A formula codes categories.")
            matrix[:, j] = to_numbers(column)
        return matrix
    if type(table) is np.ndarray and table.dtype in (np.float64, np.float32) and table.flags.aligned:
        return table
    if table.dtype.kind not in "fiub":
        if table.dtype.kind == "c":
            raise ValueError(f"{option} holds complex numbers.")
        return to_matrix(pd.DataFrame(table, dtype=object), option)
    _check_copy(table)
    return np.require(to_numbers(table), requirements="A")


def _check_copy(table: Any) -> None:
    what = f"A copy of {len(table):,} rows and {table.shape[1]:,} columns"
    check_memory(
        8 * table.size, what, "Give complete rows as one float array, which is not copied, or fit from a file."
    )


def _column_names(table: Any, prefix: str, ranges: tuple[FloatArray, FloatArray]) -> tuple[str, ...]:
    """Return a frame's names, or number an array's columns as statsmodels does."""
    if isinstance(table, pd.DataFrame):
        names = tuple(map(str, table.columns.tolist()))
        if len(set(names)) < len(names):
            repeated = [name for name, count in Counter(names).items() if count > 1]
            raise ValueError(f"More than one column is called {listing(repeated)}.")
        return names
    if hasattr(table, "design_info"):  # a matrix from patsy
        return tuple(table.design_info.column_names)
    constant = [j for j, ends in enumerate(zip(ranges[0].tolist(), ranges[1].tolist(), strict=True)) if ends == (1, 1)]
    numbered = [f"{prefix}{j + 1}" for j in range(table.shape[1] - bool(constant))]
    if constant:
        numbered.insert(constant[0], "const")
    return tuple(numbered)


def _missing(
    matrix: FloatArray, columns: tuple[str, ...], ranges: tuple[FloatArray, FloatArray]
) -> list[tuple[str, BoolArray]]:
    return [(repr(columns[j]), np.isnan(matrix[:, j])) for j in np.isnan(ranges[0]).nonzero()[0]]


def _scale(scale: Any, mask: RowMask, x: FloatArray, columns: tuple[str, ...]) -> tuple[FloatArray, Design]:
    """Return z from a sum of exog's column names, or from a matrix of its own."""
    if isinstance(scale, str):
        chosen = Design.from_columns(columns).select(map(":".join, RightSide.parse(scale).terms), "scale")
        return x[:, chosen], Design.from_columns([columns[j] for j in np.flatnonzero(chosen)])
    table = _table(scale)
    z = to_matrix(mask.column(table, "scale"), "scale")
    return z, Design.from_columns(_column_names(table, "z", column_ranges(z)))
