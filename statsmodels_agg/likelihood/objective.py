"""What optimisers maximise, and its usual form: a family evaluated on a term."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any

import numpy as np

from statsmodels_agg._coded import CodedMatrix
from statsmodels_agg._threads import ordered_map
from statsmodels_agg._typing import FloatArray
from statsmodels_agg.families import Family
from statsmodels_agg.likelihood.rows import Rows
from statsmodels_agg.likelihood.term import Evaluation, Term

#: Cells in one block of unit scores: large enough for BLAS, small enough for the cache.
_SCORE_BLOCK_CELLS = 1 << 19


class Objective(ABC):
    """A function of theta to maximise. Optimisers see nothing else."""

    #: Names the entries of theta and gives their roles, for starting and for diagnoses.
    family: Family

    @property
    @abstractmethod
    def total_weight(self) -> float:
        """The size of the data, which scales tolerances."""

    @property
    def neutral(self) -> FloatArray:
        """A theta at which no probability is near 0 or 1, so that only collinearity makes the objective flat."""
        return self.family.start(np.ones(len(self.family.levels)))

    @abstractmethod
    def evaluate(self, theta: FloatArray, order: int = 2) -> Evaluation:
        """Return the value with its derivatives up to `order` (0, 1 or 2)."""

    def pilot(self) -> "Objective | None":
        """Return a much cheaper objective with nearly the same maximum, to start from; None if this one is cheap."""
        return None

    def sketch(self) -> "Objective | None":
        """Return an objective to take rough Hessians from; None unless a Hessian costs several times a score."""
        return None


@dataclass(frozen=True, eq=False)
class Likelihood(Objective):
    """A family evaluated on a term: the point where the two axes of the package meet."""

    family: Family
    term: Term

    @property
    def total_weight(self) -> float:
        return self.term.total_weight

    def evaluate(self, theta: FloatArray, order: int = 2) -> Evaluation:
        return self.term.evaluate_family(self.family, theta, order)

    def pilot(self) -> "Likelihood | None":
        return self._on(self.term.pilot(self.family.size))

    def sketch(self) -> "Likelihood | None":
        return self._on(self.term.sketch(self.family.parts[0].law))

    def _on(self, term: Term | None) -> "Likelihood | None":
        return None if term is None else self if term is self.term else Likelihood(self.family, term)

    def log_probabilities(self, theta: FloatArray) -> FloatArray:
        """Return each unit's unweighted contribution to the value."""
        pieces = [self.term.log_probabilities(part.law, part.coefficients(theta)) for part in self.family.parts]
        return np.sum(pieces, axis=0)

    def score_blocks(self, theta: FloatArray) -> Iterator[tuple[FloatArray, FloatArray]]:
        """Yield the units' unweighted scores and their weights, in order and in bounded memory."""

        def block_scores(block: Term) -> tuple[FloatArray, FloatArray]:
            return block.family_scores(self.family, theta), block.unit_weights

        blocks = self.term.blocks(max(1024, _SCORE_BLOCK_CELLS // self.family.size))
        # A single block is not worth a thread.
        first = list(islice(blocks, 2))
        return ordered_map(block_scores, first if len(first) < 2 else chain(first, blocks))

    def sparse_score_blocks(self, theta: FloatArray) -> Iterator[tuple[Any, FloatArray]]:
        """Yield `score_blocks`, as sparse arrays if the rows' dummies are held as codes."""
        rows = self.term
        if not (isinstance(rows, Rows) and isinstance(rows.x, CodedMatrix)):
            return self.score_blocks(theta)
        size = max(1024, 4 * _SCORE_BLOCK_CELLS // rows.score_width(self.family))
        blocks = list(rows.blocks(size))
        return ordered_map(lambda block: (block.sparse_scores(self.family, theta), block.unit_weights), blocks)


@dataclass(frozen=True, eq=False)
class RowScores:
    """A vector for each row, whose sum a sampling design is to give a variance: here, the scores at theta."""

    family: Family
    theta: FloatArray

    @property
    def size(self) -> int:
        return self.family.size

    def blocks(self, rows: Any) -> Iterator[tuple[FloatArray, FloatArray]]:
        """Yield the unweighted vectors and the weights of some rows, as `Likelihood.sparse_score_blocks` does."""
        return Likelihood(self.family, rows).sparse_score_blocks(self.theta)


@dataclass(frozen=True, eq=False)
class Derived(Objective):
    """An objective made from another in the same parameters. A subclass supplies `evaluate`."""

    inner: Objective

    def __post_init__(self) -> None:
        object.__setattr__(self, "family", self.inner.family)

    @property
    def total_weight(self) -> float:
        return self.inner.total_weight

    @property
    def neutral(self) -> FloatArray:
        return self.inner.neutral

    def pilot(self) -> Objective | None:
        return self._around(self.inner.pilot())

    def sketch(self) -> Objective | None:
        return self._around(self.inner.sketch())

    def _around(self, inner: Objective | None) -> Objective | None:
        return None if inner is None else self if inner is self.inner else replace(self, inner=inner)


@dataclass(frozen=True, eq=False)
class QuadraticPenalty(Derived):
    """An objective less (theta - mean)' precision (theta - mean) / 2: a ridge, or a normal prior."""

    mean: FloatArray
    precision: FloatArray

    def evaluate(self, theta: FloatArray, order: int = 2) -> Evaluation:
        at, pull = self.inner.evaluate(theta, order), self.precision @ (theta - self.mean)
        score = at.score - pull if order >= 1 else at.score
        hessian = at.hessian - self.precision if order >= 2 else at.hessian
        return Evaluation(at.value - float(pull @ (theta - self.mean)) / 2, score, hessian)
