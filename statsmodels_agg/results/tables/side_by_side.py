"""Fits, odds ratios and marginal effects side by side, for a paper."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from statsmodels_agg._keywords import check_choice, strict_keywords
from statsmodels_agg.results.layout import Table
from statsmodels_agg.results.markup import Figure, number
from statsmodels_agg.results.tables.estimates import Estimate, Estimates, choose, level_label, text_labels
from statsmodels_agg.results.tables.foot import foot

_SECTIONS = {"intercept": 0, "slope": 0, "scale": 1, "cut": 2}
_STARS = (0.1, 0.05, 0.01)


class _Column(NamedTuple):
    """A column of the table: the result that it belongs to, its level if it has one, and its figures."""

    result: int
    level: str | None
    figures: list[Estimate]


@dataclass(frozen=True)
class _Style:
    digits: int
    stars: tuple[float, ...]
    labels: dict[str, str]

    def value(self, figure: Estimate) -> str:
        stars = 0 if figure.role == "cut" else sum(figure.pvalue < level for level in self.stars)
        return Figure(number(figure.value, self.digits) + "*" * stars)

    def error(self, figure: Estimate, form: str) -> str:
        if form == "ci" and not np.isnan(figure.low):
            return Figure(f"[{number(figure.low, self.digits)}, {number(figure.high, self.digits)}]")
        return Figure(f"({number(figure.se, self.digits)})") if form == "se" and not np.isnan(figure.se) else ""


@strict_keywords
def summary_table(
    results: Any,
    *,
    names: Sequence[str] | None = None,
    odds_ratios: bool | Sequence[bool] = False,
    labels: Mapping[Any, str] | None = None,
    keep: str | Sequence[str] | None = None,
    drop: str | Sequence[str] | None = None,
    errors: str = "auto",
    alpha: float = 0.05,
    stars: bool | Sequence[float] = True,
    digits: int = 3,
    wide: bool = False,
    statistics: Sequence[str] = ("nobs", "llf", "prsquared", "aic", "bic"),
    proportional_odds: bool | str = True,
    extra_rows: Mapping[str, Sequence[Any]] | None = None,
    title: str = "",
    notes: str | Sequence[str] = (),
) -> Table:
    """Put fits, odds ratios or marginal effects side by side.

    Parameters
    ----------
    results : list or dict
        Results of `fit`, `fit_regularized`, `fit_bayes`, `get_margeff` or `odds_ratios`. A dict's keys are the names.
    names : list of str, optional
        The headings; by default (1), (2), ...
    odds_ratios : bool or list of bool
        Show exp(slope) for every fit, or for each that is marked.
    labels : dict, optional
        Text for parameters, design columns, outcome levels or the rows at the foot.
    keep, drop : list of str, optional
        Terms, columns or parameters, or "cut", "scale" or "intercept" for all of those. `keep` also sets the order.
    errors : {"auto", "se", "ci", "none"}
        What stands under each estimate; "auto" gives intervals for odds ratios and otherwise standard errors.
    alpha : float
        The intervals cover 1 - alpha.
    stars : bool or list of float
        The p-values below which a star is added; True means 0.1, 0.05 and 0.01. Cuts get none.
    digits : int
        Decimals. A small figure gets more, so that it keeps two significant digits.
    wide : bool
        Give each level of a nominal fit a column, as marginal effects always do.
    statistics : list of str
        From nobs, llf, llnull, prsquared, llr, llr_pvalue, df_model, aic and bic. One that is not valid is blank.
    proportional_odds : bool or {"score", "wald", "lr", "brant"}
        True gives the score test for each fit that supports it. A named test that is refused gets a note.
    extra_rows : dict, optional
        For each label, an entry per result, as in ``{"Year effects": ["No", "Yes"]}``.
    title : str
    notes : str or list of str
        These follow the table's own notes, which include what each fit assumed.

    Returns
    -------
    Table
        With `as_text`, `as_markdown`, `as_html`, `as_latex` and `as_csv`. All text is escaped for the format.

    Examples
    --------
    >>> import statsmodels_agg as sma
    >>> import statsmodels_agg.formula as smaf
    >>> from statsmodels.datasets import anes96
    >>> data = anes96.load_pandas().data
    >>> fits = [smaf.ologit(formula, data).fit() for formula in ("PID ~ selfLR", "PID ~ selfLR + age")]
    >>> table = sma.summary_table(fits, labels={"selfLR": "Left-right position"}, drop="cut")
    >>> table.data[1]
    ['Left-right position', '0.971***', '0.982***']
    """
    check_choice("errors", errors, ("auto", "se", "ci", "none"))
    if isinstance(results, Mapping):
        results, names = list(results.values()), list(results) if names is None else names
    results = list(results) if isinstance(results, list | tuple) else [results]
    if not results:
        raise ValueError("summary_table needs at least one result.")
    names = (
        [f"({i + 1})" for i in range(len(results))] if names is None else [*map(str, _each(names, results, "names"))]
    )
    ratios = [odds_ratios] * len(results) if np.ndim(odds_ratios) == 0 else _each(odds_ratios, results, "odds_ratios")
    sources = [Estimates.of(item, alpha, odds_ratios=bool(ratio)) for item, ratio in zip(results, ratios, strict=True)]
    forms = [errors if errors != "auto" else "ci" if source.kind == "Odds ratios" else "se" for source in sources]
    style = _Style(_checked_digits(digits), _star_levels(stars), text_labels(labels))
    columns = _columns(sources, choose(sources, keep, drop), wide)
    rows, remarks = foot(sources, names, statistics, proportional_odds, style.labels)
    extra = {label: _each(row, results, f"extra_rows[{label!r}]") for label, row in (extra_rows or {}).items()}
    return Table(
        *_body(columns, forms, style, by_level=all(source.by_level for source in sources)),
        [[style.labels.get(label, label), *_spread(row, columns)] for label, row in (extra | rows).items()],
        header=_header(columns, names, sources, style),
        title=title,
        notes=[*_legend(sources, forms, alpha, style), *remarks, *([notes] if isinstance(notes, str) else notes)],
        align="lc",
    )


def _each(values: Any, results: Sequence[Any], option: str) -> list[Any]:
    listed = [values] if isinstance(values, str) else list(values)
    if len(listed) != len(results):
        raise ValueError(f"{option} needs an entry for each of the {len(results)} results, not {len(listed)}.")
    return listed


def _checked_digits(digits: int) -> int:
    if digits not in range(16):
        raise ValueError(f"digits must be a whole number from 0 to 15, not {digits!r}.")
    return int(digits)


def _star_levels(stars: bool | Sequence[float] | None) -> tuple[float, ...]:
    levels = _STARS if stars is True else () if stars is False or stars is None else np.atleast_1d(stars)
    if not all(0 < level < 1 for level in levels):
        raise ValueError(f"stars must be True, False or p-values between 0 and 1, not {stars!r}.")
    return tuple(sorted(levels, reverse=True))


def _columns(sources: list[Estimates], chosen: list[list[Estimate]], wide: bool) -> list[_Column]:
    columns = []
    for i, (source, figures) in enumerate(zip(sources, chosen, strict=True)):
        if not (figures and source.by_level and (wide or source.kind == "Marginal effects")):
            columns.append(_Column(i, None, figures))
            continue
        by_level: dict[str | None, list[Estimate]] = {}
        for figure in figures:
            by_level.setdefault(figure.equation, []).append(figure._replace(equation=None))
        columns += [_Column(i, level, own) for level, own in by_level.items()]
    return columns


def _header(columns: list[_Column], names: list[str], sources: list[Estimates], style: _Style) -> list[list[str]]:
    rows = [[names[column.result] for column in columns]]
    if len({source.kind for source in sources}) > 1:
        rows.append([sources[column.result].kind for column in columns])
    if any(column.level is not None for column in columns):
        rows.append([level_label(column.level or "", style.labels) for column in columns])
    return [["", *row] for row in rows]


def _body(columns: list[_Column], forms: list[str], style: _Style, *, by_level: bool) -> list[list[list[str]]]:
    """Return the slopes, scale effects and cuts as sections, with an estimate's error in the row below it.

    Nominal fits go level by level. Otherwise a column's slopes by cut go beside its common slope in another fit.
    """
    by_name = [{figure.name(): figure for figure in column.figures} for column in columns]
    examples = {name: figure for figures in by_name for name, figure in figures.items()}
    groups = {name: figure.equation if by_level else figure.column for name, figure in examples.items()}
    places = {group: i for i, group in enumerate(dict.fromkeys(groups.values()))}
    merged = sorted(
        examples, key=lambda name: (_SECTIONS[examples[name].role], examples[name].rank, places[groups[name]])
    )
    sections = []
    for _, names in groupby(merged, key=lambda name: _SECTIONS[examples[name].role]):
        rows = []
        for name in names:
            found = [figures.get(name) for figures in by_name]
            rows.append([examples[name].name(style.labels), *(style.value(f) if f else "" for f in found)])
            below = [style.error(f, forms[c.result]) if f else "" for f, c in zip(found, columns, strict=True)]
            if any(below):
                rows.append(["", *below])
        sections.append(rows)
    return sections


def _spread(row: Sequence[Any], columns: list[_Column]) -> list[str]:
    """Put each result's entry in the first of its columns."""
    first = [i == 0 or column.result != columns[i - 1].result for i, column in enumerate(columns)]
    return [row[column.result] if shown else "" for column, shown in zip(columns, first, strict=True)]


def _legend(sources: list[Estimates], forms: list[str], alpha: float, style: _Style) -> list[str]:
    """Say what the brackets and stars mean, where the table has them."""
    shown = [(form, figure) for source, form in zip(sources, forms, strict=True) for figure in source.figures[:1]]
    stars = ", ".join(f"{'*' * (i + 1)} p < {level:g}" for i, level in enumerate(style.stars))
    sentences = {
        "Odds ratios.": all(source.kind == "Odds ratios" for source in sources),
        "Standard errors in parentheses.": any(form == "se" and not np.isnan(figure.se) for form, figure in shown),
        f"{100 * (1 - alpha):g}% intervals in brackets.": any(
            form == "ci" and figure.low <= figure.high for form, figure in shown
        ),
        f"{stars}.": stars and any(not np.isnan(figure.pvalue) for _, figure in shown),
    }
    legend = " ".join(sentence for sentence, wanted in sentences.items() if wanted)
    return [legend] if legend else []
