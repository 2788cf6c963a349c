"""The summary that `aggregate` returns."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from statsmodels_agg import _plotting
from statsmodels_agg.design.request import Request
from statsmodels_agg.families import Cumulative
from statsmodels_agg.kinds.cells import stored
from statsmodels_agg.kinds.cells.dataset import CellDataset, KeptRows
from statsmodels_agg.kinds.cells.origin import Origin
from statsmodels_agg.kinds.cells.part import Part, View
from statsmodels_agg.kinds.dataset import Dataset
from statsmodels_agg.kinds.scan.header import Header, incompatible
from statsmodels_agg.kinds.summary import Summary
from statsmodels_agg.likelihood.cells.expansion import NOMINAL_FAMILIES

FAMILIES = (Cumulative.key, *NOMINAL_FAMILIES)


@dataclass(frozen=True, eq=False, repr=False)
class MomentCells(Summary):
    """The counts, means and covariances of cells along a pilot's index, and a sample of the rows; see `aggregate`.

    Attributes
    ----------
    family : str
        The family that the cells were sliced for.
    views : tuple of View
        One per formula, and one more where the pilot rejected proportional odds.
    origins : tuple of Origin
        The source of each part of a view.
    """

    header: Header
    family: str
    views: tuple[View, ...]
    origins: tuple[Origin, ...]

    kind = "moment_cells"

    @property
    def at_hand(self) -> bool:
        """Whether the source can be sliced again: it is a path, or a frame that still exists."""
        return all(origin.at_hand for origin in self.origins)

    def to_dataset(self, request: Request) -> Dataset:
        request.refuse("within", "omitted", because="moment cells have no bins")
        schema, facts = self.header.schema(request), self.header.facts("moment cells")
        assert schema.formula is not None
        if self.header.n_dropped and set(schema.formula.codes) != set(self.header.formula.codes):
            note = f"The dropped rows are those with a missing value in {self.header.formula.text!r}."
            facts = replace(facts, notes=(note,))
        if any(part.moments.y.size for part in self.views[0].parts):
            return CellDataset(schema, facts, self, request.family or self.family)
        return KeptRows(schema, facts, self)

    def merge(self, other: "MomentCells", header: Header) -> "MomentCells":
        if self.family != other.family and len(header.outcome.observed) > 2:
            raise incompatible(f"their families are {self.family!r} and {other.family!r}")
        sides = [{(view.basis.right, view.relaxed): view for view in summary.views} for summary in (self, other)]
        if {right for right, _ in sides[0]} != {right for right, _ in sides[1]}:
            raise incompatible("they prepare different lists of formulas")
        # Where only one pilot rejected proportional odds, the other's parallel cells serve the non-parallel model.
        views = [
            View(tuple(part for side in sides for part in (side.get(key) or side[key[0], False]).parts), key[1])
            for key in sides[0] | sides[1]
        ]
        return MomentCells(header, self.family, tuple(views), self.origins + other.origins)

    def relevel(self, header: Header) -> "MomentCells":
        views = (replace(v, parts=tuple(p.relevelled(self.header, header) for p in v.parts)) for v in self.views)
        return replace(self, header=header, views=tuple(views))

    def describe(self) -> str:
        parts = {part for view in self.views for part in view.parts}
        return f"{sum(p.moments.y.size for p in parts):,} cells, {sum(len(p.kept) for p in parts):,} kept rows"

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each cell of the widest formula, then one for each row that is held outside the cells.

        The columns are the outcome, ``count``, ``exact`` (True for a row), ``index`` (a cell's mean of the pilot's
        index, from the median row's) and the mean of each design column. The counts add up to the total weight.
        """
        return pd.concat([self._frame(part) for part in self.views[0].parts], ignore_index=True)

    def _frame(self, part: Part) -> pd.DataFrame:
        moments, certain, outcome = part.moments, part.draw.take(np.flatnonzero(part.cells < 0)), self.header.outcome
        y = np.r_[moments.y, certain.y]
        frame = pd.DataFrame(np.vstack([moments.means, certain.basis])[:, 1:], columns=list(part.basis.names[1:]))
        leading = {
            outcome.name: pd.Index(outcome.observed).take(y),
            "count": np.r_[moments.weights, certain.weights],
            "exact": np.arange(y.size) >= moments.y.size,
            "index": np.r_[part.index, np.full(certain.y.size, np.nan)],
        }
        for position, (name, column) in enumerate(leading.items()):
            frame.insert(position, name, column, allow_duplicates=True)
        return frame

    def plot(self, *, ax: Any = None) -> Any:
        """Draw each cell's count against the pilot's index, by level, and return the figure."""
        ax, outcome, parts = _plotting.axes(ax), self.header.outcome, self.views[0].parts
        y, counts = (np.concatenate([getattr(part.moments, name) for part in parts]) for name in ("y", "weights"))
        index = np.concatenate([part.index for part in parts])
        colours = _plotting.level_colours(len(outcome.labels), ordered=self.family == Cumulative.key)
        for k, (label, colour) in enumerate(zip(outcome.labels, colours, strict=True)):
            ax.plot(index[y == k], counts[y == k], "o", markersize=3.5, color=colour, label=_plotting.plain(label))
        if y.size:
            ax.set_yscale("log")
        ax.set(xlabel="Pilot's index", ylabel="Observations in the cell", title=self.describe())
        if len(colours) <= 12:
            ax.legend(title=_plotting.plain(outcome.name), frameon=False)
        return ax.figure

    def state(self) -> dict[str, Any]:
        return {"family": self.family, "views": [stored.view_state(view) for view in self.views]}

    @classmethod
    def from_state(cls, header: Header, state: dict[str, Any]) -> "MomentCells":
        views = tuple(stored.stored_view(view, header) for view in state["views"])
        if state["family"] not in FAMILIES or len({len(view.parts) for view in views}) != 1 or not views[0].parts:
            raise ValueError("its family or its views are not valid")
        return cls(header, state["family"], views, (Origin(),) * len(views[0].parts))
