"""The results of a fit with random effects."""

from statsmodels_agg.results.multilevel.fit import MultilevelResults

__all__ = ["MultilevelResults"]
