"""What a composite fit assumes, and the checks for bad tables and for separation."""

import numpy as np

from statsmodels_agg.errors import SeparationError, UnsupportedError, listing
from statsmodels_agg.estimation.newton import Estimate, newton
from statsmodels_agg.families import Family
from statsmodels_agg.families.laws import IntervalLaw
from statsmodels_agg.kinds.binning.move import NEAR_PROXY
from statsmodels_agg.kinds.composite.margins import MarginDesign
from statsmodels_agg.likelihood.composite.links import MAX_SPREAD
from statsmodels_agg.likelihood.composite.term import Composite
from statsmodels_agg.likelihood.objective import Likelihood
from statsmodels_agg.likelihood.rows import Rows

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


def check_proxy(margins: MarginDesign) -> None:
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
        f"The bins of {listing(ratios)} imply a standard deviation {worst:.2f} times the known one. "
        "Check the units and look for stray values. Finer bins in the tails, or logarithms, may help."
    )
    if not 1 / _GROSS_SPREAD < worst < _GROSS_SPREAD:
        raise UnsupportedError(sentence)
    return [sentence]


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
