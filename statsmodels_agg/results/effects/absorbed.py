"""Averages over rows with absorbed effects: less the bias, and plus the variance, that those effects' errors give.

The correction is that of Fernández-Val & Weidner (2016). A gradient here has theta's entries and then the effects'.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

import numpy as np

from statsmodels_agg._typing import BoolArray, FloatArray, IntArray
from statsmodels_agg.errors import UnsupportedError, listing, warn
from statsmodels_agg.estimation.absorbed import AbsorbedEstimate
from statsmodels_agg.families.surface import Gradient, Surface, Tangent, Total
from statsmodels_agg.kinds.absorbed.dataset import PLACE, AbsorbedDataset
from statsmodels_agg.likelihood.absorbed import AbsorbedRows, ProfilePoint
from statsmodels_agg.results.effects.predictor import Predictor, covariance_root
from statsmodels_agg.results.effects.scenarios import Scenario

#: The step of the differences in a row's effects, and what stands for an infinite effect.
_STEP, _INFINITE = 1e-3, 1e9
#: An expansion in an effect's error means nothing once that error spans the whole scale of the link.
_MOST_VARIANCE = 25.0
#: Only a row that is alone in its group has much more leverage than one of a pair.
_MOST_LEVERAGE = 0.7


@dataclass(frozen=True, eq=False, kw_only=True)
class AbsorbedPredictor(Predictor):
    """`errors` has the sum of each row's effects, its bias and half its variance, with a column for each `PLACE`."""

    data: AbsorbedRows
    point: ProfilePoint
    errors: FloatArray

    @classmethod
    def of(cls, plain: Predictor, estimate: AbsorbedEstimate) -> "AbsorbedPredictor":
        data, point = estimate.objective.data, estimate.objective.linearised(estimate.theta)
        errors = np.zeros((3, len(data.rows) + 2))
        errors[0] = np.append(data.layout.of_rows(estimate.effects), [_INFINITE, -_INFINITE])
        if estimate.bias is not None:
            variances, own = data.noise(point)[0], data.score_bias(plain.family, point)[1]
            shares = np.minimum(1.0, _MOST_VARIANCE / variances)
            errors[1, :-2] = shares * data.layout.of_rows(point.reduced.information.solve(own))
            errors[2, :-2] = shares * variances / 2
            # Beyond the slopes' own remaining bias, average effects fall short by about this much.
            slopes, remaining = plain.family.positions("slope"), np.zeros(plain.theta.size)
            remaining[slopes] = max(estimate.share**2, _shortfall(data, point, variances)) * plain.theta[slopes]
            plain = replace(plain, covariance=plain.covariance + np.outer(remaining, remaining))
        return cls(**vars(plain), data=data, point=point, errors=errors)

    @property
    def width(self) -> int:
        return self.theta.size + self.data.layout.size

    def block_rows(self, by_row: bool) -> int:
        return max(super().block_rows(by_row=True), self.data.layout.size)

    def surface(self, scenario: Scenario) -> Surface:
        if scenario.pooled or PLACE not in scenario.frame:
            raise UnsupportedError(
                "With absorbed effects, a probability depends on its groups, so margins are averages over the fitted "
                "rows. Set variables with margins(at=), and choose rows with subset= or by=."
            )
        return _CorrectedSurface(self, scenario)

    def caveats(self, moved: Collection[str]) -> list[str]:
        assert isinstance(self.dataset, AbsorbedDataset)
        if not (held := [name for name in self.schema.variables if name in moved and self.dataset.absorbs(name)]):
            return []
        note = (
            f"The groups' effects absorb the main effect of {listing(held)}, and they stay as they are. These margins "
            "change only its interactions, so they depend on where the other variables are zero. To compare its "
            "values, use by=."
        )
        warn(note)
        return [note]

    def root(self, gradients: FloatArray) -> FloatArray:
        """The effects follow theta and, apart from that, have errors of their own, which are independent of it."""
        point, size = self.point, self.theta.size
        by_effect = np.nan_to_num(gradients[:, size:].T)
        solved = point.reduced.information.solve(np.ascontiguousarray(by_effect))
        following = solved.T @ point.reduced.sides[:, : len(point.coefficients.table)]
        own = by_effect.T @ solved * self.data.typical_sampling_weight
        return np.hstack([super().root(gradients[:, :size] - point.coefficients.pull(following)), covariance_root(own)])


def _shortfall(data: AbsorbedRows, point: ProfilePoint, variances: FloatArray) -> float:
    """Return a share of the slopes that covers what a corrected average effect still lacks, from the leverages h.

    Fitting the effects shrinks a row's p(1 - p) by 1 - h, and the correction multiplies it by only 1 + h. So the loss
    is large where groups are short, or where one row holds most of a group's information, as with a rare outcome.
    Rows at middle levels lose far less; the allowance for them, and the factor, come from simulations.
    """
    information, y, weights = np.maximum(point.row_information, 0.0), data.rows.y, data.rows.unit_weights
    squares = np.minimum(information / weights * variances, _MOST_LEVERAGE) ** 2
    at_ends = np.average((y == 0) | (y == y.max()), weights=weights)
    return float(2 * at_ends * np.average(squares / (1 - squares), weights=information))


class _CorrectedSurface(Surface):
    """The family's surface at the rows' effects, with two beside it for differences in those."""

    def __init__(self, predictor: AbsorbedPredictor, scenario: Scenario) -> None:
        places: IntArray = scenario.frame[PLACE].to_numpy()
        (arrays, offset), (effects, self.bias, self.spread) = scenario.arrays(), predictor.errors[:, places]
        offset = effects if offset is None else offset + effects
        super().__init__(predictor.family, predictor.theta, arrays, offset)
        self.below, self.here, self.above = (
            self.family.surface(self.theta, arrays, offset + step) for step in (-_STEP, 0.0, _STEP)
        )
        self.layout, self.used = predictor.data.layout, np.flatnonzero(places >= 0)
        self.places = places[self.used]

    @property
    def valid(self) -> BoolArray | None:
        return self.here.valid

    def _corrected(self, total: Total, weights: FloatArray, by_row: Callable[[Surface], FloatArray]) -> Total:
        below, here, above = map(by_row, (self.below, self.here, self.above))
        first, second = (above - below) / (2 * _STEP), (above + below - 2 * here) / _STEP**2
        bias = first @ (weights * self.bias) + second @ (weights * self.spread)
        by_effect = [self.layout.totals(own, self.places) for own in (first * weights)[:, self.used]]
        return Total(total.value - bias, np.hstack([total.gradient, by_effect]))

    def level(self, weights: FloatArray) -> Total:
        return self._corrected(self.here.level(weights), weights, lambda at: at.probabilities)

    def _check_finite_effects(self) -> None:
        if self.used.size < self.bias.size:
            raise UnsupportedError(
                "Rows with infinite effects have probabilities of 0, which have no logarithm. Use method='dydx' or "
                "'dyex', or leave those rows out with subset=results.rows_used."
            )

    def log_level(self, weights: FloatArray) -> Total:
        self._check_finite_effects()
        return self._corrected(self.here.log_level(weights), weights, lambda at: np.log(at.probabilities))

    def slope(self, weights: FloatArray, dx: Tangent, dz: Tangent) -> Total:
        return self._corrected(self.here.slope(weights, dx, dz), weights, lambda at: at.rates(dx, dz))

    def log_slope(self, weights: FloatArray, dx: Tangent, dz: Tangent) -> Total:
        self._check_finite_effects()
        total = self.here.log_slope(weights, dx, dz)
        return self._corrected(total, weights, lambda at: at.rates(dx, dz) / at.probabilities)

    def gradient(self, weights: FloatArray) -> FloatArray:
        return self.level(weights).gradient

    def rates(self, dx: Tangent, dz: Tangent) -> FloatArray:
        return self.here.rates(dx, dz)

    def row_gradient(self, which: str, k: int) -> Gradient:
        raise UnsupportedError(f"With absorbed effects, only probabilities have averages with errors, not {which!r}.")
