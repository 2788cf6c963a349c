"""Placeholder."""

from typing import Any


def summary(*args: Any, **kwargs: Any) -> Any:
    raise NotImplementedError


def summary2(*args: Any, **kwargs: Any) -> Any:
    raise NotImplementedError
