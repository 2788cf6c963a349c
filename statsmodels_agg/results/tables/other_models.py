"""The results of statsmodels' own models, read for a table. They share no interface, so this file probes them."""

import re
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from statsmodels_agg._typing import FloatArray
from statsmodels_agg.design.outcome import label
from statsmodels_agg.errors import UnsupportedError
from statsmodels_agg.results.figures import Coefficient

#: Where an attribute has another name, in order of preference. A GLM's own `bic` may be that of its deviance.
_SYNONYMS = {"bic": ("bic_llf", "bic")}
_LINKS = {"logistic": "logit", "norm": "probit"}


def _attribute(owner: Any, path: str, default: Any = None) -> Any:
    """Follow a dotted path; what a kind of results lacks or cannot compute is the default."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            for name in path.split("."):
                owner = getattr(owner, name)
        except (AttributeError, NotImplementedError, TypeError, ValueError):
            return default
    return default if owner is None else owner


@dataclass(frozen=True, eq=False)
class OtherFit:
    """statsmodels results without their wrapper. It answers a table's questions as `FitResults` does."""

    results: Any

    @staticmethod
    def reads(results: Any) -> bool:
        return _attribute(results, "params") is not None and _attribute(results, "model.exog_names") is not None

    @staticmethod
    def reads_effects(source: Any) -> bool:
        return type(source).__name__ in ("DiscreteMargins", "GEEMargins")

    def _is(self, *classes: str) -> bool:
        return any(kind.__name__ in classes for kind in type(self.results.model).__mro__)

    @property
    def _link(self) -> str:
        if self._is("OrderedModel"):
            name = self.results.model.distr.name
            return _LINKS.get(name, name)
        return type(self.results.model.family.link).__name__.lower() if self._is("GLM") else ""

    @property
    def outcome(self) -> str:
        names = _attribute(self.results, "model.endog_names", "")
        # A formula turns a categorical outcome into a column per level.
        return names if isinstance(names, str) else str(names[0]).partition("[")[0]

    @property
    def levels(self) -> list[str]:
        """The outcome's levels, if the model has any."""
        if self._is("OrderedModel"):
            return [label(level) for level in np.asarray(self.results.model.labels).tolist()]
        names = _attribute(self.results, "model._ynames_map", {}).values()
        return [re.sub(r"^(-?\d+)\.0$", r"\1", re.sub(r"^\w+\[(.*)\]$", r"\1", str(name))) for name in names]

    @property
    def by_level(self) -> bool:
        return np.ndim(self.results.params) == 2

    @property
    def rows(self) -> pd.Index | None:
        return _attribute(self.results, "model.data.row_labels")

    def factor_levels(self) -> dict[str, Any]:
        """Return the levels of a formula's factors, under either formula engine."""
        spec = _attribute(self.results, "model.data.model_spec") or _attribute(self.results, "model.data.design_info")
        levels = {f.name(): info.categories or () for f, info in _attribute(spec, "factor_infos", {}).items()}
        return levels | {str(f): state.levels for f, state in _attribute(spec, "factor_contrasts", {}).items()}

    def check_odds_ratios(self) -> None:
        if not (self._link == "logit" or self._is("Logit", "MNLogit", "ConditionalLogit", "ConditionalMNLogit")):
            raise UnsupportedError(
                f"The coefficients of {self.description()['Model']} are no log odds. Give odds_ratios a flag for each "
                "result, as in odds_ratios=[True, False]."
            )

    def figures(self, alpha: float) -> list[Coefficient]:
        table, model = self._inference(alpha), self.results.model
        names = [*map(str, model.exog_names)]
        if self.by_level:
            labels = self.levels[1:] or [str(k + 1) for k in range(np.shape(self.results.params)[1])]
            places = [(name, level) for level in labels for name in names]
            return [
                Coefficient(_role(name), name, level, *row) for (name, level), row in zip(places, table, strict=True)
            ]
        further = self._cuts(alpha) if self._is("OrderedModel") else self._variances() if self._is("MixedLM") else []
        size = model.k_fe if self._is("MixedLM") else len(table) - len(further)
        names = [*map(str, _attribute(model, "data.param_names", names))] if len(names) < size else names
        names = names[:size] + [f"parameter {j + 1}" for j in range(len(names), size)]
        figures = [Coefficient(_role(name), name, None, *row) for name, row in zip(names, table, strict=False)]
        if figures[-1].column == "alpha" and _attribute(model, "k_extra"):
            figures[-1] = figures[-1]._replace(role="dispersion")
        return figures + further

    def _inference(self, alpha: float) -> FloatArray:
        """Return a row per parameter, equation by equation, with the figures of an `Coefficient`."""
        results, size = self.results, np.size(self.results.params)
        value, se, pvalue, statistic = (
            np.ravel(_attribute(results, name, np.full(size, np.nan)), order="F")
            for name in ("params", "bse", "pvalues", "tvalues")
        )
        limits = np.full((size, 2), np.nan) if np.isnan(se).all() else np.reshape(results.conf_int(alpha), (size, 2))
        return np.column_stack([value, se, limits, pvalue, statistic])

    def _cuts(self, alpha: float) -> list[Coefficient]:
        """Turn OrderedModel's first cut and log-increments into the cuts themselves."""
        levels, table = self.levels, self._inference(alpha)
        count = len(levels) - 1
        value, se, _, high = table[-count:, :4].T
        steps = np.append(1.0, np.exp(value[1:]))
        cuts, jacobian = np.cumsum(np.append(value[0], steps[1:])), np.tril(np.ones((count, count))) * steps
        errors = (
            se
            if np.isnan(se).all()
            else np.sqrt(np.diag(jacobian @ self.results.cov_params()[-count:, -count:] @ jacobian.T))
        )
        half = errors * (high[0] - value[0]) / se[0]
        rows = np.column_stack([cuts, errors, cuts - half, cuts + half])
        return [Coefficient("cut", "", f"{levels[k]}|{levels[k + 1]}", *row) for k, row in enumerate(rows)]

    def _variances(self) -> list[Coefficient]:
        """MixedLM's `params` holds its variances as shares of the residual one."""
        results, first = self.results, self.results.model.k_fe
        names = [*results.model.data.param_names[first:], "Residual Var"]
        values = np.append(results.params[first:], 1.0) * results.scale
        return [Coefficient("variance", name, None, value) for name, value in zip(names, values, strict=True)]

    def statistic(self, name: str) -> float:
        if name == "nobs" and self._is("GLM"):
            return float(self.results.model.wnobs)
        found = (_attribute(self.results, key) for key in _SYNONYMS.get(name, (name,)))
        value = next((value for value in found if np.isscalar(value)), None)
        if value is None and name == "nobs":
            return len(_attribute(self.results, "model.endog", ())) or np.nan
        return np.nan if value is None else float(value)  # type: ignore[arg-type]

    @property
    def is_likelihood(self) -> bool:
        return not self._is("GEE")

    def description(self) -> dict[str, str]:
        results, model = self.results, self.results.model
        words = [type(model).__name__, type(model.family).__name__ if self._is("GLM") else "", self._link]
        kinds = {"frequency": "freq_weights", "analytic": "var_weights" if self._is("GLM") else "weights"}
        kinds = {} if self._is("RLM") else kinds  # its weights are its own
        weights = [kind for kind, name in kinds.items() if np.any(np.not_equal(_attribute(model, name, 1), 1))]
        groups = _attribute(model, "n_groups") or _attribute(model, "num_group")
        return {
            "Model": " ".join(filter(None, words)),
            "Estimator": _attribute(results, "method", "") if self._is("MixedLM") else "",
            "Base level": self.levels[0] if self.by_level and self.levels else "",
            "Groups": f"{groups:,}" if groups else "",
            "Weights": ", ".join(weights) or "none",
            "Covariance": _attribute(results, "cov_type", "nonrobust"),
        }

    def remarks(self) -> list[str]:
        settled = _attribute(self.results, "mle_retvals", {}).get("converged", _attribute(self.results, "converged", 1))
        return [] if settled else ["The fit did not converge."]


def other_effects(effects: Any, alpha: float) -> list[Coefficient]:
    """Read what the `get_margeff` of statsmodels returns."""
    frame = effects.summary_frame(alpha)
    levels = OtherFit(effects.results).levels
    figures = []
    for i, (key, value, se, statistic, pvalue, low, high) in enumerate(frame.itertuples()):
        level, name = (levels[i * len(levels) // len(frame)], key[1]) if isinstance(key, tuple) else (None, key)
        figures.append(Coefficient("slope", str(name), level, value, se, low, high, pvalue, statistic))
    return figures


def _role(name: str) -> str:
    return "intercept" if name in ("Intercept", "const") else "slope"
