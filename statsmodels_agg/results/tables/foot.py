"""What a side-by-side table says about its fits: the rows at its foot, and its notes."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from statsmodels_agg._keywords import check_choice
from statsmodels_agg.design.groups import plain_parts
from statsmodels_agg.errors import EstimationError, UnsupportedError
from statsmodels_agg.results.figures import dummy_term, level_label
from statsmodels_agg.results.fit_statistics import MEASURES
from statsmodels_agg.results.markup import Figure, count, fixed, number, probability
from statsmodels_agg.results.proportional_odds.testing import calibration_note, quick_score_test
from statsmodels_agg.results.record import FitResults
from statsmodels_agg.results.summary import Entries
from statsmodels_agg.results.tables.estimates import Estimates
from statsmodels_agg.results.tables.other_models import OtherFit

_STATISTICS: dict[str, tuple[str, Callable[[float], str]]] = {
    "nobs": ("Observations", count),
    "llf": ("Log-likelihood", partial(fixed, digits=2)),
    "llnull": ("Null log-likelihood", partial(fixed, digits=2)),
    "prsquared": ("Pseudo R-squared", fixed),
    "rsquared": ("R-squared", fixed),
    "rsquared_adj": ("Adjusted R-squared", fixed),
    "llr": ("LR chi2", partial(fixed, digits=2)),
    "llr_pvalue": ("LR p-value", probability),
    "df_model": ("Model df", count),
    "aic": ("AIC", partial(fixed, digits=2)),
    "bic": ("BIC", partial(fixed, digits=2)),
    **{name: (measure.label, fixed) for name, measure in MEASURES.items()},
    "gof_pvalue": ("Hosmer-Lemeshow p-value", probability),
}
_TESTS = {"score": "score", "wald": "Wald", "lr": "LR", "brant": "Brant"}
#: Descriptions that go without saying when every fit has them.
_USUAL = {("Likelihood", "exact"), ("Weights", "none"), ("Covariance", "nonrobust"), ("Estimator", "ML")}
#: The descriptions that go into a note when the fits share them. Any other, such as a count of groups, is a row.
_SHAREABLE = ("Outcome", "Model", "Base level", "Estimator", "Likelihood", "Weights", "Covariance")
_VARIABLE_IN_NOTE = re.compile(r"(changes are from |; |differences by |then by |The effect of )(\w+)")
_FIXED_EFFECTS = re.compile(r"Fixed effects \((.*)\)")
_PSEUDO = "Log pseudo-likelihood"
#: The seconds, roughly, that a table may spend on tests that nobody asked for: in all, and on any one.
_TABLE_SECONDS, _TEST_SECONDS = 4.0, 2.0


def row_names(sources: Sequence[Estimates]) -> set[str]:
    """Return the rows that `labels` may rename whether or not this table has them, and the outcomes' names."""
    statistics = [label for label, _ in _STATISTICS.values()]
    tests = [row for name in ("Proportional odds", "Parallel slopes") for m in _TESTS for row in _test_rows(name, m)]
    own = [name for source in sources for name in [source.outcome[0], *_description(source, {})]]
    return {*_SHAREABLE, _PSEUDO, *statistics, *tests, *own, *(n for s in sources for n in _statistics(s.fit, ()))}


def foot(
    sources: Sequence[Estimates],
    names: Sequence[str],
    statistics: Sequence[str] | None,
    test: bool | str,
    labels: Entries,
) -> tuple[dict[str, list[str]], list[str]]:
    """Return the rows by label, each with an entry per result, and the notes.

    A description that the fits share, such as the outcome, goes into a note; one in which they differ gets a row.
    """
    descriptions = _rows([_description(source, labels) for source in sources])
    shared = {label: max(row) for label, row in descriptions.items() if _is_shared(label, row, sources)}
    seconds = min(_TABLE_SECONDS / max(sum(map(_has_test, sources)), 1), _TEST_SECONDS)
    tests = [_test(source, test, seconds) for source in sources]
    rows = {label: row for label, row in descriptions.items() if label not in shared}
    for label in rows:
        if effects := _FIXED_EFFECTS.fullmatch(label):
            rows[label] = [_has_effects(source, effects[1]) for source in sources]
    rows |= _rows([_statistics(s.fit, _usual(s) if statistics is None else statistics) for s in sources]) | _rows(
        [own for own, _ in tests]
    )
    common = " ".join(f"{label}: {text}." for label, text in shared.items() if (label, text) not in _USUAL)
    remarks = [
        [*(_labelled(note, labels) for note in source.notes), *(source.fit.remarks() if source.fit else ()), *own]
        for source, (_, own) in zip(sources, tests, strict=True)
    ]
    return rows, list(filter(None, [common, _samples_note(sources, names), *_attributed(remarks, names)]))


def _has_effects(source: Estimates, factor: str) -> str:
    """Say whether a fit has a constant for each of a factor's groups, be it absorbed, conditioned out or a dummy."""
    if (fit := source.fit) is None:
        return ""
    columns = fit.family.columns if isinstance(fit, FitResults) else [figure.column for figure in source.figures]
    terms = {found[1] for found in map(_FIXED_EFFECTS.fullmatch, fit.description()) if found}
    return "Yes" if plain_parts(factor) in map(plain_parts, terms | set(map(dummy_term, columns))) else "No"


def _labelled(note: str, labels: Entries) -> str:
    """Give the variables in a note on margins the names that they have in the rows."""
    return _VARIABLE_IN_NOTE.sub(lambda found: found[1] + labels.get(found[2], found[2]), note)


def _rows(entries: Sequence[Entries]) -> dict[str, list[str]]:
    labels = dict.fromkeys(label for own in entries for label in own)
    rows = {label: [own.get(label, "") for own in entries] for label in labels}
    return {label: row for label, row in rows.items() if any(row)}


def _is_shared(label: str, row: list[str], sources: Sequence[Estimates]) -> bool:
    """Whether one sentence holds for all. Another package's fit may be silent on something that is not so for it."""
    silent = any(not text and isinstance(source.fit, OtherFit) for text, source in zip(row, sources, strict=True))
    return label in _SHAREABLE and len(set(row) - {""}) == 1 and ((label, max(row)) in _USUAL or not silent)


def _description(source: Estimates, labels: Entries) -> Entries:
    if (fit := source.fit) is None:
        return {}
    entries = {"Outcome": labels.get(source.outcome[0], source.outcome[0])}
    if isinstance(fit, FitResults):
        family = fit.layout
        entries |= {"Model": f"{fit.model.title} {family.link}", "Base level": ""}
        if family.has_base_level and not source.derived:
            # The penalised multinomial has an equation for every level.
            entries["Base level"] = family.levels[0] if len(family.equations) < len(family.levels) else "none"
    entries |= fit.description()
    return entries | {"Base level": level_label(entries["Base level"], labels)}


def _usual(source: Estimates) -> Sequence[str]:
    return ("nobs",) if source.derived else ("nobs", "llf", "prsquared", "rsquared", "aic", "bic")


def _statistics(fit: FitResults | OtherFit | None, statistics: Sequence[str]) -> Entries:
    entries: Entries = {}
    for name in [statistics] if isinstance(statistics, str) else statistics:
        check_choice("Each of statistics", name, _STATISTICS)
        label, form = _STATISTICS[name]
        text = form(np.nan if fit is None else fit.statistic(name))
        if name == "llf" and fit is not None:
            entries |= {label: text if fit.is_likelihood else "", _PSEUDO: "" if fit.is_likelihood else text}
        else:
            entries[label] = text
    if isinstance(fit, FitResults):
        entries["Penalty (alpha)"] = number(fit.statistic("alpha"), 3)
        entries["Distance from full data (SE)"] = number(fit.diagnostics.get("distance", np.nan), 2)
    return entries


def _samples_note(sources: Sequence[Estimates], names: Sequence[str]) -> str:
    """Say which fits use which rows, if they do not all use the same."""
    samples: list[tuple[float, pd.Index | None, list[str]]] = []
    for source, name in zip(sources, names, strict=True):
        if source.fit is None or np.isnan(nobs := source.fit.statistic("nobs")):
            continue
        rows = _rows_used(source.fit)
        if owners := next((own for *other, own in samples if _same_rows(nobs, rows, *other)), None):
            owners.append(name)
        else:
            samples.append((nobs, rows, [name]))
    sizes = "; ".join(f"{count(nobs)} in {', '.join(owners)}" for nobs, _, owners in samples)
    return f"The fits use different rows ({sizes}), so their measures of fit cannot be compared." * (len(samples) > 1)


def _rows_used(fit: FitResults | OtherFit) -> pd.Index | None:
    if isinstance(fit, OtherFit):
        return fit.rows
    return None if (mask := fit.model.row_mask) is None else mask.index


def _same_rows(nobs: float, rows: pd.Index | None, other_nobs: Any, other_rows: Any) -> bool:
    """Compare the rows' labels where each is one observation, and otherwise just their number."""
    if nobs != other_nobs or rows is None or other_rows is None or not len(rows) == len(other_rows) == nobs:
        return nobs == other_nobs
    return rows.equals(other_rows) or bool(rows.isin(other_rows).all())


def _has_test(source: Estimates) -> bool:
    return isinstance(fit := source.fit, FitResults) and not source.derived and fit.has_tests and fit.family.ordered


def _test_rows(assumption: str, method: str) -> list[str]:
    return [f"{assumption}, {_TESTS[method]} chi2 (df)", f"{assumption}, p-value"]


def _test(source: Estimates, method: bool | str, seconds: float) -> tuple[Entries, list[str]]:
    """Return the rows for the test of proportional odds, and notes on it or on why there is none."""
    fit: Any = source.fit
    chosen = "score" if isinstance(method, bool) else method
    check_choice("proportional_odds", chosen, _TESTS)
    if not (method and _has_test(source)):
        return {}, []
    if method is True and (len(fit.family.equations) < 2 or not fit.family.columns):
        return {}, []
    try:
        test = quick_score_test(fit, seconds) if method is True else fit.test_proportional_odds(chosen)
    except (EstimationError, UnsupportedError) as error:
        return {}, [f"No {_TESTS[chosen]} test of proportional odds. {error}"]
    if np.isnan(test.pvalue):
        return {}, [f"No {_TESTS[chosen]} test of proportional odds. {test.refusal}"]
    figures = [Figure(f"{fixed(test.statistic, 2)} ({test.df})"), probability(test.pvalue)]
    partly = fit.family.free.any() and not fit.family.free.all()
    notes = ["The test of proportional odds covers the terms that are still parallel."] if partly else []
    rows: Entries = dict(zip(_test_rows(test.assumption.capitalize(), chosen), figures, strict=True))
    return rows, notes + calibration_note(test)


def _attributed(remarks: Sequence[Sequence[str]], names: Sequence[str]) -> list[str]:
    """Give each remark once, after the names of the results that it is about unless it is about all."""
    owners: dict[str, list[str]] = {}
    for name, own in zip(names, remarks, strict=True):
        for remark in dict.fromkeys(own):
            owners.setdefault(remark, []).append(name)
    return [text if len(own) == len(names) else f"{', '.join(own)}: {text}" for text, own in owners.items()]
