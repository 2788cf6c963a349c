"""Marginal histograms as a frame and as a figure."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from statsmodels_agg import _plotting
from statsmodels_agg._keywords import check_choice
from statsmodels_agg._typing import FloatArray
from statsmodels_agg.data.composite.tally import Table, Tally
from statsmodels_agg.data.header import Header
from statsmodels_agg.data.histogram.axis import Axis

#: An exact variable with more values than this is drawn in as many equal bins.
_MOST_BARS = 40


def to_frame(header: Header, axes: Mapping[str, Axis], tally: Tally) -> pd.DataFrame:
    labels = pd.Index(header.outcome.observed, tupleize_cols=False)
    margins = pd.Index([", ".join(table.codes) for table in tally.tables])
    found = [np.nonzero(table.counts.T) for table in tally.tables]
    columns = [("margin", margins.repeat([cells.size for cells, _ in found]))]
    for code, factor in header.factors.items():
        bins = np.concatenate(
            [
                table.cells[table.codes.index(code), cells] if code in table.codes else np.full(cells.size, -1)
                for table, (cells, _) in zip(tally.tables, found, strict=True)
            ]
        )
        if code not in axes:
            columns.append((code, pd.Categorical.from_codes(bins, factor.levels)))
            continue
        edges = axes[code].edges
        sides = {code: edges} if axes[code].exact else {f"{code}_lo": edges[:-1], f"{code}_hi": edges[1:]}
        columns += [(name, np.append(values, np.nan)[bins]) for name, values in sides.items()]
    columns.append((header.outcome.name, labels.take(np.concatenate([levels for _, levels in found]))))
    columns.append(("count", np.concatenate([table.counts.T[table.counts.T > 0] for table in tally.tables])))
    # A covariate may share its name with one of the frame's own columns.
    return pd.DataFrame(dict(enumerate(values for _, values in columns))).set_axis(
        [name for name, _ in columns], axis=1
    )


def plot(header: Header, axes: Mapping[str, Axis], tally: Tally, variables: str | Sequence[str] | None, ax: Any) -> Any:
    codes = list(header.factors if variables is None else [variables] if isinstance(variables, str) else variables)
    for code in codes or [None]:
        check_choice("variables", code, header.factors)
    panels = _plotting.panels(len(codes), ax, remedy="Name fewer in variables=.")
    colours = _plotting.level_colours(len(header.level_totals), ordered=header.outcome.ordered)
    for code, panel in zip(codes, panels, strict=True):
        table, axis = tally.table((code,)), axes.get(code)
        assert table is not None
        middles, widths, heights, unit = _bars(table, axis)
        for label, colour, height, top in zip(
            header.outcome.labels, colours, heights, heights.cumsum(axis=0), strict=True
        ):
            panel.bar(middles, height, widths, top - height, color=colour, label=_plotting.plain(label))
        if axis is None:
            panel.set_xticks(middles, [_plotting.plain(header.factors[code].levels[i]) for i in table.cells[0]])
        panel.set(xlabel=_plotting.plain(code), ylabel=unit)
    labels = [_plotting.plain(label) for label in header.outcome.labels]
    panels[0].legend(panels[0].containers[-len(labels) :], labels, title=_plotting.plain(header.outcome.name))
    return panels[0].figure


def _bars(table: Table, axis: Axis | None) -> tuple[FloatArray, FloatArray | float, FloatArray, str]:
    """Return the bars' middles, their widths, their heights with a row per level, and the heights' unit."""
    cells, counts = table.cells[0], table.counts
    if axis is None:
        return cells.astype(float), 0.8, counts, "count"
    if axis.exact and cells.size <= _MOST_BARS:
        return axis.lo[cells], 0.8 * float(np.diff(axis.lo).min(initial=np.ptp(axis.lo) or 1.0)), counts, "count"
    if axis.exact:
        edges = np.linspace(axis.low, axis.high, _MOST_BARS + 1)
    else:
        # An open bin is drawn no wider than all the others together.
        edges = np.unique(np.append(axis.lo, axis.hi))
        if axis.is_open and edges.size > 3:
            edges = np.clip(edges, 2 * edges[1] - edges[-2], 2 * edges[-2] - edges[1])
    bars = np.searchsorted(edges[1:-1], axis.hi[cells])
    heights = np.array([np.bincount(bars, row, edges.size - 1) for row in counts]) / np.diff(edges)
    return (edges[:-1] + edges[1:]) / 2, np.diff(edges), heights, "count per unit"
