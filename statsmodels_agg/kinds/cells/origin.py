"""The way back from a summary to its source, for slicing it again."""

import os
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from statsmodels_agg.design import Formula
from statsmodels_agg.design.request import Request
from statsmodels_agg.design.syntax import mentions
from statsmodels_agg.kinds.cells.part import Part
from statsmodels_agg.kinds.scan import Scan, open_scan

#: Sums in another order agree to well within this share of their size.
_SAME_SUMS = 1e-9


def _nothing() -> None:
    return None


@dataclass(frozen=True, eq=False)
class Origin:
    """A source and the request that read it. It keeps no frame alive, and is left behind by pickling."""

    recall: Callable[[], Any] = _nothing
    request: Request | None = None

    @classmethod
    def of(cls, source: Any, request: Request) -> "Origin":
        formula = Formula.parse(request.formula)
        used = {*formula.names, *(name for code in (formula.outcome, *formula.codes) for name in mentions(code)[1])}
        names = {name: request.namespace[name] for name in used if name in request.namespace}
        return cls(_reference(source), replace(request, namespace=names))

    def __reduce__(self) -> tuple[Any, ...]:
        return Origin, ()

    @property
    def at_hand(self) -> bool:
        return self.recall() is not None

    def scan(self) -> Scan:
        assert self.request is not None
        return open_scan(self.recall(), self.request)


def _reference(source: Any) -> Callable[[], Any]:
    """Return a function that gives the source while it exists, and otherwise None."""
    if isinstance(source, str | os.PathLike):
        return lambda: source
    if isinstance(source, list | tuple):
        references = [_reference(item) for item in source]
        return lambda: None if any(item is None for item in _recall_all(references)) else _recall_all(references)
    # An iterator is used up, and a dict of columns cannot be referred to without keeping it alive.
    return _nothing if isinstance(source, Iterator) or not type(source).__weakrefoffset__ else weakref.ref(source)


def _recall_all(references: list[Callable[[], Any]]) -> list[Any]:
    return [reference() for reference in references]


def same_rows(old: Part, new: Part, n_levels: int) -> bool:
    """Whether two parts have the same weight, sums and products at each level; the new basis spans the old."""
    origin = old.median
    before = old.products(n_levels, origin, np.eye(origin.size))
    after = new.products(n_levels, origin, new.basis.conversion(old.basis))
    # A column far from zero has lost digits in the cells' means.
    sizes = np.sqrt(before.diagonal(0, 1, 2) + before[:, :1, 0] * (1e-4 * origin) ** 2)
    return bool(np.all(np.abs(after - before) <= _SAME_SUMS * sizes[:, :, None] * sizes[:, None]))
