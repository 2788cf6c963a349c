"""A surface's sums from the fused kernel, for the families whose form it knows."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from statsmodels_agg import _kernels
from statsmodels_agg._typing import FloatArray, IntArray
from statsmodels_agg.families.laws import LINKS
from statsmodels_agg.families.parameter_map import ParameterMap
from statsmodels_agg.families.surface import GeneralSurface, Surface, Tangent, Total

if TYPE_CHECKING:
    from statsmodels_agg.families.base import Family

#: The values of `Family.effects_form`.
FORMS = ("cumulative", "continuation", "adjacent", "softmax", "one_vs_rest")


class KernelLayout(NamedTuple):
    """The kernel's coefficients: the common columns', then for each equation the free columns' and a constant.

    `order` lists the columns of x in that order, and `places` is its inverse.
    """

    order: IntArray
    places: IntArray
    n_common: int
    coefficients: ParameterMap

    @classmethod
    def of(cls, family: "Family") -> "KernelLayout":
        common, free = np.flatnonzero(~family.free), np.flatnonzero(family.free)
        by_equation = family.by_equation
        slots = np.arange(len(by_equation.table)).reshape(len(family.equations), -1)
        slopes, constants = slots[:, int(family.ordered) :], slots[:, :1]
        if not family.ordered:
            by_equation, constants = ParameterMap(np.append(by_equation.table, -1), family.size), 0 * constants - 1
        picked = np.append(slopes[0, common], np.hstack([slopes[:, free], constants]))
        order = np.append(common, free)
        return cls(order, np.argsort(order), common.size, by_equation.picking(picked))


class _Moments(NamedTuple):
    """What `effect_pass` adds up."""

    value: FloatArray
    common: FloatArray
    own: FloatArray


class FusedSurface(Surface):
    """Takes every sum over rows from one pass of the kernel. There must be no scale effects."""

    def _moments(self, weights: FloatArray, directions: FloatArray, rates: FloatArray | None = None) -> _Moments:
        family, x = self.family, self.arrays[0]
        order, _, n_common, coefficients = family.kernel_layout
        shared, own = np.split(coefficients(self.theta), [n_common])
        own = own.reshape(len(family.equations), -1)
        own[:, :-1] *= family.sign
        rates, shape = np.empty((0, len(x))) if rates is None else rates, (1 + len(directions), len(family.levels))
        out = _Moments(
            np.zeros(shape[1]), np.zeros((*shape, n_common)), np.zeros((*shape, len(own), own.shape[1] + len(rates)))
        )
        _kernels.load("effects").effect_pass(
            *(FORMS.index(family.effects_form), LINKS.index(family.link), np.asarray(x, float).T, order, family.centre),
            None if self.offset is None else np.asarray(self.offset, float)[None],
            *(np.atleast_2d(np.asarray(weights, float)), rates, family.sign, family.sign * shared, own),
            np.ascontiguousarray(directions),
            *out,
        )
        return out

    def _in_theta(self, common: FloatArray, own: FloatArray) -> FloatArray:
        """Turn each level's sums by column into its gradient."""
        layout, sign = self.family.kernel_layout, self.family.sign
        n_free = layout.order.size - layout.n_common
        own = own[..., : n_free + 1] * np.append(np.full(n_free, sign), 1.0)
        return layout.coefficients.pull(np.hstack([sign * common, own.reshape(len(own), -1)]))

    def level(self, weights: FloatArray) -> Total:
        value, common, own = self._moments(weights, np.empty((0, len(self.slopes), 1)))
        return Total(value, self._in_theta(common[0], own[0]))

    def gradient(self, weights: FloatArray) -> FloatArray:
        return self.level(weights).gradient

    def _slope(self, columns: IntArray, direct: FloatArray, common: FloatArray, own: FloatArray) -> Total:
        """Finish a slope. `direct` sums dP_k/dt_j times each moving column's rate, and the rest are its second order."""
        layout = self.family.kernel_layout
        places = layout.places[columns] - layout.n_common
        free = places >= 0
        common[:, places[~free] + layout.n_common] += direct[:, :, ~free].sum(axis=1)
        own[:, :, places[free]] += direct[:, :, free]
        value = self.family.sign * np.einsum("kjc,jc->k", direct, self.slopes[:, columns])
        return Total(value, self._in_theta(common, own))

    def slope(self, weights: FloatArray, dx: Tangent, dz: Tangent) -> Total:
        direction = np.pad(self.family.sign * self.slopes[:, dx.columns], ((0, 0), (1, 0)))
        rates = np.broadcast_to(np.asarray(dx.rates, float), (dx.columns.size, len(self.arrays[0])))
        _, common, own = self._moments(weights, direction[None], rates)
        return self._slope(dx.columns, own[0, :, :, own.shape[3] - dx.columns.size :], common[1], own[1])

    def slope_each(self, weights: FloatArray, tangents: Iterable[tuple[Tangent, Tangent]]) -> Iterator[Total]:
        """Tangents that are the same on all rows share one pass, along a basis of the thresholds' moves."""
        found = [dx if dx.rates.shape[1] == 1 else self.slope(weights, dx, dz) for dx, dz in tangents]
        steady = [dx.index_rates(self.slopes)[:, 0] for dx in found if isinstance(dx, Tangent)]
        moves = self.family.sign * np.reshape(steady, (-1, len(self.slopes)))
        if (moves == moves[:, :1]).all():
            basis, shares = np.ones((1, moves.shape[1])), moves[:, :1]
        else:
            basis, shares = (
                (moves, np.eye(len(moves))) if len(moves) < moves.shape[1] else (np.eye(moves.shape[1]), moves)
            )
        moments, rows = self._moments(weights, basis[:, :, None]) if steady else None, iter(shares)
        for dx in found:
            if isinstance(dx, Total):
                yield dx
                continue
            assert moments is not None
            share = next(rows)
            common, own = ((sums[1:].T @ share).T for sums in moments[1:])
            yield self._slope(dx.columns, moments.own[0, :, :, -1:] * dx.rates[:, 0], common, own)


class FusedGeneralSurface(FusedSurface, GeneralSurface):
    """Sums from the kernel, and single rows' derivatives from the family's `log_derivatives`."""
