"""What a factor has learnt, as plain data: for comparing summaries, and for saving them without any code."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from statsmodels_agg.design import Contrast, Expression, Factor, Frame, Value
from statsmodels_agg.design.empty_cells import OccupiedCells
from statsmodels_agg.errors import UnsupportedError
from statsmodels_agg.io.archive import encode

#: The caller's constants are recorded up to this many values each; anything longer is data, and stays out of files.
_CONSTANT_SIZE = 100


@dataclass(frozen=True, eq=False)
class StoredExpression(Expression):
    """An expression read from a file. Its code is only a label; `bound` gives one that runs."""

    learnt: dict[str, Any] = field(default_factory=dict)
    obstacle: str = "it was read from a file"

    def evaluate(self, frame: Frame) -> Value:
        raise UnsupportedError(f"{self.code!r} cannot be evaluated on new data: {self.obstacle}")

    result = evaluate

    def bound(self, code: str, namespace: Mapping[str, Any]) -> Expression:
        """Parse the user's own `code`, and give its transforms the stored state. Only prediction needs it to work."""
        try:
            expression = Expression.parse(code, namespace, self.variables)
        except ValueError as error:
            return replace(self, obstacle=str(error))
        for name, value in learnt_state(expression)["constants"].items():
            if not same(value, stored := self.learnt["constants"].get(name, value)):
                raise UnsupportedError(f"{code!r}: the summary was built with {name} = {stored!r}, not {value!r}.")
        for name, transform in expression.transforms.items():
            if name not in self.learnt["transforms"]:
                return replace(self, obstacle="the state of its transform is not plain data, so it was not saved.")
            vars(transform).update(self.learnt["transforms"][name])
        return replace(expression, reads_other_rows=self.reads_other_rows, labels=self.labels)


def learnt_state(expression: Expression) -> dict[str, Any]:
    """Return the caller's constants that an expression uses, and the attributes of its transforms."""
    if isinstance(expression, StoredExpression):
        return expression.learnt
    constants = {name: value for name, value in expression.names.items() if _length(value) <= _CONSTANT_SIZE}
    transforms = {name: vars(transform) for name, transform in expression.transforms.items()}
    return {"constants": _plain(constants), "transforms": _plain(transforms)}


def _length(value: Any) -> int:
    return len(value) if isinstance(value, list | tuple | dict) else value.size if isinstance(value, np.ndarray) else 1


def _plain(values: dict[str, Any]) -> dict[str, Any]:
    plain = {}
    for name, value in values.items():
        with suppress(TypeError):
            encode(value, [])
            plain[name] = value
    return plain


def same(a: Any, b: Any) -> bool:
    """Compare nested plain data. Numbers may differ by rounding, as when the same rows come in another order."""
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(same(a[key], b[key]) for key in a)
    if isinstance(a, list | tuple) and isinstance(b, list | tuple):
        return len(a) == len(b) and all(map(same, a, b))
    if np.asarray(a).dtype.kind == np.asarray(b).dtype.kind == "f":
        return np.shape(a) == np.shape(b) and np.allclose(a, b, rtol=1e-12, atol=0, equal_nan=True)
    return np.array_equal(a, b)


def factor_state(factor: Factor) -> dict[str, Any]:
    return {
        "variables": list(factor.expression.variables),
        "learnt": learnt_state(factor.expression),
        "kind": factor.kind,
        "width": factor.width,
        "levels": list(factor.levels),
        "contrasts": [{"matrix": c.matrix, "suffixes": list(c.suffixes)} for c in factor.contrasts],
        "reads_other_rows": factor.expression.reads_other_rows,
        "labels": [[label, str(lo), str(hi)] for label, lo, hi in factor.expression.labels],
        "cells": [
            {"term": list(term), "codes": list(c.codes), "dummies": list(c.dummies), "found": list(map(list, c.found))}
            for term, c in factor.cells.items()
        ],
    }


def stored_factor(code: str, state: dict[str, Any]) -> Factor:
    """Undo `factor_state`, checking what the design relies on. Version 0.1 wrote none of its last three entries."""
    learnt = {key: dict(state["learnt"][key]) for key in ("constants", "transforms")}
    variables, others = tuple(map(str, state["variables"])), bool(state.get("reads_other_rows"))
    labels = tuple((str(label), float(lo), float(hi)) for label, lo, hi in state.get("labels", ()))
    expression = StoredExpression(code, variables, reads_other_rows=others, labels=labels, learnt=learnt)
    cells = {
        tuple(c["term"]): OccupiedCells(tuple(c["codes"]), tuple(c["dummies"]), tuple(map(tuple, c["found"])))
        for c in state.get("cells", ())
    }
    levels = tuple(state["levels"])
    contrasts = tuple(Contrast(c["matrix"].astype(float), tuple(map(str, c["suffixes"]))) for c in state["contrasts"])
    if (
        len(contrasts) != {"numeric": 0, "bracket": 0, "categorical": 2}[state["kind"]]
        or any(c.matrix.shape != (len(set(levels)), len(c.suffixes)) for c in contrasts)
        or len(set(levels)) < len(levels)
        or state["width"] < 1
        or any(len(cell) != len(c.codes) for c in cells.values() for cell in c.found)
    ):
        raise ValueError(f"the coding of {code!r} is inconsistent")
    return Factor(expression, state["kind"], int(state["width"]), levels, contrasts, cells)
