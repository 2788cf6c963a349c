"""The one way to reparametrise: a linear map from parameters to coefficients, and the chain rule back."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from statsmodels_agg._typing import FloatArray, IntArray

_ZERO = np.zeros(1)


@dataclass(frozen=True, eq=False)
class ParameterMap:
    """Coefficients as a linear function of `size` parameters.

    Attributes
    ----------
    table : int vector or float matrix
        The Jacobian, with a row per coefficient. Where each coefficient is just one parameter, a vector of their
        positions says the same faster; positions may repeat, and -1 holds a coefficient at zero.
    size : int
    """

    table: IntArray | FloatArray
    size: int

    @classmethod
    def identity(cls, size: int) -> "ParameterMap":
        return cls(np.arange(size), size)

    def __call__(self, theta: FloatArray) -> FloatArray:
        """Return the coefficients."""
        if self.is_identity:
            return np.array(theta, float)
        return self.table @ theta if self.table.ndim == 2 else np.concatenate((theta, _ZERO)).take(self._positions)

    def picking(self, positions: IntArray) -> "ParameterMap":
        """Return the map to these among the coefficients."""
        return ParameterMap(self.table[positions], self.size)

    @property
    def _positions(self) -> IntArray:
        return self.table.astype(np.intp, copy=False)

    @cached_property
    def matrix(self) -> FloatArray:
        """The Jacobian."""
        return np.asarray(self.table if self.table.ndim == 2 else self.table[:, None] == np.arange(self.size), float)

    @cached_property
    def is_leading(self) -> bool:
        """Whether the coefficients are the parameters in order, and then only zeros."""
        spare = self.table.size - self.size
        return self.table.ndim == 1 and spare >= 0 and self.table.tolist() == [*range(self.size), *[-1] * spare]

    @cached_property
    def is_identity(self) -> bool:
        return self.is_leading and self.table.size == self.size

    @cached_property
    def _groups(self) -> tuple[IntArray, IntArray | slice, IntArray | None]:
        """The parameters used, the coefficients in that order, and where each parameter's begin if any has several."""
        if self.table.ndim == 2 or self.is_leading:
            return np.arange(self.size), slice(self.size), None
        positions = self._positions
        (live,) = (positions >= 0).nonzero()
        if len(set((own := positions[live]).tolist())) == live.size:
            return own, live if live.size and live[-1] >= live.size else slice(live.size), None
        order = live[np.argsort(own, kind="stable")]
        used, starts = np.unique(positions[order], return_index=True)
        return used, order, starts

    @property
    def used(self) -> IntArray:
        """The positions of the parameters on which the coefficients depend."""
        return self._groups[0]

    def pull_used(self, derivatives: FloatArray) -> FloatArray:
        """Turn derivatives in the coefficients, along the last axis, into those in the `used` parameters."""
        if self.table.ndim == 2:
            return derivatives @ self.table
        _, order, starts = self._groups
        return derivatives[..., order] if starts is None else np.add.reduceat(derivatives[..., order], starts, axis=-1)

    def pull(self, derivatives: FloatArray) -> FloatArray:
        """Turn derivatives in the coefficients, along the last axis, into those in all the parameters."""
        if self.table.ndim == 2 or self.is_leading:
            return self.pull_used(derivatives)
        pulled = np.zeros((self.size, *derivatives.shape[-2::-1])).T
        pulled[..., self.used] = self.pull_used(derivatives)
        return pulled

    def pull_hessian(self, hessian: FloatArray) -> FloatArray:
        """Do the same for a matrix of second derivatives."""
        return self.pull(self.pull(hessian).T).T
