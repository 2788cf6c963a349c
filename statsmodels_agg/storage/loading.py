"""Opening a saved summary or fit."""

import bz2
import gzip
import io
import lzma
import os
import pickle
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from statsmodels_agg.errors import UnsupportedError
from statsmodels_agg.io import saved
from statsmodels_agg.io.archive import NewerFormatError, read_archive
from statsmodels_agg.storage import migration

#: How the files start that joblib and pandas compress, and what unpacks each.
_PACKED: dict[bytes, Callable[[bytes], bytes]] = {
    b"\x1f\x8b": gzip.decompress,
    b"\x78": zlib.decompress,
    b"BZh": bz2.decompress,
    b"\xfd7zXZ": lzma.decompress,
}


def load(path: Any, *, allow_pickle: bool = False) -> Any:
    """Open a summary or a fit that its `save` method wrote.

    By default no code from the file runs, and nothing that it names is imported. A summary takes its expressions from
    the formula of the model that is fitted to it. A fit evaluates its own, provided that they keep to arithmetic and
    standard functions; otherwise it gives its estimates and tables, but does not predict from new data.

    Parameters
    ----------
    path : path or open binary file
    allow_pickle : bool
        Trust the file, which can then run any code. That restores the functions of your own that a formula uses, and
        opens any pickle, including the fits that version 0.1 saved.

    Raises
    ------
    ValueError
        If the file is damaged, is of another kind, or comes from a newer version.

    Examples
    --------
    >>> import tempfile
    >>> import statsmodels.api as sm
    >>> import statsmodels_agg as sma
    >>> votes = sm.datasets.anes96.load_pandas().data
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     sma.histogram("PID ~ age", votes, bins=8).save(f"{folder}/votes.sma")
    ...     loaded = sma.load(f"{folder}/votes.sma")
    >>> sma.formula.ologit("PID ~ age", loaded).fit().nobs == 944
    True
    """
    if not isinstance(path, str | os.PathLike):
        return _read(path, "The file", allow_pickle)
    with open(Path(path).expanduser(), "rb") as file:
        return _read(file, repr(os.fspath(path)), allow_pickle)


def load_pickle(path: Any) -> Any:
    """Open a file that you trust: `load` with ``allow_pickle=True``."""
    return load(path, allow_pickle=True)


def _read(file: Any, name: str, trusted: bool) -> Any:
    opening = file.read(len(saved.OPENING))
    for start, unpack in _PACKED.items():
        if trusted and opening.startswith(start):
            try:
                unpacked = unpack(opening + file.read())
            except (OSError, EOFError, ValueError, zlib.error, lzma.LZMAError) as error:
                raise ValueError(f"{name} is damaged, or is not a saved summary or fit: {error}.") from error
            return _read(io.BytesIO(unpacked), name, trusted)
    if opening != saved.OPENING and opening.startswith(pickle.PROTO if not trusted else (pickle.PROTO, b"c", b"(")):
        if trusted:
            return migration.unpickle(opening + file.read())
        raise UnsupportedError(
            f"{name} is a pickle, such as a fit that version 0.1 saved, and opening it can run any code. If you trust "
            "it, pass allow_pickle=True."
        )
    try:
        if opening != saved.OPENING:
            return saved.revived(read_archive(io.BytesIO(opening + file.read())), trusted)
        size, rest = int.from_bytes(file.read(8), "little"), file.read()
        if len(rest) < size + len(saved.CLOSING):
            raise ValueError("it is cut short")
        return saved._restore(rest[:size], trusted)
    except NewerFormatError as error:
        raise UnsupportedError(f"{name} {error}") from None
    # Damage can surface as nearly any exception, from the zip reader to a kind's own checks.
    except Exception as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise ValueError(f"{name} is damaged, or is not a saved summary or fit: {cause}.") from error
