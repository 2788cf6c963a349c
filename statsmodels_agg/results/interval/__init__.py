"""The results of an interval regression: its predictions, and its test against free cuts."""

from statsmodels_agg.results.interval.fit import IntervalResults

__all__ = ["IntervalResults"]
