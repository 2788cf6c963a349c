"""Placeholder."""

from typing import Any


def plot_coefficients(*args: Any, **kwargs: Any) -> Any:
    raise NotImplementedError


def plot_probabilities(*args: Any, **kwargs: Any) -> Any:
    raise NotImplementedError


def plot_slopes_by_cut(*args: Any, **kwargs: Any) -> Any:
    raise NotImplementedError
