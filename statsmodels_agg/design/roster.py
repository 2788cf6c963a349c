"""From the columns that `cov_kwds` names to a sampling design: the one way there for every source."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
import pandas as pd

from statsmodels_agg._keywords import suggestion
from statsmodels_agg._typing import BoolArray, FloatArray, IntArray
from statsmodels_agg.design.mask import RowMask, Sample, describe
from statsmodels_agg.design.values import factorize, refuse_rounded_ids
from statsmodels_agg.errors import listing
from statsmodels_agg.inference.covariance import CovarianceSpec, split_columns
from statsmodels_agg.inference.replicates import ReplicateDesign
from statsmodels_agg.inference.sampling import CrossedDesign, SamplingDesign, StratifiedDesign

#: A column of labels as a code for each row, which is -1 where it is missing, and the label of each code.
Factorised = tuple[IntArray, Any]


def sampling_design(spec: CovarianceSpec, sample: Sample, weights: FloatArray) -> SamplingDesign:
    """Return the design of rows in memory, given their weights in the likelihood."""
    if spec.kind != "replicate":
        return Roster.of(spec, sample.mask, sample.freq_weights, sample.weight_options[0]).design(spec, weights)
    columns = replicate_columns(spec, sample.mask.names, sample.weight_columns)
    return ReplicateDesign(spec, weights, replicate_weights(spec, columns, sample.mask, sample.freq_weights))


def replicate_columns(spec: CovarianceSpec, names: Sequence[Any], own: Sequence[str]) -> list[Any]:
    """Return the columns of replicate weights. A pattern picks among `names`, but never the model's `own` weights."""
    given = spec.weights
    if isinstance(given, str | re.Pattern):
        names = [name for name in names if isinstance(name, str) and name not in own]
        columns = _matching(given, names)
        if len(columns) < 2:
            raise ValueError(
                f"The pattern {given!r} matches {len(columns)} columns, too few for replicate weights. Write it like "
                f"'repwt*' or 'repwt[0-9]+', or give a list of names.{suggestion(str(given), names)}"
            )
        stems = {re.sub(r"\d+", "", name): name for name in columns}
        if len(stems) > 1:
            raise ValueError(
                f"The pattern {given!r} matches unlike columns, such as {listing(stems.values(), 3)}. Narrow it, or "
                "give a list of names."
            )
        return columns
    labels = isinstance(given, list | tuple | pd.Index) and all(isinstance(name, str) for name in given)
    columns = list(given) if labels else split_columns(given)
    if len(columns) < 2:
        raise ValueError("weights must hold at least two columns of replicate weights.")
    if labels and (repeated := [name for name in columns if columns.count(name) > 1 or name in own]):
        raise ValueError(f"weights lists {repeated[0]!r}, which is there twice or is the model's own weight.")
    return columns


def _matching(pattern: str | re.Pattern[str], names: list[str]) -> list[str]:
    """Match as Stata would with * and ? alone, and otherwise as R would, by a regular expression."""
    if isinstance(pattern, str) and re.fullmatch(r"[\w*?]*[*?][\w*?]*", pattern):
        return [name for name in names if fnmatchcase(name, pattern)]
    with suppress(re.error):
        return [name for name in names if re.search(pattern, name)]
    return []


def replicate_weights(
    spec: CovarianceSpec, columns: Sequence[Any], mask: RowMask, frequencies: FloatArray | None
) -> list[FloatArray]:
    """Read the replicates' weights in the likelihood. Only successive differences give negative ones."""
    replicates = mask.several(columns, "weights")
    for given, values in zip(columns, replicates, strict=True):
        if not np.isfinite(values.sum()) or (spec.method != "sdr" and values.min(initial=0.0) < 0):
            bad = ~np.isfinite(values) | ((values < 0) & (spec.method != "sdr"))
            raise ValueError(
                f"{describe(given, 'weights')} has a missing, infinite or negative value in {mask.first(bad)}."
            )
    return replicates if frequencies is None else [values * frequencies for values in replicates]


def design_columns(spec: CovarianceSpec) -> dict[str, Any]:
    """Return what the user gave for each column of a `Roster`."""
    given = {"strata": spec.strata, "fpc": spec.fpc, **dict(zip(("groups", "groups[1]"), spec.groupings, strict=False))}
    return {role: value for role, value in given.items() if value is not None}


@dataclass(frozen=True, eq=False)
class Roster:
    """The sampled rows with their strata and groups. That of a survey also lists the rows that a model leaves out.

    Rows that agree in every column can be merged, so a source of any length has a roster that fits in memory.

    Attributes
    ----------
    columns : dict
        Keyed as by `design_columns`. Only `fpc` may be missing, and only on rows that are not in use.
    counts : float array
        The observations behind each row.
    used : bool array or None
        The rows in use; None for all.
    """

    columns: dict[str, Factorised]
    counts: FloatArray
    used: BoolArray | None = None

    @classmethod
    def of(cls, spec: CovarianceSpec, mask: RowMask, frequencies: FloatArray | None, freq_weights: Any) -> "Roster":
        """List a table's rows, given those in use with their frequencies, and the option that those came from."""
        given = design_columns(spec)
        if spec.kind != "survey" or mask.kept is None:
            columns = {role: _read_labels(value, role, mask, mask, None) for role, value in given.items()}
            return cls(columns, np.broadcast_to(1.0, len(mask)) if frequencies is None else frequencies)
        left_out = np.flatnonzero(np.bincount(mask.kept, minlength=len(mask.table)) == 0)
        # A row of counts() is in use once for each of its cells.
        order = np.argsort(positions := np.concatenate([mask.kept, left_out]), kind="stable")
        rows, used = replace(mask, kept=positions[order]), order < len(mask)
        columns = {role: _read_labels(value, role, rows, mask, used) for role, value in given.items()}
        counts = np.ones(len(rows))
        if freq_weights is not None:
            counts = np.nan_to_num(rows.frequencies(freq_weights), nan=1.0, posinf=1.0)
            counts[used] = frequencies
        # A count of zero stands for no observation, and a row without its labels is in no known unit.
        listed = np.logical_and.reduce([counts > 0, *(c[0] >= 0 for role, c in columns.items() if role != "fpc")])
        roster = cls(columns, counts, used)
        return roster if listed.all() else roster._take(np.flatnonzero(listed))

    @classmethod
    def joined(cls, parts: Sequence["Roster"]) -> "Roster":
        columns = {}
        for role in parts[0].columns:
            own = [part.columns[role] for part in parts]
            recoded, labels = pd.factorize(_concatenated([labels for _, labels in own]))
            tables = np.split(recoded, np.cumsum([len(labels) for _, labels in own])[:-1])
            codes = [np.append(table, -1)[codes] for table, (codes, _) in zip(tables, own, strict=True)]
            columns[role] = np.concatenate(codes), labels
        used = [np.ones(part.counts.size, dtype=bool) if part.used is None else part.used for part in parts]
        return cls(columns, np.concatenate([part.counts for part in parts]), np.concatenate(used))

    def _take(self, rows: IntArray) -> "Roster":
        columns = {role: (codes[rows], labels) for role, (codes, labels) in self.columns.items()}
        return Roster(columns, self.counts[rows], None if self.used is None else self.used[rows])

    def in_use(self, values: Any) -> Any:
        return values if self.used is None else values[self.used]

    def merged(self) -> tuple["Roster", IntArray]:
        """Merge the rows that agree. Also return where each row in use went, among the merged rows in use."""
        cells = np.zeros(self.counts.size, dtype=np.intp) if self.used is None else pd.factorize(self.used)[0]
        for codes, _ in self.columns.values():
            cells = _crossed(cells, codes + 1)
        examples = np.zeros(cells.max(initial=-1) + 1, dtype=np.intp)
        examples[cells] = np.arange(cells.size)
        merged = replace(self._take(examples), counts=np.bincount(cells, self.counts).astype(float))
        return merged, cells if merged.used is None else (np.cumsum(merged.used) - 1)[self.in_use(cells)]

    def keys(self) -> pd.MultiIndex:
        """Return the labels of the rows in use."""
        codes, labels = zip(*self.columns.values(), strict=True)
        return pd.MultiIndex.from_arrays([own.take(self.in_use(c)) for c, own in zip(codes, labels, strict=True)])

    def design(self, spec: CovarianceSpec, weights: FloatArray) -> SamplingDesign:
        """Return the design, given the weights of the rows in use."""
        codes = {role: codes for role, (codes, _) in self.columns.items()}
        if "groups[1]" in codes:
            return _two_way(spec, weights, codes["groups"], codes["groups[1]"])
        strata, groups, counts = codes.get("strata"), codes.get("groups"), self.counts
        labels = () if strata is None else tuple(self.columns["strata"][1].tolist())

        def by_stratum(strata: IntArray | None, counts: FloatArray) -> Any:
            return counts.sum(keepdims=True) if strata is None else np.bincount(strata, counts, len(labels))

        of_rows = None if strata is None else self.in_use(strata)
        if groups is None:
            sizes, frequencies = by_stratum(strata, counts), self.in_use(counts)
            design = StratifiedDesign(
                spec, weights, sizes, by_stratum(of_rows, frequencies), frequencies, None, of_rows
            )
        elif strata is None and self.used is None:
            count = np.array([float(len(self.columns["groups"][1]))])
            design, sizes = StratifiedDesign(spec, weights, count, count, groups=groups), count
        else:
            # Surveys number their units afresh in each stratum.
            groups = groups if strata is None else _crossed(groups, strata)
            sampled, occupied = np.bincount(groups) > 0, np.zeros(groups.max() + 1, dtype=bool)
            occupied[self.in_use(groups)] = True
            of_groups = None
            if strata is not None:
                of_groups = np.zeros(sampled.size, dtype=np.intp)
                of_groups[groups] = strata
            sizes, filled = (by_stratum(of_groups, flags.astype(float)) for flags in (sampled, occupied))
            groups = self.in_use(groups) if occupied.all() else (np.cumsum(occupied) - 1)[self.in_use(groups)]
            of_groups = None if of_groups is None else of_groups[occupied]
            design = StratifiedDesign(spec, weights, sizes, filled, None, groups, of_groups)
        fractions = self._fractions(describe(spec.fpc, "fpc"), of_rows, sizes, labels) if "fpc" in codes else 0.0
        return replace(design, labels=labels, fractions=fractions)

    def _fractions(self, name: str, strata: IntArray | None, sizes: FloatArray, labels: tuple[Any, ...]) -> FloatArray:
        """Return each stratum's sampling fraction. As in R and Stata, values that are all at most 1 are those."""
        codes, values = self.columns["fpc"]
        given = np.asarray(values, dtype=float)[self.in_use(codes)]
        strata = np.zeros(given.size, dtype=np.intp) if strata is None else strata
        are_fractions = given.max() <= 1
        own = np.full(sizes.size, 0.0 if are_fractions else np.inf)
        own[strata] = given
        for wrong, fault in (
            (given != own[strata], "takes several values"),
            (given < (0 if are_fractions else sizes[strata]), "is less than the number of units sampled"),
        ):
            if wrong.any():
                raise ValueError(
                    f"{name} {fault}{f' in stratum {labels[strata[wrong.argmax()]]!r}' if labels else ''}. It must be "
                    "the number of first-stage units in the stratum's population, or the share that was sampled."
                )
        return own if are_fractions else sizes / own


def _concatenated(parts: list[Any]) -> pd.Series:
    """Join labels. Those of unlike types become objects, since a common type of number could merge long ids."""
    series = [pd.Series(part) for part in parts if len(part)] or [pd.Series([], dtype=object)]
    alike = all(part.dtype == series[0].dtype for part in series)
    return pd.concat(series if alike else [part.astype(object) for part in series])


def _read_labels(value: Any, role: str, rows: RowMask, mask: RowMask, used: BoolArray | None) -> Factorised:
    """Read a column on `rows`: those of `mask`, or all, of which `used` are the mask's."""
    option = role.partition("[")[0]
    if isinstance(value, str | pd.Series) or np.shape(value) != (len(mask),) or len(mask) == len(mask.table):
        column = rows.several([value], option)[0] if role == "fpc" else rows.vector(value, option)
    elif used is None:
        column = value if isinstance(value, np.ndarray) else pd.Series(value)
    else:
        raise ValueError(
            f"{option} has values only for the {len(mask):,} rows in use. A survey's errors also depend on the rows "
            f"that are left out, so give a column name or a value for each of the {len(rows.table):,} rows."
        )
    codes, labels = factorize(column)
    if role != "fpc":
        refuse_rounded_ids(labels, describe(value, option))
    if (absent := (codes if used is None else codes[used]) < 0).any():
        raise ValueError(
            f"{describe(value, option)} has a missing value in {mask.first(absent)}. Leave such rows out with subset=."
        )
    return codes, labels


def _crossed(first: IntArray, second: IntArray) -> IntArray:
    """Number the pairs of two codes in the order in which they appear."""
    return factorize(first * (second.max(initial=0) + 1) + second)[0]


def _two_way(spec: CovarianceSpec, weights: FloatArray, first: IntArray, second: IntArray) -> CrossedDesign:
    a, b, both = (StratifiedDesign.of_clusters(spec, weights, c) for c in (first, second, _crossed(first, second)))
    if both.sizes[0] == weights.size:
        # Totals for as many groups as rows would take more memory than the data.
        both = StratifiedDesign.of_observations(spec, weights, weights.size, np.broadcast_to(1.0, weights.size))
    return CrossedDesign(spec, weights, (a, b, both))
