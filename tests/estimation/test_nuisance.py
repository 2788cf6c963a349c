"""The profile over penalised nuisance coefficients, against a plain ridge logit."""

import numpy as np
from numpy.testing import assert_allclose
from scipy import optimize, special

from statsmodels_agg.estimation.newton import newton
from statsmodels_agg.estimation.nuisance import Piece, Profiled, ProfileLikelihood
from statsmodels_agg.families import Multinomial
from statsmodels_agg.likelihood.rows import Rows


def test_the_profile_is_a_ridge_logit_with_the_nuisance_eliminated():
    rng = np.random.default_rng(0)
    x, z = np.column_stack([np.ones(300), rng.normal(size=300)]), rng.normal(size=(300, 3))
    z[:100, 2] = z[100:, 0] = 0
    y = (rng.logistic(x[:, 1] + z.sum(axis=1)) > 0).astype(np.int32)
    gains, pieces = np.array([0.3, 0.5, 0.2]), []
    for units, used in [(np.arange(100), np.array([0, 1])), (np.arange(100, 300), np.array([1, 2]))]:
        pieces.append(Piece(units, Rows(y[units], np.hstack([x, z[:, used]])[units]), used, gains[None, used]))
    family = Multinomial(("one", "x"), ("no", "yes"), np.zeros(2), 0)
    objective = ProfileLikelihood(family, Profiled(Rows(y, x), tuple(pieces), np.zeros(3), 1.0, np.zeros(0)))
    ours = newton(objective, np.zeros(2))

    design, ridge = np.hstack([x, z * gains]), np.diag([0.0, 0, 1, 1, 1])
    best = optimize.root(lambda b: design.T @ (y - special.expit(design @ b)) - ridge @ b, np.zeros(5)).x
    p = special.expit(design @ best)
    bread = np.linalg.inv(design.T * (p * (1 - p)) @ design + ridge)
    assert_allclose(ours.theta, best[:2], atol=1e-6)
    assert_allclose(ours.value, np.log(np.where(y, p, 1 - p)).sum() - best @ ridge @ best / 2, atol=1e-7)
    assert_allclose(inverse := np.linalg.inv(-ours.hessian), bread[:2, :2], rtol=1e-4)

    scores = design * (y - p)[:, None]
    scores -= scores.mean(axis=0)
    meat = sum(block.T @ block for block, _ in objective.score_blocks(ours.theta)) + objective.prior_variance(
        ours.theta
    )
    assert_allclose(inverse @ meat @ inverse, (bread @ (scores.T @ scores + ridge) @ bread)[:2, :2], rtol=1e-4)
