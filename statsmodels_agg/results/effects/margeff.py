"""`get_margeff`: margins in the form that statsmodels gives marginal effects."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from statsmodels_agg._keywords import check_choice
from statsmodels_agg._typing import FloatArray
from statsmodels_agg.errors import UnsupportedError, listing
from statsmodels_agg.results.effects.engine import Changes, Slope, averages
from statsmodels_agg.results.effects.margins import FIGURES, Margins
from statsmodels_agg.results.effects.population import Population, population_of, targets_of
from statsmodels_agg.results.effects.predictor import Predictor, predictor_of
from statsmodels_agg.results.effects.request import METHODS, PLACES, effect_notes, labelled, usual_effect
from statsmodels_agg.results.layout import Report, ShownAsSummary
from statsmodels_agg.results.summary import estimates_table, header_table, inference_columns

if TYPE_CHECKING:
    from statsmodels_agg.results.base import LogitResults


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
    margins : Margins
        The same effects, with contrasts, joint tests and a plot.
    """

    def __init__(self, margins: Margins, options: Mapping[str, Any]) -> None:
        assert margins.results is not None
        self.margins, self.results = margins, margins.results
        self.margeff_options, self.notes = dict(options), list(margins.notes)
        self.names, self.levels = (tuple(margins.coded(name)[1]) for name in ("variable", "level"))
        self.margeff, self.margeff_se, self.tvalues, self.pvalues = self._figures(0.05)[:4]

    def _figures(self, alpha: float) -> FloatArray:
        """Return the `FIGURES`, by effect and level."""
        return (
            self.margins.to_frame(alpha)[list(FIGURES)]
            .to_numpy(copy=True)
            .T.reshape(-1, len(self.names), len(self.levels))
        )

    @cached_property
    def margeff_cov(self) -> FloatArray:
        """The covariance of the effects, level by level as in `summary_frame`."""
        order = np.arange(self.margeff.size).reshape(self.margeff.shape).ravel("F")
        return self.margins.cov_params().to_numpy()[np.ix_(order, order)]

    @property
    def labels(self) -> tuple[str, ...]:
        """The levels as text."""
        own = self.levels == self.results.schema.outcome.observed
        return self.results.family.levels if own else tuple(map(str, self.levels))

    @property
    def heading(self) -> str:
        """The kind of effect, such as "dy/dx"."""
        return METHODS[self.margeff_options["method"]]

    @property
    def place(self) -> str:
        """Where the effects were taken, such as "at the means, with age = 40"."""
        at, fixed = self.margeff_options["at"], self.margeff_options["atexog"]
        if fixed is None:
            return "at the given values" if at == "overall" else f"{PLACES[at]} of the given rows"
        return ", with ".join(filter(None, [PLACES[at], ", ".join(f"{k} = {v}" for k, v in fixed.items())]))

    def conf_int(self, alpha: float = 0.05) -> FloatArray:
        """Return 1 - alpha intervals, indexed by (effect, lower or upper, level)."""
        return self._figures(alpha)[4:].swapaxes(0, 1)

    def to_frame(self) -> pd.DataFrame:
        """Return `margeff` with its labels."""
        return pd.DataFrame(self.margeff, list(self.names), list(self.levels))

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return a row for each (level, effect), with statsmodels' column names."""
        # The last heading is spelt as statsmodels spells it, so that scripts carry over.
        columns = [self.heading, "Std. Err.", "z", "Pr(>|z|)", "Conf. Int. Low", "Cont. Int. Hi."]
        index = pd.MultiIndex.from_product([self.levels, self.names], names=["endog", "exog"])
        return pd.DataFrame(self._figures(alpha).T.reshape(len(index), -1), index, columns)

    def summary(self, alpha: float = 0.05) -> Report:
        """Tabulate the effects, variable by variable."""
        results, labels = self.results, self.labels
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


def get_margeff(
    self: "LogitResults",
    at: Any = "overall",
    method: str = "dydx",
    atexog: Any = None,
    dummy: bool = False,
    count: bool = False,
    *,
    variables: str | Sequence[str] | None = None,
    offset: Any = None,
    agg_weights: Any = None,
    **options: Any,
) -> MarginalEffects:
    """Return the effect of each variable on the probability of each level, with delta-method errors.

    A numeric variable v gets the weighted mean of dP(y = k)/dv, through every term and scale effect that uses it. A
    factor or boolean gets the mean of P(y = k | level) - P(y = k | reference) for each other level.

    Parameters
    ----------
    at : {"overall", "mean", "median", "zero"}
        Average over the rows, or take one row with the variables at these values. Factors are then at their shares,
        their most common level or their reference. Values, as for `atexog`, may be given here too.
    method : {"dydx", "eyex", "dyex", "eydx"}
        "ey" takes the logarithm of the probability, and "ex" that of a numeric variable.
    atexog : dict or frame, optional
        A dict fixes some variables, and `at` applies to the rest. A frame (an array, for a model from arrays) takes
        the place of the fitted rows. With a value for every variable, the fitted data are not needed.
    dummy : bool
        Give numeric columns of 0 and 1 the change from 0 to 1. As in statsmodels and Stata, the default is their slope.
    count : bool
        Give columns of whole numbers from 0 up half the change from v - 1 to v + 1.
    variables : list of str, optional
        The variables to report; by default all.
    offset : column name, number or array, optional
        The offset of the given rows, as for `predict`.
    agg_weights : column name, number, Series or array, optional
        The weights of the given rows; by default, the columns that weighted the fit.
    **options
        As for `margins`.

    Returns
    -------
    MarginalEffects

    Examples
    --------
    >>> import statsmodels_agg.formula as smaf
    >>> from statsmodels.datasets import anes96
    >>> res = smaf.ologit("PID ~ age + I(age**2) + selfLR", anes96.load_pandas().data).fit()
    >>> effects = res.get_margeff()
    >>> effects.names, effects.margeff.shape
    (('age', 'selfLR'), (2, 7))
    """
    predictor = predictor_of(self, get_margeff, options)
    if not isinstance(at, str):
        if atexog is not None:
            raise ValueError("Give values in at= or in atexog=, not in both.")
        at, atexog = "overall", at
    at, method = at.lower(), str(method).lower()
    check_choice("at", at, PLACES)
    check_choice("method", method, METHODS)
    population = population_of(self, predictor, atexog, offset, agg_weights)
    effects, notes = _effects(predictor, population, targets_of(population, variables), dummy, count)
    found = averages(predictor, population, effects, at=at, method=method)
    margins = labelled(self, predictor, population, found, {}, at, method)
    return MarginalEffects(
        replace(margins, notes=(*notes, *margins.notes)),
        {"at": at, "method": method, "atexog": None if population.given else dict(population.fixed)},
    )


def _effects(
    predictor: Predictor, population: Population, targets: list[str], dummy: bool, count: bool
) -> tuple[list[Slope | Changes], list[str]]:
    """Return the effects of these targets, and notes on how to read them."""
    if (dummy or count) and not population.shows_types:
        raise UnsupportedError("One row cannot show which variables are dummies or counts; that needs the fitted data.")
    binary = population.dummies(targets)
    whole = population.satisfying(targets, lambda x: (x >= 0) & (x % 1 == 0)) if count else []
    counts = [name for name in whole if name not in binary]
    effects = {target: usual_effect(predictor, population, target) for target in targets}
    effects |= {name: Changes((name,), name, (0, 1)) for name in binary if dummy}
    notes = effect_notes(population, [effects[name] for name in targets if name not in counts], "dummy=True")
    effects |= {name: Changes((name,), name, (-1, 1), relative=True, units=2.0) for name in counts}
    notes += [f"For {listing(counts)}, half the change from one less to one more."] * bool(counts)
    return list(effects.values()), notes
