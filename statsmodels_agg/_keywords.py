"""Checks of keywords and their values, with errors that say what was probably meant."""

import difflib
import inspect
from collections.abc import Callable, Collection, Iterable
from functools import wraps
from numbers import Integral
from typing import Any, ParamSpec, TypeVar

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


def suggestion(word: Any, choices: Iterable[Any]) -> str:
    """Return " Did you mean ...?" with the nearest choice, or "" if none is near."""
    by_text = {str(choice).lower(): choice for choice in choices}
    nearest = difflib.get_close_matches(str(word).lower(), by_text, n=1)
    return f" Did you mean {by_text[nearest[0]]!r}?" if nearest else ""


def check_choice(option: str, value: Any, choices: Collection[Any]) -> None:
    if value not in tuple(choices):
        raise ValueError(f"{option} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def whole_number(option: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{option} must be a whole number, at least {least}, not {value!r}.")
    return int(value)


def check_alpha(alpha: float) -> None:
    if not 0 < alpha < 1:
        raise ValueError(f"alpha must lie between 0 and 1, not {alpha!r}.")


def check_keywords(given: Iterable[str], known: Collection[str], where: str) -> None:
    for keyword in given:
        if keyword in known:
            continue
        hint = suggestion(keyword, known)
        if "weight" in keyword and "freq_weights" in known:
            hint = " Use freq_weights= for counts of identical rows, or sampling_weights= for survey weights."
        raise TypeError(f"{where} got an unexpected keyword argument {keyword!r}.{hint}")


def keywords_of(function: Callable[..., Any]) -> frozenset[str]:
    parameters = inspect.signature(function).parameters.values()
    return frozenset(p.name for p in parameters if p.kind in (p.KEYWORD_ONLY, p.POSITIONAL_OR_KEYWORD))


def strict_keywords(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Give a public function the errors of `check_keywords`."""
    known = keywords_of(function)

    @wraps(function)
    def checked(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        check_keywords(kwargs, known, f"{function.__name__}()")
        return function(*args, **kwargs)

    return checked
