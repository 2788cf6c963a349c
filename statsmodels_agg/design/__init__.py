"""Formulas, and the design matrices that they describe. This is the only package that imports patsy.

patsy parses the formula and chooses the names and contrasts. The expressions are evaluated and the matrix is filled
here, which is many times faster, lets one row mask come before any learning, and gives designs that pickle.
"""

from statsmodels_agg.design.expression import Expression, Frame
from statsmodels_agg.design.factor import Contrast, Factor
from statsmodels_agg.design.matrix import Design, DesignTerm
from statsmodels_agg.design.parsing import Formula, RightSide, linear_constraint, term_key
from statsmodels_agg.design.scope import capture_namespace
from statsmodels_agg.design.values import Bracket, Coded, Value, missing_rows, take, to_coded

__all__ = [
    "Bracket",
    "Coded",
    "Contrast",
    "Design",
    "DesignTerm",
    "Expression",
    "Factor",
    "Formula",
    "Frame",
    "RightSide",
    "Value",
    "capture_namespace",
    "linear_constraint",
    "missing_rows",
    "take",
    "term_key",
    "to_coded",
]
