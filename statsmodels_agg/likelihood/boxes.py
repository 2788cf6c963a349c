"""The likelihood of covariates known only to lie in boxes, with a uniform density inside each."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import product
from typing import NamedTuple

import numpy as np

from statsmodels_agg import _kernels
from statsmodels_agg._coded import take_rows
from statsmodels_agg._threads import ordered_sum, slices
from statsmodels_agg._typing import BoolArray, FloatArray, IntArray
from statsmodels_agg.errors import UnsupportedError
from statsmodels_agg.families import Family
from statsmodels_agg.families.laws import IntervalLaw, Law, ThresholdLaw
from statsmodels_agg.likelihood.mixture import Mixture
from statsmodels_agg.likelihood.rows import Rows, column_ranges, evaluated
from statsmodels_agg.likelihood.term import Evaluation, Term

#: The most binned variables in one box. The softmax needs a grid in all of them at once.
MAX_DIMENSIONS, MAX_SOFTMAX_DIMENSIONS = 24, 10
#: Evaluations of a link in one thread's piece of a pass, and the bounds on its boxes.
_PIECE_WORK, _PIECE_BOXES = 30_000_000, (32, 4096)
#: The most nodes in a box for a law with no kernel here.
_MAX_GRID = 20_000


class _BoxFeatures(NamedTuple):
    """The kernel's features: x and a cut's one, the spans in the order `entries`, then z.

    `starts` delimits those of the centre, of each dimension and of the scale. `positions` holds each feature's
    coefficient, with a row per equation.
    """

    entries: IntArray
    starts: IntArray
    positions: IntArray


@dataclass(frozen=True, eq=False)
class Boxes(Term):
    """Units whose probability is the mean of P(y | x) over a box.

    Inside box i the design row is ``centres.x[i]``, plus ``spans[i, e] * U[dimensions[e]]`` in column ``columns[e]``
    for each entry e, with independent U ~ U(-1/2, 1/2). So one binned variable may move several columns.

    Attributes
    ----------
    centres : Rows
        The outcome, weights and design row at each centre. The offset and z are exact.
    spans : float matrix
        The change in a design column across a variable's bin; zero where the variable is exact.
    columns, dimensions : int arrays
        For each column of `spans`, the design column that it moves and the binned variable, from 0.
    """

    centres: Rows
    spans: FloatArray
    columns: IntArray
    dimensions: IntArray

    def __len__(self) -> int:
        return len(self.centres)

    def take(self, index: slice | IntArray | BoolArray) -> "Boxes":
        return replace(self, centres=self.centres.take(index), spans=take_rows(self.spans, index))

    @property
    def n_dimensions(self) -> int:
        return int(np.max(self.dimensions, initial=-1)) + 1

    @property
    def unit_weights(self) -> FloatArray:
        return self.centres.unit_weights

    @cached_property
    def column_ranges(self) -> tuple[FloatArray, FloatArray]:
        """The minimum and maximum of each design column over the boxes' corners."""
        reach = np.abs(self.spans) @ np.eye(self.centres.x.shape[1])[self.columns] / 2
        return column_ranges(self.centres.x - reach)[0], column_ranges(self.centres.x + reach)[1]

    def evaluate(self, law: Law, coefficients: FloatArray, order: int) -> Evaluation:
        """Return the value, which is -inf if the slopes make a box too wide to integrate."""
        if not law.basic:
            return self._on_grid(law, coefficients).evaluate(law, coefficients, order)
        layout = self._layout(law)

        def evaluate_piece(boxes: Boxes) -> Evaluation:
            return evaluated(partial(boxes._run, law, layout, coefficients, order), law.size, order)

        return ordered_sum(evaluate_piece, list(self._by_shape.blocks(self._piece_size(law, layout, coefficients))))

    def log_probabilities(self, law: Law, coefficients: FloatArray) -> FloatArray:
        if not law.basic:
            return self._on_grid(law, coefficients).log_probabilities(law, coefficients)
        log_p = np.empty(len(self))
        self._run_units(law, coefficients, 0, log_p=log_p)
        return log_p

    def scores(self, law: Law, coefficients: FloatArray) -> FloatArray:
        if not law.basic:
            return self._on_grid(law, coefficients).scores(law, coefficients)
        scores = np.zeros((law.size, len(self)))
        self._run_units(law, coefficients, 1, scores=scores)
        return scores.T

    def serves(self, family: Family) -> bool:
        return len(family.parts) == len(family.likelihoods)

    def blocks(self, size: int) -> Iterator["Boxes"]:
        return iter([self]) if len(self) <= size else map(self.take, slices(len(self), size))

    def reweighted(self, weights: FloatArray) -> "Boxes":
        return replace(self, centres=self.centres.reweighted(weights))

    def pilot(self, n_params: int) -> Term:
        """Return the centres, whose maximum differs by the square of the widths and costs a tenth as much."""
        return self.centres

    def sketch(self, law: Law) -> Term | None:
        """Return the centres for the softmax, whose Hessian over boxes costs several scores."""
        return None if isinstance(law, IntervalLaw) else self.centres

    def crossed(self, law: IntervalLaw, coefficients: FloatArray) -> BoolArray:
        """Return which boxes hold a point where non-parallel curves are out of order.

        As with rows, that alone does not make the value -inf: only a mean probability of zero or less does.
        """
        gaps = np.diff(coefficients[self._layout(law).positions], axis=0)
        n_columns = law.centre.size
        least = (law.centre - self.centres.x) @ gaps[:, :n_columns].T + gaps[:, n_columns]
        for dimension in range(self.n_dimensions):
            own = np.equal(self.dimensions, dimension)
            least -= np.abs(self.spans[:, own] @ gaps[:, np.asarray(self.columns)[own]].T) / 2
        return least.min(axis=1, initial=0) < 0

    def _on_grid(self, law: Law, coefficients: FloatArray) -> Mixture:
        """Return a Gauss-Legendre rule with about eight correct digits, for laws that the kernels do not know."""
        slopes = np.abs(coefficients[self._layout(law).positions[:, self.columns]]).sum(axis=0)
        widths = np.bincount(np.asarray(self.dimensions, dtype=np.intp), slopes * self._largest_spans)
        sizes = np.ceil(9 / np.arcsinh(np.pi / widths.clip(1e-3, 20))).astype(int)
        if sizes.prod(dtype=float) > _MAX_GRID:
            raise UnsupportedError("These bins are too many or too wide for within='uniform' in this model.")
        rules = [np.polynomial.legendre.leggauss(size) for size in sizes]
        points, weights = (np.array(list(product(*parts))).T / 2 for parts in zip(*rules, strict=True))
        shape, order = (points.shape[1], len(self)), np.argsort(self.dimensions, kind="stable")
        values = np.broadcast_to(points[:, :, None], (len(points), *shape))
        entries = np.asarray(self.columns)[order], np.asarray(self.dimensions)[order]
        shares = np.broadcast_to(weights.prod(axis=0)[:, None], shape)
        return Mixture(self.centres, self.spans[:, order], *entries, values, shares)

    @cached_property
    def _by_shape(self) -> "Boxes":
        """The same boxes by level and widths, since neighbours share the rule that the widest of them needs."""
        # Short keys sort in linear time; overflow only loses some grouping. The last key counts most.
        keys = np.zeros((3, len(self)), dtype=np.uint16)
        for spans, largest in zip(self.spans.T, self._largest_spans, strict=True):
            keys *= 2
            keys += np.abs(spans) > largest * np.array([[0.125], [0.5], [0.25]])
        return self.take(np.lexsort([*keys, self.centres.y.astype(np.uint16)]))

    def _layout(self, law: Law) -> _BoxFeatures:
        limit = MAX_DIMENSIONS if isinstance(law, IntervalLaw) else MAX_SOFTMAX_DIMENSIONS
        if self.n_dimensions > limit:
            raise UnsupportedError(
                f"The bins have {self.n_dimensions} dimensions; the limit for this model is {limit}. Use "
                "sma.aggregate or sma.marginal_histograms, or bin fewer variables."
            )
        if isinstance(law, ThresholdLaw):
            common, gamma, cuts, free = law.unpack(np.arange(law.size, dtype=float))
            centre = np.empty((law.n_cuts, law.centre.size + 1))
            centre[:, :-1][:, ~law.free], centre[:, :-1][:, law.free], centre[:, -1] = common, free, cuts
        else:
            centre, gamma = np.arange(law.size, dtype=float).reshape(law.n_levels - 1, -1), np.zeros(0)
        entries = np.argsort(self.dimensions, kind="stable")
        dimensions, columns = (np.asarray(array, dtype=np.intp) for array in (self.dimensions, self.columns))
        starts = np.cumsum([0, centre.shape[1], *np.bincount(dimensions), gamma.size])
        positions = np.hstack([centre, centre[:, columns[entries]], np.tile(gamma, (len(centre), 1))])
        return _BoxFeatures(entries, starts.astype(np.intp), np.ascontiguousarray(positions, dtype=np.intp))

    def _piece_size(self, law: Law, layout: _BoxFeatures, coefficients: FloatArray) -> int:
        """Return the boxes per piece, from a rough cost of the widest, so that a pass stays interruptible."""
        slopes = np.abs(coefficients[layout.positions[:, self.columns]]).max(axis=0)
        widths = np.bincount(np.asarray(self.dimensions, dtype=np.intp), slopes * self._largest_spans).clip(max=1e3)
        if isinstance(law, IntervalLaw):
            work = 100 * (1 + widths.sum()) * np.prod(1 + widths.clip(max=4) / 4)
        else:
            work = law.n_levels**2 / 100 * np.prod(2 + 1.5 * widths)
        return int(np.clip(np.nan_to_num(_PIECE_WORK / work), *_PIECE_BOXES))

    @cached_property
    def _largest_spans(self) -> FloatArray:
        return np.array([np.abs(spans).max(initial=0) for spans in self.spans.T])

    def _run_units(self, law: Law, coefficients: FloatArray, order: int, **outputs: FloatArray) -> None:
        unweighted = replace(self, centres=replace(self.centres, weights=None))
        if unweighted._run(law, self._layout(law), coefficients, order, **outputs) is None:
            raise UnsupportedError("At these slopes a bin is too wide to integrate over. Use more bins.")

    def _run(
        self, law: Law, layout: _BoxFeatures, coefficients: FloatArray, order: int, **outputs: FloatArray
    ) -> float | None:
        kernels = _kernels.load("boxes")
        kernel = kernels.IntervalPass if isinstance(law, IntervalLaw) else kernels.SoftmaxPass
        return kernel(self, law, layout, np.asarray(coefficients, dtype=float), order).run(**outputs)
