"""Rows with some covariates known only by their brackets."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from statsmodels_agg._threads import serial_blas
from statsmodels_agg._typing import FloatArray
from statsmodels_agg.design import Value
from statsmodels_agg.design.request import Request
from statsmodels_agg.design.selection import Selection
from statsmodels_agg.errors import EstimationError, UnsupportedError
from statsmodels_agg.estimation.linalg import inverse
from statsmodels_agg.estimation.newton import Estimate, Optimiser, newton
from statsmodels_agg.estimation.nuisance import Profiled, ProfileLikelihood
from statsmodels_agg.estimation.scale import with_centred_scale
from statsmodels_agg.families import Family
from statsmodels_agg.inference.covariance import Covariance, CovarianceSpec, Meat
from statsmodels_agg.kinds.binning.sensitivity import against_smooth, check_distortion, free_score, with_crossing
from statsmodels_agg.kinds.brackets.checks import check_terms
from statsmodels_agg.kinds.brackets.corrections import Corrections
from statsmodels_agg.kinds.brackets.features import exact_design
from statsmodels_agg.kinds.brackets.nodes import BracketDesign
from statsmodels_agg.kinds.brackets.nuisance import Anchor, Nuisance
from statsmodels_agg.kinds.brackets.refinement import Attempt, refined
from statsmodels_agg.kinds.brackets.schema import BracketSchema
from statsmodels_agg.kinds.brackets.within import Smooth, Uniform, all_exact, brackets_in
from statsmodels_agg.kinds.dataset import Assessment, Dataset
from statsmodels_agg.kinds.rows import SampleDataset, check_finite_rows, sample_facts, selected_rows
from statsmodels_agg.likelihood.boxes import Boxes
from statsmodels_agg.likelihood.mixture import Mixture
from statsmodels_agg.likelihood.objective import Likelihood
from statsmodels_agg.likelihood.rows import Rows
from statsmodels_agg.likelihood.term import Evaluation, Term

_UNIFORM = "Inside each bracket the density is assumed to be uniform."
#: A 5% test of proportional odds is refused if a uniform density would take its size beyond this.
_WORST_SIZE = 0.08
#: The summary mentions a prior of the means that was widened by more than this.
_UNEVEN = 2.0


def bracket_dataset(selection: Selection, request: Request) -> "BracketDataset":
    """Return the dataset of a formula that has ``binned()`` terms."""
    schema = selection.schema(request)
    sample, brackets = selection.sample, brackets_in(selection.values)
    check_terms(schema, selection.values, sample.mask.first)
    if request.within == "uniform":
        for code, bracket in brackets.items():
            Uniform.check(code, bracket)
    rows = selected_rows(selection, schema, selection.values | dict.fromkeys(brackets, np.ones(len(selection))))
    check_finite_rows(rows, schema, sample.mask)
    uniform = UniformDataset(
        BracketSchema(schema.formula, schema.outcome, schema.design, schema.scale, schema.offset, within=Uniform()),
        replace(sample_facts("brackets, uniform density", sample, selection.level_totals), notes=(_UNIFORM,)),
        sample,
        selection.variables,
        selection.values,
        BracketDesign.of(schema.design, rows),
    )
    return uniform if request.within == "uniform" else SmoothDataset.of(uniform)


@dataclass(eq=False)
class BracketDataset(SampleDataset):
    """What the two densities share. `values` holds each factor's value on the rows."""

    schema: BracketSchema
    values: Mapping[str, Value]
    layout: BracketDesign

    @property
    def count_per_weight(self) -> float:
        """The factor that turns the weights into numbers of observations; one without sampling weights."""
        return self.facts.nobs / self.layout.rows.total_weight

    @property
    def n_bracketed(self) -> int:
        return sum(not all_exact(bracket) for bracket in brackets_in(self.values).values())

    def nested(self, restricted: Dataset) -> Dataset:
        if isinstance(restricted, BracketDataset):
            raise UnsupportedError("The fits differ in their brackets or in within=, so they are not nested.")
        return restricted


@dataclass(eq=False)
class UniformDataset(BracketDataset):
    """Brackets with the uniform density, judged against the smooth one."""

    @cached_property
    def representative(self) -> Rows:
        return self.layout.at({code: b.lo + (b.hi - b.lo) / 2 for code, b in brackets_in(self.values).items()})

    @cached_property
    def term(self) -> Boxes | Mixture:
        layout, brackets = self.layout, brackets_in(self.values)
        if any(len(product) > 1 for product in layout.products) or layout.rows.bounds is not None:
            # A product of two bracketed variables does not fill a box evenly, and boxes need an outcome with levels.
            return layout.mixture(self.schema.within.rules(self.values, None))
        widths = np.column_stack([brackets[code].hi - brackets[code].lo for (code,) in layout.products])
        spans = layout.loadings * widths[:, layout.dimensions]
        return Boxes(self.representative, spans, layout.columns, layout.dimensions)

    @cached_property
    def smooth(self) -> "SmoothDataset":
        return SmoothDataset.of(self)

    def for_family(self, family: Family) -> "UniformDataset":
        def attempt(fineness: int) -> tuple[UniformDataset, Attempt]:
            data = replace(self, schema=replace(self.schema, within=Uniform(fineness)))
            found = data.maximise(family, None, with_centred_scale())
            assert isinstance(data.term, Mixture)
            return data, Attempt(found.theta, Evaluation(found.value, found.score, found.hessian), data.term)

        if not (family.known_cuts and self.n_bracketed):
            return self
        return refined(attempt, family, self.n_bracketed, self.count_per_weight)

    def assess(self, estimate: Estimate) -> Assessment:
        if estimate.penalised:
            return Assessment()
        try:
            other = self.smooth.for_family(family := estimate.objective.family).maximise(family, estimate.theta)
        except (EstimationError, UnsupportedError):
            other = None
        assessment = against_smooth(estimate, other, self.count_per_weight, "brackets")
        return with_crossing(assessment, estimate, self.term, "brackets")

    def check_test(self, method: str, restricted: Estimate) -> None:
        """Refuse a test of proportional odds if the uniform density alone would make the slopes look non-parallel.

        The rival is the smooth guess alone, since its corrections would add the outcome's noise to the gap.
        """
        guessed = self.smooth.maximise(restricted.objective.family, restricted.theta)
        gap = free_score(restricted, self.term) - free_score(guessed, self.smooth.term)
        cause = "the uniform density assumed inside them"
        check_distortion(restricted, gap, 1 / self.count_per_weight, _WORST_SIZE, cause, "Fit with within='smooth'.")


@dataclass(eq=False)
class SmoothDataset(BracketDataset):
    """Brackets with an estimated density.

    Attributes
    ----------
    nuisance : Nuisance
    mixture : Mixture
        The rows under the guess.
    profiled : Profiled or None
        The same with the unknown corrections, which `for_family` adds unless every value is exact.
    anchor : Anchor or None
    """

    nuisance: Nuisance
    mixture: Mixture
    profiled: Profiled | None = None
    anchor: Anchor | None = None

    @classmethod
    @serial_blas()
    def of(cls, data: BracketDataset, fineness: int = 1) -> "SmoothDataset":
        assert data.schema.formula is not None
        rows = data.layout.rows
        counts = None if rows.weights is None else rows.weights * data.count_per_weight
        design = exact_design(data.schema.formula, data.schema.factors)
        density, rules, unknowns = Smooth.guess(design, data.values, rows.offset, counts, fineness)
        notes = tuple(f"{code} is known exactly in every row." for code in rules if code not in unknowns)
        facts = replace(data.facts, likelihood="brackets, estimated density", notes=notes)
        shared = (replace(data.schema, within=density), facts, data.sample, data.variables, data.values, data.layout)
        return cls(*shared, Nuisance(data.layout, rules, unknowns, data.count_per_weight), data.layout.mixture(rules))

    @serial_blas()
    def for_family(self, family: Family) -> "SmoothDataset":
        if not self.nuisance.unknowns:
            return self

        def attempt(fineness: int) -> tuple[SmoothDataset, Attempt]:
            data = self if fineness == 1 else SmoothDataset.of(self, fineness)
            anchor, profiled, mode = data.nuisance.settle(family, data.mixture)
            return data.corrected(anchor, profiled, mode.nuisance), Attempt(mode.theta, mode.evaluation, data.mixture)

        if self.nuisance.around is not None:
            data = attempt(1)[0]
        else:
            data = refined(attempt, family, self.n_bracketed, self.count_per_weight)
        return data.for_free_slopes() if family.ordered and not family.single_index else data

    def for_free_slopes(self) -> "SmoothDataset":
        if (
            self.anchor is None
            or self.anchor.tails
            or not (tails := self.nuisance.long_tails(self.anchor, self.mixture))
        ):
            return self
        anchor = self.anchor._replace(tails=tails)
        return replace(self, anchor=anchor, profiled=self._profiled(anchor, self.mixture))

    def _profiled(self, anchor: Anchor, mixture: Mixture) -> Profiled:
        """Return another term that starts from this one's corrections, since large ones may have several maxima."""
        assert self.profiled is not None
        term = self.nuisance.term(anchor, mixture)
        return replace(term, start=self.profiled.start.padded(term.mean.size))

    def corrected(self, anchor: Anchor, profiled: Profiled, nuisance: FloatArray) -> "SmoothDataset":
        """Return the data with this estimate of the corrections, for predictions and the summary."""
        assert isinstance(self.schema.within, Smooth)
        within = replace(self.schema.within, corrections=self.nuisance.corrections(anchor, nuisance))
        notes = tuple(self._describe(code, within.corrections[code], max(own)) for code, own in anchor.widening.items())
        facts = replace(self.facts, notes=tuple(dict.fromkeys(self.facts.notes + notes)))
        return replace(self, schema=replace(self.schema, within=within), facts=facts, profiled=profiled, anchor=anchor)

    def for_penalty(self) -> "SmoothDataset":
        if self.profiled is None or (mode := self.profiled.start.mode) is None:
            return self
        with suppress(EstimationError):
            estimate = self.maximise(mode.family)
            mode = self.profiled.mode(mode.family, estimate.theta) if estimate.converged else mode
        return replace(self, profiled=self.profiled.held_at(mode.nuisance))

    def _describe(self, code: str, corrections: Corrections, widening: float) -> str:
        bracket, unknowns = brackets_in(self.values)[code], self.nuisance.unknowns[code]
        published = bracket.mean is not None and not np.isnan(bracket.mean).all()
        sentences = [
            f"{code} is known only by its brackets{' and their published means' * published}. Where the rows lie "
            "inside them is estimated, and the standard errors allow for getting that wrong."
        ]
        for end, open_ in (("bottom", bracket.lo == -np.inf), ("top", bracket.hi == np.inf)):
            rows = np.flatnonzero(open_ if bracket.mean is None else open_ & np.isnan(bracket.mean))
            if rows.size:
                shifts = unknowns.room[rows] * corrections.mean_shifts()[unknowns.groups[rows]]
                means = (self.nuisance.rules[code].mean[rows] + shifts).clip(bracket.lo[rows], bracket.hi[rows])
                mean = np.average(means, weights=self.mixture.unit_weights[rows])
                kind, mean = ("geometric mean", np.exp(mean)) if bracket.log else ("mean", mean)
                sentences.append(f"The {end} bracket's {kind} is estimated at about {mean:,.{_decimals(mean)}f}.")
        if widening > _UNEVEN:
            sentences.append(
                "The outcome changes unevenly from bracket to bracket, so the errors are wider than usual. Either the "
                "values are heaped, or the effect is not a straight line: compare the fit with "
                f"{'' if bracket.log else 'log=True, or with '}the brackets as a factor."
            )
        return " ".join(sentences)

    @property
    def term(self) -> Mixture | Profiled:
        return self.profiled or self.mixture

    @property
    def representative(self) -> Rows:
        return self.mixture.base

    def objective(self, family: Family) -> Likelihood:
        return Likelihood(family, self.mixture) if self.profiled is None else ProfileLikelihood(family, self.profiled)

    def maximise(self, family: Family, start: FloatArray | None = None, optimiser: Optimiser = newton) -> Estimate:
        if self.profiled is None:
            return super().maximise(family, start, optimiser)
        term = self.profiled.following()
        # A link with several maxima is left to try its own starts.
        if start is None and (near := term.start.mode) and near.family is family and family.link != "cauchit":
            start = near.theta
        try:
            return Dataset.maximise(replace(self, profiled=term), family, start, optimiser)
        finally:
            term.start.following = False

    def null_value(self, family: Family) -> float:
        return Dataset.null_value(replace(self, profiled=None), family)

    def under_null(self, restricted: Dataset) -> "SmoothDataset":
        """Corrections that move each cut by its own estimated slope would make a parallel model fit badly."""
        if self.anchor is None or not isinstance(restricted, SmoothDataset) or restricted.anchor is None:
            return self
        anchor = self.nuisance.parallel_like(self.anchor, restricted.nuisance, restricted.anchor)
        if np.allclose(anchor.slopes, self.anchor.slopes, 1e-12, 0):
            return self
        return replace(self, anchor=anchor, profiled=self._profiled(anchor, self.mixture))

    def nested(self, restricted: Dataset) -> Dataset:
        """Return the smaller model with this one's guess, and its extra columns for the corrections."""
        rules = self.nuisance.rules
        if not isinstance(restricted, SmoothDataset) or not restricted.nuisance.rules.keys() <= rules.keys():
            return super().nested(restricted)
        if not restricted.index.equals(self.index):
            raise UnsupportedError("Fits with brackets can be compared only on the same rows, in the same order.")
        mixture = restricted.layout.mixture(rules)
        profiled = None if self.anchor is None else self._profiled(self.anchor, mixture)
        return replace(restricted, mixture=mixture, profiled=profiled)

    def assess(self, estimate: Estimate) -> Assessment:
        family, term = estimate.objective.family, estimate.objective.term
        if estimate.penalised or not isinstance(term, Profiled):
            return Assessment()
        bread, mode = family.basis @ inverse(-estimate.hessian), term.start.mode
        if mode is None or mode.family is not family:
            mode = term.mode(family, estimate.theta)
        moves = term.precision * ((bread @ mode.response.T) ** 2).sum(axis=1)
        sensitivity = float(np.sqrt(np.max(moves / np.einsum("ij,ij->i", bread, family.basis))))
        return with_crossing(Assessment(figures={"sensitivity": sensitivity}), estimate, self.mixture, "brackets")

    def covariance(self, estimate: Estimate, spec: CovarianceSpec) -> Covariance:
        found, objective = super().covariance(estimate, spec), estimate.objective
        if spec.kind != "replicate" or not isinstance(objective, ProfileLikelihood):
            return found
        # Refits with replicate weights show the sampling error alone.
        bread = inverse(-estimate.hessian)
        return replace(found, matrix=found.matrix + bread @ objective.prior_variance(estimate.theta) @ bread)

    def meat(self, objective: Likelihood, theta: FloatArray, spec: CovarianceSpec) -> Meat:
        if not isinstance(objective.term, Profiled):
            return super().meat(objective, theta, spec)
        objective = ProfileLikelihood(objective.family, objective.term)
        meat = super().meat(objective, theta, spec)
        return replace(meat, matrix=meat.matrix + objective.prior_variance(theta), deviations=None)

    def resamples(self, rng: np.random.Generator, spec: CovarianceSpec) -> Iterator[Term]:
        """Yield replicates whose corrections have a prior mean of their own, drawn from the prior."""
        for term in super().resamples(rng, spec):
            yield replace(term, mean=rng.standard_normal(term.mean.size)) if isinstance(term, Profiled) else term


def _decimals(value: float) -> int:
    """Return the decimals that show three digits."""
    return max(0, 2 - int(np.floor(np.log10(abs(value) or 1.0))))
