"""Bootstrap replicates, expressed as factors on the rows' weights."""

import numpy as np

from statsmodels_agg._typing import FloatArray
from statsmodels_agg.errors import UnsupportedError
from statsmodels_agg.inference.covariance import CovarianceSpec
from statsmodels_agg.inference.sampling import SamplingDesign, StratifiedDesign


def check_resampling(spec: CovarianceSpec) -> None:
    """Refuse the designs whose variance no drawing of units reproduces."""
    if spec.kind == "replicate":
        raise UnsupportedError("Replicate weights do not say which rows were sampled together, as a bootstrap needs.")
    if len(spec.groupings) > 1:
        raise UnsupportedError("The bootstrap draws clusters of one kind. Cluster on one column, or use these errors.")


def bootstrap_multipliers(rng: np.random.Generator, design: SamplingDesign) -> FloatArray:
    """Draw groups, or else observations, with replacement within each stratum.

    A survey replicate draws n - 1 of a stratum's n units, those with no row in use among them, and rescales their
    weights (Rao, Wu & Yue 1992), which matches the linearised variance however small the strata are.
    """
    check_resampling(design.spec)
    assert isinstance(design, StratifiedDesign)
    survey, scales = design.spec.kind == "survey", design.scales
    if design.spec.lonely == "average" and design.lonely.any():
        raise UnsupportedError("Under lonely='average' the bootstrap would need negative weights. Use 'adjust'.")
    if design.groups is None:
        counts = design.weights if design.frequencies is None else design.frequencies
    else:
        counts = np.ones(design.groups.max() + 1)
    strata = [np.arange(counts.size)]
    if design.strata is not None:
        strata = np.split(np.argsort(design.strata, kind="stable"), np.cumsum(np.bincount(design.strata))[:-1])
    multipliers: FloatArray = np.ones(counts.size)
    drawn: FloatArray
    spreads = np.sqrt(1 - design.fractions * np.ones(scales.size))
    for stratum, members in enumerate(strata):
        if not scales[stratum]:
            continue
        if design.lonely[stratum]:
            drawn = np.full(members.size, 2.0 * rng.integers(2))
        else:
            empty = design.sizes[stratum] - design.occupied[stratum]
            drawn = _draw(rng, np.append(counts[members], [empty] if empty > 0 else []), survey)[: members.size]
        multipliers[members] = 1 + spreads[stratum] * (drawn - 1)
    return multipliers if design.groups is None else multipliers[design.groups]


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
