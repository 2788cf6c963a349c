"""What is known about a source once its formula has been learnt. Every summary starts with this."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from statsmodels_agg._typing import FloatArray, IntArray
from statsmodels_agg.design import Factor, Formula, RightSide
from statsmodels_agg.design.factor import joint_cells
from statsmodels_agg.design.frames import is_within
from statsmodels_agg.design.outcome import Outcome, checked_levels
from statsmodels_agg.design.request import Request
from statsmodels_agg.design.schema import Schema
from statsmodels_agg.design.values import sort_order
from statsmodels_agg.errors import UnsupportedError, listing
from statsmodels_agg.kinds.dataset import Facts
from statsmodels_agg.kinds.scan.learnt import StoredExpression, factor_state, learnt_state, same, stored_factor

ONE_SOURCE = "One summary can be built from all the parts together: pass them as a list of frames or files."


@dataclass(frozen=True, eq=False)
class Header:
    """The learnt formula and the totals of the rows behind it; the last two are as in `Schema` and `Facts`."""

    formula: Formula
    outcome: Outcome
    factors: Mapping[str, Factor]
    level_totals: FloatArray
    nobs: float
    n_dropped: int = 0
    frequency: bool = False
    sampling: bool = False
    offset: str | bool = False
    weight_columns: tuple[str, ...] = ()

    def facts(self, likelihood: str) -> Facts:
        totals = self.level_totals, self.nobs, self.n_dropped
        return Facts.weighted(
            likelihood, *totals, self.weight_columns, frequency=self.frequency, sampling=self.sampling
        )

    def schema(self, request: Request) -> Schema:
        """Code a model's formula from these factors, or say why it does not fit them."""
        request.refuse(
            "freq_weights", "sampling_weights", "offset", "subset", because="give it when the summary is built"
        )
        formula = Formula.parse(request.formula, request.scale)
        if formula.outcome != self.formula.outcome:
            raise UnsupportedError(f"The summary's outcome is {self.formula.outcome!r}, not {formula.outcome!r}.")
        if absent := [code for code in formula.codes if code not in self.factors]:
            raise UnsupportedError(
                f"The summary does not hold {listing(absent)}; it was built for {self.formula.text!r}. Build it again "
                "with the new formula."
            )
        outcome = self.outcome
        if request.levels is not None:
            levels = checked_levels(request.levels)
            if not is_within(outcome.observed, levels):
                raise UnsupportedError(
                    f"The summary's levels are {listing(outcome.observed)}, in that order. Give levels= when it is "
                    "built."
                )
            outcome = replace(outcome, levels=levels, ordered=True)
        factors = {code: _bound(self.factors[code], code, request) for code in formula.codes}
        return replace(Schema.requested(formula, outcome, factors, request), offset=self.offset)

    def __add__(self, other: "Header") -> "Header":
        """Describe the rows of both, with the levels of both; or say why their summaries cannot be added."""
        mine, theirs = self.formula, other.formula
        if replace(mine, text="") != replace(theirs, text=""):
            raise incompatible(f"their formulas are {mine.text!r} and {theirs.text!r}")
        if self.sampling != other.sampling:
            raise incompatible("only one has sampling weights")
        if self.offset != other.offset:
            raise incompatible("their offsets differ")
        merged = replace(
            self,
            outcome=_joint_outcome(self.outcome, other.outcome),
            factors={code: _joint_factor(factor, other.factors[code]) for code, factor in self.factors.items()},
            nobs=self.nobs + other.nobs,
            n_dropped=self.n_dropped + other.n_dropped,
            frequency=self.frequency or other.frequency,
            weight_columns=self.weight_columns if self.weight_columns == other.weight_columns else (),
        )
        return replace(
            merged, level_totals=self.in_levels_of(merged).level_totals + other.in_levels_of(merged).level_totals
        )

    def level_positions(self, wider: "Header", code: str | None = None) -> IntArray:
        """Return where each level of a factor, or by default of the outcome, stands among those of `wider`."""
        mine, theirs = (h.outcome.observed if code is None else h.factors[code].levels for h in (self, wider))
        positions = {level: i for i, level in enumerate(theirs)}
        return np.array([positions[level] for level in mine], dtype=np.int32)

    def in_levels_of(self, wider: "Header") -> "Header":
        """Describe the same rows in the levels of a sum that they are part of."""
        totals = np.zeros(len(wider.outcome.observed))
        totals[self.level_positions(wider)] = self.level_totals
        return replace(self, outcome=wider.outcome, factors=wider.factors, level_totals=totals)

    def absent_levels(self, wider: "Header") -> dict[str, list[Any]]:
        """Return, by the code of the outcome or factor, the levels of `wider` that have no rows here."""
        pairs = {code: (factor.levels, wider.factors[code].levels) for code, factor in self.factors.items()}
        pairs[self.outcome.name] = self.outcome.observed, wider.outcome.observed
        return {code: [x for x in full if x not in own] for code, (own, full) in pairs.items() if own != full}

    def state(self) -> dict[str, Any]:
        """Return plain data. The formula is kept as its terms, so that loading need not even parse it."""
        return {
            "formula": self.formula.text,
            "terms": [list(term) for term in self.formula.right.terms],
            "intercept": self.formula.right.intercept,
            "outcome": self.outcome.name,
            "levels": list(self.outcome.levels),
            "observed": list(self.outcome.observed),
            "ordered": self.outcome.ordered,
            "factors": {code: factor_state(factor) for code, factor in self.factors.items()},
            "level_totals": self.level_totals,
            **{name: getattr(self, name) for name in ("nobs", "n_dropped", "frequency", "sampling", "offset")},
            **({"weight_columns": list(self.weight_columns)} if self.weight_columns else {}),
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Header":
        """Undo `state`, for input that comes from a file."""
        right = RightSide(tuple(map(tuple, state["terms"])), bool(state["intercept"]))
        formula = Formula(str(state["formula"]), str(state["outcome"]), right)
        outcome = Outcome(formula.outcome, tuple(state["levels"]), tuple(state["observed"]), bool(state["ordered"]))
        factors = {code: stored_factor(code, factor) for code, factor in state["factors"].items()}
        totals, nobs = state["level_totals"].astype(float), state["nobs"]
        if not set(right.codes) <= set(factors) or not is_within(outcome.observed, checked_levels(outcome.levels)):
            raise ValueError("its formula, factors and levels disagree")
        if totals.shape != (len(outcome.observed),) or not all(0 < total < np.inf for total in (nobs, *totals)):
            raise ValueError("its totals are not valid")
        weighting = bool(state["frequency"]), bool(state["sampling"])
        named = tuple(map(str, state.get("weight_columns", ())))
        return cls(formula, outcome, factors, totals, nobs, int(state["n_dropped"]), *weighting, state["offset"], named)


def incompatible(reason: str, remedy: str = "") -> UnsupportedError:
    """Return the error for two summaries that do not add."""
    return UnsupportedError(f"These summaries cannot be added: {reason}. {remedy}".rstrip())


def _bound(factor: Factor, code: str, request: Request) -> Factor:
    stored = factor.expression
    return (
        replace(factor, expression=stored.bound(code, request.namespace))
        if isinstance(stored, StoredExpression)
        else factor
    )


def _joint_levels(name: str, a: tuple[Any, ...], b: tuple[Any, ...], *, sortable: bool) -> tuple[Any, ...]:
    """Return the levels of both, where their order is beyond doubt."""
    if is_within(a, b) or is_within(b, a):
        return max(a, b, key=len)
    both = list(dict.fromkeys(a + b))
    union = tuple(both[i] for i in sort_order(both))
    if sortable and is_within(a, union) and is_within(b, union) and len({isinstance(x, str) for x in union}) == 1:
        return union
    raise incompatible(f"the levels of {name!r} are {listing(a)} in one and {listing(b)} in the other", ONE_SOURCE)


def _joint_outcome(a: Outcome, b: Outcome) -> Outcome:
    ordered = a.ordered or b.ordered
    sortable = not ordered or not any(isinstance(level, str) for level in a.levels + b.levels)
    levels = _joint_levels(a.name, a.levels, b.levels, sortable=sortable)
    observed = tuple(level for level in levels if level in a.observed or level in b.observed)
    return Outcome(a.name, levels, observed, a.ordered and b.ordered)


def _joint_factor(a: Factor, b: Factor) -> Factor:
    if (a.kind, a.width) != (b.kind, b.width):
        raise incompatible(f"{a.code!r} has another type or width in each")
    drifts = a.expression.reads_other_rows or b.expression.reads_other_rows
    if drifts or not same(learnt_state(a.expression), learnt_state(b.expression)):
        raise incompatible(
            f"{a.code!r} does not mean the same in both, since its constants or what it learnt from the rows differ",
            f"Write its centre, scale or knots and bounds out in the formula. {ONE_SOURCE}",
        )
    if a.levels == b.levels and not same(*([c.matrix for c in f.contrasts] for f in (a, b))):
        raise incompatible(f"{a.code!r} has other contrasts in each")
    # Only the default contrast can be rebuilt for levels that neither summary has seen together.
    plain = any(a.code in (name, f"C({name})") for name in a.expression.variables)
    levels = _joint_levels(a.code, a.levels, b.levels, sortable=plain)
    joint = a if levels == a.levels else b if levels == b.levels else Factor.categorical(a.expression, levels)
    return replace(joint, cells=joint_cells(a.cells, b.cells))
