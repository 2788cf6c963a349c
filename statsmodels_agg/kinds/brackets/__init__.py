"""Covariates known only by their brackets: the ``binned()`` terms of a formula."""

from statsmodels_agg.kinds.brackets.dataset import bracket_dataset

__all__ = ["bracket_dataset"]
