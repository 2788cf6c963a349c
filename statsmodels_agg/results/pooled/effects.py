"""Predictions and margins, computed in each imputation and then pooled. The functions are methods of the results."""

import re
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from statsmodels_agg._typing import FloatArray
from statsmodels_agg.errors import UnsupportedError, listing
from statsmodels_agg.inference.hypothesis import Verdict
from statsmodels_agg.inference.imputation import barnard_rubin, between_root, d1_test, rubin
from statsmodels_agg.results.effects.margeff import MarginalEffects
from statsmodels_agg.results.effects.margins import Margins
from statsmodels_agg.results.effects.predictions import Prediction
from statsmodels_agg.results.effects.predictor import standard_errors
from statsmodels_agg.results.effects.request import SUMMARIES
from statsmodels_agg.results.record import unwrapped

if TYPE_CHECKING:
    from statsmodels_agg.results.pooled.results import PooledResults


@dataclass(frozen=True, eq=False, repr=False)
class PooledMargins(Margins):
    """Margins by Rubin's rules. `root` has a block of columns for each imputation, and then that of their spread."""

    results: Any = None

    @classmethod
    def of(cls, results: "PooledResults", parts: Sequence[Margins]) -> "PooledMargins":
        orders = [_order(parts[0].index, part.index, number) for number, part in enumerate(parts, 1)]
        estimates = np.array([part.estimate[order] for part, order in zip(parts, orders, strict=True)])
        width = max(part.root.shape[1] for part in parts)
        roots = [np.pad(p.root[o], ((0, 0), (0, width - p.root.shape[1]))) for p, o in zip(parts, orders, strict=True)]
        root = np.hstack([np.hstack(roots) / np.sqrt(len(parts)), between_root(estimates)])
        notes = (f"Pooled over {len(parts)} imputations.", *joint_notes([part.notes for part in parts]))
        first = {entry.name: getattr(parts[0], entry.name) for entry in fields(Margins)}
        return replace(cls(**first), estimate=estimates.mean(0), root=root, notes=notes, results=results)._with_df()

    @property
    def _spread(self) -> FloatArray:
        return self.root[:, -self.results.n_imputations :]

    def _with_df(self) -> "PooledMargins":
        share = np.square(standard_errors(self._spread) / np.where(self.std_err > 0, self.std_err, 1.0))
        return replace(self, df=barnard_rubin(share, self.results.n_imputations, self.results.complete_df))

    def mapped(self, matrix: Any, index: pd.DataFrame, **changes: Any) -> "PooledMargins":
        combined = super().mapped(matrix, index, **changes)
        assert isinstance(combined, PooledMargins)
        return combined._with_df()

    def _against_zero(self, most: int | None) -> Verdict:
        """Apply D1 to as many directions as one imputation determines."""
        m = self.results.n_imputations
        within = self.root[:, :-m]
        own = Margins(self.index, self.estimate, within[:, : within.shape[1] // m])
        rank, varying = own._against_zero(most).df, own.std_err > 0
        sizes = standard_errors(within[varying])[:, None]
        directions, lengths, _ = np.linalg.svd(within[varying] / sizes, full_matrices=False)
        whitening = (directions[:, :rank] / sizes / lengths[:rank]).T
        deviation, spread = whitening @ self.estimate[varying], whitening @ self._spread[varying]
        return d1_test(deviation, np.eye(rank), spread, self.results.complete_df, grouped=self.results.grouped)


def _order(first: pd.DataFrame, index: pd.DataFrame, number: int) -> Any:
    """Return where another imputation has the first one's estimates."""
    ours, theirs = ([*frame.itertuples(index=False, name=None)] for frame in (first, index))
    if ours == theirs:
        return slice(None)
    if odd := set(ours) ^ set(theirs):
        raise UnsupportedError(
            f"Imputations 1 and {number} do not have the same margins: only one has {listing([min(odd, key=str)])}. "
            "Give at= fixed numbers, and by= groups that have rows in every imputation."
        )
    places = {row: place for place, row in enumerate(theirs)}
    return [places[row] for row in ours]


def joint_notes(notes: Sequence[Sequence[str]]) -> list[str]:
    """Return the notes that all imputations share, and one example of each of the others."""
    kinds: dict[str, str] = {}
    for number, own in enumerate(notes, 1):
        for note in own:
            shared = all(note in other for other in notes)
            kinds.setdefault(
                note if shared else re.sub(r"[\d.,]+", "", note), f"Imputation {number}: " * (not shared) + note
            )
    return list(kinds.values())


def margins(self: "PooledResults", *args: Any, **options: Any) -> PooledMargins:
    """Return `margins` with the usual options. Each imputation averages over its own rows."""
    if isinstance(at := options.get("at"), Mapping):
        options["at"] = {
            name: [
                _common_value(self, name, one) for one in (values if pd.api.types.is_list_like(values) else [values])
            ]
            for name, values in at.items()
        }
    return PooledMargins.of(self, [fit.margins(*args, **options) for fit in self.fits])


def _common_value(results: "PooledResults", name: str, value: Any) -> Any:
    """Return one number for a word such as "mean", which stands for another in each imputation."""
    if not (isinstance(value, str) and value in SUMMARIES):
        return value
    own = [fit.margins(at={name: value}).index.iloc[0, 0] for fit in results.fits]
    return own[0] if len(set(own)) == 1 else float(np.mean(own))


def get_margeff(self: "PooledResults", *args: Any, **options: Any) -> MarginalEffects:
    """Return `get_margeff` with the usual options. Each imputation averages over its own rows."""
    parts = [fit.get_margeff(*args, **options) for fit in self.fits]
    return MarginalEffects(PooledMargins.of(self, [part.margins for part in parts]), parts[0].margeff_options)


def probability_curves(self: "PooledResults", variable: Any, values: Any, *args: Any, **options: Any) -> PooledMargins:
    """Pool the curves of `plot_probabilities`, at the points of the first imputation's."""
    first, *others = (unwrapped(fit)._probability_curves for fit in self.fits)
    curves = first(variable, values, *args, **options)
    points = curves.coded(curves.index.columns[0])[1]
    return PooledMargins.of(self, [curves, *(other(variable, points, *args, **options) for other in others)])


def _stacked(frames: Sequence[Any]) -> FloatArray:
    if not all(frame.index.equals(frames[0].index) for frame in frames):
        raise UnsupportedError(
            "The imputations' rows have different labels, so it is not known which belong together. Give new data to "
            "predict for, or index each imputation by the respondent's id before fitting."
        )
    return np.array(frames, dtype=float)


def _like(frame: Any, values: FloatArray) -> Any:
    labelled = frame.astype(float)
    labelled.iloc[:] = values
    return labelled


def predict(self: "PooledResults", *args: Any, **options: Any) -> Any:
    """Return the mean of the imputations' predictions; the options are those of each fit's `predict`."""
    frames = [fit.predict(*args, **options) for fit in self.fits]
    return _like(frames[0], _stacked(frames).mean(axis=0))


def get_prediction(self: "PooledResults", *args: Any, **options: Any) -> Prediction:
    """Return `predict` with errors and intervals by Rubin's rules; the options are those of each fit's."""
    parts = [fit.get_prediction(*args, **options) for fit in self.fits]
    pooled = rubin(_stacked([p.predicted for p in parts]), _stacked([p.se for p in parts]) ** 2, self.complete_df)
    prediction = copy(parts[0])
    prediction.predicted, prediction.se = (_like(parts[0].se, x) for x in (pooled.estimate, np.sqrt(pooled.variance)))
    prediction.results, prediction.df = self, pooled.df
    return prediction
