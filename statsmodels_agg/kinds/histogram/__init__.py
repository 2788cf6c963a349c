"""Joint histograms: the symbolic and the mixed likelihood."""

from statsmodels_agg.kinds.histogram.builder import histogram
from statsmodels_agg.kinds.histogram.summary import Histogram

__all__ = ["Histogram", "histogram"]
