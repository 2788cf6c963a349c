"""Joint and marginal histograms on real covariates, with an outcome drawn from a known ordered logit.

Run ``python -m benchmarks.histograms_real [--seeds N] [--folder SHAPES]``. It needs ../shared/real_shapes.py.
"""

import argparse
import runpy
import warnings
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import statsmodels_agg as sma
import statsmodels_agg.formula as smaf
from benchmarks.timing import print_table

FORMULA = "y ~ x + a + b"


def published(formula: str, rows: pd.DataFrame, count: int) -> sma.MarginalHistograms:
    """Tabulate each covariate in about `count` brackets of equal shares with an open top, or by value if it has few."""
    x, tables = rows.drop(columns="y"), {}
    for name, values in x.items():
        edges = [*np.unique(values.quantile(np.arange(count) / count, interpolation="lower")), np.inf]
        exact = values.nunique() <= count or len(edges) < 4
        tables[name] = (
            rows.groupby([values if exact else pd.cut(values, edges, right=False), "y"], observed=False)
            .size()
            .unstack(fill_value=0)
        )
    return sma.MarginalHistograms.from_tables(formula, tables, covariance=x.cov(), mean=x.mean())


SUMMARIES = {
    "marginal_histograms": sma.marginal_histograms,
    **{f"from_tables, {count} brackets": partial(published, count=count) for count in (5, 8, 14)},
    "histogram": sma.histogram,
    "the rows": lambda formula, rows: rows,
}


def trials(shapes: dict, folder: Path, n: int, seeds: int) -> Iterator[list[object]]:
    truth, found = shapes["TRUTH"], {name: [] for name in SUMMARIES}
    samples = (rows for seed in range(seeds) for _, rows in shapes["samples"](n, seed, folder))
    for rows in samples:
        for name, summarise in SUMMARIES.items():
            record = {}
            with suppress(sma.UnsupportedError, sma.SeparationError):
                fit = smaf.ologit(FORMULA, summarise(FORMULA, rows)).fit()
                low, high = fit.conf_int().loc[truth.index].to_numpy().T
                record = dict((low <= truth) & (truth <= high))
                record |= {"error": abs(fit.params["x"] / truth["x"] - 1), "se": fit.bse["x"] / truth["x"]}
                record["rejected"] = fit.test_proportional_odds("wald").pvalue < 0.05
            found[name].append(record)
    for name, records in found.items():
        frame = pd.DataFrame(records, columns=[*truth.index, "error", "se", "rejected"], dtype=float)
        figures = [frame.x.isna().mean(), frame.x.mean(), frame[["a", "b"]].mean(axis=None)]
        figures += [frame.error.median(), frame.se.median()]
        tests = f"{frame.rejected.sum():.0f} of {frame.rejected.count()}"
        yield [name, f"{n:,}", *(f"{figure:.1%}" for figure in figures), tests]


def main() -> None:
    shapes = runpy.run_path(str(Path(__file__).resolve().parents[2] / "shared" / "real_shapes.py"))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=8)
    parser.add_argument("--folder", type=Path, default=shapes["SHAPES"])
    options = parser.parse_args()
    warnings.simplefilter("ignore", sma.ModelWarning)
    header = [
        "Summary",
        "Rows",
        "Refused",
        "Covers x",
        "Covers a, b",
        "Error in x",
        "Its standard error",
        "Wald rejections",
    ]
    print_table(header, (row for n in (5000, 100_000) for row in trials(shapes, options.folder, n, options.seeds)))


if __name__ == "__main__":
    main()
