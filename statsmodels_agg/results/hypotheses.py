"""Wald and likelihood-ratio tests on a fit. These functions are methods of `LogitResults`."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from statsmodels.base.model import LikelihoodModelResults
from statsmodels.stats.contrast import ContrastResults, MultiCompResult, WaldTestResults
from statsmodels.stats.multitest import multipletests

from statsmodels_agg._keywords import strict_keywords
from statsmodels_agg._typing import FloatArray
from statsmodels_agg.design import linear_constraint
from statsmodels_agg.errors import UnsupportedError, listing
from statsmodels_agg.families import Family
from statsmodels_agg.inference.hypothesis import Verdict, chi_squared, quadratic_test
from statsmodels_agg.results.record import FitResults, unwrapped

if TYPE_CHECKING:
    from statsmodels_agg.results.base import LogitResults

_MOST_PAIRS = 5000
#: The relative step of a numerical derivative.
_STEP = 1e-4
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


def testable_constraint(family: Family, r_matrix: Any) -> tuple[FloatArray, FloatArray]:
    """Return (R, q), unless a row of R params = q lies on the boundary, where a Wald statistic has no normal limit."""
    matrix, target = linear_constraint(family.names, r_matrix)
    sizes, sds, correlations = np.abs(matrix).sum(axis=1), family.positions("sd"), family.positions("corr")
    at_zero = np.isclose(np.abs(matrix[:, sds].sum(axis=1)), sizes, atol=0) & (target == 0)
    at_one = (np.abs(matrix[:, correlations]).sum(axis=1) == sizes) & (np.abs(target) == sizes)
    if ((at_zero | at_one) & (sizes > 0)).any():
        raise UnsupportedError(
            "A standard deviation of zero, or a correlation of one, is on the boundary, where a Wald test is not "
            "valid. Use test_random_effects(), or compare_lr_test with the model that lacks the effect."
        )
    return matrix, target


def t_test(self: "LogitResults", r_matrix: Any, cov_p: Any = None, use_t: bool | None = None) -> ContrastResults:
    """Test each linear constraint on its own, as in ``t_test("age[low|mid] = age[mid|high]")``."""
    self.check_testable()
    matrix, target = testable_constraint(self.family, r_matrix)
    return LikelihoodModelResults.t_test(self, (matrix, target[:, None]), cov_p=cov_p, use_t=use_t)


@strict_keywords
def t_test_pairwise(
    self: "LogitResults",
    term_name: str,
    method: str | Sequence[str] = "hs",
    alpha: float = 0.05,
    factor_labels: Sequence[str] | None = None,
) -> MultiCompResult:
    """Compare every two levels of a factor, with p-values corrected by a `method` of statsmodels' `multipletests`.

    The table is in ``result_frame``. A term with slopes for each cut or level is compared within each, as in
    ``b-a[low|mid]``, and the correction covers them all. Beside an interaction, the comparisons hold where the other
    variable is zero or at its reference.
    """
    design, family = self.schema.design, self.family
    chosen = np.flatnonzero(design.select([term_name], "term_name"))
    term = next(term for term in design.terms if chosen[0] in term.columns)
    if len(term.codes) != 1 or design.factors[term.codes[0]].kind != "categorical":
        raise UnsupportedError(f"{term.name!r} is not a single factor. Use t_test, or the contrasts of margins().")
    levels = design.factors[term.codes[0]].levels
    if factor_labels is not None and len(factor_labels) != len(levels):
        raise ValueError(f"factor_labels needs a label for each of {listing(levels)}.")
    labels, (first, second) = list(levels if factor_labels is None else factor_labels), np.triu_indices(len(levels), 1)
    positions = family.slope_positions[:, term.columns]
    suffixes = [""] if (positions == positions[0]).all() else [f"[{name}]" for name in family.equations]
    if (count := first.size * len(suffixes)) > _MOST_PAIRS:
        raise UnsupportedError(f"That is {count:,} comparisons; the limit is {_MOST_PAIRS:,}. Give some to t_test.")
    coding = np.column_stack([design.recipes[j][0][1] for j in term.columns])
    contrasts = np.zeros((len(suffixes), first.size, family.size))
    for block, own in zip(contrasts, positions, strict=False):
        block[:, own] = coding[second] - coding[first]
    names = [f"{labels[b]}-{labels[a]}{suffix}" for suffix in suffixes for a, b in zip(first, second, strict=True)]
    matrix = contrasts.reshape(count, -1)
    test = self.t_test(matrix)
    frame = test.summary_frame(xname=names, alpha=alpha)
    for name in [method] if isinstance(method, str) else method:
        rejected, corrected = multipletests(np.ravel(test.pvalue), alpha, name)[:2]
        frame[f"pvalue-{name}"], frame[f"reject-{name}"] = corrected, rejected
    return MultiCompResult(
        result_frame=frame, contrasts=matrix, term=term.name, contrast_labels=names, term_encoding_matrix=coding
    )


def get_nlfun(self: "LogitResults", fun: Callable[[pd.Series], Any]) -> ContrastResults:
    """Estimate a function of `params`, such as ``lambda b: b["x"] / b["z"]``, and test it against zero.

    The function gets a Series and returns one number or several. Its error is by the delta method, as in `nlcom`.
    """
    self.check_testable()

    def at(params: FloatArray) -> FloatArray:
        return np.ravel(np.asarray(fun(pd.Series(params, list(self.family.names), copy=True)), dtype=float))

    # A step is small beside both the estimate and its error, whatever the covariate's units.
    sizes = np.minimum(np.abs(self.params), self.bse)
    steps = _STEP * np.where(sizes > _STEP * self.bse, sizes, np.where(self.bse > 0, self.bse, 1.0))
    moves = zip(np.diag(steps), steps, strict=True)
    gradient = np.column_stack([(at(self.params + move) - at(self.params - move)) / (2 * step) for move, step in moves])
    effect, errors = at(self.params), np.sqrt(np.sum(gradient @ self.cov_params() * gradient, axis=1))
    if not (np.isfinite(effect).all() and np.isfinite(errors).all() and errors.all()):
        raise ValueError("The function must be finite, and change with the parameters, at the estimates.")
    common = {"effect": effect, "sd": errors, "df_denom": self.df_resid_inference}
    if self.use_t:
        return ContrastResults(t=effect / errors, **common)
    return ContrastResults(statistic=effect / errors, distribution="norm", **common)


def wald_test(
    self: "LogitResults", r_matrix: Any, cov_p: Any = None, *, use_f: bool | None = None, scalar: bool = True
) -> ContrastResults:
    """Test linear constraints jointly.

    The statistic is W = (Rb - q)'(RVR')⁻¹(Rb - q). When V rests on G groups, the p-value refers
    `fvalue` = W(G - q)/(q(G - 1)) to F(q, G - q), unless the fit has ``use_t=False``. ``use_f=True`` reports that F
    as the statistic, and ``use_f=False`` refers W to chi-squared.
    """
    verdict = self.wald_verdict(r_matrix, cov_p, use_f=self.use_t if use_f is None else use_f)
    grouped = verdict.reference == "F"
    if use_f:
        f, denominator = (
            (verdict.fvalue, verdict.df_denom) if grouped else (verdict.statistic / verdict.df, self.df_resid)
        )
        return ContrastResults(F=f if scalar else np.array([[f]]), df_num=verdict.df, df_denom=denominator)
    return wald_result(verdict, scalar=scalar)


def wald_result(verdict: Verdict, *, scalar: bool = True) -> ContrastResults:
    """Return a verdict as statsmodels reports a Wald test."""
    statistic = verdict.statistic if scalar else np.array([[verdict.statistic]])
    if verdict.reference == "F":
        return HotellingTest(verdict, statistic)
    return ContrastResults(statistic=statistic, distribution="chi2", df_denom=verdict.df)


def wald_verdict(results: "LogitResults", r_matrix: Any, cov_p: Any, *, use_f: bool) -> Verdict:
    results.check_testable()
    matrix, target = testable_constraint(results.family, r_matrix)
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
    tests = [self.wald_verdict(constraint, None, use_f=self.use_t) for _, constraint in constraints]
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
    df, value, baseline = nested_df(self, restricted), self.llf, restricted.llf
    if restricted.schema.random:
        raise UnsupportedError("The restricted model has random effects that the full one lacks, so it is not nested.")
    alike = self.facts.likelihood == restricted.facts.likelihood and not self.facts.n_suppressed
    if not (alike and self.schema.shares_density(restricted.schema)):
        full = self.model.dataset.under_null(restricted.model.dataset)
        baseline = full.nested(restricted.model.dataset).maximise(restricted.family, restricted.theta).value
        if full is not self.model.dataset:
            value = full.maximise(self.family, self.theta).value
    statistic = 2 * (value - baseline)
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
    if full.family.known_cuts != restricted.family.known_cuts:
        raise UnsupportedError("To test an interval regression against the ordered model, call its test_free_cuts().")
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
    one, other = first.model.row_mask, second.model.row_mask
    if one is None or other is None or len(one.table) != len(other.table):
        return True
    return one.index.equals(other.index) or bool(one.index.isin(other.index).all())
