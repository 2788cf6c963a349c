"""What a model needs in order to turn new data into its matrices."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api.types import is_extension_array_dtype

from statsmodels_agg._keywords import suggestion
from statsmodels_agg._typing import BoolArray, FloatArray
from statsmodels_agg.design import Coded, Design, Factor, Formula, Value
from statsmodels_agg.design.frames import standard_column
from statsmodels_agg.design.outcome import Outcome


class Arrays(NamedTuple):
    """The covariates of the location and of the scale."""

    x: FloatArray
    z: FloatArray | None = None


#: Covariates, and the share that they have in each row's prediction.
Node = tuple[FloatArray | float, Arrays]


@dataclass(frozen=True, eq=False)
class Schema:
    """The outcome and the designs. It holds no rows.

    Attributes
    ----------
    formula : Formula or None
        None for a model built from arrays.
    offset : str or bool
        The offset's column, or whether the model was given an array.
    """

    formula: Formula | None
    outcome: Outcome
    design: Design
    scale: Design | None = None
    offset: str | bool = False

    @classmethod
    def build(
        cls, formula: Formula, outcome: Outcome, factors: Mapping[str, Factor], *, cuts: bool, offset: Any = None
    ) -> "Schema":
        """Code a formula from learnt factors; `cuts` is `Request.ordered`, and `offset` the user's option."""
        scale = None if formula.scale is None else Design.build(formula.scale, factors, cuts=True)
        return cls(formula, outcome, Design.build(formula.right, factors, cuts=cuts), scale, offset_source(offset))

    @cached_property
    def factors(self) -> dict[str, Factor]:
        return {**self.design.factors, **(self.scale.factors if self.scale else {})}

    @cached_property
    def variables(self) -> tuple[str, ...]:
        """The columns that the covariates are computed from."""
        return tuple(dict.fromkeys(name for factor in self.factors.values() for name in factor.expression.variables))

    def shares_density(self, other: "Schema") -> bool:
        """Whether a nested model's log-likelihood can be compared with this one's as it stands."""
        return True

    def of_matrices(self) -> "Schema":
        """Return the schema whose variables are the columns of x, then those of z."""
        if self.formula is None:
            return self
        scale = self.scale and Design.from_columns([f"scale[{column}]" for column in self.scale.columns])
        return Schema(None, self.outcome, Design.from_columns(self.design.columns), scale, bool(self.offset))

    def values(self, frame: pd.DataFrame) -> dict[str, Value]:
        """Evaluate each factor on new rows; it is missing wherever one of its inputs is."""
        for name in self.variables:
            if name not in frame.columns:
                raise ValueError(f"The new data lack the column {name!r}.{suggestion(name, frame.columns)}")
        if other := [name for name in self.variables if is_extension_array_dtype(frame[name])]:
            frame = frame.assign(**{name: standard_column(frame[name]) for name in other})
        return {code: _evaluate(factor, frame) for code, factor in self.factors.items()}

    def assemble(self, values: Mapping[str, Value], n_rows: int) -> Arrays:
        return Arrays(self.design.assemble(values, n_rows), self.scale.assemble(values, n_rows) if self.scale else None)

    def node_values(
        self, frame: pd.DataFrame, offset: FloatArray | None = None
    ) -> Iterator[tuple[FloatArray | float, dict[str, Value]]]:
        """Yield (shares, factor values) such that a row's prediction is the share-weighted sum over them.

        Exactly known covariates give one node. The nodes of a bracket depend on the rest of the row, `offset` too.
        """
        yield 1.0, self.values(frame)

    def nodes(self, frame: pd.DataFrame, offset: FloatArray | None = None) -> Iterator[Node]:
        """Yield `node_values` as matrices. A row with a missing value has NaN covariates."""
        for shares, values in self.node_values(frame, offset):
            yield shares, self.assemble(values, len(frame))


def offset_source(offset: Any) -> str | bool:
    """Return `Schema.offset` for the user's option."""
    return offset if isinstance(offset, str) else offset is not None


def _evaluate(factor: Factor, frame: pd.DataFrame) -> Value:
    masks = factor.expression.missing_inputs(frame)
    complete: BoolArray = ~np.logical_or.reduce(masks) if masks else np.ones(len(frame), dtype=bool)
    if len(frame) and complete.all():
        return factor.evaluate(frame)
    if factor.kind == "categorical":
        codes = np.full(len(frame), -1, dtype=np.int32)
        if complete.any() and isinstance(value := factor.evaluate(frame[complete]), Coded):
            codes[complete] = value.codes
        return Coded(codes, factor.levels)
    numbers = np.full((len(frame), factor.width), np.nan)
    if complete.any():
        numbers[complete] = np.reshape(np.asarray(factor.evaluate(frame[complete])), (-1, factor.width))
    return numbers[:, 0] if factor.width == 1 else numbers
