"""The pickles that version 0.1 wrote, which name its internal classes.

They are read with an inert stand-in for each of those names, and converted to the contents that `save` writes today.
"""

import inspect
import io
import pickle
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd

from statsmodels_agg.errors import UnsupportedError
from statsmodels_agg.io.objects import stateful_function
from statsmodels_agg.io.saved import revived
from statsmodels_agg.models.base import LogitModel
from statsmodels_agg.models.saving import own_transform
from statsmodels_agg.storage import old_summaries
from statsmodels_agg.storage.old_objects import Old, factor_contents, method, pick, stand_in

_REFIT = (
    "Version 0.1 made this fit, and its standard errors leave out part of what the grouping of the covariates hides. "
    "Fit the model again before you report it."
)
_FAMILIES = {"Cumulative": "cumulative", "Multinomial": "multinomial", "OneVsRest": "ovr"}


class _StandIns:
    def find_class(self, module: str, name: str) -> Any:
        # ArviZ's and xarray's objects are only read for their arrays, so neither needs to be installed.
        if module.partition(".")[0] in ("statsmodels_agg", "arviz", "xarray"):
            return stand_in(module, name)
        if (module, name) == ("builtins", "getattr"):
            return method
        return super().find_class(module, name)  # type: ignore[misc]


class _Unpickler(_StandIns, pickle.Unpickler):
    pass


def unpickle(pickled: bytes) -> Any:
    """Return what a trusted pickle holds, with any fits, models and summaries of version 0.1 brought up to date."""
    old = b"statsmodels_agg.data." in pickled
    if b"joblib.numpy_pickle" not in pickled:
        return _converted(_Unpickler(io.BytesIO(pickled)).load()) if old else pickle.loads(pickled)
    joblib = import_module("joblib.numpy_pickle")
    if not old:
        return joblib.load(io.BytesIO(pickled))
    reader = type("Reader", (_StandIns, joblib.NumpyUnpickler), {})
    native = [True] * ("ensure_native_byte_order" in inspect.signature(reader).parameters)
    return _converted(reader("", io.BytesIO(pickled), *native).load())


def _converted(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_converted, value))
    if isinstance(value, dict):
        return {key: _converted(item) for key, item in value.items()}
    if isinstance(value, LogitModel):
        return revived(_model(value), True)
    if not isinstance(value, Old):
        return value
    if value.class_name == "LogitResultsWrapper":
        value = value._results
    if value.class_name in _RECORDS:
        contents = {"model": _model(value.model), **_RECORDS[value.class_name](value)}
    elif value.class_name == "RegularizationPath":
        contents = {"model": _model(value._fits[0].model), "records": [_penalised(f)["record"] for f in value._fits]}
    elif "held_dataset" in vars(value):
        contents = _model(value)
    elif "header" in vars(value):
        contents = old_summaries.of_summary(value)
    else:
        raise UnsupportedError(f"Version 0.1's {value.class_name} cannot be opened; compute it again from its fit.")
    return revived({"kind": value.class_name, **contents}, True)


def _record(fit: Old) -> dict[str, Any]:
    grouped = fit.facts.likelihood.startswith("composite") or fit.schema.class_name == "BracketSchema"
    return {
        **pick(fit, "theta", "converged", "diagnostics"),
        "iterations": fit.mle_retvals.get("iterations", 0),
        "notes": (*(note for note in fit.notes if note not in fit.facts.notes), *[_REFIT] * grouped),
    }


def _likelihood(fit: Old) -> dict[str, Any]:
    own = {"covariance": vars(fit.covariance), "cov_spec": vars(fit.cov_spec), "use_t": fit._use_t}
    record = {**_record(fit), **own, "llf": fit._cache["llf"], "method": fit.mle_settings["optimizer"]}
    # Results keep those of these that they do not set themselves: `llnull`, `autofit_steps` and the user's own.
    return {"record": record, "attributes": {name: value for name, value in vars(fit).items() if name != "notes"}}


def _penalised(fit: Old) -> dict[str, Any]:
    record = {
        **pick(fit, "llf", "alpha", "values", "objective", "n_nonzero"),
        **{name: vars(fit)[f"_{name}"] for name in ("n_penalised", "selected", "penalised")},
        "settings": vars(fit.settings),
        "cv": fit.cv and vars(fit.cv),
    }
    return {"record": _record(fit) | record}


def _posterior(fit: Old) -> dict[str, Any]:
    def arrays(group: Old) -> dict[str, np.ndarray]:
        return {name: v._data for name, v in group._variables.items() if name not in group._coord_names}

    record = {
        "draws": arrays(fit.idata.posterior)["params"],
        "sample_stats": arrays(fit.idata.sample_stats),
        "convergence": {name: column.to_numpy() for name, column in fit.convergence.items()},
    }
    return {"record": _record(fit) | record}


_RECORDS = {"LogitResults": _likelihood, "PenalisedResults": _penalised, "BayesResults": _posterior}


def _model(model: Any) -> dict[str, Any]:
    """Convert a stand-in, or an instance of the user's own subclass that has been given 0.1's attributes."""
    family, dataset = model.family, vars(model)["held_dataset"]
    kind = {"kind": model.class_name} if isinstance(model, Old) else {"kind": model._saved_as, "subclass": type(model)}
    fields = ("columns", "levels", "centre", "typical_offset", "free", "link", "scale_columns", "scale_centre")
    facts = vars(model.facts)
    if dataset is not None and "sample" in vars(dataset):
        named = [name for name in _weight_options(dataset.sample) if name is not None]
        facts = {**facts, "weight_columns": tuple(named) if all(isinstance(n, str) for n in named) else ()}
    data = dataset and _data(dataset)
    if data and "options" in data and family.class_name == "Cumulative":
        free = [column for column, own in zip(family.columns, family.free, strict=True) if own]
        data["options"] |= {"link": family.link, "nonparallel": free}
    return {
        **kind,
        "family": {"key": _FAMILIES[family.class_name], **pick(family, *fields, "intercept")},
        "schema": _plain(model.schema),
        "facts": facts,
        "data": data,
    }


#: The fields of each of 0.1's classes that also held cached values.
_FIELDS = {
    "Schema": ("formula", "outcome", "design", "scale", "offset"),
    "BracketSchema": ("formula", "outcome", "design", "scale", "offset", "within"),
    "HistogramSchema": ("formula", "outcome", "design", "scale", "offset", "conditioning"),
    "Margin": ("edges", "scores", "bends", "tail_slopes"),
}


def _plain(value: Any) -> Any:
    """Return a schema, or any part of one, as `schema_contents` does."""
    if type(value) in (list, tuple):
        return type(value)(map(_plain, value))
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if not isinstance(value, Old):
        return value
    if value.class_name == "Factor":
        return {**factor_contents(value), "names": _names(value.expression)}
    if value.class_name == "DesignTerm":
        return dict(zip(("name", "codes", "columns"), value.arguments, strict=True))
    return _plain(pick(value, *_FIELDS.get(value.class_name, vars(value))))


def _names(expression: Old) -> dict[str, Any]:
    own = {own_transform(key): kind for key, (kind, _) in expression.transforms.arguments[0].items()}
    return {**expression.names, **{name: stateful_function(kind) for name, kind in own.items() if name}}


def _data(dataset: Old) -> dict[str, Any]:
    schema = dataset.schema
    if dataset.class_name == "RowDataset":
        return {"rows": _rows(dataset)}
    names = {
        name: value
        for design in filter(None, (schema.design, schema.scale))
        for factor in design.factors.values()
        for name, value in _names(factor.expression).items()
    }
    if dataset.class_name == "StreamedDataset":
        return _files(dataset.rows.scan.reading)
    if "sample" in vars(dataset):
        return _brackets(dataset, names)
    summary, formula, options = old_summaries.of_dataset(dataset)
    return {"summary": summary, "formula": formula, "names": names, "options": options}


def _full(values: Any, sample: Old, fill: Any = np.nan) -> Any:
    """Return a column of the rows in use with a value for every row of the table."""
    table, _, kept, _ = sample.mask.arguments
    if values is None or kept is None:
        return values
    if isinstance(values, pd.Series | pd.DataFrame):
        return values.set_axis(kept).reindex(range(len(table))).set_axis(table.index)
    full = np.full((len(table), *values.shape[1:]), fill)
    full[kept] = values
    return full


def _option(values: Any, sample: Old) -> Any:
    """Return weights or an offset as the column that held them, which 0.1 did not note, or else as an array."""
    table, _, kept, _ = sample.mask.arguments
    for name, column in table.select_dtypes("number").items() if values is not None else ():
        if np.array_equal(column.to_numpy(float, na_value=np.nan)[slice(None) if kept is None else kept], values):
            return name
    return _full(values, sample, 1.0)


def _weight_options(sample: Old) -> tuple[Any, Any]:
    return _option(sample.freq_weights, sample), _option(sample.sampling_weights, sample)


def _rows(dataset: Old) -> dict[str, Any]:
    sample, rows = dataset.sample, dataset.rows
    return {
        **dict(zip(("table", "labelled", "kept"), sample.mask.arguments, strict=False)),
        **pick(sample, "freq_weights", "sampling_weights", "offset"),
        "variables": dataset.variables,
        "weight_options": _weight_options(sample),
        "y": rows.y,
        "matrices": (rows.x, rows.z),
    }


def _brackets(dataset: Old, names: dict[str, Any]) -> dict[str, Any]:
    sample, schema = dataset.sample, dataset.schema
    table, _, kept, _ = sample.mask.arguments
    outside = {name: _full(column, sample) for name, column in dataset.variables.items() if name not in table}
    options = {
        **old_summaries.formula_options(schema),
        **{name: _option(vars(sample)[name], sample) for name in ("freq_weights", "sampling_weights", "offset")},
        "subset": None if kept is None else _full(np.ones(kept.size, bool), sample, False),
        "within": schema.within.class_name.lower(),
    }
    return {"table": table, "formula": schema.formula.text, "names": names | outside, "options": options}


def _files(reading: Old) -> dict[str, Any]:
    if reading.source.class_name == "_Unsaved":
        return {"lost": True}
    request, arrays = reading.request, reading.arrays
    given = pick(request, "levels", "freq_weights", "sampling_weights", "offset", "subset", "missing", "scale")
    options = {k: arrays.get(v, v) if isinstance(v, str) else v for k, v in given.items() if v is not None}
    if "freq_weights" in options:
        options["suppressed"] = (0, 0)  # 0.1 left out the rows whose weight was missing
    files = [vars(file) for file in reading.source.arguments[0]]
    return {"files": files, "formula": request.formula, "names": {**request.namespace, **arrays}, "options": options}
