"""The methods of a statsmodels likelihood model, which take the reported parameters."""

from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
import pandas as pd

from statsmodels_agg._typing import FloatArray
from statsmodels_agg.errors import UnsupportedError
from statsmodels_agg.likelihood.objective import Likelihood
from statsmodels_agg.limits import check_memory
from statsmodels_agg.results import prediction
from statsmodels_agg.results.labels import RepeatedScores

if TYPE_CHECKING:
    from statsmodels_agg.models.base import LogitModel


def _objective(self: "LogitModel") -> Likelihood:
    """Return the objective as a function of the reported parameters."""
    return self.dataset.objective(self.family.uncentred())


def loglike(self: "LogitModel", params: Any) -> float:
    """Return the weighted log-likelihood; -inf where the cuts are out of order."""
    return _objective(self).evaluate(self._vector(params), 0).value


def score(self: "LogitModel", params: Any) -> FloatArray:
    """Return the gradient of `loglike`."""
    return _objective(self).evaluate(self._vector(params), 1).score


def hessian(self: "LogitModel", params: Any) -> FloatArray:
    """Return the second derivatives of `loglike`."""
    return _objective(self).evaluate(self._vector(params), 2).hessian


def nloglike(self: "LogitModel", params: Any) -> float:
    """Return minus `loglike`."""
    return -self.loglike(params)


def information(self: "LogitModel", params: Any) -> FloatArray:
    """Return the observed information, which is minus `hessian`."""
    return -self.hessian(params)


def hessian_factor(self: "LogitModel", *args: Any, **kwargs: Any) -> NoReturn:
    raise UnsupportedError("The Hessian of several cuts or equations is no weighted X'X. Use hessian(params).")


def expandparams(self: "LogitModel", params: Any) -> NoReturn:
    raise UnsupportedError("Parameters cannot be held fixed. To fix a slope, put its term in offset=.")


def loglikeobs(self: "LogitModel", params: Any) -> FloatArray:
    """Return each row's or cell's weighted share of `loglike`."""
    objective = _objective(self)
    return objective.term.unit_weights * objective.log_probabilities(self._vector(params))


def score_obs(self: "LogitModel", params: Any) -> FloatArray:
    """Return each row's or cell's weighted share of `score`, as a row."""
    if (rows := self.dataset.exact_rows) is not None:
        check_memory(16 * len(rows) * self.family.size, "The scores of all rows", "Use fit's cov_type= for errors.")
    blocks = _objective(self).score_blocks(self._vector(params))
    return np.concatenate([scores * weights[:, None] for scores, weights in blocks])


def jac(self: "LogitModel", params: Any) -> FloatArray:
    """Return `score_obs` for statsmodels' sandwich functions, which look for this name first."""
    scores = self.score_obs(params)
    return scores if len(scores) == self.facts.nobs else RepeatedScores.of(scores, self.facts.nobs)


def predict(
    self: "LogitModel", params: Any, exog: Any = None, *, offset: Any = None, which: str = "prob"
) -> FloatArray:
    """Return probabilities at `params`, with a column per level.

    `exog` is new data as for the results' `predict` or, if it is an array, a design matrix. The cumulative model
    accepts one leading column of ones, which other packages add.
    """
    if self._absorbs:
        raise UnsupportedError("The parameters alone leave out the absorbed effects. Use the results' predict.")
    family, vector = self.family.uncentred(), self._vector(params)
    columns = list(family.columns)
    if self.formula is not None and isinstance(exog, pd.DataFrame) and list(exog) in (columns, ["Intercept", *columns]):
        exog = exog.to_numpy(float)
    if not isinstance(exog, np.ndarray) or exog.dtype.names:
        dataset = self.held_dataset if exog is None else None
        return prediction.predict(self.schema, dataset, family, vector, exog, offset, which).to_numpy()
    if exog.ndim == 2 and exog.shape[1] == len(columns) + 1 and (exog[:, 0] == 1).all():
        exog = exog[:, 1:]
    return prediction.predict(self.schema.of_matrices(), None, family, vector, exog, offset, which).to_numpy()
