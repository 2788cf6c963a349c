"""A model's description as plain values: its formula, outcome and learnt factors, and the caller's names they use."""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from statsmodels_agg.design import Expression, Factor
from statsmodels_agg.design.groups import Grouping
from statsmodels_agg.design.schema import Schema
from statsmodels_agg.design.scope import Names
from statsmodels_agg.design.trust import TRUST, Withheld, is_harmless, standard_object
from statsmodels_agg.io.objects import stateful_function
from statsmodels_agg.io.saved import from_plain, to_plain
from statsmodels_agg.kinds.scan.learnt import StoredExpression, factor_state, stored_factor


def schema_contents(schema: Schema) -> dict[str, Any]:
    return to_plain(schema, {Factor: _factor_contents, Grouping: _grouping_contents})


def stored_schema(contents: dict[str, Any], trusted: bool) -> Schema:
    """Undo `schema_contents`. An expression that may not or cannot run says why when new data need it."""
    special: dict[type, Any] = {Factor: partial(_stored_factor, trusted), Grouping: partial(_stored_grouping, trusted)}
    return from_plain(Schema, contents, special)


def names_of(expression: Expression) -> dict[str, Any]:
    """Return the caller's objects that an expression uses, their own stateful transforms included."""
    names = dict(expression.names)
    for key, transform in expression.transforms.items():
        if (name := own_transform(key)) is not None:
            names[name] = stateful_function(type(transform))
    return names


def own_transform(key: str) -> str | None:
    """Return the name by which a formula calls one of an expression's transforms, unless it is a standard one."""
    name = re.sub(r"^_patsy_stobj\d+__|__$", "", key)
    try:
        standard_object(f"patsy.{name}")
    except KeyError:
        return name
    return None


def _factor_contents(factor: Factor) -> dict[str, Any]:
    expression = factor.expression
    contents = {"code": factor.code, **factor_state(factor), "names": names_of(expression)}
    if isinstance(expression, StoredExpression):
        return contents
    transforms = {name: vars(transform) for name, transform in expression.transforms.items()}
    learnt = {**contents["learnt"], "constants": {}, "transforms": transforms}
    return {**contents, "learnt": learnt, "column": expression.program is None}


def _stored_factor(trusted: bool, contents: dict[str, Any]) -> Factor:
    code, names = str(contents["code"]), contents["names"]
    factor = stored_factor(code, contents)
    stored = factor.expression
    assert isinstance(stored, StoredExpression)
    if contents.get("column"):
        return replace(factor, expression=Expression(code, stored.variables))
    stored = replace(stored, names=Names(names))
    if obstacle := _obstacle(stored, names, trusted):
        return replace(factor, expression=replace(stored, obstacle=obstacle))
    return replace(factor, expression=stored.bound(code, names))


def _grouping_contents(grouping: Grouping) -> dict[str, Any]:
    factors = [Factor(expression, "numeric", 1) for expression in grouping.expressions]
    return {"expressions": list(map(_factor_contents, factors)), "labels": grouping.labels}


def _stored_grouping(trusted: bool, contents: dict[str, Any]) -> Grouping:
    return Grouping(
        tuple(_stored_factor(trusted, own).expression for own in contents["expressions"]), contents["labels"]
    )


def _obstacle(expression: Expression, names: Mapping[str, Any], trusted: bool) -> str:
    for name, value in names.items():
        if isinstance(value, Withheld):
            return f"{name!r} {value.reason}"
    if trusted or is_harmless(expression.code, names, expression.variables):
        return ""
    return f"it goes beyond arithmetic and standard functions. {TRUST}"
