"""Python's operators on columns, held to what they mean in statistics.

NumPy lets integers wrap around, takes ``&``, ``|`` and ``~`` of numbers bit by bit, and adds conditions as "or". Each
operator of an expression is therefore compiled to a call that either does what the user means or refuses.
"""

import ast
import operator
from collections.abc import Callable
from functools import lru_cache, partial, reduce
from itertools import pairwise
from numbers import Real
from types import CodeType
from typing import Any

import numpy as np
import pandas as pd

from statsmodels_agg.design.frames import EXACT_IN_FLOAT
from statsmodels_agg.design.syntax import outer_nodes
from statsmodels_agg.design.values import is_numeric, to_numbers
from statsmodels_agg.errors import listing

_LARGEST_INTEGER = 2.0**62


def _is_column(value: Any) -> bool:
    return isinstance(value, pd.Series | np.ndarray) and value.ndim > 0


def _is_condition(value: Any) -> bool:
    return _is_column(value) and (
        value.dtype.kind == "b" or (value.dtype == object and pd.api.types.infer_dtype(value) == "boolean")
    )


def _is_whole(value: Any) -> bool:
    return isinstance(value, int | np.integer) or (_is_column(value) and np.asarray(value).dtype.kind in "iu")


def _largest(value: Any) -> np.float64:
    return np.float64(max(float(np.max(np.asarray(value), initial=0)), -float(np.min(np.asarray(value), initial=0))))


def _add(operation: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    if _is_condition(a) and _is_condition(b):
        raise ValueError("Python does not add or subtract conditions as 0 and 1. Write I(1 * a + b) to count them.")
    whole = _is_whole(a) and _is_whole(b) and (_is_column(a) or _is_column(b))
    return operation(a * 1.0 if whole and _largest(a) + _largest(b) >= 2 * _LARGEST_INTEGER else a, b)


def _multiply(operation: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    """Keep whole numbers whole, as indices and labels need, unless they would wrap around or be inverted."""
    if not (_is_whole(a) and _is_whole(b) and (_is_column(a) or _is_column(b))):
        return operation(a, b)
    with np.errstate(over="ignore"):
        bound = operation(_largest(a), _largest(b))
    inverted = operation is operator.pow and np.min(np.asarray(b), initial=0) < 0
    return operation(a * 1.0 if inverted or not bound <= _LARGEST_INTEGER else a, b)


def _truth(value: Any) -> Any:
    """Return a condition as booleans. A missing value is false here; its row is dropped elsewhere."""
    if not _is_column(value):
        return bool(value)
    if not (_is_condition(value) or is_numeric(value)):
        raise ValueError("Only conditions and numbers can be joined by 'and' or 'or'. Write (g == 'a') | (g == 'b').")
    flags = np.nan_to_num(to_numbers(value)) != 0
    return pd.Series(flags, value.index) if isinstance(value, pd.Series) else flags


def _bitwise(operation: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    if not (_is_column(a) or _is_column(b)):
        return operation(a, b)
    numbers = [value for value in (a, b) if not _is_condition(value) and is_numeric(pd.Series(value))]
    if not all(np.isin(np.nan_to_num(to_numbers(pd.Series(value))), (0, 1)).all() for value in numbers):
        raise ValueError(
            "Python takes & and | of numbers other than 0 and 1 bit by bit. Compare them first, as in "
            "(a == 1) | (b == 1); for bits, use np.bitwise_and."
        )
    result = operation(_truth(a), _truth(b))
    return result.astype(np.int64) if len(numbers) == 2 else result


def _invert(value: Any) -> Any:
    # A chunk in which a condition is always missing holds it as numbers.
    if _is_condition(value) or (_is_column(value) and np.asarray(pd.isna(value)).all()):
        return ~_truth(value)
    if _is_column(value):
        raise ValueError("Python takes ~ of a number bit by bit, so that ~1 is -2. Write I(b == 0) or I(1 - b).")
    return ~value


def _negate(value: Any) -> Any:
    if _is_condition(value):
        raise ValueError("Python takes minus a condition for its opposite. Write I(-1 * b).")
    return -value


def _connect(operation: Callable[[Any, Any], Any], *values: Any) -> Any:
    if any(map(_is_column, values)):
        return reduce(operation, map(_truth, values))
    return reduce((lambda a, b: a and b) if operation is operator.and_ else (lambda a, b: a or b), values)


def _not(value: Any) -> Any:
    return ~_truth(value) if _is_column(value) else not value


def _check_comparable(column: Any, values: Any) -> None:
    """Refuse to compare labels with numbers, which never match: Stata's ``race != 2`` would hold in every row."""
    if not isinstance(column, pd.Series) or not len(values):
        return
    if all(isinstance(value, str) for value in values):
        if column.dtype.kind in "fiu" and column.notna().any():
            raise ValueError(f"It compares numbers with the text {listing(values, 3)}. Leave the quotes out.")
    elif all(isinstance(value, Real) for value in values) and column.dtype.kind in "OU":
        labels = column.cat.categories if isinstance(column.dtype, pd.CategoricalDtype) else column.dropna()
        if len(labels) and pd.api.types.infer_dtype(labels) == "string":
            raise ValueError(f"It compares labels with a number. Write the label, such as {next(iter(labels))!r}.")


def _compare(operation: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    for column, value in ((a, b), (b, a)):
        if np.isscalar(value):
            _check_comparable(column, [value])
    return operation(a, b)


def _in(value: Any, choices: Any) -> Any:
    if _is_column(value):
        return _isin(pd.Series(value), list(choices) if pd.api.types.is_list_like(choices) else [choices])
    if isinstance(choices, pd.Series):
        raise ValueError("Python would look among the column's row labels. Write g == 'a' or g.str.contains('a').")
    return value in choices


def _isin(column: Any, choices: Any) -> Any:
    if isinstance(choices, list | tuple | set) and isinstance(column, pd.Series):
        _check_comparable(column, choices)
        # As with ==, 0.2 is the nearest number of the column's precision.
        choices = np.array(list(choices), np.float32) if column.dtype == np.float32 else choices
    return column.isin(choices)


_FUNCTIONS: dict[type, Callable[..., Any]] = {
    ast.Add: partial(_add, operator.add),
    ast.Sub: partial(_add, operator.sub),
    ast.Mult: partial(_multiply, operator.mul),
    ast.Pow: partial(_multiply, operator.pow),
    ast.BitAnd: partial(_bitwise, operator.and_),
    ast.BitOr: partial(_bitwise, operator.or_),
    ast.Invert: _invert,
    ast.USub: _negate,
    ast.And: partial(_connect, operator.and_),
    ast.Or: partial(_connect, operator.or_),
    ast.Not: _not,
    ast.In: _in,
    ast.Call: _isin,
    ast.Eq: partial(_compare, operator.eq),
    ast.NotEq: partial(_compare, operator.ne),
    ast.Lt: partial(_compare, operator.lt),
    ast.LtE: partial(_compare, operator.le),
    ast.Gt: partial(_compare, operator.gt),
    ast.GtE: partial(_compare, operator.ge),
}
#: The names that `compiled` code needs in its scope.
OPERATORS = {f"__{kind.__name__}__": function for kind, function in _FUNCTIONS.items()}


@lru_cache(1024)
def compiled(program: str) -> CodeType:
    """Compile an expression with its operators replaced. Lambdas and comprehensions see single values, and are kept."""
    tree = ast.parse(program.strip(), mode="eval")
    for parent in reversed(outer_nodes(tree)):
        for name, child in ast.iter_fields(parent):
            setattr(parent, name, [_replaced(c) for c in child] if isinstance(child, list) else _replaced(child))
    return compile(tree, "<formula>", "eval")


def _replaced(node: Any) -> Any:
    def call(kind: type, *arguments: Any) -> ast.expr:
        function = ast.copy_location(ast.Name(f"__{kind.__name__}__", ast.Load()), node)
        return ast.copy_location(ast.Call(function, list(arguments), []), node)

    def compare(kind: ast.cmpop, a: ast.expr, b: ast.expr) -> ast.expr:
        if isinstance(kind, ast.In | ast.NotIn):
            return call(ast.In, a, b) if isinstance(kind, ast.In) else call(ast.Not, call(ast.In, a, b))
        if type(kind) in _FUNCTIONS:
            return call(type(kind), a, b)
        return ast.copy_location(ast.Compare(a, [kind], [b]), node)

    if isinstance(node, ast.Compare):
        pairs = zip(node.ops, pairwise([node.left, *node.comparators]), strict=True)
        links = [compare(kind, a, b) for kind, (a, b) in pairs]
        return links[0] if len(links) == 1 else call(ast.And, *links)
    if (
        isinstance(node, ast.Call)
        and getattr(node.func, "attr", "") == "isin"
        and len(node.args) == 1
        and not node.keywords
    ):
        return call(ast.Call, getattr(node.func, "value", None), *node.args)
    if isinstance(node, ast.BinOp | ast.UnaryOp | ast.BoolOp) and type(node.op) in _FUNCTIONS:
        return call(type(node.op), *(child for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr)))
    return node


def widened(column: Any, *, floats: bool, labels: bool, compared: bool) -> Any:
    """Return a column as expressions see it: in its own precision, but with whole numbers of 64 bits, or `floats`.

    Python's own numbers become floats, so that NumPy's functions take them, unless they are `labels`, or long ids
    that are only `compared`.
    """
    if not isinstance(column, pd.Series) or not is_numeric(column) or column.dtype.kind == "f":
        return column
    if column.dtype.kind == "O" and (labels or (compared and (np.abs(to_numbers(column)) > EXACT_IN_FLOAT).any())):
        return column
    if floats or column.dtype.kind == "O" or column.hasnans:
        return pd.Series(to_numbers(column), column.index, name=column.name)
    if column.dtype == np.int64 or (column.dtype == np.uint64 and (column > _LARGEST_INTEGER).any()):
        return column
    return column.astype(np.int64)
