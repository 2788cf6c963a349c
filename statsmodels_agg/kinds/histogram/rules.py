"""Gauss rules for the densities inside bins."""

from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy import linalg

from statsmodels_agg._typing import FloatArray, IntArray

_TINY = 1e-8


class Rule(NamedTuple):
    """Standardised points and their shares: a row per point, and a column per bin or cell, or one for all."""

    points: FloatArray
    shares: FloatArray

    def take(self, columns: IntArray) -> "Rule":
        return Rule(self.points.take(columns, axis=1), self.shares.take(columns, axis=1))


#: The rule in each dimension of `Nodes.signs`.
SIGNS = Rule(np.array([[1.0], [-1.0]]), np.full((2, 1), 0.5))


@dataclass(frozen=True, eq=False)
class Nodes:
    """A rule in several dimensions: `points` stacks each dimension's, laid out as in `Rule`."""

    points: FloatArray
    shares: FloatArray

    @classmethod
    def product(cls, rules: list[Rule]) -> "Nodes":
        picks = np.indices([len(rule.points) for rule in rules]).reshape(len(rules), -1)
        points, shares = zip(
            *((rule.points[i], rule.shares[i]) for rule, i in zip(rules, picks, strict=True)), strict=True
        )
        return cls(np.array(points), reduce(np.multiply, shares))

    @classmethod
    def signs(cls, n_dimensions: int) -> "Nodes":
        """Return a folded Hadamard design, which matches the full grid of signs up to its third moments."""
        half = linalg.hadamard(1 << (n_dimensions - 1).bit_length(), dtype=float)[:n_dimensions, :, None]
        return cls(np.concatenate([half, -half], axis=1), np.full((2 * half.shape[1], 1), 0.5 / half.shape[1]))

    def correlated(self, correlations: FloatArray) -> "Nodes":
        """Mix the dimensions by a root of `correlations`, whose diagonal is ignored and whose last axis is the cell.

        The root is exact for two dimensions and right to first order for more, and it always exists.
        """
        root = correlations / (1 + np.sqrt(1 - correlations**2))
        root[np.diag_indices(len(root))] = 1.0
        root /= np.sqrt((root**2).sum(axis=1, keepdims=True))
        return Nodes(np.einsum("jl...,lq...->jq...", root, self.points), self.shares)

    def take(self, columns: IntArray) -> "Nodes":
        return Nodes(self.points.take(columns, axis=2), self.shares.take(columns, axis=1))


def beta_rule(shape: FloatArray, size: int) -> Rule:
    """Return the rule of each Beta(a, b), given as a column of its mean a / (a + b) and its concentration a + b.

    Its canonical moments give the recurrence, whose eigenvalues are the points (Golub and Welsch, 1969).
    """
    mean, total = shape[0, :, None].clip(_TINY, 1 - _TINY), shape[1, :, None].clip(_TINY, 1 / _TINY)
    k = np.arange(size)
    odd, even = (mean * total + k) / (total + 2 * k), k / (total + np.maximum(2 * k - 1, 0))
    up, down = (1 - even) * odd, (1 - np.roll(odd, 1, axis=1)) * even
    jacobi = np.zeros((len(mean), size, size))
    jacobi[:, k, k], jacobi[:, k[1:], k[:-1]] = up + down - mean, np.sqrt(up[:, :-1] * down[:, 1:])
    points, vectors = np.linalg.eigh(jacobi / jacobi[:, 1:2, :1])
    return Rule(points.T, vectors[:, 0].T ** 2)


def beta_with_shape(skewness: FloatArray, kurtosis: FloatArray) -> FloatArray:
    """Return the mean and concentration of the beta with this shape; beyond the betas, those of nearly a gamma."""
    concentration = 6 * (kurtosis - skewness**2 - 1) / np.maximum(6 + 3 * skewness**2 - 2 * kurtosis, _TINY)
    concentration = concentration.clip(_TINY, 1e3)
    lean = skewness * (concentration + 2)
    return np.array([(1 - lean / np.sqrt(lean**2 + 16 * (concentration + 1))) / 2, concentration])
