"""New data for a model with brackets."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from statsmodels_agg._typing import FloatArray
from statsmodels_agg.design import Bracket, Value
from statsmodels_agg.design.binned import check_limits
from statsmodels_agg.design.mask import RowMask
from statsmodels_agg.design.schema import Schema
from statsmodels_agg.kinds.brackets.nodes import joint_nodes
from statsmodels_agg.kinds.brackets.within import Smooth, Uniform


@dataclass(frozen=True, eq=False, kw_only=True)
class BracketSchema(Schema):
    """A schema whose predictions average over each row's brackets, under the fitted density."""

    within: Smooth | Uniform

    def node_values(
        self, frame: pd.DataFrame, offset: FloatArray | None = None
    ) -> Iterator[tuple[FloatArray | float, dict[str, Value]]]:
        values = self.values(frame)
        for code in self.bracket_codes:
            # Where every row is missing, or there is none, the value is plain NaN.
            if isinstance(value := values[code], np.ndarray):
                values[code] = value = Bracket(value, value)
            assert isinstance(value, Bracket)
            check_limits(code, value, RowMask(frame).first)
        with np.errstate(invalid="ignore"):
            rules = self.within.rules(values, offset)
            points, shares = joint_nodes(list(rules.values()))
        for q, share in enumerate(shares):
            yield share, values | {code: variable[q] for code, variable in zip(rules, points, strict=True)}

    @property
    def bracket_codes(self) -> list[str]:
        return [code for code, factor in self.factors.items() if factor.kind == "bracket"]

    def shares_density(self, other: Schema) -> bool:
        if not isinstance(other, BracketSchema):
            return True
        return isinstance(self.within, Uniform) and isinstance(other.within, Uniform)
