"""Models for the outcome given the covariates: their parameters, probabilities and derivatives."""

from statsmodels_agg.families.base import Cumulative, Family, Multinomial, Nominal, OneVsRest, Parameter, Part

__all__ = ["Cumulative", "Family", "Multinomial", "Nominal", "OneVsRest", "Parameter", "Part"]
