"""Random effects for rows with ``binned()`` covariates."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from statsmodels_agg._threads import serial_blas
from statsmodels_agg._typing import FloatArray
from statsmodels_agg.errors import EstimationError, UnsupportedError
from statsmodels_agg.estimation.multilevel import MarginalEstimate, rough_maximum
from statsmodels_agg.estimation.newton import Estimate, Optimiser
from statsmodels_agg.families import Family
from statsmodels_agg.families.multilevel import Multilevel
from statsmodels_agg.inference.covariance import CovarianceSpec, Meat
from statsmodels_agg.kinds.brackets.dataset import BracketDataset, SmoothDataset
from statsmodels_agg.kinds.brackets.nuisance import Anchor
from statsmodels_agg.kinds.dataset import Assessment
from statsmodels_agg.kinds.multilevel.dataset import MultilevelDataset
from statsmodels_agg.likelihood.mixture import Mixture
from statsmodels_agg.likelihood.multilevel.brackets import GroupedMixture, ProfiledMarginal
from statsmodels_agg.likelihood.multilevel.objective import MarginalLikelihood
from statsmodels_agg.likelihood.objective import Likelihood


@dataclass(eq=False)
class MultilevelBrackets(MultilevelDataset):
    """The corrections to the density inside brackets are estimated along with the effects.

    The pooled model's would not do: where a bracket is common in some groups, they take up those groups' effects.
    """

    pooled: BracketDataset

    def _over(self, mixture: Mixture, n_nuisance: int = 0) -> GroupedMixture:
        own, (columns, order, groups) = (
            mixture.take(self.arrangement.rows),
            (self.grouped.columns, self.grouped.order, self.grouped.groups),
        )
        return GroupedMixture(own.base, columns, order, groups, n_nuisance, mixture=own)

    @serial_blas()
    def for_family(self, family: Family) -> "MultilevelBrackets":
        whole, pooled = self.extended(family), self.pooled
        if not isinstance(pooled, SmoothDataset):
            return replace(
                self, grouped=self._over(pooled.layout.mixture(pooled.schema.within.rules(pooled.values, None)))
            )
        plain = replace(self, grouped=self._over(pooled.mixture), _objectives={}, _pooled_fits={})
        if not pooled.nuisance.unknowns:
            return plain
        # The prior is in units of the slopes within groups; how far it is widened is taken from the pooled model.
        anchor, _, mode = pooled.nuisance.settle(family, pooled.mixture)
        theta = rough_maximum(MarginalLikelihood.of(whole, plain.grouped, 1), plain.start(whole, mode.theta))
        z, slopes = pooled.representative.z, theta[family.slope_positions].mean(axis=0, keepdims=True)
        level = 0.0 if z is None else np.average(z, 0, pooled.representative.weights) @ theta[family.positions("scale")]
        anchor = Anchor(slopes.repeat(len(family.equations), axis=0) * np.exp(-level), anchor.widening)
        mixture, entries = pooled.nuisance.whole(anchor, pooled.mixture, float(np.exp(level)))
        joint = MarginalLikelihood.of(_widened(whole, entries.size), self._over(mixture, entries.size), 1)
        nuisance = np.zeros(pooled.nuisance.size)
        nuisance[entries] = rough_maximum(joint, _inserted(joint, theta), 0.01)[joint.nuisance]
        pooled = pooled.corrected(anchor, pooled.nuisance.term(anchor, pooled.mixture), nuisance)
        schema, facts = replace(self.schema, within=pooled.schema.within), replace(self.facts, notes=pooled.facts.notes)  # type: ignore[call-arg]
        return replace(self, schema=schema, facts=facts, pooled=pooled, grouped=joint.term)

    def objective(self, family: Family) -> Any:
        if self.grouped.n_nuisance and family.names not in self._objectives:
            self.maximise(replace(Multilevel.required(family), reported=False))
        return super().objective(family)

    def _maximise(self, objective: MarginalLikelihood, start: FloatArray, optimiser: Optimiser) -> MarginalEstimate:
        if not self.grouped.n_nuisance:
            return super()._maximise(objective, start, optimiser)
        joint = objective.changed(family=_widened(objective.family, self.grouped.n_nuisance))
        found = super()._maximise(joint, _inserted(joint, start), optimiser)
        if not np.isfinite(found.hessian).all():
            raise EstimationError("The likelihood of these brackets is not finite at any start that was tried.")
        profiled: Any = ProfiledMarginal.of(objective.family, found.objective, found.theta, found.hessian)
        matrix, theta = profiled.embedding, np.delete(found.theta, joint.nuisance)
        return replace(
            found,
            objective=profiled,
            theta=theta,
            score=found.score @ matrix,
            hessian=matrix.T @ found.hessian @ matrix,
        )

    def meat(self, objective: Likelihood, theta: FloatArray, spec: CovarianceSpec) -> Meat:
        meat = super().meat(objective, theta, spec)
        return (
            replace(meat, matrix=meat.matrix + objective.prior_variance)
            if isinstance(objective, ProfiledMarginal)
            else meat
        )

    def assess(self, estimate: Estimate) -> Assessment:
        """The assumption of a uniform density is judged on the pooled model."""
        own = super().assess(estimate)
        if isinstance(self.pooled, SmoothDataset):
            return own
        pooled = self.pooled.assess(self.pooled_fit(estimate.objective.family))
        return Assessment(own.notes + pooled.notes, {**pooled.figures, **own.figures})

    def check_test(self, method: str, restricted: Estimate) -> None:
        super().check_test(method, restricted)
        if method == "score" and self.grouped.n_nuisance:
            raise UnsupportedError("With both brackets and random effects, use the Wald or the LR test.")
        self.pooled.check_test(method, self.pooled_fit(restricted.objective.family))


def _widened(family: Multilevel, count: int) -> Multilevel:
    return Multilevel.of(family.fixed.with_extra_columns(count), family.terms)


def _inserted(joint: MarginalLikelihood, theta: FloatArray) -> FloatArray:
    """Return the joint theta with a nuisance of zero."""
    wide = np.zeros(joint.family.size)
    wide[np.delete(np.arange(wide.size), joint.nuisance)] = theta
    return wide
