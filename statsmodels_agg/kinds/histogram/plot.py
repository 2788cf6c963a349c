"""The picture of a histogram: each dimension's margin, stacked by outcome."""

from typing import Any

import numpy as np

from statsmodels_agg._plotting import level_colours, panels, plain
from statsmodels_agg._typing import FloatArray
from statsmodels_agg.kinds.histogram.axis import Axis
from statsmodels_agg.kinds.histogram.grid import Dimension
from statsmodels_agg.kinds.histogram.table import Table
from statsmodels_agg.kinds.scan.header import Header

_MAX_TICKS, _MAX_LEGEND = 20, 20


def plot_margins(header: Header, table: Table, positions: list[int], ax: Any) -> Any:
    n_levels, counts = len(header.outcome.observed), table.counts
    all_axes = panels(len(positions), ax, remedy="Choose some with variables=.")
    for j, panel in zip(positions, all_axes, strict=True):
        size = table.grid[j].size
        shares = np.bincount(counts.y * size + counts.keys[j], counts.weights, n_levels * size) / counts.weights.sum()
        draw_margin(panel, header, table.grid[j], shares.reshape(n_levels, size))
    if n_levels <= _MAX_LEGEND:
        labels = [plain(label) for label in header.outcome.labels]
        all_axes[0].legend(all_axes[0].patches[:n_levels], labels, title=plain(header.outcome.name), fontsize="small")
    return all_axes[0].figure


def draw_margin(panel: Any, header: Header, dimension: Dimension, shares: FloatArray) -> None:
    """Draw one margin from its share of the data in each level (rows) and bin."""
    colours, below = level_colours(len(shares), ordered=header.outcome.ordered), np.zeros(())
    for level, colour in enumerate(colours):
        own = level if len(dimension.axes) > 1 else 0
        edges, heights = _steps(dimension.axes[own], shares[level, dimension.starts[own] : dimension.starts[own + 1]])
        if len(dimension.axes) > 1:
            panel.stairs(heights, edges, color=colour, linewidth=1.5)
        else:
            panel.stairs(below + heights, edges, baseline=below, fill=True, color=colour)
            below = below + heights
    panel.set(xlabel=plain(dimension.name), ylabel="share" if dimension.exact else "density")
    if dimension.categorical and dimension.size <= _MAX_TICKS:
        labels = [plain(level) for level in header.factors[dimension.name].levels]
        panel.set_xticks(dimension.lo, labels, rotation=90 if sum(map(len, labels)) > 24 else 0)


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
