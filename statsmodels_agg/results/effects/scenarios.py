"""Rows whose variables can be set or moved, with every term that depends on them following."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from statsmodels_agg._typing import FloatArray
from statsmodels_agg.design import Coded, Design, Factor, Value
from statsmodels_agg.design.schema import Arrays, Schema
from statsmodels_agg.design.values import to_numbers
from statsmodels_agg.errors import UnsupportedError
from statsmodels_agg.families.surface import Tangent

#: The first step of a numerical derivative as a share of the variable's range, and how later steps shrink.
_FIRST_STEP, _SHRINK, _MAX_STEPS = 1e-5, 16.0, 9
_TOLERANCE = 1e-7
#: No quantity that is printed in brackets has a larger logarithm.
_LARGEST_LOG = 40
_NO_COLUMNS = Design.from_columns(())


class CovariateRows(NamedTuple):
    """What `Dataset.covariates` yields."""

    frame: pd.DataFrame
    weights: FloatArray
    offset: FloatArray | None

    def take(self, rows: Any) -> "CovariateRows":
        return CovariateRows(
            self.frame.iloc[rows], self.weights[rows], None if self.offset is None else self.offset[rows]
        )

    def weighted(self) -> "CovariateRows":
        """Return the rows that count, since even a weight of zero would let a NaN through."""
        return self if self.weights.all() else self.take(np.flatnonzero(self.weights))


@dataclass(frozen=True, eq=False)
class Scenario:
    """Weighted rows with exactly known covariates. A row with a bracket is in one scenario per node.

    A *target* is a variable, or the code of a factor that stands for itself, as a ``binned()`` term does.

    Attributes
    ----------
    columns : dict of Series
        The variables.
    frame : DataFrame
        The rows as they came, with any further columns.
    values : dict
        The factors' values. One that is the same on all rows may have length one.
    pooled : bool
        Whether the rows' designs are averaged into one row, which puts each factor at its levels' shares.
    """

    schema: Schema
    columns: Mapping[str, pd.Series]
    values: Mapping[str, Value]
    weights: FloatArray
    offset: FloatArray | None
    frame: pd.DataFrame
    pooled: bool = False

    @classmethod
    def of(cls, schema: Schema, chunk: CovariateRows) -> Iterator["Scenario"]:
        columns = {name: chunk.frame[name] for name in schema.variables if name in chunk.frame}
        for share, values in schema.node_values(chunk.frame, chunk.offset):
            yield cls(schema, columns, values, chunk.weights * share, chunk.offset, chunk.frame)

    def numbers(self, target: str) -> FloatArray:
        return to_numbers(self.columns[target]) if target in self.columns else np.asarray(self.values[target])

    def pool(self, rows: FloatArray) -> FloatArray:
        """Return an array with an entry or row per observation, or its weighted mean if the rows are pooled."""
        return np.average(rows, axis=0, weights=self.weights, keepdims=True) if self.pooled and len(rows) > 1 else rows

    def arrays(self) -> tuple[Arrays, FloatArray | None]:
        """Return the designs and the offset."""
        x, z = self.schema.assemble(self.values, len(self.weights))
        offset = None if self.offset is None else self.pool(self.offset)
        return Arrays(self.pool(x), None if z is None else self.pool(z)), offset

    def set(self, settings: Mapping[str, Any]) -> "Scenario":
        """Give targets new values: one for all rows, or an array. The nodes of brackets stay as they were."""
        if not settings:
            return self
        columns, values = dict(self.columns), dict(self.values)
        for name in settings.keys() & columns.keys():
            columns[name] = _filled(columns[name], settings[name])
        for code, factor in self.schema.factors.items():
            inputs = factor.expression.variables
            if code in settings and code not in columns:
                coded = factor.kind == "categorical"
                value = np.atleast_1d(factor.levels.index(settings[code]) if coded else settings[code])
                if factor.kind == "bracket" and "log=True" in code and value.max() > _LARGEST_LOG:
                    raise ValueError(f"Values of {code!r} are logarithms, and {value.max():g} is too large for one.")
                values[code] = Coded(value, factor.levels) if coded else value.astype(float)
            elif factor.kind != "bracket" and settings.keys() & inputs:
                constant = all(name in settings and np.ndim(settings[name]) == 0 for name in inputs)
                values[code] = _defined(
                    factor, {name: columns[name].iloc[: 1 if constant else None] for name in inputs}
                )
        offset = self.offset
        if isinstance(self.schema.offset, str) and self.schema.offset in settings.keys() - columns.keys():
            offset = np.full(len(self.weights), float(settings[self.schema.offset]))
        return replace(self, columns=columns, values=values, offset=offset)

    def tangents(self, target: str, spread: float) -> tuple[Tangent, Tangent]:
        """Differentiate x and z in a numeric target whose range is about `spread`. Steps such as I(x > 0) stay."""
        rates: dict[str, FloatArray] = {target: np.ones(1)} if target not in self.columns else {}
        for code, factor in self.schema.factors.items():
            if factor.kind == "numeric" and target in factor.expression.variables:
                plain = factor.expression.program is None
                rates[code] = np.ones(1) if plain else differentiate(factor, self.columns, target, spread)
        x, z = self._tangent(self.schema.design, rates), self._tangent(self.schema.z_design or _NO_COLUMNS, rates)
        if self.schema.in_empty_cells(self.values, rates).any():
            return Tangent(x[0], x[1] * np.nan), Tangent(z[0], z[1] * np.nan)
        return x, z

    def _tangent(self, design: Design, rates: Mapping[str, FloatArray]) -> Tangent:
        """Apply the product rule to each column."""
        totals: dict[int, FloatArray] = {}
        for j, recipe in enumerate(design.recipes):
            for code, _ in recipe:
                if code not in rates:
                    continue
                if len(recipe) == 1 and rates[code].ndim == 1:
                    totals[j] = self.pool(rates[code])
                    continue
                values = {name: rates[name] if name == code else self.values[name] for name, _ in recipe}
                column = replace(design, columns=(design.columns[j],), recipes=(recipe,))
                rate = self.pool(column.assemble(values, max(map(len, values.values())))[:, 0])
                totals[j] = totals[j] + rate if j in totals else rate
        rows = np.array(np.broadcast_arrays(*totals.values())) if totals else np.empty((0, 1))
        return Tangent(np.array(list(totals), dtype=np.intp), rows)


def _filled(column: pd.Series, value: Any) -> pd.Series:
    """Return a column of new values. Categories keep their type, on which an expression may rely."""
    if isinstance(column.dtype, pd.CategoricalDtype) and value in column.dtype.categories:
        codes = np.full_like(column.array.codes, column.dtype.categories.get_loc(value))
        return pd.Series(pd.Categorical.from_codes(codes, dtype=column.dtype), column.index, name=column.name)
    spread = np.broadcast_to(value, len(column)) if isinstance(value, float | int) else value
    return pd.Series(spread, column.index, name=column.name, copy=False)


def _defined(factor: Factor, columns: Mapping[str, pd.Series]) -> Value:
    try:
        with np.errstate(all="ignore"):
            value = factor.evaluate(columns)
    except ValueError as error:
        if "outermost knots" not in str(error):
            raise
        raise ValueError(
            f"{factor.code!r} is not defined beyond its outer knots, where these values would take some rows. Give a "
            "change (from, to) within the fitted range, choose with subset= the rows that stay inside it, or use cr(), "
            "which continues as a straight line. Wider lower_bound= and upper_bound= would extrapolate a polynomial."
        ) from None
    undefined = value.codes < 0 if isinstance(value, Coded) else ~np.isfinite(np.asarray(value))
    for row in np.nonzero(undefined)[0][:1]:
        raise ValueError(f"{factor.code!r} is not defined at {_place(columns, factor, row)}.")
    return value


def _place(columns: Mapping[str, pd.Series], factor: Factor, row: int) -> str:
    return ", ".join(f"{name} = {columns[name].iloc[row]}" for name in factor.expression.variables)


def differentiate(factor: Factor, columns: Mapping[str, pd.Series], name: str, spread: float) -> FloatArray:
    """Return the derivative of an expression in one variable, shrinking each row's step until the answer settles.

    No single step serves a logarithm of values that span many magnitudes, or a row beside a kink.
    """
    inputs = pd.DataFrame({variable: columns[variable] for variable in factor.expression.variables}, copy=False)
    step = _FIRST_STEP * (spread or max(float(np.abs(inputs[name]).max()), 1.0))
    rates, _ = _difference(factor, inputs, name, step)
    first, rows = np.abs(rates).max(axis=1), np.arange(len(inputs))
    for _ in range(_MAX_STEPS):
        step /= _SHRINK
        finer, rounding = _difference(factor, inputs.iloc[rows], name, step)
        settled = np.abs(finer - rates[rows]).max(axis=1) <= _TOLERANCE * np.abs(finer).max(axis=1) + rounding
        rows, finer = rows[~settled], finer[~settled]
        rates[rows] = np.where(np.isnan(finer), rates[rows], finer)
        if not rows.size:
            break
    # At a jump, or at sqrt(0), the quotient keeps growing as the step shrinks.
    growing = ~(np.abs(rates[rows]).max(axis=1) <= first[rows])
    for row in rows[growing][:1]:
        raise UnsupportedError(
            f"{factor.code!r} has no finite derivative at {_place(columns, factor, row)}. Write a step as a factor, "
            "such as I(x > 5), or leave the variable out with variables=."
        )
    return rates[:, 0] if factor.width == 1 else rates


def _difference(factor: Factor, inputs: pd.DataFrame, name: str, step: float) -> tuple[FloatArray, FloatArray]:
    """Return a central difference and its rounding error; it is one-sided at the edge of the expression's domain."""
    x = to_numbers(inputs[name])

    def evaluate(points: FloatArray) -> FloatArray:
        return np.asarray(factor.evaluate(inputs.assign(**{name: points}))).reshape(len(x), -1)

    def side(points: FloatArray) -> tuple[FloatArray, FloatArray]:
        try:
            values = evaluate(points)
        except ValueError:  # splines refuse a point beyond their outer knots
            points = np.clip(points, x.min(), x.max())
            values = evaluate(points)
        inside = np.isfinite(values).all(axis=1)
        points = np.where(inside, points, x)
        return points, values if inside.all() else evaluate(points)

    with np.errstate(all="ignore"):
        (low, below), (high, above) = side(x - step), side(x + step)
        size = np.maximum(np.abs(below), np.abs(above)).max(axis=1)
        return (above - below) / (high - low)[:, None], 8 * np.finfo(float).eps * size / (high - low)
