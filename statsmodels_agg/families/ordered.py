"""What the families for ordered outcomes share: a cut between neighbouring levels, and common or free slopes."""

from abc import abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import ClassVar, TypeVar

import numpy as np

from statsmodels_agg._typing import BoolArray, FloatArray, IntArray
from statsmodels_agg.errors import UnsupportedError
from statsmodels_agg.families.base import Family, Parameter, Part, layout_property
from statsmodels_agg.families.laws import LINKS, ThresholdLaw
from statsmodels_agg.families.parameter_map import ParameterMap

Self = TypeVar("Self", bound="Ordered")

SPACINGS = ("flexible", "equidistant", "symmetric")


def cut_pattern(spacing: str, n_cuts: int) -> FloatArray:
    """Return the matrix that gives every cut from the first few, which are the parameters.

    As these are cuts themselves, they shift with a covariate's origin, and all the cuts increase if they do.
    """
    if spacing == "flexible" or n_cuts < 3:
        return np.eye(n_cuts)
    if spacing == "equidistant":
        return np.column_stack([1.0 - np.arange(n_cuts), np.arange(n_cuts)])
    first = np.eye(n_cuts // 2 + 1)
    twice_middle = first[(n_cuts - 1) // 2] + first[n_cuts // 2]
    return np.vstack([first, twice_middle - first[: n_cuts - len(first)][::-1]])


@dataclass(frozen=True, eq=False)
class Ordered(Family):
    """A family in the thresholds (cut_k - x'beta_k - offset) / exp(z'gamma); see `Traits` for the fields."""

    free: BoolArray
    link: str = "logit"
    scale_columns: tuple[str, ...] = ()
    scale_centre: tuple[float, ...] = ()
    spacing: str = "flexible"

    ordered = True
    predictions = ("prob", "linear", "cumprob")
    sign = -1.0
    #: The law that turns the thresholds into a probability.
    law: ClassVar[type[ThresholdLaw]]

    @abstractmethod
    def null_cuts(self, level_totals: FloatArray) -> FloatArray:
        """Return the cuts that reproduce the levels' shares."""

    @property
    def shape(self) -> Hashable:
        return type(self), self.columns, self.levels, self.free.tobytes(), self.scale_columns, self.spacing

    @layout_property
    def equations(self) -> tuple[str, ...]:
        return tuple(f"{low}|{high}" for low, high in pairwise(self.levels))

    @layout_property
    def _pattern(self) -> FloatArray:
        return cut_pattern(self.spacing, len(self.equations))

    @layout_property
    def parameters(self) -> tuple[Parameter, ...]:
        cuts = list(enumerate(self.equations))
        parameters = []
        for j, column in enumerate(self.columns):
            if self.free[j]:
                parameters += [Parameter(f"{column}[{cut}]", "slope", j, k) for k, cut in cuts]
            else:
                parameters.append(Parameter(column, "slope", j, None))
        parameters += [Parameter(f"scale[{column}]", "scale", j, None) for j, column in enumerate(self.scale_columns)]
        parameters += [Parameter(f"cut[{cut}]", "cut", None, k) for k, cut in cuts[: self._pattern.shape[1]]]
        return tuple(parameters)

    @layout_property
    def with_all_cuts(self) -> ParameterMap:
        """The map from theta to the slopes, the scale effects and every cut."""
        if self.spacing == "flexible":
            return ParameterMap.identity(self.size)
        first = self.equation_positions[0, 0]
        matrix = np.eye(first + len(self.equations), self.size)
        matrix[first:, first:] = self._pattern
        return ParameterMap(matrix, self.size)

    @layout_property
    def equation_positions(self) -> IntArray:
        """Where `with_all_cuts` puts each equation's cut and then its slopes."""
        first = self.size - self._pattern.shape[1]
        return np.column_stack([first + np.arange(len(self.equations)), self.slope_positions])

    @layout_property
    def by_equation(self) -> ParameterMap:
        return self.with_all_cuts.picking(self.equation_positions.ravel())

    @layout_property
    def _law_coefficients(self) -> ParameterMap:
        by_cut = self.equation_positions[:, np.append(True, self.free)]
        positions = np.concatenate([self.slope_positions[0, ~self.free], self.positions("scale"), by_cut.ravel()])
        return self.with_all_cuts.picking(positions)

    @cached_property
    def parts(self) -> tuple[Part, ...]:
        classes = np.arange(len(self.levels), dtype=np.int32)
        law = self.law(LINKS.index(self.link), classes, self.free, len(self.scale_columns), self.centre)
        return (Part(law, self._law_coefficients),)

    def start(self, level_totals: FloatArray) -> FloatArray:
        theta, cuts = np.zeros(self.size), self.null_cuts(level_totals) + self.typical_offset
        flexible = self.spacing == "flexible"
        theta[self.positions("cut")] = cuts if flexible else np.linalg.lstsq(self._pattern, cuts, rcond=None)[0]
        return theta

    def with_columns(self: Self, keep: IntArray) -> Self:
        columns = tuple(self.columns[j] for j in keep)
        return replace(self, columns=columns, centre=self.centre[keep], free=self.free[keep])

    def with_free(self: Self, free: BoolArray, theta: FloatArray) -> tuple[Self, FloatArray]:
        """The probabilities stay the same provided that no free column becomes common."""
        self.check_free(free)
        family = replace(self, free=free)
        carried = np.empty(family.size)
        carried[family.slope_positions] = theta[self.slope_positions]
        carried[family.positions("scale", "cut")] = theta[self.positions("scale", "cut")]
        return family, carried

    def check_free(self, free: BoolArray) -> None:
        """Raise if these columns cannot have a slope per cut."""
        if self.spacing != "flexible" and free.any():
            raise UnsupportedError(
                f"Non-parallel slopes, and tests against them, need flexible cuts: the cuts would be {self.spacing} "
                "only where those covariates are zero. Leave out cuts=."
            )

    def cuts(self, theta: FloatArray) -> FloatArray:
        return self.with_all_cuts(theta)[self.equation_positions[:, 0]]

    def thresholds(
        self, theta: FloatArray, x: FloatArray, z: FloatArray | None = None, offset: FloatArray | None = None
    ) -> FloatArray:
        thresholds = self.cuts(theta) - self.indices(theta, x, offset)
        if z is not None and self.scale_columns:
            thresholds *= np.exp(-(z @ theta[self.positions("scale")]))[:, None]
        return thresholds

    def features(self, x: FloatArray) -> FloatArray:
        return np.vstack([np.ones(len(x)), (self.centre - x).T])

    def predict(
        self, which: str, theta: FloatArray, x: FloatArray, z: FloatArray | None, offset: FloatArray | None
    ) -> FloatArray:
        values = super().predict(which, theta, x, z, offset)
        # The cuts absorbed the centre, and they are no part of x'beta.
        return values + theta[self.slope_positions] @ self.centre if which == "linear" else values
