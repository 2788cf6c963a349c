"""The fits in the speed tables, and the peers that can do each."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

import statsmodels_agg as sma
from benchmarks.designs import simulate
from benchmarks.timing import Call, edi_binary, edi_ordinal, quietly, sklearn_logit

MODELS = {"ordinal": sma.CumulativeLogit, "binary": sma.MultinomialLogit, "multinomial": sma.MultinomialLogit}
Data = tuple[np.ndarray, np.ndarray]


def ordered_outcome(x: np.ndarray, slope: float, cuts: list[float]) -> Data:
    return x, np.digitize(np.random.default_rng(1).logistic(slope * x @ np.resize([1, -1], x.shape[1])), cuts)


def with_dummies(x: np.ndarray, shares: np.ndarray) -> Data:
    """Turn the last columns into the dummies of a factor whose levels have these shares."""
    x = x.copy()
    levels = np.random.default_rng(2).choice(shares.size, len(x), p=shares / shares.sum())
    x[:, 1 - shares.size :] = levels[:, None] == np.arange(1, shares.size)
    return ordered_outcome(x, 0.5, [-1.5, -0.5, 0.5, 1.5])


#: Changes to the simulated (x, y).
VARIANTS: dict[str, Callable[[np.ndarray, np.ndarray], Data]] = {
    "Fortran order": lambda x, y: (np.asfortranarray(x), y),
    "float32": lambda x, y: (x.astype(np.float32), y),
    "integer columns": lambda x, y: (np.rint(3 * x).astype(np.int64), y),
    "strong effects": lambda x, y: ordered_outcome(x, 4, [-8, -2, 2, 8]),
    "rare levels": lambda x, y: ordered_outcome(x, 0.5, [-10, -0.5, 0.5, 10]),
    "rare dummies": lambda x, y: with_dummies(x, np.array([1, 1e-3, 3e-4, 1e-4, 3e-5])),
    "factor of 100 levels": lambda x, y: with_dummies(x, 1 / np.arange(1, 101)),
    "lognormal": lambda x, y: ordered_outcome(np.exp(x), 0.5, [-1.5, -0.5, 0.5, 1.5]),
    "sorted by outcome": lambda x, y: (x[np.argsort(y)], np.sort(y)),
}


@dataclass(frozen=True)
class Case:
    """A fit from arrays to standard errors. `variant` is a key of `VARIANTS`, "weights", "clusters" or a label."""

    model: str
    n: int
    columns: int
    levels: int
    variant: str = ""
    options: dict = field(default_factory=dict)

    @cached_property
    def data(self) -> Data:
        drawn = simulate(self.n, self.columns, self.levels, ordered=self.model != "multinomial")
        return VARIANTS.get(self.variant, lambda x, y: (x, y))(drawn.x, drawn.y)

    @cached_property
    def weights(self) -> np.ndarray | None:
        return np.random.default_rng(3).integers(1, 6, self.n).astype(float) if self.variant == "weights" else None

    def ours(self) -> Call:
        (x, y), fit_options = self.data, {}
        if self.model != "ordinal":
            x = np.insert(x, 0, 1, axis=1)
        if self.variant == "clusters":
            fit_options = {"cov_type": "cluster", "cov_kwds": {"groups": np.arange(self.n) % 1000}}
        model = MODELS[self.model]
        return quietly(lambda: model(y, x, freq_weights=self.weights, **self.options).fit(**fit_options).bse)

    def peers(self) -> dict[str, Call]:
        """Return the peers worth timing. Where none has a feature, they fit the model without it."""
        x, y = self.data
        if self.model == "ordinal":
            link = self.options.get("link", "logit")
            return {
                "edi-kernels": edi_ordinal(x, y, link, **({} if self.weights is None else {"weights": self.weights}))
            }
        peers = {"scikit-learn lbfgs": sklearn_logit(x, y, "lbfgs", self.weights)}
        if self.columns * (self.levels - 1) <= 200:
            peers["scikit-learn newton-cholesky"] = sklearn_logit(x, y, "newton-cholesky", self.weights)
        if self.model == "binary" and self.columns <= 10:
            peers["edi-kernels"] = edi_binary(x, y)
        return peers


def grid() -> list[Case]:
    thousand, million = 10**3, 10**6
    shapes = {
        "ordinal": [(400, 3, 4), (10**4, 3, 3), (10**4, 10, 5), (10**4, 200, 5), (10**4, 10, 500), (10**5, 10, 5)],
        "binary": [(400, 3, 2), (10**4, 3, 2), (10**4, 10, 2), (10**4, 200, 2), (10**5, 10, 2), (10**5, 200, 2)],
        "multinomial": [(400, 3, 4), (10**4, 3, 3), (10**4, 10, 5), (10**4, 50, 10), (10**4, 200, 5)],
    }
    shapes["ordinal"] += [(10**5, 200, 5), (10**5, 10, 100), (million, 3, 3), (million, 50, 5), (10**7, 10, 5)]
    shapes["binary"] += [(million, 3, 2), (million, 50, 2), (10**7, 10, 2)]
    shapes["multinomial"] += [(10**5, 10, 5), (10**5, 50, 10), (10**5, 200, 5), (10**5, 10, 50), (10**5, 3, 500)]
    cases = [Case(model, *shape) for model, sizes in shapes.items() for shape in sizes]
    plain = [name for name in (*VARIANTS, "weights", "clusters") if not name.startswith("factor")]
    cases += [Case("ordinal", million, 10, 5, name) for name in plain]
    cases += [Case("ordinal", 100 * thousand, 105, 5, "factor of 100 levels")]
    cases += [Case("ordinal", million, 10, 5, link, {"link": link}) for link in ("probit", "cloglog", "cauchit")]
    cases += [Case("ordinal", million, 10, 5, "non-parallel", {"nonparallel": True})]
    return cases + [Case("multinomial", million, 10, 5, name) for name in ("float32", "weights", "clusters")]
