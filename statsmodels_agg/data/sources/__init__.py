"""Sources of rows, read in chunks."""

from statsmodels_agg.data.sources.scan import Chunk, Scan, open_scan

__all__ = ["Chunk", "Scan", "open_scan"]
