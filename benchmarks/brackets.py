"""Bracket terms: accuracy, coverage, the size of tests, and speed.

Run as ``python -m benchmarks.brackets [accuracy | inference | speed] [--draws N]``.
"""

import argparse
import warnings
from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

import statsmodels_agg.formula as smaf
from benchmarks.designs import SHAPES, Simulated, simulate
from benchmarks.timing import best_time, duration, print_table, statsmodels_ordinal
from statsmodels_agg.errors import ModelWarning


def in_brackets(data: Simulated, *columns: str, brackets: int = 8) -> tuple[str, pd.DataFrame]:
    """Return the formula and frame with these columns in quantile brackets, from the minimum to an open top."""
    formula, frame = data.formula, data.frame.copy()
    for column in columns:
        edges = np.append(np.quantile(frame[column], np.arange(brackets) / brackets), np.inf)
        position = np.searchsorted(edges, frame[column], "right")
        frame[f"{column}_lo"], frame[f"{column}_hi"] = edges[position - 1], edges[position]
        formula = formula.replace(column, f"binned({column}_lo, {column}_hi)")
    return formula, frame


def at_midpoints(frame: pd.DataFrame) -> pd.DataFrame:
    """Put x0 at its bracket's midpoint, with the open top as wide as the bracket below it."""
    lo, hi = frame["x0_lo"], frame["x0_hi"]
    return frame.assign(x0=lo + (hi - lo).replace(np.inf, np.diff(np.unique(lo))[-1]) / 2)


def accuracy(seeds: int = 10) -> Iterator[list[object]]:
    for shape in SHAPES:
        for rho in (0.3, 0.6):
            errors = []
            for seed in range(seeds):
                data = simulate(200_000, 4, 4, shape=shape, rho=rho, seed=seed)
                formula, frame = in_brackets(data, "x0")
                models = [(data.formula, frame), (formula, frame), (data.formula, at_midpoints(frame))]
                exact, *others = (smaf.ologit(*model).fit().params.to_numpy()[:4] for model in models)
                errors.append(np.abs(others / exact - 1).max(axis=1))
            yield [shape, rho, *(f"{error:.1%}" for error in np.max(errors, axis=0))]


def inference(draws: int) -> Iterator[list[object]]:
    for shape, columns in [*((shape, ["x0"]) for shape in SHAPES), ("normal", ["x0", "x1"])]:
        covered, rejected = [], []
        for seed in range(draws):
            data = simulate(20_000, 3, 4, shape=shape, seed=seed)
            fit = smaf.ologit(*in_brackets(data, *columns)).fit()
            low, high = fit.conf_int().to_numpy()[:3].T
            covered.append((low < data.slopes) & (data.slopes < high))
            rejected.append([fit.test_proportional_odds(method).pvalue < 0.05 for method in ("wald", "lr")])
        yield [shape, len(columns), *(f"{share:.1%}" for share in np.mean(np.hstack([covered, rejected]), axis=0))]


def speed() -> Iterator[list[object]]:
    for n, d, k in [(100_000, 3, 4), (100_000, 10, 5)]:
        data = simulate(n, d, k, shape="lognormal")
        formula, frame = in_brackets(data, "x0")
        ours = best_time(partial(lambda *model: smaf.ologit(*model).fit().bse, formula, frame), repeats=10)
        midpoints = at_midpoints(frame)[data.frame.columns.drop("y")].to_numpy()
        theirs = best_time(statsmodels_ordinal(midpoints, data.y))
        yield [f"{n:,}", d, k, duration(ours), duration(theirs), f"{theirs / ours:.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=["accuracy", "inference", "speed"])
    parser.add_argument("--draws", type=int, default=1000)
    options = parser.parse_args()
    warnings.simplefilter("ignore", ModelWarning)
    tables = {
        "accuracy": (["Shape", "Correlation", "Worst slope error: binned()", "Midpoints"], accuracy()),
        "inference": (
            ["Shape", "Bracketed", "Coverage: x0", "x1", "x2", "Wald size", "LR size"],
            inference(options.draws),
        ),
        "speed": (["Rows", "Covariates", "Levels", "binned()", "OrderedModel on midpoints", "Ratio"], speed()),
    }
    for part, table in tables.items():
        if options.part in (None, part):
            print_table(*table)


if __name__ == "__main__":
    main()
