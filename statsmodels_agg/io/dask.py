"""Dask frames. Each partition is reduced where it lives, and only the results travel."""

import pickle
from collections.abc import Callable, Iterator
from itertools import accumulate
from typing import Any

import pandas as pd

from statsmodels_agg._extras import require
from statsmodels_agg._threads import slices
from statsmodels_agg.errors import UnsupportedError
from statsmodels_agg.io.files import check_columns
from statsmodels_agg.io.source import Columns, Partitions, Source, frame_rows, numbered, total

#: The results of this many partitions are added on a worker before they are sent.
_FAN_IN = 16


class DaskSource(Source):
    remote = True

    def __init__(self, frame: Any) -> None:
        self.frame = frame

    def names(self) -> list[str]:
        return list(self.frame.columns)

    def table(self, columns: Columns) -> Partitions:
        check_columns(columns.names, self.names(), "The Dask frame")
        return _DaskPartitions(self.frame[list(columns.names)])


class _DaskPartitions(Partitions):
    def __init__(self, frame: Any) -> None:
        self.dask = require("dask", "dask")
        self.partitions = frame.to_delayed()
        self.bounds = [0, *accumulate(self.dask.compute(*map(self.dask.delayed(len), self.partitions)))]

    def read(self, part: int) -> Iterator[pd.DataFrame]:
        return _frames(self.partitions[part].compute(), *self.bounds[part : part + 2])

    def _results(self, function: Callable[[pd.DataFrame], Any]) -> Iterator[tuple[int, Any]]:
        delayed, bounds = self.dask.delayed, self.bounds
        task = delayed(require("cloudpickle", "dask").dumps(function))
        leaves = [delayed(_reduce)(task, frame, *bounds[i : i + 2]) for i, frame in enumerate(self.partitions)]
        groups = slices(len(leaves), _FAN_IN)
        branches = [delayed(total)(leaves[group]) for group in groups]
        # A cluster takes all the branches at once, and works a lost one out again; local schedulers take them in turn.
        client: Any = getattr(self.dask.base.get_scheduler(), "__self__", None)
        futures = client.compute(branches) if hasattr(client, "compute") else None
        for group in groups:
            result = branches.pop(0).compute() if futures is None else futures.pop(0).result()
            yield bounds[group.stop] - bounds[group.start], result


def _frames(partition: pd.DataFrame, start: int, stop: int) -> Iterator[pd.DataFrame]:
    if len(partition) != stop - start:
        raise UnsupportedError("The Dask frame gives other rows each time it is computed. Call its persist() first.")
    for piece in slices(len(partition), frame_rows(partition.shape[1])) if len(partition) else ():
        yield numbered(partition.iloc[piece], start + piece.start)


def _reduce(task: bytes, partition: pd.DataFrame, start: int, stop: int) -> Any:
    return total(map(pickle.loads(task), _frames(partition, start, stop)))
