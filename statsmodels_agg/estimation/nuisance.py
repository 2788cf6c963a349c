"""A likelihood with nuisance coefficients on extra columns, which have a standard normal prior and are profiled out.

Given the outcome's parameters theta, the nuisance u is at its penalised maximum. So the value, score and Hessian in
theta are those of a regression with random effects of known variance, and whatever is computed from them (estimates,
errors, likelihood ratios, posteriors) allows for u being unknown.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from statsmodels_agg._threads import ordered_map, slices
from statsmodels_agg._typing import FloatArray, IntArray
from statsmodels_agg.estimation.linalg import Cholesky, Spectrum
from statsmodels_agg.families import Family
from statsmodels_agg.families.laws import Law
from statsmodels_agg.likelihood.objective import Likelihood
from statsmodels_agg.likelihood.term import Evaluation, Term

#: The decrement in u below which the last Newton step is taken on the quadratic, without another pass.
_TOLERANCE = 1e-7
#: A step with a smaller decrement than this is taken on trust, since rounding would hide its gain.
_TRUSTED = 1e-5
#: A precision, per unit of weight, that no data can outweigh.
_CERTAIN = 1e12
_ITERATIONS, _HALVINGS = 50, 30
#: The units in a block of scores, and the fewest that are worth threads.
_SCORE_BLOCK, _THREADED = 1 << 14, 20_000


@dataclass(frozen=True, eq=False)
class Piece:
    """Some of the units, with only the extra columns that they need, after those of the design.

    Attributes
    ----------
    units : int array
        Their positions among all the units.
    positions : int array
        The entry of u that each extra column goes with.
    gains : (equations, extra columns) float array
        A column's coefficient in each equation is its gain times that entry.
    """

    units: IntArray
    term: Term
    positions: IntArray
    gains: FloatArray

    @cached_property
    def used(self) -> IntArray:
        return np.unique(self.positions)

    @cached_property
    def varying(self) -> tuple[bool, ...]:
        """Which extra columns need a coefficient in each equation."""
        return tuple((self.gains != self.gains[0]).any(axis=0))


@dataclass(frozen=True, eq=False)
class Mode:
    """The best u at one theta, its derivatives in theta (a column each), its information, and the profile there."""

    family: Family
    theta: FloatArray
    nuisance: FloatArray
    response: FloatArray
    information: FloatArray
    evaluation: Evaluation


@dataclass(eq=False)
class WarmStart:
    """The mode from which the search for u starts. While `following`, it moves to each higher mode that is found."""

    mode: Mode | None = None
    following: bool = False
    value: float = -np.inf

    def nuisance(self, family: Family, theta: FloatArray) -> FloatArray | None:
        if (mode := self.mode) is None:
            return None
        return mode.nuisance + (mode.response @ (theta - mode.theta) if mode.family is family else 0.0)

    def padded(self, size: int) -> "WarmStart":
        """Return the start for a longer u, whose further entries begin at zero."""
        if (mode := self.mode) is None:
            return WarmStart()
        more = (0, size - mode.nuisance.size)
        response = np.pad(mode.response, (more, (0, 0)))
        return WarmStart(replace(mode, nuisance=np.pad(mode.nuisance, more), response=response))

    def offer(self, mode: Mode) -> None:
        if self.following and mode.evaluation.value >= self.value:
            self.mode, self.value = mode, mode.evaluation.value


@dataclass(frozen=True, eq=False)
class Profiled(Term):
    """The sum of the pieces' log-likelihoods less precision * |u - mean|^2 / 2, at the best u.

    Attributes
    ----------
    plain : Term
        The same units without the extra columns.
    precision : float
        One, unless the weights are not numbers of observations.
    scale_mean : float array
        The gains are in units of the scale exp(scale_mean'gamma), so that the origin of its covariates is immaterial.
    start : WarmStart
        It stays put, so that an evaluation does not depend on earlier ones, except in the copy that one fit works on.
    """

    plain: Term
    pieces: tuple[Piece, ...]
    mean: FloatArray
    precision: float
    scale_mean: FloatArray
    start: WarmStart = field(default_factory=WarmStart)
    _widened: dict[Family, list[tuple[Family, FloatArray]]] = field(default_factory=dict, init=False, repr=False)

    @property
    def unit_weights(self) -> FloatArray:
        return self.plain.unit_weights

    def reweighted(self, weights: FloatArray) -> "Profiled":
        pieces = tuple(replace(piece, term=piece.term.reweighted(weights[piece.units])) for piece in self.pieces)
        return replace(self, plain=self.plain.reweighted(weights), pieces=pieces).following()

    def held_at(self, nuisance: FloatArray) -> "Profiled":
        """Return the term with u known."""
        return replace(self, mean=nuisance, precision=_CERTAIN * max(self.total_weight, 1.0), start=WarmStart())

    def following(self) -> "Profiled":
        """Return a copy for one fit, whose start follows the optimiser."""
        return replace(self, start=WarmStart(self.start.mode, following=True))

    def serves(self, family: Family) -> bool:
        return self.plain.serves(family)

    def evaluate(self, law: Law, coefficients: FloatArray, order: int) -> Evaluation:
        raise TypeError("A family's laws share the nuisance, so they are evaluated together.")

    def evaluate_family(self, family: Family, theta: FloatArray, order: int) -> Evaluation:
        at, empty = self.mode(family, theta).evaluation, Evaluation.zeros(0, 0)
        return Evaluation(at.value, (at if order >= 1 else empty).score, (at if order >= 2 else empty).hessian)

    def mode(self, family: Family, theta: FloatArray, tolerance: float | None = None) -> Mode:
        """Maximise over u by Newton's method."""
        size, u = family.size, self.start.nuisance(family, theta)
        u = self.mean if u is None else u
        at = self._joint(family, theta, u)
        if not np.isfinite(at.value):
            at = self._joint(family, theta, u := np.zeros_like(u))
        if not (np.isfinite(at.value) and np.isfinite(at.hessian).all()):
            return Mode(family, theta, u, np.zeros((u.size, size)), np.eye(u.size), Evaluation.zeros(size, 2, -np.inf))
        # Far from the origin of the scale's covariates, the Hessian in theta is very sensitive to the score in u.
        tolerance, previous = tolerance or _TOLERANCE / (1 + float(self.scale_mean @ self.scale_mean)), np.inf
        for remaining in reversed(range(_ITERATIONS)):
            information = -at.hessian[size:, size:]
            solver = Cholesky.of(information) or Spectrum.of(information)
            step = solver.solve(at.score[size:])
            decrement = float(step @ at.score[size:]) / self.precision
            if decrement < tolerance or previous <= decrement < _TRUSTED or not remaining:
                break
            previous, floor = decrement, at.value - self.precision * (decrement < _TRUSTED)
            trials = ((v, self._joint(family, theta, v)) for v in u + np.outer(0.5 ** np.arange(_HALVINGS), step))
            if (found := next((trial for trial in trials if trial[1].value >= floor), None)) is None:
                step = np.zeros_like(step)
                break
            u, at = found
        cross = at.hessian[:size, size:]
        response = np.transpose([solver.solve(row) for row in cross])
        hessian = at.hessian[:size, :size] + cross @ response
        profile = Evaluation(
            at.value + float(step @ at.score[size:]) / 2, at.score[:size] + cross @ step, (hessian + hessian.T) / 2
        )
        self.start.offer(mode := Mode(family, theta, u + step, response, information, profile))
        return mode

    def parts(
        self, family: Family, theta: FloatArray, u: FloatArray
    ) -> Iterator[tuple[Piece, Likelihood, FloatArray, FloatArray]]:
        """Yield each piece, its likelihood, the point to evaluate, and its Jacobian in theta and the `used` u."""
        if (widened := self._widened.get(family)) is None:
            self._widened.clear()
            widened = self._widened[family] = _widen(family, self.pieces)
        level = self._level(family)
        for piece, (wide, matrix) in zip(self.pieces, widened, strict=True):
            scaled = u[piece.used] * (scale := np.exp(level @ theta))
            point = matrix @ np.concatenate([theta, scaled])
            if level.any():
                extra = matrix[:, theta.size :]
                matrix = np.hstack([matrix[:, : theta.size] + np.outer(extra @ scaled, level), extra * scale])
            yield piece, Likelihood(wide, piece.term), point, matrix

    def _level(self, family: Family) -> FloatArray:
        """Return the derivatives in theta of the log of the scale at `scale_mean`."""
        level = np.zeros(family.size)
        level[family.positions("scale")] = self.scale_mean
        return level

    def _joint(self, family: Family, theta: FloatArray, u: FloatArray) -> Evaluation:
        """Evaluate in (theta, u)."""
        size, parts = theta.size, list(self.parts(family, theta, u))
        value, score, hessian = 0.0, np.zeros(size + u.size), np.zeros((size + u.size,) * 2)
        mapping = map if self.unit_weights.size < _THREADED else ordered_map
        evaluations = mapping(lambda part: part[1].evaluate(part[2]), parts)
        for (piece, _, _, jacobian), at in zip(parts, evaluations, strict=True):
            if not np.isfinite(value := value + at.value):
                return Evaluation(-np.inf, score, hessian)
            positions = np.concatenate([np.arange(size), size + piece.used])
            score[positions] += at.score @ jacobian
            hessian[positions[:, None], positions] += jacobian.T @ at.hessian @ jacobian
        if (level := np.pad(self._level(family), (0, u.size))).any():
            pull = np.pad(score[size:], (size, 0))
            bend = np.outer(pull + (score[size:] @ u) * level / 2, level)
            hessian += bend + bend.T
        gap = u - self.mean
        score[size:] -= self.precision * gap
        hessian[size:, size:] -= self.precision * np.eye(u.size)
        return Evaluation(value - self.precision * float(gap @ gap) / 2, score, hessian)


@dataclass(frozen=True, eq=False)
class ProfileLikelihood(Likelihood):
    """A family on a `Profiled` term. A unit's score includes its influence through the nuisance."""

    term: Profiled

    def prior_variance(self, theta: FloatArray) -> FloatArray:
        """Return the variance that the unknown nuisance gives to the score, beside that of the units."""
        response = self.term.precision * self.term.mode(self.family, theta).response
        return response.T @ response

    def log_probabilities(self, theta: FloatArray) -> FloatArray:
        """Return each unit's contribution, with an equal share of the prior's for each observation."""
        u = self.term.mode(self.family, theta).nuisance
        gap = u - self.term.mean
        values = np.full(self.term.unit_weights.size, -self.term.precision * (gap @ gap) / 2 / self.total_weight)
        for piece, likelihood, point, _ in self.term.parts(self.family, theta, u):
            values[piece.units] += likelihood.log_probabilities(point)
        return values

    def score_blocks(self, theta: FloatArray) -> Iterator[tuple[FloatArray, FloatArray]]:
        mode, weights = self.term.mode(self.family, theta), self.term.unit_weights
        pull = self.term.precision * (mode.nuisance - self.term.mean) @ mode.response
        scores = np.tile(-pull / self.total_weight, (weights.size, 1))
        for piece, likelihood, point, jacobian in self.term.parts(self.family, theta, mode.nuisance):
            directions = jacobian @ np.vstack([np.eye(theta.size), mode.response[piece.used]])
            scores[piece.units] += np.concatenate([block @ directions for block, _ in likelihood.score_blocks(point)])
        return ((scores[block], weights[block]) for block in slices(weights.size, _SCORE_BLOCK))


def _widen(family: Family, pieces: tuple[Piece, ...]) -> list[tuple[Family, FloatArray]]:
    """Return each piece's family with the extra columns, and the matrix from theta and the `used` u to its theta."""
    families = {}
    widened: list[tuple[Family, FloatArray]] = []
    for varying in {piece.varying for piece in pieces}:
        wide = family.with_extra_columns(len(varying), varying)
        places = {name: i for i, name in enumerate(wide.names)}
        families[varying] = wide, [places[name] for name in family.names]
    for piece in pieces:
        wide, own = families[piece.varying]
        matrix = np.zeros((wide.size, family.size + piece.used.size))
        matrix[own, np.arange(family.size)] = 1.0
        entries = family.size + np.searchsorted(piece.used, piece.positions)
        matrix[wide.slope_positions[:, len(family.columns) :], entries] = piece.gains
        widened.append((wide, matrix))
    return widened
