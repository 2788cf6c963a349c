"""Factors with many levels, through the formula: ``python -m benchmarks.factors``.

Times are processor times, so run it with STATSMODELS_AGG_THREADS=1. A plain fit is the same data without the factor.
"""

import tracemalloc

import numpy as np
import pandas as pd

import statsmodels_agg.formula as smaf
from benchmarks.designs import simulate
from benchmarks.timing import Call, duration, print_table, processor_time


def with_factor(n_rows: int, n_levels: int, seed: int = 0) -> tuple[str, pd.DataFrame]:
    """Return the plain formula, and data with 5 levels, 10 covariates and a factor g whose levels differ in size."""
    data, rng = simulate(n_rows, 10, 5, seed=seed), np.random.default_rng(seed + 1)
    sizes = rng.lognormal(0, 0.6, n_levels)
    g = rng.choice(n_levels, n_rows, p=sizes / sizes.sum())
    y = np.digitize(rng.logistic(data.x @ data.slopes + rng.normal(0, 0.5, n_levels)[g]), data.cuts)
    return data.formula, data.frame.assign(y=y, g=g)


def peak_memory(call: Call) -> int:
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def measure(n_rows: int, n_levels: int) -> list[str]:
    formula, frame = with_factor(n_rows, n_levels)

    def fit() -> object:
        return smaf.ologit(f"{formula} + C(g)", frame).fit().bse

    plain, time = processor_time(lambda: smaf.ologit(formula, frame).fit().bse, 3), processor_time(fit, 3)
    return [f"{n_rows:,}", f"{n_levels:,}", duration(time), f"{time / plain:.1f}", f"{peak_memory(fit) / 1e6:.0f} MB"]


def main() -> None:
    header = ["Rows", "Levels", "Time", "Plain fits", "Peak memory beyond the data"]
    print_table(header, (measure(*size) for size in ((700_000, 150), (1_000_000, 1500))))


if __name__ == "__main__":
    main()
