"""Rows whose dummies are held as codes, as the kernels need them.

A law's coefficients come in blocks, each with a coefficient for some of the columns of x. Inside a block the kernels
put the dense columns first and the dummies last, and see only the dense ones in the law and the rows.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np
from scipy import sparse

from statsmodels_agg._coded import CodedMatrix, Dummies
from statsmodels_agg._typing import FloatArray, IntArray
from statsmodels_agg.families import ParameterMap
from statsmodels_agg.families.laws import Law, ThresholdLaw

if TYPE_CHECKING:
    from statsmodels_agg.likelihood.rows import Rows


@dataclass(frozen=True, eq=False)
class CodedLayout:
    """Where the kernels put each coefficient.

    Attributes
    ----------
    kinds : int arrays
        For each kind of block, the column of x of each coefficient; -1 for a cut or a scale effect.
    blocks : ints
        The kind of each block.
    """

    x: CodedMatrix
    kinds: Sequence[IntArray]
    blocks: Sequence[int]

    @classmethod
    def of(cls, x: CodedMatrix, law: Law) -> "CodedLayout":
        if not isinstance(law, ThresholdLaw):
            return cls(x, [np.arange(x.width)], [0] * (law.n_levels - 1))
        cut = np.append(-1, np.flatnonzero(law.free))[: law.cut_width]
        return cls(x, [np.flatnonzero(~law.free), cut, np.full(law.n_scale, -1)], [0, 2, *[1] * law.n_cuts])

    @cached_property
    def _parts(self) -> list[tuple[IntArray, IntArray, list[Dummies]]]:
        """For each kind: the places in it of dense columns and of dummies, and the latter, numbered from 0."""
        parts: list[tuple[IntArray, IntArray, list[Dummies]]] = []
        is_dummy = np.append(self.x.is_dummy, False)
        for columns in self.kinds:
            coded, numbers = is_dummy[columns], np.full(self.x.width + 1, -1, dtype=np.int32)
            numbers[columns[coded]] = np.arange(coded.sum())
            dummies = (own._replace(columns=numbers[own.columns]) for own in self.x.dummies)
            present = [own for own in dummies if own.columns.max() >= 0]
            parts.append((np.flatnonzero(~coded), np.flatnonzero(coded), present))
        return parts

    @cached_property
    def _placed(self) -> list[tuple[IntArray, IntArray, list[Dummies]]]:
        """The same for each block, with places among all the coefficients."""
        starts = np.cumsum([0, *(self.kinds[kind].size for kind in self.blocks)])
        parts = (self._parts[kind] for kind in self.blocks)
        return [(start + dense, start + coded, own) for start, (dense, coded, own) in zip(starts, parts, strict=False)]

    def run(
        self, kernel: Callable[..., float], rows: "Rows", law: Any, coefficients: FloatArray, **outputs: Any
    ) -> float:
        """Call a kernel. Its `score`, `hessian` and `outer` are put in the order of the coefficients."""
        order = np.concatenate([places for dense, coded, _ in self._placed for places in (dense, coded)])
        dummies = [(coded.size, own) for _, coded, own in self._parts]
        ordered = coefficients.ravel()[order].reshape(coefficients.shape)
        value = kernel(replace(rows, x=self.x.dense), narrowed(law, rows.x), ordered, dummies=dummies, **outputs)
        back = np.argsort(order)
        for name, output in outputs.items():
            if output is not None and name in ("score", "hessian", "outer"):
                # Separate models have a first axis of their own, and the same order in each.
                own = back[: output.shape[-1]]
                output[...] = output[..., own] if name == "score" else output.take(own, axis=-1).take(own, axis=-2)
        return value

    @property
    def height(self) -> int:
        """The rows of a kernel's `scores`."""
        return sum(dense.size + len(own) for dense, _, own in self._placed)

    def scores(self, entries: FloatArray) -> sparse.csr_array:
        """Turn a kernel's `scores` into a matrix with a row per observation and a column per coefficient."""
        places: list[Any] = []
        for dense, coded, dummies in self._placed:
            places += [*dense, *(coded[np.maximum(own.columns, 0)].take(own.codes) for own in dummies)]
        indices = np.empty(entries.shape, dtype=np.int32)
        for row, place in zip(indices, places, strict=True):
            row[:] = place
        size, starts = sum(self.kinds[kind].size for kind in self.blocks), np.arange(len(self.x) + 1) * len(places)
        matrix = sparse.csr_array((entries.T.ravel(), indices.T.ravel(), starts), (len(self.x), size))
        matrix.eliminate_zeros()
        return matrix


def keeps_codes(x: FloatArray, centre: FloatArray) -> TypeGuard[CodedMatrix]:
    """Whether x has dummies as codes that can stay so, which they cannot if they are to be centred."""
    return isinstance(x, CodedMatrix) and not centre[x.is_dummy].any()


def narrowed(law: Any, x: FloatArray) -> Any:
    """Return a law, or `BinaryModels`, for the dense columns of x alone."""
    if not isinstance(x, CodedMatrix):
        return law
    free = {"free": law.free[x.positions]} if isinstance(law, ThresholdLaw) else {}
    return replace(law, centre=law.centre[x.positions], **free)


def sparse_jacobian(coefficients: ParameterMap) -> sparse.csr_array:
    table = coefficients.table
    if table.ndim == 2:
        return sparse.csr_array(table)
    (live,) = (table >= 0).nonzero()
    return sparse.csr_array((np.ones(live.size), (live, table[live])), (table.size, coefficients.size))


def scaled_scores(scores: Any, factors: FloatArray) -> Any:
    """Multiply each row of dense or sparse scores in place. A factor of zero also clears NaN."""
    dense = isinstance(scores, np.ndarray)
    entries, factors = (scores, factors) if dense else (scores.data, factors.repeat(np.diff(scores.indptr)))
    entries[factors == 0] = 0.0
    entries *= factors[:, None] if dense else factors
    return scores


def cross_product(left: Any, right: Any) -> FloatArray:
    """Return left.T @ right as a plain array, where either may be sparse."""
    product = left.T @ right
    return product if isinstance(product, np.ndarray) else product.toarray()


def coded_ranges(x: CodedMatrix, dense: tuple[FloatArray, FloatArray]) -> tuple[FloatArray, FloatArray]:
    """Add the dummies' minima and maxima to those of the dense columns. They include zero, so none is centred."""
    low, high = np.zeros((2, x.width + 1))
    low[x.positions], high[x.positions] = dense
    for own in x.dummies:
        if own.values is None:
            high[own.columns] = np.bincount(own.codes, minlength=own.columns.size) > 0
        elif np.isfinite(own.values).all():
            np.minimum.at(low, own.columns[own.codes], own.values)
            np.maximum.at(high, own.columns[own.codes], own.values)
        else:
            low[own.columns] = high[own.columns] = np.nan
    return low[:-1], high[:-1]
