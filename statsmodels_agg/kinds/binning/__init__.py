"""What the binned kinds of data share: edges, densities inside bins, plots, and the sensitivity of a fit."""

from statsmodels_agg.kinds.binning.density import Margin, truncated_normal_rule

__all__ = ["Margin", "truncated_normal_rule"]
