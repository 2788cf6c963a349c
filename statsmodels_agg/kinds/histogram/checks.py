"""What a fit assumes inside the bins, how far it depends on that, and when that is too far."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
from scipy import special

from statsmodels_agg._typing import FloatArray
from statsmodels_agg.design import Design
from statsmodels_agg.errors import EstimationError, UnsupportedError, listing, warn
from statsmodels_agg.estimation import diagnosis
from statsmodels_agg.estimation.linalg import Cholesky, Spectrum, diagonal_scale, inverse
from statsmodels_agg.estimation.newton import Estimate, newton
from statsmodels_agg.families import Family
from statsmodels_agg.inference.hypothesis import rejection_rate
from statsmodels_agg.inference.parallel import Departures
from statsmodels_agg.kinds.binning.move import Move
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
#: An estimate is refused if the rival density moves a slope by this share of it, and by several standard errors.
_MATERIAL_SHARE = 0.2
_SAMPLED_UNITS = 5000
#: Standard deviations of the index inside one bin. Smooth bins have a few nodes, and uniform ones are exact.
_STEEP = {"smooth": 3.0, "uniform": 50.0}
#: How often the density alone may make a 5% test reject a true null before the test draws a warning, and before it is
#: refused. A uniform density has to be asked for, and gets more latitude.
_DOUBTFUL_SIZE, _WORST_SIZE = 0.12, {"smooth": 0.07, "uniform": 0.3}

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
    if (shares := density.unresolved()).max() > _UNRESOLVED:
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

    Separation inside a bin looks like this: the likelihood nears its bound too slowly for the optimiser to notice.
    """
    family, sample = estimate.objective.family, cells.sampled(500)
    some = sample.mixture(sample.density.nodes(cells.rule_size and 2))
    slopes = estimate.theta[family.slope_positions[:, some.columns]]
    moves = some.values[some.dimensions] * some.loadings.T[:, None]
    deviations = np.sqrt((np.tensordot(slopes, moves, 1) ** 2 * some.shares).sum(axis=1)).max(axis=0)
    if np.average(deviations > _STEEP[within], weights=some.unit_weights) > 0.5:
        column = some.columns[(np.abs(slopes).max(axis=0) * np.abs(moves).mean(axis=(1, 2))).argmax()]
        raise UnsupportedError(
            f"The outcome is all but determined inside single bins of {family.columns[column]!r}: either there is "
            f"separation, or the bins are too wide for so steep an effect. {FINER}"
        )


def judge_smooth(move: Move, family: Family) -> Assessment:
    if (position := move.material(family.positions("slope"), _MATERIAL_SHARE)) is not None:
        raise UnsupportedError(
            "The bins are too wide to support this estimate: another density inside them, which fits the histogram "
            f"equally well, would move {move.describe(position)}. {FINER}"
        )
    return move.assessment("Another plausible density, with the same means and variances,", "sensitivity")


def freed(estimate: Estimate) -> tuple[Family, FloatArray]:
    """Return the fully non-parallel family, and the estimate in it."""
    family = estimate.objective.family
    return family.with_free(np.ones_like(family.free), estimate.theta)


def distorted_size(restricted: Estimate, gap: FloatArray, count_per_weight: float) -> float:
    """Return how often a 5% test of proportional odds would reject a true null if the score were off by `gap`.

    The answer is 5% where the evidence against the null is far beyond what the gap could make.
    """
    null, (free, theta) = restricted.objective.family, freed(restricted)
    evaluation = Likelihood(free, restricted.objective.term).evaluate(theta)
    try:
        shift, found = (
            Departures.of(null, free, score, evaluation.hessian, None).test(free.free)
            for score in (gap, evaluation.score)
        )
    except UnsupportedError:
        return 0.05
    noncentrality, statistic = count_per_weight * shift.statistic, count_per_weight * found.statistic
    if not shift.df or np.sqrt(statistic) > 3 * np.sqrt(noncentrality) + np.sqrt(special.chdtri(shift.df, 1e-4)):
        return 0.05
    return rejection_rate(shift.df, noncentrality)


def judge_test(size: float, within: str, remedy: str) -> None:
    """Refuse a test of proportional odds with this `distorted_size`, or warn of it."""
    risk = f"the {within} density assumed inside them could make it reject a true null {size:.0%} of the time"
    if size > _WORST_SIZE[within]:
        raise UnsupportedError(
            f"These bins cannot support a test of proportional odds: {risk} at the 5% level. {remedy}"
        )
    if size > _DOUBTFUL_SIZE:
        warn(f"These bins distort the test of proportional odds: {risk} at the 5% level. {remedy}")
