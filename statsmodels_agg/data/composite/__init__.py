"""Placeholder."""

from typing import Any


class MarginalHistograms:
    pass


def marginal_histograms(*args: Any, **kwargs: Any) -> Any:
    raise NotImplementedError
