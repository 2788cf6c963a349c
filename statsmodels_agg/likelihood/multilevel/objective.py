"""The marginal likelihood as an objective: an analytic score, and two Hessians."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from operator import add
from typing import Any, NamedTuple, TypeVar

import numpy as np

from statsmodels_agg._threads import ordered_map, serial_blas
from statsmodels_agg._typing import FloatArray, IntArray
from statsmodels_agg.families import Family
from statsmodels_agg.families.laws import Law
from statsmodels_agg.families.multilevel import Multilevel, ignoring_effects
from statsmodels_agg.likelihood.multilevel.rows import Adjoints, Groups, RowModel, inner
from statsmodels_agg.likelihood.objective import Derived, Likelihood, Objective
from statsmodels_agg.likelihood.rows import Rows
from statsmodels_agg.likelihood.term import Evaluation, Term
from statsmodels_agg.limits import check_memory

Result = TypeVar("Result")

#: The rows in one thread's piece, unless that would be more than so many nodes times leaves.
_PIECE_ROWS, _PIECE_NODES = 1 << 15, 1 << 20
#: Beyond this, memory counts for more than the time that it takes to number a piece's rows again.
_MANY_ROWS = 1 << 19
#: The last step towards the modes, whose square is their error: as a rule, and where the score is differenced.
_MODE_STEP, _FINE_MODE_STEP = 5e-5, 1e-7
#: The step of that difference in standard errors, per root of a row's weight, and its least size.
_DIFFERENCE, _LEAST_DIFFERENCE = 3e-7, 2e-5
#: A Hessian serves again while no index has moved by more than the first, and a sketch the second.
_UNMOVED, _NEARBY = 1e-4, 0.5


class GroupPiece(NamedTuple):
    """Some independent groups, and their places among all the rows and all the effects."""

    groups: Groups
    rows: slice
    effects: slice


@dataclass(frozen=True, eq=False)
class GroupedRows(Term):
    """Rows with random effects, in the order that `groups` needs. The units are the independent groups.

    Attributes
    ----------
    columns, order
        As for `RowModel`.
    n_nuisance : int
        The last columns of x whose slopes have a standard normal prior; see `multilevel.brackets`.
    """

    rows: Rows
    columns: FloatArray
    order: IntArray
    groups: Groups
    n_nuisance: int = 0
    _pieces: dict[int, list[GroupPiece]] = field(default_factory=dict, init=False, repr=False)

    @property
    def piece_rows(self) -> int:
        return _PIECE_ROWS

    @cached_property
    def total_weight(self) -> float:
        return self.rows.total_weight

    @property
    def unit_weights(self) -> FloatArray:
        return np.broadcast_to(1.0, self.groups.n_independent)

    def evaluate(self, law: Law, coefficients: FloatArray, order: int) -> Evaluation:
        ignoring_effects()

    def serves(self, family: Family) -> bool:
        return True

    def work(self, points: int) -> float:
        """Return about the seconds that a score takes."""
        per_row = 4e-8 * self.order.size + 2e-9 * self.rows.x.shape[1] + 6e-9 * points**self.order.size
        return 3e-4 * self.order.size + per_row * len(self.rows) + self.groups.work

    def pieces(self, points: int) -> list[GroupPiece]:
        leaves = max(_PIECE_NODES // points**self.order.size, 1)
        size = min(self.piece_rows, leaves * len(self.rows) // self.groups.zeros().shape[-1])
        if size not in self._pieces:
            self._pieces[size] = [GroupPiece(*piece) for piece in self.groups.pieces(size)]
            cells = max(piece.groups.zeros().shape[-1] for piece in self._pieces[size]) * points**self.order.size
            check_memory(32 * cells, "The quadrature of the largest group", "Use fewer points, with quadrature=.")
        return self._pieces[size]

    def model(self, family: Multilevel, theta: FloatArray, rows: slice) -> RowModel:
        return RowModel(family, theta, self.rows.take(rows), self.columns[:, rows], self.order)


@dataclass(eq=False)
class _Memory:
    """Where the search for the modes starts, and the last Hessian. Neither changes a result beyond the tolerances."""

    modes: FloatArray
    value: float = -np.inf
    hessian: tuple[FloatArray, FloatArray] | None = None
    sketch: tuple[FloatArray, FloatArray] | None = None


@dataclass(frozen=True, eq=False)
class MarginalLikelihood(Likelihood):
    """The likelihood with the effects integrated out, by so many `points` for each.

    The Hessian is the forward difference of the analytic score, so it is the observed one of this very rule, moving
    nodes and all. It costs a score per parameter, so an optimiser takes its steps by the `sketch`.
    """

    family: Multilevel
    term: GroupedRows
    points: int
    memory: _Memory = field(repr=False)
    #: Called after each pass over the rows.
    tick: Callable[[], Any] | None = None

    @classmethod
    def of(cls, family: Multilevel, term: GroupedRows, points: int) -> "MarginalLikelihood":
        return cls(family, term, points, _Memory(term.groups.zeros()))

    def changed(self, **changes: Any) -> "MarginalLikelihood":
        """Return this objective with other fields, starting from the same modes."""
        sketch = None if "family" in changes else self.memory.sketch
        return replace(self, memory=_Memory(self.memory.modes, sketch=sketch), **changes)

    @cached_property
    def nuisance(self) -> IntArray:
        """The positions in theta that have a prior."""
        return self.family.slope_positions[0, len(self.family.columns) - self.term.n_nuisance :]

    def prior(self, theta: FloatArray, order: int) -> Evaluation:
        own = theta[self.nuisance]
        prior = Evaluation.zeros(theta.size, order, -float(own @ own) / 2)
        if order >= 1:
            prior.score[self.nuisance] = -own
        if order >= 2:
            prior.hessian[self.nuisance, self.nuisance] = -1.0
        return prior

    def embedding(self, hessian: FloatArray) -> FloatArray:
        """Return the derivatives of theta in its other entries, with the nuisance kept at its best."""
        matrix, nuisance = np.delete(np.eye(len(hessian)), self.nuisance, axis=1), self.nuisance
        if nuisance.size:
            own = hessian[np.ix_(nuisance, nuisance)]
            matrix[nuisance] = -np.linalg.lstsq(own, hessian[nuisance] @ matrix, None)[0]
        return matrix

    def over_pieces(
        self,
        theta: FloatArray,
        function: Callable[[GroupPiece, RowModel, FloatArray], Result],
        tolerance: float = _MODE_STEP,
    ) -> tuple[list[Result], FloatArray] | None:
        """Return the function's value for each piece, and all the modes; None if theta is impossible."""
        theta, start = self.family.working(theta), self.memory.modes
        found = np.empty_like(start)

        def run(piece: GroupPiece) -> Result | None:
            if len(self.term.rows) > _MANY_ROWS:
                piece = piece._replace(groups=piece.groups.afresh())
            with np.errstate(all="ignore"):
                model = self.term.model(self.family, theta, piece.rows)
                if not model.intervals.in_order:
                    return None
                for guess in (start[..., piece.effects], piece.groups.zeros()):
                    if (modes := piece.groups.modes(model, guess, tolerance)) is not None:
                        found[..., piece.effects] = modes
                        return function(piece, model, modes)
            return None

        with serial_blas():
            results = [result for result in ordered_map(run, self.term.pieces(self.points)) if result is not None]
        if self.tick is not None:
            self.tick()
        return (results, found) if len(results) == len(self.term.pieces(self.points)) else None

    def evaluate(self, theta: FloatArray, order: int = 2) -> Evaluation:
        def evaluate_piece(piece: GroupPiece, model: RowModel, modes: FloatArray) -> Evaluation:
            values, adjoints = piece.groups.integrate(model, modes, self.points, order)
            empty = Evaluation.zeros(theta.size, min(order, 1), float(values.sum()))
            return empty if adjoints is None else replace(empty, score=model.score(adjoints)[0])

        found = self.over_pieces(theta, evaluate_piece, _FINE_MODE_STEP if order == 2 else _MODE_STEP)
        at = None if found is None else reduce(add, found[0], self.prior(theta, min(order, 1)))
        if found is None or at is None or not np.isfinite(at.value + at.score.sum()):
            return Evaluation.zeros(theta.size, order, -np.inf)
        if at.value > self.memory.value - 1:
            self.memory.modes, self.memory.value = found[1], at.value
        at = at.pulled(self.family.to_working(theta)) if self.family.reported else at
        return replace(at, hessian=self._hessian(theta, at.score)) if order == 2 else at

    @cached_property
    def _reach(self) -> FloatArray:
        """The most that a unit of each parameter moves an index, roughly."""
        reach, (low, high) = np.ones(self.family.size), self.term.rows.column_ranges
        reach[self.family.slope_positions] = np.maximum(
            np.abs(high - self.family.centre), np.abs(low - self.family.centre)
        )
        if (z := self.term.rows.z) is not None:
            reach[self.family.positions("scale")] = np.abs(z).max(axis=0)
        return np.where(reach > 0, reach, 1.0)

    def _hessian(self, theta: FloatArray, score: FloatArray) -> FloatArray:
        """Difference the score along the axes of the sketch, so that nearly collinear columns cost no digits."""
        memory = self.memory
        if memory.hessian is not None and np.abs(theta - memory.hessian[0]) @ self._reach < _UNMOVED:
            return memory.hessian[1]
        nuisance = self.nuisance
        rough = memory.sketch[1] if memory.sketch and not nuisance.size else self.sketch().evaluate(theta).hessian
        # A nuisance keeps the sketch's curvature, and follows the other parameters.
        own, embedding = np.delete(np.arange(theta.size), nuisance), self.embedding(rough := np.nan_to_num(rough))
        profile, reach = embedding.T @ rough @ embedding, self._reach[own]
        sizes, axes = np.linalg.eigh(profile / reach / reach[:, None])
        step = max(_DIFFERENCE * np.sqrt(self.total_weight), _LEAST_DIFFERENCE)
        lengths = step / np.sqrt(np.maximum(np.abs(sizes), (step / _UNMOVED) ** 2))
        changes = []
        for move in (axes * lengths).T / reach:
            there = self.evaluate(theta + embedding @ move, 1)
            changes.append((there.score - score) @ embedding if np.isfinite(there.value) else np.full(own.size, np.nan))
        # Of two estimates of each cross-derivative, the one with the longer step has less noise.
        local = np.array(changes) / reach @ axes * lengths[:, None]
        local = (local + local.T) / (lengths**2 + lengths[:, None] ** 2)
        hessian = rough.copy()
        hessian[np.ix_(own, own)] += axes @ local @ axes.T * reach * reach[:, None] - profile
        memory.hessian = theta.copy(), hessian
        return hessian

    def pilot(self) -> None:
        return None

    def sketch(self) -> Objective:  # type: ignore[override]
        return _Sketch(self)

    def rough_hessian(self, theta: FloatArray) -> FloatArray | None:
        """Return the Hessian of the linear mixed model that resembles this one at its modes.

        For the variances it is the average information (Gilmour, Thompson & Cullis 1995), in which a parameter acts as
        the slope of a covariate made of the modes.
        """
        family, size, known = self.family, self.family.fixed.size, self.memory.sketch
        if known is not None:
            near = np.abs(theta - known[0]) @ self._reach < (_UNMOVED if self.nuisance.size else _NEARBY)
            # Newton asks at its neutral point only for a curvature that separation has not flattened.
            if near or np.array_equal(theta, self.neutral):
                return known[1]
        own = family.working(theta)[:size]

        def piece_hessian(piece: GroupPiece, model: RowModel, modes: FloatArray) -> FloatArray:
            groups = piece.groups
            effects, hessian = groups.spread(modes), np.zeros((theta.size, theta.size))
            shift = inner(model.loads, effects)
            at = model.intervals.derivatives(shift)

            def along(rates: FloatArray) -> Adjoints:
                return Adjoints(at.upper[1] * rates, at.lower[1] * rates, effects * (at.second * rates))

            hessian[:size, :size] = model.shifted(shift).evaluate_family(family.fixed, own, 2).hessian
            for j, slopes in enumerate(model.root_slopes, size):
                hessian[j] = hessian[:, j] = model.score(along(inner(np.dot(slopes.T, model.columns), effects)))[0]
            cross = [
                model.score(along(load), codes, int(codes.max()) + 1).T
                for load, codes in zip(model.loads, groups.codes, strict=True)
            ]
            return hessian + groups.quadratic(model, at, cross)

        if (found := self.over_pieces(theta, piece_hessian, 0.05)) is None:
            return None
        hessian, spreads = reduce(add, found[0], self.prior(theta, 2).hessian), np.arange(size, theta.size)
        hessian[size:, size:] *= 2
        # Near a variance of zero that information vanishes, but the curvature stays at about its sampling error.
        n_groups = self.memory.modes.shape[-1]
        precision = 0.2 * self.total_weight / n_groups
        hessian[spreads, spreads] -= (
            np.sqrt(n_groups) * precision / (1 + precision * family.working(theta)[size:] ** 2) ** 2
        )
        hessian = self.family.to_working(theta).pull_hessian(hessian)
        self.memory.sketch = theta.copy(), hessian
        return hessian

    def _by_unit(self, theta: FloatArray, order: int) -> list[FloatArray]:
        def run(piece: GroupPiece, model: RowModel, modes: FloatArray) -> FloatArray:
            values, adjoints = piece.groups.integrate(model, modes, self.points, order)
            return values if adjoints is None else model.score(adjoints, piece.groups.top_codes, values.size)

        return self.at_modes(theta, run)

    def at_modes(
        self, theta: FloatArray, function: Callable[[GroupPiece, RowModel, FloatArray], Result]
    ) -> list[Result]:
        """Return `over_pieces` for a theta that should be possible."""
        if (found := self.over_pieces(theta, function)) is None:
            raise ValueError("These parameters give some rows no positive probability.")
        return found[0]

    def log_probabilities(self, theta: FloatArray) -> FloatArray:
        return np.concatenate(self._by_unit(theta, 0))

    def score_blocks(self, theta: FloatArray) -> Iterator[tuple[FloatArray, FloatArray]]:
        pull = self.family.to_working(theta).pull
        return ((pull(scores), np.ones(len(scores))) for scores in self._by_unit(theta, 1))


@dataclass(frozen=True, eq=False)
class _Sketch(Derived):
    """Only the Hessian of this objective means anything."""

    inner: MarginalLikelihood

    def evaluate(self, theta: FloatArray, order: int = 2) -> Evaluation:
        hessian, empty = self.inner.rough_hessian(theta), Evaluation.zeros(theta.size, 2)
        return empty if hessian is None else replace(empty, hessian=hessian)
