"""What the summary says about the density inside the brackets, and when a fit or a test is refused because of it."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from statsmodels_agg._typing import FloatArray, IntArray
from statsmodels_agg.data.brackets.regression import Regression
from statsmodels_agg.data.dataset import Assessment
from statsmodels_agg.data.design import Bracket
from statsmodels_agg.errors import UnsupportedError
from statsmodels_agg.estimation.linalg import inverse
from statsmodels_agg.estimation.newton import Estimate
from statsmodels_agg.likelihood.families import Cumulative
from statsmodels_agg.likelihood.objective import Objective, Term

UNIFORM = "Inside each bracket the density is assumed to be uniform."

#: A slope's move is material if it exceeds this share of the slope and this many standard errors.
_MATERIAL_SHARE, _MATERIAL_ERRORS = 0.25, 3.0
#: Other covariates are a near-proxy if they explain this share of a variable, and its brackets then leave this share
#: of the remainder unknown.
_PROXY_EXPLAINED, _PROXY_UNRESOLVED = 0.9, 0.3
#: A non-centrality of this many times sqrt(df) makes a 5% test reject about 8% of true nulls.
_TEST_DISTORTION = 0.3


@dataclass(frozen=True, eq=False)
class Move:
    """The parameters of a fit, and those under another density, with the fit's model-based standard errors."""

    names: tuple[str, ...]
    params: FloatArray
    others: FloatArray
    errors: FloatArray

    @classmethod
    def to(cls, estimate: Estimate, theta: FloatArray, count_per_weight: float) -> "Move":
        family = estimate.objective.family
        variances = np.einsum("ij,ij->i", family.basis @ inverse(-estimate.hessian * count_per_weight), family.basis)
        return cls(family.names, family.to_params(estimate.theta), family.to_params(theta), np.sqrt(variances))

    @classmethod
    def under(cls, estimate: Estimate, other: Term, count_per_weight: float) -> "Move":
        """Take one Newton step on another term."""
        score = Objective(estimate.objective.family, other).evaluate(estimate.theta, 1).score
        return cls.to(estimate, estimate.theta + inverse(-estimate.hessian) @ score, count_per_weight)

    @property
    def distances(self) -> FloatArray:
        return np.abs(self.others - self.params) / self.errors

    def material(self, positions: IntArray) -> int | None:
        """Return the one among these parameters that moves furthest, if its move is material."""
        large = np.abs(self.others - self.params) > _MATERIAL_SHARE * np.abs(self.params)
        found = positions[large[positions] & (self.distances[positions] > _MATERIAL_ERRORS)]
        return int(found[self.distances[found].argmax()]) if found.size else None

    def describe(self, position: int) -> str:
        return f"{self.names[position]} from {self.params[position]:.4g} to {self.others[position]:.4g}"

    def assessment(self, cause: str, figure: str) -> Assessment:
        worst = int(self.distances.argmax())
        note = f"{cause} would move the estimates by up to {self.distances[worst]:.2f} standard errors"
        return Assessment((f"{note}: {self.describe(worst)}.",), {figure: float(self.distances[worst])})


def assumptions(
    brackets: Mapping[str, Bracket],
    regressions: Mapping[str, Regression],
    means: Mapping[str, FloatArray],
    weights: FloatArray | None,
) -> tuple[str, ...]:
    """Return a note on each variable's density."""
    notes = []
    for code, bracket in brackets.items():
        fit = regressions[code]
        if not (bracket.lo < bracket.hi).any():
            notes.append(f"{code} is known exactly in every row.")
            continue
        given = f", given the other covariates' {fit.choice}" if fit.gamma.size else ""
        sentences = [f"{code}: the density inside a bracket is smooth, and estimated from the brackets{given}."]
        if fit.knots.edges.size < 3:
            sentences.append("So few brackets do not show its shape, which is assumed from their limits.")
        for end, rows in (("bottom", bracket.lo == -np.inf), ("top", bracket.hi == np.inf)):
            if rows.any():
                mean = np.average(means[code][rows], weights=None if weights is None else weights[rows])
                sentences.append(f"The open {end} is assumed to be a shifted lognormal tail, with mean {mean:.4g}.")
        notes.append(" ".join([*sentences, "Standard errors include the error of estimating the density."]))
    return tuple(notes)


def against_heavier_tails(estimate: Estimate, other: Term, columns: IntArray, count_per_weight: float) -> Assessment:
    """Report the move under another plausible density; refuse if the slope of one of `columns` depends on it."""
    move = Move.under(estimate, other, count_per_weight)
    slopes = np.unique(estimate.objective.family.slope_positions[:, columns])
    if (position := move.material(slopes)) is not None:
        raise UnsupportedError(
            f"The brackets cannot support this estimate: a heavier tail, which fits them equally well, would move "
            f"{move.describe(position)}. Replace the open end with the limit that you are willing to assume, take "
            "logarithms of the limits, or use the brackets as a factor."
        )
    return move.assessment("Heavier tails, which fit the brackets equally well,", "sensitivity")


def has_proxy(fit: Regression) -> bool:
    return 1 - fit.scale**-2 > _PROXY_EXPLAINED and fit.unresolved > _PROXY_UNRESOLVED


def check_proxy(code: str, fit: Regression, estimate: Estimate, unconditional: Term, count_per_weight: float) -> None:
    """Refuse if the slopes rest on where a near-proxy is assumed to place each row inside its bracket."""
    move = Move.under(estimate, unconditional, count_per_weight)
    if (position := move.material(estimate.objective.family.positions("slope"))) is not None:
        raise UnsupportedError(
            f"The brackets of {code!r} are too wide to tell its effect from those of the other covariates, which "
            f"explain {1 - fit.scale**-2:.0%} of it: {move.names[position]} would depend on the density assumed inside "
            "them. Leave out the covariate that stands in for it, or use narrower brackets."
        )


def against_smooth(estimate: Estimate, smooth: Estimate | None, count_per_weight: float) -> Assessment:
    if smooth is None or not smooth.converged:
        return Assessment(("These brackets give no smooth fit to compare with.",))
    move = Move.to(estimate, smooth.theta, count_per_weight)
    return move.assessment("A smooth density (within='smooth')", "distance_from_smooth")


def check_uniform_test(uniform: Estimate, smooth: Estimate, count_per_weight: float) -> None:
    """Refuse a test of proportional odds if the uniform density alone would make the slopes look non-parallel."""
    family = uniform.objective.family
    assert isinstance(family, Cumulative)
    evaluations = []
    for estimate in (uniform, smooth):
        free, theta = family.with_free(np.ones_like(family.free), estimate.theta)
        evaluations.append(Objective(free, estimate.objective.term).evaluate(theta))
    gap = evaluations[0].score - evaluations[1].score
    distortion = count_per_weight * gap @ inverse(-evaluations[0].hessian) @ gap
    if distortion > _TEST_DISTORTION * np.sqrt(free.size - family.size):
        raise UnsupportedError(
            "A uniform density inside these brackets would make this test reject a true null too often. Fit with "
            "within='smooth'."
        )
