"""`histogram`: from any source to a joint histogram."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from statsmodels_agg._keywords import strict_keywords
from statsmodels_agg.design import capture_namespace
from statsmodels_agg.design.request import Request
from statsmodels_agg.kinds.histogram.counts import Threshold
from statsmodels_agg.kinds.histogram.edges import DEFAULT_BINS, check_options
from statsmodels_agg.kinds.histogram.grid import Grid
from statsmodels_agg.kinds.histogram.planning import check_min_count, plan_grid, plan_threshold
from statsmodels_agg.kinds.histogram.summary import Histogram
from statsmodels_agg.kinds.histogram.table import Table
from statsmodels_agg.kinds.scan import Chunk, open_scan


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
        Spread each count over each outcome level's own rows, as the paper allows. This rules out tests.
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

    tables: tuple[Table, ...]

    @classmethod
    def of(cls, grid: Grid, threshold: Threshold, chunk: Chunk) -> "_Pile":
        return cls((Table.of(grid, threshold, chunk),))

    def __add__(self, other: "_Pile") -> "_Pile":
        both = _Pile(self.tables + other.tables)
        sizes = [len(table.counts) + len(table.kept) for table in both.tables]
        return _Pile((both.pooled(),)) if sum(sizes[1:]) > 2 * sizes[0] else both

    def pooled(self) -> Table:
        return self.tables[0] if len(self.tables) == 1 else Table.pooled(self.tables)
