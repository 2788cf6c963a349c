"""How many observations the rows of a table hold, which says what a suppressed cell is likely to hide.

log(total + 1) is about logistic. Its centre is linear in the covariates, and its spread may change with the size that
they predict, since small counts vary more. The small totals, where the shape matters, are cut into bands, and each
band's probability has a further factor; the logarithms of these change smoothly from band to band.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import optimize
from scipy.linalg import block_diag
from scipy.special import expit, log_expit

from statsmodels_agg._typing import FloatArray, IntArray
from statsmodels_agg.likelihood.term import Evaluation

#: Prior standard deviations: of the centre's coefficients, of the log spread, and of its trend.
_CENTRE_SD, _SPREAD_SD, _TREND_SD = 2.0, 1.0, 0.3
_TYPICAL_SPREAD = 0.4
#: The same of the bands' log factors, and of their second differences.
_BAND_SD, _BEND_SD = 3.0, 0.4
#: Each band's edge is about this multiple of the last, up to a multiple of the largest suppressed count.
_BAND_RATIO, _BANDS_REACH = 1.25, 8
_NO_END = 1e15


class Window(NamedTuple):
    """Some rows, with a column for each total that they may have: the total, and the log-likelihood given it."""

    rows: IntArray
    totals: FloatArray
    log_likelihoods: FloatArray


class TotalPosterior(NamedTuple):
    """For a window: each total's probability, and its scores in the indices, less their mean in the row."""

    chances: FloatArray
    scores: FloatArray


class TotalsFit(NamedTuple):
    """The penalised log-likelihood at some coefficients. `row_scores` has each row's derivatives in its indices."""

    coefficients: FloatArray
    evaluation: Evaluation
    posteriors: list[TotalPosterior]
    row_scores: FloatArray


@dataclass(frozen=True, eq=False)
class RowTotals:
    """The distribution of the totals, with a normal prior on its coefficients.

    Attributes
    ----------
    centre, spread : float matrices
        The covariates of a row's first two indices. Its others are the bands' log factors.
    edges : float array
        The least total in each band. The first is the least that a listed row can have.
    """

    centre: FloatArray
    spread: FloatArray
    edges: FloatArray
    prior_mean: FloatArray
    precision: FloatArray
    start: FloatArray

    @classmethod
    def of(cls, x: FloatArray, guess: FloatArray, limits: tuple[int, int]) -> "RowTotals":
        """Describe the totals by the columns of x and their squares. `guess` is a rough total for each row."""
        x = _standardised(x)
        curved = [np.unique(column).size > 2 for column in x.T]
        centre = np.column_stack([np.ones(len(x)), x, _standardised(x[:, curved] ** 2)])
        logs, width = np.log1p(guess), centre.shape[1]
        slopes = np.linalg.solve(centre.T @ centre + np.eye(width), centre.T @ (logs - logs.mean()))
        spread = np.column_stack([np.ones(len(x)), centre @ slopes])
        edges = np.unique(np.rint(_BAND_RATIO ** np.arange(np.log(_BANDS_REACH * limits[1]) / np.log(_BAND_RATIO) + 1)))
        edges = edges if limits[0] else np.r_[0.0, edges]
        mean = np.r_[logs.mean(), np.zeros(width - 1), np.log(_TYPICAL_SPREAD), 0.0, np.zeros(edges.size)]
        start = mean + np.pad(slopes, (0, mean.size - width))
        # As in restricted maximum likelihood, each coefficient of the centre is denied the fit that it buys.
        mean[width] += min(width, len(x)) * _SPREAD_SD**2
        bends = np.diff(np.eye(edges.size), 2, axis=0) / _BEND_SD
        precision = block_diag(
            np.diag(np.r_[np.full(width, _CENTRE_SD), _SPREAD_SD, _TREND_SD] ** -2.0),
            bends.T @ bends + np.eye(edges.size) / _BAND_SD**2,
        )
        return cls(centre, spread, edges, mean, precision, start)

    def in_coefficients(self, scores: FloatArray, rows: IntArray | slice = slice(None)) -> FloatArray:
        """Turn derivatives in the indices, a row for each of `rows`, into derivatives in the coefficients."""
        return np.hstack([scores[:, :1] * self.centre[rows], scores[:, 1:2] * self.spread[rows], scores[:, 2:]])

    def maximise(self, windows: Sequence[Window], start: FloatArray) -> TotalsFit:
        latest = self.evaluate(start, windows)

        def at(coefficients: FloatArray) -> Evaluation:
            nonlocal latest
            if not np.array_equal(coefficients, latest.coefficients):
                latest = self.evaluate(coefficients.copy(), windows)
            return latest.evaluation

        found = optimize.minimize(
            lambda point: (-at(point).value, -at(point).score),
            start,
            method="trust-exact",
            jac=True,
            hess=lambda point: -at(point).hessian,
            options={"gtol": 1e-5 * np.sqrt(len(self.centre)), "max_trust_radius": 4.0},
        )
        at(found.x)
        return latest

    def evaluate(self, coefficients: FloatArray, windows: Sequence[Window]) -> TotalsFit:
        # A total's probability is its weight over that of all the bands.
        whole, _, scores, curvatures = self._sum(
            coefficients, slice(None), self.edges, np.r_[self.edges[1:], _NO_END], 0.0
        )
        pull = self.precision @ (gap := coefficients - self.prior_mean)
        value, scores, curvatures, posteriors = -whole - float(gap @ pull) / 2, -scores, -curvatures, []
        for rows, totals, log_likelihoods in windows:
            part, posterior, first, second = self._sum(coefficients, rows, totals, totals + 1, log_likelihoods)
            value += part
            scores[rows] += first
            curvatures[rows] += second
            posteriors.append(posterior)
        hessian = np.vstack(
            [own.T @ self.in_coefficients(curvatures[:, j]) for j, own in enumerate((self.centre, self.spread))]
        )
        hessian = np.vstack([hessian, np.hstack([hessian[:, len(hessian) :].T, curvatures[:, 2:, 2:].sum(axis=0)])])
        evaluation = Evaluation(value, self.in_coefficients(scores).sum(axis=0) - pull, hessian - self.precision)
        return TotalsFit(coefficients, evaluation, posteriors, scores)

    def _sum(
        self,
        coefficients: FloatArray,
        rows: IntArray | slice,
        starts: FloatArray,
        stops: FloatArray,
        logs: FloatArray | float,
    ) -> tuple[float, TotalPosterior, FloatArray, FloatArray]:
        """Sum the weights of ranges of totals, times exp(logs). Return the logarithm, and each row's derivatives."""
        location, scale, factors = np.split(coefficients, self.centre.shape[1] + np.array([0, 2]))
        centre, log_spread = (self.centre[rows] @ location)[:, None], (self.spread[rows] @ scale)[:, None]
        weights, first, second = _log_chances(starts, stops, centre, log_spread)
        bands = np.broadcast_to(np.searchsorted(self.edges, starts, "right").clip(1) - 1, weights.shape)
        weights += factors[bands] + logs
        peaks = weights.max(axis=1, keepdims=True)
        chances = np.exp(weights - peaks)
        chances /= (sums := chances.sum(axis=1, keepdims=True))
        scores = np.concatenate([np.moveaxis(first, 0, 2), np.eye(factors.size)[bands]], axis=2)
        scores -= (means := chances[:, None] @ scores)
        curvatures = (scores * chances[:, :, None]).swapaxes(1, 2) @ scores
        curvatures[:, :2, :2] += np.einsum("rt,abrt->rab", chances, second)
        return float((peaks + np.log(sums)).sum()), TotalPosterior(chances, scores), means[:, 0], curvatures


def _log_chances(
    starts: FloatArray, stops: FloatArray, centre: FloatArray, log_spread: FloatArray
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the logistic's log-probability of ranges of totals, with its derivatives in the centre and log spread."""
    rate = np.exp(-log_spread)
    low, high = ((np.log(ends + 0.5) - centre) * rate for ends in (starts, stops))
    # F(high) - F(low) = F(high) F(-low) (1 - exp(low - high)), and the last factor does not involve the centre.
    width = np.log1p((stops - starts) / (starts + 0.5)) * rate
    inside = -np.expm1(-width)
    slope = width * (1 - inside) / inside
    value, first, second = np.log(inside), np.zeros((2, *low.shape)), np.zeros((2, 2, *low.shape))
    first[1], second[1, 1] = -slope, slope * (1 - width - slope)
    for t, side in ((high, 1), (-low, -1)):
        value += log_expit(t)
        one = expit(-t)
        two = -one * (1 - one)
        mixed = one + two * t
        first[0] -= side * rate * one
        first[1] -= one * t
        second[0, 0] += rate**2 * two
        second[0, 1] += side * rate * mixed
        second[1, 1] += t * mixed
    second[1, 0] = second[0, 1]
    return value, first, second


def _standardised(x: FloatArray) -> FloatArray:
    """Drop the constant columns, and give the others mean 0 and standard deviation 1."""
    x = x[:, np.ptp(x, axis=0) > 1e-9 * np.abs(x).max(axis=0)]
    return (x - x.mean(axis=0)) / x.std(axis=0)
