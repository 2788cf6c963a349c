"""Families made of separate binary models, such as one-vs-rest and Brant's: one reading of the rows serves them all."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from statsmodels_agg import _kernels
from statsmodels_agg._coded import stored_width
from statsmodels_agg._threads import ordered_sum
from statsmodels_agg._typing import FloatArray, IntArray
from statsmodels_agg.families import Family
from statsmodels_agg.families.laws import IntervalLaw
from statsmodels_agg.likelihood.coded import CodedLayout, keeps_codes
from statsmodels_agg.likelihood.term import Evaluation

if TYPE_CHECKING:
    from statsmodels_agg.likelihood.rows import Rows

#: Multiply-adds in one thread's piece of a pass.
_PIECE_WORK = 40_000_000
#: Dummies that are held as codes make a piece at most this many times longer.
_MOST_SAVING = 256


@dataclass(frozen=True, eq=False)
class BinaryModels:
    """Binary models with one link and the same columns, which share no parameter.

    Attributes
    ----------
    classes : int32 matrix
        For each model, which levels of the outcome are its upper class.
    places : int matrix
        For each model, the positions in theta of its slopes and then its cut, which is -1 if it has none.
    """

    link: int
    centre: FloatArray
    classes: IntArray
    places: IntArray

    @classmethod
    @lru_cache(maxsize=8)
    def of(cls, family: Family) -> "BinaryModels | None":
        """Return the family's parts in this form, if there are several and they have it."""
        laws = [law for law, _ in family.parts if isinstance(law, IntervalLaw) and law.size == law.centre.size + 1]
        tables = [coefficients.table for _, coefficients in family.parts if coefficients.table.ndim == 1]
        if not 1 < len(family.parts) == len(laws) == len(tables) or any(law.free.any() for law in laws):
            return None
        places = np.array(tables, dtype=np.intp)
        if len({law.link for law in laws}) > 1 or np.bincount(places[places >= 0], minlength=1).max() > 1:
            return None
        return cls(laws[0].link, family.centre, np.array([law.classes for law in laws]), places)

    def evaluate(self, rows: "Rows", theta: FloatArray, order: int) -> Evaluation:
        places, width = self.places, self.places.shape[1]

        def piece(rows: "Rows") -> Evaluation:
            score, hessian = np.zeros(places.shape), np.zeros((*places.shape, width if order >= 2 else 0))
            value = self._run("binary_pass", rows, theta, score=score, hessian=hessian if order >= 2 else None)
            return Evaluation(value, score, hessian)

        each = ordered_sum(piece, self._pieces(rows, places.size * (width if order >= 2 else 20)))
        # The extra last entry takes the derivatives in cuts that are held at zero.
        score, hessian = np.zeros(theta.size + 1), np.zeros((theta.size + 1,) * 2 if order >= 2 else (0, 0))
        score[places] = each.score
        if order >= 2:
            hessian[places[:, :, None], places[:, None]] = each.hessian
        value = -np.inf if math.isnan(each.value) else each.value
        empty = Evaluation.zeros(0, 0).score
        return Evaluation(value, score[:-1] if order >= 1 else empty, hessian[:-1, :-1] if order >= 2 else empty)

    def squared_scores(self, rows: "Rows", theta: FloatArray, *, expected: bool = False) -> FloatArray:
        """Return the weighted cross-product of the rows' scores; or, for nested classes, its `expected` value."""
        places = self.places.ravel()

        def piece(rows: "Rows") -> FloatArray:
            products = np.zeros((places.size, places.size))
            self._run("score_covariance" if expected else "binary_pass", rows, theta, outer=products)
            return products

        matrix = np.zeros((theta.size + 1, theta.size + 1))
        matrix[np.ix_(places, places)] = ordered_sum(piece, self._pieces(rows, places.size**2 // 2))
        return matrix[:-1, :-1]

    def _pieces(self, rows: "Rows", work: int) -> list["Rows"]:
        """`work` is that of a row with every column written out."""
        saving = (self.places.shape[1] / (stored_width(rows.x) + 1)) ** 2
        return list(rows.blocks(int(max(4096, _PIECE_WORK // work) * min(saving, _MOST_SAVING))))

    def _run(self, kernel: str, rows: "Rows", theta: FloatArray, **outputs: FloatArray | None) -> float:
        run, coefficients = getattr(_kernels.load("binary"), kernel), np.append(theta, 0.0)[self.places]
        if not keeps_codes(rows.x, self.centre):
            return run(rows.written_out(), self, coefficients, **outputs)
        layout = CodedLayout(rows.x, [np.append(np.arange(self.centre.size), -1)], [0] * len(self.places))
        return layout.run(run, rows, self, coefficients, **outputs)
