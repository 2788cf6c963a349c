"""Learning stateful transforms (``center``, splines) from all the rows of a table."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from statsmodels_agg._typing import FloatArray
from statsmodels_agg.design import Expression, Frame
from statsmodels_agg.design.request import Request
from statsmodels_agg.design.scope import Center
from statsmodels_agg.design.selection import CompleteRows
from statsmodels_agg.errors import EstimationError
from statsmodels_agg.kinds.scan.extract import Extract
from statsmodels_agg.limits import check_memory


def no_rows(n_rows: int, n_dropped: int | None = None) -> EstimationError:
    lacking = "some" if n_dropped is None else f"{n_dropped:,}"
    return EstimationError(
        f"No rows are left to fit: the data have {n_rows:,}, of which {lacking} have missing values and any others "
        "are outside the subset or have zero weight."
    )


def learn_transforms(extract: Extract) -> dict[str, Expression]:
    """Learn all means and deviations in one parallel pass; any other transform is shown the frames in turn."""
    request, table = extract.request, extract.table
    stateful = {code: e for code, e in extract.expressions().items() if e.passes}
    simple = {
        code: e
        for code, e in stateful.items()
        if len(e.passes) == 1 and all(isinstance(transform, Center) for transform in e.transforms.values())
    }
    learnt = {}
    if simple:
        moments = table.reduce(partial(_moments, request, simple), "Learning the means")
        if moments is None:
            raise no_rows(len(table))
        learnt = {code: _pooled(e, [part[code] for part in moments]) for code, e in simple.items()}

    def chunks(expression: Expression) -> Iterator[tuple[Frame, FloatArray | None]]:
        empty = True
        for frame in table.frames("Placing the knots"):
            if len((rows := CompleteRows.of(frame, request)).sample.mask):
                empty = False
                # Copies, since a spline keeps what it is shown and a view would keep its whole frame.
                yield {name: rows.variables[name].copy() for name in expression.variables}, rows.sample.freq_weights
        if empty:
            raise no_rows(len(table))

    for code in [code for code in stateful if code not in simple]:
        if "knots" not in code:
            check_memory(24 * len(table), f"Placing the knots of {code!r}", "Give knots= in place of df=.")
        with table.naming_files():
            learnt[code] = stateful[code].learn(partial(chunks, stateful[code]))
    return learnt


def _moments(request: Request, expressions: dict[str, Expression], frame: pd.DataFrame) -> list[dict[str, Any]] | None:
    rows = CompleteRows.of(frame, request)
    if not len(rows.sample.mask):
        return None
    chunk = [(rows.variables, rows.sample.freq_weights)]
    return [{code: expression.learn(lambda: chunk).transforms for code, expression in expressions.items()}]


def _pooled(expression: Expression, parts: list[Mapping[str, Center]]) -> Expression:
    pooled = expression.learn(list)
    for part in parts:
        for name, center in part.items():
            # Two points with the same weight, mean and deviation as the part's rows.
            deviation = np.sqrt(center.squares / center.total)
            pooled.transforms[name].add(
                [center.mean - deviation, center.mean + deviation], np.full(2, center.total / 2)
            )
    return pooled
