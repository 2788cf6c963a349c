"""Laplace's approximation to the integral over the effects of crossed factors. No quadrature is practical for those."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from statsmodels_agg._groups import totals_by
from statsmodels_agg._typing import FloatArray, IntArray
from statsmodels_agg.errors import EstimationError
from statsmodels_agg.likelihood.elimination import GroupInformation, GroupLayout
from statsmodels_agg.likelihood.multilevel.rows import (
    MODE_ITERATIONS,
    ROUNDING,
    Groups,
    Integral,
    RowDerivatives,
    RowModel,
    inner,
    through_mode,
)


class Crossing(Groups):
    """Rows with crossed factors, sorted by the one with the most effects. The effects are stacked as in the layout."""

    def __init__(self, layout: GroupLayout) -> None:
        self.layout, self.widths = layout, layout.widths
        self.work = 1e-3 + 4e-11 * layout.n_others**3 + 5e-9 * layout.pairs

    @cached_property
    def codes(self) -> list[IntArray]:
        layout, first = self.layout, self.layout.leading.astype(np.intp) * self.widths[0]
        return [*(first + j for j in range(self.widths[0])), *(layout.others.astype(np.intp) + layout.n_leading)]

    def zeros(self) -> FloatArray:
        return np.zeros(self.layout.size)

    def spread(self, effects: FloatArray) -> FloatArray:
        return np.array([effects.take(codes, mode="wrap") for codes in self.codes])

    @cached_property
    def _short_codes(self) -> IntArray:
        return np.array(self.codes, dtype=np.int32).ravel()

    def _collect(self, values: FloatArray) -> FloatArray:
        return totals_by(self._short_codes, values.ravel(), self.layout.size)

    def pieces(self, size: int) -> Iterator[tuple["Crossing", slice, slice]]:
        yield self, slice(None), slice(None)

    def by_group(self, effects: FloatArray) -> list[FloatArray]:
        parts = np.split(effects, self.layout.bounds[1:-1])
        return [part.reshape(-1, width).T for part, width in zip(parts, self.widths, strict=True)]

    def _information(self, loads: FloatArray, second: FloatArray, *, dense: bool = False) -> GroupInformation:
        """Return H; or where the cauchit leaves that indefinite, H without the rows that curve the wrong way."""
        for weights in (-second, np.maximum(-second, 0)):
            if (found := GroupInformation.of(self.layout, weights, loads, 1.0, dense=dense)) is not None:
                return found
        raise EstimationError("The curvature of the random effects is not finite.")

    def modes(self, model: RowModel, effects: FloatArray, tolerance: float) -> FloatArray | None:
        step, reached = np.zeros_like(effects), -np.inf
        for _ in range(MODE_ITERATIONS):
            trial = effects + step
            log_p, first, second = model.intervals.curvature(inner(model.loads, self.spread(trial)))
            if not (value := log_p.sum() - trial @ trial / 2) > reached:
                if reached == -np.inf:
                    return None
                step *= 0.3
                continue
            effects, reached = trial, value - ROUNDING * (1 + abs(value))
            score = self._collect(model.loads * first) - effects
            try:
                step = self._information(model.loads, second).solve(score)
            except EstimationError:
                step = self._information(model.loads, np.minimum(second, 0)).solve(score)
            if np.abs(step).max() < tolerance:
                return effects + step
        return None

    def integrate(self, model: RowModel, modes: FloatArray, points: int, order: int) -> Integral:
        by_row = self.spread(modes)
        at = model.intervals.derivatives(inner(model.loads, by_row))
        information = self._information(model.loads, at.second, dense=True)
        values = np.array([at.log_p.sum() - (modes @ modes + information.log_determinant) / 2])
        if not order:
            return Integral(values, None)

        def solve(shares: FloatArray) -> FloatArray:
            return self.spread(information.solve(self._collect(shares) - modes))

        direct, bend = (at.upper[0], at.lower[0], at.first), information.inverse_at_rows() / -2
        return Integral(values, through_mode(at, model.loads, by_row, direct, bend, solve))

    def quadratic(self, model: RowModel, at: RowDerivatives, sides: Sequence[FloatArray]) -> FloatArray:
        total = np.zeros((self.layout.size, len(sides[0])))
        for side in sides:
            total[: side.shape[1]] += side.T
        return self._information(model.loads, at.second, dense=True).reduce(total).quadratic

    def covariances(self, model: RowModel, at: RowDerivatives) -> list[FloatArray]:
        blocks = self._information(model.loads, at.second, dense=True).inverse_blocks()
        return [block.transpose(1, 2, 0) for block in blocks]
