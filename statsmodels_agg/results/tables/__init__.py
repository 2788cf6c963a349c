"""Results side by side, for a paper."""

from statsmodels_agg.results.tables.side_by_side import summary_table

__all__ = ["summary_table"]
