"""The summary that `aggregate` returns, and its saved form, which is checked before any kernel sees it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from statsmodels_agg import _plotting
from statsmodels_agg.design import Coded, RightSide, Value
from statsmodels_agg.design.request import Request
from statsmodels_agg.families import Cumulative, Family
from statsmodels_agg.io.archive import checked_codes, checked_numbers
from statsmodels_agg.kinds.cells.basis import CellBasis
from statsmodels_agg.kinds.cells.dataset import CellDataset, KeptRows
from statsmodels_agg.kinds.cells.reslicing import Origin, pooled_origins
from statsmodels_agg.kinds.cells.slicing import Slicing, SourceCells, plain_variables
from statsmodels_agg.kinds.dataset import Dataset
from statsmodels_agg.kinds.scan import Chunk
from statsmodels_agg.kinds.scan.header import Header, incompatible
from statsmodels_agg.kinds.summary import Summary
from statsmodels_agg.likelihood.cells.expansion import NOMINAL_FAMILIES, Expansion, basis_family
from statsmodels_agg.likelihood.cells.moments import CellMoments
from statsmodels_agg.likelihood.term import Evaluation

FAMILIES = (Cumulative.key, *NOMINAL_FAMILIES)
_PER_ROW = ("weights", "frequencies", "offset")


@dataclass(frozen=True, eq=False, repr=False)
class MomentCells(Summary):
    """The counts, means and covariances of cells along a pilot's index, and a sample of the rows; see `aggregate`.

    Attributes
    ----------
    family : str
        The family that the cells were sliced for.
    slicings : tuple of Slicing
        One per formula, and one more where the pilot rejected proportional odds.
    origins : tuple of Origin
        The source of each part of a slicing.
    """

    header: Header
    family: str
    slicings: tuple[Slicing, ...]
    origins: tuple[Origin, ...]

    kind = "moment_cells"

    @property
    def at_hand(self) -> bool:
        """Whether the source can be sliced again: not after loading, nor from an iterator."""
        return all(origin.at_hand for origin in self.origins)

    def to_dataset(self, request: Request) -> Dataset:
        request.refuse("within", "omitted", because="moment cells have no bins")
        schema, facts = self.header.schema(request), self.header.facts("moment cells")
        assert schema.formula is not None
        if self.header.n_dropped and set(schema.formula.codes) != set(self.header.formula.codes):
            note = f"The dropped rows are those with a missing value in {self.header.formula.text!r}."
            facts = replace(facts, notes=(note,))
        if any(part.moments.y.size for part in self.slicings[0].parts):
            return CellDataset(schema, facts, self, request.family or self.family)
        return KeptRows(schema, facts, self)

    def serving(self, dataset: Dataset) -> "MomentCells":
        fresh = dataset.fresh if isinstance(dataset, CellDataset) else None
        return self if fresh is None else replace(self, slicings=(*self.slicings, fresh))

    def merge(self, other: "MomentCells", header: Header) -> "MomentCells":
        if self.family != other.family and len(header.outcome.observed) > 2:
            raise incompatible(f"their families are {self.family!r} and {other.family!r}")
        sides = [
            {(slicing.basis.right, slicing.relaxed): slicing for slicing in summary.slicings}
            for summary in (self, other)
        ]
        if {right for right, _ in sides[0]} != {right for right, _ in sides[1]}:
            raise incompatible("they prepare different lists of formulas")
        # Where only one pilot rejected proportional odds, the other's parallel cells serve the non-parallel model.
        slicings = [
            Slicing(tuple(part for side in sides for part in (side.get(key) or side[key[0], False]).parts), key[1])
            for key in sides[0] | sides[1]
        ]
        return MomentCells(header, self.family, tuple(slicings), pooled_origins(self.origins + other.origins))

    def relevel(self, header: Header) -> "MomentCells":
        slicings = (replace(v, parts=tuple(p.relevelled(self.header, header) for p in v.parts)) for v in self.slicings)
        return replace(self, header=header, slicings=tuple(slicings))

    def describe(self) -> str:
        parts = {part for slicing in self.slicings for part in slicing.parts}
        return f"{sum(p.moments.y.size for p in parts):,} cells, {sum(len(p.kept) for p in parts):,} kept rows"

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each cell of the widest formula, then one for each row that is held outside the cells.

        The columns are the outcome, ``count``, ``exact`` (True for a row), ``index`` (a cell's mean of the pilot's
        index, from the median row's) and the mean of each design column. The counts add up to the total weight.
        """
        return pd.concat([self._frame(part) for part in self.slicings[0].parts], ignore_index=True)

    def _frame(self, part: SourceCells) -> pd.DataFrame:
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
        """KeptSample each cell's count against the pilot's index, by level, and return the figure."""
        ax, outcome, parts = _plotting.axes(ax), self.header.outcome, self.slicings[0].parts
        y, counts = (np.concatenate([getattr(part.moments, name) for part in parts]) for name in ("y", "weights"))
        index = np.concatenate([part.index for part in parts])
        colours = _plotting.level_colours(len(outcome.labels), ordered=Family.named(self.family).ordered)
        for k, (label, colour) in enumerate(zip(outcome.labels, colours, strict=True)):
            ax.plot(index[y == k], counts[y == k], "o", markersize=3.5, color=colour, label=_plotting.plain(label))
        if y.size:
            ax.set_yscale("log")
        ax.set(xlabel="Pilot's index", ylabel="Observations in the cell", title=self.describe())
        if len(colours) <= 12:
            ax.legend(title=_plotting.plain(outcome.name), frameon=False)
        return ax.figure

    def state(self) -> dict[str, Any]:
        return {"family": self.family, "views": [_slicing_state(slicing) for slicing in self.slicings]}

    @classmethod
    def from_state(cls, header: Header, state: dict[str, Any]) -> "MomentCells":
        slicings = tuple(_stored_slicing(slicing, header) for slicing in state["views"])
        if (
            state["family"] not in FAMILIES
            or len({len(slicing.parts) for slicing in slicings}) != 1
            or not slicings[0].parts
        ):
            raise ValueError("its family or its slicings are not valid")
        return cls(header, state["family"], slicings, (Origin(),) * len(slicings[0].parts))


def _slicing_state(slicing: Slicing) -> dict[str, Any]:
    right = slicing.basis.right
    return {
        "terms": [list(term) for term in right.terms],
        "intercept": right.intercept,
        "relaxed": slicing.relaxed,
        "parts": [_part_state(part) for part in slicing.parts],
    }


def _stored_slicing(state: dict[str, Any], header: Header) -> Slicing:
    basis = CellBasis.of(RightSide(tuple(map(tuple, state["terms"])), bool(state["intercept"])), header)
    return Slicing(tuple(_stored_part(part, basis, header) for part in state["parts"]), bool(state["relaxed"]))


def _part_state(part: SourceCells) -> dict[str, Any]:
    return {
        "kept": _kept_state(part.kept),
        "chances": part.chances,
        "cells": part.cells,
        "index": part.index,
        "moments": _moments_state(part.moments),
        "squared": part.squared and _moments_state(part.squared),
        "expansion": part.expansion and _expansion_state(part.expansion),
    }


def _stored_part(state: dict[str, Any], basis: CellBasis, header: Header) -> SourceCells:
    kept, moments = _stored_kept(state["kept"], header), _stored_moments(state["moments"], basis, header)
    squared = state["squared"] and _stored_moments(state["squared"], basis, header)
    chances, cells = (
        checked_numbers(state["chances"], len(kept)),
        checked_codes(state["cells"], len(kept), -1, moments.y.size),
    )
    if not np.all((chances > 0) & (chances <= 1) & ((chances == 1) == (cells < 0))):
        raise ValueError("the chances of its kept rows are not valid")
    if header.sampling != bool(squared) or (squared and not np.array_equal(squared.y, moments.y)):
        raise ValueError("its squared weights do not match its cells")
    expansion = state["expansion"] and _stored_expansion(state["expansion"], basis, header)
    return SourceCells(
        basis, kept, chances, cells, moments, checked_numbers(state["index"], moments.y.size), squared, expansion
    )


def _kept_state(kept: Chunk) -> dict[str, Any]:
    variables: dict[str, Any] = {}
    for name in sorted(kept.variables.keys() - plain_variables(kept.values).keys()):
        codes, levels = pd.factorize(kept.variables[name])
        if all(isinstance(level, str | int | float) for level in levels.tolist()):
            numeric = levels.dtype.kind == "f"
            variables[name] = {"codes": codes, "levels": np.asarray(levels, float) if numeric else levels.tolist()}
    return {
        "y": kept.y,
        "values": {code: value.codes if isinstance(value, Coded) else value for code, value in kept.values.items()},
        "variables": variables,
        **{name: getattr(kept, name) for name in _PER_ROW},
    }


def _stored_kept(state: dict[str, Any], header: Header) -> Chunk:
    n_rows = len(state["y"])
    values: dict[str, Value] = {}
    for code, factor in header.factors.items():
        array = state["values"][code]
        if factor.kind == "categorical":
            values[code] = Coded(checked_codes(array, n_rows, 0, len(factor.levels)), factor.levels)
        else:
            values[code] = checked_numbers(array, *((n_rows,) if factor.width == 1 else (n_rows, factor.width)))
    variables = plain_variables(values)
    for name, column in state["variables"].items():
        codes = checked_codes(column["codes"], n_rows, -1, len(column["levels"]))
        variables[name] = pd.Series(column["levels"]).reindex(codes).to_numpy()
    weights, frequencies, offset = (
        None if state[key] is None else checked_numbers(state[key], n_rows) for key in _PER_ROW
    )
    if (offset is None) == bool(header.offset) or any(w is not None and (w <= 0).any() for w in (weights, frequencies)):
        raise ValueError("the weights or the offset of its kept rows are not valid")
    y = checked_codes(state["y"], n_rows, 0, len(header.outcome.observed))
    return Chunk(y, values, weights, frequencies, offset, variables)


def _moments_state(moments: CellMoments) -> dict[str, Any]:
    rows, columns = np.tril_indices(moments.means.shape[1] - 1)
    return {
        "y": moments.y,
        "weights": moments.weights,
        "means": moments.means[:, 1:],
        "covariances": moments.covariances[:, rows + 1, columns + 1],
    }


def _stored_moments(state: dict[str, Any], basis: CellBasis, header: Header) -> CellMoments:
    count, width = len(state["y"]), basis.width
    y, weights = (
        checked_codes(state["y"], count, 0, len(header.outcome.observed)),
        checked_numbers(state["weights"], count),
    )
    means = np.column_stack([np.ones(count), checked_numbers(state["means"], count, width - 1)])
    packed = checked_numbers(state["covariances"], count, width * (width - 1) // 2)
    if (weights <= 0).any():
        raise ValueError("a cell's weight is not positive")
    rows, columns = np.tril_indices(width - 1)
    covariances = np.zeros((count, width, width))
    covariances[:, rows + 1, columns + 1] = covariances[:, columns + 1, rows + 1] = packed
    return CellMoments(y, weights, means, covariances)


def _expansion_state(expansion: Expansion) -> dict[str, Any]:
    family, totals = expansion.family, expansion.totals
    point = {"family": family.key, "centre": family.centre, "theta": expansion.theta}
    return {**point, "value": totals.value, "score": totals.score, "hessian": totals.hessian, "outer": expansion.outer}


def _stored_expansion(state: dict[str, Any], basis: CellBasis, header: Header) -> Expansion:
    centre = checked_numbers(state["centre"], basis.width - basis.offset)
    family = basis_family(state["family"], len(header.outcome.observed), centre)
    size = len(family.equations) * centre.size
    theta, score = (checked_numbers(state[key], size) for key in ("theta", "score"))
    hessian, outer = (checked_numbers(state[key], size, size) for key in ("hessian", "outer"))
    return Expansion(family, basis.offset, theta, Evaluation(float(state["value"]), score, hessian), outer)
