"""Placeholder."""

from typing import Any


def fit_bayes(*args: Any, **kwargs: Any) -> Any:
    raise NotImplementedError
