"""Placeholder."""

from typing import Any


def streamed_dataset(*args: Any, **kwargs: Any) -> Any:
    raise NotImplementedError
