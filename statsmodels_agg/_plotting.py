"""What every plot shares. matplotlib is imported only when a plot is asked for."""

from typing import Any

import numpy as np

from statsmodels_agg._extras import require

_PANEL_INCHES = (3.4, 2.8)
_PANELS_ACROSS = 3
_MAX_PANELS = 60


def axes(ax: Any = None, *, size: tuple[float, float] | None = None) -> Any:
    """Return the user's axes, or those of a new figure of `size` inches."""
    if ax is not None:
        return ax
    return require("matplotlib.pyplot", "plot").subplots(figsize=size, layout="constrained")[1]


def panels(count: int, ax: Any = None, *, remedy: str = "Choose fewer.") -> list[Any]:
    """Return `count` axes: the user's, or a grid in a new figure."""
    if ax is not None:
        given = list(np.ravel(ax))
        if len(given) < count:
            raise ValueError(f"This plot has {count} panels, so ax needs {count} axes, not {len(given)}.")
        return given[:count]
    if count > _MAX_PANELS:
        raise ValueError(f"This plot would have {count:,} panels; the limit is {_MAX_PANELS}. {remedy}")
    across = 2 if count == 4 else min(count, _PANELS_ACROSS)
    down = -(-count // across)
    size = (_PANEL_INCHES[0] * across, _PANEL_INCHES[1] * down) if count > 1 else None
    figure = require("matplotlib.pyplot", "plot").figure(figsize=size, layout="constrained")
    return [figure.add_subplot(down, across, i + 1) for i in range(count)]


def level_colours(count: int, *, ordered: bool) -> list[Any]:
    """Return a colour per level of an outcome: a gradient if the levels have an order or are many."""
    maps = require("matplotlib", "plot").colormaps
    if count > 10 or (ordered and count > 2):
        return list(maps["viridis"](np.linspace(0, 0.85, count)))
    return list(maps["tab10"].colors[:count])


def plain(text: object) -> str:
    """Return a label that matplotlib shows as it is, and does not read as mathematics between dollar signs."""
    return str(text).replace("$", r"\$")
