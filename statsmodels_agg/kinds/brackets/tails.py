"""What a long tail may do to each cut, which would otherwise pass for slopes that are not parallel.

Rows that are spread widely inside an outer bracket flatten its curve, so they shift each cut by a different amount. The
corrections to the bracket's law reproduce that only roughly. The rest hardly moves a common slope, but a large sample
finds it when the slopes are freed. So there it gets unknowns of its own, with normal priors.
"""

from dataclasses import dataclass

import numpy as np

from statsmodels_agg._typing import FloatArray, IntArray
from statsmodels_agg.kinds.brackets.corrections import Unknowns

#: The prior standard deviation of a cut's shift, where the index ranges over the second figure or more across the
#: bracket's room. It falls with the square of a shorter range. That of a tilt is the third figure times as much.
_SHIFT, _FAR, _TILT = 0.1, 3.0, 0.5
#: The shifts are a polynomial in the cut's number, of at most this degree; the tilts are linear in it.
_DEGREE = 3
#: A tail is ignored if its prior variance times its number of rows is below this, since sampling error hides it.
_HIDDEN = 3.0


@dataclass(frozen=True, eq=False)
class LongTail:
    """An outer group of brackets. `gains` has a row for each cut, and a column for each of the `columns`."""

    unknowns: Unknowns
    group: int
    gains: FloatArray

    @classmethod
    def of(cls, unknowns: Unknowns, group: int, ranges: FloatArray, counts: FloatArray, cuts: int) -> "LongTail | None":
        """`ranges` and `counts` give each row's range of the index across its room, and its observations."""
        counts = counts * (unknowns.groups == group)
        deviation = _SHIFT * min(float(np.average(ranges, weights=counts)) / _FAR, 1.0) ** 2
        if deviation**2 * counts.sum() < _HIDDEN:
            return None
        shifts = np.polynomial.legendre.legvander(np.linspace(-1, 1, cuts), min(cuts - 1, _DEGREE))[:, 1:]
        tilts = np.tile(_TILT * shifts[:, :1], len(unknowns.regressors) - 2)
        return cls(unknowns, group, deviation * np.hstack([shifts, tilts]))

    def columns(self, rows: IntArray) -> FloatArray | None:
        """Return a row for each shift and for each covariate's tilt; None if these rows all lie elsewhere."""
        if not (inside := self.unknowns.groups[rows] == self.group).any():
            return None
        tilts = self.unknowns.regressors[2:, rows] - self.unknowns.prior.centres[self.group, 2:, None]
        return np.vstack([np.ones((self.gains.shape[1] - len(tilts), rows.size)), tilts]) * inside
