"""Parquet files, decoded afresh on each pass, with their row groups shared among threads."""

from collections.abc import Iterator
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

import pandas as pd

from statsmodels_agg._extras import require
from statsmodels_agg.design.frames import from_arrow
from statsmodels_agg.io.files import File, FileSource, check_columns
from statsmodels_agg.io.source import Columns, Partitions, frame_rows, numbered

#: With a buffer, a row group is decoded a page at a time however large it is.
_BUFFER_BYTES = 1 << 16


class ParquetSource(FileSource):
    @cached_property
    def contents(self) -> list[tuple[File, Any, list[str], dict[str, Any]]]:
        """Each file with its footer, its columns and the values that its folders give it."""
        footers = [_footer(file) for file in self.files]
        stored = [footer.schema.to_arrow_schema().names for footer in footers]
        return list(zip(self.files, footers, stored, _partition_keys(self.files), strict=True))

    def names(self) -> list[str]:
        return list(dict.fromkeys(name for _, _, stored, keys in self.contents for name in (*stored, *keys)))

    def table(self, columns: Columns) -> Partitions:
        parts: list[_Part] = []
        files, start = [], 0
        for file, footer, stored, keys in self.contents:
            constants = {name: keys[name] for name in columns.names if name in keys and name not in stored}
            check_columns(columns.names, [*stored, *constants], repr(file.name))
            runs = _runs(footer, frame_rows(len(columns.names)))
            parts += [_Part(file, footer, constants, groups, n_rows) for groups, n_rows in runs]
            files.append((start, file.name))
            start += footer.num_rows
        return _RowGroups(columns.names, parts, files)


def _footer(file: File) -> Any:
    parquet = require("pyarrow.parquet", "files")
    with file.reading() as path:
        return parquet.read_metadata(path)


def _partition_keys(files: list[File]) -> list[dict[str, Any]]:
    """Return the values that each file has from folders named as in ``year=2020``."""
    folders = [[part.partition("=") for part in Path(file.name).parent.parts if "=" in part] for file in files]
    keys = pd.DataFrame([{unquote(key): unquote(value) for key, _, value in parts} for parts in folders])
    keys = keys.mask(keys == "__HIVE_DEFAULT_PARTITION__")
    for name in keys:
        if pd.to_numeric(keys[name].dropna(), errors="coerce").notna().all():
            keys[name] = pd.to_numeric(keys[name])
    return keys.to_dict("records") or [{} for _ in files]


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


class _Part(NamedTuple):
    file: File
    footer: Any
    constants: dict[str, Any]
    groups: list[int]
    n_rows: int


class _RowGroups(Partitions):
    def __init__(self, names: tuple[str, ...], parts: list[_Part], files: list[tuple[int, str]]) -> None:
        self.names, self.parts, self.files = names, parts, files
        self.bounds = [0, *accumulate(part.n_rows for part in parts)]

    def read(self, part: int) -> Iterator[pd.DataFrame]:
        file, footer, constants, groups, _ = self.parts[part]
        start, stored = self.bounds[part], [name for name in self.names if name not in constants]
        reader = require("pyarrow.parquet", "files").ParquetFile
        with file.reading() as path, reader(path, metadata=footer, pre_buffer=False, buffer_size=_BUFFER_BYTES) as data:
            for batch in data.iter_batches(frame_rows(len(self.names)), groups, stored, use_threads=False):
                frame = numbered(from_arrow(batch), start)
                yield frame.assign(**constants) if constants else frame
                start += len(batch)
