"""The formula interface, conventionally imported as ``smaf``."""

from statsmodels_agg.models.conditional import FixedEffectsOrderedLogit
from statsmodels_agg.models.interval import IntervalRegression
from statsmodels_agg.models.nominal import MultinomialLogit, OneVsRestLogit
from statsmodels_agg.models.ordered import AdjacentCategoryLogit, ContinuationRatioLogit, CumulativeLogit

ologit = CumulativeLogit.from_formula
aclogit = AdjacentCategoryLogit.from_formula
crlogit = ContinuationRatioLogit.from_formula
intreg = IntervalRegression.from_formula
mnlogit = MultinomialLogit.from_formula
ovrlogit = OneVsRestLogit.from_formula
feologit = FixedEffectsOrderedLogit.from_formula

__all__ = ["aclogit", "crlogit", "feologit", "intreg", "mnlogit", "ologit", "ovrlogit"]
