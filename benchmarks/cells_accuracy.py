"""How close fits from moment cells come to the exact fits, with default settings and without the source.

Usage: python -m benchmarks.cells_accuracy [rows] [seeds]
"""

import pickle
import sys
from collections.abc import Iterator

import numpy as np
import pandas as pd

import statsmodels_agg as sma
import statsmodels_agg.formula as smaf
from benchmarks.designs import SHAPES, distance, simulate
from benchmarks.timing import print_table

MODELS = {"cumulative": smaf.ologit, "multinomial": smaf.mnlogit, "ovr": smaf.ovrlogit}
SIZES = {"cumulative": ((4, 3), (10, 5), (18, 2), (18, 7)), "nominal": ((5, 3), (18, 7))}


def detached(summary: sma.MomentCells) -> sma.MomentCells:
    """Return a copy that has no way back to its source."""
    return pickle.loads(pickle.dumps(summary))


def cases(family: str, n: int, seed: int) -> Iterator[tuple[str, str, pd.DataFrame]]:
    """Yield (label, formula, frame) for each shape and size, and for some awkward data."""
    ordered, rng = family == "cumulative", np.random.default_rng(seed)
    for shape in SHAPES:
        for d, k in SIZES[family if ordered else "nominal"]:
            data = simulate(n, d, k, ordered=ordered, shape=shape, seed=seed)
            yield shape, data.formula, data.frame
    data = simulate(n, 8, 4, ordered=ordered, shape="lognormal", seed=seed)
    formula, frame = data.formula, data.frame
    yield "1 in 10,000 dummy", f"{formula} + rare", frame.assign(rare=1.0 * (np.arange(n) % 10_000 == 0))
    for size in (1e2, 1e6):
        yield "gross outliers", formula, frame.assign(x0=frame.x0 * np.where(rng.random(n) < 1e-4, size, 1))
    yield "sorted by outcome", formula, frame.sort_values("y")


def measure(family: str, formula: str, frame: pd.DataFrame) -> tuple[float, float, float]:
    """Return the distance, the largest relative error of a standard error, and the LR test's share of its tolerance."""
    summary = detached(sma.aggregate(formula, frame, family=family))
    fit, exact = (MODELS[family](formula, data).fit() for data in (summary, frame))
    share = np.nan
    if family == "cumulative" and frame.y.nunique() > 2:
        ours, theirs = (results.test_proportional_odds("lr").statistic for results in (fit, exact))
        share = abs(ours - theirs) / max(0.5, 0.02 * theirs)
    return distance(fit, exact), float((fit.bse / exact.bse - 1).abs().max()), share


def main(n: int = 500_000, seeds: int = 1) -> None:
    records = [
        (family, label, *measure(family, formula, frame))
        for family in MODELS
        for seed in range(seeds)
        for label, formula, frame in cases(family, n, seed)
    ]
    worst = pd.DataFrame(records).groupby([0, 1], sort=False).max()
    print_table(
        ["Family", "Data", "Largest distance", "Largest SE error", "Largest LR error / max(0.5, 2%)"],
        [[*key, f"{gap:.3f}", f"{se:.2%}", f"{lr:.2f}".replace("nan", "")] for key, (gap, se, lr) in worst.iterrows()],
    )


if __name__ == "__main__":
    main(*(int(float(argument)) for argument in sys.argv[1:]))
