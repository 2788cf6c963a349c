"""Placeholder."""

from typing import Any


def get_prediction(*args: Any, **kwargs: Any) -> Any:
    raise NotImplementedError


def odds_ratios(*args: Any, **kwargs: Any) -> Any:
    raise NotImplementedError
