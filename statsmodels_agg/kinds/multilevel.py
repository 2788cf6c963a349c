"""Rows whose groups have random effects."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from statsmodels_agg._progress import progress_bar
from statsmodels_agg._threads import serial_blas
from statsmodels_agg._typing import BoolArray, FloatArray, IntArray
from statsmodels_agg.design import Design
from statsmodels_agg.design.request import Request
from statsmodels_agg.design.selection import Selection
from statsmodels_agg.errors import CollinearityError, SeparationError, UnsupportedError, listing
from statsmodels_agg.estimation import multilevel
from statsmodels_agg.estimation.linalg import Cholesky, inverse
from statsmodels_agg.estimation.newton import Estimate, Optimiser, newton
from statsmodels_agg.estimation.scale import ScaleCentring, with_centred_scale
from statsmodels_agg.families import Family
from statsmodels_agg.families.laws import IntervalLaw
from statsmodels_agg.families.multilevel import Multilevel, RandomEffects
from statsmodels_agg.inference.covariance import CovarianceSpec
from statsmodels_agg.inference.sampling import SamplingDesign
from statsmodels_agg.inference.sparseness import ExpectedCounts
from statsmodels_agg.kinds.dataset import Assessment, Dataset, Method
from statsmodels_agg.kinds.rows import SampleDataset
from statsmodels_agg.likelihood.elimination import GroupLayout, sorted_by
from statsmodels_agg.likelihood.multilevel.crossed import Crossing
from statsmodels_agg.likelihood.multilevel.nested import Hierarchy
from statsmodels_agg.likelihood.multilevel.objective import GroupedRows, MarginalLikelihood
from statsmodels_agg.likelihood.multilevel.rows import Groups, RowModel, inner
from statsmodels_agg.likelihood.rows import Rows, take_rows
from statsmodels_agg.limits import MAX_CROSSED_EFFECTS, MAX_QUADRATURE_NODES, MAX_QUADRATURE_POINTS, check_memory

_REFUSALS = {
    "penalised": "Penalised fits do not take random effects. Give the groups dummies with C(), which a ridge shrinks.",
    "bayes": "Bayesian fits do not take random effects. Use fit(), or give the groups dummies with a prior.",
    "bias_reduction": "Bias reduction assumes independent rows, so it does not take random effects.",
    "bootstrap": "The bootstrap does not refit random effects. Use cov_type='cluster' for errors that rest on groups.",
    "profile": "Profile intervals are not computed with random effects. Use the default intervals.",
}
#: Laplace's approximation may be refused for groups with fewer observations than this on average.
_SMALL_GROUPS = 8
#: Its error in standard errors: one that is worth a note, and those that mislead for a slope and for any parameter.
_NOTABLE, _MISLEADING_SLOPE, _MISLEADING = 0.25, 0.5, 1.0
_FEW_GROUPS = 30


class RandomFactor(NamedTuple):
    """A grouping factor: each row's group, and its effects' positions among the random columns."""

    name: str
    codes: IntArray
    size: int
    columns: IntArray

    def parents(self, outer: "RandomFactor") -> IntArray | None:
        """Return the outer factor's group for each of these groups, if each lies within one."""
        parents = np.zeros(self.size, dtype=np.int32)
        parents[self.codes] = outer.codes
        return parents if self.size >= outer.size and np.array_equal(parents[self.codes], outer.codes) else None


class Arrangement(NamedTuple):
    """The order of the rows, and the factors in the order of `groups`, each with the order of its labels."""

    rows: IntArray
    groups: Groups
    factors: list[RandomFactor]
    labels: list[IntArray]


def arrange(factors: Sequence[RandomFactor]) -> Arrangement:
    """Find out from the data whether the factors are nested, and sort the rows."""
    chain = sorted(factors, key=lambda factor: factor.size)
    parents = [inside.parents(outer) for outer, inside in pairwise(chain)]
    if any(found is None for found in parents):
        return _crossed(sorted(factors, key=lambda factor: -factor.size * factor.columns.size))
    starts, labels = [], []
    order = np.arange(chain[0].size)
    for factor, above in zip(chain, [*parents, chain[-1].codes], strict=True):
        assert above is not None
        labels.append(order)
        ranks = above if factor is chain[0] else np.argsort(order).astype(np.int32)[above]
        order = sorted_by(ranks, factor.size)
        starts.append(np.append(0, np.cumsum(np.bincount(ranks, minlength=factor.size))))
    return Arrangement(order, Hierarchy(tuple(starts), tuple(f.columns.size for f in chain)), chain, labels)


def _crossed(factors: list[RandomFactor]) -> Arrangement:
    dense = sum(factor.size * factor.columns.size for factor in factors[1:])
    if dense > MAX_CROSSED_EFFECTS:
        raise UnsupportedError(
            f"Beside {factors[0].name!r}, the crossed factors have {dense:,} effects; the limit is "
            f"{MAX_CROSSED_EFFECTS:,}. Drop a factor or its random slopes, or absorb them: 'y ~ x | a + b'."
        )
    check_memory(40 * dense**2, f"The curvature of {dense:,} crossed effects", "Drop a factor or its random slopes.")
    order = sorted_by(factors[0].codes, factors[0].size)
    layout = GroupLayout(
        [f.codes[order] for f in factors], [f.size for f in factors], [f.columns.size for f in factors]
    )
    return Arrangement(order, Crossing(layout), factors, [np.arange(factor.size) for factor in factors])


def without_random(selection: Selection, request: Request) -> Selection:
    """Refuse what random effects do not go with, and return the selection for the model that lacks them."""
    request.refuse(
        "sampling_weights",
        because="a multilevel model needs a weight for each level of the sample, and one per row biases the variances. "
        "Fit without random effects, with cov_type='survey'",
    )
    if selection.formula.absorbed:
        raise UnsupportedError(
            "A model takes random effects or absorbed ones, not both. Give few groups dummies with C()."
        )
    for term in selection.formula.random:
        for code in term.right.codes:
            if selection.factors[code].kind == "bracket":
                raise UnsupportedError(f"{code} cannot have a random slope, since its value in each row is not known.")
    if any(factor.kind == "bracket" for factor in selection.factors.values()):
        raise UnsupportedError("binned() covariates do not go with random effects.")
    return replace(selection, formula=replace(selection.formula, random=()))


def multilevel_dataset(pooled: Dataset, selection: Selection, request: Request) -> "MultilevelDataset":
    """Add the formula's random effects to the dataset of the model without them."""
    assert isinstance(pooled, SampleDataset)
    formula, sample = selection.formula, selection.sample
    groupings = tuple(grouping for grouping, _ in selection.groups.values())
    designs = tuple(Design.build(term.right, selection.factors, cuts=False) for term in formula.random)
    schema = replace(pooled.schema, formula=formula, random=designs, groupings=groupings)
    schema.check(ordered=request.ordered)
    columns = Design.joined(designs).assemble(selection.values, len(selection))
    names = [selection.groups[term.group][0].name for term in formula.random]
    owners = np.repeat(names, [len(design.columns) for design in designs])
    factors = [
        RandomFactor(grouping.name, codes, len(grouping), np.flatnonzero(owners == grouping.name))
        for grouping, codes in selection.groups.values()
    ]
    squares = _mean_squares(columns, sample.weights)
    _check_identified(factors, Design.joined(designs).columns, squares, pooled.facts.nobs)
    ends = np.cumsum([0, *(len(design.columns) for design in designs)])
    terms = tuple(
        RandomEffects.standardised(name, design.columns, squares[first:last, first:last], correlated=term.correlated)
        for name, design, term, first, last in zip(names, designs, formula.random, ends, ends[1:], strict=False)
    )
    arrangement = arrange(factors)
    points = _checked_points(request.quadrature, arrangement)
    method = "Laplace" if points == 1 else "adaptive quadrature"
    facts = replace(
        pooled.facts,
        likelihood=", ".join(["multilevel", method, *[pooled.facts.likelihood] * (pooled.exact_rows is None)]),
        groups={factor.name: factor.size for factor in factors},
    )
    order = np.concatenate([factor.columns for factor in arrangement.factors])
    term = GroupedRows(
        pooled.representative.take(arrangement.rows), take_rows(columns, arrangement.rows).T, order, arrangement.groups
    )
    kept = arrangement._replace(rows=arrangement.rows[: 0 if pooled.exact_rows is not None else None].copy())
    return MultilevelDataset(schema, facts, sample, pooled.variables, pooled, term, terms, kept, request.quadrature)


def _mean_squares(columns: FloatArray, weights: FloatArray | None) -> FloatArray:
    with np.errstate(invalid="ignore", over="ignore"), serial_blas():
        return columns.T @ columns / len(columns) if weights is None else columns.T * weights @ columns / weights.sum()


def _check_identified(factors: list[RandomFactor], names: Sequence[str], squares: FloatArray, nobs: float) -> None:
    for name in np.array(names)[~np.isfinite(squares.diagonal())]:
        raise ValueError(f"{str(name)!r}, which has a random slope, has an infinite value.")
    for factor in factors:
        if not factor.columns.size:
            raise ValueError(f"The random term of {factor.name!r} has no effects. Write (1 | {factor.name}).")
        if factor.size < 2:
            raise CollinearityError(
                f"{factor.name!r} has one group in the rows used, so it has no variance to estimate."
            )
        if factor.size >= nobs:
            raise CollinearityError(
                f"Every group of {factor.name!r} has one observation, so its effects cannot be told from the "
                "outcome's own noise. Remove its random term."
            )
        twins = [other for other in factors if other.size == factor.size and factor.parents(other) is not None]
        own = np.concatenate([twin.columns for twin in twins])
        if Cholesky.of(squares[np.ix_(own, own)]) is None:
            same = f" ({listing(twin.name for twin in twins)} form the same groups)" * (len(twins) > 1)
            raise CollinearityError(
                f"The random effects {listing(names[j] for j in own)} of {factor.name!r} are collinear{same}. Remove "
                "one; a slope without its own intercept is written (0 + x | id). center() a variable far from zero."
            )


def _checked_points(points: Any, arrangement: Arrangement) -> int | None:
    """Return the points per effect, or None if they are to be found."""
    if points is not None and (
        isinstance(points, bool) or not isinstance(points, Integral) or not 1 <= points <= MAX_QUADRATURE_POINTS
    ):
        raise ValueError(f"quadrature must be a whole number from 1 to {MAX_QUADRATURE_POINTS}, not {points!r}.")
    width = sum(arrangement.groups.widths)
    if isinstance(arrangement.groups, Crossing):
        if points not in (None, 1):
            raise UnsupportedError(
                f"The factors {listing(f.name for f in arrangement.factors)} are crossed, so only Laplace's "
                "approximation is practical. Leave out quadrature=, or write nested factors as (1 | outer/inner)."
            )
        return 1
    if (points or 3) ** width > MAX_QUADRATURE_NODES:
        raise UnsupportedError(
            f"{points or 3} points for each of {width} effects make more than {MAX_QUADRATURE_NODES:,} nodes. Use "
            "fewer random effects or points; quadrature=1 is Laplace's approximation."
        )
    return None if points is None else int(points)


class GroupEffects(NamedTuple):
    """One factor's conditional modes and their standard errors, with a row per label and a column per effect."""

    name: str
    columns: IntArray
    modes: FloatArray
    errors: FloatArray
    #: The other factors, each of whose groups holds whole groups of this one.
    within: tuple[str, ...]


@dataclass(eq=False)
class MultilevelDataset(SampleDataset):
    """The `pooled` data with random effects.

    Attributes
    ----------
    quadrature : int or None
        The user's option.
    """

    pooled: SampleDataset
    grouped: GroupedRows
    terms: tuple[RandomEffects, ...]
    arrangement: Arrangement
    quadrature: int | None
    #: By the parameters' names: the points at which a fit settled, and the fit without random effects.
    _points: dict[tuple[str, ...], int] = field(default_factory=dict, repr=False)
    _pooled_fits: dict[tuple[str, ...], Estimate] = field(default_factory=dict, repr=False)

    @property
    def term(self) -> Any:
        """The rows in their own order, for their weights. Only `objective` knows of the effects."""
        return self.pooled.term

    @property
    def representative(self) -> Rows:
        return self.pooled.representative

    @property
    def exact_rows(self) -> Rows | None:
        return self.pooled.exact_rows

    @property
    def is_crossed(self) -> bool:
        return isinstance(self.grouped.groups, Crossing)

    def extended(self, family: Family) -> Multilevel:
        if len(family.parts) > 1 or not isinstance(family.parts[0].law, IntervalLaw):
            raise UnsupportedError(
                "Random effects shift one latent scale, so they need ologit or an outcome with two levels. For this "
                "model, cluster the errors on the groups instead."
            )
        return Multilevel.of(family, self.terms)

    def check_method(self, method: Method) -> None:
        raise UnsupportedError(_REFUSALS[method])

    def objective(self, family: Family) -> MarginalLikelihood:
        """Before a fit has settled the default's points, they are as many as most fits need."""
        if not isinstance(family, Multilevel):
            raise UnsupportedError("This calculation would ignore the random effects, so a multilevel fit refuses it.")
        ample = [points for points in multilevel.rules(self.grouped.order.size) if points <= 15][-1]
        points = (
            1
            if self.is_crossed
            else self.quadrature or self._points.get(family.names, max(self._points.values(), default=ample))
        )
        return MarginalLikelihood.of(family, self.grouped, points)

    def pooled_fit(self, family: Multilevel) -> Estimate:
        """Fit without the effects. Columns that are collinear or separate the outcome there do so with them too."""
        if family.names not in self._pooled_fits:
            try:
                self._pooled_fits[family.names] = self.pooled.maximise(family.fixed, None, with_centred_scale())
            except SeparationError as error:
                raise SeparationError(
                    str(error).partition(", or use fit(")[0].rstrip(".") + ".", error.parameters
                ) from None
        return self._pooled_fits[family.names]

    @serial_blas()
    def maximise(self, family: Family, start: FloatArray | None = None, optimiser: Optimiser = newton) -> Estimate:
        objective = self.objective(family)
        family, settle = objective.family, self.quadrature is None and not self.is_crossed
        if not self._varies_within_groups:
            raise multilevel.unbounded(family)
        pooled = self.pooled_fit(family)
        if settle:
            objective = objective.changed(points=1 if start is None else 3)
        if start is None:
            start = family.started(pooled.theta if pooled.converged else family.fixed.start(self.facts.level_totals))
            if (centring := ScaleCentring.of(family)) is not None:
                start[family.fixed.size :] *= centring.factors(start)[-1]
        with progress_bar(label="Fitting", unit=" passes") as bar:
            estimate = multilevel.maximise(objective.changed(tick=bar.update), start, optimiser, settle=settle)
        self._points[family.names] = estimate.objective.points
        return replace(estimate, objective=estimate.objective.changed(tick=None))

    @cached_property
    def _varies_within_groups(self) -> bool:
        outcome = RandomFactor("", self.representative.y, 0, np.zeros(0, dtype=np.intp))
        return all(factor.parents(outcome) is None for factor in self.arrangement.factors)

    def check_test(self, method: str, restricted: Estimate) -> None:
        if method == "brant":
            raise UnsupportedError("Its binary models would ignore the random effects. Use the Wald or LR test.")

    def has_limit(self, method: str, tested: BoolArray, freed: BoolArray) -> bool:
        """Judge the levels' counts as for independent rows, at the probabilities that the pooled model gives them."""
        pooled = min(self._pooled_fits.values(), key=lambda fit: fit.theta.size)
        rows = self.representative
        counts = ExpectedCounts(pooled.objective.family, pooled.theta, rows, rows.unit_weights, None)
        return counts.supports(tested, freed, sandwich=False, wald=method == "wald")

    def null_value(self, family: Family) -> float:
        raise UnsupportedError("A multilevel model has no one null model.")

    def sampling(self, spec: CovarianceSpec) -> SamplingDesign:
        if self.is_crossed:
            raise UnsupportedError("Crossed factors leave no independent groups, which robust errors need.")
        if spec.kind not in ("HC0", "HC1", "cluster"):
            raise UnsupportedError(f"A multilevel fit does not take cov_type={spec.kind!r}. Use 'cluster'.")
        top = self.arrangement.factors[0]
        return super().sampling(spec).by_group(top.codes.astype(np.intp), top.name)

    def replicate_covariance(self, estimate: Estimate, spec: CovarianceSpec) -> Any:
        return self.sampling(spec)

    def frequencies(self) -> FloatArray:
        raise UnsupportedError("The rows of a multilevel model are not independent, which this calculation needs.")

    def effects(self, estimate: Estimate) -> list[GroupEffects]:
        """Return each factor's conditional modes, with errors that take the parameters as known."""
        objective, root = estimate.objective, estimate.objective.family.root(estimate.theta)

        def piece_effects(groups: Groups, model: RowModel, modes: FloatArray) -> list[FloatArray]:
            at = model.intervals.derivatives(inner(model.loads, groups.spread(modes)))
            return [*groups.by_group(modes), *groups.covariances(model, at)]

        pieces = objective.at_modes(estimate.theta, piece_effects)
        joined = [np.concatenate(parts, axis=-1) for parts in zip(*pieces, strict=True)]
        factors, found = self.arrangement.factors, {}
        for i, (factor, labels) in enumerate(zip(factors, self.arrangement.labels, strict=True)):
            own, back = root[np.ix_(factor.columns, factor.columns)], np.argsort(labels, kind="stable")
            errors = np.sqrt(np.einsum("ij,ik,jkg->gi", own, own, joined[len(factors) + i]))
            within = tuple(other.name for other in factors if other is not factor and factor.parents(other) is not None)
            modes = joined[i].T @ own.T
            found[factor.name] = GroupEffects(factor.name, factor.columns, modes[back], errors[back], within)
        return [found[name] for name in self.facts.groups]

    def assess(self, estimate: Estimate) -> Assessment:
        assert isinstance(estimate, multilevel.MarginalEstimate)
        points = estimate.objective.points
        figures = {"quadrature": float(points), "settled": float(self.quadrature is None and not self.is_crossed)}
        if self.is_crossed:
            figures["laplace_error"], note = self._judge_laplace(estimate)
        elif points == 1:
            note = "The random effects are integrated out by Laplace's approximation, as quadrature=1 asks."
        else:
            note = f"The random effects are integrated out by adaptive quadrature, with {points} points for each."
        if estimate.unsettled:
            note += f" The rule before gives estimates that differ by up to {estimate.unsettled:.1g} standard errors."
        notes = [note]
        if few := [f"{name!r} has {size}" for name, size in self.facts.groups.items() if size < _FEW_GROUPS]:
            notes.append(
                f"With few groups ({', '.join(few)}), variances tend to be too small, and so do the errors of "
                "covariates that describe the groups."
            )
        return Assessment(tuple(notes), figures)

    def _judge_laplace(self, estimate: Estimate) -> tuple[float, str]:
        """Estimate how far Laplace's approximation moves the estimates, and refuse if small groups make that far.

        Each factor in turn is integrated by quadrature too, with the others held at their modes.
        """
        family, theta, term = estimate.objective.family, estimate.theta, self.grouped
        groups, pull, small = term.groups, np.zeros(theta.size), []
        (modes,) = estimate.objective.at_modes(theta, lambda groups, _, modes: groups.spread(modes))
        shifts = (family.root(theta)[:, term.order].T @ term.columns) * modes
        for factor, last in zip(self.arrangement.factors, np.cumsum(groups.widths), strict=True):
            own = slice(last - factor.columns.size, last)
            if (size := self.facts.nobs / factor.size) < _SMALL_GROUPS:
                small.append(f"{factor.name!r} has {size:.2g} rows each")
            codes = np.unique(groups.codes[own.start], return_inverse=True)[1].astype(np.int32)
            order, hierarchy, *_ = arrange([factor._replace(codes=codes)])
            offset = (
                shifts.sum(axis=0) - shifts[own].sum(axis=0) + (0.0 if term.rows.offset is None else term.rows.offset)
            )
            alone = GroupedRows(
                replace(term.rows, offset=offset).take(order), term.columns[:, order], factor.columns, hierarchy
            )
            laplace = MarginalLikelihood.of(family, alone, 1)
            pull -= laplace.evaluate(theta, 1).score
            points = {1: 11, 2: 7, 3: 5}.get(factor.columns.size, 3 if factor.columns.size < 7 else 1)
            pull += laplace.changed(points=points).evaluate(theta, 1).score
        covariance, jacobian = inverse(-estimate.hessian), family.jacobian(theta)
        errors = np.sqrt(family.to_covariance(theta, covariance).diagonal())
        moves = np.abs(jacobian @ covariance @ pull) / np.where(errors > 0, errors, np.inf)
        worst, error = family.names[int(moves.argmax())], float(moves.max())
        misleading = error > _MISLEADING or (moves[family.positions("slope")] > _MISLEADING_SLOPE).any()
        if small and misleading and self.quadrature is None:
            raise UnsupportedError(
                f"Crossed factors need Laplace's approximation, and in groups this small ({', '.join(small)}) "
                f"it would put {worst!r} about {error:.1f} standard errors off. Keep one factor random and give the "
                "others dummies with C(), or accept the approximation with quadrature=1."
            )
        note = "The factors are crossed, so the random effects are integrated out by Laplace's approximation."
        return error, note + f" It may put {worst} about {error:.1f} standard errors off." * (error > _NOTABLE)
