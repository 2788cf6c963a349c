"""The plain record of a fit, and the base of every kind of results."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd
from statsmodels.base.wrapper import ResultsWrapper

from statsmodels_agg._keywords import strict_keywords
from statsmodels_agg._typing import FloatArray
from statsmodels_agg.errors import UnsupportedError
from statsmodels_agg.families import Family
from statsmodels_agg.io.saved import Saveable, described, from_plain, revived, to_plain, write
from statsmodels_agg.kinds.dataset import Dataset
from statsmodels_agg.results import fit_statistics, prediction

if TYPE_CHECKING:
    from statsmodels_agg.models.base import LogitModel

_DOCUMENTS = (".docx", ".xlsx", ".tex", ".html", ".md", ".csv")


@dataclass(frozen=True, eq=False, kw_only=True)
class FitRecord:
    """What an estimator found. Each kind of results extends it, with fields that hold plain values or records of them.

    Attributes
    ----------
    theta : float array
        The estimates, in the family's working parameters.
    llf : float
        The unpenalised objective there.
    notes : tuple of str
        Sentences for the summary, beyond those of the data's `Facts`.
    diagnostics : mapping
        Figures from the kind of data.
    """

    theta: FloatArray
    llf: float = np.nan
    converged: bool = True
    iterations: int = 0
    notes: tuple[str, ...] = ()
    diagnostics: Mapping[str, float] = field(default_factory=dict)


class SavedResults(Saveable):
    """The `save` and `load` of statsmodels' results."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        if not args and not kwargs:
            raise old_pickle()
        return super().__new__(cls)

    def remove_data(self) -> None:
        raise NotImplementedError

    def save(self, fname: Any, remove_data: bool = False) -> None:
        """Write to a path or an open file, which `statsmodels_agg.load` or any pickle reader opens.

        An earlier file at that path is replaced only once the new one is complete. The file holds the columns that
        the model used, unless `remove_data` first removes them from these results.
        """
        if isinstance(fname, str | os.PathLike) and Path(fname).suffix.lower() in _DOCUMENTS:
            raise ValueError(
                f"save() stores the fit itself, which no reader of {Path(fname).suffix} files could open. For a table, "
                "use summary().save(path) or summary_table([fit]).save(path)."
            )
        if remove_data:
            self.remove_data()
        write(self, fname)

    load = ResultsWrapper.load


def old_pickle() -> UnsupportedError:
    """Return the error for results made with no arguments, as only a pickle from version 0.1 asks."""
    return UnsupportedError("Version 0.1 saved this fit. Open it with statsmodels_agg.load(path, allow_pickle=True).")


class FitResults(SavedResults):
    """The results of any estimator: a record of the fit, and the model that says what its parameters mean.

    The model may hold no data, as after `remove_data`. Tables and plots read results only through this interface.
    """

    #: How the estimates were found, for the foot of a table.
    estimator: str
    #: The class of `record`.
    record_type: ClassVar[type[FitRecord]]
    #: Whether the results have Wald tests and `test_proportional_odds`.
    has_tests = False
    #: Returns the `Report` that a notebook shows.
    summary: Callable[..., Any]

    def __init__(self, model: "LogitModel", record: FitRecord) -> None:
        self.model, self.record, self.trusted = model, record, model.trusted
        self.family, self.schema, self.facts = model.family, model.schema, model.facts
        self.theta, self.converged = record.theta, record.converged
        self.nobs = int(self.facts.nobs) if self.facts.nobs % 1 == 0 else self.facts.nobs
        self.notes, self.diagnostics = self.facts.notes + record.notes, dict(record.diagnostics)
        self.mle_retvals = {"converged": record.converged, "iterations": record.iterations}

    @property
    def layout(self) -> Family:
        """The family that names and orders `params`."""
        return self.family

    @property
    def is_likelihood(self) -> bool:
        """Whether the objective is a true likelihood, as AIC and BIC need."""
        return self.family.is_likelihood and self.facts.inference == "likelihood"

    def inference(self, alpha: float) -> FloatArray:
        """Return a row per parameter: estimate, standard error, 1 - alpha limits and p-value; NaN where it has none."""
        raise NotImplementedError

    def statistic(self, name: str) -> float:
        """Return a figure for the foot of a table, such as "llf" or "aic"; NaN if this estimator has none."""
        return {"nobs": self.nobs, "llf": self.record.llf}.get(name, np.nan)

    def description(self) -> dict[str, str]:
        """Return what a table says of the estimator, by label."""
        facts = self.facts
        groups = {f"Fixed effects ({name})": "Yes" for name in facts.groups if not self.schema.random}
        groups |= {f"Groups ({name})": f"{count:,}" for name, count in facts.groups.items()}
        return {**groups, "Estimator": self.estimator, "Likelihood": facts.likelihood, "Weights": facts.weighting}

    def legend(self) -> list[str]:
        """Return sentences on how to read the estimates, which a summary prints and a table for a paper does not."""
        return []

    def remarks(self) -> list[str]:
        """Return the notes under a table."""
        untested = [f"No tests or intervals are given: {self.facts.why}."] * (self.facts.inference == "none")
        return [*untested, *self.notes]

    @strict_keywords
    def predict(self, exog: Any = None, *, offset: Any = None, which: str = "prob") -> pd.DataFrame:
        """Return probabilities with a column per level.

        Parameters
        ----------
        exog : frame or dict, optional
            New data, matched by name; by default the rows that were fitted. A model from arrays also takes an array.
        offset : column name, number or array, optional
            A named offset is read from `exog`; after an array offset, this is required.
        which : {"prob", "linear", "cumprob", "binary"}
            "linear" is x'beta + offset for each equation, "cumprob" is P(y <= k) for the cumulative model, and
            "binary" is one-vs-rest's probabilities before they are normalised.

        Returns
        -------
        DataFrame
            A row is NaN where a covariate is missing, or (with a warning) where non-parallel curves cross.
        """
        dataset = self.model.held_dataset if exog is None else None
        return prediction.predict(self.schema, dataset, self.family, self.theta, exog, offset, which)

    @property
    def fitted_dataset(self) -> Dataset:
        """The data, with whatever the fit adds to the family's probabilities of their rows."""
        return self.model.dataset

    pred_table = fit_statistics.pred_table
    resid_prob = property(fit_statistics.resid_prob)
    rows_used = property(fit_statistics.rows_used)

    def _repr_html_(self) -> str:
        return self.summary().as_html()

    def remove_data(self) -> None:
        """Drop the data, keeping all that tables, Wald tests and predictions from new data need."""
        # Other results may share the model, so it is left whole.
        self.model = self.model.without_data()

    def contents(self) -> dict[str, Any]:
        return {"model": described(self.model), "record": to_plain(self.record)}

    @classmethod
    def from_contents(cls, contents: dict[str, Any], trusted: bool) -> Any:
        return cls.from_record(revived(contents["model"], trusted), contents["record"])

    @classmethod
    def from_record(cls, model: "LogitModel", record: dict[str, Any]) -> Any:
        """Return the results of a record that comes from a file."""
        if record["theta"].shape[-1] != model.family.size:
            raise ValueError("its estimates do not match its parameters")
        return cls(model, from_plain(cls.record_type, record))


def unwrapped(results: Any) -> Any:
    """Return the results behind a statsmodels wrapper, and anything else as it is."""
    return results._results if isinstance(results, ResultsWrapper) else results
