"""Best-of-n timing, Markdown tables, and the peers that the benchmarks compare with.

Each peer takes the data, prepares them in the form that it likes best, and returns the call to time. Levels are
0, 1, ... and `x` has no constant column.
"""

import subprocess
import timeit
import warnings
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from time import perf_counter, process_time

import numpy as np

Call = Callable[[], object]


def best_time(call: Call, repeats: int = 5, budget: float = 2.0, timer: Callable[[], float] = perf_counter) -> float:
    """Return the least of up to `repeats` times in seconds, stopping once `budget` seconds are spent."""
    times: list[float] = []
    while len(times) < repeats and sum(times) < budget:
        start = timer()
        call()
        times.append(timer() - start)
    return min(times)


def processor_time(call: Call, repeats: int = 5) -> float:
    """Return the least processor time of all threads, which other work on the machine disturbs least."""
    return min(timeit.repeat(call, timer=process_time, repeat=repeats, number=1))


def run_r(program: str, folder: str, rscript: str = "Rscript") -> list[float]:
    """Run a program in the folder that holds its data, and return the numbers that it prints."""
    printed = subprocess.check_output([rscript, "-"], input=program, text=True, cwd=folder)
    return [float(word) for word in printed.split()]


def duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{1000 * seconds:.3g} ms"


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, each row as soon as it is ready."""
    print("|", " | ".join(header), "|\n" + "|---" * len(header) + "|")
    for row in rows:
        print("|", " | ".join(map(str, row)), "|", flush=True)
    print()


def edi_ordinal(x: np.ndarray, y: np.ndarray, link: str = "logit", **options: object) -> Call:
    """edi-kernels' cumulative model, with standard errors."""
    import edi_kernels

    fit = getattr(edi_kernels, "fast_ordinal_regression" if link == "logit" else f"fast_ordinal_{link}_regression")
    return partial(fit, np.asfortranarray(x, dtype=float), y + 1.0, **options)


def edi_binary(x: np.ndarray, y: np.ndarray) -> Call:
    import edi_kernels

    return partial(edi_kernels.fast_logistic_regression, np.asfortranarray(np.insert(x, 0, 1, axis=1), float), y + 0.0)


def sklearn_logit(x: np.ndarray, y: np.ndarray, solver: str, weights: np.ndarray | None = None) -> Call:
    """scikit-learn's unpenalised binary or multinomial logit, which gives no standard errors.

    At its default tolerance it stops a good part of a standard error short of the maximum.
    """
    from sklearn.linear_model import LogisticRegression

    model = LogisticRegression(C=np.inf, solver=solver, tol=1e-6, max_iter=1000)
    return quietly(partial(model.fit, np.ascontiguousarray(x), y, sample_weight=weights))


def statsmodels_ordinal(x: np.ndarray, y: np.ndarray) -> Call:
    from statsmodels.miscmodels.ordinal_model import OrderedModel

    return quietly(lambda: OrderedModel(y, x, distr="logit").fit(method="bfgs", maxiter=1000, disp=False).bse)


def quietly(call: Call) -> Call:
    def quiet_call() -> object:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return call()

    return quiet_call
