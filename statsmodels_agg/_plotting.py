"""What every plot shares. matplotlib is imported only when a plot is asked for."""

import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from statsmodels_agg._extras import require

_PANEL_INCHES = (3.4, 2.8)
_PANELS_ACROSS = 3
_MAX_PANELS = 60
#: More series than this get a sample of themselves in a legend or along an axis.
_MAX_LABELS = 12
#: The characters that fit along an inch of axis.
_CHARACTERS = 9
_LAYER = "statsmodels_agg layer "
_GRADIENTS = (("viridis", 0, 0.85), ("YlOrRd", 0.8, 0.35), ("RdPu", 0.95, 0.35), ("Greys", 0.95, 0.45))

GUIDE = {"color": "0.45", "linewidth": 0.8, "zorder": 0}


def axes(ax: Any = None, *, size: tuple[float, float] | None = None) -> Any:
    """Return the user's axes, or those of a new figure of `size` inches."""
    if ax is not None:
        return ax
    return require("matplotlib.pyplot", "plot").subplots(figsize=size, layout="constrained")[1]


def panels(
    count: int,
    ax: Any = None,
    *,
    remedy: str = "Choose fewer.",
    size: tuple[float, float] | None = None,
    shared: bool = False,
) -> list[Any]:
    """Return `count` axes: the user's, or a grid in a new figure, each of `size` inches and on `shared` scales."""
    if ax is not None:
        given = list(np.ravel(ax))
        if len(given) < count:
            raise ValueError(f"This plot has {count} panels, so ax needs {count} axes, not {len(given)}.")
        return given[:count]
    if count > _MAX_PANELS:
        raise ValueError(f"This plot would have {count:,} panels; the limit is {_MAX_PANELS}. {remedy}")
    across = 2 if count == 4 else min(count, _PANELS_ACROSS)
    down = -(-count // across)
    width, height = size or _PANEL_INCHES
    inches = (width * across + shared, height * down + shared / 3) if count > 1 else size
    figure = require("matplotlib.pyplot", "plot").figure(figsize=inches, layout="constrained")
    grid = figure.subplots(down, across, sharey=shared, squeeze=False).ravel().tolist()
    for panel in grid[1:count] if shared else ():
        panel.sharex(grid[0])
    for spare in grid[count:]:
        spare.remove()
    return grid[:count]


def level_colours(count: int, *, ordered: bool, layer: int = 0, used: int = 0) -> list[Any]:
    """Return a colour per level: a gradient if they have an order or are many. Each `layer` has its own colours."""
    maps = require("matplotlib", "plot").colormaps
    if count > 10 or (ordered and count > 2):
        name, first, last = _GRADIENTS[layer % len(_GRADIENTS)]
        return list(maps[name](np.linspace(first, last, count)))
    colours = [*maps["tab10"].colors, *maps["tab20b"].colors[::2]]
    return [colours[(used + k) % len(colours)] for k in range(count)]


class Layer(NamedTuple):
    """One call's series on some axes. It differs in colour, dashes and markers from those that were drawn before."""

    ax: Any
    number: int
    used: int

    @classmethod
    def on(cls, ax: Any) -> "Layer":
        earlier = [line.get_gid() for line in _series(ax)]
        return cls(ax, len(set(earlier)), len(earlier))

    def colours(self, count: int, *, ordered: bool) -> list[Any]:
        return level_colours(count, ordered=ordered, layer=self.number, used=self.used)

    def dodge(self, k: int, count: int) -> float:
        """Return the shift of series k from its category's place, so that no intervals overprint."""
        gap = min(0.2, 0.7 / count)
        return gap * (k - (count - 1) / 2 + (1 if count == 1 else 1 / 3) * ((self.number + 1) % 3 - 1))

    def curve(self, x: Any, y: Any, low: Any, high: Any, colour: Any, label: str) -> None:
        self.ax.fill_between(x, low, high, color=colour, alpha=0.2, linewidth=0)
        dashes, marker = ("-", "--", ":", "-.")[self.number % 4], "o" if len(x) <= _MAX_LABELS else ""
        self.ax.plot(x, y, linestyle=dashes, marker=marker, markersize=3, **self._style(colour, label))

    def points(self, at: Any, y: Any, low: Any, high: Any, colour: Any, label: str, *, sideways: bool) -> None:
        (self.ax.hlines if sideways else self.ax.vlines)(at, low, high, color=colour)
        marker = "osD^"[self.number % 4]
        self.ax.plot(*((y, at) if sideways else (at, y)), marker, markersize=5, **self._style(colour, label))

    def _style(self, colour: Any, label: str) -> dict[str, Any]:
        # A space keeps matplotlib from hiding a label that starts with an underscore.
        return {"color": colour, "gid": f"{_LAYER}{self.number}", "label": " " * label.startswith("_") + label}


def _series(ax: Any) -> list[Any]:
    return [line for line in ax.lines if (line.get_gid() or "").startswith(_LAYER)]


def categories(ax: Any, names: Sequence[str], *, sideways: bool) -> dict[str, float]:
    """Name categories along an axis so that none overprint, and return their places. Earlier layers' keep theirs."""
    axis, texts = ax.yaxis if sideways else ax.xaxis, [plain(name) for name in names]
    known = {text: float(i) for i, text in enumerate(texts)}
    if _series(ax):
        earlier = axis.get_major_formatter().format_ticks(ticks := axis.get_majorticklocs())
        known = {text.replace("\n", " "): tick for text, tick in zip(earlier, ticks, strict=True)}
        for text in texts:
            known.setdefault(text, max(known.values()) + 1)
    labels, ticks, options = list(known), list(known.values()), dict[str, Any]()
    room = _CHARACTERS * ax.get_position().width * ax.figure.get_figwidth() * 0.9 / len(labels)
    if not sideways and max(map(len, labels)) > room + (room > 1.5) / 2:
        wrapped = [
            textwrap.wrap(text, max(int(room), 1), break_long_words=False, break_on_hyphens=False) for text in labels
        ]
        if all(len(lines) <= 3 and max(map(len, lines), default=0) <= room for lines in wrapped):
            labels = ["\n".join(lines) for lines in wrapped]
        else:
            options = {"rotation": 40 if room > 3.5 else 90, "ha": "right", "va": "center", "rotation_mode": "anchor"}
            options["fontsize"] = min(10.0, 6.5 * room)
    axis.set_ticks(ticks, labels, **options)
    ax.set_ylim(max(ticks) + 0.6, -0.6) if sideways else ax.set_xlim(-0.6, max(ticks) + 0.6)
    return {name: known[text] for name, text in zip(names, texts, strict=True)}


def name_axes(grid: Sequence[Any], figure: Any, x: str, y: str) -> None:
    """Name the axes of each panel, or once for a whole figure."""
    if figure is None:
        for panel in grid:
            panel.set(xlabel=x, ylabel=y)
        return
    figure.supxlabel(x, fontsize="medium")
    figure.supylabel(y, fontsize="medium", ma="center")


def probability_axis(ax: Any, highest: float) -> None:
    """Run the y axis from zero to past the highest value, of this layer or of an earlier one."""
    earlier = ax.get_ylim()[1] if Layer.on(ax).number > 1 else 0.0
    ax.set_ylim(0, min(max(1.05 * highest if highest > 0 else 1.0, earlier), 1))


def legend(ax: Any, figure: Any, title: str) -> None:
    """Name every layer's series beside the axes, or beside a whole figure."""
    lines = [line for line in _series(ax) if line.get_label()[:1] not in ("", "_")]
    if shown := [lines[k] for k in some(len(lines), _MAX_LABELS * Layer.on(ax).number)]:
        place = {"loc": "outside right center"} if figure else {"loc": "center left", "bbox_to_anchor": (1, 0.5)}
        (figure or ax).legend(handles=shown, title=title, frameon=False, **place)


def some(count: int, most: int = _MAX_LABELS) -> list[int]:
    """Return evenly spread positions among `count`."""
    return np.unique(np.linspace(0, count - 1, min(count, most)).round().astype(int)).tolist()


def plain(text: object) -> str:
    """Return a label that matplotlib shows as it is, and does not read as mathematics between dollar signs."""
    return str(text).replace("$", r"\$")
