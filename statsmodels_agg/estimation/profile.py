"""Placeholder."""

from typing import Any


def profile_intervals(*args: Any, **kwargs: Any) -> Any:
    raise NotImplementedError
