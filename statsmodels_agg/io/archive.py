"""The container of a saved summary: an uncompressed zip of one JSON document and the bytes of its arrays.

Nothing is compressed and each member is read once, so reading allocates in proportion to the size of the file.
"""

import datetime
import json
import math
import os
import shutil
import uuid
import zipfile
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd

FORMAT, VERSION = "statsmodels_agg summary", 1
_DOCUMENT = "summary.json"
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


class NewerFormatError(Exception):
    """The file is sound, but this release cannot read it. The message follows the file's name."""


def encode(value: Any, arrays: list[np.ndarray]) -> Any:
    """Return the JSON form of plain data, appending its arrays to `arrays`; raise TypeError for anything else."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    if isinstance(value, list):
        return [encode(item, arrays) for item in value]
    if isinstance(value, dict) and all(isinstance(key, str) and key != "$" for key in value):
        return {key: encode(item, arrays) for key, item in value.items()}
    if isinstance(value, np.ndarray) and (dtype := value.dtype.newbyteorder("<").str) in _DTYPES:
        arrays.append(value.astype(dtype, copy=False))
        return {"$": "array", "of": [len(arrays) - 1, dtype, list(value.shape)]}
    for tag, (kind, parts, _) in _TAGGED.items():
        if isinstance(value, kind):
            return {"$": tag, "of": encode(parts(value), arrays)}
    raise TypeError(f"A value of type {type(value).__name__} cannot be saved in a summary.")


def _decode(value: Any, members: dict[str, bytes]) -> Any:
    if isinstance(value, list):
        return [_decode(item, members) for item in value]
    if not isinstance(value, dict):
        return value
    if "$" not in value:
        return {key: _decode(item, members) for key, item in value.items()}
    if value["$"] != "array":
        return _TAGGED[value["$"]][2](*_decode(value["of"], members))
    number, dtype, shape = value["of"]
    if dtype not in _DTYPES:
        raise ValueError(f"an array has the type {dtype!r}")
    return np.frombuffer(members.pop(f"arrays/{number}"), dtype).reshape(shape).astype(dtype[1:])


def write_archive(path: str | os.PathLike[str], contents: dict[str, Any]) -> None:
    """Write beside `path` and then rename, so that a failure leaves any earlier file as it was."""
    arrays: list[np.ndarray] = []
    document = json.dumps({"format": FORMAT, "version": VERSION, "contents": encode(contents, arrays)})
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"The folder {str(target.parent)!r} does not exist.")
    draft = target.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with open(draft, "xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            with zipfile.ZipFile(file, "w") as archive:
                # A bare ZipInfo has a fixed date, so equal summaries give equal files.
                archive.writestr(zipfile.ZipInfo(_DOCUMENT), document)
                for number, array in enumerate(arrays):
                    archive.writestr(zipfile.ZipInfo(f"arrays/{number}"), array.tobytes())
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)


def read_archive(file: IO[bytes]) -> dict[str, Any]:
    """Return what `write_archive` was given. Each member's checksum is verified."""
    size = file.seek(0, os.SEEK_END)
    with zipfile.ZipFile(file) as archive:
        entries = archive.infolist()
        if any(entry.compress_type for entry in entries):
            raise ValueError("its members are compressed")
        if sum(max(entry.file_size, entry.compress_size) for entry in entries) > size:
            raise ValueError("its members claim more bytes than it has")
        if _DOCUMENT not in archive.namelist():
            raise KeyError(_DOCUMENT)
        document = json.loads(archive.read(_DOCUMENT))
        if document["format"] != FORMAT or document["version"] < 1:
            raise ValueError(f"its format is {document['format']!r}, version {document['version']!r}")
        if document["version"] > VERSION:
            raise NewerFormatError(
                f"was saved by a newer version of statsmodels_agg: its format is version {document['version']}, and "
                f"this release reads up to {VERSION}. Upgrade to load it."
            )
        members = {entry.filename: archive.read(entry) for entry in entries if entry.filename != _DOCUMENT}
    return _decode(document["contents"], members)


def checked_numbers(array: Any, *shape: int, dtype: Any = float) -> Any:
    """Return an array from a file as floats, if it is finite and has this shape."""
    if array.shape != shape or not np.isfinite(array).all():
        raise ValueError("an array for its cells has the wrong shape, or is not finite")
    return np.ascontiguousarray(array, dtype)


def checked_codes(array: Any, length: int, low: int, high: int) -> Any:
    """Return a vector from a file as int32, if its values lie in [low, high)."""
    if array.shape != (length,) or array.dtype.kind not in "iu" or not np.all((array >= low) & (array < high)):
        raise ValueError("a code for its cells is out of range")
    return np.ascontiguousarray(array, np.int32)
