"""Rows held in memory: the exact likelihood."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from statsmodels_agg._threads import slices
from statsmodels_agg._typing import FloatArray, IntArray
from statsmodels_agg.design import Value
from statsmodels_agg.design.frames import standard_column
from statsmodels_agg.design.mask import RowMask, Sample
from statsmodels_agg.design.request import Request
from statsmodels_agg.design.roster import sampling_design
from statsmodels_agg.design.schema import Arrays, Node, Schema
from statsmodels_agg.design.selection import Selection
from statsmodels_agg.inference.covariance import CovarianceSpec, Meat
from statsmodels_agg.inference.sampling import SamplingDesign, ScoreSums, StratifiedDesign
from statsmodels_agg.kinds.dataset import CHUNK_ROWS, Dataset, Facts, Observations
from statsmodels_agg.likelihood.binary import BinaryModels
from statsmodels_agg.likelihood.objective import Likelihood
from statsmodels_agg.likelihood.rows import Rows, column_ranges


@dataclass(eq=False)
class SampleDataset(Dataset):
    """Data whose term has one unit per row of the user's table, so that clusters and strata can be looked up.

    `variables` holds the columns that the formula reads; it is None when they are the columns of x.
    """

    schema: Schema
    facts: Facts
    sample: Sample
    variables: dict[str, Any] | None

    @property
    def index(self) -> pd.Index:
        return self.sample.mask.index

    def sampling(self, spec: CovarianceSpec) -> SamplingDesign:
        return sampling_design(spec, self.sample, self.term.unit_weights)

    def frequencies(self) -> FloatArray:
        return (
            np.broadcast_to(1.0, len(self.sample.mask))
            if self.sample.freq_weights is None
            else self.sample.freq_weights
        )

    def covariates(self) -> Iterator[tuple[pd.DataFrame, FloatArray, FloatArray | None]]:
        weights, offset, index = self.term.unit_weights, self.sample.offset, self.index
        for piece in slices(len(index), CHUNK_ROWS):
            frame = pd.DataFrame(self._columns(piece), index[piece], copy=False)
            yield frame, weights[piece], None if offset is None else offset[piece]

    def column_names(self) -> Sequence[Any]:
        return self.sample.mask.names

    def covariates_with(
        self, columns: Mapping[str, Any]
    ) -> Iterator[tuple[pd.DataFrame, FloatArray, FloatArray | None]]:
        found, start = (
            {
                key: standard_column(self.sample.mask.vector(one, "by" if isinstance(one, str) else key))
                for key, one in columns.items()
            },
            0,
        )
        for frame, weights, offset in self.covariates():
            piece = slice(start, start := start + len(frame))
            yield (
                frame.assign(**{key: getattr(one, "array", one)[piece] for key, one in found.items()}),
                weights,
                offset,
            )

    def fitted_rows(self, schema: Schema) -> Iterator[tuple[pd.Index, list[Node], FloatArray | None]]:
        for frame, _, offset in self.covariates():
            yield frame.index, list(schema.nodes(frame, offset)), offset

    def observations(self, schema: Schema) -> Iterator[Observations]:
        fitted, (y, weights), start = self.fitted_rows(schema), self._outcomes(), 0
        for index, nodes, offset in fitted:
            own, start = slice(start, start + len(index)), start + len(index)
            yield index, nodes, offset, y[own], weights[own]

    def _outcomes(self) -> tuple[IntArray, FloatArray]:
        """Return the outcome and the weight of each of `fitted_rows`."""
        return self.representative.y, self.term.unit_weights

    def rows_used(self) -> pd.Series:
        return self.sample.mask.flags

    def table_positions(self) -> IntArray | None:
        return self.sample.mask.kept

    def frame(self) -> pd.DataFrame:
        if self.variables is None:
            return super().frame()
        columns = {
            name: getattr(column, "array", column) for name, column in self.variables.items() if column.ndim == 1
        }
        if isinstance(self.schema.offset, str):
            columns.setdefault(self.schema.offset, self.sample.offset)
        frame = pd.DataFrame(columns, self.index)
        frame = frame.astype({name: "category" for name, one in frame.items() if pd.api.types.is_string_dtype(one)})
        if self.facts.weighting != "none":
            names = self.facts.weight_columns
            frame.attrs["weights"] = name = names[0] if len(names) == 1 and names[0].isidentifier() else "fit_weights"
            frame[name] = self.sample.weights
        return frame

    def _columns(self, piece: slice) -> dict[str, Any]:
        assert self.variables is not None
        columns = {name: self.variables[name] for name in self.schema.variables}
        for name, column in columns.items():
            if column.ndim != 1:
                raise ValueError(f"This needs each variable as a column of the data, and {name!r} is a table.")
        return {name: getattr(column, "array", column)[piece] for name, column in columns.items()}


@dataclass(eq=False)
class RowDataset(SampleDataset):
    rows: Rows

    @classmethod
    def from_selection(cls, selection: Selection, request: Request, absorbed: Sequence[IntArray] = ()) -> "RowDataset":
        schema = selection.schema(request, absorbed)
        rows = selected_rows(selection, schema, selection.values, compact=True)
        return cls.checked(schema, selection.sample, selection.level_totals, selection.variables, rows)

    @classmethod
    def checked(
        cls, schema: Schema, sample: Sample, level_totals: FloatArray, variables: dict[str, Any] | None, rows: Rows
    ) -> "RowDataset":
        check_finite_rows(rows, schema, sample.mask)
        return cls(schema, sample_facts("exact", sample, level_totals), sample, variables, rows)

    @property
    def term(self) -> Rows:
        return self.rows

    @property
    def representative(self) -> Rows:
        return self.rows

    @property
    def exact_rows(self) -> Rows:
        return self.rows

    def row_blocks(self) -> Iterator[tuple[Rows, FloatArray | float]]:
        weights, pieces = self.sample.sampling_weights, slices(len(self.rows), CHUNK_ROWS)
        return ((self.rows.take(piece), 1.0 if weights is None else weights[piece]) for piece in pieces)

    def meat(self, objective: Likelihood, theta: FloatArray, spec: CovarianceSpec) -> Meat:
        """Square the scores of separate binary models without writing them out, where no row needs a label."""
        design, models, rows = self.sampling(spec), BinaryModels.of(objective.family), objective.term
        if models is None or spec.columns or not (isinstance(design, StratifiedDesign) and isinstance(rows, Rows)):
            return design.variance(objective.sparse_score_blocks(theta))
        totals = np.zeros(theta.size) if spec.independent else objective.evaluate(theta, 1).score
        if self.sample.sampling_weights is not None:
            rows = rows.reweighted(rows.unit_weights * self.sample.sampling_weights)
        return design.variance_of_sums(ScoreSums(totals[None], models.squared_scores(rows, theta)))

    def fitted_rows(self, schema: Schema) -> Iterator[tuple[pd.Index, list[Node], FloatArray | None]]:
        index = self.index
        for piece in slices(len(index), CHUNK_ROWS):
            rows = self.rows.take(piece)
            yield index[piece], [(1.0, Arrays(rows.x, rows.z))], rows.offset

    def _columns(self, piece: slice) -> dict[str, Any]:
        if self.variables is not None:
            return super()._columns(piece)
        columns = dict(zip(self.schema.design.columns, self.rows.x[piece].T, strict=True))
        if self.rows.z is not None and self.schema.scale is not None:
            columns |= zip(self.schema.scale.columns, self.rows.z[piece].T, strict=True)
        return columns


def selected_rows(selection: Selection, schema: Schema, values: Mapping[str, Value], *, compact: bool = False) -> Rows:
    """Return the selection's rows with these values of the factors."""
    x, z = schema.assemble(values, len(selection), compact=compact)
    return Rows(selection.y, x, selection.sample.weights, selection.sample.offset, z, selection.bounds)


def sample_facts(likelihood: str, sample: Sample, level_totals: FloatArray) -> Facts:
    return Facts.weighted(
        likelihood,
        level_totals,
        sample.nobs,
        sample.n_dropped,
        sample.weight_columns,
        frequency=sample.freq_weights is not None,
        sampling=sample.sampling_weights is not None,
    )


def check_finite_rows(rows: Rows, schema: Schema, mask: RowMask) -> None:
    """Name the first column that `column_ranges` finds not to be finite, and its first such row."""
    matrices = [(rows.x, rows.column_ranges[0], schema.design.columns)]
    if rows.z is not None and schema.scale is not None:
        matrices.append((rows.z, column_ranges(rows.z)[0], schema.scale.columns))
    for matrix, lows, columns in matrices:
        for j in np.isnan(lows).nonzero()[0]:
            raise ValueError(f"{columns[j]!r} has an infinite value in {mask.first(~np.isfinite(matrix[:, j]))}.")
