"""Which expressions may run when their text comes from a file that the user has not vouched for.

They may combine columns and constants by arithmetic, the formula's own functions, NumPy's element-wise functions and a
few methods of a column. Nothing in that list can reach an attribute, a module or a function outside it.
"""

import ast
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
import pandas as pd
import patsy.builtins

from statsmodels_agg.errors import UnsupportedError

TRUST = "Open the file with sma.load(path, allow_pickle=True) if you trust it."

_BUILT_IN = {*patsy.builtins.__all__, "binned", "counts", "abs", "float", "int", "bool", "str"}
_NUMPY = {"where", "clip", "round", "digitize", "isin", "select", "interp", "nan_to_num", "pi", "e", "inf", "nan"}
_LIBRARIES: dict[str, tuple[Any, set[str]]] = {
    "numpy": (np, _NUMPY | {name for name, value in vars(np).items() if isinstance(value, np.ufunc)}),
    "pandas": (pd, {"cut", "isna", "notna", "Categorical"}),
    "patsy": (patsy, set(patsy.builtins.__all__) & set(vars(patsy))),
}
_STANDARD: dict[str, Any] = {
    **{name: module for name, (module, _) in _LIBRARIES.items()},
    **{f"{name}.{item}": getattr(module, item) for name, (module, items) in _LIBRARIES.items() for item in items},
    **{f"patsy.{name}": getattr(patsy.builtins, name) for name in patsy.builtins.__all__},
}
_NAME_OF = {id(value): name for name, value in reversed(_STANDARD.items())}
_METHODS = {"abs", "astype", "between", "clip", "fillna", "isin", "isna", "notna", "round", "eq", "ne", "map"}
_SYNTAX = (
    *(ast.Expression, ast.Constant, ast.List, ast.Tuple, ast.Set, ast.Dict, ast.keyword, ast.Load),
    *(ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.operator, ast.unaryop, ast.boolop, ast.cmpop),
)

_restricted = ContextVar("restricted", default=False)


def standard_name(value: Any) -> str | None:
    """Return the name, such as "numpy.log", of a module or function that any formula may use."""
    return _NAME_OF.get(id(value))


def standard_object(name: str) -> Any:
    """Undo `standard_name`."""
    return _STANDARD[name]


class Withheld:
    """Stands for an object that was not unpickled. It keeps the pickle, or None if the object had none."""

    #: Whether the object is the class behind a stateful transform.
    stateful = False

    def __init__(self, label: str, pickled: np.ndarray | None, reason: str) -> None:
        self.label, self.pickled, self.reason = label, pickled, reason

    def __repr__(self) -> str:
        return self.label

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Withheld) and other.label == self.label

    def __hash__(self) -> int:
        return hash(self.label)


def is_harmless(code: str, namespace: Mapping[str, Any], columns: Collection[Any]) -> bool:
    """Whether an expression keeps to the list above, given names that hold plain values or standard objects."""

    def harmless(node: ast.AST) -> bool:
        if isinstance(node, ast.Name):
            known = node.id in columns or node.id in _BUILT_IN - {"Q"}
            return known or (node.id in namespace and not isinstance(namespace[node.id], Withheld))
        if isinstance(node, ast.Attribute):
            return of_library(node)
        if not isinstance(node, ast.Call):
            return isinstance(node, _SYNTAX) and all(map(harmless, ast.iter_child_nodes(node)))
        function, arguments = node.func, [*node.args, *node.keywords]
        if isinstance(function, ast.Name) and function.id == "Q":
            return len(arguments) == 1 and isinstance(arguments[0], ast.Constant) and str(arguments[0].value) in columns
        if isinstance(function, ast.Name):
            found = namespace.get(function.id)
            allowed = standard_name(found) is not None if callable(found) else function.id in _BUILT_IN
            allowed &= not isinstance(found, Withheld)
        else:
            allowed = isinstance(function, ast.Attribute) and (
                of_library(function) or (function.attr in _METHODS and harmless(function.value))
            )
        return allowed and all(map(harmless, arguments))

    def of_library(node: ast.Attribute) -> bool:
        if not isinstance(node.value, ast.Name) or node.value.id in columns:
            return False
        return f"{standard_name(namespace.get(node.value.id))}.{node.attr}" in _STANDARD

    try:
        return harmless(ast.parse(code.strip(), mode="eval"))
    except (SyntaxError, RecursionError):
        return False


@contextmanager
def restricted(active: bool) -> Iterator[None]:
    """Inside this, `check_allowed` refuses every expression that is not harmless."""
    token = _restricted.set(active)
    try:
        yield
    finally:
        _restricted.reset(token)


def check_allowed(code: str, namespace: Mapping[str, Any], columns: Collection[Any]) -> None:
    if _restricted.get() and not is_harmless(code, namespace, columns):
        raise UnsupportedError(
            f"{code!r} comes from a file, and goes beyond arithmetic and standard functions. {TRUST}"
        )
