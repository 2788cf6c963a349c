"""Rows in groups whose own effects are removed by conditioning."""

from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from statsmodels_agg._groups import any_of_each
from statsmodels_agg._typing import BoolArray, FloatArray, IntArray
from statsmodels_agg.design.mask import RowMask, Sample, describe, refuse_missing
from statsmodels_agg.design.request import Request
from statsmodels_agg.design.schema import Schema
from statsmodels_agg.design.selection import Selection
from statsmodels_agg.design.values import refuse_rounded_ids
from statsmodels_agg.errors import CollinearityError, EstimationError, UnsupportedError, listing
from statsmodels_agg.families import Family
from statsmodels_agg.families.conditional import UNIDENTIFIED
from statsmodels_agg.inference.covariance import CovarianceSpec
from statsmodels_agg.inference.sampling import SamplingDesign
from statsmodels_agg.kinds.dataset import Method
from statsmodels_agg.kinds.rows import RowDataset, SampleDataset, sample_facts
from statsmodels_agg.likelihood.conditional import Panels
from statsmodels_agg.likelihood.rows import Rows

#: The groups that must inform each slope at each cut, and each of the slopes on average, for a sandwich Wald test.
_GROUPS_PER_SLOPE, _GROUPS_PER_FREED = 100, 30
#: Differences within groups that are this small a share of a column's values are errors of rounding.
_ROUNDING = 1e-13
_REFUSALS: dict[Method, str] = {"brant": "Here the Wald test already compares a separate binary model at each cut."}


@dataclass(eq=False)
class ConditionalDataset(SampleDataset):
    """The rows of the groups whose outcome varies. `codes` are their groups, and `name` is what those are called."""

    panels: Panels
    codes: IntArray
    name: str

    refusals = _REFUSALS

    @classmethod
    def of(cls, pooled: RowDataset, groups: Any, missing: str) -> "ConditionalDataset":
        """Group a dataset's rows by a column name, a Series or an array. `missing` is for a row with no group."""
        rows, sample = pooled.rows, pooled.sample
        label = groups if isinstance(groups, str) else getattr(groups, "name", None)
        name = "groups" if label is None else str(label)
        codes, labels = pd.factorize(_labels(sample.mask, groups))
        if missing == "raise":
            refuse_missing(describe(groups, "groups"), codes < 0, sample.mask)
        refuse_rounded_ids(labels, describe(groups, "groups"))
        varies = _varies(rows.y, codes, len(labels))
        if not varies.any():
            raise EstimationError(f"The outcome does not vary within any group of {name!r}, so nothing is left to fit.")
        n_dropped = sample.n_dropped + int(np.count_nonzero(codes < 0))
        codes = np.where(varies, np.cumsum(varies) - 1, -1)[codes]
        used, counts = codes >= 0, sample.freq_weights
        sample = replace(sample.narrowed(used), n_dropped=n_dropped)
        weights = _group_weights(sample, codes[used], int(varies.sum()), name)
        schema, totals = pooled.schema, np.bincount(rows.y, used * rows.unit_weights).astype(float)
        if not totals.all():
            # A level that only the other groups have would count one cut twice, or add a cut that nobody crosses.
            levels = tuple(compress(schema.outcome.observed, totals))
            schema = replace(schema, outcome=replace(schema.outcome, levels=levels, observed=levels))
            rows, totals = replace(rows, y=(np.cumsum(totals > 0, dtype=rows.y.dtype) - 1)[rows.y]), totals[totals > 0]
        panels = Panels.of(replace(rows, weights=counts), codes, weights)
        within, sizes = (np.abs(own.column_ranges).max(axis=0) for own in (panels.rows, pooled.rows))
        if constant := list(compress(schema.design.columns, within <= _ROUNDING * sizes)):
            raise CollinearityError(
                f"{listing(constant)} does not vary within any group of {name!r} whose outcome varies, so the groups' "
                "effects absorb it. Remove it, or interact it with a covariate that varies."
            )
        facts = sample_facts(f"conditional on {name}", sample, totals)
        note = f"The outcome varies in {weights.size:,} of the {len(labels):,} groups of {name!r}."
        note += " The others add nothing, and are not counted." * (not varies[:-1].all())
        facts = replace(facts, groups={name: weights.size}, notes=(note, *pooled.facts.notes))
        if totals.size > 2 and facts.inference == "likelihood":
            facts = replace(facts, inference="sandwich", why="each group is counted once at every cut")
        return cls(schema, facts, sample, None, panels, codes[used], name)

    @property
    def term(self) -> Panels:
        return self.panels

    @property
    def representative(self) -> Rows:
        return self.panels.rows

    def covariates(self) -> NoReturn:
        raise UnsupportedError(UNIDENTIFIED)

    def fitted_rows(self, schema: Schema) -> NoReturn:
        raise UnsupportedError(UNIDENTIFIED)

    def null_value(self, family: Family) -> float:
        return self.objective(family).evaluate(np.zeros(family.size), 0).value

    def sampling(self, spec: CovarianceSpec) -> SamplingDesign:
        return super().sampling(spec).by_group(self.codes, self.name)

    def has_limit(self, method: str, tested: BoolArray, freed: BoolArray) -> bool:
        """Whether enough groups cross every cut for a test's limit. The score test's variance allows for few."""
        if method == "score":
            return True
        rows, starts = self.panels.rows, self.panels.starts[:-1]
        cuts = np.arange(self.facts.level_totals.size - 1)[:, None]
        crossing = (np.minimum.reduceat(rows.y, starts) <= cuts) & (np.maximum.reduceat(rows.y, starts) > cuts)
        informing = crossing @ np.logical_or.reduceat(rows.x[:, tested] != 0, starts).astype(float)
        return informing.min() >= _GROUPS_PER_SLOPE and crossing.sum(axis=1).min() >= _GROUPS_PER_FREED * freed.sum()


def pooled_rows(selection: Selection, request: Request) -> RowDataset:
    """Return the rows, less those at a factor's level that occurs only in groups whose outcome does not vary."""
    notes: tuple[str, ...] = ()
    absorbed = []
    if request.groups is not None and any(factor.kind == "categorical" for factor in selection.factors.values()):
        codes, labels = pd.factorize(_labels(selection.sample.mask, request.groups))
        keep, notes = selection.informed_levels(_varies(selection.y, codes, len(labels))[codes])
        if notes:
            selection, codes = selection.narrowed(keep), codes[keep]
        # A row with no group is dropped later, so here it is alone in one.
        absorbed = [np.where(codes < 0, len(labels) + np.cumsum(codes < 0), codes)]
    pooled = RowDataset.from_selection(selection, request, absorbed)
    return replace(pooled, facts=replace(pooled.facts, notes=notes))


def _labels(mask: RowMask, groups: Any) -> Any:
    """Return a label for each row. As in a formula, ``"a:b"`` has one for each combination of two columns."""
    if isinstance(groups, list | tuple) and 0 < len(groups) < len(mask.table) and isinstance(groups[0], str):
        raise ValueError("groups must be one name, not a list. For combinations of columns, write 'a:b'.")
    if not (isinstance(groups, str) and ":" in groups and groups not in mask.names):
        return mask.vector(groups, "groups")
    parts = pd.DataFrame({name: mask.vector(name, "groups").array for name in groups.split(":")})
    for name, column in parts.items():
        refuse_rounded_ids(column, describe(name, "groups"))
    return parts.groupby(list(parts), sort=False, observed=True).ngroup().where(parts.notna().all(axis=1))


def _varies(y: IntArray, codes: IntArray, count: int) -> BoolArray:
    """Flag the groups whose outcome varies. A last place, never flagged, is that of the missing code, -1."""
    varies = np.zeros(count + 1, dtype=bool)
    varies[codes[y != any_of_each(codes, y, varies.size)[codes]]] = True
    varies[-1] = False
    return varies


def _group_weights(sample: Sample, codes: IntArray, count: int, name: str) -> FloatArray:
    """Return each group's sampling weight, once both kinds of weight are found to have a meaning."""
    if sample.freq_weights is not None and (fractional := sample.freq_weights % 1 != 0).any():
        row = sample.mask.first(fractional)
        raise ValueError(f"freq_weights repeat a row within its group, so they must be whole numbers; see {row}.")
    if sample.sampling_weights is None:
        return np.ones(count)
    weights = any_of_each(codes, sample.sampling_weights, count)
    if (differs := weights[codes] != sample.sampling_weights).any():
        raise ValueError(
            f"sampling_weights weight whole groups here, but they vary within the {name!r} of "
            f"{sample.mask.first(differs)}. Give each group one weight, such as its longitudinal weight."
        )
    return weights
