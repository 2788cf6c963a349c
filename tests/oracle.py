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


def cumulative_probabilities(params, frame, columns, n_levels, link="logit", scale=(), offset=0.0):
    """Read a cumulative model of levels 0, 1, ... from the names of its parameters."""
    spread = np.exp(sum(params[f"scale[{name}]"] * frame[name] for name in scale))
    below = [np.zeros(len(frame))]
    for k in range(n_levels - 1):
        cut = f"[{k}|{k + 1}]"
        index = offset + sum(params.get(name, params.get(name + cut)) * frame[name] for name in columns)
        below.append(CDF[link]((params["cut" + cut] - index) / spread))
    return np.diff([*below, np.ones(len(frame))], axis=0).T


def nominal_indices(params, frame, columns, levels, offset=0.0):
    return np.column_stack(
        [offset + params[f"Intercept[{k}]"] + sum(params[f"{c}[{k}]"] * frame[c] for c in columns) for k in levels]
    )


def row_loglikes(family, params, frame, columns, n_levels, offset=0.0, **options):
    """Return each row's log-likelihood for "ologit", "mnlogit" or "ovrlogit" (three levels or more)."""
    own = frame["y"].to_numpy()[:, None] == np.arange(n_levels)
    if family == "ologit":
        return np.log(cumulative_probabilities(params, frame, columns, n_levels, offset=offset, **options)[own])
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
