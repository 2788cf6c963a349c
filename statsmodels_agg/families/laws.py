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
#: What is known of an outcome in brackets. The position of a kind here is its class in the kernels.
ROW_KINDS = ("open below", "bracketed", "exact", "open above")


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
        return max(self.classes.tolist())

    @cached_property
    def n_free(self) -> int:
        return int(np.count_nonzero(self.free))

    @cached_property
    def cut_width(self) -> int:
        """The number of coefficients at each cut."""
        return 1 + self.n_free

    @cached_property
    def size(self) -> int:
        return self.free.size - self.n_free + self.n_scale + self.n_cuts * self.cut_width

    def unpack(self, coefficients: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray, FloatArray]:
        """Return the common slopes, gamma, the cuts, and the free slopes with a row per cut."""
        n_common = self.free.size - self.n_free
        by_cut = coefficients[n_common + self.n_scale :].reshape(self.n_cuts, -1)
        return coefficients[:n_common], coefficients[n_common : n_common + self.n_scale], by_cut[:, 0], by_cut[:, 1:]


class IntervalLaw(ThresholdLaw):
    """P(class <= k) = F(t_k)."""

    kernel = "interval_pass"
    basic = True

    def outcome(self, y: IntArray, bounds: FloatArray | None) -> tuple[IntArray, FloatArray | None]:
        """Return some rows' levels, and the limits that the kernel adds to their cuts, if any."""
        return y, None


@dataclass(frozen=True, eq=False)
class BracketLaw(IntervalLaw):
    """F(t_upper) - F(t_lower) at each row's own limits, with t = (limit - x'beta - offset) / (sigma * exp(z'gamma)).

    Equal limits give the density. The classes are the `ROW_KINDS`, and the coefficients are beta, gamma and then
    sigma, which `n_scale` counts.

    With `edges`, a row's class is instead the stretch between them in which its bracket lies. Its limits are those of
    the stretch, and one further coefficient shifts each edge.
    """

    edges: tuple[float, ...] = ()

    basic = False

    @cached_property
    def n_cuts(self) -> int:
        return len(self.edges) or len(ROW_KINDS) - 1

    @cached_property
    def cut_width(self) -> int:
        return int(bool(self.edges))

    def outcome(self, y: IntArray, bounds: FloatArray | None) -> tuple[IntArray, FloatArray | None]:
        assert bounds is not None
        if not self.edges:
            return y, bounds
        stretches = np.searchsorted(self.edges, bounds[:, 1]).astype(np.int32)
        return stretches, np.array([(-np.inf, *self.edges), (*self.edges, np.inf)])[:, stretches].T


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
