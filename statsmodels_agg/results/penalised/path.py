"""Penalised fits over a range of alpha."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from statsmodels_agg._keywords import strict_keywords
from statsmodels_agg._plotting import axes, plain
from statsmodels_agg._typing import FloatArray
from statsmodels_agg.io.saved import described, revived, to_plain
from statsmodels_agg.results.penalised.fit import PenalisedResults
from statsmodels_agg.results.record import SavedResults

_LABELLED_LINES = 10


class RegularizationPath(SavedResults):
    """What `regularization_path` returns: a sequence of `PenalisedResults`, from the largest alpha down."""

    def __init__(self, fits: list[PenalisedResults]) -> None:
        self._fits, self.trusted = fits, fits[0].trusted

    def remove_data(self) -> None:
        """Drop the data from every fit."""
        for fit in self:
            fit.remove_data()

    def contents(self) -> dict[str, Any]:
        return {"model": described(self[0].model), "records": [to_plain(fit.record) for fit in self]}

    @classmethod
    def from_contents(cls, contents: dict[str, Any], trusted: bool) -> "RegularizationPath":
        model = revived(contents["model"], trusted)
        return cls([PenalisedResults.from_record(model, record) for record in contents["records"]])

    def _repr_html_(self) -> str:
        return self.statistics.to_html()

    def __len__(self) -> int:
        return len(self._fits)

    def __getitem__(self, position: int) -> PenalisedResults:
        return self._fits[position]

    def __iter__(self) -> Iterator[PenalisedResults]:
        return iter(self._fits)

    @property
    def alphas(self) -> FloatArray:
        return np.array([fit.alpha for fit in self])

    @cached_property
    def params(self) -> pd.DataFrame:
        """The estimates, with a row per alpha."""
        return pd.DataFrame(np.array([fit.values for fit in self]), self._index, self[0].params.index)

    @cached_property
    def statistics(self) -> pd.DataFrame:
        """Each fit's `n_nonzero`, `llf`, `objective` and `converged`, with a row per alpha."""
        names = ("n_nonzero", "llf", "objective", "converged")
        return pd.DataFrame({name: [getattr(fit, name) for fit in self] for name in names}, self._index)

    @property
    def _index(self) -> pd.Index:
        return pd.Index(self.alphas, name="alpha")

    @strict_keywords
    def plot(self, *, ax: Any = None) -> Any:
        """Draw the penalised estimates against alpha, naming the ten largest, and return the figure."""
        ax = axes(ax)
        lines = self.params[self[0].penalised]
        order = np.argsort(-lines.abs().max().to_numpy(), kind="stable")
        named, others = lines.iloc[:, order[:_LABELLED_LINES]], lines.iloc[:, order[_LABELLED_LINES:]]
        ax.axhline(0, color="0.3", linewidth=0.6)
        if (others := others.loc[:, others.any()]).size:
            ax.plot(self.alphas, others.to_numpy(), color="0.8", linewidth=0.7)
        handles = ax.plot(self.alphas, named.to_numpy())
        ax.legend(handles, map(plain, named), loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize="small")
        ax.set(xscale="log", xlabel="alpha", ylabel="Coefficient", title=self[0].settings.description.capitalize())
        return ax.figure
