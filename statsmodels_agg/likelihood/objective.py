"""An objective is a family evaluated on a term: the point where the two axes of the package meet."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np

from statsmodels_agg._threads import ordered_map
from statsmodels_agg._typing import FloatArray
from statsmodels_agg.families import Family
from statsmodels_agg.likelihood.term import Evaluation, Term

#: Cells in one block of unit scores: large enough for BLAS, small enough for the cache.
_SCORE_BLOCK_CELLS = 1 << 19


@dataclass(frozen=True, eq=False)
class Objective:
    """The function of theta that a fit maximises."""

    family: Family
    term: Term

    def evaluate(self, theta: FloatArray, order: int = 2) -> Evaluation:
        return self.term.evaluate_family(self.family, theta, order)

    def log_probabilities(self, theta: FloatArray) -> FloatArray:
        """Return each unit's unweighted contribution to the value."""
        pieces = [self.term.log_probabilities(part.law, part.coefficients(theta)) for part in self.family.parts]
        return np.sum(pieces, axis=0)

    def score_blocks(self, theta: FloatArray) -> Iterator[tuple[FloatArray, FloatArray]]:
        """Yield the units' unweighted scores and their weights, in order and in bounded memory."""
        size, parts = self.family.size, self.family.parts

        def block_scores(block: Term) -> tuple[FloatArray, FloatArray]:
            weights = block.unit_weights
            if self.family.is_its_law:
                return block.scores(parts[0].law, parts[0].coefficients(theta))[:, :size], weights
            scores = np.empty((size + 1, weights.size))
            for part in parts:
                scores[part.positions] = block.scores(part.law, part.coefficients(theta)).T
            return scores[:-1].T, weights

        blocks = self.term.blocks(max(1024, _SCORE_BLOCK_CELLS // size))
        # A single block is not worth a thread.
        first = list(islice(blocks, 2))
        return ordered_map(block_scores, first if len(first) < 2 else chain(first, blocks))
