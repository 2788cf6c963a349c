"""How a model holds its data, so that they can be saved with it and come back when a test or an effect needs them.

No dataset is ever saved. Rows in memory are saved as the columns that were read and the rows that were used. Anything
else is saved as the call that built the model, with its data as those columns, a summary, or the names of its files.
"""

import os
import warnings
from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
import pandas as pd

from statsmodels_agg._coded import CodedMatrix, Dummies
from statsmodels_agg._typing import FloatArray
from statsmodels_agg.design.mask import RowMask, Sample
from statsmodels_agg.design.schema import Arrays, Schema
from statsmodels_agg.design.trust import is_harmless, restricted, standard_name
from statsmodels_agg.errors import ModelWarning, UnsupportedError
from statsmodels_agg.io.archive import checked_codes, checked_numbers, is_plain
from statsmodels_agg.io.files import DataFile, File, find_files
from statsmodels_agg.io.saved import described, from_plain, revived, to_plain
from statsmodels_agg.kinds.dataset import Dataset, Facts
from statsmodels_agg.kinds.rows import RowDataset, SampleDataset
from statsmodels_agg.kinds.summary import Summary
from statsmodels_agg.likelihood.rows import Rows
from statsmodels_agg.models.saving import names_of

if TYPE_CHECKING:
    from statsmodels_agg.models.base import LogitModel

_PER_ROW = ("freq_weights", "sampling_weights", "offset")


class Lookups(Mapping[str, Any]):
    """The caller's names. `found` collects those that are looked up, which are the ones to save."""

    def __init__(self, namespace: Mapping[str, Any]) -> None:
        self.namespace, self.found = namespace, dict[str, Any]()

    def __getitem__(self, name: str) -> Any:
        value = self.found[name] = self.namespace[name]
        return value

    def __contains__(self, name: object) -> bool:
        return name in self.namespace

    def __iter__(self) -> Iterator[str]:
        return iter(self.namespace)

    def __len__(self) -> int:
        return len(self.namespace)


@dataclass(frozen=True, eq=False)
class Call:
    """The arguments of `from_formula`. `source` is a summary or some files; other data are not kept alive."""

    formula: str
    source: Summary | list[File] | None
    names: dict[str, Any]
    options: dict[str, Any]

    @classmethod
    def of(cls, formula: str, data: Any, dataset: Dataset, names: dict[str, Any], options: dict[str, Any]) -> "Call":
        if isinstance(data, Summary) or isinstance(dataset, SampleDataset):
            return cls(formula, data if isinstance(data, Summary) else None, names, options)
        paths = data if isinstance(data, list | tuple) else [data]
        in_files = all(isinstance(path, str | os.PathLike | DataFile) for path in paths)
        return cls(formula, find_files(paths) if in_files else None, names, options)


@dataclass(eq=False)
class Holding:
    """The data of a model and of its copies.

    Attributes
    ----------
    dataset : Dataset or None
        None once it is removed, and in a loaded model until it is needed.
    saved : dict or None
        What a loaded model's file said of the data.
    check : callable or None
        Shown the rebuilt dataset, by the results that were loaded with it.
    """

    dataset: Dataset | None = None
    call: Call | None = None
    saved: dict[str, Any] | None = None
    check: Callable[[Dataset], None] | None = field(default=None, repr=False)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Holding":
        # The rest never changes, and may hold modules.
        return replace(self, dataset=deepcopy(self.dataset, memo), check=deepcopy(self.check, memo))

    def contents(self) -> dict[str, Any] | None:
        dataset, call = self.dataset, self.call
        if self.saved is not None or dataset is None:
            return self.saved
        if type(dataset) is RowDataset:
            return {"rows": _rows_contents(dataset)}
        if call is None or (call.source is None and not isinstance(dataset, SampleDataset)):
            return {"lost": True}
        if isinstance(dataset, SampleDataset):
            source: dict[str, Any] = {"table": dataset.sample.mask.columns_read}
        elif isinstance(call.source, Summary):
            source = {"summary": described(call.source.serving(dataset))}
        else:
            source = {"files": to_plain(call.source)}
        names = dict(call.names)
        for factor in dataset.schema.factors.values():
            names |= names_of(factor.expression)
        return {**source, "formula": call.formula, "names": names, "options": call.options}

    def get(self, model: "LogitModel") -> Dataset | None:
        """Return the dataset, rebuilt if need be; or, if that fails, one that says why whenever it is used."""
        if self.dataset is None and self.saved is not None:
            try:
                dataset = _rebuilt(self.saved, model)
                if self.check is not None:
                    self.check(dataset)
            except (OSError, ValueError) as error:
                return Unavailable(model.schema, model.facts, error)
            self.dataset = dataset
        return self.dataset


@dataclass(eq=False)
class Unavailable(Dataset):
    """The data of a loaded model that cannot be had, such as a file that has since changed."""

    schema: Schema
    facts: Facts
    error: Exception

    def refuse(self, *args: Any) -> NoReturn:
        raise self.error

    term = representative = property(refuse)
    covariates = fitted_rows = refuse  # type: ignore[assignment]


def changed(what: str) -> UnsupportedError:
    return UnsupportedError(
        f"This needs the data, and they no longer give the saved fit's {what}. Fit the model again."
    )


def _rebuilt(saved: dict[str, Any], model: "LogitModel") -> Dataset:
    if "lost" in saved:
        raise UnsupportedError("This needs the rows, which are not saved with a fit unless they are in files.")
    if "rows" in saved:
        return _stored_rows(saved["rows"], model.schema, model.facts)
    if "files" in saved:
        data: Any = [_unchanged(from_plain(File, file)) for file in saved["files"]]
    else:
        data = saved["table"] if "table" in saved else revived(saved["summary"], model.trusted)
    with restricted(not model.trusted), warnings.catch_warnings():
        # Whatever building the model has to say was said when it was first built.
        warnings.simplefilter("ignore", ModelWarning)
        twin = type(model).from_formula(saved["formula"], data, eval_env=saved["names"], **saved["options"])
    ours, theirs = model.family, twin.family
    # The paper's estimators name the columns of arrays otherwise than the formula behind them does.
    renamed = model.formula is None and len(ours.columns) == len(theirs.columns)
    same = (renamed or ours.columns == theirs.columns) and ours.scale_columns == theirs.scale_columns
    if not same or ours.levels != theirs.levels:
        raise changed("columns and levels")
    return twin.dataset


def _unchanged(file: File) -> DataFile:
    with file.reading() as path:
        return replace(file.options, path=path)


def _rows_contents(dataset: RowDataset) -> dict[str, Any]:
    sample, rows, variables = dataset.sample, dataset.rows, dataset.variables
    table = sample.mask.columns_read
    return {
        "table": table,
        "labelled": sample.mask.labelled,
        "kept": sample.mask.kept,
        "variables": variables and {name: None if name in table else column for name, column in variables.items()},
        "weight_options": sample.weight_options,
        **{name: getattr(sample, name) for name in _PER_ROW},
        "vacant": sample.vacant,
        "y": rows.y,
        "bounds": rows.bounds,
        "matrices": None if _recomputable(dataset) else (_plain_matrix(rows.x), rows.z),
    }


def _recomputable(dataset: RowDataset) -> bool:
    """Whether any reader gets these very matrices from the variables, without running the user's code."""
    if dataset.variables is None:
        return False
    for factor in dataset.schema.factors.values():
        names = names_of(factor.expression)
        standard = all(standard_name(value) or is_plain(value) for value in names.values())
        if not standard or not is_harmless(factor.code, names, factor.expression.variables):
            return False
    try:
        x, z = _matrices(dataset.schema, dataset.variables, len(dataset.rows))
    except ValueError:
        return False
    return all(map(np.array_equal, [*_arrays_of(x), z], [*_arrays_of(dataset.rows.x), dataset.rows.z]))  # type: ignore[arg-type]


def _matrices(schema: Schema, variables: dict[str, Any], n_rows: int) -> Arrays:
    values = {code: factor.evaluate(variables) for code, factor in schema.factors.items()}
    return schema.assemble(values, n_rows, compact=True)


def _arrays_of(x: FloatArray) -> list[Any]:
    return [x.dense, *(array for own in x.dummies for array in own)] if isinstance(x, CodedMatrix) else [x]


def _plain_matrix(x: FloatArray) -> Any:
    if not isinstance(x, CodedMatrix):
        return x
    return {"dense": x.dense, "dummies": [list(own) for own in x.dummies]}


def _stored_matrix(x: Any, n_rows: int, width: int) -> FloatArray:
    """Check a matrix, or what `_plain_matrix` made of it, before a kernel reads it."""
    if isinstance(x := _plain_matrix(x), np.ndarray):
        return checked_numbers(x, n_rows, width)
    dummies = tuple(
        Dummies(
            checked_codes(codes, n_rows, 0, len(columns)),
            checked_codes(columns, len(columns), -1, width),
            None if values is None else checked_numbers(values, n_rows),
        )
        for codes, columns, values in x["dummies"]
    )
    coded = [column for own in dummies for column in own.columns if column >= 0]
    positions = np.setdiff1d(np.arange(width), coded)
    if positions.size + len(coded) != width:
        raise ValueError("two dummies share a column")
    return CodedMatrix(checked_numbers(x["dense"], n_rows, positions.size), positions, dummies, width).as_array()


def _stored_rows(saved: dict[str, Any], schema: Schema, facts: Facts) -> RowDataset:
    table, n_rows = saved["table"], len(saved["y"])
    mask = RowMask(pd.DataFrame(table), bool(saved["labelled"]), None, set(table.columns))
    if saved["kept"] is not None:
        mask = replace(mask, kept=checked_codes(saved["kept"], n_rows, 0, len(table)).astype(np.intp))
    variables = saved["variables"] and {
        name: mask.column(name, "The formula") if column is None else column
        for name, column in saved["variables"].items()
    }
    per_row: dict[str, Any] = {
        name: None if saved[name] is None else checked_numbers(saved[name], n_rows) for name in _PER_ROW
    }
    if (vacant := saved.get("vacant")) is not None:
        per_row["vacant"] = checked_codes(vacant, len(vacant), 0, len(table))
    sample = Sample(mask, None, facts.n_dropped, saved["weight_options"], **per_row)
    x, z = saved["matrices"] or _matrices(schema, variables, n_rows)
    x = _stored_matrix(x, len(mask), len(schema.design.columns))
    z = None if schema.scale is None else checked_numbers(z, n_rows, len(schema.scale.columns))
    y = checked_codes(saved["y"], len(mask), 0, len(schema.outcome.observed))
    bounds = None if schema.outcome.brackets is None else np.asarray(saved["bounds"], float)
    if bounds is not None and (bounds.shape != (n_rows, 2) or not (bounds[:, 0] <= bounds[:, 1]).all()):
        raise ValueError("the outcome's limits do not match its rows")
    return RowDataset(schema, facts, sample, variables, Rows(y, x, sample.weights, sample.offset, z, bounds))
