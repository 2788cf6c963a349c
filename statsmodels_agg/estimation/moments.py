"""The location and spread of the covariates, which set the scale of a penalty or a prior."""

from typing import NamedTuple

import numpy as np

from statsmodels_agg._coded import entrywise, shift_of, stored_width
from statsmodels_agg._threads import slices
from statsmodels_agg._typing import FloatArray, IntArray
from statsmodels_agg.families import Family
from statsmodels_agg.likelihood.rows import Rows

_BLOCK_CELLS = 1 << 16


class ColumnMoments(NamedTuple):
    """The weighted mean and standard deviation of each column of x and then of z.

    A constant column has its size, or else 1, as its spread.
    """

    means: FloatArray
    spreads: FloatArray

    @classmethod
    def of(cls, means: FloatArray, variances: FloatArray) -> "ColumnMoments":
        constant = np.where(means != 0, np.abs(means), 1.0)
        return cls(means, np.where(variances > 0, np.sqrt(np.abs(variances)), constant))


def column_moments(rows: Rows) -> ColumnMoments:
    shares = rows.unit_weights / rows.total_weight
    pieces = [_moments(matrix, shares) for matrix in (rows.x, rows.z) if matrix is not None]
    return ColumnMoments.of(*np.concatenate(pieces, axis=1))


def _moments(matrix: FloatArray, shares: FloatArray) -> FloatArray:
    # Measuring from a row of the data keeps the digits of a column far from zero, and makes a constant exactly zero.
    origin = shift_of(matrix, matrix[shares.argmax()].astype(float))
    first, second = np.zeros((2, origin.size))
    for piece in slices(len(matrix), max(64, _BLOCK_CELLS // max(1, stored_width(matrix)))):
        gaps = matrix[piece] - origin
        first += shares[piece] @ gaps
        second += shares[piece] @ entrywise(np.square, gaps)
    return np.array([origin + first, second - first**2])


def parameter_columns(family: Family) -> IntArray:
    """Return the column of each parameter, counting those of z after those of x; -1 for a cut."""
    width = len(family.columns)
    columns = [-1 if p.column is None else p.column + width * (p.role == "scale") for p in family.parameters]
    return np.array(columns, dtype=np.intp)


def column_names(family: Family) -> list[str]:
    """Return the names of the columns of x, then ``scale[column]`` for those of z."""
    return [*family.columns, *(family.names[position] for position in family.positions("scale"))]
