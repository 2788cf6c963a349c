"""The base of what the builders return: histograms, marginal histograms and moment cells."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import pandas as pd

from statsmodels_agg.data.dataset import Dataset
from statsmodels_agg.data.header import Header
from statsmodels_agg.data.request import Request


class Summary(ABC):
    """Aggregated data, which a model takes in place of a frame."""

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
