"""Covariances of an estimate: inverse information, and sandwiches for robust, cluster and survey errors."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from statsmodels_agg._typing import FloatArray, IntArray
from statsmodels_agg.errors import UnsupportedError
from statsmodels_agg.estimation.linalg import inverse
from statsmodels_agg.likelihood.objective import Likelihood

_OPTIONS = {
    "nonrobust": (),
    "HC0": (),
    "HC1": (),
    "cluster": ("groups", "use_correction"),
    "survey": ("groups", "strata"),
}


@dataclass(frozen=True, eq=False)
class CovarianceSpec:
    """The user's `cov_type` and `cov_kwds`. A dataset resolves `groups` and `strata` into `Units`."""

    kind: str = "nonrobust"
    groups: Any = None
    strata: Any = None
    use_correction: bool = True

    @classmethod
    def parse(cls, cov_type: str, cov_kwds: dict[str, Any] | None) -> "CovarianceSpec":
        kind = {name.lower(): name for name in _OPTIONS}.get(str(cov_type).lower())
        if kind is None:
            raise ValueError(f"cov_type must be one of {', '.join(_OPTIONS)}, not {cov_type!r}.")
        for key in cov_kwds or {}:
            if key not in _OPTIONS[kind]:
                accepted = " and ".join(_OPTIONS[kind]) or "no options"
                raise TypeError(f"cov_type={kind!r} takes {accepted} in cov_kwds, not {key!r}.")
        spec = cls(kind, **(cov_kwds or {}))
        if kind == "cluster" and spec.groups is None:
            raise ValueError("cov_type='cluster' needs cov_kwds={'groups': ...}.")
        return spec


@dataclass(frozen=True, eq=False)
class Units:
    """How the units of a term were sampled.

    Attributes
    ----------
    nobs : float
        The number of observations.
    frequencies : float array or None
        The observations behind each unit; None if the term's weights are those counts.
    groups, strata : int array or None
        Codes from 0, one per unit. No group spans two strata.
    stratum_labels : tuple
        The label of each stratum code, for messages.
    """

    nobs: float
    frequencies: FloatArray | None = None
    groups: IntArray | None = None
    strata: IntArray | None = None
    stratum_labels: tuple[Any, ...] = ()


@dataclass(frozen=True, eq=False)
class Meat:
    """The estimated variance of the score. `df` is its degrees of freedom when it rests on groups."""

    matrix: FloatArray
    description: str
    df: float | None = None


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


@dataclass(frozen=True, eq=False)
class Sampling:
    """The whole sample's design, as the meat needs it.

    Attributes
    ----------
    sizes : float array
        The number of sampled units (groups, or else observations) in each stratum.
    group_strata : int array or None
        The stratum of each group; None without groups.
    """

    sizes: FloatArray
    group_strata: IntArray | None = None

    @classmethod
    def of(cls, units: Units, weights: FloatArray) -> "Sampling":
        """Describe a sample whose units are all in `units`."""
        if units.groups is not None:
            group_strata = np.zeros(units.groups.max() + 1, dtype=np.intp)
            if units.strata is not None:
                group_strata[units.groups] = units.strata
            return cls(np.bincount(group_strata).astype(float), group_strata)
        if units.strata is None:
            return cls(np.array([units.nobs], dtype=float))
        return cls(np.bincount(units.strata, weights if units.frequencies is None else units.frequencies).astype(float))

    def check(self, stratum_labels: tuple[Any, ...]) -> None:
        """Refuse a design that leaves a variance undetermined."""
        lonely = np.flatnonzero(self.sizes <= 1)
        if lonely.size and stratum_labels:
            raise UnsupportedError(
                f"Stratum {stratum_labels[lonely[0]]!r} has a single sampling unit, so its variance cannot be "
                "estimated. Merge it with a similar stratum."
            )
        if lonely.size:
            raise UnsupportedError("Robust errors need at least two groups, or two observations.")


@dataclass(frozen=True, eq=False)
class ScoreSums:
    """All that a meat needs of the scores. The sums of separate chunks of one sample add.

    With groups, `totals` has a row per group. Without, it has a row per stratum, and `outer` sums the outer products
    of the observations' scores, each times its stratum's n/(n - 1).
    """

    outer: FloatArray
    totals: FloatArray

    def __add__(self, other: "ScoreSums") -> "ScoreSums":
        return ScoreSums(self.outer + other.outer, self.totals + other.totals)


def score_sums(objective: Likelihood, theta: FloatArray, units: Units, sampling: Sampling) -> ScoreSums:
    """Reduce the scores of the objective's units, which may be a chunk of the sample."""
    size = objective.family.size
    codes = units.strata if units.groups is None else units.groups
    n_codes = (sampling.sizes if sampling.group_strata is None else sampling.group_strata).size
    factors = sampling.sizes / (sampling.sizes - 1)
    outer, totals = np.zeros((size, size)), np.zeros((n_codes, size))
    start = 0
    for scores, weights in objective.score_blocks(theta):
        here = slice(start, start + weights.size)
        start = here.stop
        present, sums = _totals_by_code(scores, weights, None if codes is None else codes[here], n_codes)
        totals[present] += sums
        if units.groups is None:
            squares = weights if units.frequencies is None else weights**2 / units.frequencies[here]
            scores *= np.sqrt(squares * factors[0 if codes is None else codes[here]])[:, None]
            outer += scores.T @ scores
    return ScoreSums(outer, totals)


def _totals_by_code(
    scores: FloatArray, weights: FloatArray, codes: IntArray | None, n_codes: int
) -> tuple[IntArray | slice, FloatArray]:
    """Return the codes to add to and their weighted sums, at a cost that does not grow with `n_codes`."""
    if codes is None:
        return slice(1), np.ascontiguousarray(weights) @ scores
    present, local = (np.arange(n_codes), codes) if n_codes <= codes.size else np.unique(codes, return_inverse=True)
    indicator = sparse.csc_array((weights, local, np.arange(weights.size + 1)), (present.size, weights.size))
    return present, indicator @ scores


def meat_from_sums(sums: ScoreSums, spec: CovarianceSpec, sampling: Sampling) -> Meat:
    """Apply the centring and the small-sample factor of each kind of covariance."""
    sizes, strata = sampling.sizes, sampling.group_strata
    n, size = sizes.sum(), len(sums.outer)
    if spec.kind == "cluster":
        factor = n / (n - 1) if spec.use_correction else 1.0
        return Meat(factor * sums.totals.T @ sums.totals, f"cluster ({n:.0f} groups)", n - 1)
    if spec.kind != "survey":
        if spec.kind == "HC1" and n <= size:
            raise UnsupportedError(f"HC1 needs more observations ({n:g}) than parameters ({size}).")
        return Meat(sums.outer * (n - 1) / (n - size if spec.kind == "HC1" else n), spec.kind)
    if strata is None:
        matrix = sums.outer - (sums.totals.T / (sizes - 1)) @ sums.totals
    else:
        means = np.zeros((sizes.size, size))
        np.add.at(means, strata, sums.totals / sizes[strata, None])
        deviations = (sums.totals - means[strata]) * np.sqrt(sizes / (sizes - 1))[strata, None]
        matrix = deviations.T @ deviations
    design = f"{n:.0f} units" + (f", {sizes.size} strata" if sizes.size > 1 else "")
    return Meat(matrix, f"survey ({design})", n - sizes.size)


def unit_meat(objective: Likelihood, theta: FloatArray, spec: CovarianceSpec, units: Units) -> Meat:
    """Return the meat of a term that holds all its units in memory."""
    sampling = Sampling.of(units, objective.term.unit_weights)
    sampling.check(units.stratum_labels)
    return meat_from_sums(score_sums(objective, theta, units, sampling), spec, sampling)
