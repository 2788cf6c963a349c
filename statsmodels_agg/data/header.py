"""What is known about a source once its formula has been learnt. Every summary starts with this."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from statsmodels_agg._typing import FloatArray
from statsmodels_agg.data.dataset import Facts
from statsmodels_agg.data.design import Factor, Formula
from statsmodels_agg.data.outcome import Outcome, checked_levels
from statsmodels_agg.data.request import Request
from statsmodels_agg.data.schema import Schema
from statsmodels_agg.errors import UnsupportedError, listing


@dataclass(frozen=True, eq=False)
class Header:
    """The learnt formula and the totals of the rows behind it; `offset` is as in `Schema`."""

    formula: Formula
    outcome: Outcome
    factors: Mapping[str, Factor]
    level_totals: FloatArray
    nobs: float
    n_dropped: int = 0
    frequency: bool = False
    sampling: bool = False
    offset: str | bool = False

    def facts(self, likelihood: str) -> Facts:
        return Facts.weighted(
            likelihood, self.level_totals, self.nobs, self.n_dropped, frequency=self.frequency, sampling=self.sampling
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
            if tuple(level for level in levels if level in outcome.observed) != outcome.observed:
                raise UnsupportedError(
                    f"The summary's levels are {listing(outcome.observed)}, in that order. Give levels= when it is "
                    "built."
                )
            outcome = replace(outcome, levels=levels, ordered=True)
        return replace(Schema.build(formula, outcome, self.factors, cuts=request.ordered), offset=self.offset)
