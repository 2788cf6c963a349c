"""What the user asked of the data."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from statsmodels_agg._keywords import check_choice
from statsmodels_agg.design.parsing import Formula, names_read
from statsmodels_agg.design.subset import condition_codes
from statsmodels_agg.errors import UnsupportedError
from statsmodels_agg.families import Family


@dataclass(frozen=True, eq=False)
class Request:
    """A formula and the options that concern the data, as given to a model or a builder.

    Attributes
    ----------
    namespace : mapping
        The caller's names, from `design.capture_namespace`.
    family : str or None
        The `Family.key` of the model; None for a builder whose result serves every family.
    freq_weights, sampling_weights, offset, subset
        Each a column name, a Series or a full-length array; `subset` may also be a condition.
    nonparallel : bool or list of str
        The model's option, so that its size is known before any matrix is built.
    accepts : tuple of str
        The parts of a formula that the caller handles, as for `Formula.check_parts`. Any other is refused.
    """

    formula: str
    namespace: Mapping[str, Any] = field(default_factory=dict, repr=False)
    family: str | None = None
    levels: Sequence[Any] | None = None
    freq_weights: Any = None
    sampling_weights: Any = None
    offset: Any = None
    subset: Any = None
    missing: str = "drop"
    scale: Any = None
    within: str | None = None
    omitted: str | None = None
    nonparallel: Any = None
    bias_correction: bool = True
    accepts: tuple[str, ...] = ()
    quadrature: int | None = None

    def __post_init__(self) -> None:
        check_choice("missing", self.missing, ("drop", "raise"))
        check_choice("bias_correction", self.bias_correction, (True, False))
        if self.within is not None:
            check_choice("within", self.within, ("smooth", "uniform"))
        if self.formula != "":
            Formula.parse(self.formula).check_parts(self.accepts)
        if self.quadrature is not None and not (self.formula and Formula.parse(self.formula).random):
            self.refuse("quadrature", because="the formula has no random effects, such as (1 | id)")

    def codes(self, columns: Collection[Any] | None = None) -> tuple[str, ...]:
        """Return the expressions of the formula, and of the subset unless that is one of the `columns`."""
        formula = Formula.parse(self.formula, self.scale)
        left = formula.counts.codes if formula.counts else (formula.outcome,)
        return (*left, *formula.codes, *formula.group_codes, *condition_codes(self.subset, columns))

    @property
    def names(self) -> tuple[str, ...]:
        """Every name in the formula and the subset that might be a column."""
        return names_read(self.codes())

    @property
    def ordered(self) -> bool:
        """Whether the model has cuts in place of an intercept, and needs the levels' order."""
        return self.family is not None and Family.named(self.family).ordered

    def refuse(self, *options: str, because: str) -> None:
        """Raise if one of these options was given."""
        for option in options:
            if getattr(self, option) is not None:
                raise UnsupportedError(f"{option}= cannot be used here: {because}.")
