"""Sources of rows, read in chunks.

A `Source` (files, a Dask frame, ...) gives the `Partitions` of the columns used; an `Extract` joins them to a request;
a `Scan` learns the formula from all its rows, and then makes passes over `Chunk`s.
"""

from statsmodels_agg.kinds.scan.chunk import Chunk
from statsmodels_agg.kinds.scan.scan import Scan, open_scan

__all__ = ["Chunk", "Scan", "open_scan"]
