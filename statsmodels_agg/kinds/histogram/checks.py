"""What a fit assumes inside the bins, how far it depends on that, and when that is too far."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from statsmodels_agg._typing import FloatArray, IntArray
from statsmodels_agg.design import Design
from statsmodels_agg.errors import EstimationError, SeparationError, UnsupportedError, listing
from statsmodels_agg.estimation import diagnosis
from statsmodels_agg.estimation.linalg import Cholesky, Spectrum, diagonal_scale, inverse
from statsmodels_agg.estimation.newton import Estimate, newton
from statsmodels_agg.families import Family
from statsmodels_agg.kinds.binning.sensitivity import NEAR_PROXY, Sensitivity
from statsmodels_agg.kinds.dataset import Assessment
from statsmodels_agg.kinds.histogram.grid import BinGrid
from statsmodels_agg.kinds.histogram.table import JointTable
from statsmodels_agg.kinds.histogram.terms import BinnedDesign
from statsmodels_agg.likelihood.objective import Likelihood
from statsmodels_agg.likelihood.rows import Rows
from statsmodels_agg.likelihood.term import Term

#: The share of a variable's own variance inside bins that is worth a note.
_UNRESOLVED = 0.2
#: The same for the share of its variance that is lost by pulling in its far values.
_PULLED_IN = 0.5

_DENSITIES = {
    "smooth": "The density inside a bin is smooth, and estimated from the bins' own moments, pooled over the outcome. "
    "Standard errors allow for the error of estimating it.",
    "uniform": "The density inside a bin is assumed to be uniform.",
}
#: An estimate is refused if the rival density moves a slope by this share of it, and by so many standard errors.
_MATERIAL_SHARE, _MATERIAL_ERRORS = 0.2, 3.0
_SAMPLED_UNITS = 5000
#: Standard deviations of the index inside one bin. Smooth bins have a few nodes, and uniform ones are exact.
_STEEP = {"smooth": 3.0, "uniform": 50.0}
#: How often the density alone may make a 5% test reject a true null. A uniform one has to be asked for.
WORST_SIZE = {"smooth": 0.07, "uniform": 0.3}
#: Beside a near-proxy, no more than this share of a variable's residual may lie inside its bins, unless that is worth
#: fewer than so many rows, whose sampling error is then the larger one.
_PROXY_UNRESOLVED, _PROXY_ROWS = 0.05, 300

FINER = "Use more bins, with the default edges; or sma.aggregate, which needs no density."


def notes(table: JointTable, within: str) -> Iterator[str]:
    binned = [table.grid[j] for j in table.grid.binned]
    sizes = ", ".join(f"{dimension.name} ({max(axis.size for axis in dimension.axes)})" for dimension in binned)
    yield f"Binned: {sizes}. {_DENSITIES[within]}"
    if opened := [dimension.name for dimension in binned if any(axis.is_open for axis in dimension.axes)]:
        yield f"The open bins of {listing(opened)} end at the most extreme value in the data."
    if within == "smooth":
        yield from _smooth_notes(table)
    if len(table.kept):
        yield f"{table.kept.observations.sum():,.10g} observations in thin bins are exact."


def _smooth_notes(table: JointTable) -> Iterator[str]:
    """Name the variables whose slopes rest on detail that the density does not have."""
    grid, density = table.grid, table.smooth_density
    if (shares := _unresolved(table)[0]).max() > _UNRESOLVED:
        yield (
            f"Given the other binned variables, about {shares.max():.0%} of the variance of "
            f"{grid[grid.binned[shares.argmax()]].name} lies inside its bins. Unless the model is exactly right, "
            "the rows may give another slope; more bins would show it."
        )
    variances = table.scatter.products.diagonal() / table.scatter.weight
    for j, retained in zip(grid.binned, density.covariance.diagonal(), strict=True):
        if retained < (1 - _PULLED_IN) * variances[j]:
            (axis,) = grid[j].axes
            yield (
                f"{axis.name} runs from {axis.low:.6g} to {axis.high:.6g}, and most of its variance comes from a few "
                "far values, which the density pulls in. Unless they follow the model, as codes for missing values "
                "do not, the rows give another slope."
            )


def _unresolved(table: JointTable) -> tuple[FloatArray, FloatArray]:
    """Regress each binned variable on the other numeric ones; return the residual's share inside bins, and the R²."""
    grid, density = table.grid, table.smooth_density
    keys, spreads = table.counts.keys[:, table.counts.cells()[1]], density.spreads.values()
    exact = [d.lo[key] for d, key in zip(grid, keys, strict=False) if d.exact and not d.categorical]
    covariance = np.atleast_2d(np.cov([*(own.means for own in spreads), *exact], aweights=density.weights, ddof=0))
    inside = np.average([own.deviations**2 for own in spreads], axis=1, weights=density.weights)
    covariance[np.diag_indices(inside.size)] += inside
    scale = diagonal_scale(covariance)
    inflation = np.linalg.pinv(covariance / scale / scale[:, None], hermitian=True).diagonal()[: inside.size].clip(1)
    return inside / scale[: inside.size] ** 2 * inflation, 1 - 1 / inflation


def check_proxy(table: JointTable, binned_rows: float) -> None:
    """Refuse a slope that rests on how a variable differs from its near-proxy inside the bins, which no count shows."""
    shares, explained = _unresolved(table)
    shares = shares * (explained > NEAR_PROXY)
    if (share := shares.max()) > max(_PROXY_UNRESOLVED, _PROXY_ROWS / binned_rows):
        dimension = table.grid[table.grid.binned[shares.argmax()]]
        enough = int(2 * dimension.size * np.sqrt(share / _PROXY_UNRESOLVED))
        raise UnsupportedError(
            f"The bins of {dimension.name!r} are too wide to tell its effect from those of the other covariates, which "
            f"explain {explained[shares.argmax()]:.0%} of it. Of the rest, {share:.0%} lies inside its bins, so the "
            f"rows could give a very different slope. Try bins={enough}, leave out the covariate that stands in for "
            "it, or use sma.aggregate."
        )


def check_rank(family: Family, design: Design, table: JointTable, centres: Rows) -> None:
    """Refuse slopes that only the spread inside bins would tell apart, as it does even those of x and 2x."""
    slopes = {
        position: table.grid.positions[recipe[0][0]]
        for position, recipe in zip(family.slope_positions[0], design.recipes, strict=True)
        if family.parameters[position].role == "slope" and len(recipe) == 1 and _is_numeric(table.grid, recipe[0][0])
    }
    if slopes:
        scatter = table.scatter.margin(list(slopes.values()))
        products = scatter.products if family.positions("cut", "intercept").size else scatter.about_zero()
        if (flat := Spectrum.of(products).flat_directions).size:
            directions = np.zeros((family.size, flat.shape[1]))
            directions[list(slopes)] = flat * diagonal_scale(products)[:, None]
            raise diagnosis.collinearity(family, directions)
    gram = np.cov(centres.x, rowvar=False, ddof=0).reshape(len(family.columns), -1)
    varying = np.flatnonzero(np.ptp(centres.x, axis=0))
    if family.positions("cut", "intercept").size and Cholesky.of(gram[np.ix_(varying, varying)]) is None:
        raise UnsupportedError(f"There are too few bins to tell the effects of the model's columns apart. {FINER}")


def _is_numeric(grid: BinGrid, code: str) -> bool:
    return code in grid.positions and not grid[grid.positions[code]].categorical


def rival_gap(cells: BinnedDesign, family: Family, theta: FloatArray) -> FloatArray:
    """Return the change in the score under the rival density. To first order, the dimensions' changes add."""
    gap, sample = np.zeros(family.size), cells.sampled(max(_SAMPLED_UNITS, 100 * family.size))
    for pair in sample.density.rivals(cells.rule_size):
        before, after = (Likelihood(family, sample.mixture(nodes)).evaluate(theta, 1) for nodes in pair)
        # Non-parallel curves may cross at a far node, which says nothing of the density.
        if np.isfinite(before.value + after.value):
            gap += after.score - before.score
    return gap


def rough_maximum(estimate: Estimate, term: Term) -> FloatArray | None:
    """Return the theta that maximises a similar term, closely enough for a comparison; None if it has none."""
    family, theta = estimate.objective.family, estimate.theta
    if (pilot := term.pilot(family.size)) is not None:
        with suppress(EstimationError):
            theta = newton(Likelihood(family, pilot), theta, maxiter=8, tolerance=1e-4 * term.total_weight).theta
    for _ in range(10):
        evaluation = Likelihood(family, term).evaluate(theta)
        step = inverse(-evaluation.hessian) @ evaluation.score
        if not np.isfinite([evaluation.value, *step]).all():
            break
        theta = theta + step
        if step @ evaluation.score < 1e-3 * term.total_weight:
            return theta
    return None


def check_steepness(estimate: Estimate, cells: BinnedDesign, within: str) -> None:
    """Refuse a fit whose probabilities run from 0 to 1 inside a typical bin.

    Separation inside a bin looks like this: the likelihood nears its bound too slowly for the optimiser to notice, or
    the search stops where the bins become too wide to integrate over.
    """
    family, sample = estimate.objective.family, cells.sampled(500)
    some = sample.mixture(sample.density.nodes(cells.rule_size and 2))
    slopes = estimate.theta[family.slope_positions[:, some.columns]]
    moves = some.values[some.dimensions] * some.loadings.T[:, None]
    deviations = np.sqrt((np.tensordot(slopes, moves, 1) ** 2 * some.shares).sum(axis=1)).max(axis=0)
    if np.average(deviations > _STEEP[within if estimate.converged else "smooth"], weights=some.unit_weights) > 0.5:
        j = (np.abs(slopes).max(axis=0) * np.abs(moves).mean(axis=(1, 2))).argmax()
        message = (
            f"The outcome is all but determined inside single bins of {family.columns[some.columns[j]]!r}: either "
            f"there is separation, or the bins are too wide for so steep an effect. {FINER}"
        )
        if estimate.converged:
            raise UnsupportedError(message)
        names = tuple(family.names[i] for i in np.unique(family.slope_positions[:, some.columns[j]]))
        raise SeparationError(message, names, estimate.value)


def judge_smooth(rival: Sensitivity, slopes: IntArray) -> Assessment:
    distances = (rival.distances * (np.abs(rival.others - rival.params) > _MATERIAL_SHARE * np.abs(rival.params)))[
        slopes
    ]
    if distances.max(initial=0) > _MATERIAL_ERRORS:
        raise UnsupportedError(
            "The bins are too wide to support this estimate: another density inside them, which fits the histogram "
            f"equally well, would move {rival.describe(slopes[distances.argmax()])}. {FINER}"
        )
    return rival.assessment("Another plausible density, with the same means and variances,", "sensitivity")
