"""The links' distribution functions on arrays, and the derivatives of an interval's log-probability."""

from typing import NamedTuple

import numpy as np
from scipy import special

from statsmodels_agg import _kernels
from statsmodels_agg._typing import FloatArray
from statsmodels_agg.families.laws import LINKS

#: The variance of the latent scale's noise. The cauchit's has none.
NOISE_VARIANCES = {"logit": np.pi**2 / 3, "probit": 1.0, "cloglog": np.pi**2 / 6, "loglog": np.pi**2 / 6}


class LinkValues(NamedTuple):
    """F, 1 - F, the density and its derivative, each accurate in both tails."""

    cdf: FloatArray
    sf: FloatArray
    pdf: FloatArray
    pdf_slope: FloatArray


def values(link: str, t: FloatArray) -> LinkValues:
    """Evaluate a link at finite points, in an array of any shape."""
    if t.ndim > 1 and t.flags.f_contiguous and not t.flags.c_contiguous:
        return LinkValues(*(value.T for value in values(link, t.T)))
    out = np.empty((4, t.size))
    _kernels.load("rows").link_values(LINKS.index(link), np.ascontiguousarray(t, dtype=float).ravel(), out)
    return LinkValues(*out.reshape(4, *t.shape))


class IntervalDerivatives(NamedTuple):
    """log(F(a) - F(b)) and its derivatives, each accurate in both tails.

    `first`, `second` and `third` are those along a shift of both ends, so those in x'beta are these times (-s) ** order
    with s = exp(-z'gamma). A final a or b is a further derivative in that end alone.
    """

    log_p: FloatArray
    da: FloatArray
    db: FloatArray
    daa: FloatArray
    dab: FloatArray
    dbb: FloatArray
    first: FloatArray
    second: FloatArray
    third: FloatArray
    first_a: FloatArray
    first_b: FloatArray
    second_a: FloatArray
    second_b: FloatArray


def interval_derivatives(link: str, upper: FloatArray, lower: FloatArray) -> IntervalDerivatives:
    """Evaluate intervals whose ends, in arrays of one shape, may be infinite. log_p is -inf unless upper > lower."""
    out = np.empty((len(IntervalDerivatives._fields), upper.size))
    ends = (np.ascontiguousarray(end, dtype=float).ravel() for end in (upper, lower))
    _kernels.load("rows").interval_derivatives(LINKS.index(link), *ends, out)
    return IntervalDerivatives(*out.reshape(len(out), *upper.shape))


def quantile(link: str, p: FloatArray) -> FloatArray:
    """Return the inverse of F."""
    match link:
        case "logit":
            return special.logit(p)
        case "probit":
            return special.ndtri(p)
        case "cloglog":
            return np.log(-np.log1p(-p))
        case "loglog":
            return -np.log(-np.log(p))
    return np.tan(np.pi * (p - 0.5))


def level_probabilities(link: str, thresholds: FloatArray) -> FloatArray:
    """Difference F along each row of thresholds; a row whose thresholds are out of order is NaN."""
    t = thresholds.T
    cdf, sf, _, _ = values(link, t)
    probabilities = np.empty((len(t) + 1, t.shape[1]))
    probabilities[0], probabilities[-1] = cdf[0], sf[-1]
    np.maximum(np.where(t[:-1] > 0, sf[:-1] - sf[1:], cdf[1:] - cdf[:-1]), 0, out=probabilities[1:-1])
    probabilities[:, (t[1:] < t[:-1]).any(axis=0)] = np.nan
    return probabilities.T
