"""The ways in which the true law inside a bracket may differ from the smooth guess, and how far.

Real variables have spikes, heaps and tails that the brackets' shares do not show. So each bracket has unknown
*corrections* with independent normal priors: to its mean, to the mean's dependence on the other covariates (the
*tilts*) and, in the lowest and highest brackets, to the spread and the skew. The outcome informs them, and what it
leaves unknown widens every interval.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from statsmodels_agg._typing import FloatArray, IntArray
from statsmodels_agg.design import Bracket
from statsmodels_agg.kinds.brackets.knots import Knots
from statsmodels_agg.kinds.brackets.nodes import Rule

#: Prior standard deviations in an inner bracket and in an outer one. They are round figures for the errors of the
#: guess on real variables; `benchmarks/brackets.py` checks the intervals that result. The mean's is a share of the
#: bracket's room. A tilt's is a share of the guessed tilt, and beside that the tilt of a covariate with this slope.
_MEAN, _TILT, _ANY_SLOPE = (0.1, 0.15), (0.5, 1.0), (0.3, 0.4)
#: This `Knots.roughness` doubles the variance of the means. At the most, a heap may be anywhere in its bracket.
_ROUGH, _MOST_HEAPED = 0.8, 3.0
#: The corrections that only outer brackets have: what each multiplies (0 is one, 1 the location), its prior standard
#: deviation as a share of the room, and how far it moves the nodes outwards, stretches them and skews them. The first
#: lengthens the tail, which changes its mean and its spread alike.
_OUTER, _OUTER_DEVIATIONS = [0, 0, 1, 0], (0.2, 0.2, 0.08, 0.06)
_OUTER_MOVES = np.array([[1.0, 0.8, 0.0], [0.0, 1.0, 0.0], [0.0, 1.0, 0.0], [0.0, 0.0, 1.0]])
#: What is left of the mean's prior where it is published: rounding, and in an outer bracket the part of it that is due
#: to values so far out that the outcome has stopped responding.
_PUBLISHED = (0.005, 0.04)
#: An outer bracket's room is this many times the distance from its inner limit to the guessed mean, and at least this
#: many of the variable's standard deviations, since a heap next to the limit makes the guessed tail far too short.
_REACH, _LEAST_ROOM = 4.0, 2.0
#: The normal error's standard deviation inside a bracket is at most about this.
_WIDEST = 0.5


class Guess(NamedTuple):
    """What the corrections need of the guess on some rows.

    `regressors` has a row for one, for the location, and for each standardised covariate.
    """

    bracket: Bracket
    rule: Rule
    regressors: FloatArray


@dataclass(frozen=True, eq=False)
class Corrections:
    """One variable's corrections. Brackets whose limits lie between the same knots form a *group*, and share them.

    Attributes
    ----------
    edges : float array
        The knots.
    least_room : float
    keys : increasing int array
        The groups, as `group_keys` numbers them.
    centres : (groups, regressors) float array
        Subtracted from the regressors, so that no tilt changes a group's mean.
    coefficients : (groups, corrections) float array
        They multiply the `basis`. In a prior they are standard deviations.
    """

    edges: FloatArray
    least_room: float
    keys: IntArray
    centres: FloatArray
    coefficients: FloatArray

    @property
    def outer(self) -> IntArray:
        """The groups that reach into a tail."""
        return np.flatnonzero(_zones(self.edges, self.keys) * self.keys)

    def moves(self) -> FloatArray:
        """Return how far each correction of each group shifts the nodes, and moves them along the two `shapes`."""
        moves = np.zeros((*self.coefficients.shape, 3))
        moves[:, :, 0], moves[:, -len(_OUTER) :] = 1.0, _OUTER_MOVES
        moves[_zones(self.edges, self.keys) == 1, -len(_OUTER) :, 0] *= -1
        return moves * self.coefficients[:, :, None]

    def mean_shifts(self) -> FloatArray:
        """Return the change in each group's mean, as a share of the room."""
        return self.moves()[:, [0, -len(_OUTER)], 0].sum(axis=1)

    def basis(self, groups: IntArray, room: FloatArray, regressors: FloatArray) -> FloatArray:
        """Return the size of each correction (rows) on each row of data (columns), per unit of its coefficient."""
        chosen = [*range(len(regressors)), *_OUTER]
        basis = regressors[chosen]
        basis -= self.centres[:, chosen][groups].T
        return np.multiply(basis, room, out=basis)

    def apply(self, guess: Guess) -> Rule:
        """Return the corrected rule. A bracket unlike any that was fitted keeps the guess."""
        bracket, rule, regressors = guess
        keys = group_keys(self.edges, bracket)
        groups = np.searchsorted(self.keys, keys).clip(max=self.keys.size - 1)
        room = _room(self.edges, self.least_room, guess) * (self.keys[groups] == keys)
        basis, by_group = self.basis(groups, room, regressors), self.moves().T
        shift, *sizes = (np.einsum("ki,ki->i", basis, move[:, groups]) for move in by_group)
        stretched, skewed = shapes(rule.points - rule.mean, rule.shares)
        moved = rule.points + shift + sizes[0] * stretched + sizes[1] * skewed
        return Rule(moved.clip(bracket.lo, bracket.hi), rule.shares)


def shapes(deviations: FloatArray, shares: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return how the nodes move when a law is stretched and when it is skewed; neither changes its mean."""
    spread = np.sqrt(np.einsum("qi,qi,qi->i", deviations, deviations, shares))
    standard = deviations / np.where(spread > 0, spread, np.inf)
    return standard, standard**2 - (spread > 0)


def _room(edges: FloatArray, least: float, guess: Guess) -> FloatArray:
    """Return the width that a bracket's rows may fill: its own, unless it reaches far into a tail."""
    lo, hi, mean = guess.bracket.lo, guess.bracket.hi, guess.rule.mean
    inside = np.minimum(np.where(hi > edges[-1], mean - lo, np.inf), np.where(lo < edges[0], hi - mean, np.inf))
    return np.minimum(hi - lo, np.maximum(_REACH * inside, least))


def group_keys(edges: FloatArray, bracket: Bracket) -> IntArray:
    """Number the pairs of pieces in which the limits lie, from 1; an exact value gets 0."""
    first, last = np.searchsorted(edges, bracket.lo, "right"), np.searchsorted(edges, bracket.hi)
    return (1 + first * (edges.size + 1) + last) * (bracket.lo < bracket.hi)


def _pieces(edges: FloatArray, keys: IntArray) -> tuple[IntArray, IntArray]:
    """Return the first and the last piece of each group."""
    return np.divmod((keys - 1).clip(0), edges.size + 1)


def _zones(edges: FloatArray, keys: IntArray) -> IntArray:
    """Return 0 for an inner group, 1 for one that reaches into the lower tail and 2 for the upper."""
    first, last = _pieces(edges, keys)
    return np.select([last == edges.size, first == 0], [2, 1])


@dataclass(frozen=True, eq=False)
class Unknowns:
    """One variable's corrections on the fitted rows, as the entries of a standard normal vector.

    Attributes
    ----------
    prior : Corrections
    positions : int array
        The entry behind each of the prior's coefficients; -1 where that is zero.
    guessed : int array
        The entries for the means that are not published.
    tails : (tails, 2) int array
        For each tail that has space to grow, the entries that shift it and that lengthen it.
    groups, room, regressors
        As `Corrections.basis` takes them.
    """

    prior: Corrections
    positions: IntArray
    guessed: IntArray
    tails: IntArray
    groups: IntArray
    room: FloatArray
    regressors: FloatArray

    @classmethod
    def of(cls, guess: Guess, knots: Knots, scale: float, slopes: FloatArray, counts: FloatArray) -> "Unknowns":
        """Set the prior. `slopes` are the location's in the covariates, and NaN for one that has no tilt."""
        edges, margin = knots.edges, knots.margin
        keys, groups = np.unique(group_keys(edges, knots.distinct), return_inverse=True)
        groups = groups[knots.codes]
        least = _LEAST_ROOM * float(np.ptp(margin.edges) / np.ptp(margin.scores))
        room, totals = _room(edges, least, guess), np.bincount(groups, counts)
        sums = np.transpose([np.bincount(groups, row) for row in guess.regressors * (counts * room)])
        centres = sums / np.where(sums[:, :1] > 0, sums[:, :1], 1.0)
        centres[:, 0] = 0.0

        (low, high), zones = _pieces(edges, keys), _zones(edges, keys)
        mean, tilt, any_slope = (np.where(zones, outer, inner) for inner, outer in (_MEAN, _TILT, _ANY_SLOPE))
        spreads = np.outer(zones > 0, _OUTER_DEVIATIONS)
        spreads[:, -1] *= len(guess.rule.points) > 3
        # Heaps are likelier in a bracket with more than its share of the rows, and in a variable whose density jumps.
        heaped = min(np.hypot(1, knots.roughness / _ROUGH), _MOST_HEAPED)
        mean *= np.maximum(np.sqrt(totals / np.median(totals)).clip(1, 2), heaped)
        known = np.zeros(keys.size, dtype=bool)
        if guess.bracket.mean is not None:
            known = np.bincount(groups, np.isnan(guess.bracket.mean)) == 0
            # A mean of logarithms lies below the logarithm of the mean by about half the variance, which is unknown.
            of_logs = guess.bracket.log * sums[:, 0] / totals / _REACH**2
            left = np.sqrt(np.where(zones, *_PUBLISHED[::-1]) ** 2 + of_logs**2 + 1 / _REACH**2 / totals.clip(1))
            mean[known] = np.minimum(left, np.hypot(mean, spreads[:, 0]))[known]
            spreads[known, 1], spreads[known, 0] = np.hypot(*spreads[known, :2].T), 0.0
        # A row's mean follows its location at the rate Cov(x, error), which is about the product of their spreads.
        limits = scale * np.concatenate([[-np.inf], knots.scores, [np.inf]])
        rate = np.clip((limits[high + 1] - limits[low]) / np.sqrt(12), 0, _WIDEST) / np.sqrt(12)
        tilts = np.nan_to_num(np.hypot(np.outer(tilt, slopes), any_slope[:, None]))
        deviations = np.column_stack([mean, rate * tilt, rate[:, None] * tilts, spreads]) * (keys > 0)[:, None]

        # The inner brackets share one tilt per covariate, so that the unknowns number their sum and not their product.
        owners = np.tile(3 + np.arange(keys.size)[:, None], deviations.shape[1])
        owners[:, 2 : len(guess.regressors)] = zones[:, None]
        labels, positions = owners * owners.shape[1] + np.arange(owners.shape[1]), np.full(owners.shape, -1)
        positions[deviations > 0] = np.unique(labels[deviations > 0], return_inverse=True)[1]
        prior = Corrections(edges, least, keys, centres, deviations)
        unknown, spacious = ~known & (keys > 0), np.bincount(groups, room == guess.bracket.hi - guess.bracket.lo) == 0
        tails = positions[unknown & spacious & (zones > 0)][:, [0, -len(_OUTER)]]
        return cls(prior, positions, positions[unknown, 0], tails, groups, room, guess.regressors)

    @property
    def size(self) -> int:
        return int(self.positions.max()) + 1

    def at(self, entries: FloatArray) -> Corrections:
        return replace(self.prior, coefficients=self.prior.coefficients * entries[self.positions])

    def columns(self, rows: IntArray) -> tuple[IntArray, FloatArray, FloatArray]:
        """Return the entries that bear on these rows, each one's `Corrections.moves`, and a row of its sizes."""
        groups = self.groups[rows]
        present = np.flatnonzero(np.bincount(groups))
        groups = present if present.size == 1 else groups
        used, first = np.unique(np.append(-1, self.positions[present]), return_index=True)
        owners, kinds = np.divmod(first[1:] - 1, self.positions.shape[1])
        factors = self.prior.coefficients[:, kinds] * (self.positions[:, kinds] == used[1:])
        columns = self.prior.basis(groups, self.room[rows], self.regressors.take(rows, axis=1))[kinds]
        columns *= factors[groups].T
        cells = present[owners], kinds
        return used[1:], self.prior.moves()[cells] / self.prior.coefficients[cells][:, None], columns
