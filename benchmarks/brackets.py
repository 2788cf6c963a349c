"""Bracket terms: accuracy, coverage and the size of tests on real covariates, and speed.

Run as ``python -m benchmarks.brackets [real | speed] [--seeds N] [--folder SHAPES]``. The first part needs
../shared/real_shapes.py, which draws an outcome from a known ordered logit.
"""

import argparse
import runpy
import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import statsmodels_agg as sma
import statsmodels_agg.formula as smaf
from benchmarks.designs import Simulated, simulate
from benchmarks.timing import best_time, duration, print_table, statsmodels_ordinal

TESTS = ("score", "wald", "lr")
HEADINGS = ["Rows", "Term", "Refused", "Covers x", "Covers a, b", "Median error", "Median SE", "SE of a, b", *TESTS]


def in_brackets(data: Simulated, *columns: str, brackets: int = 8) -> tuple[str, pd.DataFrame]:
    """Return the formula and frame with these columns in quantile brackets, from the minimum to an open top."""
    formula, frame = data.formula, data.frame.copy()
    for column in columns:
        edges = np.append(np.quantile(frame[column], np.arange(brackets) / brackets), np.inf)
        position = np.searchsorted(edges, frame[column], "right")
        frame[f"{column}_lo"], frame[f"{column}_hi"] = edges[position - 1], edges[position]
        formula = formula.replace(column, f"binned({column}_lo, {column}_hi)")
    return formula, frame


def midpoints(lo: pd.Series, hi: pd.Series) -> pd.Series:
    """The open top is taken to be as wide as the bracket below it."""
    return lo + (hi - lo).replace(np.inf, np.diff(np.unique(lo))[-1]) / 2


def at_midpoints(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.assign(x0=midpoints(frame["x0_lo"], frame["x0_hi"]))


def trial(term: str, frame: pd.DataFrame, truth: np.ndarray) -> dict[str, float]:
    record = {}
    with suppress(sma.UnsupportedError, sma.SeparationError):
        fit = smaf.ologit(f"y ~ {term} + a + b", frame).fit()
        gaps, errors = np.abs(fit.params.to_numpy()[:3] / truth - 1), np.abs(fit.bse.to_numpy()[:3] / truth)
        covers = gaps < 1.96 * errors
        record = {
            "x": covers[0],
            "others": covers[1:].mean(),
            "error": gaps[0],
            "se": errors[0],
            "ses": errors[1:].mean(),
        }
        for method in TESTS:
            record[method] = fit.test_proportional_odds(method).pvalue < 0.05
    return record


def real(seeds: int, folder: Path | None, sizes: list[int]) -> Iterator[list[object]]:
    """Pool the shapes, and 5, 8 and 14 brackets; published means are tried with 8."""
    shapes = runpy.run_path(str(Path(__file__).resolve().parents[2] / "shared" / "real_shapes.py"))
    for n in sizes:
        found = defaultdict(list)
        for _, rows in (
            sample for seed in range(seeds) for sample in shapes["samples"](n, seed, folder or shapes["SHAPES"])
        ):
            for count in (5, 8, 14):
                frame = shapes["bracketed"](rows, count)
                frame = frame.assign(
                    m=frame.groupby("lo")["x"].transform("mean"), midpoint=midpoints(frame.lo, frame.hi)
                )
                for term in ["midpoint", "binned(lo, hi)", "binned(lo, hi, mean=m)"][: 2 + (count == 8)]:
                    found[term].append(trial(term, frame, shapes["TRUTH"].to_numpy()))
        for term, records in found.items():
            table = pd.DataFrame(records, dtype=float)
            shares = [table["x"].isna().mean(), *table[["x", "others"]].mean(), *table[["error", "se", "ses"]].median()]
            yield [f"{n:,}", term, *(f"{share:.1%}" for share in [*shares, *table[list(TESTS)].mean()])]


def speed() -> Iterator[list[object]]:
    for n, d, k in [(100_000, 3, 4), (100_000, 10, 5)]:
        data = simulate(n, d, k, shape="lognormal")
        formula, frame = in_brackets(data, "x0")
        ours = best_time(partial(lambda *model: smaf.ologit(*model).fit().bse, formula, frame), repeats=10)
        x = at_midpoints(frame)[data.frame.columns.drop("y")]
        theirs = best_time(statsmodels_ordinal(x.to_numpy(), data.y))
        yield [f"{n:,}", d, k, duration(ours), duration(theirs), f"{theirs / ours:.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=["real", "speed"])
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--rows", type=int, nargs="+", default=[5000, 100_000])
    parser.add_argument("--folder", type=Path)
    options = parser.parse_args()
    warnings.simplefilter("ignore", sma.ModelWarning)
    tables = {
        "real": (HEADINGS, real(options.seeds, options.folder, options.rows)),
        "speed": (["Rows", "Covariates", "Levels", "binned()", "OrderedModel on midpoints", "Ratio"], speed()),
    }
    for part, table in tables.items():
        if options.part in (None, part):
            print_table(*table)


if __name__ == "__main__":
    main()
