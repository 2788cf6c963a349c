"""Interval regression: coverage on real covariates, the size of the test of free cuts, and speed.

Run as ``python -m benchmarks.intreg [real | size | speed] [--seeds N] [--rscript PATH]``. The first two parts need
../shared/real_shapes.py. R, with the package survival, is timed if `Rscript` is found.
"""

import argparse
import runpy
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import statsmodels_agg.formula as smaf
from benchmarks.timing import duration, print_table, processor_time, run_r

SHAPES = Path(__file__).resolve().parents[2] / "shared" / "real_shapes.py"
SURVREG = """
library(survival)
d <- as.data.frame(matrix(readBin("rows", "double", 12e6), ncol = 12, byrow = TRUE))
cat(system.time(survreg(Surv(V11, V12, type = "interval2") ~ ., d, dist = "gaussian"))[[1]])
"""


def in_brackets(y: np.ndarray, count: int = 8) -> dict[str, np.ndarray]:
    """Return quantile brackets that are open at both ends."""
    edges = np.r_[-np.inf, np.quantile(y, np.arange(1, count) / count), np.inf]
    level = np.searchsorted(edges, y)
    return {"ylo": edges[level - 1], "yhi": edges[level], "level": level}


def trials(n: int, seeds: int) -> Iterator[tuple[str, pd.DataFrame, np.ndarray]]:
    """Yield each shape's rows with y* = TRUTH . (x, a, b) + N(0, 1), both y* and x in 8 brackets, and TRUTH."""
    shapes = runpy.run_path(str(SHAPES))
    truth = shapes["TRUTH"]
    for seed in range(seeds):
        rng = np.random.default_rng([seed, 1])
        for name, rows in shapes["samples"](n, seed):
            y = rows[truth.index].to_numpy() @ truth.to_numpy() + rng.standard_normal(n)
            yield name, shapes["bracketed"](rows, 8).assign(**in_brackets(y), group=np.arange(n) % 50), truth.to_numpy()


def real(seeds: int, n: int = 100_000) -> Iterator[list[object]]:
    found = defaultdict(list)
    for name, frame, truth in trials(n, seeds):
        fit = smaf.intreg("binned(ylo, yhi) ~ binned(lo, hi) + a + b", frame).fit()
        names, values = ["binned(lo, hi)", "a", "b", "sigma"], np.append(truth, 1.0)
        low, high = fit.conf_int().loc[names].to_numpy().T
        errors = np.abs([fit.params[names] / values - 1, fit.bse[names] / values])
        for key in (name, "all"):
            found[key].append([(low < values) & (values < high), *errors])
    for name in sorted(found, key=lambda name: name == "all"):
        covers, gaps, errors = np.array(found[name]).transpose(1, 2, 0)
        shares = (f"{share:.0%}" for share in (covers[0].mean(), covers[1:3].mean(), covers[3].mean()))
        yield [name, covers.shape[1], *shares, *(f"{np.median(x):.1%}" for x in (gaps[0], errors[0], errors[1:3]))]


def size(seeds: int, n: int = 2000) -> Iterator[list[object]]:
    pvalues = defaultdict(list)
    for _, frame, _ in trials(n, seeds):
        for term in ("x", "binned(lo, hi)"):
            model = smaf.intreg(f"binned(ylo, yhi) ~ {term} + a + b", frame)
            fit, clustered = model.fit(), model.fit(cov_type="cluster", cov_kwds={"groups": "group"})
            tests = fit.test_free_cuts(), fit.test_free_cuts("wald"), clustered.test_free_cuts()
            pvalues[term].append([test.pvalue for test in tests])
    for term, found in pvalues.items():
        yield [term, len(found), *(f"{rate:.1%}" for rate in (np.array(found) < 0.05).mean(axis=0))]


def speed(rscript: str | None, n: int = 1_000_000) -> Iterator[list[object]]:
    rng = np.random.default_rng(0)
    x = rng.standard_normal((n, 10))
    y = x @ np.linspace(-0.5, 0.5, 10) + rng.standard_normal(n)
    frame = pd.DataFrame(x).add_prefix("x").assign(**in_brackets(y))
    right = " + ".join(frame.columns[:10])
    times = {
        "intreg": processor_time(lambda: smaf.intreg(f"binned(ylo, yhi) ~ {right}", frame).fit()),
        "ordered probit": processor_time(lambda: smaf.ologit(f"level ~ {right}", frame, link="probit").fit()),
    }
    if rscript:
        with tempfile.TemporaryDirectory() as folder:
            frame.iloc[:, :12].replace([-np.inf, np.inf], np.nan).to_numpy().tofile(f"{folder}/rows")
            (times["R's survreg"],) = run_r(SURVREG, folder, rscript)
    for name, seconds in times.items():
        yield [name, duration(seconds), f"{seconds / times['intreg']:.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=["real", "size", "speed"])
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--rscript", default=shutil.which("Rscript"))
    options = parser.parse_args()
    if options.part in (None, "real"):
        headings = ["Shape", "Fits", "Covers x", "Covers a, b", "Covers sigma", "Error of x", "SE of x", "SE of a, b"]
        print_table(headings, real(options.seeds))
    if options.part in (None, "size"):
        print_table(["Term", "Fits", "LR", "Wald", "Wald, 50 clusters"], size(options.seeds))
    if options.part in (None, "speed"):
        print_table(["Fit", "Processor time", "Ratio to intreg"], speed(options.rscript))


if __name__ == "__main__":
    main()
