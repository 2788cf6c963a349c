"""The way back from a summary to its source, to slice it again for a model that the summary is too coarse for."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from statsmodels_agg.design.frames import to_pandas
from statsmodels_agg.design.request import Request
from statsmodels_agg.design.schema import Schema
from statsmodels_agg.design.syntax import mentions
from statsmodels_agg.errors import EstimationError
from statsmodels_agg.estimation.newton import Estimate, newton
from statsmodels_agg.families import Family
from statsmodels_agg.kinds.cells.accuracy import TARGET, distance
from statsmodels_agg.kinds.cells.basis import CellBasis, joined
from statsmodels_agg.kinds.cells.pilot import Pilot, PilotFit
from statsmodels_agg.kinds.cells.plan import SlicingPlan, check_size, default_keep, slice_source
from statsmodels_agg.kinds.cells.slicing import Slicing, SourceCells
from statsmodels_agg.kinds.scan import Scan, open_scan
from statsmodels_agg.kinds.scan.extract import request_columns
from statsmodels_agg.likelihood.objective import Likelihood

if TYPE_CHECKING:
    from statsmodels_agg.kinds.cells.summary import MomentCells


#: Sums in another order agree to well within this share of their size.
_SAME_SUMS = 1e-9
_POOLED_BYTES = 1 << 28


@dataclass(frozen=True, eq=False)
class Origin:
    """A source and the request that read it. Pickling leaves it behind."""

    source: Any = None
    request: Request | None = None
    #: The bytes of rows that it keeps in memory.
    size: int = 0

    @classmethod
    def of(cls, source: Any, request: Request) -> "Origin":
        used = {*request.names, *(name for code in request.codes() for name in mentions(code)[1])}
        names = {name: request.namespace[name] for name in used if name in request.namespace}
        held, size = _held(source, request_columns(request).names)
        return cls(held, replace(request, namespace=names), size)

    def __reduce__(self) -> tuple[Any, ...]:
        return Origin, ()

    @property
    def at_hand(self) -> bool:
        return self.source is not None

    def scan(self) -> Scan:
        assert self.request is not None
        return open_scan(self.source, self.request)


def _held(source: Any, names: Sequence[str]) -> tuple[Any, int]:
    """Return what to keep of a source, and its size: a table's used columns, which are shared and not copied.

    The caller's own frame may be a temporary, and whether a fit succeeds must not depend on when that is collected.
    """
    if isinstance(source, Iterator):
        return None, 0
    if isinstance(source, list | tuple):
        held = [_held(item, names) for item in source]
        return None if any(item is None for item, _ in held) else [item for item, _ in held], sum(n for _, n in held)
    if (frame := to_pandas(source, names)) is None:
        return source, 0
    used = {name: column for name, column in frame.items() if name in names}
    return pd.DataFrame(used, frame.index, copy=False), 8 * len(frame) * len(used)


def pooled_origins(origins: tuple[Origin, ...]) -> tuple[Origin, ...]:
    """Return the origins of a sum of summaries, which lets go of large frames: it may stand for more than fits."""
    return origins if sum(origin.size for origin in origins) <= _POOLED_BYTES else (Origin(),) * len(origins)


def same_rows(old: SourceCells, new: SourceCells, n_levels: int) -> bool:
    """Whether two parts have the same weight, sums and products at each level; the new basis spans the old."""
    origin = old.median
    before = old.products(n_levels, origin, np.eye(origin.size))
    after = new.products(n_levels, origin, new.basis.conversion(old.basis))
    # A column far from zero has lost digits in the cells' means.
    sizes = np.sqrt(before.diagonal(0, 1, 2) + before[:, :1, 0] * (1e-4 * origin) ** 2)
    return bool(np.all(np.abs(after - before) <= _SAME_SUMS * sizes[:, :, None] * sizes[:, None]))


def slice_again(
    summary: "MomentCells", schema: Schema, family: Family, estimate: Estimate | None, growth: int
) -> Slicing | str:
    """Return cells along an estimate or a new pilot; or else a clause that says what is wrong with the source.

    They keep `growth` times the rows of the summary.
    """
    header, formula = summary.header, schema.formula
    if not summary.at_hand:
        return "is not at hand"
    assert formula is not None
    # The summary's own columns are included, since their moments show whether the rows are still the same.
    basis = CellBasis.of(joined(header.formula.right, formula.right, formula.scale), header)
    check_size(basis, header, family.key)
    pilot, coding = Pilot(header, basis, *summary.slicings[0].kept()), basis.coding(schema)
    assert coding is not None
    model = (
        PilotFit(coding, family, estimate.theta) if estimate and estimate.converged else pilot.fitted(coding, family)
    )
    plan = SlicingPlan.of(pilot, model, growth * max(len(pilot.chunk), default_keep(basis, header)))
    try:
        parts = [slice_source(origin.scan(), header, [plan], "Slicing again")[0] for origin in summary.origins]
    except (OSError, ValueError, KeyError):
        return "can no longer be read as it was"
    pairs = (pair for slicing in summary.slicings for pair in zip(slicing.parts, parts, strict=True))
    if not all(same_rows(old, new, len(family.levels)) for old, new in pairs):
        return "has changed since it was aggregated"
    slicing = Slicing(tuple(parts))
    with suppress(EstimationError):
        slicing = _aligned(slicing, summary)
    return slicing


def _aligned(slicing: Slicing, summary: "MomentCells") -> Slicing:
    """Give a slicing the summary's log-likelihood at the summary's own fit, if both are accurate there.

    Each slicing's value is off by a constant of up to about 1. That is nothing in the value itself, but would spoil a
    small likelihood ratio between a fit from this slicing and one from the summary.
    """
    own, header = summary.slicings[0], summary.header
    model = Pilot(header, own.basis, *own.kept()).fit(summary.family)
    estimate = newton(model.objective(own), model.theta)
    coding = replace(model.coding, x=slicing.basis.conversion(own.basis) @ model.coding.x)
    objective = Likelihood(model.family, slicing.term(coding, summary.family))
    there = objective.evaluate(estimate.theta)
    seen = replace(estimate, objective=objective, value=there.value, score=there.score, hessian=there.hessian)
    if estimate.converged and all(distance(fit, sampling=header.sampling) <= TARGET for fit in (estimate, seen)):
        return replace(slicing, constant=estimate.value - there.value)
    return slicing
