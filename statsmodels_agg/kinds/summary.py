"""The base of what the builders return: histograms, marginal histograms and moment cells."""

import os
from abc import ABC, abstractmethod
from typing import Any, ClassVar, TypeVar

import pandas as pd

from statsmodels_agg.design.request import Request
from statsmodels_agg.errors import listing
from statsmodels_agg.io.archive import write_archive
from statsmodels_agg.io.saved import Saveable
from statsmodels_agg.kinds.dataset import Dataset
from statsmodels_agg.kinds.scan.header import ONE_SOURCE, Header, incompatible

Self = TypeVar("Self", bound="Summary")


class Summary(Saveable, ABC):
    """Aggregated data, which a model takes in place of a frame. Summaries of separate rows add with ``+`` or `sum`."""

    #: The name of this kind in saved files.
    kind: ClassVar[str]
    header: Header

    @abstractmethod
    def to_dataset(self, request: Request) -> Dataset:
        """Prepare these data for one model."""

    @abstractmethod
    def to_frame(self) -> pd.DataFrame: ...

    @abstractmethod
    def plot(self, *args: Any, **kwargs: Any) -> Any: ...

    @abstractmethod
    def state(self) -> dict[str, Any]:
        """Return all but the header, as nested dicts and lists of numeric arrays, numbers, text, booleans and None."""

    @classmethod
    @abstractmethod
    def from_state(cls, header: Header, state: dict[str, Any]) -> "Summary":
        """Undo `state`. The input comes from a file, so check whatever a kernel relies on."""

    @abstractmethod
    def merge(self: Self, other: Self, header: Header) -> Self:
        """Return the summary of the rows of both, which have the levels of `header`; or raise `incompatible`."""

    def relevel(self: Self, header: Header) -> Self:
        """Return the same rows under a header with more levels; see `Header.level_positions`."""
        code, levels = next(iter(self.header.absent_levels(header).items()))
        raise incompatible(f"one has no rows where {code!r} is {listing(levels)}", ONE_SOURCE)

    def serving(self: Self, dataset: Dataset) -> Self:
        """Return the summary to save with a model of it, so that `to_dataset` gives this dataset again."""
        return self

    def contents(self) -> dict[str, Any]:
        return {"header": self.header.state(), "state": self.state()}

    @classmethod
    def from_contents(cls, contents: dict[str, Any], trusted: bool) -> "Summary":
        return cls.from_state(Header.from_state(contents["header"]), contents["state"])._trusting(trusted)

    def _trusting(self: Self, trusted: bool) -> Self:
        vars(self)["trusted"] = trusted
        return self

    def describe(self) -> str:
        """Return a few words on the contents for `repr`, such as "1,204 bins, 37 exact rows"."""
        return ""

    def __add__(self: Self, other: Any) -> Self:
        if not isinstance(other, Summary):
            return NotImplemented
        if other.kind != self.kind:
            raise incompatible(f"one is a {type(self).__name__} and the other a {type(other).__name__}")
        header = self.header + other.header
        parts: list[Any] = [
            part.relevel(part.header.in_levels_of(header)) if part.header.absent_levels(header) else part
            for part in (self, other)
        ]
        return parts[0].merge(parts[1], header)._trusting(self.trusted and other.trusted)

    def __radd__(self: Self, other: Any) -> Self:
        # `sum` starts from 0.
        return self if isinstance(other, int) and other == 0 else NotImplemented

    def __repr__(self) -> str:
        header = self.header
        parts = [f"{header.nobs:,.0f} observations", f"{len(header.outcome.observed)} levels", self.describe()]
        return f"<{type(self).__name__} of {header.formula.text!r}: {', '.join(filter(None, parts))}>"

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write this summary to a file that `statsmodels_agg.load` reads.

        The file holds no pickle and no code, and replaces an earlier one only when it is complete. It may hold some
        exact rows, so it is not anonymous.
        """
        write_archive(path, {"kind": self.kind, **self.contents()})
