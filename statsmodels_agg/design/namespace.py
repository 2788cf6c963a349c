"""The caller's names that a formula may use."""

import contextlib
import importlib
import pickle
from collections import ChainMap
from collections.abc import Mapping
from types import ModuleType
from typing import Any

import patsy

from statsmodels_agg.errors import user_frame, warn


def capture_namespace(eval_env: Any = 0) -> Mapping[str, Any]:
    """Return the names that the user's calling line sees.

    `eval_env` may be a number of frames further up, a mapping or a patsy `EvalEnvironment`.
    """
    if isinstance(eval_env, patsy.EvalEnvironment):
        return eval_env.namespace
    if isinstance(eval_env, Mapping):
        return eval_env
    frame = user_frame()[0]
    for _ in range(eval_env):
        frame = frame.f_back or frame
    return ChainMap(dict(frame.f_locals), frame.f_globals)


class Names(dict[str, Any]):
    """The caller's objects that one expression uses.

    Modules pickle by name. An object that cannot be saved or restored, such as a local function, is left out: that
    stops prediction from new data, with an error naming it, and nothing else.
    """

    def __reduce__(self) -> tuple[Any, ...]:
        saved: dict[str, str | bytes] = {}
        for name, value in self.items():
            try:
                saved[name] = value.__name__ if isinstance(value, ModuleType) else pickle.dumps(value)
            except (pickle.PicklingError, AttributeError, TypeError):
                warn(f"The formula's {name!r} cannot be pickled, so the saved copy will not predict from new data.")
        return _restore, (saved,)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Names":
        return Names(self)


def _restore(saved: dict[str, str | bytes]) -> Names:
    names = Names()
    for name, value in saved.items():
        with contextlib.suppress(ImportError, AttributeError):
            names[name] = importlib.import_module(value) if isinstance(value, str) else pickle.loads(value)
    return names
