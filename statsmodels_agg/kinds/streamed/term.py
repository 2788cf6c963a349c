"""The exact likelihood of rows that are not in memory."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import numpy as np

from statsmodels_agg._typing import FloatArray
from statsmodels_agg.design.schema import Schema
from statsmodels_agg.families import Family
from statsmodels_agg.families.laws import Law
from statsmodels_agg.kinds.scan.chunk import Chunk
from statsmodels_agg.kinds.scan.scan import TableScan
from statsmodels_agg.likelihood.rows import Rows
from statsmodels_agg.likelihood.term import Evaluation, Term

Result = TypeVar("Result")


@dataclass(frozen=True, eq=False)
class StreamedRows(Term):
    """Each evaluation is one pass over the source.

    Attributes
    ----------
    sample : Rows
        Weighted to stand for the whole, so that Newton's method starts near the maximum.
    multipliers : callable or None
        Gives factors on a chunk's weights, for a bootstrap replicate.
    """

    scan: TableScan
    schema: Schema
    sample: Rows
    multipliers: Callable[[Chunk], FloatArray] | None = None

    is_rows = True

    def evaluate(self, law: Law, coefficients: FloatArray, order: int) -> Evaluation:
        return self.sum(partial(Rows.evaluate, law=law, coefficients=coefficients, order=order))

    def evaluate_family(self, family: Family, theta: FloatArray, order: int) -> Evaluation:
        return self.sum(partial(Rows.evaluate_family, family=family, theta=theta, order=order))

    def serves(self, family: Family) -> bool:
        return True

    def pilot(self, n_params: int) -> Rows:
        return self.sample

    @property
    def total_weight(self) -> float:
        return float(self.scan.header.level_totals.sum())

    @property
    def unit_weights(self) -> FloatArray:
        return np.concatenate([rows.unit_weights for rows in self._rows()])

    def log_probabilities(self, law: Law, coefficients: FloatArray) -> FloatArray:
        return np.concatenate([rows.log_probabilities(law, coefficients) for rows in self._rows()])

    def blocks(self, size: int) -> Iterator[Rows]:
        for rows in self._rows():
            yield from rows.blocks(size)

    def _rows(self) -> Iterator[Rows]:
        return (_rows_of(chunk, self.schema, self.multipliers) for chunk, _ in self.scan.chunks("Reading"))

    def sum(self, function: Callable[[Rows], Result]) -> Result:
        """Add up `function` over all the rows, in one pass."""
        return self.scan.reduce(partial(_apply, function, self.schema, self.multipliers), "Fitting")


def _rows_of(chunk: Chunk, schema: Schema, multipliers: Callable[[Chunk], FloatArray] | None) -> Rows:
    return (chunk if multipliers is None else chunk.scaled(multipliers(chunk))).rows(schema)


def _apply(
    function: Callable[[Rows], Result], schema: Schema, multipliers: Callable[[Chunk], FloatArray] | None, chunk: Chunk
) -> Result:
    return function(_rows_of(chunk, schema, multipliers))
