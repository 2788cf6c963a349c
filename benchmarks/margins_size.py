"""How often joint tests of margins reject a true null at the 5% level: ``python -m benchmarks.margins_size [draws]``.

The covariates are those of `anes96`. The outcome has four levels and depends on `selfLR` and `age`, but not on the
factor g, one of whose three levels may be rare.
"""

import sys
import warnings
from itertools import product

import numpy as np
import pandas as pd
from statsmodels.datasets import anes96

import statsmodels_agg as sma
import statsmodels_agg.formula as smaf
from benchmarks.timing import print_table

VOTES = anes96.load_pandas().data


def pvalues(model: str, rare: int, rng: np.random.Generator) -> dict[str, float]:
    frame = VOTES.assign(
        g=np.where(rng.permutation(len(VOTES)) < rare, "c", np.where(VOTES["educ"] > 4, "b", "a")),
        y=np.digitize(rng.logistic(0.5 * (VOTES["selfLR"] - 4) + 0.01 * (VOTES["age"] - 47)), [-1.2, 0, 1.3]),
    )
    try:
        additive, crossed = (getattr(smaf, model)(f"y ~ selfLR + age {sign} g", frame).fit() for sign in "+*")
    except sma.EstimationError:
        return {}
    effects = additive.margins("g")
    tests = {
        "A factor": effects,
        "A factor, top level": effects.select(level=3),
        "One contrast": effects.select(variable="g[T.c]"),
        "Over a grid": additive.margins(at={"g": list("abc"), "selfLR": [2, 4, 6]}).contrast("g"),
        "A slope by group": crossed.margins("age", at="g").contrast("g"),
    }
    return {name: float(margins.wald_test().pvalue) for name, margins in tests.items()}


def main(draws: int = 500) -> None:
    warnings.simplefilter("ignore", sma.ModelWarning)
    rows = []
    for model, rare in product(("ologit", "mnlogit"), (300, 40, 11)):
        table = pd.DataFrame([pvalues(model, rare, np.random.default_rng(seed)) for seed in range(int(draws))]).dropna()
        rows.append(
            [f"`{model}`", str(rare), str(len(table)), *(f"{rate:.1f}" for rate in 100 * (table < 0.05).mean())]
        )
    print_table(["Model", "Rows in the level", "Samples", *table], rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
