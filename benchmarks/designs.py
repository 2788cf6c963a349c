"""Simulated data with known parameters, for the benchmarks and the tests."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

SHAPES = ("normal", "skew", "lognormal")


@dataclass(frozen=True)
class Simulated:
    """A frame with covariates x0, x1, ... and the outcome y, and the truth behind it.

    Ordered outcomes have a slope per covariate and `cuts`; nominal ones have a column of slopes per level.
    """

    formula: str
    frame: pd.DataFrame
    slopes: np.ndarray
    cuts: np.ndarray | None

    @property
    def x(self) -> np.ndarray:
        return np.ascontiguousarray(self.frame.drop(columns="y"))

    @property
    def y(self) -> np.ndarray:
        return self.frame["y"].to_numpy()


def draw_covariates(rng: np.random.Generator, n: int, d: int, shape: str = "normal", rho: float = 0.3) -> np.ndarray:
    """Draw standardised covariates from normals that share one factor, which gives each pair correlation `rho`."""
    x = rng.standard_normal((d, n))
    x *= np.sqrt(1 - rho)
    x += np.sqrt(rho) * rng.standard_normal(n)
    if shape == "skew":
        # A shared half-normal component, which every third covariate takes with a minus sign.
        x += np.outer(np.resize([2.0, -2.0, 2.0], d), np.abs(rng.standard_normal(n)))
    elif shape == "lognormal":
        np.exp(0.6 * x, out=x)
    elif shape != "normal":
        raise ValueError(f"shape must be one of {SHAPES}, not {shape!r}.")
    x -= x.mean(axis=1, keepdims=True)
    x /= x.std(axis=1, keepdims=True)
    return x.T


def simulate(
    n: int, d: int, k: int, *, ordered: bool = True, shape: str = "normal", rho: float = 0.3, seed: int = 0
) -> Simulated:
    """Draw n rows with d covariates and k levels from a proportional-odds or a multinomial logit."""
    rng = np.random.default_rng(seed)
    x = draw_covariates(rng, n, d, shape, rho)
    if ordered:
        slopes = np.copysign(rng.uniform(0.3, 1.0, d), rng.standard_normal(d))
        cuts = np.array([-0.3]) if k == 2 else np.linspace(-2.0, 2.0, k - 1)
        y = np.digitize(rng.logistic(x @ slopes), cuts)
    else:
        slopes, cuts = rng.uniform(-0.5, 0.5, (d, k)), None
        y = np.argmax(rng.gumbel(x @ slopes), axis=1)
    frame = pd.DataFrame(x, copy=False).add_prefix("x")
    formula = f"y ~ {' + '.join(frame.columns)}"
    frame["y"] = y
    return Simulated(formula, frame, slopes, cuts)


def distance(fit, exact) -> float:
    """Return the largest gap between two fits' estimates, in the exact fit's standard errors."""
    return float(((fit.params - exact.params) / exact.bse).abs().max(skipna=False))
