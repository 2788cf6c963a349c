"""Clusters and strata in streamed rows. Memory grows with the number of groups, never with the rows."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from statsmodels_agg._threads import slices
from statsmodels_agg._typing import FloatArray, IntArray
from statsmodels_agg.design.schema import Schema
from statsmodels_agg.errors import UnsupportedError
from statsmodels_agg.families import Family
from statsmodels_agg.inference.covariance import (
    CovarianceSpec,
    Meat,
    Sampling,
    ScoreSums,
    Units,
    meat_from_sums,
    score_sums,
)
from statsmodels_agg.inference.resampling import bootstrap_multipliers
from statsmodels_agg.kinds.scan.chunk import Chunk
from statsmodels_agg.kinds.scan.scan import TableScan
from statsmodels_agg.likelihood.objective import Likelihood

_BLOCK_ROWS = 4096


class _Keys(NamedTuple):
    """Pairs of labels. A group is known by both, since surveys number their groups afresh in each stratum."""

    strata: Any
    groups: Any

    def distinct(self) -> tuple[IntArray, "_Keys"]:
        """Return the code of each pair, and the pair of each code."""
        (outer, strata), (inner, groups) = map(pd.factorize, self)
        codes, pairs = pd.factorize(outer * len(groups) + inner)
        return codes, _Keys(np.asarray(strata)[pairs // len(groups)], np.asarray(groups)[pairs % len(groups)])

    def labels(self) -> pd.MultiIndex:
        return pd.MultiIndex.from_arrays(self)


@dataclass(frozen=True, eq=False)
class _ByKey:
    """Rows of numbers that add up by their keys. Parts are pooled when they have doubled, so the work is linear."""

    parts: tuple[tuple[_Keys, FloatArray], ...]
    outer: FloatArray | float = 0.0

    def __add__(self, other: "_ByKey") -> "_ByKey":
        both = _ByKey(self.parts + other.parts, self.outer + other.outer)
        first, *waiting = (len(values) for _, values in both.parts)
        return both if sum(waiting) < first else _ByKey((both.pooled(),), both.outer)

    def pooled(self) -> tuple[_Keys, FloatArray]:
        if len(self.parts) == 1:
            return self.parts[0]
        keys, parts = zip(*self.parts, strict=True)
        codes, distinct = _Keys(*map(np.concatenate, zip(*keys, strict=True))).distinct()
        totals = np.zeros((len(distinct.groups), *parts[0].shape[1:]))
        for rows, values in zip(np.split(codes, np.cumsum(list(map(len, parts)))[:-1]), parts, strict=True):
            for piece in slices(len(rows), _BLOCK_ROWS):
                totals[rows[piece]] += values[piece]
        return distinct, totals


@dataclass(frozen=True, eq=False)
class _Labels:
    """The names of the strata and the groups among a chunk's variables."""

    strata: str | None
    groups: str | None

    def of(self, chunk: Chunk) -> tuple[IntArray, _Keys]:
        absent = np.zeros(len(chunk), dtype=np.int8)
        return _Keys(*(chunk.variables[name] if name else absent for name in (self.strata, self.groups))).distinct()

    def count(self, chunk: Chunk) -> _ByKey:
        codes, keys = self.of(chunk)
        return _ByKey(((keys, np.bincount(codes, chunk.frequencies).astype(float)),))

    def units(self, keys: _Keys) -> Units:
        """Describe a sample with one unit for each key."""
        strata, names = pd.factorize(keys.strata)
        return Units(strata.size, None, np.arange(strata.size), strata, tuple(names.tolist()) if self.strata else ())


def _labelled(scan: TableScan, spec: CovarianceSpec) -> tuple[TableScan, _Labels]:
    scan, strata = scan.carrying(spec.strata, "strata")
    scan, groups = scan.carrying(spec.groups, "groups")
    return scan, _Labels(strata, groups)


def streamed_meat(scan: TableScan, schema: Schema, family: Family, theta: FloatArray, spec: CovarianceSpec) -> Meat:
    """Return the variance of the score from one pass, after one to count the strata if there are no groups."""
    scan, labels = _labelled(scan, spec)
    sizes = None if labels.groups else _stratum_sizes(scan, labels)
    sums = scan.reduce(partial(_score_sums, schema, family, theta, labels, sizes), "Summing the scores")
    keys, totals = sums.pooled()
    if sizes is None:
        units = labels.units(keys)
        sampling = Sampling.of(units, np.ones(len(totals)))
        sampling.check(units.stratum_labels)
    else:
        sampling = Sampling(sizes.reindex(keys.strata).to_numpy())
    return meat_from_sums(ScoreSums(np.asarray(sums.outer), totals), spec, sampling)


def _stratum_sizes(scan: TableScan, labels: _Labels) -> pd.Series:
    if labels.strata is None:
        return pd.Series([float(scan.header.nobs)])
    keys, sizes = scan.reduce(labels.count, "Counting the strata").pooled()
    Sampling(sizes).check(labels.units(keys).stratum_labels)
    return pd.Series(sizes, keys.strata)


def _score_sums(
    schema: Schema, family: Family, theta: FloatArray, labels: _Labels, sizes: pd.Series | None, chunk: Chunk
) -> _ByKey:
    codes, keys = labels.of(chunk) if labels.groups or labels.strata else (None, _Keys(*np.zeros((2, 1), np.int8)))
    if sizes is None:
        # With groups only their totals are summed, in which the size of the whole sample plays no part.
        units, sampling = Units(len(chunk), groups=codes), Sampling(np.array([2.0]), np.zeros(len(keys.groups), int))
    else:
        frequencies = np.ones(len(chunk)) if chunk.frequencies is None else chunk.frequencies
        units, sampling = Units(len(chunk), frequencies, strata=codes), Sampling(sizes.reindex(keys.strata).to_numpy())
    sums = score_sums(Likelihood(family, chunk.rows(schema)), theta, units, sampling)
    return _ByKey(((keys, sums.totals),), sums.outer)


def replicate(
    scan: TableScan, rng: np.random.Generator, spec: CovarianceSpec
) -> tuple[TableScan, Callable[[Chunk], FloatArray]]:
    """Return a scan and the factors on its chunks' weights for one bootstrap replicate."""
    scan, labels = _labelled(scan, spec)
    if labels.groups is not None:
        keys, sizes = scan.reduce(labels.count, "Listing the groups").pooled()
        factors = bootstrap_multipliers(rng, np.ones(sizes.size), labels.units(keys), survey=spec.kind == "survey")
        return scan, partial(_by_group, labels, pd.Series(factors, keys.labels()))
    if labels.strata is not None:
        raise UnsupportedError(
            "Rows that are read in chunks cannot be resampled within strata. Use the survey errors, or load the rows."
        )
    return scan, partial(_poisson, int(rng.integers(1 << 62)))


def _by_group(labels: _Labels, factors: pd.Series, chunk: Chunk) -> FloatArray:
    codes, keys = labels.of(chunk)
    return factors.reindex(keys.labels()).to_numpy()[codes]


def _poisson(seed: int, chunk: Chunk) -> FloatArray:
    """Repeat each observation a Poisson number of times: the limit of resampling, which needs no other chunk."""
    counts = np.ones(len(chunk)) if chunk.frequencies is None else chunk.frequencies
    return np.random.default_rng([seed, chunk.position]).poisson(counts) / counts
