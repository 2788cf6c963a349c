"""Rows with absorbed fixed effects, as in ``y ~ x | person + year``."""

from statsmodels_agg.kinds.absorbed.dataset import AbsorbedDataset

__all__ = ["AbsorbedDataset"]
