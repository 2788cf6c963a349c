"""Brant's (1990) route to proportional odds: a separate binary model at each cut, and their joint covariance."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag

from statsmodels_agg._threads import ordered_sum
from statsmodels_agg._typing import FloatArray
from statsmodels_agg.errors import UnsupportedError
from statsmodels_agg.estimation.linalg import inverse
from statsmodels_agg.families import Cumulative, Family, ParameterMap, Part, links
from statsmodels_agg.families.laws import LINKS, IntervalLaw
from statsmodels_agg.inference.covariance import Covariance
from statsmodels_agg.likelihood.rows import Rows
from statsmodels_agg.likelihood.term import Term

_BLOCK_CELLS = 1 << 17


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


def brant_covariance(family: Family, theta: FloatArray, rows: Term) -> Covariance:
    """Return the covariance that the fitted binary models imply, from a term whose blocks are exact rows.

    For cuts j <= l, a row's two scores have covariance f_j / (1 - F_j) * f_l / F_l times x x'. As that is a product,
    one matrix product gives every pair of cuts.
    """
    n_cuts, width = len(family.equations), len(family.columns) + 1

    def products(block: Term) -> FloatArray:
        assert isinstance(block, Rows)
        cdf, sf, pdf, _ = links.values(family.link, family.thresholds(theta, block.x, None, block.offset).T)
        x = np.vstack([(family.centre - block.x).T, np.ones(len(block))])
        lower, upper = pdf / np.maximum(sf, 1e-300) * block.unit_weights, pdf / np.maximum(cdf, 1e-300)
        return (lower[:, None] * x).reshape(family.size, -1) @ (upper[:, None] * x).reshape(family.size, -1).T

    meat = ordered_sum(products, rows.blocks(max(256, _BLOCK_CELLS // family.size)))
    cut = np.repeat(np.arange(n_cuts), width)
    meat = np.where(cut[:, None] <= cut, meat, meat.T)
    bread = block_diag(*(inverse(meat[np.ix_(cut == k, cut == k)]) for k in range(n_cuts)))
    order = np.argsort(np.concatenate([part.coefficients.used for part in family.parts]))
    return Covariance((bread @ meat @ bread)[np.ix_(order, order)])
