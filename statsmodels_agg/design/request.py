"""What the user asked of the data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from statsmodels_agg._keywords import check_choice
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
        Each a column name, a Series or a full-length array.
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

    def __post_init__(self) -> None:
        check_choice("missing", self.missing, ("drop", "raise"))
        if self.within is not None:
            check_choice("within", self.within, ("smooth", "uniform"))

    @property
    def ordered(self) -> bool:
        """Whether the model has cuts in place of an intercept, and needs the levels' order."""
        return self.family is not None and Family.named(self.family).ordered

    def refuse(self, *options: str, because: str) -> None:
        """Raise if one of these options was given."""
        for option in options:
            if getattr(self, option) is not None:
                raise UnsupportedError(f"{option}= cannot be used here: {because}.")
