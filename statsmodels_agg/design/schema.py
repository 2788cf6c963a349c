"""What a model needs in order to turn new data into its matrices."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api.types import is_extension_array_dtype

from statsmodels_agg._coded import with_missing
from statsmodels_agg._typing import BoolArray, FloatArray, IntArray
from statsmodels_agg.design import Coded, Design, Factor, Formula, Value
from statsmodels_agg.design.expression import other_rows_error
from statsmodels_agg.design.frames import standard_column
from statsmodels_agg.design.groups import Grouping
from statsmodels_agg.design.other_rows import reads_other_rows
from statsmodels_agg.design.outcome import Outcome
from statsmodels_agg.design.request import Request
from statsmodels_agg.limits import check_parameters


class Arrays(NamedTuple):
    """The covariates of the location, and those of `Schema.z_design`."""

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
    random : tuple of Design
        The design of each of the formula's random terms.
    groupings : tuple of Grouping
        The groups of each of `Formula.groupings`.
    locates : bool
        Whether `values` also gives each row's groups, under their `group_code`, for columns that are made of them.
    """

    formula: Formula | None
    outcome: Outcome
    design: Design
    scale: Design | None = None
    offset: str | bool = False
    random: tuple[Design, ...] = field(default=(), kw_only=True)
    groupings: tuple[Grouping, ...] = field(default=(), kw_only=True)
    locates: bool = field(default=False, kw_only=True)

    @classmethod
    def build(
        cls, formula: Formula, outcome: Outcome, factors: Mapping[str, Factor], *, cuts: bool, offset: Any = None
    ) -> "Schema":
        """Code a formula from learnt factors; `cuts` is `Request.ordered`, and `offset` the user's option."""
        design = Design.estimable(formula.right, factors, cuts=cuts)
        scale = None if formula.scale is None else Design.estimable(formula.scale, factors, cuts=True)
        random = tuple(Design.build(term.right, factors, cuts=False) for term in formula.random)
        return cls(formula, outcome, design, scale, offset_source(offset), random=random)

    @classmethod
    def requested(cls, formula: Formula, outcome: Outcome, factors: Mapping[str, Factor], request: Request) -> "Schema":
        """Code a formula for a model, and refuse one with too many parameters before any matrix is built."""
        schema = cls.build(formula, outcome, factors, cuts=request.ordered, offset=request.offset)
        width, free, n_equations = len(schema.design.columns), request.nonparallel, len(outcome.observed) - 1
        if not request.ordered:
            check_parameters(width if outcome.brackets else width * n_equations)
        else:
            named = isinstance(free, str | list | tuple)
            n_free = int(schema.design.select(free, "nonparallel").sum()) if named else width * (free is True)
            check_parameters(width + n_free * (n_equations - 1) + n_equations)
        return schema

    @property
    def designs(self) -> tuple[Design, ...]:
        """The designs of `Formula.sides`."""
        return (self.design, *([self.scale] if self.scale else []), *self.random)

    @cached_property
    def z_design(self) -> Design | None:
        """The design of z: the scale's columns, then those of each random term."""
        return Design.joined(self.designs[1:]) if self.random else self.scale

    @property
    def stored_width(self) -> int:
        """The numbers that one of many rows takes in the compact matrices, with one for its outcome."""
        return 1 + self.design.stored_width + (len(self.z_design.columns) if self.z_design else 0)

    @cached_property
    def factors(self) -> dict[str, Factor]:
        return {code: factor for design in self.designs for code, factor in design.factors.items()}

    @property
    def notices(self) -> tuple[str, ...]:
        """Sentences on the outcome's levels and the interactions' cells that have no rows."""
        return tuple(filter(None, dict.fromkeys([self.outcome.notice, *(design.notice for design in self.designs)])))

    def select_columns(self, name: Any, option: str) -> IntArray:
        """Return the columns of a term, a column or ``scale[term]``, counting those of z after those of x."""
        name = str(name)
        if self.scale is not None and name.startswith("scale[") and name not in self.design.columns:
            return len(self.design.columns) + np.flatnonzero(self.scale.select(name[len("scale[") : -1], option))
        return np.flatnonzero(self.design.select(name, option))

    def check(self, *, ordered: bool) -> None:
        """Refuse an outcome or a term that a model cannot be fitted to. One part of a summary may still have them."""
        self.outcome.check(ordered=ordered)
        for design, side in zip(self.designs, self.formula.sides if self.formula else (), strict=False):
            design.check_terms(side)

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
        for factor in self.factors.values():
            factor.expression.check_new_data(frame)
        if other := [name for name in self.variables if is_extension_array_dtype(frame[name])]:
            frame = frame.assign(**{name: standard_column(frame[name]) for name in other})
        values = {code: _evaluate(factor, frame) for code, factor in self.factors.items()}
        for grouping in self.groupings if self.locates else ():
            values[self.group_code(grouping.name)] = Coded(grouping.known(frame), tuple(range(len(grouping))))
        return values

    @property
    def group_variables(self) -> list[str]:
        """The columns that the groups are formed from."""
        return list(dict.fromkeys(name for grouping in self.groupings for name in grouping.variables))

    @staticmethod
    def group_code(name: str) -> str:
        return f"(| {name})"

    def assemble(self, values: Mapping[str, Value], n_rows: int, *, compact: bool = False) -> Arrays:
        """Return the matrices; x as `Design.compact`, if asked. A row in an empty cell of an interaction is NaN."""
        x = (self.design.compact if compact else self.design.assemble)(values, n_rows)
        z = self.z_design.assemble(values, n_rows) if self.z_design else None
        if (unknown := self.in_empty_cells(values)).any():
            rows = np.broadcast_to(unknown, n_rows)
            x, z = with_missing(x, rows), with_missing(z, rows) if self.scale and z is not None else z
        return Arrays(x, z)

    @property
    def has_empty_cells(self) -> bool:
        return any(design.empty for design in self.designs)

    def in_empty_cells(self, values: Mapping[str, Value], varied: Collection[str] = ()) -> Any:
        flags = self.design.in_empty_cells(values, varied)
        return flags | self.scale.in_empty_cells(values, varied) if self.scale else flags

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
            yield shares, self.assemble(values, len(frame), compact=True)


def offset_source(offset: Any) -> str | bool:
    """Return `Schema.offset` for the user's option."""
    return offset if isinstance(offset, str) else offset is not None


def _value(factor: Factor, frame: pd.DataFrame) -> Value:
    value = factor.expression.evaluate(frame)
    # What the fitted rows did not show, or a file did not record, these may.
    if len(value) != len(frame) or reads_other_rows(factor.expression, frame, value):
        raise other_rows_error(factor.code, "so it would mean something else on new data")
    return factor.conform(value)


def _evaluate(factor: Factor, frame: pd.DataFrame) -> Value:
    masks = factor.expression.missing_inputs(frame)
    complete: BoolArray = ~np.logical_or.reduce(masks) if masks else np.ones(len(frame), dtype=bool)
    if len(frame) and complete.all():
        return _value(factor, frame)
    if factor.kind == "categorical":
        codes = np.full(len(frame), -1, dtype=np.int32)
        if complete.any() and isinstance(value := _value(factor, frame[complete]), Coded):
            codes[complete] = value.codes
        return Coded(codes, factor.levels)
    numbers = np.full((len(frame), factor.width), np.nan)
    if complete.any():
        numbers[complete] = np.reshape(np.asarray(_value(factor, frame[complete])), (-1, factor.width))
    return numbers[:, 0] if factor.width == 1 else numbers
