"""Placeholder."""

from typing import Any


def bootstrap(*args: Any, **kwargs: Any) -> Any:
    raise NotImplementedError
