"""From a formula's random terms to a dataset, with the refusals of what cannot be estimated."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from statsmodels_agg._coded import take_rows
from statsmodels_agg._groups import totals_by
from statsmodels_agg._threads import serial_blas
from statsmodels_agg._typing import FloatArray, IntArray
from statsmodels_agg.design import Design
from statsmodels_agg.design.request import Request
from statsmodels_agg.design.selection import Selection
from statsmodels_agg.errors import CollinearityError, UnsupportedError, listing
from statsmodels_agg.estimation.linalg import Cholesky
from statsmodels_agg.families.multilevel import RandomEffects
from statsmodels_agg.kinds.brackets.dataset import BracketDataset
from statsmodels_agg.kinds.dataset import Dataset
from statsmodels_agg.kinds.multilevel.arrangement import Arrangement, RandomFactor, arrange
from statsmodels_agg.kinds.multilevel.brackets import MultilevelBrackets
from statsmodels_agg.kinds.multilevel.dataset import MultilevelDataset
from statsmodels_agg.kinds.rows import SampleDataset
from statsmodels_agg.likelihood.multilevel.crossed import Crossing
from statsmodels_agg.likelihood.multilevel.objective import GroupedRows
from statsmodels_agg.limits import MAX_QUADRATURE_NODES, MAX_QUADRATURE_POINTS


def without_random(selection: Selection, request: Request) -> Selection:
    """Refuse what random effects do not go with, and return the selection for the model that lacks them."""
    request.refuse(
        "sampling_weights",
        because="a multilevel model needs a weight for each level of the sample, and one per row biases the variances. "
        "Fit without random effects, with cov_type='survey'",
    )
    if selection.sample.suppressed is not None:
        raise UnsupportedError("Suppressed cells cannot be combined with random effects. Give the groups dummies.")
    if selection.formula.absorbed:
        raise UnsupportedError(
            "A model takes random effects or absorbed ones, not both. Give few groups dummies with C()."
        )
    for term in selection.formula.random:
        for code in term.right.codes:
            if selection.factors[code].kind == "bracket":
                raise UnsupportedError(f"{code} cannot have a random slope, since its value in each row is not known.")
    return replace(selection, formula=replace(selection.formula, random=()))


def multilevel_dataset(pooled: Dataset, selection: Selection, request: Request) -> MultilevelDataset:
    """Add the formula's random effects to the dataset of the model without them."""
    assert isinstance(pooled, SampleDataset)
    formula, sample = selection.formula, selection.sample
    groupings = tuple(grouping for grouping, _ in selection.groups.values())
    designs = tuple(Design.build(term.right, selection.factors, cuts=False) for term in formula.random)
    schema = replace(pooled.schema, formula=formula, random=designs, groupings=groupings)
    schema.check(ordered=request.ordered)
    joined = Design.joined(designs)
    # Intercepts alone need no memory.
    ones = np.broadcast_to(1.0, (len(selection), len(joined.columns)))
    columns = joined.assemble(selection.values, len(selection)) if any(joined.recipes) else ones
    names = [selection.groups[term.group][0].name for term in formula.random]
    owners = np.repeat(names, [len(design.columns) for design in designs])
    factors = [
        RandomFactor(grouping.name, codes, len(grouping), np.flatnonzero(owners == grouping.name))
        for grouping, codes in selection.groups.values()
    ]
    squares = _mean_squares(columns, sample.weights)
    _check_identified(factors, joined.columns, squares, pooled.facts.nobs)
    ends = np.cumsum([0, *(len(design.columns) for design in designs)])
    terms = tuple(
        RandomEffects.standardised(name, design.columns, squares[first:last, first:last], correlated=term.correlated)
        for name, design, term, first, last in zip(names, designs, formula.random, ends, ends[1:], strict=False)
    )
    for own, group, first in zip(terms, formula.random, ends, strict=False):
        _check_covariance(own, columns[:, first : first + len(own.columns)], selection.groups[group.group][1])
    arrangement = arrange(factors)
    points = _checked_points(request.quadrature, arrangement)
    method = "Laplace" if points == 1 else "adaptive quadrature"
    facts = replace(
        pooled.facts,
        likelihood=", ".join(["multilevel", method, *[pooled.facts.likelihood] * (pooled.exact_rows is None)]),
        groups={factor.name: factor.size for factor in factors},
    )
    order = np.concatenate([factor.columns for factor in arrangement.factors])
    term = GroupedRows(
        pooled.representative.take(arrangement.rows).written_out(),
        (ones if columns is ones else take_rows(columns, arrangement.rows)).T,
        order,
        arrangement.groups,
    )
    shared = schema, facts, sample, pooled.variables
    if isinstance(pooled, BracketDataset):
        return MultilevelBrackets(*shared, pooled, term, terms, arrangement, request.quadrature)
    # Only brackets sort their rows again, and on many rows the order is a large array.
    return MultilevelDataset(*shared, pooled, term, terms, arrangement._replace(rows=order[:0]), request.quadrature)


def _mean_squares(columns: FloatArray, weights: FloatArray | None) -> FloatArray:
    with np.errstate(invalid="ignore", over="ignore"), serial_blas():
        return columns.T @ columns / len(columns) if weights is None else columns.T * weights @ columns / weights.sum()


def _check_identified(factors: list[RandomFactor], names: Sequence[str], squares: FloatArray, nobs: float) -> None:
    for name in np.array(names)[~np.isfinite(squares.diagonal())]:
        raise ValueError(f"{str(name)!r}, which has a random slope, has an infinite value.")
    for factor in factors:
        if not factor.columns.size:
            raise ValueError(f"The random term of {factor.name!r} has no effects. Write (1 | {factor.name}).")
        if factor.size < 2:
            raise CollinearityError(
                f"{factor.name!r} has one group in the rows used, so it has no variance to estimate."
            )
        if factor.size >= nobs:
            raise CollinearityError(
                f"Every group of {factor.name!r} has one observation, so its effects cannot be told from the "
                "outcome's own noise. Remove its random term."
            )
        twins = [other for other in factors if other.size == factor.size and factor.parents(other) is not None]
        own = np.concatenate([twin.columns for twin in twins])
        if Cholesky.of(squares[np.ix_(own, own)]) is None:
            same = f" ({listing(twin.name for twin in twins)} form the same groups)" * (len(twins) > 1)
            raise CollinearityError(
                f"The random effects {listing(names[j] for j in own)} of {factor.name!r} are collinear{same}. Remove "
                "one; a slope without its own intercept is written (0 + x | id). center() a variable far from zero."
            )


def _check_covariance(term: RandomEffects, columns: FloatArray, codes: IntArray) -> None:
    """Refuse a term if some change in its parameters leaves the covariance of every two rows of a group as it is."""
    if len(term.columns) < 2:
        return
    own, size = (columns @ term.basis).T, int(codes.max()) + 1
    sums = np.array([[totals_by(codes, one * other, size) for other in own] for one in own])
    # The sum over pairs of rows of the products of two parameters' effects on the pair's covariance.
    i, j = np.transpose(term.entries)
    gram = np.einsum("abg,cdg->abcd", sums, sums)
    if Cholesky.of(gram[i[:, None], i, j[:, None], j] + gram[i[:, None], j, j[:, None], i]) is None:
        raise CollinearityError(
            f"The data cannot tell apart the variances and correlations of {listing(term.columns)} for {term.group!r}, "
            "as when a variable with a random slope does not vary within groups. Remove the slope, or give each of its "
            f"levels a variance with (0 + C(x) || {term.group})."
        )


def _checked_points(points: Any, arrangement: Arrangement) -> int | None:
    """Return the points per effect, or None if they are to be found."""
    whole = isinstance(points, int | np.integer) and not isinstance(points, bool)
    if points is not None and not (whole and 1 <= points <= MAX_QUADRATURE_POINTS):
        raise ValueError(f"quadrature must be a whole number from 1 to {MAX_QUADRATURE_POINTS}, not {points!r}.")
    width = sum(arrangement.groups.widths)
    if isinstance(arrangement.groups, Crossing):
        if points not in (None, 1):
            raise UnsupportedError(
                f"The factors {listing(f.name for f in arrangement.factors)} are crossed, so only Laplace's "
                "approximation is practical. Leave out quadrature=, or write nested factors as (1 | outer/inner)."
            )
        return 1
    if (points or 3) ** width > MAX_QUADRATURE_NODES:
        raise UnsupportedError(
            f"{points or 3} points for each of {width} effects make more than {MAX_QUADRATURE_NODES:,} nodes. Use "
            "fewer random effects or points; quadrature=1 is Laplace's approximation."
        )
    return None if points is None else int(points)
