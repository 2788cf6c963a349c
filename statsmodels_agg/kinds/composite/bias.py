"""How far margins may mislead when the covariates are not normal, as variance to add to the score's.

The composite takes the covariates that a margin omits to be normal. Simulated rows, which have the observed margins and
correlations, show the bias of that. Their outcome follows the slopes that best explain the observed tables in such
rows, since the biased slopes would understate it. What they cannot show, the form of the dependence and the positions
inside bins, adds an error that does not shrink with the sample.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse, special

from statsmodels_agg._typing import FloatArray
from statsmodels_agg.errors import EstimationError, UnsupportedError, warn
from statsmodels_agg.estimation.linalg import Spectrum, inverse
from statsmodels_agg.estimation.newton import newton
from statsmodels_agg.families import Family, links
from statsmodels_agg.families.laws import LINKS, IntervalLaw, Law
from statsmodels_agg.kinds.composite.basis import margin_codes
from statsmodels_agg.kinds.composite.population import SimulatedRows
from statsmodels_agg.kinds.composite.tally import distinct_cells
from statsmodels_agg.kinds.dataset import Assessment
from statsmodels_agg.likelihood.composite.links import LINK_MOMENTS
from statsmodels_agg.likelihood.composite.term import Composite
from statsmodels_agg.likelihood.objective import Likelihood
from statsmodels_agg.likelihood.term import Evaluation, Term

#: Finer tables are coarsened to about this many cells, so that each holds enough simulated rows.
_CELLS = 256
_STEPS, _TOLERANCE = 12, 1e-6
# These factors are round numbers that give 95% coverage on 34 sets of real covariates.
#: The share of the estimated bias that counts as one standard error.
_BIAS = 0.8
#: The error that the unknown dependence makes in the index, per unit of its spread and of the greatest non-normality.
_DEPENDENCE = 0.03
#: The same for the density inside bins, per unit of the index's spread in them. Published bins may hide heaps.
_INSIDE, _INSIDE_PUBLISHED = 0.18, 0.27
#: Shares of the largest standardised slope: a bias that draws a warning, and one that is refused.
_MATERIAL_SHARE, _GROSS_SHARE = 0.02, 0.5


@dataclass(frozen=True, eq=False)
class SimulatedComposite(Term):
    """The first-order margins' log-likelihoods, with each cell's probabilities averaged over its simulated rows.

    `nodes` has a row of (1, origin - x) for each of those, and `averager` a row for each cell. The Hessian is the
    expected one.
    """

    composite: Composite
    nodes: FloatArray
    averager: sparse.csr_array
    counts: FloatArray

    @classmethod
    def of(cls, rows: SimulatedRows) -> "SimulatedComposite":
        margins, size, averagers, counts = rows.margins, len(rows.x), [], []
        for table in map(margins.table, margin_codes(margins.basis, margins.design.factors, margins.axes, 1)):
            cells = np.hstack([[rows.bins[code] for code in table.codes], table.cells])
            most = int(_CELLS ** (1 / len(cells)))
            for code, bins in zip(table.codes, cells, strict=True):
                if code in margins.axes and (weights := margins.one_way[code]).size > most:
                    bins[:] = (most * (np.cumsum(weights) - weights / 2) / weights.sum())[bins]
            simulated, observed = np.split(distinct_cells(cells)[1], [size])
            sizes = np.bincount(simulated, minlength=observed.max() + 1)
            averager = sparse.csr_array((1 / sizes[simulated], (simulated, np.arange(size))), (sizes.size, size))
            averagers.append(averager[sizes > 0])
            counts.append([np.bincount(observed, row, sizes.size)[sizes > 0] for row in table.counts])
        nodes = np.column_stack([np.ones(size), margins.term.origin - rows.x])
        return cls(margins.term, nodes, sparse.vstack(averagers, "csr"), np.hstack(counts))

    @property
    def total_weight(self) -> float:
        return self.composite.total_weight

    def evaluate(self, law: Law, coefficients: FloatArray, order: int) -> Evaluation:
        assert isinstance(law, IntervalLaw)
        matrix = self.composite.layout(law, coefficients)[1]
        cdf, _, pdf, _ = links.values(LINKS[law.link], matrix @ coefficients @ self.nodes.T)
        counts = (law.classes == np.arange(law.n_cuts + 1)[:, None]) @ self.counts
        probabilities = np.diff(cdf @ self.averager.T, axis=0, prepend=0.0, append=1.0).clip(1e-12)
        slopes = np.array([self.averager @ (f[:, None] * self.nodes) for f in pdf]) @ matrix
        scores = (np.diff(slopes, axis=0, prepend=0.0, append=0.0) / probabilities[..., None]).reshape(counts.size, -1)
        expected = (probabilities * counts.sum(axis=0)).ravel()
        value = float(np.sum(counts * np.log(probabilities)))
        return Evaluation(value, counts.ravel() @ scores, -(scores.T * expected) @ scores)


def _near_maximum(objective: Likelihood, theta: FloatArray) -> FloatArray:
    """Search from theta. Where there is no maximum, as with a level too rare to be simulated, take one step."""
    with suppress(EstimationError):
        return newton(objective, theta, maxiter=_STEPS, tolerance=_TOLERANCE * objective.total_weight).theta
    at = objective.evaluate(theta)
    return theta + Spectrum.of(-at.hessian).solve(at.score) if np.isfinite(at.value) else theta


@dataclass(frozen=True, eq=False)
class Bias:
    """The bias, `shift`, of a composite fit at `theta`, in simulated rows whose true parameters are `reference`."""

    rows: SimulatedRows
    family: Family
    theta: FloatArray
    reference: FloatArray
    shift: FloatArray

    @classmethod
    def of(cls, rows: SimulatedRows, family: Family, theta: FloatArray) -> "Bias":
        if len(rows.margins.codes) == 1:
            return cls(rows, family, theta, theta, 0 * theta)
        reference = _near_maximum(Likelihood(family, SimulatedComposite.of(rows)), theta)
        expected = replace(rows, margins=rows.expected(family, reference))
        if not family.is_likelihood:
            # One-vs-rest curves are normalised before outcomes are drawn, so even an unbiased fit moves.
            reference = _near_maximum(Likelihood(family, SimulatedComposite.of(expected)), reference)
        biased = _near_maximum(Likelihood(family, expected.margins.term), theta)
        return cls(rows, family, theta, reference, biased - reference)

    @cached_property
    def _hessian(self) -> FloatArray:
        return Likelihood(self.family, self.rows.margins.term).evaluate(self.theta).hessian

    @property
    def gap(self) -> FloatArray:
        """The error in the score that makes this shift."""
        return -self._hessian @ self.shift

    def meat(self, sampling: FloatArray) -> FloatArray:
        """Return what to add to the `sampling` variance of the score."""
        n_rows = self.rows.margins.tally.effective_rows
        return _BIAS**2 * np.outer(self.gap, self.gap) + n_rows * self._floor() * sampling

    def _floor(self) -> float:
        """Return one over the number of rows whose sampling error would equal the error that margins leave."""
        margins, rows, floors = self.rows.margins, self.rows, []
        departure = max((_non_normality(rows.values[code]) for code in margins.non_normal), default=0.0)
        means = {code: _bin_means(rows, code) for code in margins.non_normal & margins.densities.keys()}
        inside = rows.x - margins.design.assemble(rows.values | means, len(rows.x))
        shares = margins.tables[0].counts.sum(axis=1) / margins.term.total_weight
        dependence = _DEPENDENCE * departure if len(margins.codes) > 1 else 0.0
        factors = dependence, _INSIDE if margins.tally.n_replicates else _INSIDE_PUBLISHED
        for law, coefficients in self.family.parts:
            assert isinstance(law, IntervalLaw)
            slopes = margins.term.layout(law, coefficients(self.reference))[0].slopes.T
            spreads = [np.abs(x @ slopes).mean() for x in (rows.x - rows.x.mean(axis=0), inside)]
            # A row's information on its index (Whitehead 1993), with the link's variance in place of the logit's.
            variance = LINK_MOMENTS.get(LINKS[law.link], LINK_MOMENTS["logit"])[1]
            information = (1 - np.sum(np.bincount(law.classes, shares) ** 3)) * np.pi**2 / (9 * variance)
            floors.append(information * np.sum(np.multiply(factors, spreads) ** 2))
        return float(np.mean(floors))

    def judge(self) -> Assessment:
        """Report the slope with the largest bias; warn of a material bias, and refuse a gross one."""
        family, margins, slopes = self.family, self.rows.margins, self.family.positions("slope")
        note = "The covariates are not normal, and the standard errors include the bias that this may cause."
        if not self.shift.any() or not slopes.size:
            return Assessment((note,))
        spreads = np.sqrt(margins.column_moments[1])[[family.parameters[i].column for i in slopes]]
        moves = np.abs(self.shift[slopes]) * spreads
        share, worst = moves.max() / np.abs((self.theta - self.shift)[slopes] * spreads).max(), slopes[moves.argmax()]
        variance = inverse(-self._hessian)[worst, worst] * margins.term.total_weight
        errors = abs(self.shift[worst]) / np.sqrt(variance / margins.tally.effective_rows)
        found = (
            f"In simulated rows with the same margins and correlations, {family.names[worst]!r} is biased by "
            f"{self.shift[worst]:+.3g}, or {share:.1%} of the largest standardised slope."
        )
        if share > _GROSS_SHARE and errors > 3:
            raise UnsupportedError(
                f"These margins cannot support an estimate, since the covariates are far from normal. {found} Check "
                "for stray values, take logarithms of skewed covariates, or use sma.aggregate."
            )
        note = f"{note} {found} sma.aggregate gives the full-data answer."
        if share > _MATERIAL_SHARE and errors > 2:
            warn(note)
        return Assessment((note,), {"nonnormal_bias": float(share)})


def _non_normality(values: Any) -> float:
    """Return the root of one less the Shapiro-Francia statistic: 0.2 for a uniform law, and 0.65 for a lognormal."""
    scores = special.ndtri((np.arange(values.size) + 0.5) / values.size)
    return float(np.sqrt(max(1 - np.corrcoef(np.sort(values), scores)[0, 1] ** 2, 0.0))) if np.ptp(values) else 0.0


def _bin_means(rows: SimulatedRows, code: str) -> FloatArray:
    bins = rows.bins[code]
    return np.bincount(bins, np.asarray(rows.values[code]))[bins] / np.bincount(bins)[bins]
