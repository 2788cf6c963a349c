"""Exact fits from files, Dask frames and other sources that are read again on each pass."""

from statsmodels_agg.kinds.streamed.dataset import streamed_dataset

__all__ = ["streamed_dataset"]
