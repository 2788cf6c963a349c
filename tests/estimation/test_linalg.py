import numpy as np
import pytest
from numpy.testing import assert_allclose

from statsmodels_agg.estimation.linalg import Cholesky, inverse


@pytest.mark.parametrize("size", [3, 100, 1501])
def test_every_size_inverts_whatever_the_units(size):
    rng = np.random.default_rng(size)
    u, units = rng.normal(size=size), np.exp(rng.uniform(-20, 20, size))
    matrix, expected = np.eye(size) + np.outer(u, u), np.eye(size) - np.outer(u, u) / (1 + u @ u)
    assert_allclose(inverse(matrix * np.outer(units, units)) * np.outer(units, units), expected, atol=1e-11)
    assert_allclose(Cholesky.of(matrix).solve(u), expected @ u, atol=1e-11)
    assert Cholesky.of(matrix - 2 * np.eye(size)) is None
