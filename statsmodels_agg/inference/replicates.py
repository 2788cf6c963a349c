"""Replicate weights: the variance of an estimate from its spread over refits, one for each set of weights."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import add

import numpy as np
from scipy.linalg.lapack import dpstrf

from statsmodels_agg._progress import progress_bar
from statsmodels_agg._threads import ordered_map, slices
from statsmodels_agg._typing import FloatArray
from statsmodels_agg.errors import EstimationError, UnsupportedError
from statsmodels_agg.estimation.bias_reduction import reduce_bias
from statsmodels_agg.estimation.linalg import Cholesky, diagonal_scale, inverse
from statsmodels_agg.estimation.newton import Estimate, Optimiser
from statsmodels_agg.estimation.scale import ScaleCentring, with_centred_scale
from statsmodels_agg.inference.covariance import Covariance, CovarianceSpec, Meat
from statsmodels_agg.inference.sampling import SamplingDesign, Scores, placed
from statsmodels_agg.likelihood.objective import Likelihood, Objective
from statsmodels_agg.likelihood.term import Evaluation

#: The error left in a refit, as a share of the replicates' spread; the errors of many refits largely cancel. Below
#: so many rows a further pass costs next to nothing, and refits go on until only rounding is left.
_TOLERANCE, _ROUNDING, _FEW_ROWS = 1e-5, 1e-8, 30_000
#: Weights that are gathered at a time, and entries of Hessians that are held at a time.
_BLOCK_CELLS, _HESSIAN_CELLS = 1 << 16, 1 << 22
#: R's survey package takes a set of weights as new if this share of its square is.
_RANK_TOLERANCE = 1e-10


@dataclass(frozen=True, eq=False)
class ReplicateSums:
    """Sums over rows, which add over chunks. Each array has a row for each replicate, and then the full sample.

    Attributes
    ----------
    masses, products : float arrays
        The sums of the weights, and their cross-products.
    totals : float matrix
        The weighted sums of the scores.
    """

    masses: FloatArray
    products: FloatArray
    totals: FloatArray
    n_rows: int

    def __add__(self, other: "ReplicateSums") -> "ReplicateSums":
        return ReplicateSums(*map(add, vars(self).values(), vars(other).values()))

    def meat(self, spec: CovarianceSpec) -> Meat:
        """Return the variance of the total score."""
        self.check_combined()
        return self.spread(spec, self.totals[:-1] - self.totals[-1])

    def spread(self, spec: CovarianceSpec, shifts: FloatArray) -> Meat:
        """Return the variance of a statistic, from each replicate's value less that of the full sample."""
        count, products = len(shifts), self.products[:-1, :-1]
        factor = {"jk1": count - 1, "sdr": 4, "bootstrap": count / (count - 1)}.get(spec.method or "", 1) / count
        deviations = (shifts if spec.mse else shifts - shifts.mean(axis=0)) * np.sqrt(factor) / (1 - (spec.rho or 0))
        scale = diagonal_scale(products)
        rank = dpstrf(products / scale / scale[:, None], tol=_RANK_TOLERANCE)[2]
        if rank < 2:
            raise UnsupportedError("The replicate weights do not differ among the rows in use, so they give no errors.")
        return Meat(deviations.T @ deviations, f"replicate ({count} {spec.method})", float(rank - 1), deviations)

    def check_combined(self) -> None:
        """Refuse replicates whose mean is not the full weight, beyond what their own scatter explains."""
        count, own, full = len(self.masses) - 1, self.products[:-1, :-1], self.products[-1, -1]
        gap = own.mean() - 2 * self.products[-1, :-1].mean() + full
        scatter = (own.diagonal().mean() - own.mean()) / (count - 1)
        ratio = self.masses[:-1].mean() / self.masses[-1]
        if not 1 / 3 < ratio < 3 or gap > 9 * scatter + 0.04 * full:
            raise ValueError(
                f"The replicate weights do not average to the model's weights (their sums are {ratio:.3g} times as "
                "large). Give the model its sampling_weights, on the same scale. If these columns are factors on that "
                "weight, multiply them by it."
            )


class Replicates(ABC):
    """An objective under each set of replicate weights."""

    @abstractmethod
    def objective(self, replicate: int) -> Objective: ...

    def evaluate(self, points: dict[int, tuple[FloatArray, int]]) -> Iterable[Evaluation]:
        """Evaluate several replicates, each at its own theta and to its own order."""
        return ordered_map(lambda replicate: self.objective(replicate).evaluate(*points[replicate]), list(points))

    def covariance(self, estimate: Estimate, spec: CovarianceSpec, sums: ReplicateSums, nobs: float) -> Covariance:
        """Return the spread of the refits, given the sums of the estimate's scores. A penalised one is bias-reduced."""
        sums.check_combined()
        shifts = (sums.totals[:-1] - sums.totals[-1]) @ inverse(-estimate.hessian)
        if estimate.converged and estimate.penalised:
            reducing = partial(reduce_bias, unit=sums.masses[-1] / nobs)
            for replicate in progress_bar(range(len(shifts)), label="Replicates", unit="fit"):
                shifts[replicate] = self._solution(replicate, estimate.theta, reducing) - estimate.theta
        elif estimate.converged:
            spread = diagonal_scale(shifts.T @ shifts / len(shifts))
            tolerance = _ROUNDING if sums.n_rows < _FEW_ROWS else _TOLERANCE
            for batch in slices(len(shifts), max(1, _HESSIAN_CELLS // estimate.hessian.size)):
                self._refit(estimate.theta, shifts, range(len(shifts))[batch], spread, tolerance)
        if estimate.converged and (centring := ScaleCentring.of(estimate.objective.family)) is not None:
            # A far scale covariate, such as a year, multiplies the refits by factors of any size. Only in the centred
            # model is their spread near normal, as the errors of predictions need.
            centred = np.array([at / centring.factors(at) for at in (*(estimate.theta + shifts), estimate.theta)])
            shifts = (centred[:-1] - centred[-1]) @ centring.jacobian(estimate.theta).T
        meat = sums.spread(spec, shifts)
        return Covariance(meat.matrix, meat.description, meat.df)

    def _refit(
        self, theta: FloatArray, shifts: FloatArray, batch: Iterable[int], spread: FloatArray, tolerance: float
    ) -> None:
        """Take the linearised `shifts` on to each replicate's maximum.

        Newton's method squares the error, so two steps' lengths foretell the third, and in a large sample one pass
        is enough. A replicate whose steps do not shrink fast is left to the full optimiser, which diagnoses it.
        """
        lengths = {replicate: float(np.abs(shifts[replicate] / spread).max()) for replicate in batch}
        reused: dict[int, Cholesky | None] = {}
        while lengths:
            points = {replicate: (theta + shifts[replicate], 1 if replicate in reused else 2) for replicate in lengths}
            previous, lengths = lengths, {}
            shown = progress_bar(self.evaluate(points), label="Replicates", unit="fit", total=len(points))
            for at, replicate in zip(shown, points, strict=True):
                old = reused.pop(replicate, None)
                factor = (old or Cholesky.of(-at.hessian)) if np.isfinite(at.value) else None
                step = np.full(theta.size, np.inf) if factor is None else factor.solve(at.score)
                length = float(np.abs(step / spread).max())
                if not length < max(previous[replicate] / 2, _ROUNDING):
                    shifts[replicate] = self._solution(replicate, theta, with_centred_scale()) - theta
                    continue
                shifts[replicate] += step
                rate = length / max(previous[replicate], _ROUNDING)
                if length * (2 * rate if old else rate**2) > tolerance:
                    lengths[replicate] = length
                    # A last small step needs no Hessian of its own.
                    if not old and 4 * length * rate**4 < tolerance:
                        reused[replicate] = factor

    def _solution(self, replicate: int, start: FloatArray, optimiser: Optimiser) -> FloatArray:
        try:
            if (estimate := optimiser(self.objective(replicate), start)).converged:
                return estimate.theta
            reason = "It did not converge."
        except EstimationError as error:
            reason = str(error)
        raise EstimationError(
            f"Replicate {replicate + 1} has no estimate, since it leaves out most of a rare level or group. Merge that "
            f"with another, or use cov_type='survey', which needs no refit. Within the replicate: {reason}"
        )


@dataclass(frozen=True, eq=False)
class ReplicateDesign(SamplingDesign):
    """A design that is known by its replicate weights, each an array over the rows in use."""

    replicates: Sequence[FloatArray]

    def variance(self, scores: Scores) -> Meat:
        return self.sums(scores).meat(self.spec)

    def sums(self, scores: Scores) -> ReplicateSums:
        count = len(self.replicates) + 1
        masses, products, totals = np.zeros(count), np.zeros((count, count)), np.zeros(())
        for here, block, weights in placed(self.blocks(scores)):
            columns = [*(replicate[here] for replicate in self.replicates), weights]
            for piece in slices(weights.size, max(256, _BLOCK_CELLS // count)):
                matrix = np.array([column[piece] for column in columns])
                masses += matrix.sum(axis=1)
                products += matrix @ matrix.T
                totals = totals + matrix @ block[piece]
        return ReplicateSums(masses, products, totals, self.weights.size)

    def covariance(self, estimate: Estimate[Likelihood], nobs: float) -> Covariance:
        sums = self.sums(estimate.objective.sparse_score_blocks(estimate.theta))
        return Reweighted(estimate.objective, self.replicates).covariance(estimate, self.spec, sums, nobs)


@dataclass(frozen=True, eq=False)
class Reweighted(Replicates):
    """Replicates of a likelihood whose units are in memory."""

    full: Likelihood
    weights: Sequence[FloatArray]

    def objective(self, replicate: int) -> Likelihood:
        return replace(self.full, term=self.full.term.reweighted(self.weights[replicate]))
