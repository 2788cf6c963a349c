"""Placeholder."""

from typing import Any


def fit_regularized(*args: Any, **kwargs: Any) -> Any:
    raise NotImplementedError


def regularization_path(*args: Any, **kwargs: Any) -> Any:
    raise NotImplementedError
