"""What a composite fit assumes, and how far the margins bear it out."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from statsmodels_agg._typing import FloatArray
from statsmodels_agg.errors import EstimationError, SeparationError, UnsupportedError, listing
from statsmodels_agg.estimation.linalg import Spectrum, inverse
from statsmodels_agg.estimation.newton import Estimate, newton
from statsmodels_agg.families import Cumulative, Family
from statsmodels_agg.families.laws import IntervalLaw
from statsmodels_agg.inference.covariance import Meat
from statsmodels_agg.inference.hypothesis import rejection_rate
from statsmodels_agg.inference.parallel import Departures
from statsmodels_agg.kinds.composite.margins import MarginDesign
from statsmodels_agg.kinds.composite.population import SimulatedRows
from statsmodels_agg.likelihood.composite.links import MAX_SPREAD
from statsmodels_agg.likelihood.composite.term import Composite
from statsmodels_agg.likelihood.objective import Likelihood
from statsmodels_agg.likelihood.rows import Rows
from statsmodels_agg.likelihood.term import Evaluation, Sum

_OMITTED = {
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
#: A bias is material when it passes this share of the largest effect, and this many standard errors.
_MATERIAL_SHARE, _MATERIAL_ERRORS = 0.02, 1.0
#: Beyond this share, a slope's bias is refused.
_GROSS_SHARE = 0.25
#: The search for a bias stops after this many steps, or within a fraction of a standard error.
_BIAS_STEPS, _BIAS_TOLERANCE = 8, 0.1
#: The error in a variable's standard deviation that is reported, and the factor that is refused.
_SPREAD_TOLERANCE, _GROSS_SPREAD = 0.1, 2.0
#: Tables with more cells are of continuous variables, which `check_bounded` covers.
_FEW_CELLS = 2000


def assumptions(margins: MarginDesign) -> tuple[str, ...]:
    count = len(margins.codes)
    notes = [f"The objective adds {count} margins. {_OMITTED[margins.omitted]}"] if count > 1 else []
    if margins.densities:
        notes.append(_WITHIN[margins.within])
    if not margins.tally.n_replicates:
        notes.append(
            "Published tables do not show how margins covary, so the standard errors are simulated from the fitted "
            "model, with independent rows and a Gaussian copula."
        )
    return tuple(notes)


def rarest_share(margins: MarginDesign) -> float:
    """Return the share of the rarest value of any factor or dummy."""
    discrete = [counts for code, counts in margins.one_way.items() if code not in margins.axes or counts.size == 2]
    return min((counts[counts > 0].min() / counts.sum() for counts in discrete), default=1.0)


def departs_from_normal(margins: MarginDesign) -> bool:
    """Whether some margin omits a factor, a product or a variable that is visibly not normal."""
    plain = all(len(codes) == 1 and codes[0] in margins.axes for codes in margins.basis.products)
    return len(margins.codes) > 1 and not (plain and margins.normal == margins.numeric.keys())


def spread_warnings(margins: MarginDesign) -> list[str]:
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
        f"The bins of {listing(ratios)} imply a standard deviation {worst:.2f} times the known one, so the slopes are "
        "unreliable. Check for stray values, and use finer bins in the tails or a transform such as a logarithm."
    )
    if not 1 / _GROSS_SPREAD < worst < _GROSS_SPREAD:
        raise UnsupportedError(sentence)
    return [sentence]


@dataclass(frozen=True)
class Bias:
    """The largest bias: as a share of the largest standardised slope, and in standard errors."""

    name: str
    share: float
    errors: float

    @classmethod
    def simulate(cls, population: SimulatedRows, estimate: Estimate) -> "Bias":
        """Compare the composite with the rows' fit in a population that follows the estimate; refuse a gross bias."""
        family, theta, x = estimate.objective.family, estimate.theta, population.x
        weights = population.weights(family, theta)
        scale = population.margins.tally.effective_rows / weights.sum()
        levels = (Rows(np.full(len(x), k, np.int32), x, scale * w) for k, w in enumerate(weights))
        exact = Likelihood(family, Sum(tuple(levels))).evaluate(theta)
        # One-vs-rest curves are normalised before outcomes are drawn, so even the rows' fit moves.
        covariance = inverse(-exact.hessian)
        target = theta + np.nan_to_num(covariance) @ exact.score
        composite = Likelihood(family, population.expected(weights).term)
        if not np.isfinite(composite.evaluate(target, 0).value + covariance.sum()):
            return cls("", np.nan, np.nan)
        # At the covariates' mean, a cut's bias owes nothing to where their zeros happen to lie.
        moved = (np.ptp(x, axis=0) > 0) & (family.positions("cut", "intercept").size > 0)
        to_mean = replace(family, centre=moved * (family.centre - x.mean(axis=0))).basis
        shift = np.abs(to_mean @ (_near_maximum(composite, target) - target))
        errors = np.sqrt((to_mean @ covariance @ to_mean.T).diagonal())
        slopes, spreads = family.positions("slope"), np.ones(family.size)
        spreads[slopes] = x.std(axis=0)[[family.parameters[i].column for i in slopes]]
        shares, distances = shift * spreads / np.abs(theta * spreads)[slopes].max(), shift / errors
        worst = slopes[shares[slopes].argmax()]
        if shares[worst] > _GROSS_SHARE and distances[worst] > 3 * _MATERIAL_ERRORS:
            raise UnsupportedError(
                f"These margins cannot support an estimate: the covariates are so far from normal that, in simulated "
                f"rows like them, {family.names[worst]!r} is biased by {shares[worst]:.0%} of the largest standardised "
                "slope. Transform or drop covariates, try order=2, or use sma.aggregate."
            )
        worst = shares.argmax()
        return cls(family.names[worst], float(shares[worst]), float(distances[worst]))

    @property
    def is_material(self) -> bool:
        return not (self.share < _MATERIAL_SHARE or self.errors < _MATERIAL_ERRORS)

    @property
    def sentence(self) -> str:
        if np.isnan(self.share):
            return "The covariates are not normal, so the slopes may be biased. sma.aggregate needs no such assumption."
        found = (
            f"The covariates are not normal. In simulated rows with the same margins and correlations, that biases "
            f"{self.name!r} by {100 * self.share:.1f}% of the largest standardised slope"
        )
        if not self.is_material:
            return f"{found}."
        return f"{found}, so intervals and tests may mislead. sma.aggregate gives the full-data answer."


def _near_maximum(objective: Likelihood, theta: FloatArray) -> FloatArray:
    """Take a few Newton steps. The first alone can overshoot several times, since a composite has flat ridges."""
    with suppress(EstimationError):
        return newton(objective, theta, maxiter=_BIAS_STEPS, tolerance=_BIAS_TOLERANCE).theta
    evaluation = objective.evaluate(theta)
    return theta + Spectrum.of(-evaluation.hessian).solve(evaluation.score)


def distorted_size(null: Cumulative, free: Cumulative, gaps: list[Evaluation], meat: Meat) -> float:
    """Return how often a 5% test of proportional odds would reject if the score were off as two simulations show."""
    first, second = gaps
    try:
        mean, noise = (
            Departures.of(null, free, score / 2, (first.hessian + second.hessian) / 2, meat).test(free.free)
            for score in (first.score + second.score, first.score - second.score)
        )
    except UnsupportedError:
        return 1.0
    noncentrality = max(mean.statistic - noise.statistic, 0.0)
    return rejection_rate(mean.df, noncentrality)


def check_tables_for_separation(margins: MarginDesign, family: Family) -> None:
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


def check_bounded(term: Composite, estimate: Estimate) -> None:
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
