"""Moment cells as plain data, and back. What comes back from a file is checked before any kernel sees it."""

from typing import Any

import numpy as np
import pandas as pd

from statsmodels_agg.design import Coded, RightSide, Value
from statsmodels_agg.io.archive import checked_codes, checked_numbers
from statsmodels_agg.kinds.cells.basis import Basis
from statsmodels_agg.kinds.cells.part import Part, View, plain_variables
from statsmodels_agg.kinds.scan import Chunk
from statsmodels_agg.kinds.scan.header import Header
from statsmodels_agg.likelihood.cells.expansion import Expansion, basis_family
from statsmodels_agg.likelihood.cells.moments import Moments
from statsmodels_agg.likelihood.term import Evaluation

_PER_ROW = ("weights", "frequencies", "offset")


def view_state(view: View) -> dict[str, Any]:
    right = view.basis.right
    return {
        "terms": [list(term) for term in right.terms],
        "intercept": right.intercept,
        "relaxed": view.relaxed,
        "parts": [_part_state(part) for part in view.parts],
    }


def stored_view(state: dict[str, Any], header: Header) -> View:
    basis = Basis.of(RightSide(tuple(map(tuple, state["terms"])), bool(state["intercept"])), header)
    return View(tuple(_stored_part(part, basis, header) for part in state["parts"]), bool(state["relaxed"]))


def _part_state(part: Part) -> dict[str, Any]:
    return {
        "kept": _kept_state(part.kept),
        "chances": part.chances,
        "cells": part.cells,
        "index": part.index,
        "moments": _moments_state(part.moments),
        "squared": part.squared and _moments_state(part.squared),
        "expansion": part.expansion and _expansion_state(part.expansion),
    }


def _stored_part(state: dict[str, Any], basis: Basis, header: Header) -> Part:
    kept, moments = _stored_kept(state["kept"], header), _stored_moments(state["moments"], basis, header)
    squared = state["squared"] and _stored_moments(state["squared"], basis, header)
    chances, cells = (
        checked_numbers(state["chances"], len(kept)),
        checked_codes(state["cells"], len(kept), -1, moments.y.size),
    )
    if not np.all((chances > 0) & (chances <= 1) & ((chances == 1) == (cells < 0))):
        raise ValueError("the chances of its kept rows are not valid")
    if header.sampling != bool(squared) or (squared and not np.array_equal(squared.y, moments.y)):
        raise ValueError("its squared weights do not match its cells")
    expansion = state["expansion"] and _stored_expansion(state["expansion"], basis, header)
    return Part(
        basis, kept, chances, cells, moments, checked_numbers(state["index"], moments.y.size), squared, expansion
    )


def _kept_state(kept: Chunk) -> dict[str, Any]:
    variables: dict[str, Any] = {}
    for name in sorted(kept.variables.keys() - plain_variables(kept.values).keys()):
        codes, levels = pd.factorize(kept.variables[name])
        if all(isinstance(level, str | int | float) for level in levels.tolist()):
            numeric = levels.dtype.kind == "f"
            variables[name] = {"codes": codes, "levels": np.asarray(levels, float) if numeric else levels.tolist()}
    return {
        "y": kept.y,
        "values": {code: value.codes if isinstance(value, Coded) else value for code, value in kept.values.items()},
        "variables": variables,
        **{name: getattr(kept, name) for name in _PER_ROW},
    }


def _stored_kept(state: dict[str, Any], header: Header) -> Chunk:
    n_rows = len(state["y"])
    values: dict[str, Value] = {}
    for code, factor in header.factors.items():
        array = state["values"][code]
        if factor.kind == "categorical":
            values[code] = Coded(checked_codes(array, n_rows, 0, len(factor.levels)), factor.levels)
        else:
            values[code] = checked_numbers(array, *((n_rows,) if factor.width == 1 else (n_rows, factor.width)))
    variables = plain_variables(values)
    for name, column in state["variables"].items():
        codes = checked_codes(column["codes"], n_rows, -1, len(column["levels"]))
        variables[name] = pd.Series(column["levels"]).reindex(codes).to_numpy()
    weights, frequencies, offset = (
        None if state[key] is None else checked_numbers(state[key], n_rows) for key in _PER_ROW
    )
    if (offset is None) == bool(header.offset) or any(w is not None and (w <= 0).any() for w in (weights, frequencies)):
        raise ValueError("the weights or the offset of its kept rows are not valid")
    y = checked_codes(state["y"], n_rows, 0, len(header.outcome.observed))
    return Chunk(y, values, weights, frequencies, offset, variables)


def _moments_state(moments: Moments) -> dict[str, Any]:
    rows, columns = np.tril_indices(moments.means.shape[1] - 1)
    return {
        "y": moments.y,
        "weights": moments.weights,
        "means": moments.means[:, 1:],
        "covariances": moments.covariances[:, rows + 1, columns + 1],
    }


def _stored_moments(state: dict[str, Any], basis: Basis, header: Header) -> Moments:
    count, width = len(state["y"]), basis.width
    y, weights = (
        checked_codes(state["y"], count, 0, len(header.outcome.observed)),
        checked_numbers(state["weights"], count),
    )
    means = np.column_stack([np.ones(count), checked_numbers(state["means"], count, width - 1)])
    packed = checked_numbers(state["covariances"], count, width * (width - 1) // 2)
    if (weights <= 0).any():
        raise ValueError("a cell's weight is not positive")
    rows, columns = np.tril_indices(width - 1)
    covariances = np.zeros((count, width, width))
    covariances[:, rows + 1, columns + 1] = covariances[:, columns + 1, rows + 1] = packed
    return Moments(y, weights, means, covariances)


def _expansion_state(expansion: Expansion) -> dict[str, Any]:
    family, totals = expansion.family, expansion.totals
    point = {"family": family.key, "centre": family.centre, "theta": expansion.theta}
    return {**point, "value": totals.value, "score": totals.score, "hessian": totals.hessian, "outer": expansion.outer}


def _stored_expansion(state: dict[str, Any], basis: Basis, header: Header) -> Expansion:
    centre = checked_numbers(state["centre"], basis.width - basis.offset)
    family = basis_family(state["family"], len(header.outcome.observed), centre)
    size = len(family.equations) * centre.size
    theta, score = (checked_numbers(state[key], size) for key in ("theta", "score"))
    hessian, outer = (checked_numbers(state[key], size, size) for key in ("hessian", "outer"))
    return Expansion(family, basis.offset, theta, Evaluation(float(state["value"]), score, hessian), outer)
