"""The bias that a factor with few rows per level gives the other slopes: the incidental-parameter problem.

It is the part of the first-order bias that comes from the variance of each level's own effect.
"""

import sys
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from statsmodels_agg._coded import stored_width
from statsmodels_agg._typing import FloatArray, IntArray
from statsmodels_agg.errors import UnsupportedError, listing
from statsmodels_agg.estimation.bias_reduction import level_gains
from statsmodels_agg.estimation.linalg import inverse
from statsmodels_agg.estimation.newton import Estimate
from statsmodels_agg.families import Family
from statsmodels_agg.likelihood.objective import Likelihood
from statsmodels_agg.likelihood.rows import Rows
from statsmodels_agg.likelihood.term import Term

#: A factor with fewer columns is an ordinary covariate.
FEWEST_COLUMNS = 10
#: A slope's relative bias is within this many times the factor's columns per row outside the commonest level.
_BOUND = 2.0
#: And it is at least about this many times the columns per row.
_LEAST = 0.7
_BLOCK_CELLS = 1 << 20

REMEDIES = (
    "Absorb it, as in 'y ~ x | {name}', which corrects the bias; or use feologit with groups={name!r}, which has none."
)


def check_dummies(
    estimate: Estimate[Likelihood], name: str, columns: Sequence[int], level_totals: FloatArray, unit: float
) -> None:
    """Refuse a fit in which these columns, those of one factor, bias another slope by over a standard error.

    `unit` is the weight of one observation.
    """
    family, theta = estimate.objective.family, estimate.theta
    others = np.setdiff1d(family.positions("slope"), family.slope_positions[:, columns])
    covariance = inverse(-estimate.hessian)
    errors = np.sqrt(unit * covariance.diagonal()[others])
    share = _BOUND * len(columns) * unit / (level_totals.sum() - level_totals.max())
    if not (share * np.abs(theta[others]) > errors).any():
        return
    adjustment = np.zeros(theta.size)
    for part, own in family.likelihoods:
        adjustment[own] = _adjustment(part, theta[own], estimate.objective, np.asarray(columns))
    biases = unit * np.abs(covariance[others] @ adjustment) / errors
    if biases.max() > 1:
        raise UnsupportedError(
            f"The factor {name!r} has so few rows per level that its dummies bias the slope of "
            f"{family.names[others[biases.argmax()]]!r} by about {biases.max():.2g} standard errors. "
            f"{REMEDIES.format(name=name)} bias_correction=False gives the plain fit."
        )


def check_crowding(family: Family, terms: Mapping[str, Sequence[int]], statistics: FloatArray, nobs: float) -> None:
    """Refuse terms that have so many columns between them that they must bias another slope by over an error.

    This is rougher than `check_dummies`, but needs only the z `statistics`. So it serves any kind of data, several
    factors together, and a slope for each level.
    """
    columns = [j for own in terms.values() for j in own]
    others = np.setdiff1d(family.positions("slope"), family.slope_positions[:, columns])
    biases = _LEAST * len(columns) / nobs * np.abs(statistics[others])
    if biases.max(initial=0.0) > 1:
        raise UnsupportedError(
            f"There are so few rows per level of {listing(terms)} that those {len(columns):,} columns bias the slope "
            f"of {family.names[others[biases.argmax()]]!r} by about {biases.max():.2g} standard errors. Absorb such "
            "factors, as in ologit('y ~ x | person + firm'), or give them random effects, as in (1 + t | person). "
            "bias_correction=False gives the plain fit."
        )


def _pieces(term: Term, n_equations: int) -> Iterator[Rows]:
    for rows in term.blocks(sys.maxsize):
        assert isinstance(rows, Rows)
        yield from rows.blocks(max(256, _BLOCK_CELLS // (stored_width(rows.x) + n_equations**2)))


def _adjustment(family: Family, theta: FloatArray, objective: Likelihood, columns: IntArray) -> FloatArray:
    """Return Firth's adjustment of the score, with each level's own effects as the only uncertain parameters."""
    n_equations = len(family.equations)
    # The ways in which a level's effects move the thresholds: each apart, or all together.
    moves = np.eye(n_equations) if family.free[columns[0]] else np.ones((n_equations, 1))
    probe = np.zeros(len(family.columns))
    probe[columns] = np.random.default_rng(0).integers(1 << 30, size=columns.size)

    def blocks() -> Iterator[tuple[Rows, FloatArray, FloatArray, FloatArray]]:
        """Yield rows, a number for each one's level, their thresholds, and how far an effect moves those."""
        for rows in _pieces(objective.term, n_equations):
            reach = np.ones(len(rows)) if rows.z is None else np.exp(-rows.z @ theta[family.positions("scale")])
            yield rows, np.round(rows.x @ probe), family.thresholds(theta, rows.x, rows.z, rows.offset).T, reach

    information: dict[float, FloatArray] = {}
    for rows, keys, thresholds, reach in blocks():
        scores = np.einsum("kjn,jm->kmn", family.log_derivatives(thresholds).first, moves) * reach
        weights = np.nan_to_num(family.shares(thresholds)) * rows.unit_weights
        found, codes = np.unique(keys, return_inverse=True)
        sums = np.zeros((found.size, moves.shape[1], moves.shape[1]))
        np.add.at(sums, codes, np.einsum("kn,kan,kbn->nab", weights, scores, scores))
        information |= {key: information.get(key, 0.0) + own for key, own in zip(found.tolist(), sums, strict=True)}
    levels = np.sort(list(information))
    variances = moves @ np.linalg.pinv(np.array([information[key] for key in levels])) @ moves.T
    adjustment = np.zeros(theta.size)
    for rows, keys, thresholds, reach in blocks():
        covariances = variances[np.searchsorted(levels, keys)].T * reach**2
        counts = level_gains(family, thresholds, covariances)
        adjustment += rows.at_levels(counts).evaluate_family(family, theta, 1).score
    return adjustment
