"""Build marginal histograms from any source."""

import itertools
from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

import numpy as np

from statsmodels_agg._keywords import check_choice, strict_keywords
from statsmodels_agg.design import Factor, capture_namespace
from statsmodels_agg.design.request import Request
from statsmodels_agg.errors import UnsupportedError, listing
from statsmodels_agg.kinds.binning.edges import (
    DEFAULT_BINS,
    Axis,
    BinRequest,
    bins_by_code,
    check_options,
    checked_bins,
    choose_axes,
)
from statsmodels_agg.kinds.binning.quantiles import Column
from statsmodels_agg.kinds.composite.basis import USE_CELLS, MomentBasis, margin_codes
from statsmodels_agg.kinds.composite.summary import MarginalHistograms
from statsmodels_agg.kinds.composite.tally import MarginCounter
from statsmodels_agg.kinds.scan import Chunk, Scan, open_scan
from statsmodels_agg.kinds.scan.header import Header
from statsmodels_agg.limits import check_memory

#: The most counts (cells times outcome levels) in all tables; each has its replicates.
MAX_COUNTS = 400_000
MAX_BINNED_PER_MARGIN = 4

_CENTRE_ROWS = 1 << 10
#: Replicates: the fewest, the usual number, and how many each constraint of a test of proportional odds should have.
_FEWEST, _USUAL, _PER_CONSTRAINT = 256, 512, 5
#: More replicates than the fewest are kept only while they take less than this.
_REPLICATE_BYTES = 32 << 20
_UNBINNED_BYTES_PER_COUNT = 40


@strict_keywords
def marginal_histograms(
    formula: str,
    source: Any,
    *,
    bins: Any = DEFAULT_BINS,
    order: int = 1,
    edges: str = "balanced",
    levels: Sequence[Any] | None = None,
    freq_weights: Any = None,
    sampling_weights: Any = None,
    offset: Any = None,
    subset: Any = None,
    missing: str = "drop",
    eval_env: Any = 0,
) -> MarginalHistograms:
    """Count the outcome's levels by each covariate, or each pair, for a composite likelihood.

    The size grows with the number of covariates, or its square, where a joint histogram's grows exponentially. A fit
    maximises the sum over margins I, cells b and levels k of s_Ikb log P(y = k | x_I in b). The covariates that a
    margin omits are allowed for through the mean and covariance of all, as the model's ``omitted=`` says. That is
    accurate for roughly normal covariates. With others the standard errors include its bias; `aggregate` has none.

    Parameters
    ----------
    formula : str
        Variables that interact share a margin.
    source : frame, path, glob, Dask frame or iterable of frames
    bins : int, dict or None
        A count, or a dict from column to a count or to edges. A column with no more distinct values than its count
        stays exact. None keeps every value, so that the summary is larger than the rows.
    order : {1, 2}
        The number of covariates in a margin.
    edges : {"balanced", "equal", "quantile", "order"}
        How a count of bins is spread. "order" breaks at order statistics, and keeps the rows on a break exact.
    levels, freq_weights, sampling_weights, subset, missing, eval_env
        As for the models.
    offset
        Refused; the other builders take one.

    Examples
    --------
    >>> import statsmodels_agg as sma, statsmodels_agg.formula as smaf
    >>> from statsmodels.datasets import anes96
    >>> margins = sma.marginal_histograms("PID ~ age + educ + income", anes96.load_pandas().data, bins=12)
    >>> res = smaf.ologit("PID ~ age + educ + income", margins).fit()
    >>> print(round(res.params["income"], 2))
    0.06
    """
    check_choice("order", order, (1, 2))
    check_options(DEFAULT_BINS if bins is None else bins, edges)
    request = Request(
        formula,
        capture_namespace(eval_env),
        levels=levels,
        freq_weights=freq_weights,
        sampling_weights=sampling_weights,
        offset=offset,
        subset=subset,
        missing=missing,
    )
    request.refuse("offset", because="margins have no place for one. Make it a covariate, or use sma.aggregate")
    scan = open_scan(source, request)
    header = scan.header
    _check_factors(header.factors)
    basis = MomentBasis.of(header.formula.right, header.factors)
    margins = margin_codes(basis, header.factors, {}, order)
    if bins is None:
        return _unbinned(scan, basis, margins, int(order))
    entries = bins_by_code(bins, header.factors)
    wanted = [BinRequest(code, Column(code), checked_bins(entry, code)) for code, entry in entries.items()]
    axes = dict(zip(entries, choose_axes(scan, wanted, edges), strict=True))
    n_counts = _checked_size(header, axes, margins)
    tally = scan.reduce(_counter(scan, basis, axes, margins, n_counts), "Counting margins")
    return MarginalHistograms(scan.header, int(order), axes, tally.occupied())


def _unbinned(scan: Scan, basis: MomentBasis, margins: list[tuple[str, ...]], order: int) -> MarginalHistograms:
    header = scan.header
    n_bytes = _UNBINNED_BYTES_PER_COUNT * scan.n_rows * len(margins) * len(header.level_totals)
    check_memory(n_bytes, "Unbinned margins", "Give a number of bins.")
    rows = Chunk.joined(scan.reduce(_listed, "Reading rows"))
    axes, positions = {}, {}
    for code in (code for code, factor in header.factors.items() if factor.kind == "numeric"):
        values, positions[code] = np.unique(Column(code).values(rows), return_inverse=True)
        axes[code] = Axis(code, values, values[0], values[-1], exact=True)
    return MarginalHistograms(
        scan.header, order, axes, _counter(scan, basis, axes, margins, 0).unbinned(rows, positions)
    )


def _listed(chunk: Chunk) -> list[Chunk]:
    return [chunk]


def _counter(
    scan: Scan, basis: MomentBasis, axes: Mapping[str, Axis], margins: list[tuple[str, ...]], n_counts: int
) -> MarginCounter:
    n_levels = len(scan.header.level_totals)
    centre = np.median(basis.columns(scan.sample(_CENTRE_ROWS).values), axis=1)
    wanted, size = max(_USUAL, _PER_CONSTRAINT * basis.size * (n_levels - 2)), _FEWEST
    while size < wanted and 2 * size * 4 * (n_counts + basis.size**2) < _REPLICATE_BYTES:
        size *= 2
    return MarginCounter(basis, axes, margins, centre, n_levels, size)


def _check_factors(factors: Mapping[str, Factor]) -> None:
    if not factors:
        raise UnsupportedError("Marginal histograms need at least one covariate.")
    for code, factor in factors.items():
        if factor.kind == "bracket":
            raise UnsupportedError(
                f"{code!r} is already binned, and the margins need exact values for their covariance. Fit the frame "
                "itself, or use MarginalHistograms.from_tables."
            )
        if factor.width > 1:
            raise UnsupportedError(f"{code!r} has {factor.width} columns, which cannot be binned apart. {USE_CELLS}")


def _checked_size(header: Header, axes: Mapping[str, Axis], margins: list[tuple[str, ...]]) -> int:
    """Return the number of counts in all tables, or refuse tables that would be wrong or too large."""
    binned = {code for code, axis in axes.items() if not axis.exact}
    for (a, first), (b, second) in itertools.combinations(header.factors.items(), 2):
        if binned & {a, b} and set(first.expression.variables) & set(second.expression.variables):
            raise UnsupportedError(
                f"{a!r} and {b!r} come from the same column, so they cannot be binned apart. {USE_CELLS}"
            )
    sizes = {code: axes[code].size if code in axes else len(factor.levels) for code, factor in header.factors.items()}
    cells = {codes: prod(sizes[code] for code in codes) for codes in margins}
    n_counts, largest = len(header.level_totals) * sum(cells.values()), max(cells, key=cells.__getitem__)
    if n_counts > MAX_COUNTS:
        raise UnsupportedError(
            f"The margins would hold {n_counts:,} counts, the most for {listing(largest)}; the limit is "
            f"{MAX_COUNTS:,}. Use fewer bins or interactions, or order=1. {USE_CELLS}"
        )
    for codes in margins:
        if len(binned.intersection(codes)) > MAX_BINNED_PER_MARGIN:
            raise UnsupportedError(
                f"Interactions put {listing(codes)} in one margin; the limit is {MAX_BINNED_PER_MARGIN} binned "
                f"variables. {USE_CELLS}"
            )
    return n_counts
