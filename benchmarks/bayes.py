"""`fit_bayes` against a hand-written PyMC model with the same priors, and on a summary of 1e7 rows.

The first needs ``pip install nutpie``.
"""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from time import process_time
from typing import Any

import numpy as np

import statsmodels_agg as sma
import statsmodels_agg.formula as smaf
from benchmarks.designs import Simulated, distance, simulate
from benchmarks.timing import duration, print_table

RUN = {"draws": 500, "tune": 300, "chains": 1}


def ours(data: Simulated) -> Callable[[], Any]:
    """Return the whole call, after a small run that fills PyTensor's compile cache."""
    import pymc as pm

    def sample(rows: slice = slice(None)) -> Any:
        priors = {"slopes": pm.Normal.dist(0, 2.5), "cuts": pm.Normal.dist(0, 10)}
        model = sma.CumulativeLogit(data.y[rows], data.x[rows])
        return model.fit_bayes(priors=priors, seed=0, progress=False, **RUN).idata

    sample(slice(500))
    return sample


def hand_written(data: Simulated) -> Callable[[], Any]:
    """Return nutpie's sampling alone. The model is compiled beforehand by Numba, which calls SciPy's BLAS."""
    import nutpie
    import pymc as pm

    size, ordered = int(data.y.max()), pm.distributions.transforms.ordered
    with pm.Model() as model:
        slopes = pm.Normal("slopes", 0, 2.5, shape=data.slopes.size)
        cuts = pm.Normal("cuts", 0, 10, shape=size, transform=ordered, initval=np.linspace(-1, 1, size))
        pm.OrderedLogistic("y", data.x @ slopes, cuts, observed=data.y, compute_p=False)
    return partial(nutpie.sample, nutpie.compile_pymc_model(model), seed=0, progress_bar=False, **RUN)


def speed_rows(n: int) -> Iterator[tuple[str, ...]]:
    """Take processor time, over all threads."""
    import arviz

    data, rates = simulate(n, 10, 5), []
    for name, prepare in {"fit_bayes": ours, "pm.OrderedLogistic with nutpie": hand_written}.items():
        sample = prepare(data)
        start = process_time()
        idata = sample()
        seconds = process_time() - start
        least = min(float(sizes.min()) for sizes in arviz.ess(idata).values())
        rates.append(least / seconds)
        yield name, duration(seconds), f"{least:.0f}", f"{rates[-1]:.3g}", f"{rates[0] / rates[-1]:.1f}"


def summary_rows(n: int) -> Iterator[tuple[str, ...]]:
    data = simulate(n, 8, 5)
    exact = smaf.ologit(data.formula, data.frame).fit()
    start = process_time()
    posterior = smaf.ologit(data.formula, sma.aggregate(data.formula, data.frame)).fit_bayes(seed=0, progress=False)
    seconds, ratios = process_time() - start, posterior.bse / exact.bse
    yield f"{n:,}", duration(seconds), f"{distance(posterior, exact):.3f}", f"{ratios.min():.3f} to {ratios.max():.3f}"


def main(parts: tuple[str, ...] = ()) -> None:
    if not parts or "summary" in parts:
        print_table(["Rows", "Processor time", "Mean from exact fit (SE)", "SD / SE"], summary_rows(10_000_000))
    if not parts or "speed" in parts:
        print_table(
            ["Sampler", "Processor time", "Least bulk ESS", "ESS per second", "Ours / this"], speed_rows(50_000)
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="'summary' or 'speed'; by default both")
    main(tuple(parser.parse_args().parts))
