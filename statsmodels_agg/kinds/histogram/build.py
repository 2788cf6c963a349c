"""`histogram`: choose the dimensions that a formula needs and their bins, and count any source in them."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from statsmodels_agg._keywords import strict_keywords
from statsmodels_agg.design import Factor, capture_namespace
from statsmodels_agg.design.request import Request
from statsmodels_agg.design.values import is_numeric
from statsmodels_agg.errors import UnsupportedError, listing
from statsmodels_agg.kinds.binning.edges import (
    DEFAULT_BINS,
    MAX_BINS,
    Axis,
    BinRequest,
    bins_by_code,
    check_options,
    checked_bins,
    choose_axes,
)
from statsmodels_agg.kinds.binning.quantiles import OFFSET, Column
from statsmodels_agg.kinds.histogram.grid import BinGrid, Dimension, Threshold
from statsmodels_agg.kinds.histogram.summary import Histogram
from statsmodels_agg.kinds.histogram.table import JointTable
from statsmodels_agg.kinds.scan import Chunk, Scan, open_scan
from statsmodels_agg.kinds.scan.header import Header

_SAMPLE_ROWS = 1024


@strict_keywords
def histogram(
    formula: str,
    source: Any,
    *,
    bins: Any = DEFAULT_BINS,
    edges: str = "balanced",
    per_class: bool = False,
    min_count: Any = None,
    levels: Any = None,
    freq_weights: Any = None,
    sampling_weights: Any = None,
    offset: Any = None,
    subset: Any = None,
    missing: str = "drop",
    eval_env: Any = 0,
) -> Histogram:
    """Count each outcome level in the joint bins of a formula's covariates.

    A model fitted to the result maximises the sum over levels k and bins b of s_kb log <P(y = k | x)>_b, where s_kb is
    the count and <.>_b the mean over the bin (Whitaker, Beranger and Sisson, 2021).

    Parameters
    ----------
    formula : str
        Factors, the offset and variables with no more distinct values than bins stay exact. Interactions, and terms
        that share a variable, are computed from that variable's one bin.
    source : frame, path, glob, Dask frame or iterable of frames
    bins : int or dict
        A count for every variable, or a dict from variable to a count or to edges. Bins are (lo, hi], the first
        includes its lower edge, and the outer edges may be infinite. An entry may itself be a dict by outcome level.
    edges : {"balanced", "equal", "quantile", "order"}
        How a count is spread. "balanced" lies between equal widths and equal counts, and suits skewed variables.
        "order" breaks at order statistics, and keeps the values on the breaks exact.
    per_class : bool
        BinShape each count over each outcome level's own rows, as the paper allows. This rules out tests.
    min_count : number or dict, optional
        A bin with fewer observations keeps its rows, which enter the likelihood exactly. A dict from level to count
        applies to each level on its own, as in the paper, and rules out tests.
    levels, freq_weights, sampling_weights, offset, subset, missing, eval_env
        As for the models.

    Returns
    -------
    Histogram

    Examples
    --------
    >>> import statsmodels_agg as sma
    >>> import statsmodels_agg.formula as smaf
    >>> from statsmodels.datasets import anes96
    >>> hist = sma.histogram("PID ~ age + selfLR", anes96.load_pandas().data, bins=8)
    >>> list(hist.to_frame().columns)
    ['PID', 'age_lo', 'age_hi', 'selfLR', 'count']
    >>> print(round(smaf.ologit("PID ~ age + selfLR", hist).fit().params["selfLR"], 1))
    1.0
    """
    check_options(bins, edges)
    check_min_count(min_count)
    options = {"freq_weights": freq_weights, "sampling_weights": sampling_weights, "offset": offset, "subset": subset}
    scan = open_scan(source, Request(formula, capture_namespace(eval_env), levels=levels, missing=missing, **options))
    grid = plan_grid(scan, bins, edges, per_class)
    pile = scan.reduce(partial(_Pile.of, grid, plan_threshold(min_count, scan.header, grid)), "Counting")
    return Histogram(scan.header, pile.pooled())


@dataclass(frozen=True, eq=False)
class _Pile:
    """Tables of chunks. They are pooled once the later ones outgrow the first, which keeps the total work linear."""

    tables: tuple[JointTable, ...]

    @classmethod
    def of(cls, grid: BinGrid, threshold: Threshold, chunk: Chunk) -> "_Pile":
        return cls((JointTable.of(grid, threshold, chunk),))

    def __add__(self, other: "_Pile") -> "_Pile":
        both = _Pile(self.tables + other.tables)
        sizes = [len(table.counts) + len(table.kept) for table in both.tables]
        return _Pile((both.pooled(),)) if sum(sizes[1:]) > 2 * sizes[0] else both

    def pooled(self) -> JointTable:
        return self.tables[0] if len(self.tables) == 1 else JointTable.pooled(self.tables)


class EveryLevel(NamedTuple):
    """A `min_count` that applies to each level on its own; None is 2 to the number of binned variables."""

    least: float | None = None


def plan_grid(scan: Scan, bins: Any, rule: str, per_class: bool) -> BinGrid:
    header, sample = scan.header, scan.sample(_SAMPLE_ROWS)
    derived = _derived(header.factors, bins, sample)
    own = {code: factor for code, factor in header.factors.items() if code not in derived}
    names = dict.fromkeys(
        name for code, f in header.factors.items() for name in (f.expression.variables if code in derived else [code])
    )
    entries = bins_by_code(bins, own, [name for name in names if name not in own])
    wanted = [w for name, entry in entries.items() for w in _wanted(name, entry, header, per_class)]
    behind = {code: name for code, f in own.items() if (name := _variable_behind(f, sample))}
    wanted += [BinRequest(name, Column(name), np.array([-np.inf, np.inf])) for name in behind.values()]
    if header.offset:
        wanted.append(BinRequest(OFFSET, Column(OFFSET), MAX_BINS))
    axes: dict[str, tuple[Axis, ...]] = {}
    for axis in choose_axes(scan, wanted, rule):
        axes[axis.name] = (*axes.get(axis.name, ()), axis)
    if header.offset and not axes[OFFSET][0].exact:
        raise UnsupportedError(
            f"A histogram keeps its offset exact, and this one has over {MAX_BINS:,} values. Round it, or use "
            "sma.aggregate."
        )

    def dimension(name: str) -> Dimension:
        if name not in axes:
            return Dimension.of_levels(name, len(own[name].levels))
        return Dimension(axes[name], variable=axes[behind[name]][0] if name in behind else None).shared()

    return BinGrid(tuple(map(dimension, [*names, OFFSET] if header.offset else names)))


def _variable_behind(factor: Factor, sample: Chunk) -> str | None:
    """Return the one variable that a numeric term is computed from, if that is what it is."""
    names = factor.expression.variables
    transformed = factor.kind == "numeric" and len(names) == 1 and names[0] != factor.code
    return names[0] if transformed and _is_rowwise(factor, sample) else None


def _wanted(name: str, entry: Any, header: Header, per_class: bool) -> list[BinRequest]:
    if not isinstance(entry, Mapping):
        if not (per_class and isinstance(entry, Integral)):
            return [BinRequest(name, Column(name), checked_bins(entry, name))]
        entry = dict.fromkeys(header.outcome.observed, entry)
    by_level = _by_level(entry, header, f"bins[{name!r}]")
    return [BinRequest(name, Column(name, level=level), checked_bins(own, name)) for level, own in enumerate(by_level)]


def _by_level(entries: Mapping[Any, Any], header: Header, option: str) -> list[Any]:
    if absent := [level for level in header.outcome.observed if level not in entries]:
        raise ValueError(
            f"{option} needs an entry for each level of {header.outcome.name!r}; it lacks {listing(absent)}."
        )
    return [entries[level] for level in header.outcome.observed]


def _derived(factors: Mapping[str, Factor], bins: Any, sample: Chunk) -> set[str]:
    """Return the factors to compute from their variables' bins, since binning them apart would break their link."""
    # A term that deals with missing values, such as the flag beside a filled variable, stands alone.
    readers = Counter(name for factor in factors.values() for name in _complete_variables(factor))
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
        named = not factor.expression.is_plain and not edged.isdisjoint(variables)
        if named or factor.width > 1 or any(readers[name] > 1 for name in variables):
            if not _is_rowwise(factor, sample):
                raise UnsupportedError(
                    f"{code!r} has to be computed from the bins of its variables, and it is not a function of complete "
                    "numbers in one row. Write an interaction with a factor as x:g, or use sma.aggregate."
                )
            derived.add(code)
    return derived


def _complete_variables(factor: Factor) -> tuple[str, ...]:
    expression = factor.expression
    return expression.variables if expression.program is None or factor.code.startswith("C(") else expression.required


def _is_rowwise(factor: Factor, sample: Chunk) -> bool:
    """Whether a factor is a function of numbers in its own row, which ``x - x.mean()`` is not."""
    # An expression that does not require all its variables takes missing values, which no bin holds.
    names = factor.expression.required
    if not names or set(names) != set(factor.expression.variables):
        return False
    if not all(name in sample.variables and is_numeric(sample.variables[name]) for name in names):
        return False
    if factor.expression.reads_other_rows:
        return False
    # Bins hold doubles, on which a condition may differ from what it is on the column's own type.
    try:
        value = factor.evaluate({name: pd.Series(Column(name).values(sample)) for name in names})
    except ValueError:
        return False
    return np.allclose(np.asarray(value), np.asarray(sample.values[factor.code]), rtol=1e-5, atol=1e-6)


def check_min_count(min_count: Any) -> None:
    if isinstance(min_count, EveryLevel):
        min_count = min_count.least
    for least in min_count.values() if isinstance(min_count, Mapping) else [0 if min_count is None else min_count]:
        if isinstance(least, bool) or not isinstance(least, Real) or not float(least) >= 0:
            raise ValueError(f"min_count must be a count, or a dict from level to count; got {min_count!r}.")


def plan_threshold(min_count: Any, header: Header, grid: BinGrid) -> Threshold:
    if isinstance(min_count, EveryLevel):
        least = 2.0 ** len(grid.binned) if min_count.least is None else min_count.least
        min_count = dict.fromkeys(header.outcome.observed, least)
    if isinstance(min_count, Mapping):
        return Threshold(np.array(_by_level(min_count, header, "min_count"), dtype=float), per_class=True)
    return Threshold(np.array([min_count or 0], dtype=float))
