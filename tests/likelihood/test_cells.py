"""The corrected objectives of moment cells."""

import numpy as np
import pytest

import statsmodels_agg as sma
from benchmarks.cells_accuracy import MODELS
from benchmarks.designs import simulate
from statsmodels_agg.likelihood.cells.moments import CellMoments
from tests.oracle import derivative


def test_a_sample_and_its_correction_have_the_moments_of_the_cells():
    rng = np.random.default_rng(0)
    x = rng.lognormal(size=(400, 3))
    basis = np.column_stack([np.ones(400), x, 2 * x[:, 0], np.zeros(400)])
    cells = np.r_[0, rng.integers(1, 4, 399)]
    sums = np.array([basis[cells == c].T @ basis[cells == c] for c in range(4)])
    moments = CellMoments.from_sums(np.arange(4, dtype=np.int32), sums, np.zeros(6))
    drawn, weights = np.flatnonzero(cells > 1)[:30], rng.uniform(5, 15, 30)
    points = moments.correction(basis[drawn], weights, cells[drawn])
    y, rows, signed = (
        np.r_[cells[drawn], points.y],
        np.vstack([basis[drawn], points.basis]),
        np.r_[weights, points.weights],
    )
    np.testing.assert_allclose([rows[y == c].T * signed[y == c] @ rows[y == c] for c in range(4)], sums, atol=1e-7)


@pytest.mark.parametrize(
    ("family", "options"),
    [*((family, {}) for family in MODELS), ("cumulative", {"nonparallel": True, "link": "probit"})],
)
def test_derivatives(family, options):
    data = simulate(8000, 3, 3, shape="skew")
    model = MODELS[family]("y ~ x2 + x0", sma.aggregate(data.formula, data.frame, family=family), **options)
    params = MODELS[family]("y ~ x2 + x0", data.frame, **options).fit().params.to_numpy() + 0.02
    np.testing.assert_allclose(model.score(params), derivative(model.loglike, params), rtol=1e-5, atol=1e-4)
    np.testing.assert_allclose(model.hessian(params), derivative(model.score, params), rtol=1e-5, atol=1e-3)
