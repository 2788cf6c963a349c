"""Simulated covariates with the margins and the covariance of a tally, joined by a Gaussian copula."""

from dataclasses import dataclass, replace
from functools import reduce
from operator import add

import numpy as np
from scipy import special

from statsmodels_agg._typing import FloatArray, IntArray
from statsmodels_agg.design import Coded, Value
from statsmodels_agg.families import Family
from statsmodels_agg.kinds.composite.basis import features
from statsmodels_agg.kinds.composite.margins import MarginDesign
from statsmodels_agg.kinds.composite.tally import MarginCounter, MarginSums, MarginTable, Products, distinct_cells
from statsmodels_agg.kinds.scan import Chunk

#: Simulated replicates cost only time, and this many leave an error of 1.6% in a standard error.
SIMULATED_REPLICATES = 2048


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
