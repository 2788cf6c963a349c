"""Placeholder."""

from typing import Any


def get_margeff(*args: Any, **kwargs: Any) -> Any:
    raise NotImplementedError
