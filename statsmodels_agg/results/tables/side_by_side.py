"""Fits, odds ratios and marginal effects side by side, for a paper."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from statsmodels_agg._keywords import check_choice, strict_keywords
from statsmodels_agg.results.figures import Coefficient, Dummy, checked_labels, level_label
from statsmodels_agg.results.layout import Table
from statsmodels_agg.results.markup import Figure, Indented, Joined, fixed, number, probability
from statsmodels_agg.results.record import FitResults
from statsmodels_agg.results.tables.estimates import Estimates, choose
from statsmodels_agg.results.tables.foot import foot, row_names

#: Any other role, such as a standard deviation, comes last. Only the first two sections get stars and tests.
_SECTIONS, _LAST = {"intercept": 0, "slope": 0, "scale": 1, "cut": 2}, 3
_STARS = (0.1, 0.05, 0.01)
_IN_PARENTHESES = {"se": "Standard errors", "t": "t statistics", "z": "z statistics", "p": "p-values"}


def _section(figure: Coefficient) -> int:
    return _SECTIONS.get(figure.role, _LAST)


class _TableColumn(NamedTuple):
    """A column of the table: the result that it belongs to, its level or cut if it has one, and its figures."""

    result: int
    level: str | None
    figures: list[Coefficient]


@dataclass(frozen=True)
class _Style:
    digits: int
    stars: tuple[float, ...]
    labels: dict[str, str]

    def value(self, figure: Coefficient) -> str:
        if figure.is_reference:
            return "ref."
        stars = sum(figure.pvalue < level for level in self.stars) if _section(figure) < 2 else 0
        return number(figure.value, self.digits).within("", "*" * stars)

    def error(self, figure: Coefficient, form: str) -> str:
        if form == "ci" and not np.isnan(figure.low):
            return Figure(f"[{number(figure.low, self.digits)}, {number(figure.high, self.digits)}]")
        text = number(figure.se, self.digits) if form == "se" else Figure()
        if form in ("t", "z", "p") and _section(figure) < 2:
            text = probability(figure.pvalue, max(self.digits, 2)) if form == "p" else fixed(figure.statistic, 2)
        return text.within("(", ")") if text else ""

    def headed_level(self, figure: Coefficient) -> Dummy | None:
        """Return the figure's level, if it is one of a factor that has a label."""
        level = Dummy.of(figure.column) if _section(figure) < 2 and not figure.at else None
        return level if level and level.heading(self.labels) is not None else None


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
    wide: bool | None = None,
    statistics: Sequence[str] | None = None,
    proportional_odds: bool | str = True,
    extra_rows: Mapping[str, Sequence[Any]] | None = None,
    title: str = "",
    notes: str | Sequence[str] = (),
) -> Table:
    """Put fits, odds ratios or margins side by side.

    Parameters
    ----------
    results : list or dict
        Fits of any kind from this package or from statsmodels, and the results of `pool`, `margins`, `get_margeff` or
        `odds_ratios`. A dict's keys are the names.
    names : list of str, optional
        The headings; by default (1), (2), ...
    odds_ratios : bool or list of bool
        Show exp(slope) for every fit, or for each that is marked.
    labels : dict, optional
        Text for variables, parameters, levels or the rows at the foot. A factor with a label gets a heading, a row for
        each level and one for its reference. A key that matches nothing is an error.
    keep, drop : list of str, optional
        Terms, columns or parameters, or "cut", "scale" or "intercept" for all of those. `keep` also sets the order.
    errors : {"auto", "se", "ci", "t", "z", "p", "none"}
        What stands under each estimate; "auto" gives intervals for odds ratios and otherwise standard errors.
    alpha : float
        The intervals cover 1 - alpha.
    stars : bool or list of float
        The p-values below which a star is added; True means 0.1, 0.05 and 0.01. Cuts get none.
    digits : int
        Decimals. A small figure gets more, so that it keeps two significant digits.
    wide : bool, optional
        Give a column to each level of a nominal fit, and to each cut of a fit with non-parallel slopes. By default
        only the latter and binary logits get them. Margins always do.
    statistics : list of str, optional
        From nobs, llf, llnull, prsquared, rsquared, rsquared_adj, llr, llr_pvalue, df_model, aic, bic, gof_pvalue and
        the kinds of `pseudo_rsquared`. One that is not valid is blank. By default fits get nobs, llf, an R-squared, aic
        and bic, and margins get nobs.
    proportional_odds : bool or {"score", "wald", "lr", "brant"}
        True gives the score test for each fit where that is valid and quick. A test that is left out gets a note.
    extra_rows : dict, optional
        For each label, an entry per result, as in ``{"Year effects": ["No", "Yes"]}``.
    title : str
    notes : str or list of str
        These follow the table's own notes, which include what each fit assumed.

    Returns
    -------
    Table
        With `save` (Word, Excel, LaTeX, HTML, Markdown or CSV), `to_frame`, and `as_text`, `as_latex` and the like.
        All text is escaped for the format.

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
    check_choice("errors", errors, ("auto", "ci", *_IN_PARENTHESES, "none"))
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
    extra = {str(key): _own_row(_each(row, results, f"extra_rows[{key!r}]")) for key, row in (extra_rows or {}).items()}
    style = _Style(_checked_digits(digits), _star_levels(stars), _labels(labels, sources, set(extra)))
    references = [source.references() for source in sources]
    chosen = [_with_references(*pair, style) for pair in zip(choose(sources, keep, drop), references, strict=True)]
    columns = _columns(sources, chosen, wide)
    rows, remarks = foot(sources, names, statistics, proportional_odds, style.labels)
    return Table(
        *_body(columns, forms, style, by_level=_goes_by_level(columns, sources)),
        [[style.labels.get(label, label), *_spread(row, columns)] for label, row in (extra | rows).items()],
        header=_header(columns, names, sources, style),
        title=title,
        notes=[*_legend(sources, forms, alpha, style), *remarks, *([notes] if isinstance(notes, str) else notes)],
        align="ld",
    )


def _each(values: Any, results: Sequence[Any], option: str) -> list[Any]:
    listed = [values] if isinstance(values, str) else list(values)
    if len(listed) != len(results):
        raise ValueError(f"{option} needs an entry for each of the {len(results)} results, not {len(listed)}.")
    return listed


def _labels(labels: Mapping[Any, str] | None, sources: list[Estimates], own_rows: set[str]) -> dict[str, str]:
    """Check the labels. Those of a fit also serve its margins, whichever of its terms they show."""
    if not labels:
        return {}
    fits = [
        Estimates.of(source.fit, 0.05) for source in sources if source.derived and isinstance(source.fit, FitResults)
    ]
    figures = [figure for source in sources + fits for figure in source.figures]
    figures += [_reference(figures[0], level) for source in sources + fits for level in source.references().values()]
    levels = {level for source in sources for level in source.outcome[1]}
    texts = checked_labels(labels, figures, levels, row_names(sources) | own_rows)
    # A binary logit's rows are named without the level.
    binary = (f for s in sources if s.by_level and not s.derived and _is_wide(s, None) for f in s.figures)
    return {f.name(with_equation=False): texts[f.name()] for f in binary if f.name() in texts} | texts


def _own_row(entries: list[Any]) -> list[str]:
    """Return the user's entries as text; their numbers stay numbers in a workbook."""
    numeric = (int, float, np.integer, np.floating)
    return [
        Figure.of(str(x), float(x))
        if isinstance(x, numeric) and not isinstance(x, bool)
        else ""
        if x is None
        else str(x)
        for x in entries
    ]


def _checked_digits(digits: int) -> int:
    if digits not in range(16):
        raise ValueError(f"digits must be a whole number from 0 to 15, not {digits!r}.")
    return int(digits)


def _star_levels(stars: bool | Sequence[float] | None) -> tuple[float, ...]:
    levels = _STARS if stars is True else () if stars is False or stars is None else np.atleast_1d(stars)
    if not all(0 < level < 1 for level in levels):
        raise ValueError(f"stars must be True, False or p-values between 0 and 1, not {stars!r}.")
    return tuple(sorted(levels, reverse=True))


def _reference(like: Coefficient, level: Dummy) -> Coefficient:
    column = f"{level.factor}[T.{level.name}]"
    return Coefficient(like.role, column, like.equation, np.nan, rank=like.rank, is_reference=True)


def _with_references(figures: list[Coefficient], references: dict[str, Dummy], style: _Style) -> list[Coefficient]:
    """Put the reference before the first level of each factor that has a label."""
    listed, seen = [], set()
    for figure in figures:
        level = style.headed_level(figure)
        if level and level.factor in references and (key := (figure.role, level.factor, figure.equation)) not in seen:
            seen.add(key)
            listed.append(_reference(figure, references[level.factor]))
        listed.append(figure)
    return listed


def _has_slopes_by_equation(figures: list[Coefficient]) -> bool:
    return any(figure.role == "slope" and figure.equation is not None for figure in figures)


def _is_wide(source: Estimates, wide: bool | None) -> bool:
    """A binary logit's one level heads its column, so that it shares its rows with other models."""
    if source.derived:
        return True
    if source.by_level:
        return len({figure.equation for figure in source.figures} - {None}) == 1 if wide is None else wide
    return wide is not False and _has_slopes_by_equation(source.figures)


def _goes_by_level(columns: list[_TableColumn], sources: list[Estimates]) -> bool:
    """Whether the slopes that are still named by an equation are all those of nominal fits."""
    return {sources[own.result].by_level for own in columns if _has_slopes_by_equation(own.figures)} == {True}


def _columns(sources: list[Estimates], chosen: list[list[Coefficient]], wide: bool | None) -> list[_TableColumn]:
    """Split the results that are to be wide. A slope that the cuts share is repeated in each, as gologit2 does."""
    split = [_is_wide(source, wide) for source in sources]
    # Where another fit has a row for each cut, these use the same rows.
    cut_rows = any(f.role == "cut" for figures, flag in zip(chosen, split, strict=True) if not flag for f in figures)
    columns = []
    for i, figures in enumerate(chosen):
        levels = list(dict.fromkeys(f.equation for f in figures if f.equation is not None)) if split[i] else []
        for level in levels:
            own = [f for f in figures if f.equation in (level, None) and (_section(f) < _LAST or level == levels[0])]
            own = [f if f.role == "cut" and cut_rows else f._replace(equation=None) for f in own]
            columns.append(_TableColumn(i, level, own))
        columns += [] if levels else [_TableColumn(i, None, figures)]
    return columns


def _header(columns: list[_TableColumn], names: list[str], sources: list[Estimates], style: _Style) -> list[list[str]]:
    rows = [[names[column.result] for column in columns]]
    if len({source.kind for source in sources}) > 1:
        rows.append([sources[column.result].kind for column in columns])
    if any(column.level is not None for column in columns):
        rows.append([level_label(column.level or "", style.labels) for column in columns])
    return [["", *row] for row in rows]


def _body(columns: list[_TableColumn], forms: list[str], style: _Style, *, by_level: bool) -> list[list[list[str]]]:
    """Return the slopes, scale effects, cuts and the rest as sections, with an estimate's error in the row below it.

    Nominal fits go level by level. Otherwise a column's slopes by cut go beside its common slope in another fit.
    """
    by_name = [{figure.name(): figure for figure in column.figures} for column in columns]
    examples = {name: figure for figures in by_name for name, figure in figures.items()}
    places: dict[Any, int] = {}

    def place(name: str) -> tuple[int, ...]:
        figure = examples[name]
        level = Dummy.of(figure.column) if _section(figure) < 2 else None
        groups = [(figure.equation if by_level else None,), level.factor if level else figure.column, figure.column]
        order = [places.setdefault((figure.role == "scale", group), len(places)) for group in groups]
        return _section(figure), figure.rank, bool(figure.at), *order

    sections = []
    for _, names in groupby(sorted(examples, key=place), key=lambda name: _section(examples[name])):
        rows, last = [], None
        for name in names:
            heading, label = _row_label(examples[name], style, by_level)
            rows += [[heading]] if heading is not None and heading != last else []
            found, last = [figures.get(name) for figures in by_name], heading
            rows.append([label, *(style.value(f) if f else "" for f in found)])
            below = [style.error(f, forms[c.result]) if f else "" for f, c in zip(found, columns, strict=True)]
            if any(below):
                rows.append(["", *below])
        sections.append(rows)
    return sections


def _row_label(figure: Coefficient, style: _Style, by_level: bool) -> tuple[str | None, str]:
    """Return the heading that a row stands under, if any, and its own label."""
    if (level := style.headed_level(figure)) is None:
        return None, figure.name(style.labels)
    labels = {**style.labels, level.factor: level.heading(style.labels) or ""}
    heading = figure._replace(column=level.factor).name(labels, with_equation=by_level)
    suffix = "" if by_level or figure.equation is None else f" [{level_label(figure.equation, labels)}]"
    return heading, Indented(labels.get(figure.name(), level.text(labels) + suffix))


def _spread(row: Sequence[Any], columns: list[_TableColumn]) -> list[str]:
    """Let each result's entry span its columns."""
    first = [i == 0 or column.result != columns[i - 1].result for i, column in enumerate(columns)]
    return [row[column.result] if shown else Joined() for column, shown in zip(columns, first, strict=True)]


def _legend(sources: list[Estimates], forms: list[str], alpha: float, style: _Style) -> list[str]:
    """Say what the brackets and stars mean, where the table has them."""
    shown = [(form, figure) for source, form in zip(sources, forms, strict=True) for figure in source.figures[:1]]
    stars = ", ".join(f"{'*' * (i + 1)} p < {level:g}" for i, level in enumerate(style.stars))
    sentences = {
        "Odds ratios.": all(source.kind == "Odds ratios" for source in sources),
        **{
            f"{words} in parentheses.": any(form == key and style.error(figure, form) for form, figure in shown)
            for key, words in _IN_PARENTHESES.items()
        },
        f"{100 * (1 - alpha):g}% intervals in brackets.": any(
            form == "ci" and figure.low <= figure.high for form, figure in shown
        ),
        f"{stars}.": stars and any(not np.isnan(figure.pvalue) for _, figure in shown),
    }
    legend = " ".join(sentence for sentence, wanted in sentences.items() if wanted)
    return [legend] if legend else []
