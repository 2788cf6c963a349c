"""How far Laplace's approximation is from the exact fit, where factors are crossed."""

from dataclasses import replace

import numpy as np

from statsmodels_agg.errors import UnsupportedError
from statsmodels_agg.estimation.linalg import inverse
from statsmodels_agg.estimation.newton import Estimate
from statsmodels_agg.kinds.multilevel.arrangement import RandomFactor, arrange
from statsmodels_agg.likelihood.multilevel.objective import GroupedRows, MarginalLikelihood

#: Laplace's approximation may be refused for groups with fewer observations than this on average.
_SMALL_GROUPS = 8
#: Its error in standard errors: one that is worth a note, and those that mislead for a slope and for any parameter.
_NOTABLE, _MISLEADING_SLOPE, _MISLEADING = 0.25, 0.5, 1.0


def judge_laplace(
    estimate: Estimate, term: GroupedRows, factors: list[RandomFactor], *, asked: bool
) -> tuple[float, str]:
    """Estimate how far Laplace's approximation moves the estimates, and refuse if small groups make that far.

    Each factor in turn is integrated by quadrature too, with the others held at their modes.
    """
    family, theta = estimate.objective.family, estimate.theta
    # With brackets, the rows at their brackets' means are near enough for this.
    rows = replace(term.rows, x=term.rows.x[:, : len(family.columns)])
    groups, pull, small = term.groups, np.zeros(theta.size), []
    (modes,) = estimate.objective.at_modes(theta, lambda piece, _, modes: groups.spread(modes))
    shifts = (family.root(theta)[:, term.order].T @ term.columns) * modes
    for factor, last in zip(factors, np.cumsum(groups.widths), strict=True):
        own = slice(last - factor.columns.size, last)
        if (size := term.total_weight / factor.size) < _SMALL_GROUPS:
            small.append(f"{factor.name!r} has {size:.2g} rows each")
        codes = np.unique(groups.codes[own.start], return_inverse=True)[1].astype(np.int32)
        order, hierarchy, *_ = arrange([factor._replace(codes=codes)])
        offset = shifts.sum(axis=0) - shifts[own].sum(axis=0) + (0.0 if term.rows.offset is None else term.rows.offset)
        alone = GroupedRows(replace(rows, offset=offset).take(order), term.columns[:, order], factor.columns, hierarchy)
        laplace = MarginalLikelihood.of(family, alone, 1)
        pull -= laplace.evaluate(theta, 1).score
        points = {1: 11, 2: 7, 3: 5}.get(factor.columns.size, 3 if factor.columns.size < 7 else 1)
        pull += laplace.changed(points=points).evaluate(theta, 1).score
    covariance, jacobian = inverse(-estimate.hessian), family.jacobian(theta)
    errors = np.sqrt(family.to_covariance(theta, covariance).diagonal())
    moves = np.abs(jacobian @ covariance @ pull) / np.where(errors > 0, errors, np.inf)
    worst, error = family.names[int(moves.argmax())], float(moves.max())
    misleading = error > _MISLEADING or (moves[family.positions("slope")] > _MISLEADING_SLOPE).any()
    if small and misleading and not asked:
        raise UnsupportedError(
            f"Crossed factors need Laplace's approximation, and in groups this small ({', '.join(small)}) "
            f"it would put {worst!r} about {error:.1f} standard errors off. Keep one factor random and give the "
            "others dummies with C(), or accept the approximation with quadrature=1."
        )
    note = "The factors are crossed, so the random effects are integrated out by Laplace's approximation."
    return error, note + f" It may put {worst} about {error:.1f} standard errors off." * (error > _NOTABLE)
