"""Refits from moment cells against exact fits, and aggregating plus fitting against scikit-learn.

Usage: python -m benchmarks.cells_speed
"""

from collections.abc import Iterator

import statsmodels_agg as sma
import statsmodels_agg.formula as smaf
from benchmarks.cells_accuracy import MODELS
from benchmarks.designs import simulate
from benchmarks.timing import best_time, duration, print_table, sklearn_logit


def refits(family: str) -> list[str]:
    data = simulate(10_000_000, 10, 5, ordered=family == "cumulative")
    x = data.x
    product = best_time(lambda: x.T @ x)
    build = best_time(lambda: sma.aggregate(data.formula, data.frame, family=family))
    summary = sma.aggregate(data.formula, data.frame, family=family)
    # The first exact fit pays for fresh memory, so the budget leaves room for more.
    refit, exact = (
        best_time(lambda s=s: MODELS[family](data.formula, s).fit(), budget=4.0) for s in (summary, data.frame)
    )
    return [family, duration(build), f"{build / product:.1f}", duration(refit), duration(exact), f"{exact / refit:.0f}"]


def against_sklearn() -> Iterator[list[str]]:
    data = simulate(4_500_000, 18, 2)
    ours = best_time(lambda: smaf.ovrlogit(data.formula, sma.aggregate(data.formula, data.frame, family="ovr")).fit())
    for solver in ("lbfgs", "newton-cholesky"):
        theirs = best_time(sklearn_logit(data.x, data.y, solver), repeats=3, budget=6.0)
        yield [solver, duration(theirs), duration(ours), f"{theirs / ours:.1f}"]


def cells() -> None:
    """Moment cells"""
    header = ["1e7 x 10, 5 levels", "Aggregate", "Over X.T @ X", "Refit", "Exact fit", "Exact over refit"]
    print_table(header, map(refits, MODELS))


def main() -> None:
    cells()
    print_table(["4.5e6 x 18, binary", "scikit-learn", "Aggregate and fit", "Ratio"], against_sklearn())


if __name__ == "__main__":
    main()
