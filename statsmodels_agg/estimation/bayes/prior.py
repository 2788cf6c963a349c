"""Weak default priors, and those that the user gives in their place."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np

from statsmodels_agg._typing import BoolArray, FloatArray, IntArray
from statsmodels_agg.errors import listing
from statsmodels_agg.estimation.moments import parameter_columns
from statsmodels_agg.families import Family

#: A log-density, up to a constant, and its gradient.
Density: TypeAlias = Callable[[FloatArray], tuple[float, FloatArray]]

#: The default priors' scales. Those of slopes and scale effects are per standard deviation of the column.
_SLOPE_SCALE, _SCALE_EFFECT_SCALE, _CONSTANT_SCALE, _CONSTANT_DF = 2.5, 1.0, 10.0, 3.0


@dataclass(frozen=True, eq=False)
class UserPrior:
    """A density of the reported parameters at `positions`, with the median and a spread of each."""

    positions: IntArray
    density: Density
    medians: FloatArray
    spreads: FloatArray


@dataclass(frozen=True, eq=False)
class Prior:
    """Independent priors: the user's, and elsewhere normal for effects and Student's t for cuts and intercepts.

    The defaults apply to theta, so that shifting or rescaling a covariate changes no prediction.
    """

    family: Family
    locations: FloatArray
    scales: FloatArray
    user: UserPrior | None = None

    @classmethod
    def weak(cls, family: Family, spreads: FloatArray, mean_offset: float, user: UserPrior | None) -> "Prior":
        locations, scales = np.zeros(family.size), _SLOPE_SCALE / np.append(spreads, 1.0)[parameter_columns(family)]
        scales[family.positions("scale")] *= _SCALE_EFFECT_SCALE / _SLOPE_SCALE
        scales[family.positions("cut", "intercept")] = _CONSTANT_SCALE
        locations[family.positions("cut")], locations[family.positions("intercept")] = mean_offset, -mean_offset
        return cls(family, locations, scales, user)

    @cached_property
    def is_default(self) -> BoolArray:
        return ~np.isin(np.arange(self.family.size), self.user.positions if self.user else [])

    @cached_property
    def _student(self) -> IntArray:
        return self.family.positions("cut", "intercept")

    @cached_property
    def _precisions(self) -> FloatArray:
        return self.is_default / self.scales**2

    def density(self, theta: FloatArray) -> tuple[float, FloatArray]:
        gaps = theta - self.locations
        pulls = gaps * self._precisions
        squares = gaps * pulls
        ratios = squares[self._student] / _CONSTANT_DF
        squares[self._student] = (_CONSTANT_DF + 1) * np.log1p(ratios)
        pulls[self._student] *= (1 + 1 / _CONSTANT_DF) / (1 + ratios)
        if self.user is None:
            return -squares.sum() / 2, -pulls
        value, gradient = self.user.density(self._user_rows @ theta)
        return value - squares.sum() / 2, gradient @ self._user_rows - pulls

    @cached_property
    def _user_rows(self) -> FloatArray:
        assert self.user is not None
        return self.family.basis[self.user.positions]

    @cached_property
    def normal(self) -> tuple[FloatArray, FloatArray]:
        """The mean and precision of a normal stand-in, which is smooth and concave whatever the user chose."""
        if self.user is None:
            return self.locations, np.diag(self._precisions)
        rows, targets = np.eye(self.family.size), self.locations.copy()
        spreads = self.scales.copy()
        at = self.user.positions
        rows[at], targets[at], spreads[at] = self._user_rows, self.user.medians, self.user.spreads
        # The rows are the identity plus a part whose square is zero.
        return 2 * targets - rows @ targets, (rows.T / spreads**2) @ rows

    def describe(self, replaced: list[str]) -> str:
        """Return the note for a summary; `replaced` are the keys of the user's priors."""
        roles = {p.role for p, default in zip(self.family.parameters, self.is_default, strict=True) if default}
        constant = f"at the covariates' means t({_CONSTANT_DF:g}, 0, {_CONSTANT_SCALE:g})"
        defaults = {
            "slope": f"slopes Normal(0, {_SLOPE_SCALE:g} / sd)",
            "scale": f"scale effects Normal(0, {_SCALE_EFFECT_SCALE:g} / sd)",
            "cut": f"cuts {constant}",
            "intercept": f"intercepts {constant}",
        }
        given = [f"as given for {listing(replaced)}"] if replaced else []
        return f"Priors: {'; '.join(given + [text for role, text in defaults.items() if role in roles])}."
