"""P(y <= k) in a margin, as a function of the threshold t and the variance v of the index that the margin omits."""

from typing import NamedTuple

import numpy as np

from statsmodels_agg._typing import FloatArray
from statsmodels_agg.families import links

#: The mean and the variance of each link's distribution. The Cauchy has neither.
LINK_MOMENTS = {
    "logit": (0.0, np.pi**2 / 3),
    "probit": (0.0, 1.0),
    "cloglog": (-np.euler_gamma, np.pi**2 / 6),
    "loglog": (np.euler_gamma, np.pi**2 / 6),
}
#: The omitted index's greatest standard deviation. Beyond it the link is a step, and the slopes' size is unknowable.
MAX_SPREAD = 40.0

#: The trapezoid rule's step along the index for an error near 1e-11, which the link's nearest singularity sets.
_INDEX_STEPS = {"logit": 0.65, "cloglog": 0.33, "loglog": 0.33, "cauchit": 0.23}
_NORMAL_STEP, _NORMAL_REACH = 0.6, 7.2
#: Derivatives in v divide by the variance, and this floor changes the value by less than the rule's error.
_LEAST_VARIANCE = 1e-11
_BLOCK_POINTS = 1 << 14


class Blurred(NamedTuple):
    """G(t, v), 1 - G, and the first and second derivatives of G."""

    cdf: FloatArray
    sf: FloatArray
    t: FloatArray
    v: FloatArray
    tt: FloatArray
    tv: FloatArray
    vv: FloatArray


def blurred(omitted: str, link: str, t: FloatArray, v: FloatArray) -> Blurred:
    """Evaluate one form of ``omitted=``; `t` has a row for each entry of `v`."""
    if omitted == "ignore":
        cdf, sf, pdf, slope = links.values(link, t)
        zeros = np.zeros_like(t)
        return Blurred(cdf, sf, pdf, zeros, slope, zeros, zeros)
    # A normal blurred by a normal is a wider normal.
    if omitted != "integrate" or link == "probit":
        return _rescaled(link, t, v)
    return _integrated(link, t, v)


def _rescaled(link: str, t: FloatArray, v: FloatArray) -> Blurred:
    """Widen F about its mean until its variance has grown by v."""
    mean, variance = LINK_MOMENTS[link]
    total = variance + v[:, None]
    shrink, rate = np.sqrt(variance / total), -0.5 / total
    z = (t - mean) * shrink
    cdf, sf, pdf, slope = links.values(link, z + mean)
    bend = slope * z
    return Blurred(
        cdf,
        sf,
        pdf * shrink,
        pdf * z * rate,
        slope * shrink**2,
        (bend + pdf) * (shrink * rate),
        (bend + 3 * pdf) * z * rate**2,
    )


def _integrated(link: str, t: FloatArray, v: FloatArray) -> Blurred:
    """Average F(t + sZ) over a standard normal Z, with s² = v.

    G solves the heat equation G_v = G_tt / 2, and Stein's identity turns its higher derivatives into averages of f'.
    """
    spread = np.sqrt(np.maximum(v, _LEAST_VARIANCE))[:, None]
    step = min(_NORMAL_STEP, _INDEX_STEPS[link] / np.hypot(spread.max(), 0.7))
    reach = int(_NORMAL_REACH / step)
    z = step * np.arange(-reach, reach + 1)
    shares = np.exp(-(z**2) / 2)
    shares /= shares.sum()
    hermite = shares * np.array([np.ones_like(z), z, z**2 - shares @ z**2])
    points, spreads = t.ravel(), np.repeat(spread, t.shape[1])
    out = np.empty((6, t.size))
    size = max(1, _BLOCK_POINTS // z.size)
    for start in range(0, t.size, size):
        here = slice(start, start + size)
        cdf, sf, pdf, slope = links.values(link, points[here] + z[:, None] * spreads[here])
        out[0, here], out[1, here], out[2, here], out[3:, here] = (
            shares @ cdf,
            shares @ sf,
            shares @ pdf,
            hermite @ slope,
        )
    cdf, sf, first, second, third, fourth = out.reshape(6, *t.shape)
    return Blurred(cdf, sf, first, second / 2, second, third / (2 * spread), fourth / (4 * spread**2))
