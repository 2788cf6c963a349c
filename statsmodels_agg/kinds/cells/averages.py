"""Weights under which the kept rows reproduce the averages of all the rows, for average effects."""

import numpy as np
from scipy import special

from statsmodels_agg._typing import FloatArray
from statsmodels_agg.errors import UnsupportedError
from statsmodels_agg.estimation.linalg import diagonal_scale
from statsmodels_agg.families import Cumulative, Family
from statsmodels_agg.kinds.cells.part import Part
from statsmodels_agg.likelihood.cells.sample import Coding

_ROWS_PER_FEATURE = 4
_MAX_FEATURES = 1500


def calibrated_weights(part: Part, coding: Coding, family: Family, theta: FloatArray) -> FloatArray:
    """Return the weights nearest to the kept rows' own that give the cells' totals of some features.

    Derivatives of the probabilities are combinations of the features, and discrete changes very nearly so.
    """
    draw, n_levels = part.draw, len(family.levels)
    if not part.moments.y.size:
        return draw.weights
    difference = part.difference if part.difference and part.difference.family.key == family.key else None
    count = part.basis.width * n_levels * ((n_levels + 1) / 2 if difference else 3) + n_levels**2
    if count > min(_MAX_FEATURES, draw.y.size / _ROWS_PER_FEATURE):
        raise UnsupportedError(
            "These cells keep too few rows to average the effects of so many columns and levels. Give the values to "
            "average over, or fit the rows."
        )
    if difference:
        features, shortfall = difference.known_totals(draw.basis, part.correction)
    else:
        centre = part.median
        features = _powers(family, theta, coding, draw.basis, centre)
        shortfall = part.correction.weights @ _powers(family, theta, coding, part.correction.basis, centre)
    # A row that was sure to be kept stands for itself alone, so its weight stays.
    freedom = draw.error_weights
    adjustable = features * freedom[:, None]
    gram = adjustable.T @ adjustable
    scale = diagonal_scale(gram)
    multipliers = np.linalg.solve(gram / scale / scale[:, None] + 1e-9 * np.eye(scale.size), shortfall / scale)
    return draw.weights + freedom * (adjustable @ (multipliers / scale))


def _powers(family: Family, theta: FloatArray, coding: Coding, basis: FloatArray, centre: FloatArray) -> FloatArray:
    """Return powers of the fitted probabilities, alone and times each column."""
    rows = coding.rows(np.zeros(len(basis), dtype=np.int32), basis)
    if isinstance(family, Cumulative):
        shares = 2 * special.expit(family.thresholds(theta, rows.x, rows.z, rows.offset)) - 1
    else:
        shares = family.probabilities(theta, rows.x, None, rows.offset)
    powers = np.column_stack([np.ones(len(basis)), shares, shares**2, shares**3])
    first, second = np.triu_indices(shares.shape[1], 1)
    by_column = (powers[:, :, None] * (basis - centre)[:, None]).reshape(len(basis), -1)
    return np.column_stack([by_column, shares[:, first] * shares[:, second], shares**4, shares**5])
