"""The experiments of Whitaker, Beranger and Sisson (2021), with this package's defaults beside the paper's estimators.

All data are simulated. The two stand-ins have only the shapes of the paper's real data sets. Accuracy is the share of
a test set that is classified correctly, and error is that of the slopes from the full-data fit, relative to their size.
"""

import argparse
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
import pandas as pd

from benchmarks.designs import draw_covariates, simulate
from benchmarks.paper_methods import METHODS, MULTINOMIAL, OVR, Trial, scores, slope_error, slopes_of
from benchmarks.timing import best_time, duration, print_table

#: Each correlation is the mean of the paper's U(0, 0.75).
COVARIATES = {
    f"{shape}, {name}": (shape, rho)
    for shape in ("normal", "skew")
    for name, rho in (("independent", 0.0), ("correlated", 0.375))
}
COMPOSITES = ("Paper: composite", "Paper: composite, unadjusted", "Default: composite")
BINNED = ("Paper: mixed", "Paper: SOvR", *COMPOSITES, "Paper: composite, independent", "Default: histogram")
BINARY = (OVR, *COMPOSITES, "Optimal subsampling", "Aggregate, one-vs-rest")
_SUSY_TEST_ROWS = 100_000


def draw_trial(n: int, d: int, k: int, reach: float, covariates: str, seed: int) -> Trial:
    """Draw n rows to fit and as many to test, from a multinomial logit with coefficients in U(-reach, reach)."""
    rng = np.random.default_rng(seed)
    coefficients = np.column_stack([np.zeros(d + 1), rng.uniform(-reach, reach, (d + 1, k - 1))])
    shape, rho = COVARIATES[covariates]
    # The skewed design shares a component between its columns, so independent ones are drawn one at a time.
    blocks = [draw_covariates(rng, 2 * n, width, shape, rho) for width in ([d] if rho else [1] * d)]
    x = np.column_stack(blocks)
    frame = pd.DataFrame(x).add_prefix("x")
    formula = f"y ~ {' + '.join(frame.columns)}"
    frame["y"] = rng.gumbel(coefficients[0] + x @ coefficients[1:]).argmax(axis=1)
    return Trial(formula, frame.iloc[:n], frame.iloc[n:], seed)


def varying_bins(replicates: int = 10, bins: Sequence[int] = (3, 4, 6, 8, 10, 12, 15), n: int = 25_000) -> pd.DataFrame:
    """Three classes and five covariates. Methods that use no bins are recorded with 0."""
    runs = [(MULTINOMIAL, 0), (OVR, 0), ("Aggregate, multinomial", 0), *product(BINNED, bins)]
    return pd.DataFrame(
        {"covariates": covariates, "seed": seed, **record}
        for covariates, seed in product(COVARIATES, range(replicates))
        for record in scores(draw_trial(n, 5, 3, 2.0, covariates, seed), runs)
    )


def varying_n(replicates: int = 10, sizes: Sequence[int] = (5_000, 20_000, 50_000, 95_000)) -> pd.DataFrame:
    """Two classes, eight covariates and 15 bins."""
    return pd.DataFrame(
        {"covariates": covariates, "n": n, "seed": seed, **record}
        for covariates, n, seed in product(COVARIATES, sizes, range(replicates))
        for record in scores(draw_trial(n, 8, 2, 1.0, covariates, seed), product(BINARY, [15]))
    )


def susy_stand_in(n: int = 4_500_000) -> pd.DataFrame:
    """The shape of the SUSY data: two classes and 18 covariates, with a ridge and 20 bins. Times are the best of 3."""
    data = simulate(n + _SUSY_TEST_ROWS, 18, 2, shape="skew")
    trial = Trial(data.formula, data.frame.iloc[:n], data.frame.iloc[n:], 0, {"alpha": 1e-4, "L1_wt": 0.0})
    table = pd.DataFrame(scores(trial, product(BINARY * 3, [20]))).groupby("method", sort=False, as_index=False).min()
    return pd.concat([table, pd.DataFrame(_scikit_learn(trial))], ignore_index=True)


def _scikit_learn(trial: Trial) -> Iterator[dict[str, object]]:
    """Score the same ridge from a ready array, at scikit-learn's default tolerance."""
    try:
        from sklearn.linear_model import LogisticRegression
    except ImportError:
        return
    reference = slopes_of(trial.fit(METHODS[OVR].build(trial, 0)))
    (x, y), (test_x, test_y) = ((f.drop(columns="y").to_numpy(), f["y"].to_numpy()) for f in (trial.train, trial.test))
    x = np.ascontiguousarray(x)
    for solver in ("lbfgs", "newton-cholesky"):
        model = LogisticRegression(C=1 / (len(y) * trial.penalty["alpha"]), solver=solver)
        seconds = best_time(partial(model.fit, x, y), repeats=3, budget=5)
        error, accuracy = slope_error(model.coef_.T, reference), model.score(test_x, test_y)
        yield {"method": f"scikit-learn, {solver}", "accuracy": accuracy, "error": error, "seconds": seconds}


def crops_stand_in(n: int = 200_000) -> pd.DataFrame:
    """The shape of the crop data: seven classes and seven covariates, with a lasso and 15 bins."""
    methods = (MULTINOMIAL, OVR, *COMPOSITES, "Aggregate, multinomial", "Aggregate, one-vs-rest")
    trial = replace(draw_trial(n, 7, 7, 2.0, "skew, correlated", 0), penalty={"alpha": 1e-3, "L1_wt": 1.0})
    return pd.DataFrame(scores(trial, product(methods, [15])))


def summarise(records: pd.DataFrame, *by: str) -> pd.DataFrame:
    """Return the mean accuracy and the median error and time as text, with the number of fits that were refused."""
    groups = records.groupby([*by, "method"], sort=False)
    columns = {
        "Accuracy": groups["accuracy"].mean().map("{:.2%}".format, na_action="ignore"),
        "Slope error": groups["error"].median().map("{:.3%}".format, na_action="ignore"),
        "Time": groups["seconds"].median().map(duration, na_action="ignore"),
        "Refused": groups.size() - groups["error"].count(),
    }
    return pd.DataFrame(columns).fillna("")


EXPERIMENTS = {
    "bins": ("Varying the number of bins (simulated)", varying_bins, ("covariates", "bins")),
    "n": ("Varying n (simulated)", varying_n, ("covariates", "n")),
    "susy": ("Simulated stand-in for SUSY: 4,500,000 x 18, binary, ridge", susy_stand_in, ()),
    "crops": ("Simulated stand-in for crop types: 200,000 x 7, 7 classes, lasso", crops_stand_in, ()),
}


def main(names: Sequence[str] = ()) -> None:
    for name in names or EXPERIMENTS:
        title, experiment, by = EXPERIMENTS[name]
        table = summarise(experiment(), *by).reset_index()
        table = table.sort_values(list(by), kind="stable") if by else table
        print(f"{title}\n")
        print_table(list(table.columns), table.itertuples(index=False))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(EXPERIMENTS)}; by default all")
    main(parser.parse_args().names)
