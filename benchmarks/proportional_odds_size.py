"""How often each test of proportional odds rejects a true null at the 5% level.

Run as ``python -m benchmarks.proportional_odds_size [draws]``.
"""

import sys
from collections import defaultdict

import numpy as np
import pandas as pd
from scipy import special

import statsmodels_agg.formula as smaf
from benchmarks.designs import simulate

ROWS, CLUSTERS = 2000, 200
FORMULA = "y ~ x0 + x1 + x2"


def independent(seed):
    return smaf.ologit(FORMULA, simulate(ROWS, 3, 4, seed=seed).frame).fit()


def clustered(seed):
    """Errors and covariates are both correlated within clusters; each error is still logistic."""
    rng, data = np.random.default_rng([seed, 1]), simulate(ROWS, 3, 4, seed=seed)
    cluster = np.arange(ROWS) % CLUSTERS
    x = (data.x + rng.standard_normal((CLUSTERS, 3))[cluster]) / np.sqrt(2)
    normal = (rng.standard_normal(ROWS) + rng.standard_normal(CLUSTERS)[cluster]) / np.sqrt(2)
    y = np.digitize(x @ data.slopes + special.logit(special.ndtr(normal)), data.cuts)
    frame = pd.DataFrame(x).add_prefix("x").assign(y=y)
    return smaf.ologit(FORMULA, frame).fit(cov_type="cluster", cov_kwds={"groups": cluster})


def weighted(seed):
    """Rows are sampled at rates that depend on the outcome and a covariate, so the weights are needed."""
    rng, population = np.random.default_rng([seed, 2]), simulate(4 * ROWS, 3, 4, seed=seed).frame
    rate = np.where((population.y >= 2) == (population.x0 > 0), 0.25, 0.75)
    sample = population.assign(w=1 / rate)[rng.random(len(population)) < rate].iloc[:ROWS]
    return smaf.ologit(FORMULA, sample, sampling_weights="w").fit()


def main(draws=2000):
    print("| Design | Wald | Likelihood ratio | Score | Brant |\n|---|--:|--:|--:|--:|")
    for label, fit in (("Independent rows", independent), ("200 clusters", clustered), ("Sampling weights", weighted)):
        rejections = defaultdict(list)
        for seed in range(draws):
            for method, test in fit(seed).test_proportional_odds().items():
                rejections[method].append(test.pvalue < 0.05)
        cells = [
            f"{np.mean(rejections[m]):.1%}" if rejections[m] else "refused" for m in ("wald", "lr", "score", "brant")
        ]
        print(f"| {label} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
