"""How the rows were sampled, and so how a sum of their scores would vary from sample to sample."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from statsmodels_agg import _kernels
from statsmodels_agg._groups import any_of_each
from statsmodels_agg._threads import slices
from statsmodels_agg._typing import FloatArray, IntArray
from statsmodels_agg.errors import UnsupportedError
from statsmodels_agg.estimation.linalg import diagonal_scale
from statsmodels_agg.inference.covariance import CovarianceSpec, Meat
from statsmodels_agg.likelihood.coded import cross_product
from statsmodels_agg.limits import check_memory

#: Unweighted scores with a row for each row in use; or such rows in blocks, each with its weights. A block may be
#: a sparse array.
Scores: TypeAlias = FloatArray | Iterable[tuple[FloatArray, FloatArray]]

_BLOCK_ROWS = 4096
#: A share of a variance that is only rounding.
_ROUNDING = 1e-10


@dataclass(frozen=True, eq=False)
class SamplingDesign(ABC):
    """The design of a whole sample, as seen from the rows that a model uses.

    Attributes
    ----------
    weights : float array
        The weight of each row in use.
    """

    spec: CovarianceSpec
    weights: FloatArray

    @abstractmethod
    def variance(self, scores: Scores) -> Meat:
        """Return the variance of the weighted sum of any scores, with its degrees of freedom."""

    def by_group(self, codes: IntArray, name: str) -> "SamplingDesign":
        """Return the design for scores that have a row, of weight one, for each group; `codes` run from 0."""
        raise UnsupportedError(f"These errors cannot keep the groups of {name!r} whole. Cluster on one column.")

    def blocks(self, scores: Scores) -> Iterable[tuple[FloatArray, FloatArray]]:
        if not isinstance(scores, np.ndarray):
            return scores
        matrix = np.asarray(scores, dtype=float).reshape(self.weights.size, -1)
        return ((matrix[piece], self.weights[piece]) for piece in slices(len(matrix), _BLOCK_ROWS))


def placed(blocks: Iterable[tuple[FloatArray, FloatArray]]) -> Iterator[tuple[slice, FloatArray, FloatArray]]:
    """Yield each block of scores and weights after its place among all the rows."""
    start = 0
    for scores, weights in blocks:
        yield slice(start, start + weights.size), scores, weights
        start += weights.size


@dataclass(frozen=True, eq=False)
class ScoreSums:
    """All that a variance needs of the scores: their totals by code and, without groups, their cross-product."""

    totals: FloatArray
    outer: FloatArray


@dataclass(frozen=True, eq=False)
class Tally:
    """How scores become `ScoreSums`.

    Attributes
    ----------
    codes : int array or None
        Each row's group, or else its stratum; None if there is only one.
    grouped : bool
        Whether the codes are groups.
    frequencies : float array or None
        The observations behind each row; None if the weights are those counts.
    scales : float array or None
        A factor on the cross-product for each code.
    """

    codes: IntArray | None
    n_codes: int
    grouped: bool
    frequencies: FloatArray | None = None
    scales: FloatArray | None = None

    def zeros(self, size: int) -> ScoreSums:
        # The variance makes two copies of the totals.
        what = f"The scores of {self.n_codes:,} groups in {size:,} parameters"
        check_memory(24 * self.n_codes * size, what, "Use larger groups, or absorb a factor, as in 'y ~ x | id'.")
        return ScoreSums(np.zeros((self.n_codes, size)), np.zeros((size, size)))

    def add(self, sums: ScoreSums, here: slice, scores: FloatArray, weights: FloatArray) -> None:
        if self.codes is None:
            sums.totals[0] += np.ascontiguousarray(weights) @ scores
        elif isinstance(scores, sparse.csr_array):
            members = sparse.csr_array(
                (weights, (self.codes[here], np.arange(weights.size))), (self.n_codes, weights.size)
            )
            totals = (members @ scores).tocoo()
            sums.totals[totals.row, totals.col] += totals.data
        else:
            _kernels.load("groups").add_by_code(scores, weights, self.codes[here], sums.totals)
        if self.grouped:
            return
        squares = weights if self.frequencies is None else weights**2 / self.frequencies[here]
        if self.scales is not None and self.codes is not None:
            squares = squares * self.scales[self.codes[here]]
        if (squares != 1).any():
            scores = scores * np.sqrt(squares)[:, None]
        sums.outer[:] += cross_product(scores, scores)


def score_sums(blocks: Iterable[tuple[FloatArray, FloatArray]], *tallies: Tally) -> list[ScoreSums]:
    """Reduce the scores in several ways at one reading."""
    sums: list[ScoreSums] = []
    for here, scores, weights in placed(blocks):
        size = scores.shape[1]
        sums = sums or [tally.zeros(size) for tally in tallies]
        for tally, own in zip(tallies, sums, strict=True):
            tally.add(own, here, scores, weights)
    return sums


@dataclass(frozen=True, eq=False)
class StratifiedDesign(SamplingDesign):
    """Units drawn independently within strata. A unit is a group of rows or, without groups, one observation.

    Independent rows and one-way clusters are the cases with one stratum. A survey also counts the units that have no
    row in use, whose totals are zero: how many units fall in a subpopulation is itself a matter of chance.

    Attributes
    ----------
    sizes, occupied : float array
        The number of units in each stratum: all those sampled, and those with a row in use.
    frequencies : float array or None
        The observations behind each row; None if the weights are those counts.
    groups : int array or None
        Each row's group, from 0 and without gaps. No group spans two strata.
    strata : int array or None
        The stratum of each group or, without groups, of each row; None if there are no strata.
    labels : tuple
        The label of each stratum, for messages.
    fractions : float or float array
        The share of each stratum's units that was sampled.
    """

    sizes: FloatArray
    occupied: FloatArray
    frequencies: FloatArray | None = None
    groups: IntArray | None = None
    strata: IntArray | None = None
    labels: tuple[Any, ...] = ()
    fractions: FloatArray | float = 0.0

    @classmethod
    def of_observations(
        cls, spec: CovarianceSpec, weights: FloatArray, nobs: float, frequencies: FloatArray | None = None
    ) -> "StratifiedDesign":
        """Describe independent observations, of which none was left out."""
        return cls(spec, weights, np.array([float(nobs)]), np.array([float(nobs)]), frequencies)

    @classmethod
    def of_clusters(cls, spec: CovarianceSpec, weights: FloatArray, groups: IntArray) -> "StratifiedDesign":
        count = np.array([groups.max() + 1.0])
        return cls(spec, weights, count, count, groups=groups)

    @property
    def df(self) -> float | None:
        """Occupied units less occupied strata, as in R; but never zero, since the variance is still estimated."""
        return None if self.spec.independent else max(float(self.occupied.sum() - np.count_nonzero(self.occupied)), 1.0)

    @cached_property
    def lonely(self) -> Any:
        """Which strata have one unit, not drawn with certainty, and so no variance of their own."""
        return (self.sizes <= 1) & (self.occupied > 0) & (np.asarray(self.fractions) < 1)

    @cached_property
    def scales(self) -> FloatArray:
        """The factor on each stratum's sum of squares. A design that leaves the variance undetermined is refused."""
        if self.occupied.sum() <= 1:
            raise UnsupportedError("Robust errors need at least two groups, or two observations.")
        if self.lonely.any() and self.spec.lonely is None:
            raise UnsupportedError(
                f"Stratum {self.labels[self.lonely.argmax()]!r} has a single sampling unit, so its variance cannot be "
                "estimated. Merge it with a similar stratum, or set lonely to 'adjust', 'average' or 'certainty' in "
                "cov_kwds."
            )
        sampled = (self.sizes > 1) & (self.occupied > 0)
        scales = np.divide(self.sizes, self.sizes - 1, out=np.zeros(self.sizes.size), where=sampled)
        scales[self.lonely] = self.spec.lonely == "adjust"
        scales *= 1 - self.fractions
        if not scales.any():
            raise UnsupportedError(
                "No stratum is left to estimate a variance from: each has a single unit, or all of its population."
            )
        if self.spec.lonely == "average":
            scales /= 1 - self.lonely.sum() / np.count_nonzero(self.occupied)
        return scales if self.spec.use_correction else np.ones(1)

    @property
    def tally(self) -> Tally:
        if self.groups is not None:
            return Tally(self.groups, int(self.occupied.sum()), grouped=True)
        return Tally(self.strata, self.sizes.size, False, self.frequencies, self.scales)

    def variance(self, scores: Scores) -> Meat:
        return self.variance_of_sums(*score_sums(self.blocks(scores), self.tally))

    def variance_of_sums(self, sums: ScoreSums) -> Meat:
        """Finish `variance` from the sums that `tally` describes."""
        kind, n, size, scales = self.spec.kind, self.sizes.sum(), len(sums.outer), self.scales
        if self.spec.independent:
            if kind == "HC1" and n <= size:
                raise UnsupportedError(f"HC1 needs more observations ({n:g}) than parameters ({size}).")
            factor = n / (n - size) if kind == "HC1" else 1.0
            return Meat(factor * (sums.outer if self.groups is None else sums.totals.T @ sums.totals), kind)
        if self.groups is None:
            centres = self._centres(sums.totals)
            shift = (centres.T * scales) @ (self.sizes[:, None] * centres / 2 - sums.totals)
            matrix = (sums.outer * scales[0] if self.strata is None else sums.outer) + shift + shift.T
            return Meat(matrix, self.description, self.df)
        deviations = self._deviations(sums.totals)
        return Meat(deviations.T @ deviations, self.description, self.df, deviations)

    def _centres(self, totals: FloatArray) -> FloatArray:
        """Return the mean of a unit in each stratum; a lonely one is compared with the mean of all."""
        centres = totals / np.maximum(self.sizes, 1)[:, None]
        centres[self.lonely] = totals.sum(axis=0) / self.sizes[self.occupied > 0].sum()
        return centres

    def _deviations(self, totals: FloatArray) -> FloatArray:
        if self.strata is None:
            by_stratum = totals.sum(axis=0, keepdims=True)
        else:
            by_stratum = np.zeros((self.sizes.size, totals.shape[1]))
            np.add.at(by_stratum, self.strata, totals)
        centres, roots = self._centres(by_stratum), np.sqrt(self.scales)[:, None]
        strata = 0 if self.strata is None else self.strata
        deviations = (totals - centres[strata]) * roots[strata]
        empty = ((self.sizes - self.occupied) * (self.occupied > 0)).astype(np.intp)
        return np.vstack([deviations, np.repeat(-centres * roots, empty, axis=0)]) if empty.any() else deviations

    @property
    def description(self) -> str:
        n, occupied = self.sizes.sum(), self.occupied.sum()
        if self.spec.kind == "cluster":
            return f"cluster ({n:.0f} groups)"
        parts = [f"{n:.0f} units" if occupied == n else f"{occupied:.0f} of {n:.0f} units"]
        parts += [f"{self.sizes.size} strata"] * (self.sizes.size > 1) + ["fpc"] * bool(np.any(self.fractions))
        parts += [f"{self.lonely.sum()} lonely: {self.spec.lonely}"] * bool(self.lonely.any())
        return f"survey ({', '.join(parts)})"

    def by_group(self, codes: IntArray, name: str) -> "StratifiedDesign":
        ones = np.ones(codes.max() + 1)
        if self.groups is None:
            if not self.spec.independent:
                raise UnsupportedError(f"Rows within {name!r} were not sampled one by one. Give groups in cov_kwds.")
            return self.of_observations(self.spec, ones, ones.size)
        clusters = any_of_each(codes, self.groups).astype(np.intp, copy=False)
        if (clusters[codes] != self.groups).any():
            raise UnsupportedError(f"Each group of {name!r} must lie within one cluster. Cluster on {name!r} or above.")
        return replace(self, weights=ones, frequencies=None, groups=clusters)


@dataclass(frozen=True, eq=False)
class CrossedDesign(SamplingDesign):
    """Rows that are clustered in two ways (Cameron, Gelbach & Miller 2011).

    `ways` are the clusters of each kind and then their intersections, which both have counted.
    """

    ways: tuple[StratifiedDesign, StratifiedDesign, StratifiedDesign]

    def variance(self, scores: Scores) -> Meat:
        sums = score_sums(self.blocks(scores), *(way.tally for way in self.ways))
        parts = [way.variance_of_sums(own).matrix for way, own in zip(self.ways, sums, strict=True)]
        matrix, repaired = _two_way(*parts)
        first, second = (float(way.sizes[0]) for way in self.ways[:2])
        description = f"cluster ({first:.0f} x {second:.0f} groups{', repaired' * repaired})"
        return Meat(matrix, description, min(first, second) - 1, repair=matrix - (parts[0] + parts[1] - parts[2]))


def _two_way(first: FloatArray, second: FloatArray, both: FloatArray) -> tuple[FloatArray, bool]:
    """Return first + second - both, and whether that needed repair.

    Each direction in which it is negative gets the largest of its three one-way variances. Setting them to zero, as
    is usual, would claim certainty there. The directions are taken relative to the sum of the three, so that the
    covariates' units and origins change nothing.
    """
    matrix, total = first + second - both, first + second + both
    scale = diagonal_scale(total)
    sizes, axes = np.linalg.eigh(total / scale / scale[:, None])
    known = sizes > _ROUNDING * sizes[-1]
    whitening = axes[:, known] / np.sqrt(sizes[known]) / scale[:, None]
    values, rotation = np.linalg.eigh(whitening.T @ matrix @ whitening)
    negative = values < -(_ROUNDING**0.5)
    directions = whitening @ rotation[:, negative]
    largest = np.max([(directions * (part @ directions)).sum(axis=0) for part in (first, second, both)], axis=0)
    back = total @ directions
    return matrix + (back * (largest - values[negative])) @ back.T, bool(negative.any())
