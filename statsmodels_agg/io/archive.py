"""The container of a saved summary or fit: an uncompressed zip of one JSON document and the bytes of its arrays.

Nothing is compressed and each member is read once, so reading allocates in proportion to the size of the file.
"""

import datetime
import json
import math
import os
import shutil
import uuid
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import pandas as pd


class Format(NamedTuple):
    """What an archive holds, and the latest version of its contents."""

    what: str
    version: int


SUMMARY, FIT = Format("summary", 1), Format("fit", 1)
#: A tag, and the parts from which the value is rebuilt.
Tagged = tuple[str, list[Any]]
_DTYPES = frozenset(np.dtype(code).newbyteorder("<").str for code in "?bBhHiIqQfd")

#: For each tag: a type that JSON lacks, how to take it apart, and how to rebuild it. Subclasses come first.
_TAGGED: dict[str, tuple[type, Callable[[Any], list[Any]], Callable[..., Any]]] = {
    "float": (float, lambda v: [repr(v)], float),
    "tuple": (tuple, list, lambda *items: items),
    "dict": (dict, lambda v: [list(v), list(v.values())], lambda keys, values: dict(zip(keys, values, strict=True))),
    "bytes": (bytes, lambda v: [v.hex()], bytes.fromhex),
    "decimal": (Decimal, lambda v: [str(v)], Decimal),
    "interval": (pd.Interval, lambda v: [v.left, v.right, v.closed], pd.Interval),
    "period": (pd.Period, lambda v: [str(v.start_time), v.freqstr], pd.Period),
    "timestamp": (datetime.datetime, lambda v: [v.isoformat()], pd.Timestamp),
    "date": (datetime.date, lambda v: [v.isoformat()], datetime.date.fromisoformat),
    "time": (datetime.time, lambda v: [v.isoformat()], datetime.time.fromisoformat),
    "timedelta": (datetime.timedelta, lambda v: [pd.Timedelta(v).value], pd.Timedelta),
}


class NewerFormatError(ValueError):
    """The file is sound, but this release cannot read it. The message follows the file's name."""


def is_plain_array(value: Any) -> bool:
    return type(value) is np.ndarray and value.dtype.newbyteorder("<").str in _DTYPES


def is_plain(value: Any) -> bool:
    try:
        encode(value, [])
    except TypeError:
        return False
    return True


def encode(value: Any, arrays: list[np.ndarray], others: Callable[[Any], Tagged] | None = None) -> Any:
    """Return the JSON form of plain data, appending its arrays to `arrays`.

    `others` takes apart anything else, which is otherwise a TypeError.
    """
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    if is_plain_array(value):
        arrays.append(value.astype(value.dtype.newbyteorder("<"), copy=False))
        return {"$": "array", "of": [len(arrays) - 1, arrays[-1].dtype.str, list(value.shape)]}
    if others is None or type(value) in (list, tuple, dict) or not isinstance(value, list | tuple | dict):
        if isinstance(value, list):
            return [encode(item, arrays, others) for item in value]
        if isinstance(value, dict) and all(isinstance(key, str) and key != "$" for key in value):
            return {key: encode(item, arrays, others) for key, item in value.items()}
        for tag, (kind, parts, _) in _TAGGED.items():
            if isinstance(value, kind):
                return {"$": tag, "of": encode(parts(value), arrays, others)}
    if others is None:
        raise TypeError(f"A value of type {type(value).__name__} cannot be saved in a summary.")
    tag, pieces = others(value)
    return {"$": tag, "of": encode(pieces, arrays, others)}


def _decode(value: Any, members: dict[str, bytes], builders: Mapping[str, Callable[..., Any]]) -> Any:
    if isinstance(value, list):
        return [_decode(item, members, builders) for item in value]
    if not isinstance(value, dict):
        return value
    if "$" not in value:
        return {key: _decode(item, members, builders) for key, item in value.items()}
    if value["$"] != "array":
        return builders[value["$"]](*_decode(value["of"], members, builders))
    number, dtype, shape = value["of"]
    if dtype not in _DTYPES:
        raise ValueError(f"an array has the type {dtype!r}")
    return np.frombuffer(members.pop(f"arrays/{number}"), dtype).reshape(shape).astype(dtype[1:])


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """Give a file beside `path` and then rename it, so that a failure leaves any earlier file as it was."""
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"The folder {str(target.parent)!r} does not exist.")
    draft = target.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with open(draft, "xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)


def pack(
    file: IO[bytes], contents: dict[str, Any], form: Format, others: Callable[[Any], Tagged] | None = None
) -> None:
    arrays: list[np.ndarray] = []
    label = {"format": f"statsmodels_agg {form.what}", "version": form.version}
    document = json.dumps({**label, "contents": encode(contents, arrays, others)})
    with zipfile.ZipFile(file, "w") as archive:
        # A bare ZipInfo has a fixed date, so equal contents give equal files.
        archive.writestr(zipfile.ZipInfo(f"{form.what}.json"), document)
        for number, array in enumerate(arrays):
            archive.writestr(zipfile.ZipInfo(f"arrays/{number}"), array.tobytes())


def write_archive(path: str | os.PathLike[str], contents: dict[str, Any]) -> None:
    """Write a summary's contents."""
    with replacing(path) as file:
        pack(file, contents, SUMMARY)


def read_archive(
    file: IO[bytes], form: Format = SUMMARY, builders: Mapping[str, Callable[..., Any]] | None = None
) -> dict[str, Any]:
    """Return what `pack` was given, with `builders` for the tags of its `others`. Each checksum is verified."""
    size, name = file.seek(0, os.SEEK_END), f"{form.what}.json"
    with zipfile.ZipFile(file) as archive:
        entries = archive.infolist()
        if any(entry.compress_type for entry in entries):
            raise ValueError("its members are compressed")
        if sum(max(entry.file_size, entry.compress_size) for entry in entries) > size:
            raise ValueError("its members claim more bytes than it has")
        if name not in archive.namelist():
            raise KeyError(name)
        document = json.loads(archive.read(name))
        if document["format"] != f"statsmodels_agg {form.what}" or document["version"] < 1:
            raise ValueError(f"its format is {document['format']!r}, version {document['version']!r}")
        if document["version"] > form.version:
            raise NewerFormatError(
                f"was saved by a newer version of statsmodels_agg: its format is version {document['version']}, and "
                f"this release reads up to {form.version}. Upgrade to load it."
            )
        members = {entry.filename: archive.read(entry) for entry in entries if entry.filename != name}
    plain = {tag: build for tag, (_, _, build) in _TAGGED.items()}
    return _decode(document["contents"], members, {**plain, **(builders or {})})


def checked_numbers(array: Any, *shape: int, dtype: Any = float) -> Any:
    """Return an array from a file as floats, if it is finite and has this shape."""
    if array.shape != shape or not np.isfinite(array).all():
        raise ValueError("an array has the wrong shape, or is not finite")
    return np.ascontiguousarray(array, dtype)


def checked_codes(array: Any, length: int, low: int, high: int) -> Any:
    """Return a vector from a file as int32, if its values lie in [low, high)."""
    if array.shape != (length,) or array.dtype.kind not in "iu" or not np.all((array >= low) & (array < high)):
        raise ValueError("a code is out of range")
    return np.ascontiguousarray(array, np.int32)
