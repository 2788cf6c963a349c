"""The subpopulation and the groups that averages are taken within."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from statsmodels_agg.design import capture_namespace, to_coded
from statsmodels_agg.design.mask import RowMask
from statsmodels_agg.design.parsing import names_read
from statsmodels_agg.design.request import Request
from statsmodels_agg.design.selection import subset_rows
from statsmodels_agg.design.subset import condition_codes
from statsmodels_agg.design.values import sort_order
from statsmodels_agg.errors import UnsupportedError, listing
from statsmodels_agg.limits import MAX_FACTOR_LEVELS
from statsmodels_agg.results.effects.scenarios import CovariateRows

#: A group's value of each column of `by`.
Key = tuple[Any, ...]


@dataclass(eq=False)
class Subgroups:
    """The options `by` and `subset`, and what splitting the rows by them has shown so far.

    Attributes
    ----------
    by : dict
        For each name, its column in a chunk.
    columns : dict
        What the chunks need beside the model's variables: the user's column name, Series or array for each.
    request : Request or None
        Holds the subset.
    """

    by: dict[str, str] = field(default_factory=dict)
    columns: dict[str, Any] = field(default_factory=dict)
    request: Request | None = None
    _declared: dict[str, tuple[Any, ...]] = field(default_factory=dict)
    _incomplete: dict[str, None] = field(default_factory=dict)
    _seen: set[Key] = field(default_factory=set)

    @classmethod
    def of(cls, by: Any, subset: Any, variables: Collection[str], available: Collection[Any]) -> "Subgroups":
        """Read the options, given the names of the model's variables and of all the data's columns."""
        if isinstance(by, pd.DataFrame):
            by = dict(by.items())
        if not isinstance(by, Mapping):
            listed = [] if by is None else list(by) if isinstance(by, list | tuple) else [by]
            names = [one if isinstance(one, str) else getattr(one, "name", None) or "group" for one in listed]
            if len(set(names)) < len(names):
                raise ValueError("by= needs columns with different names. To name them, give a dict of columns.")
            by = dict(zip(names, listed, strict=True))
        # A Series may have the name of a variable and other values.
        keys = {str(name): one if isinstance(one, str) else f"by ({name})" for name, one in by.items()}
        columns, request = dict(zip(keys.values(), by.values(), strict=True)), None
        if codes := condition_codes(subset, available):
            columns |= {name: name for name in names_read(codes) if name in available}
            request = Request("", capture_namespace(), subset=subset)
        elif subset is not None:
            request = Request("", subset=subset if isinstance(subset, str) else "subset=")
            columns[request.subset] = subset
        return cls(keys, {key: one for key, one in columns.items() if key not in variables}, request)

    def split(self, chunk: CovariateRows) -> Iterator[tuple[Key, CovariateRows]]:
        """Yield each group's rows. A row with a missing value of `by` is in none."""
        if self.request is not None:
            chunk = chunk.take(subset_rows(RowMask(chunk.frame), self.request)[0].kept)
        if not self.by:
            yield from [((), chunk)] if len(chunk.frame) else []
            return
        coded = [to_coded(chunk.frame[key]) for key in self.by.values()]
        for name, column in zip(self.by, coded, strict=True):
            self._declared |= {name: column.levels} if column.declared else {}
            self._incomplete |= {name: None} if (column.codes < 0).any() else {}
        codes: Any = np.array([column.codes for column in coded])
        order = np.lexsort(codes)
        order = order[(codes >= 0).all(axis=0)[order]]
        for rows in np.split(order, 1 + np.flatnonzero(np.diff(codes[:, order]).any(axis=0))) if order.size else ():
            key = tuple(column.levels[column.codes[rows[0]]] for column in coded)
            self._seen.add(key)
            if len(self._seen) > MAX_FACTOR_LEVELS:
                raise UnsupportedError(
                    f"by= forms over {MAX_FACTOR_LEVELS:,} groups. Cut a continuous variable into bands, or use at=."
                )
            yield key, chunk.take(rows)

    def orders(self, keys: Collection[Key]) -> dict[str, list[Any]]:
        """Return each name's values among these groups: in their declared order, or else sorted."""
        orders = {}
        for j, name in enumerate(self.by):
            values = list(present := {key[j] for key in keys})
            declared = [value for value in self._declared.get(name, ()) if value in present]
            orders[name] = declared if len(declared) == len(values) else [values[i] for i in sort_order(values)]
        return orders

    def in_order(self, keys: Collection[Key]) -> list[Key]:
        if not keys:
            raise ValueError("No rows are left to average: none is in the subset and has a value of each name in by=.")
        ranks = [{value: i for i, value in enumerate(order)} for order in self.orders(keys).values()]
        return sorted(keys, key=lambda key: [rank[value] for rank, value in zip(ranks, key, strict=True)])

    @property
    def notes(self) -> list[str]:
        texts = [] if self.request is None else [f" ({self.request.subset})".replace(" (subset=)", "")]
        notes = [f"The averages are over a subpopulation{text}." for text in texts]
        return notes + [f"Rows with no value of {listing(self._incomplete)} are left out."] * bool(self._incomplete)
