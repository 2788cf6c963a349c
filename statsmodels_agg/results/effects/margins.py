"""The object that `get_margeff` returns."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from statsmodels_agg._typing import FloatArray
from statsmodels_agg.results.effects.delta import standard_errors
from statsmodels_agg.results.layout import Report, ShownAsSummary
from statsmodels_agg.results.summary import estimates_table, header_table, inference_columns

if TYPE_CHECKING:
    from statsmodels_agg.results.base import LogitResults

_HEADINGS = {"dydx": "dy/dx", "eyex": "d(lny)/d(lnx)", "dyex": "dy/d(lnx)", "eydx": "d(lny)/dx"}
_PLACES = {"overall": "averaged over the rows", "mean": "at the means", "median": "at the medians", "zero": "at zero"}


class MarginalEffects(ShownAsSummary):
    """Effects on each level's probability, laid out as statsmodels lays out those of `MNLogit`.

    Attributes
    ----------
    margeff, margeff_se, tvalues, pvalues : ndarray
        A row for each of `names` and a column for each of `levels`.
    names : tuple of str
        The variables; a factor has one entry for each level but its reference, such as ``region[T.West]``.
    levels : tuple
        The outcome's observed levels.
    margeff_options : dict
        ``at``, ``method``, and in ``atexog`` the variables that were fixed (None when whole rows were given).
    notes : list of str
    """

    def __init__(
        self,
        results: "LogitResults",
        names: tuple[str, ...],
        margeff: FloatArray,
        jacobian: FloatArray,
        covariance: FloatArray,
        options: Mapping[str, Any],
        notes: Sequence[str],
    ) -> None:
        self.results, self.names, self.levels = results, names, results.schema.outcome.observed
        self.margeff, self.margeff_options, self.notes = margeff, dict(options), list(notes)
        self._jacobian, self._covariance = jacobian, covariance
        self.margeff_se = standard_errors(jacobian, covariance)

    @cached_property
    def margeff_cov(self) -> FloatArray:
        """The covariance of the effects, level by level as in `summary_frame`."""
        jacobian = self._jacobian.swapaxes(0, 1).reshape(self.margeff.size, -1)
        return jacobian @ self._covariance @ jacobian.T

    @property
    def tvalues(self) -> FloatArray:
        return self.margeff / np.where(self.margeff_se > 0, self.margeff_se, np.nan)

    @property
    def pvalues(self) -> FloatArray:
        return self.results.two_sided(self.tvalues)

    @property
    def heading(self) -> str:
        """The kind of effect, such as "dy/dx"."""
        return _HEADINGS[self.margeff_options["method"]]

    @property
    def place(self) -> str:
        """Where the effects were taken, such as "at the means, with age = 40"."""
        at, fixed = self.margeff_options["at"], self.margeff_options["atexog"]
        if fixed is None:
            return "at the given values" if at == "overall" else f"{_PLACES[at]} of the given rows"
        return ", with ".join(filter(None, [_PLACES[at], ", ".join(f"{k} = {v}" for k, v in fixed.items())]))

    def conf_int(self, alpha: float = 0.05) -> FloatArray:
        """Return 1 - alpha intervals, indexed by (effect, lower or upper, level)."""
        half = self.results.critical_value(alpha) * self.margeff_se
        return np.stack([self.margeff - half, self.margeff + half], axis=1)

    def to_frame(self) -> pd.DataFrame:
        """Return `margeff` with its labels."""
        return pd.DataFrame(self.margeff, list(self.names), list(self.levels))

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return a row for each (level, effect), with statsmodels' column names."""
        low, high = self.conf_int(alpha).swapaxes(0, 1)
        figures = (self.margeff, self.margeff_se, self.tvalues, self.pvalues, low, high)
        # The last heading is spelt as statsmodels spells it, so that scripts carry over.
        columns = [self.heading, "Std. Err.", "z", "Pr(>|z|)", "Conf. Int. Low", "Cont. Int. Hi."]
        index = pd.MultiIndex.from_product([self.levels, self.names], names=["endog", "exog"])
        return pd.DataFrame(np.column_stack([figure.ravel("F") for figure in figures]), index, columns)

    def summary(self, alpha: float = 0.05) -> Report:
        """Tabulate the effects, variable by variable."""
        results, labels = self.results, self.results.family.levels
        order = np.arange(self.margeff.size).reshape(len(labels), -1).T.ravel()
        frame = self.summary_frame(alpha).iloc[order]
        frame.columns = [self.heading, "std err", *inference_columns(results.use_t, alpha)]
        frame.index = [f"{name}[{label}]" for name in self.names for label in labels]
        if results.facts.inference == "none":
            frame = frame.iloc[:, :2]
        options = {"Method": self.margeff_options["method"], "Covariance Type": results.covariance.description}
        header = header_table(results, {}, options, title=f"Marginal effects {self.place}")
        table = estimates_table(frame, np.repeat(self.names, len(labels)).tolist())
        return Report(header, table, notes=[*self.notes, *results.notes])
