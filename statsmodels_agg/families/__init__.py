"""Models for the outcome given the covariates: their parameters, probabilities and derivatives."""

from statsmodels_agg.families.adjacent import AdjacentCategory
from statsmodels_agg.families.base import Family, Parameter, Part
from statsmodels_agg.families.bracketed import Bracketed
from statsmodels_agg.families.conditional import ConditionalLogit
from statsmodels_agg.families.continuation import ContinuationRatio
from statsmodels_agg.families.cumulative import Cumulative
from statsmodels_agg.families.multinomial import Multinomial
from statsmodels_agg.families.nominal import Nominal
from statsmodels_agg.families.one_vs_rest import OneVsRest
from statsmodels_agg.families.ordered import Ordered
from statsmodels_agg.families.parameter_map import ParameterMap

__all__ = [
    "AdjacentCategory",
    "Bracketed",
    "ConditionalLogit",
    "ContinuationRatio",
    "Cumulative",
    "Family",
    "Multinomial",
    "Nominal",
    "OneVsRest",
    "Ordered",
    "Parameter",
    "ParameterMap",
    "Part",
]
