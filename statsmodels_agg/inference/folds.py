"""Folds for cross-validation. A fold is a share of each unit's weight, so a unit may stand for many observations."""

from collections.abc import Iterator

import numpy as np

from statsmodels_agg._typing import FloatArray, IntArray
from statsmodels_agg.errors import UnsupportedError
from statsmodels_agg.likelihood.term import Term

#: Up to this many observations are dealt to the folds one by one; more are split by binomial draws.
_DEALT_OBSERVATIONS = 5_000_000


def split_units(
    rng: np.random.Generator, term: Term, frequencies: FloatArray, levels: IntArray, groups: IntArray | None, folds: int
) -> Iterator[tuple[Term, Term]]:
    """Yield the training and the held-out term of each fold. `levels` is used only if it has an entry per unit."""
    weights = term.unit_weights
    if groups is None:
        shares = _observation_shares(rng, frequencies, levels if levels.size == weights.size else None, folds)
    else:
        shares = _group_shares(rng, groups, folds)
    return ((term.reweighted(weights * (1 - share)), term.reweighted(weights * share)) for share in shares)


def _observation_shares(
    rng: np.random.Generator, frequencies: FloatArray, levels: IntArray | None, folds: int
) -> Iterator[FloatArray]:
    """Yield, for each fold, the share of each unit's observations that it holds out.

    Each level is spread evenly over the folds, and one with a single observation is never held out, so that every
    training set has every level. A fractional frequency counts as the next whole number of lighter observations.
    """
    counts = np.ceil(frequencies).astype(np.int64)
    divisor = np.maximum(counts, 1)
    if counts.sum() > _DEALT_OBSERVATIONS:
        for folds_left in range(folds, 0, -1):
            held = rng.binomial(counts, 1 / folds_left)
            counts = counts - held
            yield held / divisor
        return
    units = rng.permutation(np.repeat(np.arange(counts.size), counts))
    if levels is not None:
        units = units[np.argsort(levels[units], kind="stable")]
        units = units[np.bincount(levels, counts)[levels[units]] > 1]
    _check_folds(folds, units.size, "observations")
    for fold in range(folds):
        yield np.bincount(units[fold::folds], minlength=counts.size) / divisor


def _group_shares(rng: np.random.Generator, groups: IntArray, folds: int) -> Iterator[FloatArray]:
    """Yield, for each fold, 1 for the units of the groups that it holds out."""
    _check_folds(folds, int(groups.max()) + 1, "groups")
    fold_of_unit = (rng.permutation(groups.max() + 1) % folds)[groups]
    for fold in range(folds):
        yield (fold_of_unit == fold).astype(float)


def _check_folds(folds: int, available: int, what: str) -> None:
    if folds > available:
        raise UnsupportedError(f"{folds} folds need as many {what}, and there are {available}. Use fewer folds.")
