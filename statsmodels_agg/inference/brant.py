"""Brant's (1990) route to proportional odds: a separate binary model at each cut, and their joint covariance."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from statsmodels_agg import _kernels
from statsmodels_agg._threads import ordered_sum
from statsmodels_agg._typing import FloatArray, IntArray
from statsmodels_agg.errors import UnsupportedError
from statsmodels_agg.estimation.linalg import inverse
from statsmodels_agg.families import Cumulative, Family, ParameterMap, Part
from statsmodels_agg.families.laws import LINKS, IntervalLaw
from statsmodels_agg.inference.covariance import Covariance
from statsmodels_agg.likelihood.objective import Objective
from statsmodels_agg.likelihood.rows import Rows
from statsmodels_agg.likelihood.term import Evaluation, Term

#: Multiply-adds in one thread's piece of a pass.
_BLOCK_WORK = 40_000_000


@dataclass(frozen=True, eq=False)
class SeparateCuts(Cumulative):
    """The parameters of the fully non-parallel model, with each cut fitted as its own binary model."""

    @classmethod
    def like(cls, family: Family) -> "SeparateCuts":
        if not family.cumulative:
            raise UnsupportedError("Brant's binary models belong to the cumulative model. Use another of the tests.")
        if family.scale_columns:
            raise UnsupportedError("Brant's binary models cannot identify scale effects. Use another of the tests.")
        free = np.ones_like(family.free)
        return cls(
            family.columns, family.levels, family.centre, free, family.link, typical_offset=family.typical_offset
        )

    @cached_property
    def parts(self) -> tuple[Part, ...]:
        levels, common = np.arange(len(self.levels)), np.zeros_like(self.free)
        return tuple(
            Part(
                IntervalLaw(LINKS.index(self.link), (levels > k).astype(np.int32), common, 0, self.centre),
                ParameterMap(np.append(self.slope_positions[k], cut), self.size),
            )
            for k, cut in enumerate(self.positions("cut"))
        )


@dataclass(frozen=True, eq=False)
class BinaryFits(Objective):
    """`Likelihood(SeparateCuts, rows)`, with the rows read once for all cuts."""

    family: Family
    rows: Rows

    @property
    def total_weight(self) -> float:
        return self.rows.total_weight

    def evaluate(self, theta: FloatArray, order: int = 2) -> Evaluation:
        places = _places(self.family)

        def piece(rows: Rows) -> Evaluation:
            score, hessian = np.zeros(places.shape), np.zeros((*places.shape, places.shape[1]))
            return Evaluation(_run("cuts_pass", self.family, theta, rows, score, hessian), score, hessian)

        by_cut = ordered_sum(piece, list(self.rows.blocks(_block_rows(places.size * places.shape[1]))))
        total = Evaluation.zeros(theta.size, 2, -np.inf if np.isnan(by_cut.value) else by_cut.value)
        total.score[places], total.hessian[places[:, :, None], places[:, None]] = by_cut.score, by_cut.hessian
        return total


def brant_covariance(family: Family, theta: FloatArray, rows: Term) -> Covariance:
    """Return the covariance that the fitted binary models imply, from a term whose blocks are exact rows."""
    places = _places(family)

    def piece(block: Term) -> FloatArray:
        products = np.zeros((places.size, places.size))
        _run("score_covariance", family, theta, block, products)
        return products

    meat = ordered_sum(piece, rows.blocks(_block_rows(places.size**2 // 2)))
    own = np.arange(places.size).reshape(places.shape)
    bread = np.array([inverse(block) for block in meat[own[:, :, None], own[:, None]]])
    for _ in range(2):
        meat = (bread @ meat.reshape(*places.shape, -1)).reshape(meat.shape).T
    order = np.argsort(places.ravel())
    return Covariance(meat[order][:, order])


def _places(family: Family) -> IntArray:
    """Return a row for each cut with the positions of its slopes, and then its own."""
    return np.column_stack([family.slope_positions, family.positions("cut")])


def _block_rows(products: int) -> int:
    return max(4096, _BLOCK_WORK // products)


def _run(kernel: str, family: Family, theta: FloatArray, rows: Term, *outputs: FloatArray) -> float:
    link, coefficients = LINKS.index(family.link), theta[_places(family)]
    return getattr(_kernels.load("brant"), kernel)(rows, link, family.centre, coefficients, *outputs)
