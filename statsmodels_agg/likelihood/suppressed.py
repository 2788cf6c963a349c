"""The likelihood of a table in which some counts are known only to lie in a range.

Given its total, a row's counts are multinomial. A row's likelihood is the sum, over every way to fill its suppressed
cells, of that multinomial probability times the probability of the resulting total; see `RowTotals`, whose
coefficients are profiled out. The score is then that of the table with each suppressed count at its expectation, and
the information is that table's less the variance of its score (Louis, 1982).
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import gammaln

from statsmodels_agg._typing import BoolArray, FloatArray, IntArray
from statsmodels_agg.families import Family
from statsmodels_agg.families.laws import Law
from statsmodels_agg.likelihood.mixture import Mixture
from statsmodels_agg.likelihood.objective import Likelihood
from statsmodels_agg.likelihood.row_totals import RowTotals, TotalPosterior, TotalsFit, Window
from statsmodels_agg.likelihood.rows import Rows
from statsmodels_agg.likelihood.term import Evaluation, Term

#: A sum of suppressed counts with less chance than this, beside the likeliest, is left out.
_TINY = 1e-280


class Pattern(NamedTuple):
    """The rows with one number of suppressed cells: where those stand among all such cells, and the rest's sum."""

    rows: IntArray
    cells: IntArray
    shown: FloatArray


class CountMoments(NamedTuple):
    """The suppressed counts' means, and their covariances with each other and with the scores of the row's total."""

    means: FloatArray
    covariance: FloatArray
    with_totals: FloatArray


@dataclass(frozen=True, eq=False)
class Fillings:
    """Every way to fill the suppressed cells of a pattern's rows, summed by the total that it gives.

    The cells are taken as independent Poisson counts, which given their sum are multinomial; `terms` has their chances.
    """

    counts: FloatArray
    terms: FloatArray
    window: Window

    @classmethod
    def of(cls, pattern: Pattern, counts: FloatArray, log_p: FloatArray) -> "Fillings":
        n_cells, shown = pattern.cells.shape[1], pattern.shown[:, None]
        # Any mean total gives the same answer; a typical one keeps the chances within floating point.
        log_size = np.log(shown + n_cells * counts.mean() + 1)
        logs = (log_p[pattern.cells] + log_size)[:, :, None] * counts - gammaln(counts + 1)
        peaks = logs.max(axis=2)
        terms = np.exp(logs - peaks[:, :, None])
        sums: FloatArray = np.ones((len(shown), 1))
        for cell in range(n_cells):
            sums = _convolved(sums, terms[:, cell])
        hidden = n_cells * counts[0] + np.arange(sums.shape[1])
        orderings = gammaln(shown + hidden + 1) - gammaln(shown + 1) - hidden * log_size
        logs = np.log(np.where(sums > _TINY, sums, 1.0)) + orderings + peaks.sum(axis=1, keepdims=True)
        return cls(counts, terms, Window(pattern.rows, shown + hidden, np.where(sums > _TINY, logs, -np.inf)))

    def moments(self, posterior: TotalPosterior) -> CountMoments:
        """Sum over the fillings cell by cell: forwards for the means, and backwards for the products."""
        n_rows, n_cells, width = self.terms.shape
        gaps = self.counts - self.counts.mean()
        # Entry 0 is the chance of each sum of the cells so far, and the others are that times each cell's count.
        forward = [np.ones((n_rows, 1, 1))]
        for terms in self.terms.swapaxes(0, 1):
            own = _convolved(forward[-1][:, :1], (terms * gaps)[:, None])
            forward.append(np.concatenate([_convolved(forward[-1], terms[:, None]), own], axis=1))
        behind = posterior.chances / np.maximum(forward[-1][:, 0], _TINY)
        by_total = forward[-1][:, 1:] * behind[:, None]
        means, products = by_total.sum(axis=2), np.empty((n_rows, n_cells, n_cells))
        for cell in reversed(range(n_cells)):
            powers = self.terms[:, cell, :, None] * gaps[:, None] ** np.arange(3)
            behind, once, twice = np.moveaxis(sliding_window_view(behind, width, axis=1) @ powers, 2, 0)
            products[:, cell, :cell] = products[:, :cell, cell] = np.einsum("rct,rt->rc", forward[cell][:, 1:], once)
            products[:, cell, cell] = np.einsum("rt,rt->r", forward[cell][:, 0], twice)
        covariance = products - means[:, :, None] * means[:, None]
        return CountMoments(means + self.counts.mean(), covariance, by_total @ posterior.scores)


def _convolved(sums: FloatArray, terms: FloatArray) -> FloatArray:
    """Convolve along the last axis."""
    width = terms.shape[-1]
    padded = np.zeros((*sums.shape[:-1], sums.shape[-1] + 2 * (width - 1)))
    padded[..., width - 1 : width - 1 + sums.shape[-1]] = sums
    return np.einsum("...tw,...w->...t", sliding_window_view(padded, width, axis=-1), terms[..., ::-1].copy())


@dataclass(frozen=True, eq=False)
class SuppressedCells:
    """What is known of a table's suppressed cells, whatever the model.

    Attributes
    ----------
    rows : int array
        For each cell that is not zero, its row of the table.
    units : int array
        The positions of the suppressed ones among those cells.
    counts : float array
        The counts that a suppressed cell may hold.
    constant : float
        Subtracted from the log-likelihood, so that it leaves out what a table with no suppressed cells does: the
        multinomial coefficients and the probabilities of the totals.
    """

    rows: IntArray
    units: IntArray
    counts: FloatArray
    patterns: tuple[Pattern, ...]
    totals: RowTotals
    constant: float

    @classmethod
    def of(cls, cells: Rows, rows: IntArray, suppressed: BoolArray, limits: tuple[int, int]) -> "SuppressedCells":
        """`cells` are weighted by their counts, with the middle of the range for the `suppressed` ones."""
        counts, units = np.arange(limits[0], limits[1] + 1.0), np.flatnonzero(suppressed)
        units = units[np.argsort(rows[units], kind="stable")]
        shown = np.bincount(rows, cells.unit_weights * ~suppressed).astype(float)
        numbers = np.bincount(rows[units], minlength=shown.size)
        starts, patterns, windows = np.cumsum(numbers) - numbers, [], []
        for number in np.unique(numbers):
            own = np.flatnonzero(numbers == number)
            patterns.append(Pattern(own, starts[own, None] + np.arange(number), shown[own]))
            possible = shown[own, None] + np.arange(number * limits[0], number * limits[1] + 1)
            windows.append(Window(own, possible, np.zeros(possible.shape)))
        covariates = np.column_stack(
            [np.asarray(part) for part in (cells.x, cells.z, cells.offset) if part is not None]
        )
        guess = shown + numbers * counts.mean()
        totals = RowTotals.of(covariates[np.unique(rows, return_index=True)[1]].astype(float), guess, limits)
        rough = totals.maximise(windows, totals.start)
        orderings = (gammaln(guess + 1) - gammaln(shown + 1)).sum() - units.size * gammaln(counts.mean() + 1)
        constant = rough.evaluation.value + float(orderings)
        return cls(rows, units, counts, tuple(patterns), replace(totals, start=rough.coefficients), constant)

    def on(self, cells: Rows | Mixture) -> "SuppressedTable":
        return SuppressedTable(self, cells)


class _Filled(NamedTuple):
    """The table at one theta. `counts` are those of all the cells, expected or known."""

    log_p: FloatArray
    counts: FloatArray
    moments: list[CountMoments]
    totals: TotalsFit


@dataclass(frozen=True, eq=False)
class SuppressedTable(Term):
    """The cells of a table as units, of which the `suppressed` ones have only a provisional weight."""

    suppressed: SuppressedCells
    cells: Rows | Mixture
    #: The highest value so far and its totals' coefficients, from which the next search for those starts.
    _best: list[tuple[float, FloatArray]] = field(default_factory=list, init=False, repr=False)

    @property
    def unit_weights(self) -> FloatArray:
        return self.cells.unit_weights

    def serves(self, family: Family) -> bool:
        return family.is_likelihood and self.cells.serves(family)

    def evaluate(self, law: Law, coefficients: FloatArray, order: int) -> Evaluation:
        raise TypeError("A family's laws share the suppressed counts, so they are evaluated together.")

    def evaluate_family(self, family: Family, theta: FloatArray, order: int) -> Evaluation:
        if (filled := self._filled(family, theta)) is None:
            return Evaluation.zeros(family.size, order, -np.inf)
        at = self.cells.reweighted(filled.counts).evaluate_family(family, theta, order)
        totals, expected = filled.totals.evaluation, filled.counts[self.suppressed.units]
        value = at.value - float(expected @ filled.log_p) + totals.value - self.suppressed.constant
        # The search for the totals' coefficients takes its last step on the quadratic.
        step = np.linalg.solve(-totals.hessian, totals.score)
        value += float(step @ totals.score) / 2
        if order == 0 or not np.isfinite(value):
            return replace(at, value=value)
        if not self._best or value > self._best[0][0]:
            self._best[:] = [(value, filled.totals.coefficients)]
        missing, cross = self._missing_information(family, theta, filled)
        response = np.linalg.solve(-totals.hessian, cross.T)
        hessian = at.hessian + missing + cross @ response if order >= 2 else at.hessian
        return Evaluation(value, at.score + cross @ step, hessian)

    def expected_counts(self, family: Family, theta: FloatArray) -> FloatArray:
        """Return each cell's count, or its expectation given the table."""
        filled = self._filled(family, theta)
        return self.unit_weights if filled is None else filled.counts

    def family_scores(self, family: Family, theta: FloatArray) -> FloatArray:
        """Return scores whose weighted sum over a row's cells is the row's, with its influence through the totals."""
        filled, rows, weights = self._filled(family, theta), self.suppressed.rows, self.unit_weights
        assert filled is not None
        response = np.linalg.solve(
            -filled.totals.evaluation.hessian, self._missing_information(family, theta, filled)[1].T
        )
        influence = self.suppressed.totals.in_coefficients(filled.totals.row_scores) @ response
        influence = (influence - influence.mean(axis=0)) / np.bincount(rows, weights)[:, None]
        return self.cells.family_scores(family, theta) * (filled.counts / weights)[:, None] + influence[rows]

    @cached_property
    def _hidden(self) -> Term:
        return self.cells.take(self.suppressed.units)

    def _filled(self, family: Family, theta: FloatArray) -> _Filled | None:
        """Return the table's expectations at theta; None outside the parameter space."""
        suppressed = self.suppressed
        if not np.isfinite(self._hidden.evaluate_family(family, theta, 0).value):
            return None
        log_p = Likelihood(family, self._hidden).log_probabilities(theta)
        fillings = [Fillings.of(pattern, suppressed.counts, log_p) for pattern in suppressed.patterns]
        start = self._best[0][1] if self._best else suppressed.totals.start
        totals = suppressed.totals.maximise([own.window for own in fillings], start)
        moments = list(map(Fillings.moments, fillings, totals.posteriors))
        counts = self.unit_weights.copy()
        for pattern, own in zip(suppressed.patterns, moments, strict=True):
            counts[suppressed.units[pattern.cells]] = own.means.clip(0)
        return _Filled(log_p, counts, moments, totals)

    def _missing_information(self, family: Family, theta: FloatArray, filled: _Filled) -> tuple[FloatArray, FloatArray]:
        """Return the variance of the full table's score, and its covariance with that of the totals."""
        scores, totals = self._hidden.family_scores(family, theta), self.suppressed.totals
        variance, cross = np.zeros((family.size,) * 2), np.zeros((family.size, totals.start.size))
        for pattern, moments in zip(self.suppressed.patterns, filled.moments, strict=True):
            own = scores[pattern.cells]
            flat, rows = own.reshape(-1, family.size), np.repeat(pattern.rows, own.shape[1])
            variance += flat.T @ (moments.covariance @ own).reshape(flat.shape)
            cross += flat.T @ totals.in_coefficients(
                moments.with_totals.reshape(len(flat), moments.with_totals.shape[2]), rows
            )
        return variance, cross
