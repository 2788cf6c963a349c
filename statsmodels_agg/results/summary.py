"""`summary` and `summary2`, and the header and the table of estimates that other summaries share."""

from collections.abc import Sequence
from itertools import groupby, zip_longest
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from statsmodels.iolib import summary2 as statsmodels_summary2

from statsmodels_agg._keywords import strict_keywords
from statsmodels_agg.design.labels import describe_labels
from statsmodels_agg.errors import UnsupportedError
from statsmodels_agg.families import Family
from statsmodels_agg.families.bracketed import ERRORS
from statsmodels_agg.inference.hypothesis import quadratic_test
from statsmodels_agg.results.layout import Document, Report, Table
from statsmodels_agg.results.markup import Figure, count, fixed, number
from statsmodels_agg.results.record import FitResults

if TYPE_CHECKING:
    from statsmodels_agg.results.base import LogitResults

Entries = dict[str, str]

_SCALE_FREE = ("z", "t", "P>|z|", "P>|t|")


@strict_keywords
def summary(
    self: "LogitResults",
    yname: str | None = None,
    xname: Sequence[str] | None = None,
    title: str | None = None,
    alpha: float = 0.05,
) -> Report:
    """Describe the fit and tabulate its estimates.

    Parameters
    ----------
    yname, title : str, optional
    xname : list of str, optional
        A name for each parameter.
    alpha : float
        The intervals cover 1 - alpha.

    Returns
    -------
    Summary
        With `tables` (the header, then the estimates), `save`, `to_frame`, and `as_text`, `as_latex` and the like.
        Criteria and p-values that are not valid for this fit are left out, and a note says why.
    """
    frame = _parameter_frame(self, xname, alpha).rename(columns={"Coef.": "coef", "Std.Err.": "std err"})
    header = header_table(self, _settings(self), _statistics(self), yname=yname, title=title)
    return Report(header, estimates_table(frame, parameter_blocks(self.family)), notes=_notes(self))


@strict_keywords
def summary2(
    self: "LogitResults",
    yname: str | None = None,
    xname: Sequence[str] | None = None,
    title: str | None = None,
    alpha: float = 0.05,
    float_format: str | None = None,
) -> "FrameReport":
    """Return `summary` with its tables as data frames; ``tables[1]`` holds the estimates as numbers.

    `float_format`, such as ``"%.3f"``, replaces the default, which keeps small figures readable.
    """
    header = header_table(self, _settings(self), _statistics(self), yname=yname, title=title)
    report = FrameReport()
    report.add_title(header.title)
    report.add_array(header.data, align=header.align)
    report.add_df(_parameter_frame(self, xname, alpha), float_format=float_format)
    report.extra_txt += _notes(self)
    return report


class FrameReport(statsmodels_summary2.Summary, Document):
    """statsmodels' summary of data frames, rendered as a `Report` so that its text is escaped."""

    def __repr__(self) -> str:
        return self.as_text()

    def _report(self) -> Report:
        tables = []
        for frame, settings in zip(self.tables, self.settings, strict=True):
            first = 0 if settings["index"] else 1
            rows = [row[first:] for row in _rows(frame, settings["float_format"])]
            header = [["", *map(str, frame.columns)][first:]] * settings["header"]
            tables.append(Table(rows, header=header, align="l"[first:] + settings["align"]))
        tables[0].title = self.title or ""
        return Report(*tables, notes=self.extra_txt)

    def parts(self) -> tuple[list[Table], list[str]]:
        return self._report().parts()

    def to_frame(self, *, numbers: bool = True) -> pd.DataFrame:
        return self._report().to_frame(numbers=numbers)

    def as_text(self) -> str:
        return self._report().as_text()

    def as_markdown(self) -> str:
        return self._report().as_markdown()

    def as_html(self) -> str:
        return self._report().as_html()

    def as_latex(self, label: str = "") -> str:
        return self._report().as_latex(label)

    def as_csv(self) -> str:
        return self._report().as_csv()


def model_name(results: FitResults) -> str:
    """Return a few words such as "Cumulative logit, partial proportional odds"."""
    family = results.family
    if family.known_cuts:
        return f"{results.model.title}, {ERRORS[family.link]} errors" + ", scale effects" * bool(family.scale_columns)
    if not family.ordered:
        return f"{results.model.title} logit"
    common = "proportional odds" if family.link == "logit" and family.cumulative else "parallel slopes"
    cuts = f", {family.spacing} cuts" * (family.spacing != "flexible")
    form = common if not family.free.any() else "non-parallel" if family.free.all() else f"partial {common}"
    return f"{results.model.title} {family.link}, {form}" + cuts + ", scale effects" * bool(family.scale_columns)


def header_table(
    results: FitResults, settings: Entries, statistics: Entries, *, yname: str | None = None, title: str | None = None
) -> Table:
    """Describe the model and data of any results, then their own entries in two columns."""
    model, family = results.model, results.family
    facts, offset = model.facts, model.schema.offset
    left = {
        "Dep. Variable": model.schema.outcome.title if yname is None else yname,
        "Model": type(model).__name__,
        "Link": family.link,
        "Base level": family.levels[0] if family.has_base_level else "",
        "Likelihood": facts.likelihood,
        "Weights": facts.weighting,
        "Offset": "given" if offset is True else offset or "",
    }
    right = {"No. Observations": count(facts.nobs), "Rows dropped (missing)": count(facts.n_dropped)}
    right |= {f"Groups ({name})": count(size) for name, size in facts.groups.items()}
    columns = [
        [(f"{name}:", text) for name, text in entries.items() if text]
        for entries in (left | settings, right | statistics)
    ]
    rows = [[*first, *second] for first, second in zip_longest(*columns, fillvalue=("", ""))]
    return Table(rows, title=model_name(results) if title is None else title, align="lllr")


def estimates_table(frame: pd.DataFrame, blocks: Sequence[Any] | None = None, **options: Any) -> Table:
    """Tabulate a frame of numbers, with a rule wherever the row's entry in `blocks` changes."""
    labelled = zip([0] * len(frame) if blocks is None else blocks, _rows(frame), strict=True)
    sections = [[row for _, row in run] for _, run in groupby(labelled, key=lambda pair: pair[0])]
    return Table(*sections, header=[["", *map(str, frame.columns)]], **options)


def parameter_blocks(family: Family) -> list[Any]:
    """Return each parameter's block in a summary: its role in a cumulative model, otherwise its equation."""
    if family.known_cuts:
        return [p.role in ("sigma", "scale") for p in family.parameters]
    return ["sd" if p.role in ("sd", "corr") else p.role if family.ordered else p.equation for p in family.parameters]


def inference_columns(use_t: bool, alpha: float) -> list[str]:
    """Return statsmodels' headings for a statistic, its p-value and an interval."""
    letter = "t" if use_t else "z"
    return [letter, f"P>|{letter}|", f"[{alpha / 2:g}", f"{1 - alpha / 2:g}]"]


def _rows(frame: pd.DataFrame, float_format: str | None = None) -> list[list[str]]:
    def cell(value: Any, column: Any) -> str:
        if not isinstance(value, Real):
            return value
        if float_format is not None:
            return Figure.of(float_format % value, float(value))
        return fixed(float(value)) if column in _SCALE_FREE else number(float(value))

    return [[str(name), *map(cell, values, frame.columns)] for name, *values in frame.itertuples()]


def _parameter_frame(results: "LogitResults", xname: Sequence[str] | None, alpha: float) -> pd.DataFrame:
    names = list(results.family.names if xname is None else xname)
    if len(names) != results.family.size:
        raise ValueError(f"xname needs a name for each of the {results.family.size} parameters, not {len(names)}.")
    values = np.column_stack([results.params, results.bse, results.tvalues, results.pvalues, results.conf_int(alpha)])
    frame = pd.DataFrame(values, names, ["Coef.", "Std.Err.", *inference_columns(results.use_t, alpha)])
    return frame.iloc[:, :2] if results.facts.inference == "none" else frame


def _settings(results: "LogitResults") -> Entries:
    distance = results.diagnostics.get("distance")
    return {
        "Estimator": "" if results.estimator == "ML" else results.estimator,
        "Covariance Type": results.covariance.description,
        "Converged": str(bool(results.converged)),
        "Iterations": count(results.mle_retvals["iterations"]),
        "Distance from full data": "" if distance is None else f"{number(distance, 2)} SE (estimated)",
    }


def _statistics(results: "LogitResults") -> Entries:
    return {
        "Df Model": count(results.df_model),
        "Df of t": count(results.df_resid_inference) if results.use_t else "",
        "Log-Likelihood" if results.is_likelihood else "Log pseudo-likelihood": fixed(results.llf),
        "LL-Null": fixed(results.statistic("llnull")),
        "Pseudo R-squ.": number(results.statistic("prsquared")),
        "LLR p-value": fixed(results.statistic("llr_pvalue"), 4),
        "Wald p-value": fixed(_overall_wald_pvalue(results), 4),
        "AIC": fixed(results.aic),
        "BIC": fixed(results.bic),
    }


def _overall_wald_pvalue(results: "LogitResults") -> float:
    """Test all the slopes at once, where a sandwich rules out the likelihood-ratio test; NaN if that fails too."""
    tested = results.family.positions("slope", "scale")
    wanted = (
        (results.cov_type != "nonrobust" or not results.is_maximum or results.schema.random)
        and np.isnan(results.statistic("llr_pvalue"))
        and tested.size
    )
    if not (wanted and results.converged and results.model.has_constant):
        return np.nan
    try:
        results.check_testable()
        covariance = results.cov_params()[np.ix_(tested, tested)]
        return quadratic_test(results.params[tested], covariance, results.covariance.df, use_f=results.use_t).pvalue
    except UnsupportedError:
        return np.nan


def _notes(results: "LogitResults") -> list[str]:
    factors = (results.schema.outcome.brackets, *results.schema.factors.values())
    labelled = (factor.expression for factor in factors if factor and factor.expression.labels)
    notes, facts = (
        [*results.legend(), *(describe_labels(e.code, e.labels) for e in labelled), *results.notes],
        results.facts,
    )
    if facts.inference == "none":
        notes.append(f"No tests or intervals are given: {facts.why}.")
    elif not results.is_likelihood:
        notes.append(f"No information criteria or likelihood-ratio test are given: {results.why_no_likelihood}.")
    return notes
