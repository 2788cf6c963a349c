"""Joint histograms: the symbolic and the mixed likelihood."""

from statsmodels_agg.kinds.histogram.build import histogram
from statsmodels_agg.kinds.histogram.summary import Histogram

__all__ = ["Histogram", "histogram"]
