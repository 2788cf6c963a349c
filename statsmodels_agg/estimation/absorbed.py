"""Maximum likelihood with a fixed effect for every group, and the correction of its incidental-parameter bias."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy.linalg import eigh

from statsmodels_agg._threads import ordered_map, slices
from statsmodels_agg._typing import FloatArray, IntArray
from statsmodels_agg.errors import CollinearityError, EstimationError, SeparationError, UnsupportedError, listing
from statsmodels_agg.estimation import diagnosis
from statsmodels_agg.estimation.linalg import Cholesky, diagonal_scale, inverse
from statsmodels_agg.estimation.newton import Estimate, Optimiser
from statsmodels_agg.families import Family
from statsmodels_agg.families.laws import ThresholdLaw
from statsmodels_agg.likelihood.absorbed import AbsorbedRows, Curvature, ProfilePoint
from statsmodels_agg.likelihood.objective import Likelihood, Objective
from statsmodels_agg.likelihood.rows import Rows
from statsmodels_agg.likelihood.term import Evaluation

_ITERATIONS, _HALVINGS = 500, 30
#: The decrement, per unit of weight, at which a last step is taken; and the value's rounding error.
_TOLERANCE, _ROUNDING = 1e-13, 1e-12
#: A change in the information's log-determinant, over one step, below which it has settled.
_SETTLED = 0.05
#: A direction with less than this share of its information left by the effects is absorbed by them.
_ABSORBED = 1e-8
#: A direction that keeps less than this share of its information at the start is one of separation.
_VANISHED = 1e-5
#: A bias beyond this share of the estimates is outside the reach of a first-order correction.
_LARGEST_SHARE = 0.45
#: On many rows a corrected fit, which is no exact maximum anyway, saves two passes by settling for five digits.
_MANY_ROWS, _SLACK = 200_000, 3e5
_BLOCK_CELLS = 1 << 19


def constant_shift(family: Family) -> FloatArray:
    """Return the move in theta that undoes a rise of every row's effects by one; zeros if it has no constants."""
    shift = np.zeros(family.size)
    shift[family.positions("cut", "intercept")] = -family.sign
    return shift


@dataclass(eq=False)
class AbsorbedLikelihood(Objective):
    """The likelihood in theta, with the effects at their maximum. Each search for them starts from the last.

    It is flat along `constant_shift`. The Hessian is that under the constraint that the effects average zero, when
    weighted by their information; a plain mean would take on the error of the least well determined effect.
    """

    family: Family
    data: AbsorbedRows
    #: The names of the factors, largest first, for messages.
    factors: tuple[str, ...] = ()
    _last: ProfilePoint | None = field(default=None, repr=False)
    #: Whether `_last` is so near a regular maximum that its quadratic serves for the remaining step.
    _settled: bool = False
    #: A factor on the tolerance, which is used only around a maximum that is known to be regular.
    _slack: float = 1.0

    @property
    def total_weight(self) -> float:
        return self.data.total_weight

    @property
    def tolerance(self) -> float:
        return self._slack * _TOLERANCE * self.total_weight

    def information(self, point: ProfilePoint) -> FloatArray:
        return point.information + np.outer(point.level, point.level) * constant_shift(self.family).any()

    def evaluate(self, theta: FloatArray, order: int = 2) -> Evaluation:
        if (point := self.at(theta)) is None:
            return Evaluation.zeros(theta.size, order, -np.inf)
        step = theta - point.theta
        score = point.score - point.information @ step
        value = point.value + (point.decrement + float((point.score + score) @ step)) / 2
        return Evaluation(value, score, -self.information(point))

    def at(self, theta: FloatArray, effects: FloatArray | None = None) -> ProfilePoint | None:
        """Return a point within a last step of theta and its effects; None outside the parameter space.

        The search starts from `effects`, if they are given.
        """
        last = self._last
        if last is not None and last.decrement < self.tolerance:
            step = theta - last.theta
            if abs(step @ self.information(last) @ step) <= (2 * self.tolerance if self._settled else 0.0):
                return last
        point = self._first(theta) if effects is None else self.data.point(self.family, theta, effects)
        for _ in range(_ITERATIONS):
            if point is None or point.decrement < self.tolerance:
                break
            if (higher := self._advance(point, np.zeros(theta.size))) is None:
                break
            point = higher
        if point is not None:
            self._last, self._settled = point, False
        return point

    def _first(self, theta: FloatArray) -> ProfilePoint | None:
        """Start from the effects that the last point foresees, or from zero if that is far better."""
        last, zeros = self._last, np.zeros(self.data.layout.size)
        if last is None:
            return self.data.point(self.family, theta, zeros)
        point = self.data.point(self.family, theta, last.effects + last.effects_step(theta - last.theta))
        if point is None or point.value > 2 * last.value:
            return point
        return self.data.point(self.family, theta, zeros, least=point.value) or point

    def _advance(self, point: ProfilePoint, step: FloatArray) -> ProfilePoint | None:
        return self._search(point.theta, point.effects, point.value, step, point.effects_step(step))

    def _search(self, theta: FloatArray, effects: FloatArray, value: float, *steps: FloatArray) -> ProfilePoint | None:
        least = value - _ROUNDING * (abs(value) + self.total_weight)
        for share in 0.5 ** np.arange(_HALVINGS):
            trial = self.data.point(self.family, theta + share * steps[0], effects + share * steps[1], least=least)
            if trial is not None:
                return trial
        return None

    def approach(self, start: FloatArray, slack: float = 1.0) -> tuple[FloatArray, int]:
        """Take Newton steps in theta and the effects together, and return theta and their number.

        That is several times faster than steps on the profile. It stops at any trouble, and leaves the rest to those.
        """
        point = self.data.point(self.family, start, np.zeros(self.data.layout.size))
        if point is None:
            return (start, 0) if np.array_equal(start, self.neutral) else self.approach(self.neutral)
        first = self._check_rank(point)
        before, decaying, iteration = np.nan, 0, 0
        for iteration in range(_ITERATIONS):
            if (factor := Cholesky.of(self.information(point))) is None:
                point = self.data.point(self.family, point.theta, point.effects, Curvature.CONCAVE) or point
                if (factor := Cholesky.of(self.information(point))) is None:
                    break
            step, change = factor.solve(point.score), factor.log_determinant - before
            decrement, before = point.decrement + float(step @ point.score), factor.log_determinant
            if decrement < slack * self.tolerance and abs(change) < _SETTLED:
                self._slack = slack
                self._last, self._settled = point, point.curvature == Curvature.OBSERVED
                return point.theta, iteration
            decaying = decaying + 1 if change < -_SETTLED else 0
            if decaying > 3 and min(decrement, -point.value / 1e6) < 10 * self.tolerance:
                break
            # The point's arrays are as large as the data, so they go before the next are made.
            here = point.theta, point.effects, point.value, step, point.effects_step(step)
            del point
            if (point := self._search(*here)) is None:
                point = self.data.point(self.family, *here[:2])
                assert point is not None
                break
        self._check_bounded(point, first)
        self._last, self._settled = point, False
        return point.theta, iteration

    def _check_bounded(self, point: ProfilePoint, first: FloatArray) -> None:
        """Name the parameters on which the information has vanished since the `first`."""
        scale = diagonal_scale(first)
        shares, directions = eigh(*(matrix / scale / scale[:, None] for matrix in (self.information(point), first)))
        if (vanished := np.abs(shares) < _VANISHED).any():
            found = diagnosis.separation(self.family, directions[:, vanished], point.value)
            raise SeparationError(
                f"Separation: given the effects, the likelihood keeps rising as {listing(found.parameters, 20)} "
                f"grow{'s' * (len(found.parameters) == 1)} without bound, so no finite estimate exists. Remove or "
                "merge the terms or levels concerned.",
                found.parameters,
                point.value,
            )

    def _check_rank(self, point: ProfilePoint) -> FloatArray:
        """Name any columns that the effects absorb, alone or together. Otherwise return a regular information."""
        if self.family.link == "cauchit":
            point = self.data.point(self.family, point.theta, point.effects, Curvature.CONCAVE) or point
        scale = np.sqrt(np.where(point.gross > 0, point.gross, 1.0))
        values, vectors = np.linalg.eigh(self.information(point) / scale / scale[:, None])
        sizes = np.linalg.norm(vectors[:, np.abs(values) < _ABSORBED], axis=1)
        slopes = [own for own, size in zip(self.family.parameters, sizes, strict=True) if size > 1e-3]
        names = dict.fromkeys(self.family.columns[own.column or 0] for own in slopes if own.role == "slope")
        if not names:
            return (vectors * np.maximum(values, _ABSORBED)) @ vectors.T * scale * scale[:, None]
        factors = listing(self.factors)
        if len(names) == 1:
            raise CollinearityError(
                f"The effects of {factors} absorb {listing(names)}: in the rows used, it has no variation apart from "
                "theirs, so its slope cannot be estimated. Remove it, or use random effects such as (1 | id)."
            )
        raise CollinearityError(
            f"The effects of {factors} absorb {listing(names, 20)}, or a combination of them, or these columns are "
            "collinear in the rows used. Remove those that do not vary within the groups, or one of the collinear ones."
        )

    def _effects(self, theta: FloatArray) -> tuple[ProfilePoint, FloatArray]:
        if (point := self.at(theta)) is None:
            raise EstimationError("At these parameters the cuts are out of order, so some rows have no probability.")
        return point, point.effects + point.effects_step(theta - point.theta)

    def normalised(self, theta: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return theta and its effects, shifted so that these average zero."""
        (point, before), layout, shift = self._effects(theta), self.data.layout, constant_shift(self.family)
        effects = before.copy()
        weights = layout.totals(point.row_information)
        for start, stop in zip(layout.bounds[1:-1], layout.bounds[2:], strict=True):
            mean = float(np.average(effects[start:stop], weights=weights[start:stop]))
            effects[start:stop] -= mean
            effects[: layout.n_leading] += mean
        mean = float(np.average(effects[: layout.n_leading], weights=weights[: layout.n_leading])) * bool(shift.any())
        effects[: layout.n_leading] -= mean
        # The same point, in the new normalisation.
        self._last = replace(point, theta=point.theta - mean * shift, effects=point.effects + effects - before)
        return theta - mean * shift, effects

    def expected(self, theta: FloatArray) -> ProfilePoint:
        """Return the point at theta and its effects, with expected information."""
        point = self.data.point(self.family, theta, self._effects(theta)[1], Curvature.EXPECTED)
        if point is None:
            raise EstimationError("The effects are too poorly determined for their bias to be corrected.")
        return point

    def linearised(self, theta: FloatArray) -> ProfilePoint:
        """Return the point whose information the bias rests on.

        The logit's observed information is as steady as the expected, costs no pass, and leaves less bias.
        """
        return self._effects(theta)[0] if self.family.link == "logit" else self.expected(theta)

    def bias(self, theta: FloatArray) -> FloatArray:
        """Return the first-order bias of the maximum `theta` (Fernández-Val & Weidner 2016)."""
        point = self.linearised(theta)
        return inverse(self.information(point)) @ self.data.score_bias(self.family, point)[0]

    def log_probabilities(self, theta: FloatArray) -> FloatArray:
        """Return each row's unweighted contribution to the value, in the data's order."""
        rows = self.data.with_effects(self._effects(theta)[1], self.data.positions)
        return Likelihood(self.family, rows).log_probabilities(theta)

    def score_blocks(self, theta: FloatArray) -> Iterator[tuple[FloatArray, FloatArray]]:
        """Yield the rows' unweighted scores, net of their effects' scores, and their weights, in the data's order."""
        (point, effects), (law, coefficients), data = self._effects(theta), self.family.parts[0], self.data
        assert isinstance(law, ThresholdLaw)
        following, cuts = (
            point.reduced.solution()[:, : law.size],
            law.unpack(np.arange(law.size, dtype=float))[2].astype(int),
        )

        def block(index: IntArray) -> tuple[FloatArray, FloatArray]:
            rows = data.with_effects(effects, index)
            scores = rows.scores(law, coefficients(theta))
            scores += scores[:, cuts].sum(axis=1, keepdims=True) * data.layout.of_rows(following, index)
            return coefficients.pull(scores), rows.unit_weights

        pieces = slices(len(data.rows), max(1024, _BLOCK_CELLS // law.size))
        return ordered_map(block, [data.positions[piece] for piece in pieces])

    @property
    def term(self) -> Rows:
        """The rows in the data's order, without their effects."""
        return self.data.rows.take(self.data.positions)


@dataclass(frozen=True, eq=False, kw_only=True)
class AbsorbedEstimate(Estimate[AbsorbedLikelihood]):
    """An estimate with its effects. If corrected, it is the maximum less `bias`, which is this `share` of that."""

    effects: FloatArray
    bias: FloatArray | None = None
    share: float = 0.0

    @cached_property
    def errors(self) -> FloatArray:
        """Theta's standard errors under the model."""
        return np.sqrt(self.objective.data.typical_sampling_weight * inverse(-self.hessian).diagonal())


def maximise(
    profile: AbsorbedLikelihood, start: FloatArray, optimiser: Optimiser, *, corrected: bool
) -> AbsorbedEstimate:
    """Return the maximum or, if `corrected`, that less its bias, with the effects fitted again."""
    large = profile.total_weight > _MANY_ROWS * profile.data.typical_sampling_weight
    theta, iterations = profile.approach(start, _SLACK if corrected and large else 1.0)
    estimate, bias, share = optimiser(profile, theta), None, 0.0
    theta = estimate.theta
    if corrected and estimate.converged:
        bias, point = profile.bias(theta), profile.at(theta)
        assert point is not None
        # Both are measured in standard errors, and the maximum is never taken as smaller than its own noise.
        noise = theta.size * profile.data.typical_sampling_weight
        share = float(np.sqrt(abs(bias @ point.information @ bias) / (abs(theta @ point.information @ theta) + noise)))
        theta = theta - bias
        del point
        if share > _LARGEST_SHARE or profile.at(theta) is None:
            raise too_biased(f"The groups are too short for the bias, of about {share:.0%}, to be corrected.", profile)
    theta, effects = profile.normalised(theta)
    at = profile.evaluate(theta)
    fit = theta, at.value, at.score, at.hessian, iterations + estimate.iterations, estimate.converged
    return AbsorbedEstimate(profile, *fit, effects=effects, bias=bias, share=share)


def too_biased(cause: str, profile: AbsorbedLikelihood) -> UnsupportedError:
    return UnsupportedError(
        f"{cause} Use feologit with groups={profile.factors[0]!r}, which is consistent in short panels (a factor "
        "with long groups, such as the year, goes in as dummies). bias_correction=False gives the plain fit."
    )
