"""Any kind of result as labelled estimates, for side-by-side tables and coefficient plots."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from statsmodels_agg._keywords import suggestion
from statsmodels_agg.design.outcome import label
from statsmodels_agg.results.effects import MarginalEffects
from statsmodels_agg.results.effects.margins import Margins
from statsmodels_agg.results.figures import Coefficient, Dummy
from statsmodels_agg.results.odds_ratios import ratio_caveat, ratio_positions
from statsmodels_agg.results.record import FitResults, unwrapped
from statsmodels_agg.results.tables.other_models import OtherFit, other_effects

_RATIO_COLUMNS = ["odds_ratio", "ci_lower", "ci_upper", "pvalue"]
_ROLES = ("slope", "scale", "cut", "intercept", "sd", "corr")


@dataclass(frozen=True, eq=False)
class Estimates:
    """The figures of one result.

    Attributes
    ----------
    kind : str
        Such as "Coefficients".
    fit : FitResults, OtherFit or None
        The fit behind the figures, if it is known.
    by_level : bool
        Whether each level has a full set of figures, which can then stand in a column of its own.
    derived : bool
        Whether the figures are computed from the fit, as margins are, and not its parameters.
    """

    kind: str
    figures: list[Coefficient]
    fit: FitResults | OtherFit | None = None
    by_level: bool = False
    notes: list[str] = field(default_factory=list)
    derived: bool = False

    @classmethod
    def of(cls, source: Any, alpha: float, *, odds_ratios: bool = False) -> "Estimates":
        """Read a fit of any kind, margins, marginal effects, or the frame from `odds_ratios`."""
        if isinstance(source, Margins):
            return _from_margins(source, alpha)
        if isinstance(source, MarginalEffects):
            notes = [f"Marginal effects ({source.heading}) {source.place}.", *source.notes]
            return replace(_from_margins(source.margins, alpha), kind="Marginal effects", notes=notes)
        if isinstance(source, pd.DataFrame) and set(_RATIO_COLUMNS) <= set(source):
            rows = source[_RATIO_COLUMNS].itertuples()
            return cls("Odds ratios", [Coefficient("slope", str(n), None, v, np.nan, *rest) for n, v, *rest in rows])
        if isinstance(fit := unwrapped(source), FitResults):
            return _from_fit(fit, alpha, odds_ratios)
        if OtherFit.reads_effects(source):
            figures, other = other_effects(source, alpha), OtherFit(unwrapped(source.results))
            return cls("Marginal effects", figures, other, other.by_level, derived=True)
        if not OtherFit.reads(fit):
            raise TypeError(
                "Expected a fit from statsmodels_agg or statsmodels, margins, get_margeff() or odds_ratios(), not "
                f"{type(source).__name__}."
            )
        other = OtherFit(fit)
        if odds_ratios:
            other.check_odds_ratios()
        estimates = cls("Coefficients", other.figures(alpha), other, other.by_level)
        return estimates.as_ratios() if odds_ratios else estimates

    def as_ratios(self) -> "Estimates":
        """Return exp(slope) for each slope. The spread of random effects stays, on the scale of the log odds."""
        kept = [figure for figure in self.figures if figure.role not in ("scale", "cut", "intercept")]
        figures = [figure.exponentiated() if figure.role == "slope" else figure for figure in kept]
        notes = ["The random effects are on the scale of the log odds."] * any(f.role == "sd" for f in figures)
        return replace(self, kind="Odds ratios", figures=figures, notes=[*self.notes, *notes])

    @property
    def outcome(self) -> tuple[str, Sequence[str]]:
        """The outcome's name and levels."""
        if isinstance(self.fit, FitResults):
            return self.fit.schema.outcome.name, self.fit.layout.levels
        return ("", ()) if self.fit is None else (self.fit.outcome, self.fit.levels)

    def references(self) -> dict[str, Dummy]:
        """Return the level with which each factor's others are compared, where there is one."""
        levels: Mapping[str, Sequence[Any]] = self.fit.factor_levels() if isinstance(self.fit, OtherFit) else {}
        if isinstance(self.fit, FitResults):
            levels = {code: factor.levels for code, factor in self.fit.schema.factors.items()}
        shown: dict[str, set[str]] = {}
        for level in (level for figure in self.figures for level in figure.levels() if level.treated):
            shown.setdefault(level.factor, set()).add(level.name)
        rest = {
            code: [x for x in levels.get(code, ()) if not {str(x), repr(x)} & names] for code, names in shown.items()
        }
        return {
            code: Dummy(code, own[0] if isinstance(own[0], str) else repr(own[0]), True)
            for code, own in rest.items()
            if len(own) == 1
        }


def choose(sources: list[Estimates], keep: Any, drop: Any) -> list[list[Coefficient]]:
    """Return each source's figures that `keep` names, in that order, without those that `drop` names."""
    keys = [[figure.handles() for figure in source.figures] for source in sources]
    known = set().union(*(key for source in keys for key in source))
    kept, dropped = _names(keep, known, "keep"), _names(drop, known, "drop")

    def rank(names: set[str]) -> int | None:
        if names & set(dropped):
            return None
        return 0 if keep is None else next((i for i, name in enumerate(kept) if name in names), None)

    chosen = []
    for source, source_keys in zip(sources, keys, strict=True):
        ranks = [(place, i) for i, names in enumerate(source_keys) if (place := rank(names)) is not None]
        chosen.append([source.figures[i]._replace(rank=place) for place, i in sorted(ranks)])
    return chosen


def _names(names: str | Iterable[str] | None, known: set[str], option: str) -> list[str]:
    listed = [names] if isinstance(names, str) else [] if names is None else list(names)
    for name in listed:
        if name not in known and name not in _ROLES:
            raise ValueError(f"{option} names {name!r}, which is no term or parameter here.{suggestion(name, known)}")
    return listed


def _from_margins(margins: Margins, alpha: float) -> Estimates:
    frame, texts = margins.to_frame(alpha), replace(margins, bases={}).row_labels()
    if margins.probabilities:
        frame[["pvalue", "statistic"]] = np.nan
    values = frame[["estimate", "std_err", "conf_low", "conf_high", "pvalue", "statistic"]].to_numpy()
    bases = {name: label(value) for name, value in margins.bases.items()}
    figures = []
    for row, own in zip(texts.to_dict("records"), values, strict=True):
        compared = {name: (text, *([bases[name]] if name in bases else [])) for name, text in row.items()}
        level, variable = " vs ".join(compared.pop("level")), compared.pop("variable", ("",))
        settings = [*[("", variable)] * (len(variable) > 1), *((str(name), pair) for name, pair in compared.items())]
        column = variable[0] if len(variable) == 1 else ""
        figures.append(
            Coefficient("slope", column or "All rows" * (not settings), level, *own)._replace(at=tuple(settings))
        )
    kind = margins.title.partition(": differences by ")
    notes = [f"{margins.title}.", *margins.notes]
    return Estimates("Differences" if kind[1] else kind[0], figures, unwrapped(margins.results), True, notes, True)


def _from_fit(fit: FitResults, alpha: float, odds_ratios: bool) -> Estimates:
    family, table = fit.layout, fit.inference(alpha)
    with np.errstate(divide="ignore", invalid="ignore"):
        table = np.column_stack([table, np.where(np.isnan(table[:, 4]), np.nan, table[:, 0] / table[:, 1])])
    figures = []
    for (name, role, column, equation), row in zip(family.parameters, table, strict=True):
        columns = family.scale_columns if role == "scale" else family.columns
        own = "" if role == "cut" else name if column is None else columns[column]
        figures.append(Coefficient(role, own, None if equation is None else family.equations[equation], *row))
    estimates = Estimates("Coefficients", figures, fit, not (family.ordered or family.known_cuts))
    if not odds_ratios:
        return estimates
    ratio_positions(family)  # refuses a link that has no odds
    return replace(estimates, notes=list(filter(None, [ratio_caveat(family)]))).as_ratios()
