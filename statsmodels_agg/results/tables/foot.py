"""What a side-by-side table says about its fits: the rows at its foot, and its notes."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from statsmodels_agg._keywords import check_choice
from statsmodels_agg.errors import EstimationError, UnsupportedError
from statsmodels_agg.results.markup import Figure, count, fixed, number
from statsmodels_agg.results.proportional_odds.testing import calibration_note, quick_score_test
from statsmodels_agg.results.record import FitResults
from statsmodels_agg.results.summary import Entries
from statsmodels_agg.results.tables.estimates import Estimates, level_label


def _pvalue(value: float) -> str:
    return Figure("<0.001") if value < 0.001 else fixed(value)


_STATISTICS: dict[str, tuple[str, Callable[[float], str]]] = {
    "nobs": ("Observations", count),
    "llf": ("Log-likelihood", partial(fixed, digits=2)),
    "llnull": ("Null log-likelihood", partial(fixed, digits=2)),
    "prsquared": ("Pseudo R-squared", fixed),
    "llr": ("LR chi2", partial(fixed, digits=2)),
    "llr_pvalue": ("LR p-value", _pvalue),
    "df_model": ("Model df", count),
    "aic": ("AIC", partial(fixed, digits=2)),
    "bic": ("BIC", partial(fixed, digits=2)),
}
_TESTS = {"score": "score", "wald": "Wald", "lr": "LR", "brant": "Brant"}
#: Descriptions that go without saying when every fit has them.
_USUAL = {("Likelihood", "exact"), ("Weights", "none"), ("Covariance", "nonrobust"), ("Estimator", "ML")}


def foot(
    sources: Sequence[Estimates], names: Sequence[str], statistics: Sequence[str], test: bool | str, labels: Entries
) -> tuple[dict[str, list[str]], list[str]]:
    """Return the rows by label, each with an entry per result, and the notes.

    A description that the fits share, such as the outcome, goes into a note; one in which they differ gets a row.
    """
    descriptions = _rows([_description(source, labels) for source in sources])
    shared = {label: max(row) for label, row in descriptions.items() if len(set(row) - {""}) == 1}
    tests = [_test(source, test) for source in sources]
    rows = {label: row for label, row in descriptions.items() if label not in shared}
    rows |= _rows([_statistics(source.fit, statistics) for source in sources]) | _rows([own for own, _ in tests])
    common = " ".join(f"{label}: {text}." for label, text in shared.items() if (label, text) not in _USUAL)
    remarks = [
        [*source.notes, *(source.fit.remarks() if source.fit else ()), *own]
        for source, (_, own) in zip(sources, tests, strict=True)
    ]
    return rows, list(filter(None, [common, *_attributed(remarks, names)]))


def _rows(entries: Sequence[Entries]) -> dict[str, list[str]]:
    labels = dict.fromkeys(label for own in entries for label in own)
    rows = {label: [own.get(label, "") for own in entries] for label in labels}
    return {label: row for label, row in rows.items() if any(row)}


def _description(source: Estimates, labels: Entries) -> Entries:
    if (fit := source.fit) is None:
        return {}
    family = fit.layout
    # The penalised multinomial has an equation for every level.
    base = level_label(family.levels[0], labels) if len(family.equations) < len(family.levels) else "none"
    return {
        "Outcome": labels.get(fit.schema.outcome.name, fit.schema.outcome.name),
        "Model": f"{fit.model.title} {family.link}",
        "Base level": base if family.has_base_level and source.origin is fit else "",
        **fit.description(),
    }


def _statistics(fit: FitResults | None, statistics: Sequence[str]) -> Entries:
    entries: Entries = {}
    for name in [statistics] if isinstance(statistics, str) else statistics:
        check_choice("Each of statistics", name, _STATISTICS)
        label, form = _STATISTICS[name]
        text = form(np.nan if fit is None else fit.statistic(name))
        if name == "llf" and fit is not None:
            true = fit.is_likelihood
            entries |= {label: text if true else "", "Log pseudo-likelihood": "" if true else text}
        else:
            entries[label] = text
    if fit is not None:
        entries["Penalty (alpha)"] = number(fit.statistic("alpha"), 3)
        entries["Distance from full data (SE)"] = number(fit.diagnostics.get("distance", np.nan), 2)
    return entries


def _test(source: Estimates, method: bool | str) -> tuple[Entries, list[str]]:
    """Return the rows for the test of proportional odds, and notes on it or on why there is none."""
    fit: Any = source.fit
    chosen = "score" if isinstance(method, bool) else method
    check_choice("proportional_odds", chosen, _TESTS)
    if not (method and fit and fit is source.origin and fit.has_tests and fit.family.ordered):
        return {}, []
    if method is True and (len(fit.family.equations) < 2 or not fit.family.columns):
        return {}, []
    try:
        test = quick_score_test(fit) if method is True else fit.test_proportional_odds(chosen)
    except (EstimationError, UnsupportedError) as error:
        return {}, [f"No {_TESTS[chosen]} test of proportional odds. {error}"]
    if np.isnan(test.pvalue):
        return {}, [f"No {_TESTS[chosen]} test of proportional odds. {test.refusal}"]
    rows = {
        f"{test.assumption.capitalize()}, {_TESTS[chosen]} chi2 (df)": Figure(
            f"{fixed(test.statistic, 2)} ({test.df})"
        ),
        f"{test.assumption.capitalize()}, p-value": _pvalue(test.pvalue),
    }
    partly = fit.family.free.any() and not fit.family.free.all()
    notes = ["The test of proportional odds covers the terms that are still parallel."] if partly else []
    return rows, notes + calibration_note(test)


def _attributed(remarks: Sequence[Sequence[str]], names: Sequence[str]) -> list[str]:
    """Give each remark once, after the names of the results that it is about unless it is about all."""
    owners: dict[str, list[str]] = {}
    for name, own in zip(names, remarks, strict=True):
        for remark in dict.fromkeys(own):
            owners.setdefault(remark, []).append(name)
    return [text if len(own) == len(names) else f"{', '.join(own)}: {text}" for text, own in owners.items()]
