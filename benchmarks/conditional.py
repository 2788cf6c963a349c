"""``python -m benchmarks.conditional``: the coverage and speed of `feologit`.

R's `clogit` is timed if Rscript is on the PATH: on the expanded copies of a tenth of the groups, times ten.
"""

import shutil
import tempfile

import numpy as np
import pandas as pd

import statsmodels_agg.formula as smaf
from benchmarks.panel import COVARIATES, SLOPE, panel
from benchmarks.timing import best_time, duration, print_table, run_r

FORMULA = f"y ~ {' + '.join(COVARIATES)}"
R_PROGRAM = f"""
library(survival)
d <- read.csv("rows.csv")
copies <- do.call(rbind, lapply(1:max(d$y), function(k) transform(d, y = y >= k, g0 = g0 * 100 + k)))
cat(system.time(clogit({FORMULA} + strata(g0), copies, method = "exact"))[["elapsed"]])
"""


def time_in_r(frame: pd.DataFrame) -> float:
    with tempfile.TemporaryDirectory() as folder:
        frame[frame.g0 % 10 == 0].to_csv(f"{folder}/rows.csv", index=False)
        return 10 * run_r(R_PROGRAM, folder)[0]


def speed_row(groups: int, waves: int) -> list[object]:
    frame = panel(groups, waves, 5)
    ours = best_time(lambda: smaf.feologit(FORMULA, frame, groups="g0").fit())
    theirs = time_in_r(frame) if shutil.which("Rscript") and waves <= 30 else np.nan
    return [f"{groups:,}", waves, duration(ours), "" if np.isnan(theirs) else f"{theirs / ours:.0f}"]


def coverage_row(levels: int, waves: int, groups: int, count: int = 200) -> list[object]:
    fits = [smaf.feologit(FORMULA, panel(groups, waves, levels, seed=s), groups="g0").fit() for s in range(count)]
    covered = np.mean([(fit.conf_int()[0] < SLOPE) & (fit.conf_int()[1] > SLOPE) for fit in fits])
    rejected = [fit.test_proportional_odds("score").pvalue < 0.05 for fit in fits if levels > 2]
    return [levels, waves, groups, f"{covered:.1%}", f"{np.mean(rejected):.1%}" if rejected else ""]


if __name__ == "__main__":
    sizes = [(100_000, 10), (500, 2000)]
    print_table(["Groups", "Waves", "Time", "Times faster than `clogit`"], (speed_row(*size) for size in sizes))
    designs = [(2, 2, 300), (5, 2, 300), (5, 4, 60), (3, 8, 100), (5, 30, 40)]
    print_table(["Levels", "Waves", "Groups", "Slopes covered", "Test's size"], (coverage_row(*d) for d in designs))
