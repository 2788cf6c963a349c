"""Tables with suppressed cells, whose covariates are exact or in brackets."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from statsmodels_agg._groups import constant_within
from statsmodels_agg._typing import FloatArray, IntArray
from statsmodels_agg.design.request import Request
from statsmodels_agg.design.schema import Schema
from statsmodels_agg.errors import EstimationError, UnsupportedError
from statsmodels_agg.estimation.nuisance import Profiled
from statsmodels_agg.estimation.scale import with_centred_scale
from statsmodels_agg.families import Family
from statsmodels_agg.inference.covariance import CovarianceSpec
from statsmodels_agg.inference.sampling import SamplingDesign
from statsmodels_agg.kinds.brackets.dataset import SmoothDataset
from statsmodels_agg.kinds.dataset import Dataset, Method, null_maximum
from statsmodels_agg.kinds.rows import RowDataset, SampleDataset
from statsmodels_agg.likelihood.objective import Likelihood
from statsmodels_agg.likelihood.rows import Rows
from statsmodels_agg.likelihood.suppressed import SuppressedCells, SuppressedTable
from statsmodels_agg.limits import check_memory

_INCOMPLETE = "needs every count, and some of these are suppressed."
_REFUSALS: dict[Method, str] = {
    "penalised": f"A penalised fit {_INCOMPLETE}",
    "bayes": f"A Bayesian fit {_INCOMPLETE}",
    "bias_reduction": f"Bias reduction {_INCOMPLETE}",
    "bootstrap": f"The bootstrap {_INCOMPLETE}",
    "brant": "Brant's separate binary models need every count. Use the score, LR or Wald test.",
}


def admitting_suppressed(request: Request) -> Request:
    """Let suppressed cells through for `with_suppressed_cells`, if the model gives each level a probability."""
    low, high = request.suppressed_range or (0, 0)
    if low == high or request.family == "conditional" or "binned" in request.accepts:
        return request
    return replace(request, accepts=(*request.accepts, "suppressed"))


def with_suppressed_cells(dataset: Dataset, request: Request) -> Dataset:
    """Return the dataset itself, unless some of its counts are only provisional."""
    limits = request.suppressed_range
    if limits is None or not isinstance(dataset, SampleDataset) or (flags := dataset.sample.suppressed) is None:
        return dataset
    if not isinstance(dataset, RowDataset | SmoothDataset):
        raise UnsupportedError("Suppressed cells cannot be combined with within='uniform'; use the default.")
    if dataset.facts.weighting == "sampling":
        raise UnsupportedError("Suppressed cells cannot be combined with sampling_weights, which give no likelihood.")
    rows, (low, high) = _row_numbers(dataset), limits
    numbers, count = np.bincount(rows, flags), int(flags.sum())
    check_memory(
        8 * float((1000 + (high - low) * numbers * (100 + numbers**2)).sum()), "Filling the suppressed cells", ""
    )
    cells = SuppressedCells.of(dataset.representative, rows, flags, limits)
    shown = float(dataset.representative.unit_weights[~flags].sum())
    note = (
        f"{count:,} {'cell is' if count == 1 else 'cells are'} suppressed. The fit weighs every count from {low} to "
        f"{high} for such a cell, and the standard errors allow for not knowing which is right. The table holds "
        f"{shown + count * low:,.0f} to {shown + count * high:,.0f} observations; the middle of that range is shown."
    )
    kind = "some counts suppressed" if isinstance(dataset, RowDataset) else "brackets, some counts suppressed"
    notes, middle = (note, *dataset.facts.notes), (low + high) / 2
    facts = replace(dataset.facts, likelihood=kind, notes=notes, n_suppressed=count, empty_count=middle)
    if isinstance(dataset, RowDataset):
        return SuppressedRows(dataset.schema, facts, dataset.sample, dataset.variables, dataset.rows, cells=cells)
    parts = {field.name: getattr(dataset, field.name) for field in fields(dataset)}
    parts |= {"facts": facts, "nuisance": replace(dataset.nuisance, around=cells.on)}
    return SuppressedBrackets(**parts, cells=cells)


def _row_numbers(dataset: SampleDataset) -> IntArray:
    """Number the rows of the printed table, whose cells are the dataset's rows.

    A table with a row for each cell shows them by its layout if it lists every level each time, either together or
    one level after another. Otherwise the cells of a row are those that share their covariates.
    """
    sample, cells = dataset.sample, dataset.representative
    positions = np.arange(len(cells)) if sample.mask.kept is None else sample.mask.kept
    if sample.wide:
        return pd.factorize(positions)[0]
    columns = [column for part in (cells.x, cells.z) if part is not None for column in part.T]
    if dataset.variables is not None:
        variables = (dataset.variables[name] for name in dataset.schema.variables)
        columns = [c for table in variables for _, c in pd.DataFrame(table).items()]
    alike = np.zeros(len(cells), dtype=np.intp)
    for column in columns + ([] if cells.offset is None else [cells.offset]):
        alike = pd.factorize(alike * (len(cells) + 1) + pd.factorize(column)[0] + 1)[0]
    n_cells, outcome = len(sample.mask.table), dataset.schema.outcome
    for n_levels in {len(outcome.observed), len(outcome.levels)}:
        if n_cells % n_levels == 0:
            for rows, places in (divmod(positions, n_levels), divmod(positions, n_cells // n_levels)[::-1]):
                if (
                    constant_within(rows, alike)
                    and constant_within(places, cells.y)
                    and constant_within(cells.y, places)
                ):
                    return pd.factorize(rows)[0]
    if (twice := pd.Index(alike * len(outcome.observed) + cells.y).duplicated()).any():
        raise ValueError(
            f"A suppressed count is judged by the other cells of its printed row, but {sample.mask.first(twice)} has "
            "the same covariates and outcome as another, so the printed rows cannot be told apart. Give each level a "
            "column and use counts(), or list every level of each printed row together, zeros included."
        )
    return alike


@dataclass(eq=False, kw_only=True)
class SuppressedDataset(SampleDataset):
    """What the two kinds share. `expected` holds the counts that the model's own fit expects, to weight averages."""

    cells: SuppressedCells
    expected: FloatArray | None = None

    refusals = _REFUSALS

    def serves(self, family: Family) -> bool:
        if not family.is_likelihood:
            raise UnsupportedError(
                "Suppressed counts are weighed by the probabilities of all the levels together, which separate binary "
                "models do not give. Use mnlogit."
            )
        return super().serves(family)

    def for_family(self, family: Family) -> Any:
        if not self.serves(family):
            return self
        data: Any = super().for_family(family)
        # The fit itself will diagnose a failure.
        with suppress(EstimationError):
            estimate = data.maximise(family, None, with_centred_scale())
            objective, theta = estimate.objective, estimate.theta
            if isinstance(term := objective.term, Profiled):
                ((_, objective, theta, _),) = term.parts(family, theta, term.mode(family, theta).nuisance)
            return replace(data, expected=objective.term.expected_counts(objective.family, theta))
        return data

    def sampling(self, spec: CovarianceSpec) -> SamplingDesign:
        if spec.groups is None:
            raise UnsupportedError(
                f"cov_type={spec.kind!r} needs every observation, and some counts are suppressed. Use the default, or "
                "cov_type='cluster' with groups that are the table's rows or larger."
            )
        for groups in spec.groupings:
            if not constant_within(self.cells.rows, pd.factorize(self.sample.mask.vector(groups, "groups"))[0]):
                raise UnsupportedError("With suppressed cells, all the cells of a printed row must be in one group.")
        return super().sampling(spec)

    def covariates(self) -> Iterator[tuple[pd.DataFrame, FloatArray, FloatArray | None]]:
        start = 0
        for frame, weights, offset in super().covariates():
            piece, start = slice(start, start + len(frame)), start + len(frame)
            yield frame, weights if self.expected is None else self.expected[piece], offset

    def observations(self, schema: Schema) -> NoReturn:
        raise UnsupportedError("This compares the fit with every count, and some of these are suppressed.")

    def null_value(self, family: Family) -> float:
        return null_maximum(Likelihood(family, self.cells.on(self.representative)), self.facts.level_totals)

    def _alike(self, restricted: Dataset) -> Any:
        """Return a nested model's data with this one's account of the rows' totals."""
        if not isinstance(restricted, SuppressedDataset) or not (
            restricted.index.equals(self.index)
            and np.array_equal(restricted.cells.counts, self.cells.counts)
            and np.array_equal(restricted.sample.suppressed, self.sample.suppressed)  # type: ignore[arg-type]
        ):
            raise UnsupportedError("Fits with suppressed cells can be compared only on the same table and range.")
        return replace(restricted, cells=self.cells)


@dataclass(eq=False)
class SuppressedRows(SuppressedDataset):
    rows: Rows

    @property
    def term(self) -> SuppressedTable:
        return self.cells.on(self.rows)

    @property
    def representative(self) -> Rows:
        return self.rows

    def nested(self, restricted: Dataset) -> Dataset:
        return self._alike(restricted)


@dataclass(eq=False)
class SuppressedBrackets(SuppressedDataset, SmoothDataset):
    @property
    def term(self) -> Any:
        return self.profiled or self.cells.on(self.mixture)

    def objective(self, family: Family) -> Likelihood:
        return Likelihood(family, self.term) if self.profiled is None else super().objective(family)

    def nested(self, restricted: Dataset) -> Dataset:
        return super().nested(self._alike(restricted))
