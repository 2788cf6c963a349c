"""Marginal histograms from published one-way tables and a covariance matrix."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg

from statsmodels_agg._keywords import suggestion
from statsmodels_agg._typing import FloatArray, IntArray
from statsmodels_agg.design import Coded, Expression, Factor, Formula, to_coded
from statsmodels_agg.design.outcome import Outcome, code_outcome
from statsmodels_agg.design.request import Request
from statsmodels_agg.errors import UnsupportedError, listing
from statsmodels_agg.estimation.linalg import Spectrum
from statsmodels_agg.kinds.binning.edges import Axis
from statsmodels_agg.kinds.composite.basis import MomentBasis, own_variable
from statsmodels_agg.kinds.composite.tally import MarginSums, MarginTable, Products
from statsmodels_agg.kinds.composite.within import VariableDensity
from statsmodels_agg.kinds.scan.header import Header

#: Tables may disagree on a level's total by this share, as rounding and suppressed cells make them.
_DISAGREEMENT = 0.01
#: An open bin is closed this many times the span of the finite edges away, where a smooth density has no mass.
_OPEN_REACH = 1e3


class _Read(NamedTuple):
    """One covariate: its factor, its axis if it is numeric, and the bin or level of each row of its table."""

    factor: Factor
    axis: Axis | None
    cells: IntArray


def read_tables(
    request: Request, tables: Any, covariance: Any, mean: Any
) -> tuple[Header, dict[str, Axis], MarginSums]:
    formula = Formula.parse(request.formula)
    if not isinstance(tables, Mapping) or not all(isinstance(table, pd.DataFrame) for table in tables.values()):
        raise TypeError("tables must be a dict from each covariate's name to a DataFrame of counts.")
    if not formula.codes or any(len(term) > 1 for term in formula.right.terms):
        raise UnsupportedError("One-way tables need a formula with at least one covariate and no interactions.")
    expressions = {code: _expression(code, request, tables) for code in formula.codes}
    names = [expression.variables[0] for expression in expressions.values()]
    if len(set(names)) < len(names):
        raise UnsupportedError("Each table can enter the formula only once.")
    outcome, counts = _counts(formula.outcome, {name: tables[name] for name in names}, request)
    read = {
        code: _read(expression, tables[name].index)
        for (code, expression), name in zip(expressions.items(), names, strict=True)
    }
    built = tuple(
        MarginTable((code,), found.cells[None], own, np.zeros((0, own.size))).occupied()
        for (code, found), own in zip(read.items(), counts, strict=True)
    )
    totals = built[0].counts.sum(axis=1)
    factors = {code: found.factor for code, found in read.items()}
    axes = {code: found.axis for code, found in read.items() if found.axis is not None}
    header, basis = (
        Header(formula, outcome, factors, totals, float(totals.sum()), frequency=True),
        MomentBasis.of(formula.right, factors),
    )
    matrix = _covariance(covariance, factors)
    products = Products.of_moments(header.nobs, _means(mean, built, axes, basis, matrix.diagonal()), matrix)
    return header, axes, MarginSums(int(np.ceil(header.nobs)), built, products)


def _expression(code: str, request: Request, tables: Mapping[str, pd.DataFrame]) -> Expression:
    if code.isidentifier() and code not in tables:
        raise ValueError(f"There is no table for {code!r}.{suggestion(code, tables)}")
    expression = Expression.parse(code, request.namespace, list(tables))
    if own_variable(expression) is None:
        raise UnsupportedError(
            f"{code!r} is not a table's own variable. Transform the table's index and the covariance instead."
        )
    return expression


def _counts(name: str, tables: dict[str, pd.DataFrame], request: Request) -> tuple[Outcome, list[FloatArray]]:
    """Return the outcome, and each table's counts with a row per observed level."""
    first, *_ = tables
    columns, counts = tables[first].columns, []
    for key, table in tables.items():
        if table.columns.has_duplicates or table.index.has_duplicates or set(table.columns) != set(columns):
            raise ValueError(
                f"The table for {key!r} needs distinct rows, and one column for each outcome level: {listing(columns)}."
            )
        own = table.reindex(columns=columns).to_numpy(float, na_value=np.nan).T
        if not ((own >= 0) & (own < np.inf)).all() or not own.any():
            raise ValueError(f"The table for {key!r} has a missing, negative or infinite count, or none at all.")
        counts.append(own)
        totals, expected = own.sum(axis=1), counts[0].sum(axis=1)
        if not np.allclose(totals, expected, rtol=_DISAGREEMENT, atol=0):
            raise ValueError(
                f"The tables must count the same rows, but the levels' totals are {listing(expected.tolist())} for "
                f"{first!r} and {listing(totals.tolist())} for {key!r}."
            )
    if columns.hasnans or "All" in columns:
        raise ValueError("The tables' columns must be outcome levels, with none missing and no 'All' total.")
    coded = code_outcome(to_coded(pd.Series(columns)), name, request.levels)
    totals = counts[0].sum(axis=1)
    order = [j for j in np.argsort(coded.codes) if totals[j]]
    return Outcome.of(name, coded, coded.counts(totals)), [own[order] for own in counts]


def _read(expression: Expression, index: pd.Index) -> _Read:
    code = expression.code
    if not code.startswith("C(") and all(isinstance(label, pd.Interval | tuple) for label in index):
        ends = [(label.left, label.right) if isinstance(label, pd.Interval) else label for label in index]
        lo, hi = np.array(ends, dtype=float).T
        edges = np.append(np.sort(lo), hi.max())
        finite = edges[np.isfinite(edges)]
        if not np.array_equal(hi[np.argsort(lo)], edges[1:]) or not (lo < hi).all() or finite.size < 2:
            raise ValueError(
                f"The bins of {code!r} must follow each other with no gap or overlap, and have at least two finite "
                "edges. Write ages 18-24 and 25-34 as (17.5, 24.5) and (24.5, 34.5)."
            )
        low, high = np.clip(edges[[0, -1]], *(finite[[0, -1]] + _OPEN_REACH * np.ptp(finite) * np.array([-1, 1])))
        return _Read(Factor(expression), Axis(code, edges, low, high), np.argsort(np.argsort(lo)).astype(np.int32))
    if index.hasnans:
        raise ValueError(f"The table for {code!r} has a missing label.")
    value = expression.evaluate({expression.variables[0]: pd.Series(index)})
    factor = Factor.of(expression, value)
    if isinstance(conformed := factor.conform(value), Coded):
        return _Read(factor, None, conformed.codes.astype(np.int32))
    if not isinstance(conformed, np.ndarray) or not np.isfinite(conformed).all():
        raise ValueError(f"The table for {code!r} has an infinite label; give an open bin as (lo, inf).")
    values, cells = np.unique(conformed, return_inverse=True)
    return _Read(factor, Axis(code, values, values[0], values[-1], exact=True), cells.astype(np.int32))


def _means(
    given: Any, tables: tuple[MarginTable, ...], axes: Mapping[str, Axis], basis: MomentBasis, variances: FloatArray
) -> FloatArray:
    """Return the mean of the basis's columns; the tables themselves give all but those of binned variables."""
    if given is not None and not isinstance(given, Mapping | pd.Series):
        if np.shape(given) != (len(axes),):
            raise ValueError(f"mean needs a value for each of {listing(axes, 20)}.")
        given = dict(zip(axes, given, strict=True))
    means: list[float] = []
    for table in tables:
        (code,), axis = table.codes, axes.get(table.codes[0])
        shares = table.one_way(code, basis.widths[code] if axis is None else axis.size) / table.counts.sum()
        if axis is None:
            means.extend(shares)
        elif axis.exact:
            means.append(shares @ axis.lo)
        elif given is None:
            means.append(shares @ VariableDensity(axis, shares * table.counts.sum(), variances[len(means)]).means)
        elif (
            shares @ axis.lo - (slack := 1e-9 * np.sqrt(variances[len(means)]))
            <= given.get(code, np.nan)
            <= shares @ axis.hi + slack
        ):
            means.append(given[code])
        else:
            raise ValueError(f"mean needs a value for {code!r} that its table allows; got {given.get(code)}.")
    return np.array(means, dtype=float)


def _covariance(given: Any, factors: Mapping[str, Factor]) -> FloatArray:
    """Return the covariance of the basis's columns. A factor's indicators add to one, which gives the one left out."""
    labelled = isinstance(given, pd.DataFrame)
    labels, blocks = [], []
    for code, factor in factors.items():
        own = [_label(factor, level, given.columns if labelled else None) for level in factor.levels] or [code]
        if not labelled and factor.levels:
            own[0] = None
        if own.count(None) > 1 or (labelled and not factor.levels and code not in given.columns):
            raise ValueError(
                f"covariance lacks {code!r}. Label a number by its name, and each level but one of a factor as "
                f"'{code}[level]'."
            )
        block = np.eye(len(own))[:, [label is not None for label in own]]
        block[[label is None for label in own]] = -1.0
        labels += [label for label in own if label is not None]
        blocks.append(block)
    matrix = np.atleast_2d(np.asarray(given.reindex(index=labels, columns=labels) if labelled else given, dtype=float))
    if matrix.shape != (len(labels),) * 2 or not np.isfinite(matrix).all():
        raise ValueError(f"covariance needs a row and a column of finite numbers for each of {listing(labels, 20)}.")
    spreads = np.sqrt(np.abs(matrix.diagonal()))
    if (np.abs(matrix - matrix.T) > 1e-6 * np.outer(spreads, spreads)).any() or Spectrum.of(matrix).values[0] < -1e-8:
        raise ValueError("covariance must be symmetric and positive semi-definite.")
    expansion = linalg.block_diag(*blocks)
    return expansion @ matrix @ expansion.T


def _label(factor: Factor, level: Any, known: pd.Index | None) -> str | None:
    """Return the name of a level's indicator among those known: ours, patsy's or that of `pandas.get_dummies`."""
    code, (name,) = factor.code, factor.expression.variables
    spellings = (f"{code}[{level}]", f"{code}[T.{level}]", f"{name}[{level}]", f"{name}_{level}")
    return next((label for label in spellings if known is None or label in known), None)
