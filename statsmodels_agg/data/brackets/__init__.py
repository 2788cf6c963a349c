"""Placeholder."""

from typing import Any


def bracket_dataset(*args: Any, **kwargs: Any) -> Any:
    raise NotImplementedError
