import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import statsmodels_agg as sma
from statsmodels_agg.kinds.histogram.density import Nodes, beta_rule, beta_with_shape


@pytest.mark.parametrize(("a", "b"), [(1, 1), (0.3, 0.7), (2, 40), (9, 1.5)])
def test_beta_rule_has_the_betas_moments(a, b):
    beta = stats.beta(a, b)
    shape = beta_with_shape(np.array([beta.stats("s")]), np.array([beta.stats("k") + 3]))
    assert_allclose(shape[:, 0], [a / (a + b), a + b])
    points, shares = (array[:, 0] for array in beta_rule(shape, 4))
    values = beta.mean() + beta.std() * points
    assert_allclose([shares @ values**k for k in range(8)], special.poch(a, range(8)) / special.poch(a + b, range(8)))


@pytest.mark.parametrize("count", [1, 2, 3, 4, 7, 9])
def test_signs_have_the_moments_of_independent_signs(count):
    nodes = Nodes.signs(count)
    points, shares = nodes.points[..., 0], nodes.shares[:, 0]
    assert_allclose((points * shares) @ points.T, np.eye(count))
    assert not np.einsum("aq,bq,cq,q->abc", points, points, points, shares).any()


def test_two_dimensions_get_their_correlation():
    points = Nodes.signs(2).correlated(np.full((2, 2, 1), -0.8)).points[..., 0]
    assert_allclose(points @ points.T / 4, [[1, -0.8], [-0.8, 1]])


def test_cell_means_are_those_of_the_rows_in_two_dimensions(rows, cpu_variant):
    table = sma.histogram("y ~ x + z", rows, bins=5, sampling_weights="s")
    cell = sum(np.searchsorted(table.edges[name][1:-1], rows[name]) * step for name, step in (("x", 5), ("z", 1)))
    cell = np.unique(cell, return_inverse=True)[1]
    for name, spread in zip("xz", table.table.smooth_density.spreads.values(), strict=True):
        assert_allclose(spread.means, np.bincount(cell, rows[name] * rows.s) / np.bincount(cell, rows.s), atol=1e-4)


@pytest.mark.parametrize("bins", [6, 40])
def test_density_has_the_rows_means_and_covariances(rows, bins):
    density = sma.histogram("y ~ x + z + g + c", rows, bins=bins).table.smooth_density
    means, deviations = (
        np.array([getattr(s, key) for s in density.spreads.values()]) for key in ("means", "deviations")
    )
    correlations = np.where(np.eye(2)[:, :, None], 1, density.cell_correlations())
    inside = np.average(correlations * deviations * deviations[:, None], axis=2, weights=density.weights)
    assert_allclose(np.average(means, axis=1, weights=density.weights), rows[["x", "z"]].mean(), atol=1e-4)
    assert_allclose(np.cov(means, aweights=density.weights, ddof=0) + inside, rows[["x", "z"]].cov(ddof=0), atol=2e-3)


def test_density_ignores_the_outcome(rows):
    first, second = (sma.histogram("y ~ x + z", data).table.smooth_density for data in (rows, rows.assign(y=rows.c)))
    assert_allclose(first.spreads[1].means, second.spreads[1].means)
    assert_allclose(first.spreads[1].deviations, second.spreads[1].deviations, atol=1e-7)
