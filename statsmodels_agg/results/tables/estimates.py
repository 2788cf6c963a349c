"""Any kind of result as labelled estimates, for side-by-side tables and coefficient plots."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from statsmodels_agg._keywords import suggestion
from statsmodels_agg.results.effects.margins import MarginalEffects
from statsmodels_agg.results.odds_ratios import ratio_caveat, ratio_positions
from statsmodels_agg.results.record import FitResults, unwrapped

_RATIO_COLUMNS = ["odds_ratio", "ci_lower", "ci_upper", "pvalue"]
#: A colon that is inside no bracket joins the factors of an interaction.
_JOIN = re.compile(r":(?![^\[]*\])(?![^(]*\))")


class Estimate(NamedTuple):
    """One figure. What a kind of result does not have is NaN.

    `column` is the design's column, the effect's name, or "" for a cut; `equation` is a cut's or a level's label.
    """

    role: str
    column: str
    equation: str | None
    value: float
    se: float
    low: float
    high: float
    pvalue: float
    #: Its place in the user's `keep`.
    rank: int = 0

    def handles(self) -> set[str]:
        """Return the names by which `keep` and `drop` can choose it."""
        # A factor's columns are named after it, with the level in brackets.
        term = ":".join(re.sub(r"(?<=.)\[[^\[]*\]$", "", part) for part in _JOIN.split(self.column))
        return {
            self.name(),
            self.name(with_equation=False),
            self._replace(column=term, equation=None).name(),
            self.role,
        }

    def name(self, labels: Mapping[str, str] | None = None, *, with_equation: bool = True) -> str:
        """Return the parameter's name, with the user's labels for the whole or for its columns and levels."""
        if labels and (whole := labels.get(self.name(with_equation=with_equation))) is not None:
            return whole
        stem = {"cut": "cut", "scale": "scale[{}]"}.get(self.role, "{}").format(column_label(self.column, labels))
        if self.equation is None or not with_equation:
            return stem
        return f"{stem}{' ' * (self.column in (labels or ()))}[{level_label(self.equation, labels)}]"


def column_label(column: str, labels: Mapping[str, str] | None) -> str:
    parts = _JOIN.split(column)
    if not labels or column in labels or not any(part in labels for part in parts):
        return (labels or {}).get(column, column)
    return " \N{MULTIPLICATION SIGN} ".join(labels.get(part, part) for part in parts)


def level_label(equation: str, labels: Mapping[str, str] | None) -> str:
    labels = labels or {}
    return labels.get(equation) or "|".join(labels.get(level, level) for level in equation.split("|"))


@dataclass(frozen=True, eq=False)
class Estimates:
    """The figures of one result.

    Attributes
    ----------
    kind : str
        Such as "Coefficients".
    origin : fit, MarginalEffects or None
    by_level : bool
        Whether each level has a full set of figures, which can then stand in a column of its own.
    """

    kind: str
    figures: list[Estimate]
    origin: Any = None
    by_level: bool = False
    notes: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, source: Any, alpha: float, *, odds_ratios: bool = False) -> "Estimates":
        """Read a fit of any kind, marginal effects, or the frame from `odds_ratios`."""
        if isinstance(source, MarginalEffects):
            return _from_effects(source, alpha)
        if isinstance(source, pd.DataFrame) and set(_RATIO_COLUMNS) <= set(source):
            rows = source[_RATIO_COLUMNS].itertuples()
            return cls("Odds ratios", [Estimate("slope", str(n), None, v, np.nan, *rest) for n, v, *rest in rows])
        if not isinstance(fit := unwrapped(source), FitResults):
            raise TypeError(
                "Expected a fit from statsmodels_agg, its get_margeff() or its odds_ratios(), not "
                f"{type(source).__name__}."
            )
        return _from_fit(fit, alpha, odds_ratios)

    @property
    def fit(self) -> FitResults | None:
        """The fit behind the figures, if it is known."""
        return unwrapped(self.origin.results) if isinstance(self.origin, MarginalEffects) else self.origin


def choose(sources: list[Estimates], keep: Any, drop: Any) -> list[list[Estimate]]:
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


def text_labels(labels: Mapping[Any, Any] | None) -> dict[str, str]:
    return {str(key): str(value) for key, value in (labels or {}).items()}


def _names(names: str | Iterable[str] | None, known: set[str], option: str) -> list[str]:
    listed = [names] if isinstance(names, str) else [] if names is None else list(names)
    for name in listed:
        if name not in known and name not in ("slope", "scale", "cut", "intercept"):
            raise ValueError(f"{option} names {name!r}, which is no term or parameter here.{suggestion(name, known)}")
    return listed


def _from_effects(effects: MarginalEffects, alpha: float) -> Estimates:
    figures = np.stack([effects.margeff, effects.margeff_se, *effects.conf_int(alpha).swapaxes(0, 1), effects.pvalues])
    estimates = [
        Estimate("slope", name, level, *figures[:, i, k])
        for i, name in enumerate(effects.names)
        for k, level in enumerate(effects.results.family.levels)
    ]
    notes = [f"Marginal effects ({effects.heading}) {effects.place}.", *effects.notes]
    return Estimates("Marginal effects", estimates, effects, True, notes)


def _from_fit(fit: FitResults, alpha: float, odds_ratios: bool) -> Estimates:
    family, table = fit.layout, fit.inference(alpha)
    positions = ratio_positions(family) if odds_ratios else np.arange(family.size)
    notes = [ratio_caveat(family)] if odds_ratios else []
    if odds_ratios:
        with np.errstate(over="ignore", invalid="ignore"):
            table[:, [0, 2, 3]] = np.exp(table[:, [0, 2, 3]])
            table[:, 1] *= table[:, 0]
    figures = []
    for position in positions:
        _, role, column, equation = family.parameters[position]
        columns = family.scale_columns if role == "scale" else family.columns
        label = None if equation is None else family.equations[equation]
        figures.append(Estimate(role, "" if column is None else columns[column], label, *table[position]))
    kind = "Odds ratios" if odds_ratios else "Coefficients"
    return Estimates(kind, figures, fit, not family.ordered, [note for note in notes if note])
