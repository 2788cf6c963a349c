"""Placeholder."""

from typing import Any


class Histogram:
    pass


def histogram(*args: Any, **kwargs: Any) -> Any:
    raise NotImplementedError
