"""The elimination of group effects, against dense algebra."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from statsmodels_agg._groups import sorted_by
from statsmodels_agg.likelihood.elimination import GroupInformation, GroupLayout


def system(sizes, widths=None, n=900):
    rng = np.random.default_rng(1)
    codes = [rng.permutation(np.arange(n) % size).astype(np.int32) for size in sizes]
    order = sorted_by(codes[0], sizes[0])
    layout = GroupLayout([own[order] for own in codes], sizes, widths)
    loadings = None if widths is None else rng.normal(size=(sum(widths), n))
    q = layout.widths[0]
    entries = np.array([*(layout.leading * q + a for a in range(q)), *(layout.others + layout.n_leading)])
    z = np.zeros((n, layout.size))
    z[np.arange(n), entries] = 1.0 if loadings is None else loadings
    return layout, rng.uniform(0.1, 1, n), loadings, z, entries


@pytest.mark.parametrize(
    ("sizes", "widths"), [((60,), None), ((60, 9), None), ((60, 40, 5), None), ((60,), (2,)), ((60, 9, 4), (3, 2, 1))]
)
def test_random_effects_match_dense_algebra(sizes, widths):
    layout, weights, loadings, z, entries = system(sizes, widths)
    matrix = np.eye(layout.size) + z.T * weights @ z
    information, inverse = GroupInformation.of(layout, weights, loadings, 1.0, dense=True), np.linalg.inv(matrix)
    sides = np.random.default_rng(0).normal(size=(layout.size, 11))
    assert_allclose(information.solve(sides), inverse @ sides, atol=1e-7)
    assert_allclose(information.solve(sides[:, 0]), inverse @ sides[:, 0], atol=1e-7)
    assert_allclose(information.log_determinant, np.linalg.slogdet(matrix)[1])
    diagonals = [np.einsum("gaa->ga", blocks).ravel() for blocks in information.inverse_blocks()]
    assert_allclose(np.concatenate(diagonals), inverse.diagonal(), atol=1e-7)
    assert_allclose(information.inverse_at_rows(), (z @ inverse)[np.arange(len(z)), entries], atol=1e-7)
    assert GroupInformation.of(layout, -weights, loadings, 1.0) is None


@pytest.mark.parametrize("sizes", [(100, 30), (100, 30, 4)])
@pytest.mark.parametrize("route", ["dense", "implicit", "sparse", "banded"])
def test_fixed_effects_are_projected_out_by_every_route(sizes, route):
    layout, weights, _, z, _ = system(sizes)
    layout.is_small, layout.is_sparse = route == "dense", route in ("sparse", "banded")
    layout.order = np.arange(layout.n_others)[::-1] if route == "banded" else None
    information, inverse = GroupInformation.of(layout, weights), np.linalg.pinv(z.T * weights @ z, 1e-10)
    sides = z.T @ np.random.default_rng(0).normal(size=(len(z), 3))
    reduced = information.reduce(sides)
    assert_allclose(reduced.quadratic, sides.T @ inverse @ sides, rtol=1e-7)
    assert_allclose(layout.of_rows(reduced.solution(np.ones(3))), z @ inverse @ sides.sum(axis=1), atol=1e-6)
    variances = information.variances(layout.size - len(sizes) + 1)
    assert_allclose(variances, np.sum(z @ inverse * z, axis=1), rtol=1e-4 if route == "dense" else 0.06)
