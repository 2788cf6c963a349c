"""Time and memory of summaries and exact fits from frames and files: ``python -m benchmarks.files [speed|scale]``.

It writes 1.1 GB to the temporary folder. The 1e8 rows are ten links to that one file.
"""

import multiprocessing
import os
import resource
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

import statsmodels_agg as sma
import statsmodels_agg.formula as smaf
from benchmarks.designs import simulate
from benchmarks.timing import best_time, duration, print_table, processor_time

ROWS, COVARIATES, LEVELS = 10_000_000, 10, 5
FORMULA = "y ~ " + " + ".join(f"x{j}" for j in range(COVARIATES))
JOBS = {
    "aggregate": lambda source: sma.aggregate(FORMULA, source),
    "exact fit": lambda source: smaf.ologit(FORMULA, source).fit(),
}


def in_fresh_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def write(folder: Path) -> None:
    simulate(ROWS, COVARIATES, LEVELS).frame.to_parquet(folder / "0.parquet")
    for copy in range(1, 10):
        os.link(folder / "0.parquet", folder / f"{copy}.parquet")


def speed(folder: Path) -> None:
    path = folder / "0.parquet"
    frame = pd.read_parquet(path)
    x = np.ascontiguousarray(frame.drop(columns="y"))
    rows = []
    for name, source, peer, call in [
        ("frame", frame, "X.T @ X", lambda: x.T @ x),
        ("Parquet", path, "read_table", lambda: pq.read_table(path)),
    ]:
        theirs = best_time(call)
        for job, run in JOBS.items():
            ours = best_time(lambda run=run, source=source: run(source), budget=4.0)
            rows.append([f"{job}, {name}", duration(ours), peer, duration(theirs), f"{ours / theirs:.1f}"])
    print_table(["1e7 rows", "Time", "Peer", "Its time", "Ratio"], rows)


def time_and_peak(job: str, source: Path) -> tuple[float, float]:
    """Return the processor time, and the peak in MB."""
    seconds = processor_time(lambda: JOBS[job](source), 1 if source.is_dir() else 3)
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def scale(folder: Path) -> None:
    rows = []
    for job in JOBS:
        (small, low), (large, high) = (in_fresh_process(time_and_peak, job, s) for s in (folder / "0.parquet", folder))
        rows.append([job, duration(small), duration(large), f"{large / small:.1f}", f"{low:.0f} MB", f"{high:.0f} MB"])
    print_table(["Parquet, processor time", "1e7 rows", "1e8 rows", "Ratio", "Peak, 1e7", "Peak, 1e8"], rows)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        in_fresh_process(write, Path(folder))
        # A child starts with its parent's peak memory, so the scale is measured while this process is still small.
        for measure in (scale, speed):
            if measure.__name__ in sys.argv or len(sys.argv) == 1:
                measure(Path(folder))


if __name__ == "__main__":
    main()
