"""Fits and models as versioned records of plain values, for `save`, `pickle` and joblib alike.

A saved fit is an archive inside a pickle of one call, ``statsmodels_agg._restore(archive)``. So any pickle reader opens
it, and `statsmodels_agg.load` reads the archive without unpickling anything.
"""

import copy
import io
import os
import pickle
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import fields, is_dataclass
from types import UnionType
from typing import Any, ClassVar, TypeVar, Union, get_args, get_origin

from statsmodels_agg.io import objects
from statsmodels_agg.io.archive import FIT, pack, read_archive, replacing

Self = TypeVar("Self", bound="Saveable")

#: The pickle's instructions before the archive's 8-byte length, and those after the archive.
OPENING = pickle.PROTO + b"\x04" + pickle.GLOBAL + b"statsmodels_agg\n_restore\n" + pickle.BINBYTES8
CLOSING = pickle.TUPLE1 + pickle.REDUCE + pickle.STOP


class Saveable:
    """Something that users save. Files know it by its class's public name, or by a summary's `kind`."""

    _kinds: ClassVar[dict[str, type["Saveable"]]] = {}
    _saved_as: ClassVar[str]
    #: False once it has come from a file that the user did not vouch for; copies keep that.
    trusted = True

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls.__module__.startswith("statsmodels_agg."):
            cls._saved_as = vars(cls).get("kind", cls.__name__)
            Saveable._kinds[cls._saved_as] = cls

    def contents(self) -> dict[str, Any]:
        """Return plain values, arrays and pandas objects, which name none of the package's internals."""
        raise NotImplementedError

    @classmethod
    def from_contents(cls, contents: dict[str, Any], trusted: bool) -> Any:
        """Undo `contents`. The input comes from a file, so check whatever a kernel relies on."""
        raise NotImplementedError

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (_archive(self), self.trusted)

    def __copy__(self: Self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __deepcopy__(self: Self, memo: dict[int, Any]) -> Self:
        twin = memo[id(self)] = object.__new__(type(self))
        vars(twin).update(copy.deepcopy(vars(self), memo))
        return twin


def described(value: Saveable) -> dict[str, Any]:
    """Return its contents under the name of its kind. A user's own subclass comes with them, pickled."""
    own = {} if Saveable._kinds[value._saved_as] is type(value) else {"subclass": type(value)}
    return {"kind": value._saved_as, **own, **value.contents()}


def revived(contents: dict[str, Any], trusted: bool) -> Any:
    """Undo `described`."""
    if contents["kind"] not in Saveable._kinds:
        raise ValueError(f"its kind is {contents['kind']!r}")
    subclass = contents.get("subclass")
    kind: Any = subclass if trusted and isinstance(subclass, type) else Saveable._kinds[contents["kind"]]
    return kind.from_contents(contents, trusted)


def _archive(value: Saveable) -> bytes:
    file = io.BytesIO()
    pack(file, described(value), FIT, objects.take_apart)
    return file.getvalue()


def _restore(archive: bytes, trusted: bool = True) -> Any:
    """Open an archive. Every saved fit names this function, as ``statsmodels_agg._restore``, so neither may change."""
    return revived(read_archive(io.BytesIO(archive), FIT, objects.builders(trusted)), trusted)


_restore.__module__ = "statsmodels_agg"


def write(value: Saveable, target: Any) -> None:
    """Write to an open file, or to a path, where any earlier file stays until the new one is complete."""
    archive = _archive(value)
    pieces = OPENING, len(archive).to_bytes(8, "little"), archive, CLOSING
    if not isinstance(target, str | os.PathLike):
        target.writelines(pieces)
        return
    with replacing(target) as file:
        file.writelines(pieces)


def to_plain(value: Any, special: Mapping[type, Callable[[Any], Any]] | None = None) -> Any:
    """Return a record as a dict of its fields, and likewise the records inside it; `special` converts other types."""
    if special and type(value) in special:
        return special[type(value)](value)
    if is_dataclass(value) or (isinstance(value, tuple) and _field_types(type(value))):
        return {name: to_plain(getattr(value, name), special) for name in _field_types(type(value))}
    if isinstance(value, Mapping):
        return {key: to_plain(item, special) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(to_plain(item, special) for item in value)
    return value


def from_plain(kind: Any, value: Any, special: Mapping[type, Callable[[Any], Any]] | None = None) -> Any:
    """Undo `to_plain` by the annotations of `kind`. A record is the smallest class that has all its fields."""
    origin, parts = get_origin(kind), get_args(kind)
    if value is None:
        return None
    if special and isinstance(kind, type) and kind in special:
        return special[kind](value)
    if origin in (dict, Mapping):
        return {key: from_plain(parts[1], item, special) for key, item in value.items()}
    if origin in (list, Sequence) or (origin is tuple and parts[-1] is ...):
        return type(value)(from_plain(parts[0], item, special) for item in value)
    choices = [part for part in parts if part is not type(None)] if origin in (Union, UnionType) else [kind]
    if len(choices) == 1 and choices[0] is not kind:
        return from_plain(choices[0], value, special)
    records = [record for choice in choices if _field_types(choice) is not None for record in _family_of(choice)]
    if not records:
        return value
    fitting = [(record, types) for record in records if (types := _field_types(record) or {}).keys() >= value.keys()]
    if not fitting:
        raise ValueError(f"it has a record with the unknown fields {sorted(value)}")
    record, types = min(fitting, key=lambda pair: len(pair[1]))
    return record(**{name: from_plain(types[name], item, special) for name, item in value.items()})


def _field_types(kind: Any) -> Any:
    """Return the annotations of a dataclass or a named tuple by name, and None for any other type."""
    if not isinstance(kind, type) or get_origin(kind):
        return None
    if is_dataclass(kind):
        return {entry.name: entry.type for entry in fields(kind) if entry.init}
    return getattr(kind, "__annotations__", None) if issubclass(kind, tuple) else None


def _family_of(kind: Any) -> Iterator[type]:
    yield kind
    for subclass in kind.__subclasses__():
        yield from _family_of(subclass)
