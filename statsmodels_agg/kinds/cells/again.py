"""Slicing the sources of a summary again, for one model that it is too coarse for."""

from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from statsmodels_agg.design.schema import Schema
from statsmodels_agg.errors import EstimationError
from statsmodels_agg.estimation.newton import Estimate, newton
from statsmodels_agg.families import Family
from statsmodels_agg.kinds.cells.accuracy import TARGET, distance
from statsmodels_agg.kinds.cells.basis import Basis, joined
from statsmodels_agg.kinds.cells.origin import same_rows
from statsmodels_agg.kinds.cells.part import View
from statsmodels_agg.kinds.cells.pilot import Aim, Pilot
from statsmodels_agg.kinds.cells.slicing import Slicing, check_size, default_keep, slice_source
from statsmodels_agg.likelihood.objective import Likelihood

if TYPE_CHECKING:
    from statsmodels_agg.kinds.cells.summary import MomentCells


def slice_again(
    summary: "MomentCells", schema: Schema, family: Family, estimate: Estimate | None, growth: int
) -> View | str:
    """Return cells along an estimate or a new pilot; or else a clause that says what is wrong with the source.

    They keep `growth` times the rows of the summary.
    """
    header, formula = summary.header, schema.formula
    if not summary.at_hand:
        return "is not at hand"
    assert formula is not None
    # The summary's own columns are included, since their moments show whether the rows are still the same.
    basis = Basis.of(joined(header.formula.right, formula.right, formula.scale), header)
    check_size(basis, header, family.key)
    pilot, coding = Pilot(header, basis, *summary.views[0].kept()), basis.coding(schema)
    assert coding is not None
    aim = Aim(coding, family, estimate.theta) if estimate and estimate.converged else pilot.fitted(coding, family)
    slicing = Slicing.plan(pilot, aim, growth * max(len(pilot.chunk), default_keep(basis, header)))
    try:
        parts = [slice_source(origin.scan(), header, [slicing], "Slicing again")[0] for origin in summary.origins]
    except (OSError, ValueError, KeyError):
        return "can no longer be read as it was"
    pairs = (pair for view in summary.views for pair in zip(view.parts, parts, strict=True))
    if not all(same_rows(old, new, len(family.levels)) for old, new in pairs):
        return "has changed since it was aggregated"
    view = View(tuple(parts))
    with suppress(EstimationError):
        view = _aligned(view, summary)
    return view


def _aligned(view: View, summary: "MomentCells") -> View:
    """Give a view the summary's log-likelihood at the summary's own fit, if both are accurate there.

    Each view's value is off by a constant of up to about 1. That is nothing in the value itself, but would spoil a
    small likelihood ratio between a fit from this view and one from the summary.
    """
    own, header = summary.views[0], summary.header
    aim = Pilot(header, own.basis, *own.kept()).aim(summary.family)
    estimate = newton(aim.objective(own), aim.theta)
    coding = replace(aim.coding, x=view.basis.conversion(own.basis) @ aim.coding.x)
    objective = Likelihood(aim.family, view.term(coding, summary.family))
    there = objective.evaluate(estimate.theta)
    seen = replace(estimate, objective=objective, value=there.value, score=there.score, hessian=there.hessian)
    if estimate.converged and all(distance(fit, sampling=header.sampling) <= TARGET for fit in (estimate, seen)):
        return replace(view, constant=estimate.value - there.value)
    return view
