"""The fits to several imputations, combined by Rubin's rules."""

from statsmodels_agg.results.pooled.results import PooledResults, pool

__all__ = ["PooledResults", "pool"]
