"""The bootstrap. This function is a method of `LogitResults`."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from statsmodels_agg._keywords import strict_keywords, whole_number
from statsmodels_agg._progress import progress_bar
from statsmodels_agg.errors import EstimationError, warn
from statsmodels_agg.likelihood.objective import Likelihood

if TYPE_CHECKING:
    from statsmodels_agg.results.base import LogitResults


@strict_keywords
def bootstrap(
    self: "LogitResults", nrep: int = 100, *, seed: Any = None, rng: Any = None, disp: bool | None = None
) -> tuple[pd.Series, pd.Series, pd.DataFrame]:
    """Refit the model, with all its settings, to resampled data.

    Observations are drawn with replacement, and a frequency weight counts as that many rows. With cluster or survey
    errors, whole groups are drawn within strata.

    Parameters
    ----------
    nrep : int
    seed, rng : int or numpy.random.Generator, optional
        Two names for the source of randomness. Without one, `numpy.random.seed` applies.
    disp : bool, optional
        Whether to show a progress bar. By default it appears after two seconds.

    Returns
    -------
    mean, sd : Series
    draws : DataFrame
        A row per replicate. One that has no finite estimate is NaN and is left out of `mean` and `sd`, with a
        warning; the call is refused if most are.

    Examples
    --------
    >>> import statsmodels_agg.formula as smaf
    >>> from statsmodels.datasets import anes96
    >>> res = smaf.ologit("PID ~ selfLR", anes96.load_pandas().data).fit()
    >>> mean, sd, draws = res.bootstrap(nrep=200, seed=1)
    >>> draws.shape
    (200, 7)
    """
    whole_number("nrep", nrep, 2)
    if seed is not None and rng is not None:
        raise TypeError("Give seed= or rng=, not both.")
    source = rng if seed is None else seed
    if source is None or isinstance(source, np.random.RandomState):
        source = (source or np.random).randint(2**31, size=4)
    generator, dataset = np.random.default_rng(source), self.model.dataset
    dataset.check_method("bootstrap")
    draws = np.full((nrep, self.family.size), np.nan)
    shown = progress_bar(draws, label="Bootstrap", unit="fit", show=None if disp is None else bool(disp))
    for draw, term in zip(shown, dataset.resamples(generator, self.cov_spec), strict=False):
        try:
            estimate = self.optimiser(Likelihood(self.family, term), self.theta)
        except EstimationError:
            continue
        if estimate.converged:
            draw[:] = self.family.to_params(estimate.theta)
    if failed := int(np.isnan(draws[:, 0]).sum()):
        message = f"{failed} of {nrep} bootstrap samples have no finite estimate, because a level or group is rare."
        if nrep - failed < max(nrep / 2, 2):
            raise EstimationError(f"{message} The bootstrap is not valid here; use profile intervals.")
        warn(f"{message} They are left out, so the spread is understated.")
    draws += dataset.bias_draws(self.estimate, generator, nrep) @ self.family.basis.T
    frame = pd.DataFrame(draws, columns=list(self.family.names))
    return frame.mean(), frame.std(), frame
