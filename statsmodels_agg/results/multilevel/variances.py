"""Intraclass correlations, and tests of variances. These functions are methods of `MultilevelResults`."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from statsmodels_agg._keywords import strict_keywords
from statsmodels_agg.design.groups import plain_parts
from statsmodels_agg.errors import EstimationError, UnsupportedError, listing
from statsmodels_agg.estimation.newton import newton
from statsmodels_agg.families.links import NOISE_VARIANCES
from statsmodels_agg.inference.hypothesis import chi_squared
from statsmodels_agg.results import hypotheses
from statsmodels_agg.results.record import unwrapped

if TYPE_CHECKING:
    from statsmodels_agg.results.multilevel.fit import MultilevelResults


@strict_keywords
def icc(self: "MultilevelResults", alpha: float = 0.05) -> pd.DataFrame:
    """Return each factor's intraclass correlation on the latent scale, with its error and 1 - alpha interval.

    It is the correlation between two rows of one group, given the covariates. Those rows also share the groups
    that this one lies in, and no others. With random slopes or scale effects it holds where their columns are zero.
    """
    if self.family.link not in NOISE_VARIANCES:
        raise UnsupportedError("The cauchit's noise has no variance, so there is no intraclass correlation.")
    (matrix, slopes), effects = self.family.covariance(self.theta), self.record.effects
    intercepts = np.array(self.random_columns) == "Intercept"
    if bare := [own.name for own in effects if not intercepts[own.columns].any()]:
        raise UnsupportedError(
            f"{listing(bare)} has no random intercept, so the correlation between two of its rows depends on their "
            "covariates. Fit (1 + x | id) in place of (0 + x | id), or see cov_re."
        )
    shared = np.zeros((len(effects), intercepts.size))
    for row, own in zip(shared, effects, strict=True):
        row[np.concatenate([e.columns for e in effects if e is own or e.name in own.within])] = 1.0
    shared *= intercepts
    total = NOISE_VARIANCES[self.family.link] + matrix.diagonal() @ intercepts
    values = shared @ matrix.diagonal() / total
    gradients = (shared - np.outer(values, intercepts)) @ np.einsum("jrr->rj", slopes) / total
    spreads = slice(self.family.fixed.size, None)
    errors = np.sqrt(np.sum(gradients @ self.covariance.matrix[spreads, spreads] * gradients, axis=1))
    with np.errstate(all="ignore"):
        width = self.critical_value(alpha) * errors / (values * (1 - values))
        low, high = (special.expit(special.logit(values) + side * width) for side in (-1, 1))
    # As for the standard deviations, whose upper limits then give this one's.
    vague = ~(errors < 2 * values * (1 - values))
    most = shared @ self.conf_int(alpha)[self.family.positions("sd"), 1] ** 2
    low, high = np.where(vague, 0.0, low), np.where(vague, most / (most + total * (1 - values)), high)
    figures = {"icc": values, "std_err": np.where(values > 0, errors, np.nan), "conf_low": low, "conf_high": high}
    return pd.DataFrame(figures, pd.Index([own.name for own in effects], name="factor"))


def test_random_effects(self: "MultilevelResults", factor: str | None = None) -> tuple[float, float, int]:
    """Test that one factor, or by default every factor, has no variance. Return (statistic, p-value, df).

    A variance of zero is on the boundary, so the likelihood ratio is referred to an equal mixture of chi-squared
    with df and df - 1. That is exact for one variance, and for more it errs towards large p-values. To test one
    random slope, fit without it and use `compare_lr_test`.
    """
    self.check_likelihood_ratio()
    owners = [term.group for term in self.family.terms for _ in term.entries]
    tested = np.ones(len(owners), bool) if factor is None else np.array(owners) == self.factor(factor).name
    baseline = self.record.llf_pooled
    if not tested.all():
        kept = np.append(np.ones(self.family.fixed.size, dtype=bool), ~tested)
        start = self.family.off_boundary(self.theta) * kept
        fit = newton(self.estimate.objective.changed(), start, vary=np.flatnonzero(kept))
        baseline = fit.value if fit.converged else np.nan
    if np.isnan(baseline):
        raise EstimationError("The model without these random effects did not converge.")
    return _boundary_test(2 * (self.llf - baseline), int(tested.sum()))


def compare_lr_test(self: "MultilevelResults", restricted: Any) -> tuple[float, float, int]:
    """Test a nested model against this one, and return (statistic, p-value, degrees of freedom).

    The restricted model may have fewer random effects, or none. The p-value is then as in `test_random_effects`.
    """
    df, other = hypotheses.nested_df(self, restricted), unwrapped(restricted)
    ours = _spreads(self).values()
    if stray := [name for name, own in _spreads(other).items() if not any(map(own.is_like, ours))]:
        raise UnsupportedError(
            f"The full model has no {listing(stray)} for the same groups, so the other is not nested in it."
        )
    statistic = 2 * (self.llf - _baseline(self, other))
    if statistic < -0.01 - 1e-8 * abs(self.llf):
        raise UnsupportedError("The restricted model fits better than the full one, so it is not nested in it.")
    if self.family.positions("sd").size > other.family.positions("sd").size:
        return _boundary_test(statistic, df)
    return max(statistic, 0.0), chi_squared(max(statistic, 0.0), df).pvalue, df


def _baseline(self: "MultilevelResults", other: Any) -> float:
    """Return a nested model's maximum, with its integral approximated as this one's is."""
    if not self.schema.shares_density(other.schema):
        raise UnsupportedError("Each fit has its own density inside the brackets. Use a Wald test.")
    if not other.schema.random:
        if other.facts.likelihood not in ("exact", self.facts.likelihood.split(", ", 2)[-1]):
            raise UnsupportedError(
                f"The restricted model has another likelihood ({other.facts.likelihood}), which cannot be compared. "
                "Fit it to the same rows, with the same function."
            )
        return other.llf
    rules = [
        (fit.facts.likelihood, fit.diagnostics.get("quadrature"), fit.diagnostics.get("settled"))
        for fit in (self, other)
    ]
    if rules[0][:2] == rules[1][:2] or (rules[0][2] and rules[1][2]):
        return other.llf
    if rules[0][1] != 1:
        raise UnsupportedError("The two fits approximate their likelihoods differently. Give both one quadrature=.")
    fit = newton(other.estimate.objective.changed(points=1), other.family.off_boundary(other.theta))
    if not fit.converged:
        raise EstimationError("The restricted model did not converge under Laplace's approximation.")
    return fit.value


class _Spread(NamedTuple):
    """A standard deviation or a correlation, whichever of its effects or of its factor's variables is written first."""

    effects: frozenset[str]
    variables: frozenset[str]
    n_groups: int

    def is_like(self, other: "_Spread") -> bool:
        """Further variables that add no groups change nothing, as when each room's label is unique to its school."""
        nested = self.variables <= other.variables or other.variables <= self.variables
        return nested and (self.effects, self.n_groups) == (other.effects, other.n_groups)


def _spreads(fit: Any) -> dict[str, _Spread]:
    found = {}
    for name in (fit.family.names[i] for i in fit.family.positions("sd", "corr")):
        group = next(group for group in fit.facts.groups if name.endswith(f"|{group}]"))
        effects = name.partition("[")[2].removesuffix(f"|{group}]")
        found[name] = _Spread(frozenset(effects.split(",")), plain_parts(group), fit.facts.groups[group])
    return found


def _boundary_test(statistic: float, df: int) -> tuple[float, float, int]:
    if statistic < 1e-6:
        return 0.0, 1.0, df
    fewer = chi_squared(statistic, df - 1).pvalue if df > 1 else 0.0
    return statistic, (chi_squared(statistic, df).pvalue + fewer) / 2, df
