"""A joint histogram prepared for one model: the symbolic and the mixed likelihood."""

from collections.abc import Iterator
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from statsmodels_agg._typing import BoolArray, FloatArray
from statsmodels_agg.design.schema import Schema
from statsmodels_agg.errors import UnsupportedError, listing
from statsmodels_agg.estimation.linalg import inverse
from statsmodels_agg.estimation.newton import Estimate, Optimiser, newton
from statsmodels_agg.families import Family
from statsmodels_agg.inference.covariance import Covariance, CovarianceSpec
from statsmodels_agg.inference.sampling import SamplingDesign, StratifiedDesign
from statsmodels_agg.kinds.binning.sensitivity import (
    Sensitivity,
    against_smooth,
    check_distortion,
    free_score,
    freed,
    with_crossing,
)
from statsmodels_agg.kinds.dataset import CHUNK_ROWS, Assessment, Dataset, Facts
from statsmodels_agg.kinds.histogram import checks
from statsmodels_agg.kinds.histogram.density import CellDensity
from statsmodels_agg.kinds.histogram.grid import Counts
from statsmodels_agg.kinds.histogram.table import JointTable
from statsmodels_agg.kinds.histogram.terms import BinnedDesign, as_rows, variables_frame
from statsmodels_agg.kinds.scan.header import Header
from statsmodels_agg.likelihood.boxes import Boxes
from statsmodels_agg.likelihood.mixture import Mixture
from statsmodels_agg.likelihood.rows import Rows
from statsmodels_agg.likelihood.term import Sum, Term


@dataclass(frozen=True, eq=False, kw_only=True)
class HistogramSchema(Schema):
    """`conditioning` identifies the cells and the density that the likelihood averages over."""

    conditioning: tuple[Any, ...]

    def shares_density(self, other: Schema) -> bool:
        return isinstance(other, HistogramSchema) and other.conditioning == self.conditioning


@dataclass(eq=False)
class HistogramDataset(Dataset):
    """The units of its term are the bins of each level, then the kept rows."""

    schema: Schema
    header: Header
    table: JointTable
    within: str
    _last_step: tuple[Estimate, FloatArray] | None = field(default=None, init=False)

    @classmethod
    def of(cls, schema: Schema, header: Header, table: JointTable, within: str) -> "HistogramDataset":
        table = table.margin(table.grid.needed(schema.factors.values()))
        edges = tuple((axis.name, axis.edges.tobytes()) for dimension in table.grid for axis in dimension.axes)
        given = {entry.name: getattr(schema, entry.name) for entry in fields(schema)}
        conditioning = (within, table.threshold.least.tobytes(), edges)
        dataset = cls(HistogramSchema(**given, conditioning=conditioning), header, table, within)
        dataset._check()
        return dataset

    def _check(self) -> None:
        grid, scale = self.table.grid, self.schema.scale
        if not self._averages:
            return
        if scale and (binned := [code for code, factor in scale.factors.items() if grid.varies(factor)]):
            raise UnsupportedError(
                f"scale= needs its terms exactly, and {listing(binned)} is binned. Give it as many bins as it has "
                "values, or use sma.aggregate or the rows."
            )
        if self.within == "smooth" and not self.table.moments:
            raise UnsupportedError(
                "A smooth density is pooled over the outcome, so it needs edges that all levels share. Fit with "
                "within='uniform', or share the edges."
            )
        for j in grid.binned:
            if not np.ptp(self.table.counts.keys[j]):
                raise UnsupportedError(
                    f"Every row is in one bin of {grid[j].name!r}, so its effect cannot be estimated. {checks.FINER}"
                )

    @cached_property
    def _thin(self) -> BoolArray:
        return self.table.threshold.thin(self.table.counts)

    @cached_property
    def _averages(self) -> bool:
        """Whether any unit has a covariate that is known only by its bin."""
        return any(map(self.table.grid.varies, self.schema.factors.values())) and not self._thin.all()

    @cached_property
    def facts(self) -> Facts:  # type: ignore[override]
        table, grid = self.table, self.table.grid
        if not self._averages:
            return self.header.facts("exact")
        facts = self.header.facts(f"{'mixed' if len(table.kept) else 'symbolic'}, {self.within} bins")
        if grid.per_class or (table.threshold.per_class and len(table.kept)):
            what = "edges" if grid.per_class else "a min_count"
            why = f"with {what} for each level, the error of binning differs between levels and can invent effects"
            facts = replace(facts, inference="none", why=why)
        return replace(facts, notes=tuple(checks.notes(table, self.within)))

    def _cells(self, within: str) -> BinnedDesign:
        grid, counts = self.table.grid, self.table.counts
        smooth = within == "smooth" and self._averages
        density = self.table.smooth_density if smooth else CellDensity.uniform(grid, counts)
        if not self._thin.any():
            return BinnedDesign(self.schema, grid, counts, density)
        binned = np.flatnonzero(~self._thin)
        return BinnedDesign(self.schema, grid, counts.take(binned), density.of_units(binned))

    @cached_property
    def cells(self) -> BinnedDesign:
        return self._cells(self.within)

    @cached_property
    def _kept(self) -> list[Rows]:
        kept = self.table.kept
        return [as_rows(self.schema, self.table.grid, kept, kept.values)] if len(kept) else []

    @cached_property
    def _bins(self) -> Boxes | Mixture:
        cells = self.cells
        return cells.boxes() if self.within == "uniform" and cells.is_linear else cells.mixture(cells.nodes())

    def _with_kept(self, bins: Term) -> Term:
        return Sum((bins, *self._kept)) if self._kept else bins

    @cached_property
    def term(self) -> Term:
        return self._with_kept(self._bins) if self._averages else self.representative

    @cached_property
    def _smooth_term(self) -> Term:
        cells = self._cells("smooth")
        return self._with_kept(cells.mixture(cells.nodes()))

    @cached_property
    def representative(self) -> Rows:
        if not len(self.table.kept):
            return self.cells.centres
        counts, kept = self.cells.counts, self.table.kept
        units = Counts.joined([replace(counts, values=self.cells.means), kept])
        return as_rows(self.schema, self.table.grid, units, units.values)

    def maximise(self, family: Family, start: FloatArray | None = None, optimiser: Optimiser = newton) -> Estimate:
        estimate = super().maximise(family, start, optimiser)
        if self._averages and not estimate.penalised:
            checks.check_rank(family, self.schema.design, self.table, self.representative)
            if not estimate.converged:
                checks.check_steepness(estimate, self.cells, self.within)
        return estimate

    def nested(self, restricted: Dataset) -> Dataset:
        if absent := [code for code in restricted.schema.factors if code not in self.schema.factors]:
            raise UnsupportedError(f"The restricted model has {listing(absent)}, so it is not nested in the full one.")
        return replace(self, schema=restricted.schema)

    def sampling(self, spec: CovarianceSpec) -> SamplingDesign:
        if self.facts.weighting != "sampling" or spec.columns:
            return super().sampling(spec)
        weights, _, squares = np.hstack([self.cells.counts.totals, self.table.kept.totals])
        return StratifiedDesign.of_observations(spec, weights, self.facts.nobs, weights**2 / squares)

    @property
    def _count_per_weight(self) -> float:
        return self.facts.nobs / float(self.facts.level_totals.sum())

    def _rival_step(self, estimate: Estimate) -> FloatArray:
        """Return the move in theta under the rival density. Both the notes and the covariance ask for it."""
        last = self._last_step
        if last is None or last[0] is not estimate:
            gap = checks.rival_gap(self.cells, estimate.objective.family, estimate.theta)
            last = self._last_step = estimate, inverse(-estimate.hessian) @ gap
        return last[1]

    def _smooth_fit(self, estimate: Estimate) -> Estimate | None:
        """Return a uniform fit with the smooth density's theta, if there is one."""
        theta = checks.rough_maximum(estimate, self._smooth_term) if self.table.moments else None
        return None if theta is None else replace(estimate, theta=theta)

    def assess(self, estimate: Estimate) -> Assessment:
        if not self._averages or estimate.penalised:
            return Assessment()
        checks.check_steepness(estimate, self.cells, self.within)
        if self.within == "smooth":
            rival = Sensitivity(estimate, estimate.theta + self._rival_step(estimate), self._count_per_weight)
            assessment = checks.judge_smooth(rival, estimate.objective.family.positions("slope"))
            checks.check_proxy(self.table, float(self.cells.counts.observations.sum()))
        else:
            assessment = against_smooth(estimate, self._smooth_fit(estimate), self._count_per_weight, "bins")
        return with_crossing(assessment, estimate, self._bins, "bins")

    def covariance(self, estimate: Estimate, spec: CovarianceSpec) -> Covariance:
        """Add the square of the move under the rival density, which stands for the error in the density's form.

        The sampling error of the bins' moments adds nothing: they are those of the very rows that are fitted, so they
        cancel part of the noise that the information already counts.
        """
        covariance = super().covariance(estimate, spec)
        if self.within != "smooth" or not self._averages or not estimate.converged:
            return covariance
        step = self._rival_step(estimate)
        return replace(covariance, matrix=covariance.matrix + np.outer(step, step))

    def check_test(self, method: str, restricted: Estimate) -> None:
        super().check_test(method, restricted)
        if not self._averages:
            return
        if self.within == "smooth":
            gap, remedy = checks.rival_gap(self.cells, *freed(restricted)), checks.FINER
        else:
            smooth, remedy = self._smooth_fit(restricted), "Fit with within='smooth'."
            if smooth is None:
                raise UnsupportedError(f"These bins cannot support a test of proportional odds. {checks.FINER}")
            gap = free_score(restricted, self.term) - free_score(smooth, self._smooth_term)
        cause = f"the {self.within} density assumed inside them"
        check_distortion(restricted, gap, 1 / self._count_per_weight, checks.WORST_SIZE[self.within], cause, remedy)

    covariates_are_assumed = True

    def covariates(self) -> Iterator[tuple[pd.DataFrame, FloatArray, FloatArray | None]]:
        grid, kept, cells = self.table.grid, self.table.kept, self.cells
        parts = [(kept.values, kept.weights)]
        if self._averages:
            nodes = cells.nodes()
            parts.append((cells.at(nodes), (nodes.shares * cells.counts.weights).ravel()))
        else:
            parts.append((cells.means, cells.counts.weights))
        for numbers, weights in parts:
            for start in range(0, weights.size, CHUNK_ROWS):
                own = numbers[:, start : start + CHUNK_ROWS]
                yield variables_frame(self.schema, grid, own), weights[start : start + CHUNK_ROWS], grid.offset(own)
