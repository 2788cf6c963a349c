"""The groups of random and absorbed effects. They get codes, never columns, so there may be millions."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from statsmodels_agg._typing import BoolArray, IntArray
from statsmodels_agg.design.expression import Expression, Frame
from statsmodels_agg.design.frames import standard_column
from statsmodels_agg.design.values import DENSE_RANGE, factorize, refuse_rounded_ids
from statsmodels_agg.errors import listing


class UnknownGroupError(KeyError, ValueError):
    """A label that is no group's: a missing key to a mapping, and a bad value to an option."""

    __str__ = ValueError.__str__


@dataclass(frozen=True, eq=False)
class Grouping:
    """The groups that one expression, or each combination of several, forms. It holds no rows.

    Attributes
    ----------
    labels : Index
        A label for each group that has rows, sorted or in the declared order; a MultiIndex for several expressions.
    """

    expressions: tuple[Expression, ...]
    labels: pd.Index

    @classmethod
    def of(cls, expressions: Sequence[Expression], columns: Sequence[pd.Series]) -> tuple["Grouping", IntArray]:
        """Return the grouping and each row's int32 position in its labels, from complete `label_column`s."""
        (codes, labels), *others = map(_sorted_codes, columns)
        levels, members = [labels], [np.arange(len(labels))]
        for inner, inner_labels in others:
            codes, pairs = _sorted_codes(pd.Series(codes.astype(np.int64) * len(inner_labels) + inner, copy=False))
            outer, own = np.divmod(pairs.to_numpy(), len(inner_labels))
            levels, members = [*levels, inner_labels], [*(member[outer] for member in members), own]
        index = pd.MultiIndex(levels, members, verify_integrity=False) if others else labels
        return cls(tuple(expressions), index.set_names([e.code for e in expressions])), codes

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def name(self) -> str:
        return ":".join(expression.code for expression in self.expressions)

    @property
    def variables(self) -> list[str]:
        return list(dict.fromkeys(name for expression in self.expressions for name in expression.variables))

    def position(self, label: Any) -> int:
        """Return one group's position in `labels`."""
        try:
            position = self.labels.get_loc(label)
        except (KeyError, TypeError, pd.errors.InvalidIndexError):
            position = None
        if not isinstance(position, int | np.integer):
            raise UnknownGroupError(f"{self.name!r} has no group {label!r}. Its groups are {listing(self.labels[:9])}.")
        return int(position)

    def locate(self, frame: pd.DataFrame) -> tuple[IntArray, BoolArray]:
        """Return each new row's position in `labels`, -1 if it has none, and whether that is for a missing value."""
        columns, masks = [], []
        for expression in self.expressions:
            expression.check_new_data(frame)
            inputs = {name: standard_column(frame[name]) for name in expression.variables}
            columns.append(label_column(expression, inputs))
            masks += [columns[-1].isna().to_numpy(), *expression.missing_inputs(inputs)]
        keys = pd.MultiIndex.from_arrays(columns) if len(columns) > 1 else pd.Index(columns[0])
        missing = np.logical_or.reduce(masks)
        return np.where(missing, -1, self.labels.get_indexer(keys)).astype(np.int32), missing

    def known(self, frame: pd.DataFrame) -> IntArray:
        """Return `locate`'s positions, refusing a group that has no fitted effect."""
        codes, missing = self.locate(frame)
        if (unseen := (codes < 0) & ~missing).any():
            label = frame.loc[unseen, self.variables].astype(object).iloc[0]
            raise ValueError(
                f"{self.name!r} has no fitted effect for {listing(label)}, a group that was not in the data. Predict "
                "for new groups with random='average'."
            )
        return codes


def plain_parts(name: str) -> frozenset[str]:
    """Return the variables of a factor such as ``a:C(b)``, whatever their order and coding."""
    return frozenset(re.sub(r"^C\(([^,]*).*\)$", r"\1", part) for part in name.split(":"))


def label_column(expression: Expression, frame: Frame) -> pd.Series:
    """Return an expression's values as they are, without passing through floats."""
    result: Any = expression.result(frame)
    result = getattr(result, "data", None) if expression.code.startswith("C(") else result
    if expression.passes or np.ndim(result) != 1:
        raise ValueError(f"{expression.code!r} cannot form groups: it must give one label for each row.")
    column = pd.Series(result, copy=False)
    refuse_rounded_ids(column, repr(expression.code))
    return column


def _sorted_codes(column: pd.Series) -> tuple[IntArray, pd.Index]:
    """Return int32 codes and the labels that occur, sorted or in the declared order."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        codes, used = _sorted_codes(column.cat.codes)
        return codes, column.cat.categories[used]
    values: Any = column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array
    if isinstance(values, np.ndarray) and values.dtype.kind in "if":
        low, high = values.min().item(), values.max().item()
        if high - low < DENSE_RANGE * values.size and max(-low, high) < 1 << 53:
            places = values.astype(np.intp, copy=False)
            if values.dtype.kind == "i" or (places == values).all():
                places = places - int(low) if low else places
                used = np.zeros(int(high - low) + 1, dtype=bool)
                used[places] = True
                return (np.cumsum(used, dtype=np.int32) - 1)[places], pd.Index(np.flatnonzero(used) + int(low))
    codes, found = factorize(values)
    labels = pd.Index(found)
    try:
        order = labels.argsort()
    except TypeError:  # numbers among text
        order = labels.astype(str).argsort()
    return np.argsort(order).astype(np.int32)[codes], labels[order]
