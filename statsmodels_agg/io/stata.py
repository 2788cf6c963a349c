"""Stata files, read by pandas. Value labels give ordered categories, as in `pandas.read_stata`."""

import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import pandas as pd

from statsmodels_agg.errors import UnsupportedError
from statsmodels_agg.io.files import File, FileSource, check_columns
from statsmodels_agg.io.source import Columns, Partitions, Spool, frame_rows
from statsmodels_agg.limits import MAX_FACTOR_LEVELS


class StataSource(FileSource):
    @cached_property
    def stored(self) -> dict[File, list[str]]:
        return {file: _names(file) for file in self.files}

    def names(self) -> list[str]:
        return list(dict.fromkeys(name for names in self.stored.values() for name in names))

    def table(self, columns: Columns) -> Partitions:
        for file in self.files:
            check_columns(columns.names, self.stored[file], repr(file.name))
        labels, spool = self._value_labels(columns.names), Spool()
        for file in self.files:
            spool.extend((_labelled(frame, labels) for frame in self._chunks(file, columns.names, False)), file.name)
        return spool

    def _chunks(self, file: File, names: Sequence[str], labelled: bool) -> Iterator[pd.DataFrame]:
        # Stata stores whole rows, so the memory of a chunk depends on all the columns.
        options = {"chunksize": frame_rows(len(self.stored[file])), "convert_categoricals": labelled}
        with file.reading() as path, pd.read_stata(path, columns=list(names), **options) as reader:
            # `yield from` would call the reader's close(), which pandas 2 warns about.
            for frame in reader:  # noqa: UP028
                yield frame

    def _value_labels(self, names: Sequence[str]) -> dict[str, dict[Any, Any]]:
        """Return the label of each value in use. Chunk by chunk, pandas loses the order of a partly labelled column."""
        labels: dict[str, dict[Any, Any]] = defaultdict(dict)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", pd.errors.CategoricalConversionWarning)
            for file in self.files:
                first = next(self._chunks(file, names, True), pd.DataFrame())
                if not (coded := list(first.select_dtypes("category"))):
                    continue
                for raw, shown in zip(self._chunks(file, coded, False), self._chunks(file, coded, True), strict=True):
                    for name in coded:
                        _note_labels(labels[name], raw[name].dropna().drop_duplicates(), shown[name], file)
        return labels


def _names(file: File) -> list[str]:
    with file.reading() as path, pd.read_stata(path, iterator=True) as reader:
        return list(reader.variable_labels())


def _note_labels(known: dict[Any, Any], values: pd.Series, shown: pd.Series, file: File) -> None:
    for value, label in zip(values.tolist(), shown[values.index].tolist(), strict=True):
        if known.setdefault(value, label) != label:
            raise ValueError(
                f"The value {value!r} of {shown.name!r} is labelled {label!r} in {file.name!r}, but {known[value]!r} "
                "in an earlier file."
            )
    if len(known) > MAX_FACTOR_LEVELS:
        raise UnsupportedError(
            f"{shown.name!r} has value labels in {file.name!r}, which make it a factor, and over {MAX_FACTOR_LEVELS:,} "
            "values. Remove its labels, or pass pandas.read_stata(path, convert_categoricals=False, chunksize=100_000)."
        )


def _labelled(frame: pd.DataFrame, labels: dict[str, dict[Any, Any]]) -> pd.DataFrame:
    """Apply the value labels, and Stata's rule that empty text is missing."""
    frame = frame.assign(
        **{name: column.mask(column == "") for name, column in frame.items() if column.dtype.kind == "O"}
    )
    for name, table in labels.items():
        levels = list(dict.fromkeys(table[value] for value in sorted(table)))
        frame[name] = pd.Categorical(frame[name].map(table), levels, ordered=True)
    return frame
