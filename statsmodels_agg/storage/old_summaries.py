"""The summaries inside version 0.1's pickles, as the contents of a version-1 summary file."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from statsmodels_agg.storage.old_objects import Old, factor_contents, pick


def of_summary(summary: Old) -> dict[str, Any]:
    header = _header(summary.header)
    if summary.class_name == "Histogram":
        return _histogram(header, summary.table)
    if summary.class_name == "MomentCells":
        return _cells(header, summary.family, summary.views)
    return _margins(header, summary.order, summary.axes, summary.tally)


def of_dataset(dataset: Old) -> tuple[dict[str, Any], str, dict[str, Any]]:
    """Return a model's summary, and the formula and options that give the model again."""
    schema = dataset.schema
    terms, intercept = _right_side(schema)
    formula = schema.formula.text if schema.formula else f"_y ~ {' + '.join(['0', *(term[0] for term in terms)])}"
    # A model kept only the margins of its own variables, so its schema describes them better than the builder's header.
    header = {
        **pick(dataset.header if "header" in vars(dataset) else dataset.facts, "level_totals", "nobs", "n_dropped"),
        **pick(schema.outcome, "levels", "observed", "ordered"),
        "formula": formula,
        "terms": terms,
        "intercept": intercept,
        "offset": schema.offset,
        "outcome": schema.formula.outcome if schema.formula else "_y",
        "factors": _factors({**schema.design.factors, **(schema.scale.factors if schema.scale else {})}),
    }
    options = formula_options(schema)
    if dataset.class_name == "HistogramDataset":
        header |= pick(dataset.header, "frequency", "sampling")
        return _histogram(header, dataset.table), formula, {**options, "within": dataset.within}
    if dataset.class_name == "CompositeDataset":
        margins = dataset.margins
        header |= {kind: dataset.facts.weighting == kind for kind in ("frequency", "sampling")}
        header["terms"] = [(code,) for code in margins.basis.widths] + [term for term in terms if len(term) > 1]
        axes = {code: axis for code, axis in margins.axes.items() if code in header["factors"]}
        summary = _margins(header, _order(margins), axes, margins.tally)
        return summary, formula, options | pick(margins, "within", "omitted")
    summary, fresh = dataset.summary, vars(dataset).get("fresh")
    return _cells(_header(summary.header), summary.family, (*summary.views, *filter(None, [fresh]))), formula, options


def formula_options(schema: Old) -> dict[str, Any]:
    scale = schema.formula and schema.formula.scale
    options = {"scale": " + ".join(map(":".join, scale.terms))} if scale else {}
    return options | {"levels": list(schema.outcome.levels)}


def _right_side(schema: Old) -> tuple[Any, bool]:
    if schema.formula is None:
        return [(code,) for code in schema.design.factors], False
    return schema.formula.right.terms, schema.formula.right.intercept


def _factors(factors: dict[str, Old]) -> dict[str, Any]:
    return {code: factor_contents(factor) for code, factor in factors.items()}


def _header(header: Old) -> dict[str, Any]:
    return {
        **pick(header, "level_totals", "nobs", "n_dropped", "frequency", "sampling", "offset"),
        **pick(header.outcome, "levels", "observed", "ordered"),
        **pick(header.formula.right, "terms", "intercept"),
        "formula": header.formula.text,
        "outcome": header.outcome.name,
        "factors": _factors(header.factors),
    }


def _axis(axis: Old) -> dict[str, Any]:
    return pick(axis, "name", "edges", "low", "high", "exact")


def _histogram(header: dict[str, Any], table: Old) -> dict[str, Any]:
    dimensions = [
        {"axes": list(map(_axis, d.axes)), "categorical": d.categorical, "variable": d.variable and _axis(d.variable)}
        for d in table.grid.dimensions
    ]
    state = {name: vars(vars(table)[name]) for name in ("threshold", "counts", "kept", "scatter")}
    moments = [[sums.powers, sums.pairs, sums.products] for sums in table.moments.values()]
    return {"kind": "histogram", "header": header, "state": {**state, "dimensions": dimensions, "moments": moments}}


def _order(margins: Old) -> int:
    """Return the order of the margins that a model used: the most binned variables in one that is no interaction."""
    interactions = {frozenset(term.arguments[1]) for term in margins.design.terms}
    paired = any(len(codes) > 1 and not any(set(codes) <= term for term in interactions) for codes in margins.codes)
    return 1 + paired


def _margins(header: dict[str, Any], order: int, axes: dict[str, Old], tally: Old) -> dict[str, Any]:
    held: dict[tuple[str, ...], Old] = {}
    for table in sorted(tally.tables, key=lambda table: len(table.codes)):
        if codes := tuple(code for code in table.codes if code in header["factors"]):
            held.setdefault(codes, table)
    state = {
        "n_rows": tally.n_rows,
        "tables": [_table(table, codes) for codes, table in held.items()],
        "products": pick(tally.products, "centre", "sums", "replicates"),
    }
    state = {"order": order, "axes": {code: _axis(axis) for code, axis in axes.items()}, "tally": state}
    return {"kind": "marginal_histograms", "header": header, "state": state}


def _table(table: Old, codes: tuple[str, ...]) -> dict[str, Any]:
    """Return a table summed over the variables that are not among `codes`."""
    cells, counts, replicates = table.cells, table.counts, table.replicates
    if codes != table.codes:
        cells, merged = np.unique(cells[[table.codes.index(code) for code in codes]], axis=1, return_inverse=True)
        adder = sparse.csr_array((np.ones(merged.size), (np.arange(merged.size), merged.ravel())))
        counts, replicates = counts @ adder, replicates @ sparse.kron(sparse.identity(len(counts)), adder)
    if sparse.issparse(replicates):
        entries = replicates.tocoo()
        replicates = [entries.data, entries.row, entries.col]
    return {"codes": codes, "cells": cells, "counts": counts, "replicates": replicates}


def _cells(header: dict[str, Any], family: str, views: tuple[Old, ...]) -> dict[str, Any]:
    states = [
        {
            **pick(view.parts[0].arguments[0].right, "terms", "intercept"),
            "relaxed": view.relaxed,
            "parts": [_part(*part.arguments[1:]) for part in view.parts],
        }
        for view in views
    ]
    return {"kind": "moment_cells", "header": header, "state": {"family": family, "views": states}}


def _part(kept: Old, chances: Any, cells: Any, moments: Old, index: Any, squared: Any, expansion: Any) -> Any:
    variables = {}
    for name, column in kept.variables.items():
        codes, levels = pd.factorize(column)
        variables[name] = {"codes": codes, "levels": levels.tolist()}
    values = {code: value.codes if isinstance(value, Old) else value for code, value in kept.values.items()}
    return {
        "kept": {**pick(kept, "y", "weights", "frequencies", "offset"), "values": values, "variables": variables},
        "chances": chances,
        "cells": cells,
        "index": index,
        "moments": _moments(moments),
        "squared": squared and _moments(squared),
        "expansion": expansion and _expansion(expansion),
    }


def _moments(moments: Old) -> dict[str, Any]:
    rows, columns = np.tril_indices(moments.means.shape[1] - 1)
    packed = moments.covariances[:, rows + 1, columns + 1]
    return {**pick(moments, "y", "weights"), "means": moments.means[:, 1:], "covariances": packed}


def _expansion(expansion: Old) -> dict[str, Any]:
    family = {"Multinomial": "multinomial", "OneVsRest": "ovr"}[expansion.family.class_name]
    totals = expansion.totals
    sums = vars(totals) or dict(zip(("value", "score", "hessian"), totals.arguments, strict=True))
    return {**pick(expansion, "theta", "outer"), **sums, "family": family, "centre": expansion.family.centre}
