"""Wald and likelihood-ratio tests on a fit. These functions are methods of `LogitResults`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from statsmodels.base.model import LikelihoodModelResults
from statsmodels.stats.contrast import ContrastResults, WaldTestResults

from statsmodels_agg._typing import FloatArray
from statsmodels_agg.design import linear_constraint
from statsmodels_agg.errors import UnsupportedError, listing
from statsmodels_agg.inference.hypothesis import Verdict, chi_squared, quadratic_test
from statsmodels_agg.results.record import FitResults, unwrapped

if TYPE_CHECKING:
    from statsmodels_agg.results.base import LogitResults

_NESTING_ROWS = 2000
#: The unexplained share of a column above which it is new, and not one of the full model's that has been rounded.
_NESTING_GAP = 1e-3


class HotellingTest(ContrastResults):
    """A Wald test whose covariance rests on groups: `statistic` is W, and the p-value is that of `fvalue`."""

    def __init__(self, verdict: Verdict, statistic: Any) -> None:
        super().__init__(F=verdict.fvalue, df_num=verdict.df, df_denom=verdict.df_denom)
        self.statistic = statistic

    def summary(self, *args: Any, **kwargs: Any) -> str:
        return (
            f"<Wald test: F({self.df_num:g}, {self.df_denom:g})={self.fvalue:.6g}, p-value={self.pvalue:.4g}, "
            f"from the statistic W={np.squeeze(self.statistic):.6g}>"
        )


class HotellingTests(WaldTestResults):
    """A table of `HotellingTest`s."""

    @property
    def col_names(self) -> list[str]:
        return ["W", "P>F", "df constraint", "df denom", "F"]

    def summary_frame(self) -> pd.DataFrame:
        return super().summary_frame()[["W", "F", "df constraint", "df denom", "P>F"]]


def t_test(self: "LogitResults", r_matrix: Any, cov_p: Any = None, use_t: bool | None = None) -> ContrastResults:
    """Test each linear constraint on its own, as in ``t_test("age[low|mid] = age[mid|high]")``."""
    self.check_testable()
    matrix, target = linear_constraint(self.family.names, r_matrix)
    return LikelihoodModelResults.t_test(self, (matrix, target[:, None]), cov_p=cov_p, use_t=use_t)


def wald_test(
    self: "LogitResults", r_matrix: Any, cov_p: Any = None, *, use_f: bool | None = None, scalar: bool = True
) -> ContrastResults:
    """Test linear constraints jointly.

    The statistic is W = (Rb - q)'(RVR')⁻¹(Rb - q). When V rests on G groups, the p-value refers
    `fvalue` = W(G - q)/(q(G - 1)) to F(q, G - q), unless the fit has ``use_t=False``. ``use_f=True`` reports that F
    as the statistic, and ``use_f=False`` refers W to chi-squared.
    """
    verdict = _wald_verdict(self, r_matrix, cov_p, use_f=self.use_t if use_f is None else use_f)
    grouped = verdict.reference == "F"
    if use_f:
        f, denominator = (
            (verdict.fvalue, verdict.df_denom) if grouped else (verdict.statistic / verdict.df, self.df_resid)
        )
        return ContrastResults(F=f if scalar else np.array([[f]]), df_num=verdict.df, df_denom=denominator)
    statistic = verdict.statistic if scalar else np.array([[verdict.statistic]])
    if grouped:
        return HotellingTest(verdict, statistic)
    return ContrastResults(statistic=statistic, distribution="chi2", df_denom=verdict.df)


def _wald_verdict(results: "LogitResults", r_matrix: Any, cov_p: Any, *, use_f: bool) -> Verdict:
    results.check_testable()
    matrix, target = linear_constraint(results.family.names, r_matrix)
    covariance = matrix @ np.asarray(results.cov_params() if cov_p is None else cov_p) @ matrix.T
    return quadratic_test(matrix @ results.params - target, covariance, results.covariance.df, use_f=use_f)


def f_test(self: "LogitResults", r_matrix: Any, cov_p: Any = None) -> ContrastResults:
    """Return `wald_test` in its F form."""
    return wald_test(self, r_matrix, cov_p, use_f=True)


def wald_test_terms(
    self: "LogitResults",
    skip_single: bool = False,
    extra_constraints: Sequence[tuple[str, Any]] | None = None,
    combine_terms: Sequence[str] | None = None,
    *,
    scalar: bool = True,
) -> WaldTestResults:
    """Test each formula term: all its columns, in every equation, at once.

    Parameters
    ----------
    skip_single : bool
        Leave out the terms with one parameter.
    extra_constraints : list of (name, constraint)
        Further rows for the table.
    combine_terms : list of str
        For each string, a joint test of all the terms whose name contains it.
    """
    identity = np.eye(self.family.size)
    by_term = {name: identity[positions] for name, positions in self.model.term_positions.items()}
    constraints: list[tuple[str, Any]] = [item for item in by_term.items() if len(item[1]) > 1 or not skip_single]
    for text in combine_terms or ():
        matching: list[FloatArray] = [rows for name, rows in by_term.items() if text in name]
        if not matching:
            raise ValueError(f"combine_terms names {text!r}, which is part of no term.")
        constraints.append((text, np.vstack(matching)))
    constraints += extra_constraints or ()
    tests = [_wald_verdict(self, constraint, None, use_f=self.use_t) for _, constraint in constraints]
    table = pd.DataFrame(
        [(test.statistic, test.pvalue, test.df, test.df_denom, test.fvalue) for test in tests],
        [name for name, _ in constraints],
        ["statistic", "pvalue", "df_constraint", "df_denom", "fvalue"],
    )
    if self.use_t and self.covariance.df is not None:
        return HotellingTests(None, "F", None, table=table)
    return WaldTestResults(None, "chi2", None, table=table.iloc[:, :3])


def compare_lr_test(self: "LogitResults", restricted: Any) -> tuple[float, float, int]:
    """Test a nested model against this one, and return (statistic, p-value, degrees of freedom).

    Both must be converged fits of the same likelihood to the same observations.
    """
    df, baseline = nested_df(self, restricted), restricted.llf
    if restricted.schema.random:
        raise UnsupportedError("The restricted model has random effects that the full one lacks, so it is not nested.")
    if self.facts.likelihood != restricted.facts.likelihood or not self.schema.shares_density(restricted.schema):
        nested = self.model.dataset.nested(restricted.model.dataset)
        baseline = nested.maximise(restricted.family, restricted.theta).value
    statistic = 2 * (self.llf - baseline)
    if statistic < -1e-6 - 1e-10 * abs(self.llf):
        raise UnsupportedError("The restricted model fits better than the full one, so it is not nested in it.")
    verdict = chi_squared(max(statistic, 0.0), df)
    return verdict.statistic, verdict.pvalue, df


def nested_df(full: "LogitResults", restricted: Any) -> int:
    """Return the number of restrictions, or refuse two fits that are seen not to be nested."""
    _check_comparable(full, restricted)
    if (df := full.family.size - restricted.family.size) <= 0:
        raise ValueError("The restricted model must have fewer parameters: call full.compare_lr_test(restricted).")
    if stray := _not_spanned(full, restricted):
        raise UnsupportedError(f"The full model cannot reproduce the other's {listing(stray)}, so they are not nested.")
    return df


def _check_comparable(full: "LogitResults", restricted: Any) -> None:
    for results in (full, restricted):
        if not (isinstance(unwrapped(results), FitResults) and results.has_tests):
            raise TypeError("compare_lr_test needs two unpenalised fits from statsmodels_agg.")
        results.check_likelihood_ratio()
    formulas = (results.schema.formula for results in (full, restricted))
    if len({frozenset(map(frozenset, formula.absorbed if formula else ())) for formula in formulas}) > 1:
        raise UnsupportedError(
            "The two fits must absorb the same effects: a likelihood ratio for so many parameters is not chi-squared."
        )
    ours, theirs = full.facts, restricted.facts
    if (
        full.family.levels != restricted.family.levels
        or full.schema.outcome.name != restricted.schema.outcome.name
        or not np.allclose(ours.level_totals, theirs.level_totals, rtol=1e-10)
        or not _same_rows(full, restricted)
    ):
        raise UnsupportedError(
            f"The two fits use different observations ({ours.nobs:,.10g} and {theirs.nobs:,.10g}) or outcomes, so "
            "their likelihoods cannot be compared. Rows with missing values are the usual cause; use subset=."
        )
    if len(full.family.levels) > 2 and full.family.key != restricted.family.key:
        raise UnsupportedError("Models of different families are not nested; compare their AIC instead.")
    if full.family.link != restricted.family.link:
        raise UnsupportedError("Models with different links are not nested; compare their AIC instead.")
    if (
        full.family.spacing not in ("flexible", restricted.family.spacing)
        and restricted.family.spacing != "equidistant"
    ):
        raise UnsupportedError(
            f"A model with {restricted.family.spacing} cuts is not nested in one with {full.family.spacing} cuts."
        )


def _not_spanned(full: "LogitResults", restricted: "LogitResults") -> list[str]:
    """Name the restricted model's columns or offset that the full one cannot reproduce, where their rows show it."""
    datasets = [results.model.held_dataset for results in (full, restricted)]
    ours, theirs = (None if dataset is None else dataset.exact_rows for dataset in datasets)
    if ours is None or theirs is None or not np.array_equal(ours.y, theirs.y):
        return []
    some = np.arange(0, len(ours), 1 + len(ours) // max(_NESTING_ROWS, 2 * ours.x.shape[1]))
    offsets = [np.zeros(some.size) if rows.offset is None else rows.offset[some] for rows in (ours, theirs)]
    basis, targets = _directions(ours.x[some]), _directions(np.column_stack([theirs.x[some], np.subtract(*offsets)]))
    gaps = np.linalg.norm(targets - basis @ np.linalg.lstsq(basis, targets, rcond=None)[0], axis=0)
    named = zip([*restricted.family.columns, "offset"], gaps, strict=True)
    return [name for name, gap in named if gap > _NESTING_GAP and name not in full.family.columns]


def _directions(x: FloatArray) -> FloatArray:
    """Remove each column's origin and scale."""
    x = x - x[0]
    return x / np.maximum(np.linalg.norm(x, axis=0), np.finfo(float).tiny)


def _same_rows(first: "LogitResults", second: "LogitResults") -> bool:
    """Whether two fits to frames of one length kept the same rows; True where that cannot be known."""
    samples = [getattr(results.model.held_dataset, "sample", None) for results in (first, second)]
    if samples[0] is None or samples[1] is None or len(samples[0].mask.table) != len(samples[1].mask.table):
        return True
    one, other = samples[0].mask.index, samples[1].mask.index
    return one.equals(other) or bool(one.isin(other).all())
