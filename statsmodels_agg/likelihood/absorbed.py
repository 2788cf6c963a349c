"""The likelihood of rows in which every group has a fixed effect, as a function of theta and those effects."""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from statsmodels_agg import _kernels
from statsmodels_agg._threads import ordered_map
from statsmodels_agg._typing import FloatArray, IntArray
from statsmodels_agg.families import Family, ParameterMap
from statsmodels_agg.likelihood.elimination import GroupInformation, GroupLayout, Reduced
from statsmodels_agg.likelihood.rows import Rows
from statsmodels_agg.limits import check_memory

#: The fewest rows in a thread's piece, and the fewest for each effect that every piece keeps sums of.
_PIECE_ROWS, _PIECE_ROWS_PER_EFFECT = 1 << 16, 8
#: A prior precision, in rows, that keeps an effect's information above zero however well its rows are predicted.
_RIDGE = 1e-13
#: A Newton step for an effect is trusted this far, and beyond that grows as a logarithm.
_TRUSTED = 2.0


class Curvature(IntEnum):
    """Which information a pass takes. "Concave" is the observed, less any part that is negative."""

    OBSERVED, CONCAVE, EXPECTED = range(3)


class _Pass(NamedTuple):
    """What a pass gives, in the law's coefficients. `by_effect` is laid out as `ProfilePoint.reduced`."""

    value: float
    score: FloatArray
    information: FloatArray
    by_effect: FloatArray
    row_information: FloatArray


@dataclass(frozen=True, eq=False)
class ProfilePoint:
    """The likelihood around some theta and effects, with the effects eliminated.

    Attributes
    ----------
    score, information
        In theta, when the effects follow it to their own maximum.
    decrement : float
        The squared distance of the effects from that maximum, in standard errors.
    gross : float array
        The diagonal of the information when the effects stay as they are.
    level : float array
        Theta's information with a rise of all the effects, over the root of that rise's own.
    reduced : Reduced
        The effects' information with each of the law's coefficients, and then their score.
    """

    theta: FloatArray
    effects: FloatArray
    value: float
    score: FloatArray
    information: FloatArray
    decrement: float
    gross: FloatArray
    level: FloatArray
    row_information: FloatArray
    reduced: Reduced
    coefficients: ParameterMap
    curvature: Curvature

    def effects_step(self, step: FloatArray) -> FloatArray:
        """Return the move of the effects that follows a step in theta, and approaches their maximum."""
        reduced, size = self.reduced, len(self.coefficients.table)
        combination = np.zeros(reduced.own.shape[1])
        combination[:size] = -self.coefficients(step)
        leading, others = np.einsum("ij,j->i", reduced.own, combination), reduced.others @ combination
        leading += _damped(reduced.own[:, size])
        others += _damped(reduced.others[:, size])
        return np.concatenate([leading - reduced.information.follow(others[:, None])[:, 0], others])


def _damped(steps: FloatArray) -> FloatArray:
    """Shorten long steps, since one group that overshoots would not show in the likelihood of thousands."""
    steps = steps.copy()
    far = np.flatnonzero(np.abs(steps) > _TRUSTED)
    steps[far] = np.sign(steps[far]) * (_TRUSTED + np.log(np.abs(steps[far]) / _TRUSTED))
    return steps


@dataclass(frozen=True, eq=False)
class AbsorbedRows:
    """Rows in the order of `layout`, of whose effects `rank` are free. It serves a family of one interval law.

    `order` has each row's place in the data. `sampling_weights` are that part of the rows' weights which does not
    stand for repeated rows.
    """

    rows: Rows
    layout: GroupLayout
    rank: int
    order: IntArray
    sampling_weights: FloatArray | None = None

    @cached_property
    def _pieces(self) -> list[tuple[int, int]]:
        """Cut the rows between leading groups, so that threads share no sums of those."""
        leading, size = self.layout.leading, max(_PIECE_ROWS, _PIECE_ROWS_PER_EFFECT * self.layout.n_others)
        return list(pairwise([*np.unique(np.searchsorted(leading, leading[::size])).tolist(), leading.size]))

    @cached_property
    def positions(self) -> IntArray:
        """The rows in the data's order."""
        places = np.full(self.order.max() + 1, -1)
        places[self.order] = np.arange(self.order.size)
        return places[places >= 0]

    @cached_property
    def total_weight(self) -> float:
        return self.rows.total_weight

    @cached_property
    def typical_sampling_weight(self) -> float:
        """The variance of a score over its information, which is 1 without sampling weights."""
        weights = self.sampling_weights
        return 1.0 if weights is None else float(np.average(weights, weights=self.rows.unit_weights))

    def _run(self, family: Family, theta: FloatArray, effects: FloatArray, curvature: Curvature, *noise: Any) -> _Pass:
        (law, coefficients), layout = family.parts[0], self.layout
        size, width, at = law.size, 8 * (law.size // 8 + 1), np.ascontiguousarray(coefficients(theta))
        check_memory(32 * layout.size * width, "Absorbing these effects", "Use fewer terms, or fewer free slopes.")
        sums, row_information = np.zeros((layout.size, width)), np.empty(len(self.rows))
        kernel = _kernels.load("absorbed").absorbed_pass

        def run(piece: tuple[int, int]) -> tuple[float, FloatArray, FloatArray, FloatArray]:
            own = np.zeros(size), np.zeros((size, size)), np.zeros((layout.n_others, width))
            outputs = *own[:2], sums[: layout.n_leading], own[2], row_information
            return kernel(self.rows, layout, law, at, effects, curvature, *piece, *outputs, *noise), *own

        value, score, information = 0.0, np.zeros(size), np.zeros((size, size))
        for own_value, own_score, own_information, other_sums in ordered_map(run, self._pieces):
            value, score, information = value + own_value, score + own_score, information + own_information
            sums[layout.n_leading :] += other_sums
        return _Pass(value, score, information, sums, row_information)

    def point(
        self,
        family: Family,
        theta: FloatArray,
        effects: FloatArray,
        curvature: Curvature = Curvature.OBSERVED,
        *,
        least: float = -np.inf,
    ) -> ProfilePoint | None:
        """Evaluate the rows; None unless the value is above `least`. Expected information comes with no score."""
        value, score, information, sums, row_information = self._run(family, theta, effects, curvature)
        if not (value > least and np.isfinite(information).all()):
            return None
        layout, coefficients, size = self.layout, family.parts[0].coefficients, score.size
        groups = GroupInformation.of(layout, row_information, ridge=_RIDGE * self.total_weight / len(self.rows))
        if groups is None:
            concave = curvature == Curvature.OBSERVED
            return self.point(family, theta, effects, Curvature.CONCAVE, least=least) if concave else None
        reduced = groups.reduce(sums)
        explained, level = reduced.quadratic, np.einsum("ij->j", sums[: layout.n_leading])[:size]
        return ProfilePoint(
            theta,
            effects,
            value,
            coefficients.pull(score - explained[size, :size]),
            coefficients.pull_hessian(information - explained[:size, :size]),
            float(explained[size, size]),
            coefficients.pull_hessian(information).diagonal(),
            coefficients.pull(level) / np.sqrt(groups.blocks.sum()),
            row_information,
            reduced,
            coefficients,
            curvature,
        )

    def score_bias(self, family: Family, point: ProfilePoint) -> tuple[FloatArray, FloatArray]:
        """Return the expectations that the effects' errors give theta's net score, and the effects' own scores."""
        sums = self._run(family, point.theta, point.effects, Curvature.EXPECTED, *self.noise(point))
        size = sums.score.size
        own = np.ascontiguousarray(sums.by_effect[:, size])
        return point.coefficients.pull(sums.score - point.reduced.products(own)[:size]), own

    def noise(self, point: ProfilePoint) -> tuple[FloatArray, FloatArray | None]:
        """Return the variance of each row's estimated effects and, with sampling weights, an excess over that.

        The excess is the effects' covariance with the row's own score, per unit of its information, less the variance.
        """
        layout, variances = self.layout, point.reduced.information.variances(self.rank)
        if (weights := self.sampling_weights) is None:
            return variances, None
        totals = np.maximum(layout.totals(point.row_information), np.finfo(float).tiny)
        typical = layout.totals(point.row_information * weights) / totals
        own = 1 / point.reduced.information.blocks.ravel().take(layout.leading)
        sandwich = own * typical[layout.leading]
        for entry in layout.others:
            sandwich += (variances - own) * typical[layout.n_leading + entry] / len(layout.others)
        return sandwich, weights * variances - sandwich

    def with_effects(self, effects: FloatArray, index: slice | IntArray = slice(None)) -> Rows:
        """Return some of the rows, with their effects in the offset."""
        rows, offset = self.rows.take(index), self.layout.of_rows(effects, index)
        return Rows(rows.y, rows.x, rows.weights, offset if rows.offset is None else offset + rows.offset)
