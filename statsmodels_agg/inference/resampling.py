"""Bootstrap replicates, expressed as factors on the units' weights."""

import numpy as np

from statsmodels_agg._typing import FloatArray
from statsmodels_agg.errors import UnsupportedError
from statsmodels_agg.inference.covariance import Sampling, Units


def bootstrap_multipliers(
    rng: np.random.Generator, frequencies: FloatArray, units: Units, *, survey: bool
) -> FloatArray:
    """Draw groups, or else observations, with replacement within each stratum.

    A survey replicate draws n - 1 of a stratum's n units and scales them up (Rao & Wu 1988), which matches the
    linearised variance however small the strata are.
    """
    sampling = Sampling.of(units, frequencies)
    sampling.check(units.stratum_labels)
    if sampling.group_strata is None:
        counts, strata = frequencies, units.strata
    else:
        counts, strata = np.ones(sampling.group_strata.size), sampling.group_strata
    if strata is None or sampling.sizes.size == 1:
        multipliers = _draw(rng, counts, survey)
    else:
        multipliers = np.empty(counts.size)
        for members in np.split(np.argsort(strata, kind="stable"), np.cumsum(np.bincount(strata))[:-1]):
            multipliers[members] = _draw(rng, counts[members], survey)
    return multipliers if units.groups is None else multipliers[units.groups]


def _draw(rng: np.random.Generator, counts: FloatArray, survey: bool) -> FloatArray:
    total = counts.sum()
    size = round(total) - survey
    if size < 1:
        raise UnsupportedError(f"The frequency weights sum to {total:g}, too few observations to resample.")
    if (counts == 1).all():
        drawn = np.bincount(rng.integers(counts.size, size=size), minlength=counts.size)
    else:
        drawn = rng.multinomial(size, counts / total)
    return np.divide(drawn * (total / size), counts, out=np.zeros(counts.size), where=counts > 0)
