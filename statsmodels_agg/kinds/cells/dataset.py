"""Moment cells as the data of a model."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from statsmodels_agg._threads import serial_blas
from statsmodels_agg._typing import FloatArray
from statsmodels_agg.design.schema import Schema
from statsmodels_agg.errors import UnsupportedError
from statsmodels_agg.estimation.linalg import diagonal_scale
from statsmodels_agg.estimation.moments import ColumnMoments, column_moments
from statsmodels_agg.estimation.newton import Estimate, Optimiser, newton
from statsmodels_agg.families import Family
from statsmodels_agg.inference.covariance import CovarianceSpec, Meat
from statsmodels_agg.inference.sampling import SamplingDesign, ScoreSums, StratifiedDesign
from statsmodels_agg.kinds.cells.accuracy import LIMIT, TARGET, check_separation, distance
from statsmodels_agg.kinds.cells.reslicing import slice_again
from statsmodels_agg.kinds.cells.slicing import Slicing, SourceCells
from statsmodels_agg.kinds.dataset import Assessment, Dataset, Facts, refuse_design
from statsmodels_agg.likelihood.cells.sample import NO_UNITS, Coding, Pool
from statsmodels_agg.likelihood.objective import Likelihood
from statsmodels_agg.likelihood.rows import Rows
from statsmodels_agg.likelihood.term import Term

if TYPE_CHECKING:
    from statsmodels_agg.kinds.cells.summary import MomentCells


#: A slicing made for one fit is not stored, so each further pass can afford this many times the summary's kept rows.
_GROWTHS = (2, 6, 24)
#: Once a fit could be returned, another pass is made only if the last one cut the distance to this share.
_PROGRESS = 0.7
_DISTANCE = attrgetter("distance")
_ROWS_PER_FEATURE = 4
_MAX_FEATURES = 1500


class _Fit(NamedTuple):
    estimate: Estimate
    distance: float
    slicing: Slicing


@dataclass(eq=False)
class _SummaryDataset(Dataset):
    schema: Schema
    facts: Facts
    summary: "MomentCells"

    @cached_property
    def representative(self) -> Rows:
        return self.summary.slicings[0].kept()[0].rows(self.schema).written_out()

    def _frame(self, part: SourceCells) -> pd.DataFrame:
        if lost := [name for name in self.schema.variables if name not in part.kept.variables]:
            raise UnsupportedError(f"The summary does not hold the values of {lost[0]!r}; give values instead.")
        columns = {name: part.kept.variables[name] for name in self.schema.variables}
        return pd.DataFrame(columns, pd.RangeIndex(len(part.kept)))


class KeptRows(_SummaryDataset):
    """A summary of so few rows that it kept them all, and so serves any model exactly."""

    @property
    def term(self) -> Rows:
        return self.representative

    def assess(self, estimate: Estimate) -> Assessment:
        return Assessment(("The summary holds every row, so this is the exact fit.",), {"distance": 0.0})

    def sampling(self, spec: CovarianceSpec) -> SamplingDesign:
        refuse_design(spec)
        return StratifiedDesign.of_observations(spec, self.term.unit_weights, self.facts.nobs, self.frequencies())

    def frequencies(self) -> FloatArray:
        chunks = [part.kept for part in self.summary.slicings[0].parts]
        return np.concatenate([np.ones(len(c)) if c.frequencies is None else c.frequencies for c in chunks])

    def covariates(self) -> Iterator[tuple[pd.DataFrame, FloatArray, FloatArray | None]]:
        return ((self._frame(part), part.draw.weights, part.kept.offset) for part in self.summary.slicings[0].parts)


@dataclass(eq=False)
class CellDataset(_SummaryDataset):
    """Serves each model from the first slicing that is accurate enough for it, or else slices the source again.

    Attributes
    ----------
    family_key : str
        The `Family.key` of the models.
    fresh : Slicing or None
        The latest slicing made for one of them.
    """

    family_key: str
    fresh: Slicing | None = None
    _terms: dict[Slicing, Pool | None] = field(default_factory=dict)
    _fits: dict[tuple[Any, ...], _Fit] = field(default_factory=dict)

    def _candidates(self) -> Iterator[Slicing]:
        return (slicing for slicing in (*self.summary.slicings, self.fresh) if slicing and self._term(slicing))

    def _term(self, slicing: Slicing) -> Pool | None:
        if slicing not in self._terms:
            coding = slicing.basis.coding(self.schema)
            self._terms[slicing] = None if coding is None else slicing.term(coding, self.family_key)
        return self._terms[slicing]

    def _objective(self, family: Family, slicing: Slicing) -> Likelihood:
        term = self._term(slicing)
        assert term is not None
        return Likelihood(family, term)

    @property
    def term(self) -> Term:
        return next(filter(None, map(self._term, self._candidates())))

    def objective(self, family: Family) -> Likelihood:
        if (fit := self._fits.get(_identity(family))) is not None:
            return self._objective(family, fit.slicing)
        if not any(self._candidates()) and (obstacle := self._slice_again(family, None, _GROWTHS[0])):
            raise self._refusal("The cells do not hold the columns of this formula", obstacle)
        return Likelihood(family, self.term)

    @serial_blas()
    def maximise(self, family: Family, start: FloatArray | None = None, optimiser: Optimiser = newton) -> Estimate:
        def attempt(slicing: Slicing) -> _Fit:
            fit = self._judged(optimiser(self._objective(family, slicing), theta), slicing)
            check_separation(fit.estimate, slicing, fit.distance, optimiser)
            return fit

        theta = family.start(self.facts.level_totals) if start is None else start
        self.objective(family)
        fits, obstacle = [], ""
        for slicing in self._candidates():
            fits.append(attempt(slicing))
            if fits[-1].distance <= TARGET:
                break
        best = min(fits, key=_DISTANCE)
        for growth in _GROWTHS:
            if best.distance <= TARGET or (obstacle := self._slice_again(family, best.estimate, growth)):
                break
            assert self.fresh is not None
            previous, best = best, min(attempt(self.fresh), best, key=_DISTANCE)
            if _PROGRESS * previous.distance <= best.distance <= LIMIT:
                break
        return self._accepted(best, obstacle).estimate

    def assess(self, estimate: Estimate) -> Assessment:
        fit = self._fits.get(_identity(estimate.objective.family))
        if fit is None or fit.estimate is not estimate:
            slicing = next(slicing for slicing, term in self._terms.items() if term is estimate.objective.term)
            fit = self._accepted(self._judged(estimate, slicing), "")
        notes = [
            f"From moment cells: the estimates lie within about {fit.distance:.2g} standard errors of the fit to all "
            "the rows (a 95% bound)."
        ]
        if fit.slicing not in self.summary.slicings:
            notes.append("The summary was too coarse for this model, so its source was sliced again.")
        return Assessment(tuple(notes), {"distance": fit.distance})

    def _judged(self, estimate: Estimate, slicing: Slicing) -> _Fit:
        return _Fit(estimate, distance(estimate, sampling=self.summary.header.sampling), slicing)

    def _accepted(self, fit: _Fit, obstacle: str) -> _Fit:
        if not fit.distance <= LIMIT:
            gap = f"{fit.distance:.2g} standard errors" if np.isfinite(fit.distance) else "far"
            why = f"The cells are too coarse for this model, which could lie {gap} from the fit to all the rows"
            raise self._refusal(why, obstacle)
        self._fits[_identity(fit.estimate.objective.family)] = fit
        return fit

    def _refusal(self, why: str, obstacle: str) -> UnsupportedError:
        family = "" if self.family_key == self.summary.family else f" and family={self.family_key!r}"
        return UnsupportedError(
            f"{why}{obstacle and f', and their source {obstacle}'}. Aggregate again with this formula{family} (a list "
            "of formulas takes one pass) or with a larger keep=, or fit the rows themselves."
        )

    def _slice_again(self, family: Family, estimate: Estimate | None, growth: int) -> str:
        """Replace `fresh`, or return what is wrong with the source."""
        outcome = slice_again(self.summary, self.schema, family, estimate, growth)
        if isinstance(outcome, str):
            return outcome
        self.fresh = outcome
        return ""

    def column_moments(self) -> ColumnMoments:
        slicing = next(self._candidates())
        coding = slicing.basis.coding(self.schema)
        assert coding is not None
        # The kept rows and their correction together have the exact first two moments.
        points = [(p.draw.y, p.draw.basis, p.draw.weights) for p in slicing.parts] + [
            p.correction for p in slicing.parts
        ]
        return column_moments(coding.rows(*map(np.concatenate, zip(*points, strict=True))))

    def null_value(self, family: Family) -> float:
        # An expansion holds only near its pilot, whereas cells are at their best with no slopes.
        return Dataset.null_value(replace(self, family_key="", _terms={}, _fits={}), family)

    def meat(self, objective: Likelihood, theta: FloatArray, spec: CovarianceSpec) -> Meat:
        refuse_design(spec)
        assert isinstance(objective.term, Pool)
        n, outer = self.facts.nobs, objective.term.score_variance(objective.family, theta)
        sums = ScoreSums(objective.evaluate(theta, 1).score[None], outer)
        return StratifiedDesign.of_observations(spec, np.zeros(0), n).variance_of_sums(sums)

    def frequencies(self) -> FloatArray:
        raise UnsupportedError(NO_UNITS)

    def covariates(self) -> Iterator[tuple[pd.DataFrame, FloatArray, FloatArray | None]]:
        return iter(self._covariates)

    @cached_property
    def _covariates(self) -> list[tuple[pd.DataFrame, FloatArray, FloatArray | None]]:
        if not self._fits:
            return list(super().covariates())
        estimate, _, slicing = next(iter(self._fits.values()))
        coding, family = slicing.basis.coding(self.schema), estimate.objective.family
        assert coding is not None
        return [
            (self._frame(part), calibrated_weights(part, coding, family, estimate.theta), part.kept.offset)
            for part in slicing.parts
        ]


def _identity(family: Family) -> tuple[Any, ...]:
    return family.key, family.names, family.link, family.spacing


def calibrated_weights(part: SourceCells, coding: Coding, family: Family, theta: FloatArray) -> FloatArray:
    """Return the weights nearest to the kept rows' own that give the cells' totals of some features.

    Derivatives of the probabilities are combinations of the features, and discrete changes very nearly so.
    """
    draw, n_levels = part.draw, len(family.levels)
    if not part.moments.y.size:
        return draw.weights
    difference = part.difference if part.difference and part.difference.family.key == family.key else None
    count = part.basis.width * n_levels * ((n_levels + 1) / 2 if difference else 3) + n_levels**2
    if count > min(_MAX_FEATURES, draw.y.size / _ROWS_PER_FEATURE):
        raise UnsupportedError(
            "These cells keep too few rows to average the effects of so many columns and levels. Give the values to "
            "average over, or fit the rows."
        )
    if difference:
        features, shortfall = difference.known_totals(draw.basis, part.correction)
    else:
        centre = part.median
        features = _powers(family, theta, coding, draw.basis, centre)
        shortfall = part.correction.weights @ _powers(family, theta, coding, part.correction.basis, centre)
    # A row that was sure to be kept stands for itself alone, so its weight stays.
    freedom = draw.error_weights
    adjustable = features * freedom[:, None]
    gram = adjustable.T @ adjustable
    scale = diagonal_scale(gram)
    multipliers = np.linalg.solve(gram / scale / scale[:, None] + 1e-9 * np.eye(scale.size), shortfall / scale)
    return draw.weights + freedom * (adjustable @ (multipliers / scale))


def _powers(family: Family, theta: FloatArray, coding: Coding, basis: FloatArray, centre: FloatArray) -> FloatArray:
    """Return powers of the fitted probabilities, alone and times each column."""
    rows = coding.rows(np.zeros(len(basis), dtype=np.int32), basis)
    if family.ordered:
        shares = 2 * special.expit(family.thresholds(theta, rows.x, rows.z, rows.offset)) - 1
    else:
        shares = family.probabilities(theta, rows.x, None, rows.offset)
    powers = np.column_stack([np.ones(len(basis)), shares, shares**2, shares**3])
    first, second = np.triu_indices(shares.shape[1], 1)
    by_column = (powers[:, :, None] * (basis - centre)[:, None]).reshape(len(basis), -1)
    return np.column_stack([by_column, shares[:, first] * shares[:, second], shares**4, shares**5])
