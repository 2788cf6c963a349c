"""Whether the levels hold enough rows for a test of parallel slopes to have its chi-squared limit.

Freeing q columns asks each level for q more figures, estimated from that level's rows. With m such rows the statistic's
mean exceeds its limit by about E|z|^4 / m, where z is the columns standardised within the level: Mardia's kurtosis, as
in the Bartlett factor of empirical likelihood. That one figure is large for a thin level, for many columns, and for a
rare dummy, a long tail or uneven weights. A statistic that divides by observed information must also allow for the
excess of Hotelling's, which is larger for a dummy. Both rest on expected counts, so neither selects on the statistic.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from statsmodels_agg._coded import CodedMatrix, entrywise
from statsmodels_agg._typing import BoolArray, FloatArray, IntArray
from statsmodels_agg.families import Family
from statsmodels_agg.likelihood.objective import Likelihood
from statsmodels_agg.likelihood.rows import Rows

#: The excess of a statistic's mean, in standard deviations, that takes a 5% test to nearly 7%; less for a Wald form,
#: whose variance grows as well. With observed information, both shrink beyond so many contrasts between cuts.
_TOLERATED, _TOLERATED_BY_WALD, _MANY_CONTRASTS = 0.19, 0.16, 4
#: The rows that a level needs for each column: the expected count of a dummy, and its like for any other column.
_LEAST_COUNT = 5.0
#: Without a sandwich the first and last level count for less, since no gap between two cuts has to be estimated.
_END_SHARE = 0.25
#: The expected-information statistic needs its variance within this share of the limit's, and so many rows for each
#: column and level.
_VARIANCE_SHARE, _ROWS_PER_DIMENSION = 0.12, 12
#: Large data are judged by a sample of about this size, or of so many rows for each column.
_SAMPLE, _ROWS_PER_COLUMN = 4096, 40
_RIDGE = 1e-10


def _at_each_level(family: Family, rows: Rows) -> Iterator[Rows]:
    return (replace(rows, y=np.full(len(rows), level, dtype=np.int32)) for level in range(len(family.levels)))


def level_probabilities(family: Family, theta: FloatArray, rows: Rows) -> FloatArray:
    """Return a row of probabilities per level. Where two curves cross, the level between them gets zero."""
    logs = [Likelihood(family, own).log_probabilities(theta) for own in _at_each_level(family, rows)]
    probabilities = np.fmax(np.exp(logs), 0.0)
    return probabilities / probabilities.sum(axis=0)


def expected_information(family: Family, theta: FloatArray, rows: Rows, expected: FloatArray) -> FloatArray:
    """Return the information that the rows would hold if each level had its row of `expected` as weights."""
    information = np.zeros((family.size, family.size))
    for own, weights in zip(_at_each_level(family, rows), expected, strict=True):
        information -= Likelihood(family, own.reweighted(weights)).evaluate(theta).hessian
    return information


def _outlyingness(x: FloatArray, counts: FloatArray) -> FloatArray:
    """Return each row's largest share of a column's sum of squares."""
    if isinstance(x, CodedMatrix):
        means = counts @ x / counts.sum()
        totals = counts @ entrywise(np.square, x) - counts.sum() * means**2
        gains = np.divide(1, totals, out=np.zeros(totals.size), where=x.is_dummy & (totals > 0))
        own = [np.square(one.scaled(1.0) - one.spread(means)) * one.spread(gains) for one in x.dummies]
        return np.maximum.reduce([_outlyingness(x.dense, counts), *own]).clip((means**2 * gains).max())
    outlyingness = np.zeros(len(x))
    for column in x.T:
        squares = np.square(column - counts @ column / counts.sum())
        np.maximum(outlyingness, squares / max(counts @ squares, np.finfo(float).tiny), out=outlyingness)
    return outlyingness


def inclusion_chances(x: FloatArray, counts: FloatArray, size: int) -> FloatArray:
    """Sample about `size` rows systematically, and rare or outlying ones for certain. The rest get a chance of zero."""
    outlyingness = _outlyingness(x, counts)
    sizes = counts * (outlyingness + np.average(outlyingness, weights=counts))
    chances = np.minimum(sizes * size / sizes.sum(), 1.0)
    return np.where(np.diff(np.floor(np.cumsum(chances) + 0.5), prepend=0) > 0, chances, 0.0)


@dataclass(frozen=True, eq=False)
class ExpectedCounts:
    """The rows that a fitted model expects in each level.

    Attributes
    ----------
    rows : Rows
        Their weights are the fit's.
    counts : float array
        The observations behind each row.
    clusters : int array or None
    """

    family: Family
    theta: FloatArray
    rows: Rows
    counts: FloatArray
    clusters: IntArray | None = None

    def take(self, index: IntArray, chances: FloatArray | float = 1.0) -> "ExpectedCounts":
        """Return some rows, each standing for 1 / `chances` of them."""
        rows = self.rows.take(index)
        clusters = None if self.clusters is None else self.clusters[index]
        rows = rows.reweighted(rows.unit_weights / chances)
        return replace(self, rows=rows, counts=self.counts[index] / chances, clusters=clusters)

    @cached_property
    def probabilities(self) -> FloatArray:
        return level_probabilities(self.family, self.theta, self.rows)

    @cached_property
    def sampling_weights(self) -> FloatArray:
        """The weight that each row would have had in each level, taking weights as a row's factor times a level's."""
        y, totals, size = self.rows.y, self.rows.unit_weights, len(self.family.levels)
        sums, counts = (np.bincount(y, values, size) for values in (totals, self.counts))
        by_level = np.divide(sums, counts, out=np.full(size, sums.sum() / counts.sum()), where=sums > 0)
        return np.outer(by_level, totals / self.counts / by_level[y])

    @cached_property
    def variances(self) -> FloatArray:
        """The expected sum of squared weights of each level (rows) and row."""
        return self.probabilities * self.rows.unit_weights * self.sampling_weights

    def supports(self, tested: BoolArray, freed: BoolArray, method: str, *, sandwich: bool) -> bool:
        """Whether a test of some columns has its limit, in a fit that frees these and perhaps others."""
        # If a part of the rows is enough, so is the whole.
        if len(self.rows) > 4 * _SAMPLE and self._part._supports(tested, freed, method, sandwich):
            return True
        return self._reduced._supports(tested, freed, method, sandwich)

    @cached_property
    def _part(self) -> "ExpectedCounts":
        stretch = len(self.rows) // _SAMPLE
        return self.take(np.arange(_SAMPLE) * stretch + np.random.default_rng(0).integers(stretch, size=_SAMPLE))

    @cached_property
    def _reduced(self) -> "ExpectedCounts":
        size = max(2 * _SAMPLE, _ROWS_PER_COLUMN * self.rows.x.shape[1])
        if len(self.rows) <= 2 * size:
            return self
        chances = inclusion_chances(self.rows.x, self.counts, size)
        return self.take(np.flatnonzero(chances), chances[chances > 0])

    def _supports(self, tested: BoolArray, freed: BoolArray, method: str, sandwich: bool) -> bool:
        if (self._column_kurtoses(tested) * _LEAST_COUNT > 1).any():
            return False
        excess, wald = self._kurtoses(tested, freed), method in ("wald", "brant")
        contrasts, shares = len(excess) - 2, np.ones(len(excess))
        shares[[0, -1]] = 1.0 if sandwich else _END_SHARE
        df = contrasts * int(tested.sum())
        unit = np.sqrt(2 * df) * df / (df + 1)
        # It takes several levels for the outliers of observed information to add up.
        if contrasts > 1 and (wald or (method == "score" and not sandwich)):
            unit *= np.sqrt(min(_MANY_CONTRASTS / contrasts, 1))
            if shares @ (excess + (1 - 1 / contrasts) * (self._hotelling(tested) - excess)) > _TOLERATED * unit:
                return False
        clustered = wald and self.clusters is not None
        total = shares @ excess + (contrasts * self._cluster_excess(tested, freed) if clustered else 0.0)
        return bool(total <= (_TOLERATED_BY_WALD if wald else _TOLERATED) * unit)

    def supports_expected_information(self, tested: BoolArray) -> bool:
        """Whether the score statistic with expected information has its limit.

        Its mean is right however thin the levels. Its variance is too, where the columns have a normal kurtosis.
        But a null model with free slopes overfits thin levels, and its curves cross.
        """
        q, totals = int(tested.sum()), self._reduced.probabilities @ self._reduced.counts
        if self.family.can_cross or self.counts.sum() < _ROWS_PER_DIMENSION * (q + totals.size):
            return False
        excess = np.abs(self._reduced._kurtoses(tested, tested) - q * (q + 2) / totals).sum()
        return bool(excess <= _VARIANCE_SHARE * 2 * q * (totals.size - 2))

    def may_separate(self, freed: BoolArray) -> bool:
        """Whether it is a matter of chance that the model with these columns free has an estimate."""
        own = self._reduced
        unweighted = replace(own, rows=own.rows.reweighted(own.counts))
        return bool((unweighted._column_kurtoses(freed) * _LEAST_COUNT / 2 > 1).any())

    def is_rare_dummy(self, column: BoolArray) -> bool:
        """Whether the column has two values, one of which some level may well lack."""
        return self.may_separate(column) and np.unique(self._reduced.rows.x[:, column]).size == 2

    def kurtosis(self, tested: BoolArray) -> float:
        """Return about the variance of the rows' sum of squared standardised scores for these columns."""
        return float(self._reduced._kurtoses(tested, tested).sum())

    def _kurtoses(self, tested: BoolArray, freed: BoolArray) -> FloatArray:
        """Return E|z_tested|^2 |z_freed|^2 / m for each level."""
        first = self._leverages(tested)
        second = first if np.array_equal(tested, freed) else self._leverages(freed)
        return (self.variances * self.sampling_weights**2 * first * second).sum(axis=1)

    def _hotelling(self, columns: BoolArray) -> FloatArray:
        """Return (q(q + 2) + 2 skewness^2) / m for each level, the excess of Hotelling's statistic for q columns."""
        x, q, found = self._standardised(columns), int(columns.sum()), []
        for variances, weights in zip(self.variances, self.sampling_weights, strict=True):
            z = _whitened(x, variances)
            skewness = (variances * weights * np.square(z).sum(axis=1)) @ z
            rows = variances.sum() ** 2 / max(variances @ weights**2, np.finfo(float).tiny)
            found.append(q * (q + 2) / max(rows, _RIDGE) + 2 * skewness @ skewness)
        return np.array(found)

    @cached_property
    def _known_leverages(self) -> dict[bytes, FloatArray]:
        return {}

    def _leverages(self, columns: BoolArray) -> FloatArray:
        known, key = self._known_leverages, columns.tobytes()
        if key in known:
            return known[key]
        x = self._standardised(columns)
        leverages = np.array([np.square(_whitened(x, weights)).sum(axis=1) for weights in self.variances])
        if columns.all():
            known[key] = leverages
        return leverages

    def _standardised(self, columns: BoolArray) -> FloatArray:
        x = np.asfortranarray(self.rows.x[:, columns], dtype=float)
        x = x - x.mean(axis=0)
        return x / np.maximum(np.abs(x).max(axis=0), np.finfo(float).tiny)

    def _column_kurtoses(self, columns: BoolArray) -> FloatArray:
        """Return `_kurtoses` for each of these columns alone; infinite for one that does not vary."""
        x = self._standardised(columns)
        table = np.full((len(self.variances), x.shape[1]), np.inf)
        for row, variances, weights in zip(table, self.variances, self.sampling_weights, strict=True):
            squares = x - variances @ x / max(variances.sum(), np.finfo(float).tiny)
            squares *= squares
            second = variances @ squares
            squares *= squares
            np.divide(
                (variances * weights**2) @ squares, second**2, out=row, where=second > _RIDGE**2 * variances.sum()
            )
        return table

    def _cluster_excess(self, tested: BoolArray, freed: BoolArray) -> float:
        """Return the like excess from clusters of uneven leverage, whose residuals understate their variance."""
        shares = self._members.sum(axis=1)
        uneven = shares @ shares - 1 / np.count_nonzero(shares)
        return float(self._between(tested) @ self._between(freed) + tested.sum() * uneven)

    def shrinkage(self, tested: BoolArray) -> float:
        """Return the share by which estimating the cuts and slopes shrinks the units' squared scores for `tested`."""
        own = self._reduced
        if own.clusters is None and (own.counts != 1).any():
            return 0.0
        members, everything = own._members, np.ones_like(tested)
        squares = members @ (own.rows.unit_weights / own.counts)
        leverages = 2 * squares / squares.sum() - members.sum(axis=1)
        leverages += 2 * own._between(everything) / len(self.family.equations)
        return float(own._between(tested) @ leverages / tested.sum())

    @cached_property
    def _members(self) -> sparse.csc_array:
        """A row for each cluster, or else for each row, with its rows' shares of the total weight."""
        places = np.arange(len(self.rows) + 1)
        codes = places[:-1] if self.clusters is None else self.clusters
        return sparse.csc_array((self.rows.unit_weights / self.rows.total_weight, codes, places))

    def _between(self, columns: BoolArray) -> FloatArray:
        """Return each cluster's leverage on these columns through its mean."""
        x = _whitened(self._standardised(columns), self.rows.unit_weights / self.rows.total_weight)
        return np.square(self._members @ x).sum(axis=1) / np.maximum(self._members.sum(axis=1), np.finfo(float).tiny)


def _whitened(x: FloatArray, weights: FloatArray) -> FloatArray:
    """Centre and rotate the columns so that their weighted products sum to the identity."""
    total = max(weights.sum(), np.finfo(float).tiny)
    x = x - weights @ x / total
    values, vectors = np.linalg.eigh((x.T * weights) @ x)
    return x @ (vectors / np.sqrt(np.maximum(values, _RIDGE * total)))
