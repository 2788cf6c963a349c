"""How often pooled tests reject a true null at the 5% level: ``python -m benchmarks.pooled_size [draws] [design...]``.

A covariate is missing at random, the more often the higher the outcome. It is imputed properly, by a normal regression
on the other covariates and the outcome's level with freshly drawn parameters.
"""

import sys
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special
from statsmodels.datasets import anes96

import statsmodels_agg as sma
import statsmodels_agg.formula as smaf

_EVEN, _THIN = (20, 30, 30, 20), (1, 1, 2, 3, 4, 10, 9, 19, 27, 14, 10)


class Design(NamedTuple):
    rows: int
    shares: tuple[float, ...] = _EVEN
    imputations: int = 5
    missing: float = 0.3
    dummy: float = 0.4
    clusters: int = 0
    real: bool = False


DESIGNS = {
    "ample": Design(1000),
    "small": Design(150, (30, 40, 30), 10),
    "half-missing": Design(1000, imputations=10, missing=0.5),
    "real": Design(944, (21, 19, 11, 4, 10, 16, 19), real=True),
    "thin": Design(1000, _THIN),
    "thin-small": Design(300, _THIN),
    "rare-dummy": Design(600, (5, 45, 45, 5), dummy=0.04),
    "survey": Design(1500, clusters=30),
    "survey-thin": Design(1500, _THIN, clusters=30),
}


def sample(design: Design, rng: np.random.Generator) -> pd.DataFrame:
    """Draw complete data under proportional odds, in which z and b have no effect."""
    n = design.rows
    frame = pd.DataFrame({"z": rng.normal(size=n), "b": 1.0 * (rng.random(n) < design.dummy)})
    if design.real:
        votes = anes96.load_pandas().data
        frame = pd.DataFrame({"z": np.log(votes["age"]) * 3 - 11, "b": 1.0 * (votes["educ"] == 7)})
    frame["x"] = 0.4 * frame["z"] + rng.normal(size=n)
    noise = rng.normal(size=n)
    if design.clusters:
        frame["psu"], frame["w"] = rng.integers(design.clusters, size=n), rng.lognormal(0, 0.4, n)
        noise = np.sqrt(0.92) * noise + np.sqrt(0.08) * rng.normal(size=design.clusters)[frame["psu"]]
    cuts = 1.1 * special.logit(np.cumsum(design.shares)[:-1] / sum(design.shares))
    return frame.assign(y=np.digitize(0.6 * frame["x"] + special.logit(special.ndtr(noise)), cuts))


def imputations(frame: pd.DataFrame, design: Design, rng: np.random.Generator) -> list[pd.DataFrame]:
    gaps = rng.random(len(frame)) < design.missing * (0.6 + 0.8 * frame["y"].rank(pct=True)).to_numpy()
    known = np.column_stack([pd.get_dummies(frame["y"]), frame[["z", "b"]]]).astype(float)
    # The slight ridge serves a level whose every row is missing.
    covariance = np.linalg.inv(known[~gaps].T @ known[~gaps] + 0.1 * np.eye(known.shape[1]))
    x = frame["x"].to_numpy()
    slopes = covariance @ known[~gaps].T @ x[~gaps]
    squares, completed = np.square(x - known @ slopes)[~gaps].sum(), []
    for _ in range(design.imputations):
        sd = np.sqrt(squares / rng.chisquare((~gaps).sum() - slopes.size))
        drawn = slopes + sd * np.linalg.cholesky(covariance) @ rng.normal(size=slopes.size)
        completed.append(frame.assign(x=np.where(gaps, rng.normal(known @ drawn, sd), x)))
    return completed


def pvalues(design: Design, rng: np.random.Generator) -> dict[str, float]:
    weights, options = ("w", {"cov_kwds": {"groups": "psu"}}) if design.clusters else (None, {})
    completed = imputations(sample(design, rng), design, rng)
    try:
        res = sma.pool(smaf.ologit("y ~ x + z + b", d, sampling_weights=weights).fit(**options) for d in completed)
    except sma.EstimationError:
        return {}
    tests = {
        "t": lambda: res.t_test("x = 0.6").pvalue,
        "Wald D1": lambda: res.wald_test("x = 0.6, z = 0, b = 0").pvalue,
        "margin": lambda: res.margins("z").select(level=int(completed[0]["y"].max())).wald_test().pvalue,
        "PO score": lambda: res.test_proportional_odds("score").pvalue,
        "PO score, x": lambda: res.test_proportional_odds("score", terms=["x"]).pvalue,
        "PO Wald": lambda: res.test_proportional_odds("wald").pvalue,
        "PO Brant": lambda: res.test_proportional_odds("brant").pvalue,
    }
    found = {}
    for name, test in tests.items():
        try:
            found[name] = float(np.squeeze(test()))
        except (sma.EstimationError, sma.UnsupportedError):
            found[name] = np.nan
    return found


def main(draws: int = 400, *names: str) -> None:
    """Print each test's rejections as a percentage of the draws in which it answered, and the number of those."""
    warnings.simplefilter("ignore", sma.ModelWarning)
    for name in names or DESIGNS:
        table = pd.DataFrame([pvalues(DESIGNS[name], np.random.default_rng(seed)) for seed in range(int(draws))])
        cells = (f"{test} {100 * (p.dropna() < 0.05).mean():.1f} ({p.count()})" for test, p in table.items())
        print(f"{name}: {'; '.join(cells)}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
