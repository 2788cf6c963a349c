"""The plot of margins: curves with bands, or points with intervals, by group and in panels."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from statsmodels_agg import _plotting
from statsmodels_agg._keywords import check_choice, strict_keywords
from statsmodels_agg._plotting import GUIDE, plain

if TYPE_CHECKING:
    from statsmodels_agg.results.effects.margins import Margins

_MAX_ROWS = 200


@strict_keywords
def plot(
    self: "Margins",
    x: str | None = None,
    *,
    hue: str | None = None,
    alpha: float = 0.05,
    labels: Mapping[Any, str] | None = None,
    label: str = "",
    ax: Any = None,
) -> Any:
    """Plot the estimates with pointwise 1 - alpha intervals, and return the figure.

    Parameters
    ----------
    x : str, optional
        The name along the axis: by default a numeric one, or else the first that varies. Numbers get lines with bands,
        and anything else points with intervals; "variable" runs down the side.
    hue : str, optional
        The name that colours tell apart: by default the next that varies. Any others make panels.
    alpha : float
    labels : dict, optional
        Text for the names, the outcome and their values.
    label : str
        Tells these estimates apart in the legend from others on the same axes.
    ax : Axes, or a list with one for each panel, optional
    """
    frame, texts, names = self.to_frame(alpha), self.row_labels(labels), {str(k): v for k, v in (labels or {}).items()}
    chosen, (x, hue, rest) = x, _roles(self, x, hue)
    outcome = "level" if self.results is None else self.results.schema.outcome.name
    titles = {name: names.get(own := outcome if name == "level" else name, own) for name in texts}
    smooth, sideways = x in self.curves and pd.api.types.is_numeric_dtype(frame[x]), x == "variable"
    smooth = smooth and (x == chosen or frame[x].nunique() > 2)
    ticks = _levels(self, texts, x)
    if not smooth and len(ticks) > _MAX_ROWS:
        raise ValueError(f"The plot can name {_MAX_ROWS} values of {x!r}, not {len(ticks):,}; see select().")
    groups = _levels(self, texts, hue) if hue else [""]
    cells = list(texts.groupby(rest, sort=False).indices.values()) if rest else [np.arange(len(frame))]
    size = None if smooth else _size(ticks, len(groups), len(cells), sideways=sideways)
    grid = _plotting.panels(len(cells), ax, remedy="Choose some estimates with select().", size=size, shared=True)
    ordered = hue in self.curves or (hue == "level" and self.results is not None and self.results.family.ordered)
    for panel, rows in zip(grid, cells, strict=True):
        layer = _plotting.Layer.on(panel)
        places = {} if smooth else _plotting.categories(panel, ticks, sideways=sideways)
        for k, (group, colour) in enumerate(zip(groups, layer.colours(len(groups), ordered=ordered), strict=True)):
            own = rows[texts[hue].to_numpy()[rows] == group] if hue else rows
            text = plain(", ".join(filter(None, [group, label])))
            if smooth:
                part = frame.iloc[own].sort_values(x)
                layer.curve(part[x].to_numpy(float), *_figures(part), colour, text)
            else:
                at = texts[x].iloc[own].map(places).to_numpy(float) + layer.dodge(k, len(groups))
                layer.points(at, *_figures(frame.iloc[own]), colour, text, sideways=sideways)
        first = texts.iloc[rows[0]]
        if rest:
            parts = (first[name] if name == "variable" else f"{titles[name]}: {first[name]}" for name in rest)
            panel.set_title(plain(", ".join(parts)), fontsize="medium")
        if not self.probabilities and (self.bases or "variable" in texts):
            (panel.axvline if sideways else panel.axhline)(0.0, **GUIDE)
    whole = grid[0].figure if ax is None and len(grid) > 1 else None
    along, across = "" if sideways else plain(titles[x]), plain(_quantity(self, texts, titles, [x, hue, *rest]))
    _plotting.name_axes(grid, whole, *((across, along) if sideways else (along, across)))
    for panel in grid if self.probabilities else ():
        _plotting.probability_axis(panel, frame["conf_high"].fillna(frame["estimate"]).max())
    _plotting.legend(grid[0], whole, plain(titles[hue]) if hue and hue != "variable" else "")
    return grid[0].figure


def _roles(margins: "Margins", x: str | None, hue: str | None) -> tuple[str, str | None, list[str]]:
    """Return the names on the axis, in the colours and across the panels."""
    index = margins.index
    for option, name in (("x", x), ("hue", hue)):
        check_choice(option, name, [None, *index])
    if x is not None and x == hue:
        raise ValueError("x and hue must be different names.")
    varying = [name for name in index if index[name].nunique() > 1 and name not in (x, hue)]
    if x is None:
        numeric = sorted((name for name in varying if name in margins.curves), key=lambda name: -index[name].nunique())
        # Two values, as of a dummy, make no curve.
        x = next(iter([name for name in numeric if index[name].nunique() > 2] + varying), "level")
    rest = [name for name in varying if name != x]
    if hue is None and rest:
        hue = next((name for name in rest if name not in ("variable", "level")), rest[-1])
    return x, hue, [name for name in rest if name != hue]


def _size(ticks: list[str], n_groups: int, n_panels: int, *, sideways: bool) -> tuple[float, float]:
    """Return the inches of a panel that has room for these categories and their names."""
    along, names = len(ticks) * max(0.3, 0.11 * n_groups), 0.075 * min(max(map(len, ticks)), 60)
    if sideways:
        return (5.4 + names if n_panels == 1 else 3 + names / min(n_panels, 3)), 1.3 + along
    width, height = (6.4, 4.4) if n_panels == 1 else (3.4, 2.8)
    return min(max(width, 1.5 + along), 16.0), height + 0.7 * names * (len(ticks) * names > 2 * width)


def _levels(margins: "Margins", texts: pd.DataFrame, name: str) -> list[str]:
    return list(dict.fromkeys(texts[name].iloc[np.argsort(margins.coded(name)[0], kind="stable")]))


def _figures(frame: pd.DataFrame) -> tuple[Any, Any, Any]:
    return frame["estimate"].to_numpy(), frame["conf_low"].to_numpy(), frame["conf_high"].to_numpy()


def _quantity(margins: "Margins", texts: pd.DataFrame, titles: Mapping[str, str], shown: list[Any]) -> str:
    """Return the title of the estimates' axis, with each name that has one value and is shown nowhere else."""
    single = {name: texts[name].iloc[0] for name in texts if name not in shown}
    parts = [text if name == "variable" else f"{titles[name]}: {text}" for name, text in single.items()]
    return "\n".join(filter(None, [margins.title, "; ".join(parts)]))
