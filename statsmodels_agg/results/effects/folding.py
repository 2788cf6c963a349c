"""A factor that is held at one level, folded into a constant.

Its columns are then the same on every row, so they only shift each equation. Folding them makes the discrete changes
of a factor with L levels cost L passes over the other columns, instead of L passes over its own L as well.
"""

from dataclasses import dataclass, replace

import numpy as np

from statsmodels_agg._typing import FloatArray, IntArray
from statsmodels_agg.design import Coded
from statsmodels_agg.design.schema import Schema
from statsmodels_agg.families import Family
from statsmodels_agg.families.surface import Surface
from statsmodels_agg.results.effects.scenarios import Scenario


@dataclass(frozen=True, eq=False)
class Fold:
    """A model without a factor's main effect, and with a last column of ones whose slopes stand in for it.

    Attributes
    ----------
    code : str
        The factor; if the model has no such main effect, nothing is folded.
    schema, family, theta
        Of the smaller model, with zeros for the stand-in slopes.
    kept : int array
        Positions in the smaller theta (first row) of the parameters that come from the full one (second row).
    positions, slopes : matrices
        Of the folded columns in the full theta, by equation.
    rows : matrix
        Those columns' values, centred, at each level of the factor.
    size : int
        Of the full theta.
    """

    code: str
    schema: Schema
    family: Family
    theta: FloatArray
    kept: IntArray
    positions: IntArray
    slopes: FloatArray
    rows: FloatArray
    size: int

    @classmethod
    def of(cls, schema: Schema, full: Family, theta: FloatArray, code: str) -> "Fold":
        design = schema.design
        categorical = code in design.factors and design.factors[code].kind == "categorical"
        folded = [j for j, recipe in enumerate(design.recipes) if categorical and [c for c, _ in recipe] == [code]]
        rest = np.setdiff1d(np.arange(len(design.columns)), folded).astype(np.intp)
        columns = (*(design.columns[j] for j in rest), "")
        schema = replace(
            schema, design=replace(design, columns=columns, recipes=(*(design.recipes[j] for j in rest), ()))
        )
        family = full.with_columns(rest).with_constant()
        kept = np.array(
            [
                np.append(family.slope_positions[:, :-1], family.positions("scale", "cut")),
                np.append(full.slope_positions[:, rest], full.positions("scale", "cut")),
            ]
        )
        smaller = np.zeros(family.size)
        smaller[kept[0]] = theta[kept[1]]
        rows = np.array([design.recipes[j][0][1] for j in folded]).T - full.centre[folded]
        positions = full.slope_positions[:, folded]
        return cls(code, schema, family, smaller, np.unique(kept, axis=1), positions, theta[positions], rows, full.size)

    def _row(self, scenario: Scenario) -> FloatArray:
        value = scenario.values.get(self.code)
        return self.rows[value.codes[0]] if isinstance(value, Coded) and self.rows.size else np.empty(0)

    def surface(self, scenario: Scenario) -> Surface:
        """Return the surface at a scenario that holds the factor at one level."""
        theta = self.theta.copy()
        theta[self.family.slope_positions[:, -1]] = self.slopes @ self._row(scenario)
        return self.family.surface(theta, *replace(scenario, schema=self.schema).arrays())

    def unfold(self, gradient: FloatArray, scenario: Scenario) -> FloatArray:
        """Return that surface's gradient in the full theta."""
        full, row = np.zeros((len(gradient), self.size)), self._row(scenario)
        full[:, self.kept[1]] = gradient[:, self.kept[0]]
        used = np.flatnonzero(row)
        by_equation = gradient[:, self.family.slope_positions[:, -1], None] * row[used]
        np.add.at(full.T, self.positions[:, used], by_equation.transpose(1, 2, 0))
        return full
