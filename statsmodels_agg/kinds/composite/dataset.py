"""Marginal histograms as a model's data: what a fit assumes, its errors, and what is refused."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from statsmodels_agg._typing import FloatArray
from statsmodels_agg.design import Coded
from statsmodels_agg.design.schema import Schema
from statsmodels_agg.errors import EstimationError, SeparationError, UnsupportedError, listing, warn
from statsmodels_agg.estimation.linalg import Spectrum, inverse
from statsmodels_agg.estimation.moments import ColumnMoments
from statsmodels_agg.estimation.newton import Estimate, Optimiser, newton
from statsmodels_agg.families import Family
from statsmodels_agg.families.laws import IntervalLaw
from statsmodels_agg.inference.covariance import CovarianceSpec, Meat
from statsmodels_agg.kinds.binning.sensitivity import NEAR_PROXY, check_distortion, free_score, freed
from statsmodels_agg.kinds.composite.basis import own_variable
from statsmodels_agg.kinds.composite.margins import MarginDesign
from statsmodels_agg.kinds.composite.simulation import Bias, SimulatedRows
from statsmodels_agg.kinds.dataset import Assessment, Dataset, Facts
from statsmodels_agg.kinds.scan.header import Header
from statsmodels_agg.likelihood.composite.links import LINK_MOMENTS, MAX_SPREAD
from statsmodels_agg.likelihood.composite.replicates import replicate_scores
from statsmodels_agg.likelihood.composite.term import Composite
from statsmodels_agg.likelihood.objective import Likelihood
from statsmodels_agg.likelihood.rows import Rows
from statsmodels_agg.likelihood.term import Term

_PENALTY = "A penalty shrinks a composite differently from the rows' likelihood, above all with correlated covariates."
_WHY = "a composite of margins that share their rows is no likelihood"
#: Simulated rows: enough to show the columns' ranges, and enough for a bias or a variance.
_FEW_ROWS, _ROWS, _ROUNDS = 1 << 10, 1 << 14, 5
#: A rare level calls for more rows, up to this many values in all.
_ROWS_PER_LEVEL, _MOST_VALUES = 32, 1 << 22
#: A test at the 5% level is refused if it would reject a true null more often than this.
_WORST_SIZE = 0.08
_ROBUST = CovarianceSpec("HC0")
#: The choices of ``omitted=``, and what the summary says of each.
OMITTED = {
    "integrate": "The covariates that a margin omits are assumed normal, with constant variance about their linear "
    "regression on those it holds.",
    "rescale": "Each margin rescales its coefficients for the covariates it omits, as if their effect had the link's "
    "distribution; this biases the slopes.",
    "independent": "Each margin rescales its coefficients as if the covariates it omits were uncorrelated with all "
    "others; this biases the slopes.",
    "ignore": "Each margin ignores the covariates it omits, so the slopes are those of separate regressions.",
}
_WITHIN = {
    "smooth": "Inside a bin, a covariate follows a smooth density estimated from its margin.",
    "uniform": "Inside a bin, a covariate is assumed uniform.",
}
#: The error in a variable's standard deviation that is reported, and the factor that is refused.
_SPREAD_TOLERANCE, _GROSS_SPREAD = 0.1, 2.0
#: Tables with more cells are of continuous variables, which `_check_bounded` covers.
_FEW_CELLS = 2000


@dataclass(eq=False)
class CompositeDataset(Dataset):
    schema: Schema
    facts: Facts
    margins: MarginDesign
    _last_bias: Bias | None = field(default=None, init=False)

    covariates_note = "Averages are over a Gaussian copula fitted to the margins."
    covariates_are_assumed = True

    @classmethod
    def of(cls, header: Header, schema: Schema, margins: MarginDesign) -> "CompositeDataset":
        bins = f"{margins.within} bins" if margins.densities else "exact margins"
        facts = header.facts(f"composite, {bins}")
        return cls(schema, replace(facts, inference="sandwich", why=_WHY, notes=_assumptions(margins)), margins)

    @property
    def term(self) -> Composite:
        return self.margins.term

    @cached_property
    def representative(self) -> Rows:
        x, totals = SimulatedRows.draw(self.margins, _FEW_ROWS, 1).x, self.facts.level_totals
        y = np.arange(len(x), dtype=np.int32) % len(totals)
        return Rows(y, x, (totals / np.bincount(y))[y])

    @cached_property
    def default(self) -> "CompositeDataset":
        """The same data under the default _assumptions, which are the ones fit for inference."""
        margins = self.margins
        if margins.omitted == "integrate" and (margins.within == "smooth" or not margins.densities):
            return self
        return replace(self, margins=replace(margins, within="smooth", omitted="integrate"))

    @cached_property
    def population(self) -> SimulatedRows:
        most = _MOST_VALUES / (self.margins.basis.size + len(self.facts.level_totals))
        size = max(_ROWS, int(min(_ROWS_PER_LEVEL / _rarest_share(self.margins), most)))
        return SimulatedRows.draw(self.margins, size, _ROUNDS)

    def _bias(self, family: Family, theta: FloatArray) -> Bias:
        """Both the notes and the covariance ask for this."""
        last = self._last_bias
        if last is None or last.family is not family or not np.array_equal(last.theta, theta):
            last = self._last_bias = Bias.of(self.population, family, theta)
        return last

    def objective(self, family: Family) -> Likelihood:
        if family.has_base_level and len(family.levels) > 2:
            raise UnsupportedError(
                "Marginal histograms cannot fit a multinomial model with three or more levels: leaving covariates out "
                "of a softmax does not give a softmax of adjusted coefficients, as it nearly does for a binary "
                "comparison. Use ovrlogit, or build the summary with sma.aggregate or sma.histogram."
            )
        link, omitted = family.link, self.margins.omitted
        if omitted in ("rescale", "independent") and link not in LINK_MOMENTS:
            raise UnsupportedError(
                f"omitted={omitted!r} rescales by the link's variance, and link={link!r} has none. Use the default."
            )
        return super().objective(family)

    def maximise(self, family: Family, start: FloatArray | None = None, optimiser: Optimiser = newton) -> Estimate:
        estimate = super().maximise(family, start, optimiser)
        if not estimate.penalised:
            _check_tables_for_separation(self.margins, family)
            _check_bounded(self.term, estimate)
        return estimate

    def column_moments(self) -> ColumnMoments:
        return ColumnMoments.of(*self.margins.column_moments)

    def null_value(self, family: Family) -> float:
        return len(self.margins.codes) * super().null_value(family)

    def assess(self, estimate: Estimate) -> Assessment:
        if estimate.penalised:
            return Assessment((_PENALTY,) if len(self.margins.codes) > 1 else ())
        if self.default is not self:
            return self._against_default(estimate)
        if self.margins.non_normal:
            _check_proxy(self.margins)
        warnings, found = _spread_warnings(self.margins), Assessment()
        for sentence in warnings:
            warn(sentence)
        if self.margins.misleads:
            found = self._bias(estimate.objective.family, estimate.theta).judge()
        return replace(found, notes=(*warnings, *found.notes))

    def _against_default(self, estimate: Estimate) -> Assessment:
        options = "within='smooth' and omitted='integrate'" if self.margins.densities else "omitted='integrate'"
        try:
            other = self._default_fit(estimate.objective.family)
        except (EstimationError, UnsupportedError):
            return Assessment((f"The defaults, {options}, give no fit to compare with.",))
        basis = other.objective.family.basis
        variances = (basis @ self.default.covariance(other, _ROBUST).matrix @ basis.T).diagonal()
        distance = float(np.max(np.abs(basis @ (estimate.theta - other.theta)) / np.sqrt(variances)))
        note = f"The estimates lie up to {distance:.1f} standard errors from those of the defaults, {options}."
        return Assessment((note,), {"distance_from_smooth": distance})

    def _default_fit(self, family: Family) -> Estimate:
        estimate = self.default.maximise(family)
        if not estimate.converged:
            raise EstimationError("This needs the fit with the default within= and omitted=, which did not converge.")
        return estimate

    def check_test(self, method: str, restricted: Estimate) -> None:
        if method == "lr":
            raise UnsupportedError(f"A likelihood-ratio test is not valid here: {_WHY}. Use a Wald test.")
        (free, theta), margins = freed(restricted), self.default.margins
        if self.default is not self:
            default = self._default_fit(restricted.objective.family)
            gap: FloatArray = free_score(restricted, self.term) - free_score(default, self.default.term)
            cause, remedy = "this within= or omitted=", "Fit with the defaults."
            check_distortion(restricted, gap, self._sampling_meat(free, theta), _WORST_SIZE, cause, remedy)
        if margins.non_normal and len(margins.codes) > 1:
            rows = SimulatedRows.draw(margins, len(self.population.x), _ROUNDS, shared_skew=True)
            gap = Bias.of(rows, free, theta if self.default is self else freed(default)[1]).gap
            cause, remedy = "covariates that are not normal", "Use sma.aggregate."
            check_distortion(restricted, gap, self._sampling_meat(free, theta), _WORST_SIZE, cause, remedy)

    def meat(self, objective: Likelihood, theta: FloatArray, spec: CovarianceSpec) -> Meat:
        meat = self._sampling_meat(objective.family, theta, spec)
        if self.default is not self or not self.margins.misleads:
            return meat
        return replace(meat, matrix=meat.matrix + self._bias(objective.family, theta).meat(meat.matrix))

    def bias_draws(self, estimate: Estimate, rng: np.random.Generator, count: int) -> FloatArray:
        sampling = self._sampling_meat(estimate.objective.family, estimate.theta).matrix
        added = Spectrum.of(self.meat(estimate.objective, estimate.theta, _ROBUST).matrix - sampling)
        root = np.linalg.inv(added.vectors) * np.sqrt(added.values.clip(0))[:, None]
        return rng.standard_normal((count, len(root))) @ root @ inverse(-estimate.hessian)

    def _sampling_meat(self, family: Family, theta: FloatArray, spec: CovarianceSpec = _ROBUST) -> Meat:
        _refuse_groups(spec)
        margins = self.margins
        description = f"{margins.tally.n_replicates} replicates"
        if not margins.tally.n_replicates:
            margins, description = self._simulated(family, theta), "simulated"
        scores = replicate_scores(self.term, margins.replicates, family, theta)
        nobs = self.facts.nobs
        if spec.kind == "HC1" and nobs <= family.size:
            raise UnsupportedError(f"HC1 needs more observations ({nobs:g}) than parameters ({family.size}).")
        factor = nobs / (nobs - {"HC1": family.size, "survey": 1}.get(spec.kind, 0))
        return Meat(factor * scores.T @ scores, f"sandwich ({description})", len(scores))

    def _simulated(self, family: Family, theta: FloatArray) -> MarginDesign:
        """Return the margins with replicates from the fitted model. The paper's forms would misstate that model."""
        if self.margins.omitted in ("independent", "ignore"):
            theta = self._default_fit(family).theta
        population = self.population
        if _rarest_share(self.margins) * len(population.x) < _ROWS_PER_LEVEL / 8:
            raise UnsupportedError(
                "A value in these tables is too rare for errors to be simulated. Merge it with another."
            )
        return population.replicated(family, theta)

    def covariates(self) -> Iterator[tuple[pd.DataFrame, FloatArray, FloatArray | None]]:
        names = {code: own_variable(factor.expression) for code, factor in self.schema.factors.items()}
        if None in names.values() or len(set(names.values())) < len(names):
            return super().covariates()
        population = self.population
        columns = {
            names[code]: pd.Index(value.levels, tupleize_cols=False).take(value.codes)
            if isinstance(value, Coded)
            else value
            for code, value in population.values.items()
        }
        return iter([(pd.DataFrame(columns), np.ones(len(population.x)), None)])

    def resamples(self, rng: np.random.Generator, spec: CovarianceSpec) -> Iterator[Composite]:
        _refuse_groups(spec)
        while True:
            yield self._perturbed(self._signs(rng))

    def folds(self, rng: np.random.Generator, count: int, spec: CovarianceSpec) -> Iterator[tuple[Term, Term]]:
        """Return complementary random halves of the rows, with doubled weights; replicates allow no other split."""
        _refuse_groups(spec)
        splits = [self._signs(rng) for _ in range(count)]
        return ((self._perturbed(signs), self._perturbed(-signs)) for signs in splits)

    def _signs(self, rng: np.random.Generator) -> FloatArray:
        if not self.margins.tally.n_replicates:
            raise UnsupportedError("Published tables do not show which rows they share, so they cannot be resampled.")
        return rng.choice([-1.0, 1.0], self.margins.tally.n_replicates)

    def _perturbed(self, signs: FloatArray) -> Composite:
        return replace(self.margins, tally=self.margins.tally.perturbed(signs)).term


def _refuse_groups(spec: CovarianceSpec) -> None:
    if spec.columns:
        raise UnsupportedError("Marginal histograms do not record clusters or strata; fit the rows for those errors.")


def _assumptions(margins: MarginDesign) -> tuple[str, ...]:
    count = len(margins.codes)
    notes = [f"The objective adds {count} margins. {OMITTED[margins.omitted]}"] if count > 1 else []
    if margins.densities:
        notes.append(_WITHIN[margins.within])
    if not margins.tally.n_replicates:
        notes.append(
            "Published tables do not show how margins covary, so the standard errors are simulated from the fitted "
            "model, with independent rows and a Gaussian copula."
        )
    return tuple(notes)


def _rarest_share(margins: MarginDesign) -> float:
    """Return the share of the rarest value of any factor or dummy."""
    discrete = [counts for code, counts in margins.one_way.items() if code not in margins.axes or counts.size == 2]
    return min((counts[counts > 0].min() / counts.sum() for counts in discrete), default=1.0)


def _check_proxy(margins: MarginDesign) -> None:
    """Refuse slopes that rest on how a variable that is not normal differs from its near-proxy; no margin shows it."""
    codes, spreads = list(margins.numeric), np.array([spread for _, spread in margins.numeric.values()])
    correlation = margins.basis_moments[1][np.ix_(*[margins.positions(codes)] * 2)] / spreads / spreads[:, None]
    # No regression on some of the others explains more than that on all.
    suspect = np.linalg.pinv(correlation, hermitian=True).diagonal() > 1 / (1 - NEAR_PROXY)
    for j in (j for j in np.flatnonzero(suspect) if codes[j] in margins.non_normal):
        apart = np.array([any((codes[j] in own) != (code in own) for own in margins.codes) for code in codes])
        cross = correlation[j, apart]
        if (explained := cross @ np.linalg.pinv(correlation[np.ix_(apart, apart)]) @ cross) > NEAR_PROXY:
            raise UnsupportedError(
                f"These margins cannot support an estimate: {codes[j]!r} is not normal, and other covariates explain "
                f"{explained:.0%} of it. Leave out the one that stands in for it, or use sma.aggregate."
            )


def _spread_warnings(margins: MarginDesign) -> list[str]:
    """Compare each variable's standard deviation in its table with the known one. The slopes rest on both."""
    ratios = {}
    for code, (_, spread) in margins.numeric.items():
        values, within = margins.densities[code].rule if code in margins.densities else (margins.axes[code].lo, 1.0)
        shares = within * margins.one_way[code] / margins.one_way[code].sum()
        ratio = np.sqrt(np.sum(shares * (values - np.sum(shares * values)) ** 2)) / spread
        if abs(ratio - 1) > _SPREAD_TOLERANCE + 2 / np.sqrt(margins.tally.effective_rows):
            ratios[code] = ratio
    if not ratios:
        return []
    worst = max(ratios.values(), key=lambda ratio: abs(ratio - 1))
    sentence = (
        f"The bins of {listing(ratios)} imply a standard deviation {worst:.2f} times the known one. "
        "Check the units and look for stray values. Finer bins in the tails, or logarithms, may help."
    )
    if not 1 / _GROSS_SPREAD < worst < _GROSS_SPREAD:
        raise UnsupportedError(sentence)
    return [sentence]


def _check_tables_for_separation(margins: MarginDesign, family: Family) -> None:
    """Raise where one table of exact values separates the outcome, as the rows then do.

    The composite would hide it, since a huge slope costs the other margins more than it gains in its own.
    """
    exact = [
        code for code, counts in margins.one_way.items() if code not in margins.densities and counts.size <= _FEW_CELLS
    ]
    groups = [(code,) for code in exact] + [tuple(code for code in codes if code in exact) for codes in margins.codes]
    for table in map(margins.table, dict.fromkeys(filter(None, groups))):
        n_levels, n_cells = table.counts.shape
        if table.counts.all() or n_cells > _FEW_CELLS:
            continue
        columns = margins.columns(table.codes)
        x = np.tile(family.centre, (n_cells, 1))
        x[:, columns] = margins.assemble(columns, margins.cell_values(table), n_cells).T
        y = np.repeat(np.arange(n_levels, dtype=np.int32), n_cells)
        objective = Likelihood(family, Rows(y, np.tile(x, (n_levels, 1)), table.counts.ravel()))
        vary = np.union1d(family.slope_positions[:, columns], family.positions("cut"))
        if vary.size:
            newton(objective, family.start(table.counts.sum(axis=1)), vary=vary)


def _check_bounded(term: Composite, estimate: Estimate) -> None:
    """Raise if the search ended with the slopes running away together."""
    family = estimate.objective.family
    for law, coefficients in () if estimate.converged else family.parts:
        assert isinstance(law, IntervalLaw)
        if term.spread(law, coefficients(estimate.theta)) > MAX_SPREAD / 2:
            names = tuple(family.names[i] for i in np.intersect1d(coefficients.used, family.positions("slope")))
            raise SeparationError(
                f"Separation: the composite objective keeps rising as {listing(names, 20)} grow without bound. Between "
                "them, the margins explain all of the outcome's variation; the sample may be too small, or the "
                "assumption on the omitted covariates false. Fit the rows, or use fit_regularized.",
                names,
                estimate.value,
            )
