"""Labelled estimates with one joint covariance: their contrasts, tests and summary."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations, pairwise
from math import isclose
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import sparse, special

from statsmodels_agg._keywords import check_alpha, check_choice, strict_keywords, suggestion
from statsmodels_agg._typing import BoolArray, FloatArray, IntArray
from statsmodels_agg.design import linear_constraint
from statsmodels_agg.errors import UnsupportedError, listing
from statsmodels_agg.inference.hypothesis import Verdict, quadratic_test
from statsmodels_agg.limits import check_memory
from statsmodels_agg.results.effects import drawing
from statsmodels_agg.results.effects.predictor import standard_errors
from statsmodels_agg.results.figures import column_label
from statsmodels_agg.results.hypotheses import wald_result
from statsmodels_agg.results.layout import Report, ShownAsSummary, Table
from statsmodels_agg.results.markup import fixed, number
from statsmodels_agg.results.summary import header_table, inference_columns

if TYPE_CHECKING:
    from statsmodels_agg.results.base import LogitResults

FIGURES = ("estimate", "std_err", "statistic", "pvalue", "conf_low", "conf_high")
#: A combination whose error is below this share of its parts' errors is constant, up to rounding.
_CONSTANT = 1e-7
#: The same for a direction in a joint test, among estimates scaled to unit error.
_REDUNDANT = 1e-6
#: Across several cells, a direction that varies less than this is mostly curvature, which the delta method misses.
_CURVED = 0.1
#: The greatest and the least p-value that earn a star in a table.
_SUGGESTIVE, _DECISIVE = 0.1, 0.001
#: In ample data, the statistic of some margins stays below this multiple of that of the coefficients behind them.
_INFLATED = 1.1


@dataclass(frozen=True, eq=False, repr=False)
class Margins(ShownAsSummary):
    """Average predictions, effects or their contrasts, with one joint covariance.

    Attributes
    ----------
    index : DataFrame
        A row for each estimate: its ``variable``, its values of `at` and `by`, and the outcome's ``level``.
    estimate, std_err : ndarray
    root : ndarray
        A matrix R such that RR' is the covariance.
    df : float or ndarray
        The degrees of freedom of t: infinite for the normal, and NaN where no test is valid.
    title : str
        What is estimated, such as "Average probabilities".
    probabilities : bool
        Whether the estimates are probabilities. Their intervals then stay inside [0, 1].
    additive : bool
        Whether the estimate for a set of the outcome's levels is the sum of theirs.
    bases : dict
        For each name that was contrasted with one of its values, that value.
    curves : tuple of str
        The names whose values lie on a numeric scale, which a plot joins by lines.
    notes : tuple of str
    parts : sparse matrix or None
        Each estimate's weights on the averages that it compares; None if each is an average of its own.
    coefficients : dict
        For each ("variable", effect) and ("at", name), a mask of the parameters without which it makes no difference.
    depends : sparse matrix or None
        Nonzero where an estimate (row) depends on a parameter (column).
    contrasted : frozenset of str
        The names whose values have been compared.
    """

    index: pd.DataFrame
    estimate: FloatArray
    root: FloatArray
    df: Any = np.inf
    title: str = "Margins"
    probabilities: bool = False
    additive: bool = True
    bases: Mapping[str, Any] = field(default_factory=dict)
    curves: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    results: "LogitResults | None" = None
    parts: Any = None
    coefficients: Mapping[tuple[str, Any], BoolArray] = field(default_factory=dict)
    depends: Any = None
    contrasted: frozenset[str] = frozenset()

    @cached_property
    def std_err(self) -> FloatArray:
        return standard_errors(self.root)

    def cov_params(self) -> pd.DataFrame:
        """Return the joint covariance, in the order of `to_frame`."""
        check_memory(8 * self.estimate.size**2, "This covariance", "Choose some estimates with select().")
        labels = pd.MultiIndex.from_frame(self.index)
        return pd.DataFrame(self.root @ self.root.T, labels, labels, copy=False)

    def to_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return a row for each estimate, with its error, its test against zero and its 1 - alpha interval."""
        statistic = self.estimate / np.where(self.std_err > 0, self.std_err, np.nan)
        pvalue = 2 * np.where(self.df == np.inf, special.ndtr(-abs(statistic)), special.stdtr(self.df, -abs(statistic)))
        half = critical_value(self.df, alpha) * self.std_err
        limits: Any = self.estimate - half, self.estimate + half
        if self.probabilities:
            limits = probability_limits(self.estimate, 1 - self.estimate, half)
        return self.index.assign(
            **dict(zip(FIGURES, (self.estimate, self.std_err, statistic, pvalue, *limits), strict=True))
        )

    def row_labels(self, labels: Mapping[Any, Any] | None = None) -> pd.DataFrame:
        """Return `index` as text, such as "1 vs 0" for a contrast; `labels` renames values, as for tables."""
        names = {str(key): str(value) for key, value in (labels or {}).items()}

        def text(name: str, value: Any) -> str:
            plain = f"{value:.10g}" if isinstance(value, float) else str(value)
            if name == "variable":
                return column_label(plain, names)
            return names.get(f"{name}[{plain}]", names.get(str(value), names.get(plain, plain)))

        def column(name: str) -> list[str]:
            base = f" vs {text(name, self.bases[name])}" if name in self.bases else ""
            return [text(name, value) + base for value in self.index[name]]

        return pd.DataFrame({name: column(name) for name in self.index})

    def mapped(self, matrix: Any, index: pd.DataFrame, **changes: Any) -> "Margins":
        """Return the linear combinations in the rows of a sparse matrix, with this index and changed attributes."""
        estimate, root = matrix @ self.estimate, matrix @ self.root
        constant = standard_errors(root) <= _CONSTANT * (abs(matrix) @ self.std_err)
        root[constant] = 0.0
        estimate[constant & (abs(estimate) <= _CONSTANT * (abs(matrix) @ abs(self.estimate)))] = 0.0
        df = np.minimum.reduceat(self.df[matrix.indices], matrix.indptr[:-1]) if np.ndim(self.df) else self.df
        changes["parts"] = matrix if self.parts is None else matrix @ self.parts
        changes["depends"] = None if self.depends is None else abs(matrix) @ self.depends
        return replace(self, index=index.reset_index(drop=True), estimate=estimate, root=root, df=df, **changes)

    def coded(self, name: str) -> tuple[IntArray, list[Any]]:
        """Return each row's position among a column's values, and those in their order."""
        if name not in (known := list(self.index)):
            raise ValueError(f"These margins vary by {listing(known)}, not by {name!r}.{suggestion(name, known)}")
        codes, values = pd.factorize(self.index[name])
        if self.index[name].dtype == "category":
            order = np.argsort(values.codes)
            codes, values = np.argsort(order)[codes], values[order]
        return codes, values.tolist()

    def _find(self, name: str, wanted: Any) -> list[int]:
        values = self.coded(name)[1]
        listed = list(wanted) if np.ndim(wanted) else [wanted]
        for i, value in enumerate(listed):
            if isinstance(value, float) and value not in values:
                # A grid holds 0.30000000000000004, and tables print ten digits.
                near = (one for one in values if isinstance(one, float) and isclose(one, value))
                listed[i] = value = next(near, value)
            if value not in values:
                raise ValueError(f"{name!r} has no value {value!r} here; its values are {listing(values, 20)}.")
        return [values.index(value) for value in listed]

    def _cells(self, names: Iterable[str]) -> IntArray:
        """Number the combinations of these columns, in the order in which they first appear."""
        codes = {name: self.coded(name)[0] for name in names} or {"": np.zeros(len(self.index), dtype=int)}
        return pd.DataFrame(codes).groupby(list(codes), sort=False).ngroup().to_numpy()

    def _across(self, name: str, sums: Sequence[tuple[Any, Mapping[int, float]]], **changes: Any) -> "Margins":
        """Return labelled weighted sums over the values of one name, in each cell of the others that has them all."""
        codes, cells = self.coded(name)[0], self._cells(self.index.columns.drop(name))
        places = {(cell, code): row for row, (cell, code) in enumerate(zip(cells, codes, strict=True))}
        check_memory(32 * len(sums) * (cells.max() + 1) * self.root.shape[1], "These contrasts", "Ask for fewer.")
        # The new rows are in the order of the old: by the columns before this one, then by it, then by the rest.
        before = dict(zip(cells, self._cells(self.index.columns[: self.index.columns.get_loc(name)]), strict=True))
        found = sorted(
            (before[cell], i, cell)
            for cell in before
            for i, (_, weights) in enumerate(sums)
            if all((cell, code) in places for code in weights)
        )
        if not found:
            raise UnsupportedError(f"No two estimates differ in {name!r} alone, so there is nothing to compare.")
        entries = [(w, row, places[cell, k]) for row, (_, i, cell) in enumerate(found) for k, w in sums[i][1].items()]
        weights, rows, columns = map(np.array, zip(*entries, strict=True))
        index = self.index.iloc[columns[np.unique(rows, return_index=True)[1]]].copy()
        index[name] = in_order([sums[i][0] for _, i, _ in found], [label for label, _ in sums])
        gaps = (f"Where a value of {name!r} has no rows, its contrasts are left out.",)
        notes = self.notes + gaps * (len(found) < len(before) * len(sums))
        matrix = sparse.csr_matrix((weights, (rows, columns)), (len(found), len(self.index)))
        return self.mapped(matrix, index, notes=notes, **changes)

    @strict_keywords
    def contrast(self, name: str, *, reference: Any = None, kind: str = "reference") -> "Margins":
        """Return the differences across the values of one name, with the others held.

        Parameters
        ----------
        name : str
            A name in `at` or `by`, "variable" or "level".
        reference : optional
            The value that is subtracted; by default the first.
        kind : {"reference", "sequential", "pairwise"}
            Compare each value with the reference, with the one before it, or with every earlier one.
        """
        check_choice("kind", kind, ("reference", "sequential", "pairwise"))
        if reference is not None and kind != "reference":
            raise ValueError(f"reference= has no meaning with kind={kind!r}.")
        codes, values = self.coded(name)
        bases, curves = {key: base for key, base in self.bases.items() if key != name}, self.curves
        if kind == "reference":
            first = 0 if reference is None else self._find(name, [reference])[0]
            sums = [(value, {j: 1.0, first: -1.0}) for j, value in enumerate(values) if j != first]
            bases[name] = values[first]
        else:
            texts = dict(zip(codes, replace(self, bases={}).row_labels()[name], strict=True))
            pairs = (pairwise if kind == "sequential" else lambda js: combinations(js, 2))(range(len(values)))
            sums = [(f"{texts[j]} vs {texts[i]}", {j: 1.0, i: -1.0}) for i, j in pairs]
            curves = tuple(curve for curve in curves if curve != name)
        title = f"{self.title}, then by {name}" if ": differences by " in self.title else None
        title = title or f"{self.title}: differences by {name}"
        changes = {"additive": self.additive and name != "level", "contrasted": self.contrasted | {name}}
        return self._across(name, sums, title=title, probabilities=False, bases=bases, curves=curves, **changes)

    def combine(self, levels: Mapping[Any, Sequence[Any]]) -> "Margins":
        """Return the sums over sets of the outcome's levels, as in ``combine({"agree": [4, 5]})``."""
        if not self.additive:
            raise UnsupportedError(
                "These estimates do not add up over levels, as probabilities and changes in them do. Use combine "
                "before a contrast of 'level', and with method='dydx' or 'dyex'."
            )
        sums = [(label, dict.fromkeys(self._find("level", own), 1.0)) for label, own in levels.items()]
        if not (sums and all(weights for _, weights in sums)):
            raise ValueError("combine needs some levels for each label, as in {'agree': [4, 5]}.")
        return self._across("level", sums)

    def select(self, values: Mapping[str, Any] | None = None, /, **more: Any) -> "Margins":
        """Return the estimates that have these values, as in ``select(level="high", age=[30, 60])``."""
        keep = np.ones(len(self.index), dtype=bool)
        for name, wanted in {**(values or {}), **more}.items():
            keep &= np.isin(self.coded(name)[0], self._find(name, wanted))
        if not keep.any():
            raise ValueError("No estimate has all of these values.")
        return self._take(np.flatnonzero(keep))

    def _take(self, rows: IntArray) -> "Margins":
        return self.mapped(sparse.identity(len(self.index), format="csr")[rows], self.index.iloc[rows])

    def _sufficient_nulls(self) -> list[IntArray]:
        """Return sets of parameters, any one of which makes all the estimates zero if its members are."""
        if not self.coefficients:
            return []
        masks = [self.coefficients.get(("at", name)) for name in sorted(self.contrasted)]
        shown = set(self.index.get("variable", ()))
        effects = [
            mask
            for (kind, name), mask in self.coefficients.items()
            if kind == "variable" and (name in shown or "variable" in self.contrasted)
        ]
        masks += [np.any(effects, axis=0)] if effects else []
        used = np.asarray(self.depends.sum(axis=0)).ravel() > 0
        return [np.flatnonzero(mask & used) for mask in masks if mask is not None and (mask & used).any()]

    @property
    def _is_one_cell(self) -> bool:
        return not self._cells(self.index.columns.drop("level", errors="ignore")).any()

    def verdict(self, target: FloatArray | float = 0.0, nulls: Sequence[IntArray] | None = None) -> Verdict:
        """Test that all the estimates equal the target. Those that the others imply add no degrees of freedom.

        Where zero coefficients would make the estimates zero, these vary in no more directions than those do, and
        hold no more evidence. Any excess is curvature, so the coefficients' own test takes over from a test with one.
        """
        nulls = [] if np.any(target) else self._sufficient_nulls() if nulls is None else nulls
        figures = np.column_stack([self.estimate - target, self.root])
        if self.parts is not None:
            _change_noisy_references(figures, self.parts)
        restated = replace(self, estimate=figures[:, 0], root=figures[:, 1:])
        usual = restated._against_zero(None if self._is_one_cell else max(map(len, nulls), default=None))
        if self.results is None or usual.pvalue > _SUGGESTIVE or (self._is_one_cell and usual.df == 1):
            return usual
        tests = [usual]
        for null in nulls:
            with suppress(UnsupportedError):  # more coefficients than the clusters can test
                own = self.results.wald_verdict(np.eye(self.depends.shape[1])[null], None, use_f=self.results.use_t)
                decisive = own.statistic > special.chdtri(min(own.df, usual.df), _DECISIVE)
                tests += [own] * (not decisive and usual.statistic > _INFLATED * own.statistic)
        return max(tests, key=lambda test: test.pvalue)

    def _against_zero(self, most: int | None) -> Verdict:
        """Test the leading principal components of the standardised estimates, up to this many."""
        if self.results is not None:
            self.results.check_testable()
        if np.isnan(self.estimate).any():
            raise UnsupportedError("Some of these estimates are NaN; choose the others with select().")
        varying = self.std_err > 0
        if not varying.any():
            raise UnsupportedError("The model fixes these estimates whatever the data, so there is nothing to test.")
        sizes = self.std_err[varying]
        directions, lengths, _ = np.linalg.svd(self.root[varying] / sizes[:, None], full_matrices=False)
        kept = np.flatnonzero(lengths > (_REDUNDANT if self._is_one_cell else _CURVED))[:most]
        scores = (self.estimate[varying] / sizes) @ directions[:, kept] / lengths[kept]
        groups = self.results.covariance.df if self.results is not None else np.min(self.df)
        grouped = groups if groups is not None and groups < np.inf else None
        return quadratic_test(scores, np.eye(scores.size), grouped, use_f=np.min(self.df) < np.inf)

    @strict_keywords
    def wald_test(self, r_matrix: Any = None, *, by: str | Sequence[str] | None = None) -> Any:
        """Test that all the estimates are zero.

        Estimates that follow from the others, as the last level's does because probabilities sum to one, are not
        counted in the degrees of freedom. Over several variables, values or groups, nor are those that nearly do,
        and the degrees of freedom are at most the number of coefficients behind the estimates. If only the curvature
        of the probabilities makes a result significant, as it can for a rare level, those coefficients' test is given.

        Parameters
        ----------
        r_matrix : array or (array, array), optional
            Test R m = 0 or R m = q instead, where m holds the estimates in the order of `to_frame`.
        by : str or list of str, optional
            Return a frame with one test for each value of these names.
        """
        if r_matrix is not None:
            if by is not None:
                raise ValueError("Give r_matrix or by=, not both.")
            matrix, target = linear_constraint([f"m{i}" for i in range(len(self.index))], r_matrix)
            cells = self._cells(self.index.columns.drop("level"))
            compared = pd.DataFrame({"cells": [frozenset(cells[row != 0]) for row in matrix]})
            constraints = self.mapped(sparse.csr_matrix(matrix), compared, coefficients={})
            return wald_result(constraints.verdict(target, self._sufficient_nulls()))
        if self.probabilities:
            raise UnsupportedError(
                "No probability is zero, so there is nothing to test. To test that they are equal across a name's "
                "values, use contrast(name).wald_test()."
            )
        if by is None:
            return wald_result(self.verdict())
        cells = self._cells(names := [by] if isinstance(by, str) else list(by))
        tests = [self._take(np.flatnonzero(cells == cell)).verdict() for cell in range(cells.max() + 1)]
        rows = [(test.statistic, test.pvalue, test.df, test.df_denom, test.fvalue) for test in tests]
        table = pd.DataFrame(rows, columns=["statistic", "pvalue", "df_constraint", "df_denom", "fvalue"])
        labels = self.index[names].iloc[np.unique(cells, return_index=True)[1]].set_index(names).index
        return table.set_index(labels).iloc[:, : 5 if tests[0].reference == "F" else 3]

    def summary(self, alpha: float = 0.05) -> Report:
        """Tabulate the estimates. Probabilities have no test against zero."""
        frame, labels = self.to_frame(alpha), self.row_labels()
        headings = dict(
            zip(FIGURES, ["estimate", "std err", *inference_columns(np.min(self.df) < np.inf, alpha)], strict=True)
        )
        hidden = FIGURES[2:] if np.isnan(self.df).all() else FIGURES[2:4] * self.probabilities
        shown = [name for name in FIGURES if name not in hidden]
        cells = [[(fixed if name in FIGURES[2:4] else number)(value) for value in frame[name]] for name in shown]
        rows = [[*names, *figures] for names, figures in zip(labels.to_numpy(), zip(*cells, strict=True), strict=True)]
        blocks = self._cells(self.index.columns[:-1] if self.index["level"].nunique() > 1 else [])
        sections = [
            rows[own[0] : own[-1] + 1] for own in np.split(np.arange(len(rows)), 1 + np.diff(blocks).nonzero()[0])
        ]
        header = [[*map(str, labels), *map(headings.__getitem__, shown)]]
        table = Table(*sections, header=header, align="l" * labels.shape[1] + "r")
        if self.results is None:
            table.title = self.title
            return Report(table, notes=self.notes)
        covariance = {"Covariance Type": self.results.covariance.description}
        top = header_table(self.results, {}, covariance, title=self.title)
        return Report(top, table, notes=[*self.notes, *self.results.notes])

    plot = drawing.plot


def _change_noisy_references(figures: FloatArray, parts: Any) -> None:
    """Restate, in place, the comparisons that share an imprecise reference. A row is an estimate and then its root.

    Against a rare level r, the contrasts a - r and b - r are almost collinear, and a joint test would take their
    difference for curvature and leave it out. The same hypothesis as a - r and b - a has no such direction.
    """
    parts = parts.tolil()
    rows = [{k: w for k, w in zip(*row, strict=True) if w} for row in zip(parts.rows, parts.data, strict=True)]
    users: dict[int, list[int]] = {}
    for i, row in enumerate(rows):
        for part in row:
            users.setdefault(part, []).append(i)
    errors = standard_errors(figures[:, 1:])
    for part, listed in users.items():
        sharing = sorted((i for i in listed if part in rows[i]), key=errors.__getitem__)
        for i in sharing[1:]:
            pivot, own = rows[sharing[0]], rows[i]
            ratio = own[part] / pivot[part]
            weights = {k: w for k in own | pivot if (w := own.get(k, 0.0) - ratio * pivot.get(k, 0.0))}
            restated = figures[i] - ratio * figures[sharing[0]]
            error = np.linalg.norm(restated[1:])
            # A comparison of more averages than before could be a difference of differences, which is curvature.
            if len(weights) <= len(own) and _REDUNDANT * errors[i] < error < errors[i] / 2:
                rows[i], figures[i], errors[i] = weights, restated, error


def in_order(values: Sequence[Any], order: Sequence[Any]) -> Any:
    """Return a column of an index, whose values `Margins.contrast` will take in this order.

    That is the order in which they appear, unless some combination of groups has no rows.
    """
    column = pd.Series(values, dtype=object).infer_objects()
    present = set(values)
    ordered = [value for value in order if value in present]
    return column.array if list(dict.fromkeys(values)) == ordered else pd.Categorical(column, ordered)


def degrees_of_freedom(results: "LogitResults") -> float:
    """Return `Margins.df` for a fit."""
    if results.facts.inference == "none":
        return np.nan
    return results.df_resid_inference if results.use_t else np.inf


def critical_value(df: Any, alpha: float) -> FloatArray:
    check_alpha(alpha)
    return -np.where(df == np.inf, special.ndtri(alpha / 2), special.stdtrit(df, alpha / 2))


def probability_limits(p: FloatArray, rest: FloatArray, half: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return expit(logit(p) -+ half / (p * rest)), where `rest` is 1 - p: limits that lie inside [0, 1]."""
    inside = (p > 0) & (rest > 0)
    with np.errstate(all="ignore"):
        centre, width = np.log(p) - np.log(rest), half / p / rest
        low, high = (
            np.where(inside, special.expit(centre + side * width), np.clip(p + side * half, 0, 1)) for side in (-1, 1)
        )
    return np.minimum(low, p), np.maximum(high, p)
