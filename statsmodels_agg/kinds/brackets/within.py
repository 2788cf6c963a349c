"""The two densities inside a bracket. Neither holds any rows, so a saved fit predicts with them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from statsmodels_agg._threads import ordered_map, slices
from statsmodels_agg._typing import FloatArray
from statsmodels_agg.design import Bracket, Design, Value
from statsmodels_agg.errors import UnsupportedError
from statsmodels_agg.kinds.brackets.features import Features
from statsmodels_agg.kinds.brackets.knots import Knots
from statsmodels_agg.kinds.brackets.nodes import Rule
from statsmodels_agg.kinds.brackets.regression import Conditional, Regression, regress

#: Points per variable for one, two and three variables; with more, two each.
_SMOOTH_SIZES, _UNIFORM_SIZES = (4, 4, 3), (16, 8, 4)
#: Rows whose nodes are made at once, so that the steps stay in the cache.
_BLOCK_ROWS = 1 << 13
#: What the other plausible density adds to the outward bend of each tail.
_HEAVIER = 0.3


def brackets_in(values: Mapping[str, Value]) -> dict[str, Bracket]:
    return {code: value for code, value in values.items() if isinstance(value, Bracket)}


def all_exact(bracket: Bracket) -> bool:
    return not (bracket.lo < bracket.hi).any()


def _size(sizes: tuple[int, ...], count: int, bracket: Bracket) -> int:
    if all_exact(bracket):
        return 1
    return sizes[count - 1] if count <= len(sizes) else 2


@dataclass(frozen=True, eq=False)
class Uniform:
    """Every value in a bracket is as likely as any other."""

    def rules(self, values: Mapping[str, Value], offset: FloatArray | None) -> dict[str, Rule]:
        brackets, rules = brackets_in(values), {}
        for code, bracket in brackets.items():
            self.check(code, bracket)
            t, masses = np.polynomial.legendre.leggauss(_size(_UNIFORM_SIZES, len(brackets), bracket))
            points = bracket.lo + (1 + t[:, None]) / 2 * (bracket.hi - bracket.lo)
            rules[code] = Rule(points, np.broadcast_to(masses[:, None] / 2, points.shape))
        return rules

    @staticmethod
    def check(code: str, bracket: Bracket) -> None:
        if np.isinf(bracket.lo).any() or np.isinf(bracket.hi).any():
            raise UnsupportedError(
                f"{code!r} has an open bracket, on which there is no uniform density. Use within='smooth', which "
                "extends the tail, or replace the open end with the limit that you are willing to assume."
            )


@dataclass(frozen=True, eq=False)
class Inputs:
    """How the covariates that a density conditions on are computed.

    Attributes
    ----------
    design : Design
        The exactly known covariates.
    mean_offset : float or None
        It stands in where new data come without an offset; None if the model has none.
    others : dict
        With several bracketed variables, each one's own density, whose mean in the bracket the others condition on.
    """

    design: Design
    mean_offset: float | None
    others: Mapping[str, Conditional]

    def columns(self, values: Mapping[str, Value], offset: FloatArray | None) -> list[FloatArray]:
        brackets = brackets_in(values)
        n_rows = len(next(iter(brackets.values())))
        columns = list(self.design.assemble(values, n_rows).T)
        if self.mean_offset is not None:
            columns.append(np.full(n_rows, self.mean_offset) if offset is None else offset)
        return columns + [density.mean(brackets[code], np.zeros(n_rows)) for code, density in self.others.items()]

    def position(self, code: str) -> int:
        """Return the position of a bracketed variable among the columns, or -1."""
        first = len(self.design.columns) + (self.mean_offset is not None)
        return first + list(self.others).index(code) if self.others else -1


@dataclass(frozen=True, eq=False)
class Smooth:
    """Each variable's density given the other covariates: see `regression`. `slopes` multiply the features."""

    inputs: Inputs
    features: Features
    slopes: Mapping[str, FloatArray]
    densities: Mapping[str, Conditional]

    @classmethod
    def estimate(
        cls, design: Design, values: Mapping[str, Value], offset: FloatArray | None, weights: FloatArray | None
    ) -> tuple["Smooth", dict[str, Regression]]:
        """Return the density, and each variable's first stage. `weights` are positive, and sum to the sample size."""
        knots = {code: Knots.of(code, bracket, weights) for code, bracket in brackets_in(values).items()}
        others = {code: Conditional(k.margin(k.rough_scores()), 1.0) for code, k in knots.items() if len(knots) > 1}
        inputs = Inputs(design, None if offset is None else float(np.average(offset, weights=weights)), others)
        n_rows = next(iter(knots.values())).codes.size
        features, matrix = Features.learn(inputs.columns(values, offset), n_rows, weights)
        regressions, slopes = {}, {}
        for code in knots:
            used = features.inputs != inputs.position(code)
            x = matrix if used.all() else matrix[:, used]
            regressions[code] = regress(code, knots[code], features.take(used), x, weights)
            slopes[code] = np.zeros(used.size)
            slopes[code][used] = regressions[code].gamma
        return cls(inputs, features, slopes, {code: fit.density() for code, fit in regressions.items()}), regressions

    def rules(self, values: Mapping[str, Value], offset: FloatArray | None) -> dict[str, Rule]:
        brackets = brackets_in(values)
        matrix = self.features.matrix(self.inputs.columns(values, offset), len(next(iter(brackets.values()))))
        return self.rules_at(brackets, {code: matrix @ slopes for code, slopes in self.slopes.items()})

    def rules_at(self, brackets: Mapping[str, Bracket], locations: Mapping[str, FloatArray]) -> dict[str, Rule]:
        return {
            code: _rule(self.densities[code], bracket, locations[code], _size(_SMOOTH_SIZES, len(brackets), bracket))
            for code, bracket in brackets.items()
        }

    def with_heavier_tails(self) -> "Smooth":
        densities = {}
        for code, density in self.densities.items():
            lower, upper = density.margin.bends[[0, -1]]
            densities[code] = replace(density, margin=density.margin.with_tails(lower - _HEAVIER, upper + _HEAVIER))
        return replace(self, densities=densities)


def _rule(density: Conditional, bracket: Bracket, location: FloatArray, size: int) -> Rule:
    rule = Rule(*np.empty((2, size, location.size)))

    def fill(piece: slice) -> None:
        limits = Bracket(bracket.lo[piece], bracket.hi[piece])
        rule.points[:, piece], rule.shares[:, piece] = density.rule(limits, location[piece], size)

    list(ordered_map(fill, slices(location.size, _BLOCK_ROWS)))
    return rule
