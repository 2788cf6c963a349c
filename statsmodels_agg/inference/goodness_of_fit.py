"""Whether observed and expected counts agree within groups of the fitted probabilities.

The groups are those of Hosmer and Lemeshow, but the reference is no approximation found by simulation. The cells'
residuals are taken net of the model's own scores, which makes this the score test for adding the groups' indicators
(Tsiatis 1980). So few covariate patterns, or a flexible model, lower the degrees of freedom by themselves, and a
sampling design supplies the variance as it does for any scores.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from operator import add
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from statsmodels_agg._threads import ordered_sum
from statsmodels_agg._typing import FloatArray, IntArray
from statsmodels_agg.errors import UnsupportedError
from statsmodels_agg.estimation.linalg import inverse
from statsmodels_agg.families import Family
from statsmodels_agg.inference.covariance import CovarianceSpec, Meat
from statsmodels_agg.inference.hypothesis import Verdict
from statsmodels_agg.inference.rao_scott import cross_traces, moment_test, normal_traces
from statsmodels_agg.inference.sampling import placed
from statsmodels_agg.likelihood.coded import cross_product, scaled_scores
from statsmodels_agg.likelihood.objective import RowScores
from statsmodels_agg.likelihood.rows import Rows

#: Starts a pass over the rows, which come in blocks with their sampling weights.
Reader: TypeAlias = Callable[[], Iterable[tuple[Rows, FloatArray | float]]]

#: Rows are ranked on this many steps of a logit scale, so that groups need no sorting and equal rows stay together.
_STEPS, _REACH = 1 << 15, 16.0
#: The variance, in observations, that a cell should have; and the least for a contrast of cells to be tested.
_CELL_VARIANCE, _CONTRAST_VARIANCE = 5.0, 1.0
#: A share of a variance that is only rounding.
_ROUNDING = 1e-9
#: The fewest degrees of freedom from which a design's moments can be estimated.
_LEAST_DF = 5
#: The units' products with themselves are no part of the statistic's spread. But where a few heavy weights dominate,
#: leaving them all out rejects 9% of true models, and keeping them all 2%. This share of them is kept.
_OWN_SHARE = 0.2
_BLOCK_CELLS = 1 << 20


def probability_residuals(probabilities: FloatArray) -> FloatArray:
    """Return P(y < k) - P(y > k) for each row and level k (Li & Shepherd 2012)."""
    return 2 * probabilities.cumsum(axis=1) - probabilities - probabilities.sum(axis=1, keepdims=True)


@dataclass(frozen=True, eq=False)
class Cells:
    """Puts each row, at each level that it might have had, in a cell with a value.

    Attributes
    ----------
    by_level : bool
        Whether each level has cells that count it. Otherwise the levels share cells, which add up their residuals.
    codes : int matrix or None
        The cell of each step of rank (columns), for each level or for all.
    """

    family: Family
    theta: FloatArray
    by_level: bool
    codes: IntArray | None = None

    @property
    def size(self) -> int:
        assert self.codes is not None
        return int(self.codes.max()) + 1

    def fitted(self, rows: Rows) -> tuple[FloatArray, FloatArray, IntArray]:
        """Return the probabilities, values and ranks, each by row and level. Rows whose curves cross get zeros."""
        probabilities = np.nan_to_num(self.family.probabilities(self.theta, rows.x, rows.z, rows.offset))
        n_levels, total = probabilities.shape[1], probabilities.sum(axis=1, keepdims=True)
        score = probabilities
        if self.family.ordered or n_levels == 2:
            score = probabilities @ np.linspace(0, 1, n_levels)[:, None]
        with np.errstate(divide="ignore"):
            logits = np.clip(np.log(score) - np.log1p(-np.minimum(score, 1.0)), -_REACH, _REACH)
        ranks = np.rint((logits + _REACH) * _STEPS / (2 * _REACH)).astype(np.intp)
        values = np.sign(total) if self.by_level else probability_residuals(probabilities)
        return probabilities, np.broadcast_to(values, probabilities.shape), np.broadcast_to(ranks, probabilities.shape)

    def variances(self, rows: Rows) -> FloatArray:
        """Return the variance of the values at each step of rank, with a row as in `codes`."""
        probabilities, values, ranks = self.fitted(rows)
        if self.by_level:
            variances = probabilities * (1 - probabilities)
        else:
            variances = (probabilities * values**2).sum(axis=1, keepdims=True)
        pairs = zip(ranks.T, variances.T, strict=False)
        return np.array([np.bincount(rank, variance * rows.unit_weights, _STEPS + 1) for rank, variance in pairs])

    def grouped(self, variances: FloatArray, groups: int) -> "Cells":
        """Cut the ranks into groups of equal variance: up to `groups`, and fewer where a level is thin."""
        codes, first = np.empty(variances.shape, dtype=np.intp), 0
        for own, variance in zip(codes, variances, strict=True):
            total = max(variance.sum(), _ROUNDING)
            count = int(np.clip(total // _CELL_VARIANCE, 1, groups))
            group = np.minimum(count * (variance.cumsum() - variance / 2) / total + _ROUNDING, count - 1).astype(int)
            occupied = np.unique(group[variance > 0])
            own[:] = first + np.minimum(occupied.searchsorted(group), max(occupied.size - 1, 0))
            first = own[-1] + 1
        return replace(self, codes=codes)

    def in_cells(self, rows: Rows) -> tuple[FloatArray, FloatArray, IntArray]:
        """Return `fitted` with cells in place of ranks."""
        assert self.codes is not None
        probabilities, values, ranks = self.fitted(rows)
        return probabilities, values, self.codes[np.arange(len(self.codes)), ranks]

    def matrix(self, values: FloatArray, cells: IntArray) -> sparse.csr_array:
        """Return a row for each row of values, with each in the column of its cell."""
        starts = np.arange(0, values.size + 1, values.shape[1])
        return sparse.csr_array((values.ravel(), cells.ravel(), starts), (len(values), self.size), copy=True)

    def sums(self, rows: Rows) -> "GroupSums":
        (probabilities, values, cells), family, weights = self.in_cells(rows), self.family, rows.unit_weights
        own, means = np.arange(len(rows)), probabilities * values
        weighted = means * weights[:, None]
        cross, information = np.zeros((self.size, family.size)), np.zeros((family.size, family.size))
        for k in range(len(family.levels)):
            scores = replace(rows, y=np.full(len(rows), k, dtype=np.int32)).sparse_scores(family, self.theta)
            roots = np.sqrt(probabilities[:, k] * weights)
            scores = scaled_scores(scores, roots)
            cross += cross_product(self.matrix((roots * values[:, k])[:, None], cells[:, [k]]), scores)
            information += cross_product(scores, scores)
        squares = np.diag(np.bincount(cells.ravel(), (weighted * values).ravel(), self.size))
        return GroupSums(
            np.bincount(cells[own, rows.y], values[own, rows.y] * weights, self.size).astype(float),
            np.bincount(cells.ravel(), weighted.ravel(), self.size).astype(float),
            squares - (self.matrix(weighted, cells).T @ self.matrix(means, cells)).toarray(),
            cross,
            information,
            rows.evaluate_family(family, self.theta, 1).score,
        )


@dataclass(frozen=True, eq=False)
class GroupSums:
    """Weighted sums over rows: the cells' totals, their expected products with themselves and the scores, and those."""

    observed: FloatArray
    expected: FloatArray
    variance: FloatArray
    cross: FloatArray
    information: FloatArray
    score: FloatArray

    def __add__(self, other: "GroupSums") -> "GroupSums":
        return GroupSums(*map(add, vars(self).values(), vars(other).values()))


@dataclass(frozen=True, eq=False)
class NetResiduals(RowScores):
    """Each row's share of the tested `contrasts` of cells, less their regression on its scores."""

    cells: Cells
    contrasts: FloatArray
    regression: FloatArray

    @property
    def size(self) -> int:
        return self.contrasts.shape[1]

    def blocks(self, rows: Rows) -> Iterator[tuple[FloatArray, FloatArray]]:
        for block in rows.blocks(max(1024, _BLOCK_CELLS // (self.size + rows.score_width(self.family)))):
            probabilities, values, cells = self.cells.in_cells(block)
            residuals = (block.y[:, None] == np.arange(probabilities.shape[1])) - probabilities
            explained = block.sparse_scores(self.family, self.theta) @ self.regression
            yield self.cells.matrix(residuals * values, cells) @ self.contrasts - explained, block.unit_weights


class GroupedFit(NamedTuple):
    """`unit` is the weight that counts as one observation, and `score` the standardised `residuals`' total."""

    sums: GroupSums
    unit: float
    residuals: NetResiduals
    score: FloatArray


def grouped_fit(cells: Cells, groups: int, read: Reader) -> GroupedFit:
    """Form the groups and add up their cells, in two passes over the rows."""
    family, weights = cells.family, np.zeros(2)

    def blocks() -> Iterator[Rows]:
        for rows, sampling in read():
            weights[:] += (rows.unit_weights * sampling).sum(), rows.total_weight
            yield from rows.blocks(max(1024, 4 * _BLOCK_CELLS // (rows.score_width(family) + 8 * len(family.levels))))

    by_rank = ordered_sum(cells.variances, blocks())
    unit = float(weights[0] / weights[1])
    cells = cells.grouped(by_rank / unit, groups)
    sums = ordered_sum(cells.sums, blocks())
    regression = inverse(sums.information) @ sums.cross.T
    variances, contrasts = np.linalg.eigh(sums.variance - sums.cross @ regression)
    kept = variances > max(_CONTRAST_VARIANCE * unit, _ROUNDING * sums.variance.diagonal().max())
    if not kept.any():
        raise UnsupportedError(
            "There is nothing to test: the model reproduces the counts in every group of its fitted probabilities. It "
            "is saturated, or the rows are too few."
        )
    contrasts = contrasts[:, kept] / np.sqrt(variances[kept] * unit)
    residuals = NetResiduals(cells.family, cells.theta, cells, contrasts, regression @ contrasts)
    return GroupedFit(sums, unit, residuals, (sums.observed - sums.expected - sums.score @ regression) @ contrasts)


def design_test(fit: GroupedFit, meat: Meat, spec: CovarianceSpec, read: Reader) -> Verdict:
    """Test the fit, given the variance of its `residuals` under a sampling design."""
    if meat.df is not None and meat.df < _LEAST_DF:
        raise UnsupportedError(f"The design's {meat.df:g} degrees of freedom are too few for this test.")
    size, trace = fit.score.size, meat.matrix.trace()
    score = fit.score * np.sqrt(size / trace)
    whole = unlike = np.array(normal_traces(meat.matrix / trace, meat.df))
    if meat.deviations is None:
        unlike = np.array(_row_traces(fit.residuals, meat.matrix, read))
    elif spec.kind != "replicate" and spec.strata is None:
        # Only these deviations are independent units.
        unlike = np.array(cross_traces(meat.deviations))
    return moment_test(score, size, meat.df, *(unlike + _OWN_SHARE * np.maximum(whole - unlike, 0.0)))


def _row_traces(residuals: NetResiduals, variance: FloatArray, read: Reader) -> tuple[float, float]:
    """Return `cross_traces` where the units are the observations, from one more pass."""
    trace = variance.trace()
    variance = variance / trace
    second, third = np.square(variance).sum(), (variance @ variance * variance).sum()
    for rows, sampling in read():
        sampling = np.broadcast_to(sampling, len(rows))
        for here, scores, weights in placed(residuals.blocks(rows)):
            scores, counts = scores * (sampling[here, None] / np.sqrt(trace)), weights / sampling[here]
            own = np.square(scores).sum(axis=1)
            second -= counts @ own**2
            third -= counts @ (3 * own * (scores @ variance * scores).sum(axis=1) - 2 * own**3)
    return float(second), float(third)
