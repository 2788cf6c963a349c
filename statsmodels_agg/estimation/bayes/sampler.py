"""All that touches PyMC: its NUTS on our density, and its distributions as priors. Importing this needs the extra."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op

from statsmodels_agg._progress import progress_bar
from statsmodels_agg._threads import serial_blas
from statsmodels_agg._typing import FloatArray, IntArray
from statsmodels_agg.estimation.bayes.posterior import Posterior
from statsmodels_agg.estimation.bayes.prior import Density, UserPrior

_PRIOR_DRAWS = 1000
_NORMAL_QUARTILE_RANGE = 1.349
#: The graphs are tiny, or only call back into Python, so compiling them would gain nothing and need a backend.
_UNCOMPILED = "FAST_COMPILE"


@dataclass(frozen=True)
class Run:
    draws: int
    tune: int
    chains: int
    target_accept: float


class _DensityOp(Op):
    """Gives the value and the gradient from one call, so that each leapfrog step is one pass over the data."""

    def __init__(self, density: Density) -> None:
        self.density = density

    def make_node(self, *inputs: Any) -> Apply:
        return Apply(self, inputs, [pt.dscalar(), inputs[0].type()])

    def perform(self, node: Any, inputs: Any, outputs: Any) -> None:
        value, gradient = self.density(inputs[0])
        outputs[0][0], outputs[1][0] = np.asarray(value), gradient

    def pullback(self, inputs: Any, outputs: Any, output_grads: Any) -> list[Any]:
        return [output_grads[0] * outputs[1]]

    #: Its name before PyTensor 3.
    L_op = pullback


class _MapOp(Op):
    """Applies a function from vectors to vectors of the same size."""

    def __init__(self, function: Callable[[FloatArray], FloatArray]) -> None:
        self.function = function

    def make_node(self, *inputs: Any) -> Apply:
        return Apply(self, inputs, [inputs[0].type()])

    def perform(self, node: Any, inputs: Any, outputs: Any) -> None:
        outputs[0][0] = self.function(inputs[0])


def user_prior(distributions: Sequence[tuple[str, Any, IntArray]], rng: np.random.Generator) -> UserPrior:
    """Compile (name, distribution, positions) entries; a distribution applies to each of its positions."""
    values, total, quartiles, first = pt.dvector(), pt.zeros(()), [], 0
    for name, distribution, positions in distributions:
        if not (
            isinstance(distribution, pt.TensorVariable) and distribution.ndim == 0 and "float" in distribution.dtype
        ):
            raise TypeError(
                f"The prior for {name!r} must be a continuous PyMC distribution of one number, such as "
                f"pm.Normal.dist(0, 1), not {distribution!r}."
            )
        try:
            sample = pm.draw(distribution, _PRIOR_DRAWS, random_seed=rng, mode=_UNCOMPILED)
        except NotImplementedError as error:
            raise ValueError(f"The prior for {name!r} must be proper; use a wide normal for a flat one.") from error
        quartiles += [np.quantile(sample, [0.25, 0.5, 0.75])] * positions.size
        total += pm.logp(distribution, values[first : first + positions.size]).sum()
        first += positions.size
    gradient: Any = pytensor.grad(total, values, disconnected_inputs="ignore")
    compiled = pytensor.function([values], [total, gradient], mode=_UNCOMPILED)
    lower, medians, upper = np.transpose(quartiles)
    positions = np.concatenate([entry[2] for entry in distributions])
    return UserPrior(positions, compiled, medians, (upper - lower) / _NORMAL_QUARTILE_RANGE)


@serial_blas()
def sample(posterior: Posterior, run: Run, rng: np.random.Generator, progress: bool | None) -> Any:
    """Return ArviZ data whose posterior holds ``params``, by chain, draw and ``parameter``."""
    family = posterior.prior.family
    starts = [{"position": posterior.starting_position(rng)} for _ in range(run.chains)]
    bar = progress_bar(label="NUTS", unit="draw", total=run.chains * (run.tune + run.draws), show=progress)
    uncompiled = pytensor.config.change_flags(mode=_UNCOMPILED)
    with pm.Model(coords={"parameter": list(family.names)}, model=None), uncompiled, _quiet_log(), bar:
        position = pm.Flat("position", shape=family.size)
        pm.Potential("density", _DensityOp(posterior.density).make_node(position).outputs[0])
        pm.Deterministic("params", _MapOp(lambda u: family.to_params(posterior.theta(u)))(position), dims="parameter")
        # The chains run in turn: the kernels have their own threads, and other processes would each need the data.
        return pm.sample(
            run.draws,
            tune=run.tune,
            chains=run.chains,
            cores=1,
            step=pm.NUTS(target_accept=run.target_accept),
            initvals=starts,
            random_seed=rng,
            var_names=["params"],
            progressbar=False,
            compute_convergence_checks=False,
            callback=lambda **_: bar.update(),
        )


@contextmanager
def _quiet_log() -> Iterator[None]:
    """Silence PyMC's account of its own variables; the results report on convergence."""
    logger = logging.getLogger("pymc")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)
