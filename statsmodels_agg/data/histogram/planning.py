"""Which dimensions a formula needs, and their bins."""

from collections import Counter
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from statsmodels_agg.data.design import Factor
from statsmodels_agg.data.design.values import is_numeric
from statsmodels_agg.data.header import Header
from statsmodels_agg.data.histogram.counts import Threshold
from statsmodels_agg.data.histogram.edges import MAX_BINS, Wanted, bins_by_code, checked_bins, choose_axes
from statsmodels_agg.data.histogram.grid import Dimension, Grid
from statsmodels_agg.data.histogram.quantiles import OFFSET, Column
from statsmodels_agg.data.sources import Chunk, Scan
from statsmodels_agg.errors import UnsupportedError, listing

_SAMPLE_ROWS = 1024


class EveryLevel(NamedTuple):
    """A `min_count` that applies to each level on its own; None is 2 to the number of binned variables."""

    least: float | None = None


def plan_grid(scan: Scan, bins: Any, rule: str, per_class: bool) -> Grid:
    header = scan.header
    derived = _derived(header.factors, bins, scan.sample(_SAMPLE_ROWS))
    own = {code: factor for code, factor in header.factors.items() if code not in derived}
    names = dict.fromkeys(
        name for code, f in header.factors.items() for name in (f.expression.variables if code in derived else [code])
    )
    entries = bins_by_code(bins, own, [name for name in names if name not in own])
    wanted = [w for name, entry in entries.items() for w in _wanted(name, entry, header, per_class)]
    if header.offset:
        wanted.append(Wanted(OFFSET, Column(OFFSET), MAX_BINS))
        names[OFFSET] = None
    axes = choose_axes(scan, wanted, rule)
    if header.offset and not axes[-1].exact:
        raise UnsupportedError(
            f"A histogram keeps its offset exact, and this one has over {MAX_BINS:,} values. Round it, or use "
            "sma.aggregate."
        )
    dimensions = []
    for name in names:
        mine = tuple(axis for axis in axes if axis.name == name)
        dimensions.append(Dimension(mine).shared() if mine else Dimension.of_levels(name, len(own[name].levels)))
    return Grid(tuple(dimensions))


def _wanted(name: str, entry: Any, header: Header, per_class: bool) -> list[Wanted]:
    if not isinstance(entry, Mapping):
        if not (per_class and isinstance(entry, Integral)):
            return [Wanted(name, Column(name), checked_bins(entry, name))]
        entry = dict.fromkeys(header.outcome.observed, entry)
    by_level = _by_level(entry, header, f"bins[{name!r}]")
    return [Wanted(name, Column(name, level=level), checked_bins(own, name)) for level, own in enumerate(by_level)]


def _by_level(entries: Mapping[Any, Any], header: Header, option: str) -> list[Any]:
    if absent := [level for level in header.outcome.observed if level not in entries]:
        raise ValueError(
            f"{option} needs an entry for each level of {header.outcome.name!r}; it lacks {listing(absent)}."
        )
    return [entries[level] for level in header.outcome.observed]


def _derived(factors: Mapping[str, Factor], bins: Any, sample: Chunk) -> set[str]:
    """Return the factors to compute from their variables' bins, since binning them apart would break their link."""
    readers = Counter(name for factor in factors.values() for name in factor.expression.variables)
    edged = {key for key, entry in bins.items() if np.ndim(entry) == 1} if isinstance(bins, Mapping) else set()
    derived = set()
    for code, factor in factors.items():
        variables = factor.expression.variables
        if factor.kind == "bracket":
            raise UnsupportedError(
                f"{code!r} is already binned: fit the frame itself, with its counts as freq_weights."
            )
        if factor.kind != "numeric" or (variables == (code,) and factor.width == 1):
            continue
        named = any(name in edged and not code.startswith("Q(") for name in variables)
        if named or factor.width > 1 or any(readers[name] > 1 for name in variables):
            _check_derivable(factor, sample)
            derived.add(code)
    return derived


def _check_derivable(factor: Factor, sample: Chunk) -> None:
    """Refuse a factor unless it is a function of numbers in its own row, which ``x - x.mean()`` is not."""
    variables = factor.expression.variables
    if variables and all(name in sample.variables and is_numeric(sample.variables[name]) for name in variables):
        # The lower half of the rows has another mean, range and order than the whole.
        order = np.argsort(Column(variables[0]).values(sample))
        half = sample.take(order[: 1 + order.size // 2])
        value = factor.evaluate({name: pd.Series(Column(name).values(half)) for name in variables})
        if np.allclose(np.asarray(value), np.asarray(half.values[factor.code]), rtol=1e-9, atol=1e-12):
            return
    raise UnsupportedError(
        f"{factor.code!r} has to be computed from the bins of its variables, and it is not a function of numbers in one "
        "row. Write an interaction with a factor as x:g, or use sma.aggregate, which takes any formula."
    )


def check_min_count(min_count: Any) -> None:
    if isinstance(min_count, EveryLevel):
        min_count = min_count.least
    for least in min_count.values() if isinstance(min_count, Mapping) else [0 if min_count is None else min_count]:
        if isinstance(least, bool) or not isinstance(least, Real) or not float(least) >= 0:
            raise ValueError(f"min_count must be a count, or a dict from level to count; got {min_count!r}.")


def plan_threshold(min_count: Any, header: Header, grid: Grid) -> Threshold:
    if isinstance(min_count, EveryLevel):
        least = 2.0 ** len(grid.binned) if min_count.least is None else min_count.least
        min_count = dict.fromkeys(header.outcome.observed, least)
    if isinstance(min_count, Mapping):
        return Threshold(np.array(_by_level(min_count, header, "min_count"), dtype=float), per_class=True)
    return Threshold(np.array([min_count or 0], dtype=float))
