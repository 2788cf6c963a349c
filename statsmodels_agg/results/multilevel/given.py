"""Margins and predictions with some of the random effects given, instead of averaged over.

An effect that is given becomes the slope of an ordinary column, and is as uncertain as its estimate.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.linalg import block_diag

from statsmodels_agg._typing import FloatArray
from statsmodels_agg.design import Design
from statsmodels_agg.errors import UnsupportedError
from statsmodels_agg.families.multilevel import Multilevel
from statsmodels_agg.limits import MAX_FITTED_EFFECTS
from statsmodels_agg.results.effects import Predictor

if TYPE_CHECKING:
    from statsmodels_agg.results.multilevel.fit import MultilevelResults

#: A factor's name, a group's position among its labels, and an effect's among its effects.
Effect = tuple[str, int, int]


def predictor_given(results: "MultilevelResults", whole: Predictor, random: Any) -> Predictor:
    """Interpret the option `random`, given the predictor that averages over every effect."""
    effects = {own.name: own for own in results.record.effects}
    if isinstance(random, Mapping):
        groups = _positions(results, random)
        chosen = [(name, group, j) for name, group in groups.items() for j in range(effects[name].columns.size)]
        note = "These are for " + ", ".join(f"{name} = {label}" for name, label in random.items())
        note += ", and averaged over the other random effects." if len(groups) < len(effects) else "."
        return _given(results, whole, chosen, set(effects) - set(groups), note)
    if not isinstance(random, str) or random not in ("average", "zero", "fitted"):
        raise ValueError(f"random must be 'average', 'zero', 'fitted' or groups as in {{'id': 3}}, not {random!r}.")
    if random == "average":
        return replace(whole, notes=(*whole.notes, "These are averaged over the random effects."))
    if random == "zero":
        return _given(results, whole, [], set(), "These are for random effects of zero.")
    if (count := sum(own.modes.size for own in effects.values())) > MAX_FITTED_EFFECTS:
        raise UnsupportedError(
            f"Errors for each row's own groups are limited to {MAX_FITTED_EFFECTS:,} effects, and this fit has "
            f"{count:,}. Name a group, as in random={{'id': 3}}, or use predict(random='fitted')."
        )
    chosen = [(name, int(group), int(j)) for name, own in effects.items() for group, j in np.ndindex(own.modes.shape)]
    whole = replace(whole, schema=replace(whole.schema, locates=True))
    return _given(results, whole, chosen, set(), "These are for the fitted effects of each row's own groups.")


def _positions(results: "MultilevelResults", given: Mapping[str, Any]) -> dict[str, int]:
    """Find the named groups, and check that each lies in those that are named for the factors around it."""
    nested = [(name, outer) for name in given for outer in results.factor(name).within]
    groups = {name: results.groupings[name].position(label) for name, label in given.items()}
    codes = {factor.name: factor.codes for factor in results.dataset.arrangement.factors}
    for name, outer in nested:
        parent = codes[outer][np.argmax(codes[name] == groups[name])]
        if groups.get(outer) != parent:
            (label,) = results.groupings[outer].labels[[parent]]
            raise ValueError(f"{name} = {given[name]} lies within {outer} = {label}, so random= must name that too.")
    return groups


def _given(
    results: "MultilevelResults", whole: Predictor, chosen: list[Effect], averaged: set[str], note: str
) -> Predictor:
    family, schema = results.family, whole.schema
    effects, random = {own.name: own for own in results.record.effects}, Design.joined(schema.random)
    recipes = []
    for name, group, j in chosen:
        members = (schema.group_code(name), 1.0 * (np.arange(len(effects[name].modes)) == group))
        recipes.append((*random.recipes[effects[name].columns[j]], *[members] * schema.locates))
    wide = family.fixed.with_extra_columns(len(chosen))
    factors = {**schema.design.factors, **random.factors}
    design = replace(schema.design, factors=factors, columns=wide.columns, recipes=(*schema.design.recipes, *recipes))
    kept = [i for i, term in enumerate(family.terms) if term.group in averaged]
    schema = replace(schema, design=design, random=tuple(schema.random[i] for i in kept))
    # Where each entry of the new theta is in the old one followed by the effects.
    added, source = wide.slope_positions[0, len(family.columns) :], np.empty(wide.size, dtype=np.intp)
    source[np.delete(np.arange(wide.size), added)] = np.arange(family.fixed.size)
    source[added] = family.size + np.arange(added.size)
    owners = [term.group in averaged for term in family.terms for _ in term.entries]
    source = np.append(source, family.fixed.size + np.flatnonzero(owners))
    theta = np.append(whole.theta, [effects[name].modes[group, j] for name, group, j in chosen])
    return replace(
        whole,
        schema=schema,
        family=Multilevel.of(wide, tuple(family.terms[i] for i in kept)) if kept else wide,
        theta=theta[source],
        covariance=_joint_covariance(results, whole.covariance, chosen)[np.ix_(source, source)],
        notes=(*whole.notes, note),
    )


def _joint_covariance(results: "MultilevelResults", covariance: FloatArray, chosen: list[Effect]) -> FloatArray:
    """Return the covariance of theta and these effects, whose modes move with theta (Kass & Steffey 1989)."""
    if not chosen:
        return covariance
    dataset, estimate = results.dataset, results.estimate

    def modes(theta: FloatArray) -> FloatArray:
        found = {own.name: own.modes for own in dataset.effects(replace(estimate, theta=theta))}
        return np.array([found[name][group, j] for name, group, j in chosen])

    here, steps = modes(estimate.theta), 1e-4 / np.sqrt(np.abs(estimate.hessian.diagonal()))
    response = np.transpose([modes(estimate.theta + step) - here for step in np.diag(steps)]) / steps
    jacobian = np.vstack([np.eye(len(covariance)), response])
    return jacobian @ covariance @ jacobian.T + block_diag(0 * covariance, dataset.covariance_of(estimate, chosen))
