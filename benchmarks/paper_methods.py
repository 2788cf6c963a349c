"""The estimators that the paper's experiments compare, and how each is scored."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

import statsmodels_agg as sma
import statsmodels_agg.formula as smaf

#: The rows in each of optimal subsampling's two draws, as in the paper.
SUBSAMPLE = 1000


@dataclass(frozen=True)
class Trial:
    """One training set and test set. `penalty` holds the options of `fit_regularized`, if there is one."""

    formula: str
    train: pd.DataFrame
    test: pd.DataFrame
    seed: int
    penalty: dict[str, float] | None = None

    def fit(self, model: Any) -> Any:
        return model.fit() if self.penalty is None else model.fit_regularized(**self.penalty)


class Method(NamedTuple):
    """`build` makes the model from a trial and a number of bins; `reference` is the full-data fit that it aims at."""

    build: Callable[[Trial, int], Any]
    reference: str


def _composite(**options: str) -> Callable[[Trial, int], Any]:
    def build(trial: Trial, bins: int) -> Any:
        edges = {"edges": "equal"} if options else {}
        return smaf.ovrlogit(
            trial.formula, sma.marginal_histograms(trial.formula, trial.train, bins=bins, **edges), **options
        )

    return build


def _cells(build_model: Callable[..., Any], family: str) -> Callable[[Trial, int], Any]:
    return lambda trial, _: build_model(trial.formula, sma.aggregate(trial.formula, trial.train, family=family))


def optimal_subsample(trial: Trial, _: int) -> Any:
    """Return a weighted binary logit on Wang, Zhu and Ma's two-step sample, in its minimum-MSE form.

    A uniform pilot gives p and the information M. The second draw has probabilities in proportion to
    |y - p| * |M^-1 x|, and each row of either draw is weighted by the inverse of its probability.
    """
    rng, frame = np.random.default_rng(trial.seed), trial.train
    first = rng.integers(len(frame), size=SUBSAMPLE)
    model = smaf.ovrlogit(trial.formula, frame.iloc[first])
    params = trial.fit(model).params.to_numpy()
    bread = np.linalg.inv(-model.hessian(params))
    sizes = np.empty(len(frame))
    for start in range(0, len(frame), 1 << 14):
        block = frame.iloc[start : start + (1 << 14)].to_numpy()
        x, y = block[:, :-1], block[:, -1]
        influence = np.linalg.norm(x @ bread[1:] + bread[0], axis=1)
        sizes[start : start + len(x)] = np.abs(y - special.expit(x @ params[1:] + params[0])) * influence
    shares = sizes / sizes.sum()
    second = rng.choice(len(frame), SUBSAMPLE, p=shares)
    weights = np.concatenate([np.ones(SUBSAMPLE), 1 / (len(frame) * shares[second])])
    return smaf.ovrlogit(trial.formula, frame.iloc[np.concatenate([first, second])], freq_weights=weights)


MULTINOMIAL, OVR = "Full multinomial", "Full one-vs-rest"
METHODS = {
    MULTINOMIAL: Method(lambda trial, _: smaf.mnlogit(trial.formula, trial.train), MULTINOMIAL),
    OVR: Method(lambda trial, _: smaf.ovrlogit(trial.formula, trial.train), OVR),
    "Paper: mixed": Method(
        lambda trial, bins: sma.MixedSymbolicLogit.from_formula(trial.formula, trial.train, bins=bins), MULTINOMIAL
    ),
    "Paper: SOvR": Method(lambda trial, bins: sma.SymbolicOvR.from_formula(trial.formula, trial.train, bins=bins), OVR),
    "Paper: composite": Method(
        lambda trial, bins: sma.CompositeOvR.from_formula(trial.formula, trial.train, bins=bins), OVR
    ),
    "Paper: composite, independent": Method(_composite(within="uniform", omitted="independent"), OVR),
    "Paper: composite, unadjusted": Method(_composite(within="uniform", omitted="ignore"), OVR),
    "Optimal subsampling": Method(optimal_subsample, OVR),
    "Default: histogram": Method(
        lambda trial, bins: smaf.mnlogit(trial.formula, sma.histogram(trial.formula, trial.train, bins=bins)),
        MULTINOMIAL,
    ),
    "Default: composite": Method(_composite(), OVR),
    "Aggregate, multinomial": Method(_cells(smaf.mnlogit, "multinomial"), MULTINOMIAL),
    "Aggregate, one-vs-rest": Method(_cells(smaf.ovrlogit, "ovr"), OVR),
}


def slope_error(slopes: np.ndarray, reference: np.ndarray) -> float:
    """Return the length of the slopes' error over the length of the reference's slopes."""
    return float(np.linalg.norm(slopes - reference) / np.linalg.norm(reference))


def slopes_of(fit: Any) -> np.ndarray:
    return fit.slopes.drop("Intercept").to_numpy()


def scores(trial: Trial, runs: Iterable[tuple[str, int]]) -> Iterator[dict[str, Any]]:
    """Score each (method, bins) on one trial. The time covers summarising and fitting; a refusal scores NaN."""
    references: dict[str, np.ndarray] = {}
    for name, bins in runs:
        build, reference = METHODS[name]
        if reference not in references:
            references[reference] = slopes_of(trial.fit(METHODS[reference].build(trial, bins)))
        record = {"method": name, "bins": bins, "accuracy": np.nan, "error": np.nan, "seconds": np.nan}
        start = perf_counter()
        try:
            # Coarse bins and skewed covariates draw warnings; the error that is measured here says more.
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                fit = trial.fit(build(trial, bins))
        except (sma.EstimationError, sma.UnsupportedError):
            fit = None
        if fit is not None and fit.converged:
            record["seconds"] = perf_counter() - start
            record["accuracy"] = float((fit.predict(trial.test).to_numpy().argmax(axis=1) == trial.test["y"]).mean())
            record["error"] = slope_error(slopes_of(fit), references[reference])
        yield record
