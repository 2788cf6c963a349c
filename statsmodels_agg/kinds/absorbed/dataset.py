"""Rows with absorbed effects, as a dataset."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from statsmodels_agg._groups import constant_within, sorted_by, totals_by
from statsmodels_agg._threads import ordered_map, slices
from statsmodels_agg._typing import BoolArray, FloatArray, IntArray
from statsmodels_agg.design import take
from statsmodels_agg.design.request import Request
from statsmodels_agg.design.roster import sampling_design
from statsmodels_agg.design.schema import Arrays, Node, Schema
from statsmodels_agg.design.selection import Selection
from statsmodels_agg.errors import EstimationError, UnsupportedError, listing
from statsmodels_agg.estimation import absorbed
from statsmodels_agg.estimation.absorbed import AbsorbedEstimate, AbsorbedLikelihood, constant_shift
from statsmodels_agg.estimation.newton import Estimate, Optimiser, newton
from statsmodels_agg.families import Family
from statsmodels_agg.inference.covariance import Covariance, CovarianceSpec, Meat
from statsmodels_agg.inference.sampling import CrossedDesign, SamplingDesign, StratifiedDesign
from statsmodels_agg.kinds.absorbed.connection import Connection, singletons
from statsmodels_agg.kinds.absorbed.shortness import Shortness
from statsmodels_agg.kinds.dataset import CHUNK_ROWS, Assessment, Method
from statsmodels_agg.kinds.rows import SampleDataset, check_finite_rows, sample_facts
from statsmodels_agg.likelihood.absorbed import AbsorbedRows
from statsmodels_agg.likelihood.elimination import GroupLayout
from statsmodels_agg.likelihood.rows import Rows
from statsmodels_agg.limits import check_memory

#: The column that has a row's position in `data`: -1 for one that is left out at the lowest level, -2 at the highest.
PLACE = "(place)"
#: The most bias, in standard errors, that may remain; the errors are widened by it. More is allowed from about seven
#: rows per group, where the envelope is steady enough from sample to sample for that to keep the coverage.
_MOST_REMAINING, _MOST_IN_LONG_GROUPS, _LONG_LEVERAGE = 0.5, 1.5, 0.15
#: Pairs are always refused. Judged by their estimates, the few samples that passed would be those that fall short.
_MOST_LEVERAGE = 0.45

_REFUSALS: dict[Method, str] = {
    "penalised": "A penalised fit cannot absorb effects. Give the groups dummies with C(id).",
    "bayes": "A Bayesian fit cannot absorb effects. Use random effects, such as (1 | id), or dummies with C(id).",
    "bias_reduction": "bias_reduction is not available with absorbed effects, which have their own bias correction.",
    "bootstrap": "Resampling rows or groups changes the bias that absorbed effects cause, so there is no bootstrap. "
    "Cluster the errors with cov_type='cluster'.",
    "profile": "With absorbed effects the profile likelihood is centred on a biased estimate. Use Wald intervals.",
    "replicate": "Replicate weights would change which groups have finite effects, and the bias that those cause. Use "
    "cov_type='survey' or 'cluster' with absorbed effects.",
    "brant": "Each of its binary models would lose other groups and have another bias. feologit has such a test.",
}


@dataclass(eq=False)
class AbsorbedDataset(SampleDataset):
    """The `sample` is the rows that margins average over, and `data` those among them whose effects are finite.

    Attributes
    ----------
    factors : tuple of int
        The position in the formula of each factor of the layout and the `connection`.
    highest : bool array
        For each row of the sample, whether it is above the lowest level.
    corrected : bool
        Whether estimates are corrected for their incidental-parameter bias.
    """

    data: AbsorbedRows
    connection: Connection
    factors: tuple[int, ...]
    highest: BoolArray
    corrected: bool

    refusals = _REFUSALS

    @classmethod
    def from_selection(cls, selection: Selection, request: Request) -> "AbsorbedDataset":
        request.refuse("scale", because="the bias that absorbed effects give scale effects is not corrected")
        request.refuse("within", because="these rows have no bins or binned() terms")
        if selection.formula.random or selection.has_brackets:
            raise UnsupportedError(
                "Absorbed effects cannot be combined with random effects or binned() terms. Give the groups dummies "
                "with C(id) or, for brackets, use a factor of their labels."
            )
        groups, weights = (
            [selection.groups[codes] for codes in selection.formula.absorbed],
            selection.sample.freq_weights,
        )
        complete = len(selection) if weights is None else float(weights.sum())
        factors = tuple(sorted(range(len(groups)), key=lambda f: -len(groups[f][0])))
        keys = [selection.formula.absorbed[f] for f in factors]
        selection, connection, notes = _connected(selection, keys, corrected=request.bias_correction)
        schema = selection.schema(request, [selection.groups[key][1] for key in keys])
        schema.check(ordered=request.ordered)
        data = _grouped_rows(selection, schema, [selection.groups[key][1] for key in keys], connection)
        used = {groups[f][0].name: size for f, size in sorted(zip(factors, data.layout.sizes, strict=True))}
        dropped = {grouping.name: len(grouping) - used[grouping.name] for grouping, _ in groups}
        sample, totals = selection.sample, totals_by(data.rows.y, data.rows.unit_weights, len(schema.outcome.observed))
        if not totals.all():
            raise EstimationError(_unvarying(list(used), schema, totals))
        facts = sample_facts("exact", sample, totals)
        nobs = len(data.rows) if sample.freq_weights is None else float(sample.freq_weights[connection.used].sum())
        facts = replace(facts, nobs=nobs, groups=used, notes=(*_dropped_note(complete - nobs, dropped), *notes))
        above = selection.y > 0
        return cls(
            schema, facts, sample, selection.variables, data, connection, factors, above, request.bias_correction
        )

    @property
    def term(self) -> Rows:
        raise UnsupportedError("This calculation would ignore the absorbed effects, so it is not available with them.")

    @property
    def representative(self) -> Rows:
        return self.data.rows

    def objective(self, family: Family) -> Any:
        if not (family.cumulative or (len(family.levels) == 2 and not family.ordered)):
            raise UnsupportedError(
                "Absorbed effects are available for ologit, and for mnlogit and ovrlogit with two levels. For other "
                "models, give large groups dummies with C(id)."
            )
        return AbsorbedLikelihood(family, self.data, tuple(self.schema.groupings[f].name for f in self.factors))

    def serves(self, family: Family) -> bool:
        return self.objective(family) is not None

    def maximise(self, family: Family, start: FloatArray | None = None, optimiser: Optimiser = newton) -> Estimate:
        start = family.start(self.facts.level_totals) if start is None else start
        return absorbed.maximise(self.objective(family), start, optimiser, corrected=self.corrected)

    def null_value(self, family: Family) -> float:
        """Return the maximum with the effects and the cuts alone."""
        null = family.with_columns(np.array([] if family.intercept is None else [family.intercept], dtype=np.intp))
        rows = self.data.rows
        data = replace(self.data, rows=replace(rows, x=np.broadcast_to(1.0, (len(rows), len(null.columns)))))
        profile = AbsorbedLikelihood(null, data)
        return profile.evaluate(profile.approach(null.start(self.facts.level_totals))[0], 0).value

    @cached_property
    def shortness(self) -> Shortness:
        return Shortness(self.data, self.facts.nobs, self.facts.level_totals.size)

    def assess(self, estimate: Estimate) -> Assessment:
        assert isinstance(estimate, AbsorbedEstimate)
        family, profile = estimate.objective.family, estimate.objective
        constants = "the intercept" if family.intercept is not None else "the common level of the cuts"
        notes = [f"The effects are set to average zero, which fixes {constants}."] * bool(constant_shift(family).any())
        if estimate.bias is None:
            rows = self.facts.nobs / self.data.rank
            biased = (
                f"The slopes are not corrected for the bias that comes from having {rows:,.3g} rows for each effect."
            )
            return Assessment((biased, *notes))
        if self.shortness.leverage > _MOST_LEVERAGE:
            raise absorbed.too_biased(
                "With only about two rows for each effect, the bias cannot be corrected.", profile
            )
        slopes = family.positions("slope")
        sizes = np.abs(estimate.bias[slopes]) / estimate.errors[slopes]
        left = np.abs(self.shortness.remaining_bias(estimate)[slopes]) / estimate.errors[slopes]
        largest, remaining = float(sizes.max(initial=0.0)), float(left.max(initial=0.0))
        if remaining > (_MOST_IN_LONG_GROUPS if self.shortness.leverage < _LONG_LEVERAGE else _MOST_REMAINING):
            raise absorbed.too_biased(
                f"The effects bias the slope of {family.names[slopes[left.argmax()]]!r}, and a correction would leave "
                f"about {remaining:.2g} standard errors of that: the groups are too short for their number, or the "
                "outcome varies too little within them.",
                profile,
            )
        note = f"The correction for the effects' bias moved the slopes by up to {largest:.3g} standard errors."
        return Assessment((note, *notes), {"bias": largest, "remaining_bias": remaining})

    def covariance(self, estimate: Estimate, spec: CovarianceSpec) -> Covariance:
        """Return the mean squared error: that also covers the bias that the correction may leave."""
        assert isinstance(estimate, AbsorbedEstimate)
        covariance = super().covariance(estimate, spec)
        if estimate.bias is None:
            return covariance
        remaining = self.shortness.remaining_bias(estimate)
        return replace(covariance, matrix=covariance.matrix + np.outer(remaining, remaining))

    def sampling(self, spec: CovarianceSpec) -> SamplingDesign:
        sample = self.sample if self.connection.used.all() else self.sample.narrowed(self.connection.used)
        return sampling_design(spec, sample, self.data.rows.unit_weights[self.data.positions])

    def meat(self, objective: Any, theta: FloatArray, spec: CovarianceSpec) -> Meat:
        design, point = self.sampling(spec), objective.at(theta)
        meat = design.variance(objective.score_blocks(theta))
        # The scores are net of the effects, and so say nothing of the constants' common level.
        level = np.outer(point.level, point.level) * constant_shift(objective.family).any()
        return Meat(
            self.shrinkage(design) * meat.matrix + self.data.typical_sampling_weight * level, meat.description, meat.df
        )

    def shrinkage(self, design: SamplingDesign) -> float:
        """Return the factor by which fitting the effects shrinks the variance of scores; those within clusters do not.

        An uncorrected fit is the fit with dummies, of whose errors only HC1 allows for that.
        """
        n, size, layout = self.facts.nobs, len(self.schema.design.columns), self.data.layout
        if not (self.corrected or design.spec.kind == "HC1"):
            return 1.0
        ways = design.ways[:2] if isinstance(design, CrossedDesign) else [design]
        clusters = [way.groups for way in ways if isinstance(way, StratifiedDesign) and way.groups is not None]
        nested = [
            count
            for codes, count in zip([layout.leading, *layout.others], layout.sizes, strict=True)
            if any(constant_within(codes[self.data.positions], own) for own in clusters)
        ]
        return (n - size) / max(n - size - (self.data.rank - max(nested, default=1)), 1)

    def absorbs(self, variable: str) -> bool:
        """Whether a variable of the formula is constant within the groups of some factor."""
        assert self.variables is not None
        values, layout = np.asarray(self.variables[variable])[self.data.order], self.data.layout
        return any(constant_within(codes, values) for codes in (layout.leading, *layout.others))

    def frequencies(self) -> FloatArray:
        return super().frequencies()[self.connection.used]

    def by_label(self, effects: FloatArray) -> tuple[FloatArray, ...]:
        """Turn the layout's effects into an array for each of the schema's groupings."""
        parts = {f: limits.copy() for f, limits in zip(self.factors, self.connection.limits, strict=True)}
        for part, values in zip(parts.values(), np.split(effects, self.data.layout.bounds[1:-1]), strict=True):
            part[part == 0] = values
        return tuple(parts[f] for f in sorted(parts))

    def with_effects(self, by_label: Sequence[FloatArray]) -> "AbsorbedDataset":
        """Return the data with these effects in the offset of their `fitted_rows`."""
        effects = np.concatenate([by_label[f][np.isfinite(by_label[f])] for f in self.factors])
        return replace(self, data=replace(self.data, rows=self.data.with_effects(effects)))

    def _outcomes(self) -> tuple[IntArray, FloatArray]:
        rows, positions = self.data.rows, self.data.positions
        return rows.y[positions], rows.unit_weights[positions]

    def rows_used(self) -> pd.Series:
        return self.sample.mask.narrowed(self.connection.used).flags

    def table_positions(self) -> IntArray | None:
        return None if (kept := self.sample.mask.kept) is None else kept[self.connection.used]

    def covariates(self) -> Iterator[tuple[pd.DataFrame, FloatArray, FloatArray | None]]:
        """Yield the whole sample, with the column `PLACE`."""
        places = np.where(self.highest, -2, -1)
        places[self.data.order] = np.arange(len(self.data.rows))
        index, weights, offset = self.index, self.sample.weights, self.sample.offset
        for piece in slices(len(index), max(CHUNK_ROWS, self.data.layout.size)):
            frame = pd.DataFrame(self._columns(piece) | {PLACE: places[piece]}, index[piece], copy=False)
            own = np.ones(len(frame)) if weights is None else weights[piece]
            yield frame, own, None if offset is None else offset[piece]

    def fitted_rows(self, schema: Schema) -> Iterator[tuple[pd.Index, list[Node], FloatArray | None]]:
        index, positions = self.index[self.connection.used], self.data.positions
        for piece in slices(len(index), CHUNK_ROWS):
            rows = self.data.rows.take(positions[piece])
            yield index[piece], [(1.0, Arrays(rows.x))], rows.offset


def _connected(
    selection: Selection, keys: list[tuple[str, ...]], *, corrected: bool
) -> tuple[Selection, Connection, tuple[str, ...]]:
    """Return the sample, its connection, and notes on the rows that count in no figure, not even in margins."""
    codes, sizes = [selection.groups[key][1] for key in keys], [len(selection.groups[key][0]) for key in keys]
    alone = singletons(codes, selection.sample.freq_weights) if corrected else np.zeros(len(selection), dtype=bool)
    connection = Connection.of(codes, sizes, selection.y, len(selection.outcome.observed), ~alone)
    if connection.used.all() or not connection.used.any():
        return selection, connection, ()
    keep, notes = selection.informed_levels(connection.used)
    if count := np.count_nonzero(alone):
        notes = (f"Of those rows, {count:,} are alone in their group, and margins leave them out too.", *notes)
    if not notes:
        return selection, connection, ()
    keep &= ~alone
    return selection.narrowed(keep), replace(connection, used=connection.used[keep]), notes


def _grouped_rows(selection: Selection, schema: Schema, codes: list[IntArray], connection: Connection) -> AbsorbedRows:
    """Build the design for the rows in use, sorted by the leading factor, a block at a time."""
    numbers = [np.cumsum(limits == 0, dtype=np.int32) - 1 for limits in connection.limits]
    order = sorted_by(np.where(connection.used, codes[0], np.int32(-1)), numbers[0].size)
    width, sample = len(schema.design.columns), selection.sample
    check_memory(8 * order.size * width, "The design matrix", "Use fewer terms, or absorb more of the factors.")
    x = np.empty((order.size, width), order="F")

    def fill(piece: slice) -> None:
        values = {code: take(value, order[piece]) for code, value in selection.values.items()}
        x[piece] = schema.assemble(values, piece.stop - piece.start).x

    list(ordered_map(fill, slices(order.size, max(1024, (1 << 18) // max(width, 1)))))
    weights, offset, sampling = (
        None if values is None else values.take(order)
        for values in (sample.weights, sample.offset, sample.sampling_weights)
    )
    rows = Rows(selection.y.take(order), x, weights, offset)
    if order.size:
        mask = sample.mask
        check_finite_rows(rows, schema, replace(mask, kept=order if mask.kept is None else mask.kept[order]))
    own = [number.take(code.take(order)) for number, code in zip(numbers, codes, strict=True)]
    layout = GroupLayout(own, [int(number[-1]) + 1 for number in numbers])
    return AbsorbedRows(rows, layout, connection.rank, order, sampling)


def _dropped_note(count: float, groups: dict[str, int]) -> tuple[str, ...]:
    if not count:
        return ()
    lost = " and ".join(f"{size:,} group{'s' * (size > 1)} of {name}" for name, size in groups.items() if size)
    return (
        f"{count:,.10g} rows{f' ({lost})' if lost else ''} are left out: the effects alone account for them, as "
        "when a group is always at the lowest level or always at the highest.",
    )


def _unvarying(factors: list[str], schema: Schema, totals: FloatArray) -> str:
    if not totals.any():
        return f"The effects of {listing(factors)} predict every row perfectly: the outcome never varies within groups."
    lost = [level for level, total in zip(schema.outcome.observed, totals, strict=True) if not total]
    return (
        f"Level {listing(lost)} occurs only in rows that the effects of {listing(factors)} predict perfectly, so its "
        "cut has no estimate. Leave those rows out with subset=, or merge the level with its neighbour."
    )
