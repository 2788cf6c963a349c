"""What the summary says about the density inside the brackets, and when a fit or a test is refused because of it."""

from collections.abc import Mapping

import numpy as np

from statsmodels_agg._typing import FloatArray, IntArray
from statsmodels_agg.design import Bracket
from statsmodels_agg.errors import UnsupportedError
from statsmodels_agg.estimation.linalg import inverse
from statsmodels_agg.estimation.newton import Estimate
from statsmodels_agg.kinds.binning.move import Move
from statsmodels_agg.kinds.brackets.regression import Regression
from statsmodels_agg.kinds.brackets.within import all_exact
from statsmodels_agg.kinds.dataset import Assessment
from statsmodels_agg.likelihood.objective import Likelihood

UNIFORM = "Inside each bracket the density is assumed to be uniform."

#: The share of a slope by which it may move under heavier tails, and when a near-proxy is ignored.
_TAIL_SHARE, _PROXY_SHARE = 0.5, 0.25
#: The other covariates are a near-proxy if they explain this share of a variable's normal score.
_PROXY_EXPLAINED = 0.9
#: A non-centrality of this many times sqrt(df) makes a 5% test reject about 8% of true nulls.
_TEST_DISTORTION = 0.3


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
        if all_exact(bracket):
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


def against_heavier_tails(move: Move, slopes: IntArray) -> Assessment:
    """Report the move under another plausible density; refuse if one of these slopes depends on it."""
    if (position := move.material(slopes, _TAIL_SHARE)) is not None:
        raise UnsupportedError(
            f"The brackets cannot support this estimate: a heavier tail, which fits them equally well, would move "
            f"{move.describe(position)}. Close the outer brackets at limits that you are willing to assume, take "
            "logarithms of the limits, or use the brackets as a factor."
        )
    return move.assessment("Heavier tails, which fit the brackets equally well,", "sensitivity")


def has_proxy(fit: Regression) -> bool:
    return 1 - fit.scale**-2 > _PROXY_EXPLAINED


def check_proxy(code: str, fit: Regression, move: Move, slopes: IntArray) -> None:
    """Refuse if the slopes rest on where a near-proxy places each row in its bracket; `move` ignores the proxy."""
    if move.material(slopes, _PROXY_SHARE) is not None:
        raise UnsupportedError(
            f"The brackets of {code!r} are too wide to tell its effect from those of the other covariates, which "
            f"explain {1 - fit.scale**-2:.0%} of it: the estimates would depend on the density assumed inside "
            "them. Leave out the covariate that stands in for it, or use narrower brackets."
        )


def check_uniform_test(uniform: Estimate, smooth: Estimate, count_per_weight: float) -> None:
    """Refuse a test of proportional odds if the uniform density alone would make the slopes look non-parallel."""
    family = uniform.objective.family
    evaluations = []
    for estimate in (uniform, smooth):
        free, theta = family.with_free(np.ones_like(family.free), estimate.theta)
        evaluations.append(Likelihood(free, estimate.objective.term).evaluate(theta))
    gap = evaluations[0].score - evaluations[1].score
    distortion = count_per_weight * gap @ inverse(-evaluations[0].hessian) @ gap
    if distortion > _TEST_DISTORTION * np.sqrt(free.size - family.size):
        raise UnsupportedError(
            "A uniform density inside these brackets would make this test reject a true null too often. Fit with "
            "within='smooth'."
        )
