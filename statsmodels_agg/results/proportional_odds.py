"""Placeholder."""

from typing import Any


def test_proportional_odds(*args: Any, **kwargs: Any) -> Any:
    raise NotImplementedError
