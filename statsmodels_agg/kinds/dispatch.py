"""The data argument selects the kind of data. This is the one place that knows them all."""

from typing import Any

from statsmodels_agg.design.frames import to_pandas
from statsmodels_agg.design.parsing import Formula
from statsmodels_agg.design.request import Request
from statsmodels_agg.design.selection import Selection, select
from statsmodels_agg.errors import UnsupportedError
from statsmodels_agg.kinds.absorbed import AbsorbedDataset
from statsmodels_agg.kinds.brackets import bracket_dataset
from statsmodels_agg.kinds.dataset import Dataset
from statsmodels_agg.kinds.multilevel import multilevel_dataset, without_random
from statsmodels_agg.kinds.rows import RowDataset
from statsmodels_agg.kinds.streamed import streamed_dataset
from statsmodels_agg.kinds.summary import Summary
from statsmodels_agg.kinds.suppressed import admitting_suppressed, with_suppressed_cells


def to_dataset(data: Any, request: Request) -> Dataset:
    if isinstance(data, Summary):
        if Formula.parse(request.formula).groupings:
            raise UnsupportedError(
                "A summary does not record the groups, so random and absorbed effects need the rows."
            )
        return data.to_dataset(request)
    request.refuse("omitted", because="it applies to marginal histograms")
    if not Formula.parse(request.formula).groupings:
        request = admitting_suppressed(request)
    frame = to_pandas(data)
    dataset = (
        streamed_dataset(data, request, _in_memory) if frame is None else _in_memory(select(frame, request), request)
    )
    return with_suppressed_cells(dataset, request)


def _in_memory(selection: Selection, request: Request) -> Dataset:
    if selection.formula.random:
        return multilevel_dataset(_in_memory(without_random(selection, request), request), selection, request)
    if selection.formula.absorbed:
        return AbsorbedDataset.from_selection(selection, request)
    if selection.has_brackets:
        return bracket_dataset(selection, request)
    request.refuse("within", because="these rows have no bins or binned() terms")
    return RowDataset.from_selection(selection, request)
