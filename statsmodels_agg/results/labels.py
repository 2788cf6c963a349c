"""What statsmodels expects of a model: the labelling in ``model.data``, and scores that count observations."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.base.data import PandasData

from statsmodels_agg.results.marginaleffects import design_rows


@lru_cache(32)
def _index_of(names: tuple[str, ...]) -> pd.Index:
    """Build an index of text, which takes pandas as long as a small fit takes Newton."""
    return pd.Index(list(names))


class Labels(PandasData):
    """Names for the parameters. Unlike statsmodels' data classes it neither scans nor holds the data."""

    def __init__(self, outcome: str, names: Sequence[str], frame: Callable[[], pd.DataFrame] | None = None) -> None:
        self._cache: dict[str, Any] = {}
        self.ynames = outcome
        self.xnames = list(names)
        self._frame = frame

    @property
    def frame(self) -> pd.DataFrame:
        """The variables on the rows used, which other packages read."""
        if self._frame is None:
            raise AttributeError("frame")
        return self._frame()

    @property
    def design_info(self) -> Callable[[Any], Any]:
        """What marginaleffects calls, in place of patsy, to prepare its rows."""
        return partial(design_rows, self.frame.attrs.get("weights"))

    def _index(self) -> pd.Index:
        """Return the parameters' names. Each caller gets a copy, so changing one index changes no other."""
        return pd.Index(_index_of(tuple(self.param_names)), copy=True)

    def attach_columns(self, result: Any) -> pd.Series | pd.DataFrame:
        return (pd.Series if result.ndim <= 1 else pd.DataFrame)(result, self._index())

    def attach_cov(self, result: Any) -> pd.DataFrame:
        return pd.DataFrame(result, self._index(), self._index())


class RepeatedScores(np.ndarray):
    """The scores of rows that each stand for several observations.

    statsmodels' sandwich functions take the n of their factor n / (n - k) from `shape`, so that reports observations.
    """

    nobs: float | None = None

    @classmethod
    def of(cls, scores: np.ndarray, nobs: float) -> "RepeatedScores":
        view = scores.view(cls)
        view.nobs = nobs
        return view

    @property  # type: ignore[misc]
    def shape(self) -> Any:
        return super().shape if self.nobs is None else (self.nobs, *super().shape[1:])

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        """Give plain arrays as results."""
        result = super().__array_function__(function, types, args, kwargs)
        return np.asarray(result) if isinstance(result, RepeatedScores) else result
