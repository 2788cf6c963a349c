"""Time every interface beside the fastest peer, and print Markdown tables. Run it as ``python -m benchmarks``."""

import os
import platform
import subprocess
import sys
import tempfile
import tracemalloc
from collections.abc import Iterator
from contextlib import redirect_stdout
from dataclasses import replace
from importlib.metadata import version
from io import StringIO
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.miscmodels.ordinal_model import OrderedModel
from threadpoolctl import threadpool_info

import statsmodels_agg as sma
import statsmodels_agg.formula as smaf
from benchmarks.cells_speed import cells
from benchmarks.designs import SHAPES, Simulated, simulate
from benchmarks.speed_grid import Case, grid
from benchmarks.timing import Call, best_time, duration, edi_ordinal, print_table, quietly, statsmodels_ordinal
from statsmodels_agg import _kernels
from statsmodels_agg._threads import thread_count

MILLION = 10**6
Row = tuple[object, ...]


def timed(call: Call) -> float:
    return best_time(call, repeats=30, budget=1.0)


def ratio(value: float) -> str:
    return f"{value:,.0f}" if value >= 9.95 else f"{value:.2g}"


def compared(ours: Call, peers: dict[str, Call]) -> Row:
    """Return our time, the fastest peer, its time, and the ratio."""
    own = timed(ours)
    theirs, name = min((timed(call), name) for name, call in peers.items())
    return duration(own), name, duration(theirs), ratio(theirs / own)


def fits(cases: list[Case]) -> None:
    def row(case: Case) -> Row:
        size = (f"{case.n:,}", case.columns, case.levels)
        return (", ".join(filter(None, (case.model, case.variant))), *size, *compared(case.ours(), case.peers()))

    # Each case is copied so that its data are freed after its row.
    header = ("Fit", "Rows", "Columns", "Levels", "Time", "Fastest peer", "Peer's time", "Times faster")
    print_table(header, (row(replace(case)) for case in cases))


def headline() -> None:
    """A million rows"""
    fits([Case("ordinal", MILLION, 10, 5), Case("binary", MILLION, 10, 2), Case("multinomial", MILLION, 10, 5)])


def draws() -> None:
    """Other draws, in both memory orders"""

    def row(columns: int, shape: str, seed: int) -> Row:
        data = simulate(MILLION, columns, 5, shape=shape, seed=seed)
        y, layouts = data.y, (data.x, np.asfortranarray(data.x))
        theirs = best_time(edi_ordinal(data.x, y), repeats=2, budget=4.0)
        ours = [timed(lambda x=x: sma.CumulativeLogit(y, x).fit().bse) for x in layouts]
        return columns, shape, *map(duration, (*ours, theirs)), ratio(theirs / max(ours))

    header = (
        "Ordinal, 1,000,000 rows: columns",
        "Covariates",
        "C order",
        "Fortran order",
        "edi-kernels",
        "Least ratio",
    )
    print_table(header, (row(10 + seed % 4, SHAPES[seed % 3], seed) for seed in range(1, 7)))


def tests() -> None:
    """Tests of proportional odds"""
    data, wide = simulate(MILLION, 10, 5), simulate(20_000, 200, 5)

    def fit(data: Simulated = data) -> Any:
        return smaf.ologit(data.formula, data.frame).fit()

    plain = timed(fit)
    times = {
        "fit and Brant test, 1,000,000 rows, 10 columns": timed(lambda: fit().test_proportional_odds("brant")),
        "fit and all four tests, likewise": timed(lambda: fit().test_proportional_odds("all")),
    }
    rows = [(name, duration(time), ratio(time / plain)) for name, time in times.items()]
    with redirect_stdout(StringIO()):
        search = best_time(quietly(lambda: fit(wide).autofit()), repeats=1)
    rows.append(("`autofit`, 20,000 rows, 200 columns", duration(search), ratio(search / timed(lambda: fit(wide)))))
    print_table(("Ordinal, 5 levels, from a formula", "Time", "In fits"), rows)


def on_one_thread(module: str) -> None:
    """Run a benchmark that measures processor time."""
    threads = {"STATSMODELS_AGG_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    subprocess.run([sys.executable, "-m", f"benchmarks.{module}"], check=True, env=os.environ | threads)


def factors() -> None:
    """Factors with many levels"""
    on_one_thread("factors")


def effects() -> None:
    """Marginal effects"""
    on_one_thread("effects")


def survey() -> None:
    """Replicate weights and sandwiches"""
    on_one_thread("survey")


def shapes() -> None:
    """Other sizes and inputs"""
    fits(grid())


def small() -> None:
    """Small data"""
    data = simulate(400, 3, 4)
    x, y = data.x, data.y
    peer = quietly(
        lambda: OrderedModel.from_formula(data.formula, data.frame, distr="logit").fit(method="bfgs", disp=0)
    )
    rows = [
        ("arrays", *compared(lambda: sma.CumulativeLogit(y, x).fit().bse, {"OrderedModel": statsmodels_ordinal(x, y)})),
        ("formula", *compared(lambda: smaf.ologit(data.formula, data.frame).fit().bse, {"OrderedModel": peer})),
    ]
    print_table(("400 rows, 3 columns, 4 levels", "Time", "Peer", "Peer's time", "Times faster"), rows)

    def row(p: int) -> Row:
        own = simulate(500, p, 5)
        x, y = own.x, own.y
        return (p, *compared(lambda: sma.CumulativeLogit(y, x).fit().bse, {"edi-kernels": edi_ordinal(x, y)}))

    print_table(
        ("Columns, with 500 rows and 5 levels", "Time", "Peer", "Peer's time", "Times faster"), map(row, (3, 10))
    )


def interface_calls(folder: Path) -> Iterator[tuple[str, Call]]:
    data = simulate(MILLION, 10, 5)
    frame, formula, x, y = data.frame, data.formula, data.x, data.y
    yield "fit from arrays", lambda: sma.CumulativeLogit(y, x).fit().bse
    yield "fit from a formula", lambda: smaf.ologit(formula, frame).fit().bse
    text = frame.assign(x9=pd.qcut(frame.x9, 4, labels=["north", "south", "east", "west"]).astype(str))
    yield "the same with a string factor of 4 levels", lambda: smaf.ologit(formula, text).fit().bse
    frame.to_parquet(folder / "rows.parquet")
    yield "fit from a Parquet file", lambda: smaf.ologit(formula, folder / "rows.parquet").fit().bse
    yield "fit with HC0 errors", lambda: smaf.ologit(formula, frame).fit(cov_type="HC0").bse
    fit = smaf.ologit(formula, frame).fit()
    yield "predict", lambda: fit.predict(frame)
    yield "summary", lambda: fit.summary().as_text()


def interfaces() -> None:
    """Formulas, files and predictions"""
    with tempfile.TemporaryDirectory() as folder:
        times = {name: timed(call) for name, call in interface_calls(Path(folder))}
    rows = [(name, duration(time), ratio(time / times["fit from arrays"])) for name, time in times.items()]
    print_table(("Ordinal, 1,000,000 rows, 10 columns, 5 levels", "Time", "In array fits"), rows)


def scaling() -> None:
    """Growth and memory"""

    def row(model: str, n: int) -> Row:
        case = Case(model, n, 10, 5)
        call = case.ours()
        time = timed(call)
        tracemalloc.start()
        call()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return model, f"{n:,}", duration(time), f"{peak / 1e6:.1f} MB", f"{peak / case.data[0].nbytes:.0%}"

    rows = (row(model, n) for model in ("ordinal", "multinomial") for n in (10**5, MILLION, 10**7))
    print_table(("Fit, 10 columns, 5 levels", "Rows", "Time", "Extra memory", "Of the input"), rows)


def imports() -> None:
    """Import"""

    def row(module: str) -> Row:
        return module, duration(
            best_time(lambda: subprocess.run([sys.executable, "-c", f"import {module}"], check=True))
        )

    print_table(("A new process that imports", "Time"), map(row, ("statsmodels_agg", "statsmodels.api")))


def machine() -> str:
    blas = sorted({library["architecture"] for library in threadpool_info() if "architecture" in library})
    packages = ", ".join(f"{name} {version(name)}" for name in ("statsmodels", "scikit-learn", "edi-kernels"))
    return (
        f"Measured on {platform.system()} {platform.machine()} with {os.cpu_count()} cores, {thread_count()} threads "
        f"and the {_kernels.VARIANT} kernels; NumPy {np.__version__} with OpenBLAS's {' and '.join(blas)} kernels; "
        f"{packages}.\n"
    )


def main() -> None:
    targets = (small, draws, factors, effects, tests, survey, cells)
    tables = (headline, shapes, interfaces, scaling, imports, *targets)
    choices = {table.__name__: [table] for table in tables} | {"targets": list(targets)}
    if unknown := set(sys.argv[1:]) - set(choices):
        sys.exit(f"There is no table {min(unknown)!r}; the choices are {', '.join(choices)}.")
    print(machine())
    for table in [table for name in sys.argv[1:] for table in choices[name]] or tables:
        print(f"### {table.__doc__}\n", flush=True)
        table()
