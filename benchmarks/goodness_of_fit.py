"""How often the tests of fit reject at the 5% level: a true model, and then one whose index is bent.

Run as ``python -m benchmarks.goodness_of_fit [draws] [words in the designs' names]``. The designs on real shapes need
../shared/real_shapes.py.
"""

import argparse
import runpy
import warnings
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import special

import statsmodels_agg as sma
import statsmodels_agg.formula as smaf
from benchmarks.proportional_odds_size import BELL, SATISFACTION, Design
from benchmarks.timing import print_table

#: The standard deviation of the omitted square, times the root of the number of rows.
BEND = 8.0
EVEN, THIN = (1, 1, 1, 1), (25, 30, 0.2, 25, 20)
TESTS = (("ologit", "hosmer-lemeshow"), ("ologit", "lipsitz"), ("mnlogit", "hosmer-lemeshow"))


@cache
def shapes() -> list[np.ndarray]:
    samples = runpy.run_path(str(Path(__file__).resolve().parents[2] / "shared" / "real_shapes.py"))["samples"]
    return [rows[["x", "a", "b"]].to_numpy() for _, rows in samples(50_000, 0)]


@dataclass(frozen=True)
class FitDesign(Design):
    """`covariates` may also be "shapes". `errors` is "strata" or "jackknife", or else follows the data."""

    strength: float = 1.0
    errors: str = ""
    nominal: bool = True
    nonparallel: bool = False

    def sample(self, seed: int, model: str, bend: float) -> pd.DataFrame:
        rng, n = np.random.default_rng([seed, self.rows]), self.rows * (4 if self.weights == "outcome" else 1)
        cluster = rng.integers(max(self.clusters, 1), size=n)
        if self.covariates == "shapes":
            z = x = rng.choice(shapes()[seed % len(shapes())], n)
        else:
            x = self._covariates(rng, cluster)
            z = (x - x.mean(axis=0)) / np.maximum(x.std(axis=0), 0.5)
        index = self.strength * z @ np.resize([1, -0.7, 0.5], z.shape[1]) / np.sqrt(z.shape[1])
        square = np.clip(index, *np.quantile(index, [0.02, 0.98])) ** 2
        index += bend / np.sqrt(self.rows) * (square - square.mean()) / square.std()
        shares = np.array(self.shares) / sum(self.shares)
        if model == "ologit":
            below = special.expit(1.1 * special.logit(shares.cumsum()[:-1]) - index[:, None])
        else:
            steps = np.linspace(-1, 1, shares.size)
            logs = np.log(shares) + np.outer(index, steps) + np.outer(0.3 * self.strength * z[:, -1], steps**2)
            below = special.softmax(logs, axis=1).cumsum(axis=1)[:, :-1]
        normal = rng.standard_normal(n)
        if self.clusters:
            normal = np.sqrt(0.8) * normal + np.sqrt(0.2) * rng.standard_normal(self.clusters)[cluster]
        y = (special.ndtr(normal)[:, None] > below).sum(axis=1)
        frame = pd.DataFrame(x).add_prefix("x").assign(y=y, cluster=cluster, stratum=cluster // 2)
        if self.weights == "outcome":
            rate = np.where((y >= shares.size // 2) == (index > 0), 0.2, 0.7)
            return frame.assign(w=1 / rate)[rng.random(n) < rate].iloc[: self.rows]
        return frame.assign(w=rng.lognormal(0, 1.3 if self.weights == "wild" else 0.7, n))

    def fitted(self, seed: int, name: str, bend: float):
        frame = self.sample(seed, name, bend)
        formula = "y ~ " + " + ".join(frame.filter(like="x"))
        free = {"nonparallel": True} if self.nonparallel else {}
        model = getattr(smaf, name)(formula, frame, sampling_weights="w" if self.weights else None, **free)
        if self.errors == "strata":
            return model.fit(cov_type="survey", cov_kwds={"groups": "cluster", "strata": "stratum"})
        if self.errors == "jackknife":
            kept = frame.cluster.to_numpy()[:, None] != np.arange(self.clusters)
            weights = kept * frame[["w"]].to_numpy() * self.clusters / (self.clusters - 1)
            return model.fit(cov_type="replicate", cov_kwds={"weights": weights, "method": "jk1"})
        options = {"cov_type": "cluster", "cov_kwds": {"groups": "cluster"}} if self.clusters else {}
        try:
            return model.fit(**options)
        except sma.SeparationError:
            return model.fit(bias_reduction=True, **options)

    def rates(self, draws: int, bend: float) -> list[str]:
        """Return each test's rate of rejection among its answers, and their share if that is under 90%."""
        found = defaultdict(list)
        for seed in range(draws):
            for name in ("ologit", "mnlogit")[: 1 + self.nominal]:
                with suppress(sma.EstimationError, sma.UnsupportedError):
                    fit = self.fitted(seed, name, bend)
                    for test in (test for test in TESTS if test[0] == name):
                        found[test].append(fit.test_goodness_of_fit(test[1]).pvalue < 0.05)
        return [
            f"{100 * np.mean(own):.1f}" + f" ({len(own) / draws:.0%})" * (len(own) < 0.9 * draws) if own else "-"
            for own in map(found.__getitem__, TESTS)
        ]


DESIGNS = {
    "4 even levels": FitDesign(2000, EVEN, "nnb"),
    "100 rows": FitDesign(100, (1, 1, 1), "nb"),
    "2 levels, 3% events": FitDesign(1000, (97, 3), "nsb"),
    "no effects": FitDesign(500, EVEN, "nnb", strength=0.01),
    "strong effects": FitDesign(500, EVEN, "ns", strength=4),
    "4 patterns": FitDesign(300, EVEN, "bb"),
    "16 patterns, a rare dummy": FitDesign(500, (10, 20, 35, 25, 10), "bbbr"),
    "0-10 scale": FitDesign(300, SATISFACTION, "nnb"),
    "a level of 0.2%": FitDesign(2000, THIN, "nnb"),
    "non-parallel slopes": FitDesign(500, (20, 10, 40, 10, 20), "nsb", nominal=False, nonparallel=True),
    "26 levels": FitDesign(500, BELL, "nnb", nominal=False),
    "0-10 scale, real covariates": FitDesign(2000, SATISFACTION, "real", nominal=False),
    "real shapes, 300 rows": FitDesign(300, EVEN, "shapes"),
    "real shapes, 3,000 rows": FitDesign(3000, EVEN, "shapes"),
    "weights by outcome": FitDesign(1000, EVEN, "nnb", weights="outcome"),
    "weights, 0-10 scale": FitDesign(1000, SATISFACTION, "nnb", weights="uneven"),
    "weights, 4 patterns": FitDesign(500, EVEN, "bb", weights="uneven"),
    "very uneven weights, real shapes": FitDesign(1000, EVEN, "shapes", weights="wild"),
    "200 clusters": FitDesign(2000, EVEN, "nnb", 200),
    "30 clusters, cluster-level covariates": FitDesign(2000, EVEN, "ncc", 30),
    "12 clusters": FitDesign(1000, EVEN, "nnb", 12),
    "50 clusters, a level of 0.2%": FitDesign(2000, THIN, "nnb", 50),
    "40 clusters, very uneven weights": FitDesign(1000, EVEN, "nnb", 40, "wild"),
    "survey, 30 strata of 2, real shapes": FitDesign(2000, EVEN, "shapes", 60, "uneven", errors="strata"),
    "survey, 20 jackknife replicates": FitDesign(1000, (1, 1, 1), "nb", 20, "uneven", errors="jackknife"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("draws", type=int, nargs="?", default=1000)
    parser.add_argument("words", nargs="*", default=[""])
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    chosen = {name: design for name, design in DESIGNS.items() if any(word in name for word in options.words)}
    names = ("ordered", "Lipsitz", "nominal")
    print_table(
        ["Design", *(f"{figure}: {name}" for figure in ("Size", "Power") for name in names)],
        ([name, *own.rates(options.draws, 0.0), *own.rates(options.draws // 5, BEND)] for name, own in chosen.items()),
    )


if __name__ == "__main__":
    main()
