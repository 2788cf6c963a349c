"""Slow likelihoods written straight from the models' definitions, and numerical derivatives."""

import numpy as np
from scipy import special, stats

CDF = {
    "logit": special.expit,
    "probit": stats.norm.cdf,
    "cloglog": lambda t: -np.expm1(-np.exp(t)),
    "loglog": lambda t: np.exp(-np.exp(-t)),
    "cauchit": stats.cauchy.cdf,
}


def thresholds(params, frame, columns, n_levels, scale=(), offset=0.0, cuts="flexible"):
    """Read an ordered model of levels 0, 1, ... from the names of its parameters; a row per cut."""
    spread = np.exp(sum(params[f"scale[{name}]"] * frame[name] for name in scale))
    labels = [f"[{k}|{k + 1}]" for k in range(n_levels - 1)]
    points = [params["cut" + label] for label in labels if "cut" + label in params]
    while (k := len(points)) < len(labels):
        gap = 0 if cuts == "equidistant" else len(labels) - 1 - k
        points.append(points[-1] + points[gap + 1] - points[gap])
    indices = [offset + sum(params.get(c, params.get(c + label)) * frame[c] for c in columns) for label in labels]
    return np.array([(point - index) / spread for point, index in zip(points, indices, strict=True)])


def cumulative_probabilities(params, frame, columns, n_levels, link="logit", **options):
    below = CDF[link](thresholds(params, frame, columns, n_levels, **options))
    return np.diff(below, axis=0, prepend=0, append=1).T


def adjacent_probabilities(params, frame, columns, n_levels, **options):
    odds = [np.ones(len(frame))]
    for threshold in thresholds(params, frame, columns, n_levels, **options):
        odds.append(odds[-1] * np.exp(-threshold))
    return (odds / np.sum(odds, axis=0)).T


def continuation_probabilities(params, frame, columns, n_levels, link="logit", **options):
    shares = []
    for threshold in thresholds(params, frame, columns, n_levels, **options):
        shares.append((1 - sum(shares)) * CDF[link](threshold))
    return np.column_stack([*shares, 1 - sum(shares)])


ORDERED = {"ologit": cumulative_probabilities, "aclogit": adjacent_probabilities, "crlogit": continuation_probabilities}


def nominal_indices(params, frame, columns, levels, offset=0.0):
    return np.column_stack(
        [offset + params[f"Intercept[{k}]"] + sum(params[f"{c}[{k}]"] * frame[c] for c in columns) for k in levels]
    )


def row_loglikes(family, params, frame, columns, n_levels, offset=0.0, **options):
    """Return each row's log-likelihood for a function of `smaf`, with three levels or more."""
    own = np.asarray(frame["y"])[:, None] == np.arange(n_levels)
    if family in ORDERED:
        return np.log(ORDERED[family](params, frame, columns, n_levels, offset=offset, **options)[own])
    if family == "mnlogit":
        index = nominal_indices(params, frame, columns, range(1, n_levels), offset)
        return special.log_softmax(np.column_stack([np.zeros(len(frame)), index]), axis=1)[own]
    index = nominal_indices(params, frame, columns, range(n_levels), offset)
    return special.log_expit(np.where(own, index, -index)).sum(axis=1)


def derivative(function, point, step=1e-4):
    """Differentiate by a fourth-order central difference; the last axis runs over the entries of `point`."""
    slopes = []
    for move in step * np.eye(len(point)):
        near, far = (np.asarray(function(point + k * move)) - np.asarray(function(point - k * move)) for k in (1, 2))
        slopes.append((8 * near - far) / (12 * step))
    return np.stack(slopes, axis=-1)
