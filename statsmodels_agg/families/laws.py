"""The probability laws that the kernels know. Every family is made of them.

A kind of data that implements a law serves every family made of it. All take their index from ``x - centre``.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, TypeAlias

import numpy as np

from statsmodels_agg._typing import BoolArray, FloatArray, IntArray

#: The position of a link here is its code in the kernels.
LINKS = ("logit", "probit", "cloglog", "loglog", "cauchit")


@dataclass(frozen=True, eq=False)
class ThresholdLaw:
    """A law of ordered classes in the thresholds t_k = (cut_k - x'beta_k - offset) / exp(z'gamma).

    The coefficients are laid out as the common slopes, gamma, then for each cut the cut itself and its free slopes.

    Attributes
    ----------
    link : int
        Position in `LINKS`.
    classes : int32 array
        The class of each outcome level: the identity, or an indicator for one level against the rest.
    free : bool array
        Which columns of x have one slope per cut.
    n_scale : int
        The number of columns of z.
    centre : float array
        Subtracted from x.
    """

    link: int
    classes: IntArray
    free: BoolArray
    n_scale: int
    centre: FloatArray

    #: The function in `_kernels/rows.pyx` that evaluates the law on rows.
    kernel: ClassVar[str]
    #: Whether the kernels for aggregated data know the law too.
    basic: ClassVar[bool] = False

    @property
    def n_levels(self) -> int:
        return self.classes.size

    @cached_property
    def n_cuts(self) -> int:
        return int(self.classes.max())

    @cached_property
    def size(self) -> int:
        n_free = int(self.free.sum())
        return self.free.size - n_free + self.n_scale + self.n_cuts * (1 + n_free)

    def unpack(self, coefficients: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray, FloatArray]:
        """Return the common slopes, gamma, the cuts, and the free slopes with a row per cut."""
        n_common = self.free.size - int(self.free.sum())
        by_cut = coefficients[n_common + self.n_scale :].reshape(self.n_cuts, -1)
        return coefficients[:n_common], coefficients[n_common : n_common + self.n_scale], by_cut[:, 0], by_cut[:, 1:]


class IntervalLaw(ThresholdLaw):
    """P(class <= k) = F(t_k)."""

    kernel = "interval_pass"
    basic = True


@dataclass(frozen=True, eq=False)
class SoftmaxLaw:
    """log P(level k) / P(level 0) = x'beta_k + offset, with the coefficients laid out level by level from k = 1."""

    n_levels: int
    centre: FloatArray

    kernel = "softmax_pass"
    basic = True

    @property
    def classes(self) -> IntArray:
        return np.arange(self.n_levels, dtype=np.int32)

    @property
    def size(self) -> int:
        return (self.n_levels - 1) * self.centre.size


Law: TypeAlias = ThresholdLaw | SoftmaxLaw
