"""Rows simulated from the margins, and how far they show that margins may mislead.

The composite takes the covariates that a margin omits to be normal. Simulated rows, which have the observed margins and
correlations, show the bias of that. Their outcome follows the slopes that best explain the observed tables in such
rows, since the biased slopes would understate it. What they cannot show, the form of the dependence and the positions
inside bins, adds an error that does not shrink with the sample.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import add
from typing import Any

import numpy as np
from scipy import sparse, special

from statsmodels_agg._typing import FloatArray, IntArray
from statsmodels_agg.design import Coded, Value
from statsmodels_agg.errors import EstimationError, UnsupportedError, warn
from statsmodels_agg.estimation.linalg import Spectrum, inverse
from statsmodels_agg.estimation.newton import newton
from statsmodels_agg.families import Family, links
from statsmodels_agg.families.laws import LINKS, IntervalLaw, Law
from statsmodels_agg.kinds.composite.basis import features, margin_codes
from statsmodels_agg.kinds.composite.margins import MarginDesign
from statsmodels_agg.kinds.composite.tally import MarginCounter, MarginSums, MarginTable, Products, distinct_cells
from statsmodels_agg.kinds.dataset import Assessment
from statsmodels_agg.kinds.scan import Chunk
from statsmodels_agg.likelihood.composite.links import LINK_MOMENTS
from statsmodels_agg.likelihood.composite.term import Composite
from statsmodels_agg.likelihood.objective import Likelihood
from statsmodels_agg.likelihood.term import Evaluation, Term

#: Simulated replicates cost only time, and this many leave an error of 1.6% in a standard error.
SIMULATED_REPLICATES = 2048
#: Finer tables are coarsened to about this many cells, so that each holds enough simulated rows.
_CELLS = 256
_STEPS, _TOLERANCE = 12, 1e-6
#: The index's error from the unknown dependence, per unit of its spread and of the greatest non-normality; that from
#: the density inside bins, per unit of its spread in them; and the factor on both for published tables, whose bins may
#: hide heaps and tails. They were set so that intervals cover on 34 sets of real covariates.
_DEPENDENCE, _INSIDE, _PUBLISHED = 0.03, 0.18, 1.5
#: The index's spread from which the first of those grows as its square, and the most that this multiplies it by.
_STEEP, _STEEPEST = 0.6, 2.5
#: Shares of the largest standardised slope: a bias that draws a warning, and one that is refused.
_MATERIAL_SHARE, _GROSS_SHARE = 0.02, 0.5


@dataclass(frozen=True, eq=False)
class SimulatedRows:
    """Equally weighted rows, as each variable's bins or levels, its values, and the design."""

    margins: MarginDesign
    bins: dict[str, IntArray]
    values: dict[str, Value]
    x: FloatArray

    @classmethod
    def draw(cls, margins: MarginDesign, size: int, rounds: int, *, shared_skew: bool = False) -> "SimulatedRows":
        """Give every variable its own quantiles, in the order of correlated normals.

        The order weakens correlations, so each of the `rounds` adds what they still lack to those of the normals.
        With `shared_skew`, one skewed factor is behind the variables' skewness as far as their correlations allow.
        Margins cannot tell that from a Gaussian copula, and it makes the omitted variance differ most between bins.
        """
        codes, size = list(margins.one_way), size - size % 2
        ordered = {code: _quantiles(margins, code, size) for code in codes}
        positions = margins.positions(codes)
        owners = np.repeat(np.arange(len(codes)), [margins.basis.widths[code] for code in codes])
        target = _correlation(margins.basis_moments[1][np.ix_(positions, positions)])
        apart = owners[:, None] != owners
        noise, latent = _white_noise(len(positions) + 1, size), np.where(apart, target, np.eye(len(positions)))
        skewed = margins.non_normal if shared_skew else set()
        skews = np.array([_skewness(ordered[code][1]) if code in skewed else 0.0 for code in codes])[owners]
        # An exponential factor has skewness 2.
        factor, loadings = -special.log_ndtr(noise[-1]) - 1, np.cbrt(skews / 2)
        loadings /= max(1.0, 1.05 * np.linalg.norm(np.linalg.solve(_root(latent), loadings)))
        for _ in range(rounds):
            scores = _root(latent - np.outer(loadings, loadings)) @ noise[:-1] + np.outer(loadings, factor)
            ranks = {code: _ranks(scores[owners == i], ordered[code][0]) for i, code in enumerate(codes)}
            bins = {code: ordered[code][0][ranks[code]] for code in codes}
            values: dict[str, Value] = {
                code: ordered[code][1][ranks[code]]
                if code in margins.axes
                else Coded(bins[code], margins.design.factors[code].levels)
                for code in codes
            }
            drawn = [row for code in codes for row in features(values[code], margins.basis.widths[code])]
            latent += apart * (target - _correlation(np.atleast_2d(np.cov(drawn))))
        return cls(margins, bins, values, margins.design.assemble(values, size))

    def _weights(self, family: Family, theta: FloatArray) -> FloatArray:
        """Return the weight that each outcome level (rows) expects at each row (columns), on the tally's scale."""
        probabilities = family.probabilities(theta, self.x).T
        totals = self.margins.tables[0].counts.sum(axis=1, keepdims=True)
        return np.where(np.isnan(probabilities), totals, probabilities * totals.sum()) / len(self.x)

    def expected(self, family: Family, theta: FloatArray) -> MarginDesign:
        """Return the margins that these rows would give under a model, free of the outcome's randomness."""
        tables, weights = [], self._weights(family, theta)
        for codes in self.margins.every_table:
            cells, positions = distinct_cells(np.array([self.bins[code] for code in codes]))
            counts = np.array([np.bincount(positions, row) for row in weights], dtype=float)
            tables.append(MarginTable(codes, cells, counts, np.zeros((0, counts.size))))
        columns = np.array(self.margins.basis.columns(self.values))
        products = Products.of_moments(weights.sum(), columns.mean(axis=1), np.atleast_2d(np.cov(columns, bias=True)))
        return replace(self.margins, tally=MarginSums(len(self.x), tuple(tables), products))

    def replicated(self, family: Family, theta: FloatArray) -> MarginDesign:
        """Return the margins, which have no replicates, with those of these rows under a model."""
        margins, weights = self.margins, self._weights(family, theta)
        tally, size = margins.tally, len(self.x)
        counter = MarginCounter(
            margins.basis, margins.axes, margins.every_table, tally.products.centre, len(weights), SIMULATED_REPLICATES
        )
        chunks = (Chunk(np.full(size, k, np.int32), self.values, w, w) for k, w in enumerate(weights.clip(1e-300)))
        simulated, tables = reduce(add, map(counter, chunks)), []
        for own, full in zip(map(margins.table, margins.every_table), simulated.tables, strict=True):
            cells = np.ravel_multi_index(tuple(own.cells), [counter.sizes[code] for code in own.codes])
            replicates = full.replicates.reshape(-1, *full.counts.shape)[:, :, cells]
            tables.append(replace(own, replicates=replicates.reshape(SIMULATED_REPLICATES, -1)))
        products = replace(tally.products, replicates=simulated.products.replicates)
        return replace(margins, tally=MarginSums(tally.n_rows, tuple(tables), products))


def _quantiles(margins: MarginDesign, code: str, size: int) -> tuple[IntArray, FloatArray]:
    """Return the bins or levels, and the values, at evenly spaced quantiles."""
    counts, shares = margins.one_way[code], (np.arange(size) + 0.5) / size
    bins = np.searchsorted(np.cumsum(counts), shares * counts.sum()).astype(np.int32)
    if code not in margins.axes:
        return bins, np.zeros(0)
    axis = margins.axes[code]
    if axis.exact:
        return bins, axis.lo[bins]
    if margins.within == "smooth" and code in margins.normal:
        # The estimated density would add noise of its own, which would pass for a departure from the normal.
        mean, spread = margins.numeric[code]
        values = np.clip(mean + spread * special.ndtri(shares), axis.low, axis.high)
        return axis.locate(values), values
    within = (shares * counts.sum() - (np.cumsum(counts) - counts)[bins]) / counts[bins]
    if margins.within == "uniform":
        return bins, axis.lo[bins] + within * (axis.hi - axis.lo)[bins]
    density = margins.densities[code]
    low, high = (special.ndtr(limit)[bins] for limit in density.limits)
    return bins, density.values(special.ndtri(low + within * (high - low)).clip(-8, 8), bins)


def _skewness(values: FloatArray) -> float:
    return float(np.mean((values - values.mean()) ** 3) / (values.std() or 1.0) ** 3)


def _ranks(scores: FloatArray, ordered: IntArray) -> IntArray:
    """Rank rows by one score; or with a score per level, let each level in turn take the rows that score highest."""
    ranks = np.empty(ordered.size, dtype=np.intp)
    if len(scores) == 1:
        ranks[np.argsort(scores[0])] = np.arange(ordered.size)
        return ranks
    counts, left = np.bincount(ordered, minlength=len(scores)), np.arange(ordered.size)
    for level in np.argsort(counts):
        left = left[np.argsort(-scores[level, left])]
        ranks[left[: counts[level]]], left = counts[:level].sum(), left[counts[level] :]
    return ranks


def _white_noise(n_columns: int, size: int) -> FloatArray:
    """Return normals whose sample is symmetric about zero and has exactly unit covariance."""
    half = np.random.default_rng(0).standard_normal((n_columns, size // 2))
    half = np.linalg.inv(np.linalg.cholesky(half @ half.T / half.shape[1])) @ half
    return np.hstack([half, -half])


def _correlation(covariance: FloatArray) -> FloatArray:
    spreads = np.sqrt(np.where(covariance.diagonal() > 0, covariance.diagonal(), 1.0))
    return covariance / spreads / spreads[:, None]


def _root(correlation: FloatArray) -> FloatArray:
    values, vectors = np.linalg.eigh(correlation)
    return vectors * np.sqrt(values.clip(1e-6)) @ vectors.T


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
        return np.outer(self.gap, self.gap) + self.rows.margins.tally.effective_rows * self._floor() * sampling

    def _floor(self) -> float:
        """Return one over the number of rows whose sampling error would equal the error that margins leave."""
        margins, rows, floors = self.rows.margins, self.rows, []
        departure = max((_non_normality(rows.values[code]) for code in margins.non_normal), default=0.0)
        means = {code: _bin_means(rows, code) for code in margins.non_normal & margins.densities.keys()}
        inside = rows.x - margins.design.assemble(rows.values | means, len(rows.x))
        shares = margins.tables[0].counts.sum(axis=1) / margins.term.total_weight
        deviations = np.abs(rows.x - rows.x.mean(axis=0)).mean(axis=0)[:, None]
        for law, coefficients in self.family.parts:
            assert isinstance(law, IntervalLaw)
            to_logit = np.pi / np.sqrt(3 * LINK_MOMENTS.get(LINKS[law.link], LINK_MOMENTS["logit"])[1])
            slopes = to_logit * margins.term.layout(law, coefficients(self.reference))[0].slopes.T
            # Slopes that cancel in the index do not cancel in its error, which grows faster once they are steep.
            spread = np.linalg.norm(deviations * slopes, axis=0).mean() * (len(margins.codes) > 1)
            dependence = _DEPENDENCE * departure * spread * np.clip(spread / _STEEP, 1, _STEEPEST)
            # A row has (1 - sum of cubed shares) / 3 of information on the index. A rare level lowers that, but lies
            # in the tails, where the dependence matters more.
            information = 1 - np.sum(np.bincount(law.classes, shares) ** 3)
            floors.append((dependence**2 + information * (_INSIDE * np.abs(inside @ slopes).mean()) ** 2) / 3)
        return float(np.mean(floors)) * (1.0 if margins.tally.n_replicates else _PUBLISHED**2)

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
