"""Joint histograms: accuracy, coverage, the size of tests, and speed.

Run as ``python -m benchmarks.histograms [accuracy | inference | slopes | speed] [--draws N]``.
"""

import argparse
import warnings
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

import statsmodels_agg as sma
import statsmodels_agg.formula as smaf
from benchmarks.designs import SHAPES, distance, simulate
from benchmarks.timing import best_time, duration, edi_ordinal, print_table


def accuracy(seeds: int = 5) -> Iterator[list[object]]:
    """The worst distance from the fit on the rows, over seeds and over binary and five-level outcomes."""
    choices = [(12, "balanced"), (12, "equal"), (6, "quantile")]
    for shape in SHAPES:
        distances = []
        for seed in range(seeds):
            for levels, rho in [(2, 0.6), (5, 0.3)]:
                data = simulate(1_000_000, 3, levels, shape=shape, rho=rho, seed=seed)
                exact = smaf.ologit(data.formula, data.frame).fit()
                tables = [sma.histogram(data.formula, data.frame, bins=bins, edges=edges) for bins, edges in choices]
                fits = [smaf.ologit(data.formula, t, within=w).fit() for w in ("smooth", "uniform") for t in tables]
                distances.append([distance(fit, exact) for fit in fits])
        yield [shape, *(f"{worst:.1f}" for worst in np.max(distances, axis=0))]


def inference(draws: int) -> Iterator[list[object]]:
    """Coverage of the slopes, and the size of tests of proportional odds, with default settings."""
    for shape in SHAPES:
        covered, rejected = [], []
        for seed in range(draws):
            data = simulate(20_000, 3, 4, shape=shape, seed=seed)
            fit = smaf.ologit(data.formula, sma.histogram(data.formula, data.frame)).fit()
            low, high = fit.conf_int().to_numpy()[:3].T
            covered.append((low < data.slopes) & (data.slopes < high))
            try:
                rejected.append([fit.test_proportional_odds(method).pvalue < 0.05 for method in ("wald", "lr")])
            except sma.UnsupportedError:
                continue
        shares = [*np.mean(covered, axis=0), *np.mean(rejected, axis=0), 1 - len(rejected) / draws]
        yield [shape, *(f"{share:.1%}" for share in shares)]


def slopes(draws: int) -> Iterator[list[object]]:
    """The size of the test that both slopes are zero, with a 10% class independent of lognormal covariates."""
    settings = [(edges, least) for edges in ("balanced", "equal") for least in (None, 16)]
    rejected = np.zeros((len(settings), 2))
    for seed in range(draws):
        data = simulate(20_000, 2, 2, shape="lognormal", seed=seed)
        frame = data.frame.assign(y=np.random.default_rng([seed, 1]).random(20_000) < 0.1)
        for counts, (edges, least) in zip(rejected, settings, strict=True):
            table = sma.histogram(data.formula, frame, edges=edges, min_count=least)
            fits = (smaf.ologit(data.formula, table, within=within).fit() for within in ("smooth", "uniform"))
            counts += [fit.wald_test("x0 = 0, x1 = 0", scalar=True).pvalue < 0.05 for fit in fits]
    for counts, (edges, least) in zip(rejected, settings, strict=True):
        yield [edges, least or "", *(f"{count / draws:.1%}" for count in counts)]


def speed() -> Iterator[list[object]]:
    data = simulate(1_000_000, 4, 5)
    theirs = best_time(edi_ordinal(data.x, data.y))

    def fit(table: sma.Histogram, within: str) -> object:
        # A copy of the table has not yet estimated its density.
        return smaf.ologit(data.formula, replace(table, table=replace(table.table)), within=within).fit().bse

    for edges in ("balanced", "equal", "quantile"):
        build = partial(sma.histogram, data.formula, data.frame, bins=10, edges=edges)
        ours = [best_time(partial(fit, build(), within), repeats=10) for within in ("smooth", "uniform")]
        yield [
            edges,
            duration(best_time(build)),
            *(f"{duration(t)} ({theirs / t:.0f}x)" for t in ours),
            duration(theirs),
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=["accuracy", "inference", "slopes", "speed"])
    parser.add_argument("--draws", type=int, default=1000)
    options = parser.parse_args()
    warnings.simplefilter("ignore", sma.ModelWarning)
    tables = {
        "accuracy": (
            ["Shape", "Smooth: default", "12 equal", "6 quantile", "Uniform: default", "12 equal", "6 quantile"],
            accuracy(),
        ),
        "inference": (
            ["Shape", "Coverage: x0", "x1", "x2", "Wald size", "LR size", "Refused"],
            inference(options.draws),
        ),
        "slopes": (["Edges", "min_count", "Smooth", "Uniform"], slopes(options.draws)),
        "speed": (["Edges", "Building", "Smooth fit", "Uniform fit", "edi-kernels on the rows"], speed()),
    }
    for part, table in tables.items():
        if options.part in (None, part):
            print_table(*table)


if __name__ == "__main__":
    main()
