"""How far each kind of data lands from the fit on the rows, on one set of designs.

Run as ``python -m benchmarks.kinds``.
"""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

import statsmodels_agg as sma
import statsmodels_agg.formula as smaf
from benchmarks.brackets import at_midpoints, in_brackets
from benchmarks.designs import SHAPES, Simulated, simulate
from benchmarks.timing import print_table

ROWS, COVARIATES, LEVELS, SEEDS = 1_000_000, 4, 4, 3


def summarised(builder: Callable[..., Any], building: dict[str, Any], **options: str) -> Callable[[Simulated], Any]:
    return lambda data: smaf.ologit(data.formula, builder(data.formula, data.frame, **building), **options)


KINDS: dict[str, Callable[[Simulated], Any]] = {
    "Rows, in memory or in files": lambda data: smaf.ologit(data.formula, data.frame),
    "Moment cells": summarised(sma.aggregate, {}),
    "Joint histogram, smooth": summarised(sma.histogram, {}),
    "Joint histogram, smooth, `min_count=16`": summarised(sma.histogram, {"min_count": 16}),
    "Joint histogram, uniform, equal edges": summarised(sma.histogram, {"edges": "equal"}, within="uniform"),
    "The same with `min_count=16`": summarised(sma.histogram, {"edges": "equal", "min_count": 16}, within="uniform"),
    "Marginal histograms": summarised(sma.marginal_histograms, {}),
    "Marginal histograms, the paper's form": summarised(
        sma.marginal_histograms, {"edges": "equal"}, within="uniform", omitted="rescale"
    ),
    "One covariate in 8 brackets, `binned()`": lambda data: smaf.ologit(*in_brackets(data, "x0")),
    "The same at midpoints": lambda data: smaf.ologit(data.formula, at_midpoints(in_brackets(data, "x0")[1])),
}


def errors(kind: str, data: Simulated, exact: Any) -> tuple[float, float]:
    """Return the distance from the exact fit and the worst relative error of a slope; NaN for a refusal."""
    try:
        gaps = np.abs(KINDS[kind](data).fit().params.to_numpy() - exact.params)
    except sma.UnsupportedError:
        return np.nan, np.nan
    return (gaps / exact.bse).max(), (gaps / exact.params.abs())[:COVARIATES].max()


def main() -> None:
    warnings.simplefilter("ignore", sma.ModelWarning)
    columns = []
    for shape in SHAPES:
        found = []
        for seed in range(SEEDS):
            data = simulate(ROWS, COVARIATES, LEVELS, shape=shape, seed=seed)
            exact = smaf.ologit(data.formula, data.frame).fit()
            found.append([errors(kind, data, exact) for kind in KINDS])
        columns.append(["refused" if np.isnan(far) else f"{far:.1f} ({off:.1%})" for far, off in np.max(found, axis=0)])
    print_table(["Data", *SHAPES], zip(KINDS, *columns, strict=True))


if __name__ == "__main__":
    main()
