"""Whether moment cells know their own error, on models that they were not sliced for.

Each draw simulates data, often with heavy tails or without proportional odds, and fits nested, non-parallel and
other-link models from one summary, with and without its source.

Usage: python -m benchmarks.cells_honesty [draws]
"""

import sys
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

import statsmodels_agg as sma
from benchmarks.cells_accuracy import MODELS, detached
from benchmarks.designs import SHAPES, distance, simulate
from benchmarks.timing import print_table


def draw(rng: np.random.Generator) -> tuple[str, list[str], pd.DataFrame]:
    """Return a family, the covariates' names and the data."""
    family = rng.choice(list(MODELS), p=[0.7, 0.15, 0.15])
    n, d, k = int(10 ** rng.uniform(4, 6)), int(rng.integers(3, 13)), int(rng.integers(3, 6))
    data = simulate(n, d, k, ordered=family == "cumulative", shape=rng.choice(SHAPES), seed=rng.integers(1 << 30))
    x, slopes = data.x, data.slopes * rng.choice([0.03, 0.3, 1, 1], (d,) + (1,) * (data.slopes.ndim - 1))
    x[:, 1] = rng.choice([x[:, 1], rng.standard_t(3, n), 2.0 * (rng.random(n) < 10 ** rng.uniform(-2.5, -0.3))])
    if data.cuts is None:
        y = np.argmax(rng.gumbel(x @ slopes), axis=1)
    else:
        spread = 1 + rng.choice([0, 0.1, 0.5]) * np.tanh(x[:, :1]) + rng.choice([0, 0.2]) * np.tanh(x[:, 2:3])
        y = (rng.logistic(x @ slopes)[:, None] > data.cuts * spread).sum(axis=1)
    names = [f"x{j}" for j in range(d)]
    return family, names, pd.DataFrame(x, columns=names).assign(y=y)


def models(rng: np.random.Generator, family: str, names: list[str]) -> Iterator[tuple[str, list[str], dict[str, Any]]]:
    """Yield (kind, covariates, options)."""
    for size in (len(names) - 1, len(names) - 1, len(names) // 2):
        yield "nested", list(rng.choice(names, size, replace=False)), {}
    if family == "cumulative":
        yield "non-parallel", names, {"nonparallel": True}
        yield "non-parallel", names, {"nonparallel": list(rng.choice(names, 2, replace=False))}
        yield "non-parallel", names[:-1], {"nonparallel": names[:1]}
        yield "other link or scale", names, {"link": rng.choice(["probit", "cloglog", "loglog", "cauchit"])}
        yield "other link or scale", names, {"scale": "x0"}


def trials(seed: int) -> Iterator[tuple[str, str, float, float]]:
    """Yield (source, kind, true distance, stated distance); both are NaN for a refusal."""
    rng = np.random.default_rng(seed)
    family, names, frame = draw(rng)
    summary = sma.aggregate(f"y ~ {' + '.join(names)}", frame, family=family)
    sources = {"without": detached(summary), "with": summary}
    for kind, covariates, options in models(rng, family, names):
        formula = f"y ~ {' + '.join(covariates)}"
        try:
            exact = MODELS[family](formula, frame, **options).fit()
        except sma.EstimationError:
            continue
        for label, data in sources.items() if exact.mle_retvals["converged"] else ():
            try:
                fit = MODELS[family](formula, data, **options).fit()
            except (sma.UnsupportedError, sma.EstimationError):
                yield label, kind, np.nan, np.nan
            else:
                yield label, kind, distance(fit, exact), fit.diagnostics["distance"]


def main(draws: int = 100) -> None:
    warnings.simplefilter("ignore")
    records = [record for seed in range(draws) for record in trials(seed)]
    rows = []
    for key, group in pd.DataFrame(records, columns=["source", "kind", "true", "stated"]).groupby(["source", "kind"]):
        served = group.dropna()
        covered = (served.true <= served.stated + 1e-3).mean()
        rows.append([*key, len(group), len(group) - len(served), f"{served.true.max():.2f}", f"{covered:.0%}"])
    print_table(["Source", "Models", "Fits", "Refused", "Largest distance", "Within the stated bound"], rows)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
