"""Whether the factors are nested or crossed, and the order of rows that each case needs."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from statsmodels_agg._groups import any_of_each, sorted_by
from statsmodels_agg._typing import IntArray
from statsmodels_agg.errors import UnsupportedError
from statsmodels_agg.likelihood.elimination import GroupLayout
from statsmodels_agg.likelihood.multilevel.crossed import Crossing
from statsmodels_agg.likelihood.multilevel.nested import Hierarchy
from statsmodels_agg.likelihood.multilevel.rows import Groups
from statsmodels_agg.limits import MAX_CROSSED_EFFECTS, check_memory


class RandomFactor(NamedTuple):
    """A grouping factor: each row's group, and its effects' positions among the random columns."""

    name: str
    codes: IntArray
    size: int
    columns: IntArray

    def parents(self, outer: "RandomFactor") -> IntArray | None:
        """Return the outer factor's group for each of these groups, if each lies within one."""
        parents = any_of_each(self.codes, outer.codes, self.size).astype(np.int32, copy=False)
        return parents if self.size >= outer.size and np.array_equal(parents[self.codes], outer.codes) else None


class Arrangement(NamedTuple):
    """The order of the rows, and the factors in the order of `groups`, each with the order of its labels."""

    rows: IntArray
    groups: Groups
    factors: list[RandomFactor]
    labels: list[IntArray]


def arrange(factors: Sequence[RandomFactor]) -> Arrangement:
    """Find out from the data whether the factors are nested, and sort the rows."""
    chain = sorted(factors, key=lambda factor: factor.size)
    parents = [inside.parents(outer) for outer, inside in pairwise(chain)]
    if any(found is None for found in parents):
        return _crossed(sorted(factors, key=lambda factor: -factor.size * factor.columns.size))
    starts, labels = [], []
    order: IntArray = np.arange(chain[0].size)
    for factor, above in zip(chain, [*parents, chain[-1].codes], strict=True):
        assert above is not None
        labels.append(order)
        ranks = above if factor is chain[0] else np.argsort(order).astype(np.int32)[above]
        order = sorted_by(ranks, factor.size)
        starts.append(np.append(0, np.cumsum(np.bincount(ranks, minlength=factor.size))))
    return Arrangement(order, Hierarchy(tuple(starts), tuple(f.columns.size for f in chain)), chain, labels)


def _crossed(factors: list[RandomFactor]) -> Arrangement:
    dense = sum(factor.size * factor.columns.size for factor in factors[1:])
    if dense > MAX_CROSSED_EFFECTS:
        raise UnsupportedError(
            f"Beside {factors[0].name!r}, the crossed factors have {dense:,} effects; the limit is "
            f"{MAX_CROSSED_EFFECTS:,}. Drop a factor or its random slopes, or absorb them: 'y ~ x | a + b'."
        )
    check_memory(40 * dense**2, f"The curvature of {dense:,} crossed effects", "Drop a factor or its random slopes.")
    order = sorted_by(factors[0].codes, factors[0].size)
    layout = GroupLayout(
        [f.codes[order] for f in factors], [f.size for f in factors], [f.columns.size for f in factors]
    )
    return Arrangement(order, Crossing(layout), factors, [np.arange(factor.size) for factor in factors])
