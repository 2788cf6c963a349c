"""The pilot: a sample of the source, and a rough fit to it that never fails."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from statsmodels_agg._threads import slices
from statsmodels_agg._typing import FloatArray
from statsmodels_agg.design.schema import Schema
from statsmodels_agg.errors import EstimationError
from statsmodels_agg.estimation.linalg import Spectrum
from statsmodels_agg.estimation.newton import newton
from statsmodels_agg.families import Cumulative, Family
from statsmodels_agg.kinds.cells.basis import CellBasis
from statsmodels_agg.kinds.cells.slicing import Slicing
from statsmodels_agg.kinds.scan import Chunk, Scan
from statsmodels_agg.kinds.scan.header import Header
from statsmodels_agg.likelihood.cells.expansion import NOMINAL_FAMILIES
from statsmodels_agg.likelihood.cells.sample import Coding
from statsmodels_agg.likelihood.objective import Likelihood, Objective, QuadraticPenalty

#: The error from the pilot's own noise stays level if its size grows as the root of the source's.
_ROWS_PER_ROOT, _ROWS, _ENTRIES = 25, (20_000, 200_000), 1 << 23
_MEDIAN_ROWS = _BLOCK_ROWS = 2000
#: Covariates are clipped at this many typical deviations, so that an outlier cannot hide itself or others.
_CLIP = 10.0
#: The prior precision of the effect of one typical deviation, which tames a collinear or separated sample.
_PRECISION = 0.02
_ITERATIONS = 40
#: Standard deviations above its mean at which the score statistic for proportional odds counts as a departure.
_DEPARTURE = 4.0


@dataclass(frozen=True, eq=False)
class PilotFit:
    """The model that cells are sliced for, with its way from the basis and an estimate."""

    coding: Coding
    family: Family
    theta: FloatArray

    def objective(self, slicing: Slicing) -> Likelihood:
        return Likelihood(self.family, slicing.term(self.coding, self.family.key))


@dataclass(frozen=True, eq=False)
class Pilot:
    """A weighted sample of a source, in a basis; `multiplicities` are the numbers of rows that its rows stand for."""

    header: Header
    basis: CellBasis
    chunk: Chunk
    multiplicities: FloatArray

    @cached_property
    def matrix(self) -> FloatArray:
        return self.basis.matrix(self.chunk)

    @cached_property
    def weights(self) -> FloatArray:
        return np.ones(len(self.chunk)) if self.chunk.weights is None else self.chunk.weights

    @cached_property
    def _some(self) -> FloatArray:
        return self.matrix[:: max(1, len(self.chunk) // _MEDIAN_ROWS)]

    @cached_property
    def centre(self) -> FloatArray:
        """The median of each column."""
        return np.sort(self._some, axis=0)[len(self._some) // 2]

    @cached_property
    def scales(self) -> FloatArray:
        """The median of each column's deviations that are not zero; for a dummy it is 1."""
        deviations = np.sort(np.abs(self._some - self.centre), axis=0)
        zeros = (deviations == 0).sum(axis=0)
        scales = deviations[(zeros + len(deviations) - 1) // 2, np.arange(zeros.size)]
        for j in np.flatnonzero(scales == 0):
            scales[j] = np.abs(self.matrix[:, j] - self.centre[j]).max() or 1.0
        return scales

    @cached_property
    def whitening(self) -> FloatArray:
        """The triangular matrix that gives a row, less `centre` but for its leading 1, mean 0 and unit covariance.

        Distances from the median row would not do: a rare reference level has that row's dummies, all zero.
        """
        moments, total = 1e-8 * np.eye(self.basis.width), self.weights.sum()
        origin, scales = np.r_[0.0, self.centre[1:]], np.r_[1.0, self.scales[1:]]
        # Small blocks stay in the cache, and do not wake BLAS threads that would then compete with the pass.
        for block in slices(len(self.chunk), _BLOCK_ROWS):
            scaled = np.clip((self.matrix[block] - origin) / scales, -_CLIP, _CLIP)
            scaled *= np.sqrt(self.weights[block] / total)[:, None]
            moments += scaled.T @ scaled
        whitening = np.tril(np.linalg.inv(np.linalg.cholesky(moments))) / scales
        whitening[0] = 0.0
        return whitening

    def fit(self, key: str) -> PilotFit:
        """Fit the basis's own formula in a family."""
        formula = replace(self.header.formula, right=self.basis.right, scale=None)
        schema = Schema.build(formula, self.header.outcome, self.header.factors, cuts=Family.named(key).ordered)
        coding, columns, levels = self.basis.coding(schema), schema.design.columns, schema.outcome.labels
        assert coding is not None
        centre = self.centre @ coding.x
        if Family.named(key).ordered:
            return self.fitted(coding, Cumulative(columns, levels, centre, np.zeros(len(columns), dtype=bool)))
        intercept = 0 if self.basis.right.intercept else None
        centre[: len(centre) if intercept is None else 1] = 0.0
        return self.fitted(coding, NOMINAL_FAMILIES[key](columns, levels, centre, intercept))

    def fitted(self, coding: Coding, family: Family, start: FloatArray | None = None) -> PilotFit:
        """Fit a model, shrinking its slopes a little towards `start`."""
        if len(family.levels) < 2:
            return PilotFit(coding, family, np.zeros(family.size))
        family = replace(family, typical_offset=float(self.centre[-1]) * self.basis.offset)
        theta = family.start(self.header.level_totals) if start is None else start
        objective = self._objective(coding, family, theta)
        with suppress(EstimationError):
            theta = newton(objective, theta, maxiter=_ITERATIONS, tolerance=float(self.weights.mean())).theta
        return PilotFit(coding, family, theta)

    def relaxed(self, model: PilotFit) -> PilotFit | None:
        """Return the non-parallel fit, if the sample shows that it lies far from the parallel one."""
        family, theta = model.family.with_free(np.ones_like(model.family.free), model.theta)
        evaluation = self._objective(model.coding, family, theta).evaluate(theta)
        frequencies = 1.0 if self.chunk.frequencies is None else self.chunk.frequencies
        inflation = np.sum(self.weights**2 / frequencies) / self.weights.sum()
        statistic = evaluation.score @ Spectrum.of(-evaluation.hessian).solve(evaluation.score) / inflation
        df = family.size - model.family.size
        return self.fitted(model.coding, family, theta) if statistic > df + _DEPARTURE * np.sqrt(2 * df) else None

    def _objective(self, coding: Coding, family: Family, anchor: FloatArray) -> Objective:
        precisions = np.zeros(family.size)
        precisions[family.slope_positions] = np.r_[0.0, self.scales[1:] ** 2] @ coding.x**2
        precisions *= _PRECISION * self.weights.mean()
        rows = coding.rows(self.chunk.y, self.matrix, self.weights)
        return QuadraticPenalty(Likelihood(family, rows), anchor, np.diag(precisions))


def draw_pilot(scan: Scan, width: int, n_indices: int) -> tuple[Chunk, FloatArray]:
    """Return the rows and the multiplicities of a source's pilot, for a model with so many columns and indices."""
    header = scan.header
    size = int(np.clip(_ROWS_PER_ROOT * np.sqrt(header.nobs * n_indices), *_ROWS))
    size = min(size, max(_ROWS[0], _ENTRIES // width))
    chunk = scan.sample(size, every_level=False)
    # The pass itself finds the rows of a rare factor level, but no fit can do without a level of the outcome.
    if not np.bincount(chunk.y, minlength=header.level_totals.size).all():
        chunk = scan.sample(size)
    shares = np.ones(len(chunk))
    if chunk.weights is not None and not header.sampling:
        shares = chunk.weights / (1 if chunk.frequencies is None else chunk.frequencies)
    return chunk, shares * (scan.n_rows / shares.sum())
