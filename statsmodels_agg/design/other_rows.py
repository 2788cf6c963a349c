"""The one test of whether an expression gives a row a value that depends on other rows, as ``x - x.mean()`` does.

Such a term can be fitted to a frame, but it would mean something else in each chunk of a file, on new data, and as a
variable is varied. The text settles the common cases at no cost; any other expression is tried on single rows.
"""

import ast
from dataclasses import replace
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd

from statsmodels_agg.design.expression import Expression, Frame
from statsmodels_agg.design.syntax import function_of, names_in, outer_nodes, tree
from statsmodels_agg.design.values import Bracket, Coded, Value, missing_rows, take

_STATISTICS = "mean median mode std var sem sum min max ptp count nunique unique value_counts average"
_WITHOUT_ARGUMENTS = {*_STATISTICS.split(), *(f"nan{name}" for name in _STATISTICS.split())}
_ORDER_OR_GROUPS = "quantile percentile nanquantile nanpercentile qcut rank shift pct_change cumsum ffill bfill"
_WITH_ANY_ARGUMENTS = {*_ORDER_OR_GROUPS.split(), "groupby", "rolling", "expanding", "duplicated", "interpolate"}
#: These compute a row's value from their first argument; the others, such as knots, are read once.
_LEARNERS = {"C", "center", "standardize", "scale", "bs", "cr", "cc"}
_FUNCTIONS = {"I", "Q", "abs", "binned", *_LEARNERS}
_METHODS = {"abs", "between", "clip", "fillna", "isna", "mask", "notna", "round", "where"}
_ARITHMETIC = ast.BinOp | ast.UnaryOp | ast.BoolOp | ast.Compare | ast.Constant
#: So many rows are tried from along the frame, besides those with extreme or missing values.
_SPREAD_ROWS = 4


def reads_other_rows(expression: Expression, frame: Frame | None = None, value: Value | None = None) -> bool:
    """Whether a learnt expression is known to read other rows, or does so on these, where its value is `value`."""
    if expression.reads_other_rows or expression.program is None or _is_elementwise(expression):
        return expression.reads_other_rows
    if takes_statistic(expression):
        return True
    if frame is None:
        return False
    return _differs_alone(expression, frame, expression.evaluate(frame) if value is None else value)


def judged(expression: Expression, frame: Frame, value: Value | None = None) -> Expression:
    """Return the expression with the answer recorded, and how it read any labels: a few new rows could show neither."""
    if isinstance(value, Bracket):
        expression = replace(expression, labels=value.labels)
    return replace(expression, reads_other_rows=True) if reads_other_rows(expression, frame, value) else expression


def takes_statistic(expression: Expression, *, settings: bool = False) -> bool:
    """Whether the text takes a statistic of a column; with `settings`, also for knots or a reference level."""
    if expression.program is None:
        return False
    nodes = outer_nodes(tree(expression.code))
    learners = [node for node in nodes if isinstance(node, ast.Call) and function_of(node) in _LEARNERS]
    once = {part for node in learners for rest in (*node.args[1:], *node.keywords) for part in ast.walk(rest)}
    for node in nodes:
        if not isinstance(node, ast.Call) or (node in once and not settings):
            continue
        owner = node.func.value if isinstance(node.func, ast.Attribute) else None
        method = owner is not None and not isinstance(expression.names.get(getattr(owner, "id", "")), ModuleType)
        inputs = [owner, *node.args] if owner and method else node.args
        name, across = function_of(node), any(keyword.arg == "axis" for keyword in node.keywords)
        counts = name in _WITH_ANY_ARGUMENTS or (name in _WITHOUT_ARGUMENTS and len(inputs) == 1)
        if counts and owner and inputs and not across and set(names_in(inputs[0])[0]) & set(expression.variables):
            return True
    return False


def _is_elementwise(expression: Expression) -> bool:
    """Whether the text is only arithmetic and NumPy's ufuncs, on columns and single numbers."""
    names, pending = expression.names, [tree(expression.code)]
    for node in pending:
        if isinstance(node, ast.Name):
            if node.id not in expression.variables and not np.isscalar(names.get(node.id)):
                return False
        elif isinstance(node, ast.Call):
            if (inputs := _elementwise_inputs(node, names)) is None:
                return False
            pending += inputs
        elif isinstance(node, _ARITHMETIC) and not isinstance(getattr(node, "op", None), ast.MatMult):
            pending += [child for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr)]
        else:
            return False
    return True


def _elementwise_inputs(call: ast.Call, names: dict[str, Any]) -> list[ast.expr] | None:
    """Return what a call computes each row from; None unless it is known to work row by row."""
    name, function = function_of(call), _resolved(call.func, names)
    arguments = [*call.args, *(keyword.value for keyword in call.keywords)]
    if isinstance(call.func, ast.Name) and name in _FUNCTIONS and name not in names:
        return call.args[:1] if name in _LEARNERS else arguments
    if (isinstance(function, np.ufunc) and function.signature is None) or function is np.where or function is np.clip:
        return arguments
    if isinstance(call.func, ast.Attribute) and function is None and name in _METHODS and not call.keywords:
        return [call.func.value, *arguments]
    return None


def _resolved(node: ast.expr, names: dict[str, Any]) -> Any:
    if isinstance(node, ast.Attribute):
        return getattr(_resolved(node.value, names), node.attr, None)
    return names.get(getattr(node, "id", ""))


def _differs_alone(expression: Expression, frame: Frame, value: Value) -> bool:
    """Evaluate telling rows, each beside only a copy of itself, so that no function takes it for a scalar."""
    columns = {name: frame[name] for name in expression.variables}
    if len(value) < 2:
        return False
    dropped = np.logical_or.reduce([np.zeros(len(value), dtype=bool), *expression.missing_inputs(frame)])
    size = np.abs(value[np.isfinite(value)]).mean() if isinstance(value, np.ndarray) and np.isfinite(value).any() else 0
    for row in _telling_rows(value, list(columns.values()), np.flatnonzero(~dropped)):
        pair = np.array([row, row])
        alone = {name: column.take(pair, axis=0) for name, column in columns.items()}
        try:
            with np.errstate(all="ignore"):
                if not _same(expression.evaluate(alone), take(value, pair), 1e-9 * size):
                    return True
        except ValueError:
            # A column of nothing but gaps has no type, so that methods for text fail on it.
            if not any(column.dtype.kind == "O" and np.asarray(pd.isna(column)).any() for column in alone.values()):
                return True
    return False


def _telling_rows(value: Value, columns: list[Any], usable: np.ndarray) -> list[int]:
    """Return rows from along the frame, and the lowest, highest and first missing of the result and each input."""
    if not usable.size:
        return []
    result = value.codes if isinstance(value, Coded) else value.lo if isinstance(value, Bracket) else value
    found = set(np.linspace(0, usable.size - 1, _SPREAD_ROWS).astype(int))
    found.add(missing_rows(value)[usable].argmax())
    for column in (result, *columns):
        vector = np.asarray(column).reshape(len(value), -1)[usable, 0]
        gaps = pd.isna(vector)
        found.add(gaps.argmax())
        if vector.dtype.kind in "fiub" and not gaps.all():
            found |= {np.nanargmin(vector), np.nanargmax(vector)}
    return usable[sorted(found)].tolist()


def _same(a: Value, b: Value, tolerance: float) -> bool:
    if len(a) != len(b) or missing_rows(a)[0] or missing_rows(b)[0]:
        return len(a) == len(b) and missing_rows(a)[0] == missing_rows(b)[0]
    if isinstance(a, Coded) or isinstance(b, Coded):
        return bool(np.array_equal(*(v.levels[v.codes[0]] if isinstance(v, Coded) else v[0] for v in (a, b))))  # type: ignore[index]
    x, y = (np.array([v.lo, v.hi]) if isinstance(v, Bracket) else v for v in (a, b))
    # Single precision may round otherwise in a vector of another length.
    single = np.array_equal(y, y.astype(np.float32))
    return x.shape == y.shape and np.allclose(x, y, rtol=1e-6 if single else 1e-9, atol=tolerance)
