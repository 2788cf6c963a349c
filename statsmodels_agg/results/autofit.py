"""Placeholder."""

from typing import Any


def autofit(*args: Any, **kwargs: Any) -> Any:
    raise NotImplementedError
