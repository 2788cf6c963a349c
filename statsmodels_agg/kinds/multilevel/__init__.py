"""Rows whose groups have random effects."""

from statsmodels_agg.kinds.multilevel.build import multilevel_dataset, without_random

__all__ = ["multilevel_dataset", "without_random"]
