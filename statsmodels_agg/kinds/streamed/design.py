"""The sampling design of streamed rows. Memory grows with the number of groups, never with the rows."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from statsmodels_agg._typing import FloatArray
from statsmodels_agg.design.mask import RowMask
from statsmodels_agg.design.roster import Roster, design_columns, replicate_columns, replicate_weights
from statsmodels_agg.design.schema import Schema
from statsmodels_agg.design.values import to_numbers
from statsmodels_agg.errors import UnsupportedError
from statsmodels_agg.families import Family
from statsmodels_agg.inference.covariance import CovarianceSpec, Meat
from statsmodels_agg.inference.replicates import ReplicateDesign, Replicates, ReplicateSums
from statsmodels_agg.inference.resampling import bootstrap_multipliers, check_resampling
from statsmodels_agg.inference.sampling import ScoreSums, StratifiedDesign, Tally, score_sums
from statsmodels_agg.io.source import total
from statsmodels_agg.kinds.scan.chunk import Chunk
from statsmodels_agg.kinds.scan.scan import Coder, TableScan, chunk_slices
from statsmodels_agg.kinds.streamed.term import StreamedRows
from statsmodels_agg.likelihood.objective import Likelihood, RowScores
from statsmodels_agg.likelihood.term import Evaluation


@dataclass(frozen=True, eq=False)
class _Merged:
    """Merged rosters, each with the total score of its rows in use; and the cross-product of all the scores.

    Parts are pooled when they have doubled, so the work is linear.
    """

    parts: tuple[tuple[Roster, FloatArray], ...]
    outer: FloatArray

    def __add__(self, other: "_Merged") -> "_Merged":
        both = _Merged(self.parts + other.parts, self.outer + other.outer)
        first, *waiting = (roster.counts.size for roster, _ in both.parts)
        return both if sum(waiting) < first else _Merged((both.pooled(),), both.outer)

    def pooled(self) -> tuple[Roster, FloatArray]:
        rosters, parts = zip(*self.parts, strict=True)
        roster, cells = Roster.joined(rosters).merged()
        totals = np.zeros((cells.max(initial=-1) + 1, len(self.outer)))
        for rows, values in zip(np.split(cells, np.cumsum(list(map(len, parts)))[:-1]), parts, strict=True):
            totals[rows] += values
        return roster, totals


@dataclass(frozen=True, eq=False)
class _Lister:
    """Reduces a frame to its merged roster and, given a model, its scores. It is what travels to a worker.

    `scales` is the factor on the cross-product for each stratum, by `Roster.keys`.
    """

    coder: Coder
    spec: CovarianceSpec
    model: tuple[Schema, RowScores] | None = None
    scales: pd.Series | None = None

    def __call__(self, frame: pd.DataFrame) -> _Merged:
        chunk, index = self.coder.whole(frame)
        mask = RowMask(frame, kept=frame.index.get_indexer(index))
        roster, cells = Roster.of(self.spec, mask, chunk.frequencies, self.coder.frequencies(frame)).merged()
        n_cells, size = int(cells.max(initial=-1)) + 1, 0 if self.model is None else self.model[1].size
        sums = Tally(None, n_cells, grouped=False).zeros(size)
        if self.model is not None and len(chunk):
            schema, scores = self.model
            cuts = chunk_slices(len(chunk), self.coder.header, self.coder.width)
            pieces = (chunk.take(piece).rows(schema) for piece in cuts)
            blocks = (block for rows in pieces for block in scores.blocks(rows))
            frequencies = np.ones(len(chunk)) if chunk.frequencies is None else chunk.frequencies
            scales = None if self.scales is None else self.scales.reindex(roster.keys()).to_numpy()
            (sums,) = score_sums(blocks, Tally(cells, n_cells, self.spec.groups is not None, frequencies, scales))
        return _Merged(((roster, sums.totals),), sums.outer)


def _carrying(scan: TableScan, spec: CovarianceSpec) -> tuple[TableScan, CovarianceSpec]:
    """Return a scan whose frames hold the design's columns, and a spec that gives them by name."""
    names: dict[str, Any] = {}
    for role, value in design_columns(spec).items():
        scan, names[role] = scan.carrying(value, role, labels=role != "fpc")
    groups = [names[role] for role in names if role.startswith("groups")]
    return scan, replace(spec, groups=groups or None, strata=names.get("strata"), fpc=names.get("fpc"))


def _listed(scan: TableScan, lister: _Lister, label: str) -> tuple[Roster, ScoreSums]:
    merged = scan.extract.table.reduce(lister, label)
    assert merged is not None
    roster, totals = merged.pooled()
    return roster, ScoreSums(totals, merged.outer)


def streamed_meat(rows: StreamedRows, scores: RowScores, spec: CovarianceSpec) -> Meat:
    """Return the variance of the score from one pass, after one to count the strata if there are no groups."""
    if spec.kind == "replicate":
        return StreamedReplicates.of(rows, scores.family, spec).sums(scores).meat(spec)
    scan, spec = _carrying(rows.scan, spec)
    lister = _Lister(scan.coder, spec)
    if spec.groups is None and spec.strata is not None:
        roster, sums = _listed(scan, lister, "Counting the strata")
        strata = roster.design(spec, np.ones(len(sums.totals)))
        assert isinstance(strata, StratifiedDesign)
        lister = replace(lister, scales=pd.Series(strata.scales[strata.strata], roster.keys()))
    roster, sums = _listed(scan, replace(lister, model=(rows.schema, scores)), "Summing the scores")
    design = roster.design(spec, np.ones(len(sums.totals)))
    if spec.groups is not None:
        return design.variance(sums.totals)
    assert isinstance(design, StratifiedDesign)
    totals = np.zeros((design.sizes.size, scores.size))
    totals[[0] if design.strata is None else design.strata] = sums.totals
    return design.variance_of_sums(ScoreSums(totals, sums.outer))


@dataclass(frozen=True, eq=False)
class StreamedReplicates(Replicates):
    """Replicates of streamed rows, whose scan carries their `columns`. One pass serves them all."""

    rows: StreamedRows
    family: Family
    spec: CovarianceSpec
    columns: list[Any]

    @classmethod
    def of(cls, rows: StreamedRows, family: Family, spec: CovarianceSpec) -> "StreamedReplicates":
        scan, names = rows.scan, []
        for i, column in enumerate(replicate_columns(spec, scan.extract.source.names(), scan.header.weight_columns)):
            scan, name = scan.carrying(column, "weights" if isinstance(column, str) else f"weights[{i}]", labels=False)
            names.append(name)
        return cls(replace(rows, scan=scan), family, replace(spec, weights=names), names)

    def sums(self, scores: RowScores) -> ReplicateSums:
        scan = self.rows.scan
        task = partial(_replicate_sums, scan.coder, self.rows.schema, scores, self.spec)
        return scan.extract.table.reduce(task, "Summing the scores")  # type: ignore[return-value]

    def objective(self, replicate: int) -> Likelihood:
        return Likelihood(self.family, replace(self.rows, multipliers=partial(_factors, self.columns[replicate])))

    def evaluate(self, points: dict[int, tuple[FloatArray, int]]) -> Iterable[Evaluation]:
        named = {self.columns[replicate]: at for replicate, at in points.items()}
        return self.rows.scan.reduce(partial(_evaluations, self.rows.schema, self.family, named), "Replicates")


def _replicate_sums(
    coder: Coder, schema: Schema, scores: RowScores, spec: CovarianceSpec, frame: pd.DataFrame
) -> ReplicateSums | None:
    def sums(chunk: Chunk, index: pd.Index) -> ReplicateSums:
        rows, mask = chunk.rows(schema), RowMask(frame, kept=frame.index.get_indexer(index))
        weights = replicate_weights(spec, spec.weights, mask, chunk.frequencies)
        return ReplicateDesign(spec, rows.unit_weights, weights).sums(scores.blocks(rows))

    return total(sums(*piece) for piece in coder.chunks(frame))


def _weights(name: str, chunk: Chunk) -> FloatArray:
    weights = to_numbers(chunk.variables[name])
    return weights if chunk.frequencies is None else weights * chunk.frequencies


def _factors(name: str, chunk: Chunk) -> FloatArray:
    return _weights(name, chunk) / (1.0 if chunk.weights is None else chunk.weights)


def _evaluations(schema: Schema, family: Family, points: dict[str, tuple[FloatArray, int]], chunk: Chunk) -> Any:
    """Return an array of evaluations, which adds entry by entry."""
    rows = chunk.rows(schema)
    return np.array(
        [rows.reweighted(_weights(name, chunk)).evaluate_family(family, *at) for name, at in points.items()]
    )


def bootstrap_replicate(
    scan: TableScan, rng: np.random.Generator, spec: CovarianceSpec
) -> tuple[TableScan, Callable[[Chunk], FloatArray]]:
    """Return a scan and the factors on its chunks' weights for one bootstrap replicate."""
    check_resampling(spec)
    scan, spec = _carrying(scan, spec)
    if spec.groups is not None:
        roster, sums = _listed(scan, _Lister(scan.coder, spec), "Listing the groups")
        factors = bootstrap_multipliers(rng, roster.design(spec, np.ones(len(sums.totals))))
        return scan, partial(_by_group, spec, pd.Series(factors, roster.keys()))
    if spec.columns:
        raise UnsupportedError(
            "Rows that are read in chunks cannot be resampled within strata. Use the survey errors, or load the rows."
        )
    return scan, partial(_poisson, int(rng.integers(1 << 62)))


def _by_group(spec: CovarianceSpec, factors: pd.Series, chunk: Chunk) -> FloatArray:
    frame = pd.DataFrame({name: chunk.variables[name] for name in design_columns(spec).values()})
    roster, cells = Roster.of(spec, RowMask(frame), None, None).merged()
    return factors.reindex(roster.keys()).to_numpy()[cells]


def _poisson(seed: int, chunk: Chunk) -> FloatArray:
    """Repeat each observation a Poisson number of times: the limit of resampling, which needs no other chunk."""
    counts = np.ones(len(chunk)) if chunk.frequencies is None else chunk.frequencies
    return np.random.default_rng([seed, chunk.position]).poisson(counts) / counts
