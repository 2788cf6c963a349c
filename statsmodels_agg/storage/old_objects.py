"""Inert stand-ins for the classes of version 0.1, for reading its pickles."""

import importlib
import pickle
from functools import cache
from typing import TYPE_CHECKING, Any

from statsmodels_agg.design.trust import Withheld


class Old:
    """An object of 0.1: the name of its class, the `arguments` that rebuilt it, and its attributes."""

    __slots__ = ("__dict__", "arguments")
    class_name: str
    arguments: tuple[Any, ...]

    def __new__(cls, *arguments: Any) -> "Old":
        old = super().__new__(cls)
        old.arguments = arguments
        return old

    def __setstate__(self, state: Any) -> None:
        for part in state if isinstance(state, tuple) else (state,):
            vars(self).update(part or {})

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


@cache
def stand_in(module: str, name: str) -> Any:
    if (module, name) == ("statsmodels_agg.data.design.namespace", "_restore"):
        return _names
    return type(name, (Old,), {"class_name": name})


def method(owner: Any, name: str) -> Any:
    """Stand in for `getattr`, by which a pickle refers to a bound method."""
    return None if isinstance(owner, Old) else getattr(owner, name)


def _names(saved: dict[str, str | bytes]) -> dict[str, Any]:
    """Return the caller's objects that a formula used: modules by name, and the rest pickled."""
    names = {}
    for name, value in saved.items():
        try:
            names[name] = importlib.import_module(value) if isinstance(value, str) else pickle.loads(value)
        except (ImportError, AttributeError):
            names[name] = Withheld(name, None, "was not defined when the fit was opened.")
    return names


def pick(old: Old, *names: str) -> dict[str, Any]:
    """Return those of these attributes that it has."""
    return {name: vars(old)[name] for name in names if name in vars(old)}


def factor_contents(factor: Old) -> dict[str, Any]:
    """Return a learnt factor as version 1 of the formats holds it."""
    expression = factor.expression
    transforms = {name: state for name, (_, state) in expression.transforms.arguments[0].items()}
    constants = {name: value for name, value in expression.names.items() if isinstance(value, int | float | str)}
    stored = expression.class_name == "StoredExpression"
    return {
        **pick(factor, "kind", "width", "levels"),
        **pick(expression, "code", "variables"),
        "column": expression.program is None and not stored,
        "learnt": expression.learnt if stored else {"constants": constants, "transforms": transforms},
        "contrasts": [vars(contrast) for contrast in factor.contrasts],
    }
