"""Rows in a source, as a dataset."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from statsmodels_agg._coded import beside, entrywise, shift_of
from statsmodels_agg._threads import slices
from statsmodels_agg._typing import FloatArray
from statsmodels_agg.design import Formula
from statsmodels_agg.design.binned import labels_read
from statsmodels_agg.design.request import Request
from statsmodels_agg.design.schema import Node, Schema
from statsmodels_agg.design.selection import Selection
from statsmodels_agg.errors import UnsupportedError
from statsmodels_agg.estimation.moments import ColumnMoments, column_moments
from statsmodels_agg.estimation.newton import Estimate
from statsmodels_agg.inference.covariance import Covariance, CovarianceSpec, Meat
from statsmodels_agg.kinds.dataset import CHUNK_ROWS, Dataset, Facts, Observations
from statsmodels_agg.kinds.scan.chunk import Chunk
from statsmodels_agg.kinds.scan.extract import Extract
from statsmodels_agg.kinds.scan.scan import TableScan, design_width, sample_rows
from statsmodels_agg.kinds.streamed.design import StreamedReplicates, bootstrap_replicate, streamed_meat
from statsmodels_agg.kinds.streamed.term import StreamedRows
from statsmodels_agg.likelihood.objective import Likelihood, RowScores
from statsmodels_agg.likelihood.rows import Rows

#: The most values in a design matrix that is kept in memory: that of a small source, or of a large one's sample.
_DESIGN_CELLS = 1 << 24


def streamed_dataset(data: Any, request: Request, in_memory: Callable[[Selection, Request], Dataset]) -> Dataset:
    """Prepare a source for an exact fit. One that is small or is needed whole is loaded for `in_memory`."""
    extract = Extract.open(data, request)
    whole = any(code.startswith("binned(") for code in extract.expressions())
    # Labels are read together, as only its neighbours show where "25-34" ends.
    whole |= bool(labels_read(Formula.parse(request.formula).outcome))
    whole |= bool(Formula.parse(request.formula).groupings) or "suppressed" in request.accepts
    with extract.table.naming_files():
        if whole or extract.is_small:
            selection = extract.select()
            whole |= len(selection) * design_width(selection.formula, selection.factors) <= _DESIGN_CELLS
            if whole or len(selection) * selection.schema(request).stored_width <= _DESIGN_CELLS:
                return in_memory(selection, request)
        request.refuse("within", because="these rows have no bins or binned() terms")
        scan = TableScan(extract, request.offset)
    header = scan.header
    schema = Schema.requested(header.formula, header.outcome, header.factors, request)
    scan.coder = replace(scan.coder, width=schema.stored_width)
    sample = scan.sample(min(sample_rows(extract), _DESIGN_CELLS // schema.stored_width))
    return StreamedDataset(schema, header.facts("exact"), StreamedRows(scan, schema, sample.rows(schema)))


@dataclass(eq=False)
class StreamedDataset(Dataset):
    schema: Schema
    facts: Facts
    rows: StreamedRows

    @property
    def term(self) -> StreamedRows:
        return self.rows

    @property
    def representative(self) -> Rows:
        return self.rows.sample

    def column_moments(self) -> ColumnMoments:
        rows = self.representative
        origin = shift_of(beside(rows.x, rows.z), column_moments(rows).means)
        first, second = self.rows.sum(partial(_power_sums, origin)) / self.rows.total_weight
        return ColumnMoments.of(origin + first, second - first**2)

    def replicate_covariance(self, estimate: Estimate, spec: CovarianceSpec) -> Covariance:
        replicates = StreamedReplicates.of(self.rows, estimate.objective.family, spec)
        sums = replicates.sums(RowScores(replicates.family, estimate.theta))
        return replicates.covariance(estimate, spec, sums, self.facts.nobs)

    def meat(self, objective: Likelihood, theta: FloatArray, spec: CovarianceSpec) -> Meat:
        return self.score_variance(RowScores(objective.family, theta), spec)

    def score_variance(self, scores: RowScores, spec: CovarianceSpec) -> Meat:
        return streamed_meat(self.rows, scores, spec)

    def resamples(self, rng: np.random.Generator, spec: CovarianceSpec) -> Iterator[StreamedRows]:
        while True:
            scan, multipliers = bootstrap_replicate(self.rows.scan, rng, spec)
            yield replace(self.rows, scan=scan, multipliers=multipliers)

    def frequencies(self) -> FloatArray:
        raise UnsupportedError("These rows are read a chunk at a time. Load them into a frame.")

    def covariates(self) -> Iterator[tuple[pd.DataFrame, FloatArray, FloatArray | None]]:
        return self.covariates_with({})

    def column_names(self) -> Sequence[Any]:
        return self.rows.scan.extract.source.names()

    def covariates_with(
        self, columns: Mapping[str, Any]
    ) -> Iterator[tuple[pd.DataFrame, FloatArray, FloatArray | None]]:
        extract, names = self.rows.scan.extract, {}
        for key, value in columns.items():
            extract, names[key] = extract.including(value, "by" if isinstance(value, str) else key)
        for table in extract.table.frames("Reading"):
            for chunk, index in self.rows.scan.coder.chunks(table):
                own = {name: chunk.variables[name] for name in self.schema.variables}
                own |= {key: table[name].loc[index].array for key, name in names.items()}
                frame, weights = pd.DataFrame(own, index, copy=False), chunk.weights
                for rows in slices(len(chunk), CHUNK_ROWS):
                    offset = None if chunk.offset is None else chunk.offset[rows]
                    yield frame.iloc[rows], np.ones(len(index[rows])) if weights is None else weights[rows], offset

    def fitted_rows(self, schema: Schema) -> Iterator[tuple[pd.Index, list[Node], FloatArray | None]]:
        last = -1
        for chunk, index in self._chunks():
            # A row of counts() is there once for each of its cells.
            first, last = np.flatnonzero(np.diff(index, prepend=last)), index[-1]
            rows = chunk if first.size == len(chunk) else chunk.take(first)
            yield index[first], [(1.0, self.schema.assemble(rows.values, len(rows), compact=True))], rows.offset

    def observations(self, schema: Schema) -> Iterator[Observations]:
        for chunk, index in self._chunks():
            nodes: list[Node] = [(1.0, self.schema.assemble(chunk.values, len(chunk), compact=True))]
            yield index, nodes, chunk.offset, chunk.y, np.ones(len(chunk)) if chunk.weights is None else chunk.weights

    def row_blocks(self) -> Iterator[tuple[Rows, FloatArray | float]]:
        for chunk, _ in self._chunks():
            counts = 1.0 if chunk.frequencies is None else chunk.frequencies
            yield chunk.rows(self.schema), 1.0 if chunk.weights is None else chunk.weights / counts

    def rows_used(self) -> pd.Series:
        used = np.zeros(self.rows.scan.extract.n_rows, dtype=bool)
        for _, index in self._chunks():
            used[index] = True
        return pd.Series(used, copy=False)

    def _chunks(self) -> Iterator[tuple[Chunk, pd.Index]]:
        for chunk, index in self.rows.scan.chunks("Reading"):
            for piece in slices(len(chunk), CHUNK_ROWS):
                yield chunk.take(piece), index[piece]


def _power_sums(origin: FloatArray, rows: Rows) -> FloatArray:
    gaps = beside(rows.x, rows.z) - origin
    return np.array([rows.unit_weights @ gaps, rows.unit_weights @ entrywise(np.square, gaps)])
