"""The two densities inside a bracket. Neither holds any rows, so a saved fit predicts with them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from statsmodels_agg._threads import ordered_map, slices
from statsmodels_agg._typing import BoolArray, FloatArray
from statsmodels_agg.design import Bracket, Design, Value
from statsmodels_agg.errors import UnsupportedError
from statsmodels_agg.kinds.binning import Margin, truncated_normal_rule
from statsmodels_agg.kinds.brackets.corrections import Corrections, Guess, Unknowns
from statsmodels_agg.kinds.brackets.features import Features
from statsmodels_agg.kinds.brackets.knots import Knots
from statsmodels_agg.kinds.brackets.means import PublishedMeans
from statsmodels_agg.kinds.brackets.nodes import Rule

#: Points per variable for one, two and three variables; with more, two each.
_SMOOTH_SIZES, _UNIFORM_SIZES = (4, 4, 3), (16, 8, 4)
#: Rows whose nodes are made at once, so that the steps stay in the cache.
_BLOCK_ROWS = 1 << 13
#: The other covariates are taken to explain at most this share of a variable's normal score.
_MOST_EXPLAINED = 0.98


def brackets_in(values: Mapping[str, Value]) -> dict[str, Bracket]:
    return {code: value for code, value in values.items() if isinstance(value, Bracket)}


def all_exact(bracket: Bracket) -> bool:
    return not (bracket.lo < bracket.hi).any()


def _size(sizes: tuple[int, ...], count: int, bracket: Bracket, fineness: int) -> int:
    if all_exact(bracket):
        return 1
    return fineness * (sizes[count - 1] if count <= len(sizes) else 2)


@dataclass(frozen=True, eq=False)
class Uniform:
    """Every value in a bracket is as likely as any other. `fineness` multiplies the usual number of points."""

    fineness: int = 1

    def rules(self, values: Mapping[str, Value], offset: FloatArray | None) -> dict[str, Rule]:
        brackets, rules = brackets_in(values), {}
        for code, bracket in brackets.items():
            self.check(code, bracket)
            t, masses = np.polynomial.legendre.leggauss(_size(_UNIFORM_SIZES, len(brackets), bracket, self.fineness))
            points = bracket.lo + (1 + t[:, None]) / 2 * (bracket.hi - bracket.lo)
            rules[code] = Rule(points, np.broadcast_to(masses[:, None] / 2, points.shape))
        return rules

    @staticmethod
    def check(code: str, bracket: Bracket) -> None:
        if bracket.mean is not None:
            raise UnsupportedError(
                f"{code!r} has published means, which a uniform density would ignore. Leave out within=."
            )
        if np.isinf(bracket.lo).any() or np.isinf(bracket.hi).any():
            raise UnsupportedError(
                f"{code!r} has an open bracket, on which there is no uniform density. Use within='smooth', which "
                "extends the tail, or replace the open end with the limit that you are willing to assume."
            )


@dataclass(frozen=True, eq=False)
class ConditionalDensity:
    """A variable's density given a row's *location*: its normal score is (location + e) / scale."""

    margin: Margin
    scale: float

    def rule(self, bracket: Bracket, location: FloatArray, size: int) -> tuple[FloatArray, FloatArray]:
        """Return the points and shares, of shape (size, n), of a Gauss rule for each row's law in its bracket."""
        a, b = (self.scale * self.margin.score(limit) - location for limit in (bracket.lo, bracket.hi))
        z, shares = truncated_normal_rule(a, b, size)
        z += location
        z /= self.scale
        points = self.margin.quantile(z)
        return np.minimum(np.maximum(points, bracket.lo, out=points), bracket.hi, out=points), shares

    def mean(self, bracket: Bracket, location: FloatArray) -> FloatArray:
        return np.einsum("qi,qi->i", *self.rule(bracket, location, 3))

    @property
    def reach(self) -> tuple[float, float]:
        """The bounds on a location. A group that lies wholly in an outer bracket does not show how far out it is."""
        spread, (first, last) = np.sqrt(self.scale**2 - 1), self.scale * self.margin.scores[[0, -1]]
        return min(first - 1, -3 * spread), max(last + 1, 3 * spread)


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
    others: Mapping[str, ConditionalDensity]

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
    """Each variable's density given the other covariates: a smooth guess, and the corrections that the outcome implies.

    In the guess, the variable's normal score is a regression on the features; `slopes` give each row's location.
    `fineness` multiplies the usual number of points.
    """

    inputs: Inputs
    features: Features
    slopes: Mapping[str, FloatArray]
    densities: Mapping[str, ConditionalDensity]
    corrections: Mapping[str, Corrections] = field(default_factory=dict)
    means: Mapping[str, PublishedMeans] = field(default_factory=dict)
    fineness: int = 1

    @classmethod
    def guess(
        cls,
        design: Design,
        values: Mapping[str, Value],
        offset: FloatArray | None,
        counts: FloatArray | None,
        fineness: int = 1,
    ) -> tuple["Smooth", dict[str, Rule], dict[str, Unknowns]]:
        """Return the guess, its rules on these rows, and its unknown errors. `counts` sum to the sample size."""
        brackets = brackets_in(values)
        knots = {code: Knots.of(code, bracket, counts) for code, bracket in brackets.items()}
        others = {code: ConditionalDensity(k.margin, 1.0) for code, k in knots.items() if len(knots) > 1}
        inputs = Inputs(design, None if offset is None else float(np.average(offset, weights=counts)), others)
        n_rows = next(iter(knots.values())).codes.size
        features, matrix = Features.learn(inputs.columns(values, offset), n_rows, counts)
        counts = np.ones(n_rows) if counts is None else counts
        slopes, densities, means, rules, unknowns = {}, {}, {}, {}, {}
        for code in brackets:
            used = features.inputs != inputs.position(code)
            slopes[code], densities[code] = _regress(knots[code], matrix, features.correlation, used, counts)
        smooth = cls(inputs, features, slopes, densities, fineness=fineness)
        for code, guess in smooth._guesses(brackets, matrix).items():
            if guess.bracket.mean is not None:
                means[code] = PublishedMeans.of(knots[code].edges, guess.bracket, guess.rule, counts)
                guess = guess._replace(rule=means[code].apply(guess.bracket, guess.rule))
            rules[code] = guess.rule
            if not all_exact(guess.bracket):
                used = features.inputs != inputs.position(code)
                linear = _solve(features.correlation, features.correlation @ slopes[code], used & features.plain)
                linear = np.where(used, linear, np.nan)[features.plain]
                unknowns[code] = Unknowns.of(guess, knots[code], densities[code].scale, linear, counts)
        return replace(smooth, means=means), rules, unknowns

    def rules(self, values: Mapping[str, Value], offset: FloatArray | None) -> dict[str, Rule]:
        brackets = brackets_in(values)
        matrix = self.features.matrix(self.inputs.columns(values, offset), len(next(iter(brackets.values()))))
        return {
            code: self.corrections[code].apply(guess) if code in self.corrections else guess.rule
            for code, guess in self._guesses(brackets, matrix).items()
        }

    def _guesses(self, brackets: Mapping[str, Bracket], matrix: FloatArray) -> dict[str, Guess]:
        guesses = {}
        for code, bracket in brackets.items():
            density = self.densities[code]
            location = (matrix @ self.slopes[code]).clip(*density.reach)
            rule = _rule(density, bracket, location, _size(_SMOOTH_SIZES, len(brackets), bracket, self.fineness))
            rule = self.means[code].apply(bracket, rule) if code in self.means else rule
            regressors = np.vstack([np.ones_like(location), location, matrix.T[self.features.plain]])
            guesses[code] = Guess(bracket, rule, regressors)
        return guesses


def _regress(
    knots: Knots, matrix: FloatArray, correlation: FloatArray, used: BoolArray, counts: FloatArray
) -> tuple[FloatArray, ConditionalDensity]:
    """Regress a variable's normal score on the features marked `used`, as a polyserial correlation does.

    Putting each row at its bracket's mean score shrinks the covariances by the share of the variance that this keeps.
    """
    (lo, hi), (low, high) = (knots.distinct.lo, knots.distinct.hi), knots.limits
    # The outermost brackets hold the whole of the score's tails, even where the smooth margin runs past their limits.
    a = knots.margin.score(np.where((lo == low) & (hi >= knots.edges[0]) & (lo < hi), -np.inf, lo))
    b = knots.margin.score(np.where((hi == high) & (lo <= knots.edges[-1]) & (lo < hi), np.inf, hi))
    scores, total = Rule(*truncated_normal_rule(a, b, 2)).mean, counts.sum()
    scores -= knots.weights @ scores / total
    covariances = (counts * scores[knots.codes]) @ matrix / (knots.weights @ scores**2)
    slopes = _solve(correlation, covariances, used)
    explained = max(float(slopes @ covariances), 1e-300)
    # Take off what as many unrelated features would explain.
    chance = max(1 - explained, 0.0) * used.sum() / max(total - used.sum(), 1.0)
    kept = np.clip(explained - chance, 0.0, _MOST_EXPLAINED)
    scale = 1 / np.sqrt(1 - kept)
    return slopes * scale * kept / explained, ConditionalDensity(knots.margin, float(scale))


def _solve(correlation: FloatArray, covariances: FloatArray, used: BoolArray) -> FloatArray:
    slopes = np.zeros(used.size)
    slopes[used] = np.linalg.solve(correlation[used][:, used], covariances[used])
    return slopes


def _rule(density: ConditionalDensity, bracket: Bracket, location: FloatArray, size: int) -> Rule:
    rule = Rule(*np.empty((2, size, location.size)))

    def fill(piece: slice) -> None:
        limits = Bracket(bracket.lo[piece], bracket.hi[piece])
        rule.points[:, piece], rule.shares[:, piece] = density.rule(limits, location[piece], size)

    list(ordered_map(fill, slices(location.size, _BLOCK_ROWS)))
    return rule
