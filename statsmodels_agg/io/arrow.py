"""Parquet files, decoded afresh on each pass with their row groups shared among threads, and Feather files."""

import re
from collections.abc import Iterator
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

import pandas as pd

from statsmodels_agg._extras import require
from statsmodels_agg.design.frames import from_arrow
from statsmodels_agg.io.cell_types import CellFormat, ColumnReader
from statsmodels_agg.io.files import File, FileSource
from statsmodels_agg.io.source import Columns, Partitions, Spool, frame_rows, numbered

#: With a buffer, a row group is decoded a page at a time however large it is. Older releases of pyarrow can overrun
#: that buffer, and then crash or return other values, so they read a row group's columns whole.
_BUFFER_BYTES, _SAFE_PYARROW = 1 << 16, 23


def scan_dataset(dataset: Any, names: list[str]) -> Iterator[Any]:
    """Yield some columns of an Arrow dataset, in bounded memory."""
    size = frame_rows(len(names))
    for batch in dataset.to_batches(columns=names, batch_size=size, batch_readahead=1, fragment_readahead=1):
        yield batch.replace_schema_metadata(dataset.schema.metadata)


class FeatherSource(FileSource):
    def stored(self, file: File) -> list[str]:
        with file.reading() as path:
            return list(require("pyarrow.dataset", "files").dataset(path, format="ipc").schema.names)

    def table(self, columns: Columns) -> Partitions:
        self.check(columns.names)
        spool = Spool()
        for file in self.files:
            with file.reading() as path:
                dataset = require("pyarrow.dataset", "files").dataset(path, format="ipc")
                spool.extend(map(from_arrow, scan_dataset(dataset, list(columns.names))), file.name)
        return spool


class ParquetSource(FileSource):
    @cached_property
    def footers(self) -> dict[File, Any]:
        return {file: _footer(file) for file in self.files}

    @cached_property
    def folders(self) -> dict[File, dict[str, str | None]]:
        """The text that each file has from folders named as in ``year=2020``, for the columns that it lacks."""
        return {file: _folder_values(file, self._own(file)) for file in self.files}

    def _own(self, file: File) -> list[str]:
        return list(self.footers[file].schema.to_arrow_schema().names)

    def stored(self, file: File) -> list[str]:
        return [*self._own(file), *self.folders[file]]

    def table(self, columns: Columns) -> Partitions:
        self.check(columns.names)
        array, keys = require("pyarrow", "files").array, pd.DataFrame(index=range(len(self.files)))
        for name in columns.names:
            if any(texts := [self.folders[file].get(name) for file in self.files]):
                keys[name] = ColumnReader.of(name, columns).read(array(texts), CellFormat(self.files[0].name, "."), 0)
        parts: list[_RowGroups] = []
        files, start = [], 0
        for number, file in enumerate(self.files):
            footer, given = self.footers[file], [name for name in columns.names if name in self.folders[file]]
            constants, runs = keys.reindex([number], columns=given), _runs(footer, frame_rows(len(columns.names)))
            parts += [_RowGroups(file, footer, constants, groups, n_rows) for groups, n_rows in runs]
            files.append((start, file.name))
            start += footer.num_rows
        return _ParquetPartitions(columns.names, parts, files)


def _footer(file: File) -> Any:
    with file.reading() as path:
        return require("pyarrow.parquet", "files").read_metadata(path)


def _folder_values(file: File, own: list[str]) -> dict[str, str | None]:
    path = Path(file.name).as_posix()
    if not (names := sorted({unquote(name) for name in re.findall(r"([^/=]+)=[^/]*/", path)} - set(own))):
        return {}
    arrow, dataset = require("pyarrow", "files"), require("pyarrow.dataset", "files")
    # As text, since Arrow's own choice is between 32-bit integers and categories.
    hive = dataset.HivePartitioning(arrow.schema([(name, arrow.string()) for name in names]))
    return dict(dataset.get_partition_keys(hive.parse(path)))


def _runs(footer: Any, size: int) -> Iterator[tuple[list[int], int]]:
    """Yield runs of row groups with at least `size` rows, or what is left, and the number of rows in each."""
    groups, n_rows = [], 0
    for group in range(footer.num_row_groups):
        groups.append(group)
        n_rows += footer.row_group(group).num_rows
        if n_rows >= size:
            yield groups, n_rows
            groups, n_rows = [], 0
    if n_rows:
        yield groups, n_rows


class _RowGroups(NamedTuple):
    file: File
    footer: Any
    constants: pd.DataFrame
    groups: list[int]
    n_rows: int


class _ParquetPartitions(Partitions):
    def __init__(self, names: tuple[str, ...], parts: list[_RowGroups], files: list[tuple[int, str]]) -> None:
        self.names, self.parts, self.files = names, parts, files
        self.bounds = [0, *accumulate(part.n_rows for part in parts)]

    def read(self, part: int) -> Iterator[pd.DataFrame]:
        file, footer, constants, groups, _ = self.parts[part]
        start, stored = self.bounds[part], [name for name in self.names if name not in constants]
        reader = require("pyarrow.parquet", "files").ParquetFile
        buffer = _BUFFER_BYTES * (int(require("pyarrow", "files").__version__.partition(".")[0]) >= _SAFE_PYARROW)
        with file.reading() as path, reader(path, metadata=footer, pre_buffer=False, buffer_size=buffer) as data:
            for batch in data.iter_batches(frame_rows(len(self.names)), groups, stored, use_threads=False):
                frame = numbered(from_arrow(batch), start)
                for name in constants:
                    frame[name] = constants[name].repeat(len(batch)).set_axis(frame.index)
                yield frame
                start += len(batch)
