"""Brant's (1990) route to proportional odds: a separate binary model at each cut, and their joint covariance."""

import sys
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import add

import numpy as np

from statsmodels_agg._typing import FloatArray
from statsmodels_agg.errors import UnsupportedError
from statsmodels_agg.estimation.linalg import inverse
from statsmodels_agg.families import Cumulative, Family, ParameterMap, Part
from statsmodels_agg.families.laws import LINKS, IntervalLaw
from statsmodels_agg.inference.covariance import Covariance
from statsmodels_agg.likelihood.binary import BinaryModels
from statsmodels_agg.likelihood.rows import Rows
from statsmodels_agg.likelihood.term import Term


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
    """Return the covariance that the fitted binary models imply, from a term whose blocks are exact rows."""
    models = BinaryModels.of(family)
    assert models is not None
    blocks = (block for block in rows.blocks(sys.maxsize) if isinstance(block, Rows))
    meat = reduce(add, (models.squared_scores(block, theta, expected=True) for block in blocks))
    places = models.places
    bread = np.array([inverse(block) for block in meat[places[:, :, None], places[:, None]]])
    for _ in range(2):
        meat[places] = bread @ meat[places]
        meat = meat.T
    return Covariance(np.ascontiguousarray(meat))
