"""A 50-value binary lasso path at n = 100,000 with 50 covariates, against glmnet, glum and scikit-learn.

All fit the same alphas from arrays in memory. Each peer runs at the loosest tolerance, in steps of ten, that brings
its objective within 1e-7 of the minimum at every alpha. A peer that is not installed is left out.
"""

import argparse
import importlib.util
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from time import perf_counter

import numpy as np
from scipy import special

import statsmodels_agg as sma
from benchmarks.designs import simulate
from benchmarks.timing import duration, print_table, quietly

EQUAL_OBJECTIVE = 1e-7
#: Takes x, y, the alphas and a tolerance; returns the seconds taken and a row (intercept, slopes) per alpha.
Solver = Callable[[np.ndarray, np.ndarray, np.ndarray, float], tuple[float, np.ndarray]]

_GLMNET = """
suppressMessages(library(glmnet))
read <- function(name) readBin(name, "double", file.size(name) / 8)
y <- read("y"); x <- matrix(read("x"), length(y), byrow = TRUE)
alphas <- read("alphas"); tolerance <- read("tolerance")
path <- function() glmnet(x, y, "binomial", lambda = alphas, standardize = FALSE, thresh = tolerance)
invisible(glmnet(x[1:500, ], y[1:500], "binomial"))
seconds <- system.time(fit <- path())[["elapsed"]]
writeBin(c(seconds, as.vector(coef(fit))), "result")
"""


def timed(call: Callable[[], object]) -> tuple[float, np.ndarray]:
    start = perf_counter()
    result = quietly(call)()
    return perf_counter() - start, np.asarray(result)


def ours(x: np.ndarray, y: np.ndarray, alphas: np.ndarray, _: float) -> tuple[float, np.ndarray]:
    exog = np.column_stack([np.ones(len(x)), x])
    return timed(lambda: sma.OneVsRestLogit(y, exog).regularization_path(alphas=alphas).params)


def glmnet(x: np.ndarray, y: np.ndarray, alphas: np.ndarray, tolerance: float) -> tuple[float, np.ndarray]:
    with tempfile.TemporaryDirectory() as folder:
        for name, values in {"x": x, "y": y, "alphas": alphas, "tolerance": tolerance}.items():
            np.asarray(values, dtype=float).tofile(Path(folder, name))
        subprocess.run(["Rscript", "-"], input=_GLMNET, text=True, cwd=folder, check=True, capture_output=True)
        result = np.fromfile(Path(folder, "result"))
    return result[0], result[1:].reshape(alphas.size, -1)


def glum(x: np.ndarray, y: np.ndarray, alphas: np.ndarray, tolerance: float) -> tuple[float, np.ndarray]:
    from glum import GeneralizedLinearRegressor

    model = GeneralizedLinearRegressor(
        family="binomial", alpha=list(alphas), alpha_search=True, l1_ratio=1, gradient_tol=tolerance
    )
    return timed(lambda: np.column_stack([model.fit(x, y).intercept_path_, model.coef_path_]))


def sklearn(
    x: np.ndarray, y: np.ndarray, alphas: np.ndarray, tolerance: float, solver: str
) -> tuple[float, np.ndarray]:
    from sklearn.linear_model import LogisticRegression

    # liblinear penalises the intercept, unless its column is scaled up.
    model = LogisticRegression(l1_ratio=1, solver=solver, tol=tolerance, warm_start=True, intercept_scaling=100)
    fits = (model.set_params(C=1 / (alpha * len(y))).fit(x, y) for alpha in alphas)
    return timed(lambda: [np.append(fit.intercept_, fit.coef_) for fit in fits])


def objectives(x: np.ndarray, y: np.ndarray, alphas: np.ndarray, path: np.ndarray) -> np.ndarray:
    losses = [-special.log_expit((2 * y - 1) * (row[0] + x @ row[1:])).mean() for row in path]
    return losses + alphas * np.abs(path[:, 1:]).sum(axis=1)


def installed_peers() -> dict[str, tuple[Solver, float]]:
    """Return each peer with the first tolerance to try."""
    peers: dict[str, tuple[Solver, float]] = {}
    if (
        shutil.which("Rscript")
        and not subprocess.run(["Rscript", "-e", "library(glmnet)"], capture_output=True).returncode
    ):
        peers["glmnet"] = glmnet, 1e-6
    if importlib.util.find_spec("glum"):
        peers["glum"] = glum, 1e-2
    if importlib.util.find_spec("sklearn"):
        peers |= {f"scikit-learn {solver}": (partial(sklearn, solver=solver), 1e-2) for solver in ("saga", "liblinear")}
    return peers


def main(n: int = 100_000, peers: tuple[str, ...] = ()) -> None:
    data = simulate(n, 50, 2)
    x, y = data.x, data.y
    alphas = np.abs((y - y.mean()) @ x).max() / n * np.geomspace(1, 1e-4, 50)
    model = sma.OneVsRestLogit(y, np.column_stack([np.ones(n), x]))
    least = objectives(x, y, alphas, np.array([model.fit_regularized(alpha=alpha).params for alpha in alphas]))

    def measure(solver: Solver, tolerance: float) -> tuple[float, float]:
        for _ in range(6):
            seconds, path = solver(x, y, alphas, tolerance)
            if (excess := (objectives(x, y, alphas, path) - least).max()) <= EQUAL_OBJECTIVE:
                break
            tolerance /= 10
        return min([seconds] + [solver(x, y, alphas, tolerance)[0] for _ in range(4 * (seconds < 3))]), excess

    def rows():
        own, excess = measure(ours, 0.0)
        yield "statsmodels_agg", duration(own), "1", f"{excess:.0e}"
        for name, (solver, tolerance) in installed_peers().items():
            if not peers or any(peer in name for peer in peers):
                seconds, excess = measure(solver, tolerance)
                yield name, duration(seconds), f"{seconds / own:.1f}", f"{excess:.0e}"

    print_table(["Solver", "Time", "Times ours", "Likelihood above the minimum"], rows())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peers", nargs="*", help="parts of the peers' names; by default all")
    main(peers=tuple(parser.parse_args().peers))
