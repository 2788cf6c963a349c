"""A tally as plain data, for saved files."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse

from statsmodels_agg.io.archive import checked_numbers
from statsmodels_agg.kinds.composite.basis import Basis
from statsmodels_agg.kinds.composite.tally import Products, Table, Tally
from statsmodels_agg.kinds.histogram.axis import Axis
from statsmodels_agg.kinds.scan.header import Header


def tally_state(tally: Tally) -> dict[str, Any]:
    tables = [vars(table) | {"replicates": _matrix_state(table.replicates)} for table in tally.tables]
    return {"n_rows": tally.n_rows, "tables": tables, "products": vars(tally.products)}


def stored_tally(state: dict[str, Any], header: Header, axes: Mapping[str, Axis]) -> Tally:
    """Undo `tally_state`, checking every shape and position."""
    basis, own = Basis.of(header.formula.right, header.factors), state["products"]
    n_sums, n_replicates = (basis.size + 1) * (basis.size + 2) // 2, len(own["replicates"])
    products = Products(
        checked_numbers(own["centre"], basis.size),
        checked_numbers(own["sums"], n_sums),
        checked_numbers(own["replicates"], n_replicates, n_sums),
    )
    sizes, tables = basis.sizes(axes), []
    for table in state["tables"]:
        codes, cells = tuple(table["codes"]), table["cells"].astype(np.int32)
        counts = checked_numbers(table["counts"], len(header.level_totals), cells.shape[1])
        if (counts < 0).any() or not counts.any():
            raise ValueError("a table's counts are not valid")
        if not all(0 <= row.min() <= row.max() < sizes[code] for code, row in zip(codes, cells, strict=True)):
            raise ValueError("a cell lies outside its bins")
        tables.append(Table(codes, cells, counts, _matrix(table["replicates"], (n_replicates, counts.size))))
    if not tables or products.sums[0] <= 0 or state["n_rows"] < 1:
        raise ValueError("it holds no rows")
    return Tally(int(state["n_rows"]), tuple(tables), products)


def _matrix_state(matrix: Any) -> Any:
    if not sparse.issparse(matrix):
        return matrix
    entries = matrix.tocoo()
    return [entries.data, entries.row, entries.col]


def _matrix(state: Any, shape: tuple[int, ...]) -> Any:
    if isinstance(state, np.ndarray):
        return checked_numbers(state, *shape, dtype=np.result_type(state, np.float32))
    values, rows, columns = state
    return sparse.csc_array((_matrix(values, rows.shape), (rows, columns)), shape)
