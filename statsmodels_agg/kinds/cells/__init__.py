"""Moment cells: a one-pass summary from which models give the full-data answer."""

from statsmodels_agg.kinds.cells.build import aggregate
from statsmodels_agg.kinds.cells.summary import MomentCells

__all__ = ["MomentCells", "aggregate"]
