"""Coverage of 95% intervals with suppressed counts: ``python -m benchmarks.suppressed [draws] [design ...]``."""

import sys
import time

import numpy as np
import pandas as pd
from scipy.special import expit
from scipy.stats import truncnorm

import statsmodels_agg as sma
import statsmodels_agg.formula as smaf

SLOPES = {"x": 0.8, "d": -0.5}
EVEN, THIN = (-1.5, 0.0, 1.5), (-1.0, 1.0, 3.0, 4.5)
#: The number of people in each row, given their typical number and the covariates.
SIZES = {
    "fixed": lambda rng, typical, t: np.full(len(t), typical),
    "uniform": lambda rng, typical, t: rng.integers(typical // 4, 7 * typical // 4 + 1, len(t)),
    "skewed": lambda rng, typical, t: rng.poisson(typical * rng.lognormal(0, 1, len(t))),
    "by x": lambda rng, typical, t: rng.poisson(typical * np.exp(0.8 * t.x - 0.7 * t.d + 0.2)),
    "two kinds": lambda rng, typical, t: rng.poisson(typical * rng.choice([0.25, 4], len(t))),
}
#: Rows, their sizes and typical size, the cuts, the suppressed range, and whether x is printed in brackets.
DESIGNS = {
    "small table": (24, "uniform", 28, EVEN, (1, 4), False),
    "equal rows": (200, "fixed", 25, EVEN, (1, 4), False),
    "skewed rows": (200, "skewed", 25, EVEN, (1, 4), False),
    "rows follow x": (200, "by x", 25, EVEN, (1, 4), False),
    "two kinds of row": (200, "two kinds", 25, EVEN, (1, 4), False),
    "large table": (3000, "uniform", 28, EVEN, (1, 4), False),
    "tiny rows": (500, "uniform", 8, EVEN, (1, 4), False),
    "thin levels": (60, "uniform", 40, THIN, (1, 4), False),
    "zeros too": (200, "skewed", 30, THIN, (0, 4), False),
    "wide range": (60, "skewed", 300, EVEN, (1, 49), False),
    "brackets": (48, "by x", 40, EVEN, (1, 4), True),
}


def draw(rng, n_rows, sizes, typical, cuts, limits, bracketed):
    """Return a printed table, the same with nothing suppressed, and the formula."""
    table = pd.DataFrame({"x": rng.normal(size=n_rows), "d": rng.integers(2, size=n_rows)})
    edges = np.array([-np.inf, -1, -0.4, 0, 0.4, 1, np.inf])
    bracket = np.digitize(table.x, edges) - 1
    table = table.assign(lo=edges[bracket], hi=edges[bracket + 1])
    rows = np.repeat(np.arange(n_rows), SIZES[sizes](rng, typical, table))
    x = table.x.to_numpy()[rows]
    if bracketed:
        x = truncnorm.rvs(table.lo.to_numpy()[rows], table.hi.to_numpy()[rows], random_state=rng)
    index = SLOPES["x"] * x + SLOPES["d"] * table.d.to_numpy()[rows]
    y = (rng.random(rows.size)[:, None] > expit(np.array(cuts) - index[:, None])).sum(axis=1)
    counts = np.zeros((n_rows, len(cuts) + 1))
    np.add.at(counts, (rows, y), 1)
    names = [f"y{k}" for k in range(len(cuts) + 1)]
    printed = np.where((counts >= limits[0]) & (counts <= limits[1]), np.nan, counts)
    formula = f"counts({', '.join(names)}) ~ {'binned(lo, hi)' if bracketed else 'x'} + d"
    return *(table.assign(**dict(zip(names, own.T, strict=True))) for own in (printed, counts)), formula


def measure(design, draws):
    """Return the share of cells suppressed, and coverage, bias and width beside those of simpler treatments."""
    truth, limits, found, shares = np.r_[list(SLOPES.values()), design[3]], design[4], {}, []
    for seed in range(draws):
        printed, full, formula = draw(np.random.default_rng(seed), *design)
        shares.append(printed.filter(regex=r"^y\d").isna().to_numpy().mean())
        tables = {"ours": printed, "full": full, "middle": printed.fillna(sum(limits) / 2), "zero": printed.fillna(0)}
        for name, table in tables.items():
            try:
                fit = smaf.ologit(formula, table, suppressed=limits).fit()
            except sma.EstimationError:
                continue
            if fit.params.size == truth.size:
                found.setdefault(name, []).append([(fit.params - truth) / fit.bse, fit.bse])
    z = {name: np.array(own)[:, 0] for name, own in found.items()}
    covered = {name: (np.abs(own) < 1.96).mean(axis=0) for name, own in z.items()}
    widths = {name: np.median(np.array(own)[:, 1, 0]) for name, own in found.items()}
    return {
        "suppressed": np.mean(shares),
        "fitted": len(z["ours"]),
        "slopes": covered["ours"][:2].mean(),
        "cuts": covered["ours"][2:].mean(),
        "worst": covered["ours"].min(),
        "bias in SE": np.abs(z["ours"].mean(axis=0)).max(),
        "SE / full": widths["ours"] / widths["full"],
        **{f"worst, {name}": covered[name].min() for name in ("full", "middle", "zero") if name in covered},
    }


def main(draws=200, *names):
    for name in names or DESIGNS:
        start = time.process_time()
        figures = ", ".join(f"{key} {value:.3g}" for key, value in measure(DESIGNS[name], int(draws)).items())
        print(f"{name}: {figures} ({time.process_time() - start:.0f} s)", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
