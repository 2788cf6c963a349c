"""The kinds of covariance that a user can ask for, and the sandwich that all but the inverse information are."""

from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from statsmodels_agg._keywords import check_choice
from statsmodels_agg._typing import FloatArray
from statsmodels_agg.errors import listing
from statsmodels_agg.estimation.linalg import inverse

_OPTIONS = {
    "nonrobust": (),
    "HC0": (),
    "HC1": (),
    "cluster": ("groups", "use_correction"),
    "survey": ("groups", "strata", "fpc", "lonely"),
    "replicate": ("weights", "method", "rho", "mse"),
}
_METHODS = ("brr", "fay", "jk1", "sdr", "bootstrap")
#: The options that give a value for each row.
_COLUMNS = ("groups", "strata", "fpc", "weights")


@dataclass(frozen=True, eq=False)
class CovarianceSpec:
    """The user's `cov_type` and `cov_kwds`. A dataset resolves it into a `SamplingDesign`."""

    kind: str = "nonrobust"
    groups: Any = None
    strata: Any = None
    use_correction: bool = True
    fpc: Any = None
    lonely: str | None = None
    weights: Any = None
    method: str | None = None
    rho: float | None = None
    mse: bool | None = None

    @classmethod
    def parse(cls, cov_type: str, cov_kwds: dict[str, Any] | None) -> "CovarianceSpec":
        kind = {name.lower(): name for name in _OPTIONS}.get(str(cov_type).lower())
        if kind is None:
            raise ValueError(f"cov_type must be one of {', '.join(_OPTIONS)}, not {cov_type!r}.")
        for key in cov_kwds or {}:
            if key not in _OPTIONS[kind]:
                accepted = listing(_OPTIONS[kind]) if _OPTIONS[kind] else "no options"
                others = " or ".join(repr(other) for other, options in _OPTIONS.items() if key in options)
                hint = f" That goes with cov_type={others}." if others else ""
                raise TypeError(f"cov_type={kind!r} takes {accepted} in cov_kwds, not {key!r}.{hint}")
        spec = cls(kind, **(cov_kwds or {}))
        if kind == "cluster" and spec.groups is None:
            raise ValueError("cov_type='cluster' needs cov_kwds={'groups': ...}.")
        if len(spec.groupings) > 1 and kind == "survey":
            raise ValueError(
                "With cov_type='survey', groups is one column: the first-stage units, whose variation includes that of "
                "later stages. Two-way clusters go with cov_type='cluster'."
            )
        if len(spec.groupings) > 2:
            raise ValueError(f"groups takes one or two columns, not {len(spec.groupings)}.")
        if spec.lonely is not None:
            check_choice("lonely", spec.lonely, ("adjust", "average", "certainty"))
        return spec._of_replicates() if kind == "replicate" else spec

    def _of_replicates(self) -> "CovarianceSpec":
        if self.weights is None or self.method is None:
            raise ValueError(
                "cov_type='replicate' needs cov_kwds={'weights': ..., 'method': ...}: the replicate weights, "
                f"and how they were made, which is one of {listing(_METHODS)}."
            )
        method = str(self.method).lower()
        check_choice("method", method, _METHODS)
        if method == "fay" and not (isinstance(self.rho, Real) and 0 <= float(self.rho) < 1):
            raise ValueError(f"method='fay' needs rho, Fay's coefficient, from 0 to below 1; not {self.rho!r}.")
        if method != "fay" and self.rho:
            raise ValueError(f"rho goes with method='fay', not {method!r}.")
        if self.mse not in (None, True, False):
            raise ValueError(f"mse must be True or False, not {self.mse!r}.")
        return replace(self, method=method, mse=bool(self.mse))

    @property
    def independent(self) -> bool:
        """Whether the rows are taken as independent draws, as a likelihood ratio needs."""
        return self.kind in ("nonrobust", "HC0", "HC1")

    @property
    def columns(self) -> dict[str, Any]:
        """The options that were given with a value for each row."""
        return {option: value for option in _COLUMNS if (value := getattr(self, option)) is not None}

    @property
    def groupings(self) -> list[Any]:
        """Each way in which `groups` clusters the rows."""
        return [] if self.groups is None else split_columns(self.groups)

    def without_columns(self) -> "CovarianceSpec":
        removed: dict[str, Any] = dict.fromkeys(_COLUMNS)
        return replace(self, **removed)


def split_columns(value: Any) -> list[Any]:
    """Return the columns of a table, or of a list of columns or their names; anything else is one column."""
    if isinstance(value, list | tuple):
        # Text is also what labels are made of, but those are many.
        names = len(value) <= 4 and all(isinstance(item, str) for item in value)
        return list(value) if value and (names or any(np.ndim(item) for item in value[:2])) else [value]
    if len(getattr(value, "shape", ())) != 2:
        return [value]
    return [value[name] for name in value.columns] if hasattr(value, "columns") else list(value.T)


@dataclass(frozen=True, eq=False)
class Meat:
    """The estimated variance of a sum of scores.

    Attributes
    ----------
    df : float or None
        Its degrees of freedom; None for independent rows.
    deviations : float matrix or None
        A row for each cluster, first-stage unit or replicate, such that `matrix` is their cross-product.
    repair : float matrix or None
        What was added to an unbiased estimate so that no variance is negative.
    """

    matrix: FloatArray
    description: str
    df: float | None = None
    deviations: FloatArray | None = None
    repair: FloatArray | None = None


@dataclass(frozen=True, eq=False)
class Covariance:
    """The covariance of theta, with the meat's `description` and `df`."""

    matrix: FloatArray
    description: str = "nonrobust"
    df: float | None = None


def covariance(hessian: FloatArray, meat: Meat | None) -> Covariance:
    """Return the inverse information, or the sandwich around `meat`."""
    bread = inverse(-hessian)
    if meat is None:
        return Covariance(bread)
    sandwich = bread @ meat.matrix @ bread
    return Covariance((sandwich + sandwich.T) / 2, meat.description, meat.df)
