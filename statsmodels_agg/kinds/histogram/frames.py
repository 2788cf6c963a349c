"""A histogram as pandas frames."""

from typing import Any

import numpy as np
import pandas as pd

from statsmodels_agg._typing import FloatArray
from statsmodels_agg.design import Factor
from statsmodels_agg.design.schema import Schema
from statsmodels_agg.errors import UnsupportedError
from statsmodels_agg.kinds.histogram.axis import Axis
from statsmodels_agg.kinds.histogram.counts import Counts
from statsmodels_agg.kinds.histogram.grid import Dimension, Grid
from statsmodels_agg.kinds.histogram.table import Table
from statsmodels_agg.kinds.scan.header import Header

_BISECTIONS = 64


def counts_frame(header: Header, table: Table) -> pd.DataFrame:
    """Return a row per occupied bin and level, then one per kept row, whose bins have no width."""
    bins = table.counts.take(~table.threshold.thin(table.counts))
    units = Counts.joined([bins, Counts(table.kept.keys, table.kept.totals, table.kept.values[:0])])
    columns: list[tuple[str, Any]] = [(header.outcome.name, pd.Index(header.outcome.observed).take(units.y))]
    for j, dimension in enumerate(table.grid):
        if dimension.exact:
            columns.append((dimension.name, _points(dimension, header.factors.get(dimension.name))[units.keys[j]]))
            continue
        for suffix, limits in (("lo", dimension.lo), ("hi", dimension.hi)):
            columns.append((f"{dimension.name}_{suffix}", np.append(limits[bins.keys[j]], table.kept.values[j])))
    taken = {name for name, _ in columns}
    for name, totals in [("count", units.observations), ("weight", units.weights)][: 1 + header.sampling]:
        while name in taken:
            name += "_"
        columns.append((name, totals))
    return pd.concat([pd.Series(values, name=name) for name, values in columns], axis=1)


def variables_frame(schema: Schema, grid: Grid, numbers: FloatArray) -> pd.DataFrame:
    """Return the formula's variables, given a row of numbers per dimension."""
    columns = {}
    for dimension, own in zip(grid, numbers, strict=True):
        factor = schema.factors.get(dimension.name)
        if factor is None or factor.expression.is_plain:
            name = dimension.name if factor is None else factor.expression.variables[0]
            columns[name] = _points(dimension, factor)[own.astype(np.intp)] if dimension.categorical else own
        elif dimension.variable is not None and (found := _inverted(factor, dimension.variable, own)) is not None:
            columns[dimension.variable.name] = found
    for name in schema.variables:
        if name not in columns:
            raise UnsupportedError(
                f"The histogram holds a term computed from {name!r}, not {name!r} itself, so it cannot average over "
                "that. Pass rows or values with atexog=."
            )
    return pd.DataFrame({name: columns[name] for name in schema.variables}, pd.RangeIndex(numbers.shape[1]))


def _inverted(factor: Factor, variable: Axis, targets: FloatArray) -> FloatArray | None:
    """Return the values of a variable at which its term equals `targets`; None unless the term is monotone."""

    def term(values: FloatArray) -> FloatArray:
        return np.asarray(factor.evaluate({variable.name: pd.Series(values)}))

    with np.errstate(all="ignore"):
        steps = np.sign(np.diff(term(np.linspace(variable.low, variable.high, 1000))))
    if not steps[0] or (steps != steps[0]).any():
        return None
    distinct, positions = np.unique(targets, return_inverse=True)
    found, width = np.full(distinct.size, variable.low), variable.high - variable.low
    for _ in range(_BISECTIONS):
        width /= 2
        found += width * (steps[0] * (distinct - term(np.minimum(found + width, variable.high))) >= 0)
    return found[positions]


def _points(dimension: Dimension, factor: Factor | None) -> Any:
    return pd.Index(factor.levels) if factor is not None and dimension.categorical else dimension.lo
