"""The centres that estimation subtracts from columns far from zero; see `families.base`."""

import numpy as np

from statsmodels_agg._typing import FloatArray
from statsmodels_agg.kinds.dataset import Dataset
from statsmodels_agg.likelihood.rows import column_ranges


def centre_of(dataset: Dataset) -> FloatArray:
    """Return the mid-range of each column that lies far from zero, and zero for the rest."""
    low, high = dataset.representative.column_ranges
    middle = low / 2 + high / 2
    return np.where(np.abs(middle) > high - low, middle, 0.0)


def centred_columns(dataset: Dataset) -> tuple[FloatArray, int | None]:
    """Return the centre of a model that has no cuts, and the position of its column of ones."""
    design = dataset.schema.design
    if not design.columns:
        raise ValueError("The model has no columns; it needs at least a constant.")
    if dataset.schema.formula is None:
        low, high = dataset.representative.column_ranges
        ones = np.flatnonzero((low == 1) & (high == 1)).tolist()
    else:
        ones = [j for j, recipe in enumerate(design.recipes) if not recipe]
    # Only an intercept can absorb a shift in a column.
    centre = centre_of(dataset) if ones else np.zeros(len(design.columns))
    centre[ones[:1]] = 0.0
    return centre, ones[0] if ones else None


def scale_centre_of(dataset: Dataset) -> tuple[float, ...]:
    """Return the mid-range of each column of z that does not reach zero, and zero for the rest."""
    if (z := dataset.representative.z) is None:
        return ()
    low, high = column_ranges(z)
    return tuple(np.where((low > 0) | (high < 0), (low + high) / 2, 0.0))
