"""How often each test of proportional odds rejects at the 5% level: a true null, and then a false one.

Run as ``python -m benchmarks.proportional_odds_size [draws] [words in the designs' names] [--fewest]``.
"""

import argparse
import time
import warnings
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special, stats
from statsmodels.datasets import randhie

import statsmodels_agg as sma
import statsmodels_agg.formula as smaf
from statsmodels_agg.errors import EstimationError
from statsmodels_agg.inference import null_distribution, simulation

SATISFACTION = (1, 1, 2, 3, 4, 10, 9, 19, 27, 14, 10)
BELL = tuple(stats.norm.pdf(np.linspace(-2.7, 2.7, 26)))
METHODS = ("wald", "lr", "score", "brant")
REAL = ["lncoins", "idp", "lpi", "fmde", "physlm", "disea", "hlthg", "hlthf", "hlthp"]


@dataclass(frozen=True)
class Design:
    """`covariates` has a letter for each: normal, binary, rare dummy, skewed, or cluster-level; or it is "real"."""

    rows: int
    shares: tuple[float, ...]
    covariates: str
    clusters: int = 0
    weights: str = ""

    def frame(self, seed: int, departure: float) -> pd.DataFrame:
        """With a `departure`, the first covariate's slope changes from cut to cut, as it widens the errors."""
        rng, n = np.random.default_rng([seed, self.rows]), self.rows * (4 if self.weights == "outcome" else 1)
        cluster = rng.integers(max(self.clusters, 1), size=n)
        x = self._covariates(rng, cluster)
        spread = np.maximum(x.std(axis=0), 0.5)
        index = (x - x.mean(axis=0)) / spread @ (np.resize([1, -1], x.shape[1]) * 0.8 / np.sqrt(x.shape[1]))
        normal = rng.standard_normal(n)
        if self.clusters:
            normal = np.sqrt(0.75) * normal + 0.5 * rng.standard_normal(self.clusters)[cluster]
        error = special.logit(special.ndtr(normal))
        error *= np.exp(departure * (x[:, 0] - x[:, 0].mean()) / spread[0] / np.sqrt(self.rows))
        cuts = 1.1 * special.logit(np.cumsum(self.shares[:-1]) / np.sum(self.shares))
        frame = pd.DataFrame(x).add_prefix("x").assign(y=np.digitize(index + error, cuts), cluster=cluster)
        if self.weights == "outcome":
            rate = np.where((frame.y >= len(self.shares) // 2) == (index > 0), 0.2, 0.7)
            return frame.assign(w=1 / rate)[rng.random(n) < rate].iloc[: self.rows]
        return frame.assign(w=rng.lognormal(0, 0.7, n))

    def _covariates(self, rng, cluster):
        n = cluster.size
        if self.covariates == "real":
            return _REAL_ROWS[rng.integers(len(_REAL_ROWS), size=n)]
        shared = lambda: rng.standard_normal(max(self.clusters, 1))[cluster]  # noqa: E731
        kinds = {
            "n": lambda: rng.standard_normal(n) + 0.5 * shared(),
            "b": lambda: rng.random(n) < 0.4,
            "r": lambda: rng.random(n) < max(0.02, 10 / self.rows),
            "s": lambda: rng.lognormal(0, 0.8, n),
            "c": shared,
        }
        return np.column_stack([kinds[letter]() for letter in self.covariates]).astype(float)

    def fit(self, seed: int, departure: float = 0.0):
        frame = self.frame(seed, departure)
        formula = "y ~ " + " + ".join(frame.filter(like="x"))
        model = smaf.ologit(formula, frame, sampling_weights="w" if self.weights else None)
        return model.fit(cov_type="cluster", cov_kwds={"groups": "cluster"}) if self.clusters else model.fit()


_REAL_ROWS = randhie.load_pandas().data[REAL].to_numpy()
DESIGNS = {
    "4 even levels": Design(2000, (1, 1, 1, 1), "nnb"),
    "0-10 scale": Design(1000, SATISFACTION, "nnnnbb"),
    "0-10 scale, small": Design(300, SATISFACTION, "nnb"),
    "0-10 scale, real covariates": Design(2000, SATISFACTION, "real"),
    "a level of 0.2%": Design(2000, (25, 30, 0.2, 25, 20), "nnb"),
    "a level of 0.2%, large": Design(20000, (25, 30, 0.2, 25, 20), "nsbr"),
    "26 levels": Design(500, BELL, "nnb"),
    "26 levels, 12 covariates": Design(2000, BELL, "nnnnnnbbbbsr"),
    "3 levels, one covariate": Design(100, (45, 8, 47), "n"),
    "rare dummy": Design(500, (10, 20, 35, 25, 10), "nr"),
    "200 clusters": Design(2000, (1, 1, 1, 1), "nnb", 200),
    "30 clusters, cluster-level covariates": Design(3000, (1, 1, 1, 1, 1), "ncc", 30),
    "30 clusters, 0-10 scale": Design(1000, SATISFACTION, "nnncbb", 30),
    "50 clusters, 26 levels": Design(2000, BELL, "nnnnccbbbbsr", 50),
    "50 clusters, a level of 0.2%": Design(2000, (25, 30, 0.2, 25, 20), "nnb", 50),
    "weights, 4 even levels": Design(2000, (1, 1, 1, 1), "nnb", weights="outcome"),
    "weights, 0-10 scale": Design(1000, SATISFACTION, "nnnnbb", weights="outcome"),
    "weights, rare dummy": Design(500, (10, 20, 35, 25, 10), "nr", weights="uneven"),
    "weights, 3 levels": Design(100, (45, 8, 47), "n", weights="uneven"),
    "weights and 40 clusters, real covariates": Design(2000, SATISFACTION, "real", 40, "uneven"),
}
#: Divided by the root of the number of rows, so that no design makes it too easy to find.
DEPARTURE = 5.0


def pvalues(design: Design, draws: int, methods: list[str], departure: float = 0.0) -> dict[str, np.ndarray]:
    """Return for each method a row per draw: the joint p-value and each term's, with NaN for a refusal."""
    found = defaultdict(list)
    for seed in range(draws):
        try:
            fit = design.fit(seed, departure)
        except EstimationError:
            continue
        tests = fit.test_proportional_odds() if len(methods) == len(METHODS) else {}
        for method in methods:
            try:
                test = tests[method] if tests else fit.test_proportional_odds(method)
                found[method].append(test.summary_frame()["pvalue"].to_numpy())
            except (KeyError, EstimationError, sma.UnsupportedError):
                found[method].append(np.full(1 + len(fit.family.columns), np.nan))
    return {method: np.array(rows) for method, rows in found.items()}


def rate(values: np.ndarray) -> str:
    return f"{100 * (values[np.isfinite(values)] < 0.05).mean():.1f}"


def cell(null: np.ndarray, false: np.ndarray | None) -> str:
    """Joint size / size by term / joint power, in percent, and the share answered unless that is all."""
    answered = np.isfinite(null[:, 0]).mean()
    if not answered:
        return "refused"
    if answered < 0.1:
        return "seldom answers"
    power = [rate(false[:, 0])] if false is not None and answered > 0.5 else []
    return " / ".join([rate(null[:, 0]), rate(null[:, 1:]), *power]) + f" ({answered:.0%})" * bool(answered < 0.995)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("draws", type=int, nargs="?", default=400)
    parser.add_argument("words", nargs="*", default=[""])
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--power-draws", type=int, default=100)
    parser.add_argument("--fewest", action="store_true", help="simulate as few replicates as a large model gets")
    options = parser.parse_args()
    if options.fewest:
        null_distribution._BUDGET, simulation._EXCEEDANCES = 0.0, 3
    warnings.simplefilter("ignore", sma.ModelWarning)
    print(f"| Design | {' | '.join(options.methods)} | Seconds |\n|---|{'--:|' * (len(options.methods) + 1)}")
    for name, design in DESIGNS.items():
        if any(word in name for word in options.words):
            start = time.process_time()
            null = pvalues(design, options.draws, options.methods)
            seconds = (time.process_time() - start) / options.draws
            false = pvalues(design, options.power_draws, options.methods, DEPARTURE)
            cells = [cell(null[method], false.get(method)) for method in options.methods]
            print(f"| {name} | {' | '.join(cells)} | {seconds:.2f} |", flush=True)


if __name__ == "__main__":
    main()
