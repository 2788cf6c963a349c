"""Clusters and strata in streamed rows. Memory grows with the number of groups, never with the rows."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from statsmodels_agg._typing import FloatArray, IntArray
from statsmodels_agg.data.schema import Schema
from statsmodels_agg.data.sources.chunk import Chunk
from statsmodels_agg.data.sources.scan import TableScan
from statsmodels_agg.errors import UnsupportedError
from statsmodels_agg.estimation.covariance import (
    CovarianceSpec,
    Meat,
    Sampling,
    ScoreSums,
    Units,
    meat_from_sums,
    score_sums,
)
from statsmodels_agg.estimation.resampling import bootstrap_multipliers
from statsmodels_agg.likelihood.families import Family
from statsmodels_agg.likelihood.objective import Objective


@dataclass(frozen=True, eq=False)
class _ByLabel:
    """Rows of numbers that add up by their index. Parts are pooled when they have doubled, so the work is linear."""

    parts: tuple[pd.DataFrame, ...]
    outer: FloatArray | float = 0.0

    def __add__(self, other: "_ByLabel") -> "_ByLabel":
        both = _ByLabel(self.parts + other.parts, self.outer + other.outer)
        waiting = sum(map(len, both.parts[1:]))
        return both if waiting < len(both.parts[0]) else _ByLabel((both.pooled(),), both.outer)

    def pooled(self) -> pd.DataFrame:
        frame = pd.concat(self.parts)
        return frame.groupby(level=list(range(frame.index.nlevels)), sort=False, observed=True).sum()


@dataclass(frozen=True, eq=False)
class _Labels:
    """The names of the strata and the groups among a chunk's variables."""

    strata: str | None
    groups: str | None

    def of(self, chunk: Chunk) -> tuple[IntArray, pd.MultiIndex]:
        """Return each row's code, and the (stratum, group) of each code. Surveys number groups afresh by stratum."""
        absent = np.zeros(len(chunk), dtype=np.intp), np.zeros(1, dtype=np.intp)
        (outer, strata), (inner, groups) = (
            absent if name is None else pd.factorize(chunk.variables[name]) for name in (self.strata, self.groups)
        )
        codes, pairs = pd.factorize(outer * len(groups) + inner)
        return codes, pd.MultiIndex.from_arrays(
            [np.asarray(strata)[pairs // len(groups)], np.asarray(groups)[pairs % len(groups)]]
        )

    def count(self, chunk: Chunk) -> _ByLabel:
        codes, labels = self.of(chunk)
        return _ByLabel((pd.DataFrame(np.bincount(codes, chunk.frequencies).astype(float), labels),))

    def units(self, labels: pd.Index) -> Units:
        """Describe a sample with one unit for each label."""
        strata, names = pd.factorize(labels.get_level_values(0))
        return Units(len(labels), None, np.arange(len(labels)), strata, tuple(names.tolist()) if self.strata else ())


def _labelled(scan: TableScan, spec: CovarianceSpec) -> tuple[TableScan, _Labels]:
    scan, strata = scan.carrying(spec.strata, "strata")
    scan, groups = scan.carrying(spec.groups, "groups")
    return scan, _Labels(strata, groups)


def streamed_meat(scan: TableScan, schema: Schema, family: Family, theta: FloatArray, spec: CovarianceSpec) -> Meat:
    """Return the variance of the score from one pass, after one to count the strata if there are no groups."""
    scan, labels = _labelled(scan, spec)
    sizes = None
    if labels.groups is None:
        whole = pd.Series([float(scan.header.nobs)], pd.MultiIndex.from_tuples([(0, 0)]))
        sizes = whole if labels.strata is None else scan.reduce(labels.count, "Counting the strata").pooled()[0]
        Sampling(sizes.to_numpy()).check(labels.units(sizes.index).stratum_labels)
    sums = scan.reduce(partial(_score_sums, schema, family, theta, labels, sizes), "Summing the scores")
    totals = sums.pooled()
    if sizes is None:
        units = labels.units(totals.index)
        sampling = Sampling.of(units, np.ones(len(totals)))
        sampling.check(units.stratum_labels)
    else:
        sampling = Sampling(sizes.reindex(totals.index).to_numpy())
    return meat_from_sums(ScoreSums(np.asarray(sums.outer), totals.to_numpy()), spec, sampling)


def _score_sums(
    schema: Schema, family: Family, theta: FloatArray, labels: _Labels, sizes: pd.Series | None, chunk: Chunk
) -> _ByLabel:
    frequencies = np.ones(len(chunk)) if chunk.frequencies is None else chunk.frequencies
    codes, index = labels.of(chunk) if sizes is None or labels.strata else (None, sizes.index)
    if sizes is None:
        # With groups only their totals are summed, in which the size of the whole sample plays no part.
        units, sampling = Units(len(chunk), groups=codes), Sampling(np.array([2.0]), np.zeros(len(index), np.intp))
    else:
        units, sampling = Units(len(chunk), frequencies, strata=codes), Sampling(sizes.reindex(index).to_numpy())
    sums = score_sums(Objective(family, chunk.rows(schema)), theta, units, sampling)
    return _ByLabel((pd.DataFrame(sums.totals, index),), sums.outer)


def replicate(
    scan: TableScan, rng: np.random.Generator, spec: CovarianceSpec
) -> tuple[TableScan, Callable[[Chunk], FloatArray]]:
    """Return a scan and the factors on its chunks' weights for one bootstrap replicate."""
    scan, labels = _labelled(scan, spec)
    if labels.groups is not None:
        index = scan.reduce(labels.count, "Listing the groups").pooled().index
        factors = bootstrap_multipliers(rng, np.ones(len(index)), labels.units(index), survey=spec.kind == "survey")
        return scan, partial(_by_group, labels, pd.Series(factors, index))
    if labels.strata is not None:
        raise UnsupportedError(
            "Rows that are read in chunks cannot be resampled within strata. Use the survey errors, or load the rows."
        )
    return scan, partial(_poisson, int(rng.integers(1 << 62)))


def _by_group(labels: _Labels, factors: pd.Series, chunk: Chunk) -> FloatArray:
    codes, index = labels.of(chunk)
    return factors.reindex(index).to_numpy()[codes]


def _poisson(seed: int, chunk: Chunk) -> FloatArray:
    """Repeat each observation a Poisson number of times: the limit of resampling, which needs no other chunk."""
    counts = np.ones(len(chunk)) if chunk.frequencies is None else chunk.frequencies
    return np.random.default_rng([seed, chunk.position]).poisson(counts) / counts
