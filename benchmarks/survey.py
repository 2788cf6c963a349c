"""``python -m benchmarks.survey``: the cost of replicate weights and of sandwiches, in processor time on one thread.

R's `svyolr` is timed too if Rscript is on the PATH: on a few replicates, scaled up to eighty.
"""

import os

os.environ.pop("OPENBLAS_CORETYPE", None)
os.environ.update(STATSMODELS_AGG_THREADS="1", OPENBLAS_NUM_THREADS="1")

import shutil
import tempfile

import numpy as np
import pandas as pd

import statsmodels_agg as sma
import statsmodels_agg.formula as smaf
from benchmarks.timing import Call, duration, print_table, processor_time, run_r

COVARIATES = [f"x{j}" for j in range(10)]
FORMULA = "y ~ " + " + ".join(COVARIATES)
REPLICATES, REPLICATES_IN_R = 80, 2

# svyolr fits once with the full weights and once for each replicate, starting from the full fit.
R_PROGRAM = f"""
suppressMessages(library(survey))
d <- read.csv("survey.csv"); d$y <- ordered(d$y)
design <- svrepdesign(data=d, weights=~w, repweights="^r[0-9]+$", type="successive-difference", mse=TRUE)
once <- system.time(svyolr({FORMULA}, svydesign(ids=~1, weights=~w, data=d)))[[1]]
cat(once, system.time(svyolr({FORMULA}, design))[[1]])
"""


def draw(rng: np.random.Generator, n: int, effects: np.ndarray | float = 0.0) -> tuple[np.ndarray, np.ndarray]:
    x = rng.standard_normal((n, len(COVARIATES)))
    return x, np.digitize(rng.logistic(x @ rng.uniform(-1, 1, len(COVARIATES)) + effects), [-2, -0.7, 0.7, 2])


def survey(n: int, spread: float) -> pd.DataFrame:
    """Draw 400 areas whose effects have this standard deviation, with successive-difference weights."""
    rng = np.random.default_rng(0)
    areas, weights = rng.integers(400, size=n), rng.lognormal(0, 0.6, n)
    x, y = draw(rng, n, rng.normal(0, spread, 400)[areas])
    factors = 1 + np.diff(rng.choice([-1, 1], (401, REPLICATES)), axis=0) * 2**-1.5
    replicates = {f"r{r}": weights * factors[areas, r] for r in range(REPLICATES)}
    return pd.DataFrame({"y": y, **dict(zip(COVARIATES, x.T, strict=True)), "w": weights, **replicates})


def time_in_r(frame: pd.DataFrame) -> float:
    with tempfile.TemporaryDirectory() as folder:
        kept = frame.iloc[:, : frame.shape[1] - REPLICATES + REPLICATES_IN_R]
        kept.to_csv(f"{folder}/survey.csv", index=False, float_format="%.6g")
        once, several = run_r(R_PROGRAM, folder)
    return once + max(several - once, 0.0) * REPLICATES / REPLICATES_IN_R


def replicate_row(spread: float, *, with_r: bool) -> list[str]:
    frame, options = survey(100_000, spread), {"weights": "r*", "method": "sdr", "mse": True}
    plain = processor_time(lambda: smaf.ologit(FORMULA, frame).fit())
    ours = processor_time(
        lambda: smaf.ologit(FORMULA, frame, sampling_weights="w").fit(cov_type="replicate", cov_kwds=options), 3
    )
    theirs = f"{time_in_r(frame) / ours:,.0f} times as long" if with_r else ""
    return [f"80 replicates, 1e5 rows, area effects of {spread:g}", duration(ours), f"{ours / plain:.0f}", theirs]


def sandwich_rows() -> list[list[str]]:
    rng = np.random.default_rng(0)
    x, y = draw(rng, 1_000_000)
    calls: dict[str, Call] = {"one-vs-rest with its sandwich": lambda: sma.OneVsRestLogit(y, x).fit()}
    for count in (1000, 100_000):
        options = {"cov_type": "cluster", "cov_kwds": {"groups": rng.integers(count, size=y.size)}}
        calls[f"{count:,} clusters"] = lambda options=options: sma.CumulativeLogit(y, x).fit(**options)
    plain = processor_time(lambda: sma.CumulativeLogit(y, x).fit())
    times = {name: processor_time(call) for name, call in calls.items()}
    return [[f"{name}, 1e6 rows", duration(time), f"{time / plain:.1f}", ""] for name, time in times.items()]


if __name__ == "__main__":
    replicates = [replicate_row(0.0, with_r=False), replicate_row(0.5, with_r=bool(shutil.which("Rscript")))]
    print_table(["Job", "Time", "In plain ordered fits", "R's `svyolr`"], replicates + sandwich_rows())
