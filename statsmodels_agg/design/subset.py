"""The condition in ``subset="female == 1 and age < 65"``.

It is written as for ``DataFrame.query``. As in R and SQL, a comparison with a missing value is neither true nor false,
and only rows where the whole condition is true are used.
"""

import ast
import re
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np

from statsmodels_agg._typing import BoolArray
from statsmodels_agg.design import habits
from statsmodels_agg.design.expression import Expression
from statsmodels_agg.design.syntax import tree
from statsmodels_agg.design.values import Coded, Value

_TOKEN = re.compile(rf"{habits.STRING}|`[^`]*`|&&?|\|\|?|@(?=[^\W\d])|\n")
_IN_PYTHON = {"&": " and ", "&&": " and ", "|": " or ", "||": " or ", "@": "", "\n": " "}


@lru_cache(256)
def _parsed(text: str) -> ast.expr:
    def in_python(match: re.Match[str]) -> str:
        return f"Q({match[0][1:-1]!r})" if match[0][0] == "`" else _IN_PYTHON.get(match[0], match[0])

    code = _TOKEN.sub(in_python, text)
    habits.check_symbols(code)
    try:
        return tree(code)
    except ValueError:
        advice = habits.advice(code) or " Write it as in 'female == 1 and age < 65'."
        raise ValueError(f"subset={text!r} is neither a column nor a valid condition.{advice}") from None


def _parts(node: ast.expr) -> list[ast.expr]:
    """Return what "and", "or" or "not" joins; nothing for a simple condition."""
    if isinstance(node, ast.BoolOp):
        return node.values
    return [node.operand] if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not | ast.Invert) else []


def condition_codes(subset: Any, columns: Collection[Any] | None = None) -> tuple[str, ...]:
    """Return the simple conditions in a subset; none if it is no text, or one of the `columns`.

    Where the columns are not yet known, text that is no valid condition may be the name of one.
    """
    if not isinstance(subset, str) or (columns is not None and subset in columns):
        return ()
    if columns is None:
        with suppress(ValueError):
            return condition_codes(subset, ())
        return ()
    nodes = [_parsed(subset)]
    for node in nodes:
        nodes += _parts(node)
    return tuple(dict.fromkeys(ast.unparse(node) for node in nodes if not _parts(node)))


def holds(text: str, values: Mapping[str, tuple[Value, list[BoolArray]]]) -> BoolArray:
    """Return where a condition is true, from the value and the missing inputs of each of its `condition_codes`."""

    def truth(node: ast.expr) -> np.ndarray:
        # False, unknown and true are 0, 1 and 2, so that "and" is the least and "or" the greatest.
        if not (parts := _parts(node)):
            return _three_valued(ast.unparse(node), *values[ast.unparse(node)])
        if isinstance(node, ast.BoolOp):
            join: Callable[..., Any] = np.min if isinstance(node.op, ast.And) else np.max
            return join([truth(part) for part in parts], axis=0)
        return 2 - truth(parts[0])

    return truth(_parsed(text)) == 2


def parse_conditions(text: str, namespace: Mapping[str, Any], columns: Collection[Any]) -> list[Expression]:
    try:
        expressions = [Expression.parse(code, namespace, columns) for code in condition_codes(text, ())]
    except ValueError as error:
        raise ValueError(str(error).replace("The formula", "subset", 1)) from None
    for name in re.findall(r"@([^\W\d]\w*)", re.sub(habits.STRING, "", text)):
        if name in columns:
            raise ValueError(f"subset: {name!r} is also a column, so give your own value another name.")
    if any(expression.passes for expression in expressions):
        raise ValueError("subset cannot use center(), standardize() or splines, which are learnt from its rows.")
    return expressions


def _three_valued(code: str, value: Value, missing: list[BoolArray]) -> np.ndarray:
    if isinstance(value, Coded) and set(value.levels) <= {0, 1}:
        value = np.array([*value.levels, np.nan], dtype=float)[value.codes]
    if not isinstance(value, np.ndarray) or value.ndim != 1 or not np.isin(value[~np.isnan(value)], (0, 1)).all():
        raise ValueError(f"In subset, {code!r} must be True or False for each row. Write g == 'a' or g == 'b' in full.")
    return np.where(np.logical_or.reduce([np.isnan(value), *missing]), 1, 2 * value).astype(np.int8)
