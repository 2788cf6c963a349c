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


class _EffectSums(NamedTuple):
    """What `effect_pass` adds up."""

    value: FloatArray
    common: FloatArray
    own: FloatArray


class FusedSurface(Surface):
    """Takes every sum over rows from one pass of the kernel. There must be no scale effects."""

    def _moments(self, weights: FloatArray, directions: FloatArray, rates: FloatArray | None = None) -> _EffectSums:
        family, x = self.family, self.arrays[0]
        order, _, n_common, coefficients = family.kernel_layout
        shared, own = np.split(coefficients(self.theta), [n_common])
        own = own.reshape(len(family.equations), -1)
        own[:, :-1] *= family.sign
        rates, shape = np.empty((0, len(x))) if rates is None else rates, (1 + len(directions), len(family.levels))
        out = _EffectSums(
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
        """Turn the sums by column into gradients, keeping the leading axes."""
        layout, sign = self.family.kernel_layout, self.family.sign
        n_free = layout.order.size - layout.n_common
        own = own[..., : n_free + 1] * np.append(np.full(n_free, sign), 1.0)
        return layout.coefficients.pull(np.concatenate([sign * common, own.reshape(*common.shape[:-1], -1)], axis=-1))

    def level(self, weights: FloatArray) -> Total:
        value, common, own = self._moments(weights, np.empty((0, len(self.slopes), 1)))
        return Total(value, self._in_theta(common[0], own[0]))

    def gradient(self, weights: FloatArray) -> FloatArray:
        return self.level(weights).gradient

    def _slopes(self, tangents: list[Tangent], direct: FloatArray, common: FloatArray, own: FloatArray) -> list[Total]:
        """Finish some slopes, from the derivatives of the sums along each, which are overwritten.

        For each moving column of each tangent in turn, `direct` has the sums of dP_k/dt_j times its rate.
        """
        layout, columns = self.family.kernel_layout, np.concatenate([dx.columns for dx in tangents])
        owners = np.repeat(np.arange(len(tangents)), [dx.columns.size for dx in tangents])
        places = layout.places[columns] - layout.n_common
        free, values = places >= 0, np.zeros(common.shape[:2])
        common[owners[~free], :, places[~free] + layout.n_common] += direct[~free].sum(axis=2)
        own[owners[free], :, :, places[free]] += direct[free]
        np.add.at(values, owners, self.family.sign * np.einsum("ckj,jc->ck", direct, self.slopes[:, columns]))
        return list(map(Total, values, self._in_theta(common, own)))

    def slope(self, weights: FloatArray, dx: Tangent, dz: Tangent) -> Total:
        direction = np.pad(self.family.sign * self.slopes[:, dx.columns], ((0, 0), (1, 0)))
        rates = np.broadcast_to(np.asarray(dx.rates, float), (dx.columns.size, len(self.arrays[0])))
        _, common, own = self._moments(weights, direction[None], rates)
        direct = own[0, :, :, own.shape[3] - dx.columns.size :].transpose(2, 0, 1)
        return self._slopes([dx], direct, common[1:], own[1:])[0]

    def slope_each(self, weights: FloatArray, tangents: Iterable[tuple[Tangent, Tangent]]) -> Iterator[Total]:
        found = [dx if dx.rates.shape[1] == 1 else self.slope(weights, dx, dz) for dx, dz in tangents]
        steady = self._steady_slopes(weights, [dx for dx in found if isinstance(dx, Tangent)])
        return (one if isinstance(one, Total) else next(steady) for one in found)

    def _steady_slopes(self, weights: FloatArray, tangents: list[Tangent]) -> Iterator[Total]:
        """Tangents that are the same on all rows share one pass, along a basis of the thresholds' moves."""
        moves = self.family.sign * np.hstack([dx.index_rates(self.slopes) for dx in tangents]).T
        basis: FloatArray
        if (moves == moves[:, :1]).all():
            basis, shares = np.ones((1, moves.shape[1])), moves[:, :1]
        elif len(moves) < moves.shape[1]:
            basis, shares = moves, np.eye(len(moves))
        else:
            basis, shares = np.eye(moves.shape[1]), moves
        _, common, own = self._moments(weights, basis[:, :, None])
        direct = np.concatenate([dx.rates for dx in tangents])[:, :, None] * own[0, :, :, -1]
        yield from self._slopes(tangents, direct, np.tensordot(shares, common[1:], 1), np.tensordot(shares, own[1:], 1))


class FusedGeneralSurface(FusedSurface, GeneralSurface):
    """Sums from the kernel, and single rows' derivatives from the family's `log_derivatives`."""
