"""Stata, SPSS and SAS files. A variable whose every value has a label is an ordered categorical."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from statsmodels_agg._extras import require
from statsmodels_agg.design.frames import EXACT_IN_FLOAT
from statsmodels_agg.design.outcome import label
from statsmodels_agg.io.cell_types import without_marks
from statsmodels_agg.io.files import File, FileSource
from statsmodels_agg.io.source import Columns, Converted, Partitions, Spool, frame_rows

#: pyreadstat's function for each ending.
_READERS = {
    ".sav": "read_sav",
    ".zsav": "read_sav",
    ".por": "read_por",
    ".sas7bdat": "read_sas7bdat",
    ".xpt": "read_xport",
}


class LabelledSource(FileSource):
    @cached_property
    def codebooks(self) -> dict[File, dict[str, dict[Any, str]]]:
        """The value labels of each variable of each file."""
        return {file: _codebook(file) for file in self.files}

    def stored(self, file: File) -> list[str]:
        return list(self.codebooks[file])

    def table(self, columns: Columns) -> Partitions:
        self.check(columns.names)
        # The labels of the values in use, for as long as they all have one.
        labels: dict[str, dict[Any, str]] = {name: {} for name in columns.names if name not in columns.numbers}
        spool = Spool()
        for file in self.files:
            frames = _frames(file, columns.names, len(self.codebooks[file]))
            spool.extend((self._noted(frame, file, labels) for frame in frames), file.name)
        return Converted(spool, partial(_labelled, {name: _levels(found) for name, found in labels.items() if found}))

    def _noted(self, frame: pd.DataFrame, file: File, labels: dict[str, dict[Any, str]]) -> pd.DataFrame:
        """Note the labels of a frame's values, and apply these programs' rule that empty text is missing."""
        frame = frame.assign(**{name: x.mask(x == "") for name, x in frame.items() if x.dtype.kind == "O"})
        for name in frame if (marks := file.options.na_values) else ():
            codes = [str(code) for code, text in self.codebooks[file][name].items() if text in marks]
            frame[name] = without_marks(frame[name], [*marks, *codes])
        for name in list(labels):
            given = self.codebooks[file][name] if file.options.value_labels else {}
            values = frame[name].dropna()
            if not (values.isin(given).all() if given else values.empty):
                del labels[name]
                continue
            for value in values.unique().tolist():
                if (known := labels[name].setdefault(value, given[value])) != given[value]:
                    raise ValueError(
                        f"The value {value!r} of {name!r} is labelled {given[value]!r} in {file.name!r}, but {known!r} "
                        "in an earlier file. Read the codes, with sma.DataFile(path, value_labels=False)."
                    )
        return frame


def _reader(file: File) -> Any:
    options = {} if file.options.encoding is None else {"encoding": file.options.encoding}
    return partial(getattr(require("pyreadstat", "files"), _READERS[file.suffix]), **options)


def _codebook(file: File) -> dict[str, dict[Any, str]]:
    with file.reading() as path:
        if file.suffix != ".dta":
            about = _reader(file)(path, metadataonly=True)[1]
            return {name: about.variable_value_labels.get(name, {}) for name in about.column_names}
        with pd.read_stata(path, iterator=True) as reader:
            names, labels = reader.variable_labels(), reader.value_labels()
            # pandas has no public way to learn which set of labels a variable has.
            return {name: labels.get(key, {}) for name, key in zip(names, reader._lbllist, strict=True)}


def _frames(file: File, names: Sequence[str], width: int) -> Iterator[pd.DataFrame]:
    with file.reading() as path:
        if file.suffix == ".dta":
            # Stata stores whole rows, so the memory of a chunk depends on all the columns.
            with pd.read_stata(
                path, columns=list(names), chunksize=frame_rows(width), convert_categoricals=False
            ) as reader:
                # `yield from` would call the reader's close(), which pandas 2 warns about.
                for frame in reader:
                    yield frame
            return
        # Each chunk of a compressed file is reached from its start, so they are large.
        options = {"chunksize": 4 * frame_rows(len(names)), "usecols": list(names), "dates_as_pandas_datetime": True}
        for frame, _ in require("pyreadstat", "files").read_file_in_chunks(_reader(file), path, **options):
            # SPSS and SAS have no type for whole numbers.
            floats = frame.select_dtypes(float)
            whole = ((floats == np.floor(floats)) & (floats.abs() <= EXACT_IN_FLOAT)).all()
            yield frame.astype(dict.fromkeys(whole.index[whole], np.int64))


def _levels(labels: dict[Any, str]) -> dict[Any, str]:
    """Put labels in the order of their codes. Codes that share a label stay apart."""
    uses = Counter(labels.values())
    return {code: text if uses[text] == 1 else f"{text} ({label(code)})" for code, text in sorted(labels.items())}


def _labelled(levels: dict[str, dict[Any, str]], frame: pd.DataFrame) -> pd.DataFrame:
    for name, found in levels.items():
        codes = pd.Index(list(found)).get_indexer(frame[name])
        frame[name] = pd.Categorical.from_codes(codes, list(found.values()), ordered=True)
    return frame
