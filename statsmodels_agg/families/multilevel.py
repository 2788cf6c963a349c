"""A family with normal random effects in its index. Its probabilities are averages over the effects.

The matrix z of such a family has the scale's columns and then those of each random term.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Any, NoReturn

import numpy as np

from statsmodels_agg._typing import BoolArray, FloatArray, IntArray
from statsmodels_agg.errors import UnsupportedError
from statsmodels_agg.families.base import Family, Parameter
from statsmodels_agg.families.parameter_map import ParameterMap
from statsmodels_agg.families.surface import Covariates, Gradient, Surface, Tangent, Total

_TRAITS = (
    *("key", "ordered", "cumulative", "has_base_level", "predictions", "sign"),
    *("link", "intercept", "free", "scale_columns", "scale_centre", "spacing"),
)
#: The trapezoid rule for an average over the effects: its reach, and the limits on its step, in standard deviations.
_REACH, _STEPS = 7.0, (0.005, 0.8)


def ignoring_effects(*_: Any, **__: Any) -> NoReturn:
    raise UnsupportedError("This calculation would ignore the random effects, so a multilevel fit refuses it.")


@dataclass(frozen=True, eq=False)
class RandomEffects:
    """The effects of one random term. Their covariance is B L L' B', with the entries of the triangle L in theta.

    L has no constraints, so a variance of zero or a correlation of one is an ordinary point for an optimiser.

    Attributes
    ----------
    basis : float matrix
        B, which makes the columns orthonormal in the data, or for uncorrelated effects just scales them.
    """

    group: str
    columns: tuple[str, ...]
    correlated: bool
    basis: FloatArray

    @classmethod
    def standardised(
        cls, group: str, columns: tuple[str, ...], squares: FloatArray, *, correlated: bool
    ) -> "RandomEffects":
        """Take the basis from the columns' mean squares and products."""
        lower = np.linalg.cholesky(squares if correlated else np.diag(squares.diagonal()))
        return cls(group, columns, correlated, np.triu(np.linalg.inv(lower).T))

    @cached_property
    def entries(self) -> list[tuple[int, int]]:
        """The row and column of each parameter: the diagonal, then the pairs."""
        own = range(len(self.columns))
        return [(i, i) for i in own] + [(j, i) for i, j in combinations(own, 2) if self.correlated]

    @property
    def parameters(self) -> list[Parameter]:
        names = [(self.columns[j], self.columns[i]) for i, j in self.entries]
        return [
            Parameter(f"sd[{one}|{self.group}]", "sd", None, None)
            if one == other
            else Parameter(f"corr[{one},{other}|{self.group}]", "corr", None, None)
            for one, other in names
        ]

    def entries_at(self, params: FloatArray) -> FloatArray:
        """Return L's entries, given the standard deviations and correlations."""
        rows, columns = np.transpose(self.entries)
        size = len(self.columns)
        matrix = np.eye(size)
        matrix[rows[size:], columns[size:]] = params[size:]
        values, vectors = np.linalg.eigh(matrix)
        if (params[:size] < 0).any() or values[0] < -1e-8:
            raise ValueError(f"These are no standard deviations and correlations for the effects of {self.group!r}.")
        root = np.linalg.solve(self.basis, params[:size, None] * vectors * np.sqrt(values.clip(0)))
        upper: Any = np.linalg.qr(root.T, mode="r") if self.correlated else np.diag(np.linalg.norm(root, axis=1))
        return (upper.T * np.where(upper.diagonal() < 0, -1, 1))[rows, columns]


@dataclass(frozen=True, eq=False)
class Multilevel(Family):
    """The `fixed` family with random effects. Theta is that family's, and then the entries of each term's triangle.

    Attributes
    ----------
    reported : bool
        Whether theta is the reported parameters instead, as after `uncentred`.
    """

    fixed: Family
    terms: tuple[RandomEffects, ...]
    reported: bool = False

    key = "multilevel"

    def __post_init__(self) -> None:
        for trait in _TRAITS:
            object.__setattr__(self, trait, getattr(self.fixed, trait))

    @classmethod
    def of(cls, fixed: Family, terms: tuple[RandomEffects, ...]) -> "Multilevel":
        return cls(fixed.columns, fixed.levels, fixed.centre, fixed, terms)

    @staticmethod
    def required(family: Family) -> "Multilevel":
        """Return the family, or refuse one that lacks the random effects."""
        if not isinstance(family, Multilevel):
            ignoring_effects()
        return family

    def state(self) -> dict[str, Any]:
        terms = [[term.group, list(term.columns), term.correlated, term.basis] for term in self.terms]
        return self.fixed.state() | {"random": terms}

    @staticmethod
    def from_state(state: Mapping[str, Any]) -> "Multilevel":
        fixed = Family.from_state({name: value for name, value in state.items() if name != "random"})
        terms = tuple(RandomEffects(group, tuple(columns), *rest) for group, columns, *rest in state["random"])
        return Multilevel.of(fixed, terms)

    @property
    def equations(self) -> tuple[str, ...]:
        return self.fixed.equations

    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        return self.fixed.parameters + tuple(parameter for term in self.terms for parameter in term.parameters)

    shares = log_derivatives = threshold_gradients = simulate = with_columns = with_extra_columns = ignoring_effects
    parts = basis = property(ignoring_effects)

    # The covariance of the effects.

    @cached_property
    def _entries(self) -> IntArray:
        """The row and the column, among all the random columns, of each variance parameter."""
        firsts = np.cumsum([0, *(len(term.columns) for term in self.terms)])
        return np.vstack([first + np.array(term.entries) for first, term in zip(firsts, self.terms, strict=False)]).T

    @cached_property
    def root_slopes(self) -> FloatArray:
        """The derivative of `root` in each variance parameter."""
        rows, columns = self._entries
        slopes = np.zeros((rows.size, rows.max() + 1, rows.max() + 1))
        own = ((term, row) for term in self.terms for row, _ in term.entries)
        for slope, (term, row), end, column in zip(slopes, own, rows, columns, strict=True):
            slope[end - row : end - row + len(term.columns), column] = term.basis[:, row]
        return slopes

    def root(self, theta: FloatArray) -> FloatArray:
        """Return the block-diagonal matrix that turns independent standard normals into the effects."""
        return self.root_slopes.transpose(1, 2, 0) @ theta[self.fixed.size :]

    def covariance(self, theta: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the covariance of all the terms' effects, and its derivative in each variance parameter."""
        root = self.root(theta)
        half = self.root_slopes @ root.T
        return root @ root.T, half + half.swapaxes(1, 2)

    def _spreads(self, theta: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the standard deviations and correlations, and their Jacobian. What is undefined is zero."""
        (matrix, slopes), (i, j) = self.covariance(theta), self._entries
        sd = np.sqrt(matrix.diagonal())
        inverse = np.divide(1, sd, out=np.zeros_like(sd), where=sd > 0)
        relative = np.einsum("kii->ki", slopes) * inverse**2 / 2
        correlation = (matrix[i, j] * inverse[i] * inverse[j]).clip(-1, 1)
        by_pair = slopes[:, i, j] * inverse[i] * inverse[j] - correlation * (relative[:, i] + relative[:, j])
        return np.where(i == j, sd[i], correlation), np.where(i == j, relative[:, i] * sd[i], by_pair).T

    def to_params(self, theta: FloatArray) -> FloatArray:
        return np.append(self.fixed.to_params(theta[: self.fixed.size]), self._spreads(theta)[0])

    def to_theta(self, params: FloatArray) -> FloatArray:
        fixed, *rest = np.split(params, np.cumsum([self.fixed.size, *(len(term.entries) for term in self.terms)]))
        entries = (term.entries_at(own) for term, own in zip(self.terms, rest, strict=False))
        return np.concatenate([self.fixed.to_theta(fixed), *entries])

    def jacobian(self, theta: FloatArray) -> FloatArray:
        matrix, size = np.zeros((self.size, self.size)), self.fixed.size
        matrix[:size, :size], matrix[size:, size:] = self.fixed.basis, self._spreads(theta)[1]
        return matrix

    def to_covariance(self, theta: FloatArray, matrix: FloatArray) -> FloatArray:
        jacobian = self.jacobian(theta)
        return jacobian @ matrix @ jacobian.T

    def uncentred(self) -> "Multilevel":
        return replace(self, reported=True)

    def working(self, theta: FloatArray) -> FloatArray:
        return self.to_theta(theta) if self.reported else theta

    def to_working(self, theta: FloatArray) -> ParameterMap:
        """Return the Jacobian of `working`."""
        if not self.reported:
            return ParameterMap.identity(self.size)
        inverse, size = self.jacobian(self.working(theta)), self.fixed.size
        inverse[:size, :size] = 2 * np.eye(size) - inverse[:size, :size]
        inverse[size:, size:] = np.linalg.pinv(inverse[size:, size:])
        return ParameterMap(inverse, self.size)

    def start(self, level_totals: FloatArray) -> FloatArray:
        return self.started(self.fixed.start(level_totals))

    def started(self, pooled: FloatArray) -> FloatArray:
        """Return a theta with moderate effects and about the same average probabilities as this fit without them."""
        rows, columns = self._entries
        diagonal = rows == columns
        theta = np.append(
            pooled, diagonal * (0.8 if self.link in ("logit", "cauchit") else 0.5) / diagonal.sum() ** 0.25
        )
        theta[self.positions("slope", "cut", "intercept")] *= 1.1
        return theta

    def off_boundary(self, theta: FloatArray) -> FloatArray:
        """Return a start near theta. A variance of zero is a stationary point, which no optimiser would leave."""
        start, diagonal = theta.copy(), self.positions("sd")
        start[diagonal] = np.where(np.abs(start[diagonal]) < 1e-3, 0.1, start[diagonal])
        return start

    def with_free(self, free: BoolArray, theta: FloatArray) -> tuple["Multilevel", FloatArray]:
        fixed, carried = self.fixed.with_free(free, theta[: self.fixed.size])
        return Multilevel.of(fixed, self.terms), np.append(carried, theta[self.fixed.size :])

    # Probabilities.

    def cuts(self, theta: FloatArray) -> FloatArray:
        return self.fixed.cuts(theta[: self.fixed.size])

    def split(self, z: FloatArray | None) -> tuple[FloatArray | None, FloatArray]:
        """Return the scale's columns and the random columns."""
        first = len(self.scale_columns)
        if z is None or z.shape[1] != first + self.root_slopes.shape[1]:
            raise UnsupportedError("A multilevel model predicts from the formula's variables, not from a matrix.")
        return z[:, :first] if first else None, z[:, first:]

    def nodes(self, theta: FloatArray, z: FloatArray | None) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return (size, points, shares): with each share, a row's index is shifted by its size times that point."""
        scale, columns = self.split(z)
        sizes = np.linalg.norm(columns @ self.root(theta), axis=1)
        scaled = sizes if scale is None else sizes * np.exp(-(scale @ theta[self.positions("scale")]))
        # The rule's error falls exponentially as its step becomes small beside the width of the link.
        width = {"logit": 0.8, "probit": 0.8, "cauchit": 0.3}.get(self.link, 0.4)
        step = np.clip(width / np.hypot(np.max(scaled, initial=0.0, where=np.isfinite(scaled)), width), *_STEPS)
        points = step * np.arange(-(_REACH // step), _REACH // step + 1)
        shares = np.exp(-(points**2) / 2)
        return sizes, points, shares / shares.sum()

    def probabilities(
        self, theta: FloatArray, x: FloatArray, z: FloatArray | None = None, offset: FloatArray | None = None
    ) -> FloatArray:
        return self.predict("prob", theta, x, z, offset)

    def predict(
        self, which: str, theta: FloatArray, x: FloatArray, z: FloatArray | None, offset: FloatArray | None
    ) -> FloatArray:
        theta = self.working(theta)
        (sizes, points, shares), scale = self.nodes(theta, z), self.split(z)[0]
        own, base = theta[: self.fixed.size], 0.0 if offset is None else offset
        terms = (
            s * self.fixed.predict(which, own, x, scale, base + t * sizes) for t, s in zip(points, shares, strict=True)
        )
        return sum(terms, np.zeros(()))

    def surface(self, theta: FloatArray, covariates: Covariates, offset: FloatArray | None) -> Surface:
        return _AveragedSurface(self, theta, covariates, offset)

    @property
    def surface_width(self) -> int:
        return self.fixed.surface_width + self.size - self.fixed.size


class _AveragedSurface(Surface):
    """The mean of the fixed family's surfaces at the nodes.

    A node's shift is a further column with a slope of one. Its derivative in each variance parameter is another with a
    slope of zero, so that the gradient in that slope is the gradient in the parameter.
    """

    family: Multilevel

    def __init__(self, family: Multilevel, theta: FloatArray, arrays: Covariates, offset: FloatArray | None) -> None:
        super().__init__(family, theta, arrays, offset)
        fixed, count = family.fixed, 1 + family.size - family.fixed.size
        self.scale, self.columns = family.split(arrays[1])
        self.sizes, self.points, self.shares = family.nodes(theta, arrays[1])
        self.inverse = np.divide(1, self.sizes, out=np.zeros_like(self.sizes), where=self.sizes > 0)
        self.matrix, self.by_parameter = family.covariance(theta)
        self.extra = np.vstack([self.sizes, self._forms(self.columns.T) / 2])
        self.wide = fixed.with_extra_columns(count)
        added = self.wide.slope_positions[0, -count:]
        #: The position in the wide theta of each of ours.
        self.places = np.append(np.delete(np.arange(self.wide.size), added), added[1:])
        self.wide_theta = np.zeros(self.wide.size)
        self.wide_theta[self.places[: fixed.size]], self.wide_theta[added[0]] = theta[: fixed.size], 1.0

    def _forms(self, other: FloatArray) -> FloatArray:
        """Return w' (the covariance's derivative) other / size, by parameter and row."""
        return (self.by_parameter @ other * self.columns.T).sum(axis=1) * self.inverse

    def _nodes(self) -> Iterator[tuple[float, float, Surface]]:
        for point, share in zip(self.points, self.shares, strict=True):
            x = np.vstack([self.arrays[0].T, point * self.extra]).T
            yield point, share, self.wide.surface(self.wide_theta, (x, self.scale), self.offset)

    def _moving(self, dx: Tangent, dz: Tangent) -> Iterator[tuple[float, Surface, Tangent, Tangent]]:
        """Yield each node's share and surface, with the tangents of its x and z."""
        first, (n_rows, width) = len(self.family.scale_columns), self.columns.shape
        in_scale = Tangent(dz.columns[dz.columns < first], dz.rates[dz.columns < first])
        if in_scale.columns.size == dz.columns.size:
            yield from ((share, surface, dx, dz) for _, share, surface in self._nodes())
            return
        moves = np.zeros((first + width, n_rows))
        moves[dz.columns] = dz.rates
        dw = moves[first:]
        growth = (self.matrix @ dw * self.columns.T).sum(axis=0) * self.inverse
        rates = np.vstack([growth, self._forms(dw) - self.extra[1:] * growth * self.inverse])
        columns = np.append(dx.columns, np.arange(len(self.family.columns), len(self.wide.columns)))
        own = np.broadcast_to(dx.rates, (dx.columns.size, n_rows))
        for point, share, surface in self._nodes():
            yield share, surface, Tangent(columns, np.vstack([own, point * rates])), in_scale

    @cached_property
    def valid(self) -> BoolArray | None:
        return next(self._nodes())[2].valid

    def gradient(self, weights: FloatArray) -> FloatArray:
        return np.sum([share * node.gradient(weights) for _, share, node in self._nodes()], axis=0)[:, self.places]

    def rates(self, dx: Tangent, dz: Tangent) -> FloatArray:
        return sum((share * node.rates(*moves) for share, node, *moves in self._moving(dx, dz)), np.zeros(()))

    def slope(self, weights: FloatArray, dx: Tangent, dz: Tangent) -> Total:
        totals = [node.slope(share * weights, *moves) for share, node, *moves in self._moving(dx, dz)]
        value, gradient = (np.sum(parts, axis=0) for parts in zip(*totals, strict=True))
        return Total(value, gradient[:, self.places])

    def row_gradient(self, which: str, k: int) -> Gradient:
        total = np.zeros((self.wide.size, len(self.sizes)))
        for _, share, node in self._nodes():
            positions, rows = node.row_gradient(which, k)
            np.add.at(total, positions, share * rows)
        return Gradient(np.arange(self.family.size), total[self.places])
