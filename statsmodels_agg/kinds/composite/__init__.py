"""Marginal histograms, and the composite likelihood that is fitted to them."""

from statsmodels_agg.kinds.composite.build import marginal_histograms
from statsmodels_agg.kinds.composite.summary import MarginalHistograms

__all__ = ["MarginalHistograms", "marginal_histograms"]
