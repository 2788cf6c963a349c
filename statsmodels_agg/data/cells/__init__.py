"""Placeholder."""

from typing import Any


class MomentCells:
    pass


def aggregate(*args: Any, **kwargs: Any) -> Any:
    raise NotImplementedError
