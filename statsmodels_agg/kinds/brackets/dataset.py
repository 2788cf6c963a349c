"""Rows with some covariates known only by their brackets."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from statsmodels_agg._threads import serial_blas
from statsmodels_agg._typing import FloatArray
from statsmodels_agg.design import Value, take
from statsmodels_agg.design.request import Request
from statsmodels_agg.design.selection import Selection
from statsmodels_agg.errors import EstimationError, UnsupportedError
from statsmodels_agg.estimation.newton import Estimate
from statsmodels_agg.inference.covariance import Covariance, CovarianceSpec, Meat, covariance
from statsmodels_agg.kinds.binning.move import Move, against_smooth, with_crossing
from statsmodels_agg.kinds.brackets import judgement
from statsmodels_agg.kinds.brackets.checks import check_terms
from statsmodels_agg.kinds.brackets.features import exact_design
from statsmodels_agg.kinds.brackets.nodes import Layout, Rule
from statsmodels_agg.kinds.brackets.regression import Conditional, Regression
from statsmodels_agg.kinds.brackets.schema import BracketSchema
from statsmodels_agg.kinds.brackets.uncertainty import Response, TwoStage
from statsmodels_agg.kinds.brackets.within import Smooth, Uniform, all_exact, brackets_in
from statsmodels_agg.kinds.dataset import Assessment, Dataset
from statsmodels_agg.kinds.rows import SampleDataset, check_finite_rows, sample_facts, selected_rows
from statsmodels_agg.likelihood.boxes import Boxes
from statsmodels_agg.likelihood.mixture import Mixture
from statsmodels_agg.likelihood.objective import Likelihood
from statsmodels_agg.likelihood.rows import Rows
from statsmodels_agg.likelihood.term import Term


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
        replace(sample_facts("symbolic, uniform brackets", sample, selection.level_totals), notes=(judgement.UNIFORM,)),
        sample,
        selection.variables,
        selection.values,
        Layout.of(schema.design, rows),
    )
    return uniform if request.within == "uniform" else SmoothDataset.of(uniform)


@dataclass(eq=False)
class BracketDataset(SampleDataset):
    """What the two densities share. `values` holds each factor's value on the rows."""

    schema: BracketSchema
    values: Mapping[str, Value]
    layout: Layout

    @property
    def count_per_weight(self) -> float:
        """The factor that turns the weights into numbers of observations; one without sampling weights."""
        return self.facts.nobs / self.layout.rows.total_weight

    @abstractmethod
    def rules(self) -> dict[str, Rule]:
        """Return each bracketed variable's law on the rows."""

    def nested(self, restricted: Dataset) -> Dataset:
        if not isinstance(restricted, BracketDataset):
            return restricted
        rules = self.rules()
        if type(restricted) is not type(self) or not set(restricted.schema.bracket_codes) <= set(rules):
            raise UnsupportedError(
                "The fits differ in their brackets or in within=, so neither is nested in the other."
            )
        assert isinstance(restricted, SmoothDataset)
        if not restricted.index.equals(self.index):
            raise UnsupportedError("Fits with brackets can be compared only on the same rows, in the same order.")
        return replace(restricted, mixture=restricted.layout.mixture(rules))


@dataclass(eq=False)
class UniformDataset(BracketDataset):
    """Brackets with the uniform density, judged against the smooth one."""

    def rules(self) -> dict[str, Rule]:
        return self.schema.within.rules(self.values, None)

    @cached_property
    def representative(self) -> Rows:
        return self.layout.at({code: b.lo + (b.hi - b.lo) / 2 for code, b in brackets_in(self.values).items()})

    @cached_property
    def term(self) -> Boxes | Mixture:
        layout, brackets = self.layout, brackets_in(self.values)
        if any(len(product) > 1 for product in layout.products):
            # A product of two bracketed variables does not fill a box evenly.
            return layout.mixture(self.rules())
        widths = np.column_stack([brackets[code].hi - brackets[code].lo for (code,) in layout.products])
        spans = layout.loadings * widths[:, layout.dimensions]
        return Boxes(self.representative, spans, layout.columns, layout.dimensions)

    @cached_property
    def smooth(self) -> "SmoothDataset":
        return SmoothDataset.of(self)

    def assess(self, estimate: Estimate) -> Assessment:
        if estimate.penalised:
            return Assessment()
        try:
            other = self.smooth.maximise(estimate.objective.family, estimate.theta)
        except (EstimationError, UnsupportedError):
            other = None
        assessment = against_smooth(estimate, other, self.count_per_weight, "brackets")
        return with_crossing(assessment, estimate, self.term, "brackets")

    def check_test(self, method: str, restricted: Estimate) -> None:
        other = self.smooth.maximise(restricted.objective.family, restricted.theta)
        judgement.check_uniform_test(restricted, other, self.count_per_weight)


@dataclass(eq=False)
class SmoothDataset(BracketDataset):
    """Brackets with an estimated density. `means` holds each variable's mean in each row's bracket."""

    density: Smooth
    regressions: Mapping[str, Regression]
    means: Mapping[str, FloatArray]
    mixture: Mixture

    @classmethod
    @serial_blas()
    def of(cls, data: BracketDataset) -> "SmoothDataset":
        assert data.schema.formula is not None
        rows, brackets = data.layout.rows, brackets_in(data.values)
        weights = None if rows.weights is None else rows.weights * data.count_per_weight
        design = exact_design(data.schema.formula, data.schema.factors)
        density, regressions = Smooth.estimate(design, data.values, rows.offset, weights)
        rules = density.rules_at(brackets, {code: fit.location for code, fit in regressions.items()})
        means = {code: rule.mean for code, rule in rules.items()}
        notes = judgement.assumptions(brackets, regressions, means, weights)
        facts = replace(data.facts, likelihood="symbolic, smooth brackets", notes=notes)
        shared = (replace(data.schema, within=density), facts, data.sample, data.variables, data.values, data.layout)
        return cls(*shared, density, regressions, means, data.layout.mixture(rules))

    @property
    def term(self) -> Mixture:
        return self.mixture

    @property
    def representative(self) -> Rows:
        return self.mixture.base

    def rules(self, density: Smooth | None = None) -> dict[str, Rule]:
        locations = {code: fit.location for code, fit in self.regressions.items()}
        return (density or self.density).rules_at(brackets_in(self.values), locations)

    def assess(self, estimate: Estimate) -> Assessment:
        brackets = {code: bracket for code, bracket in brackets_in(self.values).items() if not all_exact(bracket)}
        slopes = {
            code: estimate.objective.family.slope_positions[:, self.layout.leading_column(code)] for code in brackets
        }
        for code, bracket in brackets.items():
            if judgement.has_proxy(fit := self.regressions[code]):
                alone = Rule(*Conditional(fit.density().margin, 1.0).rule(bracket, np.zeros(len(bracket)), 2))
                judgement.check_proxy(code, fit, self._move(estimate, self.rules() | {code: alone}), slopes[code])
        if estimate.penalised or not brackets:
            return Assessment()
        move = self._move(estimate, self.rules(self.density.with_heavier_tails()))
        assessment = judgement.against_heavier_tails(move, np.concatenate(list(slopes.values())))
        return with_crossing(assessment, estimate, self.mixture, "brackets")

    def covariance(self, estimate: Estimate, spec: CovarianceSpec) -> Covariance:
        if spec.kind != "nonrobust" or self.facts.inference == "sandwich":
            return super().covariance(estimate, spec)
        # Given the brackets, the outcome's score has mean zero, so it is uncorrelated with a first stage's.
        # Two first stages bear mostly on different slopes, and are taken as uncorrelated here, but not in `meat`.
        stages = self._score_responses(estimate.objective, estimate.theta)
        added = sum((response @ fit.covariance @ response.T for fit, response in stages), np.zeros(()))
        return covariance(estimate.hessian, Meat(added - estimate.hessian, spec.kind))

    def meat(self, objective: Likelihood, theta: FloatArray, spec: CovarianceSpec) -> Meat:
        stages = tuple(
            (fit, self.count_per_weight * fit.covariance @ response.T)
            for fit, response in self._score_responses(objective, theta)
        )
        return super().meat(TwoStage(objective.family, objective.term, stages), theta, spec)

    def resample(self, rng: np.random.Generator, spec: CovarianceSpec) -> Term:
        """Return a replicate with a density of its own."""
        weights = super().resample(rng, spec).unit_weights
        drawn = np.flatnonzero(weights)
        values = {code: take(value, drawn) for code, value in self.values.items()}
        rows = self.layout.rows.reweighted(weights).take(drawn)
        counts = rows.unit_weights * self.count_per_weight
        try:
            density, _ = Smooth.estimate(self.density.inputs.design, values, rows.offset, counts)
        except UnsupportedError as error:
            raise EstimationError(str(error)) from None
        return replace(self.layout, rows=rows).mixture(density.rules(values, rows.offset))

    def _move(self, estimate: Estimate, rules: Mapping[str, Rule]) -> Move:
        return Move.under(estimate, self.layout.mixture(rules), self.count_per_weight)

    @cached_property
    def _responses(self) -> list[Response]:
        brackets = brackets_in(self.values).items()
        return [Response.of(code, self.regressions[code], b) for code, b in brackets if not all_exact(b)]

    @serial_blas()
    def _score_responses(self, objective: Likelihood, theta: FloatArray) -> list[tuple[Regression, FloatArray]]:
        return [(r.regression, r.of_score(objective, theta, self.layout, self.means)) for r in self._responses]
