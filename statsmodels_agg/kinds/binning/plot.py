"""The picture of a histogram: each variable's margin, stacked by outcome."""

from collections.abc import Callable, Collection, Iterable
from typing import Any

import numpy as np

from statsmodels_agg._keywords import check_choice
from statsmodels_agg._plotting import level_colours, panels, plain
from statsmodels_agg._typing import FloatArray
from statsmodels_agg.errors import UnsupportedError
from statsmodels_agg.kinds.binning.edges import Axis
from statsmodels_agg.kinds.scan.header import Header

_MAX_TICKS, _MAX_LEGEND = 20, 20
#: An exact variable with more values than this is drawn in as many equal bins.
_MOST_BARS = 40


def plot_margins(
    header: Header,
    known: Collection[str],
    margin: Callable[[str], tuple[tuple[Axis, ...], FloatArray]],
    variables: str | Iterable[str] | None,
    ax: Any,
) -> Any:
    """Draw some of the `known` variables. `margin` gives one's axis, or one per level, and weights by level and bin."""
    names = [variables] if isinstance(variables, str) else list(known if variables is None else variables)
    if not names:
        raise UnsupportedError("There is no covariate to plot.")
    for name in names:
        check_choice("variables", name, known)
    all_panels = panels(len(names), ax, remedy="Choose some with variables=.")
    for name, panel in zip(names, all_panels, strict=True):
        axes, weights = margin(name)
        _draw(panel, header, axes, weights / weights.sum())
    first, labels = all_panels[0], [plain(label) for label in header.outcome.labels]
    if len(labels) <= _MAX_LEGEND:
        first.legend(first.patches[: len(labels)], labels, title=plain(header.outcome.name), fontsize="small")
    return first.figure


def _draw(panel: Any, header: Header, axes: tuple[Axis, ...], shares: FloatArray) -> None:
    axis, factor = axes[0], header.factors.get(axes[0].name)
    levels = () if factor is None else factor.levels
    if len(axes) == 1 and axis.exact and not levels and axis.size > _MOST_BARS:
        coarse = Axis(axis.name, np.linspace(axis.low, axis.high, _MOST_BARS + 1), axis.low, axis.high)
        axes, shares = (coarse,), np.array([np.bincount(coarse.locate(axis.edges), row, _MOST_BARS) for row in shares])
    starts, below = np.cumsum([0, *(own.size for own in axes)]), np.zeros(())
    for level, colour in enumerate(level_colours(len(shares), ordered=header.outcome.ordered)):
        own = level if len(axes) > 1 else 0
        edges, heights = _steps(axes[own], shares[level, starts[own] : starts[own + 1]])
        if len(axes) > 1:
            panel.stairs(heights, edges, color=colour, linewidth=1.5)
        else:
            panel.stairs(below + heights, edges, baseline=below, fill=True, color=colour)
            below = below + heights
    panel.set(xlabel=plain(axis.name), ylabel="share" if all(own.exact for own in axes) else "density")
    if 0 < len(levels) <= _MAX_TICKS:
        labels = [plain(level) for level in levels]
        panel.set_xticks(axis.lo, labels, rotation=90 if sum(map(len, labels)) > 24 else 0)


def _steps(axis: Axis, shares: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return edges and heights: bars with gaps for exact values, and a density for bins."""
    if axis.exact:
        half = 0.4 * (np.diff(axis.edges).min() if axis.size > 1 else 1.0)
        return (axis.edges[:, None] + [-half, half]).ravel(), np.column_stack([shares, 0 * shares]).ravel()[:-1]
    # A bin of no width is drawn as part of the one before it.
    wide = axis.hi > axis.lo
    merged = np.bincount((np.cumsum(wide) - 1).clip(min=0), shares)
    edges = np.append(axis.lo[0], axis.hi[wide])
    return edges, merged / np.diff(edges)
