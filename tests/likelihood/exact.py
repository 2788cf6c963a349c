"""The links and their means over boxes in mpmath, from closed forms that cancel too badly for doubles."""

from functools import cache
from itertools import product

import mpmath as mp
import numpy as np

DIGITS = 300


def cdf_integral(link, order, t):
    """Return an antiderivative of this order of F; order 0 is F."""
    power = t**order / mp.factorial(order)
    match link:
        case "logit":
            return logistic_integral(order, t)
        case "probit":
            earlier, current = mp.npdf(t), mp.ncdf(t)
            for k in range(1, order + 1):
                earlier, current = current, (t * current + earlier) / k
            return current
        case "cloglog":
            return power - (-1) ** order * gumbel_integral(order, t)
        case "loglog":
            return gumbel_integral(order, -t)
    return power + (mp.mpc(t, -1) ** order * mp.log(mp.mpc(t, -1))).imag / mp.factorial(order) / mp.pi


def density(link, t):
    match link:
        case "logit":
            return mp.sech(mp.mpf(t) / 2) ** 2 / 4
        case "probit":
            return mp.npdf(t)
        case "cloglog" | "loglog":
            t = t if link == "cloglog" else -t
            return mp.exp(t - mp.exp(t))
    return 1 / (mp.pi * (1 + mp.mpf(t) ** 2))


def logistic_integral(order, t):
    """Return -Li_order(-exp(t)), by the inversion formula for positive t."""
    if order == 0:
        return 1 / (1 + mp.exp(-t))
    if t > 0:
        terms = (mp.altzeta(2 * k) * t ** (order - 2 * k) / mp.factorial(order - 2 * k) for k in range(order // 2 + 1))
        return 2 * mp.fsum(terms) - (-1) ** order * logistic_integral(order, -t)
    z = mp.exp(t)
    return mp.cohen_alt().update([-((-z) ** k) / k**order for k in range(1, DIGITS // 2)])[0]


def gumbel_integral(order, t):
    """Integrate exp(-exp(t)) from t upwards `order` times, by the residues of gamma(s) exp(-st) / s^order."""
    if order == 0:
        return mp.exp(-mp.exp(t))
    if t > 5.5:
        return mp.mpf(0)
    total = mp.fsum(
        c * (-t) ** (order - k) / mp.factorial(order - k) for k, c in enumerate(gamma_series()[: order + 1])
    )
    term, k, z = mp.mpf(1), 0, mp.exp(t)
    while k < z or abs(term) > mp.mpf(10) ** -DIGITS:
        k += 1
        term *= -z / k
        total += term / (-k) ** order
    return total


@cache
def gamma_series():
    """Return the Taylor coefficients of gamma(1 + s)."""
    slopes, series = [-mp.euler] + [(-1) ** k * mp.zeta(k) for k in range(2, 14)], [mp.mpf(1)]
    for n in range(1, 14):
        series.append(mp.fsum(slopes[k] * series[n - 1 - k] for k in range(n)) / n)
    return series


def mean_cdf(link, centre, widths):
    """Return E F(centre + sum(widths * U)) as a difference over the corners."""
    widths = [mp.mpf(float(width)) for width in widths if width]
    corners = (
        mp.fprod(signs) * cdf_integral(link, len(widths), mp.mpf(float(centre)) + mp.fdot(signs, widths) / 2)
        for signs in product((-1, 1), repeat=len(widths))
    )
    return mp.fsum(corners) / mp.fprod(widths)


def log_interval(link, lower, upper):
    """Return log E (F(upper) - F(lower)); each end is None or (centre, widths)."""
    with mp.workdps(DIGITS):
        above = 1 if upper is None else mean_cdf(link, *upper)
        return float(mp.log(above - (0 if lower is None else mean_cdf(link, *lower))))


def log_mean_softmax(centres, widths, level, points=32):
    """Return log E softmax(centres + widths @ U)[level] by a dense grid; `widths` has a row per level."""
    nodes, weights = np.polynomial.legendre.leggauss(points)
    indices, shares = centres[:, None], np.ones(1)
    for column in widths.T:
        indices = (indices[:, :, None] + column[:, None, None] * nodes / 2).reshape(len(centres), -1)
        shares = np.outer(shares, weights / 2).ravel()
    log_p = indices[level] - np.logaddexp.reduce(indices, axis=0)
    return log_p.max() + np.log(shares @ np.exp(log_p - log_p.max()))


def log_mean_softmax_on_a_square(centres, widths, level):
    """Return the same in two dimensions, by mpmath's adaptive quadrature."""

    def probability(u, v):
        terms = [mp.exp(centre + a * u + b * v) for centre, (a, b) in zip(centres, widths.tolist(), strict=True)]
        return terms[level] / mp.fsum(terms)

    with mp.workdps(12):
        return float(mp.log(mp.quad(probability, [-0.5, 0.5], [-0.5, 0.5], method="gauss-legendre")))
