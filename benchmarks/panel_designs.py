"""Absorbed effects and `feologit` on awkward panels: the coverage of intervals, and the size of tests.

Run as ``python -m benchmarks.panel_designs [DRAWS] [WORDS IN THE DESIGNS' NAMES]``. Real covariates are read from
../shared/reference/data.
"""

import sys
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

import statsmodels_agg.formula as smaf
from benchmarks.proportional_odds_size import SATISFACTION
from benchmarks.timing import print_table
from statsmodels_agg.families import links

#: For each real panel, its person's column and the true slopes.
REAL = {
    "psid": ("ID", {"KID1": -1, "KID2": -0.6, "KID3": -0.2, "loginc": -0.4, "AGE": 0.05}),
    "rwm5yr": ("id", {"hhninc": 0.2, "outwork": -0.5, "married": 0.4, "kids": 0.2, "year": -0.1}),
}


@cache
def real_rows(name: str) -> pd.DataFrame:
    return pd.read_csv(Path(__file__).resolve().parents[2] / "shared" / "reference" / "data" / f"{name}.csv.gz")


@dataclass(frozen=True)
class Design:
    """`weights` are by "group" or by "row". `firms` makes a second factor, which 30% of the rows change."""

    groups: int = 300
    waves: int = 8
    shares: tuple[float, ...] = (1, 1, 1, 1, 1)
    unbalanced: bool = False
    rare: float = 0.0
    real: str = ""
    weights: str = ""
    firms: int = 0
    clusters: int = 0
    link: str = "logit"

    def draw(self, seed: int) -> tuple[pd.DataFrame, dict[str, float]]:
        rng = np.random.default_rng([seed, *str(self).encode()])
        effects = rng.normal(0, 0.8, self.groups)
        if self.real:
            rows, (person, slopes) = real_rows(self.real), REAL[self.real]
            frame = rows[rows[person].isin(rng.choice(rows[person].unique(), self.groups, replace=False))]
            frame = frame[list(slopes)].assign(g=pd.factorize(frame[person])[0])
        else:
            sizes = rng.geometric(1 / self.waves, self.groups) if self.unbalanced else self.waves
            group, slopes = np.repeat(range(self.groups), sizes), {"a": 0.5, "b": -0.5}
            frame = pd.DataFrame({name: rng.normal(0.4 * effects[group]) for name in slopes}).assign(g=group)
        n, group = len(frame), frame["g"].to_numpy()
        if self.rare:
            frame["rare"], slopes["rare"] = 1 * (rng.random(n) < self.rare), 0.5
        index = frame[list(slopes)].to_numpy() @ list(slopes.values()) + effects[group]
        if self.firms:
            own = rng.integers(self.firms, size=self.groups)[group]
            frame["firm"] = np.where(rng.random(n) < 0.3, rng.integers(self.firms, size=n), own)
            index += rng.normal(0, 0.5, self.firms)[frame["firm"]]
        pilot, latent = index + links.quantile(self.link, rng.random((2, n)))
        cuts = np.quantile(pilot, np.cumsum(self.shares[:-1]) / np.sum(self.shares))
        weights = rng.lognormal(0, 0.5, n) if self.weights == "row" else rng.lognormal(0, 0.7, self.groups)[group]
        return frame.assign(y=np.searchsorted(cuts, latent), w=weights, c=group % max(self.clusters, 1)), slopes

    def outcomes(self, count: int, conditional: bool) -> Iterator[dict[str, bool]]:
        """Yield, for each panel that is fitted, whether each interval covers and each test rejects."""
        options = {"sampling_weights": "w"} if self.weights else {}
        errors = {"cov_type": "cluster", "cov_kwds": {"groups": "c"}} if self.clusters else {}
        for seed in range(count):
            frame, slopes = self.draw(seed)
            formula = f"y ~ {' + '.join(slopes)}"
            with suppress(ValueError):
                if conditional:
                    model = smaf.feologit(formula, frame, groups="g", **options)
                else:
                    model = smaf.ologit(
                        f"{formula} | g{' + firm' * bool(self.firms)}", frame, link=self.link, **options
                    )
                limits = (fit := model.fit(**errors)).conf_int()
                found = {name: limits.loc[name, 0] < slope < limits.loc[name, 1] for name, slope in slopes.items()}
                for method in ("score", "wald") if len(self.shares) > 2 else ():
                    with suppress(ValueError):
                        found[method] = fit.test_proportional_odds(method).pvalue < 0.05
                yield found

    def cells(self, count: int, conditional: bool) -> list[str]:
        if conditional and (self.firms or self.link != "logit" or self.weights == "row"):
            return ["", ""]
        found = pd.DataFrame(self.outcomes(count, conditional), dtype=float)
        if found.empty:
            return ["refused", ""]

        def answered(number: int) -> str:
            return f" ({number / count:.0%})" if number < 0.99 * count else ""

        covered = 100 * found.drop(columns=["score", "wald"], errors="ignore").mean()
        tests = [f"{100 * own.mean():.1f}{answered(own.count())}" for _, own in found.filter(["score", "wald"]).items()]
        return [f"{covered.min():.0f} to {covered.max():.0f}{answered(len(found))}", " / ".join(tests)]


DESIGNS = {
    "0-10 scale": Design(shares=SATISFACTION),
    "0-10 scale, 60 groups of 6": Design(60, 6, SATISFACTION),
    "A level of 0.3%": Design(shares=(30, 0.3, 30, 40)),
    "A middle level of 70%": Design(shares=(15, 70, 15)),
    "A dummy of 1%": Design(rare=0.01),
    "Unbalanced": Design(unbalanced=True),
    "Unbalanced, 2 levels, 1,000 groups": Design(1000, shares=(1, 1), unbalanced=True),
    "5% events, 2,000 groups": Design(2000, shares=(95, 5)),
    "The same, probit, 500 groups": Design(500, shares=(95, 5), link="probit"),
    "PSID covariates, 400 women": Design(400, real="psid"),
    "German panel's covariates, 800 people": Design(800, real="rwm5yr"),
    "Weights by group, 0-10 scale": Design(shares=SATISFACTION, weights="group"),
    "Weights by row": Design(weights="row"),
    "20 clusters": Design(clusters=20),
    "100 firms as a second factor": Design(firms=100),
}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    draws, words = int(sys.argv[1]) if sys.argv[1:] else 500, sys.argv[2:] or [""]
    chosen = {name: design for name, design in DESIGNS.items() if any(word in name for word in words)}
    header = ["Design", "Absorbed: coverage", "score / Wald", "`feologit`: coverage", "score / Wald"]
    print_table(header, ([name, *own.cells(draws, False), *own.cells(draws, True)] for name, own in chosen.items()))
