"""How the composite score answers to each replicate's change in the counts, the moments and the density.

Margins share their rows, so the score's variance needs covariances that no margin holds. Each replicate is a sum over
its own rows with random signs. The score is a smooth function of the totals, so its derivative along a replicate is
the signed sum of those rows' influences, and the outer products of these derivatives add up to the variance.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from statsmodels_agg._threads import slices
from statsmodels_agg._typing import FloatArray
from statsmodels_agg.families import Family
from statsmodels_agg.families.laws import IntervalLaw
from statsmodels_agg.likelihood.composite.term import CellBlock, Composite, CovariateMoments, OmittedRegression, Stack

#: The share of a replicate by which the moments move, for a derivative by differences.
_STEP = 1e-4
_BATCH_CELLS = 1 << 18


class MarginReplicates(NamedTuple):
    """One margin's replicates.

    Attributes
    ----------
    counts : (replicates, levels * cells) dense or sparse array
    drifts : (patterns, width, cells) float array
        Ways in which an error in the density moves the margin's columns in each cell.
    amounts : (replicates, patterns) float array
        How much of each pattern a replicate brings.
    """

    counts: Any
    drifts: FloatArray
    amounts: FloatArray


@dataclass(frozen=True, eq=False)
class CompositeReplicates:
    """`margins` follows the term's stacks; `moments(replicates, share)` adds that share of each to the totals."""

    size: int
    margins: Sequence[Sequence[MarginReplicates]]
    moments: Callable[[slice, float], CovariateMoments]


def replicate_scores(term: Composite, replicates: CompositeReplicates, family: Family, theta: FloatArray) -> FloatArray:
    """Return the score's derivative along each replicate, as a row."""
    scores = np.zeros((replicates.size, family.size))
    for part in family.parts:
        law = part.law
        assert isinstance(law, IntervalLaw)
        equations, matrix = term.layout(law, part.coefficients(theta))
        for stack, regression, margins in zip(term.stacks, term.regressions, replicates.margins, strict=True):
            local, leftover = regression.localise(term.moments.covariance, equations)
            sums = term.local_sums(stack, law, local)
            direct = _through_cells(term, stack, law, local, margins)
            width = local.size * term.origin.size + term.moments.covariance.size
            for batch in slices(replicates.size, max(1, _BATCH_CELLS // width)):
                # The score after a small step along each replicate, with each margin quadratic in (a, b, v).
                moments = replicates.moments(batch, _STEP)
                nearby = OmittedRegression.of(moments, stack.columns)
                new_local, new_leftover = nearby.localise(moments.covariance, equations)
                shift = np.moveaxis(new_local - local, 0, -1)
                answer = sums.same @ shift
                answer[:, :-1] += sums.next @ shift[:, 1:]
                answer[:, 1:] += sums.next.swapaxes(2, 3) @ shift[:, :-1]
                gradient = sums.gradient + _STEP * direct[batch] + np.moveaxis(answer, -1, 0)
                moved = nearby.pull_back(new_leftover, gradient)
                change = (moved - regression.pull_back(leftover, sums.gradient)) / _STEP
                scores[batch] += part.coefficients.pull(np.tensordot(change, matrix))
    return scores


def _through_cells(
    term: Composite, stack: Stack, law: IntervalLaw, local: FloatArray, margins: Sequence[MarginReplicates]
) -> FloatArray:
    """Return each replicate's change in the local gradients, with the local parameters held."""
    change = np.zeros((len(margins[0].amounts), *local.shape))
    for block in stack.blocks(law.n_cuts):
        cells = CellBlock.of(stack, block, law, term.omitted, local)
        for i, m in enumerate(range(len(margins))[block[0]]):
            counts, drifts, amounts = margins[m]
            n_cells = drifts.shape[2]
            start, stop, _ = block[1].indices(n_cells)
            upper, lower, observed = (a[i, ..., : stop - start] for a in (cells.upper, cells.lower, cells.counts))
            for level, k in enumerate(law.classes):
                here = counts[:, level * n_cells + start : level * n_cells + stop]
                if k < law.n_cuts:
                    change[:, m, k] += here @ upper[k].T
                if k > 0:
                    change[:, m, k - 1] -= here @ lower[k - 1].T
            thresholds = -local[m, :, 1:-1] @ drifts[..., start:stop]
            change[:, m] += np.tensordot(amounts, _drift_effects(thresholds, upper, lower, observed), 1)
    return change


def _drift_effects(thresholds: FloatArray, upper: FloatArray, lower: FloatArray, counts: FloatArray) -> FloatArray:
    """Moving a cell's thresholds acts on the score like taking away the rows that it adds to the expected counts."""
    gained = np.zeros((len(thresholds), *counts.shape))
    gained[:, :-1] += thresholds * upper[:, 0]
    gained[:, 1:] -= thresholds * lower[:, 0]
    gained *= counts
    return np.einsum("rjc,jac->rja", gained[:, 1:], lower) - np.einsum("rjc,jac->rja", gained[:, :-1], upper)
