"""The results of a multilevel fit: variances, the groups' effects, and predictions with or without them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
import pandas as pd
from scipy import special

from statsmodels_agg._keywords import check_choice, strict_keywords
from statsmodels_agg._plotting import panels, plain
from statsmodels_agg._typing import BoolArray, FloatArray
from statsmodels_agg.design.groups import Grouping
from statsmodels_agg.errors import EstimationError, UnsupportedError, listing
from statsmodels_agg.estimation.newton import Estimate, newton
from statsmodels_agg.families.links import NOISE_VARIANCES
from statsmodels_agg.families.multilevel import Multilevel
from statsmodels_agg.inference.hypothesis import chi_squared
from statsmodels_agg.kinds.multilevel.dataset import GroupEffects, MultilevelDataset
from statsmodels_agg.results import hypotheses, prediction
from statsmodels_agg.results.base import LikelihoodRecord, LogitResults
from statsmodels_agg.results.effects import Predictor
from statsmodels_agg.results.proportional_odds.multilevel import MultilevelNullModel
from statsmodels_agg.results.record import unwrapped

if TYPE_CHECKING:
    from statsmodels_agg.models.base import LogitModel

_OF_NULL_MODEL = ("llnull", "prsquared", "llr", "llr_pvalue")
#: A caterpillar plot labels up to so many groups, and draws an even sample of at most so many.
_LABELLED, _DRAWN = 40, 2000


class UndefinedError(UnsupportedError, AttributeError):
    """A figure that these results do not have. Table packages take it as a missing attribute."""


@dataclass(frozen=True, eq=False, kw_only=True)
class MultilevelRecord(LikelihoodRecord):
    """`llf_pooled` is the log-likelihood of the same model without random effects."""

    effects: tuple[GroupEffects, ...]
    llf_pooled: float


class RandomEffectsByGroup(Mapping[Any, Any]):
    """The groups' effects, as conditional modes on the scale of x'beta.

    With one factor it maps each group's label to a Series of its effects, as in statsmodels' `MixedLM`. A factor's name
    gives that mapping for the factor, and with several factors those names are the keys.
    """

    def __init__(self, effects: tuple[GroupEffects, ...], names: list[str], groupings: Mapping[str, Grouping]) -> None:
        self._effects, self._names = {own.name: own for own in effects}, np.array(names, dtype=object)
        self._groupings = groupings
        self._only = effects[0] if len(effects) == 1 else None

    def __getitem__(self, key: Any) -> Any:
        if (own := self._only) is not None and key in (labels := self._groupings[own.name].labels):
            return pd.Series(own.modes[labels.get_loc(key)], self._names[own.columns], name=key)
        return RandomEffectsByGroup((self._effects[key],), list(self._names), self._groupings)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._effects if self._only is None else self._groupings[self._only.name].labels)

    def __len__(self) -> int:
        return len(self._effects if self._only is None else self._only.modes)

    def to_frame(self) -> pd.DataFrame:
        """Return a row per effect and group: `factor`, `group`, `effect`, `estimate` and `std_err`.

        The error is the conditional standard deviation, which takes the model's parameters as known.
        """
        frames = [
            pd.DataFrame(
                {
                    "factor": name,
                    "group": self._groupings[name].labels.to_flat_index(),
                    "effect": effect,
                    "estimate": modes,
                    "std_err": errors,
                }
            )
            for name, own in self._effects.items()
            for effect, modes, errors in zip(self._names[own.columns], own.modes.T, own.errors.T, strict=True)
        ]
        return pd.concat(frames, ignore_index=True)

    def __repr__(self) -> str:
        return repr(self.to_frame())


class MultilevelResults(LogitResults):
    """What `fit` returns for a formula with random effects.

    `params` ends with their standard deviations and correlations. Slopes and odds ratios compare rows within a group.
    Predictions, margins and plots average over the effects, unless their option `random` says otherwise.
    """

    record: MultilevelRecord
    family: Multilevel
    record_type, null_model_type = MultilevelRecord, MultilevelNullModel

    @classmethod
    def of(cls, model: "LogitModel", record: LikelihoodRecord, estimate: Estimate) -> "MultilevelResults":
        dataset = model.dataset
        assert isinstance(dataset, MultilevelDataset)
        pooled = dataset.pooled_fit(estimate.objective.family)
        effects, llf = tuple(dataset.effects(estimate)), pooled.value if pooled.converged else np.nan
        results = cls(model, MultilevelRecord(**vars(record), effects=effects, llf_pooled=llf), estimate)
        return cls(model, replace(results.record, notes=(*record.notes, *results._remarks())), estimate)

    def _remarks(self) -> list[str]:
        notes = []
        if self.converged and (edge := [self.family.names[i] for i in np.flatnonzero(self._at_boundary)]):
            notes.append(
                f"The likelihood is highest at the boundary for {listing(edge)}: a standard deviation of zero, or a "
                "correlation of one or of an effect that does not vary. Such an estimate has no standard error."
            )
        if self.converged and self.cov_spec.independent and np.isfinite(self.record.llf_pooled):
            statistic, pvalue, df = self.test_random_effects()
            notes.append(
                f"Likelihood-ratio test against no random effects: {statistic:.2f} on {df} df, p-value {pvalue:.4f} "
                f"({'corrected for the boundary' if df == 1 else 'an upper bound, corrected for the boundary'})."
            )
        return notes

    # The variances.

    @cached_property
    def _at_boundary(self) -> BoolArray:
        flags, params = np.zeros(self.family.size, dtype=bool), self.params
        sds, correlations = self.family.positions("sd"), self.family.positions("corr")
        flags[sds] = params[sds] == 0
        flags[correlations] = (np.abs(params[correlations]) > 1 - 1e-9) | (params[correlations] == 0)
        return flags

    @property
    def bse(self) -> FloatArray:
        return np.where(self._at_boundary, np.nan, np.sqrt(self.cov_params().diagonal()))

    @property
    def tvalues(self) -> FloatArray:
        """NaN for the standard deviations, whose null value is a boundary; see `test_random_effects`."""
        values = self.params / self.bse
        values[self.family.positions("sd", "corr")] = np.nan
        return values

    @strict_keywords
    def conf_int(self, alpha: float = 0.05, *, method: str = "wald") -> FloatArray:
        """Return 1 - alpha Wald intervals: for a standard deviation in its log, and for a correlation in Fisher's z.

        A standard deviation so near zero that its log is barely determined gets an interval from zero instead.
        """
        limits, params = super().conf_int(alpha, method=method), self.params
        sds, correlations = self.family.positions("sd"), self.family.positions("corr")
        sides = self.critical_value(alpha) * np.array([-1.0, 1.0])
        with np.errstate(all="ignore"):
            limits[sds] = params[sds, None] * np.exp(np.outer(self.bse[sds] / params[sds], sides))
            rho = params[correlations, None]
            limits[correlations] = np.tanh(np.arctanh(rho) + self.bse[correlations, None] / (1 - rho**2) * sides)
        limits[correlations[self._at_boundary[correlations]]] = -1.0, 1.0
        # At zero the error is that of the root's entries, in which the likelihood is smooth.
        slopes, spreads = self.family.root_slopes, slice(self.family.fixed.size, None)
        errors = np.sqrt(np.einsum("jrc,jk,krc->r", slopes, self.covariance.matrix[spreads, spreads], slopes))
        for position, error in zip(sds, np.where(self._at_boundary[sds], errors, self.bse[sds]), strict=True):
            if error > params[position]:
                limits[position] = 0.0, params[position] + sides[1] * error
        return limits

    @property
    def _groupings(self) -> dict[str, Grouping]:
        return {grouping.name: grouping for grouping in self.schema.groupings}

    @property
    def _columns(self) -> list[str]:
        return [column for term in self.family.terms for column in term.columns]

    @property
    def random_effects(self) -> RandomEffectsByGroup:
        """The groups' effects; ``to_frame()`` has them with their standard errors."""
        return RandomEffectsByGroup(self.record.effects, self._columns, self._groupings)

    @property
    def cov_re(self) -> Any:
        """The covariance of a group's effects as a frame; with several factors, a dict of those by name."""
        whole = pd.DataFrame(self.family.covariance(self.theta)[0], self._columns, self._columns)
        blocks = {own.name: whole.iloc[own.columns, own.columns] for own in self.record.effects}
        return blocks if len(blocks) > 1 else blocks.popitem()[1]

    @strict_keywords
    def icc(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return each factor's intraclass correlation on the latent scale, with its error and 1 - alpha interval.

        It is the correlation between two rows of one group, given the covariates. Those rows also share the groups
        that this one lies in, and no others. With random slopes or scale effects it holds where their columns are zero.
        """
        if self.family.link not in NOISE_VARIANCES:
            raise UnsupportedError("The cauchit's noise has no variance, so there is no intraclass correlation.")
        (matrix, slopes), effects = self.family.covariance(self.theta), self.record.effects
        intercepts = np.array(self._columns) == "Intercept"
        shared = np.zeros((len(effects), intercepts.size))
        for row, own in zip(shared, effects, strict=True):
            row[np.concatenate([e.columns for e in effects if e is own or e.name in own.within])] = 1.0
        shared *= intercepts
        total = NOISE_VARIANCES[self.family.link] + matrix.diagonal() @ intercepts
        values = shared @ matrix.diagonal() / total
        gradients = (shared - np.outer(values, intercepts)) @ np.einsum("jrr->rj", slopes) / total
        spreads = slice(self.family.fixed.size, None)
        errors = np.sqrt(np.sum(gradients @ self.covariance.matrix[spreads, spreads] * gradients, axis=1))
        with np.errstate(all="ignore"):
            width = self.critical_value(alpha) * errors / (values * (1 - values))
            low, high = (special.expit(special.logit(values) + side * width) for side in (-1, 1))
        # As for the standard deviations, whose upper limits then give this one's.
        vague = ~(errors < 2 * values * (1 - values))
        most = shared @ self.conf_int(alpha)[self.family.positions("sd"), 1] ** 2
        low, high = np.where(vague, 0.0, low), np.where(vague, most / (most + total * (1 - values)), high)
        figures = {"icc": values, "std_err": np.where(values > 0, errors, np.nan), "conf_low": low, "conf_high": high}
        return pd.DataFrame(figures, pd.Index([own.name for own in effects], name="factor"))

    # Tests.

    def _factor(self, name: str) -> GroupEffects:
        check_choice("factor", name, tuple(own.name for own in self.record.effects))
        return next(own for own in self.record.effects if own.name == name)

    def test_random_effects(self, factor: str | None = None) -> tuple[float, float, int]:
        """Test that one factor, or by default every factor, has no variance. Return (statistic, p-value, df).

        A variance of zero is on the boundary, so the likelihood ratio is referred to an equal mixture of chi-squared
        with df and df - 1. That is exact for one variance, and for more it errs towards large p-values. To test one
        random slope, fit without it and use `compare_lr_test`.
        """
        self.check_likelihood_ratio()
        owners = [term.group for term in self.family.terms for _ in term.entries]
        tested = np.ones(len(owners), bool) if factor is None else np.array(owners) == self._factor(factor).name
        baseline = self.record.llf_pooled
        if not tested.all():
            kept = np.append(np.ones(self.family.fixed.size, dtype=bool), ~tested)
            start = self.family.off_boundary(self.theta) * kept
            fit = newton(self.estimate.objective.changed(), start, vary=np.flatnonzero(kept))
            baseline = fit.value if fit.converged else np.nan
        if np.isnan(baseline):
            raise EstimationError("The model without these random effects did not converge.")
        return _boundary_test(2 * (self.llf - baseline), int(tested.sum()))

    def compare_lr_test(self, restricted: Any) -> tuple[float, float, int]:
        """Test a nested model against this one, and return (statistic, p-value, degrees of freedom).

        The restricted model may have fewer random effects, or none. The p-value is then as in `test_random_effects`.
        """
        df, other = hypotheses.nested_df(self, restricted), unwrapped(restricted)
        ours, theirs = ({fit.family.names[i] for i in fit.family.positions("sd", "corr")} for fit in (self, other))
        if stray := {_unordered(name): name for name in theirs if _unordered(name) not in set(map(_unordered, ours))}:
            raise UnsupportedError(
                f"The full model has no {listing(stray.values())}, so the other is not nested in it."
            )
        if any(self.facts.groups.get(name) != size for name, size in other.facts.groups.items()):
            raise UnsupportedError("The two fits have different groups, so they are not nested.")
        statistic = 2 * (self.llf - self._baseline(other))
        if statistic < -0.01 - 1e-8 * abs(self.llf):
            raise UnsupportedError("The restricted model fits better than the full one, so it is not nested in it.")
        if self.family.positions("sd").size > other.family.positions("sd").size:
            return _boundary_test(statistic, df)
        return max(statistic, 0.0), chi_squared(max(statistic, 0.0), df).pvalue, df

    def _baseline(self, other: LogitResults) -> float:
        """Return a nested model's maximum, with its integral approximated as this one's is."""
        if not self.schema.shares_density(other.schema):
            raise UnsupportedError("Each fit has its own density inside the brackets. Use a Wald test.")
        if not isinstance(other, MultilevelResults):
            return other.llf
        rules = [
            (fit.facts.likelihood, fit.diagnostics.get("quadrature"), fit.diagnostics.get("settled"))
            for fit in (self, other)
        ]
        if rules[0][:2] == rules[1][:2] or (rules[0][2] and rules[1][2]):
            return other.llf
        if rules[0][1] != 1:
            raise UnsupportedError("The two fits approximate their likelihoods differently. Give both one quadrature=.")
        fit = newton(other.estimate.objective.changed(points=1), other.family.off_boundary(other.theta))
        if not fit.converged:
            raise EstimationError("The restricted model did not converge under Laplace's approximation.")
        return fit.value

    def _no_null_model(self) -> NoReturn:
        raise UndefinedError(
            "A multilevel fit has no llnull or pseudo R-squared, since its null model may or may not keep the random "
            "effects. Fit the null model that you mean and use compare_lr_test, or see test_random_effects()."
        )

    llnull = prsquared = llr = llr_pvalue = property(_no_null_model)  # type: ignore[assignment]

    def statistic(self, name: str) -> float:
        return np.nan if name in _OF_NULL_MODEL else super().statistic(name)

    # Predictions.

    def predictor(self, *, random: str = "average") -> Predictor:
        """Return what margins and predictions need, averaged over the effects or with them at "zero"."""
        check_choice("random", random, ("average", "zero"))
        return replace(super().predictor(), family=replace(self.family, given=random))  # type: ignore[arg-type]

    @strict_keywords
    def predict(
        self, exog: Any = None, *, offset: Any = None, which: str = "prob", random: str = "average"
    ) -> pd.DataFrame:
        """Return probabilities with a column per level; the other options are as without random effects.

        Parameters
        ----------
        random : {"average", "zero", "fitted"}
            "average" integrates over the effects, as for a row of a new group. "zero" is for the median group.
            "fitted" uses the modes of each row's own groups, which must be among those fitted.
        """
        check_choice("random", random, ("average", "zero", "fitted"))
        family = replace(self.family, given="average" if random == "average" else "zero")
        dataset = self.model.held_dataset if exog is None else None
        batches = prediction.batches(self.schema, dataset, exog, offset)
        if random == "fitted":
            batches = self._at_modes(batches, exog, offset)
        return prediction.predict_batches(self.schema, family, self.theta, batches, which)

    def _at_modes(self, batches: Iterator[prediction.Batch], exog: Any, offset: Any) -> Iterator[prediction.Batch]:
        """Add each row's fitted effects to its offset."""
        if exog is None:
            dataset = self.model.dataset
            assert isinstance(dataset, MultilevelDataset)
            positions = dataset.table_positions()
            first = slice(None) if positions is None else np.diff(positions, prepend=-1) != 0
            codes = {factor.name: factor.codes[first] for factor in dataset.arrangement.factors}
        else:
            frame = prediction.new_rows(self.schema, exog, offset)[0]
            codes = {own.name: self._locate(own, frame) for own in self.record.effects}
        start = 0
        for batch in batches:
            rows, start = slice(start, start + len(batch.index)), start + len(batch.index)
            columns, shift = self.family.split(batch.nodes[0][1].z)[1], 0.0 if batch.offset is None else batch.offset
            for own in self.record.effects:
                found = codes[own.name][rows]
                shift = shift + np.where(found < 0, np.nan, (columns[:, own.columns] * own.modes[found]).sum(axis=1))
            yield replace(batch, offset=np.asarray(shift))

    def _locate(self, own: GroupEffects, frame: pd.DataFrame) -> Any:
        grouping = self._groupings[own.name]
        codes, missing = grouping.locate(frame)
        if (unseen := (codes < 0) & ~missing).any():
            variables = list(dict.fromkeys(name for e in grouping.expressions for name in e.variables))
            raise ValueError(
                f"{own.name!r} has no fitted effect for {listing(frame.loc[unseen, variables].iloc[0].tolist())}, a "
                "group that was not in the data. Predict for new groups with random='average'."
            )
        return codes

    @strict_keywords
    def plot_random_effects(self, factor: str | None = None, *, alpha: float = 0.05, ax: Any = None) -> Any:
        """Draw a caterpillar plot, and return the figure: each effect's groups in order, with 1 - alpha intervals.

        There is a panel for each effect of `factor`, or by default of every factor. Of very many groups, an even sample
        is drawn.
        """
        chosen = self.record.effects if factor is None else (self._factor(factor),)
        pairs = [(own, j) for own in chosen for j in range(own.columns.size)]
        self.critical_value(alpha)
        for (own, j), panel in zip(pairs, panels(len(pairs), ax, remedy="Name one factor."), strict=False):
            ranks = np.unique(np.linspace(0, len(own.modes) - 1, _DRAWN).round().astype(int))
            order = np.argsort(own.modes[:, j], kind="stable")[ranks]
            modes, reach = own.modes[order, j], -special.ndtri(alpha / 2) * own.errors[order, j]
            panel.hlines(ranks + 1, modes - reach, modes + reach, color="C0", linewidth=1 if ranks.size < 200 else 0.3)
            panel.plot(modes, ranks + 1, "o", color="k", markersize=4 if ranks.size <= _LABELLED else 1.5)
            panel.axvline(0.0, color="0.45", linewidth=0.8, zorder=0)
            if labelled := ranks.size <= _LABELLED:
                names = (
                    ":".join(map(str, label)) if isinstance(label, tuple) else label
                    for label in self._groupings[own.name].labels[order]
                )
                panel.set_yticks(ranks + 1, list(map(plain, names)))
            panel.set_ylabel(plain(own.name) + ", by rank" * (not labelled))
            panel.set_xlabel(f"{plain(self._columns[own.columns[j]])}, with {100 * (1 - alpha):g}% interval")
        return panel.figure


def _unordered(name: str) -> tuple[frozenset[str], ...]:
    """Return what is left of a parameter's name whichever of its effects or factors is written first."""
    effects, _, group = name.partition("[")[2][:-1].rpartition("|")
    return frozenset(effects.split(",")), frozenset(group.split(":"))


def _boundary_test(statistic: float, df: int) -> tuple[float, float, int]:
    if statistic < 1e-6:
        return 0.0, 1.0, df
    fewer = chi_squared(statistic, df - 1).pvalue if df > 1 else 0.0
    return statistic, (chi_squared(statistic, df).pvalue + fewer) / 2, df
