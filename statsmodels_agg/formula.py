"""The formula interface, conventionally imported as ``smaf``."""

from statsmodels_agg.models.cumulative import CumulativeLogit
from statsmodels_agg.models.nominal import MultinomialLogit, OneVsRestLogit

ologit = CumulativeLogit.from_formula
mnlogit = MultinomialLogit.from_formula
ovrlogit = OneVsRestLogit.from_formula

__all__ = ["mnlogit", "ologit", "ovrlogit"]
