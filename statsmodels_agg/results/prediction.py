"""Predicted probabilities, for any parameter vector of a model."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import starmap
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from statsmodels_agg._coded import finite_rows
from statsmodels_agg._keywords import check_choice
from statsmodels_agg._threads import slices
from statsmodels_agg._typing import BoolArray, FloatArray, IntArray
from statsmodels_agg.design.counts import printed_rows
from statsmodels_agg.design.frames import to_pandas, with_text_names
from statsmodels_agg.design.mask import RowMask
from statsmodels_agg.design.schema import Arrays, Node, Schema
from statsmodels_agg.errors import UnsupportedError, warn
from statsmodels_agg.families import Family
from statsmodels_agg.kinds.dataset import CHUNK_ROWS, Dataset
from statsmodels_agg.kinds.rows import SampleDataset


@dataclass(frozen=True, eq=False)
class Batch:
    """Some rows to predict for. A row's prediction is the sum over `nodes` of share times value; see `Schema.nodes`."""

    index: pd.Index
    nodes: list[Node]
    offset: FloatArray | None

    def take(self, rows: slice | IntArray | BoolArray) -> "Batch":
        nodes: list[Node] = [
            (share if isinstance(share, float) else share[rows], Arrays(x[rows], None if z is None else z[rows]))
            for share, (x, z) in self.nodes
        ]
        return Batch(self.index[rows], nodes, None if self.offset is None else self.offset[rows])


def batches(schema: Schema, dataset: Dataset | None, exog: Any, offset: Any = None) -> Iterator[Batch]:
    """Yield new data, or with `exog=None` the rows that were fitted, in pieces of bounded size."""
    if exog is None:
        if offset is not None:
            raise ValueError("offset= goes with new data; the fitted rows keep their own.")
        if dataset is None:
            raise UnsupportedError("The data were removed from these results, so give new data to predict for.")
        if isinstance(dataset, SampleDataset) and (table := printed_rows(dataset.sample, schema)) is not None:
            yield from batches(schema, None, table)
            return
        positions, start = dataset.table_positions(), 0
        first = np.ones(0, dtype=bool) if positions is None else np.diff(positions, prepend=-1) != 0
        for batch in starmap(Batch, dataset.fitted_rows(schema)):
            own, start = first[start : start + len(batch.index)], start + len(batch.index)
            yield batch if own.all() else batch.take(own)
        return
    frame, offsets = new_rows(schema, exog, offset)
    for piece in slices(len(frame), CHUNK_ROWS):
        rows, own_offset = frame.iloc[piece], None if offsets is None else offsets[piece]
        yield Batch(rows.index, list(schema.nodes(rows, own_offset)), own_offset)


def new_rows(schema: Schema, exog: Any, offset: Any = None) -> tuple[pd.DataFrame, FloatArray | None]:
    """Return new data of any form as a frame of the model's variables, and their offset."""
    if isinstance(exog, pd.Series) and set(schema.variables) <= set(exog.index):
        exog = exog.to_frame().T.infer_objects()
    frame = to_pandas(exog)
    labelled = frame is not None
    if frame is None:
        frame = _unlabelled(schema, exog)
    elif schema.formula is None:
        frame = frame.rename(columns=str)
        if not set(frame.columns) & set(schema.variables) and _has_default_names(schema):
            frame = _unlabelled(schema, frame).set_index(frame.index)
    else:
        frame = with_text_names(frame)
    return frame, _new_offset(schema, RowMask(frame, labelled), offset)


def _has_default_names(schema: Schema) -> bool:
    names = [name for name in schema.design.columns if name != "const"]
    return names == [f"x{j + 1}" for j in range(len(names))]


def _unlabelled(schema: Schema, exog: Any) -> pd.DataFrame:
    if schema.formula is not None:
        raise TypeError(f"A formula's new data must be a frame or a dict of columns, not {type(exog).__name__}.")
    matrix, width = np.asarray(exog, dtype=float), len(schema.variables)
    if matrix.ndim < 2:
        matrix = matrix.reshape((-1, 1) if width == 1 else (1, -1))
    if matrix.shape[1:] != (width,):
        raise ValueError(f"The new data need the {width} columns {', '.join(schema.variables)}; got {matrix.shape}.")
    return pd.DataFrame(matrix, columns=list(schema.variables), copy=False)


def _new_offset(schema: Schema, mask: RowMask, offset: Any) -> FloatArray | None:
    if offset is None and schema.offset is True:
        raise ValueError("The model's offset was an array, so predicting from new data needs offset=.")
    if offset is None and schema.offset is False:
        return None
    offset = schema.offset if offset is None else offset
    return mask.numbers(np.full(len(mask), offset) if isinstance(offset, Real) else offset, "offset")


def predict_nodes(family: Family, theta: FloatArray, batch: Batch, which: str = "prob") -> tuple[FloatArray, int]:
    """Return a batch's predictions with a column per observed level or equation, and how many rows' curves cross."""
    total: Any = 0.0
    complete = np.ones(len(batch.index), dtype=bool) if batch.offset is None else np.isfinite(batch.offset)
    for share, (x, z) in batch.nodes:
        complete &= finite_rows(x) if z is None else finite_rows(x) & finite_rows(z)
        with np.errstate(invalid="ignore"):
            values = family.predict(which, theta, x, z, batch.offset)
        total = total + np.reshape(share, (-1, 1)) * values
    total[~complete] = np.nan
    return total, int((np.isnan(total[:, 0]) & complete).sum())


def mean_prediction(family: Family, theta: FloatArray, batch: Batch, which: str = "prob") -> tuple[FloatArray, int]:
    """Return `predict_nodes`, averaged over `theta`'s rows if it has rows."""
    draws = np.atleast_2d(theta)
    values, count = predict_nodes(family, draws[0], batch, which)
    for draw in draws[1:]:
        further, crossings = predict_nodes(family, draw, batch, which)
        values, count = values + further, max(count, crossings)
    return values / len(draws), count


def check_which(family: Family, which: str) -> None:
    check_choice("which", which, family.predictions)


def warn_of_crossing(count: int) -> None:
    if count:
        warn(f"The non-parallel curves cross at {count:,} of these rows, so their probabilities are NaN.")


def predict(
    schema: Schema,
    dataset: Dataset | None,
    family: Family,
    theta: FloatArray,
    exog: Any,
    offset: Any = None,
    which: str = "prob",
) -> pd.DataFrame:
    """Return the frame that every kind of result's `predict` gives: the mean over `theta`'s rows, if it has rows."""
    return predict_batches(schema, family, theta, batches(schema, dataset, exog, offset), which)


def predict_batches(
    schema: Schema, family: Family, theta: FloatArray, rows: Iterator[Batch], which: str
) -> pd.DataFrame:
    check_which(family, which)
    indexes, pieces, crossed = [], [], 0
    for batch in rows:
        values, count = mean_prediction(family, theta, batch, which)
        indexes.append(batch.index)
        pieces.append(values)
        crossed += count
    warn_of_crossing(crossed)
    index, values = indexes[0].append(indexes[1:]), np.concatenate(pieces)
    if which == "linear":
        return pd.DataFrame(values, index, list(family.equations), copy=False)
    values = on_all_levels(schema, values)
    if which == "cumprob":
        values = np.minimum(values.cumsum(axis=1), 1.0)
    return pd.DataFrame(values, index, list(schema.outcome.levels), copy=False)


def on_all_levels(schema: Schema, values: FloatArray) -> FloatArray:
    """Add a column of zeros (NaN in a NaN row) for each declared level that had no rows."""
    outcome = schema.outcome
    if len(outcome.levels) == len(outcome.observed):
        return values
    full = np.repeat(values[:, :1] * 0.0, len(outcome.levels), axis=1)
    full[:, [outcome.levels.index(level) for level in outcome.observed]] = values
    return full
