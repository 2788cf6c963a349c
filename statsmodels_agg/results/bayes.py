"""The results of a Bayesian fit."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from statsmodels_agg._extras import require
from statsmodels_agg._keywords import check_alpha, strict_keywords
from statsmodels_agg._typing import FloatArray
from statsmodels_agg.kinds.dataset import Assessment
from statsmodels_agg.results import plots
from statsmodels_agg.results.layout import Report
from statsmodels_agg.results.markup import count, fixed
from statsmodels_agg.results.record import FitRecord, FitResults
from statsmodels_agg.results.summary import Entries, estimates_table, header_table, inference_columns, parameter_blocks

if TYPE_CHECKING:
    from statsmodels_agg.models.base import LogitModel

_PREDICTIVE_DRAWS = 1000
_MAX_R_HAT, _MIN_ESS = 1.05, 100


@dataclass(frozen=True, eq=False, kw_only=True)
class PosteriorRecord(FitRecord):
    """A sample of the posterior. Its `theta` has a row for each draw that predictions average over.

    Attributes
    ----------
    draws : float array
        The reported parameters, by chain, draw and parameter.
    sample_stats : dict
        The sampler's figures, such as "diverging", each by chain and draw.
    convergence : dict
        R-hat, the effective sample sizes and the Monte Carlo error, each by parameter.
    """

    draws: FloatArray
    sample_stats: dict[str, np.ndarray]
    convergence: dict[str, FloatArray]

    @classmethod
    def of(cls, idata: Any, assessment: Assessment) -> "PosteriorRecord":
        """Read ArviZ data whose posterior holds ``params``, and judge their convergence."""
        draws, convergence = idata.posterior["params"].to_numpy(), _convergence(idata)
        statistics = {name: values.to_numpy() for name, values in idata.sample_stats.items()}
        faults = _faults(convergence, int(statistics["diverging"].sum()))
        remark = (f"The draws may not represent the posterior: {'; '.join(faults)}.",) * bool(faults)
        pooled = draws.reshape(-1, draws.shape[2])
        return cls(
            theta=pooled[:: -(-len(pooled) // _PREDICTIVE_DRAWS)],
            converged=not faults,
            notes=assessment.notes + remark,
            diagnostics=assessment.figures,
            draws=draws,
            sample_stats=statistics,
            convergence={str(name): column.to_numpy() for name, column in convergence.items()},
        )


class BayesResults(FitResults):
    """What `fit_bayes` returns. `predict` averages over up to 1,000 evenly spaced draws.

    Attributes
    ----------
    params, bse : Series
        The posterior's means and standard deviations.
    draws : DataFrame
        A row per draw, chain after chain, and a column per parameter.
    idata : arviz.InferenceData
        Its posterior holds ``params`` by chain, draw and ``parameter``.
    convergence : DataFrame
        Each parameter's ``r_hat`` (NaN with one chain), ``ess_bulk``, ``ess_tail`` and the ``mcse`` of its mean.
    divergences : int
    converged : bool
        Whether there are no divergences, R-hat is at most 1.05 and each effective sample size is at least 100.
    nobs, notes, diagnostics
        As in `LogitResults`.
    """

    record: PosteriorRecord
    estimator, record_type = "Bayes", PosteriorRecord

    def __init__(self, model: "LogitModel", record: PosteriorRecord) -> None:
        super().__init__(model, record)
        self.family = model.family.uncentred()
        self.draws = pd.DataFrame(record.draws.reshape(-1, self.family.size), columns=list(self.family.names))
        self.params, self.bse = self.draws.mean(), self.draws.std()
        self.convergence = pd.DataFrame(record.convergence, self.params.index)
        self.divergences = int(record.sample_stats["diverging"].sum())
        self.mle_retvals = {"converged": self.converged}

    @cached_property
    def idata(self) -> Any:
        return require("arviz", "bayes").from_dict(
            posterior={"params": self.record.draws},
            sample_stats=self.record.sample_stats,
            coords={"parameter": list(self.family.names)},
            dims={"params": ["parameter"]},
        )

    def inference(self, alpha: float) -> FloatArray:
        return np.column_stack([self.params, self.bse, self.conf_int(alpha), np.full(self.family.size, np.nan)])

    def remarks(self) -> list[str]:
        return ["Posterior means, with SDs or credible intervals.", *super().remarks()]

    def cov_params(self) -> pd.DataFrame:
        """Return the posterior covariance."""
        return self.draws.cov()

    @strict_keywords
    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the equal-tailed 1 - alpha credible intervals, in columns 0 and 1."""
        check_alpha(alpha)
        return self.draws.quantile([alpha / 2, 1 - alpha / 2]).T.set_axis([0, 1], axis=1)

    @strict_keywords
    def summary(self, yname: str | None = None, title: str | None = None, alpha: float = 0.05) -> Report:
        """Describe the sampling and tabulate the posterior, with 1 - alpha credible intervals."""
        chains, draws = self.record.draws.shape[:2]
        settings = {"Method": "NUTS", "Converged": str(self.converged)}
        statistics: Entries = {
            "Chains": count(chains),
            "Draws per chain": count(draws),
            "Divergences": count(self.divergences),
        }
        columns = {
            "mean": self.params,
            "sd": self.bse,
            **self.conf_int(alpha).set_axis(inference_columns(False, alpha)[2:], axis=1),
            "R-hat": self.convergence["r_hat"].map(fixed),
            "ESS bulk": self.convergence["ess_bulk"].round().map(count),
            "ESS tail": self.convergence["ess_tail"].round().map(count),
        }
        table = estimates_table(pd.DataFrame(columns, dtype=object), parameter_blocks(self.family))
        return Report(header_table(self, settings, statistics, yname=yname, title=title), table, notes=self.notes)

    plot_coefficients = plots.plot_coefficients


def _faults(convergence: pd.DataFrame, divergences: int) -> list[str]:
    r_hat, ess = convergence["r_hat"].max(), convergence[["ess_bulk", "ess_tail"]].min(axis=None)
    checks = {
        f"{divergences} diverged (raise target_accept)": divergences > 0,
        f"R-hat reaches {r_hat:.2f} (raise tune and draws)": r_hat > _MAX_R_HAT,
        f"the least effective sample size is {ess:.0f} (raise draws)": not ess >= _MIN_ESS,
    }
    return [fault for fault, found in checks.items() if found]


def _convergence(idata: Any) -> pd.DataFrame:
    arviz = require("arviz", "bayes")
    # A chain that never moved has no variance; its NaN figures then count as a fault.
    with np.errstate(all="ignore"):
        ess = {f"ess_{method}": arviz.ess(idata, method=method)["params"] for method in ("bulk", "tail")}
        r_hat = arviz.rhat(idata)["params"] if idata.posterior.sizes["chain"] > 1 else np.nan
        return pd.DataFrame({"r_hat": r_hat, **ess, "mcse": arviz.mcse(idata)["params"]})
