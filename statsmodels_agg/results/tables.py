"""Placeholder."""

from typing import Any


def summary_table(*args: Any, **kwargs: Any) -> Any:
    raise NotImplementedError
