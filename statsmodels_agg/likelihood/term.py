"""A term is what one kind of data adds to the log-likelihood."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from statsmodels_agg._typing import FloatArray
from statsmodels_agg.errors import UnsupportedError
from statsmodels_agg.families import Family, ParameterMap
from statsmodels_agg.families.laws import Law

_EMPTY: FloatArray = np.zeros(0)


@dataclass(frozen=True, eq=False)
class Evaluation:
    """A log-likelihood and its derivatives; those beyond the order asked for are empty.

    The value is -inf outside the parameter space, as where cuts are out of order, and the rest then means nothing.
    """

    value: float
    score: FloatArray
    hessian: FloatArray

    @classmethod
    def zeros(cls, size: int, order: int, value: float = 0.0) -> "Evaluation":
        return cls(value, np.zeros(size) if order >= 1 else _EMPTY, np.zeros((size, size)) if order >= 2 else _EMPTY)

    def pulled(self, coefficients: ParameterMap) -> "Evaluation":
        """Restate derivatives in a map's coefficients as derivatives in its parameters."""
        if coefficients.is_identity:
            return self
        score = coefficients.pull(self.score) if self.score.size else _EMPTY
        return Evaluation(self.value, score, coefficients.pull_hessian(self.hessian) if self.hessian.size else _EMPTY)

    def __add__(self, other: "Evaluation") -> "Evaluation":
        return Evaluation(self.value + other.value, self.score + other.score, self.hessian + other.hessian)


class Term(ABC):
    """What one kind of data adds to the log-likelihood.

    Most terms are a weighted sum over *units* (rows, or the cells of a table) and implement every method. The
    others implement `evaluate` and `total_weight`, and their dataset supplies the sandwich.
    """

    #: Whether the `blocks` are exact `Rows`.
    is_rows: ClassVar[bool] = False

    @abstractmethod
    def evaluate(self, law: Law, coefficients: FloatArray, order: int) -> Evaluation:
        """Return the value with derivatives in the law's coefficients up to `order` (0, 1 or 2), from one pass."""

    @property
    def total_weight(self) -> float:
        return float(self.unit_weights.sum())

    @property
    def unit_weights(self) -> FloatArray:
        raise self._no_units()

    def log_probabilities(self, law: Law, coefficients: FloatArray) -> FloatArray:
        """Return each unit's unweighted log-probability."""
        raise self._no_units()

    def scores(self, law: Law, coefficients: FloatArray) -> FloatArray:
        """Return each unit's unweighted score, as a row."""
        raise self._no_units()

    def blocks(self, size: int) -> Iterator["Term"]:
        """Yield the units in order, as terms of about `size` units."""
        yield self

    def reweighted(self, weights: FloatArray) -> "Term":
        """Return the same units with other weights, which may be zero."""
        raise self._no_units()

    def pilot(self, n_params: int) -> "Term | None":
        """Return a much cheaper term with nearly the same maximum, to start from; None if this one is cheap."""
        return None

    def sketch(self, law: Law) -> "Term | None":
        """Return a sample to take rough Hessians from; None unless a Hessian costs several times a score."""
        return None

    def evaluate_family(self, family: Family, theta: FloatArray, order: int) -> Evaluation:
        """Sum `evaluate` over the family's parts. Terms for which a pass is costly override this to make just one."""
        if len(family.parts) == 1:
            law, coefficients = family.parts[0]
            return self.evaluate(law, coefficients(theta), order).pulled(coefficients)
        total, value = Evaluation.zeros(family.size, order), 0.0
        for law, coefficients in family.parts:
            piece, used, pull = (
                self.evaluate(law, coefficients(theta), order),
                coefficients.used,
                coefficients.pull_used,
            )
            value += piece.value
            if order >= 1:
                total.score[used] += pull(piece.score)
            if order >= 2:
                total.hessian[used[:, None], used] += pull(pull(piece.hessian).T)
        return Evaluation(value, total.score, total.hessian)

    def family_scores(self, family: Family, theta: FloatArray) -> FloatArray:
        """Return each unit's unweighted score in theta, as a row."""
        if len(family.parts) == 1:
            law, coefficients = family.parts[0]
            return coefficients.pull(self.scores(law, coefficients(theta)))
        scores = np.zeros((family.size, self.unit_weights.size))
        for law, coefficients in family.parts:
            scores[coefficients.used] += coefficients.pull_used(self.scores(law, coefficients(theta))).T
        return scores.T

    def serves(self, family: Family) -> bool:
        """Whether `evaluate_family` is right for this family.

        By default a term knows the interval and softmax laws. It may average each part over unseen covariates, and a
        product of averages is no average of the product, so the parts must not be factors of one probability.
        """
        known = all(part.law.basic for part in family.parts)
        return known and len(family.parts) == len(family.likelihoods)

    @staticmethod
    def _no_units() -> UnsupportedError:
        return UnsupportedError("These data do not hold separate observations, which this calculation needs.")


@dataclass(frozen=True, eq=False)
class Sum(Term):
    """Several terms, such as bins and the rows kept beside them. Its units are theirs, in order."""

    terms: tuple[Term, ...]

    def evaluate(self, law: Law, coefficients: FloatArray, order: int) -> Evaluation:
        pieces = (term.evaluate(law, coefficients, order) for term in self.terms)
        return sum(pieces, Evaluation.zeros(law.size, order))

    def serves(self, family: Family) -> bool:
        return all(term.serves(family) for term in self.terms)

    @property
    def unit_weights(self) -> FloatArray:
        return np.concatenate([term.unit_weights for term in self.terms])

    def log_probabilities(self, law: Law, coefficients: FloatArray) -> FloatArray:
        return np.concatenate([term.log_probabilities(law, coefficients) for term in self.terms])

    def scores(self, law: Law, coefficients: FloatArray) -> FloatArray:
        return np.concatenate([term.scores(law, coefficients) for term in self.terms])

    def blocks(self, size: int) -> Iterator[Term]:
        for term in self.terms:
            yield from term.blocks(size)

    def reweighted(self, weights: FloatArray) -> "Sum":
        ends = np.cumsum([term.unit_weights.size for term in self.terms])[:-1]
        return Sum(tuple(term.reweighted(w) for term, w in zip(self.terms, np.split(weights, ends), strict=True)))

    def pilot(self, n_params: int) -> "Sum | None":
        return self._cheaper([term.pilot(n_params) for term in self.terms])

    def sketch(self, law: Law) -> "Sum | None":
        return self._cheaper([term.sketch(law) for term in self.terms])

    def _cheaper(self, forms: list[Term | None]) -> "Sum | None":
        """Replace the terms that have a cheaper form; None if none has."""
        if all(form is None for form in forms):
            return None
        return Sum(tuple(term if form is None else form for term, form in zip(self.terms, forms, strict=True)))
