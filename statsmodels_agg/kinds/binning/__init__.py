"""Smooth densities inside bins and brackets, estimated from the binned data themselves."""

from statsmodels_agg.kinds.binning.margin import Margin
from statsmodels_agg.kinds.binning.truncated import truncated_normal_rule

__all__ = ["Margin", "truncated_normal_rule"]
