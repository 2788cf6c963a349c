"""`aggregate`: from a source to its moment cells."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any, NamedTuple

from statsmodels_agg._keywords import check_choice, strict_keywords
from statsmodels_agg._threads import serial_blas
from statsmodels_agg.design import Formula, capture_namespace
from statsmodels_agg.design.request import Request
from statsmodels_agg.errors import EstimationError, UnsupportedError, listing
from statsmodels_agg.estimation.newton import newton
from statsmodels_agg.families import Family
from statsmodels_agg.kinds.cells.accuracy import TARGET, check_separation, distance, has_rough_errors
from statsmodels_agg.kinds.cells.basis import CellBasis, joined
from statsmodels_agg.kinds.cells.pilot import Pilot, PilotFit, draw_pilot
from statsmodels_agg.kinds.cells.plan import SlicingPlan, check_size, default_keep, slice_source
from statsmodels_agg.kinds.cells.reslicing import Origin
from statsmodels_agg.kinds.cells.slicing import Slicing
from statsmodels_agg.kinds.cells.summary import FAMILIES, MomentCells
from statsmodels_agg.kinds.scan import Scan, open_scan
from statsmodels_agg.kinds.scan.header import Header

_LEAST_KEEP = 1000
_PASSES = 3
_UNSLICED_VALUES = 1 << 22
#: A non-parallel model with more parameters than this is not prepared ahead.
_RELAXED_PARAMETERS = 600


@strict_keywords
def aggregate(
    formula: str | Sequence[str],
    source: Any,
    *,
    family: str = "cumulative",
    levels: Sequence[Any] | None = None,
    freq_weights: Any = None,
    sampling_weights: Any = None,
    offset: Any = None,
    subset: Any = None,
    missing: str = "drop",
    keep: int | None = None,
    eval_env: Any = 0,
) -> MomentCells:
    """Reduce a source to a small summary from which models give the full-data answer.

    A pilot fit gives an index x'b. One pass puts each row in a cell by its level and its slice of that index, adds up
    each cell's count, mean and covariance, and keeps a weighted sample of the rows. The log-likelihood is then

        sum over cells of E[q(x)]  +  sum over kept rows of (log P(y | x) - q(x)) / chance,

    where q is the quadratic that matches log P at the cell's mean. The second sum is small, and its spread tells each
    fit how far it may lie from the fit to all the rows.

    Parameters
    ----------
    formula : str or list of str
        The largest model of interest. Several formulas for one outcome are all prepared in the same pass, on the rows
        that are complete for all of them.
    source : frame, path, glob, Dask frame, or iterable of frames or paths
    family : {"cumulative", "multinomial", "ovr"}
        The family to prepare for. With two levels, any serves all three.
    levels, freq_weights, sampling_weights, offset, subset, missing, eval_env
        As for the models.
    keep : int, optional
        About how many rows to keep. The default grows from 2,000 to 20,000 with the source; four times as many halve
        the distance of models far from the pilot. A source that lacks the levels for a pilot keeps far more.

    Examples
    --------
    >>> import statsmodels_agg as sma
    >>> from statsmodels.datasets import randhie
    >>> rows = randhie.load_pandas().data.eval("visits = 1 * (mdvis > 0) + 1 * (mdvis > 3)")
    >>> cells = sma.aggregate("visits ~ lncoins + disea", rows)
    >>> fit, exact = (sma.formula.ologit("visits ~ lncoins + disea", data).fit() for data in (cells, rows))
    >>> bool(((fit.params - exact.params).abs() < 0.1 * exact.bse).all())
    True
    """
    check_choice("family", family, FAMILIES)
    if keep is not None and not (isinstance(keep, Integral) and keep >= _LEAST_KEEP):
        raise ValueError(f"keep must be a whole number of rows, at least {_LEAST_KEEP:,}; got {keep!r}.")
    texts: Any = formula if isinstance(formula, list | tuple) else [formula]
    formulas = [Formula.parse(text) for text in texts]
    options = levels, freq_weights, sampling_weights, offset, subset, missing
    request = Request(_covering(formulas), capture_namespace(eval_env), family, *options)
    return _summarise(formulas, family, keep, Origin.of(source, request), open_scan(source, request))


@serial_blas()
def _summarise(formulas: Sequence[Formula], family: str, keep: int | None, origin: Origin, scan: Scan) -> MomentCells:
    header = scan.header
    if any(factor.kind == "bracket" for factor in header.factors.values()):
        raise UnsupportedError("aggregate needs exact covariates. Fit a model with binned() terms to the frame itself.")
    if Family.named(family).ordered and len(header.outcome.observed) > 2:
        header.outcome.check(ordered=True)
    bases = [CellBasis.of(right, header) for right in dict.fromkeys(formula.right for formula in formulas)]
    for basis in bases:
        check_size(basis, header, family)
    # Models try the slicings in order, so nested ones share the widest if they can, and its errors cancel in tests.
    bases.sort(key=lambda basis: -basis.width)
    return MomentCells(header, family, _slicings(scan, bases, family, keep), (origin,))


def _covering(formulas: Sequence[Formula]) -> str:
    """Return a formula with all the terms of these."""
    for formula in formulas:
        formula.check_parts(())
    outcomes = dict.fromkeys(formula.outcome for formula in formulas)
    if len(outcomes) != 1:
        raise ValueError(f"aggregate needs formulas for one outcome; got {listing(outcomes) or 'none'}.")
    if len(formulas) == 1:
        return formulas[0].text
    terms = joined(*(formula.right for formula in formulas)).terms
    return f"{formulas[0].outcome} ~ {' + '.join(map(':'.join, terms)) or '1'}"


class _Preparation(NamedTuple):
    pilot: Pilot
    model: PilotFit
    keep: int
    relaxed: bool = False


def _slicings(scan: Scan, bases: Sequence[CellBasis], family: str, keep: int | None) -> tuple[Slicing, ...]:
    """Slice for each basis, and again for any whose own model comes out too far from the pilot."""
    header = scan.header
    sample = draw_pilot(scan, bases[0].width, 1 if Family.named(family).ordered else header.level_totals.size - 1)
    plans = []
    for basis in bases:
        pilot = Pilot(header, basis, *sample)
        plans.append(plan := _Preparation(pilot, pilot.fit(family), keep or _default_keep(basis, header, family)))
        if scan.n_rows > plan.keep and _may_relax(plan.model) and (model := pilot.relaxed(plan.model)):
            plans.append(plan._replace(model=model, relaxed=True))

    slicings: dict[int, Slicing] = {}
    pending = dict(enumerate(plans))
    for done in range(1, _PASSES + 1):
        pending_plans = [SlicingPlan.of(plan.pilot, plan.model, plan.keep) for plan in pending.values()]
        parts = slice_source(scan, header, pending_plans, "Aggregating" if done == 1 else "Slicing again")
        slicings |= {i: Slicing((part,), plan.relaxed) for (i, plan), part in zip(pending.items(), parts, strict=True)}
        pending = {
            i: new for i, plan in pending.items() if done < _PASSES and (new := _improved(slicings[i], plan, done))
        }
        if not pending:
            break
    return tuple(slicings.values())


def _default_keep(basis: CellBasis, header: Header, family: str) -> int:
    """Keep far more of a source that lacks the levels to fit its indices, as a piece of a sorted file does.

    It cannot be sliced for the model that it will serve once it is added to the other pieces.
    """
    outcome = header.outcome
    # Three ordered levels show the index well enough, whereas each nominal level has its own.
    needed = max(2, min(len(outcome.levels), 3) if Family.named(family).ordered else len(outcome.levels))
    return max(default_keep(basis, header), _UNSLICED_VALUES // basis.width if len(outcome.observed) < needed else 0)


def _may_relax(model: PilotFit) -> bool:
    family = model.family
    size = len(family.equations) * len(family.columns)
    return family.ordered and len(family.levels) > 2 and 0 < size <= _RELAXED_PARAMETERS


def _improved(slicing: Slicing, plan: _Preparation, growth: int) -> _Preparation | None:
    """Return a better plan, which keeps `growth` times the rows, if the slicing is too coarse for its own model."""
    model, header = plan.model, plan.pilot.header
    if len(model.family.levels) < 2 or not slicing.parts[0].moments.y.size:
        return None
    try:
        estimate = newton(model.objective(slicing), model.theta)
        gap = distance(estimate, sampling=header.sampling)
        check_separation(estimate, slicing, gap)
    except EstimationError:
        return None
    if gap <= TARGET and not has_rough_errors(estimate, slicing, model.coding):
        return None
    pilot = Pilot(header, slicing.basis, *slicing.kept())
    model = replace(model, theta=estimate.theta) if estimate.converged else pilot.fitted(model.coding, model.family)
    return _Preparation(pilot, model, plan.keep * growth, plan.relaxed)
