"""The dataset of a model with random effects."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from statsmodels_agg._progress import progress_bar
from statsmodels_agg._threads import serial_blas
from statsmodels_agg._typing import FloatArray, IntArray
from statsmodels_agg.errors import SeparationError, UnsupportedError
from statsmodels_agg.estimation import multilevel
from statsmodels_agg.estimation.newton import Estimate, Optimiser, newton
from statsmodels_agg.estimation.scale import ScaleCentring, with_centred_scale
from statsmodels_agg.families import Family
from statsmodels_agg.families.laws import IntervalLaw
from statsmodels_agg.families.multilevel import Multilevel, RandomEffects, ignoring_effects
from statsmodels_agg.inference.covariance import CovarianceSpec
from statsmodels_agg.inference.sampling import SamplingDesign, StratifiedDesign
from statsmodels_agg.kinds.dataset import Assessment, Method
from statsmodels_agg.kinds.multilevel.arrangement import Arrangement, RandomFactor
from statsmodels_agg.kinds.multilevel.laplace import judge_laplace
from statsmodels_agg.kinds.rows import SampleDataset
from statsmodels_agg.likelihood.multilevel.crossed import Crossing
from statsmodels_agg.likelihood.multilevel.objective import GroupedRows, GroupPiece, MarginalLikelihood
from statsmodels_agg.likelihood.multilevel.rows import RowModel, inner
from statsmodels_agg.likelihood.rows import Rows

_REFUSALS: dict[Method, str] = {
    "penalised": "Penalised fits do not take random effects. Give the groups dummies with C(), which a ridge shrinks.",
    "bayes": "Bayesian fits do not take random effects. Use fit(), or give the groups dummies with a prior.",
    "bias_reduction": "Bias reduction assumes independent rows, so it does not take random effects.",
    "bootstrap": "The bootstrap does not refit random effects. Use cov_type='cluster' for errors that rest on groups.",
    "profile": "Profile intervals are not computed with random effects. Use the default intervals.",
    "brant": "Its binary models would ignore the random effects. Use the Wald or LR test.",
}
_FEW_GROUPS = 30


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
    #: By the parameters' names: the objective that a fit settled on, and the fit without random effects.
    _objectives: dict[tuple[str, ...], MarginalLikelihood] = field(default_factory=dict, repr=False)
    _pooled_fits: dict[tuple[str, ...], Estimate] = field(default_factory=dict, repr=False)

    refusals = _REFUSALS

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

    def serves(self, family: Family) -> bool:
        return True

    def objective(self, family: Family) -> MarginalLikelihood:
        """Return the objective that a fit of this family settled on; before one, with as many points as most need."""
        family = Multilevel.required(family)
        if family.names in self._objectives:
            return self._objectives[family.names].changed(family=family)
        ample = [points for points in multilevel.rules(self.grouped.order.size) if points <= 15][-1]
        points = max((objective.points for objective in self._objectives.values()), default=ample)
        return MarginalLikelihood.of(family, self.grouped, points if self._settles else self.quadrature or 1)

    def pooled_fit(self, family: Multilevel) -> Estimate:
        """Fit without the effects. Columns that are collinear or separate the outcome there do so with them too."""
        if family.names not in self._pooled_fits:
            try:
                self._pooled_fits[family.names] = self.pooled.maximise(family.fixed, None, with_centred_scale())
            except SeparationError as error:
                raise SeparationError(str(error.without_other_fits()), error.parameters) from None
        return self._pooled_fits[family.names]

    def without_random_effects(self, estimate: Estimate) -> Estimate:
        return self.pooled_fit(estimate.objective.family)

    def start(self, family: Multilevel, pooled: FloatArray) -> FloatArray:
        start = family.started(pooled)
        if (centring := ScaleCentring.of(family)) is not None:
            start[family.fixed.size :] *= centring.factors(start)[-1]
        return start

    @serial_blas()
    def maximise(self, family: Family, start: FloatArray | None = None, optimiser: Optimiser = newton) -> Estimate:
        family = Multilevel.required(family)
        if not self._varies_within_groups:
            raise multilevel.unbounded(family)
        pooled = self.pooled_fit(family)
        if start is None:
            start = self.start(
                family, pooled.theta if pooled.converged else family.fixed.start(self.facts.level_totals)
            )
        with progress_bar(label="Fitting", unit=" passes") as bar:
            objective = MarginalLikelihood.of(family, self.grouped, self.quadrature or 1).changed(tick=bar.update)
            estimate = self._maximise(objective, start, optimiser)
        self._objectives[family.names] = estimate.objective.changed(tick=None)
        return replace(estimate, objective=self._objectives[family.names])

    def _maximise(
        self, objective: MarginalLikelihood, start: FloatArray, optimiser: Optimiser
    ) -> multilevel.MarginalEstimate:
        return multilevel.maximise(objective, start, optimiser, settle=self._settles)

    @property
    def _settles(self) -> bool:
        return self.quadrature is None and not self.is_crossed

    @cached_property
    def _varies_within_groups(self) -> bool:
        outcome = RandomFactor("", self.representative.y, 0, np.zeros(0, dtype=np.intp))
        return all(factor.parents(outcome) is None for factor in self.arrangement.factors)

    def null_value(self, family: Family) -> float:
        ignoring_effects()

    def sampling(self, spec: CovarianceSpec) -> SamplingDesign:
        if self.is_crossed:
            raise UnsupportedError("Crossed factors leave no independent groups, which robust errors need.")
        if spec.kind not in ("HC0", "HC1", "cluster"):
            raise UnsupportedError(f"A multilevel fit does not take cov_type={spec.kind!r}. Use 'cluster'.")
        top = self.arrangement.factors[0]
        if spec.independent:
            # The groups are the observations, and may be few.
            spec = replace(spec, kind="cluster", use_correction=spec.kind == "HC1")
            return StratifiedDesign.of_clusters(spec, np.ones(top.size), np.arange(top.size))
        return super().sampling(spec).by_group(top.codes.astype(np.intp), top.name)

    def frequencies(self) -> FloatArray:
        raise UnsupportedError("The rows of a multilevel model are not independent, which this calculation needs.")

    def effects(self, estimate: Estimate) -> list[GroupEffects]:
        """Return each factor's conditional modes, with errors that take the parameters as known."""
        objective, root = estimate.objective, estimate.objective.family.root(estimate.theta)

        def piece_effects(piece: GroupPiece, model: RowModel, modes: FloatArray) -> list[FloatArray]:
            groups = piece.groups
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

    def covariance_of(self, estimate: Estimate, chosen: Sequence[tuple[str, int, int]]) -> FloatArray:
        """Return the joint conditional covariance of some effects, each given as a factor, a group and a column."""
        objective, groups = estimate.objective, self.grouped.groups
        root, firsts = objective.family.root(estimate.theta), np.cumsum([0, *groups.widths])
        width = groups.zeros().shape[-1]
        places = [own.astype(np.intp) for own in groups.by_group(groups.zeros() + np.arange(width))]
        sides = np.zeros((firsts[-1], len(chosen), width))
        for factor, labels, first, own in zip(
            self.arrangement.factors, self.arrangement.labels, firsts, places, strict=False
        ):
            ranks = np.argsort(labels)
            for k, (name, group, j) in enumerate(chosen):
                if name == factor.name:
                    sides[first + np.arange(len(own)), k, own[:, ranks[group]]] = root[
                        factor.columns[j], factor.columns
                    ]

        def piece_covariance(piece: GroupPiece, model: RowModel, modes: FloatArray) -> FloatArray:
            at = model.intervals.derivatives(inner(model.loads, piece.groups.spread(modes)))
            return piece.groups.quadratic(model, at, list(sides[..., piece.effects]))

        return np.sum(objective.at_modes(estimate.theta, piece_covariance), axis=0)

    def _columns(self, piece: slice) -> dict[str, Any]:
        """Add the groups' own variables, for predictions at the fitted effects."""
        assert self.variables is not None
        names = self.schema.group_variables
        own = {name: getattr(self.variables[name], "array", self.variables[name])[piece] for name in names}
        return own | super()._columns(piece)

    def assess(self, estimate: Estimate) -> Assessment:
        assert isinstance(estimate, multilevel.MarginalEstimate)
        points = estimate.objective.points
        figures = {"quadrature": float(points), "settled": float(self._settles)}
        if self.is_crossed:
            figures["laplace_error"], note = judge_laplace(
                estimate, self.grouped, self.arrangement.factors, asked=self.quadrature is not None
            )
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
