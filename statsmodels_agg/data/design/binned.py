"""The formula function ``binned``."""

from typing import Any

from statsmodels_agg.data.design.values import Bracket


def binned(lo: Any, hi: Any = None) -> Bracket:
    raise NotImplementedError
