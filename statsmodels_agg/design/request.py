"""What the user asked of the data."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

from statsmodels_agg._keywords import check_choice
from statsmodels_agg.design.parsing import Formula, names_read
from statsmodels_agg.design.subset import condition_codes
from statsmodels_agg.errors import UnsupportedError
from statsmodels_agg.families import Family
from statsmodels_agg.limits import MAX_SUPPRESSED_COUNT

#: The options that every model takes, and those that it takes only with a formula.
DATA_OPTIONS = ("levels", "freq_weights", "sampling_weights", "offset", "subset", "missing", "suppressed")
FORMULA_OPTIONS = ("within", "omitted", "bias_correction", "quadrature")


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
    suppressed : (int, int) or None
        The range of an empty count or frequency weight, which ``counts()`` may also give.
    nonparallel : bool or list of str
        The model's option, so that its size is known before any matrix is built.
    groups : column name, Series, array or None
        The option of a conditional model, whose groups decide which levels of a factor can be estimated.
    accepts : tuple of str
        The parts of a formula that the caller handles, as for `Formula.check_parts`. Any other is refused,
        and so are suppressed cells without "suppressed".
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
    suppressed: Any = None
    groups: Any = None

    def __post_init__(self) -> None:
        check_choice("missing", self.missing, ("drop", "raise"))
        check_choice("bias_correction", self.bias_correction, (True, False))
        if self.within is not None:
            check_choice("within", self.within, ("smooth", "uniform"))
        if self.formula != "":
            Formula.parse(self.formula).check_parts(self.accepts)
        if (
            self.suppressed_range
            and self.freq_weights is None
            and self.formula
            and not Formula.parse(self.formula).counts
        ):
            self.refuse("suppressed", because="it describes the empty cells of counts() or of freq_weights")
        if self.quadrature is not None and not (self.formula and Formula.parse(self.formula).random):
            self.refuse("quadrature", because="the formula has no random effects, such as (1 | id)")

    @property
    def suppressed_range(self) -> tuple[int, int] | None:
        """The lowest and highest count of an empty cell, if they were given."""
        counts = Formula.parse(self.formula).counts if self.formula else None
        inside = counts.suppressed if counts else None
        if (given := inside if self.suppressed is None else self.suppressed) is None:
            return None
        ends = list(given) if isinstance(given, Iterable) else []
        whole = all(isinstance(end, Real) and float(end).is_integer() for end in ends)
        if not (len(ends) == 2 and whole and 0 <= ends[0] <= ends[1]):
            raise ValueError(f"suppressed must be the lowest and highest count of an empty cell, not {given!r}.")
        if inside not in (None, tuple(ends)):
            raise ValueError(f"suppressed is {inside} in the formula and {given} as an option; give it once.")
        if ends[0] < ends[1] > MAX_SUPPRESSED_COUNT:
            raise UnsupportedError(f"A suppressed cell may hold at most {MAX_SUPPRESSED_COUNT}, not {ends[1]:,}.")
        return int(ends[0]), int(ends[1])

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
