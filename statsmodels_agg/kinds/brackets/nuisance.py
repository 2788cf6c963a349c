"""The corrections as extra columns of the likelihood, and their first estimate.

A correction moves x, and so each index by the slope of x times as much. Holding that slope at its estimate, the
*anchor*, makes the corrections ordinary coefficients, as in generalised least squares. Were it left to vary, a larger
slope would buy freedom for the corrections, and a curved effect would inflate it.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from statsmodels_agg._threads import ordered_map, slices
from statsmodels_agg._typing import FloatArray, IntArray
from statsmodels_agg.errors import EstimationError
from statsmodels_agg.estimation.linalg import Cholesky, Spectrum, inverse
from statsmodels_agg.estimation.moments import column_moments, parameter_columns
from statsmodels_agg.estimation.newton import newton
from statsmodels_agg.estimation.nuisance import Mode, Piece, Profiled, WarmStart
from statsmodels_agg.estimation.scale import ScaleCentring, with_centred_scale
from statsmodels_agg.families import Family
from statsmodels_agg.kinds.brackets.corrections import Corrections, Unknowns, shapes
from statsmodels_agg.kinds.brackets.nodes import BracketDesign, Rule
from statsmodels_agg.kinds.brackets.tails import LongTail
from statsmodels_agg.likelihood.mixture import Mixture
from statsmodels_agg.likelihood.objective import Likelihood, QuadraticPenalty
from statsmodels_agg.likelihood.rows import Rows
from statsmodels_agg.likelihood.term import Term

#: Rows are split by bracket, which spares them the other brackets' columns, while pieces keep about this many.
_PIECE_ROWS, _LARGEST_PIECE = 1500, 1 << 15
#: The anchor has settled when the next step's Newton decrement, its squared length in standard errors, is below this.
_SETTLED, _ROUNDS = 0.02, 20
#: Until then the corrections are found only to this decrement, and a step on the quadratic.
_ROUGH = 30.0
#: Where the outcome shows the means to stray further than their prior says, that is widened. It counts as so many
#: brackets' worth of evidence.
_PRIOR_DF, _SMALL_CHANGE = 3.0, 0.15
#: At the most, a mean may be anywhere in its bracket. A tail that is far longer than guessed has a factor of its own,
#: or it would loosen the inner brackets and then decide the slope.
_WIDEST, _LONGEST = 3.0, 10.0


class Anchor(NamedTuple):
    """What the prior of the extra columns' coefficients takes from the outcome.

    Attributes
    ----------
    slopes : (equations, columns of x) float array
        In units of the scale at its covariates' mean.
    widening : dict
        For each variable, the factor on the prior of its brackets' means, and then that of each of `Unknowns.tails`.
    tails : tuple of LongTail
        Their entries of the nuisance follow those of the corrections.
    """

    slopes: FloatArray
    widening: Mapping[str, tuple[float, ...]]
    tails: tuple[LongTail, ...] = ()


@dataclass(frozen=True, eq=False)
class Nuisance:
    """What turns an anchor into extra columns: a model's layout, and each variable's guess and unknown corrections.

    `around` makes a term that is no sum over rows out of their mixture, which then stays in one piece.
    """

    layout: BracketDesign
    rules: Mapping[str, Rule]
    unknowns: Mapping[str, Unknowns]
    count_per_weight: float
    around: Callable[[Mixture], Term] | None = None

    def settle(self, family: Family, plain: Mixture) -> tuple[Anchor, Profiled, Mode]:
        """Return a family's anchor, term and rough maximum, by Newton steps that each move the anchor along.

        A slight ridge lets this succeed on any data; the fit itself then diagnoses collinearity and separation.
        """
        rows, centring = plain.base, ScaleCentring.of(family)
        moments, shrunk = column_moments(rows), family.positions("slope", "scale")
        ridge = np.zeros((family.size, family.size))
        ridge[shrunk, shrunk] = moments.spreads[parameter_columns(family)[shrunk]] ** 2
        ridge[family.positions("slope")] /= family.unit**2
        ridge *= family.size / rows.total_weight / self.count_per_weight**2
        theta = safe = family.start(np.bincount(rows.y, rows.weights).astype(float))
        with suppress(EstimationError):
            shrinking = with_centred_scale(lambda inner, start: newton(QuadraticPenalty(inner, start, ridge), start))
            theta = shrinking(Likelihood(family, rows), theta).theta
        level, widening = (
            _scale_mean(rows),
            {code: (1.0,) * (1 + len(u.tails)) for code, u in self.unknowns.items()},
        )
        term, settled, floor = None, None, -np.inf
        for _ in range(_ROUNDS):
            anchor = Anchor(theta[family.slope_positions] * np.exp(-level @ theta[family.positions("scale")]), widening)
            term = self.term(anchor, plain, term)
            mode = term.mode(family, theta, _ROUGH)
            if not (at := mode.evaluation).value > floor:
                theta = safe + (theta - safe) / 3
                continue
            settled, safe = (anchor, term := replace(term, start=WarmStart(mode)), mode), theta
            # A step may lose what a new anchor adds to the corrections' penalty, but no more.
            floor = at.value - term.precision * (float(mode.nuisance @ mode.nuisance) + _ROUGH)
            if centring is not None:
                theta, at = theta / centring.factors(theta), centring.derivatives(theta, at)
            score, information = at.score - ridge @ theta, ridge - at.hessian
            step = (Cholesky.of(information) or Spectrum.of(information)).solve(score)
            theta = (theta + step) * (1.0 if centring is None else centring.factors(theta + step))
            widening = self._widening(anchor, mode, theta)
            if step @ score * self.count_per_weight < _SETTLED and widening == anchor.widening:
                mode = replace(mode, theta=theta, nuisance=mode.nuisance + mode.response @ (theta - mode.theta))
                return anchor, replace(term, start=WarmStart(mode)), mode
        if settled is None:
            raise EstimationError("The likelihood of these brackets is not finite at any start that was tried.")
        return settled

    def term(self, anchor: Anchor, plain: Mixture, earlier: Profiled | None = None) -> Profiled:
        """Add the extra columns to a mixture over `rules`, which may be that of a nested model.

        `earlier` is the same under another anchor. Without interactions, only its gains are out of date.
        """
        factors, owners = self._factors(anchor), np.concatenate([self._columns(code) for code in self.unknowns])
        if earlier is not None and owners.size == len(self.unknowns):
            gains = anchor.slopes[:, np.repeat(owners, [u.size for u in self.unknowns.values()])] * factors
            return replace(earlier, pieces=tuple(replace(p, gains=gains[:, p.positions]) for p in earlier.pieces))
        made = ordered_map(lambda rows: self._piece(rows, anchor, plain), self._splits)
        pieces, rows = tuple(replace(p, gains=p.gains * factors[p.positions]) for p in made), plain.base
        start = WarmStart() if earlier is None else earlier.start
        return Profiled(plain, pieces, np.zeros(factors.size), 1 / self.count_per_weight, _scale_mean(rows), start)

    def whole(self, anchor: Anchor, plain: Mixture, scale: float) -> tuple[Mixture, IntArray]:
        """Return one mixture whose last columns have entries of the nuisance as their slopes, and which entries.

        The anchor must be the same in every equation.
        """
        piece, width = self._piece(np.arange(len(plain)), anchor, plain), plain.base.x.shape[1]
        mixture, gains = (
            piece.term,
            np.append(np.ones(width), scale * piece.gains[0] * self._factors(anchor)[piece.positions]),
        )
        assert isinstance(mixture, Mixture)
        base = replace(mixture.base, x=mixture.base.x * gains)
        return replace(mixture, base=base, loadings=mixture.loadings * gains[mixture.columns]), piece.positions

    def long_tails(self, anchor: Anchor, plain: Mixture) -> tuple[LongTail, ...]:
        """Return the outer brackets across which the index ranges far."""
        tails, counts = [], plain.unit_weights * self.count_per_weight
        for code, unknowns in self.unknowns.items():
            by_equation, slopes = self._slopes(code, np.arange(len(plain)), anchor.slopes)
            room = unknowns.room * max(anchor.widening[code])
            ranges = np.abs(by_equation).mean(axis=0) @ np.abs(slopes) * room
            tails += [LongTail.of(unknowns, group, ranges, counts, len(by_equation)) for group in unknowns.prior.outer]
        return tuple(filter(None, tails))

    def parallel_like(self, anchor: Anchor, nested: "Nuisance", theirs: Anchor) -> Anchor:
        """Return the anchor with one slope for all the cuts, for each variable that has that in a nested model."""
        slopes = anchor.slopes.copy()
        for code in self.unknowns.keys() & nested.unknowns.keys():
            if not np.ptp(theirs.slopes[:, nested._columns(code)], axis=0).any():
                slopes[:, self._columns(code)] = slopes[:, self._columns(code)].mean(axis=0)
        return anchor._replace(slopes=slopes)

    def corrections(self, anchor: Anchor, nuisance: FloatArray) -> dict[str, Corrections]:
        entries = nuisance * self._factors(anchor)
        return {code: unknowns.at(entries[self._starts[code] :]) for code, unknowns in self.unknowns.items()}

    def _factors(self, anchor: Anchor) -> FloatArray:
        """Return the factor on the prior of each entry of the nuisance."""
        factors = np.ones(self.size + sum(tail.gains.shape[1] for tail in anchor.tails))
        for code, unknowns in self.unknowns.items():
            common, *own = anchor.widening[code]
            factors[self._starts[code] + unknowns.guessed] = common
            for tail, factor in zip(self._starts[code] + unknowns.tails, own, strict=True):
                factors[tail] = np.maximum(factors[tail], factor)
        return factors

    def _widening(self, anchor: Anchor, mode: Mode, theta: FloatArray) -> dict[str, tuple[float, ...]]:
        """Re-estimate how far the means stray, as for the variance of a random effect; a small change is not made."""
        entries = (mode.nuisance + mode.response @ (theta - mode.theta)) * self._factors(anchor)
        through_theta = np.einsum("ij,ij->i", mode.response @ inverse(-mode.evaluation.hessian), mode.response)
        informed = 1 - (inverse(mode.information).diagonal() + through_theta) / self.count_per_weight

        def widened(means: IntArray, factor: float, widest: float) -> float:
            squares, df = entries[means] @ entries[means], informed[means].clip(0).sum()
            found = float(np.sqrt((squares + _PRIOR_DF) / (df + _PRIOR_DF)).clip(1, widest))
            return found if abs(np.log(found / factor)) > _SMALL_CHANGE else factor

        widening = {}
        for code, unknowns in self.unknowns.items():
            (common, *own), tails = anchor.widening[code], self._starts[code] + unknowns.tails
            own = list(map(widened, tails, own, np.where(entries[tails[:, 1]] > 0, _LONGEST, 1.0)))
            rest = np.setdiff1d(self._starts[code] + unknowns.guessed, tails[np.greater(own, 1)])
            widening[code] = (widened(rest, common, _WIDEST), *own)
        return widening

    @property
    def size(self) -> int:
        """The number of corrections."""
        return sum(unknowns.size for unknowns in self.unknowns.values())

    @cached_property
    def _starts(self) -> dict[str, int]:
        """Where each variable's entries begin in the nuisance."""
        return dict(zip(self.unknowns, np.cumsum([0, *(u.size for u in self.unknowns.values())]), strict=False))

    @cached_property
    def _splits(self) -> list[IntArray]:
        splits: list[IntArray] = [np.arange(len(self.layout.rows))]
        if self.around is not None:
            return splits
        for unknowns in self.unknowns.values():
            splits = [part for rows in splits for part in _split(rows, unknowns.groups[rows])]
        return [rows[piece] for rows in splits for piece in slices(rows.size, _LARGEST_PIECE)]

    def _columns(self, code: str) -> IntArray:
        """Return the columns of x that hold a variable."""
        return self.layout.columns[[code in self.layout.products[d] for d in self.layout.dimensions]]

    def _slopes(self, code: str, rows: IntArray, anchor: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the derivatives of the indices (rows) in a variable, as a product of two thin matrices."""
        layout, columns = self.layout, self._columns(code)
        loadings = np.empty((columns.size, rows.size))
        for out, column, d in zip(loadings, columns, layout.dimensions[np.isin(layout.columns, columns)], strict=True):
            others = (self.rules[other].mean[rows] for other in layout.products[d] if other != code)
            out[:] = reduce(np.multiply, others, layout.rows.x[rows, column])
        gains = anchor[:, columns]
        if columns.size > 1 and (gains == gains[0]).all():
            return np.ones((len(gains), 1)), gains[:1] @ loadings
        return (gains, loadings) if columns.size <= len(gains) else (np.eye(len(gains)), gains @ loadings)

    def _piece(self, rows: IntArray, anchor: Anchor, plain: Mixture) -> Piece:
        """A correction's shift is a column of the base rows, to which its stretch and skew add at each node."""
        own = plain.take(rows)
        x, values, positions, gains = [own.base.x.T], list(own.values), [], []
        loadings, columns, dimensions = [own.loadings.T], [own.columns], [own.dimensions]
        for code, unknowns in self.unknowns.items():
            used, moves, sizes = unknowns.columns(rows)
            by_equation, slopes = self._slopes(code, rows, anchor.slopes)
            extra, moves = (sizes[:, None] * slopes).reshape(-1, rows.size), np.repeat(moves, len(slopes), axis=0)
            found = shapes(own.values[list(self.rules).index(code)], own.shares) if moves[:, 1:].any() else ()
            for shape, move in zip(found, moves.T[1:], strict=False):
                chosen = np.flatnonzero(move)
                loadings.append(extra[chosen] * move[chosen, None])
                columns.append(sum(map(len, x)) + chosen)
                dimensions.append(np.full(chosen.size, len(values)))
                values.append(shape)
            extra *= moves[:, :1]
            x.append(extra)
            positions.append(self._starts[code] + np.repeat(used, len(slopes)))
            gains.append(np.tile(by_equation, used.size))
        end = self.size
        for tail in anchor.tails:
            start, end = end, end + tail.gains.shape[1]
            if (shifts := tail.columns(rows)) is not None:
                x.append(shifts)
                positions.append(np.arange(start, end))
                gains.append(tail.gains)
        entries = np.concatenate(loadings).T, np.concatenate(columns), np.concatenate(dimensions)
        term = Mixture(replace(own.base, x=np.concatenate(x).T), *entries, np.array(values), own.shares)
        return Piece(
            rows, term if self.around is None else self.around(term), np.concatenate(positions), np.hstack(gains)
        )


def _scale_mean(rows: Rows) -> FloatArray:
    """Return the z at which slopes are measured. Those of an outcome in brackets have its units at any z."""
    if rows.z is None:
        return np.zeros(0)
    return np.average(rows.z, axis=0, weights=rows.weights) * (rows.bounds is None)


def _split(rows: IntArray, groups: IntArray) -> list[IntArray]:
    """Cut rows into runs of whole groups."""
    if rows.size < 2 * _PIECE_ROWS:
        return [rows]
    ends = np.cumsum(np.bincount(groups))
    marks, first = np.unique(np.rint(ends / _PIECE_ROWS), return_index=True)
    order = np.argsort(groups.astype(np.min_scalar_type(ends.size)), kind="stable")
    return np.split(rows[order], ends[first[:-1][marks[:-1] > 0]])
