"""Marginal histograms as a frame and as a figure."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from statsmodels_agg import _plotting
from statsmodels_agg._keywords import check_choice
from statsmodels_agg.kinds.composite.tally import Tally
from statsmodels_agg.kinds.histogram.axis import Axis
from statsmodels_agg.kinds.histogram.grid import Dimension
from statsmodels_agg.kinds.histogram.plot import draw_margin
from statsmodels_agg.kinds.scan.header import Header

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
    for code in codes or [""]:
        check_choice("variables", code, header.factors)
    panels = _plotting.panels(len(codes), ax, remedy="Name fewer in variables=.")
    for code, panel in zip(codes, panels, strict=True):
        table = next(table for table in tally.tables if code in table.codes)
        bins, n_levels = table.cells[table.codes.index(code)], len(header.factors[code].levels)
        dimension = Dimension((axes[code],)) if code in axes else Dimension.of_levels(code, n_levels)
        if code in axes and axes[code].exact and dimension.size > _MOST_BARS:
            axis = axes[code]
            coarse = Axis(code, np.linspace(axis.low, axis.high, _MOST_BARS + 1), axis.low, axis.high)
            dimension, bins = Dimension((coarse,)), coarse.locate(axis.edges)[bins]
        shares = np.array([np.bincount(bins, row, dimension.size) for row in table.counts]) / table.counts.sum()
        draw_margin(panel, header, dimension, shares)
    labels = [_plotting.plain(label) for label in header.outcome.labels]
    panels[0].legend(panels[0].patches[: len(labels)], labels, title=_plotting.plain(header.outcome.name))
    return panels[0].figure
