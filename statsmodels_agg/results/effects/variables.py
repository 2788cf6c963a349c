"""What a formula does with each of its variables, and checks on the values that a user gives them."""

from typing import Any

import numpy as np
import pandas as pd

from statsmodels_agg._keywords import suggestion
from statsmodels_agg.design import Factor
from statsmodels_agg.design.expression import other_rows_error
from statsmodels_agg.design.other_rows import reads_other_rows
from statsmodels_agg.design.schema import Schema


def limits_of(schema: Schema) -> set[str]:
    """Return the variables that serve only as the limits of brackets."""
    factors = (factor for factor in schema.factors.values() if factor.kind != "bracket")
    return set(schema.variables).difference(*(factor.expression.variables for factor in factors))


def is_complete(schema: Schema, name: str) -> bool:
    """Whether rows that lack this variable were dropped, rather than dealt with by every term that reads it."""
    expressions = (factor.expression for factor in schema.factors.values() if name in factor.expression.variables)
    return any(expression.program is None or name in expression.required for expression in expressions)


def plain_factor(schema: Schema, name: str) -> Factor | None:
    """Return a factor whose levels are this variable's values, such as ``region`` or ``C(region, Sum)``."""
    for factor in schema.factors.values():
        if factor.kind == "categorical" and factor.expression.is_plain and factor.expression.variables[0] == name:
            return factor
    return None


def reference_first(factor: Factor) -> tuple[Any, ...]:
    """Return the levels, led by the one that treatment coding leaves out; under other codings, as they are."""
    first = int(np.argmin(factor.contrasts[0].matrix.any(axis=1)))
    return (factor.levels[first], *factor.levels[:first], *factor.levels[first + 1 :])


def checked_settings(schema: Schema, values: dict[Any, Any]) -> dict[str, Any]:
    """Check a value for each of some variables. As in statsmodels, a number stands for that column of the design."""
    columns = schema.design.columns
    known = [*schema.variables, *(code for code, factor in schema.factors.items() if factor.kind == "bracket")]
    known += [schema.offset] if isinstance(schema.offset, str) else []
    settings = {}
    for key, value in values.items():
        name = columns[key] if isinstance(key, int | np.integer) and 0 <= key < len(columns) else key
        if name not in known:
            raise ValueError(
                f"A value is given for {name!r}, which is no variable of the model.{suggestion(name, known)}"
            )
        if np.size(value) != 1:
            raise ValueError(f"Give one value for {name!r} here; margins(at=...) takes several.")
        settings[name] = value = value if np.ndim(value) == 0 else next(iter(value))
        if name not in limits_of(schema) and (pd.isna(value) or value in (np.inf, -np.inf)):
            raise ValueError(f"The value given for {name!r} is {value}.")
    return settings


def without_limits(schema: Schema, fixed: dict[str, Any]) -> dict[str, Any]:
    for name in fixed:
        if name in limits_of(schema):
            code = next(code for code, factor in schema.factors.items() if name in factor.expression.variables)
            value = "the logarithm of a value" if "log=True" in code else "a value"
            raise ValueError(f"{name!r} is a limit of a bracket. Give {value} for the term {code!r} instead.")
    return fixed


def check_row_by_row(schema: Schema, sample: pd.DataFrame) -> None:
    """Refuse an expression such as ``I(x - x.mean())``, which would not hold its mean still while x moves."""
    for code, factor in schema.factors.items():
        if reads_other_rows(factor.expression, None if factor.kind == "bracket" else sample):
            raise other_rows_error(code, "so it cannot be followed as a variable changes")
