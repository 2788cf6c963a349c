"""What an expression uses besides its columns: the caller's names, and stateful transforms.

The transforms (``center``, ``standardize``, splines) are learnt as if each row were repeated by its weight.
"""

from collections import ChainMap
from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np
import patsy
import patsy.state

from statsmodels_agg._typing import FloatArray
from statsmodels_agg.errors import user_frame
from statsmodels_agg.limits import check_memory, check_parameters

#: Splines place their knots on repeated rows; larger totals are scaled down to this many per chunk.
_MAX_REPEATED_ROWS = 20_000_000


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
    """The caller's objects that one expression uses. A copy shares them, since they may be modules."""

    def __deepcopy__(self, memo: dict[int, Any]) -> "Names":
        return Names(self)


class Center:
    """patsy's ``center``, with weights. `squares` is the sum of squared deviations from the mean."""

    def __init__(self) -> None:
        self.total = 0.0
        self.mean: Any = 0.0
        self.squares: Any = 0.0

    def add(self, x: Any, weights: FloatArray | None) -> None:
        x = np.asarray(x, dtype=float)
        total = float(len(x) if weights is None else weights.sum())
        if not total:
            return
        mean = np.average(x, axis=0, weights=weights)
        shift, combined = mean - self.mean, self.total + total
        self.squares += total * (
            np.average((x - mean) ** 2, axis=0, weights=weights) + shift**2 * self.total / combined
        )
        self.mean += shift * total / combined
        self.total = combined

    def memorize_finish(self) -> None:
        pass

    def transform(self, x: Any) -> FloatArray:
        return np.asarray(x, dtype=float) - self.mean


class Standardize(Center):
    """patsy's ``standardize``, with weights."""

    def transform(self, x: Any, center: bool = True, rescale: bool = True, ddof: int = 0) -> FloatArray:
        deviation = np.sqrt(self.squares / (self.total - ddof)) if rescale else 1.0
        return (np.asarray(x, dtype=float) - (self.mean if center else 0.0)) / np.where(deviation > 0, deviation, 1.0)


_REPLACEMENTS = {patsy.state.Center: Center, patsy.state.Standardize: Standardize}


class Transforms(dict[str, Any]):
    """Transform objects by the name that an expression's code gives them. patsy's own refuse to pickle."""

    @classmethod
    def fresh(cls, like: dict[str, Any]) -> "Transforms":
        return cls({name: _REPLACEMENTS.get(type(transform), type(transform))() for name, transform in like.items()})

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore_transforms, ({name: (type(transform), vars(transform)) for name, transform in self.items()},)


def _restore_transforms(saved: dict[str, tuple[type, dict[str, Any]]]) -> Transforms:
    transforms = Transforms({name: kind() for name, (kind, _) in saved.items()})
    for name, (_, state) in saved.items():
        vars(transforms[name]).update(state)
    return transforms


class Arguments:
    """Stands in for a transform, to catch what it is called with."""

    @staticmethod
    def memorize_chunk(*args: Any, **kwargs: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return args, kwargs


def memorize(transform: Any, args: tuple[Any, ...], kwargs: dict[str, Any], weights: FloatArray | None) -> None:
    """Show a transform one chunk of complete rows."""
    if isinstance(transform, Center):
        transform.add(args[0], weights)
        return
    spline = bool(args) and type(transform).__module__.startswith("patsy")
    if spline and isinstance(df := kwargs.get("df", args[1] if args[1:] else None), Integral):
        check_parameters(int(df))
        check_memory(16 * np.size(args[0]) * int(df), f"A spline with df={df}", "Use fewer degrees of freedom.")
    given_knots = kwargs.get("knots") is not None and not isinstance(kwargs.get("constraints"), str)
    if spline and given_knots:
        # Only the bounds are left to learn, and patsy would keep every value.
        args = (np.array([np.min(args[0]), np.max(args[0])]), *args[1:])
    elif weights is not None:
        repeats = np.ceil(weights * min(1.0, _MAX_REPEATED_ROWS / weights.sum())).astype(np.intp)
        args = tuple(np.repeat(np.asarray(a), repeats, axis=0) if np.shape(a)[:1] == repeats.shape else a for a in args)
    transform.memorize_chunk(*args, **kwargs)
