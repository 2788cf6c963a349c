"""Accuracy, coverage and speed of the composite likelihood.

Run ``python -m benchmarks.composite [accuracy] [coverage] [speed] [--draws N]``.
"""

import argparse
import warnings
from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

import statsmodels_agg as sma
import statsmodels_agg.formula as smaf
from benchmarks.designs import distance, simulate
from benchmarks.timing import best_time, duration, print_table

build = partial(sma.marginal_histograms, bins=20)

PAPER = {"within": "uniform", "omitted": "rescale"}
#: For each variant, the options of the builder and of the model.
VARIANTS = {
    "default": ({}, {}),
    'edges="equal"': ({"edges": "equal"}, {}),
    'edges="order"': ({"edges": "order"}, {}),
    "order=2, bins=12": ({"order": 2, "bins": 12}, {}),
    "the paper's": ({"edges": "equal"}, PAPER),
    'omitted="independent"': ({}, {"omitted": "independent"}),
    'omitted="ignore"': ({}, {"omitted": "ignore"}),
}
PUBLISHED_EDGES = [-np.inf, -1.5, -0.7, 0.0, 0.7, 1.5, np.inf]
SLOPES, CUTS = np.array([0.9, 0.8, -0.5, 0.7, -0.3, 0.4, 0.6, -1.0]), [-1.5, 0.0, 1.5]


def accuracy(seeds: int = 3) -> None:
    """The worst distance, and the worst slope's error, at a million rows and 8 covariates."""
    columns = [("normal", 2), ("normal", 5), ("skew", 5), ("lognormal", 5)]
    worst = np.zeros((len(VARIANTS), len(columns), 2))
    for j, (shape, k) in enumerate(columns):
        for seed in range(seeds):
            data = simulate(1_000_000, 8, k, shape=shape, seed=seed)
            exact = smaf.ologit(data.formula, data.frame).fit()
            for i, (building, options) in enumerate(VARIANTS.values()):
                try:
                    fit = smaf.ologit(data.formula, build(data.formula, data.frame, **building), **options).fit()
                    found = [distance(fit, exact), (fit.params / exact.params - 1)[:8].abs().max()]
                except (sma.SeparationError, sma.UnsupportedError):
                    found = [np.inf, np.inf]
                worst[i, j] = np.maximum(worst[i, j], found)
    cells = [[f"{d:.1f} ({e:.1%})" if d < np.inf else "refused" for d, e in row] for row in worst]
    rows = ([name, *row] for name, row in zip(VARIANTS, cells, strict=True))
    print_table(["Variant", *(f"{shape}, {k} levels" for shape, k in columns)], rows)


def _draw(seed: int, cuts: list[float], n: int = 20_000) -> tuple[str, pd.DataFrame]:
    """Unlike `simulate`, leave the covariates unstandardised, so that their moments have sampling error."""
    rng = np.random.default_rng(seed)
    x = np.sqrt(0.7) * rng.standard_normal((n, SLOPES.size)) + np.sqrt(0.3) * rng.standard_normal((n, 1))
    frame = pd.DataFrame(x).add_prefix("x")
    return f"y ~ {' + '.join(frame)}", frame.assign(y=np.digitize(rng.logistic(x @ SLOPES), cuts))


def _sorted_parts(formula: str, frame: pd.DataFrame) -> sma.MarginalHistograms:
    bins = dict.fromkeys(frame.columns[:-1], (-np.inf, *np.linspace(-2.5, 2.5, 11), np.inf))
    ordered, size = frame.sort_values(["y", "x0"]), len(frame) // 4
    return sum(sma.marginal_histograms(formula, ordered[i : i + size], bins=bins) for i in range(0, len(frame), size))


def _published(formula: str, frame: pd.DataFrame) -> sma.MarginalHistograms:
    x, index, levels = (
        frame.drop(columns="y"),
        pd.IntervalIndex.from_breaks(PUBLISHED_EDGES),
        np.arange(frame.y.max() + 2),
    )
    tables = {name: pd.DataFrame(np.histogram2d(x[name], frame.y, [PUBLISHED_EDGES, levels])[0], index) for name in x}
    return sma.MarginalHistograms.from_tables(formula, tables, covariance=x.cov(), mean=x.mean())


def _weighted(formula: str, frame: pd.DataFrame) -> sma.MarginalHistograms:
    return build(formula, frame, sampling_weights=np.exp(np.sin(np.arange(len(frame)))))


def _coverage_rows(draws: int) -> Iterator[list[object]]:
    cases = {
        "default, binary": (build, [-0.3], draws),
        "default, 4 levels": (build, CUTS, draws),
        "4 sorted parts, added": (_sorted_parts, CUTS, draws // 4),
        "sampling weights": (_weighted, CUTS, draws // 4),
        "order=2, bins=6": (partial(sma.marginal_histograms, order=2, bins=6), CUTS, draws // 4),
        "published tables, 6 bins": (_published, CUTS, draws // 4),
    }
    for name, (summarise, cuts, count) in cases.items():
        covered, rejected = np.zeros(SLOPES.size), 0.0
        for seed in range(count):
            formula, frame = _draw(seed, cuts)
            fit = smaf.ologit(formula, summarise(formula, frame)).fit()
            low, high = fit.conf_int().to_numpy()[: SLOPES.size].T
            covered += ((low <= SLOPES) & (high >= SLOPES)) / count
            rejected += (len(cuts) > 1 and fit.test_proportional_odds("wald").pvalue < 0.05) / count
        size = f"{rejected:.1%}" if len(cuts) > 1 else ""
        yield [name, count, f"{covered.mean():.1%} ({covered.min():.1%} to {covered.max():.1%})", size]


def coverage(draws: int) -> None:
    """At 20,000 rows and 8 normal covariates: each slope's 95% interval, and the 5% test of proportional odds."""
    print_table(["Margins", "Draws", "Coverage (range over slopes)", "Wald test's size"], _coverage_rows(draws))


def speed() -> None:
    from sklearn.linear_model import LogisticRegression

    data = simulate(4_500_000, 18, 2)
    summarise = partial(build, data.formula, data.frame)
    margins = summarise()
    calls = {
        "scikit-learn, no standard errors": partial(LogisticRegression(C=np.inf).fit, data.x, data.y),
        "fit with standard errors": lambda: smaf.ovrlogit(data.formula, margins).fit(),
        "build and fit": lambda: smaf.ovrlogit(data.formula, summarise()).fit(),
        'build and fit, edges="equal"': lambda: smaf.ovrlogit(data.formula, summarise(edges="equal")).fit(),
    }
    times = [best_time(call, budget=4.0) for call in calls.values()]
    rows = ([name, duration(time), f"{time / times[0]:.3f}"] for name, time in zip(calls, times, strict=True))
    print_table(["4,500,000 rows, 18 covariates", "Time", "Share of scikit-learn's"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["accuracy", "coverage", "speed"])
    parser.add_argument("--draws", type=int, default=1000)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", sma.ModelWarning)
    for part in arguments.parts:
        {"accuracy": accuracy, "coverage": partial(coverage, arguments.draws), "speed": speed}[part]()


if __name__ == "__main__":
    main()
